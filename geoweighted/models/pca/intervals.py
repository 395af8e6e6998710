"""Bootstrap confidence intervals for the local loadings and percents of variance."""

from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtri

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.solvers.eigen import compute_batched_eigh
from ...engine.summation.moments import Moments
from ...inference.bootstrap import (
    SpatialBootstrap,
    accumulate_draws,
    accumulate_squared_deviations,
    accumulate_totals,
    compute_confidence_bounds,
    compute_margin,
)
from ...inference.window_sample import WindowSample
from ...params.estimators import Seed
from ...results.fields import Field, LocalResults
from ..fitted_model import FittedModel
from .decomposition import LocalCovariance, PCASolver, compute_axis_angles, find_leading_variable
from .local_pca import LocalPCA
from .resampling import sample_replicate_windows
from .rotation import rotate_to_target, rotate_varimax, scale_eigenvectors
from .smoothing_bias import BiasEstimate, SmoothingBias

# A histogram of angles replaces storing the replicates. The count trades resolution against
# memory, and the bins are even in the angle's cube root, so that small angles are resolved too.
_ANGLE_BIN_COUNT = 48
_MAX_ANGLE = 90  # degrees, between two undirected axes


def declare_interval_fields(pca: LocalPCA) -> dict[str, Field]:
    """Return the fields of the bootstrap confidence intervals."""
    lower_field = partial(Field, "{}_lo_{}", title="Lower bound of the loading on {} of {}")
    upper_field = partial(Field, "{}_hi_{}", title="Upper bound of the loading on {} of {}")
    labels = (pca.retained_names, pca.sample.names)
    component_field = partial(Field, labels=[pca.retained_names])
    fields = {
        "lo": lower_field(labels, diverges=True, unit="loading", color_limit=1),
        "hi": upper_field(labels, diverges=True, unit="loading", color_limit=1),
        "pct_lo": component_field(
            "{}_pct_lo", title="Lower bound of the percent variance of {}", unit="percent"
        ),
        "pct_hi": component_field(
            "{}_pct_hi", title="Upper bound of the percent variance of {}", unit="percent"
        ),
        "angle": component_field(
            "{}_angle", title="Uncertainty in the direction of {}", unit="degrees"
        ),
        "lead_prob": component_field(
            "{}_lead_prob", title="Support for the leading variable of {}", unit="share of draws"
        ),
    }
    if pca.rotation_target is None:
        return fields
    rotated_labels = (pca.rotated_names, pca.sample.names)
    return fields | {
        "rotated_lo": lower_field(rotated_labels, diverges=True, unit="loading"),
        "rotated_hi": upper_field(rotated_labels, diverges=True, unit="loading"),
    }


