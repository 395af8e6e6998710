"""Sandwich variances, and their degrees of freedom, of one weighted fit in each window."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.solvers.cluster_covariance import compute_cluster_products
from ...engine.solvers.least_squares import SandwichBread
from ...engine.summation.features import MomentFeatures
from ...engine.summation.moments import Moments
from ...engine.summation.neighbor_lists import NeighborLists
from .data import RegressionData, RegressionSpec
from .linear_operator import ClusteredErrors, LocalErrorSummary, Variances

# A cluster's total score is a divisor, so it is kept above this fraction of the scores' norm.
# That adds at most 1e-8 of their sum of squares to the variance.
_MIN_RELATIVE_CLUSTER_SCORE = 1e-4

# The degrees of freedom are a Satterthwaite approximation: the window's effective number of
# clusters over the kurtosis of the term. A slope's kurtosis is taken as 3 + skewness².
_NORMAL_KURTOSIS = 3.0
_INTERCEPT_KURTOSIS = 1.5  # empirical: above a constant's 1, as the slopes enter the intercept
_SQUARED_WEIGHT_EFFICIENCY = 0.8  # squared kernel weights are about this much less even
MIN_DEGREES_OF_FREEDOM = 4.0  # empirical: with fewer, the t quantiles grow very fast


@dataclass(frozen=True, eq=False)
class WindowOperator:
    """The `LinearOperator` (XᵀWX)⁻¹XᵀW of each window. ``bread`` is that of the unpenalised fit."""

    windows: Windows
    data: RegressionData
    query_predictors: Array
    bread: SandwichBread
    unit_variances: Variances
    ridge_bias: Array | float

    def compute_sandwich_variances(self, errors: ClusteredErrors) -> Variances:
        bread = self.bread
        query_arrays = (self.query_predictors, bread.inverse, bread.mean, bread.weight_sum)
        if _needs_neighbor_lists(self.windows, errors):
            scores = errors.weights * errors.errors
            values = np.vstack([self.data.predictors, scores, errors.cluster_ids])
            solve = partial(_compute_variances_from_lists, self.data.spec)
            arrays = self.windows.solve_lists(solve, values, *query_arrays)
        else:
            features = _build_cluster_features(self.data.predictors, errors)
            solve = partial(_compute_variances_from_moments, self.data.spec)
            arrays = self.windows.solve_sums(solve, features, *query_arrays)
        return Variances(arrays["variance"], arrays["linear_variance"])

    def summarize_errors(self, errors: ClusteredErrors) -> LocalErrorSummary:
        summary = summarize_window_errors(self.windows, self.data.predictors, errors)
        return summary._replace(
            degrees_of_freedom=self.data.spec.select_terms(summary.degrees_of_freedom)
        )


def summarize_window_errors(
    windows: Windows, predictors: Array, errors: ClusteredErrors
) -> LocalErrorSummary:
    """Return each window's error variance and degrees of freedom (1 + slopes, query points).

    The first row is that of an intercept. A skewed predictor, such as a rare dummy, gets few
    degrees of freedom, since few clusters determine its variance.
    """
    cluster_weights = errors.sum_by_cluster(errors.weights)

    def average_by_cluster(values: Array) -> Array:
        return np.nan_to_num(errors.sum_by_cluster(errors.weights * values) / cluster_weights)

    squared_errors = errors.errors**2
    if _needs_neighbor_lists(windows, errors):
        squared_weight_sums = windows.solve_lists(
            _sum_squared_cluster_weights, np.array([errors.weights, errors.cluster_ids])
        )["sum"]
        means = [average_by_cluster(predictor)[errors.cluster_ids] for predictor in predictors]
        features = MomentFeatures(
            np.array([*means, squared_errors]), errors.weights, second="own", third=True
        )
        arrays = windows.solve_sums(_summarize_moments, features, squared_weight_sums)
    else:
        means = [average_by_cluster(values) for values in (*predictors, squared_errors)]
        features = MomentFeatures(np.array(means), cluster_weights, "weight", "own", third=True)
        arrays = windows.solve_sums(_summarize_moments, features)
    return LocalErrorSummary(**arrays)


def _needs_neighbor_lists(windows: Windows, errors: ClusteredErrors) -> bool:
    """Return True if a cluster's rows can differ in kernel weight, and so cannot be merged."""
    return errors.has_clusters and windows.has_unequal_site_weights


