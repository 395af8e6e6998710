"""The interface that models call: run a small solve on the window of every query point.

`Windows.solve_sums` gives the solve each window's weighted sums, and `Windows.solve_lists` its
rows and weights. Either way the solve gets one batch of query points at a time, and returns named
arrays with the query points on the last axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy.sparse import csr_array, vstack

from .. import Array
from ..index.spatial_index import QueryPoints, SpatialIndex
from ..runtime import execution
from ..summation import planner
from ..summation.feature_table import WindowSums
from ..summation.features import Features, MomentFeatures
from ..summation.moments import Moments
from ..summation.neighbor_lists import NeighborLists, sum_neighbor_features
from .jobs import LeaveOut, ResultCollector, Results, SolveFunction, SummarizeFunction, WindowJob


class Windows(ABC):
    """One window for each query point: the observations around it, with their weights.

    A model receives its windows from the estimator, and does not construct them. All arrays have
    the observations ("rows") or the query points on the last axis, in the order of the `Sample`.

    Attributes
    ----------
    spatial_index : SpatialIndex
        The observations. Its length is their number.
    query_points : QueryPoints
        The windows' centres. ``query_points.rows`` holds the observation at each one, and is None
        for new locations.
    is_global : bool
        Whether every window gives every row the same weight.
    has_infinite_support : bool
        Whether the weights decay without reaching zero, as the Gaussian kernel's do.
    has_unequal_site_weights : bool
        Whether rows at the same location can have different weights in one window.
    is_approximate : bool
        Whether these windows are an `approximation`.
    time_scale : float
        The distance, in the unit of the coordinates, that one unit of time counts as.
    """

    spatial_index: SpatialIndex
    query_points: QueryPoints
    is_global = False
    has_infinite_support = False
    has_unequal_site_weights = False
    is_approximate = False
    time_scale = 0.0

    @abstractmethod
    def with_query_points(self, query_points: QueryPoints) -> Self:
        """Return windows with the same weighting around other ``query_points``."""

    @property
    @abstractmethod
    def typical_row_count(self) -> float:
        """An estimate of the number of rows in a window, for planning time and memory."""

    @abstractmethod
    def iter_neighbor_lists(
        self, batch: slice, leave_out: LeaveOut = False
    ) -> Iterator[NeighborLists]:
        """Yield the rows and weights of some windows, in as many parts as memory requires.

        Parameters
        ----------
        batch : slice
            All query points, or one slice of ``query_points.split_into_batches``.
        leave_out : bool or "row", default False
            As in `solve_sums`.

        Yields
        ------
        NeighborLists
            The windows of consecutive query points.
        """

    @property
    def self_weights(self) -> Array:
        """The weight of each query point's observation in its own window: (query points,)."""
        return np.ones(len(self.query_points))

    @property
    def approximation(self) -> Self:
        """Windows that are much faster if wide, with weights that may be off by about 0.3%."""
        return self

    @property
    def cutoff_weight(self) -> float:
        """The largest weight that truncating the kernel drops, relative to a window's largest.

        It is 0 for compact kernels and for graphs, which drop nothing.
        """
        return 0.0

    def extend_tails(self) -> Self:
        """Return the same windows with a far lower `cutoff_weight`, exp(-84).

        Windows whose `cutoff_weight` is 0 keep their weights.
        """
        return self

    def own(self, values: Array) -> Array:
        """Select the values of the observation at each query point, which must be one.

        Parameters
        ----------
        values : ndarray of shape (..., rows)

        Returns
        -------
        ndarray of shape (..., query points)
        """
        assert self.query_points.rows is not None
        return np.take(values, self.query_points.rows, axis=-1)

    def solve_sums(
        self,
        solve: SolveFunction,
        features: Features,
        *focal_values: Array,
        leave_out: LeaveOut = False,
    ) -> Results:
        """Run ``solve`` on the weighted sums of ``features`` in every window.

        Parameters
        ----------
        solve : callable
            ``solve(moments, *focal_values)`` returns the `Results` of one batch of query points.
            It is called from several threads, and must be picklable to run on a Dask cluster.
        features : MomentFeatures
            What to sum. It determines which `Moments` the solve gets.
        *focal_values : ndarray of shape (..., query points)
            Further arguments of ``solve``, which gets each batch's part of them.
        leave_out : bool or "row", default False
            "row" omits the query point's own observation from its window. True omits all
            observations at its location, unless the layer has only one location.

        Returns
        -------
        Results
            The arrays that ``solve`` returned, each of shape (..., query points).
        """
        leave_out = self._simplify_leave_out(leave_out)
        return self._run_job(WindowJob(solve, features, focal_values, leave_out))

    def solve_lists(
        self, solve: SolveFunction, values: Array, *focal_values: Array, leave_out: LeaveOut = False
    ) -> Results:
        """Run ``solve`` on the rows and weights of every window, for what sums cannot give.

        Parameters
        ----------
        solve : callable
            ``solve(neighbors, values, *focal_values)`` returns the `Results` of one batch.
            ``neighbors`` is the named tuple ``(offsets, rows, weights)``: window ``i`` has the
            ``rows`` and ``weights`` from ``offsets[i]`` to ``offsets[i + 1]``.
        values : ndarray of shape (variables, rows)
            Index the array that ``solve`` gets, which may be a reordered subset of this one.
        *focal_values, leave_out
            As in `solve_sums`.

        Returns
        -------
        Results
            The arrays that ``solve`` returned, each of shape (..., query points).
        """
        leave_out = self._simplify_leave_out(leave_out)
        job = WindowJob(solve, Features(values), focal_values, leave_out, uses_neighbor_lists=True)
        return self._run_job(job)

    def solve_summaries(
        self,
        summarize: SummarizeFunction,
        solve: SolveFunction,
        values: Array,
        *focal_values: Array,
        leave_out: LeaveOut = False,
    ) -> Results:
        """Run ``solve`` on a summary of the rows and weights of every window.

        Unlike `solve_lists`, this takes linear time under equal weights: query points share a
        summary, and above 1,000 rows ``leave_out`` omits the query point's cross-validation fold.

        Parameters
        ----------
        summarize : callable
            ``summarize(neighbors, values)``, with the arguments of `solve_lists`, returns a dict,
            named tuple or dataclass of arrays of shape (..., windows).
        solve : callable
            ``solve(summary, *focal_values)`` returns the `Results` of one batch.
        values : ndarray of shape (variables, rows)
        *focal_values, leave_out
            As in `solve_sums`.

        Returns
        -------
        Results
            The arrays that ``solve`` returned, each of shape (..., query points).
        """
        job = WindowJob(
            solve,
            Features(values),
            focal_values,
            self._simplify_leave_out(leave_out),
            uses_neighbor_lists=True,
            summarize=summarize,
        )
        return self._run_job(job)

    def count_neighbors(self, weights: Array | None = None) -> Array:
        """Count the rows that have a positive weight in each window.

        Parameters
        ----------
        weights : ndarray of shape (rows,), optional
            Rows at which this is 0 are not counted.

        Returns
        -------
        ndarray of shape (query points,)
        """
        features = MomentFeatures(np.empty((0, len(self.spatial_index))), weights)
        return self._run_job(WindowJob(_get_row_counts, features, needs_exact_counts=True))["count"]

    def count_sites(self) -> Array:
        """Return the number of distinct locations in each window, of shape (query points,)."""
        first_rows, site_of_row = self.spatial_index.sites
        if self.has_unequal_site_weights:
            return self.solve_lists(_count_distinct_sites, site_of_row[None])["count"]
        is_first_row = np.bincount(first_rows, minlength=len(site_of_row))
        return self.count_neighbors(is_first_row.astype(float))

    def build_weight_matrix(self, batch: slice, leave_out: LeaveOut = False) -> csr_array:
        """Store the weights of some windows in a sparse matrix.

        Parameters
        ----------
        batch, leave_out
            As in `iter_neighbor_lists`.

        Returns
        -------
        scipy.sparse.csr_array of shape (query points in the batch, rows)
        """
        row_count = len(self.spatial_index)
        blocks = [
            csr_array((weights.copy(), rows.copy(), offsets), (len(offsets) - 1, row_count))
            for offsets, rows, weights in self.iter_neighbor_lists(batch, leave_out)
        ]
        return vstack(blocks, "csr")

    def compute_dense_weights(self, query_index: int) -> Array:
        """Return every row's weight, of shape (rows,), in the window at ``query_index``."""
        tiles = self.query_points.split_into_batches(1)
        tile = next(tile for tile in tiles if tile.stop > query_index)
        with np.errstate(all="ignore"):
            return self.build_weight_matrix(tile)[[query_index - tile.start]].toarray()[0]

    def compute_radii(self) -> Array:
        """Compute each window's bandwidth as a distance.

        Returns
        -------
        ndarray of shape (query points,)
            In the unit of the distances. Infinite under equal weights.

        Raises
        ------
        NotImplementedError
            For the windows of a graph, which have no bandwidth.
        """
        raise NotImplementedError

    def group_into_cells(self, cells_per_window: float) -> tuple[Array, Array] | None:
        """Group the observations, which must be the query points, into compact cells.

        Parameters
        ----------
        cells_per_window : float
            About how many cells one window is to cover.

        Returns
        -------
        tuple of ndarray, or None
            The central row of each cell (cells,), ascending, and the cell of each row (rows,).
            None if the weights do not follow from coordinates.
        """
        return None

    def collect_results(self, job: WindowJob, collector: ResultCollector) -> None:
        """Run ``job`` on all batches and add the results to ``collector``. For engine use."""

        def solve_batch(batch: slice, *window_data: object) -> None:
            results = job.solve(*window_data, *job.get_focal_values(batch))
            collector.add_batch(job.get_output_indices(batch), results)

        def run_on_sums(batch: slice) -> None:
            solve_batch(batch, job.features.decode_sums(self._compute_sums(batch, job)))

        def run_on_lists(batch: slice) -> None:
            start = batch.start
            for neighbors in self.iter_neighbor_lists(batch, job.leave_out):
                stop = start + len(neighbors.offsets) - 1
                solve_batch(slice(start, stop), *job.build_list_arguments(neighbors))
                execution.raise_if_cancelled()
                start = stop

        run_batch = run_on_lists if job.uses_neighbor_lists else run_on_sums
        batches = self.query_points.split_into_batches(self._select_batch_size(job))
        execution.parallel_map(run_batch, batches, reports_progress=True)

    def _run_job(self, job: WindowJob) -> Results:
        """Run ``job`` as one pass of the progress bar, and return its results."""
        collector = ResultCollector(len(self.query_points))
        row_count = None if self.query_points.rows is None else len(self.spatial_index)
        with execution.enter_pass(len(self.query_points), row_count):
            self.collect_results(job, collector)
        return collector.results

    def _simplify_leave_out(self, leave_out: LeaveOut) -> LeaveOut:
        """Replace True by the cheaper "row" unless the layer has repeated sites."""
        if leave_out is True and not self.spatial_index.has_repeated_sites:
            return "row"
        return leave_out

    def _select_batch_size(self, job: WindowJob) -> int:
        return planner.select_list_batch_size(
            len(self.query_points),
            self.typical_row_count,
            len(job.features),
            solves_on_lists=job.uses_neighbor_lists,
        )

    def _compute_sums(self, batch: slice, job: WindowJob) -> WindowSums:
        """Sum the job's features over a batch of windows, whose lists must come in one part."""
        neighbors = next(self.iter_neighbor_lists(batch, job.leave_out))
        return sum_neighbor_features(neighbors, job.features)

    def _compute_cell_sizes(self, cells_per_window: float, dimension_count: int) -> Array:
        """Return, for each query point, the side of a cell that divides its window as requested."""
        # Most of an infinite kernel's weight is within two bandwidths of the centre.
        diameter_in_radii = 4 if self.has_infinite_support else 2
        return diameter_in_radii * self.compute_radii() / cells_per_window ** (1 / dimension_count)


def _get_row_counts(moments: Moments) -> Results:
    return {"count": moments.count}


def _count_distinct_sites(neighbors: NeighborLists, site_of_row: Array) -> Results:
    """Count the distinct values of ``site_of_row`` (1, rows) in each window."""
    sites = site_of_row[0, neighbors.rows].astype(np.int64)
    shape = (len(neighbors.offsets) - 1, sites.max(initial=0) + 1)
    site_weights = csr_array((neighbors.weights.copy(), sites, neighbors.offsets.copy()), shape)
    site_weights.sum_duplicates()
    return {"count": np.diff(site_weights.indptr)}
