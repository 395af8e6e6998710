"""The statistics of a regression's fit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...engine import Array
from .data import RegressionData
from .families import Family

# Fewer residual degrees of freedom than this are the rounding error of an interpolating fit.
_MIN_DEGREES_OF_FREEDOM = 1e-6
# Empirical: a smaller ratio of the weighted to the unweighted mean square is put down to chance.
_MIN_VARIANCE_INFLATION = 1.5


@dataclass(frozen=True)
class FitStatistics:
    """Statistics over the rows that have a fit and a positive weight. NaN if there are none.

    Attributes
    ----------
    row_count : int
    effective_parameters : float
        The trace of the hat matrix.
    deviance : float
        For a Gaussian response, the weighted residual sum of squares.
    aicc : float
        NaN for LWLR.
    r2 : float
        The fraction of the null deviance that is explained.
    sigma2 : float
        The error variance, or the dispersion of a GLM.
    """

    row_count: int = 0
    effective_parameters: float = np.nan
    deviance: float = np.nan
    aicc: float = np.nan
    r2: float = np.nan
    sigma2: float = np.nan

    @classmethod
    def from_linear_predictor(
        cls, data: RegressionData, linear: Array, trace: float, dispersion: float | None
    ) -> Self:
        """Compute the statistics of ``linear`` (rows,). A ``dispersion`` of None is estimated."""
        family = data.spec.family
        has_fit = ~np.isnan(linear) & (data.case_weights > 0)
        row_count = int(has_fit.sum())
        if not row_count:
            return cls()
        response = data.response[has_fit]
        weights = data.case_weights[has_fit]
        linear = linear[has_fit]
        deviance = weights @ family.compute_unit_deviance(response, linear)
        mean = family.compute_mean(linear)
        pearson = np.nansum(weights * (response - mean) ** 2 / family.compute_variance(mean))
        sigma2 = dispersion or family.estimate_dispersion(pearson, row_count - trace)
        aicc = family.compute_aicc(np.array([deviance, trace]), row_count, response.var(), sigma2)
        r2 = _compute_r2(family.reference_family, response, data.offset[has_fit], weights, linear)
        return cls(row_count, trace, float(deviance), float(aicc), r2, float(sigma2))

    @classmethod
    def from_robust_residuals(
        cls,
        response: Array,
        residuals: Array,
        unit_leverage: Array,
        case_weights: Array,
        robustness_weights: Array,
    ) -> Self:
        """Compute the statistics of an outlier-resistant fit. All arrays have the shape (rows,).

        Rows of zero robustness weight count only in ``r2``. ``unit_leverage`` is the leverage
        that each row would have at weight 1.
        """
        weights = robustness_weights * case_weights
        squares = case_weights * residuals**2
        row_count = int(np.count_nonzero(weights))
        trace = float((weights * unit_leverage).sum())
        deviance = float(squares[weights > 0].sum())
        degrees_of_freedom = row_count - trace
        is_interpolating = not degrees_of_freedom > _MIN_DEGREES_OF_FREEDOM
        sigma2 = np.nan if is_interpolating else deviance / degrees_of_freedom
        r2 = float(1 - squares.mean() / np.cov(response, aweights=case_weights, ddof=0))
        return cls(row_count, trace, deviance, r2=r2, sigma2=sigma2)

    @property
    def degrees_of_freedom(self) -> float:
        """The residual degrees of freedom."""
        return self.row_count - self.effective_parameters

    def to_summary_dict(self, family: Family) -> dict[str, object]:
        """Return the statistics under the labels that suit ``family``."""
        r2_label, deviance_label = family.statistic_labels
        return {
            "AICc": self.aicc,
            r2_label: self.r2,
            deviance_label: self.deviance,
            "Effective parameters": self.effective_parameters,
            **family.describe_dispersion(self.sigma2),
        }


def _compute_r2(
    family: Family, response: Array, offset: Array, weights: Array, linear: Array
) -> float:
    """Return one less the ratio of the deviance to that of an intercept-only model."""
    fractions = weights / weights.sum()
    columns = family.build_null_columns(response, offset)
    means = columns @ fractions
    variances = (columns - means[:, None]) ** 2 @ fractions
    null_deviance = family.compute_null_deviance(means, variances)
    return float(1 - fractions @ family.compute_unit_deviance(response, linear) / null_deviance)


def estimate_variance_inflation(squares: Array, weights: Array, dispersion: float) -> float:
    """Return the ratio of a weighted fit's variance to the one that its weights imply.

    ``squares`` are the squared residuals times ``weights``. If the weights are precisions, the
    weighted mean of ``squares`` is ``dispersion``. The result is 1 unless it is clearly larger.
    """
    weighted_mean = float(np.average(squares, weights=weights))
    if weighted_mean > _MIN_VARIANCE_INFLATION * dispersion:
        return weighted_mean / dispersion
    return 1.0
