"""The linear algebra of mixed GWR's global terms, in the notation of `mixed`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...bandwidth.criteria import Criterion
from ...engine import Array
from ...engine.neighborhoods.weight_matrix import SparseWeightMatrix
from ...engine.neighborhoods.windows import Windows
from ...engine.solvers.least_squares import dot_columns
from .data import OutputLevel, RegressionData, make_criterion
from .global_fit import build_global_window
from .linear_operator import ClusteredErrors, LinearOperator, LocalErrorSummary, Variances
from .local_fit import ResponseSmoother, fit_windows
from .response_operator import ResponseOperator
from .sandwich import WindowOperator, summarize_window_errors

# Multiplying by Sᵀ needs stored kernel weights. Beyond the larger of these two empirical budgets,
# nearby rows are grouped, which trades the accuracy of γ's standard errors for memory.
_MAX_NONZEROS = 2e7
_MAX_NONZEROS_PER_ROW = 200
# The exact trace needs G at nearly all rows. A search that scores fewer counts 1 for each term.
_MIN_FRACTION_FOR_EXACT_TRACE = 0.9


@dataclass(frozen=True, eq=False)
class TermPartition:
    """Splits the terms of ``data`` into local and global ones, by ``is_global`` (terms,)."""

    data: RegressionData
    is_global: Array

    @property
    def is_local_slope(self) -> Array:
        return ~self.data.spec.select_slopes(self.is_global)

    @property
    def has_local_intercept(self) -> bool:
        return self.data.spec.has_intercept and not self.is_global[0]

    @cached_property
    def global_columns(self) -> Array:
        """X_g, of shape (global terms, rows)."""
        return self.select_global(self.data.predictors)

    @cached_property
    def local_data(self) -> RegressionData:
        """The data without the global terms."""
        spec = self.data.spec
        origin = spec.predictor_origin[self.is_local_slope]
        if self.has_local_intercept:
            spec = replace(spec, predictor_origin=origin)
        else:
            origin = np.zeros_like(origin)
            spec = replace(spec, predictor_origin=origin, response_origin=0.0, has_intercept=False)
        return replace(self.data, predictors=self.select_local(self.data.predictors), spec=spec)

    def select_local(self, predictors: Array) -> Array:
        """Return the local terms' rows of the centred ``predictors`` (slopes, query points).

        Without a local intercept, ``predictor_origin`` is added back.
        """
        if not self.has_local_intercept:
            predictors = predictors + self.data.spec.predictor_origin[:, None]
        return predictors[self.is_local_slope]

    def select_global(self, predictors: Array) -> Array:
        """Return the global terms' uncentred columns, with ones for a global intercept."""
        spec = self.data.spec
        uncentered = predictors + spec.predictor_origin[:, None]
        design = spec.select_terms(np.vstack([np.ones(predictors.shape[1]), uncentered]))
        return design[self.is_global]

    def merge_terms(
        self, local_values: Array, global_values: Array, has_fit: Array | bool = True
    ) -> Array:
        """Return (terms, query points) from (local terms, query points) and (global terms,).

        The global values are NaN where ``has_fit`` is false.
        """
        merged = np.empty((len(self.is_global), local_values.shape[1]))
        merged[~self.is_global] = local_values
        merged[self.is_global] = np.where(has_fit, global_values[:, None], np.nan)
        return merged


@dataclass(frozen=True, eq=False)
class GlobalTermProjection:
    """``residualized`` is G and ``pseudoinverse`` is (GᵀG)⁻¹Gᵀ, both (global terms, rows)."""

    windows: Windows
    local_data: RegressionData
    residualized: Array
    pseudoinverse: Array

    @cached_property
    def operator(self) -> Array:
        """(GᵀG)⁻¹GᵀM, which maps the response to γ."""
        data = self.local_data
        local = fit_windows(data, self.windows, data.to_query(), OutputLevel.VARIANCES).operator
        assert isinstance(local, WindowOperator)
        bread = local.bread
        # Sᵢⱼ is the kernel weight wᵢⱼ times the dot product of gains[:, i] and design[:, j].
        slope_gains = np.einsum("ijm,jm->im", bread.inverse, data.predictors - bread.mean)
        intercept_gains = data.spec.has_intercept - dot_columns(slope_gains, bread.mean)
        gains = np.vstack([intercept_gains, slope_gains]) / bread.weight_sum
        design = np.vstack([np.ones(len(data)), data.predictors]) * data.case_weights
        weight_matrix = SparseWeightMatrix.from_nonzero_budget(
            self.windows, max(_MAX_NONZEROS, _MAX_NONZEROS_PER_ROW * len(data))
        )
        smoothed = [
            dot_columns(weight_matrix.multiply_transposed(np.nan_to_num(gains * row).T).T, design)
            for row in self.pseudoinverse
        ]
        return self.pseudoinverse - smoothed


