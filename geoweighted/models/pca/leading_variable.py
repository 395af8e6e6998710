"""How certain a component's leading variable is: its margin over the next, as a z-score.

To first order, a change δS of the covariance matrix changes the margin by gᵀ δS v. Here v is the
component and g = Σⱼ vⱼ (c·vⱼ) / (λ - λⱼ), over the other components, where c·v is the margin.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.solvers.quadratic_sandwich import compute_quadratic_sandwich
from ...engine.solvers.robust import REWEIGHTING_LEVEL, compute_reweighting_cutoff
from ...engine.summation.features import MomentFeatures, get_window_means
from ...engine.summation.moments import Moments
from ...engine.summation.neighbor_lists import NeighborLists
from ...inference.window_sample import WindowSample
from ..imputation.conditional import unpack_symmetric
from .decomposition import ROUNDING_TOLERANCE, LocalComponents, LocalCovariance, PCASolver

_MAX_Z_SCORE = 100.0  # stands for certainty, also where the variance is only rounding error
# The sandwich visits every row of a window. Past this many links in all, it is computed for evenly
# spread windows, about this many within each window's reach. Empirical: precision against time.
_MIN_LINK_BUDGET = 150_000
_LINKS_PER_ROW = 6


class _Margins(NamedTuple):
    """Each component's largest absolute loading less its second largest.

    Attributes
    ----------
    values, normal_variances : array (components, windows)
        The margins, and their sampling variances for independent normal rows.
    influence : array (components, 3, variables, windows)
        The vectors of `compute_quadratic_sandwich`, for deviations that are already scaled.
    """

    values: Array
    normal_variances: Array
    influence: Array


def compute_normal_z_scores(
    solver: PCASolver, components: LocalComponents, moments: Moments
) -> Array:
    """Return the margins' z-scores (components, windows) for independent normal rows.

    ``components`` must have all eigenvectors. The result is NaN with a single variable.
    """
    margins = _linearize_margins(solver, components, moments)
    z_scores = np.nan_to_num(margins.values / np.sqrt(margins.normal_variances), posinf=np.inf)
    z_scores[margins.values <= ROUNDING_TOLERANCE] = 0
    return np.where(np.isnan(margins.values), np.nan, z_scores)


def correct_z_scores(normal_z_scores: Array, variance_ratios: Array) -> Array:
    """Divide by the root of the ratios that `estimate_variance_ratios` gives."""
    return np.minimum(normal_z_scores / np.sqrt(variance_ratios), _MAX_Z_SCORE)


def estimate_variance_ratios(
    covariance: LocalCovariance, solver: PCASolver, windows: Windows
) -> Array:
    """Return the margins' sandwich variances over their normal ones, as (components, rows).

    The sandwich allows for heavy tails, and is clustered by site. A ratio is at least 1, because
    a window of few sites can have a small sandwich by chance. ``windows`` are the sample's own.
    """
    spatial_index = windows.spatial_index
    row_count = len(spatial_index)
    link_budget = max(_MIN_LINK_BUDGET, _LINKS_PER_ROW * row_count)
    sample = WindowSample.from_count(windows, link_budget / max(windows.typical_row_count, 1))

    is_robust = covariance.robust_scales is not None
    inputs = covariance.solve_windows(
        sample.windows, partial(_solve_sandwich_inputs, solver, is_robust)
    )
    weights = np.ones(row_count) if covariance.weights is None else covariance.weights
    variances = sample.windows.solve_lists(
        partial(_solve_sandwich, is_robust),
        np.vstack([covariance.values, weights, spatial_index.sites[1]]),
        inputs["means"],
        inputs["influence"],
        inputs["whiteners"],
    )["variances"]
    normal_variances = inputs["normal_variances"]
    is_defined = np.isfinite(variances) & (normal_variances > ROUNDING_TOLERANCE)
    ratios = np.divide(variances, normal_variances, out=np.ones_like(variances), where=is_defined)
    fractions = _compute_observed_fractions(covariance, sample.windows, inputs["is_compared"])
    return sample.expand_values(np.maximum(ratios, 1) / fractions)


def _compute_observed_fractions(
    covariance: LocalCovariance, windows: Windows, is_compared: Array
) -> Array | float:
    """Return the observed part (components, windows) of the rarer of the two compared variables.

    Imputed cells are no evidence for a leader. ``is_compared`` is (components, variables, windows).
    """
    if covariance.imputed_covariances is None:
        return 1.0
    is_observed = np.einsum("iin->in", unpack_symmetric(covariance.imputed_covariances)) == 0
    features = MomentFeatures(is_observed.astype(float), covariance.weights, second=False)
    fractions = windows.solve_sums(get_window_means, features)["mean"]
    return np.fmax(np.where(is_compared, fractions, 1).min(axis=1), ROUNDING_TOLERANCE)


def _linearize_margins(
    solver: PCASolver, components: LocalComponents, moments: Moments
) -> _Margins:
    eigenvalues = components.eigenvalues
    all_vectors = np.nan_to_num(components.eigenvectors)
    vectors = components.eigenvectors[: solver.component_count]
    retained_eigenvalues = eigenvalues[: solver.component_count]
    contrasts = _build_margin_contrasts(vectors)

    # Of g, in the basis of the eigenvectors: (retained components, all components, windows).
    coordinates = np.einsum("qpm,jpm->qjm", contrasts, all_vectors)
    coordinates /= retained_eigenvalues[:, None] - eigenvalues
    diagonal = np.arange(solver.component_count)
    coordinates[diagonal, diagonal] = 0
    gradients = np.einsum("qjm,jpm->qpm", coordinates, all_vectors)
    variances = retained_eigenvalues * np.einsum("qjm,jm->qm", coordinates**2, eigenvalues)

    diagonal_terms = np.zeros_like(gradients)
    if solver.uses_correlation:
        # A row also changes the standard deviations, which adds -Σ h z² to its influence.
        correlations = moments.covariance / (components.scales[:, None] * components.scales)
        mapped_gradients = np.einsum("ijm,qjm->qim", correlations, gradients)
        mapped_vectors = retained_eigenvalues[:, None] * vectors
        diagonal_terms = (gradients * mapped_vectors + vectors * mapped_gradients) / 2
        variances -= 4 * (diagonal_terms * mapped_gradients * mapped_vectors).sum(axis=1)
        variances += 2 * np.einsum(
            "qim,ijm,qjm->qm", diagonal_terms, correlations**2, diagonal_terms
        )
    return _Margins(
        values=np.einsum("qpm,qpm->qm", contrasts, vectors),
        normal_variances=np.maximum(variances, 0) / moments.effective_sample_size,
        influence=np.stack([gradients, vectors, diagonal_terms], axis=1),
    )


def _build_margin_contrasts(vectors: Array) -> Array:
    """Return c: the sign of the largest loading, the opposite sign of the second, and zeros."""
    if vectors.shape[1] < 2:
        return np.full_like(vectors, np.nan)
    magnitudes = np.abs(vectors)
    contrasts = np.zeros_like(vectors)
    for sign in (1, -1):
        largest = magnitudes.argmax(axis=1, keepdims=True)
        np.put_along_axis(contrasts, largest, sign, axis=1)
        np.put_along_axis(magnitudes, largest, -1, axis=1)
    return contrasts * np.copysign(1, vectors)


def _solve_sandwich_inputs(solver: PCASolver, is_robust: bool, moments: Moments) -> Results:
    """Return the influence and the whiteners for unscaled deviations, and the normal variances."""
    components = solver.decompose_fully(moments)
    margins = _linearize_margins(solver, components, moments)
    scales = components.scales
    whiteners = components.eigenvectors / (np.sqrt(components.eigenvalues)[:, None] * scales)
    return {
        "means": components.means,
        "influence": margins.influence / np.array([scales, scales, scales**2]),
        "whiteners": np.nan_to_num(whiteners) if is_robust else whiteners[:0],
        "normal_variances": margins.normal_variances,
        "is_compared": _build_margin_contrasts(components.eigenvectors[: solver.component_count])
        != 0,
    }


def _solve_sandwich(
    is_robust: bool,
    neighbors: NeighborLists,
    values: Array,
    means: Array,
    influence: Array,
    whiteners: Array,
) -> Results:
    cutoff = compute_reweighting_cutoff(len(means))
    variances = compute_quadratic_sandwich(neighbors, values, means, influence, whiteners, cutoff)
    if is_robust:
        # The cut-off's ellipse turns with the estimate, which amplifies each row's influence.
        variances *= (REWEIGHTING_LEVEL / chdtr(len(means) + 4, cutoff)) ** 2
    return {"variances": variances}
