"""First-order bounds on the difference between a window's fit and that of exact arithmetic.

An estimate is ``fitted_mean + direction · slopes``. With C the covariance of the predictors, an
error e in the normal equations changes it by ``gain · e``, where ``gain = C⁻¹ direction``. The
errors come from rounding, from the rows past a kernel's cutoff, and from the aliased columns.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from .. import Array
from .least_squares import SOLUTION_TOLERANCE, SUM_ROUNDING, WeightedLeastSquares, dot_columns

# The slope of an aliased column is undetermined. It is taken to be at most this multiple of the
# slope that explains all residuals of the layer across the column's range.
_ALIASED_SLOPE_FACTOR = 1e3


@dataclass(frozen=True, eq=False)
class LayerSummary:
    """The global second moments and ranges, which bound the effect of the rows a window omits.

    Attributes
    ----------
    factor : (rank, variables, windows or 1) array
        A square root of the second moments of the variables: 1, the predictors and the response.
        The norm of ``factor`` times a vector is the root mean square of that linear combination.
    ranges : (predictors,) array
        Each predictor's maximum minus its minimum.
    response_std : float
    total_weight : float
        The sum of the rows' weights.
    """

    factor: Array
    ranges: Array
    response_std: float
    total_weight: float

    @property
    def scales(self) -> Array:
        """The typical magnitudes of the intercept, each slope and a fitted value, in that order."""
        widths = np.where(self.ranges > 0, self.ranges, 1)
        return self.response_std / np.concatenate([[1], widths, [1]])

    @classmethod
    def from_values(cls, values: Array, weights: Array) -> Self:
        """Summarise ``values`` (predictors + 1, rows), whose last variable is the response."""
        total_weight = float(weights.sum())
        mean = values @ weights / total_weight
        centered = values - mean[:, None]
        covariance = centered * weights @ centered.T / total_weight
        std = np.sqrt(covariance.diagonal())
        scale = np.where(std > 0, std, 1)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / scale / scale[:, None])
        factor = np.zeros((len(values) + 1, len(values) + 1))
        factor[0] = np.append(1, mean)
        factor[1:, 1:] = np.sqrt(np.abs(eigenvalues))[:, None] * eigenvectors.T * std
        return cls(factor[..., None], np.ptp(values[:-1], axis=1), float(std[-1]), total_weight)


class ErrorBounds:
    """The accuracy of each window's fit ``fitted_mean + (x - solver.mean) · slopes``.

    Parameters
    ----------
    solver : WeightedLeastSquares
    fitted_mean : (windows,) array
    slopes : (predictors, windows) array
    layer : LayerSummary
    cutoff_weight : float
        The largest kernel weight of a row that a window omits.
    score : (predictors, windows) array, optional
        The residual of an iterative fit's normal equations. Without it, the response is the last
        variable of ``solver.moments``.
    """

    def __init__(
        self,
        solver: WeightedLeastSquares,
        fitted_mean: Array,
        slopes: Array,
        layer: LayerSummary,
        cutoff_weight: float,
        score: Array | None = None,
    ) -> None:
        self._solver = solver
        self._layer = layer
        magnitudes = solver.compute_magnitudes()
        self._magnitudes = magnitudes[: solver.predictor_count]
        if score is None:
            response_magnitude = magnitudes[-1]
            score = solver.compute_score(slopes)
            self._remaining_step = None
        else:
            response_magnitude = np.full(len(fitted_mean), layer.response_std)
            self._remaining_step = solver.solve_normal_equations(score)
        self._rounding_error = SUM_ROUNDING * (
            response_magnitude + dot_columns(np.abs(slopes), self._magnitudes)
        )

        self._centered_factor = layer.factor[:, 1:-1] - layer.factor[:, :1] * solver.mean
        residuals = layer.factor[:, -1] - layer.factor[:, 0] * fitted_mean
        residuals -= np.einsum("qjm,jm->qm", self._centered_factor, slopes)
        residual_rms = np.sqrt(dot_columns(residuals, residuals))
        self._has_cutoff = cutoff_weight > 0
        omitted_fraction = cutoff_weight * layer.total_weight / solver.moments.weight_sum
        self._truncation_error = omitted_fraction * residual_rms

        self._deficient_windows = np.flatnonzero(~solver.is_retained.all(axis=0))
        if len(self._deficient_windows):
            self._bound_aliased_slopes(score, residual_rms)

    def _bound_aliased_slopes(self, score: Array, residual_rms: Array) -> None:
        """Store a bound on the slope that each dropped column would have in exact arithmetic.

        It is the larger of the `_ALIASED_SLOPE_FACTOR` bound, and twice the slope implied by the
        part of the column's score that exceeds its rounding error.
        """
        windows = self._deficient_windows
        self._null_vectors, pivots = self._solver.compute_null_vectors()
        self._null_magnitudes = np.einsum(
            "jum,jm->um", np.abs(self._null_vectors), self._magnitudes[:, windows]
        )
        scores = np.abs(np.einsum("jum,jm->um", self._null_vectors, score[:, windows]))
        scores -= self._rounding_error[windows] * self._null_magnitudes
        pivots = np.maximum(pivots, SUM_ROUNDING * self._null_magnitudes**2)
        prior_bounds = _ALIASED_SLOPE_FACTOR * residual_rms[windows] / self._layer.ranges[:, None]
        self._aliased_slopes = np.fmax(np.nan_to_num(prior_bounds, posinf=0), 2 * scores / pivots)

    def _compute_bounds(self, direction: Array) -> tuple[Array, Array]:
        """Bound the errors of ``direction · slopes`` from the solver and from kernel truncation."""
        gain = self._solver.solve_normal_equations(direction)
        amplification = dot_columns(np.abs(gain), self._magnitudes)
        solver_bound = amplification * self._rounding_error
        if self._remaining_step is not None:
            solver_bound += np.abs(dot_columns(direction, self._remaining_step))
        windows = self._deficient_windows
        if len(windows):
            loadings = np.abs(np.einsum("jum,jm->um", self._null_vectors, direction[:, windows]))
            loadings += SUM_ROUNDING * amplification[windows] * self._null_magnitudes
            solver_bound[windows] += dot_columns(loadings, self._aliased_slopes)
        if not self._has_cutoff:
            return solver_bound, np.zeros(len(solver_bound))
        # The Cauchy-Schwarz inequality over the omitted rows.
        influences = np.einsum("qjm,jm->qm", self._centered_factor, gain)
        return solver_bound, np.sqrt(dot_columns(influences, influences)) * self._truncation_error

    def check_estimates(
        self, estimates: Array, directions: Iterable[Array], scales: Array
    ) -> dict[str, Array]:
        """Mask the estimates whose relative error could exceed `SOLUTION_TOLERANCE`.

        Parameters
        ----------
        estimates : (estimates, windows) array
        directions : iterable of (predictors, windows) arrays
            Each estimate's gradient with respect to the slopes.
        scales : (estimates,) array
            The error is relative to the larger of an estimate and its scale.

        Returns
        -------
        dict
            ``"estimates"``, with NaN where the solver's error could exceed the tolerance, and
            ``"is_suspect"``, true where the solver's and the truncation's errors together could.
        """
        masked_estimates = estimates.copy()
        is_suspect = np.empty(estimates.shape, bool)
        max_errors = SOLUTION_TOLERANCE * np.maximum(np.abs(estimates), scales[:, None])
        for index, direction in enumerate(directions):
            solver_bound, truncation_bound = self._compute_bounds(direction)
            masked_estimates[index, solver_bound > max_errors[index]] = np.nan
            is_suspect[index] = solver_bound + truncation_bound > max_errors[index]
        return {"estimates": masked_estimates, "is_suspect": is_suspect}
