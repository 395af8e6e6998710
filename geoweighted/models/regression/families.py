"""The response distributions of a generalised linear model: link, variance and deviance.

Unless stated otherwise, methods work elementwise on arrays of one shape, and propagate NaN.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, expit, xlogy

from ...bandwidth.criteria import compute_deviance_aicc, compute_gaussian_aicc
from ...engine import Array
from ...engine.solvers.glm import Link
from ...exceptions import format_names
from ...messages import Message, Option

# The search range of the negative binomial's theta. At the upper end, the variance of a count with
# mean 100 is within 0.1% of Poisson's. The lower end is an empirical limit on overdispersion.
_MIN_THETA = 1e-3
_MAX_THETA = 1e5
_MIN_DEGREES_OF_FREEDOM = 1e-6  # less is the rounding error of an interpolating fit


class Family(ABC):
    """A response distribution with its link function.

    Attributes
    ----------
    name : str
        The value of the ``family`` parameter.
    is_linear : bool
        Whether one least squares solve fits it, without iterative reweighting.
    response_bounds : tuple of float
        The inclusive range of the response.
    statistic_labels : tuple of str
        The summary's labels for the fraction of deviance explained, and for the deviance.
    """

    name: ClassVar[str]
    is_linear: ClassVar[bool] = False
    response_bounds: ClassVar[tuple[float, float]]
    statistic_labels: ClassVar[tuple[str, str]] = ("Deviance explained", "Deviance")

    def validate_response(self, response: Array, name: Hashable) -> None:
        """Raise ValueError if the response ``name`` has values outside `response_bounds`."""
        lower, upper = self.response_bounds
        invalid_values = response[(response < lower) | (response > upper)]
        if len(invalid_values):
            valid_range = f"from {lower} to {upper}" if upper < np.inf else f"of {lower} or more"
            raise ValueError(
                Message(
                    t"{Option('family', self.name)} needs values {valid_range}, but the response "
                    t"{name!r} has {format_names(np.unique(invalid_values), 3)}. Recode it, or "
                    t"choose another family."
                )
            )

    @abstractmethod
    def compute_mean(self, linear_predictor: Array) -> Array:
        """Apply the inverse link function."""

    @abstractmethod
    def compute_variance(self, mean: Array) -> Array:
        """Return the variance function: the response's variance at a dispersion of 1."""

    @property
    def link(self) -> Link:
        """The link and variance function for the compiled solver. The default is Poisson's."""
        return Link(False, 0.0)

    def compute_score_factor(self, mean: Array) -> Array | float:
        """Return d(mean)/d(linear predictor) over the variance. It is 1 for a canonical link."""
        return 1.0

    def compute_working_weights(self, linear_predictor: Array) -> Array:
        """Return the weights of iteratively reweighted least squares."""
        mean = self.compute_mean(linear_predictor)
        return self.compute_variance(mean) * self.compute_score_factor(mean) ** 2

    def compute_score(self, response: Array, linear_predictor: Array) -> Array:
        """Return the derivative of each row's log-likelihood by its linear predictor."""
        mean = self.compute_mean(linear_predictor)
        return (response - mean) * self.compute_score_factor(mean)

    def estimate_theta(
        self, response: Array, linear_predictor: Array, leverage: Array, weights: Array
    ) -> Family:
        """Return the family with its shape parameter, if it has one, estimated from a fit.

        The arrays have shape (rows,). Rows with a NaN linear predictor or leverage are ignored.
        """
        return self

    def compute_theta_distance(self, other: Family) -> float:
        """Return the relative change of the variance at the mean count, from ``other``'s theta."""
        return 0.0

    @property
    def reference_family(self) -> Family:
        """The family whose deviance measures how much a fit explains."""
        return self

    def describe_dispersion(self, dispersion: float) -> dict[str, float]:
        """Return the summary's entries on dispersion, by label."""
        return {} if self.is_linear else {"Dispersion": dispersion}

    @abstractmethod
    def compute_unit_deviance(self, response: Array, linear_predictor: Array) -> Array:
        """Return each row's unweighted contribution to the deviance."""

    @abstractmethod
    def build_null_columns(self, response: Array, offset: Array) -> Array:
        """Return the inputs of `compute_null_deviance`, as (columns, rows), from a log offset."""

    @abstractmethod
    def compute_null_deviance(self, means: Array, variances: Array) -> Array:
        """Return the mean deviance of the intercept-only model.

        ``means`` and ``variances`` are the weighted moments of `build_null_columns`, with the
        columns on the first axis.
        """

    def compute_aicc(
        self, sums: Array, row_count: int, variance: float, dispersion: float
    ) -> Array:
        """Return AICc from ``sums``, which starts with the deviance and the hat matrix's trace.

        ``variance`` is that of the response, and only the Gaussian family uses it.
        """
        return compute_deviance_aicc(sums, row_count, dispersion)

    def estimate_dispersion(self, pearson_statistic: float, degrees_of_freedom: float) -> float:
        """Return the Pearson statistic per residual degree of freedom, and at least 1."""
        if degrees_of_freedom > _MIN_DEGREES_OF_FREEDOM:
            return max(pearson_statistic / degrees_of_freedom, 1.0)
        return 1.0


