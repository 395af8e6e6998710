"""A quick subset of GWPCA's and GWSummary's calibration in tests/benchmarks."""

import numpy as np
import pandas as pd
import pytest

import geoweighted as gw

from ..benchmarks import pca_calibration as calibration
from ..benchmarks.interval_calibration import measure_unrotated_layer
from ..benchmarks.pca_cases import NULL_LAYER_COUNT, SEEDS, fit_gwpca
from ..support.error_rates import assert_nominal_level, simulate_cases
from ..support.fields import VARIABLE_NAMES, PCACase
from ..support.layers import BOSTON_VARIABLES

CORRELATION_NAMES = ["corr_x0__x1", "corr_x2__x3", "corr_x1__x4"]  # share few variables


def simulate_pca_p_values(case, seed):
    """Return the p-values of three components, globally and anywhere, and of three correlations."""
    layer, _ = case.simulate_layer(seed)
    pca_model = gw.GWPCA(VARIABLE_NAMES, n_components=3, **calibration.TEST_OPTIONS).fit(layer)
    pca_test = pca_model.stationarity_test(NULL_LAYER_COUNT, seed)
    summary_model = gw.GWSummary(VARIABLE_NAMES, **calibration.TEST_OPTIONS).fit(layer)
    summary_test = summary_model.stationarity_test(NULL_LAYER_COUNT, seed)
    return {
        "loadings": pca_test.p_values.filter(like="loadings"),
        "loadings anywhere": pca_test.local_p_values.filter(like="loadings").min(),
        "correlations": summary_test.p_values[CORRELATION_NAMES],
    }


def test_loadings_and_correlation_tests_hold_their_level():
    cases = [
        PCACase(200, autocorrelated_fraction=0.9, correlation_range=0.1),
        PCACase(200, autocorrelated_fraction=0.6, correlation_range=0.1, tails="t", scale_ratio=3),
        PCACase(300, "sites", autocorrelated_fraction=0.3),
    ]
    outcomes = simulate_cases(simulate_pca_p_values, cases, 22)
    for name in outcomes[0][0]:
        assert_nominal_level([[layer[name] for layer in layers] for layers in outcomes])


@pytest.mark.parametrize(
    "case",
    [
        PCACase(300, autocorrelated_fraction=0.9),
        PCACase(300, tails="t", scale_ratio=3),
        PCACase(300, "sites", autocorrelated_fraction=0.3),
    ],
    ids=str,
)
def test_intervals_cover_constant_loadings(case):
    coverages = [measure_unrotated_layer(case, seed)["loadings"] for seed in SEEDS[:15]]
    assert 0.82 <= np.mean(coverages) <= 0.98


def test_rotating_loadings_are_detected_estimated_and_covered():
    case = PCACase(rotation_degrees=45, autocorrelated_fraction=0.6)

    def average_layers(measure):
        return pd.DataFrame([measure(case, seed) for seed in SEEDS[:10]]).mean()

    rejections = average_layers(calibration.measure_false_alarms)
    assert rejections["pc1 loadings"] >= 0.9
    assert rejections["pc1"] <= 0.3
    errors = average_layers(calibration.measure_angular_errors)
    assert errors["searched"] <= 1.3 * errors.min()
    assert 0.8 <= average_layers(measure_unrotated_layer)["loadings"] <= 0.97


def compute_median_p_value(models, name, null):
    tests = [model.stationarity_test(NULL_LAYER_COUNT, 0, null=null) for model in models]
    return np.median([test.p_values[name] for test in tests])


def test_only_the_shuffle_null_mistakes_autocorrelation_for_varying_loadings():
    case = PCACase(autocorrelated_fraction=0.9)
    models = [fit_gwpca(case.simulate_layer(seed)[0], bandwidth=100) for seed in range(8)]
    assert compute_median_p_value(models, "pc1 loadings", "shuffle") == 0.05
    assert compute_median_p_value(models, "pc1 loadings", "spatial") > 0.2


def test_default_bandwidth_of_gwsummary_is_near_the_best_for_correlations():
    case = PCACase(rotation_degrees=45, trend=3, autocorrelated_fraction=0.5)
    errors = []
    for seed in range(5):
        layer, covariances = case.simulate_layer(seed)
        expected = covariances[:, 0, 1] / np.sqrt(covariances[:, 0, 0] * covariances[:, 1, 1])
        models = (
            gw.GWSummary(VARIABLE_NAMES, bandwidth=bandwidth).fit(layer)
            for bandwidth in (None, 40, 80, 160, 320, 600)
        )
        errors.append(
            [(model.correlations_["x0", "x1"] - expected).abs().mean() for model in models]
        )
    default_error, *given_errors = np.mean(errors, axis=0)
    assert default_error <= 1.15 * min(given_errors)


@pytest.mark.parametrize("dataset", ["boston", "dublin"])
def test_signs_resist_noise_and_ranks_respect_dominance(dataset, request):
    fixture = request.getfixturevalue(dataset)
    layer, names = (fixture, BOSTON_VARIABLES) if dataset == "boston" else fixture
    model = gw.GWPCA(names, n_components=3, bandwidth=61).fit(layer)
    reversals, opposed_pairs = calibration.measure_sign_stability(model, layer, names, range(10))
    assert reversals[0] <= 0.01
    assert opposed_pairs[0] <= 0.035
    inversion_count, pair_count = calibration.count_rank_inversions(model, layer, names)
    assert pair_count > 0
    assert inversion_count <= pair_count / 200
