"""`LocalPCA`, the `Method` behind GWPCA: the global PCA, and the PCA of each window."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from ...bandwidth.criteria import Criterion
from ...bandwidth.selection import BandwidthSelection
from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.solvers.eigen import compute_batched_eigh
from ...engine.solvers.signs import align_signs, match_signs
from ...exceptions import GeoweightedWarning, format_count, format_names
from ...inference.stationarity import NullHypothesis, StationarityStatistic, TestedResult
from ...inference.surrogates import SurrogateSimulator
from ...messages import Message, Option
from ...params.estimators import ComponentRule, Seed
from ...results.fields import Field, LocalResults
from ...results.summary import Section
from ...spatial.locations import Places
from ...spatial.sample import Sample
from ...spatial.validation import check_not_constant
from ...spatial.weighting import Weighting
from ..imputation.imputation import Imputation
from ..method import ModelState
from ..scaling import VariableScaler, compute_center_and_scale
from ..stationarity import SupportsStationarityTest
from .adequacy import SamplingAdequacy
from .criterion import ImputedCells, build_pca_criterion
from .decomposition import (
    LocalCovariance,
    PCASolver,
    find_leading_variable,
)
from .fields import declare_imputation_fields, declare_pca_fields, declare_rotation_fields
from .leading_variable import correct_z_scores, estimate_variance_ratios
from .retention import (
    apply_retention_rule,
    count_effective_sites,
    count_retained_components,
    describe_rule,
    simulate_null_eigenvalues,
)
from .rotation import (
    rotate_varimax,
    scale_eigenvectors,
)
from .stationarity import build_pca_scan, compute_pca_statistic
from .summary import (
    PCADiagnostics,
    build_pca_tables,
    estimate_null_percent,
)
from .window_fields import compute_score_fields, solve_components


@dataclass(frozen=True, eq=False)
class LocalPCA(SupportsStationarityTest):
    """Principal component analysis in each window, with signs that follow the global PCA.

    Attributes
    ----------
    scaling : VariableScaler
    values : array (variables, rows)
        The sample's values after ``scaling``, and after any imputation.
    robust_scales : array (variables, 1) or None
        The robust standard deviations of ``values``. None unless the fit is robust.
    global_eigenvalues : array (variables,)
    global_eigenvectors : array (variables, variables)
        One row for each global component, retained or not. 0 for one that has no variance.
    component_count : int
        The number of retained components.
    null_eigenvalues : array (variables,) or None
        The thresholds of parallel analysis. None unless that selected ``component_count``.
    component_rule : int, float, "auto" or "kaiser"
        What ``n_components`` asked for.
    rotation_target : array (components, variables) or None
        The global varimax loadings. None unless the components are rotated.
    imputation : Imputation or None
        None unless the option ``missing`` is ``"impute"``.
    imputed_covariances : array (pairs, rows) or None
        The packed conditional covariances of ``values``. None if no cell is imputed.
    """

    title = "Geographically weighted PCA"

    scaling: VariableScaler
    values: Array
    robust_scales: Array | None
    global_eigenvalues: Array
    global_eigenvectors: Array
    component_count: int
    null_eigenvalues: Array | None
    component_rule: ComponentRule
    rotation_target: Array | None = None
    imputation: Imputation | None = None
    imputed_covariances: Array | None = None

    @classmethod
    def from_sample(
        cls,
        sample: Sample,
        scaling: VariableScaler,
        component_rule: ComponentRule,
        robust: bool,
        imputation: Imputation | None = None,
    ) -> Self:
        """Fit the centre and scale of ``scaling``, run the global PCA, and count the components."""
        if imputation is None:
            values = scaling.transform(sample.values)
        else:
            values = scaling.scale_preprocessed(imputation.compute_preprocessed_values())
        variable_count = len(values)
        if isinstance(component_rule, Integral) and int(component_rule) > variable_count:
            raise ValueError(
                Message(
                    t"{Option('n_components', component_rule)} is more than the "
                    t"{variable_count} variables."
                )
            )
        check_not_constant(values, sample.names)
        center, stds = compute_center_and_scale(values, sample.weights, robust)
        if imputation is not None:
            stds = imputation.correct_stds(stds, scaling.linear_map)
        scale = scaling.compute_scale(stds)
        covariances = None
        if imputation is not None:
            covariances = imputation.transform_covariances(scaling.linear_map / scale)
        values -= center
        values /= scale
        robust_scales = stds / scale if robust else None
        mean, covariance = LocalCovariance(
            values, sample.weights, robust_scales, imputed_covariances=covariances
        ).compute_global_moments()
        values -= mean  # a robust multivariate centre differs from the univariate ones
        scaling = replace(scaling, center=center + mean * scale, scale=scale)

        eigenvalues, eigenvectors = compute_batched_eigh(covariance, variable_count)
        null_eigenvalues = None
        if component_rule == "auto":
            variances = covariance[..., 0].diagonal()
            null_eigenvalues = simulate_null_eigenvalues(sample, scaling, variances)
            component_count = max(count_retained_components(eigenvalues[:, 0], null_eigenvalues), 1)
        elif isinstance(component_rule, Integral):
            component_count = int(component_rule)
        else:
            component_count = apply_retention_rule(eigenvalues[:, 0], component_rule)
        return cls(
            sample=sample,
            scaling=scaling,
            values=values,
            robust_scales=robust_scales,
            global_eigenvalues=eigenvalues[:, 0],
            global_eigenvectors=np.nan_to_num(eigenvectors[..., 0]),
            component_count=component_count,
            null_eigenvalues=null_eigenvalues,
            component_rule=component_rule,
            imputation=imputation,
            imputed_covariances=covariances,
        )

    @classmethod
    def from_state(
        cls,
        sample: Sample,
        scaling: VariableScaler,
        component_rule: ComponentRule,
        state: ModelState,
    ) -> Self:
        """Rebuild the method from the global PCA that `export_state` returned.

        Imputed cells are NaN, or at their limits, until `restore_state` has read the row arrays.
        """
        arrays: dict[str, Any] = {
            name: None if value is None else np.array(value)
            for name, value in state.constants.items()
        }
        scaling = replace(scaling, center=arrays["center"], scale=arrays["scale"])
        return cls(
            sample=sample,
            scaling=scaling,
            values=scaling.transform(sample.values),
            robust_scales=arrays["robust_scales"],
            global_eigenvalues=arrays["global_eigenvalues"],
            global_eigenvectors=arrays["global_components"],
            component_count=int(arrays["component_count"]),
            null_eigenvalues=arrays["parallel_analysis_eigenvalues"],
            component_rule=component_rule,
            rotation_target=arrays["global_rotated_loadings"],
        )

    def export_state(self) -> ModelState:
        constants = {
            "center": self.scaling.center,
            "scale": self.scaling.scale,
            "robust_scales": self.robust_scales,
            "global_eigenvalues": self.global_eigenvalues,
            "global_components": self.global_eigenvectors,
            "component_count": self.component_count,
            "parallel_analysis_eigenvalues": self.null_eigenvalues,
            "global_rotated_loadings": self.rotation_target,
        }
        lists = {name: np.asarray(value).tolist() for name, value in constants.items()}
        imputed = self.imputation.export_state() if self.imputation else ModelState()
        return ModelState({**lists, **imputed.constants}, imputed.row_arrays)

    def restore_state(
        self,
        state: ModelState,
        weighting: Weighting,
        requested_bandwidth: object,
        selection: BandwidthSelection,
    ) -> Self:
        if self.sample.missing != "impute":
            return self
        return self._apply_imputation(
            Imputation.from_sample(self.sample, self.scaling, weighting, state)
        )

    def _apply_imputation(self, imputation: Imputation) -> Self:
        """Return a copy with the rows of ``imputation``, under the fitted centre and scale."""
        return replace(
            self,
            sample=imputation.sample,
            values=self.scaling.scale_preprocessed(imputation.compute_preprocessed_values()),
            imputation=imputation,
            imputed_covariances=imputation.transform_covariances(self.scaling.linear_map),
        )

    @property
    def data_values(self) -> Array:
        """The sample's values (variables, rows) in their own units, after any imputation."""
        imputation = self.active_imputation
        return self.sample.values if imputation is None else imputation.compute_data_values()

    @property
    def active_imputation(self) -> Imputation | None:
        """``imputation``, or None if all the sample's cells are observed."""
        return None if self.imputed_covariances is None else self.imputation

    def orient_components(self, orient: Mapping[str, Hashable]) -> Self:
        """Return a copy in which one variable of each component has a positive global loading.

        ``orient`` maps component names to that variable. The default is the leading variable.
        """
        eigenvectors = self.global_eigenvectors
        variable_indices = find_leading_variable(eigenvectors[..., None])[:, 0]
        for component, variable in orient.items():
            component_index = _find_oriented_name(component, self.retained_names)
            variable_indices[component_index] = _find_oriented_name(variable, self.sample.names)
        loadings = eigenvectors[np.arange(len(eigenvectors)), variable_indices]
        signs = np.where(loadings < 0, -1, 1)
        return replace(self, global_eigenvectors=eigenvectors * signs[:, None])

    def add_rotation(self) -> Self:
        """Return a copy that also rotates its components, toward the global varimax loadings."""
        loadings = scale_eigenvectors(self.global_eigenvalues, self.global_loadings)
        return replace(self, rotation_target=rotate_varimax(loadings))

    @property
    def adequacy(self) -> SamplingAdequacy | None:
        """The global KMO and Bartlett's test, or None if they are not defined."""
        return SamplingAdequacy.from_eigenpairs(
            self.global_eigenvalues, self.global_eigenvectors, count_effective_sites(self.sample)
        )

    @property
    def rotated_names(self) -> list[str]:
        """The names of the rotated components, or none without a rotation."""
        count = 0 if self.rotation_target is None else self.component_count
        return [f"rc{number}" for number in range(1, count + 1)]

    @property
    def global_loadings(self) -> Array:
        """The retained global components (components, variables). NaN for one without variance."""
        has_variance = self.global_eigenvalues[: self.component_count, None] > 0
        return np.where(has_variance, self.global_eigenvectors[: self.component_count], np.nan)

    @property
    def needed(self) -> int:
        return self.component_count + 1

    @property
    def component_names(self) -> list[str]:
        """The names of all components, retained or not."""
        return [f"pc{number}" for number in range(1, len(self.values) + 1)]

    @property
    def retained_names(self) -> list[str]:
        """The names of the retained components."""
        return self.component_names[: self.component_count]

    @property
    def local_covariance(self) -> LocalCovariance:
        """The source of each window's moments."""
        return LocalCovariance(
            self.values,
            self.sample.weights,
            self.robust_scales,
            imputed_covariances=self.imputed_covariances,
        )

    @property
    def solver(self) -> PCASolver:
        """The eigendecomposition of those moments."""
        return PCASolver(self.component_count, self.scaling.standardize == "local")

    def fields(self) -> dict[str, Field]:
        fields = declare_pca_fields(self.component_names, self.retained_names, self.sample.names)
        if self.sample.missing == "impute":
            fields |= declare_imputation_fields()
        if self.rotation_target is None:
            return fields
        return fields | declare_rotation_fields(self.rotated_names, self.sample.names)

    def decompose_windows(self, covariance: LocalCovariance, windows: Windows) -> Results:
        """Compute the fields that depend only on each window. The signs are arbitrary."""
        solve = partial(solve_components, self.solver, self.global_loadings, self.rotation_target)
        return covariance.solve_windows(windows, solve)

    def solve(self, windows: Windows, places: Places, fitted: LocalResults | None) -> Results:
        """Decompose each window, align the signs, and score the places that have values."""
        results = self.decompose_windows(self.local_covariance, windows)
        results["eig"] = results["eigenvalues"][: self.component_count]
        if fitted is None:
            reference = np.nan_to_num(self.global_loadings)
            align_signs(windows.spatial_index, windows.time_scale, results["load"], reference)
            ratios = estimate_variance_ratios(self.local_covariance, self.solver, windows)
            results["lead_variance_ratio"] = ratios
            values, imputed_counts = self._get_sample_rows()
        else:
            nearest_loadings, ratios = self._find_nearest_fits(windows, fitted)
            results["load"] = match_signs(results["load"], nearest_loadings)
            values, imputed_counts = self._read_new_rows(places)
        results["lead_z"] = correct_z_scores(results["lead_z"], ratios)
        if imputed_counts is not None:
            results["n_imputed"] = imputed_counts
        if values is None:
            return results
        return results | compute_score_fields(values, self.global_loadings, results)

    def _get_sample_rows(self) -> tuple[Array | None, Array | None]:
        """Return the scaled values, and with imputation each row's count of imputed cells."""
        if self.imputation is None:
            return self.values, None
        return self.values, self.imputation.is_imputed.sum(axis=0, dtype=float)

    def _read_new_rows(self, places: Places) -> tuple[Array | None, Array | None]:
        """Return the same for ``places``. Both are None if those lack the variables."""
        if self.imputation is not None and all(name in places.table for name in self.sample.names):
            preprocessed, imputed_counts = self.imputation.impute_places(places)
            return self.scaling.scale_preprocessed(preprocessed), imputed_counts
        values = self.sample.values_at(places)
        return None if values is None else self.scaling.transform(values), None

    def _find_nearest_fits(self, windows: Windows, fitted: LocalResults) -> tuple[Array, Array]:
        """Return the loadings and variance ratios of each window's nearest fitted place.

        The global loadings stand in for any that it lacks.
        """
        global_loadings = self.global_loadings[..., None]
        has_fit = ~np.isnan(fitted["n_eff"])
        if not has_fit.any():
            return global_loadings, np.ones(1)
        nearest_rows = self.sample.spatial_index.find_nearest_rows(
            windows.query_points, has_fit, windows.time_scale
        )
        loadings = fitted["load"][..., nearest_rows]
        ratios = fitted["lead_variance_ratio"][:, nearest_rows]
        return np.where(np.isnan(loadings), global_loadings, loadings), ratios

    def criterion(self) -> Criterion:
        imputed_cells = None
        if imputation := self.active_imputation:
            part_direction = self.scaling.is_compositional / np.ravel(self.scaling.scale)
            imputed_cells = ImputedCells(imputation.is_imputed, part_direction)
        return build_pca_criterion(
            self.local_covariance,
            self.solver,
            self.global_eigenvalues,
            self.global_loadings,
            self.needed,
            imputed_cells,
        )

    def list_test_rows(self, null: NullHypothesis) -> list[str]:
        names = [*self.retained_names, *(f"{name} loadings" for name in self.retained_names)]
        return [*names, "covariance"] if null == "spatial" else names

    def compute_test_statistic(self, windows: Windows) -> StationarityStatistic:
        return compute_pca_statistic(self.local_covariance, self.solver, windows)

    def permute_rows(self, order: Array) -> Self:
        if imputation := self.active_imputation:
            return self._apply_imputation(imputation.permute_rows(order))
        values = np.take(self.values, order, axis=1)
        return replace(self, sample=self.sample.permute_rows(order), values=values)

    def build_null_simulator(self) -> Callable[[np.random.Generator], LocalPCA]:
        """Return a source of stationary layers with the autocorrelation of the data."""
        imputation = self.active_imputation
        values = self.values if imputation is None else imputation.reference_layer
        simulator = SurrogateSimulator.from_values(self.sample.spatial_index, values)

        def simulate_layer(rng: np.random.Generator) -> LocalPCA:
            null_values = simulator.simulate_values(rng)
            if imputation is None:
                return replace(self, values=null_values)
            return self._apply_imputation(imputation.impute_layer(null_values, self.sample))

        return simulate_layer

    def run_spatial_test(self, draw_count: int, random_state: Seed) -> list[TestedResult]:
        simulate_layer = self.build_null_simulator()
        scan = build_pca_scan(
            self.sample, self.global_eigenvalues, self.global_eigenvectors, self.solver
        )
        return scan.run_test(
            self.values, lambda rng: simulate_layer(rng).values, draw_count, random_state
        )

    def reweight_covariance(self, weights: Array, rng: np.random.Generator) -> LocalCovariance:
        """Return the local covariance under bootstrap ``weights`` (rows,).

        Unless the fit is robust, the global standardisation is repeated with those weights. Any
        imputed cells are drawn with ``rng`` from their conditional distributions.
        """
        values = self.values
        if imputation := self.active_imputation:
            values = self.scaling.scale_preprocessed(imputation.draw_preprocessed(rng))
        if self.scaling.standardize and self.robust_scales is None:
            fractions = weights / weights.sum()
            mean_squares = np.einsum("jn,jn,n->j", values, values, fractions)
            stds = np.sqrt(mean_squares - (values @ fractions) ** 2)
            values = values / self.scaling.compute_scale(stds[:, None])
        return LocalCovariance(values, weights, self.robust_scales, needs_effective_size=False)

    def collect_warnings(self, results: LocalResults) -> list[GeoweightedWarning]:
        if self.imputation is None or results.places is not self.sample.places:
            return []
        return self.imputation.collect_warnings()

    def build_notes(self, results: LocalResults) -> list[str]:
        if self.null_eigenvalues is None:
            return []
        if count_retained_components(self.global_eigenvalues, self.null_eigenvalues):
            return []
        return [
            "No global component holds more variance than unrelated variables would show "
            "(parallel analysis). One is kept, since a pattern can still be local."
        ]

    def describe_settings(self) -> dict[str, object]:
        components = format_count(self.component_count, "component")
        if rule := describe_rule(self.component_rule):
            components += f" {rule}"
        steps = [components, *self.scaling.step_descriptions]
        if self.rotation_target is not None:
            steps.append("varimax rotation")
        if self.robust_scales is not None:
            steps.append("robust")
        if self.sample.weights is not None:
            steps.append("weighted")
        settings = {**super().describe_settings(), "Analysis": ", ".join(steps)}
        if self.imputation is not None:
            settings["Imputed"] = self.imputation.describe_cells()
        return settings

    def summarize_fit(self, results: LocalResults) -> dict[str, object]:
        statistics = {"Median effective neighbours": pd.Series(results["n_eff"]).median()}
        if adequacy := self.adequacy:
            statistics["Global adequacy"] = str(adequacy)
        return statistics

    def compute_diagnostics(self, windows: Windows) -> PCADiagnostics:
        return PCADiagnostics(estimate_null_percent(self.local_covariance, self.solver, windows))

    def build_summary_tables(
        self, results: LocalResults, diagnostics: PCADiagnostics
    ) -> dict[str, Section]:
        return build_pca_tables(self, results, diagnostics)


def _find_oriented_name[Name: Hashable](name: Name, names: list[Name]) -> int:
    """Return the index of a component or variable that ``orient`` names."""
    if name not in names:
        raise ValueError(
            Message(t"{Option('orient')} names {name!r}, not one of {format_names(names, 20)}.")
        )
    return names.index(name)
