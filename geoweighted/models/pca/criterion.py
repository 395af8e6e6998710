"""The bandwidth criterion of GWPCA: the cross-validated unexplained fraction of each row."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...bandwidth.criteria import Criterion, mean_loss
from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.solvers.least_squares import dot_columns
from ...engine.summation.moments import Moments
from ...messages import Message, Option
from .decomposition import (
    ROUNDING_TOLERANCE,
    SQUARED_ROUNDING_TOLERANCE,
    LocalComponents,
    LocalCovariance,
    PCASolver,
    compute_variance_fractions,
)

# The narrowest window that the search tries. Empirical: a covariance matrix needs a few rows for
# each variable.
_MIN_SEARCH_NEIGHBORS = 20
_MIN_SEARCH_NEIGHBORS_PER_VARIABLE = 3


class ImputedCells(NamedTuple):
    """The cells of the scaled values that depend on the imputation.

    Attributes
    ----------
    mask : bool array (variables, rows)
    part_direction : array (variables,)
        How a shift of a composition's mean logarithm moves the scaled values, and 0 for other
        variables. That mean is unknown in a row with an imputed part.
    """

    mask: Array
    part_direction: Array


def build_pca_criterion(
    covariance: LocalCovariance,
    solver: PCASolver,
    global_eigenvalues: Array,
    global_loadings: Array,
    min_window_rows: int,
    imputed_cells: ImputedCells | None = None,
) -> Criterion:
    """Build the mean fraction of a row's squared deviation that its window leaves unexplained.

    The fraction is averaged over 1, 2 and so on up to all retained components, short of the data's
    rank, so it also rises where retained components turn into each other. The row's site is left
    out of its window. A row that equals its window's mean has no such
    fraction, and takes the one from the global PCA.

    Parameters
    ----------
    covariance : LocalCovariance
    solver : PCASolver
    global_eigenvalues : array (variables,)
    global_loadings : array (components, variables)
    min_window_rows : int
        The number of rows that a window needs for a result.
    imputed_cells : ImputedCells, optional
        The cells that are not scored.
    """
    component_count = solver.component_count
    rank = int(np.count_nonzero(global_eigenvalues))
    if rank < 2:
        raise ValueError(
            Message(
                t"A bandwidth search needs two or more variables that are not proportional to each "
                t"other. Add a variable, or give {Option('bandwidth')}."
            )
        )
    covariance = replace(covariance, needs_effective_size=False)
    global_components = LocalComponents(
        global_eigenvalues, global_loadings[..., None], np.zeros((1, 1)), np.ones((1, 1))
    )
    # Of the nested models, the fraction that leaves each component out.
    omitted_fractions = np.minimum(
        np.arange(len(global_eigenvalues)) / min(component_count, rank - 1), 1
    )
    global_losses = _compute_unexplained_fractions(
        global_components,
        omitted_fractions,
        covariance.values,
        omitted_fractions @ compute_variance_fractions(global_eigenvalues),
    )

    solve = partial(_compute_batch_losses, solver, omitted_fractions)
    row_arrays = [covariance.values, global_losses]
    if imputed_cells is not None:
        solve = partial(
            _solve_observed_losses, solver, omitted_fractions, imputed_cells.part_direction
        )
        row_arrays.append(imputed_cells.mask)

    def compute_losses(windows: Windows) -> Array:
        focal_values = map(windows.own, row_arrays)
        return covariance.solve_windows(windows, solve, *focal_values, leave_out=True)["loss"]

    min_neighbors = max(
        _MIN_SEARCH_NEIGHBORS, _MIN_SEARCH_NEIGHBORS_PER_VARIABLE * len(global_eigenvalues)
    )
    return mean_loss(compute_losses, covariance.weights, min_window_rows, min_neighbors)


def _compute_batch_losses(
    solver: PCASolver,
    omitted_fractions: Array,
    moments: Moments,
    focal_values: Array,
    fallback: Array,
) -> Results:
    components = solver(moments)
    return {
        "loss": _compute_unexplained_fractions(
            components, omitted_fractions, focal_values, fallback
        )
    }


def _solve_observed_losses(
    solver: PCASolver,
    omitted_fractions: Array,
    part_direction: Array,
    moments: Moments,
    focal_values: Array,
    fallback: Array,
    is_imputed: Array,
) -> Results:
    """Score each row by the least-squares fit of the components to its observed cells alone."""
    components = solver(moments)
    is_observed = ~is_imputed
    residuals = is_observed * (focal_values - components.means) / components.scales
    basis: list[Array] = []

    def remove_direction(direction: Array) -> None:
        """Extend ``basis`` by Gram-Schmidt, and project the new vector out of ``residuals``."""
        vector = direction * is_observed
        min_squared_norms = ROUNDING_TOLERANCE * dot_columns(direction, direction)
        for previous in basis:
            vector -= previous * dot_columns(previous, vector)
        squared_norms = dot_columns(vector, vector)
        vector /= np.sqrt(np.where(squared_norms > min_squared_norms, squared_norms, np.inf))
        basis.append(vector)
        residuals[:] -= vector * dot_columns(vector, residuals)

    if part_direction.any():
        has_imputed_part = is_imputed[part_direction != 0].any(axis=0)
        remove_direction(part_direction[:, None] / components.scales * has_imputed_part)
    squared_norms = dot_columns(residuals, residuals)
    unexplained = []
    for eigenvector in components.eigenvectors[: np.count_nonzero(omitted_fractions < 1)]:
        remove_direction(np.nan_to_num(eigenvector))
        unexplained.append(dot_columns(residuals, residuals))
    tolerance = SQUARED_ROUNDING_TOLERANCE * dot_columns(focal_values, focal_values)
    fractions = np.mean(unexplained, axis=0) / squared_norms
    return {"loss": np.where(squared_norms <= tolerance, fallback, fractions)}


def _compute_unexplained_fractions(
    components: LocalComponents, omitted_fractions: Array, focal_values: Array, fallback: Array
) -> Array:
    """Return each row's mean squared residual over its squared deviation, or else ``fallback``."""
    deviations, scores, residuals = components.project_rows(focal_values)
    squared_norms = dot_columns(deviations, deviations)
    tolerance = SQUARED_ROUNDING_TOLERANCE * dot_columns(focal_values, focal_values)
    unexplained = dot_columns(residuals, residuals) + omitted_fractions[: len(scores)] @ scores**2
    return np.where(squared_norms <= tolerance, fallback, unexplained / squared_norms)
