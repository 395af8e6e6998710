"""Windows from distances that the user supplies, such as travel times."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from .. import Array
from ..index.spatial_index import QueryPoints, SpatialIndex
from ..runtime import execution
from ..runtime.compiler import jit_cached
from ..summation.kernels import NO_ROW, Kernel, apply_kernel
from ..summation.neighbor_lists import NeighborLists
from .jobs import LeaveOut
from .windows import Windows

# Distances within this relative difference are tied. It is far above the rounding error of a sum
# of path lengths, and far below the precision of a measurement.
_TIE_TOLERANCE = 1e-10
_SORT_BATCH_SIZE = 500  # lists in one task. Empirical: overhead against load balance.


@dataclass(frozen=True, eq=False)
class PrecomputedDistanceIndex:
    """The observations, with the distances between them.

    Attributes
    ----------
    spatial_index : SpatialIndex
        The observations, with any times.
    distance_matrix : csr_array of shape (rows, rows)
        Row ``i`` holds the distances from observation ``i``. A missing entry is unreachable.
    time_scale : float, default 0
        A distance d becomes √(d² + (time_scale Δt)²).
    past_only : bool, default False
        Whether a window omits the rows that are later than its query point.
    """

    spatial_index: SpatialIndex
    distance_matrix: csr_array
    time_scale: float = 0.0
    past_only: bool = False

    @cached_property
    def sorted_neighbors(self) -> NeighborLists:
        """The result of `sort_neighbors` for the observations themselves."""
        query_points = replace(self.spatial_index.query_points, distances=self.distance_matrix)
        return self.sort_neighbors(query_points)

    @cached_property
    def diameter(self) -> float:
        """The largest distance between two observations that can reach each other."""
        return float(self.sorted_neighbors.weights.max())

    def sort_neighbors(self, query_points: QueryPoints) -> NeighborLists:
        """List each query point's reachable rows, nearest first, with distances as ``weights``."""
        neighbors = NeighborLists.from_csr(query_points.distances)
        if self.time_scale or self.past_only:
            neighbors = self._include_time(neighbors, query_points.times)
        else:
            neighbors = neighbors._replace(weights=neighbors.weights.copy())
        offsets, rows, distances = neighbors

        def sort_batch(batch: slice) -> None:
            for start, stop in zip(offsets[batch], offsets[1:][batch], strict=True):
                order = start + np.argsort(distances[start:stop])
                rows[start:stop] = rows[order]
                distances[start:stop] = distances[order]

        execution.parallel_map(sort_batch, query_points.split_into_batches(_SORT_BATCH_SIZE))
        return neighbors

    def _include_time(self, neighbors: NeighborLists, query_times: Array) -> NeighborLists:
        """Return new lists with spatiotemporal distances, without the rows that time rules out."""
        offsets, rows, distances = neighbors
        time_offsets = self.spatial_index.times_or_zeros[rows] - query_times.repeat(
            np.diff(offsets)
        )
        # np.where avoids 0 * inf, for the same date under an infinite time_scale.
        distances = np.hypot(
            distances, np.abs(time_offsets) * np.where(time_offsets, self.time_scale, 0)
        )
        is_reachable = np.isfinite(distances)
        if self.past_only:
            is_reachable &= time_offsets <= 0
        offsets = np.append(0, is_reachable.cumsum())[offsets]
        return NeighborLists(offsets, rows[is_reachable], distances[is_reachable])

    def count_reachable_rows(self) -> Array:
        """Count the rows that each observation can reach."""
        return np.diff(self.sorted_neighbors.offsets)

    def build_windows(
        self,
        kernel: Kernel,
        min_radius: float,
        neighbor_count: int,
        query_points: QueryPoints | None,
    ) -> PrecomputedWindows:
        """Return windows on these distances. The parameters are those of `KernelWindows`."""
        query_points = query_points or self.spatial_index.query_points
        return PrecomputedWindows(self, kernel, min_radius, neighbor_count, query_points)


