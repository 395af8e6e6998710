"""The normal-score transform of one variable, as a piecewise linear function with an inverse."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from ..engine import Array

# Both are in normal scores. The function is extended beyond the data by the first, at the mean
# slope of its outermost part, whose width is the second. One segment's slope would be too noisy.
_EXTRAPOLATION_RANGE = 4.0
_SLOPE_RANGE = 1.0


@dataclass(frozen=True, eq=False)
class NormalScoreTable:
    """The knots of the transform: strictly ascending ``values`` and their ``scores``."""

    values: Array
    scores: Array

    @classmethod
    def from_column(cls, column: Array, weights: Array, is_censored: Array) -> Self:
        """Give each distinct value the normal quantile of its weighted midrank.

        The arrays are (rows,), and NaN is ignored. Where ``is_censored``, ``column`` holds an upper
        limit, and the ranks follow the Kaplan-Meier estimate for left-censored data.
        """
        is_used = ~np.isnan(column) & (weights > 0)
        values, indices = np.unique(column[is_used], return_inverse=True)
        observed_weights = np.bincount(indices, (weights * ~is_censored)[is_used])
        fractions_below = 1 - observed_weights / np.bincount(indices, weights[is_used]).cumsum()
        cumulative = np.append(np.cumprod(fractions_below[:0:-1])[::-1], 1)
        is_knot = observed_weights > 0
        is_knot[0] = True
        probabilities = (cumulative * (1 + fractions_below) / 2)[is_knot]
        epsilon = np.finfo(float).eps  # a negligible weight must not give an infinite score
        scores = ndtri(np.clip(probabilities, epsilon, 1 - epsilon))
        return cls(*_extend_tails(values[is_knot], scores))

    def transform(self, column: Array) -> Array:
        """Return the normal scores of ``column``. They are constant beyond the outer knots."""
        return np.interp(column, self.values, self.scores)

    def inverse_transform(self, scores: Array) -> Array:
        """Return the values that have these normal ``scores``."""
        return np.interp(scores, self.scores, self.values)


def _extend_tails(values: Array, scores: Array) -> tuple[Array, Array]:
    """Add a knot beyond each end. A variable without negative values gets no negative knot."""
    directions = np.array([-1, 1])
    end_values = values[[0, -1]]
    end_scores = scores[[0, -1]]
    inner_values = np.interp(end_scores - directions * _SLOPE_RANGE, scores, values)
    lower, upper = end_values + (end_values - inner_values) * _EXTRAPOLATION_RANGE / _SLOPE_RANGE
    if values[0] >= 0:
        lower = max(lower, 0)
    lower_score, upper_score = end_scores + directions * _EXTRAPOLATION_RANGE
    start = 0 if lower < values[0] else 1
    return np.r_[lower, values, upper][start:], np.r_[lower_score, scores, upper_score][start:]
