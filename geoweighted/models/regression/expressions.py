"""Static analysis of the Python code in a formula: the columns it reads and the calls it makes."""

import ast
import keyword
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterator

from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Token
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from ...exceptions import format_names
from ...messages import Message, Option

_SAFE_NUMPY_NAMES = (
    "abs arctan clip cos e exp expm1 floor log log10 log1p log2 maximum minimum pi sin sqrt "
    "square tanh where"
)
_SAFE_CONTRAST_NAMES = "diff helmert poly sum treatment"
SAFE_FUNCTIONS = {
    *"C I Q abs bs cc center cr exp log log10 log2 poly scale Sum Treatment".split(),  # noqa: SIM905
    *(f"np.{name}" for name in _SAFE_NUMPY_NAMES.split()),
    *(f"contr.{name}" for name in _SAFE_CONTRAST_NAMES.split()),
}
_SAFE_NODE_TYPES = (
    ast.BinOp,
    ast.UnaryOp,
    ast.BoolOp,
    ast.Compare,
    ast.Call,
    ast.keyword,
    ast.Expression,
    ast.Constant,
    ast.List,
    ast.Tuple,
    ast.operator,
    ast.unaryop,
    ast.boolop,
    ast.cmpop,
    ast.Load,
)
_STRING_OR_QUOTED_NAME = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")
_ENCODED_NAME = re.compile(r"_quoted_((?:[0-9a-f]{2})*)_")
_REPEAT_PREFIX = re.compile(r"\b_repeat_\d+_")
_LOG_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}


def encode_name(name: str) -> str:
    """Return an identifier for the column ``name``: itself, if Python would parse it unchanged."""
    is_identifier = name.isidentifier() and not keyword.iskeyword(name)
    if is_identifier and unicodedata.is_normalized("NFKC", name):
        return name
    return f"_quoted_{name.encode().hex()}_"


def _decode_name(match: re.Match[str]) -> str:
    return bytes.fromhex(match[1]).decode()