@dataclass(frozen=True, eq=False)
class MixedOperator:
    """The `LinearOperator` of mixed GWR: that of the local fit, with the uncertainty of γ added.

    Attributes
    ----------
    partition : TermPartition
    windows : Windows
    local_operator : LinearOperator
        That of the local terms, as if γ were known.
    global_operator : array of shape (global terms, rows)
    local_query_predictors, global_query_columns : arrays
        The query points' predictors, as ``partition`` splits them.
    has_fit : boolean array of shape (query points,)
    """

    partition: TermPartition
    windows: Windows
    local_operator: LinearOperator
    global_operator: Array
    local_query_predictors: Array
    global_query_columns: Array
    has_fit: Array

    @cached_property
    def unit_variances(self) -> Variances:
        covariances = np.nan_to_num(self.global_operator / self.partition.data.case_weights)
        return self._add_global_variances(self.local_operator.unit_variances, covariances)

    @property
    def ridge_bias(self) -> Array | float:
        bias = self.local_operator.ridge_bias
        if not isinstance(bias, np.ndarray):
            return bias
        no_bias = np.zeros(len(self.global_operator))
        return self.partition.merge_terms(bias, no_bias, ~np.isnan(bias).all(axis=0))

    def compute_sandwich_variances(self, errors: ClusteredErrors) -> Variances:
        local_variances = self.local_operator.compute_sandwich_variances(errors)
        covariances = np.array([errors.multiply_covariance(row) for row in self.global_operator])
        return self._add_global_variances(local_variances, covariances)

    def summarize_errors(self, errors: ClusteredErrors) -> LocalErrorSummary:
        local = self.local_operator.summarize_errors(errors)
        window = build_global_window(self.windows.spatial_index)
        layer = summarize_window_errors(window, self.partition.global_columns, errors)
        degrees_of_freedom = self.partition.merge_terms(
            local.degrees_of_freedom, layer.degrees_of_freedom[1:, 0]
        )
        return LocalErrorSummary(degrees_of_freedom, local.error_variance)

    def _add_global_variances(self, local_variances: Variances, covariances: Array) -> Variances:
        """Add the variance of γ, and its covariance with the local fit.

        ``covariances`` (global terms, rows) are those of γ with each row's error. An estimate
        cᵀy + aᵀγ has the variance Var(cᵀy) + 2 aᵀ Cov(γ, cᵀy) + aᵀ Var(γ) a.
        """
        partition = self.partition
        global_covariance = self.global_operator @ covariances.T
        smoother = ResponseSmoother(
            partition.local_data,
            np.vstack([partition.global_columns, covariances]),
            OutputLevel.COEFFICIENTS,
        )
        fits = smoother.fit_windows(self.windows, self.local_query_predictors)
        column_coefficients, coefficient_covariances = np.split(fits["coef"], 2)
        column_fits, linear_covariances = np.split(fits["linear"], 2)

        def compute_added_variance(gradient: Array, cross_covariance: Array) -> Array:
            factor = 2 * cross_covariance + np.tensordot(global_covariance, gradient, 1)
            return np.einsum("g...,g...->...", gradient, factor)

        coefficients = local_variances.coefficients + compute_added_variance(
            -column_coefficients, coefficient_covariances
        )
        linear = local_variances.linear_predictor + compute_added_variance(
            self.global_query_columns - column_fits, linear_covariances
        )
        merged = partition.merge_terms(coefficients, global_covariance.diagonal(), self.has_fit)
        return Variances(merged, linear)


