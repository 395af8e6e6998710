"""An order of the rows, and each row's nearest earlier rows, for Vecchia's approximation."""

import numpy as np
import pandas as pd

from ..engine import Array
from ..engine.index.spatial_index import query_nearest_rows
from .window_sample import GOLDEN_RATIO

# At least half of the candidates precede a row, so this many times the count nearly always suffice.
_CANDIDATE_FACTOR = 3
# Each row of a layer without dates is conditioned on this many. Empirical: more add no power.
_NEIGHBOR_COUNT = 12
# In a dated layer, by the factor on the time axis: the nearest in space, which include the site's
# other dates; the nearest in both; and the nearest on the same date.
_DATED_NEIGHBOR_COUNTS = {1e-3: 6, 1.0: 6, 1e3: 8}


def order_rows(points: Array) -> Array:
    """Return a permutation of ``points`` (axes, rows) of which every prefix covers the layer.

    It does not depend on the origin or the unit of the coordinates.
    """
    priorities = np.arange(points.shape[1]) * GOLDEN_RATIO % 1
    return np.lexsort(points[::-1])[np.argsort(priorities)]


def find_conditioning_rows(points: Array, times: Array | None) -> Array:
    """Return the indices (rows, neighbours) of each row's nearest earlier rows, padded with -1.

    ``points`` are (axes, rows), and ``times`` (rows,) are in the unit of the coordinates.
    """
    order = order_rows(points if times is None else np.vstack([points, times]))
    order = _interleave_sites(order, points)
    if times is None:
        return _find_earlier_neighbors(points, order, _NEIGHBOR_COUNT)
    neighbors = np.hstack(
        [
            _find_earlier_neighbors(np.vstack([points, factor * times]), order, count)
            for factor, count in _DATED_NEIGHBOR_COUNTS.items()
        ]
    )
    neighbors.sort(axis=1)
    neighbors[:, 1:][neighbors[:, 1:] == neighbors[:, :-1]] = -1
    return neighbors


def _interleave_sites(order: Array, points: Array) -> Array:
    """Sort ``order`` so that each site has one row before any has two, and so on.

    The contrasts between sites then fall to rows whose neighbours are all at different sites.
    """
    ranks = pd.DataFrame(points.T[order]).groupby(list(range(len(points)))).cumcount()
    return order[np.argsort(ranks.to_numpy(), kind="stable")]


def _find_earlier_neighbors(points: Array, order: Array, neighbor_count: int) -> Array:
    """Search the prefixes of ``order`` whose lengths double, each for its second half."""
    ordered_points = points[:, order]
    neighbors = np.full((len(order), neighbor_count), -1)
    candidate_count = _CANDIDATE_FACTOR * neighbor_count
    stop = len(order)
    while stop:
        start = stop // 2 if stop > candidate_count else 0
        prefix = ordered_points[:, :stop]
        candidates = query_nearest_rows(prefix, prefix[:, start:], candidate_count)
        is_later = candidates >= np.arange(start, stop)[:, None]
        columns = np.argsort(is_later, axis=1, kind="stable")[:, :neighbor_count]
        rows = np.where(is_later, -1, order[candidates])
        neighbors[order[start:stop], : columns.shape[1]] = np.take_along_axis(rows, columns, axis=1)
        stop = start
    return neighbors
