"""AICc and cross-validation scores that can be compared between regressions of one response.

Two fits' own scores may cover different rows, and for counts assume different dispersions or θ.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...bandwidth.selection import BandwidthSelection
from ...engine import Array
from ...engine.neighborhoods.windows import Windows
from ...spatial.weighting import Weighting
from .base import SpatialRegression
from .data import OutputLevel
from .diagnostics import compute_morans_i
from .fit_statistics import FitStatistics


@dataclass(frozen=True, eq=False)
class InSampleFit:
    """A regression's ``linear_predictor`` and ``leverage`` (rows,), without standard errors."""

    method: SpatialRegression
    weighting: Weighting
    selection: BandwidthSelection
    windows: Windows
    linear_predictor: Array
    leverage: Array

    @classmethod
    def from_method(
        cls, method: SpatialRegression, weighting: Weighting, selection: BandwidthSelection
    ) -> Self:
        """Solve at the sample's rows. ``method`` and ``selection`` come from a search."""
        windows = selection.build_windows(weighting)
        query = method.data.to_query()
        estimates = method.solver.estimate_coefficients(windows, query, OutputLevel.VARIANCES)
        assert estimates.leverage is not None
        return cls(
            method, weighting, selection, windows, estimates.linear_predictor, estimates.leverage
        )

    @cached_property
    def statistics(self) -> FitStatistics:
        """The statistics that the fitted estimator reports."""
        arrays = {"linear_predictor": self.linear_predictor, "leverage": self.leverage}
        return self.method.compute_fit_statistics(arrays)

    def compute_residual_morans_i(self) -> float:
        """Return Moran's I of the residuals."""
        data = self.method.data
        residuals = data.response - self.method.family.compute_mean(self.linear_predictor)
        residuals[data.case_weights == 0] = np.nan
        return compute_morans_i(self.method.sample.spatial_index, np.array([residuals] * 2))[1]


def _find_common_rows(fits: Sequence[InSampleFit], row_values: Sequence[Array]) -> list[Array]:
    """Return, in each fit's order, a mask of the rows at which no fit's ``row_values`` is NaN."""
    places = [fit.method.sample.places for fit in fits]
    masks = [
        rows.to_table_order(~np.isnan(values))
        for rows, values in zip(places, row_values, strict=True)
    ]
    return [rows.to_query_order(np.logical_and.reduce(masks)) for rows in places]


def compute_comparable_aiccs(fits: Sequence[InSampleFit], reference: InSampleFit) -> list[float]:
    """Return AICc on the rows that all ``fits`` fit, at the dispersion and θ of ``reference``."""
    masks = _find_common_rows(fits, [fit.linear_predictor for fit in fits])
    return [
        FitStatistics.from_linear_predictor(
            fit.method.data.with_family(reference.method.family),
            np.where(mask, fit.linear_predictor, np.nan),
            float(fit.leverage[mask].sum()),
            reference.statistics.sigma2,
        ).aicc
        for fit, mask in zip(fits, masks, strict=True)
    ]


def compute_comparable_cv_scores(
    fits: Sequence[InSampleFit], reference: InSampleFit
) -> list[float]:
    """Return the leave-one-site-out deviance of the rows that all ``fits`` predict.

    The fits must have one bandwidth and no local scoring. They take the θ of ``reference``.
    """
    criteria = []
    for fit in fits:
        problem = fit.method.problem.with_family(reference.method.family)
        criteria.append(replace(fit.method.coefficient_model, problem=problem).build_criterion())
    row_terms = [
        criterion.compute_terms(fit.windows) for criterion, fit in zip(criteria, fits, strict=True)
    ]
    masks = _find_common_rows(fits, [terms.sum(axis=0) for terms in row_terms])
    return [
        float(criterion.compute_score(terms[:, mask].sum(axis=1), mask.sum()))
        if mask.any()
        else np.nan
        for criterion, terms, mask in zip(criteria, row_terms, masks, strict=True)
    ]


def compute_gain(smaller: InSampleFit, larger: InSampleFit) -> float:
    """Return how much the criterion favours ``larger``, in units of AICc.

    It is NaN if the two fit no row in common.
    """
    is_aicc = larger.method.options.criterion == "aicc"
    compute_scores = compute_comparable_aiccs if is_aicc else compute_comparable_cv_scores
    before, after = compute_scores((smaller, larger), larger)
    return convert_to_aicc_units(before, after, larger)


def convert_to_aicc_units(before: float, after: float, fit: InSampleFit) -> float:
    """Return the fall of ``fit``'s criterion from ``before`` to ``after``, in units of AICc.

    A cross-validation score becomes twice its negative log-likelihood, which AICc estimates too.
    """
    if fit.method.options.criterion == "aicc":
        return before - after
    if fit.method.family.is_linear:
        return float(fit.statistics.row_count * np.log(np.divide(before, after)))
    return (before - after) / fit.statistics.sigma2
