"""Test statistics for a covariance or a correlation that varies, which need no bandwidth."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex
from ..engine.solvers.eigen import compute_batched_eigh
from .contrasts import WIDE_NEIGHBOR_COUNT, NeighborMeans
from .scan import MultiscaleScan, ScanStatistic, divide_or_zero

# Of the narrow contrast, with bisquare weights. Its rows are closer to independent than those of a
# plain mean of 8, whatever the autocorrelation, which is worth about a tenth more rows.
_TAPERED_NEIGHBOR_COUNT = 20
_RIDGE = 1e-10  # of the contrasts' mean variance, which keeps their Cholesky factor defined
# A contrast z is divided by √(c typical|z|² + |z|²), which is the score of a multivariate t. With
# c = 0 every row has unit length, and the test loses power on normal data. Empirical.
_DAMPING = 8.0
# A result's entries are combined by the norm of this order. A component usually turns toward one
# other, so with order 1 the noise of the remaining entries would hide it. Empirical.
_ENTRY_NORM_ORDER = 4
_VALUES_PER_BATCH = 1_000_000  # bounds the memory of the products
# Local eigenvalues use the retained axes and this many more, toward which those can turn.
_EXTRA_EIGENVALUE_AXES = 3
_MIN_RELATIVE_EIGENVALUE = 1e-3  # of its mean, which keeps the logarithm of a zero finite


@dataclass(frozen=True, eq=False)
class ComponentBasis:
    """The global principal components along which a layer is scanned.

    Attributes
    ----------
    axes : array (axes, variables)
    variances : array (axes,)
        Positive, and in descending order.
    component_count : int
        The number of tested components. Those beyond the axes have no variance.
    is_standardized_locally : bool
    """

    axes: Array
    variances: Array
    component_count: int
    is_standardized_locally: bool


@dataclass(frozen=True, eq=False)
class CovarianceScan:
    """Scans the products of a layer's contrasts for a pattern.

    A candidate of its `ScanStatistic` is one kind of contrast, smoothed at one scale.
    """

    neighbor_means: tuple[NeighborMeans, ...]
    scan: MultiscaleScan
    weights: Array

    @classmethod
    def from_index(cls, spatial_index: SpatialIndex, weights: Array) -> Self:
        """Prepare for the rows of ``spatial_index``, which have these case ``weights``."""
        neighbor_means = (
            NeighborMeans.from_index(spatial_index, weights, _TAPERED_NEIGHBOR_COUNT, "bisquare"),
            NeighborMeans.from_index(spatial_index, weights, WIDE_NEIGHBOR_COUNT),
        )
        return cls(neighbor_means, MultiscaleScan.from_index(spatial_index, weights), weights)

    def scan_components(self, values: Array, basis: ComponentBasis) -> ScanStatistic:
        """Scan the retained eigenvalues, then their loadings, and then the whole covariance.

        ``values`` are (variables, rows).
        """
        statistics = []
        for contrasts in self._iter_contrasts(values, basis.is_standardized_locally):
            whitened = self._whiten_contrasts(basis.axes @ contrasts)
            squared_norms = np.einsum("jn,jn->n", whitened, whitened)
            parts = [
                self._scan_eigenvalues(whitened, squared_norms, basis),
                self._scan_outer_products(self._damp_locally(whitened, squared_norms), basis),
            ]
            statistics.append(_concatenate_statistics(parts, axis=1))
        return _concatenate_statistics(statistics, axis=0)

    def scan_correlations(self, values: Array) -> ScanStatistic:
        """Scan each pair of ``values`` (variables, rows), in the order of ``combinations``."""
        statistics = [
            _concatenate_statistics(
                [
                    self._scan_agreements(contrasts[first], contrasts[second])
                    for first, second in _iter_pair_batches(values.shape, diagonal_offset=1)
                ],
                axis=1,
            )
            for contrasts in self._iter_contrasts(values, divide_by_spread=True)
        ]
        return _concatenate_statistics(statistics, axis=0)

    def _iter_contrasts(self, values: Array, divide_by_spread: bool) -> Iterator[Array]:
        """Yield each kind of contrast, if requested over each variable's local root mean square."""
        for neighbor_means in self.neighbor_means:
            contrasts = neighbor_means.compute_contrasts(values)
            if divide_by_spread:
                widest = self.neighbor_means[-1]
                mean_squares = widest.compute_means(contrasts**2, include_own_unit=True)
                contrasts = divide_or_zero(contrasts, np.sqrt(np.abs(mean_squares)))
            yield contrasts

    def _whiten_contrasts(self, contrasts: Array) -> Array:
        """Whiten by Cholesky, so that each axis depends only on earlier ones."""
        covariance = (contrasts * self.weights) @ contrasts.T
        covariance += _RIDGE * (covariance.diagonal().mean() or 1) * np.eye(len(covariance))
        return np.linalg.inv(np.linalg.cholesky(covariance)) @ contrasts

    def _damp_locally(self, whitened: Array, squared_norms: Array) -> Array:
        """Bound each row, relative to the geometric mean norm around it.

        Every part of the layer then has the same weight, whatever its spread.
        """
        is_nonzero = squared_norms > 0
        log_squares = np.log(np.where(is_nonzero, squared_norms, 1))
        typical_squares = np.exp(self.scan.compute_local_means(log_squares, is_nonzero))
        return whitened / np.sqrt(_DAMPING * typical_squares + squared_norms)

    def _scan_eigenvalues(
        self, whitened: Array, squared_norms: Array, basis: ComponentBasis
    ) -> ScanStatistic:
        """Measure the variance of each log eigenvalue, with the contrasts scaled as the data.

        The variance along a global axis would not do: it also changes where a component turns.
        """
        is_nonzero = squared_norms > 0
        typical_square = np.median(squared_norms[is_nonzero]) if is_nonzero.any() else 1
        stds = np.sqrt(basis.variances[: basis.component_count + _EXTRA_EIGENVALUE_AXES, None])
        vectors = whitened[: len(stds)] * stds / np.sqrt(_DAMPING * typical_square + squared_norms)
        scale_count, _, cell_count = self.scan.smoothers.shape
        matrices = np.empty((len(stds), len(stds), scale_count, cell_count))
        for first, second in _iter_pair_batches(vectors.shape, diagonal_offset=0):
            means = self.scan.compute_window_means(vectors[first] * vectors[second], is_nonzero)
            matrices[first, second] = matrices[second, first] = means.swapaxes(0, 1)
        eigenvalues, _ = compute_batched_eigh(matrices.reshape(len(stds), len(stds), -1), 0)
        eigenvalues = eigenvalues.reshape(len(stds), scale_count, cell_count).swapaxes(0, 1)
        logs = np.zeros((scale_count, basis.component_count, cell_count))
        retained = np.nan_to_num(eigenvalues[:, : basis.component_count])
        floors = _MIN_RELATIVE_EIGENVALUE * retained.mean(axis=2, keepdims=True)
        np.log(np.maximum(retained, floors), out=logs[:, : len(stds)], where=floors > 0)
        local_logs = logs[self.scan.is_local]
        deviations = local_logs - np.median(local_logs, axis=2, keepdims=True)
        return ScanStatistic(logs.std(axis=2), np.abs(deviations))

    def _scan_outer_products(self, vectors: Array, basis: ComponentBasis) -> ScanStatistic:
        """Scan the entries of the upper triangle of u uᵀ.

        Each entry is centred in proportion to |u|², so that a spread which changes for all
        variables alike leaves no pattern.
        """
        magnitudes = np.einsum("jn,jn->n", vectors, vectors)
        global_sums = local_sums = 0.0
        for first, second in _iter_pair_batches(vectors.shape, diagonal_offset=0):
            squares = self._scan_centered(vectors[first] * vectors[second], magnitudes[None])
            entry_weights = _weight_entries(first, second, basis)
            global_sums += squares.global_values**_ENTRY_NORM_ORDER @ entry_weights.T
            local_sums += entry_weights @ squares.local_values**_ENTRY_NORM_ORDER
        if len(vectors) == 1:  # its one entry is its magnitude, and only rounding error is left
            return ScanStatistic(np.zeros_like(global_sums), np.zeros_like(local_sums))
        exponent = 1 / _ENTRY_NORM_ORDER
        return ScanStatistic(np.power(global_sums, exponent), np.power(local_sums, exponent))

    def _scan_agreements(self, first: Array, second: Array) -> ScanStatistic:
        """Scan 2ab / (a² + b²) of the contrasts (pairs, rows), which no heavy tail moves."""
        squared_norms = first**2 + second**2
        agreements = divide_or_zero(2 * first * second, squared_norms)
        return self._scan_centered(agreements, (squared_norms > 0).astype(float))

    def _scan_centered(self, products: Array, magnitudes: Array) -> ScanStatistic:
        """Scan ``products`` (entries, rows), less their mean multiple of ``magnitudes``."""
        means = divide_or_zero(products @ self.weights, magnitudes @ self.weights)
        centered = products - means[:, None] * magnitudes
        centered[np.abs(centered) < _RIDGE] = 0  # perfectly correlated variables
        return self.scan.compute_squared_z_scores(centered, magnitudes)


