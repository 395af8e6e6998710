"""Results that the rows past a kernel's cutoff could change, checked against longer tails.

The error bound puts every row of the layer at the cutoff. It clears most windows at no cost, but is
too pessimistic to reject a result.
"""

from collections.abc import Callable

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.solvers.least_squares import SOLUTION_TOLERANCE


def find_truncation_errors(
    windows: Windows, arrays: Results, scales: Array, refit: Callable[[Windows, Array], Results]
) -> Array:
    """Return a mask of the estimates that are not confirmed within `SOLUTION_TOLERANCE`.

    The windows that have a suspect estimate are refitted with `Windows.extend_tails`. An estimate
    is confirmed if it agrees with that refit, and the refit is not suspect itself.

    Parameters
    ----------
    windows : Windows
    arrays : dict
        Its keys ``"estimates"`` and ``"is_suspect"``, both (estimates, query points), are popped.
    scales : array of shape (estimates,)
        The magnitude to which the tolerance refers where an estimate is near zero.
    refit : callable
        ``refit(windows, indices)`` returns those two arrays for the query points at ``indices``.
    """
    estimates = arrays.pop("estimates")
    is_suspect = arrays.pop("is_suspect") & ~np.isnan(estimates)
    indices = np.flatnonzero(is_suspect.any(axis=0))
    if len(indices):
        suspect_windows = windows.with_query_points(windows.query_points.select(indices))
        reference = refit(suspect_windows.extend_tails(), indices)
        magnitudes = np.maximum(np.abs(reference["estimates"]), scales[:, None])
        differences = np.abs(estimates[:, indices] - reference["estimates"])
        # The other half of the tolerance is left for the error of the reference.
        agrees = differences <= SOLUTION_TOLERANCE / 2 * magnitudes
        is_suspect[:, indices] &= ~agrees | reference["is_suspect"]
    return is_suspect
