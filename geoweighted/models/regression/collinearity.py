"""Collinearity: the check of the whole layer, the local diagnostics, and the local ridge."""

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.solvers.eigen import compute_batched_eigh, compute_condition_number
from ...engine.solvers.least_squares import WeightedLeastSquares
from ...engine.summation.moments import Moments
from ...exceptions import format_names

# A standard deviation below this fraction of the mean is rounding error: about 50 machine epsilons.
_MIN_RELATIVE_DEVIATION = 1e-14


def check_full_rank(predictors: Array, names: list[str], has_intercept: bool = True) -> None:
    """Raise ValueError if any of ``predictors`` (slopes, rows) are aliased over the whole layer."""
    mean = predictors.mean(axis=1, keepdims=True)
    centered = predictors - mean
    row_count = np.array([float(predictors.shape[1])])
    covariance = centered @ centered.T / row_count
    moments = Moments(row_count, row_count, mean, covariance[..., None], mean)
    solver = WeightedLeastSquares(moments, len(names), has_intercept=has_intercept)
    is_estimable = solver.find_estimable_slopes()[:, 0]
    aliased = [names[index] for index in np.flatnonzero(~is_estimable)]
    combination_value = "constant" if has_intercept else "zero"
    if len(aliased) == 1:
        raise ValueError(
            f"The term {format_names(aliased)} is aliased over the whole layer: it is "
            f"{combination_value}, so no bandwidth can identify it. Remove it."
        )
    if aliased:
        raise ValueError(
            f"The terms {format_names(aliased, 20)} are aliased over the whole layer: a linear "
            f"combination of them is {combination_value}, so no bandwidth can identify them. "
            "Remove the redundant ones."
        )


def compute_ridge_penalty(solver: WeightedLeastSquares, max_condition: float) -> Array:
    """Return the smallest ridge on each window's correlations that enforces ``max_condition``.

    It solves (λ_max + ridge) / (λ_min + ridge) = max_condition², and is zero if that is negative.
    """
    eigenvalues = _compute_correlation_eigenvalues(solver)
    max_ratio = max_condition**2
    return np.maximum((eigenvalues[0] - max_ratio * eigenvalues[-1]) / (max_ratio - 1), 0)


def compute_collinearity_diagnostics(
    solver: WeightedLeastSquares, squared_weight_moments: Moments
) -> Results:
    """Return the fields ``vif`` (slopes, windows), ``cond_num`` and ``cond_centered`` (windows,).

    ``cond_num`` is defined as in GWmodel and mgwr: that of the uncentred design matrix times the
    weights, with columns of unit length. ``cond_centered`` is that of the standardised predictors.
    """
    slope_count = solver.predictor_count
    moments = squared_weight_moments
    mean = np.vstack([np.ones(len(moments.weight_sum)), moments.mean[:slope_count] + solver.origin])
    products = mean[:, None] * mean
    products[1:, 1:] += moments.covariance[:slope_count, :slope_count]
    if not solver.has_intercept:
        products = products[1:, 1:]
    norms = np.sqrt(np.einsum("iim->im", products))
    eigenvalues, _ = compute_batched_eigh(products / (norms[:, None] * norms), 0)
    return {
        "vif": solver.variance * np.einsum("iim->im", solver.inverse),
        "cond_num": compute_condition_number(eigenvalues),
        "cond_centered": compute_condition_number(_compute_correlation_eigenvalues(solver)),
    }


def _compute_correlation_eigenvalues(solver: WeightedLeastSquares) -> Array:
    """Return the descending eigenvalues (slopes, windows) of the predictors' correlation matrix.

    A constant predictor counts as uncorrelated. A model without slopes has one eigenvalue of 1.
    """
    slope_count = solver.predictor_count
    moments = solver.moments
    if not slope_count:
        return np.ones((1, len(moments.count)))
    covariance = moments.covariance[:slope_count, :slope_count]
    variance = np.einsum("iim->im", covariance)
    min_variance = (_MIN_RELATIVE_DEVIATION * (moments.mean[:slope_count] + solver.origin)) ** 2
    scale = np.where(variance > min_variance, variance**-0.5, 0)
    correlations = covariance * scale[:, None] * scale
    correlations[np.diag_indices(slope_count)] = 1
    return compute_batched_eigh(correlations, 0)[0]
