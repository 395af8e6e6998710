"""LWLR as a `Method`: a polynomial in each window over the predictors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Literal, Self

import numpy as np
import pandas as pd

from ...bandwidth.criteria import Criterion, cross_validation
from ...bandwidth.selection import BandwidthSelection, select_bandwidth
from ...engine import Array
from ...engine.index.spatial_index import build_query_points
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.kernel import KernelWindows
from ...engine.neighborhoods.windows import Windows
from ...engine.summation.features import MomentFeatures
from ...results.fields import Field, LocalResults
from ...results.summary import NameList, Section, build_quantile_table
from ...spatial import validation
from ...spatial.fit_input import FitInput
from ...spatial.locations import Places
from ...spatial.metric import Metric
from ...spatial.sample import Sample
from ...spatial.weighting import Weighting
from ..method import Method, ModelState
from ..scaling import compute_center_and_scale
from .collinearity import check_full_rank
from .covariance import MAX_LEVERAGE
from .data import OutputLevel
from .fields import declare_loess_fields
from .fit_statistics import FitStatistics, estimate_variance_inflation
from .formula import INTERCEPT
from .intervals import IntervalKind, compute_t_interval
from .polynomial import PolynomialBasis

# Distances are in the data's units, in standard deviations, or in given units (predictors, 1).
type DistanceUnits = Literal["data", "deviations"] | Array

# Empirical: the distance from the nearest row, in bandwidths, up to which a polynomial is used.
_MAX_EXTRAPOLATION = 4.0
# The bisquare's cutoff in median absolute residuals, as in Cleveland (1979).
_BISQUARE_CUTOFF = 6.0
# Lower bounds on that cutoff, so that the rounding errors of an exact fit are not outliers.
_MIN_RELATIVE_CUTOFF = 1e-9  # times the response's standard deviation
_MIN_CUTOFF = 1e-300  # for a constant response
# Empirical: a window that keeps less of its weight is refitted with a doubled cutoff.
_MIN_RETAINED_WEIGHT = 0.25


@dataclass(frozen=True, eq=False)
class LocalPolynomialRegression(Method):
    """Cleveland's loess, with windows over the predictors.

    Attributes
    ----------
    response_name : str
    polynomial : PolynomialBasis
    predictor_scales : array of shape (predictors, 1)
        The predictors are divided by these before distances are measured.
    robust_iterations : int
    scaled_residuals : array of shape (rows,), or None
        The absolute residuals of the last robust iteration, over the bisquare's cutoff.
    window_weight_sums : array of shape (rows,), or None
        The weight of each row's window without robustness weights, which saves a pass.
    output_level : OutputLevel
        What `solve` computes. Here ``VARIANCES`` does not include the coefficients.
    """

    title = "Locally weighted regression"

    response_name: str
    polynomial: PolynomialBasis
    predictor_scales: Array
    robust_iterations: int
    scaled_residuals: Array | None = None
    window_weight_sums: Array | None = None
    output_level: OutputLevel = OutputLevel.COEFFICIENTS

    @classmethod
    def from_source(
        cls,
        source: FitInput,
        response_name: str,
        degree: int,
        units: DistanceUnits,
        robust_iterations: int,
    ) -> Self:
        """Read every column of the table as a predictor, and index the rows by them."""
        names = list(source.table.columns)
        predictors = validation.read_numeric_columns(source.table, names, source.keep_codes)
        pairs = list(combinations_with_replacement(range(len(names)), 2)) if degree == 2 else []
        polynomial = PolynomialBasis(len(names) + len(pairs) if degree else 0, pairs)
        validation.check_variable_count(max(polynomial.term_count + 1, len(names)), "terms")
        response = validation.to_float_array(source.get_column("y"), source.keep_codes)
        values = np.vstack([predictors, response])
        missing = dict(zip([*names, f"{response_name} (response)"], np.isnan(values), strict=True))
        complete = predictors[:, validation.find_complete_rows(missing)[0]]
        validation.require_rows(complete.shape[1], len(source.table), polynomial.term_count + 2)
        validation.check_not_constant(complete, names)
        scales, metric = _resolve_distance_units(units, complete)
        sample = Sample.build(source, predictors / scales, metric, names, values, missing, 2)
        return cls(sample, response_name, polynomial, scales, robust_iterations)

    def check_full_rank(self) -> None:
        """Raise ValueError if the polynomial has slopes, and they are aliased over all the rows."""
        if self.polynomial.degree:
            check_full_rank(self.predictors[:, self.sample.case_weights > 0], self.predictor_names)

    def with_data_units(self) -> Self:
        """Return an unfitted copy that measures distances in the data's units."""
        degree = self.polynomial.degree
        return self.from_source(
            self.sample.source, self.response_name, degree, "data", self.robust_iterations
        )

    @property
    def predictors(self) -> Array:
        """The predictors (predictors, rows), in the data's units."""
        return self.sample.values[: len(self.sample.names)]

    @property
    def response(self) -> Array:
        return self.sample.values[len(self.sample.names)]

    @property
    def needed(self) -> int:
        return 1

    @property
    def predictor_names(self) -> list[str]:
        return list(map(str, self.sample.names))

    @property
    def term_names(self) -> list[str]:
        names = self.predictor_names
        linear = names if self.polynomial.degree else []
        products = [
            f"{names[first]}^2" if first == second else f"{names[first]}:{names[second]}"
            for first, second in self.polynomial.product_pairs
        ]
        return [INTERCEPT, *linear, *products]

    def fields(self) -> dict[str, Field]:
        return declare_loess_fields(self.term_names)

    def locate_query_points(self, table: pd.DataFrame) -> Places:
        """Return the rows of ``table``, whose columns are the predictors in their order."""
        table = table.set_axis(self.sample.names, axis=1)
        points = validation.read_numeric_columns(
            table, self.sample.names, self.sample.source.keep_codes
        )
        return Places.from_coordinates(table, points / self.predictor_scales)

    def _build_features(
        self, robustness_weights: Array | None, output_level: OutputLevel
    ) -> MomentFeatures:
        """Return the moments to sum, under the case weights times any ``robustness_weights``."""
        weights = self.sample.weights
        if robustness_weights is not None:
            weights = self.sample.case_weights * robustness_weights
        return MomentFeatures(
            self.sample.values if self.polynomial.degree else self.response[None],
            weights,
            "moments" if output_level == OutputLevel.VARIANCES else "none",
            derived=self.polynomial.product_pairs,
        )

    def criterion(self) -> Criterion:
        """Return the leave-one-out squared error, without robustness weights."""
        features = self._build_features(None, OutputLevel.FITTED)
        solve = partial(self.polynomial.fit_moments, OutputLevel.FITTED)

        def compute_row_terms(windows: Windows) -> Array:
            predictors = windows.own(self.predictors)
            fitted = windows.solve_sums(solve, features, predictors, leave_out="row")["fitted"]
            squares = (windows.own(self.response) - fitted) ** 2
            return (squares * windows.own(self.sample.case_weights))[None]

        return cross_validation(
            compute_row_terms, self.polynomial.term_count + 1, self.response.var(), has_sites=False
        )

    def select_parameters(
        self,
        weighting: Weighting,
        requested_bandwidth: object,
        known_selection: BandwidthSelection | None,
    ) -> tuple[Self, BandwidthSelection]:
        """Choose the bandwidth unless it is known, and run the robust iterations."""
        if isinstance(requested_bandwidth, Mapping | pd.Series):
            requested_bandwidth = 1  # the bandwidths are the predictors' scales
        selection = known_selection or select_bandwidth(
            weighting, self.criterion, requested_bandwidth
        )
        windows = weighting.build_windows(selection.min_bandwidth)
        method = replace(self, scaled_residuals=None, window_weight_sums=None)
        min_cutoff = max(_MIN_RELATIVE_CUTOFF * self.response.std(), _MIN_CUTOFF)
        for _ in range(self.robust_iterations):
            weight_sums = method.window_weight_sums
            fits = method.fit_windows(windows, self.predictors, OutputLevel.FITTED, weight_sums)
            residuals = np.abs(self.response - fits["fitted"])
            cutoff = max(_BISQUARE_CUTOFF * np.median(residuals), min_cutoff)
            method = replace(
                self,
                scaled_residuals=residuals / cutoff,
                window_weight_sums=fits["weight"] if weight_sums is None else weight_sums,
            )
        return method, selection

    def export_state(self) -> ModelState:
        if self.scaled_residuals is None:
            return ModelState()
        return ModelState(row_arrays={"scaled_residuals": self.scaled_residuals})

    def restore_state(
        self,
        state: ModelState,
        weighting: Weighting,
        requested_bandwidth: object,
        selection: BandwidthSelection,
    ) -> Self:
        return replace(self, scaled_residuals=state.row_arrays.get("scaled_residuals"))

    def compute_robustness_weights(self, cutoff_multiplier: float = 1) -> Array:
        """Return each row's bisquare weight, at ``cutoff_multiplier`` times the usual cutoff."""
        if self.scaled_residuals is None:
            return np.ones(len(self.sample))
        return (1 - np.minimum(self.scaled_residuals / cutoff_multiplier, 1) ** 2) ** 2

    def fit_windows(
        self,
        windows: Windows,
        query_predictors: Array,
        output_level: OutputLevel,
        weight_sums: Array | None = None,
        cutoff_multiplier: float = 1,
    ) -> Results:
        """Return the arrays of `PolynomialBasis.fit_moments`, under any robustness weights.

        A window that keeps less than `_MIN_RETAINED_WEIGHT` of its weight is refitted with
        ``cutoff_multiplier`` doubled, repeatedly. ``weight_sums`` (query points,) are the windows'
        total weights without robustness weights, and are computed if None.
        """

        def run_pass(robustness_weights: Array | None) -> Results:
            features = self._build_features(robustness_weights, output_level)
            if output_level == OutputLevel.COEFFICIENTS:
                rows = (self.sample.values, self.sample.case_weights)
                return self.polynomial.fit_coefficients(windows, features, query_predictors, *rows)
            solve = partial(self.polynomial.fit_moments, output_level)
            return windows.solve_sums(solve, features, query_predictors)

        if self.scaled_residuals is None:
            return run_pass(None)
        fits = run_pass(self.compute_robustness_weights(cutoff_multiplier))
        if weight_sums is None:
            weight_sums = run_pass(None)["weight"]
        # Where most residuals are large, as at a sharp peak, they show bias and not outliers.
        indices = np.flatnonzero(fits["weight"] < _MIN_RETAINED_WEIGHT * weight_sums)
        if len(indices):
            relaxed_fits = self.fit_windows(
                windows.with_query_points(windows.query_points.select(indices)),
                query_predictors[:, indices],
                output_level,
                weight_sums[indices],
                2 * cutoff_multiplier,
            )
            for name, values in relaxed_fits.items():
                fits[name][..., indices] = values
        return fits

    def solve(self, windows: Windows, places: Places, fitted: LocalResults | None) -> Results:
        assert isinstance(windows, KernelWindows)
        if fitted is None:
            fits = self.fit_windows(
                windows, self.predictors, OutputLevel.COEFFICIENTS, self.window_weight_sums
            )
            return {
                "fitted": fits["fitted"],
                "residual": self.response - fits["fitted"],
                "coef": fits["coef"],
                "unit_leverage": fits["leverage"],
                "window_radius": windows.radii,
            }
        if not len(places.rows):
            empty = dict.fromkeys(["fitted", "variance", "extrapolation_variance"], np.empty(0))
            return {**empty, "coef": np.empty((len(self.term_names), 0))}
        query_predictors = self.sample.values_at(places)
        assert query_predictors is not None
        return self._fit_query_points(windows, query_predictors, fitted["window_radius"])

    def _fit_query_points(
        self, windows: KernelWindows, query_predictors: Array, sample_radii: Array
    ) -> Results:
        """Fit the windows of new query points, and limit the extrapolation.

        Beyond `_MAX_EXTRAPOLATION` times the nearest row's window radius, from ``sample_radii``
        (rows,), the fit is a local mean and polynomial coefficients are NaN. At ``VARIANCES``,
        ``extrapolation_variance`` grows with the squared distance wherever a slope is unavailable.
        """
        fits = self.fit_windows(windows, query_predictors, self.output_level)
        spatial_index = self.sample.spatial_index
        points = windows.query_points.points
        nearest_rows = spatial_index.find_nearest_rows(windows.query_points)
        nearest_points = spatial_index.tree.points[:, nearest_rows]
        displacements = points - nearest_points
        distances = np.linalg.norm(displacements, axis=0) / sample_radii[nearest_rows]
        is_far = (distances > _MAX_EXTRAPOLATION) & ~np.isnan(fits["fitted"])
        far = np.flatnonzero(is_far)

        def refit_far_points(centers: Array, output_level: OutputLevel, name: str) -> Array:
            """Return the array ``name`` for the far points, from windows at ``centers``."""
            query_points, order = build_query_points(centers)
            moved_windows = windows.with_query_points(query_points)
            refits = self.fit_windows(moved_windows, query_predictors[:, far[order]], output_level)
            return refits[name][np.argsort(order)]

        fits["fitted"][far] = fits["mean"][far]
        if len(far) and windows.neighbor_count and not windows.kernel.is_compact:
            # Such a window widens with the distance, until its mean is that of all rows.
            centers = nearest_points[:, far]
            fits["fitted"][far] = refit_far_points(centers, OutputLevel.FITTED, "mean")
        if self.output_level == OutputLevel.COEFFICIENTS and self.polynomial.degree:
            fits["coef"][:, far] = np.nan
        if self.output_level == OutputLevel.VARIANCES:
            # Without an identified slope, allow one standard deviation of change per bandwidth.
            lacks_slope = is_far | ~fits["is_identified"]
            drift_variance = self.response.var() * distances**2
            fits["extrapolation_variance"] = np.where(lacks_slope, drift_variance, 0)
            if len(far):
                excess = 1 - _MAX_EXTRAPOLATION / distances[far]
                centers = points[:, far] - displacements[:, far] * excess
                fits["variance"][far] = refit_far_points(centers, self.output_level, "variance") + 1
        return fits

    def compute_fit_statistics(self, results: LocalResults) -> FitStatistics:
        """Return the statistics of the fitted rows' ``results``."""
        return FitStatistics.from_robust_residuals(
            self.response,
            results["residual"],
            results["unit_leverage"],
            self.sample.case_weights,
            self.compute_robustness_weights(),
        )

    def compute_interval(
        self, fitted: LocalResults, query_results: LocalResults, level: float, kind: IntervalKind
    ) -> Array:
        """Return the prediction and its bounds (3, query points).

        ``fitted`` are the fitted rows' results, and ``query_results`` are at ``VARIANCES``.
        """
        statistics = self.compute_fit_statistics(fitted)
        weights = self.sample.case_weights
        leverage = np.minimum(weights * fitted["unit_leverage"], MAX_LEVERAGE)
        squares = weights * np.nan_to_num(fitted["residual"] / (1 - leverage)) ** 2
        inflation = estimate_variance_inflation(squares, weights, squares[weights > 0].mean())
        unit_variance = query_results["variance"] * inflation
        if kind == "prediction":
            unit_variance += 1
        variance = statistics.sigma2 * unit_variance + query_results["extrapolation_variance"]
        degrees_of_freedom = statistics.degrees_of_freedom
        return compute_t_interval(query_results["fitted"], variance, degrees_of_freedom, level)

    def describe_settings(self) -> dict[str, object]:
        return {
            "Response": NameList([self.response_name]),
            "Predictors": NameList(self.predictor_names),
            "Degree": self.polynomial.degree,
            "Robust iterations": self.robust_iterations,
        }

    def summarize_fit(self, results: LocalResults) -> dict[str, object]:
        statistics = self.compute_fit_statistics(results)
        return {"R2": statistics.r2, "Effective parameters": statistics.effective_parameters}

    def build_summary_tables(self, results: LocalResults, diagnostics: None) -> dict[str, Section]:
        return {"Coefficients": build_quantile_table(results["coef"], self.term_names)}


def _resolve_distance_units(units: DistanceUnits, predictors: Array) -> tuple[Array, Metric]:
    """Return the scales (predictors, 1) of ``units``, and a metric that names them."""
    if not isinstance(units, str):
        return units, Metric(None, 0.0, "times each predictor's bandwidth")
    if units == "deviations":
        # Sorting makes the rounding independent of the row order.
        _, scales = compute_center_and_scale(np.sort(predictors), None)
        return scales, Metric(None, 0.0, "standard deviations")
    return np.ones((len(predictors), 1)), Metric(None, 0.0, "predictor units")
