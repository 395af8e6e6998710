"""The distance from each query point to its k-th nearest row, and the adaptive radii based on it.

Distances are Euclidean in the tree's coordinates, so on a sphere they are chords. Two distances
that differ by less than ``tolerance`` are tied.
"""

from collections.abc import Callable

import numpy as np

from .. import Array
from ..runtime.compiler import jit_cached, jit_no_refcount
from .kd_tree import (
    RELATIVE_TOLERANCE,
    KDTree,
    compute_bounding_box,
    fill_spatiotemporal_distances,
    fill_squared_distances,
    query_range,
)
from .range_counts import (
    MIN_STEP_IN_TOLERANCES,
    bracket_kth_distance,
    count_rows_within,
    query_annulus,
)
from .rank_selection import count_up_to, find_rank_past_ties, select_squared_distance

# Candidate arrays are padded to a multiple of this, so that vector loops have no scalar remainder.
SIMD_LANE_COUNT = 32

# The constants below are empirical. They trade repeated range queries against the number of
# candidates in each, and change no result.
_CANDIDATES_PER_NEIGHBOR = 8
_BASE_CANDIDATE_LIMIT = 4096
_MAX_PRUNABLE_DIMENSIONS = 3
_WIDE_WINDOW_IN_TILE_RADII = 6
_MARGIN_GROWTH = 4
_INITIAL_RADIUS_FACTOR = 1.2
_RADIUS_GROWTH = 1.4

# The fraction of a search radius within which no row, and no tie with it, is lost to rounding.
_SAFE_RADIUS_FRACTION = 1 - 1e-5
# Above any squared distance, and below the infinity that marks an excluded row.
_MAX_SQUARED_DISTANCE = 1e300

# Maps (points, tile_offsets, ranks) to the results of `compute_kth_distances`.
type KthDistanceFunction = Callable[[Array, Array, Array], tuple[Array, Array]]


def get_candidate_limit(tree: KDTree, neighbor_count: int) -> int:
    """Return the candidate count above which a tile's query points are processed one by one.

    A tile exceeds it when its search region overlaps a much denser cluster. In many dimensions
    there is no limit, because even a small box prunes few nodes.
    """
    dimension_count, row_count = tree.points.shape
    if dimension_count > _MAX_PRUNABLE_DIMENSIONS:
        return row_count
    return _CANDIDATES_PER_NEIGHBOR * neighbor_count + _BASE_CANDIDATE_LIMIT


def compute_kth_distances(
    tree: KDTree, tolerance: float, points: Array, tile_offsets: Array, ranks: Array
) -> tuple[Array, Array]:
    """Compute the distance from each query point to its neighbour of a given rank.

    Parameters
    ----------
    tree : KDTree
    tolerance : float
    points : (dimensions, queries) array
    tile_offsets : (tiles + 1,) array
    ranks : (queries,) array
        1 is the nearest row. The ranks must be equal within a tile.

    Returns
    -------
    distances : (queries,) array
    ranks_past_ties : (queries,) array
        Where fewer than half of ``ranks`` rows are strictly nearer than ``distances``, the rank of
        the first row that is strictly farther. Elsewhere 0.
    """
    points = np.ascontiguousarray(points)
    distances = np.full(len(ranks), np.nan)
    ranks_past_ties = np.zeros(len(ranks), np.int64)
    candidate_limit = get_candidate_limit(tree, int(ranks[0]))
    _search_tiles(
        tree, points, tile_offsets, ranks, tolerance, candidate_limit, distances, ranks_past_ties
    )
    skipped = np.flatnonzero(np.isnan(distances))
    if len(skipped):
        singleton_offsets = np.arange(len(skipped) + 1)
        distances[skipped], ranks_past_ties[skipped] = compute_kth_distances(
            tree, tolerance, points[:, skipped], singleton_offsets, ranks[skipped]
        )
    return distances, ranks_past_ties


def compute_spatiotemporal_kth_distances(
    tree: KDTree,
    tolerance: float,
    min_squared_distance: float,
    max_time_offset: float,
    points: Array,
    tile_offsets: Array,
    ranks: Array,
) -> tuple[Array, Array]:
    """Compute `compute_kth_distances` among the rows that `fill_spatiotemporal_distances` includes.

    The ranks may differ within a tile. The distance is infinite where the rank is 0, or exceeds
    the number of included rows.
    """
    distances = np.full(len(ranks), np.inf)
    ranks_past_ties = np.zeros(len(ranks), np.int64)
    _search_spatiotemporal_tiles(
        tree,
        np.ascontiguousarray(points),
        tile_offsets,
        ranks,
        tolerance,
        min_squared_distance,
        max_time_offset,
        distances,
        ranks_past_ties,
    )
    return distances, ranks_past_ties


