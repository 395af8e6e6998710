"""Windows in space and time, where the distance is √(d² + (time_scale Δt)²)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import vstack

from .. import Array
from ..index.kd_tree import RELATIVE_TOLERANCE, build_tree
from ..index.radii import KthDistanceFunction, compute_spatiotemporal_kth_distances
from ..index.spatial_index import (
    QueryPoints,
    SpatialIndex,
    build_query_points,
    group_points_into_cells,
)
from ..summation.kernels import EXCLUDE_NOTHING, EXCLUDE_SITE, Kernel, QueryBatch
from ..summation.neighbor_lists import NeighborLists
from .jobs import LeaveOut, ResultCollector, WindowJob
from .kernel import KernelWindows
from .windows import Windows

# With past_only, halving stops at about this many rows. Empirical: a partition has a fixed
# overhead, and saves only the time that masking its later rows would take.
_MIN_PARTITION_SIZE = 256
# With past_only, the rows of a cell have pasts that differ in size by a factor of at most
# exp(1/20), or 5%. Empirical: it trades the number of cells against their accuracy.
_PERIODS_PER_E_FOLD = 20
# With time_scale=0 the time axis spans this fraction of the distance tolerance. That adds nothing
# to a distance, and still orders the times.
_MIN_TIME_AXIS_EXTENT = 1e-20


class TimePartition(NamedTuple):
    """An index of some observations. ``rows`` maps its rows to those of the whole layer."""

    spatial_index: SpatialIndex
    rows: Array


class _PartitionWindows(NamedTuple):
    """The windows within one partition: those of the query points at ``query_indices``."""

    partition: TimePartition
    windows: KernelWindows
    query_indices: Array


@dataclass(frozen=True, eq=False)
class SpatiotemporalIndex:
    """The observations, indexed in partitions by time. A query point searches only one of them.

    With an infinite ``time_scale`` each date is a partition. With ``past_only`` a partition holds
    all rows up to its end, and is twice as large as the one before, so that most of it is in the
    past of its query points. Otherwise there is one partition.

    Attributes
    ----------
    spatial_index : SpatialIndex
        The observations, with their times.
    time_scale : float
        The distance that one unit of time counts as.
    past_only : bool
        Whether a window omits the rows that are later than its query point.
    """

    spatial_index: SpatialIndex
    time_scale: float
    past_only: bool

    @property
    def separates_dates(self) -> bool:
        """Whether a window holds only rows of its own date."""
        return self.time_scale == np.inf

    @property
    def diameter(self) -> float:
        """An upper bound on the finite distances between observations."""
        time_extent = 0 if self.separates_dates else self.time_scale * np.ptp(self._sorted_times)
        return float(np.hypot(self.spatial_index.diameter, time_extent))

    def count_reachable_rows(self, times: Array | None = None) -> Array:
        """Count the rows that a window can hold at each of ``times``, by default the rows' own."""
        if times is None:
            times = self.spatial_index.times_or_zeros
        past_counts = np.searchsorted(self._sorted_times, times, "right")
        if self.separates_dates:
            return past_counts - np.searchsorted(self._sorted_times, times, "left")
        return past_counts if self.past_only else np.full(len(times), len(self.spatial_index))

    def build_windows(
        self,
        kernel: Kernel,
        min_radius: float,
        neighbor_count: int,
        query_points: QueryPoints | None,
    ) -> SpatiotemporalWindows:
        """Return windows on this index. The parameters are those of `KernelWindows`."""
        query_points = query_points or self.spatial_index.query_points
        return SpatiotemporalWindows(self, kernel, min_radius, neighbor_count, query_points)

    def partition_query_points(
        self, query_points: QueryPoints
    ) -> Iterator[tuple[TimePartition, QueryPoints, Array]]:
        """Yield each partition in use, its query points, and their indices in ``query_points``."""
        partitions, local_rows = self._partitions_and_local_rows
        partition_numbers = self._find_partition_numbers(query_points.times)
        order = np.argsort(partition_numbers, kind="stable")
        boundaries = np.flatnonzero(np.diff(partition_numbers[order])) + 1
        for indices in np.split(order, boundaries):
            partition = partitions[partition_numbers[indices[0]]]
            if query_points.rows is None:
                coordinates = self._compute_coordinates(query_points.select(indices))
                local_points, tile_order = build_query_points(coordinates)
            else:
                rows = local_rows[query_points.rows[indices]]
                tile_order = np.argsort(rows)
                local_points = partition.spatial_index.query_points.select(rows[tile_order])
            query_indices = indices[tile_order]
            if self.past_only and not self.separates_dates:
                reachable_counts = self.count_reachable_rows(query_points.times[query_indices])
                local_points = replace(local_points, reachable_counts=reachable_counts)
            yield partition, local_points, query_indices

    def group_into_cells(self, cell_sizes: Array) -> tuple[Array, Array]:
        """Group the rows as `group_points_into_cells` does, within dates or similar pasts."""
        times = self.spatial_index.times_or_zeros
        if self.separates_dates:
            periods = times
        elif self.past_only:
            periods = np.floor(_PERIODS_PER_E_FOLD * np.log(self.count_reachable_rows()))
        else:
            periods = np.zeros(len(times))
        coordinates = self._compute_coordinates(self.spatial_index.query_points)
        return group_points_into_cells(coordinates, cell_sizes, periods)

    @cached_property
    def _sorted_times(self) -> Array:
        return np.sort(self.spatial_index.times_or_zeros)

    @cached_property
    def _partition_end_times(self) -> Array:
        """The latest time in each partition, ascending."""
        if self.separates_dates:
            return np.unique(self._sorted_times)
        row_count = len(self.spatial_index)
        halving_count = 0
        if self.past_only:
            halving_count = int(np.log2(max(row_count / _MIN_PARTITION_SIZE, 1)))
        return np.unique(self._sorted_times[(row_count - 1) >> np.arange(1 + halving_count)])

    @cached_property
    def _partitions_and_local_rows(self) -> tuple[list[TimePartition], Array]:
        """The partitions, and each observation's row in the partition that its time selects."""
        index = self.spatial_index
        coordinates = self._compute_coordinates(index.query_points)
        tolerance = max(index.tolerance, RELATIVE_TOLERANCE * np.abs(coordinates[-1]).max())
        # With a time axis the space is flat, so distances on a sphere are chords.
        sphere_radius = index.sphere_radius if self.separates_dates else 0.0
        partition_numbers = self._find_partition_numbers(index.times_or_zeros)
        order = np.argsort(partition_numbers, kind="stable")
        partitions = []
        local_rows = np.empty(len(index), np.int64)
        start = 0
        for number, stop in enumerate(np.bincount(partition_numbers).cumsum().tolist()):
            rows = order[start:stop]
            tree, tree_order = build_tree(np.take(coordinates, rows, axis=1))
            rows = rows[tree_order]
            partitions.append(TimePartition(SpatialIndex(tree, sphere_radius, tolerance), rows))
            is_in_period = partition_numbers[rows] == number
            local_rows[rows[is_in_period]] = np.flatnonzero(is_in_period)
            if self.separates_dates:
                start = stop
        return partitions, local_rows

    def _find_partition_numbers(self, times: Array) -> Array:
        """Return the first partition that ends at or after each time, or else the last one."""
        end_times = self._partition_end_times
        return np.minimum(np.searchsorted(end_times, times), len(end_times) - 1)

    def _compute_coordinates(self, query_points: QueryPoints) -> Array:
        """Return the points with scaled time as a last coordinate, unless dates are separate."""
        if self.separates_dates:
            return query_points.points
        duration = np.ptp(self._sorted_times) or 1
        scale = max(
            self.time_scale, _MIN_TIME_AXIS_EXTENT * self.spatial_index.tolerance / duration
        )
        time_axis = scale * (query_points.times - self._sorted_times[0])
        return np.vstack([query_points.points, time_axis])


