"""Weighted least squares from each window's moments, for designs of any rank."""

from typing import NamedTuple

import numpy as np

from .. import Array
from ..runtime.compiler import jit_cached
from ..summation.moments import Moments

# A column is aliased when it would raise a variance inflation factor above the reciprocal of this.
ALIASING_TOLERANCE = 1e-10
# The largest relative error of a coefficient, prediction or standard error that is returned.
SOLUTION_TOLERANCE = 1e-3
# The error of a weighted sum of products relative to its terms: about four machine epsilons.
SUM_ROUNDING = 1e-15
_EPSILON = float(np.finfo(float).eps)
# A predictor is constant if its standard deviation is below this fraction of its mean, that is, if
# it varies only in the last two of its 16 digits.
_CONSTANT_TOLERANCE = 1e-14
# A standardised coefficient of a linear dependency below this is rounding error. It is about
# machine epsilon over ALIASING_TOLERANCE.
_NULL_SPACE_TOLERANCE = 1e-6
# Matrices swept at once. Empirical: it trades loop overhead against the cache size of a block.
_LANE_COUNT = 64


class WeightedLeastSquares:
    """The factorised normal equations of each window.

    An aliased column is dropped. The fit remains valid, but the slopes of the columns in that
    linear dependency are arbitrary: `is_estimable` tells which results are identified.

    Parameters
    ----------
    moments : Moments
        Of the predictors, followed by any responses.
    predictor_count : int
    origin : (variables,) array, optional
        The values that were subtracted from the variables before they were summed.
    has_intercept : bool
    ridge : (windows,) array, optional
        The fraction of each predictor's variance that is added to the diagonal.

    Attributes
    ----------
    mean, variance : (predictors, windows) array
        Without an intercept, zero and the mean square.
    is_retained : (predictors, windows) bool array
        False for the dropped columns.
    inverse : (predictors, predictors, windows) array
        A generalised inverse of the predictors' covariance, which is zero for dropped columns.
    """

    def __init__(
        self,
        moments: Moments,
        predictor_count: int,
        origin: Array | None = None,
        has_intercept: bool = True,
        ridge: Array | None = None,
    ) -> None:
        self.moments = moments
        self.predictor_count = predictor_count
        self.has_intercept = has_intercept
        if origin is None:
            origin = np.zeros(predictor_count)
        self.origin = origin[:predictor_count, None]
        self._all_means, self._products = _compute_centered_products(moments, has_intercept)
        self.mean = self._all_means[:predictor_count]
        self.variance = np.einsum("iim->im", self._products)[:predictor_count]
        min_pivots = (
            ALIASING_TOLERANCE * self.variance
            + (_CONSTANT_TOLERANCE * (self.mean + self.origin)) ** 2
        )
        swept = self._predictor_products.copy()
        if ridge is not None:
            diagonal = range(predictor_count)
            swept[diagonal, diagonal] += ridge * self.variance
        self.is_retained = np.empty(min_pivots.shape, bool)
        apply_sweep_operator(swept, min_pivots, self.is_retained)
        self.inverse = -swept
        self._deficient_windows = np.flatnonzero(~self.is_retained.all(axis=0))
        if len(self._deficient_windows):
            self._store_null_space(swept[..., self._deficient_windows])

    @property
    def _predictor_products(self) -> Array:
        return self._products[: self.predictor_count, : self.predictor_count]

    def _store_null_space(self, swept: Array) -> None:
        """Store the rank-deficient windows' null space, and zero their dropped columns' inverse.

        ``_null_basis[:, j]`` is the linear dependency for which column j was dropped, or zero.
        """
        is_retained = self.is_retained[:, self._deficient_windows]
        std = np.sqrt(self.variance[:, self._deficient_windows])
        self.inverse[..., self._deficient_windows] = -swept * (is_retained[:, None] & is_retained)
        is_nonzero = np.abs(swept) * std[:, None] > _NULL_SPACE_TOLERANCE * std
        identity = np.eye(self.predictor_count)[..., None]
        self._null_basis = (identity - swept * (is_retained[:, None] & is_nonzero)) * ~is_retained
        self._deficient_swept = swept
        self._deficient_std = std

    def compute_null_vectors(self) -> tuple[Array, Array]:
        """Compute each dropped column's residual from its regression on the retained columns.

        At least one window must be rank-deficient. Both results are zero for retained columns.

        Returns
        -------
        vectors : (predictors, predictors, rank-deficient windows) array
            ``vectors[:, j]`` holds the coefficients of column j's residual.
        pivots : (predictors, rank-deficient windows) array
            The variances of those residuals.
        """
        is_retained = self.is_retained[:, self._deficient_windows]
        identity = np.eye(self.predictor_count)[..., None]
        vectors = (identity - self._deficient_swept * is_retained[:, None]) * ~is_retained
        pivots = np.einsum("iim->im", self._deficient_swept) * ~is_retained
        return vectors, pivots

    def compute_magnitudes(self) -> Array:
        """Compute `Moments.compute_magnitudes`, including the means if there is no intercept."""
        magnitudes = self.moments.compute_magnitudes()
        return magnitudes if self.has_intercept else np.hypot(magnitudes, self.moments.mean)

    def compute_score(self, slopes: Array) -> Array:
        """Compute each predictor's covariance with the last variable's residual from ``slopes``."""
        explained = _multiply_matrices_by_vectors(self._predictor_products, slopes)
        return self._products[-1, : self.predictor_count] - explained

    def solve_normal_equations(self, right_hand_side: Array) -> Array:
        """Multiply `inverse` by ``right_hand_side`` (predictors, windows)."""
        return _multiply_matrices_by_vectors(self.inverse, right_hand_side)

    def regress_variable(self, variable: int = -1) -> tuple[Array, Array]:
        """Return a variable's fit at `mean` (windows,), and its slopes (predictors, windows)."""
        slopes = self.solve_normal_equations(self._products[variable, : self.predictor_count])
        return self._all_means[variable], slopes

    def shrink_slopes(self, slopes: Array) -> Array:
        """Convert unpenalised ``slopes`` (predictors, windows) to the ridge estimates."""
        covariances = _multiply_matrices_by_vectors(self._predictor_products, slopes)
        return self.solve_normal_equations(covariances)

    def is_estimable(self, direction: Array) -> Array:
        """Return whether ``direction · slopes`` is identified in each window.

        It is if ``direction`` (predictors, windows) is orthogonal to the null space.
        """
        is_estimable = np.ones(self.mean.shape[1], bool)
        windows = self._deficient_windows
        if len(windows):
            terms = self._null_basis * direction[:, None, windows]
            tolerance = _NULL_SPACE_TOLERANCE * (np.abs(terms).sum(axis=0) + self._deficient_std)
            is_estimable[windows] = (np.abs(terms.sum(axis=0)) <= tolerance).all(axis=0)
        return is_estimable

    def find_estimable_slopes(self) -> Array:
        """Return a mask (predictors, windows) of the slopes that are in no linear dependency."""
        is_estimable = np.ones(self.mean.shape, bool)
        if len(self._deficient_windows):
            is_estimable[:, self._deficient_windows] = ~self._null_basis.any(axis=1)
        return is_estimable

    def compute_leverage(self, point: Array) -> Array:
        """Compute the hat value of a row of weight 1 at ``point`` (predictors, windows)."""
        deviation = point - self.mean
        squared_distance = dot_columns(deviation, self.solve_normal_equations(deviation))
        intercept_term = 1 if self.has_intercept else 0
        return (intercept_term + squared_distance) / self.moments.weight_sum

    @property
    def sandwich_bread(self) -> SandwichBread:
        """The part of this fit that a sandwich covariance needs."""
        return SandwichBread(self.inverse, self.mean, self.moments.weight_sum, self.has_intercept)