def compute_intervals(
    fit: FittedModel[LocalPCA], level: float, draws: int, random_state: Seed
) -> LocalResults:
    """Compute intervals with coverage ``level`` from ``draws`` bootstrap replicates.

    They allow for spatial autocorrelation and for smoothing bias. NaN where a place has no fit.
    """
    pca = fit.method
    results = fit.results
    bootstrap = SpatialBootstrap.from_windows(
        fit.windows, pca.values, fit.sample.weights, pca.global_eigenvectors
    )
    sample = sample_replicate_windows(fit)
    totals = _run_bootstrap(fit, bootstrap, sample, draws, random_state)
    angle_counts = totals.pop("angle_counts").reshape(pca.component_count, -1, _ANGLE_BIN_COUNT)
    sampling_angle = sample.expand_values(_interpolate_angle_quantile(angle_counts, level * draws))
    totals = _expand_totals(totals, sample, results["load"])
    degrees_of_freedom = bootstrap.compute_degrees_of_freedom(results["n_eff"], draws)
    smoothing_bias = SmoothingBias.from_fit(fit, bootstrap)

    def compute_loading_bounds(
        name: str, components: slice, axis: tuple[int, ...]
    ) -> tuple[Array, Array, BiasEstimate]:
        squares = {key: totals[key][components] for key in ("squares", "upper_squares")}
        bias = smoothing_bias.estimate_bias(name, squares["squares"] / draws, axis)
        bounds = compute_confidence_bounds(
            results[name], squares, draws, level, bias.root_mean_square, degrees_of_freedom
        )
        return *bounds, bias

    lower, upper, bias = compute_loading_bounds("load", slice(pca.component_count), axis=(1, 2))
    percent_lower, percent_upper = _compute_percent_bounds(
        results["pct"], totals, draws, level, smoothing_bias, bias, degrees_of_freedom
    )
    bias_angle = np.degrees(np.linalg.norm(bias.root_mean_square, axis=1))
    angle = np.minimum(np.hypot(sampling_angle, ndtri((1 + level) / 2) * bias_angle), _MAX_ANGLE)
    lead_counts = np.take_along_axis(totals["lead_counts"], results["lead"][:, None], axis=1)[:, 0]
    has_fit = results["lead"] >= 0
    intervals = {
        "lo": np.maximum(lower, -1, out=lower),
        "hi": np.minimum(upper, 1, out=upper),
        "pct_lo": percent_lower,
        "pct_hi": percent_upper,
        "angle": np.where(has_fit, angle, np.nan),
        "lead_prob": np.where(has_fit, lead_counts / draws, np.nan),
    }
    if pca.rotation_target is not None:
        # No unit norm couples the variables, so one's loadings can vary while another's do not.
        intervals["rotated_lo"], intervals["rotated_hi"], _ = compute_loading_bounds(
            "rotated_load", slice(pca.component_count, None), axis=(2,)
        )
    return LocalResults.from_arrays(results.places, declare_interval_fields(pca), intervals)


def _expand_totals(totals: Results, sample: WindowSample, loadings: Array) -> Results:
    """Give each row its sampled window's totals, mirrored if their ``loadings`` are opposed."""
    totals = {name: sample.expand_values(values) for name, values in totals.items()}
    sampled_loadings = sample.expand_values(sample.select_values(loadings))
    is_opposed = _dot_components(loadings, sampled_loadings)[:, None] < 0
    upper_squares = totals["upper_squares"][: len(loadings)]
    np.subtract(totals["squares"][: len(loadings)], upper_squares, upper_squares, where=is_opposed)
    return totals


def _run_bootstrap(
    fit: FittedModel[LocalPCA],
    bootstrap: SpatialBootstrap,
    sample: WindowSample,
    draw_count: int,
    random_state: Seed,
) -> Results:
    """Refit the sampled windows under random site weights, and return the totals of the draws.

    In the squared deviations, any rotated components follow the unrotated.
    """
    pca = fit.method
    percent = sample.select_values(fit.results["pct"])
    histogram_offsets = _ANGLE_BIN_COUNT * np.arange(percent.size).reshape(percent.shape)
    variable_indices = np.arange(len(pca.values))[:, None]
    fitted_loadings = [sample.select_values(fit.results["load"])]
    if pca.rotation_target is not None:
        fitted_loadings.append(sample.select_values(fit.results["rotated_load"]))

    def accumulate_draw(rng: np.random.Generator, totals: Results) -> None:
        covariance = pca.reweight_covariance(bootstrap.draw_weights(rng), rng)
        target = pca.rotation_target
        if target is not None:
            target = _refit_rotation_target(covariance, target)
        solve = partial(_solve_replicate, pca.solver, target)
        replicate = covariance.solve_windows(sample.windows, solve, *fitted_loadings)
        accumulate_squared_deviations(totals, replicate["loading_deviations"])
        percent_deviations = replicate["pct"] - percent
        accumulate_totals(
            totals,
            percent_deviations=percent_deviations,
            percent_squares=percent_deviations**2,
            lead_counts=replicate["lead"][:, None] == variable_indices,
        )
        if "angle_counts" not in totals:
            count_type = np.min_scalar_type(draw_count)
            totals["angle_counts"] = np.zeros(percent.size * _ANGLE_BIN_COUNT, count_type)
        totals["angle_counts"][histogram_offsets + replicate["angle_bin"]] += 1

    return accumulate_draws(accumulate_draw, draw_count, random_state)


