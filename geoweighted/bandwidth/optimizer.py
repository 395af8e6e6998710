"""The bandwidth search: score a geometric grid over the whole range, then refine its gaps.

A score curve can have several local minima, so a golden-section search is not enough. On a large
layer the windows are approximate, and `subsampling` decides which grid points get an exact score.

The constants are empirical: each trades the number of scores against the chance of missing the
minimum by more than the criterion's tolerance.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import takewhile

import numpy as np

from ..engine.index.spatial_index import QueryPoints
from ..engine.neighborhoods.windows import Windows
from ..engine.runtime import execution
from ..spatial.weighting import KernelWeighting
from .bounds import BOUND_PRECISION_RATIO, SearchBounds, find_usable_points
from .criteria import Criterion
from .refinement import ScoreCurve, find_best_bandwidth
from .result import SearchResult
from .scoring import MAX_FULL_SCAN_ROWS, TileScores, WindowFactory
from .subsampling import SubsampleResult, search_subsamples

MAX_FINE_SEARCH_ROWS = 1000  # up to this, the whole curve is jagged and scores are cheap
_MAX_JAGGED_CURVE_ROWS = 50_000  # above this, one row changes the score too little to matter
_MAX_NARROW_WINDOW_ROWS = 100
_MAX_SCORE_COUNT = 250

# The ratios of adjacent grid points, where the curve is jagged and where it is smooth.
_FINE_GRID_RATIO = 1.2
_COARSE_GRID_RATIO = 1.7
# Near the upper bound, one adaptive window after another comes to hold every row. That bends the
# curve, so the grid has an extra point at this fraction of the bound.
_EXTRA_GRID_FRACTION = 0.8

# See `ScoreCurve.get_roughness_factor`. A row enters a boxcar window at full weight, so that
# kernel's curve is never smooth.
_JAGGED_ROUGHNESS_FACTOR = 3.0
_JAGGED_BOXCAR_ROUGHNESS_FACTOR = 9.0
_BOXCAR_ROUGHNESS_FACTOR = 4.5
_LARGE_LAYER_BOXCAR_ROUGHNESS_FACTOR = 1.5

_RELATIVE_TIE_TOLERANCE = 1e-10  # rounding error of a score
_MAX_UPPER_BOUND_RATIO = 4  # the upper bound replaces a tied bandwidth only within this factor


def search_bandwidth(
    weighting: KernelWeighting,
    criterion: Criterion,
    bounds: SearchBounds,
    *,
    initial_bandwidth: float | None = None,
    extra_candidates: Iterable[float] = (),
    window_factory: WindowFactory | None = None,
    max_fine_search_rows: int = MAX_FINE_SEARCH_ROWS,
    include_global: bool = False,
) -> SearchResult:
    """Find the bandwidth that minimises ``criterion`` within ``bounds``.

    Parameters
    ----------
    initial_bandwidth : float, optional
        Descend from this bandwidth to a local minimum, instead of scanning the whole range.
    extra_candidates : iterable of float
        Bandwidths that compete with the minimum, and may lie outside ``bounds``.
    window_factory : callable, optional
        Replaces ``weighting.build_windows``, for a caller that caches windows.
    max_fine_search_rows : int
        Up to this many rows, the whole grid is fine and the minimum is bisected to 0.5%.
    include_global : bool
        Whether equal weights are a candidate. They win a tie.
    """
    execution.set_progress_label("Searching")
    row_count = len(bounds.scored_points)
    is_large = row_count > MAX_FULL_SCAN_ROWS
    window_factory = window_factory or weighting.build_windows
    if is_large:
        window_factory = partial(_build_approximate_windows, window_factory)
    window_key = (weighting.time_scale, is_large)
    tile_scores = TileScores(window_factory, criterion, bounds.scored_points, window_key)
    is_fine_search = row_count <= max_fine_search_rows
    optimizer = BandwidthOptimizer(weighting, tile_scores, bounds, is_fine_search)
    if initial_bandwidth is not None:
        optimizer.refine_candidates([min(max(initial_bandwidth, bounds.lower), bounds.upper)])
    elif is_large:
        optimizer.subsample_result = search_subsamples(optimizer)
    else:
        optimizer.refine_candidates(optimizer.grid)
    optimizer.add_scores([*extra_candidates, np.inf] if include_global else extra_candidates)
    return optimizer.build_result(include_global)


def _build_approximate_windows(
    window_factory: WindowFactory, bandwidth: float, query_points: QueryPoints
) -> Windows:
    return window_factory(bandwidth, query_points).approximation


def score_candidates(
    weighting: KernelWeighting,
    criterion: Criterion,
    candidates: Sequence[float],
    scored_points: QueryPoints | None = None,
) -> SearchResult:
    """Score ``candidates`` in exact windows, and select the best.

    ``scored_points`` defaults to the result of `find_usable_points`.
    """
    scored_points = scored_points or find_usable_points(weighting, criterion, candidates)
    window_key = (weighting.time_scale, False)
    tile_scores = TileScores(weighting.build_windows, criterion, scored_points, window_key)
    bounds = SearchBounds(np.inf, np.inf, scored_points)
    optimizer = BandwidthOptimizer(weighting, tile_scores, bounds, is_fine_search=False)
    optimizer.add_scores(candidates)
    return optimizer.build_result()


class BandwidthOptimizer:
    """The state of one bandwidth search.

    Attributes
    ----------
    tile_scores : TileScores
        Evaluates the criterion on all the scored rows.
    grid : list of float
        The initial candidates, in ascending order. Empty if the bounds are infinite.
    scores : dict
        The scores on all the scored rows so far, by bandwidth.
    subsample_result : SubsampleResult
        The subsamples and estimated scores, if the search used any.
    """

    def __init__(
        self,
        weighting: KernelWeighting,
        tile_scores: TileScores,
        bounds: SearchBounds,
        is_fine_search: bool,
    ) -> None:
        self._weighting = weighting
        self.tile_scores = tile_scores
        self._bounds = bounds
        self._is_fine_search = is_fine_search
        self._can_be_jagged = tile_scores.row_count <= _MAX_JAGGED_CURVE_ROWS
        self._window_sizes: dict[float, float] = {}
        self.scores: dict[float, float] = {}
        self.subsample_result = SubsampleResult()
        self.grid = self._build_grid() if bounds.lower < np.inf else []

    @property
    def tolerance(self) -> float:
        """The smallest improvement worth searching for: half the criterion's tolerance."""
        best_score = min(self.scores.values())
        criterion = self.tile_scores.criterion
        return criterion.compute_tolerance(best_score, self.tile_scores.row_count) / 2

    def is_narrow(self, bandwidth: float) -> bool:
        """Return whether a typical window has at most `_MAX_NARROW_WINDOW_ROWS` rows.

        One row's entry then makes the score jump. Always False above `_MAX_JAGGED_CURVE_ROWS`
        scored rows.
        """
        if not self._can_be_jagged:
            return False
        if bandwidth not in self._window_sizes:
            self._window_sizes[bandwidth] = self._weighting.estimate_window_size(bandwidth)
        return self._window_sizes[bandwidth] <= _MAX_NARROW_WINDOW_ROWS

    def _get_roughness_factor(self, bandwidth: float) -> float:
        """Return how far the score may fall inside a gap, as a multiple of `compute_roughness`.

        It is 0 where the score curve is smooth at ``bandwidth``.
        """
        is_jagged = self._is_fine_search or self.is_narrow(bandwidth)
        if self._weighting.kernel != "boxcar":
            return _JAGGED_ROUGHNESS_FACTOR if is_jagged else 0.0
        if is_jagged:
            return _JAGGED_BOXCAR_ROUGHNESS_FACTOR
        if self._can_be_jagged:
            return _BOXCAR_ROUGHNESS_FACTOR
        return _LARGE_LAYER_BOXCAR_ROUGHNESS_FACTOR

    def _build_grid(self) -> list[float]:
        """Return a geometric grid over the bounds, which is finer where the curve is jagged.

        It descends from the upper bound, so that searches with different lower bounds share
        candidates, and thus cached windows and sums.
        """
        lower = self._bounds.lower
        upper = self._bounds.upper
        fixed = self._weighting.fixed
        coarse_ratio = _COARSE_GRID_RATIO
        if fixed:
            # The number of rows in a window grows with a power of its radius.
            coarse_ratio **= 1 / min(self._weighting.dimension_count, 2)
        grid = [lower, upper]
        bandwidth = upper
        while bandwidth > BOUND_PRECISION_RATIO * lower:
            grid.append(bandwidth)
            is_jagged = self._get_roughness_factor(bandwidth / _FINE_GRID_RATIO) > 0
            bandwidth /= _FINE_GRID_RATIO if is_jagged else coarse_ratio
        if self._can_be_jagged and not fixed:
            grid.append(max(_EXTRA_GRID_FRACTION * upper, lower))
        return sorted(set(grid if fixed else map(round, grid)))

    def add_scores(self, candidates: Iterable[float]) -> None:
        """Score on all rows the candidates that `scores` lacks."""
        pending = set(candidates) - set(self.scores)
        self.tile_scores.evaluate_candidates(pending)
        self.scores |= {bandwidth: self.tile_scores.get_score(bandwidth) for bandwidth in pending}

    def refine_candidates(self, candidates: list[float]) -> None:
        """Score ``candidates``, and then the proposals of `ScoreCurve` until there are none.

        The scores are added to `scores`, up to about `_MAX_SCORE_COUNT`. If all are infinite, the
        whole grid is scored first.
        """
        self.add_scores(candidates)
        if min(self.scores.values()) == np.inf:
            self.add_scores(self.grid)
        while candidates and len(self.scores) < _MAX_SCORE_COUNT:
            candidates = self._build_score_curve().propose_candidates()
            self.add_scores(candidates)

    def _build_score_curve(self) -> ScoreCurve:
        dispersion = self.tile_scores.compute_loss_dispersion(find_best_bandwidth(self.scores))
        return ScoreCurve(
            scores=self.scores,
            grid=sorted({*self.grid, *self.scores}),
            tolerance=self.tolerance,
            effective_row_count=self.tile_scores.row_count / dispersion**2,
            fixed=self._weighting.fixed,
            is_fine_search=self._is_fine_search,
            get_roughness_factor=self._get_roughness_factor,
            compute_lower_bound=self.tile_scores.compute_lower_bound,
        )

    def build_result(self, include_global: bool = False) -> SearchResult:
        """Select the bandwidth, and return it with all scores and any bandwidth interval.

        With ``include_global``, infinity must already have a score.
        """
        criterion = self.tile_scores.criterion
        best = self._select_bandwidth(include_global)
        estimates = [
            (bandwidth, estimate)
            for bandwidth, estimate in self.subsample_result.estimates.items()
            if bandwidth not in self.scores
        ]
        has_interval = criterion.is_mean and self.scores[best] < np.inf
        return SearchResult(
            bandwidth=self._weighting.validate_bandwidth(best),
            criterion_name=criterion.name,
            exact_scores=self.scores,
            estimated_scores={bandwidth: score for bandwidth, (score, _) in estimates},
            excluded_row_count=len(self._weighting.spatial_index) - self.tile_scores.row_count,
            is_at_lower_bound=self._bounds.has_lower_constraint and best == self._bounds.lower,
            interval=self._compute_interval(best) if has_interval else None,
            standard_errors={bandwidth: error for bandwidth, (_, error) in estimates},
            term_sums=self.tile_scores.sums[best].sum(axis=1).tolist(),
        )

    def _select_bandwidth(self, include_global: bool) -> float:
        """Return the best bandwidth, unless equal weights or the upper bound tie with it.

        Those two are cheaper to fit than other very wide windows. So on a subsampled layer, where
        that cost matters, a difference under half of `tolerance` counts as a tie.
        """
        best = find_best_bandwidth(self.scores)
        is_subsampled = bool(self.subsample_result.subsamples)
        if is_subsampled:
            tie_limit = self.scores[best] + self.tolerance / 2
        else:
            tie_limit = self.scores[best] + _RELATIVE_TIE_TOLERANCE * abs(self.scores[best])
        if include_global and self.scores[np.inf] <= tie_limit:
            return np.inf
        widest = max(set(self.scores) - {np.inf}) if include_global else max(self.scores)
        is_near_upper = widest == self._bounds.upper and widest <= _MAX_UPPER_BOUND_RATIO * best
        if is_subsampled and is_near_upper and self.scores[widest] < tie_limit:
            return widest
        return best

    def _compute_interval(self, best: float) -> tuple[float, float]:
        """Return the range of the bandwidths whose loss is within two standard errors of ``best``.

        The range of the exact scores is extended only through adjacent candidates, each judged on
        its largest subsample. A small subsample's error could make a distant one look close.
        """
        spatial_index = self._weighting.spatial_index
        site_indices = spatial_index.sites[1] if spatial_index.has_repeated_sites else None
        largest_scorers = {
            bandwidth: scorer
            for scorer in (*self.subsample_result.subsamples, self.tile_scores)
            for bandwidth in scorer.sums
        }

        def is_within_error(bandwidth: float) -> bool:
            return largest_scorers[bandwidth].is_within_error(bandwidth, best, site_indices)

        def extend_limit(limit: float, outward_candidates: list[float]) -> float:
            accepted = [limit, *takewhile(is_within_error, outward_candidates)]
            return self._weighting.validate_bandwidth(accepted[-1])

        exact_members = list(filter(is_within_error, self.scores))
        lower = min(exact_members)
        upper = max(exact_members)
        candidates = sorted(largest_scorers)
        narrower = [bandwidth for bandwidth in reversed(candidates) if bandwidth < lower]
        wider = [bandwidth for bandwidth in candidates if bandwidth > upper]
        return extend_limit(lower, narrower), extend_limit(upper, wider)
