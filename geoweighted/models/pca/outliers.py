"""Local outliers: each row's score and orthogonal distances from the PCA of its neighbours."""

from collections.abc import Hashable
from functools import partial

import numpy as np
from scipy.special import fdtri

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.solvers.least_squares import dot_columns
from ...engine.summation.moments import Moments
from ...results.fields import Field, LocalResults
from ..fitted_model import FittedModel
from .decomposition import (
    ROUNDING_TOLERANCE,
    SQUARED_ROUNDING_TOLERANCE,
    LocalCovariance,
    PCASolver,
    find_leading_variable,
)
from .local_pca import LocalPCA

# The level at which a robust fit excludes a row. Empirical: it is low enough that excluding clean
# rows hardly shrinks the covariance.
_GROSS_OUTLIER_ALPHA = 1e-3
_REWEIGHTING_PASSES = 2  # one on the robust estimate, and one on a classical estimate
_MAX_DEGREES_OF_FREEDOM = 1e6  # beyond this, the F quantile is practically at its limit


def declare_outlier_fields(variable_names: list[Hashable]) -> dict[str, Field]:
    """Return the fields of the outlier detection."""
    return {
        "score_dist": Field("score_dist", title="Score distance"),
        "score_cutoff": Field("score_cutoff", title="Cut-off of the score distance"),
        "orth_dist": Field("orth_dist", title="Orthogonal distance"),
        "orth_cutoff": Field("orth_cutoff", title="Cut-off of the orthogonal distance"),
        "outlier": Field("outlier", title="Local outlier"),
        "outlier_var": Field(
            "outlier_var",
            categories=list(map(str, variable_names)),
            title="Variable that contributes most",
        ),
    }


def detect_outliers(fit: FittedModel[LocalPCA], alpha: float) -> LocalResults:
    """Flag the rows that are far from the PCA of their window without them, at level ``alpha``.

    After a robust fit, the distances come from a classical fit without the gross outliers. The
    cut-offs hold for that, while a small window's robust estimate is too noisy for them.
    """
    pca = fit.method

    def compute_distances(covariance: LocalCovariance, level: float) -> Results:
        solve = partial(_solve_distances, pca.solver, level)
        return covariance.solve_windows(fit.windows, solve, pca.values, leave_out="row")

    covariance = pca.local_covariance
    with fit.params.parallel_context():
        if pca.robust_scales is not None:
            weights = 1.0 if covariance.weights is None else covariance.weights
            for _ in range(_REWEIGHTING_PASSES):
                is_inlier = ~compute_distances(covariance, _GROSS_OUTLIER_ALPHA)["outlier"]
                covariance = LocalCovariance(pca.values, weights * is_inlier, robust_scales=None)
        results = compute_distances(covariance, alpha)
    fields = declare_outlier_fields(fit.sample.names)
    return LocalResults.from_arrays(fit.sample.places, fields, results)


def _solve_distances(
    solver: PCASolver, alpha: float, moments: Moments, focal_values: Array
) -> Results:
    """Compute each focal row's two distances, their cut-offs, and the variable responsible."""
    components = solver(moments)
    count = solver.component_count
    eigenvalues = components.eigenvalues
    effective_sizes = moments.effective_sample_size
    if count < len(eigenvalues):
        alpha /= 2  # Bonferroni's correction for testing both distances
    score_cutoff = _compute_score_cutoff(count, effective_sizes, alpha)
    orthogonal_cutoff = _compute_orthogonal_cutoff(eigenvalues, count, effective_sizes, alpha)

    _, scores, residuals = components.project_rows(focal_values)
    score_variances = np.where(eigenvalues[:count] == 0, 1, eigenvalues[:count])
    squared_score_distance = (scores**2 / score_variances).sum(axis=0)
    squared_residual = dot_columns(residuals, residuals)
    responsible_variable = _find_responsible_variable(
        np.nan_to_num(components.eigenvectors),
        scores,
        residuals,
        score_precision=1 / (score_variances * score_cutoff),
        residual_precision=1 / orthogonal_cutoff,
    )
    return {
        "score_dist": np.sqrt(squared_score_distance),
        "score_cutoff": np.sqrt(score_cutoff),
        "orth_dist": np.sqrt(squared_residual),
        "orth_cutoff": np.sqrt(orthogonal_cutoff),
        "outlier": (squared_score_distance > score_cutoff) | (squared_residual > orthogonal_cutoff),
        "outlier_var": responsible_variable,
    }


def _compute_score_cutoff(component_count: int, effective_sizes: Array, alpha: float) -> Array:
    """Return Hotelling's T² limit for a new row, for a covariance with the divisor n."""
    degrees_of_freedom = effective_sizes - component_count
    quantile = fdtri(component_count, degrees_of_freedom, 1 - alpha)
    return component_count * (effective_sizes + 1) / degrees_of_freedom * quantile


def _compute_orthogonal_cutoff(
    eigenvalues: Array, component_count: int, effective_sizes: Array, alpha: float
) -> Array:
    """Return the limit of a new row's squared residual, by Box's approximation in its F form."""
    discarded = eigenvalues[component_count:]
    residual_variance = discarded.sum(axis=0)
    residual_dof = effective_sizes - component_count - 1
    numerator_dof = residual_variance**2 / (discarded**2).sum(axis=0)
    denominator_dof = np.minimum(numerator_dof * residual_dof, _MAX_DEGREES_OF_FREEDOM)
    cutoff = residual_variance * fdtri(numerator_dof, denominator_dof, 1 - alpha)
    # The components overfit the window's rows, so a new row has a larger residual than those.
    cutoff *= (effective_sizes + 1) / residual_dof * effective_sizes / (residual_dof + 1)
    rounding_error = ROUNDING_TOLERANCE * eigenvalues.sum(axis=0) + SQUARED_ROUNDING_TOLERANCE
    return np.where(discarded.any(axis=0), cutoff, 0) + rounding_error


def _find_responsible_variable(
    eigenvectors: Array,
    scores: Array,
    residuals: Array,
    score_precision: Array,
    residual_precision: Array,
) -> Array:
    """Return the index of the variable with the largest reconstruction-based contribution.

    The two squared distances, each over its cut-off, sum to a quadratic form. Changing one
    variable alone can lower it by gradient² / curvature.
    """
    gradient = np.einsum("qpm,qm->pm", eigenvectors, scores * score_precision)
    gradient += residuals * residual_precision
    curvature = np.einsum("qpm,qm->pm", eigenvectors**2, score_precision - residual_precision)
    curvature += residual_precision
    return find_leading_variable((gradient / np.sqrt(np.abs(curvature)))[None])[0]
