"""Equal weights as a candidate of the search, and the outputs of a global fit."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn.base import clone

import geoweighted as gw
from geoweighted.engine.neighborhoods import equal_weights, kernel
from geoweighted.plotting.maps import ColorOptions, build_color_scale

from ..support import layers, oracle

NAMES = layers.make_variable_names(4)
MODELS = {
    "gwpca": gw.GWPCA(NAMES, n_components=1),
    "robust": gw.GWPCA(NAMES, n_components=1, robust=True),
    "summary": gw.GWSummary(NAMES, quantiles=True),
    "gaussian": gw.GWR(layers.make_formula(4)),
    "fixed": gw.GWR(layers.make_formula(4), fixed=True),
    "poisson": gw.GWR(layers.make_formula(4, "count"), family="poisson"),
    "negative_binomial": gw.GWR(layers.make_formula(4, "count"), family="negative_binomial"),
    "binomial": gw.GWR(layers.make_formula(4, "yes"), family="binomial"),
    "mixed": gw.GWR(layers.make_formula(4), global_terms=["x0"]),
    "gwda": gw.GWDA(NAMES, "yes"),
}


def make_stationary_layer(row_count=150, variable_count=4, seed=0):
    """Return a layer in which nothing varies over space or over the time ``t``."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, variable_count)) + rng.normal(size=(row_count, 1))
    table = pd.DataFrame(values).add_prefix("x")
    table["y"] = table.x0 + rng.normal(size=row_count)
    table["count"] = rng.poisson(np.exp(1 + 0.2 * table.x0))
    table["yes"] = 1 * (table.x0 + 2 * rng.normal(size=row_count) > 0)
    table["t"] = rng.integers(3, size=row_count)
    points = 5e5 + 1e5 * rng.random((2, row_count))
    return gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(*points), crs="EPSG:32617")


LAYER = make_stationary_layer()


def fit_global(name, layer=LAYER, **options):
    return clone(MODELS[name]).set_params(bandwidth="global", **options).fit(layer)


def test_few_rows_and_many_predictors_give_the_ordinary_regression():
    layer = make_stationary_layer(40, 10)
    model = gw.GWR(layers.make_formula(10)).fit(layer)
    design = np.column_stack([np.ones(40), layer[layers.make_variable_names(10)]])
    assert model.bandwidth_ == np.inf
    assert model._fitted_model.selection.search.is_at_upper_bound
    assert_allclose(model.aicc_, oracle.compute_aicc(design, layer.y.to_numpy(), np.ones((40, 40))))
    assert_allclose(model.predict(layer), design @ np.linalg.lstsq(design, layer.y)[0])


@pytest.mark.filterwarnings("ignore::geoweighted.GeoweightedWarning")
@pytest.mark.parametrize("name", MODELS)
def test_equal_weights_are_added_to_a_search_but_not_to_a_candidate_list(name):
    model = clone(MODELS[name]).fit(LAYER)
    assert np.isfinite(model.search_[np.inf])
    assert model.bandwidth_ == model.search_.idxmin()
    widest = model.search_.index[-2]
    assert list(model.set_params(bandwidth=[widest]).fit(LAYER).search_.index) == [widest]
    model.set_params(bandwidth=[widest, "global"]).fit(LAYER)
    assert list(model.search_.index) == [widest, np.inf]
    assert fit_global(name).bandwidth_ == np.inf


def test_lwlr_does_not_search_equal_weights():
    assert np.isfinite(gw.LWLR().fit(LAYER[["x0"]], LAYER.y).search_.index).all()


def test_equal_weights_win_a_tie_with_the_widest_boxcar():
    model = gw.GWR(layers.make_formula(10), kernel="boxcar").fit(make_stationary_layer(40, 10))
    assert_allclose(model.search_[40], model.search_[np.inf])
    assert model.bandwidth_ == np.inf


def test_subsampled_search_can_select_equal_weights():
    model = clone(MODELS["gwpca"]).fit(make_stationary_layer(4000))
    lower, upper = model.bandwidth_interval_
    assert model.bandwidth_ == upper == np.inf
    assert lower < 4000


@pytest.mark.parametrize("time_scale", [None, 1e4, [1e4, 1e5, np.inf]])
def test_equal_weights_have_no_time_scale(time_scale):
    model = gw.GWR(layers.make_formula(10), time="t", time_scale=time_scale)
    model.fit(make_stationary_layer(60, 10))
    assert (model.bandwidth_, model.time_scale_) == (np.inf, 0)
    if not np.isscalar(time_scale):
        assert model.time_search_.bandwidth.iloc[0] == np.inf


@pytest.mark.parametrize("name", ["gaussian", "poisson"])
def test_equal_weights_respect_infinite_time_scale_and_past_only(name):
    by_date = fit_global(name, time="t", time_scale=np.inf).coef_
    past_only = fit_global(name, time="t", time_scale=5, past_only=True).coef_
    is_second = LAYER.t == 1
    assert_allclose(by_date[is_second], fit_global(name, LAYER[is_second]).coef_)
    expected = fit_global(name, LAYER[LAYER.t <= 1]).coef_
    assert_allclose(past_only[is_second], expected[is_second[expected.index]])


def count_listed_links(monkeypatch, model, layer):
    """Return the number of links in all the neighbour lists that a fit builds."""
    counts = []
    list_neighbors = kernel.list_neighbors
    list_rows_outside_folds = equal_weights.list_rows_outside_folds

    def record_link_count(neighbors):
        counts.append(len(neighbors.rows))
        return neighbors

    with monkeypatch.context() as patch:
        patch.setattr(
            kernel,
            "list_neighbors",
            lambda *args: map(record_link_count, list_neighbors(*args)),
        )
        patch.setattr(
            equal_weights,
            "list_rows_outside_folds",
            lambda *args: record_link_count(list_rows_outside_folds(*args)),
        )
        model.fit(layer)
    return sum(counts)