def _refit_rotation_target(covariance: LocalCovariance, fitted_target: Array) -> Array:
    """Return a replicate's global varimax loadings, ordered and signed as ``fitted_target``."""
    _, matrix = covariance.compute_global_moments()
    eigenvalues, eigenvectors = compute_batched_eigh(matrix, len(fitted_target))
    target = rotate_varimax(scale_eigenvectors(eigenvalues[:, 0], eigenvectors[..., 0]))
    products = fitted_target @ target.T
    fitted_indices, indices = linear_sum_assignment(np.abs(products), maximize=True)
    return target[indices] * np.copysign(1, products[fitted_indices, indices])[:, None]


def _solve_replicate(
    solver: PCASolver,
    rotation_target: Array | None,
    moments: Moments,
    loadings: Array,
    rotated_loadings: Array | None = None,
) -> Results:
    """Decompose one replicate, and compare it with the fitted loadings of either kind."""
    eigenvalues, eigenvectors, *_ = solver(moments)
    eigenvectors[np.isnan(eigenvectors)] = 0
    cosines = np.nan_to_num(_dot_components(eigenvectors, loadings))
    leading_variables = find_leading_variable(eigenvectors)
    eigenvectors *= np.copysign(1, cosines)[:, None]
    angle_bins = _ANGLE_BIN_COUNT * np.cbrt(compute_axis_angles(cosines) / _MAX_ANGLE)
    deviations = eigenvectors - loadings
    if rotation_target is not None:
        rotated = rotate_to_target(eigenvalues, eigenvectors, rotation_target)
        deviations = np.concatenate([deviations, rotated - rotated_loadings])
    return {
        "loading_deviations": deviations,
        "pct": solver.compute_percent_variance(eigenvalues),
        "lead": leading_variables,
        "angle_bin": np.minimum(angle_bins, _ANGLE_BIN_COUNT - 1).astype(np.int8),
    }


def _compute_percent_bounds(
    percent: Array,
    totals: Results,
    draw_count: int,
    level: float,
    smoothing_bias: SmoothingBias,
    loading_bias: BiasEstimate,
    degrees_of_freedom: Array,
) -> tuple[Array, Array]:
    """Return the lower and upper bounds (components, places) of the percent of variance."""
    # Sampling spreads eigenvalues apart, in the data as it does again in the replicates.
    sampling_bias = totals["percent_deviations"] / draw_count
    variance = np.abs(totals["percent_squares"] / draw_count - sampling_bias**2)
    bias = smoothing_bias.estimate_bias("pct", variance, axis=(1,))
    margin = compute_margin(variance, level, bias.root_mean_square, degrees_of_freedom)
    # A window within which a component turns has less variance along any one direction.
    rotation = loading_bias.signal_fraction[:, 0] * smoothing_bias.changes["rotation"]
    center = percent * (1 + rotation) - sampling_bias
    return np.clip(center - margin, 0, percent), np.clip(center + margin, percent, 100)


def _dot_components(left: Array, right: Array) -> Array:
    """Return the dot products (components, places) over the axis of the variables."""
    return np.einsum("qpm,qpm->qm", left, right)


def _interpolate_angle_quantile(counts: Array, rank: float) -> Array:
    """Return the angle in degrees with this ``rank``, from histograms on the last axis."""
    cumulative_counts = counts.cumsum(axis=-1, dtype=counts.dtype)
    bin_indices = (cumulative_counts < rank).sum(axis=-1, keepdims=True)
    excess_counts = np.take_along_axis(cumulative_counts, bin_indices, -1) - rank
    positions = bin_indices + 1 - excess_counts / np.take_along_axis(counts, bin_indices, -1)
    return _MAX_ANGLE * (positions[..., 0] / _ANGLE_BIN_COUNT) ** 3
