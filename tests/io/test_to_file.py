"""Fitted models written with ``to_file``, in each vector format."""

import json
import os
import sqlite3
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import geoweighted as gw

from ..support import layers
from .support import snapshot_directory

UNUSUAL_NAMES = ["median income", "densité", "人口密度总计", 'say "<b>"', "Area", "area"]


@pytest.fixture(scope="module")
def model():
    layer = layers.make_layer(rows=80).assign(tract=[f"{i:04}" for i in range(80)], fid=1, geom="a")
    layer["tiny"] = layer.x0 * 1e-25
    layer["huge"] = layer.x1 * 1e30
    layer["floors"] = pd.array([None, *range(79)], "Int64")
    layer.loc[2, "geometry"] = None
    with pytest.warns(gw.MissingDataWarning):
        return gw.GWR("y ~ tiny + huge", bandwidth=40).fit(layer)


def read_output(path):
    """Read a written layer, restoring the column names from its field map."""
    if path.suffix == ".parquet":
        return gpd.read_parquet(path)
    layer = gpd.read_file(path)
    field_map = path.with_name(f"{path.name}.fields.csv")
    return (
        layer.rename(columns=dict(pd.read_csv(field_map).to_numpy()))
        if field_map.exists()
        else layer
    )


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".parquet", ".geojson", ".fgb", ".csv"])
def test_values_round_trip_and_replacement_requires_overwrite(model, tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    expected = model.to_geodataframe()
    model.to_file(path)
    actual = read_output(path)
    assert actual.crs == expected.crs
    assert_allclose(actual.geometry.x, expected.geometry.x, rtol=1e-15)
    assert_array_equal(actual[["tract", "geom"]], expected[["tract", "geom"]])
    for name in expected.select_dtypes("number"):
        values = (
            actual[name].replace("", np.nan).astype(float) if suffix == ".csv" else actual[name]
        )
        assert values.dtype.kind in "fi"
        assert_allclose(
            values.astype(float), expected[name].astype(float), rtol=1e-14, err_msg=name
        )

    before = snapshot_directory(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite"):
        model.to_file(path)
    assert snapshot_directory(tmp_path) == before
    model.to_file(path, prefix="b_", overwrite=True)
    assert "b_fitted" in read_output(path)


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet", ".geojson", ".fgb"])
def test_parameters_are_stored_as_layer_metadata(model, tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    model.to_file(path)
    tags = (
        read_output(path).attrs["geoweighted"]
        if suffix == ".parquet"
        else pyogrio.read_info(path)["layer_metadata"]
    )
    tags = json.loads(tags["DESCRIPTION"]) if "DESCRIPTION" in tags else tags
    assert tags["geoweighted_version"] == gw.__version__
    assert tags["bandwidth"].startswith("40 neighbours")
    assert float(tags["aicc"]) == model.aicc_


@pytest.mark.filterwarnings("ignore:Some names differ only in case")
@pytest.mark.parametrize("suffix", [".shp", ".gpkg"])
def test_non_ascii_and_case_colliding_names_round_trip(tmp_path, suffix):
    layer = layers.make_layer(variables=6).rename(
        columns=dict(zip(layers.make_variable_names(6), UNUSUAL_NAMES, strict=True))
    )
    model = gw.GWPCA(UNUSUAL_NAMES, bandwidth=50).fit(
        layer.set_axis(pd.Index(layer.index + 5, name="id"))
    )
    path = tmp_path / f"out{suffix}"
    model.to_file(path)
    actual = read_output(path)
    expected = pd.DataFrame(model.to_geodataframe().reset_index().drop(columns="geometry"))
    pd.testing.assert_frame_equal(
        pd.DataFrame(actual[expected.columns]), expected, check_dtype=False
    )


def test_a_geopackage_keeps_its_other_layers_while_it_is_open(model, boston, tmp_path):
    path = tmp_path / "all.gpkg"
    boston.to_file(path, layer="tracts")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("pragma journal_mode=wal")
        connection.executescript("create table notes (a integer); insert into notes values (1);")
        model.to_file(path, layer="fit")
        with pytest.raises(FileExistsError, match="'FIT'"):
            model.to_file(path, layer="FIT")
        model.to_file(path, layer="fit", prefix="b_", overwrite=True)
        assert connection.execute("select * from notes").fetchall() == [(1,)]
    assert len(gpd.read_file(path, layer="tracts")) == 506
    assert "b_fitted" in gpd.read_file(path, layer="fit")


@pytest.mark.parametrize("suffix", [".gpkg", ".shp"])
@pytest.mark.parametrize("step", ["writing", "moving"])
def test_an_interrupted_write_leaves_the_old_files(model, tmp_path, monkeypatch, suffix, step):
    path = tmp_path / f"out{suffix}"
    model.to_file(path)
    before = snapshot_directory(tmp_path)
    calls = []
    owner = pyogrio
    name = "write_arrow" if suffix == ".shp" else "write_dataframe"
    if step == "moving":
        owner, name = (os, "replace") if suffix == ".shp" else (sqlite3, "connect")
    original = getattr(owner, name)
    interrupted_call = {"replace": 4, "connect": 6}.get(name, 1)

    def call_and_interrupt(*args, **options):
        calls.append(original(*args, **options))
        if len(calls) == interrupted_call:
            raise KeyboardInterrupt
        return calls[-1]

    monkeypatch.setattr(owner, name, call_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.to_file(path, prefix="b_", overwrite=True)
    assert snapshot_directory(tmp_path) == before


def test_csv_formulas_are_escaped(tmp_path):
    notes = ["=1+1", "@SUM(A1)", "+cmd", "-2", "plain"]
    layer = layers.make_layer(rows=20).assign(**{"=name": notes * 4})
    gw.GWSummary("x0", bandwidth=9).fit(layer).to_file(tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")["'=name"][:5]) == [
        "'=1+1",
        "'@SUM(A1)",
        "'+cmd",
        "-2",
        "plain",
    ]


@pytest.mark.parametrize(
    ("modify_layer", "name", "message"),
    [
        (lambda layer: layer, "out.docx", "extension"),
        (lambda layer: layer, "nowhere/out.gpkg", "no directory"),
        (lambda layer: layer.assign(note="x" * 300), "out.shp", "'note'"),
        (lambda layer: layer.set_crs(None, allow_override=True), "out.geojson", "CRS"),
    ],
)
def test_invalid_output_raises_and_writes_nothing(tmp_path, modify_layer, name, message):
    with pytest.raises((ValueError, OSError), match=message):
        gw.GWSummary("x0", bandwidth=9).fit(modify_layer(layers.make_layer(rows=20))).to_file(
            tmp_path / name
        )
    assert snapshot_directory(tmp_path) == {}


@pytest.mark.parametrize("suffix", [".shp", ".gpkg", ".parquet"])
def test_large_integers_periods_and_intervals_round_trip(tmp_path, suffix):
    layer = layers.make_layer(rows=20).assign(big=10**18 + 1, month=pd.Period("2020-01"))
    layer["bin"] = pd.qcut(layer.x0, 2)
    layer.loc[0, "geometry"] = None
    layer.index = pd.MultiIndex.from_arrays(np.divmod(np.arange(20), 5))
    with pytest.warns(gw.MissingDataWarning):
        gw.GWSummary("x0", bandwidth=9).fit(layer).to_file(tmp_path / f"out{suffix}")
    actual = read_output(tmp_path / f"out{suffix}")
    names = ["big", "month", "bin"]
    assert_array_equal(actual[names].astype(str), layer[names].astype(str))
