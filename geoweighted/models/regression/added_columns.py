"""The scores of a Gaussian GWR with each of several columns added, from one pass.

In a window, let e be a variable's residual from the model's predictors at the focal row, and s the
covariance of such residuals. Adding the column c changes the response's residual to
e_y - e_c s_cy / s_cc, and adds e_c² / (s_cc Σw) to the leverage (the Frisch-Waugh theorem).
"""

from collections.abc import Sequence
from functools import partial
from itertools import batched

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.runtime import execution
from ...engine.solvers.least_squares import ALIASING_TOLERANCE, WeightedLeastSquares
from ...engine.summation.features import MomentFeatures
from ...engine.summation.moments import Moments
from .base import SpatialRegression
from .gwr import GWRModel

# Empirical: a pass also sums the products of the added columns with each other, which go unused.
_COLUMNS_PER_PASS = 12


def can_score_added_columns(method: SpatialRegression) -> bool:
    """Return whether ``method`` is unpenalised least squares with an intercept in each window."""
    spec = method.data.spec
    is_least_squares = isinstance(method.solver, GWRModel) and method.family.is_linear
    return is_least_squares and spec.has_intercept and spec.max_condition is None


def score_added_columns(
    method: SpatialRegression, columns: Array, candidate_windows: Sequence[Windows]
) -> Array:
    """Return the criterion (columns, candidates) with each of ``columns`` (columns, rows) added.

    A score is infinite if any window has too few rows.
    """
    data = method.data
    criterion = method.criterion()
    solve = partial(_solve_added_columns, len(data.predictors))
    leave_out = method.options.criterion == "cv"
    columns = columns - columns.mean(axis=1, keepdims=True)

    def compute_scores(values: Array, features: MomentFeatures, windows: Windows) -> Array:
        arrays = windows.solve_sums(solve, features, values, leave_out=leave_out)
        sums = np.array([arrays["residual"] ** 2, arrays["unit_leverage"]]) @ data.case_weights
        return np.where(np.isnan(sums[0]), np.inf, criterion.compute_score(sums, len(data)))

    scores = []
    for batch in batched(columns, _COLUMNS_PER_PASS, strict=False):
        values = np.vstack([data.predictors, *batch, data.response])
        score_windows = partial(compute_scores, values, MomentFeatures(values, data.weights))
        scores.append(np.transpose(execution.parallel_map(score_windows, candidate_windows)))
    return np.vstack(scores)


def _solve_added_columns(slope_count: int, moments: Moments, focal_values: Array) -> Results:
    """Return ``residual`` and ``unit_leverage``, each of shape (added columns, windows).

    The variables are ``slope_count`` predictors, the added columns, and the response.
    """
    moments.blank(moments.count < slope_count + 2)
    solver = WeightedLeastSquares(moments, slope_count)
    added = slice(slope_count, -1)
    products = moments.covariance[:slope_count, slope_count:]
    slopes = np.einsum("ijm,jcm->icm", solver.inverse, products)
    deviations = focal_values - moments.mean
    residuals = deviations[slope_count:] - (deviations[:slope_count, None] * slopes).sum(axis=0)
    variances = moments.variance[added] - (products * slopes)[:, :-1].sum(axis=0)
    covariances = moments.covariance[added, -1] - (products[:, :-1] * slopes[:, -1:]).sum(axis=0)
    is_aliased = variances <= ALIASING_TOLERANCE * moments.compute_magnitudes()[added] ** 2
    influence = residuals[:-1] / np.where(is_aliased, np.inf, variances)
    leverage = solver.compute_leverage(focal_values[:slope_count])
    return {
        "residual": residuals[-1] - influence * covariances,
        "unit_leverage": leverage + influence * residuals[:-1] / moments.weight_sum,
    }
