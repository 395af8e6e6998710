"""The covariance estimators that ``cov_type`` chooses from.

To add one, write a class that follows `CovarianceEstimator`, enter it in `COVARIANCE_ESTIMATORS`,
and add its name to the type of ``cov_type``. It then serves every model and the global fit.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from ...engine import Array
from ...engine.index.spatial_index import SpatialIndex
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.summation.neighbor_lists import NeighborLists
from .data import RegressionData
from .fit_statistics import FitStatistics
from .linear_operator import ClusteredErrors, LinearOperator, Variances

# Empirical. At this leverage the HC3 correction multiplies a residual by 5, and beyond it the
# corrected residual is too noisy to estimate an error.
MAX_LEVERAGE = 0.8
# Empirical. With fewer degrees of freedom, all the residuals may be small by chance.
_RELIABLE_DEGREES_OF_FREEDOM = 20.0
# Empirical. The fields' variances are uncertain too, and this gives their errors heavier tails.
_FIELD_DEGREES_OF_FREEDOM = 20.0
# Empirical. However much of the errors' variance the fields seem to explain, this remains noise.
MIN_NOISE_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class FitResiduals:
    """What a covariance estimator knows about the fitted rows. Arrays have the shape (rows,).

    Attributes
    ----------
    windows : Windows
        Those of the fitted rows.
    residuals : array
        For a GLM, the scores. NaN where a row has no fit.
    leverage, weights : array
    model_variances : array
        The variance of a residual of weight 1 that the family and the dispersion imply.
    statistics : FitStatistics
    is_gaussian : bool
        Whether the response is Gaussian, and not a count or a yes/no outcome.
    """

    windows: Windows
    residuals: Array
    leverage: Array
    weights: Array
    model_variances: Array
    statistics: FitStatistics
    is_gaussian: bool

    @classmethod
    def from_linear_predictor(
        cls,
        data: RegressionData,
        windows: Windows,
        linear: Array,
        leverage: Array,
        statistics: FitStatistics,
        global_linear: Array,
    ) -> Self:
        """Compute the residuals of ``linear``. ``global_linear`` gives unfitted rows a variance."""
        family = data.spec.family
        information = family.compute_working_weights(
            np.where(np.isnan(linear), global_linear, linear)
        )
        return cls(
            windows=windows,
            residuals=family.compute_score(data.response, linear),
            leverage=leverage,
            weights=data.case_weights,
            model_variances=statistics.sigma2 * information,
            statistics=statistics,
            is_gaussian=family.is_linear,
        )

    def with_working_weights(self, weights: Array) -> Self:
        """Return the residuals for the IRLS ``weights`` (rows,): working residuals, not scores.

        Each product of a residual and its weight is unchanged.
        """
        ratio = np.divide(self.weights, weights, out=np.zeros(len(weights)), where=weights > 0)
        return replace(
            self,
            residuals=self.residuals * ratio,
            weights=weights,
            model_variances=self.model_variances * ratio,
        )


@dataclass(frozen=True, eq=False)
class CovarianceEstimate:
    """The uncertainty of the estimates at some query points.

    Attributes
    ----------
    variances : Variances
    coefficient_degrees_of_freedom : array or float
        For the t tests. It broadcasts to (terms, query points).
    prediction_degrees_of_freedom, error_variance : array or float
        For `predict_interval`: the degrees of freedom of its quantile, and the variance of a new
        observation's error. They broadcast to (query points,).
    """

    variances: Variances
    coefficient_degrees_of_freedom: Array | float
    prediction_degrees_of_freedom: Array | float
    error_variance: Array | float


class CovarianceEstimator(Protocol):
    """Estimates the errors' covariance, and propagates it through a model's linear operator.

    Attributes
    ----------
    needs_accurate_unit_variances : bool
        False if `LinearOperator.unit_variances` are unused or only a bound. MGWR then
        approximates them, which is faster.
    """

    needs_accurate_unit_variances: bool

    def estimate_covariance(
        self, operator: LinearOperator, fit: FitResiduals
    ) -> CovarianceEstimate:
        """Return the uncertainty of the estimates of ``operator``."""

    def describe_for_summary(self, spatial_index: SpatialIndex) -> str:
        """Return the summary's entry "Standard errors"."""

    def describe_for_report(self, spatial_index: SpatialIndex) -> str:
        """Return the words that follow "Standard errors were" in the report's methods."""


