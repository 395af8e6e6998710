"""A k-d tree and its range query. The leaves are the tiles that the engine processes."""

from typing import NamedTuple

import numpy as np

from .. import Array
from ..runtime.compiler import ArrayIndex, jit_cached, jit_inline, jit_no_refcount

# The maximum number of rows in a leaf. Empirical: a larger tile shares one range query among more
# query points, but has a larger bounding box and so more candidate rows.
TILE_SIZE = 40
# The rounding error allowed in a coordinate or a distance, relative to its magnitude.
RELATIVE_TOLERANCE = 16 * float(np.finfo(float).eps)


class KDTree(NamedTuple):
    """A k-d tree with its nodes in depth-first order, so that a traversal needs no stack.

    The first child of an internal node is the next node.

    Attributes
    ----------
    points : (dimensions, rows) array
        The coordinates, in tree order.
    start, stop : (nodes,) array
        A node contains ``points[:, start:stop]``.
    skip_index : (nodes,) array
        The first later node that is not a descendant.
    box_min, box_max : (nodes, dimensions) array
        The corners of each node's bounding box.
    infinite_node_sizes : (nodes,) array
        The ``node_sizes`` with which `query_range` returns only rows, and no whole nodes.
    """

    points: Array
    start: Array
    stop: Array
    skip_index: Array
    box_min: Array
    box_max: Array
    infinite_node_sizes: Array

    @property
    def is_leaf(self) -> Array:
        """Whether each node has no children."""
        return self.skip_index == np.arange(1, len(self.skip_index) + 1)

    @property
    def tile_offsets(self) -> Array:
        """The first row of each leaf, followed by the row count."""
        return np.append(self.start[self.is_leaf], self.points.shape[1])

    def extract_subtree(self, boxes: Array, distances: Array) -> tuple[KDTree, Array]:
        """Prune the tree to the leaves that are within a distance of any of ``boxes``.

        Parameters
        ----------
        boxes : (2, boxes, dimensions) array
            The minimum and maximum corners.
        distances : (boxes,) array
            The search distance of each box.

        Returns
        -------
        subtree : KDTree
        rows : array
            For each row of ``subtree``, its index in this tree.
        """
        nodes = self._find_nodes_near(boxes, distances)
        leaves = nodes[self.skip_index[nodes] == nodes + 1]
        leaf_sizes = self.stop[leaves] - self.start[leaves]
        row_shifts = self.stop[leaves] - leaf_sizes.cumsum()
        rows = np.arange(leaf_sizes.sum()) + np.repeat(row_shifts, leaf_sizes)
        start, stop = np.searchsorted(rows, [self.start[nodes], self.stop[nodes]])
        has_rows = stop > start
        nodes = nodes[has_rows]
        start = start[has_rows]
        stop = stop[has_rows]
        subtree = KDTree(
            points=np.take(self.points, rows, axis=1),
            start=start,
            stop=stop,
            skip_index=np.searchsorted(start, stop),
            box_min=self.box_min[nodes],
            box_max=self.box_max[nodes],
            infinite_node_sizes=self.infinite_node_sizes[nodes],
        )
        return subtree, rows

    def _find_nodes_near(self, boxes: Array, distances: Array) -> Array:
        """Return the sorted nodes within a distance of any box, by breadth-first search."""
        levels = []
        nodes = np.zeros(1, np.int64)
        while len(nodes):
            squared_gaps = np.zeros((len(distances), len(nodes)))
            for axis in range(len(self.points)):
                gaps = np.maximum(
                    self.box_min[nodes, axis] - boxes[1, :, axis, None],
                    boxes[0, :, axis, None] - self.box_max[nodes, axis],
                )
                squared_gaps += np.maximum(gaps, 0) ** 2
            nodes = nodes[(np.sqrt(squared_gaps) <= distances[:, None]).any(axis=0)]
            levels.append(nodes)
            first_children = nodes[self.skip_index[nodes] > nodes + 1] + 1
            nodes = np.concatenate([first_children, self.skip_index[first_children]])
        return np.sort(np.concatenate(levels))


def build_tree(points: Array) -> tuple[KDTree, Array]:
    """Build the tree of ``points`` (dimensions, rows).

    Returns
    -------
    tree : KDTree
    order : (rows,) array
        The permutation for which ``tree.points`` equals ``points[:, order]``.
    """
    points = np.array(points, dtype=float, order="C")
    dimension_count, row_count = points.shape
    order = np.arange(row_count)
    # The node count depends on the clustering of the points, so the buffers grow until it fits.
    capacity = row_count // 4 + 64
    while True:
        row_ranges = np.empty((2, capacity), np.int64)
        boxes = np.empty((2, capacity, dimension_count))
        node_count = _split_nodes(
            points, order, row_ranges, boxes, np.empty((capacity + 2, 2), np.int64)
        )
        if node_count >= 0:
            break
        capacity *= 4
    start, stop = row_ranges[:, :node_count].copy()
    box_min, box_max = boxes[:, :node_count].copy()
    skip_index = np.searchsorted(start, stop)
    tree = KDTree(points, start, stop, skip_index, box_min, box_max, np.full(node_count, np.inf))
    return tree, order


