"""A fast Gauss transform: sums over Gaussian windows at a cost independent of their width.

A Gaussian is the convolution of two narrower ones. So the rows are first convolved onto a regular
grid, and each query point then sums the grid's nodes with the rest of its bandwidth. The
trapezoidal rule makes that exact to exp(-tail_exponent) of a weight.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import Array
from ..index.kd_tree import KDTree, build_tree
from ..index.radii import count_within_distance
from ..index.spatial_index import QueryPoints
from ..runtime import execution
from .chebyshev import build_empty_interpolants
from .direct import compute_window_sums
from .feature_table import WindowSums
from .features import MIN_RELATIVE_SUM, Features
from .kernels import EXCLUDE_NOTHING, KERNELS, NO_ROW, QueryBatch

# The constants in this group are empirical, and affect only time and memory.
_BANDWIDTH_RATIO = 1.3  # of the widest bandwidth that shares a grid to the narrowest
_BASE_BANDWIDTH = 0.88  # of the median: about 1 / √1.3, which centres the median in its class
_NODES_PER_BLOCK_SIDE = 6
_MIN_SPEEDUP = 2  # of each of a grid's two steps over direct summation
_MAX_EXCESS_NODES = 4000  # of a grid, above its number of query points
_DISC_WIDTH = 1.8  # about √π: the side of a square with the area of the unit disc
_ROWS_PER_CONVOLUTION_BATCH = 2000
_MIN_CONVOLUTION_BATCH_COUNT = 4
_COUNT_SAMPLE_SIZE = 40  # points whose neighbours are counted to estimate a cost

# A finer spacing, relative to the coordinates, would leave the nodes' positions under 9 digits.
_MIN_RELATIVE_SPACING = 1e-7
# A window is summed directly unless its total weight exceeds this plus two rows per variable. The
# total stands in for the row count, so it must pass a solve's test for too few rows.
_MIN_TOTAL_WEIGHT = 5.0
# Scaling a window to its nearest row scales the error too, so it is limited to this factor.
_MAX_WEIGHT_SCALE = 2
_MAGNITUDE_SAMPLE_SIZE = 5000  # rows, besides each column's extremes
_NO_GRID = -1


class ConvolutionGrid(NamedTuple):
    """The features, convolved with a Gaussian of ``bandwidth``, at nodes ``spacing`` apart."""

    tree: KDTree
    features: Features
    bandwidth: float
    spacing: float


class GridConvolution:
    """The Gaussian-weighted sums of the first range of ``features``.

    Query points with similar bandwidths share a grid. The parameters are as in `GaussTransform`.

    Attributes
    ----------
    grid_index : ndarray of int of shape (queries,)
        Each query point's grid, or -1 where direct summation is cheaper.
    """

    def __init__(
        self,
        tree: KDTree,
        points: Array,
        radii: Array,
        features: Features,
        tail_exponent: float,
        max_direct_cost: float,
    ) -> None:
        self._radii = radii
        self._tail_exponent = tail_exponent
        self._sum_count = int(np.ptp(features.table.feature_ranges[0]))
        self._grids: list[ConvolutionGrid] = []
        self.grid_index = np.full(len(radii), _NO_GRID)
        base_radius = _BASE_BANDWIDTH * np.median(radii)
        levels = np.floor(np.log(radii / base_radius) / math.log(_BANDWIDTH_RATIO))
        for level in np.unique(levels[np.isfinite(levels)]):
            indices = np.flatnonzero(levels == level)
            level_points = np.take(points, indices, axis=1)
            grid = self._build_grid(tree, level_points, radii[indices], features, max_direct_cost)
            if grid is not None:
                self.grid_index[indices] = len(self._grids)
                self._grids.append(grid)

    def _build_grid(
        self, tree: KDTree, points: Array, radii: Array, features: Features, max_direct_cost: float
    ) -> ConvolutionGrid | None:
        """Return a grid for these query points, or None if it would be slower or inaccurate."""
        support_radius = math.sqrt(2 * self._tail_exponent)  # in bandwidths
        # The grid takes half of the narrowest window's variance. At this spacing the trapezoidal
        # rule's aliasing error is exp(-tail_exponent).
        bandwidth = radii.min() / math.sqrt(2)
        spacing = math.pi * bandwidth / math.sqrt(self._tail_exponent)
        if spacing < _MIN_RELATIVE_SPACING * np.abs(points).max():
            return None

        # Costs are numbers of weights.
        rows_per_window = _estimate_rows_within(tree, points, support_radius * np.median(radii))
        max_cost = len(radii) * min(rows_per_window, max_direct_cost) / _MIN_SPEEDUP
        max_node_distance = support_radius * math.sqrt(radii.max() ** 2 - bandwidth**2)
        nodes_per_window = (_DISC_WIDTH * max_node_distance / spacing) ** len(points)
        if len(radii) * nodes_per_window > max_cost:
            return None
        nodes = _build_grid_nodes(points, spacing, max_node_distance)
        node_count = nodes.shape[1]
        if node_count > len(radii) + _MAX_EXCESS_NODES:
            return None
        if node_count * _estimate_rows_within(tree, nodes, support_radius * bandwidth) > max_cost:
            return None

        node_tree, _ = build_tree(nodes)
        node_sums = self._convolve_onto_nodes(tree, features, node_tree, bandwidth)
        return ConvolutionGrid(node_tree, Features(node_sums), bandwidth, spacing)

    def _convolve_onto_nodes(
        self, tree: KDTree, features: Features, node_tree: KDTree, bandwidth: float
    ) -> Array:
        """Return the Gaussian-weighted sums of the rows' features at all nodes: (sums, nodes)."""
        nodes = QueryPoints(node_tree.points, node_tree.tile_offsets)

        def convolve_batch(batch: slice) -> Array:
            batch_nodes = nodes.select(np.arange(batch.start, batch.stop))
            radii = np.full(len(batch_nodes), bandwidth)
            return self._sum_directly(tree, features, batch_nodes, radii)

        batch_size = 1 + min(
            len(nodes) * _ROWS_PER_CONVOLUTION_BATCH // tree.points.shape[1],
            len(nodes) // _MIN_CONVOLUTION_BATCH_COUNT,
        )
        return np.hstack(
            execution.parallel_map(convolve_batch, nodes.split_into_batches(batch_size))
        )

    def _sum_directly(
        self, tree: KDTree, features: Features, query_points: QueryPoints, radii: Array
    ) -> Array:
        """Return the Gaussian-weighted sums (sums, queries) over the points of ``tree``."""
        kernel = KERNELS["gaussian"]
        queries = QueryBatch(
            points=query_points.points,
            tile_offsets=query_points.tile_offsets,
            excluded_rows=np.full(len(radii), NO_ROW),
            max_squared_distance=2 * self._tail_exponent * radii**2,
            inverse_radii=1 / radii,
            nearest_distances=np.zeros(len(radii)),
            kernel_code=kernel.code,
            sphere_radius=0.0,
            min_squared_distance=EXCLUDE_NOTHING,
        )
        interpolants = build_empty_interpolants(tree, features)
        candidate_limit = tree.points.shape[1]
        return compute_window_sums(
            tree, kernel, queries, features, interpolants, candidate_limit, is_approximate=False
        ).weight_sums

    def compute_sums(self, queries: QueryBatch, batch: slice) -> Array:
        """Return the sums (sums, queries) at ``batch`` of the query points; NaN without a grid."""
        grid_index = self.grid_index[batch]
        batch_points = QueryPoints(queries.points, queries.tile_offsets)
        sums = np.full((self._sum_count, queries.query_count), np.nan)
        for grid_number in np.unique(grid_index[grid_index != _NO_GRID]):
            grid = self._grids[grid_number]
            indices = np.flatnonzero(grid_index == grid_number)
            radii = self._radii[batch][indices]
            remaining_radii = np.sqrt(radii**2 - grid.bandwidth**2)
            node_sums = self._sum_directly(
                grid.tree, grid.features, batch_points.select(indices), remaining_radii
            )
            # The trapezoidal rule's step, over the peak of the two Gaussians' convolution.
            axis_factors = (
                grid.spacing * radii / (math.sqrt(2 * math.pi) * grid.bandwidth * remaining_radii)
            )
            sums[:, indices] = node_sums * axis_factors ** len(queries.points)
        return sums