class ClassicCovariance:
    """Independent errors with one variance, σ² R Rᵀ, as in mgwr."""

    needs_accurate_unit_variances = True

    def estimate_covariance(
        self, operator: LinearOperator, fit: FitResiduals
    ) -> CovarianceEstimate:
        statistics = fit.statistics
        return CovarianceEstimate(
            variances=operator.unit_variances.scale_by(statistics.sigma2),
            coefficient_degrees_of_freedom=statistics.row_count - 1.0,
            prediction_degrees_of_freedom=(
                statistics.degrees_of_freedom if fit.is_gaussian else np.inf
            ),
            error_variance=statistics.sigma2,
        )

    def describe_for_summary(self, spatial_index: SpatialIndex) -> str:
        return "classic"

    def describe_for_report(self, spatial_index: SpatialIndex) -> str:
        return "classic"


class ClusterRobustCovariance:
    """The HC3 sandwich, clustered by site, with a floor where few clusters determine it."""

    needs_accurate_unit_variances = False

    def estimate_covariance(
        self, operator: LinearOperator, fit: FitResiduals
    ) -> CovarianceEstimate:
        errors = estimate_site_errors(fit)
        sandwich = operator.compute_sandwich_variances(errors)
        degrees_of_freedom, error_variance = operator.summarize_errors(errors)
        prediction_degrees_of_freedom = degrees_of_freedom.max(axis=0)
        classic = operator.unit_variances.scale_by(fit.statistics.sigma2)
        coefficient_variances = _apply_variance_floor(
            sandwich.coefficients, classic.coefficients, degrees_of_freedom
        )
        # A ridge lowers the variance at the cost of bias, so report the unpenalised variance plus
        # the squared bias.
        coefficient_variances += operator.ridge_bias**2
        linear_variances = _apply_variance_floor(
            sandwich.linear_predictor, classic.linear_predictor, prediction_degrees_of_freedom
        )
        return CovarianceEstimate(
            Variances(coefficient_variances, linear_variances),
            degrees_of_freedom,
            prediction_degrees_of_freedom,
            error_variance,
        )

    def describe_for_summary(self, spatial_index: SpatialIndex) -> str:
        return "robust, by site" if spatial_index.has_repeated_sites else "robust"

    def describe_for_report(self, spatial_index: SpatialIndex) -> str:
        description = "heteroskedasticity-consistent (MacKinnon and White 1985)"
        if spatial_index.has_repeated_sites:
            return f"{description} and clustered by site"
        return description


class FieldVariances(NamedTuple):
    """The mean squared errors that the random fields cause at some query points.

    Attributes
    ----------
    coefficients : array of shape (terms, query points)
    residual_fractions : array of shape (query points,)
        The fields' part of the residuals' variance. The rest is noise.
    linear_predictor, extrapolation : arrays of shape (query points,), or NaN
        The linear predictor's error among the rows, and what the distance from them adds.
    """

    coefficients: Array
    residual_fractions: Array
    linear_predictor: Array | float = np.nan
    extrapolation: Array | float = np.nan


@dataclass(frozen=True, eq=False)
class SpatialCovariance(ClusterRobustCovariance):
    """The sandwich for the noise, plus the errors of random fields in the level and the slopes.

    Attributes
    ----------
    fields : FieldVariances or None
        At the query points of the operator that is to be passed. None leaves the sandwich alone,
        as for the global fit.
    """

    fields: FieldVariances | None = None

    def estimate_covariance(
        self, operator: LinearOperator, fit: FitResiduals
    ) -> CovarianceEstimate:
        robust = super().estimate_covariance(operator, fit)
        fields = self.fields
        if fields is None:
            return robust
        noise_fractions = 1 - fields.residual_fractions
        squared_bias = operator.ridge_bias**2
        noise = noise_fractions * (robust.variances.coefficients - squared_bias)
        # Fields that are misspecified could otherwise claim more precision than the sandwich.
        coefficient_variances = np.maximum(
            noise + squared_bias + fields.coefficients, robust.variances.coefficients
        )
        field_fractions = np.nan_to_num(fields.coefficients / coefficient_variances)
        degrees_of_freedom = 1 / (  # Satterthwaite's
            (1 - field_fractions) ** 2 / robust.coefficient_degrees_of_freedom
            + field_fractions**2 / _FIELD_DEGREES_OF_FREEDOM
        )
        linear_variances = noise_fractions * robust.variances.linear_predictor
        linear_variances += fields.linear_predictor + fields.extrapolation
        # Leave-one-out errors include the fit's own noise, which is about the mean leverage of a
        # row's, and the fields' errors. A prediction must not count either twice.
        mean_leverage = fit.statistics.effective_parameters / fit.statistics.row_count
        error_variances = np.maximum(
            (robust.error_variance - fields.linear_predictor) / (1 + mean_leverage),
            MIN_NOISE_FRACTION * robust.error_variance,
        )
        return CovarianceEstimate(
            Variances(coefficient_variances, linear_variances),
            degrees_of_freedom,
            robust.prediction_degrees_of_freedom,
            error_variances,
        )

    def describe_for_summary(self, spatial_index: SpatialIndex) -> str:
        return "spatial, by site" if spatial_index.has_repeated_sites else "spatial"

    def describe_for_report(self, spatial_index: SpatialIndex) -> str:
        return (
            f"{super().describe_for_report(spatial_index)}, and widened for autocorrelated errors "
            "and for the bias of smoothing, by modelling the level and each slope as a random field"
        )


