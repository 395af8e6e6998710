"""Options, fitted state, and composition with scikit-learn."""

import warnings

import numpy as np
import pandas as pd
import pytest
from geopandas.testing import assert_geodataframe_equal
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import geoweighted as gw

from ..support import layers

NAMES = layers.make_variable_names(4)
LAYER = layers.make_layer("lonlat", 200).sample(frac=1, random_state=0)
NEW = layers.make_layer("lonlat", 30, seed=1)
MODELS = [
    gw.GWPCA(NAMES),
    gw.GWSummary(NAMES),
    gw.GWR("y ~ x0"),
    gw.MGWR("y ~ x0"),
    gw.GWDA(NAMES, "yes"),
    gw.LWLR(),
]


def fit_model(model, layer=LAYER):
    return model.fit(layer[["x0"]], layer.y) if isinstance(model, gw.LWLR) else model.fit(layer)


@pytest.mark.parametrize(
    ("model", "option"), [(model, name) for model in MODELS for name in model.get_params()], ids=str
)
@pytest.mark.parametrize("value", ["False", -2.5])
def test_every_option_is_checked(model, option, value):
    with pytest.raises((ValueError, TypeError), match=f"{option}|{value}"):
        fit_model(clone(model).set_params(**{option: value}))


def test_the_options_of_methods_are_checked(tmp_path):
    model = gw.GWPCA(NAMES, bandwidth=50).fit(LAYER)
    for call in (
        lambda: model.to_file(tmp_path / "a.csv", overwrite="False"),
        lambda: model.save(tmp_path / "a.parquet", overwrite="False"),
        lambda: model.stationarity_test(search="False"),
        lambda: model.plot.loading("x0", mute="False"),
    ):
        with pytest.raises(ValueError, match="'False' is not one of True, False"):
            call()


def test_a_list_as_long_as_mgwrs_terms_is_ambiguous():
    with pytest.raises(ValueError, match=r"ambiguous.*'Intercept', 'x0', 'x1'"):
        gw.MGWR("y ~ x0 + x1", bandwidth=[50, 100, 200]).fit(LAYER)
    assert set(gw.MGWR("y ~ x0 + x1", bandwidth=[50, 200]).fit(LAYER).bandwidth_) <= {50, 200}


@pytest.mark.parametrize("model", MODELS, ids=type)
def test_a_failed_fit_keeps_the_previous_fit(model):
    model = fit_model(clone(model).set_params(bandwidth=60))
    before = model.summary()
    with warnings.catch_warnings(action="error"), pytest.raises(gw.MissingDataWarning):
        fit_model(model, LAYER.assign(x0=LAYER.x0.mask(LAYER.index < 5)))
    assert model.summary() == before


def test_neither_later_options_nor_edits_change_the_results():
    pca = gw.GWPCA(NAMES, bandwidth=60).fit(LAYER)
    mgwr = gw.MGWR("y ~ x0").fit(LAYER)
    before = [model.to_geodataframe(rows) for model in (pca, mgwr) for rows in (None, NEW)]
    pca.set_params(n_components=1, standardize=False, kernel="boxcar")
    mgwr.set_params(max_iter=1, inference="randomized", fixed=True)
    for table in (pca.explained_variance_, pca.global_components_, mgwr.coef_, mgwr.bandwidth_):
        table.iloc[:] = 0
    after = [model.to_geodataframe(rows) for model in (pca, mgwr) for rows in (None, NEW)]
    for expected, actual in zip(before, after, strict=True):
        assert_geodataframe_equal(actual, expected)


@pytest.mark.parametrize("kind", [gw.GWR, gw.MGWR])
def test_cross_validation_with_a_formula(kind):
    model = kind("y ~ x0", bandwidth=80)
    expected = [
        (clone(model).fit(LAYER.iloc[train]).predict(LAYER.iloc[test]) - LAYER.y.iloc[test])
        .abs()
        .mean()
        for train, test in KFold(3).split(LAYER)
    ]
    for layer in (LAYER, LAYER.drop(columns="y")):
        scores = cross_val_score(model, layer, LAYER.y, cv=3, scoring="neg_mean_absolute_error")
        assert_allclose(-scores, expected)
    search = GridSearchCV(model, {"bandwidth": [6, 80]}, cv=3).fit(LAYER, LAYER.y)
    assert search.best_params_ == {"bandwidth": 80}


