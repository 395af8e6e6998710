"""The values that plots of a spatiotemporal model need at given times."""

import numpy as np
import pandas as pd

from ..engine import Array
from ..exceptions import SparseWindowWarning, ignore_warning
from ..models.fitted_model import FittedModel
from ..results.fields import LocalResults
from ..spatial.validation import to_float_array
from .periods import find_exact_period, get_time_axis

_MAX_CURVE_TIMES = 100  # enough for a smooth curve; each costs one local fit


def evaluate_at_time(fit: FittedModel, time: float) -> LocalResults:
    """Evaluate the model at every row's location at one time. Sparse windows show as gaps."""
    with ignore_warning(category=SparseWindowWarning):
        return fit.evaluate_at_time(time)


def _evaluate_row_at_times(fit: FittedModel, query_index: int, times: Array) -> LocalResults:
    """Evaluate the model at one row's location at several times. Sparse windows show as gaps."""
    with ignore_warning(category=SparseWindowWarning):
        return fit.evaluate_rows_at_times(np.full(len(times), query_index), times)


def is_location_result(fit: FittedModel, column: object) -> bool:
    """Return whether a result exists at any place and time, as a residual does not."""
    if fit.sample.source.time_axis is None:
        return True
    results = _evaluate_row_at_times(fit, 0, fit.sample.spatial_index.times_or_zeros[:1])
    return results.find_result_column(column) is not None


def compute_change(fit: FittedModel, column: str, start: float, end: float) -> Array:
    """Return, for each table row's location, a column at the time ``end`` minus at ``start``."""
    if not is_location_result(fit, column):
        start_values = _compute_site_means(fit, column, start)
        return _compute_site_means(fit, column, end) - start_values
    start_values = to_float_array(evaluate_at_time(fit, start).get_column(column))
    return to_float_array(evaluate_at_time(fit, end).get_column(column)) - start_values


def _compute_site_means(fit: FittedModel, column: str, time: float) -> Array:
    """Return, for each table row, the mean of a column over its site's rows of one date."""
    sample = fit.sample
    values = sample.places.to_query_order(to_float_array(fit.results.get_column(column)))
    if not find_exact_period(sample, time):
        raise ValueError(
            f"{column!r} belongs to the rows themselves, and those of "
            f"{get_time_axis(sample).format_time(time)} do not make a map. Choose dates of a "
            "panel, or a result such as a coefficient."
        )
    _, site_of_row = sample.spatial_index.sites
    dated_values = pd.Series(np.where(sample.spatial_index.times_or_zeros == time, values, np.nan))
    site_means = dated_values.groupby(site_of_row).transform("mean").to_numpy()
    return sample.places.to_table_order(site_means)


def compute_time_series(
    fit: FittedModel, column: str, query_index: int
) -> tuple[Array, Array, Array | None]:
    """Return a column over time, at the location of one fitted row.

    Returns
    -------
    times, values : ndarray
        A result that needs a row's data has the times of the site's rows.
    standard_errors : ndarray or None
        Those of a coefficient, and None for any other column.
    """
    spatial_index = fit.sample.spatial_index
    if not is_location_result(fit, column):
        _, site_of_row = spatial_index.sites
        rows = spatial_index.site_order
        rows = rows[site_of_row[rows] == site_of_row[query_index]]
        values = to_float_array(fit.results.get_column(column))[fit.results.places.rows[rows]]
        return spatial_index.times_or_zeros[rows], values, None
    times = np.unique(spatial_index.times_or_zeros)
    if len(times) > _MAX_CURVE_TIMES and fit.selection.time_scale != np.inf:
        times = np.linspace(times[0], times[-1], _MAX_CURVE_TIMES)
    results = _evaluate_row_at_times(fit, query_index, times)
    error_column = "se_" + column.removeprefix("coef_")
    has_errors = column.startswith("coef_") and results.find_result_column(error_column)
    standard_errors = results.get_column(error_column).to_numpy() if has_errors else None
    return times, to_float_array(results.get_column(column)), standard_errors
