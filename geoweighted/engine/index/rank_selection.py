"""Selection of the k-th smallest squared distance by repeated counting, without sorting.

``distance_bits`` is the int64 view of the candidates' squared distances: non-negative floats have
the order of their bit patterns, and integer minima and maxima vectorise. ``multiplicities`` is the
number of coincident rows that each candidate represents.
"""

import numpy as np

from .. import Array
from ..runtime.compiler import ArrayIndex, jit_no_refcount
from .kd_tree import RELATIVE_TOLERANCE

_MAX_INT64 = np.iinfo(np.int64).max
# After this many trials every second one bisects, which bounds the cost on skewed distances.
_INTERPOLATION_TRIAL_COUNT = 4
# A factor that takes a float strictly below itself: 1 less about four machine epsilons.
_JUST_BELOW = 1 - 1e-15


@jit_no_refcount
def select_squared_distance(
    distance_bits: Array, multiplicities: Array, rank: int, guess: float, neighbor_count: int
) -> float:
    """Return the smallest squared distance within which the candidates have ``rank`` rows.

    This is an interpolation search that starts at the squared distance ``guess``. Until the result
    is bracketed, it extrapolates as if ``neighbor_count`` rows lay uniformly within ``guess``.
    """
    low = 0.0
    high = np.inf
    low_count = -1
    high_count = -1
    step_per_row = guess / neighbor_count
    trial = guess
    trial_count = 0
    while True:
        count, predecessor, successor = count_up_to(distance_bits, multiplicities, trial)
        if count >= rank:
            high = predecessor
            high_count = count
        else:
            low = successor
            low_count = count
        if count == rank - 1:
            return low
        if count == rank or low >= high:
            return high
        trial_count += 1
        if low_count < 0 or high_count < 0:
            trial += (rank - 0.5 - count) * step_per_row
            step_per_row = 3 * step_per_row if step_per_row > 0 else low / neighbor_count
        elif trial_count > _INTERPOLATION_TRIAL_COUNT and trial_count % 2:
            trial = (low + high) / 2
        else:
            trial = low + (high - low) * (rank - low_count - 1) / (high_count - low_count - 1)
        if not low <= trial < high:
            trial = low if trial < low else max(low, high * _JUST_BELOW)


@jit_no_refcount
def find_rank_past_ties(
    distance_bits: Array,
    multiplicities: Array,
    inner_count: ArrayIndex,
    rank: int,
    radius: float,
    tolerance: float,
) -> int:
    """Return the rank of the first row beyond the rows that tie at ``radius``.

    Returns 0 if at least ``rank / 2`` rows are strictly nearer than ``radius``. ``inner_count`` is
    the number of nearer rows that are not among the candidates.
    """
    below_ties = radius * (1 - RELATIVE_TOLERANCE) - tolerance
    nearer_count = inner_count
    if below_ties > 0:
        nearer_count += count_up_to(distance_bits, multiplicities, below_ties * below_ties)[0]
    if 2 * nearer_count >= rank:
        return 0
    above_ties = radius * (1 + RELATIVE_TOLERANCE) + tolerance
    return inner_count + count_up_to(distance_bits, multiplicities, above_ties * above_ties)[0] + 1


@jit_no_refcount
def count_up_to(
    distance_bits: Array, multiplicities: Array, threshold: float
) -> tuple[int, float, float]:
    """Count the rows whose squared distance is at most ``threshold``.

    Returns
    -------
    count : int
    predecessor : float
        The largest squared distance that is at most ``threshold``, or 0 if there is none.
    successor : float
        The smallest squared distance above ``threshold``, or NaN if there is none.
    """
    threshold_bits = np.float64(threshold).view(np.int64)
    count = 0
    predecessor = 0
    successor = _MAX_INT64
    for i in range(len(distance_bits)):
        bits = distance_bits[i]
        multiplicity = multiplicities[i]
        count += multiplicity if bits <= threshold_bits else 0
        predecessor = max(predecessor, bits if bits <= threshold_bits else 0)
        successor = min(successor, _MAX_INT64 if bits <= threshold_bits else bits)
    return count, np.int64(predecessor).view(np.float64), np.int64(successor).view(np.float64)
