"""A regression of any family as the weighted linear model that the score test reads."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array, diags_array

from ...engine import Array
from ...inference.scan import MultiscaleScan
from ...inference.tied_groups import find_tied_groups
from ...inference.whitening import NoiseCovarianceModel
from ...inference.wild_bootstrap import LeastSquaresFit, compute_cross_products
from .null_design import NullDesign
from .problem import RegressionProblem

# A penalty is the prior precision of a standardised column's coefficient on the link scale. The
# lower bound keeps a likelihood of many columns from separating the rows, and the upper is as good
# as infinite.
_START_PENALTY = 1000.0
_PENALTY_BOUNDS = (1.0, 1e8)
_MAX_IRLS_STEPS = 12
_MAX_LINK_STEP = 2.0  # a working response is a poor approximation further from its predictor
_LINK_TOLERANCE = 0.005  # the root mean square step at which the working weights have converged

# Of the mean, added to each local variance. Empirical: it bounds a row's weight.
_ADDED_VARIANCE = 0.2
# Beyond this multiple of the null model's local variance, the global fit's is mostly signal.
_MAX_VARIANCE_RATIO = 2.0


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The rows of positive weight, with the null model's columns.

    Attributes
    ----------
    rows : int array
        Their indices in the sample.
    design : NullDesign
    response : array (rows,)
        The working response, less the global fit.
    errors : NoiseCovarianceModel
    is_linearized : bool
        Whether the response comes from a likelihood.
    """

    rows: Array
    design: NullDesign
    response: Array
    errors: NoiseCovarianceModel
    is_linearized: bool

    @classmethod
    def from_problem(cls, problem: RegressionProblem) -> Self:
        """Expand the predictors of ``problem``, and linearise any likelihood."""
        data = problem.data
        spatial_index = problem.sample.spatial_index
        rows = np.flatnonzero(data.case_weights > 0)
        points = spatial_index.tree.points[:, rows]
        times = None
        if spatial_index.times is not None and np.ptp(spatial_index.times):
            times = spatial_index.times[rows] * spatial_index.natural_time_scale
        global_linear = problem.global_fit.linear_predictor
        scores = data.case_weights * problem.family.compute_score(data.response, global_linear)
        design = NullDesign.from_predictors(
            data.predictors[:, rows], _stack_axes(points, times), scores[rows]
        )
        if problem.family.is_linear:
            response = (data.response - global_linear)[rows]
            weights = data.case_weights[rows]
        else:
            response, weights = _linearize_likelihood(problem, rows, design)
        groups = find_tied_groups(spatial_index, data.predictors)
        groupings = [group_of_row[rows] for group_of_row in groups.values()]
        if spatial_index.is_panel:
            groupings.append(spatial_index.sites[1][rows])
        errors = NoiseCovarianceModel(points, times, weights / weights.mean(), groupings)
        return cls(rows, design, response, errors, not problem.family.is_linear)

    @property
    def weights(self) -> Array:
        """The case weights times the working weights, with the mean 1."""
        return self.errors.weights

    @property
    def points(self) -> Array:
        """The coordinates (axes, rows), with time as the last axis of a dated layer."""
        return _stack_axes(self.errors.points, self.errors.times)

    def fit_filter(self, scan: MultiscaleScan) -> csr_array:
        """Return the filter (rows, rows) that whitens the errors, by feasible GLS.

        The global fit's residuals give a first filter. They hold any variation of the slopes, so
        the null model is fitted with that filter, and its residuals give the second. Its rows
        are then divided by the local spread of the contrasts.
        """
        errors = self.errors
        contrasts = errors.build_filter(errors.fit_variances(self.response))
        design = self.design
        fit = LeastSquaresFit.from_columns(contrasts @ design.columns, contrasts @ self.response)
        # Needless columns would absorb some of the autocorrelation.
        fit = fit.drop_weak_blocks(design.list_other_blocks())
        residuals = self.response - design.columns @ fit.coefficients
        contrasts = errors.build_filter(errors.fit_variances(residuals))
        if self.is_linearized:  # the skew of its residuals would tie their spread to their mean
            return contrasts
        # The global fit's residuals come first, because weights that favour the places which a
        # surface overfits would give false positives.
        variances = np.minimum(
            self._smooth_squares(scan, contrasts @ self.response),
            _MAX_VARIANCE_RATIO * self._smooth_squares(scan, contrasts @ residuals),
        )
        relative_variances = variances / (variances.mean() or 1) + _ADDED_VARIANCE
        return diags_array(relative_variances**-0.5) @ contrasts

    def _smooth_squares(self, scan: MultiscaleScan, values: Array) -> Array:
        """Return the local mean of the squares of ``values`` (rows,)."""
        squares, is_included = np.zeros((2, len(scan.cell_of_row)))
        squares[self.rows] = values**2
        is_included[self.rows] = 1
        return scan.compute_local_means(squares, is_included)[self.rows].astype(float)


def _stack_axes(points: Array, times: Array | None) -> Array:
    return points if times is None else np.vstack([points, times])


def _linearize_likelihood(
    problem: RegressionProblem, rows: Array, design: NullDesign
) -> tuple[Array, Array]:
    """Return the working response, less the global fit, and the working weights of ``rows``.

    They are those of a penalised fit of the design and of a surface for the level. At the global
    fit, the curvature of the link would turn a varying level into varying slopes, and so would the
    noise of an unpenalised fit. Each block's penalty maximises the marginal likelihood.
    """
    data = problem.data
    columns = np.hstack([design.columns, design.surface_basis])
    penalties = np.full(columns.shape[1], _START_PENALTY)
    penalties[: design.linear_block.stop] = 0
    level_block = slice(design.columns.shape[1], None)
    blocks = [*design.list_other_blocks(), level_block]
    global_linear = problem.global_fit.linear_predictor
    linear = global_linear.copy()
    for _ in range(_MAX_IRLS_STEPS):
        working = data.build_working_data(linear, None, response_origin=0.0)
        response = (working.response + data.offset - global_linear)[rows]
        weights = working.case_weights[rows]
        products = compute_cross_products(np.sqrt(weights)[:, None] * columns)
        inverse = np.linalg.inv(products + np.diag(penalties))
        coefficients = inverse @ (weights * response @ columns)
        effective_counts = 1 - penalties * inverse.diagonal()
        for block in blocks:
            squared_norm = coefficients[block] @ coefficients[block]
            penalty = effective_counts[block].sum() / squared_norm if squared_norm else np.inf
            penalties[block] = np.clip(penalty, *_PENALTY_BOUNDS)
        steps = columns @ coefficients - (linear - global_linear)[rows]
        if np.sqrt(np.average(steps**2, weights=weights)) < _LINK_TOLERANCE:
            break
        linear[rows] += np.clip(steps, -_MAX_LINK_STEP, _MAX_LINK_STEP)
    return response, weights
