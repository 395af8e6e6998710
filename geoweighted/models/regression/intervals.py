"""Confidence and prediction intervals of a regression's predictions."""

from typing import Literal

import numpy as np
from scipy.special import stdtrit

from ...engine import Array

type IntervalKind = Literal["prediction", "confidence"]
INTERVAL_COLUMNS = ["predicted", "lower", "upper"]


def compute_t_interval(
    center: Array, variance: Array, degrees_of_freedom: Array | float, level: float
) -> Array:
    """Return two-sided Student's t intervals with coverage ``level``, between 0 and 1.

    ``center`` and ``variance`` have shape (rows,). The result has shape (3, rows), in the order of
    `INTERVAL_COLUMNS`. The limits are NaN where an input is.
    """
    half_width = stdtrit(degrees_of_freedom, (1 + level) / 2) * np.sqrt(variance)
    return np.array([center, center - half_width, center + half_width])
