"""Evaluation of a criterion at candidate bandwidths, summed over each tile of adjacent rows."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Self

import numpy as np

from ..engine import Array
from ..engine.index.spatial_index import QueryPoints
from ..engine.neighborhoods.windows import Windows
from ..engine.runtime import execution, stages
from .criteria import Criterion

# The two row limits are empirical trade-offs of speed. Up to the first, the whole grid is scored
# on all rows, in exact windows. Up to the second, one candidate has too few rows to occupy all
# threads, so each thread scores a different candidate.
MAX_FULL_SCAN_ROWS = 3000
_MAX_CONCURRENT_CANDIDATE_ROWS = 12_000
_MAX_LOSS_DISPERSION = 8  # empirical: limits the refinement that a few outliers can cause
_OUTLIER_TILE_COUNT = 2  # empirical: how many tiles may improve abruptly between two candidates
_INTERVAL_STANDARD_ERRORS = 2  # about 95% coverage
_LOSS_ROUNDING_ERROR = 1e-12  # for mean losses of order 1

type WindowFactory = Callable[[float, QueryPoints], Windows]


class TileScores:
    """The per-tile sums of a criterion's terms, for each bandwidth evaluated so far.

    Parameters
    ----------
    window_factory : callable
        Builds the windows of a bandwidth at given query points.
    criterion : Criterion
        Gives the terms and the score.
    scored_points : QueryPoints
        All the rows that the search scores.
    window_key : hashable
        Identifies the kind of windows in ``criterion.cache``.
    tile_indices : ndarray, optional
        The tiles of ``scored_points`` to evaluate. By default, all.

    Attributes
    ----------
    row_count : int
        The number of ``scored_points``, including those outside ``tile_indices``.
    tile_indices, tile_sizes : ndarray of shape (tiles,)
        The evaluated tiles, in ascending order, and their numbers of rows.
    sums : dict
        By bandwidth, an array of shape (terms, tiles), with NaN where a tile has a window that
        cannot be fitted.
    """

    def __init__(
        self,
        window_factory: WindowFactory,
        criterion: Criterion,
        scored_points: QueryPoints,
        window_key: Hashable,
        tile_indices: Array | None = None,
    ) -> None:
        self._window_factory = window_factory
        self.criterion = criterion
        self._scored_points = scored_points
        self._window_key = window_key
        self.row_count = len(scored_points)
        all_sizes = np.diff(scored_points.tile_offsets)
        if tile_indices is None:
            self.tile_indices = np.arange(len(all_sizes))
            self._query_points = scored_points
        else:
            self.tile_indices = np.unique(tile_indices)
            is_selected = np.bincount(self.tile_indices, minlength=len(all_sizes)).repeat(all_sizes)
            self._query_points = scored_points.select(np.flatnonzero(is_selected))
        self.tile_sizes = all_sizes[self.tile_indices]
        self._cache_key = (window_key, hash(np.asarray(self._query_points.rows).tobytes()))
        self.sums: dict[float, Array] = {}
        self._row_losses: dict[float, Array] = {}

    def select_tiles(self, tile_indices: Array) -> Self:
        """Return a scorer of the same criterion on ``tile_indices``, with nothing evaluated."""
        return type(self)(
            self._window_factory,
            self.criterion,
            self._scored_points,
            self._window_key,
            tile_indices,
        )

    def evaluate_candidates(self, candidates: Iterable[float]) -> None:
        """Add to `sums` the candidates that it lacks, widest first."""
        pending = sorted(set(candidates) - set(self.sums), reverse=True)
        if len(self._query_points) > _MAX_CONCURRENT_CANDIDATE_ROWS:
            sequential_count = len(pending)
        elif self.row_count > MAX_FULL_SCAN_ROWS and not self.sums:
            sequential_count = 1  # the first evaluation fills caches that the others share
        else:
            sequential_count = 0
        make_stage = partial(
            stages.make_scoring_stage,
            row_fraction=len(self._query_points) / self.row_count,
            is_large_layer=self.row_count > _MAX_CONCURRENT_CANDIDATE_ROWS,
        )
        for bandwidth in pending[:sequential_count]:
            with execution.enter_stage(make_stage(1)):
                self._evaluate_candidate(bandwidth)
        with execution.enter_stage(make_stage(len(pending) - sequential_count)):
            execution.parallel_map(
                self._evaluate_candidate, pending[sequential_count:], reports_progress=True
            )

    def _evaluate_candidate(self, bandwidth: float) -> None:
        """Store one bandwidth's tile sums, and for a mean loss also its rows' losses."""
        cache = {} if self.criterion.cache is None else self.criterion.cache
        key = (self._cache_key, bandwidth)
        if key not in cache:
            query_points = self._query_points
            terms = self.criterion.compute_terms(self._window_factory(bandwidth, query_points))
            cache[key] = np.add.reduceat(terms, query_points.tile_offsets[:-1], axis=1)
            if self.criterion.is_mean:
                self._row_losses[bandwidth] = terms[0].astype(np.float32)
                self._row_weights = terms[1]
        self.sums[bandwidth] = cache[key]

    def get_score(self, bandwidth: float) -> float:
        """Return an evaluated bandwidth's score, or infinity if a window cannot be fitted.

        Valid only for a scorer of all the tiles.
        """
        sums = self.sums[bandwidth].sum(axis=1)
        if not np.isfinite(sums).all():
            return np.inf
        return float(self.criterion.compute_score(sums, self.row_count))

    def compute_loss_dispersion(self, bandwidth: float) -> float:
        """Return how much more the tiles' losses vary than they would under normal errors.

        It is a ratio of standard deviations, clipped to the range from 1 to `_MAX_LOSS_DISPERSION`.
        A squared normal error has a variance of twice its squared mean.
        """
        losses = self.sums[bandwidth][0]
        deviations = losses - self.tile_sizes * losses.sum() / self.row_count
        dispersion = np.sqrt(np.sum(deviations**2) * self.row_count / 2) / losses.sum()
        return float(np.clip(np.nan_to_num(dispersion), 1, _MAX_LOSS_DISPERSION))

    def compute_lower_bound(self, lower: float, upper: float) -> float:
        """Return a heuristic lower bound of the score between two evaluated bandwidths.

        Each tile takes the smaller of its two losses, and of its two second terms (for AICc, the
        trace). The highest losses, which may come from unstable windows, become the median.
        """
        lower_sums = self.sums[lower]
        upper_sums = self.sums[upper]
        is_lower_better = (lower_sums[0] < upper_sums[0]) | np.isnan(upper_sums[0])
        best_sums = np.where(is_lower_better, lower_sums, upper_sums)
        best_sums[1:2] = np.fmin(lower_sums[1:2], upper_sums[1:2])
        outlier_tiles = np.argsort(best_sums[0])[-_OUTLIER_TILE_COUNT:]
        best_sums[0, outlier_tiles] = np.median(best_sums[0])
        return float(self.criterion.compute_score(np.nansum(best_sums, axis=1), self.row_count))

    def is_within_error(self, bandwidth: float, best: float, site_indices: Array | None) -> bool:
        """Return whether the mean loss at ``bandwidth`` is within two standard errors of ``best``.

        The error is that of the paired differences, scaled to all the scored rows. It is clustered
        by ``site_indices``, of shape (rows,), unless that is None.
        """
        self.evaluate_candidates([best])
        weight_sum = self._row_weights.sum()
        differences = self._row_losses[bandwidth].astype(float) - self._row_losses[best]
        mean_difference = differences.sum() / weight_sum
        residuals = differences - mean_difference * self._row_weights
        if site_indices is not None:
            _, clusters = np.unique(site_indices[self._query_points.rows], return_inverse=True)
            residuals = np.bincount(clusters, residuals)
        variance = residuals.var(ddof=1) * len(residuals) if len(residuals) > 1 else np.inf
        standard_error = np.sqrt(variance * len(self._query_points) / self.row_count) / weight_sum
        margin = _INTERVAL_STANDARD_ERRORS * standard_error + _LOSS_ROUNDING_ERROR
        return bool(mean_difference <= margin)
