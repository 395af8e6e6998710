"""MGWR's fitted surfaces, their evaluation at query points, and their linear operator."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...bandwidth.selection import BandwidthSelection
from ...engine import Array
from ...engine.neighborhoods.windows import Windows
from ...spatial.weighting import KernelWeighting
from .backfitting import BackfittingSolver, TermSmoother
from .data import RegressionData
from .families import WorkingGaussian
from .hat_matrix import HatMatrixEstimates, HatMatrixEstimator
from .linear_operator import ClusteredErrors, LocalErrorSummary, Variances
from .multiscale_search import find_identified_slopes, has_local_variance
from .problem import RegressionProblem
from .sandwich import summarize_window_errors

# Stands for a weight of zero, so that the row stays active and gets coefficients.
_MIN_WEIGHT = 1e-20


@dataclass(frozen=True, eq=False)
class Standardization:
    """The means and standard deviations of the predictors (slopes,) and of the response.

    The means are those of `RegressionData`, so they have its origins subtracted.
    """

    predictor_means: Array
    predictor_scales: Array
    response_mean: float
    response_scale: float

    @classmethod
    def from_problem(cls, problem: RegressionProblem) -> Self:
        """Compute the means and standard deviations, weighted by ``sample_weight`` alone.

        Binomial trials and working weights do not count. A `WorkingGaussian` response is not
        scaled: only its origin is restored.
        """
        data = problem.data
        weights = data.user_weights
        if weights is None:
            weights = np.ones(len(data))  # without weights, np.average fails on zero predictors
        means = np.average(data.predictors, 1, weights)
        scales = np.sqrt(np.average((data.predictors - means[:, None]) ** 2, 1, weights))
        if isinstance(problem.family, WorkingGaussian):
            return cls(means, scales, -data.spec.response_origin, 1.0)
        mean = float(np.average(data.response, weights=weights))
        scale = float(np.sqrt(np.average((data.response - mean) ** 2, weights=weights)))
        return cls(means, scales, mean, scale)

    @property
    def term_scales(self) -> Array:
        """The predictors' scales after a 1 for the intercept, of shape (terms, 1)."""
        return np.append(1, self.predictor_scales)[:, None]

    def standardize_predictors(self, predictors: Array) -> Array:
        return (predictors - self.predictor_means[:, None]) / self.predictor_scales[:, None]

    def restore_response(self, standardized: Array) -> Array:
        """Undo the standardisation. The result still has the response's origin subtracted."""
        return standardized * self.response_scale + self.response_mean

    def build_weighted_system(self, data: RegressionData) -> tuple[Array, Array]:
        """Return the design matrix (terms, rows) and the response (1, rows) of the backfitting.

        Both are standardised, and each row is multiplied by the square root of its weight.
        """
        sqrt_weights = np.sqrt(np.maximum(data.case_weights, _MIN_WEIGHT))
        design = np.vstack(
            [sqrt_weights, self.standardize_predictors(data.predictors) * sqrt_weights]
        )
        response = (data.response - self.response_mean) / self.response_scale * sqrt_weights
        return design, response[None]


