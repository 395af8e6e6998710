"""The ordinary regression of the whole layer, with the same covariance estimator as the local."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ...engine import Array
from ...engine.index.spatial_index import SpatialIndex
from ...engine.neighborhoods.kernel import KernelWindows
from ...engine.neighborhoods.windows import Windows
from ...engine.solvers.glm import FIT_TOLERANCE
from ...engine.solvers.least_squares import dot_columns
from ...engine.summation.kernels import KERNELS
from ...engine.summation.neighbor_lists import NeighborLists, sum_neighbor_features
from .batch_solver import BatchSolver
from .covariance import CovarianceEstimator, FitResiduals
from .data import OutputLevel, QueryPredictors, RegressionData
from .fit_statistics import FitStatistics
from .linear_operator import ClusteredErrors, LocalErrorSummary
from .local_fit import build_features, fit_windows
from .sandwich import WindowOperator


@dataclass(frozen=True, eq=False)
class GlobalFit:
    """An unpenalised fit with equal kernel weights. NaN if the likelihood has no maximum.

    Attributes
    ----------
    level : float
        The linear predictor at the predictors' origin, with an offset of zero.
    slopes : array of shape (slopes,)
    linear_predictor : array of shape (rows,)
    """

    level: float
    slopes: Array
    linear_predictor: Array

    @classmethod
    def from_coefficients(cls, data: RegressionData, level: float, slopes: Array) -> Self:
        return cls(level, slopes, level + slopes @ data.predictors + data.offset)


class GlobalEstimates(NamedTuple):
    """The global coefficients and their standard errors, each of shape (terms,)."""

    coefficients: Array
    standard_errors: Array


class _GlobalOperator(WindowOperator):
    """The global fit's operator. Infinite degrees of freedom match other software's errors."""

    def summarize_errors(self, errors: ClusteredErrors) -> LocalErrorSummary:
        error_variance = np.average(errors.errors**2, weights=errors.weights, keepdims=True)
        return LocalErrorSummary(np.full((self.data.spec.term_count, 1), np.inf), error_variance)


def fit_global(data: RegressionData) -> GlobalFit:
    """Fit ``data`` by least squares or maximum likelihood, without any ridge."""
    spec = data.without_ridge().spec
    solver = BatchSolver(spec, OutputLevel.COEFFICIENTS)
    all_rows = NeighborLists.from_all_rows(len(data))
    features = build_features(data, solver.output_level)
    origin = np.zeros((len(data.predictors), 1))
    if spec.family.is_linear:
        moments = features.decode_sums(sum_neighbor_features(all_rows, features))
        arrays = solver.solve_least_squares(moments, origin)
    else:
        fit = solver.maximize_likelihood(FIT_TOLERANCE, all_rows, features.table.columns)
        arrays = solver.compute_likelihood_outputs(fit, origin)
    slopes = spec.select_slopes(arrays["coef"][:, 0])
    return GlobalFit.from_coefficients(data, float(arrays["linear"][0]), slopes)


def build_global_window(spatial_index: SpatialIndex) -> Windows:
    """Return a single window that gives every row the weight 1."""
    first_row = spatial_index.query_points.select(np.zeros(1, int))
    return KernelWindows(spatial_index, KERNELS["boxcar"], np.inf, 0, first_row)


def compute_global_estimates(
    data: RegressionData,
    spatial_index: SpatialIndex,
    global_fit: GlobalFit,
    statistics: FitStatistics,
    covariance_estimator: CovarianceEstimator,
    intercept_point: Array | None,
) -> GlobalEstimates:
    """Return the coefficients of ``global_fit``, with standard errors.

    With an ``intercept_point`` (slopes,), the intercept is the fit at those predictors.
    """
    data = data.without_ridge()
    window = build_global_window(spatial_index)
    point = -data.spec.predictor_origin if intercept_point is None else intercept_point
    query = QueryPredictors(point[:, None], np.zeros(1))
    estimates = fit_windows(data, window, query, OutputLevel.VARIANCES)
    operator = _GlobalOperator(**vars(estimates.operator))
    linear = global_fit.linear_predictor
    leverage = _compute_global_leverage(operator, linear)
    residuals = FitResiduals.from_linear_predictor(
        data, window, linear, leverage, statistics, linear
    )
    variances = covariance_estimator.estimate_covariance(operator, residuals).variances
    coefficients = estimates.coefficients[:, 0]
    standard_errors = np.sqrt(variances.coefficients[:, 0])
    if intercept_point is not None:
        coefficients[0] = estimates.linear_predictor[0] + data.spec.response_origin
        standard_errors[0] = np.sqrt(variances.linear_predictor[0])
    return GlobalEstimates(coefficients, standard_errors)


def _compute_global_leverage(operator: WindowOperator, linear: Array) -> Array:
    """Return the diagonal (rows,) of the global hat matrix, at the linear predictor ``linear``."""
    data = operator.data
    bread = operator.bread
    deviations = data.predictors - bread.mean
    distances = dot_columns(deviations, bread.inverse[..., 0] @ deviations)
    weights = data.case_weights * data.spec.family.compute_working_weights(linear)
    return (data.spec.has_intercept + distances) * weights / bread.weight_sum
