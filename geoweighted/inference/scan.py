"""Smooths row scores at several scales, and measures how far the result is from zero.

The rows are summed into a bounded number of cells first, so the cost is linear in the rows.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csc_array, csr_array

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex
from ..engine.neighborhoods.kernel import KernelWindows
from ..engine.summation.kernels import KERNELS

_CELLS_PER_WINDOW = 16  # at least, in the narrowest. Empirical: resolution against time.
# Of the rows. The first window is nearly a linear trend, which is the most common pattern.
_WINDOW_FRACTIONS = (1, 1 / 2, 1 / 5, 1 / 10)
# A large layer adds these, as long as a window holds enough rows to estimate a covariance.
_NARROW_WINDOW_FRACTIONS = (1 / 25, 1 / 60)
_MIN_NARROW_WINDOW_ROWS = 100
_MIN_WINDOW_CELLS = 4


class ScanStatistic(NamedTuple):
    """The evidence for a pattern in one layer. A candidate is one way to look, such as one scale.

    Attributes
    ----------
    global_values : array (candidates, tested results)
    local_values : array (local candidates, tested results, cells)
        Both are positive, or 0 for a result that the layer does not define.
    """

    global_values: Array
    local_values: Array


@dataclass(frozen=True, eq=False)
class MultiscaleScan:
    """Bisquare smoothers over the cells of a layer.

    Attributes
    ----------
    cell_of_row : int array (rows,)
    aggregator : sparse matrix (rows, cells)
        Holds each row's weight.
    smoothers, squared_smoothers : array (scales, cells, cells)
        Each column holds one window's weights, or their squares.
    is_local : bool array (scales,)
        False where a window is too wide to single out a place.
    """

    cell_of_row: Array
    aggregator: csr_array
    smoothers: Array
    squared_smoothers: Array
    is_local: Array

    @classmethod
    def from_index(cls, spatial_index: SpatialIndex, weights: Array) -> Self:
        """Build the smoothers over space, and in a dated layer also over time and over both."""
        points = spatial_index.tree.points
        axis_sets = [slice(None)]
        if spatial_index.times is not None and np.ptp(spatial_index.times):
            points = np.vstack([points, spatial_index.times * spatial_index.natural_time_scale])
            axis_sets += [slice(-1), slice(-1, None)]
        row_count = len(spatial_index)
        fractions = [*_WINDOW_FRACTIONS]
        fractions += [
            fraction
            for fraction in _NARROW_WINDOW_FRACTIONS
            if fraction * row_count >= _MIN_NARROW_WINDOW_ROWS
        ]
        cell_of_row = _split_into_cells(points, _CELLS_PER_WINDOW / min(fractions))
        cell_sizes = np.bincount(cell_of_row)
        centers = np.array([np.bincount(cell_of_row, axis) for axis in points]) / cell_sizes
        smoothers = np.concatenate(
            [_build_smoothers(centers[axes], fractions) for axes in axis_sets]
        )
        aggregator = csr_array((weights / weights.mean(), cell_of_row, np.arange(row_count + 1)))
        is_local = np.tile(np.array(fractions) < 1, len(axis_sets))
        return cls(cell_of_row, aggregator, smoothers, smoothers**2, is_local)

    def compute_squared_z_scores(self, scores: Array, magnitudes: Array) -> ScanStatistic:
        """Smooth each entry of ``scores`` (entries, rows), and square it over its variance.

        The scores have the sum 0, and standard deviations in proportion to ``magnitudes``
        (entries or 1, rows). A candidate of the result is a scale. Its global values are means over
        the cells, with the expectation 1 for independent rows. Its local values are about the
        median cell, because a pattern in one district shifts the mean away from all the others.
        """
        weights = self.aggregator.data
        variances = magnitudes**2 * weights
        factors = divide_or_zero(scores**2 @ weights**2, variances @ weights)[:, None]
        sums = self._smooth_values(scores, self.smoothers)
        sum_variances = self._smooth_values(variances, self.squared_smoothers) * factors.astype(
            np.float32
        )
        global_values = divide_or_zero(sums**2, sum_variances).mean(axis=2, dtype=float)

        local_sums = sums[self.is_local]
        totals = self._smooth_values(magnitudes, self.smoothers)[self.is_local]
        local_sums -= totals * np.median(divide_or_zero(local_sums, totals), axis=2, keepdims=True)
        return ScanStatistic(
            global_values, divide_or_zero(local_sums**2, sum_variances[self.is_local])
        )

    def compute_window_means(self, values: Array, is_included: Array) -> Array:
        """Return the means (scales, entries, cells) of ``values`` (entries, rows).

        ``values`` must be 0 outside ``is_included`` (rows,). A window without such rows gets 0.
        """
        sums = self._smooth_values(np.vstack([values, is_included]), self.smoothers)
        return divide_or_zero(sums[:, :-1], sums[:, -1:])

    def compute_local_means(self, values: Array, is_included: Array) -> Array:
        """Return the mean of ``values`` (rows,) over the tenth of the layer around each row."""
        smoother = self.smoothers[len(_WINDOW_FRACTIONS) - 1]
        sums = self._smooth_values(np.array([values, is_included]), smoother)
        return divide_or_zero(*sums)[self.cell_of_row]

    def _smooth_values(self, values: Array, smoothers: Array) -> Array:
        """Return the weighted sums (scales, entries, windows) of ``values`` (entries, rows)."""
        return (self._transposed_aggregator @ values.T).T.astype(np.float32) @ smoothers

    @cached_property
    def _transposed_aggregator(self) -> csc_array:
        """Transposing it in every product would take longer than the product."""
        return self.aggregator.T


def divide_or_zero(numerators: Array, denominators: Array) -> Array:
    """Divide, with 0 where a denominator is not positive."""
    return np.divide(
        numerators, denominators, out=np.zeros_like(numerators), where=denominators > 0
    )


def _split_into_cells(points: Array, min_cell_count: float) -> Array:
    """Return each point's cell. Cells are halved along their widest axis, as in a k-d tree."""
    point_count = points.shape[1]
    level_count = math.ceil(math.log2(min_cell_count))
    if point_count <= 2**level_count:
        return np.arange(point_count)
    point_indices = np.arange(point_count)
    cells = np.zeros(point_count, np.int64)
    for _ in range(level_count):
        sizes = np.bincount(cells)
        deviations = [axis - (np.bincount(cells, axis) / sizes)[cells] for axis in points]
        widest_axes = np.argmax([np.bincount(cells, axis**2) for axis in deviations], axis=0)
        order = np.lexsort([points[widest_axes[cells], point_indices], cells])
        ranks = np.empty(point_count, np.int64)
        ranks[order] = point_indices - (sizes.cumsum() - sizes).repeat(sizes)
        cells = 2 * cells + (ranks >= sizes[cells] // 2)
    return cells


def _build_smoothers(centers: Array, fractions: list[float]) -> Array:
    """Return the weights (scales, cells, windows) of windows that hold these parts of the cells."""
    cell_count = centers.shape[1]
    cell_index, order = SpatialIndex.build(centers, centers[:0])
    smoothers = np.empty((len(fractions), cell_count, cell_count), np.float32)
    for smoother, fraction in zip(smoothers, fractions, strict=True):
        window_size = min(max(round(fraction * cell_count), _MIN_WINDOW_CELLS), cell_count)
        windows = KernelWindows(cell_index, KERNELS["bisquare"], 0, window_size)
        weight_matrix = windows.build_weight_matrix(slice(0, cell_count))
        smoother[np.ix_(order, order)] = weight_matrix.toarray().T
    return smoothers