def _build_cluster_features(predictors: Array, errors: ClusteredErrors) -> MomentFeatures:
    """Merge each cluster into one row, whose predictors are its rows' score-weighted mean."""
    scores = errors.weights * errors.errors
    totals = errors.sum_by_cluster(scores)
    min_totals = _MIN_RELATIVE_CLUSTER_SCORE * np.sqrt(errors.sum_by_cluster(scores**2))
    totals = np.copysign(np.maximum(np.abs(totals), min_totals), totals)
    if errors.has_clusters:
        shifts = [
            errors.sum_by_cluster(scores * (predictor - predictor[errors.cluster_ids]))
            for predictor in predictors
        ]
        predictors = predictors + np.nan_to_num(np.reshape(shifts, predictors.shape) / totals)
    return MomentFeatures(predictors, totals**2, "only")


def _compute_variances_from_moments(
    spec: RegressionSpec,
    moments: Moments,
    query_predictors: Array,
    inverse: Array,
    mean: Array,
    weight_sum: Array,
) -> Results:
    """Return a batch's sandwich variances, from the moments of `_build_cluster_features`."""
    bread = SandwichBread(inverse, mean, weight_sum, spec.has_intercept)
    meat = moments.squared_weight_moments or moments
    return bread.compute_variances(meat, spec.predictor_origin, query_predictors)


def _compute_variances_from_lists(
    spec: RegressionSpec,
    neighbors: NeighborLists,
    values: Array,
    query_predictors: Array,
    inverse: Array,
    mean: Array,
    weight_sum: Array,
) -> Results:
    """Return a batch's sandwich variances, summing each window's scores by cluster.

    ``values`` (slopes + 2, rows) holds the predictors, the scores and the cluster ids.
    """
    bread = SandwichBread(inverse, mean, weight_sum, spec.has_intercept)
    products = compute_cluster_products(neighbors, values, mean)
    meat = Moments.from_products(products, weight_sum, mean)
    return bread.compute_variances(meat, spec.predictor_origin, query_predictors)


def _sum_squared_cluster_weights(neighbors: NeighborLists, values: Array) -> Results:
    """Sum each window's squared cluster weights. ``values`` holds row weights and cluster ids."""
    no_centers = np.empty((0, len(neighbors.offsets) - 1))
    return {"sum": compute_cluster_products(neighbors, values, no_centers)[0, 0]}


def _summarize_moments(moments: Moments, squared_weight_sums: Array | None = None) -> Results:
    """Return a `LocalErrorSummary`'s arrays from moments of the predictors and squared errors."""
    assert moments.third_moment is not None
    slope_count = len(moments.mean) - 1
    skewness = moments.third_moment[:slope_count] / moments.variance[:slope_count] ** 1.5
    slope_kurtosis = _NORMAL_KURTOSIS + np.nan_to_num(skewness, posinf=0, neginf=0) ** 2
    kurtosis = np.vstack([np.full(len(moments.count), _INTERCEPT_KURTOSIS), slope_kurtosis])
    if squared_weight_sums is None:
        cluster_count = moments.effective_sample_size
    else:
        cluster_count = moments.weight_sum**2 / squared_weight_sums
    degrees_of_freedom = _SQUARED_WEIGHT_EFFICIENCY * cluster_count / kurtosis
    return {
        "degrees_of_freedom": np.fmax(degrees_of_freedom, MIN_DEGREES_OF_FREEDOM),
        "error_variance": moments.mean[slope_count],
    }