@pytest.mark.parametrize("name", ["robust", "summary", "poisson", "binomial"])
def test_equal_weights_list_far_fewer_links_than_all_pairs(monkeypatch, name):
    model = clone(MODELS[name]).set_params(bandwidth=["global"])
    assert 0 < count_listed_links(monkeypatch, model, make_stationary_layer(5000)) < 5000**2 / 10


@pytest.mark.parametrize(("row_count", "tolerance"), [(150, 1e-9), (1500, 1e-3)])
@pytest.mark.parametrize("has_repeats", [False, True])
def test_shared_windows_agree_with_a_boxcar_over_all_rows(row_count, tolerance, has_repeats):
    layer = make_stationary_layer(row_count)
    if has_repeats:
        layer.geometry = layer.geometry.array[np.arange(row_count) // 3]
    options = {"kernel": "boxcar", "fixed": True, "bandwidth": [1e7, "global"]}
    scores = clone(MODELS["robust"]).set_params(**options).fit(layer).search_
    assert_allclose(scores[np.inf], scores[1e7], rtol=tolerance)


@pytest.mark.parametrize("name", ["gwpca", "robust", "gaussian", "poisson", "mixed", "summary"])
def test_a_global_fit_shows_no_variation_against_shuffles(name):
    layer = LAYER.assign(x1=1e6 * LAYER.x1)
    options = {"standardize": False} if name == "gwpca" else {}
    test = fit_global(name, layer, **options).stationarity_test(4, 0, null="shuffle")
    assert (test.observed == 0).all()
    assert (test.p_values == 1).all()
    assert (test.local_p_values == 1).all(axis=None)


@pytest.mark.parametrize("contiguous", [True, False])
@pytest.mark.parametrize(
    ("options", "region_count", "message"),
    [
        ({"bandwidth": np.inf}, 1, "1 region, not 5: the model is global.*bandwidth"),
        ({"bandwidth": 150, "kernel": "boxcar"}, 1, "1 region, not 5: .*rounding"),
        ({"bandwidth": np.inf, "time": "t", "time_scale": np.inf}, 3, "3 regions, not 5"),
    ],
)
def test_regions_do_not_split_rounding_error(options, region_count, message, contiguous):
    model = clone(MODELS["gwpca"]).set_params(**options).fit(LAYER)
    with pytest.warns(gw.GeoweightedWarning, match=message):
        assert model.regions(5, contiguous).region.nunique() == region_count


@pytest.mark.parametrize("name", ["gwpca", "robust"])
def test_global_pca_supports_post_estimation(name):
    model = fit_global(name)
    intervals = model.intervals(draws=20, random_state=0)
    assert (intervals.pc1_lo_x0 < model.to_geodataframe().pc1_load_x0).all()
    assert np.ptp(intervals.pc1_hi_x0) < 1e-9
    index = model.composite_index(draws=20, random_state=0)
    assert (index["rank"] == index.rank_global).all()
    assert model.outliers().outlier.mean() < 0.05
    assert model.to_graph().n_edges == len(LAYER) ** 2


@pytest.mark.parametrize("name", ["gwpca", "summary", "gaussian", "gwda"])
def test_global_fit_can_be_plotted_reported_and_saved(name, tmp_path):
    model = clone(MODELS[name]).set_params(bandwidth=[30, "global"]).fit(LAYER)
    assert model.bandwidth_ == np.inf
    assert "bandwidth=" in np.ravel(model.plot())[0].figure.get_supxlabel()
    assert np.isfinite(model.plot.search().get_xlim()).all()
    model.to_html(tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text()
    assert "The model is global" in report
    assert "An infinite bandwidth (equal weights) was chosen" in report
    model.to_file(tmp_path / "results.gpkg")
    assert len(gpd.read_file(tmp_path / "results.gpkg", layer="results")) == len(LAYER)
    model.save(tmp_path / "model.gw")
    loaded = gw.load(tmp_path / "model.gw").to_geodataframe()
    pd.testing.assert_frame_equal(loaded, model.to_geodataframe()[loaded.columns])


def test_global_note_is_drawn_inside_given_axes_and_only_for_global_fits():
    figure, ax = pyplot.subplots()
    fit_global("gwpca").plot.percent_variance(ax=ax)
    assert sum("is global" in text.get_text() for text in ax.texts) == 1
    assert not figure.get_supxlabel()
    local = clone(MODELS["gwpca"]).set_params(bandwidth=50).fit(LAYER)
    assert not local.plot.percent_variance().figure.get_supxlabel()


@pytest.mark.parametrize("scheme", [None, "quantiles"])
@pytest.mark.parametrize("diverging", [False, True])
def test_rounding_error_gets_one_colour(scheme, diverging):
    values = 0.37 + 1e-16 * np.arange(50)
    scale, _ = build_color_scale(values, diverging, None, ColorOptions(scheme=scheme))
    assert np.ptp(scale.to_rgba(values), axis=0).max() < 0.01


def test_mgwr_refuses_as_many_time_scales_as_terms():
    model = gw.MGWR("y ~ x0 + x1", time="t", bandwidth=100, time_scale=[0, 1e4, 1e5])
    with pytest.raises(ValueError, match="time_scale lists 3 numbers for 3 terms"):
        model.fit(LAYER)
    assert model.set_params(time_scale=[0, 1e4]).fit(LAYER).time_scale_ in (0, 1e4)
