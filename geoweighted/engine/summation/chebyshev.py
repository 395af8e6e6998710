"""Chebyshev interpolants that replace whole tree nodes, which makes wide windows cheap.

Inside a window a kernel is a smooth function of an observation's position, so over one node it
equals its interpolant on a small grid. The node's rows can then be replaced by the grid's points,
each carrying the rows' features times its interpolation weights, as in a barycentric Lagrange
treecode. The bisquare, parabolic and boxcar kernels are polynomials in the plane, so for them this
is an identity. For the others, and on the sphere, a node is used only if its error is small enough.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from .. import Array
from ..index.kd_tree import TILE_SIZE, KDTree
from ..runtime import execution
from ..runtime.compiler import jit_cached
from .feature_table import FeatureTable, accumulate_product, fill_features
from .features import Features
from .kernels import Kernel

# These three are empirical, for interpolation to rounding error. See `Kernel.max_exact_node_size`.
_NONPOLYNOMIAL_ORDER = 16
_EXTRA_SPHERICAL_ORDER = 4  # On a sphere, a polynomial kernel is only close to a polynomial.
_MAX_ANGULAR_NODE_SIZE = 0.02  # a node's half-width on the sphere, in radians

# The rest are empirical trade-offs of time and memory.
_MAX_POINTS_PER_NODE = 256
_MIN_ROWS_PER_POINT = 2
# Tables with more features get fewer grids, which keeps memory near 20 numbers for each row.
_MAX_VALUES_PER_ROW = 16
_ROWS_PER_BLOCK = 256
_OPERATIONS_PER_TASK = 2 * 10**8
_LOOP_OVERHEAD = 8  # in interpolation points or features, when counting a task's operations
# Grids whose points each represent at most this multiple of the fewest rows are the smallest.
_SMALL_GRID_RATIO = 3


class NodeInterpolants(NamedTuple):
    """The interpolation points that can replace the nodes of a tree.

    Attributes
    ----------
    points : ndarray of shape (coordinates, points)
    table : FeatureTable
        The features of the points, already centred and multiplied out.
    offsets : ndarray of int of shape (nodes + 1,)
        Node ``i`` is replaced by the points from ``offsets[i]`` to ``offsets[i + 1]``.
    node_sizes : ndarray of shape (nodes,)
        Half the longest side of each node. Infinite if the node has no interpolant.
    center : ndarray of shape (columns,)
        What was subtracted from the rows' columns.
    box_min, box_max : ndarray of shape (nodes, coordinates)
        The nodes' bounding boxes, enlarged where a grid on the sphere extends past them.
    max_magnitudes : ndarray of shape (features,)
        Each feature's largest absolute value on any grid, which scales the error of its sums.
    typical_magnitudes : ndarray of shape (features,)
        The same on the smallest grids, which is about the magnitude of a few rows.
    """

    points: Array
    table: FeatureTable
    offsets: Array
    node_sizes: Array
    center: Array
    box_min: Array
    box_max: Array
    max_magnitudes: Array
    typical_magnitudes: Array


class _NodeFrames(NamedTuple):
    """Each node's local coordinate system: the global axes, or a tangent plane of the sphere."""

    origins: Array  # (nodes, coordinates)
    axes: Array  # (nodes, dimensions, coordinates), orthonormal
    half_widths: Array  # (nodes, dimensions), of the node along its axes


def get_interpolation_order(
    kernel: Kernel, dimension_count: int, is_spherical: bool, has_squared_weights: bool
) -> int:
    """Return the points per axis that are exact to rounding, or 0 if that grid is too large."""
    degree = kernel.polynomial_degree
    if degree is None:
        order = _NONPOLYNOMIAL_ORDER
    else:
        order = 2 * degree + 1 if has_squared_weights else degree + 1
        if is_spherical and degree > 0:
            order += _EXTRA_SPHERICAL_ORDER
    return order if order**dimension_count <= _MAX_POINTS_PER_NODE else 0


def build_empty_interpolants(tree: KDTree, features: Features) -> NodeInterpolants:
    """Return interpolants that replace no node. Their ``points`` is ``tree.points`` itself."""
    return NodeInterpolants(
        points=tree.points,
        table=features.table,
        offsets=tree.start,
        node_sizes=tree.infinite_node_sizes,
        center=features.center,
        box_min=tree.box_min,
        box_max=tree.box_max,
        max_magnitudes=np.zeros(len(features)),
        typical_magnitudes=np.zeros(len(features)),
    )


