"""The spectra of the random fields that a regression's level and slopes follow.

A spectrum is the posterior mean over the variance, the range and the smoothness of its field. A
point estimate would often be zero for a weak field, and then claim that its slope is constant.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ...engine import Array
from .residual_statistics import ResidualStatistics

# The prior. Its constants are empirical: each trades the coverage of rough or weak slopes against
# the width of the intervals on smooth or constant ones. tests/benchmarks/coverage.py measures both.
#
# A field's reciprocal range is one of these frequencies. With a shorter range it passes for noise,
# and with a longer one an exponential field hardly changes within the layer.
_EXPONENTIAL_RANGE_INDICES = slice(4, 13, 2)
_GAUSSIAN_RANGE_INDICES = slice(0, 11, 2)
# The odds of a Gaussian covariance against an exponential one. They are low, since the data can
# refute roughness more easily than they can show it.
_GAUSSIAN_ODDS = 0.15
# A trend with some roughness, such as a step: one of the longest Gaussian fields, and the middle
# exponential one with this fraction of the variance.
_TREND_COUNT = 3
_TREND_ROUGHNESS = 0.05
_TREND_ODDS = 0.5
# The logarithm of a field's variance is uniform from this value up. The variance is in units of
# its own standard error without a field, so most of the prior below 0 amounts to no field.
_MIN_LOG_VARIANCE = -13.0
# The noise has one variance with this probability. Otherwise its part of a variance slope is
# normal, with this mean and standard deviation.
_HOMOSKEDASTIC_PROBABILITY = 0.7
_NOISE_SLOPE_MEAN = 0.5
_NOISE_SLOPE_STD = 0.4
_SLOPE_GAIN_ERROR = 0.15  # the relative error of a variance slope that the waves predict
_MIN_NOISE_LOG_STD = 0.02  # of the factor by which the simulated noise differs from the true

# The numerical integration.
_SWEEP_COUNT = 3  # over the fields, each given the others' means; more change little
_GRID_SIZE = 20
_GRID_HALF_WIDTH = 3.0  # in standard deviations
_MAX_EXCESS = 100.0  # the grid ends where the largest contrast is explained this many times over


class FieldSpectra(NamedTuple):
    """Each field as a sum of waves. The names are part of the saved-model format.

    Attributes
    ----------
    frequencies : array of shape (waves,)
        In radians per unit of distance.
    variances : array of shape (fields, waves)
        For the coefficients of a `TermBasis`.
    relevance : array of shape (fields, waves)
        Each wave's fraction of the coefficients' squared errors, summed over the terms.
    """

    frequencies: Array
    variances: Array
    relevance: Array


class _SlopeEvidence(NamedTuple):
    """A variance slope less the other fields' parts, and each candidate spectrum's gain."""

    observed: float
    standard_error: float
    gains: Array

    def compute_log_likelihood(self, variances: Array) -> Array:
        """Evaluate the mixture over the two kinds of noise, at ``variances`` (spectra, grid)."""
        expected = variances * self.gains[:, None]
        deviations = self.observed - expected
        sampling_variances = self.standard_error**2 + (_SLOPE_GAIN_ERROR * expected) ** 2
        homoskedastic = _compute_normal_log_density(deviations, sampling_variances)
        heteroskedastic = _compute_normal_log_density(
            deviations - _NOISE_SLOPE_MEAN, sampling_variances + _NOISE_SLOPE_STD**2
        )
        return np.logaddexp(
            homoskedastic + np.log(_HOMOSKEDASTIC_PROBABILITY),
            heteroskedastic + np.log(1 - _HOMOSKEDASTIC_PROBABILITY),
        )


def estimate_field_spectra(
    statistics: ResidualStatistics, error_variance: float, leverage_factor: float
) -> FieldSpectra:
    """Return the posterior mean spectra, in the units of ``error_variance``.

    ``leverage_factor`` is the root mean square of the residuals over that of the leave-one-out
    errors. It is about the ratio of the noise's variance to that of the wild bootstrap.
    """
    contrasts = statistics.contrasts
    slopes = statistics.variance_slopes
    shapes, log_priors = _build_candidate_spectra(statistics.frequencies)
    field_count = len(contrasts.gains)
    variances = np.zeros((field_count, len(statistics.frequencies)))
    noise_log_std = max(abs(np.log(leverage_factor)), _MIN_NOISE_LOG_STD)
    deviations = np.linspace(-_GRID_HALF_WIDTH, _GRID_HALF_WIDTH, 4 * _GRID_SIZE)
    noise_factors = leverage_factor * np.exp(noise_log_std * deviations)
    noise_factor = leverage_factor
    for _ in range(_SWEEP_COUNT):
        for field in range(field_count):  # the level first, as the slopes can imitate it
            variances[field] = 0
            evidence = None
            if field:
                gains = slopes.gains[:, field - 1]
                evidence = _SlopeEvidence(
                    slopes.observed[field - 1] - (gains * variances).sum(),
                    slopes.standard_errors[field - 1],
                    shapes @ gains[field],
                )
            baseline = noise_factor + np.einsum("fcw,fw->c", contrasts.gains, variances)
            shape_gains = shapes @ contrasts.gains[field].T
            means = _integrate_variance(statistics, baseline, shape_gains, log_priors, evidence)
            variances[field] = means @ shapes
        expected = noise_factors[:, None] + np.einsum("fcw,fw->c", contrasts.gains, variances)
        log_posterior = _compute_log_likelihood(statistics, expected) - deviations**2 / 2
        noise_factor = softmax(log_posterior) @ noise_factors

    errors = statistics.coefficient_errors * variances[:, None]
    relevance = np.nan_to_num(errors / errors.sum(axis=(0, 2), keepdims=True)).sum(axis=1)
    return FieldSpectra(statistics.frequencies, variances * error_variance, relevance)


def _build_candidate_spectra(frequencies: Array) -> tuple[Array, Array]:
    """Return the variance (spectra, waves) in each wave's band, and the log prior (spectra,).

    The fields are exponential, Gaussian or their sum, in a plane. The last band has no upper limit.
    """
    limits = np.append(frequencies * np.sqrt(frequencies[0] / frequencies[1]), np.inf)
    exponential = (1 + (limits / frequencies[_EXPONENTIAL_RANGE_INDICES, None]) ** 2) ** -0.5
    gaussian = np.exp(-((limits / frequencies[_GAUSSIAN_RANGE_INDICES, None]) ** 2))
    roughness = _TREND_ROUGHNESS * exponential[len(exponential) // 2]
    trends = (1 - _TREND_ROUGHNESS) * gaussian[:_TREND_COUNT] + roughness
    survival = [exponential, gaussian, trends]
    log_priors = np.log([1, _GAUSSIAN_ODDS, _TREND_ODDS]).repeat(list(map(len, survival)))
    return -np.diff(np.vstack(survival)), log_priors


def _integrate_variance(
    statistics: ResidualStatistics,
    baseline: Array,
    gains: Array,
    log_priors: Array,
    evidence: _SlopeEvidence | None,
) -> Array:
    """Return each candidate's posterior probability times its mean variance, as (spectra,).

    The expected contrasts are ``baseline`` plus the variance times ``gains`` (spectra, contrasts).
    A coarse grid of variances locates each posterior, and a second grid resolves it.
    """
    contrasts = statistics.contrasts
    information = (gains / baseline) ** 2 @ contrasts.degrees_of_freedom / 2
    units = np.where(information > 0, information**-0.5, 0)[:, None]

    def compute_log_posterior(grid: Array) -> Array:
        variances = units * np.exp(grid)
        expected = baseline + variances[..., None] * gains[:, None]
        log_posterior = _compute_log_likelihood(statistics, expected)
        if evidence is None:
            return log_posterior
        return log_posterior + evidence.compute_log_likelihood(variances)

    excess = (contrasts.observed / baseline).max(initial=1)
    highest = np.log(_MAX_EXCESS * excess * np.sqrt(1 + contrasts.degrees_of_freedom.sum()))
    coarse, step = np.linspace(_MIN_LOG_VARIANCE, highest, _GRID_SIZE, retstep=True)
    probabilities = softmax(compute_log_posterior(coarse), axis=1)
    means = probabilities @ coarse
    stds = np.sqrt((probabilities * (coarse - means[:, None]) ** 2).sum(axis=1) + step**2 / 12)
    lows = np.maximum(means - _GRID_HALF_WIDTH * stds, _MIN_LOG_VARIANCE)
    highs = np.minimum(means + _GRID_HALF_WIDTH * stds, highest)
    fine, steps = np.linspace(lows, highs, 2 * _GRID_SIZE, retstep=True, axis=1)
    probabilities = softmax(compute_log_posterior(fine) + (log_priors + np.log(steps))[:, None])
    return (probabilities * units * np.exp(fine)).sum(axis=1)


def _compute_log_likelihood(statistics: ResidualStatistics, expected: Array) -> Array:
    """Treat the contrasts as independent χ² variables with the ``expected`` values (..., count)."""
    contrasts = statistics.contrasts
    return (np.log(expected) + contrasts.observed / expected) @ contrasts.degrees_of_freedom / -2


def _compute_normal_log_density(deviations: Array, variances: Array) -> Array:
    return -(deviations**2 / variances + np.log(variances)) / 2
