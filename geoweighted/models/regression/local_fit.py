"""Passes that fit one regression in every window, by least squares or by maximum likelihood."""

from functools import partial

import numpy as np

from ...bandwidth.criteria import Criterion
from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.solvers.glm import (
    APPROXIMATE_TOLERANCE,
    FIT_TOLERANCE,
    SEARCH_TOLERANCE,
    build_response_columns,
)
from ...engine.solvers.least_squares import SandwichBread
from ...engine.summation.features import Features, MomentFeatures
from .batch_solver import BatchSolver
from .data import OutputLevel, QueryPredictors, RegressionData, make_criterion
from .estimates import CollinearityDiagnostics, LinearPredictor, LocalEstimates
from .linear_operator import Variances
from .sandwich import WindowOperator
from .truncation import find_truncation_errors


def build_features(data: RegressionData, output_level: OutputLevel) -> Features:
    """Return the columns that a pass over the windows reads: the predictors, then the response.

    For least squares they are summed as moments, from ``VARIANCES`` also under squared weights. A
    GLM's response is the rows of `build_response_columns`.
    """
    family = data.spec.family
    if not family.is_linear:
        columns = build_response_columns(data.offset, data.response, data.case_weights, family.link)
        return Features(np.vstack([data.predictors, columns]))
    return MomentFeatures(
        np.vstack([data.predictors, data.response]),
        data.weights,
        "moments" if output_level >= OutputLevel.VARIANCES else "none",
    )


def fit_windows(
    data: RegressionData, windows: Windows, query: QueryPredictors, output_level: OutputLevel
) -> LocalEstimates:
    """Fit ``data`` in each window. ``output_level`` is at least ``COEFFICIENTS``."""
    arrays = _run_checked_pass(data, windows, query.predictors, output_level)
    linear = arrays["linear"] + query.offset
    operator = None
    leverage = None
    collinearity = None
    if output_level >= OutputLevel.VARIANCES:
        bread = SandwichBread(
            arrays["inverse"], arrays["mean"], arrays["weight_sum"], data.spec.has_intercept
        )
        variances = Variances(arrays["variance"], arrays["linear_variance"])
        bias = arrays.get("ridge_bias", 0.0)
        operator = WindowOperator(windows, data, query.predictors, bread, variances, bias)
        if query.is_sample:
            leverage = _scale_leverage(data, windows, linear, arrays["unit_leverage"])
    if output_level == OutputLevel.DIAGNOSTICS:
        collinearity = CollinearityDiagnostics(
            arrays["vif"], arrays["cond_num"], arrays["cond_centered"]
        )
    return LocalEstimates(
        coefficients=arrays["coef"],
        linear_predictor=linear,
        is_identified=arrays["is_identified"],
        operator=operator,
        leverage=leverage,
        collinearity=collinearity,
        ridge=arrays.get("ridge"),
        is_separated=arrays.get("is_separated", np.zeros(len(linear), bool)),
        is_unconverged=arrays.get("is_unconverged"),
    )


def fit_linear_predictor(data: RegressionData, windows: Windows) -> LinearPredictor:
    """Fit ``data`` in the windows of its rows, without computing coefficients."""
    solver = BatchSolver(data.spec, OutputLevel.FITTED)
    arrays = _run_pass(solver, windows, build_features(data, OutputLevel.FITTED), data.predictors)
    linear = arrays["linear"] + data.offset
    return LinearPredictor(linear, _scale_leverage(data, windows, linear, arrays["unit_leverage"]))


class ResponseSmoother:
    """Regresses several ``responses`` (responses, rows) on the predictors of ``data`` at once."""

    def __init__(
        self,
        data: RegressionData,
        responses: Array,
        output_level: OutputLevel = OutputLevel.FITTED,
    ) -> None:
        self._features = MomentFeatures(np.vstack([data.predictors, responses]), data.weights)
        self._solver = BatchSolver(data.spec, output_level)

    def fit_windows(
        self, windows: Windows, query_predictors: Array, leave_out: bool = False
    ) -> Results:
        """Fit every response in each window, and evaluate the fits at ``query_predictors``.

        Returns the arrays of `BatchSolver.solve_each_response`.
        """
        return windows.solve_sums(
            self._solver.solve_each_response, self._features, query_predictors, leave_out=leave_out
        )