class Gaussian(Family):
    """The normal distribution, with the identity link."""

    name = "gaussian"
    is_linear = True
    response_bounds = (-np.inf, np.inf)
    statistic_labels = ("R2", "Residual sum of squares")

    def compute_mean(self, linear_predictor: Array) -> Array:
        return linear_predictor

    def compute_variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def compute_unit_deviance(self, response: Array, linear_predictor: Array) -> Array:
        return (response - linear_predictor) ** 2

    def build_null_columns(self, response: Array, offset: Array) -> Array:
        return response[None]

    def compute_null_deviance(self, means: Array, variances: Array) -> Array:
        return variances[0]

    def compute_aicc(
        self, sums: Array, row_count: int, variance: float, dispersion: float
    ) -> Array:
        return compute_gaussian_aicc(sums, row_count, variance)

    def estimate_dispersion(self, pearson_statistic: float, degrees_of_freedom: float) -> float:
        """Return the residual variance, or NaN without residual degrees of freedom."""
        if degrees_of_freedom > _MIN_DEGREES_OF_FREEDOM:
            return pearson_statistic / degrees_of_freedom
        return np.nan


@dataclass(frozen=True)
class WorkingGaussian(Gaussian):
    """The Gaussian approximation for the working response of local scoring.

    Its variance is ``fixed_dispersion``. If that is None, it is estimated, and at least 1.
    """

    fixed_dispersion: float | None

    def compute_aicc(
        self, sums: Array, row_count: int, variance: float, dispersion: float
    ) -> Array:
        scale = self.fixed_dispersion or np.maximum(sums[0] / row_count, 1)
        return compute_deviance_aicc(sums, row_count, scale) + row_count * np.log(scale)