class PrecomputedWindows(Windows):
    """Windows on a `PrecomputedDistanceIndex`. Each one is a prefix of a sorted neighbour list."""

    has_unequal_site_weights = True

    def __init__(
        self,
        index: PrecomputedDistanceIndex,
        kernel: Kernel,
        min_radius: float,
        neighbor_count: int,
        query_points: QueryPoints,
    ) -> None:
        self.spatial_index = index.spatial_index
        self.query_points = query_points
        self.has_infinite_support = not kernel.is_compact
        self.is_global = bool(
            min_radius == np.inf
            and len(index.sorted_neighbors.rows) == len(self.spatial_index) ** 2
        )
        self._index = index
        self._kernel = kernel
        self._min_radius = float(min_radius)
        self._neighbor_count = int(neighbor_count)
        if query_points.rows is None:
            self._sorted_neighbors = index.sort_neighbors(query_points)
            list_numbers = np.arange(len(query_points))
        else:
            self._sorted_neighbors = index.sorted_neighbors
            list_numbers = query_points.rows
        self._list_starts = self._sorted_neighbors.offsets[list_numbers]
        self._list_stops = self._sorted_neighbors.offsets[list_numbers + 1]
        self._radii = self._select_radii()

    def with_query_points(self, query_points: QueryPoints) -> Self:
        return type(self)(
            self._index, self._kernel, self._min_radius, self._neighbor_count, query_points
        )

    @property
    def cutoff_weight(self) -> float:
        return self._kernel.cutoff_weight

    def extend_tails(self) -> Self:
        kernel = self._kernel.extend_tails()
        return type(self)(
            self._index, kernel, self._min_radius, self._neighbor_count, self.query_points
        )

    def compute_radii(self) -> Array:
        return self._radii

    @cached_property
    def typical_row_count(self) -> float:
        stops = self._find_first_links_beyond(self._radii * self._kernel.support_radius)
        return max(float(np.mean(stops - self._list_starts)), 1)

    def iter_neighbor_lists(
        self, batch: slice, leave_out: LeaveOut = False
    ) -> Iterator[NeighborLists]:
        radii = self._radii[batch]
        unit_of_row, excluded_units = self._get_excluded_units(batch, leave_out)
        nearest_distances = np.zeros(len(radii))
        if self.has_infinite_support:
            nearest_distances = self._find_nearest_distances(batch, unit_of_row, excluded_units)
        cutoffs = self._kernel.compute_cutoff_distance(radii, nearest_distances)
        tie_factor = 1 + _TIE_TOLERANCE if self._kernel.includes_edge else 1 - _TIE_TOLERANCE
        starts = self._list_starts[batch]
        stops = self._find_first_links_beyond(cutoffs * tie_factor, batch)

        capacity = (stops - starts).sum()
        offsets = np.zeros(len(radii) + 1, np.int64)
        rows = np.empty(capacity, np.int64)
        weights = np.empty(capacity)
        _fill_weighted_lists(
            self._sorted_neighbors,
            starts,
            stops,
            unit_of_row,
            excluded_units,
            self._kernel.code,
            1 / radii,
            nearest_distances,
            NeighborLists(offsets, rows, weights),
        )
        yield NeighborLists(offsets, rows[: offsets[-1]], weights[: offsets[-1]])

    def _get_excluded_units(self, batch: slice, leave_out: LeaveOut) -> tuple[Array, Array]:
        """Return each row's unit (its site or itself), and the unit that each window omits."""
        if leave_out is True:
            _, unit_of_row = self.spatial_index.sites
        else:
            unit_of_row = np.arange(len(self.spatial_index))
        if not leave_out:
            return unit_of_row, np.full(len(self._radii[batch]), NO_ROW)
        assert self.query_points.rows is not None
        return unit_of_row, unit_of_row[self.query_points.rows[batch]]

    def _find_nearest_distances(
        self, batch: slice, unit_of_row: Array, excluded_units: Array
    ) -> Array:
        """Return the distance to each window's nearest row that is not omitted, or 0 if none is."""
        links = self._list_starts[batch].copy()
        stops = self._list_stops[batch]
        pending = np.flatnonzero(links < stops)
        while len(pending):
            units = unit_of_row[self._sorted_neighbors.rows[links[pending]]]
            pending = pending[units == excluded_units[pending]]
            links[pending] += 1
            pending = pending[links[pending] < stops[pending]]
        return np.nan_to_num(self._get_link_distances(links, batch), posinf=0)

    def _select_radii(self) -> Array:
        """Return the k-th distances, and at least ``min_radius``, as `compute_adaptive_radii` does.

        Where fewer than half of the k rows are strictly nearer, a compact kernel would leave the
        window almost empty. There the radius moves to the first distance beyond the tie.
        """
        ranks = np.minimum(self._neighbor_count, self._list_stops - self._list_starts)
        kth_distances = self._get_link_distances(self._list_starts + ranks - 1)
        # Without a rank or a min_radius the list is empty, and any positive radius will do.
        radii = np.where(ranks > 0, kth_distances, self._min_radius or 1.0)
        below_ties = np.nextafter(radii * (1 - _TIE_TOLERANCE), -1)
        nearer_counts = self._find_first_links_beyond(below_ties) - self._list_starts
        is_tied = (2 * nearer_counts < ranks) & (radii >= self._min_radius * (1 - _TIE_TOLERANCE))
        next_links = self._find_first_links_beyond(radii * (1 + _TIE_TOLERANCE))
        radii = np.where(is_tied, self._get_link_distances(next_links), radii)
        return np.maximum(radii, self._min_radius)

    def _find_first_links_beyond(self, limits: Array, batch: slice = slice(None)) -> Array:
        """Return the index of each list's first link whose distance exceeds its limit."""
        links = np.empty(len(limits), np.int64)
        distances = self._sorted_neighbors.weights
        _bisect_lists(distances, self._list_starts[batch], self._list_stops[batch], limits, links)
        return links

    def _get_link_distances(self, links: Array, batch: slice = slice(None)) -> Array:
        """Return the distance of one link in each list, or infinity past the list's end."""
        is_in_list = links < self._list_stops[batch]
        distances = np.full(len(links), np.inf)
        distances[is_in_list] = self._sorted_neighbors.weights[links[is_in_list]]
        return distances


