"""Conversion of a layer's rows to the predictors, offset and response of a regression."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...engine import Array
from ...exceptions import format_names
from ...messages import Message, Option
from ...spatial import validation as checks
from ...spatial.fit_input import FitInput
from ...spatial.sample import Sample
from .formula import INTERCEPT, FormulaEncoder, FormulaLike, parse_formula

# The column names that stand for ``offset`` and ``trials`` when those are passed as arrays.
ARRAY_EXPOSURE_NAME = "offset (as given)"
_ARRAY_TRIALS_NAME = "trials (as given)"

_RESPONSE_ROW = -1  # in the sample's values
_EXTRA_ROW_COUNT = 3  # beyond the number of terms: AICc needs more rows than the trace plus 2
_RESPONSE_TOLERANCE = 1e-9  # relative; allows for rounding error in a transformed response


@dataclass(frozen=True, eq=False)
class RegressionTerms:
    """The fitted encoding of a regression's variables, which applies to new rows too.

    Attributes
    ----------
    response_encoder : FormulaEncoder or None
        Reads the response from a table. None if ``y`` replaced a column with different values.
    response_name : str
        The response as the formula writes it.
    predictor_encoder : FormulaEncoder
        Reads the predictors from a table.
    exposure_column : hashable or None
        The column whose logarithm is the offset, or `ARRAY_EXPOSURE_NAME`.
    trials_column : hashable or None
        The column of binomial trials, or a placeholder if they were passed as an array.
    outcome_encoder : FormulaEncoder or None
        Converts the labels of a binary text response to 0 and 1.
    response_log_base : float or None
        The base of the logarithm that the formula takes of the response.
    """

    response_encoder: FormulaEncoder | None
    response_name: str
    predictor_encoder: FormulaEncoder
    exposure_column: Hashable | None
    trials_column: Hashable | None = None
    outcome_encoder: FormulaEncoder | None = None
    response_log_base: float | None = None

    @property
    def names(self) -> list[str]:
        """The names of the terms, starting with any intercept."""
        return self.predictor_encoder.names

    @property
    def slope_names(self) -> list[str]:
        """The names of the terms other than the intercept."""
        return self.names[_get_slope_slice(self.predictor_encoder)]

    @property
    def family_description(self) -> str:
        """The exposure, trials and event, as the summary appends them to the family's name."""
        text = ""
        if self.exposure_column == ARRAY_EXPOSURE_NAME:
            text += ", with exposure as given"
        elif self.exposure_column is not None:
            text += f", with exposure {self.exposure_column}"
        if self.trials_column is not None:
            text += f", out of {self.trials_column}"
        if self.outcome_encoder and self.outcome_encoder.outcome_labels:
            _, event_label = self.outcome_encoder.outcome_labels
            text += f", for the outcome {event_label!r}"
        return text

    def build_term_mask(self, global_terms: object) -> tuple[bool, ...]:
        """Return, for each of `names`, whether ``global_terms`` selects it.

        ``global_terms`` is one name or a list. See `FormulaEncoder.term_aliases` for the names.
        """
        if pd.api.types.is_list_like(global_terms):
            requested_names = list(map(str, global_terms))  # type: ignore[call-overload]
        else:
            requested_names = [str(global_terms)]
        term_aliases = self.predictor_encoder.term_aliases
        known_names = set[str]().union(*term_aliases)
        if unknown := [name for name in requested_names if name not in known_names]:
            raise ValueError(
                Message(
                    t"{Option('global_terms')} names {format_names(unknown)}, but the terms are "
                    t"{format_names(self.names, 30)}."
                )
            )
        mask = tuple(not aliases.isdisjoint(requested_names) for aliases in term_aliases)
        if all(mask):
            raise ValueError(
                Message(
                    t"{Option('global_terms')} leaves no local term. For a global fit, use "
                    t"{Option('bandwidth', 'global')}."
                )
            )
        return mask

    def can_predict(self, table: pd.DataFrame) -> bool:
        """Return whether ``table`` has the columns of the predictors and of any exposure."""
        return self.predictor_encoder.has_columns_in(table) and (
            self.exposure_column is None or self.exposure_column in table
        )

    def encode_predictors(self, table: pd.DataFrame) -> Array:
        """Return the terms of `slope_names` and then the log offset, as (slopes + 1, rows).

        Values are NaN where an input is missing, or outside the range of a spline.
        """
        if self.exposure_column == ARRAY_EXPOSURE_NAME and ARRAY_EXPOSURE_NAME not in table:
            raise ValueError(
                Message(
                    t"This model was fitted with an array of exposures, so it needs "
                    t"{Option('offset')} with the exposure of each new row."
                )
            )
        exposure = None
        if self.exposure_column is not None:
            exposure = checks.resolve_column(table, self.exposure_column, "")
        encoder = self.predictor_encoder
        predictors = encoder.encode_rows(table)[_get_slope_slice(encoder)]
        log_offsets = _compute_log_offsets(exposure, len(table), encoder.keep_codes)
        return np.vstack([predictors, log_offsets])

    def encode_response(self, table: pd.DataFrame) -> Array | None:
        """Return the response, of shape (rows,), or None if ``table`` lacks its columns.

        Counts with trials become proportions. Missing values, and rows without trials, are NaN.
        """
        if not self.response_encoder or not self.response_encoder.has_columns_in(table):
            return None
        if self.trials_column is None:
            return self.response_encoder.encode_rows(table)[0]
        if self.trials_column not in table:
            return None
        return self._divide_by_trials(self.response_encoder.encode_rows(table)[0], table)

    def convert_response(self, y: pd.Series, table: pd.DataFrame) -> Array:
        """Convert ``y``, given as ``fit`` takes it, to the scale of the fitted values.

        Outcome labels become 0 and 1. Counts are divided by the trials in ``table``, unless ``y``
        already holds proportions.
        """
        values = checks.to_float_array(
            self.outcome_encoder.encode_outcomes(y) if self.outcome_encoder else y
        )
        if self.trials_column is None or _are_proportions(values[~np.isnan(values)]):
            return values
        if self.trials_column not in table:
            raise ValueError(
                f"y holds counts, and X lacks their trials, {self.trials_column!r}. Add that "
                "column, or pass the proportions as y."
            )
        return self._divide_by_trials(values, table)

    def _divide_by_trials(self, counts: Array, table: pd.DataFrame) -> Array:
        trials = checks.to_float_array(table[self.trials_column])
        return counts / np.where(trials > 0, trials, np.nan)


