"""Models that are saved and loaded, from Python and from the command line."""

import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from geopandas.testing import assert_geodataframe_equal
from libpysal.graph import Graph
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import geoweighted as gw

from ..cli.test_cli import get_cli_error, run_cli
from ..support import layers

pytestmark = pytest.mark.filterwarnings("ignore::geoweighted.GeoweightedWarning")
NAMES = layers.make_variable_names(4)
LAYER = layers.make_layer("lonlat", 150).set_axis(
    pd.Index([f"r{i}" for i in range(150)], name="key")
)
LAYER = LAYER.assign(
    people=1 + np.arange(150) % 4,
    code=np.resize(["01", "02", "10"], 150),
    level=pd.Categorical(np.resize([3, 1, 1, 2], 150), [3, 2, 1, 0]),
    band=pd.qcut(LAYER.x3, 2),
    secret="not used",
)
LAYER.loc["r3", "x0"] = np.nan
LAYER.loc["r4", "geometry"] = None
NEW = LAYER.set_geometry(LAYER.translate(0.1))[10:40]
BY_POSITION = {"geometry": LAYER.geometry.translate(0.3).array}
CASES = {
    "pca": (gw.GWPCA(NAMES, orient={"pc1": "x2"}), {"sample_weight": "people"}),
    "robust": (gw.GWPCA(tuple(NAMES), robust=True, bandwidth=np.array([60, 90])), BY_POSITION),
    "summary": (
        gw.GWSummary("x0", quantiles=True, fixed=True),
        {"sample_weight": LAYER.people * 2},
    ),
    "global": (gw.GWSummary(NAMES, bandwidth=np.inf), {}),
    "formula": (gw.GWR("y ~ center(x0) + np.exp(x1) + code + level + band"), {}),
    "pair": (gw.GWR(("count", ["x0"]), family="poisson", offset="people"), {}),
    "offset": (gw.GWR("count ~ x0", family="poisson", offset=LAYER.people.to_numpy()), {}),
    "other y": (gw.GWR("y ~ x0"), {"y": LAYER.x1}),
    "mgwr": (gw.MGWR("y ~ x0 + x1", bandwidth={"x1": "global"}), {}),
    "probes": (gw.MGWR("y ~ x0", inference="randomized", random_state=None, fixed=True), {}),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_and_load(model, monkeypatch):
    model.save("model.parquet")
    monkeypatch.setattr("geoweighted.bandwidth.optimizer.TileScores", None)  # so no search can run
    return gw.load("model.parquet")


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_model_equals_the_saved_one(case, monkeypatch):
    model = clone(CASES[case][0]).fit(LAYER, **CASES[case][1])
    loaded = save_and_load(model, monkeypatch)
    assert type(loaded) is type(model)
    assert loaded.summary() == model.summary()
    assert pd.Series(loaded.search_).equals(pd.Series(model.search_))
    for locations in (None, NEW):
        result = loaded.to_geodataframe(locations)
        expected = model.to_geodataframe(locations)[result.columns]
        assert_geodataframe_equal(result, expected)
    assert "secret" not in gpd.read_parquet("model.parquet")
    loaded.save("again.parquet")
    assert gw.load("again.parquet").summary() == model.summary()


@pytest.mark.parametrize(
    "make_graph", [lambda g: gw.weights.knn(g, 30), lambda g: Graph.build_knn(g, 30).to_W()]
)
def test_a_graph_is_saved(make_graph, monkeypatch):
    layer = LAYER.drop("r4").sample(frac=1, random_state=0).to_crs(3035)
    model = gw.GWPCA(NAMES, graph=make_graph(layer)).fit(layer)
    assert_allclose(save_and_load(model, monkeypatch).components_, model.components_, atol=1e-12)


@pytest.mark.parametrize("columns", [["x0", "y"], [0, 1], None])
def test_models_of_tables_and_arrays_round_trip(columns, monkeypatch):
    x = LAYER[["x0", "x1"]]
    x = x.to_numpy() if columns is None else x.set_axis(columns, axis=1)
    curve = gw.LWLR(robust_iterations=2, degree=2).fit(x, LAYER.y)
    surface = gw.GWR().fit(x, LAYER.y, geometry=LAYER.geometry)
    surface.save("surface.parquet")
    assert_allclose(
        save_and_load(curve, monkeypatch).predict_interval(x), curve.predict_interval(x)
    )
    assert_allclose(gw.load("surface.parquet").predict(x, geometry=LAYER.geometry), surface.fitted_)


def test_parameters_set_after_the_fit_are_not_saved():
    with pytest.raises(NotFittedError):
        gw.GWR("y ~ x0").save("model.parquet")
    model = gw.GWR("y ~ x0", bandwidth=50).fit(LAYER).set_params(kernel="boxcar")
    model.save("model.parquet")
    assert gw.load("model.parquet").kernel == "bisquare"
    with pytest.raises(FileExistsError):
        model.save("model.parquet")


def edit_header(modify_header):
    table = pq.read_table("model.parquet")
    tags = dict(table.schema.metadata)
    attrs = json.loads(tags[b"PANDAS_ATTRS"], parse_constant=pytest.fail)
    modify_header(attrs["geoweighted_model"])
    tags[b"PANDAS_ATTRS"] = json.dumps(attrs)
    pq.write_table(table.replace_schema_metadata(tags), "model.parquet")


@pytest.mark.parametrize(
    "term",
    [
        "I(x0 + len(open('ran', 'w').name))",
        "{x0.to_csv('ran') or x0}",
        "I(np.save('ran', x0) or x0)",
        "I((lambda v: v)(x0))",
        "I(x0.values)",
        "np.log(np.exp([v for v in x0]))",
    ],
)
def test_a_formula_that_could_run_code_is_refused(term, tmp_path):
    gw.GWR("y ~ x0", bandwidth=50).fit(LAYER).save("model.parquet")
    edit_header(lambda header: header["options"].update(formula=f"y ~ {term}"))
    with pytest.raises(ValueError, match="run no code"):
        gw.load("model.parquet")
    assert not list(tmp_path.glob("ran*"))
    with pytest.raises(ValueError, match="run no code"):
        gw.GWR(f"y ~ {term}", bandwidth=50).fit(LAYER).save("other.parquet")


@pytest.mark.parametrize(
    ("modify_header", "message"),
    [
        (lambda header: header.update(format=3), "Upgrade"),
        (lambda header: header.update(model="os.system"), "Import that class"),
        (lambda header: header["options"].update(kernel="boxcar"), "changed or damaged"),
        (lambda header: header.pop("selection"), "damaged"),
    ],
)
def test_a_changed_file_is_refused(modify_header, message):
    gw.GWR("y ~ x0", bandwidth=50).fit(LAYER).save("model.parquet")
    edit_header(modify_header)
    with pytest.raises(ValueError, match=message):
        gw.load("model.parquet")


def test_a_fit_that_did_not_converge_loads_and_warns_again():
    with pytest.warns(gw.ConvergenceWarning):
        model = gw.MGWR("y ~ x0 + twin", max_iter=1, bandwidth={"x0": 9, "twin": 9}).fit(
            layers.make_layer(rows=150).eval("twin = x0 + 0.05 * x1")
        )
    model.save("model.parquet")
    with pytest.warns(gw.ConvergenceWarning, match="provisional"):
        assert gw.load("model.parquet").bandwidth_.equals(model.bandwidth_)


def test_other_files_are_not_models(tmp_path):
    gw.GWSummary("x0", bandwidth=9).fit(LAYER).to_file("layer.parquet")
    (tmp_path / "text.parquet").write_text("a,b")
    for name in ("layer.parquet", "text.parquet"):
        with pytest.raises(ValueError, match="not a saved model"):
            gw.load(name)


@pytest.mark.parametrize(
    ("command", "column", "expected"),
    [
        ("gwr --vars x0,code --response y", "predicted", lambda model: model.predict(NEW)),
        ("mgwr --vars x0 --response y", "predicted", lambda model: model.predict(NEW)),
        ("lwlr --vars x0 --response y", "predicted", lambda model: model.predict(NEW[["x0"]])),
        ("pca --vars x0,x1,x2", "pc1_score", lambda model: model.transform(NEW).pc1),
        ("summary --vars x0", "std_x0", lambda model: model.to_geodataframe(NEW).std_x0),
    ],
)
def test_the_command_line_saves_and_predicts(command, column, expected):
    LAYER.drop(columns=["band", "level"]).to_file("in.gpkg")
    table = pd.DataFrame(NEW[["x0", "x1", "x2", "code"]]).assign(
        lon=NEW.geometry.x, lat=NEW.geometry.y
    )
    table.rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",")
    run_cli(f"{command} in.gpkg --save model.parquet")
    run_cli("predict model.parquet new.csv -o out.parquet")
    result = pd.read_parquet("out.parquet")
    assert_allclose(result[column], expected(gw.load("model.parquet")))
    assert list(result.CODE) == list(NEW.code)
    assert "both" in get_cli_error("predict model.parquet new.csv -o model.parquet --overwrite")
    table.drop(columns="x0").to_csv("new.csv")
    if not command.startswith("summary"):
        assert "no column 'x0'" in get_cli_error("predict model.parquet new.csv -o other.csv")


