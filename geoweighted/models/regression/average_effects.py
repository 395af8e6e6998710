"""The mean of each term's local coefficients, and its standard error."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ...engine import Array
from .covariance import CovarianceEstimator, FitResiduals
from .inference import compute_p_values
from .linear_operator import ClusteredErrors, LocalErrorSummary, Variances
from .response_operator import AnchoredFit
from .sandwich import MIN_DEGREES_OF_FREEDOM

_NO_PREDICTIONS = np.full(1, np.nan)


class AverageEffects(NamedTuple):
    """The columns of ``average_effects_``, each of shape (terms,)."""

    mean: Array
    std_error: Array
    p_value: Array


@dataclass(frozen=True, eq=False)
class AverageOperator:
    """The `LinearOperator` of the mean coefficients, as those of a single query point.

    Attributes
    ----------
    matrix : array of shape (terms, rows)
        The map from the (working) response to the means.
    row_fractions : array of shape (terms, rows)
        Each row's part in each mean.
    weights : array of shape (rows,)
    ridge_bias : array of shape (terms, 1)
    """

    matrix: Array
    row_fractions: Array
    weights: Array
    ridge_bias: Array

    @classmethod
    def from_anchors(cls, fit: AnchoredFit, coefficients: Array, ridge_bias: Array | float) -> Self:
        """Average the operator of the anchors, each of which stands for the rows of its cell.

        ``coefficients`` (terms, rows) are NaN at the rows that a mean omits.
        """
        cells = fit.cells
        biases = np.where(np.isnan(coefficients), np.nan, ridge_bias)
        is_averaged = ~np.isnan(biases)
        row_fractions = is_averaged / is_averaged.sum(axis=1, keepdims=True)
        fractions = cells.build_sum_matrix(np.ones(len(fit.weights))) @ is_averaged.T
        fractions *= is_averaged[:, cells.anchor_rows].T
        fractions /= fractions.sum(axis=0)
        loadings = np.nan_to_num(fractions)[:, None] * fit.basis.build_reporting_matrix().T
        matrix = fit.operator.apply_transposed(loadings).T
        matrix[np.isnan(fractions[0])] = np.nan
        mean_bias = (row_fractions * np.nan_to_num(biases)).sum(axis=1, keepdims=True)
        return cls(matrix, row_fractions, fit.weights, mean_bias)

    @property
    def _row_variances(self) -> Array:
        """Each row's part (terms, rows) of the unit variances."""
        return self.matrix**2 * np.where(self.weights > 0, 1 / self.weights, 0)

    @property
    def unit_variances(self) -> Variances:
        return Variances(self._row_variances.sum(axis=1, keepdims=True), _NO_PREDICTIONS)

    def compute_sandwich_variances(self, errors: ClusteredErrors) -> Variances:
        variances = [row @ errors.multiply_covariance(row) for row in self.matrix]
        return Variances(np.array(variances)[:, None], _NO_PREDICTIONS)

    def summarize_errors(self, errors: ClusteredErrors) -> LocalErrorSummary:
        """Return Satterthwaite's degrees of freedom, for clusters of equal error variance."""
        parts = np.array([errors.sum_by_cluster(row) for row in self._row_variances])
        degrees_of_freedom = parts.sum(axis=1) ** 2 / (parts**2).sum(axis=1)
        return LocalErrorSummary(
            np.fmax(degrees_of_freedom, MIN_DEGREES_OF_FREEDOM)[:, None], _NO_PREDICTIONS
        )


def estimate_average_effects(
    coefficients: Array,
    operator: AverageOperator,
    covariance_estimator: CovarianceEstimator,
    residuals: FitResiduals,
) -> AverageEffects:
    """Average ``coefficients`` (terms, rows) over the rows that have them, and test for zero."""
    means = np.nansum(coefficients, axis=1) / (~np.isnan(coefficients)).sum(axis=1)
    covariance = covariance_estimator.estimate_covariance(operator, residuals)
    standard_errors = np.sqrt(covariance.variances.coefficients)
    t_values = means[:, None] / standard_errors
    p_values = compute_p_values(t_values, covariance.coefficient_degrees_of_freedom)
    return AverageEffects(means, standard_errors[:, 0], p_values[:, 0])
