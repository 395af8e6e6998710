"""GWR: one weighted fit at each location, with one bandwidth for all terms."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Self

import numpy as np

from ...bandwidth.criteria import Criterion
from ...bandwidth.optimizer import score_candidates
from ...bandwidth.scoring import MAX_FULL_SCAN_ROWS
from ...bandwidth.selection import BandwidthSelection, select_bandwidth
from ...engine import Array
from ...engine.neighborhoods.windows import Windows
from ...exceptions import (
    ConvergenceWarning,
    GeoweightedWarning,
    UnidentifiedWarning,
    format_count,
    format_names,
)
from ...messages import Message, Option
from ...results.fields import Field, LocalResults
from ...spatial.weighting import KernelWeighting, Weighting
from .coefficient_model import CoefficientModel
from .data import OutputLevel, QueryPredictors
from .estimates import LinearPredictor, LocalEstimates
from .families import NegativeBinomial
from .fields import declare_separation_field
from .local_fit import build_gwr_criterion, fit_linear_predictor, fit_windows
from .response_operator import ResponseOperator, WindowResponseOperator

# Both tolerances are empirical, and trade further searches against a slightly different bandwidth.
_DISPERSION_TOLERANCE = 0.002  # relative change in the dispersion
_THETA_TOLERANCE = 0.02  # relative change in a typical count's variance
_MAX_THETA_ITERATIONS = 12  # ends a cycle between two bandwidths


class GWRModel(CoefficientModel):
    """Local least squares, or local likelihood for counts and yes/no outcomes."""

    title = "Geographically weighted regression"
    fits_likelihood = True

    @property
    def min_window_rows(self) -> int:
        return len(self.term_names)

    def declare_fields(self) -> dict[str, Field]:
        return declare_separation_field(is_exported=not self.problem.family.is_linear)

    def build_criterion(self) -> Criterion:
        dispersion = self.problem.global_fit_statistics.sigma2
        return build_gwr_criterion(self.data, self.problem.options.criterion, dispersion)

    def select_parameters(
        self,
        weighting: Weighting,
        requested_bandwidth: object,
        known_selection: BandwidthSelection | None,
    ) -> tuple[Self, BandwidthSelection]:
        """Choose the bandwidth, jointly with θ or with the dispersion that AICc depends on."""
        family = self.problem.family
        options = self.problem.options
        if isinstance(family, NegativeBinomial):
            if known_selection and known_selection.theta:
                problem = self.problem.with_family(NegativeBinomial(known_selection.theta))
                return self.with_problem(problem), known_selection
            return self._select_with_theta(weighting, requested_bandwidth)
        if known_selection:
            return self, known_selection
        if options.criterion == "aicc" and options.dispersion is None and not family.is_linear:
            return self, self._select_with_dispersion(weighting, requested_bandwidth)
        return self, select_bandwidth(weighting, self.build_criterion, requested_bandwidth)

    def _select_with_dispersion(
        self, weighting: Weighting, requested_bandwidth: object
    ) -> BandwidthSelection:
        """Alternate between a quasi-AICc search and estimating the dispersion at its result.

        It starts from the global fit's dispersion, and stops when the dispersion converges or a
        bandwidth repeats. Within a search all candidates share one dispersion, so that their scores
        are comparable.
        """
        dispersion = self.problem.global_fit_statistics.sigma2
        row_term_cache: dict[Hashable, Array] = {}
        visited = set()
        while True:
            criterion = build_gwr_criterion(self.data, "aicc", dispersion)
            criterion = replace(criterion, cache=row_term_cache)
            selection = select_bandwidth(
                weighting,
                lambda criterion=criterion: criterion,  # type: ignore[misc]
                requested_bandwidth,
            )
            candidate = (selection.min_bandwidth, selection.time_scale)
            if candidate in visited or not (selection.search or selection.time_scale_trials):
                return selection
            visited.add(candidate)
            previous_dispersion = dispersion
            dispersion = self._estimate_dispersion(weighting, criterion, selection)
            if abs(dispersion / previous_dispersion - 1) < _DISPERSION_TOLERANCE:
                return selection

    def _estimate_dispersion(
        self, weighting: Weighting, criterion: Criterion, selection: BandwidthSelection
    ) -> float:
        """Return the Pearson dispersion at the selected bandwidth, from the search's sums."""
        assert isinstance(weighting, KernelWeighting)
        search = selection.search or score_candidates(
            weighting.with_time_scale(selection.time_scale),
            criterion,
            [selection.min_bandwidth or 0],
        )
        _, trace, pearson = search.term_sums
        row_count = np.count_nonzero(self.data.case_weights) - search.excluded_row_count
        return self.problem.family.estimate_dispersion(pearson, row_count - trace)

    def _select_with_theta(
        self, weighting: Weighting, requested_bandwidth: object
    ) -> tuple[Self, BandwidthSelection]:
        """Alternate between estimating θ and searching the bandwidth, until θ converges.

        Each search has the previous selection as its warm start. Returns the model at the last θ,
        and the selection, which records that θ.
        """
        model = self
        selection = select_bandwidth(weighting, self.build_criterion, requested_bandwidth)
        search_family = self.problem.family
        for _ in range(_MAX_THETA_ITERATIONS):
            windows = selection.build_windows(weighting)
            if len(self.data) > MAX_FULL_SCAN_ROWS:
                windows = windows.approximation
            previous_family = model.problem.family
            fit = model.compute_linear_predictor(windows)
            model = model.with_problem(model.problem.with_estimated_theta(fit))
            family = model.problem.family
            if selection.search and family.compute_theta_distance(search_family) > _THETA_TOLERANCE:
                selection = select_bandwidth(
                    weighting, model.build_criterion, requested_bandwidth, selection
                )
                search_family = family
            elif family.compute_theta_distance(previous_family) < _THETA_TOLERANCE:
                break
        return model, replace(selection, theta=1 / family.link.quadratic_variance)

    def estimate_coefficients(
        self, windows: Windows, query: QueryPredictors, output_level: OutputLevel
    ) -> LocalEstimates:
        return fit_windows(self.data, windows, query, output_level)

    def compute_linear_predictor(self, windows: Windows) -> LinearPredictor:
        return fit_linear_predictor(self.data, windows)

    def build_response_operator(
        self, windows: Windows, anchor_rows: Array, weights: Array
    ) -> ResponseOperator:
        design = self.build_term_basis().build_design(self.data.predictors)
        return WindowResponseOperator(windows, anchor_rows, design, weights)

    def collect_warnings(self, results: LocalResults) -> list[GeoweightedWarning]:
        """Warn about the windows whose likelihood could not be maximised."""
        if self.problem.family.is_linear:
            return []
        warnings: list[GeoweightedWarning] = []
        if results["separated"].any():
            message = Message(
                t"Results are missing at {_format_locations(results, 'separated')} whose window is "
                t"all zeros or perfectly separated, so that the likelihood has no maximum. The "
                t"column 'separated' marks them. Use a wider {Option('bandwidth')}."
            )
            warnings.append(UnidentifiedWarning(message))
        if results["is_unconverged"].any():
            message = Message(
                t"Results are missing at {_format_locations(results, 'is_unconverged')} whose "
                t"window has a fit that did not converge. Use a wider {Option('bandwidth')}, or "
                t"transform the predictors that have extreme values."
            )
            warnings.append(ConvergenceWarning(message))
        return warnings


def _format_locations(results: LocalResults, mask_name: str) -> str:
    """Return the number and the first labels of the rows where a boolean result is true."""
    labels = results.places.table.index[results.get_in_table_order(mask_name)]
    return f"{format_count(len(labels), 'location')} ({format_names(labels)})"