def test_y_must_be_on_the_scale_of_a_transformed_response():
    model = gw.GWR("np.log1p(count) ~ x0", bandwidth=80)
    assert_allclose(model.fit(LAYER, np.log1p(LAYER["count"])).coef_, clone(model).fit(LAYER).coef_)
    for layer in (LAYER, LAYER.drop(columns="count")):
        with pytest.raises(ValueError, match="count"):
            model.fit(layer, LAYER["count"])


@pytest.mark.parametrize(("output", "crs"), [("default", 3035), ("pandas", 3035), ("pandas", 4326)])
def test_a_column_transformer_passes_the_geometry_through(output, crs):
    steps = [("scale", StandardScaler(), NAMES), ("keep", "passthrough", ["geometry"])]
    pipeline = make_pipeline(
        ColumnTransformer(steps).set_output(transform=output), gw.GWR(bandwidth=80)
    )
    layer = LAYER.to_crs(crs)
    new = NEW.to_crs(crs)
    expected = gw.GWR(layers.make_formula(4), bandwidth=80).fit(layer).predict(new)
    assert_allclose(pipeline.fit(layer, layer.y).predict(new), expected)


def test_degrees_without_a_crs_warn():
    with pytest.warns(gw.GeoweightedWarning, match="set_output"):
        gw.GWR(bandwidth=80).fit(LAYER[["x0", "geometry"]].to_numpy(), LAYER.y)


@pytest.mark.parametrize("formula", [None, "count ~ x0"])
def test_a_transformed_target(formula):
    model = TransformedTargetRegressor(
        gw.GWR(formula, bandwidth=80), func=np.log1p, inverse_func=np.expm1
    )
    columns = ["x0", "geometry"] + ["count"] * bool(formula)
    expected = np.expm1(gw.GWR("np.log1p(count) ~ x0", bandwidth=80).fit(LAYER).predict(NEW))
    assert_allclose(model.fit(LAYER[columns], LAYER["count"]).predict(NEW[columns]), expected)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_components_feed_a_regression(output):
    pca = gw.GWPCA(NAMES, bandwidth=60).set_output(transform=output)
    pipeline = make_pipeline(pca, gw.GWR(bandwidth=80)).fit(LAYER, LAYER.y)
    assert list(pipeline[:1].get_feature_names_out()) == ["pc1", "pc2"]
    scores, new = (pd.DataFrame(pca.transform(layer)) for layer in (LAYER, NEW))
    assert scores.index.equals(LAYER.index)
    by_hand = gw.GWR(bandwidth=80).fit(scores, LAYER.y, geometry=LAYER.geometry)
    assert_allclose(pipeline.predict(NEW), by_hand.predict(new, geometry=NEW.geometry))
    linear = make_pipeline(pca, LinearRegression()).fit(LAYER, LAYER.y)
    assert_allclose(linear.predict(NEW), LinearRegression().fit(scores, LAYER.y).predict(new))


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_reordered_scores_do_not_reuse_their_locations():
    layer = layers.make_layer("uniform", 90)
    scores = gw.GWPCA(["x0", "x1", "x2"], n_components=2, bandwidth=40).fit_transform(layer)
    scores["y"] = layer.y
    model = gw.GWR("y ~ pc1 + pc2", bandwidth=30)
    expected = model.fit(scores).r2_
    scores["place"] = layer.geometry
    scores.sort_values("pc1", inplace=True, ignore_index=True)
    assert model.fit(scores).r2_ == pytest.approx(expected)
    del scores["place"]
    with pytest.raises(ValueError, match="reordered"):
        model.fit(scores)


def test_distant_geometries_without_a_crs_are_refused():
    layer = layers.make_layer("lonlat", 90)[["x0", "y", "geometry"]].to_crs(3857)
    cells = layer.drop(columns="y")
    model = gw.GWR(bandwidth=30).fit(cells.to_numpy(), layer.y)
    assert np.isfinite(model.predict(cells.to_numpy())).all()
    with pytest.raises(ValueError, match="without a CRS"):
        model.predict(cells.set_geometry(cells.translate(1e8)).to_numpy())


@pytest.mark.parametrize("unit", [",- €", "円", " kg", " m²", " °C"])
def test_a_few_quantities_are_not_categories(unit):
    layer = layers.make_layer("uniform", 90).assign(v=[f"{5 + i % 4}{unit}" for i in range(90)])
    with pytest.raises(ValueError, match="must be numeric"):
        gw.GWR("y ~ x0 + v", bandwidth=60).fit(layer)
