"""A regression's test statistic under ``null="shuffle"``."""

import numpy as np

from ...engine import Array
from ...inference.stationarity import StationarityStatistic, compute_dispersion_statistic

# A coefficient whose relative range is below this is constant but for rounding.
_CONSTANT_TOLERANCE = 1e-9


def compute_coefficient_variation(coefficients: Array) -> StationarityStatistic:
    """Return each term's variation over the rows of ``coefficients`` (terms, rows).

    It is exactly 0 for a term that is constant apart from rounding error.
    """
    minimum = np.fmin.reduce(coefficients, axis=1, keepdims=True)
    maximum = np.fmax.reduce(coefficients, axis=1, keepdims=True)
    is_constant = maximum - minimum <= _CONSTANT_TOLERANCE * np.abs(maximum)
    values = np.where(is_constant & ~np.isnan(coefficients), 0, coefficients)
    return compute_dispersion_statistic(values, np.ones(1))
