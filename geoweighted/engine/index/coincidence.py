"""Detection of equal rows: hashing, and snapping of coordinates that differ only by rounding."""

import numpy as np

from .. import Array

# 2⁶⁴ divided by the golden ratio: the multiplier of Fibonacci hashing.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# The thresholds of `snap_coordinates` are empirical. Larger values of the first two absorb more
# rounding error, and risk merging distinct points.
_MAX_GAP_IN_TOLERANCES = 16
_MAX_GROUP_WIDTH_IN_TOLERANCES = 256
_MIN_CLEARANCE_IN_GROUP_WIDTHS = 1000


def hash_rows(*columns: Array) -> Array:
    """Hash the float64 bit patterns of equally long ``columns`` to one uint64 for each row."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes ^= np.ascontiguousarray(column, float).view(np.uint64)
        hashes *= HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes


def snap_coordinates(coordinates: Array, tolerance: float) -> Array:
    """Replace each group of ``coordinates`` (rows,) that differ only by rounding by its minimum.

    A group must be narrow relative to ``tolerance`` and to its distance from the other values. The
    second condition leaves data that are merely dense unchanged.
    """
    sorted_coordinates = np.sort(coordinates)
    gaps = np.diff(sorted_coordinates)
    is_break = gaps > _MAX_GAP_IN_TOLERANCES * tolerance
    if not gaps[~is_break].any():
        return coordinates
    breaks = np.flatnonzero(is_break)
    low = sorted_coordinates[np.append(0, breaks + 1)]
    high = sorted_coordinates[np.append(breaks, -1)]
    clearances = np.minimum(np.append(np.inf, gaps[breaks]), np.append(gaps[breaks], np.inf))
    max_widths = np.minimum(
        clearances / _MIN_CLEARANCE_IN_GROUP_WIDTHS, _MAX_GROUP_WIDTH_IN_TOLERANCES * tolerance
    )
    is_snapped = (high > low) & (high - low <= max_widths)
    # A sentinel group precedes the coordinates that are below every snapped group.
    low = np.append(-np.inf, low[is_snapped])
    high = np.append(-np.inf, high[is_snapped])
    groups = np.searchsorted(low, coordinates, "right") - 1
    return np.where(coordinates <= high[groups], low[groups], coordinates)