@jit_cached
def _split_nodes(
    points: Array, order: Array, row_ranges: Array, boxes: Array, pending_ranges: Array
) -> int:
    """Partition ``points`` and ``order`` in place, and fill ``row_ranges`` and ``boxes``.

    A node is split at the midpoint of its widest axis. Unlike a median split, that separates
    coincident points only when a node contains nothing else.

    Returns the node count, or -1 if the buffers are too small.
    """
    pending_ranges[0, 0] = 0
    pending_ranges[0, 1] = len(order)
    pending_count = 1
    node = 0
    while pending_count:
        if node == row_ranges.shape[1]:
            return -1
        pending_count -= 1
        start = pending_ranges[pending_count, 0]
        stop = pending_ranges[pending_count, 1]
        row_ranges[0, node] = start
        row_ranges[1, node] = stop
        split_axis = 0
        split_value = 0.0
        max_width = 0.0
        for axis in range(len(points)):
            low, high = compute_min_max(points[axis, start:stop])
            boxes[0, node, axis] = low
            boxes[1, node, axis] = high
            if high - low > max_width:
                split_axis = axis
                max_width = high - low
                midpoint = low + (high - low) / 2
                # The midpoint of two adjacent floats can round up, leaving one child empty.
                split_value = midpoint if midpoint < high else low
        node += 1
        if stop - start <= TILE_SIZE:
            continue
        if max_width > 0:
            middle = _partition_rows(points, order, start, stop, split_axis, split_value)
        else:
            middle = (start + stop) // 2
        pending_ranges[pending_count, 0] = middle
        pending_ranges[pending_count, 1] = stop
        pending_ranges[pending_count + 1, 0] = start
        pending_ranges[pending_count + 1, 1] = middle
        pending_count += 2
    return node


@jit_no_refcount
def _partition_rows(
    points: Array, order: Array, start: int, stop: int, split_axis: int, split_value: float
) -> int:
    """Move the rows up to ``split_value`` to the front, and return the index after the last.

    This is Lomuto's partition, with an unconditional swap to avoid a mispredicted branch.
    """
    middle = start
    for row in range(start, stop):
        is_below = points[split_axis, row] <= split_value
        order[row], order[middle] = order[middle], order[row]
        for axis in range(len(points)):
            points[axis, row], points[axis, middle] = points[axis, middle], points[axis, row]
        middle += is_below
    return middle


@jit_no_refcount
def compute_min_max(values: Array) -> tuple[float, float]:
    """Return the minimum and maximum of a non-empty vector."""
    low = values[0]
    high = values[0]
    for i in range(len(values)):
        low = values[i] if values[i] < low else low
        high = values[i] if values[i] > high else high
    return low, high


@jit_no_refcount
def compute_bounding_box(points: Array, start: int, stop: int, box: Array) -> None:
    """Write the corners of ``points[:, start:stop]`` to ``box`` (2, dimensions)."""
    for axis in range(len(points)):
        box[0, axis], box[1, axis] = compute_min_max(points[axis, start:stop])


@jit_inline
def compute_squared_distance_bounds(
    low: float, high: float, other_low: float, other_high: float
) -> tuple[float, float]:
    """Return the minimum and maximum squared distance between points of two intervals."""
    gap_below = low - other_high
    gap_above = other_low - high
    gap = gap_below if gap_below > gap_above else gap_above
    span = gap_above if gap_below > gap_above else gap_below
    gap = gap if gap > 0 else 0.0
    return gap * gap, span * span


@jit_no_refcount
def fill_squared_distances(points: Array, query_points: Array, query: int, out: Array) -> None:
    """Write the squared distances from ``query_points[:, query]`` to ``points[:, :len(out)]``."""
    origin = query_points[0, query]
    for i in range(len(out)):
        out[i] = (points[0, i] - origin) * (points[0, i] - origin)
    for axis in range(1, len(points)):
        origin = query_points[axis, query]
        for i in range(len(out)):
            out[i] += (points[axis, i] - origin) * (points[axis, i] - origin)


