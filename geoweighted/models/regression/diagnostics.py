"""Residual diagnostics: spatial autocorrelation, local R² and influence."""

import numpy as np
import pandas as pd

from ...engine import Array
from ...engine.index.spatial_index import SpatialIndex
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.kernel import KernelWindows
from ...engine.neighborhoods.spatiotemporal import SpatiotemporalIndex
from ...engine.neighborhoods.windows import Windows
from ...engine.summation.features import MomentFeatures, get_window_means
from ...engine.summation.kernels import KERNELS
from ...engine.summation.moments import Moments
from ...spatial.validation import to_float_array
from .data import RegressionData
from .fit_statistics import FitStatistics
from .problem import RegressionProblem

_MORAN_NEIGHBOR_COUNT = 8  # a common convention: the queen contiguity of a regular grid
_MIN_MORAN_SITES = 3  # with two, Moran's I is always -1
_MAX_LEVERAGE = 1 - 1e-9  # above it, a row is interpolated and its residual is rounding error


def compute_morans_i(spatial_index: SpatialIndex, residuals: Array) -> list[float]:
    """Return Moran's I of the global and of the local ``residuals`` (2, rows).

    The neighbours are the nearest other sites on the same date. Both values are NaN if too few
    sites have a local residual, or if there are fewer than two rows for each date.
    """
    spatial_index, residuals = _average_by_site_and_date(spatial_index, residuals)
    _, local_residuals = residuals
    has_fit = ~np.isnan(local_residuals)
    times = spatial_index.times
    has_sparse_dates = times is not None and len(np.unique(times)) > len(spatial_index) / 2
    if has_fit.sum() < _MIN_MORAN_SITES or has_sparse_dates:
        return [np.nan, np.nan]
    neighbor_count = min(_MORAN_NEIGHBOR_COUNT + 1, len(spatial_index))  # the site counts too
    window_arguments = (KERNELS["boxcar"], 0, neighbor_count, None)
    windows: Windows
    if times is None:
        windows = KernelWindows(spatial_index, *window_arguments)
    else:
        windows = SpatiotemporalIndex(spatial_index, np.inf, False).build_windows(*window_arguments)
    centered = np.where(has_fit, residuals - residuals[:, has_fit].mean(axis=1)[:, None], 0)
    features = MomentFeatures(centered, has_fit.astype(float), second=False)
    lags = windows.solve_sums(get_window_means, features, leave_out="row")["mean"]
    return list(np.nansum(centered * lags, axis=1) / (centered**2).sum(axis=1))


def _average_by_site_and_date(
    spatial_index: SpatialIndex, values: Array
) -> tuple[SpatialIndex, Array]:
    """Return an index with one row for each site and date, and the mean ``values`` in its order."""
    first_rows, site_ids = spatial_index.sites
    if len(first_rows) == len(spatial_index):
        return spatial_index, values
    keys = [site_ids, spatial_index.times_or_zeros]
    means = pd.DataFrame(values.T).groupby(keys).mean().to_numpy().T
    rows = pd.Series(range(len(site_ids))).groupby(keys).first().to_numpy()
    times = None if spatial_index.times is None else spatial_index.times[rows]
    merged_index, order = SpatialIndex.build(
        spatial_index.tree.points[:, rows], means[:0], spatial_index.sphere_radius, times
    )
    return merged_index, means[:, order]


def compute_local_r2(data: RegressionData, windows: Windows, linear: Array) -> Array:
    """Return the fraction of each window's weighted deviance that ``linear`` (rows,) explains.

    It is NaN where the response is constant in the window.
    """
    family = data.spec.family.reference_family
    has_fit = ~np.isnan(linear)
    deviance = np.nan_to_num(family.compute_unit_deviance(data.response, linear))
    columns = np.vstack([deviance, family.build_null_columns(data.response, data.offset)])
    weights = data.weights if has_fit.all() else has_fit * data.case_weights
    features = MomentFeatures(columns, weights, second="own")
    moments = windows.solve_sums(_get_means_and_variances, features)
    null_deviance = family.compute_null_deviance(moments["mean"][1:], moments["variance"][1:])
    return 1 - moments["mean"][0] / np.where(null_deviance > 0, null_deviance, np.nan)


def _get_means_and_variances(moments: Moments) -> Results:
    return {"mean": moments.mean, "variance": moments.variance}


def compute_influence(
    problem: RegressionProblem, linear: Array, leverage: Array, statistics: FitStatistics
) -> Results:
    """Return the fitted rows' fields ``residual``, ``std_resid`` and ``cooks_d``, each (rows,).

    All are NaN for a row with zero trials, and the last two also at a leverage of 1.
    """
    data = problem.data
    mean = problem.family.compute_mean(linear)
    residuals = data.response - mean
    trials = problem.sample.source.get_column("trials")
    if trials is not None:
        residuals[problem.sample.places.to_query_order(to_float_array(trials)) == 0] = np.nan
    complement = np.where(leverage < _MAX_LEVERAGE, 1 - leverage, np.nan)
    variances = statistics.sigma2 * problem.family.compute_variance(mean) * complement
    standardized = residuals * np.sqrt(data.case_weights / variances)
    cooks_distance = standardized**2 * leverage / (statistics.effective_parameters * complement)
    return {"residual": residuals, "std_resid": standardized, "cooks_d": cooks_distance}
