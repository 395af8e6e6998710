"""Windows whose weights are given by a graph's adjacency matrix."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from .. import Array
from ..index.spatial_index import QueryPoints, SpatialIndex
from ..summation.neighbor_lists import NeighborLists
from .jobs import LeaveOut
from .windows import Windows


class GraphWindows(Windows):
    """Windows with stored weights.

    Parameters
    ----------
    spatial_index : SpatialIndex
        The observations.
    weight_matrix : csr_array of shape (rows, rows)
        Row ``i`` is the window of observation ``i``.
    query_points : QueryPoints, optional
        Some of the observations. All of them by default.
    """

    has_unequal_site_weights = True

    def __init__(
        self,
        spatial_index: SpatialIndex,
        weight_matrix: csr_array,
        query_points: QueryPoints | None = None,
    ) -> None:
        self.spatial_index = spatial_index
        self.query_points = spatial_index.query_points if query_points is None else query_points
        self._weight_matrix = weight_matrix
        self._focal_rows = self.own(np.arange(len(spatial_index)))

    def with_query_points(self, query_points: QueryPoints) -> Self:
        return type(self)(self.spatial_index, self._weight_matrix, query_points)

    @property
    def typical_row_count(self) -> float:
        return max(self._weight_matrix.nnz / len(self.spatial_index), 1)

    @property
    def self_weights(self) -> Array:
        return self.own(self._weight_matrix.diagonal())

    def iter_neighbor_lists(
        self, batch: slice, leave_out: LeaveOut = False
    ) -> Iterator[NeighborLists]:
        focal_rows = self._focal_rows[batch]
        weights = self._weight_matrix[focal_rows]
        if leave_out:
            endpoints = np.array([weights.indices, focal_rows.repeat(np.diff(weights.indptr))])
            if leave_out is True:
                _, site_of_row = self.spatial_index.sites
                endpoints = site_of_row[endpoints]
            weights.data = weights.data * (endpoints[0] != endpoints[1])
            weights.eliminate_zeros()
        yield NeighborLists.from_csr(weights)