def encode_quoted_names(formula: str) -> str:
    """Replace each name in backticks inside the formula's Python code by its `encode_name`.

    formulaic's own substitution fails on keywords and on characters such as ``²``, and gives a
    repeated name a random suffix, under which a transform does not find its fitted state.
    """

    def encode_match(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else f" {encode_name(match[1])} "

    for token in reversed(list(tokenize(formula))):
        if token.kind is Token.Kind.PYTHON and "`" in token.token:
            start = formula.index(token.token, token.source_start)
            code = _STRING_OR_QUOTED_NAME.sub(encode_match, token.token).strip()
            formula = formula[:start] + code + formula[start + len(token.token) :]
    return formula


def restore_source_text(text: str) -> str:
    """Undo `encode_quoted_names` and the aliases of repeated calls, in a term or a message."""
    return _ENCODED_NAME.sub(lambda match: f"`{_decode_name(match)}`", _REPEAT_PREFIX.sub("", text))


class FactorExpression:
    """One factor of a formula: a column name, a number, or a Python expression.

    Attributes
    ----------
    factor : Factor
        The factor for formulaic to evaluate, with repeated stateful calls under aliases.
    function_aliases : dict
        The function that each of those aliases stands for.
    is_lookup : bool
        Whether the factor is a plain column name.
    """

    def __init__(self, factor: Factor) -> None:
        self.factor = factor
        self.function_aliases: dict[str, str] = {}
        self.is_lookup = factor.eval_method.value == "lookup"
        self._tree: ast.AST = ast.Name(factor.expr)
        if not self.is_lookup:
            self._tree = ast.parse(factor.expr, mode="eval")
            self._alias_repeated_calls()
            # formulaic sanitizes the code before it runs it, and must run what `_tree` holds.
            if sanitize_variable_names(self.factor.expr, {}, {}) != self.factor.expr:
                raise SyntaxError("a string has both backticks and escaped characters")

    @property
    def log_base(self) -> float | None:
        """The base of the logarithm that is the expression's outermost call, or None."""
        match getattr(self._tree, "body", None):
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [_], []):
                return _LOG_BASES.get(name)
        return None

    def _alias_repeated_calls(self) -> None:
        """Make the text of each stateful call in ``factor`` unique.

        Of identical calls, as in ``I(center(x) * center(x))``, formulaic passes the fitted state
        to only one. ``_tree`` keeps the original names.
        """
        tree = ast.parse(self.factor.expr, mode="eval")
        call_counts = Counter[str]()
        for node in ast.walk(tree):
            match node:
                case ast.Call(ast.Name(name) as function) if _is_stateful(name):
                    text = ast.unparse(node)
                    if call_counts[text]:
                        function.id = f"_repeat_{call_counts[text]}_{name}"
                        self.function_aliases[function.id] = name
                    call_counts[text] += 1
        if self.function_aliases:
            self.factor = Factor(ast.unparse(tree), eval_method="python")

    def _get_identifier(self, node: ast.AST) -> str | None:
        """Return the decoded name in a variable or a ``Q("name")`` call, or else None."""
        match node:
            case ast.Name(name):
                match = None if self.is_lookup else _ENCODED_NAME.fullmatch(name)
                return _decode_name(match) if match else name
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return name
        return None

    def _list_operand_nodes(self) -> list[ast.AST]:
        """Return all nodes of the syntax tree except the names of functions and modules."""
        nodes = list(ast.walk(self._tree))
        skipped = {node.func for node in nodes if isinstance(node, ast.Call)}
        skipped |= {
            node.value
            for node in nodes
            if isinstance(node, ast.Attribute)
            and self._get_identifier(node.value) in ("np", "contr")
        }
        return [node for node in nodes if node not in skipped]

    def find_columns(self, available: Container[str]) -> list[str]:
        """Return the columns that the factor reads, including those missing from ``available``.

        A name such as ``scale`` is a column only if it is in ``available``. formulaic's
        ``required_variables`` misses such columns, and those inside transforms.
        """
        nodes = self._list_operand_nodes()
        bound_names = {node.arg for node in nodes if isinstance(node, ast.arg)}
        bound_names |= {
            ast.unparse(node.target) for node in nodes if isinstance(node, ast.comprehension)
        }
        reserved_names = set()
        if not self.is_lookup:
            reserved_names = {*TRANSFORMS, *bound_names, "int", "float", "str", "bool"}
        names = filter(None, map(self._get_identifier, nodes))
        return [name for name in names if name in available or name not in reserved_names]

    def find_categorical_columns(self) -> Iterator[str | None]:
        """Yield the columns that are wrapped in ``C()``, compared with text, or used as strings.

        Yields None for such an operand that is not a column.
        """
        for node in ast.walk(self._tree):
            match node:
                case ast.Call(ast.Name("C"), [column, *_]) | ast.Attribute(column, "str"):
                    yield self._get_identifier(column)
                case ast.Compare(left, _, comparators) if _has_string_literal([left, *comparators]):
                    yield from map(self._get_identifier, [left, *comparators])
                case ast.Call(ast.Attribute(column), arguments) if _has_string_literal(arguments):
                    yield self._get_identifier(column)

    def check_no_offset(self) -> None:
        """Refuse R's ``offset(log(exposure))``, and name the parameter that replaces it."""
        match self._tree:
            case ast.Expression(ast.Call(ast.Name("offset"), [argument])):
                column = next(iter(self.find_columns(())), "exposure")
                term = restore_source_text(f"offset({ast.unparse(argument)})")
                raise ValueError(
                    Message(
                        t"A formula cannot contain {term}. Remove that term, and name the column "
                        t"of the exposure itself, not of its logarithm, as in "
                        t"{Option('offset', column)} with {Option('family', 'poisson')}."
                    )
                )

    def validate_safe_expression(self, columns: Container[str]) -> None:
        """Refuse anything but arithmetic on the columns, and calls of `SAFE_FUNCTIONS`."""
        nodes = self._list_operand_nodes()
        functions = [node.func for node in nodes if isinstance(node, ast.Call)]
        other_nodes = [
            node
            for node in nodes
            if not isinstance(node, _SAFE_NODE_TYPES)
            and (self._get_identifier(node) or "") not in columns
        ]
        unsafe_code = [
            restore_source_text(code)
            for code in map(ast.unparse, [*functions, *other_nodes])
            if code not in SAFE_FUNCTIONS
        ]
        if unsafe_code:
            raise ValueError(
                f"A saved model's formula cannot use {format_names(unsafe_code, 1)}, because "
                "loading it must run no code. Compute that column before the fit, or use only "
                f"{', '.join(sorted(SAFE_FUNCTIONS))}."
            )


def _is_stateful(function_name: str) -> bool:
    return getattr(TRANSFORMS.get(function_name), "__is_stateful_transform__", False)


def _has_string_literal(nodes: list[ast.expr]) -> bool:
    """Return whether any of ``nodes`` is a string, or a collection literal that holds one."""
    elements = [element for node in nodes for element in getattr(node, "elts", [node])]
    return any(
        isinstance(element, ast.Constant) and isinstance(element.value, str) for element in elements
    )
