"""The objective functions of a bandwidth search: cross-validation and AICc."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from ..engine import Array
from ..engine.neighborhoods.windows import Windows

type RowTermsFunction = Callable[[Windows], Array]

# The tolerances are conventions that trade precision for search time. An AICc difference under 2
# is usually read as no evidence. AICc is a sum over rows, so its tolerance grows on large layers.
_MIN_AICC_TOLERANCE = 0.5
_ROWS_PER_AICC_TOLERANCE = 10_000
_RELATIVE_CV_TOLERANCE = 1e-3
# Residuals under 1e-11 standard deviations are rounding error, which must not rank bandwidths.
_MIN_RELATIVE_LOSS = 1e-22


@dataclass(frozen=True)
class Criterion:
    """The objective that a bandwidth search minimises: a function of sums over the rows.

    `cross_validation` and `mean_loss` build the usual ones.

    Attributes
    ----------
    name : str
        The label in summaries and plots. ``"AICc"`` has an absolute tolerance, and any other name
        a relative one.
    compute_terms : callable
        Takes `Windows` and returns an array of shape (terms, query points), with NaN where a
        window cannot be fitted. The first term is the row's loss.
    compute_score : callable
        Takes the sums of the terms, of shape (terms,) or (terms, replicates), and the number of
        rows. Returns the score, of shape () or (replicates,). Lower is better.
    needed : int
        The minimum number of rows in a window, including the focal row.
    min_effective_size : float, default 0
        The search starts where the median window has this effective sample size.
    leaves_out_sites : bool, default True
        Whether the coordinates are geographic, so that rows at one location are repeated
        observations of a site. Only then does the search require a minimum number of sites in
        each window, and try equal weights.
    is_mean : bool, default False
        Whether the score is the sum of the first term divided by the sum of the second. The
        search then also gives a bandwidth interval.
    cache : dict, optional
        Storage for the sums of the terms, to share between searches with the same
        ``compute_terms``.
    """

    name: str
    compute_terms: RowTermsFunction
    compute_score: Callable[[Array, int], Array]
    needed: int
    min_effective_size: float = 0
    leaves_out_sites: bool = True
    is_mean: bool = False
    cache: dict[Hashable, Array] | None = None

    def compute_tolerance(self, score: float, row_count: int) -> float:
        """Return the largest difference between two scores that counts as negligible.

        Parameters
        ----------
        score : float
            The best score so far.
        row_count : int
            The number of scored rows.

        Returns
        -------
        float
            The tolerance, in the units of the score.
        """
        if self.name == "AICc":
            return max(_MIN_AICC_TOLERANCE, row_count / _ROWS_PER_AICC_TOLERANCE)
        return _RELATIVE_CV_TOLERANCE * abs(score)


def cross_validation(
    terms: RowTermsFunction, needed: int, variance: float, has_sites: bool = True
) -> Criterion:
    """Build the criterion that sums the rows' leave-one-out losses.

    Parameters
    ----------
    terms : callable
        Takes `Windows` and returns an array of shape (terms, query points). Its first row is the
        loss of each query point when it is left out of its window, or NaN if the window cannot
        be fitted.
    needed : int
        The minimum number of rows for a local fit, excluding the row that is left out.
    variance : float
        The variance of the data, in the units of one loss. Scores that are rounding error
        relative to it are tied, and the widest bandwidth wins a tie.
    has_sites : bool, default True
        Whether the coordinates are geographic. See ``leaves_out_sites`` in `Criterion`.

    Returns
    -------
    Criterion
        A criterion named ``"CV"``.
    """

    def compute_score(sums: Array, row_count: int) -> Array:
        return np.maximum(sums[0], _compute_min_loss(variance, row_count))

    return Criterion("CV", terms, compute_score, needed + 1, leaves_out_sites=has_sites)


def mean_loss(
    losses: RowTermsFunction, weights: Array | None, needed: int, effective_size: float = 0
) -> Criterion:
    """Build the criterion that averages the rows' leave-one-out losses.

    Unlike `cross_validation`, it gives the fitted model a bandwidth interval.

    Parameters
    ----------
    losses : callable
        Takes `Windows` and returns an array of shape (query points,): the loss of each query
        point when it is left out of its window, or NaN if the window cannot be fitted. Losses
        must be dimensionless, and of order 1 or less.
    weights : ndarray of shape (rows,) or None
        The case weights, in the order of the sample. None weights the rows equally.
    needed : int
        The minimum number of rows for a local fit, excluding the row that is left out.
    effective_size : float, default 0
        The search starts where the median window has this effective sample size.

    Returns
    -------
    Criterion
        A criterion named ``"CV"``.
    """

    def compute_terms(windows: Windows) -> Array:
        if weights is None:
            focal_weights = np.ones(len(windows.query_points))
        else:
            focal_weights = windows.own(weights)
        return np.array([focal_weights * losses(windows), focal_weights])

    def compute_score(sums: Array, row_count: int) -> Array:
        return np.maximum(sums[0] / sums[1], _MIN_RELATIVE_LOSS)

    return Criterion("CV", compute_terms, compute_score, needed + 1, effective_size, is_mean=True)


def compute_gaussian_aicc(sums: Array, row_count: int, variance: float) -> Array:
    """Return the AICc of Hurvich, Simonoff and Tsai for a linear smoother.

    ``sums`` starts with the residual sum of squares and the trace of the hat matrix. ``variance``
    is that of the response. The score is infinite if the trace is ``row_count - 2`` or more.
    """
    sum_of_squares = np.maximum(sums[0], _compute_min_loss(variance, row_count))
    trace = sums[1]
    penalty = (row_count + trace) / (row_count - 2 - trace)
    score = row_count * (np.log(2 * np.pi * sum_of_squares / row_count) + penalty)
    return np.where(trace < row_count - 2, score, np.inf)


def compute_deviance_aicc(sums: Array, row_count: int, dispersion: Array | float) -> Array:
    """Return the AICc of a generalised linear fit, with the deviance scaled by ``dispersion``.

    ``sums`` starts with the deviance and the trace of the hat matrix. The score is infinite if
    the trace is ``row_count - 2`` or more.
    """
    deviance, trace = sums[:2]
    score = deviance / dispersion + 2 * trace * row_count / (row_count - trace - 1)
    return np.where(trace < row_count - 2, score, np.inf)


def _compute_min_loss(variance: float, row_count: int) -> float:
    """Return the total loss below which differences are rounding error."""
    return _MIN_RELATIVE_LOSS * variance * row_count