COVARIANCE_ESTIMATORS: dict[str, CovarianceEstimator] = {
    "spatial": SpatialCovariance(),
    "robust": ClusterRobustCovariance(),
    "classic": ClassicCovariance(),
}


def estimate_site_errors(fit: FitResiduals) -> ClusteredErrors:
    """Return the residuals as if each site had been left out, clustered by site.

    The rows of a site whose leverage reaches `MAX_LEVERAGE`, or that lacks a fit, are independent
    and get the model's standard deviation.
    """
    spatial_index = fit.windows.spatial_index
    rows = np.arange(len(spatial_index))
    first_rows, site_ids = spatial_index.sites if spatial_index.has_repeated_sites else (rows, rows)
    site_leverage = _compute_site_leverage(fit, site_ids)
    is_informative = site_leverage < MAX_LEVERAGE
    model_variances = np.divide(
        fit.model_variances, fit.weights, out=np.zeros(len(rows)), where=fit.weights > 0
    )
    errors = np.where(is_informative, fit.residuals / (1 - site_leverage), np.sqrt(model_variances))
    cluster_ids = np.where(is_informative, first_rows[site_ids], rows)
    return ClusteredErrors(np.nan_to_num(errors), fit.weights, cluster_ids)


def _compute_site_leverage(fit: FitResiduals, site_ids: Array) -> Array:
    """Return for each row the summed leverage of its site's rows, under its kernel weights."""
    spatial_index = fit.windows.spatial_index
    leverage = np.where(np.isnan(fit.residuals), 1, fit.leverage)
    site_leverage = np.bincount(site_ids, leverage)[site_ids]
    if fit.windows.has_unequal_site_weights and spatial_index.has_repeated_sites:
        repeated = np.flatnonzero(np.bincount(site_ids)[site_ids] > 1)
        windows = fit.windows.with_query_points(spatial_index.query_points.select(repeated))
        site_leverage[repeated] = windows.solve_lists(
            _sum_focal_site_leverage, np.array([leverage, site_ids]), site_ids[repeated]
        )["sum"]
    return site_leverage


def _sum_focal_site_leverage(
    neighbors: NeighborLists, values: Array, focal_site_ids: Array
) -> Results:
    """Sum kernel weight times leverage over the neighbours at each query point's site."""
    leverage, site_ids = values
    query_indices = np.arange(len(focal_site_ids)).repeat(np.diff(neighbors.offsets))
    links = np.flatnonzero(site_ids[neighbors.rows] == focal_site_ids[query_indices])
    products = neighbors.weights[links] * leverage[neighbors.rows[links]]
    return {"sum": np.bincount(query_indices[links], products, len(focal_site_ids))}


def _apply_variance_floor(sandwich: Array, classic: Array, degrees_of_freedom: Array) -> Array:
    """Bound the ``sandwich`` variances below by a fraction of the ``classic`` ones.

    The fraction falls linearly from 1 at zero ``degrees_of_freedom`` to 0 at
    `_RELIABLE_DEGREES_OF_FREEDOM`. Where ``sandwich`` is NaN, the result is ``classic``.
    """
    fraction = np.clip(1 - degrees_of_freedom / _RELIABLE_DEGREES_OF_FREEDOM, 0, 1)
    return np.where(np.isnan(sandwich), classic, np.maximum(sandwich, classic * fraction))
