"""One regression in each window of a batch, from the windows' moments or GLM fits."""

from dataclasses import dataclass

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.solvers.error_bounds import ErrorBounds, LayerSummary
from ...engine.solvers.glm import LocalGLMFit, fit_local_glms
from ...engine.solvers.least_squares import WeightedLeastSquares, dot_columns
from ...engine.summation.moments import Moments
from ...engine.summation.neighbor_lists import NeighborLists
from .collinearity import compute_collinearity_diagnostics, compute_ridge_penalty
from .data import OutputLevel, RegressionSpec


@dataclass(frozen=True, eq=False)
class _Factorization:
    """The normal equations of a batch. Without a ridge, ``penalized`` is ``unpenalized``."""

    unpenalized: WeightedLeastSquares
    penalized: WeightedLeastSquares
    ridge: Array | None


@dataclass(frozen=True, eq=False)
class BatchSolver:
    """The callbacks of a pass over the windows, which return named arrays as the engine requires.

    Each output level adds arrays to those of the level before it:

    - ``FITTED``: ``linear`` (without the offset) and ``unit_leverage`` (of a row of weight 1). A
      GLM adds ``is_separated`` and ``is_unconverged``.
    - ``COEFFICIENTS``: ``coef`` and ``is_identified``. A ridge adds ``ridge`` and ``ridge_bias``,
      and a ``layer_summary`` adds the arrays that `find_truncation_errors` takes.
    - ``VARIANCES``: the unit variances ``variance`` and ``linear_variance``, and the sandwich's
      bread as ``inverse``, ``mean`` and ``weight_sum``.
    - ``DIAGNOSTICS``: those of `compute_collinearity_diagnostics`.
    """

    spec: RegressionSpec
    output_level: OutputLevel
    layer_summary: LayerSummary | None = None
    cutoff_weight: float = 0.0

    def solve_least_squares(self, moments: Moments, query_predictors: Array) -> Results:
        """Regress the last variable of ``moments`` on the others, in each window.

        Windows with fewer rows than terms are set to NaN in ``moments``, in place.
        """
        moments.blank(moments.count < self.spec.term_count)
        factorization = self._factorize_moments(moments)
        level, slopes = factorization.unpenalized.regress_variable()
        return self._compute_outputs(
            factorization, level, slopes, moments.squared_weight_moments, query_predictors
        )

    def solve_each_response(self, moments: Moments, query_predictors: Array) -> Results:
        """Regress every variable after the predictors on them.

        Returns ``linear`` (responses, windows), ``unit_leverage``, and from the level
        ``COEFFICIENTS`` ``coef`` (responses, terms, windows). Identification is not checked.
        """
        moments.blank(moments.count < self.spec.term_count)
        solver = self._factorize_moments(moments).penalized
        responses = range(solver.predictor_count, len(moments.mean))
        fits = [solver.regress_variable(response) for response in responses]
        deviations = query_predictors - solver.mean
        linear = np.array([level + dot_columns(deviations, slopes) for level, slopes in fits])
        linear[:, np.isnan(moments.mean[responses.start])] = np.nan
        arrays = {"linear": linear, "unit_leverage": solver.compute_leverage(query_predictors)}
        if self.output_level >= OutputLevel.COEFFICIENTS:
            arrays["coef"] = np.array([self._stack_coefficients(solver, *fit) for fit in fits])
        return arrays

    def maximize_likelihood(
        self, tolerance: float, neighbors: NeighborLists, values: Array
    ) -> LocalGLMFit:
        """Fit a GLM in each window, for `compute_likelihood_outputs`."""
        link = self.spec.family.link
        return fit_local_glms(neighbors, values, link, self.spec.has_intercept, tolerance)

    def compute_likelihood_outputs(self, fit: LocalGLMFit, query_predictors: Array) -> Results:
        """Compute the outputs of local GLMs. They are NaN where a fit did not converge."""
        factorization = self._factorize_moments(fit.get_moments(0))
        mean = factorization.unpenalized.mean
        has_enough_rows = fit.row_counts >= self.spec.term_count
        slopes = fit.coefficients[1:]
        level = fit.coefficients[0] + dot_columns(mean - fit.center, slopes)
        level[~(has_enough_rows & fit.has_converged)] = np.nan
        meat = fit.get_moments(1) if self.output_level >= OutputLevel.VARIANCES else None
        score = fit.compute_score(mean) if self.output_level > OutputLevel.FITTED else None
        has_failed = has_enough_rows & ~fit.has_converged
        return {
            **self._compute_outputs(factorization, level, slopes, meat, query_predictors, score),
            "is_separated": has_failed & fit.is_separated,
            "is_unconverged": has_failed & ~fit.is_separated,
        }

    def _factorize_moments(self, moments: Moments) -> _Factorization:
        """Factorise each window's normal equations, and again with any ridge that it needs."""
        spec = self.spec
        arguments = (moments, len(spec.predictor_origin), spec.predictor_origin, spec.has_intercept)
        unpenalized = WeightedLeastSquares(*arguments)
        if spec.max_condition is None:
            return _Factorization(unpenalized, unpenalized, None)
        ridge = compute_ridge_penalty(unpenalized, spec.max_condition)
        return _Factorization(unpenalized, WeightedLeastSquares(*arguments, ridge), ridge)

    def _compute_outputs(
        self,
        factorization: _Factorization,
        level: Array,
        unpenalized_slopes: Array,
        meat: Moments | None,
        query_predictors: Array,
        score: Array | None = None,
    ) -> Results:
        """Compute the arrays of the output level.

        ``level`` is the fit at each window's mean predictors, or NaN without a fit. ``meat`` holds
        the moments under squared kernel weights. ``score`` is a GLM's, for the error bounds.
        """
        solver = factorization.penalized
        unpenalized = factorization.unpenalized
        slopes = unpenalized_slopes
        if factorization.ridge is not None:
            slopes = solver.shrink_slopes(unpenalized_slopes)
        deviations = query_predictors - solver.mean
        arrays = {
            "linear": level + dot_columns(deviations, slopes),
            "unit_leverage": solver.compute_leverage(query_predictors),
        }
        if self.output_level == OutputLevel.FITTED:
            return arrays

        has_fit = ~np.isnan(level)
        is_estimable = self._find_estimable_terms(solver) & has_fit
        is_estimable_unpenalized = is_estimable
        coefficients = self._stack_coefficients(solver, level + self.spec.response_origin, slopes)
        arrays["coef"] = np.where(is_estimable, coefficients, np.nan)
        arrays["is_identified"] = solver.is_estimable(deviations)
        if self.layer_summary is not None:
            bounds = ErrorBounds(
                solver, level, slopes, self.layer_summary, self.cutoff_weight, score
            )
            arrays |= bounds.check_estimates(
                np.vstack([arrays["coef"], arrays["linear"]]),
                self._list_estimate_gradients(solver, deviations),
                self.spec.select_terms(self.layer_summary.scales),
            )
        if factorization.ridge is not None:
            is_estimable_unpenalized = self._find_estimable_terms(unpenalized) & has_fit
            bias = self._stack_coefficients(solver, 0.0, slopes - unpenalized_slopes)
            arrays["ridge"] = np.where(has_fit, factorization.ridge, np.nan)
            arrays["ridge_bias"] = np.where(is_estimable_unpenalized, bias, np.nan)
        if meat is None:
            return arrays

        origin = self.spec.predictor_origin
        arrays |= solver.sandwich_bread.compute_variances(meat, origin, query_predictors)
        arrays["variance"][~is_estimable] = np.nan
        arrays["inverse"] = unpenalized.inverse
        arrays["mean"] = unpenalized.mean
        arrays["weight_sum"] = unpenalized.moments.weight_sum
        if self.output_level == OutputLevel.DIAGNOSTICS:
            arrays |= compute_collinearity_diagnostics(unpenalized, meat)
            arrays["vif"][~self.spec.select_slopes(is_estimable_unpenalized)] = np.nan
            arrays["cond_num"][~has_fit] = np.nan
            arrays["cond_centered"][~has_fit] = np.nan
        return arrays

    def _stack_coefficients(
        self, solver: WeightedLeastSquares, level: Array | float, slopes: Array
    ) -> Array:
        """Return (terms, windows), with the intercept at predictors of zero in the data's units."""
        intercept = level - dot_columns(solver.mean + solver.origin, slopes)
        return self.spec.select_terms(np.vstack([intercept, slopes]))

    def _find_estimable_terms(self, solver: WeightedLeastSquares) -> Array:
        """Return a mask (terms, windows) of the coefficients that each window determines."""
        has_intercept = solver.is_estimable(-(solver.mean + solver.origin))
        return self.spec.select_terms(np.vstack([has_intercept, solver.find_estimable_slopes()]))

    def _list_estimate_gradients(
        self, solver: WeightedLeastSquares, deviations: Array
    ) -> list[Array]:
        """Return the gradient in the slopes of each coefficient, and then of the prediction."""
        intercept = [-(solver.mean + solver.origin)] if self.spec.has_intercept else []
        slopes = np.broadcast_to(np.eye(solver.predictor_count)[..., None], solver.inverse.shape)
        return [*intercept, *slopes, deviations]