DAYS = pd.to_datetime(["2020-01-01", "2020-02-01", "2021-01-01"])


@pytest.mark.parametrize(
    "labels",
    [
        pd.array([2, 10, "x"], object),
        pd.array([2, 10.5, None], object),
        pd.Categorical(DAYS),
        pd.Categorical(DAYS.date),
        pd.Categorical([10, "x", 2]),
    ],
)
@pytest.mark.parametrize(
    "index",
    [
        pd.Index([1, "a"] * 75),
        pd.RangeIndex(150, name=0),
        pd.MultiIndex.from_product([range(50), DAYS], names=[None, "x0"]),
    ],
)
def test_labels_of_any_type_are_kept(labels, index, tmp_path):
    layer = LAYER.set_axis(index).assign(k=labels.take(np.arange(150) % 3))
    model = gw.GWR("y ~ x0 + C(k)", bandwidth=90).fit(layer)
    model.save(tmp_path / "model.parquet")
    loaded = gw.load(tmp_path / "model.parquet")
    pd.testing.assert_frame_equal(loaded.coef_, model.coef_)
    assert_allclose(loaded.predict(layer), model.predict(layer))


def test_columns_named_by_dates_are_kept(tmp_path):
    layer = LAYER.rename(columns=dict(zip(NAMES, DAYS, strict=False)))
    model = gw.GWSummary(list(DAYS), bandwidth=50).fit(layer)
    model.save(tmp_path / "model.parquet")
    pd.testing.assert_frame_equal(gw.load(tmp_path / "model.parquet").means_, model.means_)
