"""Local Poisson, negative binomial and binomial regression, by Newton's method in each window."""

from typing import NamedTuple

import numpy as np

from .. import Array
from ..runtime.compiler import jit_allocating, jit_cached, jit_no_refcount
from ..summation.feature_table import gather_centered_columns
from ..summation.moments import Moments
from ..summation.neighbor_lists import NeighborLists
from .newton import (
    apply_newton_step,
    compute_information_and_score,
    compute_max_predictor_change,
    compute_quadratic_form,
    fill_derivatives,
    fill_expected_information,
    fill_linear_predictor,
)

# A tolerance bounds the weighted mean square of the last step's change to the linear predictor.
# Convergence is quadratic, so it is also about the error that remains.
FIT_TOLERANCE = 1e-24  # near machine precision, so that the starting values do not matter
SEARCH_TOLERANCE = 1e-6  # for the scores of a bandwidth search
APPROXIMATE_TOLERANCE = 1e-3  # for approximate scores
# A cold start stops here, and warm steps continue to FIT_TOLERANCE, which rounding can prevent.
_COLD_START_TOLERANCE = 1e-14

# Empirical limits. Lower ones save time in hard windows, and abandon more that would converge.
_MAX_COLD_STEPS = 200
_MAX_WARM_STEPS = 6
_MAX_STEP_HALVINGS = 30
# A warm step that changes a row's linear predictor by this much is not in the region of quadratic
# convergence, and a maximum need not exist.
_MAX_WARM_PREDICTOR_CHANGE = 0.5
# A step is halved if the likelihood's slope at its end is below minus this fraction of the slope
# at its start.
_MAX_OVERSHOOT = 0.5
# The data are separated if the curvature along a step falls below this fraction of its initial
# value. Empirical: a larger one stops sooner, and misclassifies more windows.
_SEPARATION_CURVATURE_RATIO = 1e-11
# Added to a response for its initial mean, so that the link is finite at 0 and 1.
_CONTINUITY_CORRECTION = 0.5

# The columns of `build_response_columns`, as indices from the end. A window's ``data`` has the same
# layout after its design, with the current derivatives and with the kernel in its weights.
_OFFSET = -5
_RESPONSE = -4
_WORKING_WEIGHT = -3
_SCORE = -2
_WEIGHT = -1
_RESPONSE_COLUMN_COUNT = 5


class Link(NamedTuple):
    """The link and variance functions of a family.

    Attributes
    ----------
    is_logit : bool
        True for the binomial's logit link, and False for the log link.
    quadratic_variance : float
        With the log link, the coefficient a of the variance μ + a μ². With the logit link, 1.
    """

    is_logit: bool
    quadratic_variance: float


class LocalGLMFit(NamedTuple):
    """Each window's fit, with the linear predictor ``offset + coefficients · (1, x - center)``.

    Attributes
    ----------
    coefficients : (terms, windows) array
    center : (terms - 1, windows) array
        The predictors of the row with the largest weight, or zero without an intercept.
    has_converged : (windows,) bool array
    is_separated : (windows,) bool array
        True where the likelihood has no finite maximum.
    row_counts : (windows,) array
        The number of rows with positive weight.
    cross_products : (1 or 2, terms, terms, windows) array
        Of ``(1, x - center)``: under the working weights, and for `FIT_TOLERANCE` also under the
        working weights times the kernel's.
    score : (terms, windows) array
        The gradient of the log likelihood before the last step.
    """

    coefficients: Array
    center: Array
    has_converged: Array
    is_separated: Array
    row_counts: Array
    cross_products: Array
    score: Array

    def get_moments(self, index: int) -> Moments:
        """Return the predictors' moments under the weights of ``cross_products[index]``."""
        return Moments.from_products(self.cross_products[index], self.row_counts, self.center)

    def compute_score(self, mean: Array) -> Array:
        """Compute the score of the predictors centred on ``mean``, per unit of working weight."""
        working_weight_sum = self.cross_products[0, 0, 0]
        return (self.score[1:] - (mean - self.center) * self.score[0]) / working_weight_sum


def fit_local_glms(
    neighbors: NeighborLists, values: Array, link: Link, has_intercept: bool, tolerance: float
) -> LocalGLMFit:
    """Maximise each window's kernel-weighted likelihood.

    Parameters
    ----------
    neighbors : NeighborLists
    values : (predictors + 5, rows) array
        The predictors, followed by the result of `build_response_columns`.
    link : Link
    has_intercept : bool
    tolerance : float
        `FIT_TOLERANCE`, `SEARCH_TOLERANCE` or `APPROXIMATE_TOLERANCE`.

    Returns
    -------
    LocalGLMFit
        All zero for an empty window.
    """
    term_count = len(values) - _RESPONSE_COLUMN_COUNT + 1
    window_count = len(neighbors.offsets) - 1
    product_count = 2 if tolerance == FIT_TOLERANCE else 1
    fit = LocalGLMFit(
        coefficients=np.zeros((term_count, window_count)),
        center=np.zeros((term_count - 1, window_count)),
        has_converged=np.zeros(window_count, bool),
        is_separated=np.zeros(window_count, bool),
        row_counts=np.zeros(window_count),
        cross_products=np.zeros((product_count, term_count, term_count, window_count)),
        score=np.zeros((term_count, window_count)),
    )
    _fit_windows(neighbors, values, link, has_intercept, tolerance, fit)
    return fit


