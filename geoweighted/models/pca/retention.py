"""The rules for the number of components, of which Horn's parallel analysis is the main one."""

from numbers import Integral
from typing import Literal

import numpy as np
import pandas as pd

from ...engine import Array
from ...params.estimators import ComponentRule
from ...results.fields import LocalResults
from ...spatial.sample import Sample
from ..scaling import VariableScaler
from .decomposition import compute_variance_fractions

_NULL_QUANTILE = 0.95  # Glorfeld (1995): Horn's mean retains too many components
_DRAW_COUNT = 200  # leaves 10 draws above that quantile
_MIN_DEGREES_OF_FREEDOM = 2  # with 1, every correlation is ±1
_MIN_RELATIVE_VARIANCE = 1e-3  # keeps a part's estimated log variance positive
_PERCENT_TOLERANCE = 1e-9  # lets a cumulative percent reach 100 despite rounding
_TIE_TOLERANCE = 1e-9  # of the first eigenvalue, so that rounding retains no component


def apply_retention_rule(eigenvalues: Array, rule: Literal["kaiser"] | float) -> int:
    """Count the ``eigenvalues`` above their mean, or those that reach the fraction ``rule``.

    At least one is retained.
    """
    if rule == "kaiser":
        return max(count_retained_components(eigenvalues, eigenvalues.mean()), 1)
    fractions = eigenvalues.cumsum() / eigenvalues.sum()
    return 1 + int((fractions < rule - _TIE_TOLERANCE).sum())


def simulate_null_eigenvalues(sample: Sample, scaling: VariableScaler, variances: Array) -> Array:
    """Return each eigenvalue's 95th percentile for independent normal variables.

    ``variances`` are those of the scaled variables. They and the result are (variables,).
    """
    degrees_of_freedom = max(round(count_effective_sites(sample)) - 1, _MIN_DEGREES_OF_FREEDOM)
    factors = _draw_bartlett_factors(len(variances), degrees_of_freedom)
    is_part = scaling.is_compositional
    if is_part.sum() > 1:
        scales = np.broadcast_to(scaling.scale, (len(variances), 1))[is_part, 0]
        factors[:, is_part] = _center_log_parts(factors[:, is_part], variances[is_part] * scales**2)
    factors *= np.sqrt(variances / (factors**2).sum(axis=2))[..., None]
    eigenvalues = np.linalg.eigvalsh(factors @ factors.mT)[:, ::-1]
    return np.quantile(eigenvalues, _NULL_QUANTILE, axis=0)


def count_retained_components(eigenvalues: Array, null_eigenvalues: Array | float) -> int:
    """Count the leading eigenvalues that exceed their thresholds, up to the first that does not."""
    exceeds_null = eigenvalues > null_eigenvalues + _TIE_TOLERANCE * eigenvalues[0]
    return int(np.cumprod(exceeds_null).sum())


def count_effective_sites(sample: Sample) -> float:
    """Return Kish's effective sample size, with each site as one observation."""
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    if sample.spatial_index.has_repeated_sites:
        weights = np.bincount(sample.spatial_index.sites[1], weights)
    return float(weights.sum() ** 2 / (weights**2).sum())


def _draw_bartlett_factors(variable_count: int, degrees_of_freedom: int) -> Array:
    """Draw Cholesky factors (draws, variables, rank) of standard Wishart matrices.

    Bartlett's decomposition costs the same for any number of rows.
    """
    rng = np.random.default_rng(0)
    rank = min(variable_count, degrees_of_freedom)
    diagonal = np.arange(rank)
    factors = np.tril(rng.standard_normal((_DRAW_COUNT, variable_count, rank)))
    chi_squares = rng.chisquare(degrees_of_freedom - diagonal, (_DRAW_COUNT, rank))
    factors[:, diagonal, diagonal] = np.sqrt(chi_squares)
    return factors


def _center_log_parts(factors: Array, clr_variances: Array) -> Array:
    """Apply the centred log-ratio transform, which correlates even independent parts.

    The parts first get log variances that reproduce ``clr_variances``, up to a common factor.
    """
    mean_variance = clr_variances.mean()
    log_variances = np.maximum(
        clr_variances - mean_variance / (len(clr_variances) - 1),
        _MIN_RELATIVE_VARIANCE * mean_variance,
    )
    logarithms = factors * np.sqrt(log_variances)[:, None]
    return logarithms - logarithms.mean(axis=1, keepdims=True)


def describe_rule(rule: ComponentRule) -> str:
    """Say how the number of components was chosen, or nothing if it was given."""
    if rule == "auto":
        return "by parallel analysis"
    if rule == "kaiser":
        return "by Kaiser's rule"
    if isinstance(rule, Integral):
        return ""
    return f"to reach {100 * rule:g}% of the variance"


def count_components_needed(results: LocalResults, percent: float) -> pd.Series:
    """Count the components that explain ``percent`` of each place's variance. NA without a fit."""
    if isinstance(percent, str) or not 0 < percent <= 100:
        raise ValueError(f"percent={percent!r} must be above 0 and at most 100.")
    cumulative_percent = 100 * compute_variance_fractions(results["eigenvalues"]).cumsum(axis=0)
    counts = 1 + (cumulative_percent < percent - _PERCENT_TOLERANCE).sum(axis=0)
    counts = np.where(np.isnan(cumulative_percent[0]), np.nan, counts)
    return results.build_series(counts, "components").astype("Int64")
