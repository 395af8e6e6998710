"""Weighted quantiles of each window, by bisection on integer keys, without sorting."""

import numpy as np

from .. import Array
from ..runtime.compiler import jit_cached, jit_no_refcount
from ..summation.neighbor_lists import NeighborLists

_MAX_INT64 = np.iinfo(np.int64).max
# The relative rounding error allowed in a cumulative weight that should equal its threshold.
_WEIGHT_TOLERANCE = 1e-14


def compute_window_quantiles(neighbors: NeighborLists, ranks: Array, levels: Array) -> Array:
    """Compute each window's weighted quantiles of ``ranks``, as numpy's ``inverted_cdf`` method.

    Parameters
    ----------
    neighbors : NeighborLists
    ranks : (variables, rows) array
        Non-negative integers in the order of each variable's values.
    levels : (levels,) array
        Probabilities.

    Returns
    -------
    (levels, variables, windows) array
        The rank at each quantile, or -1 for a window without weight.
    """
    quantiles = np.full((len(levels), len(ranks), len(neighbors.offsets) - 1), -1)
    _fill_quantiles(neighbors, ranks, levels, quantiles)
    return quantiles


@jit_cached
def _fill_quantiles(neighbors: NeighborLists, ranks: Array, levels: Array, out: Array) -> None:
    """Write the quantiles of each window that has weight to ``out``."""
    offsets = neighbors.offsets
    keys = np.empty(ranks.shape[1], np.int64)
    for window in range(len(offsets) - 1):
        rows = neighbors.rows[offsets[window] : offsets[window + 1]]
        weights = neighbors.weights[offsets[window] : offsets[window + 1]]
        weight_sum = weights.sum()
        if not weight_sum > 0:
            continue
        for variable in range(len(ranks)):
            for i in range(len(rows)):
                keys[i] = int(ranks[variable, np.uint64(rows[i])])
            for level in range(len(levels)):
                out[level, variable, window] = select_weighted_quantile(
                    keys[: len(rows)], weights, levels[level] * weight_sum
                )


@jit_no_refcount
def select_weighted_quantile(keys: Array, weights: Array, weight_threshold: float) -> int:
    """Return the smallest key at which the cumulative weight reaches ``weight_threshold``.

    ``keys`` are non-negative int64 values, in any order.
    """
    low = _MAX_INT64
    high = 0
    for i in range(len(keys)):
        low = min(low, keys[i])
        high = max(high, keys[i])
    while low < high:
        trial = low + (high - low) // 2
        cumulative_weight = 0.0
        predecessor = 0
        successor = _MAX_INT64
        for i in range(len(keys)):
            key = keys[i]
            cumulative_weight += weights[i] * (key <= trial)  # branchless, so that it vectorises
            predecessor = max(predecessor, key if key <= trial else 0)
            successor = min(successor, _MAX_INT64 if key <= trial else key)
        if cumulative_weight >= weight_threshold * (1 - _WEIGHT_TOLERANCE):
            high = predecessor
        else:
            low = successor
    return low