def build_response_columns(offset: Array, response: Array, weights: Array, link: Link) -> Array:
    """Stack the offset, response, initial working weight, initial score and weight of each row.

    The initial values are those of the first step of iteratively reweighted least squares, which
    sets each row's mean near its response. The result has the shape (5, rows).
    """
    if link.is_logit:
        mean = (response + _CONTINUITY_CORRECTION) / 2
        mean_derivative = mean * (1 - mean)
        linear_predictor = np.log(mean / (1 - mean))
        damping = np.ones_like(mean)
    else:
        mean = response + _CONTINUITY_CORRECTION
        mean_derivative = mean
        linear_predictor = np.log(mean)
        damping = 1 / (1 + mean * link.quadratic_variance)
    score = damping * (response - mean + mean_derivative * (linear_predictor - offset))
    return np.array([offset, response, damping * mean_derivative, score, weights])


@jit_cached
def _fit_windows(
    neighbors: NeighborLists,
    values: Array,
    link: Link,
    has_intercept: bool,
    tolerance: float,
    fit: LocalGLMFit,
) -> None:
    """Fill ``fit``, warm-starting each window from the previous one where that converged."""
    offsets = neighbors.offsets
    term_count = len(fit.coefficients)
    column_count = len(values) + 1
    coefficients = np.zeros(term_count)
    center = np.zeros(len(values))  # stays zero for the response columns
    max_row_count = 0
    for window in range(len(offsets) - 1):
        max_row_count = max(max_row_count, offsets[window + 1] - offsets[window])
    buffers = np.empty((2, column_count * max_row_count))
    can_warm_start = False
    for window in range(len(offsets) - 1):
        rows = neighbors.rows[offsets[window] : offsets[window + 1]]
        kernel_weights = neighbors.weights[offsets[window] : offsets[window + 1]]
        data = buffers[0, : column_count * len(rows)].reshape((column_count, len(rows)))
        scratch = buffers[1, : (term_count + 1) * len(rows)].reshape((term_count + 1, len(rows)))
        row_count, max_index = _gather_weights(values[_WEIGHT], rows, kernel_weights, data[_WEIGHT])
        fit.row_counts[window] = row_count
        if not row_count:
            continue
        # Centring on a row of the window makes a locally constant predictor exactly zero.
        for j in range(term_count - 1):
            fit.center[j, window] = values[j, rows[max_index]] if has_intercept else 0.0
            coefficients[0] += coefficients[j + 1] * (fit.center[j, window] - center[j])
            center[j] = fit.center[j, window]
        data[0] = 1.0
        gather_centered_columns(values[:_WORKING_WEIGHT], rows, center, data[1:])
        has_converged = False
        if can_warm_start:
            products, has_converged = _fit_warm_start(
                data, link, has_intercept, tolerance, coefficients, scratch
            )
        if not has_converged:
            gather_centered_columns(
                values[_WORKING_WEIGHT:_WEIGHT], rows, center[term_count:], data[_WORKING_WEIGHT:]
            )
            products, has_converged, fit.is_separated[window] = _fit_cold_start(
                data, link, has_intercept, tolerance, coefficients, scratch
            )
            if has_converged and tolerance == FIT_TOLERANCE:
                products, _ = _fit_warm_start(
                    data, link, has_intercept, tolerance, coefficients, scratch
                )
        fit.has_converged[window] = has_converged
        can_warm_start = has_converged
        for j in range(term_count):
            fit.coefficients[j, window] = coefficients[j]
            fit.score[j, window] = products[term_count, j]
        if link.quadratic_variance and not link.is_logit and tolerance < APPROXIMATE_TOLERANCE:
            fill_expected_information(
                data[_RESPONSE],
                data[_WEIGHT],
                link.quadratic_variance,
                data[_SCORE],
                data[_WORKING_WEIGHT],
            )
            products = _sum_derivatives(data, scratch)
        for index in range(len(fit.cross_products)):
            if index:
                working_weights = data[_WORKING_WEIGHT]
                for i in range(len(rows)):
                    working_weights[i] *= kernel_weights[i]
                products = _sum_derivatives(data, scratch)
            for j in range(term_count):
                for k in range(term_count):
                    fit.cross_products[index, j, k, window] = products[j, k]