def _compute_centered_products(moments: Moments, has_intercept: bool) -> tuple[Array, Array]:
    """Return the centre of the regression, and the mean products about it.

    The centre is the mean with an intercept, and zero without one.
    """
    mean = moments.mean
    if has_intercept:
        return mean, moments.covariance
    return np.zeros_like(mean), moments.covariance + mean[:, None] * mean


class SandwichBread(NamedTuple):
    """The outer factor of a sandwich covariance, with attributes as in `WeightedLeastSquares`.

    The methods take the inner factor as ``meat``: the predictors' moments under squared kernel
    weights, which may include each row's error variance. A variance is NaN where its rounding
    error could exceed `SOLUTION_TOLERANCE`, as when only rows of negligible weight identify it.
    """

    inverse: Array
    mean: Array
    weight_sum: Array
    has_intercept: bool

    def compute_variances(self, meat: Moments, origin: Array, points: Array) -> dict[str, Array]:
        """Compute the variances of the coefficients and of the fitted values.

        Parameters
        ----------
        meat : Moments
        origin : (predictors,) array
            As in `WeightedLeastSquares`.
        points : (predictors, windows) array
            The predictors of the fitted values, minus ``origin``.

        Returns
        -------
        dict
            ``"variance"`` (coefficients, windows), with any intercept first, and
            ``"linear_variance"`` (windows,).
        """
        variances = self._compute_linear_variances(meat, self.inverse, 0)
        if self.has_intercept:
            direction = -(self.mean + origin[:, None])
            variances = np.vstack([self.compute_prediction_variance(meat, direction), variances])
        return {
            "variance": variances,
            "linear_variance": self.compute_prediction_variance(meat, points - self.mean),
        }

    def compute_prediction_variance(self, meat: Moments, direction: Array) -> Array:
        """Compute the variance (windows,) of the fitted value at ``mean + direction``."""
        gain = _multiply_matrices_by_vectors(self.inverse, direction)
        return self._compute_linear_variances(meat, gain[None], 1 if self.has_intercept else 0)[0]

    def _compute_linear_variances(self, meat: Moments, gains: Array, constant: int) -> Array:
        """Compute the variances of weighted means of ``(constant + gain · (x - mean)) × y``.

        ``gains`` has the shape (estimates, predictors, windows).
        """
        predictor_count = len(self.mean)
        meat_mean = meat.mean[:predictor_count]
        meat_covariance = meat.covariance[:predictor_count, :predictor_count]
        mean_factors = constant + _multiply_matrices_by_vectors(gains, meat_mean - self.mean)
        products = np.einsum("kim,ijm->kjm", gains, meat_covariance)
        mean_squares = mean_factors**2 + np.einsum("kjm,kjm->km", products, gains)

        absolute_gains = np.abs(gains)
        magnitudes = meat.compute_magnitudes()[:predictor_count]
        term_magnitudes = _multiply_matrices_by_vectors(absolute_gains, magnitudes)
        mean_errors = _EPSILON * _multiply_matrices_by_vectors(absolute_gains, np.abs(meat_mean))
        errors = SUM_ROUNDING * term_magnitudes**2
        errors += mean_errors * (2 * np.abs(mean_factors) + mean_errors)
        is_accurate = errors <= SOLUTION_TOLERANCE * mean_squares
        return np.where(is_accurate, meat.weight_sum / self.weight_sum**2 * mean_squares, np.nan)


