"""Local scoring (Hastie and Tibshirani 1986): GLMs from any least squares coefficient model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...bandwidth.selection import BandwidthSelection
from ...engine import Array
from ...engine.neighborhoods.windows import Windows
from ...engine.runtime import execution, stages
from ...exceptions import ConvergenceWarning, GeoweightedWarning
from ...messages import Message, Option
from ...spatial.weighting import Weighting
from ..method import ModelState
from .coefficient_model import CoefficientModel
from .data import OutputLevel, QueryPredictors
from .estimates import LinearPredictor, LocalEstimates
from .problem import RegressionProblem

# The limits are empirical. They bound the time spent on a fit that cycles or diverges.
_MAX_SEARCHES = 4
_MAX_ITERATIONS = 80
# Tolerances on the largest change in the linear predictor. A search needs only rough weights.
_SEARCH_TOLERANCE = 2e-2
_FIT_TOLERANCE = 1e-8
# Damps Newton steps, which overshoot far from the solution: a mean changes at most by e² = 7.4.
_MAX_STEP = 2.0


@dataclass(frozen=True, eq=False)
class LocalScoring:
    """An iterate of iteratively reweighted least squares.

    Attributes
    ----------
    problem : RegressionProblem
        The counts or yes/no outcomes, with the current estimate of any θ.
    working_model : CoefficientModel
        The model of the working problem at ``linear_predictor``.
    linear_predictor : array of shape (rows,)
    has_converged : bool
    """

    problem: RegressionProblem
    working_model: CoefficientModel
    linear_predictor: Array
    has_converged: bool = True

    @classmethod
    def from_global_fit(cls, problem: RegressionProblem, model: CoefficientModel) -> Self:
        """Return the first iterate, whose copy of ``model`` is still to be fitted."""
        linear = problem.global_fit.linear_predictor
        return cls(problem, model.with_problem(problem.build_working_problem(linear)), linear)

    def select_parameters(
        self,
        weighting: Weighting,
        requested_bandwidth: object,
        known_selection: BandwidthSelection | None,
    ) -> tuple[Self, BandwidthSelection]:
        """Select the bandwidths unless they are known, and run IRLS to convergence.

        Searches on the working response alternate with approximate fits, until the bandwidths
        repeat or `_MAX_SEARCHES` is reached. It always restarts from the global fit.
        """
        scoring = self.from_global_fit(self.problem, self.working_model)
        with execution.enter_stage(stages.FIRST_LOCAL_SCORING_SEARCH):
            model, selection = scoring.working_model.select_parameters(
                weighting, requested_bandwidth, known_selection
            )
        scoring = replace(scoring, working_model=model)
        visited: list[object] = []
        while not known_selection and len(visited) < _MAX_SEARCHES:
            candidate = (selection.bandwidths, selection.time_scale)
            if candidate in visited or not (selection.searches or selection.time_scale_trials):
                break
            visited.append(candidate)
            scoring = scoring.run_iterations(weighting, selection, _SEARCH_TOLERANCE)
            with execution.enter_stage(stages.LATER_LOCAL_SCORING_SEARCH):
                model, selection = scoring.working_model.select_parameters(
                    weighting, requested_bandwidth, None
                )
            scoring = replace(scoring, working_model=model)
        return scoring.run_iterations(weighting, selection, _FIT_TOLERANCE), selection

    def run_iterations(
        self, weighting: Weighting, selection: BandwidthSelection, tolerance: float
    ) -> Self:
        """Run IRLS at the bandwidths of ``selection``, and return the last iterate.

        It has converged when the largest change in the linear predictor, and the relative change
        due to θ, are below ``tolerance``. It stops after `_MAX_ITERATIONS` without raising.
        """
        windows = selection.build_windows(weighting)
        problem = self.problem
        model = self.working_model
        linear = self.linear_predictor
        for _ in range(_MAX_ITERATIONS):
            fit = model.compute_linear_predictor(windows)
            step = fit.values + model.data.spec.response_origin + problem.data.offset - linear
            updated = linear + np.clip(step, -_MAX_STEP, _MAX_STEP)
            previous_family = problem.family
            problem = problem.with_estimated_theta(LinearPredictor(updated, fit.leverage))
            theta_change = problem.family.compute_theta_distance(previous_family)
            has_converged = bool(max(np.nanmax(np.abs(step)), theta_change) < tolerance)
            linear = np.where(np.isnan(updated), linear, updated)
            model = model.with_problem(problem.build_working_problem(linear))
            model, _ = model.select_parameters(weighting, None, selection)
            if has_converged:
                break
        return type(self)(problem, model, linear, has_converged)

    def estimate_coefficients(
        self, windows: Windows, query: QueryPredictors, output_level: OutputLevel
    ) -> LocalEstimates:
        """Evaluate the working model, and add the offset and origin that its response lacks."""
        model = self.working_model
        working_query = replace(query, offset=np.zeros_like(query.offset))
        estimates = model.estimate_coefficients(windows, working_query, output_level)
        shift = query.offset + model.data.spec.response_origin
        return replace(estimates, linear_predictor=estimates.linear_predictor + shift)

    def export_state(self) -> ModelState:
        """Return the state of the working model, and what defines its working problem."""
        state = self.working_model.export_state()
        constants = {
            **state.constants,
            "scoring_converged": self.has_converged,
            "working_response_origin": self.working_model.data.spec.response_origin,
        }
        row_arrays = {**state.row_arrays, "scoring_linear_predictor": self.linear_predictor}
        return ModelState(constants, row_arrays)

    def restore_state(
        self, state: ModelState, weighting: Weighting, selection: BandwidthSelection
    ) -> Self:
        """Return the iterate that `export_state` described."""
        linear = state.row_arrays["scoring_linear_predictor"]
        origin = state.constants["working_response_origin"]
        model = self.working_model.with_problem(self.problem.build_working_problem(linear, origin))
        return replace(
            self,
            working_model=model.restore_state(state, weighting, selection),
            linear_predictor=linear,
            has_converged=state.constants["scoring_converged"],
        )

    def collect_warnings(self) -> list[GeoweightedWarning]:
        """Warn if the iterations stopped at their limit."""
        if self.has_converged:
            return []
        message = Message(
            t"The local scoring did not settle in {_MAX_ITERATIONS} iterations, so the results are "
            t"provisional. That happens where a window's response is all zeros or perfectly "
            t"separated: use a wider {Option('bandwidth')}."
        )
        return [ConvergenceWarning(message)]
