"""Windows that a kernel defines on straight-line or great-circle distances."""

import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from .. import Array
from ..index.kd_tree import RELATIVE_TOLERANCE
from ..index.radii import (
    KthDistanceFunction,
    compute_adaptive_radii,
    compute_kth_distances,
    count_within_distance,
    get_candidate_limit,
)
from ..index.spatial_index import QueryPoints, SpatialIndex, group_points_into_cells
from ..runtime import execution
from ..summation import planner
from ..summation.chebyshev import build_empty_interpolants
from ..summation.direct import compute_window_sums
from ..summation.feature_table import WindowSums
from ..summation.kernels import (
    EXCLUDE_NOTHING,
    EXCLUDE_SITE,
    MAX_FINITE_VALUE,
    NO_ROW,
    Kernel,
    QueryBatch,
)
from ..summation.neighbor_lists import NeighborLists, list_neighbors
from .equal_weights import can_share_windows, collect_shared_results
from .jobs import LeaveOut, ResultCollector, WindowJob
from .windows import Windows

# A window of k neighbours has a total weight of about 0.3 k or more: even the exponential kernel
# gives each of them exp(-1). So all n rows past the weight exp(-23) * 0.3 k / n add up to less than
# exp(-23), or 1e-10, of the window.
_NEGLIGIBLE_TAIL_EXPONENT = 23
_MIN_NEIGHBOR_WEIGHT = 0.3
# Smaller windows keep the full tails. Empirical: speed against a sparse window's accuracy.
_MIN_NEIGHBORS_FOR_TRUNCATION = 50

# Approximate radii come from a subsample of the rows, in which the neighbour's rank is at least
# this, and which has at most one row in _MIN_SUBSAMPLE_STEP. Empirical: speed against noise.
_MIN_SUBSAMPLED_RANK = 200
_MIN_SUBSAMPLE_STEP = 4

# Query points whose windows are counted to estimate a typical one. It affects only the planning.
_ROW_COUNT_SAMPLE_SIZE = 32

type RemoteExecutor = Callable[[KernelWindows, WindowJob, ResultCollector], None]

# Set while a cluster runs the batches in place of the local threads.
remote_executor: ContextVar[RemoteExecutor | None] = ContextVar("remote_executor", default=None)


