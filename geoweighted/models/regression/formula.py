"""Parsing of a formula, and its encoding as a design matrix that new rows can reproduce."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from formulaic import Formula, ModelMatrix, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Term

from ...engine import Array
from ...exceptions import format_names
from ...spatial import validation as checks
from ...spatial.dtypes import normalize_dtype
from .categories import find_levels, find_outcome_labels, mask_blank_labels, match_levels
from .expressions import FactorExpression, encode_name, encode_quoted_names, restore_source_text
from .transforms import SplineRangeError, build_model_matrix

type FormulaLike = str | tuple[Hashable, Sequence[Hashable]]

INTERCEPT = "Intercept"
_SYNTAX_HINT = "Write it as 'response ~ a + b + C(category)', with `backticks` around odd names."
_COLUMN_ALIAS = re.compile(r"column_\d+_")
_MAX_PROBE_ROWS = 3000  # bounds the memory used to count a factor's columns
# Rounding error between two evaluations of the same row.
_RELATIVE_TOLERANCE = 1e-9
_ABSOLUTE_TOLERANCE = 1e-12


def parse_formula(
    formula: FormulaLike, table: pd.DataFrame, keep_codes: bool
) -> tuple[FormulaEncoder, FormulaEncoder]:
    """Return unfitted encoders of the response and of the predictors.

    ``formula`` is text, or a pair (response, predictors) of column names, which are never
    evaluated as code. ``table`` gives the column names. See `FormulaEncoder` for ``keep_codes``.
    """
    aliases: dict[str, Hashable] = {}
    if not isinstance(formula, str):
        formula, aliases = _convert_pair_to_formula(formula)
    try:
        parsed = Formula(encode_quoted_names(formula))
        response_encoder, predictor_encoder = (
            _build_encoder(formula, terms, aliases, table, keep_codes)
            for terms in (parsed.lhs, parsed.rhs)
        )
    except (FormulaicError, AttributeError, SyntaxError, LookupError, TypeError) as error:
        reason = "it has no response" if "~" not in formula else str(error).splitlines()[0]
        if "__formulaic_variables_available__" in str(error):
            reason = "name the predictors in place of '.'"
        raise ValueError(
            f"Cannot read the formula {formula!r}: {restore_source_text(reason)}. {_SYNTAX_HINT}"
        ) from error
    return response_encoder, predictor_encoder


def _convert_pair_to_formula(pair: object) -> tuple[str, dict[str, Hashable]]:
    """Return an additive formula of generated identifiers, and the column that each stands for."""
    if not (isinstance(pair, tuple) and len(pair) == 2 and pd.api.types.is_list_like(pair[1])):
        raise ValueError(f"formula={pair!r} is not a formula. {_SYNTAX_HINT}")
    names = [pair[0], *pair[1]]
    if len(set(names)) < len(names):
        raise ValueError(f"The response and predictors must all differ: {format_names(names, 20)}.")
    aliases = {f"column_{index}_": name for index, name in enumerate(names)}
    response, *predictors = aliases
    return f"{response} ~ {' + '.join(predictors) or 1}", aliases


def _build_encoder(
    formula: str,
    terms: SimpleFormula,
    aliases: Mapping[str, Hashable],
    table: pd.DataFrame,
    keep_codes: bool,
) -> FormulaEncoder:
    """Return an unfitted encoder of ``terms``, which are one side of ``formula``."""
    expressions_by_term = [list(map(FactorExpression, term.factors)) for term in terms]
    expressions = [expression for group in expressions_by_term for expression in group]
    for expression in expressions:
        expression.check_no_offset()
    names = dict.fromkeys(
        name
        for expression in expressions
        for name in expression.find_columns(aliases or table.columns)
    )
    rewritten_terms = SimpleFormula(
        [Term(expression.factor for expression in group) for group in expressions_by_term]
    )
    columns = [aliases.get(name, name) for name in names]
    return FormulaEncoder(formula, rewritten_terms, expressions, aliases, columns, keep_codes)


def validate_safe_formula(formula: object, table: pd.DataFrame) -> None:
    """Raise ValueError if ``formula`` is text that could run arbitrary code on ``table``."""
    if not isinstance(formula, str):
        return
    for encoder in parse_formula(formula, table, keep_codes=True):
        for expression in encoder.expressions:
            if not expression.is_lookup:
                expression.validate_safe_expression(table.columns)


@dataclass(frozen=True, eq=False)
class FormulaEncoder:
    """One side of a formula, which converts a table's rows to columns of a design matrix.

    `fit_encoding` returns a fitted copy, with fixed categories and transform states.

    Attributes
    ----------
    formula : str
        The whole formula, with any ``aliases`` in it. `formula_text` is the user's spelling.
    terms : SimpleFormula
        The terms of this side.
    expressions : list of FactorExpression
        The factors of all those terms.
    aliases : mapping
        The column behind each generated identifier, if the formula was given as a pair.
    columns : list
        The table's columns that this side reads.
    keep_codes : bool
        Whether to accept values that look like codes for missing data, such as -9999.
    levels : mapping
        The levels of each categorical column, or None for each before fitting.
    model_spec : ModelSpec or None
        formulaic's fitted state.
    is_row_independent : bool
        False if a term depends on other rows, as ``x.mean()`` does, and cannot encode new ones.
    outcome_labels : tuple of str or None
        The labels that mean 0 and 1, if this side is a binary text response.
    """

    formula: str
    terms: SimpleFormula
    expressions: list[FactorExpression]
    aliases: Mapping[str, Hashable]
    columns: list[Hashable]
    keep_codes: bool
    levels: Mapping[Hashable, pd.Series | None] = field(default_factory=dict)
    model_spec: ModelSpec | None = None
    is_row_independent: bool = True
    outcome_labels: tuple[str, str] | None = None

    @property
    def formula_text(self) -> str:
        """The whole formula, with the user's column names."""
        return self._restore_names(self.formula)

    @property
    def names(self) -> list[str]:
        """The names of the design matrix's columns. Empty before fitting."""
        if not self.model_spec:
            return []
        return [self._restore_names(name) for name in self.model_spec.column_names]

    @property
    def term_aliases(self) -> list[set[str]]:
        """For each of `names`: itself, its formula term, and that term's column if it has one."""
        assert self.model_spec is not None
        available = self.aliases or set(map(str, self.columns))
        term_aliases = []
        for structure in self.model_spec.structure:
            columns = {
                name
                for factor in structure.term.factors
                for name in FactorExpression(factor).find_columns(available)
            }
            shared_aliases = {str(structure.term)}
            if len(columns) == 1:
                shared_aliases |= columns
            for name in structure.columns:
                term_aliases.append(set(map(self._restore_names, {name, *shared_aliases})))
        return term_aliases

    @property
    def has_intercept(self) -> bool:
        return any(str(term) == "1" for term in self.terms)

    @property
    def is_single_column(self) -> bool:
        """Whether this side is one untransformed column."""
        return len(self.expressions) == 1 and self.expressions[0].is_lookup

    def has_columns_in(self, table: pd.DataFrame) -> bool:
        """Return whether ``table`` has every column that this side reads."""
        return all(name in table for name in self.columns)

    def with_categories(self, table: pd.DataFrame) -> FormulaEncoder:
        """Return a copy that marks the categorical columns, by their values or their use."""
        checks.require_columns(table.columns, self.columns)
        used_as_categories = {
            name
            for expression in self.expressions
            for name in expression.find_categorical_columns()
        }
        names = [
            name
            for name in self.columns
            if name in used_as_categories or checks.is_categorical_column(table[name])
        ]
        return replace(self, levels=dict.fromkeys(names))

    def with_outcomes(self, table: pd.DataFrame) -> FormulaEncoder:
        """Return a copy with `outcome_labels`, if this side is one categorical column."""
        checks.require_columns(table.columns, self.columns)
        if not self.is_single_column:
            return self
        column = table[self.columns[0]]
        if not checks.is_categorical_column(column):
            return self
        return replace(self, outcome_labels=find_outcome_labels(column))

    def encode_outcomes(self, column: pd.Series) -> pd.Series:
        """Replace `outcome_labels` by the strings "0" and "1", ignoring case and outer spaces."""
        labels = normalize_dtype(column).astype("string").str.strip().str.casefold()
        return labels.replace(dict(zip(self.outcome_labels or (), "01", strict=True)))

    def clean_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return this side's columns as floats or labels, with blank cells as missing values."""

        def clean_column(column: pd.Series) -> Array:
            if self.outcome_labels:
                return checks.to_float_array(self.encode_outcomes(column))
            if column.name in self.levels:
                return mask_blank_labels(column).array
            return checks.to_float_array(column, self.keep_codes)

        checks.require_columns(table.columns, self.columns)
        return pd.DataFrame({name: clean_column(table[name]) for name in self.columns}, table.index)

    def fit_encoding(self, data: pd.DataFrame) -> tuple[FormulaEncoder, Array]:
        """Return the fitted encoder, and the design matrix of ``data``, of shape (terms, rows).

        ``data`` holds the complete rows of `clean_columns`.
        """
        for name in self.columns:
            if name not in self.levels:
                checks.check_not_constant(data[name].to_numpy()[None], [name])
        encoder = replace(self, levels={name: find_levels(data[name]) for name in self.levels})
        encoder.check_term_count(data)
        matrix = encoder.build_model_matrix(self.terms, data)
        encoder = replace(encoder, model_spec=matrix.model_spec)
        constant_terms = [
            self._restore_names(str(structure.term))
            for structure in matrix.model_spec.structure
            if not structure.columns
        ]
        if constant_terms:
            raise ValueError(
                f"The term {format_names(constant_terms)} is the same in every row. Check its "
                "values."
            )
        values = encoder.to_finite_array(matrix, data.index)
        if all(
            expression.is_lookup or expression.factor.expr == "1" for expression in self.expressions
        ):
            return encoder, values
        is_row_independent = encoder.reproduces_rows(data.iloc[:2], values[:, :2])
        return replace(encoder, is_row_independent=is_row_independent), values

    def reproduces_rows(self, data: pd.DataFrame, expected: Array) -> bool:
        """Return whether a few fitted rows, encoded without the others, give ``expected``."""
        try:
            actual = self.build_model_matrix(self.model_spec, data).to_numpy(float).T
        except ValueError:
            return False
        return np.allclose(actual, expected, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE)

    def check_term_count(self, data: pd.DataFrame) -> None:
        """Raise ValueError if the formula expands to too many design matrix columns.

        The count is estimated from each factor's columns, without building the interactions, which
        could exhaust memory.
        """
        probe_rows = data.iloc[:: 1 + len(data) // _MAX_PROBE_ROWS]
        widths = {}
        for factor in (expression.factor for expression in self.expressions):
            if factor.eval_method.value == "python":
                formula = SimpleFormula([Term([factor])])
                matrix = self.build_model_matrix(formula, probe_rows, "sparse")
                widths[factor] = max(matrix.shape[1] - 1, 1)
            else:
                levels = self.levels.get(self.aliases.get(factor.expr, factor.expr))
                widths[factor] = 1 if levels is None else len(levels) - 1
        count = sum(math.prod(widths[factor] for factor in term.factors) for term in self.terms)
        checks.check_variable_count(count, "terms or more")

    def encode_rows(self, table: pd.DataFrame) -> Array:
        """Return the design matrix of new rows, of shape (terms, rows).

        A row is NaN if it has a missing value, or lies outside the fitted range of a spline.
        """
        if not self.is_row_independent:
            raise ValueError(
                f"{self.formula_text!r} has a term that depends on the other rows, such as "
                "x.mean(), and would mean something else for new ones. Use center(x) or scale(x), "
                "which store their fitted state, or compute the column first."
            )
        data = self.clean_columns(table)
        values = np.full((len(self.names), len(table)), np.nan)
        rows = np.flatnonzero(data.notna().all(axis=1))
        while len(rows):
            try:
                matrix = self.build_model_matrix(self.model_spec, data.iloc[rows])
            except SplineRangeError as error:
                rows = rows[~error.is_outside]
            else:
                values[:, rows] = self.to_finite_array(matrix, data.index[rows])
                break
        return values

    def build_model_matrix(
        self, source: SimpleFormula | ModelSpec, data: pd.DataFrame, output: str = "pandas"
    ) -> ModelMatrix:
        """Evaluate ``source`` on complete, clean rows, as formulaic's ``output`` type.

        Raises `SplineRangeError` for rows outside a fitted spline, and ValueError otherwise.
        """
        data = data.reset_index(drop=True)
        for name, levels in self.levels.items():
            data[name] = match_levels(data[name], levels)
        if self.aliases:
            data = data.rename(columns={name: alias for alias, name in self.aliases.items()})
        for name in list(data.columns):
            data[encode_name(name)] = data[name]
        function_aliases: dict[str, str] = {}
        for expression in self.expressions:
            function_aliases |= expression.function_aliases
        try:
            return build_model_matrix(source, data, function_aliases, output)
        except (FormulaicError, TypeError, ValueError, AttributeError) as error:
            if isinstance(error.__cause__, SplineRangeError):
                raise error.__cause__ from None
            reason = restore_source_text(str(error))
            raise ValueError(f"Cannot evaluate {self.formula_text!r}: {reason}") from error

    def to_finite_array(self, matrix: ModelMatrix, index: pd.Index) -> Array:
        """Return ``matrix`` as (terms, rows), or raise with the ``index`` of non-finite rows."""
        values = matrix.to_numpy(float).T
        for name, column in zip(self.names, values, strict=True):
            is_finite = np.isfinite(column)
            if not is_finite.all():
                raise ValueError(
                    f"The term {name!r} is infinite or undefined in rows "
                    f"{format_names(index[~is_finite])}. Check the values that it transforms."
                )
        return values

    def _restore_names(self, text: str) -> str:
        """Replace the generated identifiers in ``text`` by the user's column names."""
        text = restore_source_text(text)
        return _COLUMN_ALIAS.sub(lambda match: str(self.aliases.get(match[0], match[0])), text)
