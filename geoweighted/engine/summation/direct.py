"""Kernel-weighted sums of features, as one matrix product for each tile of query points."""

import numpy as np

from .. import Array
from ..index.kd_tree import TILE_SIZE, KDTree, compute_bounding_box, compute_min_max, query_range
from ..index.radii import SIMD_LANE_COUNT
from ..runtime.compiler import jit_allocating, jit_cached, jit_no_refcount
from .chebyshev import NodeInterpolants, build_empty_interpolants
from .feature_table import (
    ROWS_PER_BLOCK,
    FeatureTable,
    WindowSums,
    accumulate_sums,
    fill_features,
    gather_centered_columns,
)
from .features import Features
from .kernels import (
    MAX_FINITE_VALUE,
    SEARCH_RADIUS_FACTOR,
    Kernel,
    QueryBatch,
    fill_kernel_weights,
)

# A node is interpolated only if it lies this many of its half-widths from the tile. The values for
# a kernel with a cusp are empirical, for the accuracies that `Kernel` states. Any positive value
# keeps a query point's own row out of the interpolants.
_EXACT_CUSP_SEPARATION = 3.0
_APPROXIMATE_CUSP_SEPARATION = 1.0
_APPROXIMATE_SMOOTH_SEPARATION = 1e-3
# Distance on a sphere has a cusp at the antipode, a chord of 2 radii. The margin is empirical.
_MAX_INTERPOLATED_CHORD = 1.8
# Scales the magnitudes for `Features.detect_cancellation`, which assumes exact interpolants, so
# that it rejects an approximate sum below 2% of a typical one. Empirical: speed against accuracy.
_APPROXIMATE_ERROR_FACTOR = 2e5
# Candidates that are examined for a tile's centre, which only has to be a nearby row.
_CENTER_CANDIDATE_COUNT = 48

_TOO_MANY_CANDIDATES = -1  # in `WindowSums.row_counts`
_INTERPOLATION_POINT = -2  # as a row number: it equals no entry of `QueryBatch.excluded_rows`


def compute_window_sums(
    tree: KDTree,
    kernel: Kernel,
    queries: QueryBatch,
    features: Features,
    interpolants: NodeInterpolants,
    candidate_limit: int,
    is_approximate: bool,
) -> WindowSums:
    """Sum ``features`` over the window of each query point.

    Interpolants are centred on the whole layer, and rows on a row near their tile. A window that
    loses digits is recomputed without interpolants, and then alone, centred on its nearest row.
    That bounds the cancellation, and gives a constant variable a variance of exactly zero.

    Parameters
    ----------
    tree : KDTree
        The observations.
    kernel : Kernel
    queries : QueryBatch
    features : Features
    interpolants : NodeInterpolants
        Those of ``features``, which may be empty.
    candidate_limit : int
        The query points of a tile with more candidate rows than this are summed one by one.
    is_approximate : bool
        Whether to interpolate wherever the weights stay within about 0.3%.

    Returns
    -------
    WindowSums
    """

    def sum_batch(batch: QueryBatch, interpolants: NodeInterpolants) -> WindowSums:
        batch_sums = WindowSums.zeros(features.table, batch.query_count)
        _accumulate_tiles(
            tree._replace(box_min=interpolants.box_min, box_max=interpolants.box_max),
            batch,
            features.table,
            interpolants,
            _compute_squared_smooth_radii(kernel, batch, is_approximate),
            _compute_max_node_sizes(kernel, batch, is_approximate),
            _get_min_separation(kernel, is_approximate),
            candidate_limit,
            batch_sums,
        )
        return batch_sums

    sums = sum_batch(queries, interpolants)
    has_interpolants = interpolants.points is not tree.points
    for isolates_queries in (False, True) if has_interpolants else (True,):
        magnitudes = interpolants.max_magnitudes
        if is_approximate:
            magnitudes = _APPROXIMATE_ERROR_FACTOR * interpolants.typical_magnitudes
        is_skipped = sums.row_counts == _TOO_MANY_CANDIDATES
        indices = np.flatnonzero(is_skipped | features.detect_cancellation(sums, magnitudes))
        if not len(indices):
            break
        tile_offsets = np.arange(len(indices) + 1) if isolates_queries else None
        interpolants = build_empty_interpolants(tree, features)
        sums.assign_columns(indices, sum_batch(queries.select(indices, tile_offsets), interpolants))
    return sums