def build_interpolants(
    tree: KDTree, sphere_radius: float, features: Features, order: int
) -> NodeInterpolants:
    """Build a grid for each large node, and one point for each large node of coincident rows.

    ``order`` is a grid's number of points along each axis, and 0 builds no grids.
    ``sphere_radius`` is 0 in flat space.
    """
    frames = _build_node_frames(tree, sphere_radius)
    dimension_count = frames.axes.shape[1]
    points_per_grid = order**dimension_count
    node_row_counts = tree.stop - tree.start
    node_sizes = frames.half_widths.max(axis=1)
    is_coincident = (node_sizes == 0) & (node_row_counts > TILE_SIZE // 2)
    min_row_count = points_per_grid * max(_MIN_ROWS_PER_POINT, len(features) / _MAX_VALUES_PER_ROW)
    has_grid = (node_sizes > 0) & (order > 0) & (node_row_counts >= min_row_count)
    if sphere_radius:
        has_grid &= node_sizes <= _MAX_ANGULAR_NODE_SIZE * sphere_radius
    node_sizes[~(is_coincident | has_grid)] = np.inf

    offsets = np.append(0, np.cumsum(np.where(has_grid, points_per_grid, is_coincident)))
    points = np.empty((len(tree.points), offsets[-1]))
    columns = np.zeros((len(features), offsets[-1]))
    point_row_counts = np.empty(offsets[-1])
    box_min = tree.box_min.copy()
    box_max = tree.box_max.copy()

    def fill_nodes(nodes: Array, order: int, sphere_radius: float) -> None:
        if not len(nodes):
            return
        unit_grid, to_lagrange = _build_chebyshev_grid(order, dimension_count)
        grid_points = _map_grid_to_nodes(unit_grid, tree, frames, nodes, sphere_radius)
        indices = offsets[nodes, None] + np.arange(len(unit_grid))
        points[:, indices] = grid_points
        point_row_counts[indices] = node_row_counts[nodes, None] / len(unit_grid)
        box_min[nodes] = np.minimum(box_min[nodes], grid_points.min(axis=2).T)
        box_max[nodes] = np.maximum(box_max[nodes], grid_points.max(axis=2).T)
        _project_features(tree, features, frames, nodes, order, to_lagrange, offsets, columns)

    # The point for coincident rows must be exactly theirs, so it is not projected onto the sphere.
    fill_nodes(np.flatnonzero(is_coincident), 1, 0.0)
    fill_nodes(np.flatnonzero(has_grid), order, sphere_radius)

    table = features.table._replace(
        columns=columns,
        row_counts=point_row_counts,
        product_pairs=features.table.product_pairs[:0].copy(),
    )
    # A single point per node is a plain sum, which has no interpolation error.
    magnitudes = np.abs(columns) if order > 1 else np.zeros_like(columns)
    is_small = point_row_counts <= _SMALL_GRID_RATIO * point_row_counts.min(initial=np.inf)
    return NodeInterpolants(
        points=points,
        table=table,
        offsets=offsets,
        node_sizes=node_sizes,
        center=features.center,
        box_min=box_min,
        box_max=box_max,
        max_magnitudes=magnitudes.max(axis=1, initial=0),
        typical_magnitudes=magnitudes[:, is_small].max(axis=1, initial=0),
    )


def _build_node_frames(tree: KDTree, sphere_radius: float) -> _NodeFrames:
    """Return each tree node's origin, axes and half-widths. On a sphere the axes are tangent."""
    origins = (tree.box_min + tree.box_max) / 2
    node_count, coordinate_count = origins.shape
    if sphere_radius:
        # A box around the sphere's centre has no direction of its own, so it gets (1, 1, 1).
        normals = origins + (origins == 0).all(axis=1, keepdims=True)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        tangents = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
        tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
        origins = normals * sphere_radius
        axes = np.stack([tangents, np.cross(normals, tangents)], axis=1)
    else:
        shape = (node_count, coordinate_count, coordinate_count)
        axes = np.broadcast_to(np.eye(coordinate_count), shape)
    half_widths = np.einsum("nad,nd->na", np.abs(axes), (tree.box_max - tree.box_min) / 2)
    return _NodeFrames(origins, axes, half_widths)


def _build_chebyshev_grid(order: int, dimension_count: int) -> tuple[Array, Array]:
    """Return a tensor grid (points, dimensions) in [-1, 1], and a matrix (points, points).

    The matrix converts moments of the Chebyshev polynomials to those of the grid's Lagrange basis.
    """
    abscissas = np.polynomial.chebyshev.chebpts1(order)
    inverse_vandermonde = np.linalg.inv(np.polynomial.chebyshev.chebvander(abscissas, order - 1))
    # The first axis varies fastest, as in `_accumulate_node_moments`.
    grid = np.stack(np.meshgrid(*[abscissas] * dimension_count, indexing="ij")[::-1], axis=-1)
    to_lagrange = reduce(np.kron, [inverse_vandermonde] * dimension_count).T.copy()
    return grid.reshape(-1, dimension_count), to_lagrange


def _map_grid_to_nodes(
    unit_grid: Array, tree: KDTree, frames: _NodeFrames, nodes: Array, sphere_radius: float
) -> Array:
    """Return the grid's points in each of ``nodes``, of shape (coordinates, nodes, points)."""
    shifts = np.einsum("qa,na,nad->dnq", unit_grid, frames.half_widths[nodes], frames.axes[nodes])
    if sphere_radius:
        # Move each point from the tangent plane along the normal, onto the sphere.
        heights = np.sqrt(1 - (shifts**2).sum(axis=0) / sphere_radius**2)
        return frames.origins[nodes].T[:, :, None] * heights + shifts
    box_min = tree.box_min[nodes]
    box_centers = box_min + (tree.box_max[nodes] - box_min) / 2
    return box_centers.T[:, :, None] + shifts


def _project_features(
    tree: KDTree,
    features: Features,
    frames: _NodeFrames,
    nodes: Array,
    order: int,
    to_lagrange: Array,
    offsets: Array,
    out: Array,
) -> None:
    """Fill ``out`` (features, points) for the interpolation points of ``nodes``, in parallel."""
    divisors = np.where(frames.half_widths > 0, frames.half_widths, np.inf)
    scaled_axes = frames.axes / divisors[:, :, None]

    def project_nodes(task_nodes: Array) -> None:
        _accumulate_node_moments(
            tree,
            features.table,
            features.center,
            frames.origins,
            scaled_axes,
            order,
            to_lagrange,
            offsets,
            out,
            task_nodes,
        )

    operations_per_row = (len(to_lagrange) + _LOOP_OVERHEAD) * (len(features) + _LOOP_OVERHEAD)
    cumulative_row_counts = np.cumsum(tree.stop[nodes] - tree.start[nodes])
    task_numbers = cumulative_row_counts * operations_per_row // _OPERATIONS_PER_TASK
    tasks = np.split(nodes, np.flatnonzero(np.diff(task_numbers)) + 1)
    execution.parallel_map(project_nodes, tasks)


@jit_cached
def _accumulate_node_moments(
    tree: KDTree,
    table: FeatureTable,
    center: Array,
    origins: Array,
    scaled_axes: Array,
    order: int,
    to_lagrange: Array,
    offsets: Array,
    out: Array,
    nodes: Array,
) -> None:
    """Add to ``out`` each node's sums of the features times the Lagrange basis of its grid.

    ``scaled_axes`` maps a row's offset from its node's origin to [-1, 1] along each axis.
    """
    point_count = len(to_lagrange)
    feature_buffer = np.empty(len(out) * _ROWS_PER_BLOCK)
    basis_buffer = np.empty(point_count * _ROWS_PER_BLOCK)
    unit_coordinates = np.empty(_ROWS_PER_BLOCK)
    for node in nodes:
        moments = np.zeros((len(out), point_count))
        for start in range(tree.start[node], tree.stop[node], _ROWS_PER_BLOCK):
            block_size = min(_ROWS_PER_BLOCK, tree.stop[node] - start)
            basis = basis_buffer[: point_count * block_size].reshape((point_count, block_size))
            for i in range(block_size):
                basis[0, i] = 1.0
            # Each axis multiplies the ``stride`` basis functions so far by its polynomials.
            stride = 1
            for axis in range(scaled_axes.shape[1]):
                for i in range(block_size):
                    unit_coordinates[i] = 0.0
                for coordinate in range(len(tree.points)):
                    values = tree.points[coordinate, start:]
                    origin = origins[node, coordinate]
                    factor = scaled_axes[node, axis, coordinate]
                    for i in range(block_size):
                        unit_coordinates[i] += (values[i] - origin) * factor
                # The recurrence T[1] = x T[0], and T[k] = 2 x T[k - 1] - T[k - 2].
                for term in range(stride, stride * order):
                    current = basis[term]
                    previous = basis[term - stride]
                    earlier = basis[max(term - 2 * stride, 0)]
                    previous_factor = 2.0 if term >= 2 * stride else 1.0
                    earlier_factor = 1.0 if term >= 2 * stride else 0.0
                    for i in range(block_size):
                        current[i] = (
                            previous_factor * unit_coordinates[i] * previous[i]
                            - earlier_factor * earlier[i]
                        )
                stride *= order
            rows = np.arange(start, start + block_size)
            features = fill_features(table, rows, center, feature_buffer)
            accumulate_product(features, basis, moments, np.int64(0))
        accumulate_product(moments, to_lagrange, out, offsets[node])