def build_gwr_criterion(data: RegressionData, name: str, dispersion: float = 1.0) -> Criterion:
    """Build GWR's criterion ``"cv"`` or ``"aicc"``.

    Its row terms are the deviance, the leverage, and for a GLM the squared Pearson residual.
    """
    family = data.spec.family
    features = build_features(data, OutputLevel.FITTED)
    solver = BatchSolver(data.spec, OutputLevel.FITTED)

    def compute_row_terms(windows: Windows) -> Array:
        arrays = _run_pass(solver, windows, features, windows.own(data.predictors), name == "cv")
        response = windows.own(data.response)
        linear = arrays["linear"] + windows.own(data.offset)
        row_terms = [
            family.compute_unit_deviance(response, linear),
            arrays["unit_leverage"] * family.compute_working_weights(linear),
        ]
        if not family.is_linear:
            mean = family.compute_mean(linear)
            row_terms.append(np.nan_to_num((response - mean) ** 2 / family.compute_variance(mean)))
        return windows.own(data.case_weights) * np.array(row_terms)

    return make_criterion(
        name,
        compute_row_terms,
        data.spec.term_count,
        data.response.var(),
        family,
        data.weighted_fraction,
        dispersion,
    )


def _scale_leverage(
    data: RegressionData, windows: Windows, linear: Array, unit_leverage: Array
) -> Array:
    """Multiply ``unit_leverage`` by each row's kernel, case and working weight in its window."""
    weights = data.spec.family.compute_working_weights(linear) * data.case_weights
    return unit_leverage * (windows.self_weights * weights)


def _run_pass(
    solver: BatchSolver,
    windows: Windows,
    features: Features,
    query_predictors: Array,
    leave_out: bool = False,
) -> Results:
    """Run the least squares or the likelihood solver on every window."""
    if solver.spec.family.is_linear:
        return windows.solve_sums(
            solver.solve_least_squares, features, query_predictors, leave_out=leave_out
        )
    if solver.output_level > OutputLevel.FITTED:
        tolerance = FIT_TOLERANCE
    else:
        tolerance = APPROXIMATE_TOLERANCE if windows.is_approximate else SEARCH_TOLERANCE
    return windows.solve_summaries(
        partial(solver.maximize_likelihood, tolerance),
        solver.compute_likelihood_outputs,
        features.table.columns,
        query_predictors,
        leave_out=leave_out,
    )


def _run_checked_pass(
    data: RegressionData, windows: Windows, query_predictors: Array, output_level: OutputLevel
) -> Results:
    """Run `_run_pass`, and mask the estimates that rounding or kernel truncation could change.

    Such a coefficient and its variance become NaN, and such a prediction gets
    ``is_identified=False``. Global windows are not checked.
    """
    features = build_features(data, output_level)
    if windows.is_global:
        return _run_pass(BatchSolver(data.spec, output_level), windows, features, query_predictors)

    def run_with_bounds(windows: Windows, predictors: Array, level: OutputLevel) -> Results:
        solver = BatchSolver(data.spec, level, data.layer_summary, windows.cutoff_weight)
        return _run_pass(solver, windows, features, predictors)

    def refit_windows(extended: Windows, indices: Array) -> Results:
        return run_with_bounds(extended, query_predictors[:, indices], OutputLevel.COEFFICIENTS)

    arrays = run_with_bounds(windows, query_predictors, output_level)
    scales = data.spec.select_terms(data.layer_summary.scales)
    # The estimates are the coefficients, and then the linear predictor.
    is_rejected = np.isnan(arrays["estimates"])
    is_rejected |= find_truncation_errors(windows, arrays, scales, refit_windows)
    term_count = data.spec.term_count
    arrays["is_identified"] &= ~is_rejected[term_count] | np.isnan(arrays["linear"])
    for name in arrays.keys() & {"coef", "variance"}:
        arrays[name][is_rejected[:term_count]] = np.nan
    return arrays
