"""Geographically weighted summary statistics: moments, correlations and quartiles."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Self

import numpy as np

from ..bandwidth.criteria import Criterion, mean_loss
from ..engine import Array
from ..engine.neighborhoods.jobs import Results
from ..engine.neighborhoods.windows import Windows
from ..engine.solvers.quantiles import compute_window_quantiles
from ..engine.summation.features import MomentFeatures, get_window_means
from ..engine.summation.moments import Moments
from ..engine.summation.neighbor_lists import NeighborLists
from ..inference.covariance_scan import CovarianceScan
from ..inference.stationarity import (
    LayerScan,
    NullHypothesis,
    StationarityStatistic,
    TestedResult,
    compute_dispersion_statistic,
)
from ..inference.surrogates import SurrogateSimulator
from ..params.estimators import Seed
from ..results.fields import Field, LocalResults, StyleSpec
from ..results.summary import Section, build_quantile_table
from ..spatial.locations import Places
from ..spatial.weighting import KernelWeighting
from .scaling import compute_center_and_scale
from .stationarity import SupportsStationarityTest

_MIN_ROWS = 2  # for a variance
# The next three are empirical. A smaller pilot window follows the means more closely but is
# noisier, and a lower floor admits windows whose correlations are mostly sampling error.
_PILOT_NEIGHBORS = 40
_MIN_EFFECTIVE_SIZE_FOR_CORRELATIONS = 20
# The error of the means only breaks ties: autocorrelated means would favour any narrow window.
_MEAN_ERROR_WEIGHT = 0.005
_UNDEFINED_PAIR_LOSS = 0.5  # the expected loss of an uncorrelated pair, the mean of sin²(2θ)
_MAX_ABSOLUTE_CORRELATION = 0.999  # keeps Fisher's z finite


@dataclass(frozen=True, eq=False)
class LocalSummaryStatistics(SupportsStationarityTest):
    """Weighted statistics of each window, and with ``has_quantiles`` its median and IQR."""

    title = "Geographically weighted summary statistics"

    has_quantiles: bool

    @property
    def needed(self) -> int:
        return _MIN_ROWS

    @property
    def input_columns(self) -> list[Hashable]:
        return []

    def fields(self) -> dict[str, Field]:
        variable_field = partial(Field, labels=[self.sample.names])
        pairs = list(combinations(self.sample.names, 2))
        correlation_field = partial(Field, labels=[pairs], diverges=True, color_limit=1)
        fields = {
            "mean": variable_field("mean_{}", title="Mean of {}", style=StyleSpec(is_default=True)),
            "std": variable_field("std_{}", title="Standard deviation of {}", style=StyleSpec()),
            "skew": variable_field("skew_{}", diverges=True, title="Skewness of {}"),
            "cv": variable_field("cv_{}", title="Coefficient of variation of {}"),
            "corr": correlation_field("corr_{}", title="Correlation of {}", style=StyleSpec()),
            "rho": correlation_field("rho_{}", title="Rank correlation of {}"),
        }
        if self.has_quantiles:
            fields["median"] = variable_field("median_{}", title="Median of {}")
            fields["iqr"] = variable_field("iqr_{}", title="Interquartile range of {}")
        return fields

    def criterion(self) -> Criterion:
        """Return the mean of the leave-one-site-out losses of `_compute_losses`."""
        weights = self.sample.weights
        center, scale = compute_center_and_scale(self.sample.values, weights)
        standardized = (self.sample.values - center) / scale
        has_pairs = len(standardized) > 1
        features = MomentFeatures(standardized, weights, second=has_pairs)
        # A pair is scored on deviations that are the same for every candidate, or the noise in
        # each one's means would exceed the differences between their correlations.
        deviations = standardized - self._compute_pilot_means(standardized)

        def compute_losses(windows: Windows) -> Array:
            focal_arrays = (windows.own(standardized), windows.own(deviations))
            results = windows.solve_sums(_compute_losses, features, *focal_arrays, leave_out=True)
            return results["loss"]

        min_effective_size = _MIN_EFFECTIVE_SIZE_FOR_CORRELATIONS if has_pairs else 0
        return mean_loss(compute_losses, weights, _MIN_ROWS, min_effective_size)

    def _compute_pilot_means(self, values: Array) -> Array:
        """Return each row's leave-one-site-out local means, at a fixed number of neighbours."""
        spatial_index = self.sample.spatial_index
        time_scale = None if spatial_index.times is None else spatial_index.natural_time_scale
        weighting = KernelWeighting(spatial_index, "bisquare", False, 0, "")
        neighbor_count = min(_PILOT_NEIGHBORS, len(spatial_index))
        windows = weighting.with_time_scale(time_scale).build_windows(neighbor_count)
        features = MomentFeatures(values, self.sample.weights, second=False)
        return windows.solve_sums(get_window_means, features, leave_out=True)["mean"]

    def list_test_rows(self, null: NullHypothesis) -> list[str]:
        return [name for name, _ in self.fields()["corr"].iter_columns()]

    def compute_test_statistic(self, windows: Windows) -> StationarityStatistic:
        features = MomentFeatures(self.sample.values, self.sample.weights, "weight")
        results = windows.solve_sums(_compute_fisher_z, features)
        # Fisher's z has the variance 1 / (n - 3).
        inverse_errors = np.sqrt(np.maximum(results["effective_size"] - 3, 0))
        return compute_dispersion_statistic(results["z"], inverse_errors)

    def permute_rows(self, order: Array) -> Self:
        return replace(self, sample=self.sample.permute_rows(order))

    def run_spatial_test(self, draw_count: int, random_state: Seed) -> list[TestedResult]:
        sample = self.sample
        simulator = SurrogateSimulator.from_values(sample.spatial_index, sample.values)
        scan = CovarianceScan.from_index(sample.spatial_index, sample.case_weights)
        layer_scan = LayerScan(scan.scan_correlations, scan.scan.cell_of_row)
        return layer_scan.run_test(
            sample.values, simulator.simulate_values, draw_count, random_state
        )

    def solve(self, windows: Windows, places: Places, fitted: LocalResults | None) -> Results:
        values = self.sample.values
        weights = self.sample.weights
        features = MomentFeatures(values, weights, third=True)
        results = windows.solve_sums(_compute_moment_statistics, features)
        distinct_values, dense_ranks = zip(
            *(np.unique(variable, return_inverse=True) for variable in values), strict=True
        )
        midranks = np.array([_compute_midranks(ranks, weights) for ranks in dense_ranks])
        features = MomentFeatures(midranks, weights)
        results["rho"] = windows.solve_sums(_compute_correlations, features)["corr"]
        if self.has_quantiles:
            row_weights = np.ones(values.shape[1]) if weights is None else weights
            table = np.vstack([*dense_ranks, row_weights])
            ranks = windows.solve_lists(_compute_quartile_ranks, table)["ranks"]
            quartiles = np.stack(
                [levels[ranks[:, index]] for index, levels in enumerate(distinct_values)], axis=1
            )
            quartiles[..., np.isnan(results["mean"][0])] = np.nan
            results |= {"median": quartiles[1], "iqr": quartiles[2] - quartiles[0]}
        return results

    def build_summary_tables(self, results: LocalResults, diagnostics: None) -> dict[str, Section]:
        """Return the quantiles of the local means, deviations and correlations, and the global."""
        names = self.sample.names
        means = np.average(self.sample.values, axis=1, weights=self.sample.weights)
        covariance = np.atleast_2d(np.cov(self.sample.values, ddof=0, aweights=self.sample.weights))
        deviations = np.sqrt(covariance.diagonal())
        tables: dict[str, Section] = {
            "Mean": build_quantile_table(results["mean"], names, means),
            "Standard deviation": build_quantile_table(results["std"], names, deviations),
        }
        if len(names) > 1:
            pairs = [f"{first}__{second}" for first, second in combinations(names, 2)]
            correlations = _convert_to_correlations(covariance[..., None])[:, 0]
            tables["Correlation"] = build_quantile_table(results["corr"], pairs, correlations)
        return tables


