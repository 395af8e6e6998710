"""Each row's difference from the mean of its nearest neighbours.

A contrast is a high-pass filter. It removes the smooth part of the data, which is what makes a
stationary but autocorrelated layer look as if its covariance varied.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex
from ..engine.neighborhoods.kernel import KernelWindows
from ..engine.summation.kernels import KERNELS

NARROW_NEIGHBOR_COUNT = 8  # removes most autocorrelation
# Keeps smooth factors under independent noise, of which a narrow contrast leaves only the noise.
WIDE_NEIGHBOR_COUNT = 40
# Relative to a variable's standard deviation. A smaller contrast is the rounding error of a mean.
_ZERO_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class NeighborMeans:
    """Averages values over each row's nearest other units, ties included.

    A unit is a site, or in a dated layer a site on one date.

    Attributes
    ----------
    kernel_weights : sparse matrix (units, units)
        Each row holds the weights of one unit's neighbours.
    unit_of_row : array of int
    weights : array
        Of the rows.
    """

    kernel_weights: csr_array
    unit_of_row: Array
    weights: Array

    @classmethod
    def from_index(
        cls,
        spatial_index: SpatialIndex,
        weights: Array,
        neighbor_count: int,
        kernel: str = "boxcar",
    ) -> Self:
        """Find the ``neighbor_count`` nearest other units of each row of ``spatial_index``."""
        unit_index, unit_of_row = index_units(spatial_index)
        window_size = min(neighbor_count + 1, len(unit_index))
        windows = KernelWindows(unit_index, KERNELS[kernel], 0, window_size)
        return cls(
            windows.build_weight_matrix(slice(0, len(unit_index)), "row"), unit_of_row, weights
        )

    def compute_means(self, values: Array, include_own_unit: bool = False) -> Array:
        """Return the weighted means of ``values`` (variables, rows), or NaN without neighbours."""
        weighted_rows = [*(values * self.weights), self.weights]
        unit_sums = np.column_stack([np.bincount(self.unit_of_row, row) for row in weighted_rows])
        sums = self.kernel_weights @ unit_sums
        if include_own_unit:
            sums += unit_sums
        means = sums.T[:-1] / np.where(sums[:, -1] > 0, sums[:, -1], np.nan)
        return np.take(means, self.unit_of_row, axis=1)

    def compute_contrasts(self, values: Array) -> Array:
        """Return each row's values less its neighbours' mean, and 0 where it has no neighbours."""
        contrasts = np.nan_to_num(values - self.compute_means(values))
        contrasts[np.abs(contrasts) <= _ZERO_TOLERANCE * values.std(axis=1, keepdims=True)] = 0
        return contrasts


def index_units(spatial_index: SpatialIndex) -> tuple[SpatialIndex, Array]:
    """Index the distinct locations, with time as an axis if there is one.

    Returns
    -------
    SpatialIndex
    array of int
        Each row's position in that index.
    """
    if spatial_index.times is None and not spatial_index.has_repeated_sites:
        return spatial_index, np.arange(len(spatial_index))
    points = spatial_index.append_time_axis(spatial_index.query_points)
    unit_points, unit_of_row = np.unique(points, axis=1, return_inverse=True)
    unit_index, order = SpatialIndex.build(unit_points, unit_points[:0])
    return unit_index, np.argsort(order)[unit_of_row]