def read_regression_sample(
    source: FitInput, formula: FormulaLike | None, is_binomial: bool = False
) -> tuple[Sample, RegressionTerms]:
    """Encode the complete rows of ``source``, and return them with their encoding.

    Parameters
    ----------
    source : FitInput
        The arguments of ``fit``.
    formula : str, tuple or None
        None regresses ``y`` on every column that no other argument uses.
    is_binomial : bool
        Whether the response is binary, or a count with trials.

    Returns
    -------
    sample : Sample
        Its values have shape (slopes + 2, rows): the terms other than the intercept, the log
        offset, and the response. Counts with trials are proportions, weighted by their trials.
    terms : RegressionTerms
        The encoding, for new rows.
    """
    table = source.table
    y = source.get_column("y")
    if formula is None:
        formula = _build_default_formula(source, y)
    response_encoder, predictor_encoder = parse_formula(formula, table, source.keep_codes)
    is_plain_response = response_encoder.is_single_column
    if y is not None and is_plain_response:
        table = table.copy(deep=False)
        table[response_encoder.columns[0]] = y.array
    if is_binomial:
        response_encoder = response_encoder.with_outcomes(table)
    predictor_encoder = predictor_encoder.with_categories(table)
    points, metric = source.compute_coordinates()
    log_offsets = _compute_log_offsets(source.get_column("offset"), len(table), source.keep_codes)
    exposure_column = _get_column_name(source, "offset", ARRAY_EXPOSURE_NAME)
    response_data = response_encoder.clean_columns(table)
    predictor_data = predictor_encoder.clean_columns(table)

    missing_masks = {
        name: column.isna().to_numpy()
        for name, column in (*response_data.items(), *predictor_data.items())
    }
    missing_masks[exposure_column or "offset"] = np.isnan(log_offsets)
    trials = source.get_column("trials")
    if trials is not None:
        missing_masks[trials.name] = np.isnan(checks.to_float_array(trials, source.keep_codes))
    rows, _ = checks.find_complete_rows(
        {**source.find_missing_masks(), **missing_masks, "": np.isnan(points[0])}
    )
    min_term_count = len(predictor_encoder.columns) + 1
    checks.require_rows(len(rows), len(table), min_term_count + _EXTRA_ROW_COUNT)
    if len(rows) < len(table):
        response_data = response_data.iloc[rows]
        predictor_data = predictor_data.iloc[rows]

    response_encoder, response = response_encoder.fit_encoding(response_data)
    predictor_encoder, predictors = predictor_encoder.fit_encoding(predictor_data)
    _check_term_names(response_encoder, predictor_encoder)
    predictors = predictors[_get_slope_slice(predictor_encoder)]
    values = np.full((len(predictors) + 2, len(table)), np.nan)
    values[:, rows] = np.vstack([predictors, log_offsets[rows], response])

    response_name = response_encoder.names[0]
    table_gives_response = y is None or _matches_table_response(y, response_encoder, source, rows)
    if not (table_gives_response or is_plain_response):
        raise ValueError(
            f"y differs from the formula's response, {response_name}. Omit y, or pass exactly "
            "those values, since predictions are on their scale."
        )
    formula_columns = dict.fromkeys(response_encoder.columns + predictor_encoder.columns)
    used_columns = [name for name in formula_columns if name in source.table]
    min_rows = len(predictor_encoder.names) + _EXTRA_ROW_COUNT
    sample = Sample.build(source, points, metric, used_columns, values, missing_masks, min_rows)
    response_factors = response_encoder.expressions
    terms = RegressionTerms(
        response_encoder=response_encoder if table_gives_response else None,
        response_name=response_name,
        predictor_encoder=predictor_encoder,
        exposure_column=exposure_column,
        outcome_encoder=response_encoder if response_encoder.outcome_labels else None,
        response_log_base=response_factors[0].log_base if len(response_factors) == 1 else None,
    )
    if is_binomial and trials is None:
        _check_binary_response(sample.values[_RESPONSE_ROW], response_name)
    elif is_binomial:
        sample = _convert_counts_to_proportions(sample, response_name, trials)
        terms = replace(terms, trials_column=_get_column_name(source, "trials", _ARRAY_TRIALS_NAME))
    return sample, terms