class GaussTransform:
    """All the sums of one pass over Gaussian windows in the plane.

    Parameters
    ----------
    tree : KDTree
        The observations.
    points : ndarray of shape (2, queries)
        All query points of the pass.
    radii : ndarray of shape (queries,)
        Their bandwidths, as distances.
    features : Features
    tail_exponent : float
        The error is about exp(-tail_exponent) of a weight.
    max_direct_cost : float
        The most that summing one window directly costs, in rows.

    Attributes
    ----------
    direct_fraction : float
        The fraction of the query points that have no grid.
    """

    def __init__(
        self,
        tree: KDTree,
        points: Array,
        radii: Array,
        features: Features,
        tail_exponent: float,
        max_direct_cost: float,
    ) -> None:
        table = features.table
        self._features = features
        # A grid node serves many windows, so all rows are centred on the layer's centre.
        self._table = table._replace(
            columns=table.columns - features.center[:, None],
            is_centered=np.zeros_like(table.is_centered),
        )

        def build_convolution(features: Features, radii: Array) -> GridConvolution:
            return GridConvolution(tree, points, radii, features, tail_exponent, max_direct_cost)

        # The square of a Gaussian is a Gaussian that is narrower by √2.
        radius_factors = (1, math.sqrt(0.5))
        self._convolutions = [
            build_convolution(Features.from_table_range(self._table, start, stop), radii * factor)
            for (start, stop), factor in zip(table.feature_ranges, radius_factors, strict=True)
            if stop > start
        ]
        first_sum_counts_rows = table.feature_ranges[0, 0] == 0 and np.array_equal(
            table.columns[0], table.row_counts
        )
        self._count_convolution = None
        if not first_sum_counts_rows:
            self._count_convolution = build_convolution(Features(table.row_counts[None]), radii)
        self.direct_fraction = max(
            float(np.mean(convolution.grid_index == _NO_GRID)) for convolution in self._convolutions
        )
        # Scaled so that `Features.detect_cancellation` rejects a sum below exp(-tail_exponent / 2)
        # of the largest feature: such a sum comes from the inaccurate tails.
        self._magnitudes = (
            self._estimate_max_features() * math.exp(-tail_exponent / 2) / MIN_RELATIVE_SUM
        )

    def _estimate_max_features(self) -> Array:
        """Return each feature's largest absolute value in a sample with every column's extremes."""
        columns = self._table.columns
        rows = np.unique(np.linspace(0, columns.shape[1] - 1, _MAGNITUDE_SAMPLE_SIZE).astype(int))
        rows = np.append(rows, [columns.argmax(axis=1), columns.argmin(axis=1)])
        return np.abs(self._compute_row_features(rows)).max(axis=1)

    def _compute_row_features(self, rows: Array) -> Array:
        """Return all features of ``rows``, of shape (features, rows)."""
        features = list(self._table.columns[:, rows])
        for left, right in self._table.product_pairs:
            features.append(features[left] * features[right])
        return np.array(features)

    def compute_sums(self, queries: QueryBatch, batch: slice) -> tuple[WindowSums, Array]:
        """Sum the windows of ``queries``, which are ``batch`` of the query points.

        Returns
        -------
        sums : WindowSums
            Its ``row_counts`` are the total kernel weights, a lower bound on the counts.
        inaccurate_indices : ndarray of int
            The windows that have no grid or too large an error, and must be summed directly.
        """
        sums = WindowSums.zeros(self._table, queries.query_count)
        sums.center[:] = self._features.center[:, None]
        # An omitted row is at its query point, so it has the weight 1 before scaling.
        if queries.excluded_rows[0] == NO_ROW:
            excluded_features = np.zeros((len(self._features), 1))
        else:
            excluded_features = self._compute_row_features(queries.excluded_rows)
        weight_scales = np.exp((queries.nearest_distances * queries.inverse_radii) ** 2 / 2)
        outputs = (sums.weight_sums, sums.squared_weight_sums)
        for index, convolution in enumerate(self._convolutions):
            start, stop = self._table.feature_ranges[index]
            totals = convolution.compute_sums(queries, batch) - excluded_features[start:stop]
            outputs[index][:] = totals * weight_scales ** (index + 1)
        if self._count_convolution is None:
            sums.row_counts[:] = sums.weight_sums[0]
        else:
            sums.row_counts[:] = self._count_convolution.compute_sums(queries, batch)[0]

        variable_count = len(self._features) ** 0.5  # roughly, since most features are products
        is_accurate = sums.row_counts > _MIN_TOTAL_WEIGHT + 2 * variable_count
        is_accurate &= weight_scales < _MAX_WEIGHT_SCALE
        is_accurate &= np.isfinite(sums.weight_sums[0] + sums.squared_weight_sums[:1].sum(axis=0))
        is_accurate &= ~self._features.detect_cancellation(sums, self._magnitudes)
        return sums, np.flatnonzero(~is_accurate)


