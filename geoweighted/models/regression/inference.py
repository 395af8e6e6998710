"""The t tests of local coefficients, and their correction for multiple testing."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.runtime import execution
from .covariance import CovarianceEstimate


class CorrectionDescription(NamedTuple):
    """The summary's entry for a ``correction``, and the words after "Significance was"."""

    summary: str
    report: str


CORRECTION_DESCRIPTIONS = {
    "fdr": CorrectionDescription(
        "false discovery rate",
        "corrected for the false discovery rate over each term's locations (Benjamini and "
        "Hochberg 1995)",
    ),
    "effective_tests": CorrectionDescription(
        "effective number of tests",
        "corrected for the effective number of tests (da Silva and Fotheringham 2016)",
    ),
    "none": CorrectionDescription("uncorrected", "not corrected for multiple testing"),
}


def compute_fdr_level(p_values: Array, alpha: float) -> float:
    """Return Benjamini and Hochberg's threshold on ``p_values`` (rows,), which may have NaN.

    Without any discovery it is the threshold that the smallest p-value failed.
    """
    ordered = np.sort(p_values[~np.isnan(p_values)])
    thresholds = alpha * np.arange(1, len(ordered) + 1) / len(ordered)
    return float(thresholds[ordered <= thresholds].max(initial=alpha / max(len(ordered), 1)))


def compute_p_values(t_values: Array, degrees_of_freedom: Array | float) -> Array:
    """Return the two-sided p-values of ``t_values`` (terms, query points)."""
    term_degrees_of_freedom = np.broadcast_to(degrees_of_freedom, t_values.shape)

    def compute_term_p_values(term: int) -> Array:
        return 2 * stdtr(term_degrees_of_freedom[term], -np.abs(t_values[term]))

    return np.array(execution.parallel_map(compute_term_p_values, range(len(t_values))))


def run_coefficient_tests(coefficients: Array, covariance: CovarianceEstimate) -> Results:
    """Return ``se``, ``t`` and ``p`` (two-sided), each of shape (terms, query points)."""
    standard_errors = np.sqrt(covariance.variances.coefficients)
    t_values = coefficients / standard_errors
    p_values = compute_p_values(t_values, covariance.coefficient_degrees_of_freedom)
    return {"se": standard_errors, "t": t_values, "p": p_values}


def build_interval_arrays(covariance: CovarianceEstimate) -> Results:
    """Return what `predict_interval` needs, as arrays of shape (query points,)."""
    variances = covariance.variances.linear_predictor
    return {
        "linear_predictor_variance": variances,
        "error_variance": np.full(len(variances), covariance.error_variance),
        "degrees_of_freedom": np.full(len(variances), covariance.prediction_degrees_of_freedom),
    }