def _compute_midranks(dense_ranks: Array, weights: Array | None) -> Array:
    """Return each row's weighted rank. Ties get the midpoint of their cumulative weights."""
    tie_weights = np.bincount(dense_ranks, weights)
    return (tie_weights.cumsum() - tie_weights / 2)[dense_ranks]


def _compute_losses(moments: Moments, focal_values: Array, deviations: Array) -> Results:
    """Return the squared error in a row's means, and in the direction of each pair of deviations.

    ``deviations`` are from the pilot means. Where those are NaN, the window's means replace them.
    """
    moments.blank(moments.count < _MIN_ROWS)
    mean_errors = ((focal_values - moments.mean) ** 2).mean(axis=0)
    if len(focal_values) == 1:
        return {"loss": mean_errors}
    deviations = np.where(np.isnan(deviations), focal_values - moments.mean, deviations)
    i, j = np.triu_indices(len(focal_values), 1)
    variance = moments.variance
    covariance = moments.covariance[i, j]
    sqrt_determinant = np.sqrt(np.maximum(variance[i] * variance[j] - covariance**2, 0))
    # For elliptical data the first has the expectation of the second, whatever the tails.
    observed = 2 * deviations[i] * deviations[j] / (deviations[i] ** 2 + deviations[j] ** 2)
    expected = 2 * covariance / (variance[i] + variance[j] + 2 * sqrt_determinant)
    pair_losses = np.nan_to_num((observed - expected) ** 2, nan=_UNDEFINED_PAIR_LOSS)
    return {"loss": pair_losses.mean(axis=0) + _MEAN_ERROR_WEIGHT * mean_errors}