class KernelWindows(Windows):
    """Windows whose radius is the larger of ``min_radius`` and the distance to the k-th neighbour.

    Parameters
    ----------
    spatial_index : SpatialIndex
        The observations.
    kernel : Kernel
        One with infinite support is truncated where its tails are negligible for k neighbours.
    min_radius : float, default 0
        In the unit of the coordinates. Infinity gives equal weights.
    neighbor_count : int, default 0
        k, or 0 for a fixed bandwidth.
    query_points : QueryPoints, optional
        The observations by default.

    Attributes
    ----------
    radii : ndarray of shape (query points,)
        NaN until a pass or `compute_radii` has reached the query point.
    """

    def __init__(
        self,
        spatial_index: SpatialIndex,
        kernel: Kernel,
        min_radius: float = 0.0,
        neighbor_count: int = 0,
        query_points: QueryPoints | None = None,
    ) -> None:
        if neighbor_count >= _MIN_NEIGHBORS_FOR_TRUNCATION:
            rows_per_weight = len(spatial_index) / (_MIN_NEIGHBOR_WEIGHT * neighbor_count)
            kernel = kernel.truncate_at(_NEGLIGIBLE_TAIL_EXPONENT + math.log(rows_per_weight))
        self.spatial_index = spatial_index
        self.kernel = kernel
        self.min_radius = float(min_radius)
        self.neighbor_count = int(neighbor_count)
        self.query_points = spatial_index.query_points if query_points is None else query_points
        self.radii = np.full(len(self.query_points), np.nan if neighbor_count else self.min_radius)
        self.is_global = self.min_radius == np.inf
        self.has_infinite_support = not kernel.is_compact

    def with_query_points(self, query_points: QueryPoints) -> Self:
        return type(self)(
            self.spatial_index, self.kernel, self.min_radius, self.neighbor_count, query_points
        )

    def _with_kernel(self, kernel: Kernel) -> Self:
        return type(self)(
            self.spatial_index, kernel, self.min_radius, self.neighbor_count, self.query_points
        )

    @cached_property
    def approximation(self) -> Self:
        if self.is_global or not self.kernel.max_approximate_node_size:
            return self
        windows = self._with_kernel(self.kernel.truncate_at(planner.APPROXIMATE_TAIL_EXPONENT))
        windows.is_approximate = True
        return windows

    @property
    def cutoff_weight(self) -> float:
        return self.kernel.cutoff_weight

    def extend_tails(self) -> Self:
        return self._with_kernel(self.kernel.extend_tails())

    @property
    def dimension_count(self) -> int:
        """The dimension of the space. A sphere has three coordinates and two dimensions."""
        coordinate_count = len(self.spatial_index.tree.points)
        return coordinate_count - 1 if self.spatial_index.sphere_radius else coordinate_count

    @cached_property
    def typical_row_count(self) -> float:
        mean_coincident_count = 0.0
        if not self.min_radius:
            # Each of m coincident rows has all m in its window, however few neighbours it needs.
            largest_count = self.spatial_index.max_coincident_count
            mean_coincident_count = largest_count**2 / len(self.spatial_index)
        support_count = self.estimate_rows_within(self.kernel.support_radius)
        return max(support_count, mean_coincident_count, self.neighbor_count, 1)

    def estimate_rows_within(self, radius_multiple: float) -> float:
        """Estimate the number of rows within ``radius_multiple`` radii of a typical query point."""
        if self.neighbor_count and not self.min_radius:
            volume_ratio = radius_multiple**self.dimension_count
            return min(self.neighbor_count * volume_ratio, len(self.spatial_index))
        indices = self.query_points.sample_indices(_ROW_COUNT_SAMPLE_SIZE, run_length=1)
        points = np.take(self.query_points.points, indices, axis=1)
        chord = float(self.spatial_index.distance_to_chord(self.min_radius * radius_multiple))
        counts = np.empty(len(indices))
        count_within_distance(self.spatial_index.tree, points, chord, counts)
        return float(counts.mean())

    def compute_radii(self) -> Array:
        if np.isnan(self.radii).any():
            batches = self.query_points.split_into_batches(planner.MAX_BATCH_SIZE)
            execution.parallel_map(partial(self.build_query_batch, leave_out=False), batches)
        return self.radii

    def group_into_cells(self, cells_per_window: float) -> tuple[Array, Array]:
        cell_sizes = self._compute_cell_sizes(cells_per_window, self.dimension_count)
        return group_points_into_cells(self.spatial_index.tree.points, cell_sizes)

    def iter_neighbor_lists(
        self, batch: slice, leave_out: LeaveOut = False
    ) -> Iterator[NeighborLists]:
        queries = self.build_query_batch(batch, leave_out)
        return list_neighbors(self.spatial_index.tree, queries, self.typical_row_count)

    def collect_results(self, job: WindowJob, collector: ResultCollector) -> None:
        """Run ``job`` on shared windows if the weights are equal, else remotely or locally."""
        if self.is_global and self.query_points.reachable_counts is None and can_share_windows(job):
            collect_shared_results(self, job, collector)
            return
        if not job.uses_neighbor_lists:
            # Selected here, so that all workers of a cluster use the same order.
            job = replace(job, plan=planner.SummationPlan(self._select_interpolation_order(job)))
        run_remotely = remote_executor.get()
        if run_remotely is None:
            self.collect_results_locally(job, collector)
        else:
            run_remotely(self, job, collector)

    def collect_results_locally(self, job: WindowJob, collector: ResultCollector) -> None:
        """Build what the job's summation method needs, and run the batches in this process."""
        if not job.uses_neighbor_lists:
            plan = planner.prepare_summation(
                self,
                job.features,
                job.plan.interpolation_order,
                allows_gauss_transform=not (job.needs_exact_counts or job.leave_out is True),
            )
            job = replace(job, plan=plan)
        super().collect_results(job, collector)

    def _select_interpolation_order(self, job: WindowJob) -> int | None:
        return planner.select_interpolation_order(self, job.features)

    def _select_batch_size(self, job: WindowJob) -> int:
        if job.uses_neighbor_lists:
            return super()._select_batch_size(job)
        return planner.select_sum_batch_size(self, len(job.features), job.plan)

    def _compute_sums(self, batch: slice, job: WindowJob) -> WindowSums:
        """Sum by the Gauss transform where the plan has one and it is accurate, else by tiles."""
        tree = self.spatial_index.tree
        interpolants = job.features.interpolant_cache.get(job.plan.interpolation_order)
        if interpolants is None:
            interpolants = build_empty_interpolants(tree, job.features)
        candidate_limit = len(self.spatial_index)
        if self.kernel.is_compact and not self.min_radius:
            candidate_limit = get_candidate_limit(tree, self.neighbor_count)

        def sum_by_tiles(queries: QueryBatch) -> WindowSums:
            return compute_window_sums(
                tree,
                self.kernel,
                queries,
                job.features,
                interpolants,
                candidate_limit,
                is_approximate=planner.uses_approximate_sums(self),
            )

        queries = self.build_query_batch(batch, job.leave_out)
        if job.plan.gauss_transform is None:
            return sum_by_tiles(queries)
        sums, inaccurate_indices = job.plan.gauss_transform.compute_sums(queries, batch)
        if len(inaccurate_indices):
            sums.assign_columns(
                inaccurate_indices, sum_by_tiles(queries.select(inaccurate_indices))
            )
        return sums

    def build_query_batch(self, batch: slice, leave_out: LeaveOut) -> QueryBatch:
        """Return all that determines the weights of a batch, and store its `radii` if missing."""
        points = np.ascontiguousarray(self.query_points.points[:, batch])
        tile_offsets = self.query_points.get_tile_offsets(batch)
        radii = self.radii[batch]
        if np.isnan(radii[0]):
            radii[:] = self._compute_adaptive_radii(batch, points, tile_offsets)
        excluded_rows = np.full(len(radii), NO_ROW)
        if leave_out:
            assert self.query_points.rows is not None
            excluded_rows = self.query_points.rows[batch]
        nearest_distances = self._compute_nearest_distances(batch, points, tile_offsets, leave_out)
        cutoff_distances = self.kernel.compute_cutoff_distance(radii, nearest_distances)
        return QueryBatch(
            points=points,
            tile_offsets=tile_offsets,
            excluded_rows=excluded_rows,
            max_squared_distance=self._compute_squared_cutoff_chords(cutoff_distances),
            inverse_radii=1 / radii,
            nearest_distances=nearest_distances,
            kernel_code=self.kernel.code,
            sphere_radius=self.spatial_index.sphere_radius,
            min_squared_distance=EXCLUDE_SITE if leave_out is True else EXCLUDE_NOTHING,
        )

    def _get_neighbor_search(self, batch: slice) -> tuple[KthDistanceFunction, Array]:
        """Return the function that finds k-th distances, and the reachable row counts (batch,)."""
        index = self.spatial_index
        find_kth_chords = partial(compute_kth_distances, index.tree, index.tolerance)
        return find_kth_chords, np.full(batch.stop - batch.start, len(index))

    def _compute_adaptive_radii(self, batch: slice, points: Array, tile_offsets: Array) -> Array:
        """Return the distances to the k-th neighbours, or ``min_radius`` where that is larger."""
        index = self.spatial_index
        min_chord = float(index.distance_to_chord(self.min_radius))
        if (
            planner.uses_approximate_sums(self)
            and self.query_points.reachable_counts is None
            and self.neighbor_count >= _MIN_SUBSAMPLE_STEP * _MIN_SUBSAMPLED_RANK
        ):
            chords = self._estimate_kth_chords(points, tile_offsets, min_chord)
        else:
            find_kth_chords, reachable_counts = self._get_neighbor_search(batch)
            chords = compute_adaptive_radii(
                find_kth_chords,
                reachable_counts,
                points,
                tile_offsets,
                self.neighbor_count,
                min_chord,
                index.tolerance,
            )
        return np.maximum(index.chord_to_distance(chords), self.min_radius)

    def _estimate_kth_chords(self, points: Array, tile_offsets: Array, min_chord: float) -> Array:
        """Estimate the straight-line distances to the k-th neighbours from a subsample of rows."""
        tolerance = self.spatial_index.tolerance
        step = 1 << int(math.log2(self.neighbor_count / _MIN_SUBSAMPLED_RANK))
        tree = self.spatial_index.get_subsampled_tree(step)
        # The subsample's r-th row stands for the middle of its step: rank (r - 1/2) * step.
        fractional_rank = self.neighbor_count / step + 0.5
        rank = round(fractional_rank)
        chords = compute_adaptive_radii(
            partial(compute_kth_distances, tree, tolerance),
            np.full(points.shape[1], tree.points.shape[1]),
            points,
            tile_offsets,
            rank,
            min_chord,
            tolerance,
        )
        # Correct for the rounding of the rank, at a locally uniform density.
        return chords * (fractional_rank / rank) ** (1 / self.dimension_count)

    def _compute_nearest_distances(
        self, batch: slice, points: Array, tile_offsets: Array, leave_out: LeaveOut
    ) -> Array:
        """Return the distance at which each window has the weight 1.

        A kernel with infinite support is scaled to the nearest row in the window, so that the
        weights do not underflow far from the data. For a compact kernel the distance is 0.
        """
        contains_focal_row = self.query_points.rows is not None and not leave_out
        if self.kernel.is_compact or contains_focal_row:
            return np.zeros(points.shape[1])
        if leave_out is True:
            chords = self._compute_other_site_chords(batch, points, tile_offsets)
        else:
            find_kth_chords, reachable_counts = self._get_neighbor_search(batch)
            rank = 2 if leave_out else 1
            chords, _ = find_kth_chords(points, tile_offsets, np.minimum(reachable_counts, rank))
        return np.nan_to_num(self.spatial_index.chord_to_distance(chords), posinf=0)

    def _compute_other_site_chords(self, batch: slice, points: Array, tile_offsets: Array) -> Array:
        """Return the straight-line distances to the nearest rows at other sites."""
        assert self.query_points.rows is not None
        return self.spatial_index.nearest_site_distances[self.query_points.rows[batch]]

    def _compute_squared_cutoff_chords(self, cutoff_distances: Array) -> Array:
        """Convert cutoffs to squared chords, moved so that rounding cannot decide a tie."""
        index = self.spatial_index
        finite_distances = np.where(np.isinf(cutoff_distances), 0, cutoff_distances)
        tolerance = index.tolerance + RELATIVE_TOLERANCE * finite_distances
        shift = tolerance if self.kernel.includes_edge else -tolerance
        chords = index.distance_to_chord(cutoff_distances) + shift
        if index.sphere_radius:
            chords[cutoff_distances > np.pi * index.sphere_radius] = np.inf
        return np.minimum(np.maximum(chords, 0.0) ** 2, MAX_FINITE_VALUE)