def _iter_pair_batches(shape: tuple[int, ...], diagonal_offset: int) -> Iterator[Array]:
    """Yield in batches the pairs (2, pairs) of the axes of an array of ``shape`` (axes, rows)."""
    axis_count, row_count = shape
    pairs = np.array(np.triu_indices(axis_count, diagonal_offset))
    batch_size = max(_VALUES_PER_BATCH // row_count, 1)
    for start in range(0, pairs.shape[1], batch_size):
        yield pairs[:, start : start + batch_size]


def _weight_entries(first_axes: Array, second_axes: Array, basis: ComponentBasis) -> Array:
    """Return the weights (tested results, entries) of the powers of the squared z-scores.

    The whole covariance counts each entry of the symmetric matrix. A component counts those that
    pair it with another. The same correlation means a smaller turn where their variances differ
    more, so such a squared z-score is multiplied by the smaller standard deviation over the larger.
    """
    is_off_diagonal = first_axes != second_axes
    components = np.arange(basis.component_count)[:, None]
    pairs_component = is_off_diagonal & ((components == first_axes) | (components == second_axes))
    std_ratios = np.sqrt(basis.variances[second_axes] / basis.variances[first_axes])
    component_weights = pairs_component * std_ratios**_ENTRY_NORM_ORDER
    return np.vstack([component_weights, 1 + is_off_diagonal])


def _concatenate_statistics(statistics: list[ScanStatistic], axis: int) -> ScanStatistic:
    """Join ``statistics`` along the candidates (``axis=0``) or the tested results (``axis=1``)."""
    return ScanStatistic(
        *(np.concatenate(arrays, axis) for arrays in zip(*statistics, strict=True))
    )
