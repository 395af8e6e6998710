"""GWPCA's option ``missing``, as a user meets it."""

import sqlite3
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from click.testing import CliRunner
from libpysal.graph import Graph
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import cdist

import geoweighted as gw
from geoweighted.cli import main
from geoweighted.models.imputation.local_em import LocalEM

from ...support.incomplete import censor_cells, delete_cells
from ...support.layers import make_spatiotemporal_layer

NAMES = ["x0", "x1", "x2", "x3"]
COMPLETE = make_spatiotemporal_layer("panel", rows=240, dates=2)
COMPLETE[NAMES] = np.exp(COMPLETE[NAMES] / 2).round(4)
LAYER = censor_cells(delete_cells(COMPLETE, NAMES[:2], 0.15), ["x3"], 0.1)
LAYER.loc[LAYER.x0.isna() & LAYER.x1.isna(), "x0"] = 1.0
IS_CENSORED = LAYER.x3.map(type) == str  # noqa: E721
POINTS = LAYER.get_coordinates().to_numpy()


def fit_model(layer=LAYER, sample_weight=None, **options):
    options = {"bandwidth": 80, "missing": "impute", "preprocess": "log", **options}
    return gw.GWPCA(NAMES, **options).fit(layer, sample_weight=sample_weight)


def test_complete_layer_has_the_same_results_under_both_options():
    imputing = fit_model(COMPLETE, bandwidth=[60, 90]).to_geodataframe()
    dropping = fit_model(COMPLETE, bandwidth=[60, 90], missing="drop")
    assert (imputing.pop("n_imputed") == 0).all()
    assert_frame_equal(imputing, dropping.to_geodataframe())
    assert dropping.imputed_ is None


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preprocess": None, "standardize": "local", "rotation": "varimax"},
        {"preprocess": "clr", "n_components": "auto"},
        {"preprocess": {"x0": "clr", "x3": "clr", "x1": "log1p"}},
        {"preprocess": "normal_scores", "bandwidth": None},
        {"sample_weight": np.arange(240) % 3},
        {"time": "t"},
        {"time": "t", "time_scale": np.inf},
        {"time": "t", "time_scale": 1000, "past_only": True},
        {"fixed": True, "kernel": "gaussian", "bandwidth": 3e4},
        {"bandwidth": "global"},
        {"distances": cdist(POINTS, POINTS, "cityblock")},
        {"graph": Graph.build_distance_band(LAYER, 5e4), "bandwidth": None},
    ],
    ids="-".join,
)
def test_options_combine_with_imputation_and_load_without_a_fit(options, tmp_path, monkeypatch):
    model = fit_model(**options)
    observed = LAYER[NAMES].apply(pd.to_numeric, errors="coerce")
    results = model.to_geodataframe()
    assert_frame_equal(model.imputed_.where(observed.notna()), observed, check_exact=True)
    assert np.isfinite(model.imputed_).all(axis=None)
    assert (model.imputed_.x3[IS_CENSORED] < COMPLETE.x3.quantile(0.1)).all()
    assert results.n_imputed.tolist() == observed.isna().sum(axis=1).tolist()

    model.save(tmp_path / "model.parquet")
    monkeypatch.delattr(LocalEM, "run")
    loaded = gw.load(tmp_path / "model.parquet")
    assert_frame_equal(loaded.imputed_, model.imputed_, check_exact=True)
    assert loaded.summary() == model.summary()
    if "graph" not in options:
        scores = loaded.transform(LAYER, distances=options.get("distances"))
        assert_allclose(scores, model.scores_, atol=1e-8)


def test_results_do_not_depend_on_row_order_or_threads():
    shuffled = fit_model(LAYER.sample(frac=1, random_state=0), n_jobs=2)
    model = fit_model(n_jobs=1)
    assert_frame_equal(shuffled.imputed_.sort_index(), model.imputed_, check_exact=True)
    intervals = [fit.intervals(draws=5, random_state=0).sort_index() for fit in (shuffled, model)]
    assert_frame_equal(*intervals)


def test_composition_does_not_depend_on_its_unit():
    layer = delete_cells(COMPLETE, NAMES[:2], 0.15)
    model = fit_model(layer, preprocess="clr")
    rescaled = fit_model(layer.assign(**(1e4 * layer[NAMES])), preprocess="clr")
    assert_allclose(rescaled.imputed_, 1e4 * model.imputed_)
    assert_allclose(model.components_["pc1"].sum(axis=1), 0, atol=1e-6)


def test_row_with_under_half_of_the_variables_stays_missing():
    layer = COMPLETE.copy()
    layer.loc[0, NAMES[:3]] = np.nan
    layer.loc[1, NAMES[:2]] = np.nan
    with pytest.warns(gw.MissingDataWarning, match="1 of 240 rows.*over half of the variables"):
        model = fit_model(layer)
    assert model.imputed_.loc[0].isna().all()
    for results in (model.to_geodataframe(), model.to_geodataframe(layer)):
        assert results.pc1_score.isna().tolist()[:3] == [True, False, False]
        assert results.n_imputed.tolist()[:3] == [pd.NA, 2, 0]


