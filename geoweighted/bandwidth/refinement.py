"""Proposal of new candidates in the gaps between scored bandwidths.

All interpolation is in the logarithm of the bandwidth. The constants are empirical: each trades
the number of scores against the chance of missing the minimum by more than the tolerance.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .bounds import compute_geometric_midpoint

# Curvature due to sampling noise, in tolerances, times the square root of the number of rows. It
# was measured on simulated layers, and grows with this power of the gap's width.
_NOISE_CURVATURE = 3200
_NOISE_WIDTH_EXPONENT = 1.5
_MIN_RELATIVE_CURVATURE_ERROR = 0.04  # applies even if two parabolas agree
_MIN_BISECTION_RATIO = 1.005  # of the ends of a gap next to the best bandwidth
_MIN_INTERPOLATION_WIDTH = 0.01  # in log bandwidth
# The lower bound from the tiles is so optimistic that a smooth curve falls only a fraction of the
# way to it. A gap is skipped if this multiple of that distance does not reach the threshold.
_LOWER_BOUND_SAFETY_FACTOR = 3
_VERTEX_LIMITS = (0.1, 0.9)  # as fractions of the gap, so that each new score shrinks it


def compute_roughness(scores: Mapping[float, float], grid: list[float]) -> dict[float, float]:
    """Return each grid point's absolute deviation from the line through its two neighbours.

    It is 0 at the ends of the ascending ``grid``, and next to a missing or infinite score.
    """
    roughness = dict.fromkeys(grid, 0.0)
    for lower, middle, upper in zip(grid, grid[1:], grid[2:], strict=False):
        lower_score, middle_score, upper_score = (
            scores.get(bandwidth, np.inf) for bandwidth in (lower, middle, upper)
        )
        if math.isfinite(lower_score + middle_score + upper_score):
            fraction = math.log(middle / lower) / math.log(upper / lower)
            deviation = middle_score - lower_score - fraction * (upper_score - lower_score)
            roughness[middle] = abs(deviation)
    return roughness


def find_best_bandwidth(scores: Mapping[float, float]) -> float:
    """Return the bandwidth with the lowest score. The widest wins a tie."""
    return min(scores, key=lambda bandwidth: (scores[bandwidth], -bandwidth))


@dataclass(frozen=True)
class ScoreCurve:
    """The scores so far, and a model of how low the curve can fall between them.

    Attributes
    ----------
    scores : mapping
        The scores by bandwidth.
    grid : list of float
        The scored bandwidths and the unscored ones of the initial grid, in ascending order.
    tolerance : float
        The smallest improvement on the best score that is worth a new candidate.
    effective_row_count : float
        The number of rows with normal errors that would give a score as noisy as this one.
    fixed : bool
        Whether bandwidths are distances. Otherwise they are whole numbers of neighbours.
    is_fine_search : bool
        Whether scores are so cheap that the gaps next to the best one are always bisected.
    get_roughness_factor : callable
        Takes a bandwidth, and returns how many times its roughness the curve may fall inside a
        gap there. Zero means that the curve is smooth, and is interpolated by parabolas.
    compute_lower_bound : callable
        Takes the ends of a gap, and returns a lower bound of the score inside it.
    """

    scores: Mapping[float, float]
    grid: list[float]
    tolerance: float
    effective_row_count: float
    fixed: bool
    is_fine_search: bool
    get_roughness_factor: Callable[[float], float]
    compute_lower_bound: Callable[[float, float], float]

    def propose_candidates(self) -> list[float]:
        """Return the bandwidths to score next, or an empty list if the search has converged.

        They are the best bandwidth's unscored neighbours in the grid, and one bandwidth in each
        gap that may improve on the best score by more than the tolerance.
        """
        best = find_best_bandwidth(self.scores)
        roughness = compute_roughness(self.scores, self.grid)
        proposals: list[float] = []
        for gap_index, gap in enumerate(pairwise(self.grid)):
            if not all(bandwidth in self.scores for bandwidth in gap):
                if best in gap:
                    proposals += gap
            elif self._needs_bisection(*gap, best, roughness):
                midpoint = compute_geometric_midpoint(*gap, self.fixed)
                if midpoint is not None:
                    proposals.append(midpoint)
            elif not self.get_roughness_factor(gap[0]):
                proposals += self._propose_in_smooth_gap(gap_index, best)
        unscored = [
            bandwidth for bandwidth in dict.fromkeys(proposals) if bandwidth not in self.scores
        ]
        if self.get_roughness_factor(best) or len(unscored) < 2:
            return unscored
        # On a smooth curve, one more score often eliminates the other gaps.
        grid_points = [bandwidth for bandwidth in unscored if bandwidth in self.grid]
        return grid_points or [min(unscored, key=lambda bandwidth: abs(math.log(bandwidth / best)))]

    def _needs_bisection(
        self, lower: float, upper: float, best: float, roughness: Mapping[float, float]
    ) -> bool:
        """Return whether to score the midpoint of the gap from ``lower`` to ``upper``.

        A gap next to ``best`` needs it in a fine search, or if an end has an infinite score. Any
        gap needs it if its ``roughness`` allows a score that improves on the best by the tolerance.
        """
        min_score, max_score = sorted((self.scores[lower], self.scores[upper]))
        is_next_to_best = best in (lower, upper) and upper > _MIN_BISECTION_RATIO * lower
        # Next to an infinite score, the minimum may be the last bandwidth that can be fitted.
        if is_next_to_best and (self.is_fine_search or max_score == np.inf):
            return True
        threshold = self.scores[best] - self.tolerance
        max_decrease = self.get_roughness_factor(lower) * max(roughness[lower], roughness[upper])
        return min_score - max_decrease < threshold and (
            self.is_fine_search or self.compute_lower_bound(lower, upper) < threshold
        )

    def _propose_in_smooth_gap(self, gap_index: int, best: float) -> list[float]:
        """Return the interpolated minimum of a gap, if it may improve on the ``best`` score.

        If the gap is next to ``best`` and lacks a third score for a parabola, return the grid
        points around it.
        """
        lower, upper = self.grid[gap_index : gap_index + 2]
        min_score, max_score = sorted((self.scores[lower], self.scores[upper]))
        if not max_score < np.inf:
            return []
        threshold = self.scores[best] - self.tolerance
        is_next_to_best = best in (lower, upper)
        if not is_next_to_best:
            # An outlying score nearby distorts the parabolas, but not the lower bound.
            max_decrease = min_score - self.compute_lower_bound(lower, upper)
            if min_score - _LOWER_BOUND_SAFETY_FACTOR * max_decrease > threshold:
                return []
        surrounding = self.grid[max(gap_index - 1, 0) : gap_index + 3]
        outer_bandwidths = [
            bandwidth
            for bandwidth in surrounding
            if bandwidth not in (lower, upper) and self.scores.get(bandwidth, np.inf) < np.inf
        ]
        if not outer_bandwidths:
            return surrounding if is_next_to_best else []
        minimum = self._interpolate_minimum(lower, upper, outer_bandwidths, threshold)
        if minimum is None:
            return []
        return [minimum if self.fixed else min(max(round(minimum), lower + 1), upper - 1)]

    def _interpolate_minimum(
        self, lower: float, upper: float, outer_bandwidths: Sequence[float], threshold: float
    ) -> float | None:
        """Return the vertex of the deepest plausible parabola through the ends of a gap.

        Each of the one or two ``outer_bandwidths`` gives an estimate of the curvature. Returns None
        if the parabola does not fall below ``threshold`` inside the gap.
        """
        width = math.log(upper / lower)
        if width < _MIN_INTERPOLATION_WIDTH:
            return None
        # At position t, from 0 to 1: score = lower_score + slope * t + curvature * t * (t - 1).
        lower_score = self.scores[lower]
        slope = self.scores[upper] - lower_score
        curvatures = []
        for bandwidth in outer_bandwidths:
            position = math.log(bandwidth / lower) / width
            deviation = self.scores[bandwidth] - lower_score - slope * position
            curvatures.append(deviation / (position * (position - 1)))
        curvature = self._compute_max_curvature(curvatures, width)
        if curvature <= 0:
            return None
        vertex = min(max(0.5 - slope / (2 * curvature), 0), 1)
        if lower_score + slope * vertex + curvature * vertex * (vertex - 1) >= threshold:
            return None
        min_position, max_position = _VERTEX_LIMITS
        return lower * math.exp(width * min(max(vertex, min_position), max_position))

    def _compute_max_curvature(self, curvatures: Sequence[float], width: float) -> float:
        """Return the mean of one or two ``curvatures``, plus margins for their error and noise."""
        disagreement = curvatures[0] - curvatures[1] if len(curvatures) > 1 else curvatures[0]
        noise_scale = self.tolerance * _NOISE_CURVATURE / math.sqrt(self.effective_row_count)
        margin = abs(disagreement) / 2 + noise_scale * width**_NOISE_WIDTH_EXPONENT
        mean = np.mean(curvatures)
        return mean + margin + _MIN_RELATIVE_CURVATURE_ERROR * abs(mean)
