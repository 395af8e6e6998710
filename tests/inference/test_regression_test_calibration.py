"""A quick subset of tests/benchmarks/score_calibration.py."""

from dataclasses import replace

import numpy as np

import geoweighted as gw

from ..benchmarks.score_calibration import ALPHA, NULL_CASES, POWER_CASES
from ..support.error_rates import assert_nominal_level, simulate_cases
from ..support.score_cases import ScoreCase

DRAW_COUNT = 19  # the fewest that allow a p-value of 5%


def simulate_p_values(case, seed):
    """Return the p-values of the two slopes."""
    return case.run_test(seed, DRAW_COUNT).p_values[["x", "z"]]


def test_slope_test_holds_its_level():
    names = [
        "A saturating effect",
        "An omitted interaction",
        "Town-level x, town effects",
        "Overdispersed counts",
        "Panel, site-level x",
    ]
    cases = [replace(NULL_CASES[name], rows=240) for name in names]
    assert_nominal_level(simulate_cases(simulate_p_values, cases, 20))


def test_a_slope_is_not_blamed_for_the_variation_of_a_correlated_one():
    case = replace(NULL_CASES["The other slope is a wave"], rows=240, correlation=0.8)
    x_p_values, z_p_values = np.transpose([simulate_p_values(case, seed) for seed in range(10)])
    assert np.median(z_p_values) == ALPHA
    assert np.median(x_p_values) > 0.2


def test_a_varying_slope_is_detected_under_shocks_by_date():
    case = POWER_CASES["1 + 0.6 sin(4v), dated panel, shocks by date"]
    p_values = np.array([simulate_p_values(case, seed).x for seed in range(10)])
    assert np.mean(p_values <= ALPHA) >= 0.7


def test_only_the_shuffle_null_mistakes_autocorrelation_for_a_varying_slope():
    case = ScoreCase(rows=300, autocorrelated_fraction=0.9)
    model = gw.GWR(case.formula, bandwidth=60, cov_type="classic")
    p_values = {"shuffle": [], "spatial": []}
    for seed in range(9):
        model.fit(case.simulate_layer(seed))
        for null, values in p_values.items():
            values.append(model.stationarity_test(DRAW_COUNT, 0, null=null).p_values.x)
    assert np.median(p_values["shuffle"]) == ALPHA
    assert np.median(p_values["spatial"]) > 0.2
