"""Coefficients as ratios or percent changes, for a logarithmic link or response."""

import math
from dataclasses import dataclass

import numpy as np

from ...engine import Array
from .families import Family
from .terms import RegressionTerms


@dataclass(frozen=True)
class EffectScale:
    """The multiplicative effect of one unit of a term.

    Attributes
    ----------
    name : str
        The name of the result field, and the prefix of its columns.
    label : str
    is_percent : bool
        Whether the effect is a change in percent, and not a ratio.
    log_base : float
        The base of the logarithm that the coefficients are in.
    """

    name: str
    label: str
    is_percent: bool = False
    log_base: float = math.e

    def convert_coefficients(self, coefficients: Array) -> Array:
        """Return the effects of ``coefficients``. One that would overflow is NaN."""
        exponents = coefficients * math.log(self.log_base)
        with np.errstate(over="ignore"):
            effects = 100 * np.expm1(exponents) if self.is_percent else np.exp(exponents)
        return np.where(np.isinf(effects), np.nan, effects)


def select_effect_scale(family: Family, terms: RegressionTerms) -> EffectScale | None:
    """Return the scale of the effects, or None if they are additive in the response."""
    if family.name == "binomial":
        return EffectScale("odds_ratio", "Odds ratio")
    if not family.is_linear:
        return EffectScale("rate_ratio", "Rate ratio")
    if terms.response_log_base is None:
        return None
    return EffectScale("pct_change", "Percent change", True, terms.response_log_base)
