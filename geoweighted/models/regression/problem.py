"""A regression before any local fit: its data, terms and options, and its global fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...engine import Array
from ...spatial.sample import Sample
from .collinearity import check_full_rank
from .covariance import CovarianceEstimator
from .data import Origins, RegressionData
from .estimates import LinearPredictor
from .families import Family, NegativeBinomial
from .fit_statistics import FitStatistics, estimate_variance_inflation
from .global_fit import GlobalFit, fit_global
from .terms import RegressionTerms

# Alternations between the global fit and θ. They only give the local fit's iterations a start.
_GLOBAL_THETA_ITERATIONS = 4


@dataclass(frozen=True)
class RegressionOptions:
    """The estimator's options. ``dispersion`` is None if it is to be estimated."""

    criterion: str
    covariance_estimator: CovarianceEstimator
    dispersion: float | None
    alpha: float
    correction: str
    max_condition: float | None = None


@dataclass(frozen=True, eq=False)
class RegressionProblem:
    """What every coefficient model is fitted to.

    Attributes
    ----------
    sample : Sample
        The rows' locations and source. Read their values from ``data``.
    terms : RegressionTerms
    data : RegressionData
    options : RegressionOptions
        With ``criterion="auto"`` resolved, and the dispersion that the family allows.
    known_global_fit : GlobalFit or None
        If given, `global_fit` returns it and fits nothing.
    """

    sample: Sample
    terms: RegressionTerms
    data: RegressionData
    options: RegressionOptions
    known_global_fit: GlobalFit | None = None

    @classmethod
    def from_sample(
        cls, sample: Sample, terms: RegressionTerms, family: Family, options: RegressionOptions
    ) -> Self:
        """Validate the data, fit the global model and any θ, and resolve the options.

        ``criterion="auto"`` becomes CV for a panel, or if the dispersion depends on the weights and
        was not given. Otherwise it becomes AICc. Aliased terms, a response outside the family's
        range and perfect separation raise ValueError.
        """
        has_intercept = terms.predictor_encoder.has_intercept
        data = RegressionData.from_sample(sample, has_intercept, family, options.max_condition)
        family.validate_response(data.response, terms.response_name)
        check_full_rank(data.predictors, terms.slope_names, has_intercept)
        problem = cls(sample, terms, data, _resolve_dispersion(options, family, terms))
        if np.isnan(problem.global_fit.linear_predictor).any():
            raise ValueError(
                f"The predictors separate the response {terms.response_name!r} perfectly over the "
                "whole layer, so the likelihood has no maximum. Drop or merge the terms that do."
            )
        mean_leverage = np.full(len(data), len(terms.names) / len(data))
        for _ in range(_GLOBAL_THETA_ITERATIONS):
            fit = LinearPredictor(problem.global_fit.linear_predictor, mean_leverage)
            problem = problem.with_estimated_theta(fit)
        if options.criterion != "auto":
            return problem
        is_dispersion_given = options.dispersion is not None and not family.is_linear
        needs_cross_validation = sample.spatial_index.is_panel or (
            not is_dispersion_given and problem.has_weight_dependent_dispersion()
        )
        options = replace(problem.options, criterion="cv" if needs_cross_validation else "aicc")
        return replace(problem, options=options, known_global_fit=problem.global_fit)

    @classmethod
    def from_constants(
        cls,
        sample: Sample,
        terms: RegressionTerms,
        family: Family,
        options: RegressionOptions,
        constants: Mapping[str, Any],
    ) -> Self:
        """Rebuild the problem from the result of `export_constants`, without fitting."""
        if isinstance(family, NegativeBinomial):
            family = NegativeBinomial(constants["theta"], constants["mean_count"])
        origins = Origins(np.array(constants["predictor_origin"]), constants["response_origin"])
        data = RegressionData.from_sample(
            sample, terms.predictor_encoder.has_intercept, family, options.max_condition, origins
        )
        options = replace(options, criterion=constants["criterion"])
        global_fit = GlobalFit.from_coefficients(
            data, constants["global_level"], np.array(constants["global_slopes"])
        )
        return cls(sample, terms, data, _resolve_dispersion(options, family, terms), global_fit)

    def export_constants(self) -> dict[str, Any]:
        """Return what was estimated from the data, as constants of a `ModelState`."""
        constants = {
            "criterion": self.options.criterion,
            "predictor_origin": self.data.spec.predictor_origin.tolist(),
            "response_origin": self.data.spec.response_origin,
            "global_level": self.global_fit.level,
            "global_slopes": self.global_fit.slopes.tolist(),
        }
        if isinstance(self.family, NegativeBinomial):
            constants |= {"theta": self.family.theta, "mean_count": self.family.mean_count}
        return constants

    @property
    def family(self) -> Family:
        return self.data.spec.family

    @cached_property
    def global_fit(self) -> GlobalFit:
        return self.known_global_fit or fit_global(self.data)

    @cached_property
    def global_fit_statistics(self) -> FitStatistics:
        return self.compute_global_statistics(self.options.dispersion)

    def compute_global_statistics(self, dispersion: float | None) -> FitStatistics:
        """Return the global fit's statistics at ``dispersion``, which is estimated if None."""
        linear = self.global_fit.linear_predictor
        trace = float(len(self.terms.names))
        return FitStatistics.from_linear_predictor(self.data, linear, trace, dispersion)

    def has_weight_dependent_dispersion(self) -> bool:
        """Return True if rows of large weight have larger Pearson residuals than the others.

        AICc then penalises too little for fitting those rows closely.
        """
        linear = self.global_fit.linear_predictor
        weights = self.data.case_weights
        information = self.family.compute_working_weights(linear)
        squares = weights * self.family.compute_score(self.data.response, linear) ** 2 / information
        row_count = float(np.count_nonzero(weights))
        dispersion = self.family.estimate_dispersion(squares.sum(), row_count)
        return estimate_variance_inflation(squares, weights * information, dispersion) > 1

    def with_family(self, family: Family) -> Self:
        """Return the problem with ``family``. If that differs, the global fit is recomputed."""
        if family is self.family:
            return self
        return replace(self, data=self.data.with_family(family), known_global_fit=None)

    def with_estimated_theta(self, fit: LinearPredictor) -> Self:
        """Estimate a negative binomial's θ from ``fit``. Any other family stays as it is."""
        return self.with_family(
            self.family.estimate_theta(
                self.data.response, fit.values, fit.leverage, self.data.case_weights
            )
        )

    def permute_rows(self, order: Array) -> Self:
        """Return a null layer in which row ``i`` has the values of row ``order[i]``.

        The global coefficients do not depend on the order of the rows, so they are not refitted.
        """
        data = self.data.permute_rows(order)
        fit = GlobalFit.from_coefficients(data, self.global_fit.level, self.global_fit.slopes)
        return replace(
            self, sample=self.sample.permute_rows(order), data=data, known_global_fit=fit
        )

    def build_working_problem(self, linear: Array, response_origin: float | None = None) -> Self:
        """Return the least squares problem of one IRLS step from the predictor ``linear``.

        See `RegressionData.build_working_data`.
        """
        data = self.data.build_working_data(linear, self.options.dispersion, response_origin)
        return replace(self, data=data, known_global_fit=None)


def _resolve_dispersion(
    options: RegressionOptions, family: Family, terms: RegressionTerms
) -> RegressionOptions:
    """Override ``options.dispersion`` where the family leaves no choice."""
    if family.is_linear:
        return replace(options, dispersion=None)
    if family.name == "binomial" and terms.trials_column is None:
        return replace(options, dispersion=1.0)  # a yes/no outcome cannot be overdispersed
    if family.name == "negative_binomial" and options.dispersion is None:
        return replace(options, dispersion=1.0)  # θ models the overdispersion
    return options
