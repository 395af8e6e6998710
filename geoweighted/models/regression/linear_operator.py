"""What a regression exposes to a covariance estimator.

Every estimate is linear in the (working) response: β̂ = R y. Its covariance is R Ω Rᵀ, where Ω is
the covariance of the errors. A model implements R, and a `CovarianceEstimator` chooses Ω.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ...engine import Array


class Variances(NamedTuple):
    """The diagonal of R Ω Rᵀ. NaN where there is no estimate, or rounding would spoil it.

    Attributes
    ----------
    coefficients : array of shape (terms, query points)
    linear_predictor : array of shape (query points,)
    """

    coefficients: Array
    linear_predictor: Array

    def scale_by(self, factor: float) -> Variances:
        return Variances(self.coefficients * factor, self.linear_predictor * factor)


class LocalErrorSummary(NamedTuple):
    """The errors within each query point's window.

    Attributes
    ----------
    degrees_of_freedom : array of shape (terms, query points)
        Those of each coefficient's sandwich variance.
    error_variance : array of shape (query points,)
        The weighted mean squared error.
    """

    degrees_of_freedom: Array
    error_variance: Array


@dataclass(frozen=True, eq=False)
class ClusteredErrors:
    """The error covariance Ω with entries eᵢeⱼ within a cluster, and zero between clusters.

    Attributes
    ----------
    errors : array of shape (rows,)
        The estimates e, without NaN.
    weights : array of shape (rows,)
        The weights under which the rows were fitted.
    cluster_ids : integer array of shape (rows,)
        The index of the first row in each row's cluster.
    """

    errors: Array
    weights: Array
    cluster_ids: Array

    @property
    def has_clusters(self) -> bool:
        """Whether any cluster has more than one row."""
        return bool((self.cluster_ids != np.arange(len(self.cluster_ids))).any())

    def sum_by_cluster(self, values: Array) -> Array:
        """Return each cluster's sum of ``values`` at its first row, and zero at its other rows."""
        return np.bincount(self.cluster_ids, values, len(self.cluster_ids))

    def multiply_covariance(self, vector: Array) -> Array:
        """Return Ω times ``vector`` (rows,)."""
        return self.errors * self.sum_by_cluster(self.errors * vector)[self.cluster_ids]


class LinearOperator(Protocol):
    """The map R from the response to the estimates at some query points. It is never formed."""

    @property
    def unit_variances(self) -> Variances:
        """The variances for independent errors, each with the variance 1 / its row's weight."""

    @property
    def ridge_bias(self) -> Array | float:
        """The penalised less the unpenalised coefficients (terms, query points), or 0."""

    def compute_sandwich_variances(self, errors: ClusteredErrors) -> Variances:
        """Return the variances under ``errors``. With a ridge, they are the unpenalised fit's."""

    def summarize_errors(self, errors: ClusteredErrors) -> LocalErrorSummary:
        """Return the degrees of freedom of those variances, and the local error variance."""
