"""The choice of a summation method and of a batch size for one pass over the windows.

There are three methods. `direct` visits every row in a window. `chebyshev` replaces the tree nodes
inside a wide window by interpolants. `gauss_transform` sums wide Gaussian windows on grids. Except
in approximate windows they agree to rounding error, so the choice affects only time and memory.

The thresholds in this module are empirical break-even points, unless a comment derives one.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .. import Array
from ..index.spatial_index import QueryPoints, SpatialIndex
from ..runtime import execution
from .chebyshev import build_interpolants, get_interpolation_order
from .features import Features
from .gauss_transform import GaussTransform
from .kernels import Kernel
from .neighbor_lists import MAX_LINKS_PER_BATCH

# Approximate windows may drop weights below exp(-10), which is far below their error of 0.3%.
APPROXIMATE_TAIL_EXPONENT = 10.0
# Up to this many rows, a search's tolerance is too fine for approximate sums.
_MAX_ROWS_FOR_EXACT_SUMS = 12_000

# Interpolants pay if a window has this many rows for each interpolation point of a node.
_MIN_ROWS_PER_INTERPOLATION_POINT = 50
_MIN_ROWS_PER_APPROXIMATE_POINT = 3  # the same for the rows in one node of an approximate window
_MAX_APPROXIMATE_DIMENSIONS = 3  # A node's interpolation points grow as order ** dimensions.
_MIN_NODE_COST = 16  # in interpolation points: the overhead of visiting a node
_FEATURES_PER_POINT_COST = 32  # With more features, a point costs proportionally more.
# Near a cusp only distant nodes can be interpolated, and a compact window has few of them.
_COMPACT_CUSP_PENALTY = 8
_MIN_COINCIDENT_ROWS_TO_MERGE = 512

_GAUSS_TRANSFORM_EXPONENT = 30.0  # Its error is exp(-30), or 1e-13, of a weight.
_MIN_GAUSS_TRANSFORM_LINKS = 3e7  # in all windows together
_MAX_ROWS_PER_GAUSS_QUERY = 20  # The grids process every row, which few queries cannot repay.
# Once one radius holds 1/3 of the rows, the few largest interpolants are cheaper than grids.
_MIN_WINDOWS_PER_LAYER = 3
# The cost, in rows, to which interpolants limit one window.
_MAX_APPROXIMATE_WINDOW_COST = 2000
_MAX_INTERPOLATED_WINDOW_COST = 30_000
_GAUSS_TRANSFORM_WINDOW_COST = 1000

# A batch must be large enough to hide Python's overhead, and small enough for the processor's cache
# and for a prompt response to Ctrl-C.
MAX_BATCH_SIZE = 4096
_MAX_OPERATIONS_PER_BATCH = 3e9
_OPERATIONS_PER_WEIGHT = 20  # in multiply-adds of one feature
_FEATURES_PER_LINK_COST = 4  # A solve on lists with more features gets proportionally fewer links.
_MAX_SUMS_PER_BATCH = 400_000  # query points times features
_MIN_CACHE_LIMITED_BATCH_SIZE = 100
_MIN_THREAD_LIMITED_BATCH_SIZE = 200
# A solve on lists may start from the solution at the previous query point. So its batches must not
# depend on the number of threads, or its results would.
_LIST_SOLVE_BATCH_COUNT = 8


class KernelGeometry(Protocol):
    """What the planner reads from `KernelWindows`, where the members are documented."""

    spatial_index: SpatialIndex
    query_points: QueryPoints
    kernel: Kernel
    is_approximate: bool

    @property
    def dimension_count(self) -> int: ...
    @property
    def typical_row_count(self) -> float: ...
    def estimate_rows_within(self, radius_multiple: float) -> float: ...
    def compute_radii(self) -> Array: ...


@dataclass(frozen=True)
class SummationPlan:
    """The summation method of one pass. The default visits every row.

    Attributes
    ----------
    interpolation_order : int, optional
        Interpolation points along each axis of a node. 0 only merges coincident rows, and None
        uses no interpolants.
    gauss_transform : GaussTransform, optional
        Tried first. The query points that it rejects are summed as if it were absent.
    """

    interpolation_order: int | None = None
    gauss_transform: GaussTransform | None = None


def uses_approximate_sums(windows: KernelGeometry) -> bool:
    """Return whether ``windows`` may use low-order interpolants and subsampled radii."""
    return windows.is_approximate and len(windows.spatial_index) > _MAX_ROWS_FOR_EXACT_SUMS


def select_interpolation_order(windows: KernelGeometry, features: Features) -> int | None:
    """Return the fastest `SummationPlan.interpolation_order` for summing ``features``."""
    if uses_approximate_sums(windows):
        order = _select_approximate_order(windows)
    else:
        order = _select_exact_order(windows, features)
    if order or windows.spatial_index.max_coincident_count >= _MIN_COINCIDENT_ROWS_TO_MERGE:
        return order
    return None


def _select_approximate_order(windows: KernelGeometry) -> int:
    """Return the kernel's approximate order, or 0 if a node has too few rows to gain by it."""
    order = windows.kernel.approximate_order
    rows_per_node = windows.estimate_rows_within(windows.kernel.max_approximate_node_size)
    min_rows_per_node = _MIN_ROWS_PER_APPROXIMATE_POINT * order**windows.dimension_count
    if windows.dimension_count <= _MAX_APPROXIMATE_DIMENSIONS and rows_per_node > min_rows_per_node:
        return order
    return 0


