"""Coverage of GWPCA's 90% intervals: python -m tests.benchmarks.interval_calibration

Each layer gets the searched bandwidth.
"""

import sys
import warnings
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from unittest.mock import patch

import numpy as np
import pandas as pd

import geoweighted as gw
from geoweighted.models.pca import resampling

from ..support.fields import (
    VARIABLE_NAMES,
    compute_axis_angle,
    compute_first_component,
    simulate_locations,
    simulate_noise,
)
from ..support.layers import build_point_layer, make_variable_names
from .pca_cases import (
    LARGE_CASE,
    ROTATING_CASES,
    SEEDS,
    STATIONARY_CASES,
    fit_gwpca,
    simulate_censuses,
)

BOOTSTRAP_DRAW_COUNT = 40  # enough for a coverage that is averaged over places and layers
LEVEL = 0.9
LARGE_TURNING_CASE = replace(LARGE_CASE, rotation_degrees=45)
SIMPLE_STRUCTURE = np.array([[0.85, 0.8, 0.7, 0, 0, 0], [0, 0, 0, 0.8, 0.7, 0.6]])
FACTOR_VARIABLE_NAMES = make_variable_names(SIMPLE_STRUCTURE.shape[1])
_VARIMAX_ANGLE_COUNT = 2000  # over a quarter turn, which resolves loadings to 0.001


@dataclass(frozen=True)
class FactorCase:
    """Six variables of variance 1, of which three load on each of two independent factors.

    The loadings of x2 turn toward the second factor by ±``rotation_degrees`` from west to east, and
    those of x3 toward the first from south to north.
    """

    rows: int = 600
    layout: str = "uniform"
    autocorrelated_fraction: float = 0.0
    correlation_range: float = 0.05
    rotation_degrees: float = 0.0

    def __str__(self):
        return (
            f"Two factors, {self.rows} {self.layout}, {self.autocorrelated_fraction:.0%} "
            f"autocorrelated over {self.correlation_range:g}, turning ±{self.rotation_degrees:g}°"
        )

    def simulate_layer(self, seed):
        """Return a layer, and the true covariances (rows, 6, 6) of its variables."""
        rng = np.random.default_rng(seed)
        points, site_indices = simulate_locations(self.layout, self.rows, rng)
        angles = np.zeros((self.rows, len(FACTOR_VARIABLE_NAMES)))
        angles[:, 2:4] = np.radians(self.rotation_degrees) * (2 * np.clip(points, 0, 1) - 1)
        plane = (SIMPLE_STRUCTURE[0] + 1j * SIMPLE_STRUCTURE[1]) * np.exp(1j * angles)
        unique_loadings = np.sqrt(1 - np.abs(plane) ** 2)[..., None] * np.eye(plane.shape[1])
        loadings = np.dstack([plane.real, plane.imag, unique_loadings])
        scores = simulate_noise(
            points,
            site_indices,
            loadings.shape[-1],
            self.autocorrelated_fraction,
            self.correlation_range,
            rng,
        )
        table = pd.DataFrame(
            np.einsum("nij,jn->ni", loadings, scores), columns=FACTOR_VARIABLE_NAMES
        )
        return build_point_layer(points, table), loadings @ loadings.mT


FACTOR_CASES = [
    FactorCase(),
    FactorCase(autocorrelated_fraction=0.6),
    FactorCase(rotation_degrees=45),
    FactorCase(rotation_degrees=45, autocorrelated_fraction=0.6),
    FactorCase(layout="clustered", autocorrelated_fraction=0.6),
    FactorCase(autocorrelated_fraction=0.6, correlation_range=0.3),
]


