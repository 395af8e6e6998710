"""Mixed GWR: some terms are the same everywhere.

With S the hat matrix of the local terms, M = I - S and G = M X_g, the global coefficients are
γ = (GᵀG)⁻¹GᵀMy, and the local terms are fitted to y - X_g γ.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ...bandwidth.criteria import Criterion
from ...bandwidth.selection import BandwidthSelection, select_bandwidth
from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.solvers.least_squares import dot_columns
from ...exceptions import format_names
from ...messages import Message, Option
from ...results.fields import Field, LocalResults
from ...results.summary import NameList, Section
from ...spatial.weighting import Weighting
from ..method import ModelState
from .coefficient_model import CoefficientModel
from .data import OutputLevel, QueryPredictors, RegressionData
from .estimates import LinearPredictor, LocalEstimates
from .fields import declare_separation_field
from .fit_statistics import FitStatistics
from .global_terms import (
    GlobalTermProjection,
    MixedOperator,
    MixedResponseOperator,
    TermPartition,
    build_mixed_criterion,
)
from .local_fit import ResponseSmoother, fit_linear_predictor, fit_windows
from .response_operator import ResponseOperator, TermBasis, WindowResponseOperator

# A global term is aliased with the local ones if they leave less than this fraction of its
# variance. It matches the variance inflation of 1e10 at which a window's columns are aliased.
_MIN_RESIDUAL_VARIANCE = 1e-10
# The error names the terms with at least this loading on the aliased unit vector.
_MIN_ALIASED_LOADING = 0.1


@dataclass(frozen=True, eq=False)
class MixedGWRModel(CoefficientModel):
    """GWR with global terms.

    Attributes
    ----------
    is_global : tuple of bool
        By term.
    global_coefficients : array of shape (global terms,)
        γ, once fitted. A global intercept is less the response's origin.
    projection : GlobalTermProjection
        What `select_parameters` computed γ from. A loaded model lacks it.
    stored_operator : array of shape (global terms, rows)
        A loaded model's `global_operator`.
    """

    title = "Mixed geographically weighted regression"

    is_global: tuple[bool, ...]
    global_coefficients: Array | None = None
    projection: GlobalTermProjection | None = None
    stored_operator: Array | None = None

    @property
    def min_window_rows(self) -> int:
        return self.is_global.count(False)

    @property
    def global_term_names(self) -> list[str]:
        return [self.term_names[index] for index in np.flatnonzero(self.is_global)]

    @property
    def global_operator(self) -> Array:
        """The matrix (global terms, rows) that maps the response to γ."""
        operator = self.projection.operator if self.projection else self.stored_operator
        assert operator is not None, "select_parameters comes first"
        return operator

    @cached_property
    def _partition(self) -> TermPartition:
        return TermPartition(self.data, np.array(self.is_global))

    def declare_fields(self) -> dict[str, Field]:
        return declare_separation_field(is_exported=False)

    def _get_initial_coefficients(self) -> Array:
        """Return the global terms' coefficients γ in the ordinary regression of the whole layer.

        Solving for the change from these limits cancellation.
        """
        fit = self.problem.global_fit
        intercept = fit.level - fit.slopes @ self.data.spec.predictor_origin
        coefficients = self.data.spec.select_terms(np.append(intercept, fit.slopes))
        return coefficients[self._partition.is_global]

    def _subtract_global_terms(self, coefficients: Array) -> RegressionData:
        """Return the data of the local terms, whose response is y - X_g ``coefficients``."""
        response = self.data.response - coefficients @ self._partition.global_columns
        return replace(self._partition.local_data, response=response)

    def build_criterion(self) -> Criterion:
        response = self._subtract_global_terms(self._get_initial_coefficients()).response
        return build_mixed_criterion(self._partition, response, self.problem.options.criterion)

    def select_parameters(
        self,
        weighting: Weighting,
        requested_bandwidth: object,
        known_selection: BandwidthSelection | None,
    ) -> tuple[Self, BandwidthSelection]:
        """Choose the bandwidth unless it is known, and estimate γ."""
        selection = known_selection or select_bandwidth(
            weighting, self.build_criterion, requested_bandwidth
        )
        windows = selection.build_windows(weighting)
        initial = self._get_initial_coefficients()
        data = self._subtract_global_terms(initial)
        columns = np.vstack([self._partition.global_columns, data.response])
        smoothed = ResponseSmoother(data, columns).fit_windows(windows, data.predictors)["linear"]
        residualized, (residuals,) = np.split(np.nan_to_num(columns - smoothed), [len(initial)])
        pseudoinverse = self._invert_residualized_columns(residualized)
        projection = GlobalTermProjection(
            windows, self._partition.local_data, residualized, pseudoinverse
        )
        coefficients = initial + pseudoinverse @ residuals
        return replace(self, global_coefficients=coefficients, projection=projection), selection

    def _invert_residualized_columns(self, residualized: Array) -> Array:
        """Return (GᵀG)⁻¹Gᵀ under the case weights, or raise ValueError if G is rank deficient."""
        columns = self._partition.global_columns
        weights = self.data.case_weights
        variances = np.where(np.ptp(columns, axis=1) > 0, columns.var(axis=1), 1)
        norms = np.sqrt(variances * weights.sum())[:, None]
        scaled = residualized / norms
        eigenvalues, eigenvectors = np.linalg.eigh(scaled * weights @ scaled.T)
        if eigenvalues[0] < _MIN_RESIDUAL_VARIANCE:
            is_aliased = np.abs(eigenvectors[:, 0]) > _MIN_ALIASED_LOADING
            names = format_names(np.array(self.global_term_names)[is_aliased])
            raise ValueError(
                Message(
                    t"The global terms {names} are aliased with the local ones, which explain them "
                    t"fully in every window. Use a wider {Option('bandwidth')}, or remove them."
                )
            )
        return eigenvectors / eigenvalues @ eigenvectors.T @ (scaled * weights) / norms

    def compute_linear_predictor(self, windows: Windows) -> LinearPredictor:
        assert self.global_coefficients is not None, "select_parameters comes first"
        fit = fit_linear_predictor(self._subtract_global_terms(self.global_coefficients), windows)
        global_part = self.global_coefficients @ self._partition.global_columns
        return LinearPredictor(fit.values + global_part, fit.leverage)

    def estimate_coefficients(
        self, windows: Windows, query: QueryPredictors, output_level: OutputLevel
    ) -> LocalEstimates:
        assert self.global_coefficients is not None, "select_parameters comes first"
        partition = self._partition
        local_query = replace(query, predictors=partition.select_local(query.predictors))
        global_columns = partition.select_global(query.predictors)
        data = self._subtract_global_terms(self.global_coefficients)
        local = fit_windows(data, windows, local_query, output_level)
        has_fit = ~np.isnan(local.coefficients).all(axis=0)

        reported = self.global_coefficients.copy()
        if self.is_global[0]:
            reported[0] += self.data.spec.response_origin
        operator = None
        if local.operator is not None:
            operator = MixedOperator(
                partition,
                windows,
                local.operator,
                self.global_operator,
                local_query.predictors,
                global_columns,
                has_fit,
            )
        leverage = local.leverage
        if leverage is not None:
            assert self.projection is not None
            leverage = leverage + dot_columns(self.projection.residualized, self.global_operator)
        collinearity = local.collinearity
        if collinearity is not None:
            vif = np.full(query.predictors.shape, np.nan)
            vif[partition.is_local_slope] = collinearity.vif
            collinearity = collinearity._replace(vif=vif)
        return replace(
            local,
            coefficients=partition.merge_terms(local.coefficients, reported, has_fit),
            linear_predictor=local.linear_predictor + self.global_coefficients @ global_columns,
            operator=operator,
            leverage=leverage,
            collinearity=collinearity,
        )

    def build_term_basis(self) -> TermBasis:
        return TermBasis.from_data(self.data, self._partition.has_local_intercept)

    def build_response_operator(
        self, windows: Windows, anchor_rows: Array, weights: Array
    ) -> ResponseOperator:
        basis = self.build_term_basis()
        design = basis.build_design(self.data.predictors)
        is_global = self._partition.is_global
        scales = self.data.spec.select_terms(np.append(1, basis.scales))
        return MixedResponseOperator(
            WindowResponseOperator(windows, anchor_rows, design[~is_global], weights),
            is_global,
            design[is_global],
            self.global_operator * scales[is_global, None],
        )

    def find_held_terms(self, weighting: Weighting, requested_bandwidth: object) -> Array:
        return super().find_held_terms(weighting, requested_bandwidth) | self.is_global

    def export_state(self) -> ModelState:
        assert self.global_coefficients is not None, "select_parameters comes first"
        return ModelState(
            {"global_term_coefficients": self.global_coefficients.tolist()},
            {"global_term_operator": self.global_operator},
        )

    def restore_state(
        self, state: ModelState, weighting: Weighting, selection: BandwidthSelection
    ) -> Self:
        return replace(
            self,
            global_coefficients=np.array(state.constants["global_term_coefficients"]),
            stored_operator=state.row_arrays["global_term_operator"],
        )

    def is_global_term(self, term: str, selection: BandwidthSelection) -> bool:
        return term in self.global_term_names or super().is_global_term(term, selection)

    def count_effective_tests(
        self, results: Results | LocalResults, statistics: FitStatistics
    ) -> Array:
        """Return 1 for a global term. Local terms share the other effective parameters equally."""
        local_parameters = statistics.effective_parameters - sum(self.is_global)
        return np.where(self.is_global, 1, local_parameters / self.is_global.count(False))

    def describe_settings(self) -> dict[str, object]:
        return {"Global terms": NameList(self.global_term_names)}

    def build_summary_tables(
        self, results: LocalResults, significance_levels: Array
    ) -> dict[str, Section]:
        columns = {
            label: np.nanmedian(results[name][list(self.is_global)], axis=1)
            for label, name in (("coefficient", "coef"), ("(se)", "se"), ("p", "p"))
        }
        return {"Global terms": pd.DataFrame(columns, self.global_term_names)}