class Poisson(Family):
    """The Poisson distribution of counts, with the log link."""

    name = "poisson"
    response_bounds = (0, np.inf)

    def compute_mean(self, linear_predictor: Array) -> Array:
        return np.exp(linear_predictor)

    def compute_variance(self, mean: Array) -> Array:
        return mean

    def compute_unit_deviance(self, response: Array, linear_predictor: Array) -> Array:
        half_deviance = (
            xlogy(response, response)
            - response
            - response * linear_predictor
            + np.exp(linear_predictor)
        )
        return np.maximum(2 * half_deviance, 0)

    def build_null_columns(self, response: Array, offset: Array) -> Array:
        return np.array([response, np.exp(offset), xlogy(response, response) - response * offset])

    def compute_null_deviance(self, means: Array, variances: Array) -> Array:
        response, exposure, saturated = means
        return 2 * (saturated - xlogy(response, response / exposure))


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """The negative binomial distribution of counts, with the log link and variance μ + μ² / θ.

    ``mean_count`` is the response's weighted mean, at which two values of ``theta`` are compared.
    """

    name = "negative_binomial"

    theta: float = _MAX_THETA
    mean_count: float = 1.0

    @property
    def link(self) -> Link:
        return Link(False, 1 / self.theta)

    def compute_variance(self, mean: Array) -> Array:
        return mean + mean**2 / self.theta

    def compute_score_factor(self, mean: Array) -> Array:
        return 1 / (1 + mean / self.theta)

    def compute_unit_deviance(self, response: Array, linear_predictor: Array) -> Array:
        mean = np.exp(linear_predictor)
        shape_term = (response + self.theta) * np.log1p((response - mean) / (mean + self.theta))
        return np.maximum(
            2 * (xlogy(response, response) - response * linear_predictor - shape_term), 0
        )

    def estimate_theta(
        self, response: Array, linear_predictor: Array, leverage: Array, weights: Array
    ) -> Family:
        """Maximise the profile likelihood, with Cox and Reid's adjustment for the fitted means."""
        has_fit = np.isfinite(linear_predictor + leverage)
        if not has_fit.any():
            return self
        counts = response[has_fit]
        mean = np.exp(linear_predictor[has_fit])
        leverage = leverage[has_fit]
        weights = weights[has_fit]
        # The digamma function is evaluated once for each distinct count.
        distinct_counts, count_indices = np.unique(counts, return_inverse=True)
        count_weights = np.bincount(count_indices, weights)

        def compute_derivative(log_theta: float) -> float:
            """Return the derivative of the adjusted log-likelihood by ``log_theta``."""
            theta = np.exp(log_theta)
            score = weights @ ((mean - counts) / (mean + theta) - np.log1p(mean / theta))
            score += count_weights @ (digamma(distinct_counts + theta) - digamma(theta))
            return float(theta * score - leverage @ (mean / (mean + theta)) / 2)

        lower, upper = np.log([_MIN_THETA, _MAX_THETA])
        if compute_derivative(upper) >= 0:
            log_theta = upper
        elif compute_derivative(lower) <= 0:
            log_theta = lower
        else:
            log_theta = brentq(compute_derivative, lower, upper)
        mean_count = float(np.average(counts, weights=weights))
        return NegativeBinomial(float(np.exp(log_theta)), mean_count)

    def compute_theta_distance(self, other: Family) -> float:
        change = abs(self.link.quadratic_variance - other.link.quadratic_variance) * self.mean_count
        return change / (1 + self.mean_count / self.theta)

    @property
    def reference_family(self) -> Family:
        return Poisson()

    def describe_dispersion(self, dispersion: float) -> dict[str, float]:
        return {"Theta": self.theta}


class Binomial(Family):
    """The binomial distribution of binary outcomes or proportions, with the logit link."""

    name = "binomial"
    response_bounds = (0, 1)

    @property
    def link(self) -> Link:
        return Link(True, 1.0)

    def compute_mean(self, linear_predictor: Array) -> Array:
        return expit(linear_predictor)

    def compute_variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def compute_unit_deviance(self, response: Array, linear_predictor: Array) -> Array:
        half_deviance = (
            _compute_negative_entropy(response)
            - response * linear_predictor
            + np.logaddexp(0, linear_predictor)
        )
        return np.maximum(2 * half_deviance, 0)

    def build_null_columns(self, response: Array, offset: Array) -> Array:
        return np.array([response, _compute_negative_entropy(response)])

    def compute_null_deviance(self, means: Array, variances: Array) -> Array:
        return 2 * (means[1] - _compute_negative_entropy(np.clip(means[0], 0, 1)))


def _compute_negative_entropy(proportion: Array) -> Array:
    """Return the saturated binomial log-likelihood per trial: the negative entropy."""
    return xlogy(proportion, proportion) + xlogy(1 - proportion, 1 - proportion)


FAMILIES = {
    family.name: family for family in (Gaussian(), Poisson(), NegativeBinomial(), Binomial())
}
