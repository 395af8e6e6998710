"""Accuracy, error rates and cost of imputation: python -m tests.benchmarks.imputation

Each layer gets the default, searched bandwidth. No method was tuned on these seeds.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import geoweighted as gw

from ..support.fields import VARIABLE_NAMES, PCACase, compute_axis_angle, compute_first_component
from ..support.incomplete import censor_cells, delete_cells, delete_district
from .interval_calibration import measure_first_component
from .pca_cases import ALPHA, NULL_LAYER_COUNT, SEEDS, fit_gwpca

STATIONARY_CASE = PCACase(rows=400, autocorrelated_fraction=0.6)
ROTATING_CASE = PCACase(rows=400, autocorrelated_fraction=0.6, rotation_degrees=45)
PATTERNS = {
    "complete": lambda layer, seed: layer,
    "15% missing": lambda layer, seed: delete_cells(layer, VARIABLE_NAMES, 0.15, seed),
    "district": lambda layer, seed: delete_district(layer, VARIABLE_NAMES[0], 0.25),
    "25% censored": lambda layer, seed: censor_cells(layer, VARIABLE_NAMES[:2], 0.25),
}


def measure_accuracy(layer, names, fraction, seed):
    """Return pc1's mean angle from the complete layer's at all rows, by the option ``missing``."""
    incomplete_layer = delete_cells(layer, names, fraction, seed)
    expected = gw.GWPCA(names, n_jobs=1).fit(layer).components_["pc1"].to_numpy()
    angles = {}
    for missing in ("impute", "drop"):
        model = gw.GWPCA(names, missing=missing, n_jobs=1).fit(incomplete_layer)
        loadings = model.to_geodataframe(layer.geometry).filter(like="pc1_load_").to_numpy()
        angles[missing] = compute_axis_angle(loadings, expected).mean()
    return angles


def print_accuracy(seeds):
    for fraction in (0.05, 0.15):
        angles = pd.DataFrame(
            measure_accuracy(ROTATING_CASE.simulate_layer(seed)[0], VARIABLE_NAMES, fraction, seed)
            for seed in seeds
        )
        print(f"{fraction:.0%} missing:", angles.mean().round(2).to_dict())


def print_coverage(seeds):
    for name, make_incomplete in PATTERNS.items():
        coverages = []
        for seed in seeds:
            layer, covariances = ROTATING_CASE.simulate_layer(seed)
            model = fit_gwpca(make_incomplete(layer, seed), missing="impute")
            has_result = model.effective_size_.notna().mean()
            expected = compute_first_component(covariances)
            rates = measure_first_component(model, expected, seed)[1]
            coverages.append(rates["loadings"] / has_result)
        print(f"{name}: {np.mean(coverages):.1%}")


def print_rejections(seeds, case=STATIONARY_CASE):
    for name, make_incomplete in PATTERNS.items():
        rejections = []
        for seed in seeds:
            layer = make_incomplete(case.simulate_layer(seed)[0], seed)
            model = fit_gwpca(layer, missing="impute", bandwidth=50)  # which the test ignores
            test = model.stationarity_test(NULL_LAYER_COUNT, seed)
            local_p_values = test.local_p_values.min().add_suffix(" anywhere")
            rejections.append(pd.concat([test.p_values, local_p_values]) <= ALPHA)
        print(f"{name}:", pd.DataFrame(rejections).mean().round(3).to_dict())


def print_power(seeds):
    print_rejections(seeds, ROTATING_CASE)


def measure_cpu_time(layer, **options):
    start = time.process_time()
    gw.GWPCA(VARIABLE_NAMES, n_jobs=1, **options).fit(layer)
    return time.process_time() - start


def print_cost(seeds):
    for rows in (400, 20_000):
        layer, _ = PCACase(rows=rows, rotation_degrees=45).simulate_layer(seeds[0])
        for name, make_incomplete in PATTERNS.items():
            incomplete_layer = make_incomplete(layer, seeds[0])
            plain_time = min(measure_cpu_time(layer) for _ in range(3))
            total_time = min(measure_cpu_time(incomplete_layer, missing="impute") for _ in range(3))
            print(f"{rows:,} rows, {name}: {total_time:.2f} s, {total_time / plain_time:.1f} times")


MEASUREMENTS = {
    "accuracy": print_accuracy,
    "coverage": print_coverage,
    "rejections": print_rejections,
    "power": print_power,
    "cost": print_cost,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="*", choices=MEASUREMENTS)
    parser.add_argument("--first-seed", type=int, default=SEEDS.start)
    parser.add_argument("--layer-count", type=int, default=len(SEEDS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gw.MissingDataWarning)
    for measurement in arguments.measurements or MEASUREMENTS:
        print(measurement)
        MEASUREMENTS[measurement](
            range(arguments.first_seed, arguments.first_seed + arguments.layer_count)
        )
