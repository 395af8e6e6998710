"""The interface that GWR, mixed GWR and MGWR implement."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ...bandwidth.criteria import Criterion
from ...bandwidth.selection import BandwidthSelection, parse_bandwidth
from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.runtime import stages
from ...exceptions import GeoweightedWarning
from ...results.fields import Field, LocalResults
from ...results.summary import Section
from ...spatial.weighting import KernelWeighting, Weighting
from ..method import ModelState
from .data import OutputLevel, QueryPredictors, RegressionData
from .estimates import LinearPredictor, LocalEstimates
from .fit_statistics import FitStatistics
from .problem import RegressionProblem
from .response_operator import ResponseOperator, TermBasis


@dataclass(frozen=True, eq=False)
class CoefficientModel(ABC):
    """Estimates the local coefficients of a problem. `SpatialRegression` adds the inference.

    Attributes
    ----------
    fits_likelihood : bool
        Whether the model fits every family itself. One that only solves least squares gets the
        other families from `LocalScoring`, and ``problem`` is then the working problem.
    """

    title: ClassVar[str]
    progress_profile: ClassVar[stages.FitProfile] = stages.REGRESSION_PROFILE
    fits_likelihood: ClassVar[bool] = False

    problem: RegressionProblem

    @property
    def data(self) -> RegressionData:
        return self.problem.data

    @property
    def term_names(self) -> list[str]:
        return self.problem.terms.names

    @property
    @abstractmethod
    def min_window_rows(self) -> int:
        """The fewest rows that a window must hold."""

    @property
    def intercept_point(self) -> Array | None:
        """The predictor values (slopes,) at which the reported intercept is the fitted value.

        They have ``predictor_origin`` subtracted. None means predictors of zero in the data's
        units.
        """
        return None

    def with_problem(self, problem: RegressionProblem) -> Self:
        """Return this model for other data. Call `select_parameters` next, to fit it."""
        return replace(self, problem=problem)

    @abstractmethod
    def declare_fields(self) -> dict[str, Field]:
        """Return the result fields that this model adds to those of every regression."""

    @abstractmethod
    def build_criterion(self) -> Criterion:
        """Return what a search for a single bandwidth minimises."""

    @abstractmethod
    def select_parameters(
        self,
        weighting: Weighting,
        requested_bandwidth: object,
        known_selection: BandwidthSelection | None,
    ) -> tuple[Self, BandwidthSelection]:
        """Choose the bandwidths unless they are known, and fit what all the windows share."""

    @abstractmethod
    def estimate_coefficients(
        self, windows: Windows, query: QueryPredictors, output_level: OutputLevel
    ) -> LocalEstimates:
        """Evaluate the model at the query points of ``windows``, at ``COEFFICIENTS`` or above."""

    @abstractmethod
    def compute_linear_predictor(self, windows: Windows) -> LinearPredictor:
        """Return the fitted rows' linear predictor, with an approximate leverage."""

    def build_term_basis(self) -> TermBasis:
        """Return the columns in which `build_response_operator` gives the coefficients."""
        return TermBasis.from_data(self.data, self.data.spec.has_intercept)

    @abstractmethod
    def build_response_operator(
        self, windows: Windows, anchor_rows: Array, weights: Array
    ) -> ResponseOperator:
        """Return the fit at ``anchor_rows`` as a linear map, under the working ``weights``."""

    def find_held_terms(self, weighting: Weighting, requested_bandwidth: object) -> Array:
        """Return a mask (terms,) of the terms that are global by the user's choice."""
        is_held = (
            isinstance(weighting, KernelWeighting)
            and parse_bandwidth(weighting, requested_bandwidth) == np.inf
        )
        return np.full(len(self.term_names), is_held)

    def export_state(self) -> ModelState:
        """Return what `select_parameters` estimated."""
        return ModelState()

    def restore_state(
        self, state: ModelState, weighting: Weighting, selection: BandwidthSelection
    ) -> Self:
        """Return this model as `select_parameters` left it, without a pass over the windows."""
        return self

    def is_global_term(self, term: str, selection: BandwidthSelection) -> bool:
        """Return True if ``term`` is in ``global_terms``, or has an infinite bandwidth."""
        return selection.bandwidths.get(term, selection.min_bandwidth) == np.inf

    def count_effective_tests(
        self, results: Results | LocalResults, statistics: FitStatistics
    ) -> Array:
        """Return each term's effective number of tests (terms,), from the fitted rows' results."""
        term_count = len(self.term_names)
        return np.full(term_count, statistics.effective_parameters / term_count)

    def find_sparse_windows(self, results: Results) -> Array | None:
        """Return the indices of the windows with too few rows.

        None makes the caller find them with `Method.find_sparse_windows`.
        """
        return None

    def has_converged(self, results: LocalResults) -> bool:
        """Return False if an iteration over the whole layer stopped at its limit."""
        return True

    def collect_warnings(self, results: LocalResults) -> list[GeoweightedWarning]:
        """Return this model's warnings about ``results``, at the fitted rows or elsewhere."""
        return []

    def describe_settings(self) -> dict[str, object]:
        """Return this model's rows of the summary's settings, by label."""
        return {}

    def build_summary_tables(
        self, results: LocalResults, significance_levels: Array
    ) -> dict[str, Section]:
        """Return this model's summary tables by title. ``significance_levels`` is (terms,)."""
        return {}

    def build_notes(self) -> list[str]:
        """Return this model's sentences for the end of the summary."""
        return []