@dataclass(frozen=True, eq=False)
class BackfittingSolution:
    """The solution of the system that `Standardization.build_weighted_system` returns.

    Attributes
    ----------
    weighting : KernelWeighting
        With the selected time scale.
    selection : BandwidthSelection
    standardization : Standardization
    response : array of shape (1, rows)
    solver : BackfittingSolver
        Its design matrix, like ``response``, is zero in the rows that have too few neighbours.
    coefficients : array of shape (terms, 1, rows)
        Standardised, and without NaN.
    has_converged : bool
    """

    weighting: KernelWeighting
    selection: BandwidthSelection
    standardization: Standardization
    response: Array
    solver: BackfittingSolver
    coefficients: Array
    has_converged: bool

    @property
    def sqrt_weights(self) -> Array:
        """The intercept's column of the design matrix."""
        return self.solver.design_matrix[0]

    @property
    def is_active(self) -> Array:
        """Whether each row has enough neighbours to take part in the fit."""
        return self.sqrt_weights > 0

    def build_query_smoothers(self, windows: Windows) -> list[TermSmoother]:
        """Return each term's smoother, at its own bandwidth, for the query points of ``windows``.

        ``windows`` must have the smallest bandwidth. A smoother is inactive where
        `find_identified_slopes` is False.
        """
        has_slope = find_identified_slopes(self.weighting, windows, self.solver.design_matrix)
        return [
            TermSmoother(
                smoother.predictor, smoother.windows.with_query_points(windows.query_points), mask
            )
            for smoother, mask in zip(self.solver.smoothers, has_slope, strict=True)
        ]

    def compute_identification_masks(
        self, smoothers: list[TermSmoother], query_predictors: Array
    ) -> tuple[Array, Array]:
        """Return masks of the identified coefficients and of the identified predictions.

        Their shapes are (terms, query points) and (query points,). Where a predictor is constant in
        its window, its slope is unidentified, and the prediction is identified only if
        ``query_predictors`` (standardised; slopes, query points) equals that constant.
        """
        has_coefficient = np.ones((len(smoothers), query_predictors.shape[1]), bool)
        has_prediction = np.ones(query_predictors.shape[1], bool)
        for term, values in enumerate(query_predictors, 1):
            smoother = smoothers[term]
            varies = has_local_variance(smoother.windows, smoother.predictor, self.sqrt_weights)
            has_coefficient[term] = varies
            if not varies.all():
                # The slope of 1 on a constant predictor is the reciprocal of that constant.
                reciprocal = replace(smoother, is_active=True)(self.sqrt_weights[None])[0]
                has_prediction &= varies | np.isclose(values * reciprocal, 1)
        return has_coefficient, has_prediction


@dataclass(frozen=True, eq=False)
class MultiscaleOperator:
    """The `LinearOperator` of MGWR, in the data's units.

    Attributes
    ----------
    windows : Windows
        The narrowest ones, which give the local error variance.
    predictors : array of shape (slopes, rows)
    term_scales : array of shape (terms, 1)
    hat_matrix : HatMatrixEstimator
    unit_estimates : HatMatrixEstimates
        The result of its `estimate_unit_variances`.
    has_coefficient : boolean array of shape (terms, query points)
    """

    windows: Windows
    predictors: Array
    term_scales: Array
    hat_matrix: HatMatrixEstimator
    unit_estimates: HatMatrixEstimates
    has_coefficient: Array

    ridge_bias = 0.0

    @property
    def unit_variances(self) -> Variances:
        return self._restore_units(self.unit_estimates.variances)

    def compute_sandwich_variances(self, errors: ClusteredErrors) -> Variances:
        responses = self.unit_estimates.impulse_responses
        return self._restore_units(self.hat_matrix.estimate_sandwich_variances(errors, responses))

    def summarize_errors(self, errors: ClusteredErrors) -> LocalErrorSummary:
        """Return the degrees of freedom by term, and the local error variance.

        Each term uses the windows of its own bandwidth, and the variance those of the smallest.
        """
        no_predictors = self.predictors[:0]
        predictors_by_term = [no_predictors, *self.predictors[:, None]]
        degrees_of_freedom = [
            summarize_window_errors(smoother.windows, predictor, errors).degrees_of_freedom[-1]
            for smoother, predictor in zip(
                self.hat_matrix.smoothers, predictors_by_term, strict=True
            )
        ]
        error_variance = summarize_window_errors(self.windows, no_predictors, errors).error_variance
        return LocalErrorSummary(np.array(degrees_of_freedom), error_variance)

    def _restore_units(self, variances: Variances) -> Variances:
        """Divide the coefficient variances by ``term_scales**2``, and mask unidentified ones.

        They become NaN where ``has_coefficient`` is False. The response's scale needs no
        correction, since the errors are in its units.
        """
        coefficients = variances.coefficients / self.term_scales**2
        return variances._replace(coefficients=np.where(self.has_coefficient, coefficients, np.nan))