def _build_default_formula(source: FitInput, y: pd.Series | None) -> FormulaLike:
    """Return the (response, predictors) pair that regresses ``y`` on the unused columns."""
    if y is None:
        raise ValueError("Give either a formula, as in GWR('y ~ a + b'), or fit(X, y).")
    predictors = source.list_unused_columns()
    response = f"{y.name} (response)" if y.name in predictors else y.name
    return response, predictors


def _get_column_name(source: FitInput, parameter: str, placeholder: str) -> str | None:
    """Return the column that ``parameter`` names, ``placeholder`` for an array, or None."""
    argument = source.arguments.get(parameter)
    return argument if argument is None or isinstance(argument, str) else placeholder


def _get_slope_slice(encoder: FormulaEncoder) -> slice:
    """Return the slice of the encoder's terms that excludes the intercept."""
    return slice(1 if encoder.has_intercept else 0, None)


def _are_proportions(values: Array) -> bool:
    """Return whether no value exceeds 1, and at least one is fractional."""
    return bool(values.max(initial=0) <= 1 and (values % 1).any())


def _check_binary_response(response: Array, response_name: str) -> None:
    """Refuse a binomial response without trials that has positive values other than 1."""
    invalid_values = response[(response > 0) & (response != 1)]
    if len(invalid_values):
        raise ValueError(
            Message(
                t"The response {response_name!r} has {format_names(np.unique(invalid_values), 3)}, "
                t"and a yes/no outcome is 0 or 1. The variance of a proportion depends on its "
                t"trials: make the count the response, and name the column of trials with "
                t"{Option('trials')}."
            )
        )