@dataclass(frozen=True, eq=False)
class MixedResponseOperator:
    """The `ResponseOperator` of mixed GWR: γ first, and then the local terms of y - X_g γ.

    Attributes
    ----------
    local_operator : ResponseOperator
    is_global : boolean array of shape (terms,)
    global_columns, global_operator : arrays of shape (global terms, rows)
        X_g, and the map from the response to γ, in the model's `TermBasis`.
    """

    local_operator: ResponseOperator
    is_global: Array
    global_columns: Array
    global_operator: Array

    def apply_to_responses(self, responses: Array) -> Array:
        global_coefficients = self.global_operator.astype(np.float32) @ responses
        global_part = self.global_columns.T.astype(np.float32) @ global_coefficients
        local = self.local_operator.apply_to_responses(responses - global_part)
        coefficients = np.empty((len(local), len(self.is_global), responses.shape[1]), np.float32)
        coefficients[:, ~self.is_global] = local
        coefficients[:, self.is_global] = global_coefficients
        return coefficients

    def apply_transposed(self, loadings: Array) -> Array:
        local = self.local_operator.apply_transposed(loadings[:, ~self.is_global])
        global_loadings = loadings[:, self.is_global].sum(axis=0) - self.global_columns @ local
        return local + self.global_operator.T @ global_loadings


def build_mixed_criterion(partition: TermPartition, response: Array, name: str) -> Criterion:
    """Build the criterion ``"cv"`` or ``"aicc"``, with γ profiled out at each bandwidth.

    ``response`` is y less any combination of the global terms. With r = M ``response``, the row
    terms are r², the leverage, the products G r, and the upper triangle of GᵀG.
    """
    data = partition.local_data
    global_count = len(partition.global_columns)
    columns = np.vstack([partition.global_columns, response])
    smoother = ResponseSmoother(data, columns)
    first, second = np.triu_indices(global_count)

    def compute_row_terms(windows: Windows) -> Array:
        fits = smoother.fit_windows(windows, windows.own(data.predictors), leave_out=name == "cv")
        residualized, (residuals,) = np.split(windows.own(columns) - fits["linear"], [global_count])
        weights = windows.own(data.case_weights)
        leverage = fits["unit_leverage"]
        has_most_rows = len(weights) > _MIN_FRACTION_FOR_EXACT_TRACE * len(data)
        if name == "aicc" and has_most_rows and not windows.is_approximate:
            leverage = leverage - _compute_trace_correction(data, windows, residualized)
        gram_terms = residualized[first] * residualized[second]
        return weights * np.vstack([residuals**2, leverage, residualized * residuals, gram_terms])

    base_criterion = make_criterion(
        name,
        compute_row_terms,
        data.spec.term_count,
        data.response.var(),
        data.spec.family,
        data.weighted_fraction,
    )

    def compute_score(sums: Array, row_count: int) -> Array:
        (squares, trace), cross_products, gram_terms = np.split(sums, [2, 2 + global_count])
        explained = _compute_explained_squares(cross_products, gram_terms)
        profiled = np.array([squares - explained, trace + global_count])
        return base_criterion.compute_score(profiled, row_count)

    return replace(base_criterion, compute_score=compute_score)


def _compute_trace_correction(data: RegressionData, windows: Windows, residualized: Array) -> Array:
    """Return each query point's part of tr((GᵀG)⁻¹GᵀSG), before its case weight.

    The global terms add their number, minus that trace, to the trace of the hat matrix.
    ``residualized`` is G, of shape (global terms, query points).
    """
    residualized = np.nan_to_num(residualized)
    at_all_rows = np.zeros((len(residualized), len(data)))
    at_all_rows[:, windows.query_points.rows] = residualized
    fits = ResponseSmoother(data, at_all_rows).fit_windows(windows, windows.own(data.predictors))
    gram = residualized * windows.own(data.case_weights) @ residualized.T
    return dot_columns(np.linalg.pinv(gram) @ residualized, fits["linear"])


def _compute_explained_squares(cross_products: Array, gram_terms: Array) -> Array:
    """Return rᵀG(GᵀG)⁺Gᵀr from Gᵀr (global terms, ...) and the upper triangle of GᵀG."""
    count = len(cross_products)
    first, second = np.triu_indices(count)
    gram = np.zeros((*cross_products.shape[1:], count, count))
    gram[..., first, second] = gram[..., second, first] = np.nan_to_num(gram_terms.T)
    scale = np.einsum("...ii->...i", gram) ** -0.5
    correlations = np.nan_to_num(gram * scale[..., None] * scale[..., None, :])
    inverse = np.linalg.pinv(correlations, hermitian=True)
    scaled = np.nan_to_num(cross_products.T) * scale
    return np.einsum("...i,...ij,...j->...", scaled, inverse, scaled)