def compute_adaptive_radii(
    compute_distances: KthDistanceFunction,
    available_counts: Array,
    points: Array,
    tile_offsets: Array,
    neighbor_count: int,
    min_radius: float,
    tolerance: float,
) -> Array:
    """Compute each query point's radius for an adaptive bandwidth of ``neighbor_count``.

    The radius is the k-th distance, and at least ``min_radius``. A compact kernel gives no weight
    to the rows at the radius, so where most of the k rows tie there, the radius extends to the
    next farther row. It is infinite if there is no such row.

    ``available_counts`` (queries,) is the number of rows that each query point can include.
    """
    ranks = np.minimum(available_counts, neighbor_count)
    radii, ranks_past_ties = compute_distances(points, tile_offsets, ranks)
    ranks_past_ties[radii < min_radius - tolerance] = 0
    has_no_farther_row = ranks_past_ties > available_counts
    radii[has_no_farther_row] = np.inf
    tied = np.flatnonzero((ranks_past_ties > 0) & ~has_no_farther_row)
    if len(tied):
        # Consecutive coincident query points share one search.
        is_distinct = np.append(True, np.diff(points[:, tied]).any(axis=0))
        distinct = tied[is_distinct]
        singleton_offsets = np.arange(len(distinct) + 1)
        extended_radii, _ = compute_distances(
            points[:, distinct], singleton_offsets, ranks_past_ties[distinct]
        )
        radii[tied] = extended_radii[np.cumsum(is_distinct) - 1]
    return np.maximum(radii, min_radius)


@jit_cached
def count_within_distance(tree: KDTree, points: Array, distance: float, counts: Array) -> None:
    """Write to ``counts`` the number of rows within ``distance`` of each of ``points``."""
    rows = np.empty(tree.points.shape[1] + SIMD_LANE_COUNT, np.int64)
    nodes = np.empty(len(tree.skip_index), np.int64)
    box = np.empty((2, len(points)))
    for query in range(len(counts)):
        compute_bounding_box(points, query, query + 1, box)
        counts[query] = count_rows_within(tree, box, distance, rows, nodes)


@jit_cached
def _search_tiles(
    tree: KDTree,
    points: Array,
    tile_offsets: Array,
    ranks: Array,
    tolerance: float,
    candidate_limit: int,
    distances: Array,
    ranks_past_ties: Array,
) -> None:
    """Fill ``distances`` and ``ranks_past_ties``, skipping the tiles above ``candidate_limit``.

    The k-th distance is bracketed at a tile's centre. Each query point then selects among the rows
    of one annulus around that bracket, which is widened whenever a result falls outside it.
    """
    dimension_count, row_count = tree.points.shape
    capacity = row_count + SIMD_LANE_COUNT
    rows = np.empty(capacity, np.int64)
    nodes = np.empty(len(tree.skip_index), np.int64)
    multiplicities = np.empty(capacity, np.int64)
    distance_buffer = np.empty(capacity)
    candidates = np.empty((dimension_count, capacity))
    box = np.empty((2, dimension_count))
    center = np.empty((2, dimension_count))
    max_bracket_rows = np.int64(SIMD_LANE_COUNT)
    guess = 0.0
    for tile in range(len(tile_offsets) - 1):
        query = tile_offsets[tile]
        stop = tile_offsets[tile + 1]
        rank = ranks[query]
        compute_bounding_box(points, query, stop, box)
        tile_radius = _compute_bounding_sphere(box, center)
        low, high = bracket_kth_distance(
            tree, center, rank, guess, tile_radius, tolerance, max_bracket_rows, rows, nodes
        )
        guess = (low + high) / 2
        # The k-th distance is 1-Lipschitz in the location, so a margin of tile_radius suffices.
        # In a wide window it usually varies much less, so a smaller margin is tried first.
        is_wide = low > _WIDE_WINDOW_IN_TILE_RADII * tile_radius
        margin = tile_radius / _MARGIN_GROWTH if is_wide else tile_radius
        margin += 4 * RELATIVE_TOLERANCE * high
        row_limit = candidate_limit if tile_radius > 0 else row_count
        while query < stop:
            inner_radius = max(low - margin - 4 * tolerance, 0.0)
            outer_radius = high + margin + 4 * tolerance
            candidate_count, inner_count, total_count = query_annulus(
                tree, box, inner_radius, outer_radius, row_limit, rows, nodes, multiplicities
            )
            if candidate_count < 0:
                break
            padded_count = _gather_padded_candidates(
                tree.points, rows, candidate_count, candidates, multiplicities
            )
            squared_distances = distance_buffer[:padded_count]
            bits = squared_distances.view(np.int64)
            while query < stop and inner_count < rank <= total_count:
                fill_squared_distances(candidates, points, query, squared_distances)
                squared_radius = select_squared_distance(
                    bits, multiplicities, rank - inner_count, guess * guess, rank
                )
                radius = np.sqrt(squared_radius)
                if radius > outer_radius - tolerance:
                    break
                if inner_radius > 0 and radius < inner_radius + tolerance:
                    break
                distances[query] = radius
                guess = radius
                if 2 * inner_count < rank:
                    ranks_past_ties[query] = find_rank_past_ties(
                        bits, multiplicities, inner_count, rank, radius, tolerance
                    )
                query += 1
            # The second term lets a margin of 0 grow.
            margin = max(_MARGIN_GROWTH * margin, tolerance + high * 1e-15)