def _convert_counts_to_proportions(
    sample: Sample, response_name: str, trials_column: pd.Series
) -> Sample:
    """Return ``sample`` with its response divided, and its weights multiplied, by the trials."""
    counts = sample.values[_RESPONSE_ROW]
    trials = sample.places.to_query_order(checks.to_float_array(trials_column))
    is_invalid = (counts < 0) | (counts > trials)
    if is_invalid.any():
        invalid_rows = format_names(trials_column.index[np.sort(sample.places.rows[is_invalid])])
        raise ValueError(
            f"The response {response_name!r} must lie from 0 to the trials, "
            f"{trials_column.name!r}, but does not in rows {invalid_rows}."
        )
    if trials.max() > 1 and _are_proportions(counts):
        raise ValueError(
            Message(
                t"With {Option('trials')}, the response must be the count, but {response_name!r} "
                t"holds proportions."
            )
        )
    # A row without trials has zero weight. The pooled proportion keeps its sums finite.
    proportions = np.where(trials > 0, counts / trials, counts.sum() / trials.sum())
    values = np.vstack([sample.values[:_RESPONSE_ROW], proportions])
    return replace(sample, values=values, weights=sample.case_weights * trials)


def _matches_table_response(
    y: pd.Series, encoder: FormulaEncoder, source: FitInput, rows: Array
) -> bool:
    """Return whether ``y`` equals the table's response in ``rows``, or the table has none."""
    if not encoder.has_columns_in(source.table):
        return True
    # These are the fitted rows, so even a transform that depends on other rows is reproducible.
    expected = replace(encoder, is_row_independent=True).encode_rows(source.table.iloc[rows])[0]
    actual = checks.to_float_array(encoder.encode_outcomes(y) if encoder.outcome_labels else y)
    return np.allclose(expected, actual[rows], rtol=_RESPONSE_TOLERANCE, atol=0)


def _check_term_names(response_encoder: FormulaEncoder, predictor_encoder: FormulaEncoder) -> None:
    """Require one response, and a permitted number of terms with distinct names."""
    formula = response_encoder.formula_text
    if len(response_encoder.names) != 1 or not response_encoder.columns:
        raise ValueError(f"{formula!r} must have one numeric response left of the '~'.")
    names = predictor_encoder.names
    if len(set(names)) < len(names) or not names or INTERCEPT in predictor_encoder.columns:
        raise ValueError(
            f"{formula!r} must have terms, with distinct names and no column {INTERCEPT!r}."
        )
    checks.check_variable_count(len(names), "terms")


def _compute_log_offsets(column: pd.Series | None, row_count: int, keep_codes: bool) -> Array:
    """Return the logarithm of an exposure column, NaN where it is missing, or zeros for None."""
    if column is None:
        return np.zeros(row_count)
    exposure = checks.to_float_array(column, keep_codes)
    if (exposure <= 0).any():
        raise ValueError(
            f"The offset {column.name!r} is an exposure, such as a population or an expected "
            f"count, and must be positive, but has {format_names(exposure[exposure <= 0][:3])}. "
            "Do not take its logarithm."
        )
    return np.log(exposure)
