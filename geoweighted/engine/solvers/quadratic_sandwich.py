"""The cluster-robust variance of statistics whose influence is quadratic in a row's values."""

import numpy as np

from .. import Array
from ..runtime.compiler import jit_cached
from ..summation.neighbor_lists import NeighborLists


def compute_quadratic_sandwich(
    neighbors: NeighborLists,
    values: Array,
    means: Array,
    coefficients: Array,
    whiteners: Array,
    max_squared_distance: float,
) -> Array:
    """Compute Σ (Σ wψ)² / (Σw)², summing over the clusters and within each over its rows.

    With z = x - mean, a row's influence is ψ = (a·z)(b·z) - c·z², which must have the mean 0.

    Parameters
    ----------
    neighbors : NeighborLists
    values : (variables + 2, rows) array
        The variables x, the row's weight, and its cluster as a non-negative integer.
    means : (variables, windows) array
    coefficients : (statistics, 3, variables, windows) array
        The vectors a, b and c.
    whiteners : (axes, variables, windows) array
        A row is omitted if its z has a squared length above ``max_squared_distance`` under this
        map. With no axes, all rows count.
    max_squared_distance : float

    Returns
    -------
    (statistics, windows) array
    """
    variances = np.zeros((len(neighbors.offsets) - 1, len(coefficients)))
    used_neighbors, values = neighbors.drop_unused_rows(values)
    _fill_variances(
        used_neighbors.scale_weights(values[-2]),
        np.ascontiguousarray(values[:-2].T),
        np.unique(values[-1], return_inverse=True)[1],
        np.ascontiguousarray(means.T),
        np.ascontiguousarray(np.moveaxis(coefficients, -1, 0)),
        np.ascontiguousarray(np.moveaxis(whiteners, -1, 0)),
        max_squared_distance,
        variances,
    )
    return variances.T


@jit_cached
def _fill_variances(
    neighbors: NeighborLists,
    values: Array,
    clusters: Array,
    means: Array,
    coefficients: Array,
    whiteners: Array,
    max_squared_distance: float,
    out: Array,
) -> None:
    """Write the variances to ``out``. Every array has the windows or the rows on its first axis."""
    offsets, rows, weights = neighbors
    statistic_count = out.shape[1]
    variable_count = values.shape[1]
    cluster_sums = np.zeros((len(clusters), statistic_count))
    deviation = np.empty(variable_count)
    for window in range(len(out)):
        weight_sum = 0.0
        for link in range(offsets[window], offsets[window + 1]):
            row = rows[link]
            for j in range(variable_count):
                deviation[j] = values[row, j] - means[window, j]
            squared_distance = 0.0
            for axis in range(whiteners.shape[1]):
                projection = 0.0
                for j in range(variable_count):
                    projection += whiteners[window, axis, j] * deviation[j]
                squared_distance += projection * projection
            if squared_distance > max_squared_distance:
                continue
            weight_sum += weights[link]
            for statistic in range(statistic_count):
                first = second = squares = 0.0
                for j in range(variable_count):
                    first += coefficients[window, statistic, 0, j] * deviation[j]
                    second += coefficients[window, statistic, 1, j] * deviation[j]
                    squares += coefficients[window, statistic, 2, j] * deviation[j] * deviation[j]
                cluster_sums[clusters[row], statistic] += weights[link] * (first * second - squares)
        for link in range(offsets[window], offsets[window + 1]):
            cluster = clusters[rows[link]]
            for statistic in range(statistic_count):
                if cluster_sums[cluster, statistic] != 0:  # it is 0 after its first row
                    out[window, statistic] += (cluster_sums[cluster, statistic] / weight_sum) ** 2
                    cluster_sums[cluster, statistic] = 0