@jit_no_refcount
def _compute_bounding_sphere(box: Array, center: Array) -> float:
    """Write the midpoint of ``box`` to both rows of ``center``, and return half its diagonal."""
    squared_radius = 0.0
    for axis in range(box.shape[1]):
        midpoint = (box[0, axis] + box[1, axis]) / 2
        width = box[1, axis] - box[0, axis]
        center[0, axis] = midpoint
        center[1, axis] = midpoint
        squared_radius += width * width / 4
    return np.sqrt(squared_radius)


@jit_no_refcount
def _gather_padded_candidates(
    points: Array, rows: Array, count: int, candidates: Array, multiplicities: Array
) -> int:
    """Copy ``count`` rows to ``candidates``, pad with infinity, and return the padded count."""
    padded_count = (count + SIMD_LANE_COUNT - 1) // SIMD_LANE_COUNT * SIMD_LANE_COUNT
    for axis in range(len(points)):
        for i in range(count):
            candidates[axis, i] = points[axis, rows[i]]
        for i in range(count, padded_count):
            candidates[axis, i] = np.inf
            multiplicities[i] = 0
    return padded_count


@jit_cached
def _search_spatiotemporal_tiles(
    tree: KDTree,
    points: Array,
    tile_offsets: Array,
    ranks: Array,
    tolerance: float,
    min_squared_distance: float,
    max_time_offset: float,
    distances: Array,
    ranks_past_ties: Array,
) -> None:
    """Fill ``distances`` and ``ranks_past_ties`` by an expanding search around each tile.

    The included rows depend on the query point, so the k-th distance is discontinuous and the
    annulus of `_search_tiles` does not apply.
    """
    dimension_count, row_count = tree.points.shape
    rows = np.empty(row_count + 1, np.int64)
    multiplicities = np.ones(row_count, np.int64)
    candidates = np.empty((dimension_count, row_count))
    distance_buffer = np.empty(row_count)
    box = np.empty((2, dimension_count))
    no_row = np.int64(-1)
    inner_count = np.int64(0)
    guess = 0.0
    for tile in range(len(tile_offsets) - 1):
        query = tile_offsets[tile]
        stop = tile_offsets[tile + 1]
        search_radius = max(_INITIAL_RADIUS_FACTOR * guess, MIN_STEP_IN_TOLERANCES * tolerance)
        while query < stop:
            compute_bounding_box(points, query, stop, box)
            candidate_count = query_range(
                tree,
                box,
                0.0,
                search_radius * search_radius,
                row_count,
                rows,
                rows,
                tree.infinite_node_sizes,
                0.0,
                0.0,
                no_row,
                no_row,
            )[0]
            for axis in range(dimension_count):
                for i in range(candidate_count):
                    candidates[axis, i] = tree.points[axis, rows[i]]
            squared_distances = distance_buffer[:candidate_count]
            bits = squared_distances.view(np.int64)
            has_all_rows = candidate_count == row_count
            if has_all_rows:
                squared_safe_radius = _MAX_SQUARED_DISTANCE
            else:
                squared_safe_radius = (search_radius * _SAFE_RADIUS_FRACTION) ** 2
            while query < stop:
                fill_spatiotemporal_distances(
                    candidates,
                    points,
                    query,
                    min_squared_distance,
                    max_time_offset,
                    squared_distances,
                )
                rank = ranks[query]
                safe_count = count_up_to(bits, multiplicities, squared_safe_radius)[0]
                if rank and rank <= safe_count:
                    radius = np.sqrt(
                        select_squared_distance(bits, multiplicities, rank, guess * guess, rank)
                    )
                    distances[query] = radius
                    guess = radius
                    ranks_past_ties[query] = find_rank_past_ties(
                        bits, multiplicities, inner_count, rank, radius, tolerance
                    )
                elif rank and not has_all_rows:
                    break
                query += 1
            search_radius *= _RADIUS_GROWTH
