"""The covariance matrix of each window, and its eigendecomposition.

Eigenvalues are (variables, windows) in descending order, and eigenvectors are (components,
variables, windows). In ``einsum`` subscripts, q is a component, p a variable and m a window.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import LeaveOut, Results, SolveFunction
from ...engine.neighborhoods.windows import Windows
from ...engine.solvers.eigen import compute_batched_eigh
from ...engine.solvers.robust import compute_robust_moments
from ...engine.summation.features import MomentFeatures, get_window_means
from ...engine.summation.moments import Moments
from ...engine.summation.neighbor_lists import NeighborLists
from ..imputation.conditional import average_covariances, unpack_symmetric

# Between values of order 1, a smaller difference is rounding error. The second is for variances.
ROUNDING_TOLERANCE = 1e-12
SQUARED_ROUNDING_TOLERANCE = 1e-24


@dataclass(frozen=True, eq=False)
class LocalCovariance:
    """Computes the classical or robust `Moments` of each window.

    Attributes
    ----------
    values : array (variables, rows)
    weights : array (rows,) or None
    robust_scales : array (variables, 1) or None
        Each variable's robust standard deviation. None selects the classical moments.
    needs_effective_size : bool
        Whether the moments must include the effective sample size, which costs an extra sum.
    imputed_covariances : array (pairs, rows) or None
        The packed conditional covariance of each row's imputed values. A window's mean of them is
        added to its classical covariance, which imputed means alone would understate.
    """

    values: Array
    weights: Array | None
    robust_scales: Array | None
    needs_effective_size: bool = True
    imputed_covariances: Array | None = None

    @cached_property
    def _features(self) -> MomentFeatures:
        return MomentFeatures(
            self.values, self.weights, "weight" if self.needs_effective_size else "none"
        )

    @cached_property
    def _imputed_features(self) -> MomentFeatures:
        assert self.imputed_covariances is not None
        return MomentFeatures(self.imputed_covariances, self.weights, second=False)

    @cached_property
    def _values_and_weights(self) -> Array:
        weights = np.ones(self.values.shape[1]) if self.weights is None else self.weights
        return np.vstack([self.values, weights])

    def solve_windows(
        self,
        windows: Windows,
        solve: SolveFunction,
        *focal_values: Array,
        leave_out: LeaveOut = False,
    ) -> Results:
        """Call ``solve(moments, *focal_values)`` on batches of ``windows``.

        Each of ``focal_values`` has the windows on its last axis.
        """
        if self.imputed_covariances is not None:
            sums = windows.solve_sums(get_window_means, self._imputed_features, leave_out=leave_out)
            solve = partial(_add_imputed_covariance, solve)
            focal_values = (sums["mean"], *focal_values)
        if self.robust_scales is None:
            return windows.solve_sums(solve, self._features, *focal_values, leave_out=leave_out)
        summarize = partial(_summarize_robustly, robust_scales=self.robust_scales)
        return windows.solve_summaries(
            summarize, solve, self._values_and_weights, *focal_values, leave_out=leave_out
        )

    def solve_permuted(self, order: Array, windows: Windows, solve: SolveFunction) -> Results:
        """Call ``solve(moments)`` with the rows permuted by ``order``."""
        imputed = self.imputed_covariances
        if self.robust_scales is not None or self.weights is not None or imputed is not None:
            weights = None if self.weights is None else self.weights[order]
            permuted = replace(
                self,
                values=self.values[:, order],
                weights=weights,
                imputed_covariances=None if imputed is None else imputed[:, order],
            )
            return permuted.solve_windows(windows, solve)
        # Permuting the feature table in place saves a second copy of the values.
        features = MomentFeatures(self.values)
        for column in features.table.columns:
            column[:] = column[order]
        return windows.solve_sums(solve, features)

    def compute_global_moments(self) -> tuple[Array, Array]:
        """Return the mean (variables, 1) and covariance (variables, variables, 1) of all rows.

        The values must be centred already, so the classical mean is 0.
        """
        if self.robust_scales is None:
            covariance = np.atleast_2d(np.cov(self.values, aweights=self.weights))
            if self.imputed_covariances is not None:
                covariance += average_covariances(self.imputed_covariances, self.weights)
            return np.zeros((len(self.values), 1)), covariance[..., None]
        all_rows = NeighborLists.from_all_rows(self.values.shape[1])
        moments = _summarize_robustly(all_rows, self._values_and_weights, self.robust_scales)
        return moments.mean, moments.covariance


def _add_imputed_covariance(
    solve: SolveFunction, moments: Moments, mean_covariances: Array, *focal_values: Array
) -> Results:
    moments.covariance += unpack_symmetric(mean_covariances)
    return solve(moments, *focal_values)


def _summarize_robustly(
    neighbors: NeighborLists, values_and_weights: Array, robust_scales: Array
) -> Moments:
    """Compute robust moments from an array whose last row holds the sample weights."""
    weighted_neighbors = neighbors.scale_weights(values_and_weights[-1])
    return compute_robust_moments(weighted_neighbors, values_and_weights[:-1], robust_scales)


def compute_scores(deviations: Array, eigenvectors: Array) -> Array:
    """Project each row of the data (variables, rows) on its own window's components.

    The scores are (components, rows).
    """
    return np.einsum("qpm,pm->qm", eigenvectors, deviations)


def compute_variance_fractions(eigenvalues: Array) -> Array:
    """Divide ``eigenvalues`` by their sum over the first axis. NaN where that sum is 0."""
    total = eigenvalues.sum(axis=0)
    return eigenvalues / np.where(total > 0, total, np.nan)


def compute_explained_variances(eigenvalues: Array, eigenvectors: Array) -> Array:
    """Return the variance (variables, windows) of each variable that ``eigenvectors`` hold."""
    retained = eigenvalues[: len(eigenvectors)]
    return np.einsum("qm,qpm->pm", retained, np.nan_to_num(eigenvectors) ** 2)


def compute_communalities(eigenvalues: Array, eigenvectors: Array, variances: Array) -> Array:
    """Return the fraction (variables, windows) of each variance that the components hold.

    It is NaN where a variable is constant.
    """
    explained = compute_explained_variances(eigenvalues, eigenvectors)
    has_variance = variances > ROUNDING_TOLERANCE * variances.sum(axis=0)
    return np.minimum(explained / np.where(has_variance, variances, np.nan), 1)


def find_leading_variable(eigenvectors: Array) -> Array:
    """Return the index (components, windows) of the variable with the largest absolute loading.

    The first variable wins a tie. The index is -1 where the eigenvector is NaN.
    """
    magnitudes = np.abs(eigenvectors)
    max_magnitudes = magnitudes.max(axis=1, keepdims=True)
    indices = (magnitudes >= max_magnitudes - ROUNDING_TOLERANCE).argmax(axis=1)
    return np.where(np.isnan(max_magnitudes[:, 0]), -1, indices)


def compute_axis_angles(cosines: Array) -> Array:
    """Convert cosines to angles between undirected axes, in degrees from 0 to 90."""
    return np.degrees(np.arccos(np.minimum(np.abs(cosines), 1)))


class LocalComponents(NamedTuple):
    """The PCA of each window in a batch.

    Attributes
    ----------
    eigenvalues : array (variables, windows)
        NaN where a window has too few rows.
    eigenvectors : array (components, variables, windows)
        The retained ones. NaN also for a component that has no variance.
    means : array (variables, windows)
    scales : array (variables or 1, windows)
        The divisors of the deviations from ``means``: 1 unless each window is standardised.
    """

    eigenvalues: Array
    eigenvectors: Array
    means: Array
    scales: Array

    def project_rows(self, focal_values: Array) -> tuple[Array, Array, Array]:
        """Project one row for each window, given as (variables, windows), on the components.

        Returns
        -------
        deviations : array (variables, windows)
            Centred and scaled.
        scores : array (components, windows)
        residuals : array (variables, windows)
            The part of the deviations that is orthogonal to the components.
        """
        deviations = (focal_values - self.means) / self.scales
        eigenvectors = np.nan_to_num(self.eigenvectors)
        scores = compute_scores(deviations, eigenvectors)
        return deviations, scores, deviations - np.einsum("qpm,qm->pm", eigenvectors, scores)


@dataclass(frozen=True)
class PCASolver:
    """Decomposes each window's covariance matrix, or its correlation matrix."""

    component_count: int
    uses_correlation: bool

    def __call__(self, moments: Moments, needs_eigenvectors: bool = True) -> LocalComponents:
        """Decompose ``moments``, after blanking the windows with too few rows in place."""
        return self._decompose_moments(moments, self.component_count if needs_eigenvectors else 0)

    def decompose_fully(self, moments: Moments) -> LocalComponents:
        """Decompose ``moments`` in the same way, and return the eigenvectors of all components."""
        return self._decompose_moments(moments, len(moments.mean))

    def _decompose_moments(self, moments: Moments, vector_count: int) -> LocalComponents:
        moments.blank(moments.count <= self.component_count)
        matrices = moments.covariance
        scales = np.ones((1, len(moments.count)))
        if self.uses_correlation:
            # A variable that is constant in a window keeps its global scale.
            has_variance = moments.variance > SQUARED_ROUNDING_TOLERANCE
            scales = np.sqrt(np.where(has_variance, moments.variance, 1))
            matrices = matrices / (scales[:, None] * scales)
        eigenvalues, eigenvectors = compute_batched_eigh(matrices, vector_count)
        return LocalComponents(eigenvalues, eigenvectors, moments.mean, scales)

    def compute_percent_variance(self, eigenvalues: Array) -> Array:
        """Return the percent of variance (components, windows) of each retained component."""
        return 100 * compute_variance_fractions(eigenvalues)[: self.component_count]
