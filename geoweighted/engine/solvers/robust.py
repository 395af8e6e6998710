"""The kernel-weighted, reweighted minimum covariance determinant (MCD) estimate of each window."""

import numpy as np
from scipy.special import chdtr, chdtri

from .. import Array
from ..runtime.compiler import jit_allocating, jit_cached, jit_no_refcount
from ..summation.features import MomentFeatures
from ..summation.moments import Moments
from ..summation.neighbor_lists import NeighborLists, sum_neighbor_features
from .quantiles import select_weighted_quantile

# The fraction of the weight in the MCD subset: the usual compromise between breakdown point (25%)
# and efficiency.
_SUPPORT_FRACTION = 0.75
# The conventional χ² probability at which the reweighting step rejects a row.
REWEIGHTING_LEVEL = 0.975
# The subset of a larger window is sought in a subsample of this size. Empirical: it trades time
# against the precision of the initial estimate. Reweighting uses all rows.
_MAX_SUBSAMPLE_SIZE = 1024
# An empirical cap. No concentration step increases the determinant, so stopping early is safe.
_MAX_CONCENTRATION_STEPS = 30
# Log determinants or squared distances this close are tied, so that rounding decides nothing.
_TIE_TOLERANCE = 1e-9
# On a regular grid the cumulative weight can equal a quantile's level exactly. Lowering the level
# by this keeps rounding from choosing between two values.
_LEVEL_TOLERANCE = 1e-7
# Added to each variance, so that a singular subset still ranks the rows. The variables have been
# divided by their global scales.
_RELATIVE_RIDGE = 1e-8
_ABSOLUTE_RIDGE = 1e-12


def compute_reweighting_cutoff(variable_count: int) -> float:
    """Return the squared Mahalanobis distance past which a row is rejected."""
    return float(chdtri(variable_count, 1 - REWEIGHTING_LEVEL))


def compute_robust_moments(neighbors: NeighborLists, values: Array, scales: Array) -> Moments:
    """Compute each window's moments without the rows that its MCD estimate marks as outliers.

    Parameters
    ----------
    neighbors : NeighborLists
    values : (variables, rows) array
    scales : (variables, 1) array
        Each variable's positive global scale, to which the numerical tolerances are relative.

    Returns
    -------
    Moments
        The covariance includes the consistency factor for normal data.
    """
    variable_count = len(values)
    cutoff = compute_reweighting_cutoff(variable_count)
    median = chdtri(variable_count, 0.5)
    inliers, values = neighbors._replace(weights=neighbors.weights.copy()).drop_unused_rows(values)
    _reject_outliers(inliers, values / scales, cutoff / median)
    features = MomentFeatures(values, squared="weight")
    moments = features.decode_sums(sum_neighbor_features(inliers, features))
    moments.covariance *= REWEIGHTING_LEVEL / chdtr(variable_count + 2, cutoff)
    return moments


@jit_cached
def _reject_outliers(neighbors: NeighborLists, values: Array, cutoff_ratio: float) -> None:
    """Zero the weights of rows above ``cutoff_ratio`` times the median squared robust distance."""
    offsets = neighbors.offsets
    for window in range(len(offsets) - 1):
        rows = neighbors.rows[offsets[window] : offsets[window + 1]]
        weights = neighbors.weights[offsets[window] : offsets[window + 1]]
        # No outlier is identifiable unless the effective sample size exceeds variables + 1.
        if not weights.sum() ** 2 > (len(values) + 1) * np.dot(weights, weights):
            continue
        sample_rows, sample_weights = _subsample_rows(rows, weights)
        mean, whitener = _fit_mcd(_gather_columns(values, sample_rows), sample_weights)
        distances = _compute_squared_mahalanobis(_gather_columns(values, rows), mean, whitener)
        threshold = cutoff_ratio * _compute_quantile(distances, weights, 0.5) + _TIE_TOLERANCE
        for i in range(len(rows)):
            weights[i] *= distances[i] <= threshold