@jit_no_refcount
def fill_spatiotemporal_distances(
    points: Array,
    query_points: Array,
    query: int,
    min_squared_distance: float,
    max_time_offset: float,
    out: Array,
) -> None:
    """Write squared distances as `fill_squared_distances`, with scaled time as the last axis.

    A point is excluded, with an infinite distance, if its squared distance in space is at most
    ``min_squared_distance``, or if it is more than ``max_time_offset`` later than the query point.
    """
    time_axis = len(points) - 1
    fill_squared_distances(points[:time_axis], query_points, query, out)
    query_time = query_points[time_axis, query]
    for i in range(len(out)):
        time_offset = points[time_axis, i] - query_time
        is_included = (out[i] > min_squared_distance) & (time_offset <= max_time_offset)
        out[i] = out[i] + time_offset * time_offset if is_included else np.inf


@jit_no_refcount
def query_range(
    tree: KDTree,
    box: Array,
    squared_inner_radius: float,
    squared_outer_radius: float,
    row_limit: int,
    rows: Array,
    nodes: Array,
    node_sizes: Array,
    max_node_size: float,
    separation: float,
    first_focal_row: ArrayIndex,
    last_focal_row: ArrayIndex,
) -> tuple[int, int, int]:
    """List the rows and whole nodes that are within the outer radius of any point of ``box``.

    Parameters
    ----------
    tree : KDTree
    box : (2, dimensions) array
        The corners of the query points' bounding box.
    squared_inner_radius : float
        A node can be listed whole if it is within this of every point of ``box``, or if its
        points coincide.
    squared_outer_radius : float
    row_limit : int
        The query is abandoned once it has listed more rows than this.
    rows, nodes : array
        The output buffers. ``rows`` receives the rows that are in none of ``nodes``.
    node_sizes : (nodes,) array
        An empty array selects counting mode: the rows within the inner radius are counted, and
        are not listed.
    max_node_size, separation : float
        A whole node must have at most this size, and be at least ``separation`` times its size
        away from ``box``.
    first_focal_row, last_focal_row : int
        A whole node must contain no row of this inclusive range. Pass -1 for no range.

    Returns
    -------
    row_count : int
        The number of entries written to ``rows``, or -1 if it exceeds ``row_limit``.
    node_count : int
        The number of entries written to ``nodes``.
    inner_count : int
        The number of rows that were only counted.
    """
    points, start, stop, skip_index, box_min, box_max, _ = tree
    is_counting = len(node_sizes) == 0
    x_min = box[0, 0]
    x_max = box[1, 0]
    row_count = 0
    node_count = 0
    inner_count = 0
    node = 0
    while node < len(skip_index):
        min_squared = 0.0
        max_squared = 0.0
        extent = 0.0
        for axis in range(len(points)):
            axis_min, axis_max = compute_squared_distance_bounds(
                box_min[node, axis], box_max[node, axis], box[0, axis], box[1, axis]
            )
            min_squared += axis_min
            max_squared += axis_max
            extent += box_max[node, axis] - box_min[node, axis]
        if min_squared > squared_outer_radius:
            node = skip_index[node]
            continue
        node_size = 0.0 if is_counting else node_sizes[node]
        if is_counting and max_squared < squared_inner_radius:
            inner_count += stop[node] - start[node]
        elif (
            (max_squared < squared_inner_radius or extent == 0)
            and node_size <= max_node_size
            and node_size * node_size * separation * separation <= min_squared
            and (stop[node] <= first_focal_row or start[node] > last_focal_row)
        ):
            nodes[node_count] = node
            node_count += 1
        elif skip_index[node] > node + 1:  # an internal node: descend
            node += 1
            continue
        elif max_squared <= squared_outer_radius and not is_counting:
            for row in range(start[node], stop[node]):
                rows[row_count] = row
                row_count += 1
        else:
            # Unsigned indices remove numba's wraparound check.
            for row in range(np.uint64(start[node]), np.uint64(stop[node])):
                min_squared, max_squared = compute_squared_distance_bounds(
                    points[0, row], points[0, row], x_min, x_max
                )
                for axis in range(1, len(points)):
                    coordinate = points[axis, row]
                    axis_min, axis_max = compute_squared_distance_bounds(
                        coordinate, coordinate, box[0, axis], box[1, axis]
                    )
                    min_squared += axis_min
                    max_squared += axis_max
                is_inner = is_counting & (max_squared < squared_inner_radius)
                inner_count += is_inner
                # A branchless append: the next row overwrites a rejected one.
                rows[row_count] = row
                row_count += (min_squared <= squared_outer_radius) & (not is_inner)
        if row_count > row_limit:
            return -1, 0, 0
        node = skip_index[node]
    return row_count, node_count, inner_count
