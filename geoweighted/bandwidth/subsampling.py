"""The search of a large layer, which scores most of the grid on subsamples of the tiles.

1. Screening: growing subsamples locate the best grid point. Only that is scored on all rows, and
   refined to its local minimum.
2. Racing: each other grid point is estimated from its difference, on a subsample, from the nearest
   bandwidth with an exact score. It moves to larger subsamples, and finally to all rows, until it
   is eliminated.

A row can improve by no more than its loss at the best bandwidth. So in the race every subsample
includes the tiles with the highest loss, such as a small district with a distinct pattern.

The constants are empirical: each trades time against the chance of eliminating the best candidate.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple, Protocol

import numpy as np

from ..engine import Array
from .refinement import compute_roughness, find_best_bandwidth
from .scoring import TileScores

_INITIAL_SUBSAMPLE_ROWS = 1000
_SUBSAMPLE_GROWTH_FACTOR = 5
_MIN_ROWS_PER_SAMPLED_ROW = 2.5  # a larger subsample saves too little over scoring all rows
_JACKKNIFE_GROUP_COUNT = 20  # also the minimum number of tiles in a subsample
_HIGH_LOSS_TILE_FRACTION = 1 / 64
_MIN_HIGH_LOSS_TILE_COUNT = 8
_ELIMINATION_STANDARD_ERRORS = 3.0
# Between two grid points a parabola falls below their chord by a quarter of its roughness.
_GAP_DEPTH_PER_ROUGHNESS = 1 / 4


class Optimizer(Protocol):
    """The members of `optimizer.BandwidthOptimizer` that the subsampled search uses."""

    grid: list[float]
    scores: dict[float, float]
    tile_scores: TileScores

    @property
    def tolerance(self) -> float: ...

    def is_narrow(self, bandwidth: float) -> bool: ...

    def refine_candidates(self, candidates: list[float]) -> None: ...


class ScoreEstimate(NamedTuple):
    """A score on all rows, or a difference of two, as estimated from a subsample."""

    value: float
    standard_error: float

    def may_be_below(self, threshold: float, roughness: float) -> bool:
        """Return whether the score, at or near this bandwidth, may be below ``threshold``.

        It allows for `_ELIMINATION_STANDARD_ERRORS` standard errors, and for a minimum between grid
        points whose depth follows from ``roughness``.
        """
        lower_limit = self.value - _ELIMINATION_STANDARD_ERRORS * self.standard_error
        return lower_limit - _GAP_DEPTH_PER_ROUGHNESS * roughness < threshold


@dataclass(frozen=True)
class SubsampleResult:
    """The subsamples, smallest first, and the estimated scores by bandwidth. Empty by default."""

    subsamples: Sequence[TileScores] = ()
    estimates: Mapping[float, ScoreEstimate] = field(default_factory=dict)


def search_subsamples(optimizer: Optimizer) -> SubsampleResult:
    """Search the grid on subsamples, and score on all rows only the points that may be best.

    Those exact scores are added to ``optimizer.scores``. The result holds the subsamples'
    estimates.
    """
    subsamples, initial_candidates = _screen_grid(optimizer)
    optimizer.refine_candidates(initial_candidates)
    return SubsampleResult(subsamples, _eliminate_candidates(optimizer, subsamples))


def _screen_grid(optimizer: Optimizer) -> tuple[list[TileScores], list[float]]:
    """Return growing subsamples, and the grid points to score on all rows first.

    The first subsample scores the whole grid. Each later one descends from the previous best.
    """
    grid = optimizer.grid
    row_count = optimizer.tile_scores.row_count
    subsamples: list[TileScores] = []
    subsample_rows = _INITIAL_SUBSAMPLE_ROWS
    candidates = grid
    while not subsamples or subsample_rows * _MIN_ROWS_PER_SAMPLED_ROW < row_count:
        subsamples.append(_select_subsample(optimizer.tile_scores, subsample_rows))
        best, candidates = _descend_grid(SubsampleScorer(subsamples[-1]), grid, candidates)
        subsample_rows *= _SUBSAMPLE_GROWTH_FACTOR
    if optimizer.is_narrow(candidates[0]):
        # A few rows outside the subsample can decide among narrow windows.
        return subsamples, [best, *takewhile(optimizer.is_narrow, grid)]
    return subsamples, [best]


def _select_subsample(tile_scores: TileScores, row_count: int) -> TileScores:
    """Return a systematic sample of the tiles, with about ``row_count`` rows."""
    tile_count = len(tile_scores.tile_indices)
    sampled_count = max(tile_count * row_count // tile_scores.row_count, _JACKKNIFE_GROUP_COUNT)
    return tile_scores.select_tiles(np.linspace(0, tile_count - 1, sampled_count).astype(int))


def _descend_grid(
    scorer: SubsampleScorer, grid: list[float], candidates: list[float]
) -> tuple[float, list[float]]:
    """Score ``candidates``, and then the best one's neighbours until it is a local minimum.

    Returns that minimum, and the slice of ``grid`` that holds it and its neighbours.
    """
    scores: dict[float, float] = {}
    while pending := set(candidates) - set(scores):
        scorer.evaluate_candidates(pending)
        scores |= {bandwidth: scorer.get_score(bandwidth) for bandwidth in pending}
        best_index = grid.index(find_best_bandwidth(scores))
        candidates = grid[max(best_index - 1, 0) : best_index + 2]
    return grid[best_index], candidates


def _eliminate_candidates(
    optimizer: Optimizer, subsamples: Sequence[TileScores]
) -> dict[float, ScoreEstimate]:
    """Eliminate or refine each grid point without an exact score. Return the estimated scores."""
    grid = optimizer.grid
    scores = optimizer.scores  # `refine_candidates` adds to this dict
    high_loss_tiles = _select_high_loss_tiles(optimizer.tile_scores, find_best_bandwidth(scores))
    scorers = [SubsampleScorer(subsample, high_loss_tiles) for subsample in subsamples]
    # For each grid point, the index of the largest subsample that has scored it.
    levels = {
        bandwidth: level
        for level, subsample in enumerate(subsamples)
        for bandwidth in subsample.sums
    }
    estimates: dict[float, ScoreEstimate] = {}
    while True:
        pending = [bandwidth for bandwidth in grid if bandwidth not in scores]
        reference_scores = {
            bandwidth: score
            for bandwidth, score in scores.items()
            if score < np.inf and bandwidth < np.inf
        }
        if not (pending and reference_scores):
            return estimates
        capped_differences: dict[float, ScoreEstimate] = {}
        for level, scorer in enumerate(scorers):
            candidates = [bandwidth for bandwidth in pending if levels[bandwidth] == level]
            level_estimates, differences = _estimate_scores(scorer, candidates, reference_scores)
            estimates |= level_estimates
            capped_differences |= differences
        viable = _find_viable_candidates(optimizer, pending, estimates, capped_differences)
        if not viable:
            return estimates
        promotable = [bandwidth for bandwidth in viable if levels[bandwidth] < len(scorers) - 1]
        for bandwidth in promotable:
            levels[bandwidth] += 1
        if not promotable:
            most_promising = min(viable, key=lambda bandwidth: estimates[bandwidth].value)
            optimizer.refine_candidates([most_promising])


def _select_high_loss_tiles(tile_scores: TileScores, bandwidth: float) -> TileScores:
    """Return a scorer of the tiles with the highest loss at ``bandwidth``."""
    tile_count = int(len(tile_scores.tile_indices) * _HIGH_LOSS_TILE_FRACTION)
    order = np.argsort(-tile_scores.sums[bandwidth][0], kind="stable")
    return tile_scores.select_tiles(order[: max(tile_count, _MIN_HIGH_LOSS_TILE_COUNT)])


def _estimate_scores(
    scorer: SubsampleScorer, candidates: Sequence[float], reference_scores: Mapping[float, float]
) -> tuple[dict[float, ScoreEstimate], dict[float, ScoreEstimate]]:
    """Return each candidate's estimated score, and its capped difference from the best score.

    An estimate is the nearest of the exact ``reference_scores`` plus a paired difference, whose
    error is much smaller than that of a subsample's score.
    """
    best = min(reference_scores, key=reference_scores.__getitem__)
    references = {
        bandwidth: min(reference_scores, key=lambda other: abs(math.log(other / bandwidth)))
        for bandwidth in candidates
    }
    scorer.evaluate_candidates([*candidates, *references.values(), best] if candidates else [])
    estimates = {}
    capped_differences = {}
    for bandwidth, reference in references.items():
        difference, error = scorer.estimate_difference(bandwidth, reference)
        estimates[bandwidth] = ScoreEstimate(reference_scores[reference] + difference, error)
        capped_differences[bandwidth] = scorer.estimate_capped_difference(bandwidth, best)
    return estimates, capped_differences


def _find_viable_candidates(
    optimizer: Optimizer,
    candidates: Sequence[float],
    estimates: Mapping[float, ScoreEstimate],
    capped_differences: Mapping[float, ScoreEstimate],
) -> list[float]:
    """Return the candidates that, by both estimates, may beat the best score by the tolerance."""
    curve = {bandwidth: estimate.value for bandwidth, estimate in estimates.items()}
    roughness = compute_roughness(curve | optimizer.scores, optimizer.grid)
    tolerance = optimizer.tolerance
    threshold = min(optimizer.scores.values()) - tolerance

    def is_viable(bandwidth: float) -> bool:
        if not estimates[bandwidth].may_be_below(threshold, roughness[bandwidth]):
            return False
        difference = capped_differences[bandwidth]
        return difference.may_be_below(-tolerance, min(roughness[bandwidth], abs(difference.value)))

    return list(filter(is_viable, candidates))


class SubsampleScorer:
    """A ratio estimator of scores on all rows, with standard errors by the grouped jackknife.

    Parameters
    ----------
    subsample : TileScores
        A sample of the tiles, whose sums are scaled up to all rows outside ``certainty_tiles``.
    certainty_tiles : TileScores, optional
        Tiles that are included with certainty, and whose sums are not scaled.
    """

    def __init__(self, subsample: TileScores, certainty_tiles: TileScores | None = None) -> None:
        self._subsample = subsample
        self._certainty_tiles = certainty_tiles
        self._is_sampled = np.ones(len(subsample.tile_indices), bool)
        self._population_rows = subsample.row_count
        if certainty_tiles:
            self._is_sampled = ~np.isin(subsample.tile_indices, certainty_tiles.tile_indices)
            self._population_rows -= certainty_tiles.tile_sizes.sum()
        self._tile_sizes = subsample.tile_sizes[self._is_sampled]
        self._replicates: dict[float, Array] = {}

    def evaluate_candidates(self, candidates: Iterable[float]) -> None:
        """Compute the estimates of the candidates that have none."""
        pending = set(candidates) - set(self._replicates)
        self._subsample.evaluate_candidates(pending)
        if self._certainty_tiles:
            self._certainty_tiles.evaluate_candidates(pending)
        for bandwidth in pending:
            self._replicates[bandwidth] = self._compute_replicates(bandwidth)

    def get_score(self, bandwidth: float) -> float:
        """Return an evaluated bandwidth's estimate, or infinity if a window cannot be fitted."""
        return float(self._replicates[bandwidth][0])

    def estimate_difference(self, bandwidth: float, reference: float) -> ScoreEstimate:
        """Estimate the score at ``bandwidth`` minus the score at ``reference``."""
        if self.get_score(bandwidth) == np.inf:
            return ScoreEstimate(np.inf, 0.0)
        return self._summarize_replicates(self._replicates[bandwidth] - self._replicates[reference])

    def estimate_capped_difference(self, bandwidth: float, reference: float) -> ScoreEstimate:
        """Estimate a lower bound of the difference, whose error one outlying tile cannot inflate.

        Each tile's loss is capped at its loss at ``reference`` plus the mean of those losses.
        """
        losses = self._subsample.sums[reference][0, self._is_sampled]
        capped_replicates = self._compute_replicates(bandwidth, losses + np.abs(losses).mean())
        return self._summarize_replicates(capped_replicates - self._replicates[reference])

    def _compute_replicates(self, bandwidth: float, max_losses: Array | float = np.inf) -> Array:
        """Return the score from all sampled tiles, followed by its jackknife replicates."""
        tile_sums = self._subsample.sums[bandwidth][:, self._is_sampled]
        tile_sums[0] = np.minimum(tile_sums[0], max_losses)
        # Group 0 is empty, so that the first sum leaves nothing out.
        groups = 1 + np.arange(len(self._tile_sizes)) % _JACKKNIFE_GROUP_COUNT

        def sum_without_each_group(values: Array) -> Array:
            return values.sum() - np.bincount(groups, values)

        sums = np.array([sum_without_each_group(values) for values in tile_sums])
        sums *= self._population_rows / sum_without_each_group(self._tile_sizes)
        if self._certainty_tiles:
            sums += self._certainty_tiles.sums[bandwidth].sum(axis=1, keepdims=True)
        scores = self._subsample.criterion.compute_score(sums, self._subsample.row_count)
        return scores if np.isfinite(sums).all() else np.full(len(scores), np.inf)

    def _summarize_replicates(self, replicates: Array) -> ScoreEstimate:
        """Return the estimate and its jackknife error, with the finite population correction."""
        group_count = len(replicates) - 1
        standard_error = float(np.std(replicates[1:]) * math.sqrt(group_count - 1))
        standard_error *= math.sqrt(max(1 - self._tile_sizes.sum() / self._population_rows, 0))
        if math.isnan(standard_error):
            return ScoreEstimate(0.0, np.inf)
        return ScoreEstimate(float(replicates[0]), standard_error)