def compute_two_component_loadings(covariances):
    """Return the first two eigenvectors times the roots of their eigenvalues: (..., 2, p)."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    return (eigenvectors * np.sqrt(eigenvalues)[..., None, :])[..., -2:].mT


def compute_true_rotated_loadings(covariances, fitted_target):
    """Return the rotated loadings (rows, 2, p) of the true ``covariances``.

    Their target is the varimax of the mean covariance, by grid search. It takes only its order and
    signs from ``fitted_target``.
    """
    first, second = compute_two_component_loadings(covariances.mean(axis=0))
    angles = np.linspace(0, np.pi / 2, _VARIMAX_ANGLE_COUNT)
    planes = np.outer(np.exp(1j * angles), first + 1j * second)
    normalized = planes / np.abs(planes)
    plane = planes[((normalized.real**2).var(axis=1) + (normalized.imag**2).var(axis=1)).argmax()]
    target = max(
        map(np.array, permutations([plane.real, plane.imag])),
        key=lambda candidate: np.abs((candidate * fitted_target).sum(axis=1)).sum(),
    )
    target *= np.sign((target * fitted_target).sum(axis=1, keepdims=True))
    loadings = compute_two_component_loadings(covariances)
    left, _, right = np.linalg.svd(target @ loadings.mT)
    return left @ right @ loadings


def compute_coverage(intervals, prefix, expected):
    """Return the fraction of ``expected`` within the bounds whose columns start with ``prefix``."""
    lower = intervals.filter(regex=f"^{prefix}_lo").to_numpy()
    upper = intervals.filter(regex=f"^{prefix}_hi").to_numpy()
    return ((lower <= expected) & (expected <= upper)).mean()


def measure_first_component(model, true_loadings, seed):
    """Return the intervals, and the coverage of pc1's loadings and of its confidence cone."""
    loadings = model.components_.to_numpy()
    expected = true_loadings * np.sign((true_loadings * loadings).sum(axis=1, keepdims=True))
    intervals = model.intervals(LEVEL, BOOTSTRAP_DRAW_COUNT, seed)
    return intervals, {
        "loadings": compute_coverage(intervals, "pc1", expected),
        "cone": (compute_axis_angle(loadings, expected) <= intervals.pc1_angle).mean(),
        "global fits": np.isinf(model.bandwidth_),
    }


def measure_unrotated_layer(case, seed):
    layer, covariances = case.simulate_layer(seed)
    true_loadings = compute_first_component(covariances)
    intervals, rates = measure_first_component(fit_gwpca(layer), true_loadings, seed)
    eigenvalues = np.linalg.eigvalsh(covariances)
    true_percent = 100 * eigenvalues[:, -1:] / eigenvalues.sum(axis=1, keepdims=True)
    return rates | {"percent": compute_coverage(intervals, "pc1_pct", true_percent)}


def measure_census_layer(rotation_degrees, seed):
    layer, true_loadings = simulate_censuses(rotation_degrees, seed)
    model = fit_gwpca(layer, standardize=False, time="t")
    return measure_first_component(model, true_loadings, seed)[1]


def measure_rotated_layer(case, seed, **options):
    layer, covariances = case.simulate_layer(seed)
    model = gw.GWPCA(
        FACTOR_VARIABLE_NAMES, n_components=2, rotation="varimax", n_jobs=1, **options
    ).fit(layer)
    expected = compute_true_rotated_loadings(covariances, model.global_rotated_loadings_.to_numpy())
    intervals = model.intervals(LEVEL, BOOTSTRAP_DRAW_COUNT, seed)
    return {
        "loadings": compute_coverage(intervals, r"rc\d", expected.reshape(len(layer), -1)),
        "global fits": np.isinf(model.bandwidth_),
    }


def compare_sampled_windows(case, seed):
    """Return the intervals' relative differences in width from those with every window solved."""
    model = gw.GWPCA(VARIABLE_NAMES, n_jobs=1).fit(case.simulate_layer(seed)[0])

    def compute_widths():
        intervals = model.intervals(LEVEL, BOOTSTRAP_DRAW_COUNT, seed)
        return intervals.filter(like="_hi").to_numpy() - intervals.filter(like="_lo").to_numpy()

    widths = compute_widths()
    with patch.object(resampling, "_MIN_WINDOW_COUNT", case.rows):
        return np.abs(widths / compute_widths() - 1)


def print_sampling_differences():
    for layout in ("uniform", "clustered"):
        differences = compare_sampled_windows(replace(LARGE_TURNING_CASE, layout=layout), SEEDS[0])
        print(f"{layout}: mean {differences.mean():.3f}, 99% {np.quantile(differences, 0.99):.3f}")


def print_coverage(name, measure_layer, seeds=SEEDS):
    outcomes = pd.DataFrame(map(measure_layer, seeds))
    rates = ", ".join(f"{column} {rate:.3f}" for column, rate in outcomes.mean().items())
    print(f"{name}: {rates}; standard error {outcomes['loadings'].sem():.3f}", flush=True)


MEASUREMENTS = {
    **{
        str(case): partial(measure_unrotated_layer, case)
        for case in (*STATIONARY_CASES, *ROTATING_CASES, LARGE_TURNING_CASE, LARGE_CASE)
    },
    **{
        f"Censuses, turning {degrees}° a date": partial(measure_census_layer, degrees)
        for degrees in (0, 30)
    },
    **{str(case): partial(measure_rotated_layer, case) for case in FACTOR_CASES},
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:] in ([], ["sampling"]):
        print_sampling_differences()
    # Each argument selects the cases whose names contain it.
    for name, measure_layer in MEASUREMENTS.items():
        if any(pattern in name for pattern in sys.argv[1:] or [""]):
            print_coverage(name, measure_layer)