@jit_no_refcount
def _gather_weights(
    row_weights: Array, rows: Array, kernel_weights: Array, out: Array
) -> tuple[int, int]:
    """Write ``kernel_weights × row_weights[rows]`` to ``out``.

    Returns the number of positive weights, and the index of the first largest one.
    """
    for i in range(len(rows)):
        out[i] = kernel_weights[i] * row_weights[np.uint64(rows[i])]
    bits = out.view(np.int64)  # an integer maximum vectorises
    positive_count = 0
    max_bits = 0
    for i in range(len(bits)):
        positive_count += bits[i] > 0
        max_bits = max(max_bits, bits[i])
    max_index = 0
    while positive_count and bits[max_index] != max_bits:
        max_index += 1
    return positive_count, max_index


@jit_allocating
def _fit_warm_start(
    data: Array,
    link: Link,
    has_intercept: bool,
    tolerance: float,
    coefficients: Array,
    scratch: Array,
) -> tuple[Array, bool]:
    """Take a few full Newton steps from ``coefficients``, which are updated in place.

    Returns the last information and score, and whether the steps converged. A rank-deficient
    design or a large step ends the attempt.
    """
    term_count = len(coefficients)
    full_rank = term_count if has_intercept else term_count - 1
    for _ in range(_MAX_WARM_STEPS):
        _update_derivatives(data, link, coefficients, scratch[0])
        products = _sum_derivatives(data, scratch)
        step, rank = apply_newton_step(products, has_intercept, coefficients)
        if rank < full_rank:
            break
        max_change = compute_max_predictor_change(data[:term_count], step, scratch[0])
        if not max_change < _MAX_WARM_PREDICTOR_CHANGE:
            break
        if compute_quadratic_form(products, step) <= tolerance * products[0, 0]:
            return products, True
    return products, False


@jit_allocating
def _fit_cold_start(
    data: Array,
    link: Link,
    has_intercept: bool,
    tolerance: float,
    coefficients: Array,
    scratch: Array,
) -> tuple[Array, bool, bool]:
    """Fit ``coefficients`` by Newton's method with step halving, from the initial derivatives.

    Returns the last information and score, whether the steps converged, and whether the data are
    separated.
    """
    term_count = len(coefficients)
    tolerance = _COLD_START_TOLERANCE if tolerance == FIT_TOLERANCE else SEARCH_TOLERANCE
    coefficients[:] = 0.0
    weights = data[_WEIGHT]
    for column in range(_WORKING_WEIGHT, _WEIGHT):
        derivatives = data[column]
        for i in range(len(weights)):
            derivatives[i] *= weights[i]
    initial_products = _sum_derivatives(data, scratch)
    step, initial_rank = apply_newton_step(initial_products, has_intercept, coefficients)
    if has_intercept:
        # Step halving then backtracks toward the intercept-only model, and not toward zero.
        step[0] -= initial_products[term_count, 0] / initial_products[0, 0]
    decrement = compute_quadratic_form(initial_products, step)
    halving_count = 0
    for _ in range(_MAX_COLD_STEPS):
        _update_derivatives(data, link, coefficients, scratch[0])
        products = _sum_derivatives(data, scratch)
        directional_derivative = 0.0
        for j in range(term_count):
            directional_derivative += products[term_count, j] * step[j]
        # Newton's method recovers slowly from a step far beyond the maximum.
        has_overshot = directional_derivative < -_MAX_OVERSHOOT * decrement
        if has_overshot and halving_count < _MAX_STEP_HALVINGS:
            decrement /= 2
            halving_count += 1
            for j in range(term_count):
                step[j] /= 2
                coefficients[j] -= step[j]
            continue
        halving_count = 0
        step, rank = apply_newton_step(products, has_intercept, coefficients)
        decrement = compute_quadratic_form(products, step)
        # The step is measured with the initial weights. The current ones vanish on separated
        # rows, and would hide that those rows' linear predictors diverge.
        squared_change = compute_quadratic_form(initial_products, step)
        if rank == initial_rank and squared_change <= tolerance * initial_products[0, 0]:
            return products, True, False
        if rank != initial_rank or not decrement >= _SEPARATION_CURVATURE_RATIO * squared_change:
            return products, False, True
    return products, False, False


@jit_no_refcount
def _update_derivatives(data: Array, link: Link, coefficients: Array, scratch: Array) -> None:
    """Set the working weights and scores in ``data`` to their values at ``coefficients``."""
    fill_linear_predictor(data, data[_OFFSET], coefficients, scratch)
    fill_derivatives(
        scratch,
        data[_RESPONSE],
        data[_WEIGHT],
        link.is_logit,
        link.quadratic_variance,
        data[_WORKING_WEIGHT],
        data[_SCORE],
    )


@jit_allocating
def _sum_derivatives(data: Array, scratch: Array) -> Array:
    """Return the information matrix of a window's ``data``, with the score as its last row."""
    return compute_information_and_score(
        data[:_OFFSET], data[_WORKING_WEIGHT], data[_SCORE], scratch
    )
