"""The statistics of GWPCA's stationarity test: the variation of eigenvalues and of directions."""

from functools import partial

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.summation.moments import Moments
from ...inference.covariance_scan import ComponentBasis, CovarianceScan
from ...inference.stationarity import LayerScan, StationarityStatistic, compute_dispersion_statistic
from ...spatial.sample import Sample
from .decomposition import ROUNDING_TOLERANCE, LocalCovariance, PCASolver

# The scan's cost grows with the square of the number of components, and trailing ones hold little
# of the variance. It uses this many, or this many more than are retained.
_MAX_SCANNED_AXES = 20
_MIN_EXTRA_AXES = 5


def build_pca_scan(
    sample: Sample, eigenvalues: Array, eigenvectors: Array, solver: PCASolver
) -> LayerScan:
    """Return the scan of a `LocalPCA` with these global ``eigenvectors`` (axes, variables)."""
    scan = CovarianceScan.from_index(sample.spatial_index, sample.case_weights)
    max_axis_count = max(_MAX_SCANNED_AXES, solver.component_count + _MIN_EXTRA_AXES)
    axes = slice(min(np.count_nonzero(eigenvalues), max_axis_count))
    basis = ComponentBasis(
        eigenvectors[axes], eigenvalues[axes], solver.component_count, solver.uses_correlation
    )
    return LayerScan(lambda values: scan.scan_components(values, basis), scan.scan.cell_of_row)


def compute_pca_statistic(
    covariance: LocalCovariance, solver: PCASolver, windows: Windows
) -> StationarityStatistic:
    """Return the statistics of the retained eigenvalues, followed by those of their loadings."""
    results = covariance.solve_windows(windows, partial(_solve_test_inputs, solver))
    eigenvalue_statistic = compute_dispersion_statistic(
        results["eigenvalues"], np.sqrt(results["effective_sizes"])
    )
    direction_statistic = _compute_direction_statistic(results)
    return StationarityStatistic(
        np.append(eigenvalue_statistic.global_values, direction_statistic.global_values),
        np.vstack([eigenvalue_statistic.local_values, direction_statistic.local_values]),
    )


def _compute_direction_statistic(results: Results) -> StationarityStatistic:
    """Measure the squared sine of each component's angle from its mean local direction.

    The global component is no reference: it also reflects the differences between the windows'
    means, so it can differ from local components that all agree. Each squared sine is weighted by
    the eigenvalue gap, since a direction is poorly determined where two eigenvalues nearly tie.
    """
    eigenvectors = results["eigenvectors"]
    has_direction = results["eigenvalues"] > 0
    mean_directions = np.linalg.eigh(eigenvectors @ eigenvectors.mT).eigenvectors[..., -1]
    squared_sines = 1 - np.einsum("qpm,qp->qm", eigenvectors, mean_directions) ** 2
    squared_sines[squared_sines < ROUNDING_TOLERANCE] = 0
    squared_sines[~has_direction] = np.nan
    squared_sines *= results["gaps"]
    mean = squared_sines.sum(axis=1, where=has_direction) / has_direction.sum(axis=1)
    return StationarityStatistic(np.sqrt(mean), squared_sines * results["effective_sizes"])


def _solve_test_inputs(solver: PCASolver, moments: Moments) -> Results:
    """Decompose each window. An undefined eigenvector is 0, so that it adds nothing to sums."""
    eigenvalues, eigenvectors, *_ = solver(moments)
    eigenvectors[np.isnan(eigenvectors)] = 0
    return {
        "eigenvalues": eigenvalues[: solver.component_count],
        "eigenvectors": eigenvectors,
        "gaps": _compute_relative_gaps(eigenvalues, solver.component_count),
        "effective_sizes": moments.effective_sample_size,
    }


def _compute_relative_gaps(eigenvalues: Array, component_count: int) -> Array:
    """Return |λ - λ'| / (λ + λ') between each retained eigenvalue and its nearest neighbour."""
    leading = eigenvalues[: component_count + 1]
    padding = np.ones((1, leading.shape[1]))
    gaps = (leading[:-1] - leading[1:]) / (leading[:-1] + leading[1:])
    gaps = np.vstack([padding, gaps, padding])
    return np.minimum(gaps[:-1], gaps[1:])[:component_count]
