"""The meat of a cluster-robust sandwich covariance, where kernel weights vary within a cluster."""

import numpy as np

from .. import Array
from ..runtime.compiler import jit_cached
from ..summation.neighbor_lists import NeighborLists


def compute_cluster_products(neighbors: NeighborLists, values: Array, centers: Array) -> Array:
    """Compute Σ g gᵀ over clusters, where g is a cluster's sum of weight × score × (1, x - center).

    Parameters
    ----------
    neighbors : NeighborLists
    values : (predictors + 2, rows) array
        The predictors x, the score, and the cluster label as a non-negative integer.
    centers : (predictors, windows) array

    Returns
    -------
    (predictors + 1, predictors + 1, windows) array
        Zero for an empty window.
    """
    term_count = len(centers) + 1
    labels = values[-1].astype(np.int64)
    slots = np.full(labels.max() + 1, -1)
    products = np.zeros((len(neighbors.offsets) - 1, term_count, term_count))
    _fill_cluster_products(neighbors, values, labels, centers, slots, products)
    return products.transpose(1, 2, 0)


@jit_cached
def _fill_cluster_products(
    neighbors: NeighborLists, values: Array, labels: Array, centers: Array, slots: Array, out: Array
) -> None:
    """Write each window's sum of outer products to ``out`` (windows, terms, terms).

    ``slots`` maps a cluster label to its row of the current window's sums, and is otherwise -1.
    """
    offsets, rows, weights = neighbors
    predictor_count = len(centers)
    for window in range(len(out)):
        start = offsets[window]
        stop = offsets[window + 1]
        sums = np.zeros((stop - start, predictor_count + 1))
        cluster_count = 0
        for link in range(start, stop):
            row = rows[link]
            if slots[labels[row]] < 0:
                slots[labels[row]] = cluster_count
                cluster_count += 1
            slot = slots[labels[row]]
            score = weights[link] * values[predictor_count, row]
            sums[slot, 0] += score
            for j in range(predictor_count):
                sums[slot, j + 1] += score * (values[j, row] - centers[j, window])
        for link in range(start, stop):
            slots[labels[rows[link]]] = -1
        if cluster_count:
            np.dot(sums[:cluster_count].T, sums[:cluster_count], out[window])