def _select_exact_order(windows: KernelGeometry, features: Features) -> int:
    """Return the order that is exact to rounding, or 0 if the windows are too narrow or too few."""
    kernel = windows.kernel
    order = get_interpolation_order(
        kernel,
        windows.dimension_count,
        is_spherical=bool(windows.spatial_index.sphere_radius),
        has_squared_weights=bool(np.ptp(features.table.feature_ranges[1])),
    )
    point_cost = max(1, len(features) / _FEATURES_PER_POINT_COST)
    node_cost = max(order**windows.dimension_count, _MIN_NODE_COST) * point_cost
    min_row_count = _MIN_ROWS_PER_INTERPOLATION_POINT * node_cost
    link_count = len(windows.query_points) * windows.typical_row_count
    build_cost = min_row_count * len(windows.spatial_index)
    repays_building = order in features.interpolant_cache or link_count > build_cost
    if kernel.has_cusp and kernel.is_compact:
        min_row_count *= _COMPACT_CUSP_PENALTY
    return order if repays_building and windows.typical_row_count > min_row_count else 0


def prepare_summation(
    windows: KernelGeometry,
    features: Features,
    interpolation_order: int | None,
    allows_gauss_transform: bool,
) -> SummationPlan:
    """Complete the plan: build a Gauss transform if it pays, and any interpolants still needed.

    The interpolants are stored in ``features.interpolant_cache``, where later passes find them.
    """
    index = windows.spatial_index
    gauss_transform = None
    if allows_gauss_transform and _should_use_gauss_transform(windows, interpolation_order):
        gauss_transform = _build_gauss_transform(windows, features)
        direct_rows_per_query = gauss_transform.direct_fraction * windows.typical_row_count
        if direct_rows_per_query <= _MIN_ROWS_PER_INTERPOLATION_POINT:
            interpolation_order = None
    if interpolation_order is not None and interpolation_order not in features.interpolant_cache:
        features.interpolant_cache[interpolation_order] = build_interpolants(
            index.tree, index.sphere_radius, features, interpolation_order
        )
    return SummationPlan(interpolation_order, gauss_transform)


def _should_use_gauss_transform(windows: KernelGeometry, interpolation_order: int | None) -> bool:
    """Return whether the windows are Gaussian, planar, and faster to sum on grids."""
    row_count = len(windows.spatial_index)
    query_count = len(windows.query_points)
    is_planar = windows.dimension_count == 2 and not windows.spatial_index.sphere_radius
    reaches_all_rows = windows.query_points.reachable_counts is None
    is_large = (
        query_count * windows.typical_row_count > _MIN_GAUSS_TRANSFORM_LINKS
        and query_count > row_count / _MAX_ROWS_PER_GAUSS_QUERY
    )
    if not (windows.kernel.is_gaussian and is_planar and reaches_all_rows and is_large):
        return False
    if windows.is_approximate or not interpolation_order:
        return True
    return windows.estimate_rows_within(1) < row_count / _MIN_WINDOWS_PER_LAYER


def _build_gauss_transform(windows: KernelGeometry, features: Features) -> GaussTransform:
    is_approximate = windows.is_approximate
    return GaussTransform(
        windows.spatial_index.tree,
        windows.query_points.points,
        windows.compute_radii(),
        features,
        tail_exponent=APPROXIMATE_TAIL_EXPONENT if is_approximate else _GAUSS_TRANSFORM_EXPONENT,
        max_direct_cost=_MAX_APPROXIMATE_WINDOW_COST if is_approximate else np.inf,
    )


def select_sum_batch_size(windows: KernelGeometry, feature_count: int, plan: SummationPlan) -> int:
    """Return the number of query points in a batch whose sums need no neighbour lists."""
    window_cost = windows.typical_row_count
    if plan.interpolation_order is not None:
        window_cost = min(window_cost, _MAX_INTERPOLATED_WINDOW_COST)
    if plan.gauss_transform is not None:
        direct_cost = window_cost * plan.gauss_transform.direct_fraction
        window_cost = min(window_cost, _GAUSS_TRANSFORM_WINDOW_COST + direct_cost)
    max_size = _MAX_OPERATIONS_PER_BATCH / (window_cost * (feature_count + _OPERATIONS_PER_WEIGHT))
    thread_count = execution.get_thread_count()
    return _limit_batch_size(max_size, len(windows.query_points), thread_count, feature_count)


def select_list_batch_size(
    query_count: int, typical_row_count: float, feature_count: int, solves_on_lists: bool
) -> int:
    """Return the number of query points in a batch whose neighbour lists are held in memory.

    ``solves_on_lists`` says whether the solve gets the lists themselves, or only their sums.
    """
    if solves_on_lists:
        link_cost = max(feature_count / _FEATURES_PER_LINK_COST, 1)
        min_batch_count = _LIST_SOLVE_BATCH_COUNT
    else:
        link_cost = 1
        min_batch_count = execution.get_thread_count()
    max_size = MAX_LINKS_PER_BATCH / (typical_row_count * link_cost)
    return _limit_batch_size(max_size, query_count, min_batch_count, feature_count)


def _limit_batch_size(
    max_size: float, query_count: int, min_batch_count: int, feature_count: int
) -> int:
    """Reduce ``max_size`` so that a batch's sums fit in the cache, and every thread has work."""
    cache_limit = max(_MAX_SUMS_PER_BATCH / feature_count, _MIN_CACHE_LIMITED_BATCH_SIZE)
    thread_limit = max(math.ceil(query_count / min_batch_count), _MIN_THREAD_LIMITED_BATCH_SIZE)
    return int(min(max_size, MAX_BATCH_SIZE, cache_limit, thread_limit))
