"""Varimax rotation of the global loadings, and Procrustes rotation of each window's toward it.

Loadings here are eigenvectors times the square roots of their eigenvalues.
"""

from itertools import combinations

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from .decomposition import SQUARED_ROUNDING_TOLERANCE, find_leading_variable

_MAX_SWEEPS = 500  # a guard only: convergence takes tens of sweeps
_ANGLE_TOLERANCE = 1e-12  # radians
_FLAT_CRITERION = 1e-12  # per variable. Below it, every angle in the plane is as good as any other.
_VARIANCE_DECIMALS = 9  # of the share of the variance, so that rounding does not order equal themes


def scale_eigenvectors(eigenvalues: Array, eigenvectors: Array) -> Array:
    """Return the loadings (components, variables, ...), with 0 for a component without variance."""
    return np.nan_to_num(eigenvectors) * np.sqrt(eigenvalues[: len(eigenvectors)])[:, None]


def rotate_varimax(loadings: Array) -> Array:
    """Rotate ``loadings`` (components, variables) by varimax, with Kaiser's normalisation.

    The rotated components are in order of their variance, with the largest loading positive.
    """
    norms = np.linalg.norm(loadings, axis=0)
    norms[norms**2 <= SQUARED_ROUNDING_TOLERANCE * (norms**2).sum()] = 1
    rotated = loadings / norms
    pairs = list(combinations(np.flatnonzero(loadings.any(axis=1)).tolist(), 2))
    for _ in range(_MAX_SWEEPS):
        angles = [_rotate_pair(rotated, *pair) for pair in pairs]
        if np.max(np.abs(angles), initial=0) < _ANGLE_TOLERANCE:
            break
    rotated *= norms
    variances = (rotated**2).sum(axis=1)
    rotated = rotated[
        np.argsort(-(variances / variances.sum()).round(_VARIANCE_DECIMALS), kind="stable")
    ]
    largest = np.take_along_axis(rotated, find_leading_variable(rotated[..., None]), axis=1)
    return rotated * np.copysign(1, largest)


def _rotate_pair(loadings: Array, first: int, second: int) -> float:
    """Rotate two components in place by Kaiser's (1958) optimal angle, and return that angle."""
    plane = loadings[first] + 1j * loadings[second]
    squares = plane**2
    criterion = (squares**2).sum() - squares.sum() ** 2 / len(plane)
    if abs(criterion) < _FLAT_CRITERION * len(plane):
        return 0.0
    angle = float(np.angle(criterion)) / 4
    plane *= np.exp(-1j * angle)
    loadings[first] = plane.real
    loadings[second] = plane.imag
    return angle


def rotate_to_target(eigenvalues: Array, eigenvectors: Array, target: Array) -> Array:
    """Rotate each window's loadings as close to ``target`` as an orthogonal matrix can.

    Parameters
    ----------
    eigenvalues : array (variables, windows)
    eigenvectors : array (components, variables, windows)
        Their signs and order make no difference.
    target : array (components, variables)

    Returns
    -------
    array (components, variables, windows)
        NaN where a window has no fit.
    """
    loadings = scale_eigenvectors(eigenvalues, eigenvectors)
    products = np.einsum("rp,qpm->mrq", target, np.nan_to_num(loadings))
    left, _, right = np.linalg.svd(products)
    return np.einsum("mrq,qpm->rpm", left @ right, loadings)


def compute_rotated_fields(eigenvalues: Array, eigenvectors: Array, target: Array) -> Results:
    """Return the rotated loadings, their percents of variance, and their congruence."""
    rotated = rotate_to_target(eigenvalues, eigenvectors, target)
    variances = np.einsum("rpm,rpm->rm", rotated, rotated)
    total_variance = eigenvalues.sum(axis=0)
    has_variance = variances > SQUARED_ROUNDING_TOLERANCE * total_variance
    norms = np.sqrt(variances * (target**2).sum(axis=1, keepdims=True))
    cosines = np.clip(np.einsum("rpm,rp->rm", rotated, target) / norms, -1, 1)
    return {
        "rotated_load": rotated,
        "rotated_pct": 100 * variances / total_variance,
        "congruence": np.where(has_variance | np.isnan(variances), cosines, 0),
    }


def compute_rotated_scores(
    scores: Array, eigenvalues: Array, eigenvectors: Array, rotated_loadings: Array
) -> Array:
    """Convert component ``scores`` (components, rows) to rotated ones of local variance 1.

    With the rotation R, the rotated loadings are V Λ^½ R and the rotated scores Rᵀ Λ^-½ scores.
    """
    has_variance = eigenvalues != 0
    weights = np.divide(scores, eigenvalues, out=np.zeros_like(scores), where=has_variance)
    combined = np.einsum("qpm,qm->pm", np.nan_to_num(eigenvectors), weights)
    return np.einsum("rpm,pm->rm", rotated_loadings, combined)
