"""The steps of Newton's method for one window's generalised linear model.

``design`` has the shape (terms, rows), and its first term is the constant. ``products`` has the
shape (terms + 1, terms): the information matrix, with the score as its last row.
"""

import numpy as np

from .. import Array
from ..runtime.compiler import jit_allocating, jit_no_refcount
from ..summation.kernels import compute_clamped_exp
from .least_squares import ALIASING_TOLERANCE, apply_sweep_operator

# Clears the sign bit of a float64's bit pattern.
_MAGNITUDE_MASK = 0x7FFFFFFFFFFFFFFF


@jit_no_refcount
def fill_linear_predictor(design: Array, offsets: Array, coefficients: Array, out: Array) -> None:
    """Write ``offsets + coefficients @ design`` to ``out``."""
    for i in range(len(out)):
        out[i] = offsets[i]
    for j in range(len(coefficients)):
        coefficient = coefficients[j]
        for i in range(len(out)):
            out[i] += coefficient * design[j, i]


@jit_no_refcount
def fill_derivatives(
    linear_predictor: Array,
    responses: Array,
    weights: Array,
    is_logit: bool,
    quadratic_variance: float,
    working_weights: Array,
    scores: Array,
) -> None:
    """Write each row's weighted observed information and score, for its linear predictor.

    One branchless formula covers the three families: ``quadratic_variance`` is 0 for the Poisson,
    1 / θ for the negative binomial, and 1 with ``is_logit`` for the binomial.
    """
    overdispersion = 0.0 if is_logit else quadratic_variance
    for i in range(len(linear_predictor)):
        exponential = compute_clamped_exp(linear_predictor[i])
        response = responses[i]
        damping = 1 / (1 + exponential * quadratic_variance)
        damped_weight = weights[i] * damping
        working_weights[i] = damped_weight * exponential * damping * (1 + overdispersion * response)
        scores[i] = damped_weight * (response - exponential * (1 - is_logit * response))


@jit_no_refcount
def fill_expected_information(
    responses: Array,
    weights: Array,
    quadratic_variance: float,
    scores: Array,
    working_weights: Array,
) -> None:
    """Write the negative binomial's expected information, recovered from ``scores``.

    Newton's method uses the observed information, and the covariance uses the expected.
    """
    for i in range(len(working_weights)):
        numerator = responses[i] * weights[i] - scores[i]
        working_weights[i] = numerator / (1 + quadratic_variance * responses[i])


@jit_allocating
def compute_information_and_score(
    design: Array, working_weights: Array, scores: Array, scratch: Array
) -> Array:
    """Sum the rows' derivatives into ``products``. ``scratch`` has the shape (terms + 1, rows)."""
    for j in range(len(design)):
        for i in range(len(working_weights)):
            scratch[j, i] = design[j, i] * working_weights[i]
    for i in range(len(working_weights)):
        scratch[len(design), i] = scores[i]
    return np.dot(scratch, design.T)


@jit_allocating
def apply_newton_step(
    products: Array, has_intercept: bool, coefficients: Array
) -> tuple[Array, int]:
    """Update ``coefficients`` in place, and return the step and the rank of the information.

    The step is zero for aliased terms, and for the constant unless ``has_intercept``.
    """
    term_count = len(coefficients)
    swept = np.empty((term_count, term_count, 1))
    min_pivots = np.empty((term_count, 1))
    is_retained = np.empty((term_count, 1), np.bool_)
    for j in range(term_count):
        min_pivots[j, 0] = ALIASING_TOLERANCE * products[j, j] if j or has_intercept else np.inf
        for k in range(term_count):
            swept[j, k, 0] = products[j, k]
    apply_sweep_operator(swept, min_pivots, is_retained)
    step = np.zeros(term_count)
    rank = 0
    for j in range(term_count):
        rank += is_retained[j, 0]
        for k in range(term_count):
            if is_retained[j, 0] and is_retained[k, 0]:
                step[j] -= swept[j, k, 0] * products[term_count, k]
        coefficients[j] += step[j]
    return step, rank


@jit_no_refcount
def compute_max_predictor_change(design: Array, step: Array, scratch: Array) -> float:
    """Compute the largest absolute change that ``step`` makes to a row's linear predictor."""
    for i in range(len(scratch)):
        scratch[i] = step[0]
    for j in range(1, len(step)):
        slope = step[j]
        for i in range(len(scratch)):
            scratch[i] += slope * design[j, i]
    # An integer maximum of the bit patterns vectorises, and propagates NaN.
    bits = scratch.view(np.int64)
    max_bits = 0
    for i in range(len(bits)):
        max_bits = max(max_bits, bits[i] & _MAGNITUDE_MASK)
    return np.int64(max_bits).view(np.float64)


@jit_no_refcount
def compute_quadratic_form(products: Array, step: Array) -> float:
    """Compute stepᵀ I step for the information matrix I. For Newton's step it is the decrement."""
    total = 0.0
    for j in range(len(step)):
        for k in range(len(step)):
            total += step[j] * products[j, k] * step[k]
    return total
