"""Nested cells of nearby rows, whose central rows stand for them in costly computations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import cKDTree

from ...engine import Array
from ...engine.index.spatial_index import QueryPoints, SpatialIndex
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.runtime import execution
from ...engine.summation.features import MomentFeatures
from ...engine.summation.moments import Moments

# At least this many cells for each window's effective number of rows. A bisquare window is then
# five to seven cells wide, which resolves 2.5 times the frequency that it attenuates by half.
_CELLS_PER_WINDOW = 12
# Beyond this many cells, half as many for each window: a layer of that many windows determines its
# fields well enough without the finest scale.
_MANY_CELLS = 8192
_MIN_CELL_COUNT = 64  # resolves three waves across the layer, however wide the windows are
_MEASURED_WINDOW_COUNT = 32
_WINDOW_SIZE_QUANTILE = 0.25  # under a fixed bandwidth, the sparser windows set the resolution
# Points on a sphere are projected on a plane if their depth is below this fraction of their width.
_MAX_RELATIVE_DEPTH = 0.2
_INTERPOLATED_ANCHOR_COUNT = 4  # the corners of a square, as in bilinear interpolation
_TIE_BREAK = 1e-6  # far above rounding error, so that a change of units chooses the same axis


@dataclass(frozen=True, eq=False)
class FieldCoordinates:
    """Maps locations and times to the Euclidean space in which the coefficients are stationary.

    Attributes
    ----------
    origin : array of shape (dimensions, 1)
    projection : array of shape (spatial axes, dimensions)
    time_origin, time_scale : float
        With a ``time_scale`` of 0 there is no time axis.
    """

    origin: Array
    projection: Array
    time_origin: float
    time_scale: float

    @classmethod
    def from_index(cls, spatial_index: SpatialIndex, time_scale: float) -> Self:
        """Centre the points. ``time_scale`` is capped where dates are a layer's diameter apart."""
        points = spatial_index.tree.points
        origin = points.mean(axis=1, keepdims=True)
        projection = np.eye(len(points))
        if spatial_index.sphere_radius:
            variances, axes = np.linalg.eigh(np.cov(points, ddof=0))
            if variances[0] <= _MAX_RELATIVE_DEPTH**2 * variances[-1]:
                projection = _build_tangent_axes(axes[:, 0] * np.sign(axes[:, 0] @ origin[:, 0]))
        times = spatial_index.times_or_zeros
        time_steps = np.diff(np.unique(times)) if time_scale else np.empty(0)
        if not len(time_steps):
            return cls(origin, projection, 0.0, 0.0)
        max_scale = (spatial_index.diameter or 1.0) / float(np.median(time_steps))
        return cls(origin, projection, float(times.mean()), min(time_scale, max_scale))

    def transform_points(self, query_points: QueryPoints) -> Array:
        """Return the coordinates (axes, query points)."""
        points = self.projection @ (query_points.points - self.origin)
        if not self.time_scale:
            return points
        return np.vstack([points, self.time_scale * (query_points.times - self.time_origin)])


def _build_tangent_axes(normal: Array) -> Array:
    """Return the unit vectors east and north (2, 3) of the plane with this ``normal``."""
    longitude = np.arctan2(normal[1], normal[0])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    return np.array([east, np.cross(normal, east)])