def _estimate_rows_within(tree: KDTree, points: Array, distance: float) -> float:
    """Return the mean number of rows within ``distance`` of a sample of ``points``."""
    sample = np.ascontiguousarray(points[:, :: 1 + points.shape[1] // _COUNT_SAMPLE_SIZE])
    counts = np.empty(sample.shape[1])
    count_within_distance(tree, sample, float(distance), counts)
    return float(counts.mean())


def _build_grid_nodes(points: Array, spacing: float, max_distance: float) -> Array:
    """Return the nodes (dimensions, nodes) of the blocks within ``max_distance`` of a point."""
    dimension_count = len(points)
    block_side = _NODES_PER_BLOCK_SIDE * spacing
    margin = math.ceil(max_distance / block_side)  # in blocks
    origin = points.min(axis=1, keepdims=True)
    point_blocks = ((points - origin) // block_side).astype(np.int64) + margin
    shape = tuple(point_blocks.max(axis=1) + margin + 1)
    strides = np.cumprod([1, *shape[:0:-1]])[::-1]

    # Dilate the set of occupied blocks, as flat indices, by a disc.
    block_offsets = np.indices([2 * margin + 1] * dimension_count).reshape(dimension_count, -1)
    block_offsets -= margin
    block_gaps = np.linalg.norm(np.maximum(np.abs(block_offsets) - 1, 0), axis=0) * block_side
    block_offsets = block_offsets[:, block_gaps < max_distance]
    blocks = np.unique(np.unique(strides @ point_blocks)[:, None] + strides @ block_offsets)

    corners = (np.array(np.unravel_index(blocks, shape)) - margin) * _NODES_PER_BLOCK_SIDE
    node_offsets = np.indices([_NODES_PER_BLOCK_SIDE] * dimension_count)
    nodes = corners[..., None] + node_offsets.reshape(dimension_count, 1, -1)
    return origin + spacing * nodes.reshape(dimension_count, -1)