def _get_min_separation(kernel: Kernel, is_approximate: bool) -> float:
    """Return the least distance from a tile to an interpolated node, in the node's half-widths."""
    if is_approximate:
        return _APPROXIMATE_CUSP_SEPARATION if kernel.has_cusp else _APPROXIMATE_SMOOTH_SEPARATION
    return _EXACT_CUSP_SEPARATION if kernel.has_cusp else 0.0


def _compute_squared_smooth_radii(
    kernel: Kernel, queries: QueryBatch, is_approximate: bool
) -> Array:
    """Return the squared distance within which each window's weights can be interpolated."""
    squared_radii = np.full(queries.query_count, np.inf)
    if kernel.is_compact and not is_approximate:
        squared_radii = queries.max_squared_distance
    if queries.sphere_radius:
        return np.minimum(squared_radii, (_MAX_INTERPOLATED_CHORD * queries.sphere_radius) ** 2)
    return squared_radii


def _compute_max_node_sizes(kernel: Kernel, queries: QueryBatch, is_approximate: bool) -> Array:
    """Return the largest half-width of a node that can be interpolated in each window."""
    size = kernel.max_approximate_node_size if is_approximate else kernel.max_exact_node_size
    # Over a bandwidth from the data, an infinite kernel decays too steeply to interpolate.
    is_near_data = queries.nearest_distances * queries.inverse_radii < 1
    return np.where(is_near_data, np.minimum(size / queries.inverse_radii, MAX_FINITE_VALUE), 0.0)


@jit_cached
def _accumulate_tiles(
    tree: KDTree,
    queries: QueryBatch,
    table: FeatureTable,
    interpolants: NodeInterpolants,
    squared_smooth_radii: Array,
    max_node_sizes: Array,
    min_separation: float,
    candidate_limit: int,
    sums: WindowSums,
) -> None:
    """Fill the zeroed ``sums``: for each tile, find its rows and nodes, and add their features.

    A tile of several query points is skipped if it has more than ``candidate_limit`` rows, and its
    ``row_counts`` are set to `_TOO_MANY_CANDIDATES`.
    """
    coordinate_count, row_count = tree.points.shape
    feature_count = len(table.columns) + len(table.product_pairs)
    rows = np.empty(row_count + SIMD_LANE_COUNT, np.int64)
    nodes = np.empty(len(tree.skip_index), np.int64)
    box = np.empty((2, coordinate_count))
    center = np.empty(len(table.columns))
    zeros = np.zeros(max(feature_count, coordinate_count))
    # Literal booleans would compile the callee once for each value.
    as_observations = np.bool_(True)
    as_interpolants = ~as_observations
    buffers = (
        np.empty((coordinate_count, ROWS_PER_BLOCK)),
        np.empty(ROWS_PER_BLOCK),
        np.empty(TILE_SIZE * ROWS_PER_BLOCK),
        np.empty(feature_count * ROWS_PER_BLOCK),
        zeros,
    )
    for tile in range(len(queries.tile_offsets) - 1):
        start = queries.tile_offsets[tile]
        stop = queries.tile_offsets[tile + 1]
        is_single_query = stop - start == 1
        compute_bounding_box(queries.points, start, stop, box)
        candidate_count, node_count, _ = query_range(
            tree,
            box,
            compute_min_max(squared_smooth_radii[start:stop])[0],
            compute_min_max(queries.max_squared_distance[start:stop])[1] * SEARCH_RADIUS_FACTOR,
            row_count if is_single_query else candidate_limit,
            rows,
            nodes,
            interpolants.node_sizes,
            compute_min_max(max_node_sizes[start:stop])[0],
            min_separation,
            queries.excluded_rows[start],
            queries.excluded_rows[stop - 1],
        )
        if candidate_count < 0:
            for query in range(start, stop):
                sums.row_counts[query] = _TOO_MANY_CANDIDATES
            continue
        if candidate_count + node_count == 0:
            continue

        # The rows must have the same centre as any interpolants that they are added to.
        center_row = 0
        if not node_count:
            stride = 1 if is_single_query else 1 + candidate_count // _CENTER_CANDIDATE_COUNT
            center_row = _find_nearest_row(
                tree.points, rows[:candidate_count], table.row_counts, queries, start, stride
            )
        for column in range(len(center)):
            value = interpolants.center[column] if node_count else table.columns[column, center_row]
            center[column] = value if table.is_centered[column] else 0.0
            for query in range(start, stop):
                sums.center[column, query] = center[column]
        _accumulate_rows(
            tree.points,
            table,
            rows,
            candidate_count,
            as_observations,
            center,
            queries,
            tile,
            buffers,
            sums,
        )
        if not node_count:
            continue

        point_count = 0
        for node in nodes[:node_count]:
            for point in range(interpolants.offsets[node], interpolants.offsets[node + 1]):
                rows[point_count] = point
                point_count += 1
        _accumulate_rows(
            interpolants.points,
            interpolants.table,
            rows,
            point_count,
            as_interpolants,
            zeros,
            queries,
            tile,
            buffers,
            sums,
        )