def _compute_fisher_z(moments: Moments) -> Results:
    """Return Fisher's z of each correlation, and the window's effective sample size."""
    correlations = _compute_correlations(moments)["corr"]
    correlations = np.clip(correlations, -_MAX_ABSOLUTE_CORRELATION, _MAX_ABSOLUTE_CORRELATION)
    return {"z": np.arctanh(correlations), "effective_size": moments.effective_sample_size}


def _compute_moment_statistics(moments: Moments) -> Results:
    """Return the mean, standard deviation, skewness, coefficient of variation and correlations."""
    correlations = _compute_correlations(moments)  # first, because it blanks sparse windows
    mean = moments.mean
    deviation = np.sqrt(moments.variance)
    variation = deviation / np.where(mean == 0, np.nan, mean)
    skewness = moments.third_moment / (deviation * moments.variance)
    return {"mean": mean, "std": deviation, "skew": skewness, "cv": variation, **correlations}


def _compute_correlations(moments: Moments) -> Results:
    """Set the moments of sparse windows to NaN, and return the correlation of each pair."""
    moments.blank(moments.count < _MIN_ROWS)
    return {"corr": _convert_to_correlations(moments.covariance)}


def _convert_to_correlations(covariance: Array) -> Array:
    """Convert covariances of shape (p, p, window_count) to correlations, one row for each pair."""
    i, j = np.triu_indices(len(covariance), 1)
    deviation = np.sqrt(np.einsum("iim->im", covariance))
    return np.clip(covariance[i, j] / (deviation[i] * deviation[j]), -1, 1)


def _compute_quartile_ranks(neighbors: NeighborLists, table: Array) -> Results:
    """Return the weighted quartiles of each row of ``table`` but the last, which has weights."""
    weighted_neighbors = neighbors.scale_weights(table[-1])
    levels = np.array([0.25, 0.5, 0.75])
    return {"ranks": compute_window_quantiles(weighted_neighbors, table[:-1], levels)}
