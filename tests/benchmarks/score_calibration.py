"""The false positives and the power of the regressions' score test.

Run ``python -m tests.benchmarks.score_calibration``, optionally with some of the parts
``false_positives``, ``power`` and ``large``.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.stats import norm

from ..support.score_cases import ScoreCase

ALPHA = 0.05
DRAW_COUNT = 99
SEEDS = range(271_000, 271_200)
ROW_COUNTS = (*(200, 300, 400, 600) * 2, 1000, 2000)  # for the layers of a null case, in turn
LARGE_ROW_COUNT = 10_000
LARGE_LAYER_COUNT = 100
INDEPENDENT = {"x_kind": "white", "correlation": 0, "autocorrelated_fraction": 0}

# The slope of x is constant.
NULL_CASES = {
    "Independent rows": ScoreCase(**INDEPENDENT),
    "Autocorrelated": ScoreCase(),
    "Clustered points": ScoreCase(layout="clustered"),
    "A raster": ScoreCase(layout="raster"),
    "The other slope is a wave": ScoreCase(z_amplitude=3),
    "The other slope is a step": ScoreCase(z_amplitude=2, z_surface="step"),
    "A saturating effect": ScoreCase(curve="saturating"),
    "An omitted interaction": ScoreCase(interaction=0.7),
    "Eight predictors, a curve, another slope": ScoreCase(
        extra_count=6, curve="kink", z_amplitude=1
    ),
    "Town-level x, town effects": ScoreCase(x_kind="town", town_effect=0.7),
    "Spread follows x, independent errors": ScoreCase(spread="by x", autocorrelated_fraction=0),
    "Spread follows x, autocorrelated errors": ScoreCase(spread="by x"),
    "Spread follows the location": ScoreCase(spread="by place"),
    "Overdispersed counts": ScoreCase(family="poisson", level_amplitude=1),
    "Binary outcomes": ScoreCase(family="binomial", level_amplitude=1),
    "Panel, site-level x": ScoreCase(layout="sites", x_kind="site"),
    "Dated panel, shocks by date": ScoreCase(layout="sites", shock_scale=1),
}
# On 600 rows. Each Gaussian case with a varying slope also gets its limit.
POWER_CASES = {
    "1 + 0.4 sin(4v), correlated predictors": ScoreCase(x_amplitude=0.4),
    "1 + 0.4 sin(4v), uncorrelated predictors": ScoreCase(x_amplitude=0.4, correlation=0),
    "1 + 0.6 sin(4v), dated panel, shocks by date": ScoreCase(
        layout="sites", shock_scale=1, x_amplitude=0.6, **INDEPENDENT
    ),
    "1 + 0.6 sin(4v), overdispersed counts": ScoreCase(family="poisson", x_amplitude=0.6),
}
LARGE_CASES = {
    "Clustered, another slope, a curve": ScoreCase(
        layout="clustered", z_amplitude=2, z_surface="step", curve="saturating"
    ),
    "Town-level x, town effects": NULL_CASES["Town-level x, town effects"],
}


def measure_rejections(case, seed):
    """Return which tests of ``x`` reject on one layer, and whether it was tested."""
    test = case.run_test(seed, DRAW_COUNT)
    return {
        "varies": test.p_values.x <= ALPHA,
        "anywhere": test.local_p_values.x.min() <= ALPHA,
        "curved": test.nonlinear_p_values.x <= ALPHA,
        "z varies": test.p_values.z <= ALPHA,
        "Intercept": test.p_values.Intercept <= ALPHA,
        "untested": "x" in test.untested_reasons,
    }


def compute_power_limit(case, seed):
    """Return the power of the best two-sided test that knows the covariance and the slope's shape.

    It is the z-test of x sin(4v) in generalised least squares.
    """
    layer = case.simulate_layer(seed)
    columns = np.column_stack(
        [np.ones(len(layer)), layer.x, layer.z, layer.x * np.sin(4 * layer.v)]
    )
    factor = np.linalg.cholesky(case.compute_error_covariance(layer))
    whitened = solve_triangular(factor, columns, lower=True)
    expected_z = case.x_amplitude / np.sqrt(np.linalg.inv(whitened.T @ whitened)[-1, -1])
    return norm.sf(norm.isf(ALPHA / 2) + np.array([-expected_z, expected_z])).sum()


def print_percents(name, outcomes):
    print(name, (100 * pd.DataFrame(outcomes).mean()).round(1).to_dict(), flush=True)


def print_false_positives():
    for name, case in NULL_CASES.items():
        cases = [replace(case, rows=ROW_COUNTS[seed % len(ROW_COUNTS)]) for seed in SEEDS]
        print_percents(name, list(map(measure_rejections, cases, SEEDS, strict=True)))


def print_power():
    for name, case in POWER_CASES.items():
        outcomes = [measure_rejections(case, seed) for seed in SEEDS]
        if case.family == "gaussian" and case.x_amplitude:
            for outcome, seed in zip(outcomes, SEEDS, strict=True):
                outcome["limit"] = compute_power_limit(case, seed)
        print_percents(name, outcomes)


def print_large_layers():
    for name, case in LARGE_CASES.items():
        large_case = replace(case, rows=LARGE_ROW_COUNT)
        outcomes = [measure_rejections(large_case, seed) for seed in SEEDS[:LARGE_LAYER_COUNT]]
        print_percents(f"{name}, {LARGE_ROW_COUNT:,} rows", outcomes)


PARTS = {
    "false_positives": print_false_positives,
    "power": print_power,
    "large": print_large_layers,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
