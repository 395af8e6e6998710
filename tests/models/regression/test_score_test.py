"""The regressions' test under ``null="spatial"``, and its parts against their dense versions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import geoweighted as gw
from geoweighted.inference.conditioning import find_conditioning_rows, order_rows
from geoweighted.inference.whitening import NoiseCovarianceModel
from geoweighted.inference.wild_bootstrap import LeastSquaresFit

from ...support.score_cases import ScoreCase

CASE = ScoreCase(rows=300, x_kind="white", x_amplitude=1.5)
LAYER = CASE.simulate_layer(0)
DRAW_COUNT = 39
MIN_P_VALUE = 1 / (1 + DRAW_COUNT)


def run_test(layer=LAYER, formula=CASE.formula, sample_weight=None, **options):
    model = gw.GWR(formula, bandwidth=np.inf, **options).fit(layer, sample_weight=sample_weight)
    return model.stationarity_test(DRAW_COUNT, 0)


def test_conditioning_rows_are_the_nearest_earlier_ones():
    points = np.random.default_rng(0).random((2, 200))
    order = order_rows(points)
    neighbors = find_conditioning_rows(points, None)
    distances = cdist(points.T, points.T)
    for position, row in enumerate(order):
        earlier = order[:position]
        expected = earlier[np.argsort(distances[row, earlier])]
        actual = neighbors[row][neighbors[row] >= 0]
        assert len(actual) >= min(position, 8)
        assert list(actual) == list(expected[: len(actual)])


def test_the_filter_of_a_small_layer_is_the_exact_precision_with_an_unknown_mean():
    rng = np.random.default_rng(0)
    points = rng.random((2, 13))
    weights = rng.lognormal(size=13)
    groups = rng.integers(4, size=13)
    errors = NoiseCovarianceModel(points, None, weights, [groups])
    contrasts = errors.build_filter(np.array([0.5, 0.2, 0.7, 0, 1.5, 0, 0])).toarray()
    distances = cdist(points.T, points.T)
    field_range = 2 * np.median(distances[np.triu_indices(13, 1)])
    covariance = np.diag(0.5 / weights + 0.2) + 0.7 * np.equal.outer(groups, groups)
    precision = np.linalg.inv(covariance + 1.5 * np.exp(-distances / field_range))
    totals = precision.sum(axis=1)
    expected = precision - np.outer(totals, totals) / totals.sum()
    assert_allclose(contrasts.T @ contrasts, expected, atol=1e-10)


def test_a_draw_is_a_refit_without_the_dropped_block():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(60, 7))
    response, contrast = rng.normal(size=(2, 60))
    directions = rng.normal(size=(3, 60))
    clusters = np.arange(60) // 4
    signs = rng.choice([-1, 1], 15)
    fit, basis = LeastSquaresFit.from_columns(columns, response).drop_block(slice(2, 5))

    retained = np.delete(columns, slice(2, 5), axis=1)
    hat = retained @ np.linalg.pinv(retained)
    residuals = response - hat @ response
    parts = contrast * (clusters == np.arange(15)[:, None])
    leverages = np.einsum("gi,ij,gj->g", parts, hat, parts) / (parts**2).sum(axis=1)
    draw = residuals * (signs / np.sqrt(1 - leverages))[clusters]
    assert_allclose(fit.residuals, residuals, atol=1e-7)
    assert_allclose(basis @ basis.T, columns @ np.linalg.pinv(columns) - hat, atol=1e-7)
    actual = fit.compute_cluster_scores(directions, contrast, clusters) @ signs
    assert_allclose(actual, directions @ (draw - hat @ draw), atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        gw.MGWR(CASE.formula, bandwidth=150),
        gw.GWR(CASE.formula, bandwidth=60, global_terms=["x"]),
        gw.GWR(CASE.formula, bandwidth=60, max_condition=1.5),
        gw.GWR(CASE.formula, graph=gw.weights.knn(LAYER, 50)),
        gw.GWR(CASE.formula, bandwidth=60, distances=cdist(*[LAYER.get_coordinates()] * 2)),
    ],
    ids=["mgwr", "mixed", "ridge", "graph", "distances"],
)
def test_all_models_of_the_same_data_share_the_test(model):
    expected = run_test()
    actual = model.fit(LAYER).stationarity_test(DRAW_COUNT, 0)
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame())
    assert actual.p_values.x == MIN_P_VALUE


def test_the_order_of_the_rows_the_threads_and_the_units_have_no_effect():
    expected = run_test(n_jobs=1)
    shuffled = LAYER.sample(frac=1, random_state=0).eval("x = 1e6 * x + 1e7").eval("y = y / 1e9")
    actual = run_test(shuffled, n_jobs=2)
    assert_allclose(actual.observed, expected.observed, rtol=1e-3)
    assert_allclose(actual.nonlinear_p_values, expected.nonlinear_p_values)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
def test_every_family_detects_the_slope_that_varies(family):
    is_binary = family == "binomial"
    case = replace(CASE, rows=800, x_amplitude=2.5, family="binomial" if is_binary else "poisson")
    test = run_test(case.simulate_layer(0), family=family, offset=None if is_binary else "people")
    assert test.p_values.x == MIN_P_VALUE
    assert test.p_values.z > 0.05


def test_a_curve_is_told_from_a_varying_slope():
    test = run_test(ScoreCase(curve="square", z_amplitude=2).simulate_layer(0))
    assert test.nonlinear_p_values.x == test.p_values.z == MIN_P_VALUE
    assert min(test.p_values.x, test.nonlinear_p_values.z) > 0.05
    assert list(test.nonlinear_p_values.index) == ["x", "z"]


def test_local_p_values_single_out_the_district_that_differs():
    layer = ScoreCase(rows=1000, x_kind="white").simulate_layer(0)
    u, v = layer.get_coordinates().rank(pct=True).to_numpy().T
    layer["y"] += 2 * layer.x * (np.hypot(u, v) < 0.4)
    is_flagged = run_test(layer).local_p_values.x <= 0.05
    assert is_flagged[np.hypot(u, v) < 0.3].all()
    assert not is_flagged[np.hypot(u, v) > 0.9].any()


@pytest.mark.parametrize("site_count", [1, 8, 60])
def test_a_slope_that_changes_over_time_is_detected(site_count):
    layer = ScoreCase(rows=480, x_kind="white").simulate_layer(0)
    indices = np.arange(len(layer))
    layer = layer.set_geometry(layer.geometry.array[indices % site_count])
    layer["t"] = indices // site_count
    layer["y"] += 2 * layer.x * layer.t / layer.t.max()
    assert run_test(layer, time="t").p_values.x == MIN_P_VALUE
    assert not run_test(layer).p_values.x <= 0.05


def test_rows_of_zero_weight_have_no_effect():
    weights = np.resize([0.0, 1.0, 3.0], len(LAYER))
    corrupted = LAYER.assign(y=LAYER.y + 1e3 * (weights == 0) * LAYER.z * LAYER.geometry.x.rank())
    expected = run_test(sample_weight=weights)
    actual = run_test(corrupted, sample_weight=weights)
    assert_allclose(actual.observed, expected.observed, rtol=1e-3)
    assert actual.local_p_values.notna().all(axis=None)


@pytest.mark.parametrize(
    ("formula", "name", "reason"),
    [
        ("y ~ x + north", "north", "changes so smoothly"),
        ("y ~ 0 + x + C(side)", "C(side)[a]", "the other predictors and the level determine it"),
        ("exact ~ x + z", "x", "leaves no residuals"),
        ("I(x**2) ~ x + z", "x", "leaves no residuals"),
    ],
)
def test_an_untestable_term_is_missing_with_the_reason(formula, name, reason):
    layer = LAYER.assign(
        north=LAYER.geometry.y, side=np.resize(["a", "b"], len(LAYER)), exact=LAYER.x - LAYER.z
    )
    test = run_test(layer, formula)
    assert set(test.untested_reasons) == set(test.p_values.index[test.p_values.isna()])
    assert test.local_p_values[name].isna().all()
    assert reason in test.untested_reasons[name]
    assert f"{name} was not tested, because " in repr(test)


def test_a_model_of_the_level_alone_is_tested():
    test = run_test(formula="y ~ 1")
    assert test.p_values.to_dict() == {"Intercept": MIN_P_VALUE}
    assert test.nonlinear_p_values.empty


def test_only_shuffles_need_a_searched_bandwidth_to_repeat_the_search():
    model = gw.GWR(CASE.formula, bandwidth=60).fit(LAYER)
    actual = model.stationarity_test(DRAW_COUNT, 0, search=True)
    pd.testing.assert_frame_equal(actual.simulated, run_test().simulated)
    with pytest.raises(ValueError, match="needs a model whose bandwidth came from a search"):
        model.stationarity_test(2, null="shuffle", search=True)