def test_new_rows_are_imputed_after_a_fit_without_missing_cells():
    model = fit_model(COMPLETE)
    scores = model.transform(LAYER)
    is_complete = LAYER[NAMES].notna().all(axis=1) & ~IS_CENSORED
    assert_allclose(scores[is_complete], model.scores_[is_complete], atol=1e-9)
    assert np.corrcoef(scores.pc1[~is_complete], model.scores_.pc1[~is_complete])[0, 1] > 0.8
    assert "n_imputed" not in model.to_geodataframe(LAYER.geometry)


def test_post_estimation_and_outputs_use_the_imputed_values(tmp_path):
    model = fit_model()
    for null in ("shuffle", "spatial"):
        assert model.stationarity_test(3, 0, null=null).p_values.notna().all()
    index = model.composite_index(draws=20, random_state=0)
    widths = (index.rank_hi - index.rank_lo).groupby(LAYER.x0.isna()).mean()
    assert widths[True] > 1.5 * widths[False]
    assert model.outliers().score_dist.notna().all()
    model.regions(2)
    regions = model.describe_regions()
    assert_allclose(np.average(regions.mean_x0, weights=regions["size"]), model.imputed_.x0.mean())
    cells = f"{LAYER[NAMES].isna().sum(axis=None)} missing and {IS_CENSORED.sum()} censored cells"
    assert cells in model.summary()
    assert f"We imputed {cells}" in model.to_html()
    model.to_file(tmp_path / "out.gpkg")
    with closing(sqlite3.connect(tmp_path / "out.gpkg")) as database:
        style_names = database.execute("SELECT styleName FROM layer_styles").fetchall()
    assert ("Number of imputed values",) in style_names


def test_raster_cells_that_lack_a_band_are_imputed(tmp_path):
    bands = COMPLETE[NAMES].to_numpy(copy=True).T.reshape(4, 12, 20)
    bands[0, :3] = np.nan
    transform = rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)
    with rasterio.open(
        tmp_path / "in.tif", "w", "GTiff", 20, 12, 4, "EPSG:32632", transform, "float64", np.nan
    ) as raster:
        raster.write(bands)
    results = gw.GWPCA(bandwidth=80, missing="impute").fit(tmp_path / "in.tif").to_xarray()
    assert np.isfinite(results["pc1_score"]).all()
    assert_allclose(results["n_imputed"], np.isnan(bands[0]))


def test_only_gwpca_messages_mention_imputation():
    missing = delete_cells(COMPLETE, ["x0"], 0.1)
    with pytest.warns(gw.MissingDataWarning, match="missing='impute'"):
        model = fit_model(missing, missing="drop")
    for read_layer in (model.transform, model.fit):
        with pytest.raises(ValueError, match=r"'x3' has 24 cells below a.*missing='impute'"):
            read_layer(LAYER)
    with pytest.warns(gw.MissingDataWarning, match=r"results are missing\.$"):
        gw.GWSummary(NAMES, bandwidth=80).fit(missing)
    with pytest.raises(ValueError, match="must be numeric"):
        gw.GWSummary(NAMES).fit(LAYER)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"robust": True}, "missing='impute'.*robust=True"),
        ({}, {"missing": "mean"}, "missing.*'drop'.*'impute'"),
        ({"x2": "<2"}, {}, "3 values of 'x2'"),
        ({"x2": ["<2", 5] * 120}, {}, "'x2' is constant"),
        ({"x2": ["<LOD", 5, 6] * 80}, {}, "'x2' must be numeric.*'<LOD'"),
        ({"x2": ["<0", 5, 6] * 80}, {}, "'x2'.*not positive"),
        ({"x0": [1, 2, None] * 80, "x1": [None, None, 1, None, None, 2] * 40}, {}, "'x0' and 'x1'"),
    ],
)
def test_invalid_input_is_refused(columns, options, message):
    with pytest.raises(ValueError, match=message):
        fit_model(LAYER.assign(**columns), **options)


@pytest.mark.parametrize("file_name", ["point.csv", "comma.csv", "survey.xlsx"])
def test_command_line_reads_censored_cells(file_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.concat([LAYER[NAMES], LAYER.get_coordinates()], axis=1)
    table.loc[3, "x3"] = "NA"
    table.loc[5, "x3"] = "≤ 1.5"
    if file_name == "survey.xlsx":
        table.to_excel(file_name, index=False)
    else:
        text = table.to_csv(index=False)
        if file_name == "comma.csv":
            text = text.replace(",", ";").replace(".", ",")
        (tmp_path / file_name).write_text(text, encoding="utf-8")
    location = f"--xy x,y --crs {LAYER.crs}"
    command = f"pca {file_name} -o fit.gpkg --vars x0,x1,x2,x3 {location} --bandwidth 80"
    assert "--missing impute" in CliRunner().invoke(main, command).output
    for line in (
        f"{command} --missing impute --preprocess log --save model.parquet",
        f"predict model.parquet {file_name} -o new.gpkg {location}",
    ):
        result = CliRunner().invoke(main, line)
        assert result.exit_code == 0, result.output
    expected = fit_model(LAYER.assign(x3=table.x3.replace("NA", None))).scores_.pc1
    for path in ("fit.gpkg", "new.gpkg"):
        output = gpd.read_file(path, layer=path.removesuffix(".gpkg"))
        assert_allclose(output.pc1_score, expected, atol=1e-8)
        assert output.x3[5] == "<1.5"
