"""MGWR: a coefficient surface for each term, each with its bandwidth."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from ...bandwidth.criteria import Criterion
from ...bandwidth.selection import (
    BandwidthSelection,
    ParsedBandwidth,
    select_bandwidth,
    select_time_scale,
)
from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.runtime import execution, stages
from ...engine.solvers.least_squares import WeightedLeastSquares
from ...engine.summation.features import MomentFeatures
from ...engine.summation.moments import Moments
from ...exceptions import ConvergenceWarning, GeoweightedWarning, format_count, format_names
from ...messages import Message, Option
from ...results.fields import Field, LocalResults
from ...results.labels import Labels
from ...results.summary import Section
from ...spatial.weighting import KernelWeighting, Weighting
from ..method import ModelState
from .backfitting import BackfittingSolver, TermSmoother
from .coefficient_model import CoefficientModel
from .collinearity import compute_collinearity_diagnostics
from .data import OutputLevel, QueryPredictors
from .estimates import CollinearityDiagnostics, LinearPredictor, LocalEstimates
from .fit_statistics import FitStatistics
from .hat_matrix import HatMatrixEstimator, MultiscaleResponseOperator
from .local_fit import build_gwr_criterion
from .multiscale_search import (
    MultiscaleSearch,
    check_time_scale_list,
    find_identified_slopes,
    find_multiscale_bounds,
    parse_term_bandwidths,
    tabulate_bandwidth_intervals,
)
from .multiscale_solution import BackfittingSolution, MultiscaleOperator, Standardization
from .response_operator import ResponseOperator, TermBasis

# inference="auto" is exact up to this size. Exact inference fits one probe for each row, so here
# it has about twice the probes of a sketch, and its cost grows at least quadratically.
_MAX_EXACT_ROWS = 2500
_SWEEPS_PER_ITERATION = 10  # empirical: the backfitting's limit for each unit of max_iter
_BACKFITTING_TOLERANCE = 1e-11  # relative; far below that of local scoring, which iterates on it


@dataclass(frozen=True, eq=False)
class MGWRModel(CoefficientModel):
    """Multiscale GWR, fitted by backfitting.

    Attributes
    ----------
    inference, max_iter
        The estimator's options.
    seed : int
        Of the randomised inference.
    solution : BackfittingSolution or None
        The last fit, which is also the start of a fit to another problem.
    """

    title = "Multiscale geographically weighted regression"
    progress_profile = stages.MULTISCALE_PROFILE

    inference: str
    max_iter: int
    seed: int
    solution: BackfittingSolution | None = None

    @property
    def fitted_solution(self) -> BackfittingSolution:
        """``solution``, which requires that `select_parameters` or `restore_state` has run."""
        assert self.solution is not None, "select_parameters comes first"
        return self.solution

    @property
    def min_window_rows(self) -> int:
        return len(self.term_names) + 1

    @property
    def is_exact(self) -> bool:
        """Whether the inference uses the exact hat matrix, and not a sketch."""
        if self.inference == "auto":
            return len(self.data) <= _MAX_EXACT_ROWS
        return self.inference == "exact"

    @property
    def intercept_point(self) -> Array:
        return self.fitted_solution.standardization.predictor_means

    @property
    def predictor_means(self) -> pd.Series:
        """The predictors' weighted means in the data's units, indexed by slope name."""
        means = self.intercept_point + self.data.spec.predictor_origin
        return pd.Series(means, self.problem.terms.slope_names)

    def declare_fields(self) -> dict[str, Field]:
        return {"standardized": Field(None, [self.term_names])}

    def build_criterion(self) -> Criterion:
        """Return GWR's criterion, which selects the initial bandwidth and the time scale."""
        return build_gwr_criterion(self.data, self.problem.options.criterion)

    def select_parameters(
        self,
        weighting: Weighting,
        requested_bandwidth: object,
        known_selection: BandwidthSelection | None,
    ) -> tuple[Self, BandwidthSelection]:
        """Choose the bandwidths unless they are known, and solve for the surfaces."""
        assert isinstance(weighting, KernelWeighting)
        standardization = Standardization.from_problem(self.problem)
        design, response = standardization.build_weighted_system(self.data)
        previous = self.solution
        start: Array | None
        if previous and previous.selection is known_selection:  # reuse its windows and masks
            weighting = previous.weighting
            selection = previous.selection
            start = previous.coefficients
            is_active = previous.is_active
            design *= is_active
            smoothers = [
                replace(smoother, predictor=predictor)
                for smoother, predictor in zip(previous.solver.smoothers, design, strict=True)
            ]
        else:
            selection, start, is_active = self._select_bandwidths(
                weighting, requested_bandwidth, known_selection, design, response
            )
            weighting = weighting.with_time_scale(selection.time_scale)
            design *= is_active
            narrowest = selection.build_windows(weighting)
            has_slope = find_identified_slopes(weighting, narrowest, design) & is_active
            smoothers = _build_smoothers(weighting, selection, design, has_slope)
        response *= is_active
        execution.set_progress_label("Fitting")
        solver = self._build_solver(smoothers)
        coefficients, has_converged = solver.solve_coefficients(
            response, _BACKFITTING_TOLERANCE, start
        )
        solution = BackfittingSolution(
            weighting, selection, standardization, response, solver, coefficients, has_converged
        )
        return replace(self, solution=solution), selection

    def _build_solver(self, smoothers: list[TermSmoother]) -> BackfittingSolver:
        return BackfittingSolver(smoothers, _SWEEPS_PER_ITERATION * self.max_iter)

    def _select_bandwidths(
        self,
        weighting: KernelWeighting,
        requested_bandwidth: object,
        known_selection: BandwidthSelection | None,
        design: Array,
        response: Array,
    ) -> tuple[BandwidthSelection, Array | None, Array]:
        """Search the bandwidths, unless ``known_selection`` is given.

        Returns the selection, approximate coefficients to start the backfitting from (None without
        a search), and a mask (rows,) of the rows that have enough neighbours. ``design`` and
        ``response`` come from `Standardization.build_weighted_system`.
        """
        requested = parse_term_bandwidths(weighting, requested_bandwidth, self.term_names)
        with execution.enter_stage(stages.MULTISCALE_START):
            initial = known_selection or self._select_initial_bandwidth(weighting, requested)
        weighting = weighting.with_time_scale(initial.time_scale)
        bounds, is_active = find_multiscale_bounds(weighting, list(requested.values()))
        if known_selection:
            return known_selection, None, is_active
        search = MultiscaleSearch(
            weighting,
            design * is_active,
            response[0] * is_active,
            self.problem.options.criterion,
            self.problem.family,
            bounds,
            requested,
        )
        default = initial.min_bandwidth or np.inf
        initial_bandwidths = [initial.bandwidths.get(term, default) for term in requested]
        selection, coefficients = search.select_bandwidths(self.max_iter, initial_bandwidths)
        selection = replace(
            selection, time_scale=initial.time_scale, time_scale_trials=initial.time_scale_trials
        )
        return selection, coefficients, is_active

    def _select_initial_bandwidth(
        self, weighting: KernelWeighting, requested: Mapping[str, ParsedBandwidth]
    ) -> BandwidthSelection:
        """Return the selection that the search starts from: the previous one, if there is one.

        Otherwise it is GWR's best finite bandwidth and time scale, or the time scale alone if every
        term has a bandwidth or candidates. A global start is a poor one: among correlated terms,
        narrowing one alone seldom helps.
        """
        if self.solution:
            return self.solution.selection
        check_time_scale_list(weighting, len(requested))
        if None in requested.values():
            return select_bandwidth(weighting, self.build_criterion, None, include_global=False)
        narrowest = min(np.min(option) for option in requested.values() if option is not None)
        return select_time_scale(weighting, self.build_criterion, narrowest)

    def compute_linear_predictor(self, windows: Windows) -> LinearPredictor:
        solution = self.fitted_solution
        solver = solution.solver
        weighted = np.einsum("jn,jn->n", solution.coefficients[:, 0], solver.design_matrix)
        linear = solution.standardization.restore_response(weighted / solution.sqrt_weights)
        return LinearPredictor(linear, solver.compute_smoother_leverage())

    def estimate_coefficients(
        self, windows: Windows, query: QueryPredictors, output_level: OutputLevel
    ) -> LocalEstimates:
        solution = self.fitted_solution
        scaling = solution.standardization
        if query.is_sample:
            smoothers = solution.solver.smoothers
            surfaces = solution.coefficients
            has_fit = solution.is_active
        else:
            smoothers = solution.build_query_smoothers(windows)
            surfaces = solution.solver.evaluate_at(
                smoothers, solution.coefficients, solution.response
            )
            has_fit = windows.count_neighbors() >= self.min_window_rows
        standardized = np.where(has_fit, surfaces[:, 0], np.nan)
        predictors = scaling.standardize_predictors(query.predictors)
        linear = standardized[0] + (standardized[1:] * predictors).sum(axis=0)
        has_coefficient, has_prediction = solution.compute_identification_masks(
            smoothers, predictors
        )
        standardized[~has_coefficient] = np.nan
        coefficients = standardized * scaling.response_scale / scaling.term_scales
        coefficients[0] += scaling.response_mean + self.data.spec.response_origin
        estimates = LocalEstimates(
            coefficients=coefficients,
            linear_predictor=scaling.restore_response(linear),
            is_identified=has_prediction,
            standardized_coefficients=standardized,
        )
        if output_level < OutputLevel.VARIANCES:
            return estimates

        query_design = np.vstack([has_fit, predictors])
        operator = self._build_operator(windows, smoothers, query_design, has_coefficient & has_fit)
        estimates = replace(estimates, operator=operator)
        if query.is_sample:
            unit_estimates = operator.unit_estimates
            estimates = replace(
                estimates,
                leverage=unit_estimates.term_leverage.sum(axis=0),
                term_leverage=unit_estimates.term_leverage,
                is_unconverged=np.full(len(linear), not unit_estimates.has_converged),
            )
        if output_level == OutputLevel.DIAGNOSTICS:
            estimates = replace(estimates, collinearity=self._diagnose_collinearity(windows))
        return estimates

    def _build_operator(
        self,
        windows: Windows,
        smoothers: list[TermSmoother],
        query_design: Array,
        has_coefficient: Array,
    ) -> MultiscaleOperator:
        """Build the linear operator, which runs the costly solve for leverages and unit variances.

        ``query_design`` (terms, query points) holds the intercept and the standardised predictors.
        """
        solution = self.fitted_solution
        seed = int(np.random.default_rng(self.seed).integers(2**63))
        hat_matrix = HatMatrixEstimator(
            solution.solver, smoothers, query_design, self.is_exact, seed
        )
        needs_accuracy = self.problem.options.covariance_estimator.needs_accurate_unit_variances
        return MultiscaleOperator(
            windows,
            self.data.predictors,
            solution.standardization.term_scales,
            hat_matrix,
            hat_matrix.estimate_unit_variances(is_approximate=not needs_accuracy),
            has_coefficient,
        )

    def _diagnose_collinearity(self, windows: Windows) -> CollinearityDiagnostics:
        """Return the VIFs and condition numbers of the standardised predictors in ``windows``."""
        solution = self.fitted_solution
        predictors = solution.standardization.standardize_predictors(self.data.predictors)
        features = MomentFeatures(predictors, solution.sqrt_weights**2, "moments")
        solve = partial(_compute_collinearity, len(predictors))
        return CollinearityDiagnostics(**windows.solve_sums(solve, features))

    def build_term_basis(self) -> TermBasis:
        scaling = self.fitted_solution.standardization
        return TermBasis(scaling.predictor_means, scaling.predictor_scales, self.intercept_point)

    def build_response_operator(
        self, windows: Windows, anchor_rows: Array, weights: Array
    ) -> ResponseOperator:
        return MultiscaleResponseOperator(self.fitted_solution.solver, anchor_rows)

    def find_held_terms(self, weighting: Weighting, requested_bandwidth: object) -> Array:
        assert isinstance(weighting, KernelWeighting)
        requested = parse_term_bandwidths(weighting, requested_bandwidth, self.term_names)
        return np.array([bandwidth == np.inf for bandwidth in requested.values()])

    def export_state(self) -> ModelState:
        solution = self.fitted_solution
        scaling = solution.standardization
        constants = {
            "predictor_means": scaling.predictor_means.tolist(),
            "predictor_scales": scaling.predictor_scales.tolist(),
            "response_mean": scaling.response_mean,
            "response_scale": scaling.response_scale,
            "backfitting_converged": solution.has_converged,
        }
        row_arrays = {
            "surfaces": solution.coefficients[:, 0],
            "has_slope": np.array([smoother.is_active for smoother in solution.solver.smoothers]),
        }
        return ModelState(constants, row_arrays)

    def restore_state(
        self, state: ModelState, weighting: Weighting, selection: BandwidthSelection
    ) -> Self:
        assert isinstance(weighting, KernelWeighting)
        weighting = weighting.with_time_scale(selection.time_scale)
        constants = state.constants
        standardization = Standardization(
            np.array(constants["predictor_means"]),
            np.array(constants["predictor_scales"]),
            constants["response_mean"],
            constants["response_scale"],
        )
        design, response = standardization.build_weighted_system(self.data)
        has_slope = state.row_arrays["has_slope"]
        is_active = has_slope[0]  # every active row has an intercept
        smoothers = _build_smoothers(weighting, selection, design * is_active, has_slope)
        solution = BackfittingSolution(
            weighting,
            selection,
            standardization,
            response * is_active,
            self._build_solver(smoothers),
            state.row_arrays["surfaces"][:, None],
            constants["backfitting_converged"],
        )
        return replace(self, solution=solution)

    def find_sparse_windows(self, results: Results) -> Array:
        return np.flatnonzero(np.isnan(results["coef"][0]))

    def count_effective_tests(
        self, results: Results | LocalResults, statistics: FitStatistics
    ) -> Array:
        return results["term_leverage"].sum(axis=1)

    def has_converged(self, results: LocalResults) -> bool:
        solution = self.fitted_solution
        is_solved = solution.has_converged and not results["is_unconverged"].any()
        return solution.selection.has_converged and is_solved

    def compute_bandwidth_intervals(self) -> pd.DataFrame:
        """Return the columns ``lower`` and ``upper`` by term. NaN for a term without a search."""
        solution = self.fitted_solution
        table = tabulate_bandwidth_intervals(solution.selection, len(self.data))
        table = table.reindex(self.term_names)
        return table if solution.weighting.fixed else table.round()

    def collect_warnings(self, results: LocalResults) -> list[GeoweightedWarning]:
        if results.places is not self.problem.sample.places or self.has_converged(results):
            return []
        if self.fitted_solution.selection.has_converged:
            failure = "backfitting had not converged"
        else:
            failure = "bandwidths were still changing"
        message = Message(
            t"The {failure} at {Option('max_iter', self.max_iter)}, so the results are "
            t"provisional. Raise {Option('max_iter')}, or drop terms that are nearly collinear."
        )
        return [ConvergenceWarning(message)]

    def describe_settings(self) -> dict[str, object]:
        selection = self.fitted_solution.selection
        settings: dict[str, object] = {"Inference": "exact" if self.is_exact else "randomised"}
        if selection.searches:
            criterion_name = next(iter(selection.searches.values())).criterion_name
            status = "settled" if selection.has_converged else "not settled"
            rounds = format_count(selection.iteration_count, "round")
            settings["Search"] = f"{criterion_name}, {status} after {rounds}"
        return settings

    def build_summary_tables(
        self, results: LocalResults, significance_levels: Array
    ) -> dict[str, Section]:
        format_bandwidth = self.fitted_solution.weighting.format_bandwidth
        bandwidths = pd.Series(self.fitted_solution.selection.bandwidths)
        table = bandwidths.map(format_bandwidth).to_frame("bandwidth")
        intervals = self.compute_bandwidth_intervals()
        table[["from", "to"]] = intervals.map(format_bandwidth, na_action="ignore")
        table["parameters"] = results["term_leverage"].sum(axis=1)
        table["significant below p"] = significance_levels
        is_global = np.isinf(bandwidths.to_numpy(float))
        if is_global.any():
            for label, name in (("global coefficient", "coef"), ("(se)", "se")):
                medians = pd.DataFrame(results[name]).median(axis=1)
                table[label] = medians.where(is_global).to_numpy()
        return {"Scales": table}

    def build_notes(self) -> list[str]:
        searches = self.fitted_solution.selection.searches
        names = [Labels()(term) for term, search in searches.items() if search.is_at_lower_bound]
        if not names:
            return []
        return [
            f"The bandwidth of {format_names(names, 20)} sits on the floor of its search: in "
            "narrower windows the predictor is too nearly constant to tell from the intercept."
        ]


def _build_smoothers(
    weighting: KernelWeighting, selection: BandwidthSelection, design: Array, has_slope: Array
) -> list[TermSmoother]:
    """Return a smoother for each row of ``design`` and ``has_slope``, both (terms, rows)."""
    windows = map(weighting.build_windows, selection.bandwidths.values())
    return list(map(TermSmoother, design, windows, has_slope, strict=True))


def _compute_collinearity(slope_count: int, moments: Moments) -> Results:
    assert moments.squared_weight_moments is not None
    solver = WeightedLeastSquares(moments, slope_count)
    diagnostics = compute_collinearity_diagnostics(solver, moments.squared_weight_moments)
    diagnostics["vif"][~solver.find_estimable_slopes()] = np.nan
    return diagnostics
