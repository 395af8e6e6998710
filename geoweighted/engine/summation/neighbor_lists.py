"""Windows as explicit lists of rows and weights: building them from a kernel, and summing them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .. import Array
from ..index.kd_tree import KDTree, compute_bounding_box, compute_min_max, query_range
from ..runtime.compiler import jit_cached
from .feature_table import (
    ROWS_PER_BLOCK,
    FeatureTable,
    WindowSums,
    accumulate_sums,
    fill_features,
    gather_centered_columns,
)
from .features import Features
from .kernels import NO_ROW, SEARCH_RADIUS_FACTOR, QueryBatch, fill_kernel_weights

# A link is one row in one window. These take 32 MB, which each thread can hold.
MAX_LINKS_PER_BATCH = 2_000_000
# Spare capacity for windows above the typical size. Empirical: memory against a second part.
_CAPACITY_FACTOR = 1.5


class NeighborLists(NamedTuple):
    """Windows in compressed sparse row form.

    Attributes
    ----------
    offsets : ndarray of int64 of shape (windows + 1,)
        Window ``i`` has the links from ``offsets[i]`` to ``offsets[i + 1]``.
    rows : ndarray of int64 of shape (links,)
        The observation of each link.
    weights : ndarray of shape (links,)
    """

    offsets: Array
    rows: Array
    weights: Array

    @classmethod
    def from_csr(cls, matrix: csr_array) -> NeighborLists:
        """Return one window for each row of ``matrix``, whose data is shared and not copied."""
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)

    @classmethod
    def from_all_rows(cls, row_count: int) -> NeighborLists:
        """Return one window with the weight 1 on every row."""
        return cls(np.array([0, row_count]), np.arange(row_count), np.ones(row_count))

    def scale_weights(self, factors: Array) -> NeighborLists:
        """Return the windows with each weight multiplied by its row's entry in ``factors``."""
        return self._replace(weights=self.weights * factors[self.rows])

    def drop_unused_rows(self, values: Array) -> tuple[NeighborLists, Array]:
        """Drop the rows of ``values`` (variables, rows) that no window holds, and renumber.

        Returns the renumbered windows, and the C-contiguous values, which keep at least one row.
        """
        is_used = np.zeros(values.shape[1], bool)
        is_used[self.rows if len(self.rows) else 0] = True
        if is_used.all():
            return self, np.ascontiguousarray(values)
        used_rows = np.flatnonzero(is_used)
        new_numbers = np.empty(len(is_used), np.int64)
        new_numbers[used_rows] = np.arange(len(used_rows))
        return self._replace(rows=new_numbers[self.rows]), np.take(values, used_rows, axis=1)


def list_neighbors(
    tree: KDTree, queries: QueryBatch, typical_row_count: float
) -> Iterator[NeighborLists]:
    """Yield the rows that have a positive weight, for consecutive parts of ``queries``.

    ``typical_row_count`` sizes the buffers. Windows on coincident points can be far larger, and
    then the query points come in several parts.
    """
    query_count = queries.query_count
    # Any single window fits, so that every part makes progress.
    capacity = int(_CAPACITY_FACTOR * typical_row_count * query_count) + tree.points.shape[1] + 1
    start = 0
    while start < query_count:
        offsets = np.zeros(query_count - start + 1, np.int64)
        rows = np.empty(capacity, np.int64)
        weights = np.empty(capacity)
        window_count = _fill_lists(tree, queries, start, NeighborLists(offsets, rows, weights))
        link_count = offsets[window_count]
        yield NeighborLists(offsets[: window_count + 1], rows[:link_count], weights[:link_count])
        start += window_count
        capacity = max(capacity, MAX_LINKS_PER_BATCH)


@jit_cached
def _fill_lists(tree: KDTree, queries: QueryBatch, start: int, out: NeighborLists) -> int:
    """Write the windows from query point ``start`` on into ``out``, and return how many fit."""
    coordinate_count, row_count = tree.points.shape
    offsets, out_rows, out_weights = out
    candidates = np.empty(row_count + 1, np.int64)
    candidate_points = np.empty((coordinate_count, row_count))
    weights = np.empty(row_count)
    ones = np.empty(row_count)  # filled only as far as it is used
    zeros = np.zeros(coordinate_count)
    box = np.empty((2, coordinate_count))
    no_row = np.int64(NO_ROW)
    link_count = 0
    for tile in range(len(queries.tile_offsets) - 1):
        tile_start = max(queries.tile_offsets[tile], start)
        tile_stop = queries.tile_offsets[tile + 1]
        if tile_start >= tile_stop:
            continue
        compute_bounding_box(queries.points, tile_start, tile_stop, box)
        squared_cutoff = compute_min_max(queries.max_squared_distance[tile_start:tile_stop])[1]
        # With infinite node sizes, every candidate is listed as a row and none as a node.
        candidate_count = query_range(
            tree,
            box,
            0.0,
            squared_cutoff * SEARCH_RADIUS_FACTOR,
            row_count,
            candidates,
            candidates,
            tree.infinite_node_sizes,
            0.0,
            0.0,
            no_row,
            no_row,
        )[0]
        gather_centered_columns(tree.points, candidates[:candidate_count], zeros, candidate_points)
        for i in range(candidate_count):
            ones[i] = 1.0
        for query in range(tile_start, tile_stop):
            if link_count + candidate_count >= len(out_rows):
                return query - start
            fill_kernel_weights(
                queries, query, candidate_points, candidates, ones, weights[:candidate_count]
            )
            for i in range(candidate_count):
                weight = weights[i]
                out_rows[link_count] = candidates[i]
                out_weights[link_count] = weight
                # Without a branch: the next link overwrites one whose weight is zero.
                link_count += weights[i] > 0
            offsets[query - start + 1] = link_count
    return len(offsets) - 1


def sum_neighbor_features(neighbors: NeighborLists, features: Features) -> WindowSums:
    """Sum ``features`` over each window, centred on the window's row of largest weight."""
    sums = WindowSums.zeros(features.table, len(neighbors.offsets) - 1)
    _accumulate_lists(neighbors, features.table, sums)
    return sums


@jit_cached
def _accumulate_lists(neighbors: NeighborLists, table: FeatureTable, sums: WindowSums) -> None:
    """Fill the zeroed ``sums`` as `sum_neighbor_features` describes."""
    offsets, rows, weights = neighbors
    feature_buffer = np.empty((len(table.columns) + len(table.product_pairs)) * ROWS_PER_BLOCK)
    weight_buffer = np.empty(ROWS_PER_BLOCK)  # a copy, because accumulate_sums overwrites it
    center = np.empty(len(table.columns))
    for query in range(len(offsets) - 1):
        center_row = 0
        max_weight = 0.0
        positive_count = 0
        for link in range(offsets[query], offsets[query + 1]):
            weight = weights[link] * table.row_counts[rows[link]]
            positive_count += weight > 0
            if weight > max_weight:
                center_row = rows[link]
                max_weight = weight
        sums.row_counts[query] = positive_count
        for column in range(len(center)):
            center[column] = table.columns[column, center_row] * table.is_centered[column]
            sums.center[column, query] = center[column]
        for start in range(offsets[query], offsets[query + 1], ROWS_PER_BLOCK):
            block_size = min(ROWS_PER_BLOCK, offsets[query + 1] - start)
            for i in range(block_size):
                weight_buffer[i] = weights[start + i]
            features = fill_features(
                table, rows[start : start + block_size], center, feature_buffer
            )
            block_weights = weight_buffer[:block_size].reshape((1, block_size))
            accumulate_sums(features, block_weights, table.feature_ranges, sums, query)
