"""The search of the time scale, the distance that equals one unit of time.

Each scale is scored at its best bandwidth. Scales are searched by their exponent: the scale is
``natural_time_scale * 4 ** exponent``, so that at 0 the rows spread as far in time as in space.

The constants are empirical: each trades the number of bandwidth searches against precision.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..engine.index.spatial_index import QueryPoints
from ..engine.runtime import execution, stages
from ..spatial.weighting import KernelWeighting
from .bounds import find_search_bounds, find_usable_points
from .criteria import Criterion
from .optimizer import score_candidates, search_bandwidth
from .result import SearchResult
from .scoring import MAX_FULL_SCAN_ROWS

_LOG_SCALE_BASE = math.log(4)
_INITIAL_EXPONENTS = range(-2, 3)
_MAX_ABSOLUTE_EXPONENT = 7
_MAX_REFINEMENT_COUNT = 6
_MIN_EXPONENT_STEP = 0.02  # 3% of the scale
_MAX_PARABOLIC_GAP = 0.4  # in exponents; over a wider gap the curve need not be a parabola
_EXPONENT_DECIMALS = 3  # so that rounding error in the scores does not change the scales tried
_MAX_SCORE_INCREASE = 1e300  # stands in for infinity, which would make the parabola NaN


class TimeScaleTrial(NamedTuple):
    """One time scale, in distance per unit of time, with its best bandwidth and that score."""

    time_scale: float
    bandwidth: float
    score: float


def search_time_scale(
    weighting: KernelWeighting,
    criterion: Criterion,
    bandwidths: Sequence[float] | None,
    include_global: bool,
) -> list[TimeScaleTrial]:
    """Score time scales, all on the same rows, and return the trials with the selected one first.

    The scales are ``weighting.time_scale_candidates``, or else 0 and those of a search. Each takes
    the best of ``bandwidths``. If that is None the bandwidth is searched, and with
    ``include_global`` equal weights are a candidate.
    """
    search = _TimeScaleSearch(weighting, criterion, bandwidths)
    for scale in weighting.time_scale_candidates or [0.0]:
        search.score_scale(scale)
    best_score = min(trial.score for trial in search.trials.values())
    tolerance = criterion.compute_tolerance(best_score, len(search.scored_points)) / 2
    if not weighting.time_scale_candidates and np.ptp(weighting.spatial_index.times_or_zeros):
        search.bracket_minimum(tolerance)
        search.refine_minimum(tolerance)
    if include_global and bandwidths is None:
        search.score_equal_weights()

    def get_sort_key(trial: TimeScaleTrial) -> tuple[float, float]:
        # Prefer time_scale=0 unless another scale lowers the score by more than the tolerance.
        score = trial.score if trial.time_scale else trial.score - tolerance
        return score, trial.time_scale

    return sorted(search.trials.values(), key=get_sort_key)


class _TimeScaleSearch:
    """The state of one search: ``trials`` by time scale, and the ``scored_points`` they share."""

    def __init__(
        self, weighting: KernelWeighting, criterion: Criterion, bandwidths: Sequence[float] | None
    ) -> None:
        self._weighting = weighting
        self._criterion = criterion
        self._bandwidths = bandwidths
        self._natural_scale = weighting.natural_time_scale
        self.scored_points = self._find_common_points()
        self.trials: dict[float, TimeScaleTrial] = {}
        self._trials_by_exponent: dict[float, TimeScaleTrial] = {}

    def _find_common_points(self) -> QueryPoints:
        """Find the rows that can be scored at every candidate, or at 0 and the natural scale."""
        scales = self._weighting.time_scale_candidates or (0.0, self._natural_scale)
        usable_rows = []
        for weighting in map(self._weighting.with_time_scale, scales):
            if self._bandwidths is None:
                points = find_search_bounds(weighting, self._criterion).scored_points
            else:
                points = find_usable_points(weighting, self._criterion, self._bandwidths)
            usable_rows.append(np.asarray(points.rows))
        is_common = np.bincount(np.concatenate(usable_rows)) == len(scales)
        return self._weighting.spatial_index.query_points.select(np.flatnonzero(is_common))

    def score_scale(self, scale: float, initial_bandwidth: float | None = None) -> TimeScaleTrial:
        """Find the best bandwidth at ``scale``, and record and return the trial."""
        weighting = self._weighting.with_time_scale(scale)
        candidates = self._weighting.time_scale_candidates
        candidate_count = len(candidates) if candidates else None
        stage = stages.make_time_scale_stage(scale, len(self.trials), candidate_count)
        with execution.enter_stage(stage):
            result = self._find_bandwidth(weighting, initial_bandwidth)
        self.trials[scale] = TimeScaleTrial(scale, result.bandwidth, result.score)
        return self.trials[scale]

    def _find_bandwidth(
        self, weighting: KernelWeighting, initial_bandwidth: float | None
    ) -> SearchResult:
        """Score the listed bandwidths, or search: coarsely, or finely from an initial bandwidth."""
        criterion = self._criterion
        if self._bandwidths is not None:
            return score_candidates(weighting, criterion, self._bandwidths, self.scored_points)
        return search_bandwidth(
            weighting,
            criterion,
            find_search_bounds(weighting, criterion, self.scored_points),
            initial_bandwidth=initial_bandwidth,
            max_fine_search_rows=MAX_FULL_SCAN_ROWS if initial_bandwidth else 0,
        )

    def _score_exponent(self, exponent: float, initial_bandwidth: float | None = None) -> None:
        """Score the scale ``natural_time_scale * 4 ** exponent``, and record the trial."""
        scale = self._natural_scale * math.exp(_LOG_SCALE_BASE * exponent)
        self._trials_by_exponent[exponent] = self.score_scale(scale, initial_bandwidth)

    def _find_best_exponent(self) -> float:
        trials = self._trials_by_exponent
        return min(trials, key=lambda exponent: (trials[exponent].score, exponent))

    def bracket_minimum(self, tolerance: float) -> None:
        """Score whole exponents, outward until the best one is interior or the curve is flat."""
        trials = self._trials_by_exponent
        for exponent in _INITIAL_EXPONENTS:
            self._score_exponent(exponent)
        best = self._find_best_exponent()
        while best in (min(trials), max(trials)) and abs(best) < _MAX_ABSOLUTE_EXPONENT:
            direction = math.copysign(1, best)
            # Downward the curve tends to the score at scale 0. Upward its limit is unknown.
            reference = self.trials[0.0] if direction < 0 else trials[best - 1]
            if abs(reference.score - trials[best].score) < tolerance:
                break
            self._score_exponent(best + direction, trials[best].bandwidth)
            best = self._find_best_exponent()

    def refine_minimum(self, tolerance: float) -> None:
        """Refine the best exponent by successive parabolic interpolation."""
        trials = self._trials_by_exponent
        for _ in range(_MAX_REFINEMENT_COUNT):
            best = self._find_best_exponent()
            scores = {exponent: trial.score for exponent, trial in trials.items()}
            next_exponent = _propose_exponent(scores, best, tolerance)
            if next_exponent is None:
                break
            self._score_exponent(next_exponent, trials[best].bandwidth)

    def score_equal_weights(self) -> None:
        """Replace the trials at the smallest and the infinite scale if equal weights tie or win.

        Equal weights score the same at every finite scale, so they would hide the slope that the
        search follows. Call this last.
        """
        for scale in {min(self.trials), np.inf} & set(self.trials):
            weighting = self._weighting.with_time_scale(scale)
            score = score_candidates(weighting, self._criterion, [np.inf], self.scored_points).score
            if score <= self.trials[scale].score:
                self.trials[scale] = TimeScaleTrial(scale, np.inf, score)


def _propose_exponent(scores: Mapping[float, float], best: float, tolerance: float) -> float | None:
    """Return the next exponent, from the parabola through ``best`` and its two neighbours.

    Returns None if ``best`` is at an end, or if no improvement of ``tolerance`` is plausible.
    """
    exponents = sorted(scores)
    best_index = exponents.index(best)
    if not 0 < best_index < len(exponents) - 1:
        return None
    left = exponents[best_index - 1]
    right = exponents[best_index + 1]
    left_step = left - best
    right_step = right - best
    increases = [scores[left] - scores[best], scores[right] - scores[best]]
    left_slope, right_slope = np.minimum(increases, _MAX_SCORE_INCREASE) / [left_step, right_step]
    curvature = (right_slope - left_slope) / (right_step - left_step)
    longer_step = max(left_step, right_step, key=abs)
    max_improvement = curvature * longer_step**2 / 4
    if not max_improvement > tolerance:
        return None
    vertex_step = (right_step - right_slope / curvature) / 2
    if curvature * vertex_step**2 > tolerance / 2:
        if abs(vertex_step) > _MIN_EXPONENT_STEP:
            return round(best + vertex_step, _EXPONENT_DECIMALS)
    elif abs(longer_step) > _MAX_PARABOLIC_GAP:
        return round(best + longer_step / 3, _EXPONENT_DECIMALS)  # about a golden-section step
    return None
