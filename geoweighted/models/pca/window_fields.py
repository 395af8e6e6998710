"""The result fields of GWPCA's windows, and the scores of their own rows."""

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.solvers.eigen import compute_condition_number
from ...engine.summation.moments import Moments
from .decomposition import (
    PCASolver,
    compute_axis_angles,
    compute_communalities,
    compute_scores,
    find_leading_variable,
)
from .leading_variable import compute_normal_z_scores
from .rotation import compute_rotated_fields, compute_rotated_scores


def solve_components(
    solver: PCASolver, global_loadings: Array, rotation_target: Array | None, moments: Moments
) -> Results:
    """Compute the fields that depend only on a window's moments. The signs are arbitrary."""
    components = solver.decompose_fully(moments)
    eigenvalues, eigenvectors, means, scales = components
    count = solver.component_count
    eigenvectors = eigenvectors[:count]
    effective_sizes = np.where(np.isnan(eigenvalues[0]), np.nan, moments.effective_sample_size)
    next_eigenvalues = np.vstack([eigenvalues[1:], np.zeros_like(effective_sizes)])[:count]
    percent = solver.compute_percent_variance(eigenvalues)
    results = {
        "pct": percent,
        "cum_pct": np.minimum(percent.cumsum(axis=0), 100),
        "lead": find_leading_variable(eigenvectors).astype(np.int16),
        "lead_z": compute_normal_z_scores(solver, components, moments),
        "communality": compute_communalities(
            eigenvalues, eigenvectors, moments.variance / scales**2
        ),
        # North's rule of thumb: an eigenvalue's sampling error is λ √(2 / n).
        "gap": (1 - next_eigenvalues / eigenvalues[:count]) * np.sqrt(effective_sizes / 2),
        "turn": compute_axis_angles(np.einsum("qpm,qp->qm", eigenvectors, global_loadings)),
        "load": eigenvectors,
        "n_eff": effective_sizes,
        "cond_num": compute_condition_number(eigenvalues),
        "eigenvalues": eigenvalues,
        "means": means,
        "scales": scales,
    }
    if rotation_target is None:
        return results
    return results | compute_rotated_fields(eigenvalues, eigenvectors, rotation_target)


def compute_score_fields(values: Array, global_loadings: Array, results: Results) -> Results:
    """Compute each kind of score of scaled ``values`` (variables, places)."""
    loadings = results["load"]
    scales = np.broadcast_to(results["scales"], values.shape)
    local_scores = np.zeros((len(loadings), values.shape[1]))
    # One variable at a time, to avoid a temporary array as large as the values.
    for index, means in enumerate(results["means"]):
        local_scores += loadings[:, index] * ((values[index] - means) / scales[index])
    scores = {
        "index": compute_scores(values, loadings),
        "global": global_loadings @ values,
        "score": local_scores,
    }
    if "rotated_load" in results:
        scores["rotated_score"] = compute_rotated_scores(
            local_scores, results["eig"], loadings, results["rotated_load"]
        )
    return scores
