"""The `Method` of GWR and MGWR, which joins a coefficient model to inference and the summary."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ...bandwidth.criteria import Criterion
from ...bandwidth.selection import BandwidthSelection
from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.runtime import stages
from ...exceptions import GeoweightedWarning
from ...inference.stationarity import NullHypothesis, StationarityStatistic, TestedResult
from ...params.estimators import Seed
from ...results.fields import Field, LocalResults
from ...results.summary import Section
from ...spatial.locations import Places
from ...spatial.weighting import Weighting
from ..fitted_model import FittedModel
from ..method import ModelState
from ..stationarity import SupportsStationarityTest
from . import inference, summary
from .coefficient_model import CoefficientModel
from .covariance import FitResiduals
from .data import OutputLevel, QueryPredictors, RegressionData
from .diagnostics import compute_influence, compute_local_r2, compute_morans_i
from .effect_scale import EffectScale, select_effect_scale
from .error_model import ErrorModel
from .estimates import LocalEstimates
from .families import Family
from .fields import declare_regression_fields
from .fit_statistics import FitStatistics
from .global_fit import GlobalEstimates, compute_global_estimates
from .local_scoring import LocalScoring
from .problem import RegressionOptions, RegressionProblem
from .score_test import run_score_test
from .stationarity import compute_coefficient_variation
from .terms import RegressionTerms


@dataclass(frozen=True, eq=False)
class SpatialRegression(SupportsStationarityTest):
    """A regression whose coefficients vary over space.

    Attributes
    ----------
    terms : RegressionTerms
        Encodes the rows that are to be predicted.
    solver : CoefficientModel or LocalScoring
        Estimates the coefficients.
    output_level : OutputLevel
        How much `solve` computes.
    stored_global_estimates : GlobalEstimates or None
        Those of a loaded model.
    error_model : ErrorModel or None
        From `select_parameters` on. `solve_sample` fits it.
    """

    terms: RegressionTerms
    solver: CoefficientModel | LocalScoring
    output_level: OutputLevel = OutputLevel.DIAGNOSTICS
    stored_global_estimates: GlobalEstimates | None = None
    error_model: ErrorModel | None = None

    @classmethod
    def from_model(cls, model: CoefficientModel) -> Self:
        """Build the method of ``model``, with local scoring if its family requires it."""
        problem = model.problem
        if problem.family.is_linear or model.fits_likelihood:
            return cls(problem.sample, problem.terms, model)
        return cls(problem.sample, problem.terms, LocalScoring.from_global_fit(problem, model))

    @property
    def uses_local_scoring(self) -> bool:
        return isinstance(self.solver, LocalScoring)

    @property
    def coefficient_model(self) -> CoefficientModel:
        """The GWR, mixed GWR or MGWR. Under local scoring it fits the working response."""
        return self.solver.working_model if isinstance(self.solver, LocalScoring) else self.solver

    @property
    def _error_model(self) -> ErrorModel:
        assert self.error_model is not None, "select_parameters comes first"
        return self.error_model

    @property
    def problem(self) -> RegressionProblem:
        return self.solver.problem

    @property
    def data(self) -> RegressionData:
        return self.problem.data

    @property
    def family(self) -> Family:
        return self.problem.family

    @property
    def options(self) -> RegressionOptions:
        return self.problem.options

    @property
    def title(self) -> str:  # type: ignore[override]
        return self.coefficient_model.title

    @property
    def progress_profile(self) -> stages.FitProfile:  # type: ignore[override]
        if self.uses_local_scoring:
            return stages.LOCAL_SCORING_PROFILE
        return self.coefficient_model.progress_profile

    @property
    def needed(self) -> int:
        return self.coefficient_model.min_window_rows

    @property
    def input_columns(self) -> list[Hashable]:
        exposure = [self.terms.exposure_column] if self.terms.exposure_column else []
        return [*self.feature_names, *exposure]

    @property
    def feature_names(self) -> list[Hashable]:
        return self.terms.predictor_encoder.columns

    @property
    def effect_scale(self) -> EffectScale | None:
        return select_effect_scale(self.family, self.terms)

    def fields(self) -> dict[str, Field]:
        has_ridge = bool(self.options.max_condition)
        shared = declare_regression_fields(
            self.terms.names, self.terms.slope_names, has_ridge, self.effect_scale
        )
        return shared | self.coefficient_model.declare_fields()

    # Fitting and loading

    def criterion(self) -> Criterion:
        return self.coefficient_model.build_criterion()

    def select_parameters(
        self,
        weighting: Weighting,
        requested_bandwidth: object,
        known_selection: BandwidthSelection | None,
    ) -> tuple[Self, BandwidthSelection]:
        solver, selection = self.solver.select_parameters(
            weighting, requested_bandwidth, known_selection
        )
        method = replace(self, solver=solver, stored_global_estimates=None)
        error_model = ErrorModel.from_options(
            method.coefficient_model, weighting, requested_bandwidth, selection.time_scale
        )
        return replace(method, error_model=error_model), selection

    def export_state(self) -> ModelState:
        state = self.solver.export_state()
        global_table = self.build_global_table()
        constants = {
            **self.problem.export_constants(),
            "global_coefficients": global_table["coef"].tolist(),
            "global_standard_errors": global_table["se"].tolist(),
            **self._error_model.export_constants(),
            **state.constants,
        }
        return ModelState(constants, state.row_arrays)

    def restore_state(
        self,
        state: ModelState,
        weighting: Weighting,
        requested_bandwidth: object,
        selection: BandwidthSelection,
    ) -> Self:
        """Restore the solver. The problem must come from `RegressionProblem.from_constants`."""
        global_estimates = GlobalEstimates(
            np.array(state.constants["global_coefficients"]),
            np.array(state.constants["global_standard_errors"]),
        )
        solver = self.solver.restore_state(state, weighting, selection)
        method = replace(self, solver=solver, stored_global_estimates=global_estimates)
        error_model = ErrorModel.from_options(
            method.coefficient_model, weighting, requested_bandwidth, selection.time_scale
        )
        return replace(method, error_model=error_model.restore_constants(state.constants))

    # Results

    def solve_sample(self, windows: Windows) -> tuple[Self, Results]:
        """Fit the sample's rows, and estimate any random fields and the average effects."""
        estimates = self.solver.estimate_coefficients(
            windows, self.data.to_query(), OutputLevel.DIAGNOSTICS
        )
        assert estimates.operator is not None
        linear = estimates.linear_predictor
        arrays = estimates.to_arrays() | {"fitted": self._compute_fitted_values(linear)}
        residuals = self._build_residuals(windows, arrays)
        error_model = self._error_model.fit_residuals(estimates, residuals)
        estimator = error_model.build_covariance_estimator(residuals, linear, windows.query_points)
        covariance = estimator.estimate_covariance(estimates.operator, residuals)
        arrays |= inference.run_coefficient_tests(estimates.coefficients, covariance)
        arrays |= self._diagnose_windows(estimates, windows, arrays, arrays)
        arrays |= compute_influence(self.problem, linear, arrays["leverage"], residuals.statistics)
        return replace(self, error_model=error_model), arrays

    def solve(self, windows: Windows, places: Places, fitted: LocalResults | None) -> Results:
        """Compute the regression's results. At new locations, ``output_level`` limits them.

        Every level gives the coefficients and the fitted values. ``VARIANCES`` adds the arrays of
        `predict_interval`. ``DIAGNOSTICS`` adds instead the t tests, the local R² and the
        residuals, and accepts new locations without predictors, which get no fitted values.
        """
        if fitted is None:
            return self.solve_sample(windows)[1]
        is_diagnosed = self.output_level == OutputLevel.DIAGNOSTICS
        can_predict = not is_diagnosed or self.terms.can_predict(places.table)
        query = self._read_query(places, can_predict)
        estimates = self.solver.estimate_coefficients(windows, query, self.output_level)
        arrays = estimates.to_arrays()
        if can_predict:
            is_unidentified = estimates.has_fit & ~estimates.is_identified & ~query.is_incomplete
            linear = np.where(is_unidentified, np.nan, estimates.linear_predictor)
            arrays["linear_predictor"] = linear
            arrays["is_incomplete"] = query.is_incomplete
            arrays["is_unidentified"] = is_unidentified
            arrays["fitted"] = self._compute_fitted_values(linear)
        if estimates.operator is None:
            return arrays

        sample_windows = windows.with_query_points(windows.spatial_index.query_points)
        residuals = self._build_residuals(sample_windows, fitted)
        estimator = self._error_model.build_covariance_estimator(
            residuals,
            fitted["linear_predictor"],
            windows.query_points,
            None if is_diagnosed else query.predictors,
        )
        covariance = estimator.estimate_covariance(estimates.operator, residuals)
        if not is_diagnosed:
            return arrays | inference.build_interval_arrays(covariance)

        arrays |= inference.run_coefficient_tests(estimates.coefficients, covariance)
        arrays |= self._diagnose_windows(estimates, windows, arrays, fitted)
        response = self.terms.encode_response(places.table) if can_predict else None
        if response is not None:
            arrays["residual"] = places.to_query_order(response) - arrays["fitted"]
        return arrays

    def _compute_fitted_values(self, linear: Array) -> Array:
        return self.family.compute_mean(linear) + self.data.spec.response_origin

    def _diagnose_windows(
        self,
        estimates: LocalEstimates,
        windows: Windows,
        tests: Results,
        sample_results: Results | LocalResults,
    ) -> Results:
        """Return the significance of ``tests``, the local R², and the effects on their scale."""
        local_r2 = compute_local_r2(self.data, windows, sample_results["linear_predictor"])
        arrays = {
            "sig": tests["p"] <= self.compute_significance_levels(sample_results)[:, None],
            "local_r2": np.where(estimates.has_fit, local_r2, np.nan),
        }
        if scale := self.effect_scale:
            arrays[scale.name] = scale.convert_coefficients(
                self.data.spec.select_slopes(estimates.coefficients)
            )
        return arrays

    def _read_query(self, places: Places, has_predictors: bool) -> QueryPredictors:
        """Encode and centre the predictors of new rows. Without ``has_predictors`` they are NaN."""
        slope_count = len(self.data.predictors)
        if has_predictors:
            encoded = places.to_query_order(self.terms.encode_predictors(places.table))
        else:
            encoded = np.full((slope_count + 1, len(places.rows)), np.nan)
        predictors, (offset,) = np.split(encoded, [slope_count])
        predictors -= self.data.spec.predictor_origin[:, None]
        return QueryPredictors(predictors, offset)

    def _build_residuals(
        self, sample_windows: Windows, sample_results: Results | LocalResults
    ) -> FitResiduals:
        """Return the residuals of the response that the coefficient model is linear in."""
        residuals = FitResiduals.from_linear_predictor(
            self.data,
            sample_windows,
            sample_results["linear_predictor"],
            sample_results["leverage"],
            self.compute_fit_statistics(sample_results),
            self.problem.global_fit.linear_predictor,
        )
        if self.uses_local_scoring:
            return residuals.with_working_weights(self.coefficient_model.data.case_weights)
        return residuals

    def find_sparse_windows(self, windows: Windows, results: Results) -> Array:
        indices = self.coefficient_model.find_sparse_windows(results)
        return super().find_sparse_windows(windows, results) if indices is None else indices

    def is_global_term(self, term: str, selection: BandwidthSelection) -> bool:
        """Return True if ``term`` is in ``global_terms``, or has an infinite bandwidth."""
        return self.coefficient_model.is_global_term(term, selection)

    def has_converged(self, results: LocalResults) -> bool:
        """Return False if local scoring or the coefficient model stopped at an iteration limit."""
        if isinstance(self.solver, LocalScoring) and not self.solver.has_converged:
            return False
        return self.coefficient_model.has_converged(results)

    # Statistics, from the results of the fitted rows

    @property
    def global_fit_statistics(self) -> FitStatistics:
        return self.problem.global_fit_statistics

    def compute_fit_statistics(self, results: Results | LocalResults) -> FitStatistics:
        """Return AICc, R² and the dispersion, from the ``results`` of the fitted rows."""
        linear = results["linear_predictor"]
        trace = float(results["leverage"].sum(where=~np.isnan(linear)))
        dispersion = self.options.dispersion
        return FitStatistics.from_linear_predictor(self.data, linear, trace, dispersion)

    def compute_significance_levels(self, results: Results | LocalResults) -> Array:
        """Return the largest p-value (terms,) at which each term is significant."""
        alpha = self.options.alpha
        if self.options.correction == "fdr":
            return np.array([inference.compute_fdr_level(row, alpha) for row in results["p"]])
        if self.options.correction == "none":
            return np.full(len(self.terms.names), alpha)
        statistics = self.compute_fit_statistics(results)
        test_counts = self.coefficient_model.count_effective_tests(results, statistics)
        return alpha / np.maximum(test_counts, 1)  # da Silva and Fotheringham (2016)

    def build_average_effects(self) -> pd.DataFrame:
        """Return the columns ``mean``, ``std_error`` and ``p_value``, by term."""
        effects = self._error_model.average_effects
        assert effects is not None, "solve_sample comes first"
        return pd.DataFrame(effects._asdict(), self.terms.names)

    def compute_global_aicc(self, local_statistics: FitStatistics) -> float:
        """Return the global fit's AICc at the local fit's dispersion, so that the two compare."""
        return self.problem.compute_global_statistics(local_statistics.sigma2).aicc

    def build_global_table(self) -> pd.DataFrame:
        """Return the columns ``coef`` and ``se`` of the global fit, by term."""
        estimates = self.stored_global_estimates or compute_global_estimates(
            self.data,
            self.sample.spatial_index,
            self.problem.global_fit,
            self.global_fit_statistics,
            self.options.covariance_estimator,
            self.coefficient_model.intercept_point,
        )
        return pd.DataFrame(np.column_stack(estimates), self.terms.names, ["coef", "se"])

    def compute_residual_morans_i(self, results: LocalResults) -> list[float]:
        """Return Moran's I of the global fit's residuals, and then of the local fit's."""
        global_mean = self.family.compute_mean(self.problem.global_fit.linear_predictor)
        residuals = np.array([self.data.response - global_mean, results["residual"]])
        residuals[:, self.data.case_weights == 0] = np.nan
        return compute_morans_i(self.sample.spatial_index, residuals)

    # The stationarity test

    def list_test_rows(self, null: NullHypothesis) -> list[str]:
        return self.terms.names

    def compute_test_statistic(self, windows: Windows) -> StationarityStatistic:
        query = self.data.to_query()
        estimates = self.solver.estimate_coefficients(windows, query, OutputLevel.COEFFICIENTS)
        return compute_coefficient_variation(estimates.coefficients)

    def compute_null_statistic(
        self, fit: FittedModel[SupportsStationarityTest], search: bool
    ) -> StationarityStatistic:
        """Refit this null layer, and return the variation of its coefficients.

        It uses the bandwidths of ``fit``, or with ``search`` repeats the search for them.
        """
        method, selection = self.select_parameters(
            fit.weighting, fit.params.options["bandwidth"], None if search else fit.selection
        )
        windows = selection.build_windows(fit.weighting) if search else fit.windows
        return method.compute_test_statistic(windows)

    def permute_rows(self, order: Array) -> Self:
        problem = self.problem.permute_rows(order)
        return replace(self, sample=problem.sample, solver=replace(self.solver, problem=problem))

    def run_spatial_test(self, draw_count: int, random_state: Seed) -> list[TestedResult]:
        return run_score_test(self.problem, draw_count, random_state)

    # The summary

    def collect_warnings(self, results: LocalResults) -> list[GeoweightedWarning]:
        model_warnings = self.coefficient_model.collect_warnings(results)
        if results.places is not self.sample.places:
            return summary.collect_prediction_warnings(results) + model_warnings
        if isinstance(self.solver, LocalScoring):
            model_warnings += self.solver.collect_warnings()
        return summary.collect_identification_warnings(results, self.terms.names) + model_warnings

    def build_notes(self, results: LocalResults) -> list[str]:
        notes = self.coefficient_model.build_notes()
        if self.options.max_condition:
            return notes
        return notes + summary.build_collinearity_notes(results)

    def describe_settings(self) -> dict[str, object]:
        return summary.describe_problem(self.problem, self.coefficient_model.describe_settings())

    def summarize_fit(self, results: LocalResults) -> dict[str, object]:
        return self.compute_fit_statistics(results).to_summary_dict(self.family)

    def build_summary_tables(self, results: LocalResults, diagnostics: None) -> dict[str, Section]:
        statistics = self.compute_fit_statistics(results)
        global_aicc = self.compute_global_aicc(statistics)
        morans_i = self.compute_residual_morans_i(results)
        levels = self.compute_significance_levels(results)
        return {
            "Fit": summary.build_fit_table(self.problem, statistics, global_aicc, morans_i),
            **self.coefficient_model.build_summary_tables(results, levels),
            "Coefficients": summary.build_coefficient_table(
                results, self.build_global_table(), statistics.row_count
            ),
            **summary.build_effect_tables(
                results, self.build_average_effects(), self.terms.slope_names, self.effect_scale
            ),
        }
