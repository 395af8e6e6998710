"""A formula as a list of terms, from which the formulas of its submodels are built."""

import ast
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from formulaic import Formula
from formulaic.parser.types import Factor, Term

from .expressions import FactorExpression, encode_name, encode_quoted_names, restore_source_text
from .formula import FormulaEncoder, FormulaLike


@dataclass(frozen=True)
class FormulaTerm:
    """A term other than the constant. A categorical predictor or a spline is one term.

    Attributes
    ----------
    name : hashable
        As a formula writes it, or the column's name if the formula is a pair.
    factors : frozenset of str
        More than one for an interaction.
    columns : frozenset
        The table's columns that it reads.
    aliases : frozenset of str
        The names by which an option such as ``global_terms`` refers to it or to its coefficients.
    slope_indices : range
        Its columns among the slopes of the whole formula.
    """

    name: Hashable
    factors: frozenset[str]
    columns: frozenset[Hashable]
    aliases: frozenset[str]
    slope_indices: range


@dataclass(frozen=True)
class FormulaTerms:
    """The ``response`` and the ``terms`` of a formula, which ``is_pair`` or is text."""

    response: Hashable
    terms: tuple[FormulaTerm, ...]
    has_intercept: bool
    is_pair: bool

    @classmethod
    def from_encoder(cls, encoder: FormulaEncoder) -> Self:
        """Read the fitted ``encoder`` of the predictors."""
        assert encoder.model_spec is not None
        aliases_by_coefficient = iter(encoder.term_aliases)
        available = encoder.aliases or set(map(str, encoder.columns))
        terms = []
        slope_count = 0
        for structure in encoder.model_spec.structure:
            aliases = frozenset[str]().union(
                *islice(aliases_by_coefficient, len(structure.columns))
            )
            if (text := _format_term(structure.term)) == "1":
                continue
            names = [
                name
                for factor in structure.term.factors
                for name in FactorExpression(factor).find_columns(available)
            ]
            terms.append(
                FormulaTerm(
                    encoder.aliases.get(text, text),
                    frozenset(map(_format_factor, structure.term.factors)),
                    frozenset(encoder.aliases.get(name, name) for name in names),
                    aliases,
                    range(slope_count, slope_count + len(structure.columns)),
                )
            )
            slope_count += len(structure.columns)
        if encoder.aliases:
            response = next(iter(encoder.aliases.values()))
        else:
            (response,) = map(_format_term, Formula(encode_quoted_names(encoder.formula)).lhs)
        return cls(response, tuple(terms), encoder.has_intercept, bool(encoder.aliases))

    def build_formula(self, terms: Sequence[FormulaTerm]) -> FormulaLike:
        """Return the formula of the submodel with ``terms``, in the form of the whole formula."""
        if self.is_pair:
            return self.response, [term.name for term in terms]
        parts = [str(term.name) for term in terms]
        if not self.has_intercept:
            parts.insert(0, "0")
        return f"{self.response} ~ {' + '.join(parts) or 1}"

    @property
    def has_separable_encoding(self) -> bool:
        """Whether each term's columns are the same in every submodel that has its marginal terms.

        A category's encoding otherwise makes up for an absent intercept or marginal term.
        """
        return self.has_intercept and all(
            len(self.list_marginal_terms(term)) == 2 ** len(term.factors) - 2 for term in self.terms
        )

    def list_marginal_terms(self, term: FormulaTerm) -> list[FormulaTerm]:
        """Return the terms that the interaction ``term`` contains, such as a and b for a:b."""
        return [other for other in self.terms if other.factors < term.factors]


def _format_term(term: Term) -> str:
    return ":".join(map(_format_factor, term.factors))


def _format_factor(factor: Factor) -> str:
    """Return text that parses as ``factor``: an odd name in backticks, and bare code in braces."""
    match factor.eval_method.value:
        case "lookup" if encode_name(factor.expr) != factor.expr:
            return f"`{factor.expr}`"
        case "python":
            is_call = isinstance(ast.parse(factor.expr, mode="eval").body, ast.Call)
            code = restore_source_text(factor.expr)
            return code if is_call else f"{{{code}}}"
    return str(factor.expr)
