"""The imputed cells of a sample: in the model's units, for new rows, for resampling and saved."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...engine import Array
from ...engine.index.spatial_index import query_nearest_rows
from ...engine.runtime.memory import require_memory
from ...exceptions import ConvergenceWarning, GeoweightedWarning, format_count
from ...messages import Message, Option
from ...spatial.censoring import read_censored_columns
from ...spatial.locations import Places
from ...spatial.sample import Sample, is_imputable
from ...spatial.weighting import Weighting
from ..method import ModelState
from ..scaling import VariableScaler
from .conditional import CompletedValues, IncompleteValues, average_covariances
from .local_em import EMSolution, LocalEM
from .windows import build_imputation_weighting

_BYTES_PER_MATRIX_ENTRY = 48  # at the peak, about six float64 matrices for each row


@dataclass(frozen=True, eq=False)
class Imputation:
    """Local EM on a sample's preprocessed values, which under ``"clr"`` are the logarithms.

    Attributes
    ----------
    sample : Sample
    scaling : VariableScaler
        Only its preprocessing steps are used.
    center, scale : array (variables, 1)
        Those of the preprocessed cells that are present. ``problem`` and ``solution`` are
        standardised by them.
    problem : LocalEM
    solution : EMSolution
    """

    sample: Sample
    scaling: VariableScaler
    center: Array
    scale: Array
    problem: LocalEM
    solution: EMSolution

    @classmethod
    def from_sample(
        cls,
        sample: Sample,
        scaling: VariableScaler,
        weighting: Weighting,
        state: ModelState | None = None,
    ) -> Self:
        """Impute the sample's cells, or read them from a ``state`` that `export_state` returned."""
        assert sample.is_censored is not None
        require_memory(
            _BYTES_PER_MATRIX_ENTRY * len(sample.names) ** 2 * len(sample),
            f"Imputing {len(sample.names)} variables in {len(sample):,} rows",
            Message(t"Use fewer variables, or {Option('missing', 'drop')}."),
        )
        values = scaling.apply_steps(sample.values)
        weights = ~np.isnan(values) * sample.case_weights
        weights /= weights.sum(axis=1, keepdims=True)
        center = np.nansum(weights * values, axis=1, keepdims=True)
        scale = np.sqrt(np.nansum(weights * (values - center) ** 2, axis=1, keepdims=True))
        data = IncompleteValues((values - center) / scale, sample.is_censored)
        problem = LocalEM(data, sample.weights, build_imputation_weighting(weighting))
        solution = problem.run() if state is None else _read_solution(state)
        return cls(sample, scaling, center, scale, problem, solution)

    def export_state(self) -> ModelState:
        """Return the solution, under the keys that docs/files.md lists."""
        solution = self.solution
        return ModelState(
            {
                "imputation_iteration_count": solution.iteration_count,
                "imputation_last_change": solution.last_change,
            },
            {
                "imputed_values": solution.completed.values,
                "imputed_covariances": solution.completed.covariances,
                "previous_imputed_values": solution.previous.values,
                "previous_imputed_covariances": solution.previous.covariances,
            },
        )

    @cached_property
    def is_imputed(self) -> Array:
        """The mask (variables, rows) of the missing and the censored cells."""
        return ~self.problem.data.is_observed

    def compute_preprocessed_values(self) -> Array:
        """Return all values (variables, rows) after their preprocessing steps."""
        return self.solution.completed.values * self.scale + self.center

    def transform_covariances(self, matrix: Array) -> Array | None:
        """Return the packed conditional covariances of ``matrix`` times the preprocessed rows.

        The result is (pairs, rows), or None if no cell is imputed.
        """
        if not self.is_imputed.any():
            return None
        return self.solution.completed.transform_covariances(matrix * self.scale.T)

    def correct_stds(self, stds: Array, matrix: Array) -> Array:
        """Add the imputed cells' conditional variance to ``stds`` (variables, 1).

        Those are the standard deviations of ``matrix`` times `compute_preprocessed_values`.
        """
        matrix = matrix * self.scale.T
        covariance = average_covariances(self.solution.completed.covariances, self.sample.weights)
        return np.sqrt(stds**2 + (matrix @ covariance @ matrix.T).diagonal()[:, None])

    def compute_data_values(self) -> Array:
        """Return all values (variables, rows) in the data's units. Observed ones are unchanged."""
        values = self.scaling.invert_steps(self.compute_preprocessed_values())
        # fmin keeps a censored cell at or below its limit despite rounding, and ignores NaN.
        return np.where(self.is_imputed, np.fmin(values, self.sample.values), self.sample.values)

    def impute_places(self, places: Places) -> tuple[Array, Array]:
        """Impute new rows from the fitted rows around them.

        Returns
        -------
        values : array (variables, places)
            Preprocessed. A row with under half of the variables keeps its NaN.
        imputed_counts : array (places,)
            NaN for such a row.
        """
        columns = read_censored_columns(
            places.table, self.sample.names, self.sample.source.keep_codes
        )
        values, is_censored = map(places.to_query_order, columns)
        values = self.scaling.apply_steps(values)
        rows = np.flatnonzero(is_imputable(values))
        imputed_counts = np.full(values.shape[1], np.nan)
        if len(rows):
            standardized = (values[:, rows] - self.center) / self.scale
            data = IncompleteValues(standardized, is_censored[:, rows])
            means = self.problem.impute_rows(self.solution, data, places.query_points.select(rows))
            values[:, rows] = means * self.scale + self.center
            imputed_counts[rows] = (~data.is_observed).sum(axis=0)
        return values, imputed_counts

    def draw_preprocessed(self, rng: np.random.Generator) -> Array:
        """Return preprocessed values in which each imputed cell is a draw from its distribution."""
        return self.solution.completed.draw_values(rng) * self.scale + self.center

    @cached_property
    def _detection_limits(self) -> Array:
        """Each cell's standardised limit (variables, rows), or -inf if it has none.

        An observed cell takes that of the variable's nearest censored cell, unless it is lower.
        """
        values, is_censored = self.problem.data
        spatial_index = self.sample.spatial_index
        points = spatial_index.append_time_axis(
            spatial_index.query_points, self.problem.weighting.time_scale
        )
        limits = np.full(values.shape, -np.inf)
        for variable in np.flatnonzero(is_censored.any(axis=1)):
            column = values[variable]
            rows = np.flatnonzero(is_censored[variable])
            nearest_rows = rows[query_nearest_rows(points[:, rows], points, 1)[:, 0]]
            nearest_limits = np.where(is_censored[variable], column, column[nearest_rows])
            limits[variable] = np.where(column >= nearest_limits, nearest_limits, -np.inf)
        return limits

    @cached_property
    def reference_layer(self) -> Array:
        """Standardised complete values from which null layers are made: one seeded draw.

        Conditional means would give the null layers too little variance.
        """
        return self.solution.completed.draw_values(np.random.default_rng(0))

    def permute_rows(self, order: Array) -> Self:
        """Permute `reference_layer` and the weights, and impute the same locations again."""
        weights = None if self.sample.weights is None else self.sample.weights[order]
        return self.impute_layer(
            self.reference_layer[:, order], replace(self.sample, weights=weights)
        )

    def impute_layer(self, layer: Array, sample: Sample) -> Self:
        """Give a complete null layer the data's missing cells and detection limits, and impute it.

        ``layer`` is standardised, and ``sample`` supplies its weights.
        """
        values = np.where(np.isnan(self.sample.values), np.nan, layer)
        is_censored = values < self._detection_limits
        data = IncompleteValues(np.where(is_censored, self._detection_limits, values), is_censored)
        problem = replace(self.problem, data=data, weights=sample.weights)
        return replace(self, sample=sample, problem=problem, solution=problem.run())

    def describe_cells(self) -> str:
        """Return a phrase such as ``12 missing and 3 censored cells (1.5%), in 14 rows``."""
        data = self.problem.data
        counts = {"missing": np.isnan(data.values).sum(), "censored": data.is_censored.sum()}
        phrases = [f"{count:,} {kind}" for kind, count in counts.items() if count]
        if not phrases:
            return "no cells"
        noun = "cell" if self.is_imputed.sum() == 1 else "cells"
        rows = format_count(int(self.is_imputed.any(axis=0).sum()), "row")
        return f"{' and '.join(phrases)} {noun} ({self.is_imputed.mean():.1%}), in {rows}"

    def collect_warnings(self) -> list[GeoweightedWarning]:
        """Return a warning if the iterations reached their limit."""
        solution = self.solution
        if solution.has_converged:
            return []
        changes = np.abs(solution.completed.values - solution.previous.values).max(axis=1)
        name = self.sample.names[changes.argmax()]
        message = Message(
            t"{Option('missing', 'impute')} did not converge in {solution.iteration_count} "
            t"iterations: a value of {name!r} still changed by {solution.last_change:.2g} standard "
            t"deviations. Leave out a variable that is mostly missing, or reduce its skew with "
            t"{Option('preprocess')}."
        )
        return [ConvergenceWarning(message)]


def _read_solution(state: ModelState) -> EMSolution:
    arrays = state.row_arrays
    return EMSolution(
        CompletedValues(arrays["imputed_values"], arrays["imputed_covariances"]),
        CompletedValues(arrays["previous_imputed_values"], arrays["previous_imputed_covariances"]),
        state.constants["imputation_iteration_count"],
        state.constants["imputation_last_change"],
    )
