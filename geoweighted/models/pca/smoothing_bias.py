"""The smoothing bias of GWPCA's local results, from their change at another smoothness.

Local results are smoothed a second time. A global fit would not change, so it is compared with a
pilot fit in windows of half the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results, SolveFunction
from ...engine.solvers.least_squares import dot_columns
from ...engine.solvers.signs import match_signs
from ...engine.summation.features import MomentFeatures
from ...engine.summation.moments import Moments
from ...inference.bootstrap import SpatialBootstrap, accumulate_draws, accumulate_totals
from ...inference.window_sample import WindowSample
from ..fitted_model import FittedModel
from .decomposition import LocalCovariance
from .local_pca import LocalPCA

# Both are empirical, for the bisquare kernel; docs/calibration.md has the resulting coverage.
_BIAS_MULTIPLIER = 2.8  # the smoothing bias, over the change from a second smoothing
_NOISE_FRACTION = 0.18  # that change's square without any bias, over the sampling variance
_PILOT_WINDOW_COUNT = 200  # a surface smoothed over half the rows needs few
_PILOT_DRAW_COUNT = 16  # the noise is pooled over the places and variables, so few suffice
# Without any bias, the pilot's summed squared changes have about 8 degrees of freedom. Only their
# excess over the mean plus two standard deviations counts as signal.
_PILOT_NOISE_MARGIN = 2.0


class BiasEstimate(NamedTuple):
    """The estimated error of a result from smoothing.

    Attributes
    ----------
    root_mean_square : array
        Shaped as the result.
    signal_fraction : array
        The part of the squared changes that is not noise, from 0 to 1. It broadcasts to the result.
    """

    root_mean_square: Array
    signal_fraction: Array


@dataclass(frozen=True, eq=False)
class SmoothingBias:
    """Estimates the bias of the results ``"load"``, ``"pct"`` and ``"rotated_load"``.

    Attributes
    ----------
    changes : mapping
        Of each result. ``"rotation"`` (components, places) is the mean squared sine of the angle
        between a place's component and those in its window.
    multiplier : float
        The bias over the signal in a change.
    estimate_noise : callable
        Takes a result's name and bootstrap variances, and returns the mean square of its changes
        without any bias.
    """

    changes: Results
    multiplier: float
    estimate_noise: Callable[[str, Array], Array]

    @classmethod
    def from_fit(cls, fit: FittedModel[LocalPCA], bootstrap: SpatialBootstrap) -> Self:
        """Measure the changes of ``fit``.

        Equal weights that the user gave ask for the global components, and so have no bias.
        """
        if fit.windows.is_global and fit.selection.search is not None:
            return cls._from_pilot_fit(fit)
        values = np.concatenate([fit.results["load"], fit.results["pct"][:, None]], axis=1)
        changes = _smooth_components(fit, _solve_component_changes, values)
        if fit.method.rotation_target is not None:
            changes |= _smooth_components(fit, _solve_rotated_changes, fit.results["rotated_load"])
        # Only the noise of independent sites is subtracted. Autocorrelated noise is smooth, so it
        # cannot be told from variation of the loadings, and the bandwidth search fits both.
        noise_ratios = _NOISE_FRACTION / bootstrap.row_inflation
        return cls(changes, _BIAS_MULTIPLIER, lambda _, variances: noise_ratios * variances)

    @classmethod
    def _from_pilot_fit(cls, fit: FittedModel[LocalPCA]) -> Self:
        """Compare a global fit with local ones, and bootstrap the noise in their differences."""
        pca = fit.method
        weighting = replace(fit.kernel_weighting, kernel="bisquare", fixed=False, min_neighbors=0)
        pilot_windows = weighting.build_windows(np.ceil(weighting.max_bandwidth / 2))
        sample = WindowSample.from_count(pilot_windows, _PILOT_WINDOW_COUNT)
        both_windows = (sample.windows, fit.windows.with_query_points(sample.windows.query_points))
        fitted_loadings = sample.select_values(fit.results["load"])
        names: list[str] = [
            "load",
            "pct",
            *([] if pca.rotation_target is None else ["rotated_load"]),
        ]

        def compute_changes(covariance: LocalCovariance) -> Results:
            covariance = replace(covariance, needs_effective_size=True)
            fits = [pca.decompose_windows(covariance, windows) for windows in both_windows]
            for results in fits:
                results["load"] = match_signs(results["load"], fitted_loadings)
            return {name: np.nan_to_num(fits[0][name] - fits[1][name]) for name in names}

        changes = compute_changes(pca.local_covariance)
        bootstrap = SpatialBootstrap.from_windows(
            pilot_windows, pca.values, fit.sample.weights, pca.global_eigenvectors
        )

        def accumulate_draw(rng: np.random.Generator, totals: Results) -> None:
            drawn = compute_changes(pca.reweight_covariance(bootstrap.draw_weights(rng), rng))
            accumulate_totals(
                totals, **{name: (drawn[name] - changes[name]) ** 2 for name in names}
            )

        totals = accumulate_draws(accumulate_draw, _PILOT_DRAW_COUNT, 0)
        changes = {name: sample.expand_values(values) for name, values in changes.items()}
        changes["rotation"] = (changes["load"] ** 2).sum(axis=1).mean(axis=1, keepdims=True)
        noise_factor = _PILOT_NOISE_MARGIN / _PILOT_DRAW_COUNT
        return cls(changes, 1, lambda name, _: noise_factor * sample.expand_values(totals[name]))

    def estimate_bias(self, name: str, variances: Array, axis: tuple[int, ...]) -> BiasEstimate:
        """Estimate the bias of the result ``name``, which has the bootstrap ``variances``.

        Its entries along ``axis`` share one signal fraction s. If a change is normal signal plus
        normal noise, the signal has the posterior mean s * change, and the variance s * noise.
        """
        changes = self.changes[name]
        noise = self.estimate_noise(name, variances)
        total_squares = np.nansum(changes**2, axis=axis, keepdims=True)
        total_noise = np.nansum(noise, axis=axis, keepdims=True)
        fractions = np.where(total_squares > total_noise, 1 - total_noise / total_squares, 0)
        mean_squares = (fractions * changes) ** 2 + fractions * noise
        return BiasEstimate(self.multiplier * np.sqrt(mean_squares), fractions)


def _smooth_components(fit: FittedModel[LocalPCA], solve: SolveFunction, values: Array) -> Results:
    """Run ``solve`` on each component's moments of ``values`` (components, features, places)."""
    weights = 1.0 if fit.sample.weights is None else fit.sample.weights
    changes = []
    for component_values in values:
        has_fit = ~np.isnan(component_values[0])
        features = MomentFeatures(np.nan_to_num(component_values), weights * has_fit)
        changes.append(fit.windows.solve_sums(solve, features, component_values))
    return {name: np.array([change[name] for change in changes]) for name in changes[0]}


def _solve_component_changes(moments: Moments, focal_values: Array) -> Results:
    """Compare one component's loadings and percent (the last row) with their window means.

    The smoothed loadings are E[v vᵀ] times the focal v, which does not depend on the signs.
    """
    loadings = focal_values[:-1]
    mean = moments.mean[:-1]
    smoothed = np.einsum("ijm,jm->im", moments.covariance[:-1, :-1], loadings)
    smoothed += mean * dot_columns(mean, loadings)
    return {
        "load": smoothed / np.sqrt(dot_columns(smoothed, smoothed)) - loadings,
        "rotation": np.maximum(1 - dot_columns(smoothed, loadings), 0),
        "pct": moments.mean[-1] - focal_values[-1],
    }


def _solve_rotated_changes(moments: Moments, loadings: Array) -> Results:
    return {"rotated_load": moments.mean - loadings}