class SpatiotemporalWindows(Windows):
    """Windows on a `SpatiotemporalIndex`, which delegate to `KernelWindows` in each partition."""

    has_unequal_site_weights = True

    def __init__(
        self,
        index: SpatiotemporalIndex,
        kernel: Kernel,
        min_radius: float,
        neighbor_count: int,
        query_points: QueryPoints,
    ) -> None:
        self.spatial_index = index.spatial_index
        self.query_points = query_points
        self.has_infinite_support = not kernel.is_compact
        self.time_scale = index.time_scale
        self._index = index
        self._kernel = kernel
        self._min_radius = min_radius
        self._neighbor_count = neighbor_count

    def with_query_points(self, query_points: QueryPoints) -> Self:
        return type(self)(
            self._index, self._kernel, self._min_radius, self._neighbor_count, query_points
        )

    @property
    def approximation(self) -> Self:
        windows = self.with_query_points(self.query_points)
        windows.is_approximate = True
        return windows

    @property
    def cutoff_weight(self) -> float:
        """The largest of the partitions' cutoffs, which depend on their numbers of rows."""
        return max(part.windows.cutoff_weight for part in self._partition_windows)

    def extend_tails(self) -> Self:
        kernel = self._kernel.extend_tails()
        return type(self)(
            self._index, kernel, self._min_radius, self._neighbor_count, self.query_points
        )

    @cached_property
    def _partition_windows(self) -> list[_PartitionWindows]:
        """For each time partition in use: its windows, and the indices of their query points."""
        windows_class = KernelWindows if self._index.separates_dates else _TimeAxisWindows
        parts = []
        for partition, points, indices in self._index.partition_query_points(self.query_points):
            neighbor_count = min(self._neighbor_count, len(partition.rows))
            windows = windows_class(
                partition.spatial_index, self._kernel, self._min_radius, neighbor_count, points
            )
            if self.is_approximate:
                windows = windows.approximation
            parts.append(_PartitionWindows(partition, windows, indices))
        return parts

    @cached_property
    def typical_row_count(self) -> float:
        largest_part = max(self._partition_windows, key=lambda part: len(part.query_indices))
        return largest_part.windows.typical_row_count

    def compute_radii(self) -> Array:
        radii = np.empty(len(self.query_points))
        for part in self._partition_windows:
            radii[part.query_indices] = part.windows.compute_radii()
        return radii

    def group_into_cells(self, cells_per_window: float) -> tuple[Array, Array]:
        dimension_count = 3 if 0 < self.time_scale < np.inf else 2
        cell_sizes = self._compute_cell_sizes(cells_per_window, dimension_count)
        return self._index.group_into_cells(cell_sizes)

    def collect_results(self, job: WindowJob, collector: ResultCollector) -> None:
        feature_cache = job.features.get_subset_cache(self._index)
        for partition, windows, query_indices in self._partition_windows:
            key = id(partition)
            if key not in feature_cache:
                feature_cache[key] = job.features.select_rows(partition.rows)
            partition_job = replace(job, features=feature_cache[key], output_indices=query_indices)
            windows.collect_results(partition_job, collector)

    def iter_neighbor_lists(
        self, batch: slice, leave_out: LeaveOut = False
    ) -> Iterator[NeighborLists]:
        batch_points = self.query_points.select(np.arange(len(self.query_points))[batch])
        parts = self.with_query_points(batch_points)._partition_windows  # noqa: SLF001
        blocks = []
        for partition, windows, query_indices in parts:
            block = windows.build_weight_matrix(slice(0, len(query_indices)), leave_out)
            block.resize((len(query_indices), len(self.spatial_index)))
            block.indices = partition.rows[block.indices].astype(block.indices.dtype)
            blocks.append(block)
        batch_order = np.argsort(np.concatenate([part.query_indices for part in parts]))
        yield NeighborLists.from_csr(vstack(blocks, "csr")[batch_order])