@dataclass(frozen=True, eq=False)
class Cells:
    """The leaves of a balanced binary tree: cells 2i and 2i + 1 are siblings, at every depth.

    Attributes
    ----------
    coordinates : FieldCoordinates
    points : array of shape (axes, rows)
    cell_of_row : integer array of shape (rows,)
        Rows at one point share a cell. It is 0 for a row that has no fit.
    has_fit : boolean array of shape (rows,)
    anchor_rows : integer array of shape (cells,)
        The row nearest the centroid of each cell. Their number is a power of two.
    point_count : int
        The number of distinct points that have a fit.
    window_size : float
        The effective number of rows in a narrow window.
    """

    coordinates: FieldCoordinates
    points: Array
    cell_of_row: Array
    has_fit: Array
    anchor_rows: Array
    point_count: int
    window_size: float

    @classmethod
    def from_windows(cls, windows: Windows, time_scale: float, has_fit: Array) -> Self:
        """Divide the rows in the mask ``has_fit``, finely enough to resolve ``windows``."""
        spatial_index = windows.spatial_index
        coordinates = FieldCoordinates.from_index(spatial_index, time_scale)
        points = coordinates.transform_points(spatial_index.query_points)
        rows = np.flatnonzero(has_fit)
        point_ids = spatial_index.sites[1][rows]
        if coordinates.time_scale:
            dates, date_ids = np.unique(spatial_index.times_or_zeros[rows], return_inverse=True)
            point_ids = point_ids * len(dates) + date_ids
        _, first_indices, point_of_row = np.unique(point_ids, True, True)
        # The rows' order depends on their values, so ties are broken in that of the coordinates.
        order = np.lexsort(points[:, rows[first_indices]])
        point_rows = rows[first_indices[order]]
        point_of_row = np.argsort(order)[point_of_row]

        window_size = _measure_window_size(windows, point_rows)
        cell_count = max(_CELLS_PER_WINDOW * len(rows) / window_size, _MIN_CELL_COUNT)
        cell_count = max(min(cell_count, _MANY_CELLS), cell_count / 2)
        depth = min(int(np.ceil(np.log2(cell_count))), int(np.log2(len(point_rows))))
        cell_of_point = _split_at_medians(points[:, point_rows], depth)
        cell_of_row = np.zeros(len(has_fit), np.int64)
        cell_of_row[rows] = cell_of_point[point_of_row]
        anchor_rows = point_rows[_find_central_points(points[:, point_rows], cell_of_point)]
        return cls(
            coordinates, points, cell_of_row, has_fit, anchor_rows, len(point_rows), window_size
        )

    def __len__(self) -> int:
        return len(self.anchor_rows)

    @cached_property
    def anchor_points(self) -> Array:
        """The coordinates (axes, cells) of ``anchor_rows``."""
        return self.points[:, self.anchor_rows]

    @cached_property
    def spacings(self) -> Array:
        """The distance (cells,) from each anchor to the farthest that it is interpolated with."""
        rank = min(_INTERPOLATED_ANCHOR_COUNT + 1, len(self))
        return cKDTree(self.anchor_points.T).query(self.anchor_points.T, [rank])[0][:, 0]

    def build_sum_matrix(self, row_weights: Array) -> csr_array:
        """Return the matrix (cells, rows) that sums each cell's rows under ``row_weights``."""
        offsets, rows = self._members
        shape = (len(self), len(self.has_fit))
        return csr_array((row_weights[rows], rows, offsets), shape)

    @cached_property
    def _members(self) -> tuple[Array, Array]:
        """The offsets (cells + 1,) of the cells, and the rows with a fit sorted by cell."""
        rows = np.flatnonzero(self.has_fit)
        rows = rows[np.argsort(self.cell_of_row[rows], kind="stable")]
        return np.searchsorted(self.cell_of_row[rows], np.arange(len(self) + 1)), rows

    def build_interpolation_matrix(self, points: Array) -> csr_array:
        """Return the weights (points, cells) of the anchors nearest to ``points`` (axes, points).

        A weight falls to zero at the next nearest anchor, so the interpolant is continuous.
        """
        count = min(_INTERPOLATED_ANCHOR_COUNT, len(self) - 1)
        tree = cKDTree(self.anchor_points.T)
        distances, cells = tree.query(points.T, count + 1, workers=execution.get_thread_count())
        weights = (1 + _TIE_BREAK - distances[:, :-1] / distances[:, -1:]) ** 2
        weights /= weights.sum(axis=1, keepdims=True)
        offsets = np.arange(0, weights.size + 1, count)
        shape = (len(weights), len(self))
        return csr_array((weights.ravel(), cells[:, :-1].ravel(), offsets), shape)

    def measure_extrapolation(self, points: Array) -> Array:
        """Return how much farther than a cell's spacing each of ``points`` is from every row."""
        rows = np.flatnonzero(self.has_fit)
        tree = cKDTree(self.points[:, rows].T, balanced_tree=False, compact_nodes=False)
        distances, nearest = tree.query(points.T, workers=execution.get_thread_count())
        return np.maximum(distances - self.spacings[self.cell_of_row[rows[nearest]]], 0)


def _measure_window_size(windows: Windows, rows: Array) -> float:
    """Return a low quantile of (Σ w)² / Σ w² over the windows of some of ``rows``."""
    positions = np.linspace(0, len(rows) - 1, _MEASURED_WINDOW_COUNT).astype(np.int64)
    query_points = windows.spatial_index.query_points.select(np.unique(rows[positions]))
    features = MomentFeatures(np.empty((0, len(windows.spatial_index))), None, "weight")
    sizes = windows.with_query_points(query_points).solve_sums(_get_effective_size, features)
    return float(np.quantile(sizes["size"], _WINDOW_SIZE_QUANTILE))


def _get_effective_size(moments: Moments) -> Results:
    return {"size": moments.effective_sample_size}


def _split_at_medians(points: Array, depth: int) -> Array:
    """Halve ``points`` (axes, points) ``depth`` times, each time across its widest axis.

    Returns each point's leaf. There must be at least 2 ** ``depth`` points.
    """
    point_count = points.shape[1]
    order = np.arange(point_count)
    preference = 1 + _TIE_BREAK * np.arange(len(points))[:, None]
    for level in range(depth + 1):
        offsets = (np.arange(2**level + 1) * point_count) >> level
        nodes = np.arange(2**level)
        node_of_position = nodes.repeat(np.diff(offsets))
        if level == depth:
            break
        ordered = points[:, order]
        lows = np.minimum.reduceat(ordered, offsets[:-1], axis=1)
        widths = np.maximum.reduceat(ordered, offsets[:-1], axis=1) - lows
        axes = np.argmax(widths * preference, axis=0)
        values = ordered[axes[node_of_position], np.arange(point_count)]
        fractions = (values - lows[axes, nodes][node_of_position]) / (
            2 * widths[axes, nodes][node_of_position]
        )
        order = order[np.argsort(node_of_position + np.nan_to_num(fractions), kind="stable")]
    leaves = np.empty(point_count, np.int64)
    leaves[order] = node_of_position
    return leaves


def _find_central_points(points: Array, cell_of_point: Array) -> Array:
    """Return the index of the point nearest each cell's centroid, and the first one of a tie."""
    counts = np.bincount(cell_of_point)
    centroids = np.array([np.bincount(cell_of_point, axis) for axis in points]) / counts
    squares = ((points - centroids[:, cell_of_point]) ** 2).sum(axis=0)
    minima = np.full(len(counts), np.inf)
    np.minimum.at(minima, cell_of_point, squares)
    candidates = np.flatnonzero(squares <= (1 + _TIE_BREAK) * minima[cell_of_point])
    return candidates[np.unique(cell_of_point[candidates], return_index=True)[1]]
