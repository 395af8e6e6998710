"""Range queries that count the rows within a distance, and list only those near its boundary."""

import numpy as np

from .. import Array
from ..runtime.compiler import ArrayIndex, jit_no_refcount
from .kd_tree import KDTree, query_range

# An expanding search starts at no less than this multiple of the distance tolerance, so that it
# grows from a guess of 0. Empirical: it affects only the number of steps.
MIN_STEP_IN_TOLERANCES = 1e6
# Coincident rows can keep a bracket from narrowing to few rows. A wide bracket is still valid.
_MAX_BISECTION_COUNT = 24


@jit_no_refcount
def query_annulus(
    tree: KDTree,
    box: Array,
    inner_radius: float,
    outer_radius: float,
    row_limit: int,
    rows: Array,
    nodes: Array,
    multiplicities: Array,
) -> tuple[int, int, int]:
    """List the rows whose distance from some point of ``box`` can be between two radii.

    The candidates are written to ``rows``. A node of coincident rows is one candidate, with its
    row count in ``multiplicities``; pass an empty array to get only the counts. ``nodes`` is a
    scratch buffer.

    Returns
    -------
    candidate_count : int
        -1 if more than ``row_limit`` rows would be listed.
    inner_count : int
        The number of rows that are within ``inner_radius`` of all of ``box``.
    total_count : int
        ``inner_count`` plus the multiplicities of the candidates.
    """
    no_row = np.int64(-1)
    no_node_sizes = box[0, :0]
    row_count, node_count, inner_count = query_range(
        tree,
        box,
        inner_radius * inner_radius,
        outer_radius * outer_radius,
        row_limit,
        rows,
        nodes,
        no_node_sizes,
        0.0,
        0.0,
        no_row,
        no_row,
    )
    total_count = inner_count + row_count
    if len(multiplicities):
        for i in range(row_count):
            multiplicities[i] = 1
    for i in range(node_count):
        multiplicity = tree.stop[nodes[i]] - tree.start[nodes[i]]
        total_count += multiplicity
        if len(multiplicities):
            rows[row_count + i] = tree.start[nodes[i]]
            multiplicities[row_count + i] = multiplicity
    return row_count + node_count, inner_count, total_count


@jit_no_refcount
def count_rows_within(tree: KDTree, box: Array, radius: float, rows: Array, nodes: Array) -> int:
    """Count the rows within ``radius`` of ``box``. ``rows`` and ``nodes`` are scratch buffers."""
    return query_annulus(tree, box, radius, radius, len(rows), rows, nodes, rows[:0])[2]


@jit_no_refcount
def bracket_kth_distance(
    tree: KDTree,
    center: Array,
    rank: int,
    guess: float,
    tile_radius: float,
    tolerance: float,
    max_row_count: ArrayIndex,
    rows: Array,
    nodes: Array,
) -> tuple[float, float]:
    """Return a lower and an upper bound on the distance from ``center`` to its ``rank``-th row.

    An exponential search from ``guess`` is followed by bisection, until the bounds are close
    relative to ``tile_radius`` or enclose at most ``max_row_count`` rows. The step sizes are
    empirical: they trade range queries here against candidates in the caller, and change no result.

    ``center`` is a degenerate box (2, dimensions). ``rows`` and ``nodes`` are scratch buffers.
    """
    low = 0.0
    high = np.inf
    low_count = 0
    high_count = 0
    step = max(tile_radius / 4, max(guess / 64, MIN_STEP_IN_TOLERANCES * tolerance))
    trial = guess + step / 2
    bisection_count = 0
    while bisection_count < _MAX_BISECTION_COUNT:
        count = count_rows_within(tree, center, trial, rows, nodes)
        if count >= rank:
            high = trial
            high_count = count
        else:
            low = trial
            low_count = count
        has_upper_bound = high_count > 0
        if high - low <= tile_radius / 3:
            break
        if has_upper_bound and high_count - low_count <= max_row_count:
            break
        if not has_upper_bound:
            trial = low + step
        elif low == 0 and high > 2 * step:
            trial = high - step
        else:
            trial = (low + high) / 2
            bisection_count += 1
        step *= 3
    return low, high
