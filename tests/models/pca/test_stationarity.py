"""``GWPCA.stationarity_test``. tests/inference/test_pca_calibration.py has its error rates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw

from ...support import layers
from ...support.fields import VARIABLE_NAMES, PCACase
from .helpers import LAYER, simulate_one_factor_data


def test_permutation_test_has_its_nominal_level_and_detects_a_variance_trend():
    rng = np.random.default_rng(0)
    model = gw.GWPCA(n_components=1, bandwidth=50, n_jobs=1)

    def simulate_p_value(scale_trend):
        values, points = simulate_one_factor_data(rng, 150, 3)
        values *= 1 + scale_trend * points[:, :1]
        model.fit(values, geometry=points)
        return model.stationarity_test(19, rng, null="shuffle").p_values["pc1"]

    assert 0.02 <= np.mean([simulate_p_value(0) <= 0.05 for _ in range(300)]) <= 0.08
    assert np.mean([simulate_p_value(3) <= 0.05 for _ in range(20)]) >= 0.8


def test_null_statistics_depend_on_search_but_not_on_row_order():
    names = layers.make_variable_names(4)
    layer = layers.make_layer(rows=150)
    model = gw.GWPCA(names).fit(layer)
    test = model.stationarity_test(5, 1, null="shuffle")
    searched_test = model.stationarity_test(5, 1, null="shuffle", search=True)
    reordered_model = gw.GWPCA(names).fit(layer.sample(frac=1, random_state=0))
    assert_allclose(
        reordered_model.stationarity_test(5, 1, null="shuffle").simulated, test.simulated
    )
    assert_allclose(
        reordered_model.stationarity_test(5, 1).simulated, model.stationarity_test(5, 1).simulated
    )
    assert not np.allclose(test.simulated, searched_test.simulated)
    assert_allclose(test.p_values, (1 + (test.simulated >= test.observed).sum()) / 6)


@pytest.mark.parametrize(
    ("model", "name"), [(gw.GWPCA(n_components=1), "covariance"), (gw.GWSummary(), "corr_a__b")]
)
def test_local_p_values_locate_a_reversed_correlation(model, name):
    rng = np.random.default_rng(0)
    points = rng.random((1500, 2))
    x, noise = rng.normal(size=(2, 1500))
    distances = np.hypot(*(points - 0.25).T)
    table = pd.DataFrame({"a": x, "b": np.where(distances < 0.2, -0.6, 0.6) * x + 0.8 * noise})
    test = model.fit(table, geometry=points).stationarity_test(39, 0)
    assert test.p_values[name] == 1 / 40
    assert (test.local_p_values[name][distances < 0.1] <= 0.05).all()
    assert (test.local_p_values[name][distances > 0.4] > 0.05).mean() > 0.99


def run_scan(layer, names=VARIABLE_NAMES, null_layer_count=9, **options):
    model = gw.GWPCA(names, **{"bandwidth": 60, **options}).fit(layer)
    return model.stationarity_test(null_layer_count, 0)


def test_scan_does_not_depend_on_the_bandwidth():
    narrow = run_scan(LAYER)
    wide = run_scan(LAYER, bandwidth="global")
    assert_allclose(narrow.simulated, wide.simulated)
    assert_allclose(narrow.local_p_values, wide.local_p_values)
    assert narrow.p_values["covariance"] == 0.1


def test_a_changing_spread_is_found_in_the_eigenvalues_alone_even_by_a_global_fit():
    layer = PCACase(scale_ratio=3).simulate_layer(0)[0]
    p_values = run_scan(layer, null_layer_count=19, bandwidth="global").p_values
    assert (p_values <= 0.05).tolist() == [True, True, False, False, False]


def test_only_the_spatial_null_has_the_covariance_row_also_after_loading(tmp_path):
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=60).fit(LAYER)
    for null in ("spatial", "shuffle"):
        model.stationarity_test(3, 0, null=null)
        model.save(tmp_path / f"{null}.parquet")
        table = gw.load(tmp_path / f"{null}.parquet").to_geodataframe(findings=True)
        assert ("local_p_covariance" in table) == (null == "spatial")


def test_reflected_half_of_dublin_is_found(dublin):
    layer, names = dublin
    is_north = layer.centroid.y > layer.centroid.y.median()
    reflected = layer[["LARent", "Unempl", "LowEduc"]]
    reflected = reflected.mask(is_north, 2 * reflected[is_north].mean() - reflected, axis=0)
    test = run_scan(layer.assign(**reflected), names, 99, n_components=3)
    assert test.p_values["covariance"] <= 0.02
    assert (test.local_p_values["covariance"] <= 0.05).sum() > 50


def test_results_without_variance_have_no_p_value():
    assert np.isnan(run_scan(LAYER, ["x0"], n_components=1).p_values["covariance"])
    collinear = LAYER.assign(x2=LAYER.x0 + LAYER.x1)
    p_values = run_scan(collinear, VARIABLE_NAMES[:3], n_components=3).p_values
    assert p_values.filter(like="loadings").isna().tolist() == [False, False, True]
