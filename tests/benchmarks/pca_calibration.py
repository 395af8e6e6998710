"""GWPCA's test, bandwidth and leading variable: python -m tests.benchmarks.pca_calibration

Add the names of `GROUPS` to run a part.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree
from sklearn.base import clone

import geoweighted as gw

from ..support.fields import (
    VARIABLE_NAMES,
    PCACase,
    build_point_layer,
    compute_axis_angle,
    compute_first_component,
    simulate_locations,
    simulate_noise,
)
from ..support.layers import make_variable_names
from .pca_cases import (
    ALPHA,
    LARGE_CASE,
    NULL_LAYER_COUNT,
    SEEDS,
    STATIONARY_CASES,
    load_real_layers,
    simulate_censuses,
)

POWER_NULL_LAYER_COUNT = 99  # the default; fewer keep the level exact, but lose power
LEADER_THRESHOLD = 1.645
TEST_OPTIONS = {"bandwidth": 50, "n_jobs": 1}  # the test does not depend on the bandwidth
AUTOCORRELATED = PCACase(autocorrelated_fraction=0.6)
NULL_CASES = [
    *STATIONARY_CASES,
    replace(AUTOCORRELATED, town_count=30),
    replace(AUTOCORRELATED, town_count=90),
]
SPREAD_CASE = replace(AUTOCORRELATED, first_scale_ratio=4)  # its correlations are constant
POWER_CASES = [
    PCACase(400, rotation_degrees=20, autocorrelated_fraction=0.7),
    PCACase(400, rotation_degrees=30, autocorrelated_fraction=0.9, correlation_range=0.3),
]
# With two components retained, the first turns toward the second or toward the dropped third.
BANDWIDTH_CASES = [
    PCACase(rotation_degrees=45, autocorrelated_fraction=fraction, rotation_axis=axis)
    for axis in (1, 2)
    for fraction in (0, 0.6)
]


@dataclass(frozen=True)
class TieCase:
    """Six variables with equal loadings on one factor."""

    layout: str = "uniform"
    has_heavy_tails: bool = False
    robust: bool = False

    def simulate_layer(self, seed):
        rng = np.random.default_rng(seed)
        points, site_ids = simulate_locations(self.layout, 600, rng)
        noise = simulate_noise(points, site_ids, 7, 0, 1, rng)
        values = noise[0] + noise[1:]
        if self.has_heavy_tails:
            values *= np.sqrt(3 / rng.chisquare(5, len(points)))
        return build_point_layer(points, pd.DataFrame(values.T, columns=make_variable_names(6)))


TIE_CASES = [
    TieCase(),
    TieCase("sites"),
    TieCase(has_heavy_tails=True),
    TieCase(has_heavy_tails=True, robust=True),
]


def measure_certain_leaders(case, seed, bandwidth=None):
    """Return the fraction of the places whose first component is shown with a certain leader."""
    model = gw.GWPCA(
        make_variable_names(6), n_components=1, bandwidth=bandwidth, robust=case.robust, n_jobs=1
    )
    table = model.fit(case.simulate_layer(seed)).to_geodataframe()
    return (table["pc1_lead_z"] >= LEADER_THRESHOLD).mean()


def list_rejections(model, seed, names, null_layer_count=NULL_LAYER_COUNT):
    """Return whether each named result is rejected overall, and anywhere on the map."""
    test = model.stationarity_test(null_layer_count, seed)
    anywhere = test.local_p_values[names].min().add_suffix(" anywhere")
    return pd.concat([test.p_values[names], anywhere]) <= ALPHA


def measure_correlation_rejections(case, seed):
    model = gw.GWSummary(VARIABLE_NAMES[:2], **TEST_OPTIONS)
    return list_rejections(model.fit(case.simulate_layer(seed)[0]), seed, ["corr_x0__x1"])


def measure_false_alarms(case, seed, **options):
    model = gw.GWPCA(VARIABLE_NAMES, **TEST_OPTIONS, **options).fit(case.simulate_layer(seed)[0])
    return list_rejections(model, seed, ["covariance", "pc1 loadings", "pc2 loadings", "pc1"])


def measure_power(case, seed):
    """The eigenvalues and the third component are constant: their rejections are false alarms."""
    model = gw.GWPCA(VARIABLE_NAMES, n_components=3, **TEST_OPTIONS).fit(
        case.simulate_layer(seed)[0]
    )
    names = ["covariance", "pc1 loadings", "pc3 loadings", "pc1"]
    return list_rejections(model, seed, names, POWER_NULL_LAYER_COUNT)


def measure_census_rejections(rotation_degrees, seed):
    options = {"standardize": False, "time": "t", "time_scale": 0, **TEST_OPTIONS}
    model = gw.GWPCA(VARIABLE_NAMES, n_components=1, **options)
    model.fit(simulate_censuses(rotation_degrees, seed)[0])
    return list_rejections(model, seed, ["covariance", "pc1 loadings"])


def measure_angular_errors(case, seed):
    """Return pc1's mean error in degrees, at the searched bandwidth and at eight given ones."""
    layer, covariances = case.simulate_layer(seed)
    expected = compute_first_component(covariances)
    errors = {}
    for bandwidth in [None, *np.geomspace(60, case.rows, 8).round()]:
        model = gw.GWPCA(VARIABLE_NAMES, bandwidth=bandwidth, n_jobs=1).fit(layer)
        angles = compute_axis_angle(model.components_["pc1"].to_numpy(), expected)
        errors[f"{bandwidth:g}" if bandwidth else "searched"] = angles.mean()
    return errors


