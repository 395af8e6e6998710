"""A sparse filter that turns autocorrelated errors into nearly independent contrasts.

Each row's contrast is its error of ordinary kriging from its nearest earlier rows, over that
error's standard deviation (Vecchia's method). The kriging weights sum to 1, so the filter removes a
smooth level even where the covariance model misses it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import nnls
from scipy.sparse import csr_array

from ..engine import Array
from ..engine.runtime import execution
from .conditioning import find_conditioning_rows

# Of the exponential covariances, in median distances from a row to its conditioning rows. Those
# distances are all that the filter sees, and over them the longest is a linear variogram.
_RANGE_FACTORS = (0.5, 2.0, 20.0)
_MAX_PAIR_COUNT = 30_000  # estimates a semivariance to about 1%
_REWEIGHTING_COUNT = 4
# A squared difference over its expectation is capped here, so that no outlier decides the
# variogram. A normal difference exceeds it with the probability 0.0005.
_MAX_SQUARED_Z = 12.0
# The least nugget, as a fraction of the median semivariance. It bounds the weight of a contrast
# between rows that nearly coincide.
_MIN_NUGGET_FRACTION = 0.02
# Added to the groups' variances, as a fraction of the median semivariance. A fit absorbs part of
# few groups' effects, and too small a variance gives false positives, while too large a one only
# costs a little power. Empirical.
_ADDED_GROUP_FRACTION = 0.2
_ROWS_PER_BATCH = 1000  # keeps a batch's covariance matrices in the cache


@dataclass(frozen=True, eq=False)
class NoiseCovarianceModel:
    """The components of the errors' covariance, whose variances `fit_variances` estimates.

    They are two nuggets, one in inverse proportion to the weights and one constant; an effect of
    each grouping; an effect of the site; and exponential fields. In a dated layer the last two are
    each permanent, decaying in time, and specific to a date.

    Attributes
    ----------
    points : array (axes, rows)
    times : array (rows,) or None
        In the unit of the coordinates.
    weights : array (rows,)
        Positive.
    groupings : sequence of int arrays (rows,)
        Each gives the rows that may share an error, such as those of one town.
    """

    points: Array
    times: Array | None
    weights: Array
    groupings: Sequence[Array]

    @cached_property
    def _neighbors(self) -> Array:
        return find_conditioning_rows(self.points, self.times)

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """A systematic sample of the pairs of a row and one of its conditioning rows."""
        stride = 1 + self._neighbors.size // _MAX_PAIR_COUNT
        neighbors = self._neighbors[::stride]
        rows, columns = np.nonzero(neighbors >= 0)
        return stride * rows, neighbors[rows, columns]

    @cached_property
    def _typical_lags(self) -> tuple[float, float]:
        """The median positive distance and time difference of the pairs."""
        distance, duration = (
            float(np.median(lags[lags > 0])) if lags.any() else 1.0
            for lags in self._compute_lags(*self._pairs)
        )
        return distance, duration

    def fit_variances(self, residuals: Array) -> Array:
        """Fit each component's variance to the pairs' squared differences of ``residuals``.

        Iteratively reweighted non-negative least squares maximises the pairwise likelihood.
        """
        first, second = self._pairs
        squares = (residuals[first] - residuals[second]) ** 2 / 2
        nuggets = (1 / self.weights[first] + 1 / self.weights[second]) / 2
        correlations = self._iter_correlations(first, second)
        semivariances = np.array([nuggets, np.ones(len(first)), *(1 - c for c in correlations)])
        expected = nuggets * (np.mean(squares / nuggets) or 1.0)
        for _ in range(_REWEIGHTING_COUNT):
            ratios = np.minimum(squares / expected, _MAX_SQUARED_Z)
            variances = nnls((semivariances / expected).T, ratios)[0]
            min_nugget = _MIN_NUGGET_FRACTION * np.median(expected)
            variances[1] = max(variances[1], min_nugget - variances[0] * np.median(nuggets))
            expected = variances @ semivariances
        if self.groupings:
            added_variance = _ADDED_GROUP_FRACTION * np.median(expected) / len(self.groupings)
            variances[2 : 2 + len(self.groupings)] += added_variance
        return variances

    def build_filter(self, variances: Array) -> csr_array:
        """Return the filter (rows, rows) for the components' ``variances``.

        The first row in the order has no contrast, and so holds zeros.
        """
        row_count = len(self.weights)
        rows = np.arange(row_count)[:, None]
        is_padding = np.hstack([np.zeros_like(rows, bool), self._neighbors < 0])
        members = np.where(is_padding, rows, np.hstack([rows, self._neighbors]))

        def solve_batch(start: int) -> Array:
            batch = slice(start, start + _ROWS_PER_BATCH)
            return self._solve_contrasts(members[batch], is_padding[batch], variances)

        values = np.vstack(
            execution.parallel_map(solve_batch, range(0, row_count, _ROWS_PER_BATCH))
        )
        offsets = members.shape[1] * np.arange(row_count + 1)
        matrix = csr_array((values.ravel(), members.ravel(), offsets), (row_count, row_count))
        matrix.eliminate_zeros()
        return matrix

    def _solve_contrasts(self, members: Array, is_padding: Array, variances: Array) -> Array:
        """Return the coefficients of the contrasts of ``members`` (rows, 1 + neighbours).

        With an unknown mean, the precision of a set is P - P11ᵀP / 1ᵀP1, where P inverts its
        covariance. The contrast is that matrix's first row, over the root of its first entry.
        """
        size = members.shape[1]
        first, second = np.triu_indices(size, 1)
        correlations = self._iter_correlations(members[:, first], members[:, second])
        upper = np.zeros((len(members), len(first)))
        for variance, correlation in zip(variances[2:], correlations, strict=True):
            if variance:
                upper += variance * correlation
        upper[is_padding[:, first] | is_padding[:, second]] = 0
        covariances = np.empty((len(members), size, size))
        covariances[:, first, second] = covariances[:, second, first] = upper
        diagonal = np.arange(size)
        covariances[:, diagonal, diagonal] = (
            variances[0] / self.weights[members] + variances[1:].sum()
        )
        right_sides = np.stack(np.broadcast_arrays(diagonal == 0, ~is_padding), axis=-1)
        first_rows, totals = np.moveaxis(
            np.linalg.solve(covariances, right_sides.astype(float)), -1, 0
        )
        precisions = first_rows - totals * totals[:, :1] / totals.sum(axis=1, keepdims=True)
        has_contrast = ~is_padding[:, 1:].all(axis=1, keepdims=True)
        return np.where(has_contrast, precisions, 0) / np.sqrt(
            np.where(has_contrast, precisions[:, :1], 1)
        )

    def _compute_lags(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Return the distances and the time differences between the rows of two index arrays."""
        distances = np.sqrt(sum((axis[first] - axis[second]) ** 2 for axis in self.points))
        if self.times is None:
            return distances, np.zeros(1)
        return distances, np.abs(self.times[first] - self.times[second])

    def _iter_correlations(self, first: Array, second: Array) -> Iterator[Array]:
        """Yield the correlations between the rows of two index arrays, but for the nuggets."""
        for group_of_row in self.groupings:
            yield group_of_row[first] == group_of_row[second]
        distances, durations = self._compute_lags(first, second)
        typical_distance, typical_duration = self._typical_lags
        spatial = [np.exp(distances / (-factor * typical_distance)) for factor in _RANGE_FACTORS]
        spatial.append(distances == 0)
        yield from spatial
        if self.times is not None:
            for temporal in (np.exp(-durations / typical_duration), durations == 0):
                yield from (temporal * correlation for correlation in spatial)