def dot_columns(left: Array, right: Array) -> Array:
    """Compute the dot product in each window of two arrays of shape (variables, windows)."""
    return np.einsum("im,im->m", left, right)


def _multiply_matrices_by_vectors(matrices: Array, vectors: Array) -> Array:
    return np.einsum("ijm,jm->im", matrices, vectors)


@jit_cached
def apply_sweep_operator(matrices: Array, min_pivots: Array, is_retained: Array) -> None:
    """Apply Goodnight's sweep operator in place to every column whose pivot is large enough.

    Parameters
    ----------
    matrices : (columns, columns, windows) array
        Symmetric matrices. On return, the retained columns' block is minus its inverse, and each
        dropped column holds its regression coefficients on the retained ones.
    min_pivots : (columns, windows) array
        A pivot must exceed its own entry, and each swept column's entry times its squared
        coefficient on that column. Below the latter it is that column's rounding error.
    is_retained : (columns, windows) bool array
        The output: whether each column was swept.

    Notes
    -----
    Only the lower triangle is updated, and then mirrored. After a small pivot, two separately
    rounded triangles would disagree in their leading digits.
    """
    column_count, _, window_count = matrices.shape
    reciprocal = np.empty(_LANE_COUNT)
    factor = np.empty(_LANE_COUNT)
    threshold = np.empty(_LANE_COUNT)
    for start in range(0, window_count, _LANE_COUNT):
        stop = min(start + _LANE_COUNT, window_count)
        lane_count = stop - start
        for k in range(column_count):
            # Test the pivot. A reciprocal of zero makes the update do nothing.
            pivot = matrices[k, k, start:stop]
            is_pivot_retained = is_retained[k, start:stop]
            for lane in range(lane_count):
                threshold[lane] = min_pivots[k, start + lane]
            for j in range(k):
                slope = matrices[k, j, start:stop]
                is_swept = is_retained[j, start:stop]
                min_pivot = min_pivots[j, start:stop]
                for lane in range(lane_count):
                    error = slope[lane] * slope[lane] * min_pivot[lane] if is_swept[lane] else 0.0
                    threshold[lane] = max(threshold[lane], error)
            for lane in range(lane_count):
                is_pivot_retained[lane] = pivot[lane] > threshold[lane]
                reciprocal[lane] = 1 / pivot[lane] if pivot[lane] > threshold[lane] else 0.0
            # Update the entries outside row and column k.
            for i in range(column_count):
                column = matrices[max(i, k), min(i, k), start:stop]
                for lane in range(lane_count):
                    factor[lane] = column[lane] * reciprocal[lane]
                for j in range(i + 1 if i != k else 0):
                    entry = matrices[i, j, start:stop]
                    row = matrices[max(j, k), min(j, k), start:stop]
                    for lane in range(lane_count if j != k else 0):
                        entry[lane] -= factor[lane] * row[lane]
            # Scale row and column k.
            for i in range(column_count):
                column = matrices[max(i, k), min(i, k), start:stop]
                for lane in range(lane_count):
                    if is_pivot_retained[lane]:
                        column[lane] = (
                            column[lane] * reciprocal[lane] if i != k else -reciprocal[lane]
                        )
        for i in range(column_count):
            for j in range(i):
                for window in range(start, stop):
                    matrices[j, i, window] = matrices[i, j, window]