def compute_jump_fractions(layer, loadings, variable_count):
    """Return for each component the fraction of neighbouring pairs that differ by over 45°."""
    vectors = loadings.to_numpy().reshape(len(layer), -1, variable_count)
    vectors = vectors / np.linalg.norm(vectors, axis=2, keepdims=True)
    points = layer.centroid.get_coordinates()
    neighbors = cKDTree(points).query(points, 7)[1][:, 1:]
    cosines = np.einsum("nqp,nkqp->nkq", vectors, vectors[neighbors])
    return (cosines < np.sqrt(0.5)).mean(axis=(0, 1))


def measure_sign_stability(model, layer, names, seeds):
    """Return two fractions for each component.

    The first is of places whose sign reverses under noise of 0.1 standard deviations, and the
    second of neighbouring pairs whose loadings are opposed.
    """
    shape = (len(layer), -1, len(names))
    loadings = model.components_.to_numpy().reshape(shape)
    orient = dict(model.global_components_.idxmax(axis=1))
    noisy_model = clone(model).set_params(bandwidth=model.bandwidth_, orient=orient)
    cosines = []
    for seed in seeds:
        noise = 0.1 * np.random.default_rng(seed).normal(size=layer[names].shape)
        noisy_model.fit(layer.assign(**layer[names] + noise * layer[names].std().to_numpy()))
        cosines.append((noisy_model.components_.to_numpy().reshape(shape) * loadings).sum(axis=2))
    points = layer.centroid.get_coordinates()
    neighbors = cKDTree(points).query(points, 7)[1][:, 1:]
    neighbor_cosines = np.einsum("nqp,nkqp->nkq", loadings, loadings[neighbors])
    return (np.array(cosines) < -0.5).mean(axis=(0, 1)), (neighbor_cosines < -0.5).mean(axis=(0, 1))


def count_rank_inversions(model, layer, names):
    """Count the pairs in which a Pareto-dominant place ranks lower, and all dominated pairs."""
    ranks = model.composite_index(dict.fromkeys(names, 1), draws=2)["rank"].to_numpy(int)
    values = layer[names].to_numpy()
    dominates = (values[:, None] > values).all(axis=2)
    return int((dominates & (ranks[:, None] > ranks)).sum()), int(dominates.sum())


def print_stability(_map_function):
    for name, (layer, names) in load_real_layers().items():
        model = gw.GWPCA(names, n_components=3).fit(layer)
        reversals, opposed_pairs = measure_sign_stability(model, layer, names, SEEDS[:50])
        print(
            f"{name}, {model.bandwidth_}: reversed {reversals.round(4)}, "
            f"opposed neighbours {opposed_pairs.round(4)}"
        )
        print(f"{name}: dominated yet ranked higher", count_rank_inversions(model, layer, names))


def measure_outlier_rate(robust, bandwidth, seed):
    """Return the fraction of a clean layer's rows that are flagged as outliers."""
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=bandwidth, robust=robust, n_jobs=1)
    return model.fit(PCACase().simulate_layer(seed)[0]).outliers().outlier.mean()


def print_outlier_rates(map_function):
    for robust in (False, True):
        rates = [
            np.mean(list(map_function(partial(measure_outlier_rate, robust, bandwidth), SEEDS)))
            for bandwidth in (40, 100, 400)
        ]
        print(f"False outliers at 40, 100 and 400 neighbours, {robust=}:", np.round(rates, 4))


def print_means(measure, cases, map_function):
    for case in cases:
        means = pd.DataFrame(list(map_function(partial(measure, case), SEEDS))).mean()
        print(f"{case}:", means.round(3).to_dict(), flush=True)


def print_jump_fractions(_map_function):
    for name, (layer, names) in load_real_layers().items():
        model = gw.GWPCA(names, n_components=3, rotation="varimax").fit(layer)
        for loadings in (model.components_, model.rotated_loadings_):
            print(name, model.bandwidth_, compute_jump_fractions(layer, loadings, len(names)))


# By command-line name. Each takes a function like `map`, to run its layers in parallel.
GROUPS = {
    "false_alarms": partial(print_means, measure_false_alarms, NULL_CASES),
    "correlations": partial(
        print_means, measure_correlation_rejections, [SPREAD_CASE, *NULL_CASES]
    ),
    "local": partial(
        print_means, partial(measure_false_alarms, standardize="local"), [SPREAD_CASE]
    ),
    "large": partial(print_means, measure_false_alarms, [LARGE_CASE]),
    "power": partial(print_means, measure_power, POWER_CASES),
    "censuses": partial(print_means, measure_census_rejections, [0, 30]),
    "bandwidth": partial(print_means, measure_angular_errors, BANDWIDTH_CASES),
    "leaders": partial(print_means, measure_certain_leaders, TIE_CASES),
    "outliers": print_outlier_rates,
    "rotation": print_jump_fractions,
    "stability": print_stability,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with ProcessPoolExecutor(2) as pool:
        for name in sys.argv[1:] or GROUPS:
            GROUPS[name](pool.map)