@jit_allocating
def _fit_mcd(data: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean and whitening matrix of the better of two deterministic MCD searches.

    One starts from all rows, and one from the half nearest the coordinatewise median.
    """
    min_log_determinant = np.inf
    best_mean = np.zeros(len(data))
    best_whitener = np.zeros((len(data), len(data)))
    for start in range(2):
        subset_weights = weights.copy()
        if start:
            distances = _compute_squared_distances_from_median(data, weights)
            _select_nearest_subset(distances, weights, 0.5, subset_weights)
        log_determinant, mean, whitener = _run_concentration_steps(data, weights, subset_weights)
        if log_determinant < min_log_determinant - _TIE_TOLERANCE:
            min_log_determinant = log_determinant
            best_mean = mean
            best_whitener = whitener
    return best_mean, best_whitener


@jit_allocating
def _gather_columns(values: Array, rows: Array) -> Array:
    """Return ``values[:, rows]`` as a C-contiguous array."""
    data = np.empty((len(values), len(rows)))
    for j in range(len(values)):
        for i in range(len(rows)):
            data[j, i] = values[j, np.uint64(rows[i])]
    return data


@jit_allocating
def _subsample_rows(rows: Array, weights: Array) -> tuple[Array, Array]:
    """Draw a systematic sample with probability proportional to weight, if the window is large.

    Returns the sampled rows, and their draw counts as weights. A small window is copied.
    """
    sample_rows = rows.copy()
    sample_weights = weights.copy()
    if len(rows) <= _MAX_SUBSAMPLE_SIZE:
        return sample_rows, sample_weights
    interval = weights.sum() / _MAX_SUBSAMPLE_SIZE
    position = 0.5
    sample_size = 0
    for i in range(len(rows)):
        position += weights[i] / interval
        draw_count = int(position)
        position -= draw_count
        sample_rows[sample_size] = rows[i]
        sample_weights[sample_size] = draw_count
        sample_size += draw_count > 0
    return sample_rows[:sample_size], sample_weights[:sample_size]


@jit_allocating
def _run_concentration_steps(
    data: Array, weights: Array, subset_weights: Array
) -> tuple[float, Array, Array]:
    """Repeat Rousseeuw and Van Driessen's C-step until the determinant stops decreasing.

    Updates ``subset_weights`` in place, and returns the last result of `_fit_ellipsoid`.
    """
    previous_log_determinant = np.inf
    for step in range(_MAX_CONCENTRATION_STEPS):
        log_determinant, mean, whitener = _fit_ellipsoid(data, subset_weights)
        if log_determinant > previous_log_determinant - _TIE_TOLERANCE:
            break
        # The initial subset has another fraction of the weight, so it is not comparable.
        previous_log_determinant = log_determinant if step else np.inf
        distances = _compute_squared_mahalanobis(data, mean, whitener)
        _select_nearest_subset(distances, weights, _SUPPORT_FRACTION, subset_weights)
    return log_determinant, mean, whitener


@jit_allocating
def _fit_ellipsoid(data: Array, weights: Array) -> tuple[float, Array, Array]:
    """Return log det L, the weighted mean and L⁻¹, for the Cholesky factor L of the covariance."""
    variable_count, row_count = data.shape
    mean = np.empty(variable_count)
    scaled = np.empty((variable_count, row_count))
    weight_sum = weights.sum()
    root_weights = np.sqrt(weights / weight_sum)
    for j in range(variable_count):
        weighted_sum = 0.0
        for i in range(row_count):
            weighted_sum += weights[i] * data[j, i]
        center = weighted_sum / weight_sum
        mean[j] = center
        for i in range(row_count):
            scaled[j, i] = (data[j, i] - center) * root_weights[i]
    factor = np.dot(scaled, scaled.T)  # the covariance, factorised in place
    inverse = np.zeros((variable_count, variable_count))
    log_determinant = 0.0
    for j in range(variable_count):
        factor[j, j] = factor[j, j] * (1 + _RELATIVE_RIDGE) + _ABSOLUTE_RIDGE
        for k in range(j + 1):
            remainder = factor[j, k]
            for n in range(k):
                remainder -= factor[j, n] * factor[k, n]
            factor[j, k] = np.sqrt(remainder) if k == j else remainder * inverse[k, k]
        inverse[j, j] = 1 / factor[j, j]
        log_determinant += np.log(factor[j, j])
        for k in range(j):
            for n in range(k + 1):
                inverse[j, n] -= factor[j, k] * inverse[k, n] * inverse[j, j]
    return log_determinant, mean, inverse


@jit_allocating
def _compute_squared_mahalanobis(data: Array, mean: Array, whitener: Array) -> Array:
    """Compute each row's squared Mahalanobis distance, for a lower triangular ``whitener``."""
    whitened = np.dot(whitener, data)
    distances = np.zeros(data.shape[1])
    for j in range(len(data)):
        center = 0.0
        for k in range(j + 1):
            center += whitener[j, k] * mean[k]
        for i in range(len(distances)):
            distances[i] += (whitened[j, i] - center) * (whitened[j, i] - center)
    return distances


@jit_allocating
def _compute_squared_distances_from_median(data: Array, weights: Array) -> Array:
    """Compute squared distances from the coordinatewise median, with robustly scaled variables."""
    distances = np.zeros(data.shape[1])
    deviations = np.empty(data.shape[1])
    for values in data:
        minimum = values.min()
        for i in range(len(deviations)):
            deviations[i] = abs(values[i] - minimum)  # abs converts -0.0 to 0.0
        median = _compute_quantile(deviations, weights, 0.5)
        for i in range(len(deviations)):
            deviations[i] = (deviations[i] - median) * (deviations[i] - median)
        squared_scale = _compute_quantile(deviations, weights, _SUPPORT_FRACTION) + _ABSOLUTE_RIDGE
        for i in range(len(deviations)):
            distances[i] += deviations[i] / squared_scale
    return distances


@jit_allocating
def _compute_quantile(values: Array, weights: Array, level: float) -> float:
    """Compute a weighted quantile of non-negative floats, which sort like their bit patterns."""
    weight_threshold = (level - _LEVEL_TOLERANCE) * weights.sum()
    bits = select_weighted_quantile(values.view(np.int64), weights, weight_threshold)
    return np.int64(bits).view(np.float64)


@jit_allocating
def _select_nearest_subset(
    distances: Array, weights: Array, fraction: float, subset_weights: Array
) -> None:
    """Write to ``subset_weights`` the ``fraction`` of the weight with the smallest distances."""
    threshold = _compute_quantile(distances, weights, fraction)
    _fill_subset_weights(distances, weights, threshold, fraction * weights.sum(), subset_weights)


@jit_no_refcount
def _fill_subset_weights(
    distances: Array, weights: Array, threshold: float, weight_sum: float, out: Array
) -> None:
    """Copy the weights below ``threshold``, and scale those tied at it to total ``weight_sum``."""
    low = threshold * (1 - _TIE_TOLERANCE)
    high = threshold * (1 + _TIE_TOLERANCE)
    inner_weight = 0.0
    tied_weight = 0.0
    for i in range(len(distances)):
        inner_weight += weights[i] * (distances[i] < low)
        tied_weight += weights[i] * ((distances[i] >= low) & (distances[i] <= high))
    tied_fraction = max(weight_sum - inner_weight, 0.0) / tied_weight
    for i in range(len(distances)):
        fraction = 1.0 if distances[i] < low else tied_fraction * (distances[i] <= high)
        out[i] = weights[i] * fraction