class _TimeAxisWindows(KernelWindows):
    """Kernel windows whose last coordinate is time.

    Query points that have ``reachable_counts`` reach only the rows in their past.
    """

    def _needs_time_mask(self, leave_out: LeaveOut) -> bool:
        """Return whether rows are omitted for their time or their site, whatever their distance."""
        return leave_out is True or self.query_points.reachable_counts is not None

    @property
    def _max_time_offset(self) -> float:
        return np.inf if self.query_points.reachable_counts is None else 0.0

    def _select_interpolation_order(self, job: WindowJob) -> int | None:
        order = super()._select_interpolation_order(job)
        # A mask makes the weights discontinuous, so they cannot be interpolated.
        if order and self._needs_time_mask(job.leave_out):
            return 0
        return order

    def _bind_masked_search(self, min_squared_distance: float) -> KthDistanceFunction:
        """Return the k-th neighbour search among rows that are neither too near nor too late."""
        return partial(
            compute_spatiotemporal_kth_distances,
            self.spatial_index.tree,
            self.spatial_index.tolerance,
            min_squared_distance,
            self._max_time_offset,
        )

    def _get_neighbor_search(self, batch: slice) -> tuple[KthDistanceFunction, Array]:
        if self.query_points.reachable_counts is None:
            return super()._get_neighbor_search(batch)
        return self._bind_masked_search(EXCLUDE_NOTHING), self.query_points.reachable_counts[batch]

    def _compute_other_site_chords(self, batch: slice, points: Array, tile_offsets: Array) -> Array:
        ranks = np.ones(points.shape[1], np.int64)
        chords, _ = self._bind_masked_search(EXCLUDE_SITE)(points, tile_offsets, ranks)
        return chords

    def build_query_batch(self, batch: slice, leave_out: LeaveOut) -> QueryBatch:
        queries = super().build_query_batch(batch, leave_out)
        return queries._replace(
            has_time_mask=self._needs_time_mask(leave_out), max_time_offset=self._max_time_offset
        )