@jit_cached
def _bisect_lists(distances: Array, starts: Array, stops: Array, limits: Array, out: Array) -> None:
    """Set ``out[i]`` to ``bisect_right(distances, limits[i], starts[i], stops[i])``."""
    for query in range(len(out)):
        low = starts[query]
        high = stops[query]
        while low < high:
            middle = (low + high) // 2
            if distances[middle] <= limits[query]:
                low = middle + 1
            else:
                high = middle
        out[query] = low


@jit_cached
def _fill_weighted_lists(
    sorted_neighbors: NeighborLists,
    starts: Array,
    stops: Array,
    unit_of_row: Array,
    excluded_units: Array,
    kernel_code: int,
    inverse_radii: Array,
    nearest_distances: Array,
    out: NeighborLists,
) -> None:
    """Copy each list's links from ``starts`` to ``stops`` into ``out``, with kernel weights."""
    link_count = 0
    for query in range(len(starts)):
        for link in range(starts[query], stops[query]):
            row = sorted_neighbors.rows[link]
            distance = sorted_neighbors.weights[link]
            out.rows[link_count] = row
            out.weights[link_count] = distance * distance
            # Without a branch: the next link overwrites one that is excluded.
            link_count += unit_of_row[row] != excluded_units[query]
        squared_distances = out.weights[out.offsets[query] : link_count]
        apply_kernel(kernel_code, inverse_radii[query], nearest_distances[query], squared_distances)
        out.offsets[query + 1] = link_count