@jit_no_refcount
def _find_nearest_row(
    points: Array, rows: Array, row_counts: Array, queries: QueryBatch, query: int, stride: int
) -> int:
    """Return the nearest of ``rows[::stride]`` that the window includes, or else ``rows[0]``."""
    nearest_row = rows[0]
    nearest_square = np.inf
    query_points = queries.points
    excluded_row = queries.excluded_rows[query]
    for i in range(0, len(rows), stride):
        row = np.uint64(rows[i])
        square = 0.0
        spatial_square = 0.0  # without the last axis
        offset = 0.0  # along the last axis, after the loop
        for axis in range(len(points)):
            offset = points[axis, row] - query_points[axis, query]
            spatial_square = square
            square += offset * offset
        is_included = (
            queries.min_squared_distance < (spatial_square if queries.has_time_mask else square)
            and offset <= queries.max_time_offset
        )
        if (
            is_included
            and square < nearest_square
            and rows[i] != excluded_row
            and row_counts[row] > 0
        ):
            nearest_row = rows[i]
            nearest_square = square
    return nearest_row


@jit_allocating
def _accumulate_rows(
    points: Array,
    table: FeatureTable,
    rows: Array,
    row_count: int,
    are_observations: np.bool_,
    center: Array,
    queries: QueryBatch,
    tile: int,
    buffers: tuple[Array, Array, Array, Array, Array],
    sums: WindowSums,
) -> None:
    """Add the first ``row_count`` of ``rows`` to the sums of a tile, block by block.

    ``rows`` indexes ``points`` and ``table``, and is overwritten.
    """
    block_points, block_counts, weight_buffer, feature_buffer, zeros = buffers
    tile_start = queries.tile_offsets[tile]
    query_count = queries.tile_offsets[tile + 1] - tile_start
    # Padding with rows of no weight spares the vectorised loops their scalar remainders.
    padded_count = (row_count + SIMD_LANE_COUNT - 1) // SIMD_LANE_COUNT * SIMD_LANE_COUNT
    for i in range(row_count, padded_count):
        rows[i] = rows[0]
    for start in range(0, padded_count, ROWS_PER_BLOCK):
        block = rows[start : min(start + ROWS_PER_BLOCK, padded_count)]
        gather_centered_columns(points, block, zeros, block_points)
        features = fill_features(table, block, center, feature_buffer)
        for i in range(len(block)):
            block_counts[i] = table.row_counts[np.uint64(block[i])]
        for i in range(row_count - start, len(block)):
            block_counts[i] = 0.0
        if not are_observations:
            for i in range(len(block)):
                block[i] = _INTERPOLATION_POINT
        weights = weight_buffer[: query_count * len(block)].reshape((query_count, len(block)))
        for i in range(query_count):
            sums.row_counts[tile_start + i] += fill_kernel_weights(
                queries, tile_start + i, block_points, block, block_counts, weights[i]
            )
        accumulate_sums(features, weights, table.feature_ranges, sums, tile_start)
