"""A write preserves all data that ``overwrite`` does not cover, also under concurrency."""

import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import geopandas as gpd
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely

from geoweighted.io import geopackage
from geoweighted.io.read import attach_geometry, read_input
from geoweighted.io.read_options import ReadOptions
from geoweighted.io.write import write_layer

from ..support import layers
from .support import snapshot_directory

LAYER = layers.make_layer(rows=12)


def write_table(path, layer=None, overwrite=False, table=LAYER):
    write_layer(table, path, layer, overwrite, {})


def list_layer_names(path):
    return set(pyogrio.list_layers(path)[:, 0])


def execute_sql(path, script):
    """Run the statements in autocommit mode, and return the rows of the last."""
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return [database.execute(line).fetchall() for line in script.split(";")][-1]


def run_during_next_write(monkeypatch, action, owner=pyogrio, name="write_dataframe"):
    """Run ``action`` once, in the middle of the next write."""
    original = getattr(owner, name)

    def run_action_then_original(*args, **options):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*args, **options)

    monkeypatch.setattr(owner, name, run_action_then_original)


@pytest.fixture(params=["absent", "delete", "wal"])
def geopackage_path(request, tmp_path):
    path = tmp_path / "p.gpkg"
    if request.param != "absent":
        LAYER.to_file(path, layer="base")
        execute_sql(path, f"pragma journal_mode={request.param}")
    return path


def test_a_concurrently_added_layer_is_kept(geopackage_path, monkeypatch):
    run_during_next_write(monkeypatch, lambda: write_table(geopackage_path, "concurrent"))
    write_table(geopackage_path, "fit")
    assert list_layer_names(geopackage_path) >= {"fit", "concurrent"}


def test_a_concurrently_added_layer_of_the_same_name_is_kept(geopackage_path, monkeypatch):
    run_during_next_write(monkeypatch, lambda: write_table(geopackage_path, "fit", table=LAYER[:3]))
    with pytest.raises(FileExistsError, match="'fit'"):
        write_table(geopackage_path, "fit")
    assert len(gpd.read_file(geopackage_path, layer="fit")) == 3


def test_concurrent_threads_and_processes_all_add_their_layers(geopackage_path):
    code = (
        "import sys, pandas; from geoweighted.io.write import write_layer; print(flush=True)\n"
        "for n in 'xyz': write_layer(pandas.DataFrame({'a': [1]}), sys.argv[1], n, False, {})"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code, geopackage_path], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda name: write_table(geopackage_path, name), "abcdef"))
    assert process.returncode == 0
    assert list_layer_names(geopackage_path) >= set("abcdefxyz")
    assert execute_sql(geopackage_path, "pragma integrity_check") == [("ok",)]


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_committed_edits_are_kept_and_an_open_transaction_times_out(tmp_path, monkeypatch, mode):
    path = tmp_path / "p.gpkg"
    write_table(path)
    execute_sql(path, f"pragma journal_mode={mode}; create table notes (a integer)")
    run_during_next_write(monkeypatch, lambda: execute_sql(path, "insert into notes values (1)"))
    write_table(path, "fit")
    monkeypatch.setattr(geopackage, "_LOCK_TIMEOUT_SECONDS", 0.05)
    with closing(sqlite3.connect(path)) as editor:
        editor.execute("insert into notes values (2)")
        with pytest.raises(OSError, match="in use"):
            write_table(path, "late")
        editor.commit()
    assert execute_sql(path, "select * from notes") == [(1,), (2,)]
    assert "fit" in list_layer_names(path)


@pytest.mark.parametrize(
    "definition", ["table notes (a integer)", "view notes as select fid from p"]
)
def test_a_plain_table_is_replaced_only_on_request(tmp_path, definition):
    path = tmp_path / "p.gpkg"
    write_table(path)
    execute_sql(path, f"create {definition}")
    before = snapshot_directory(tmp_path)
    with pytest.raises(FileExistsError, match="'Notes'"):
        write_table(path, "Notes")
    with pytest.raises(ValueError, match="cannot name"):
        write_table(path, "gpkg_contents", overwrite=True)
    assert snapshot_directory(tmp_path) == before
    write_table(path, "notes", overwrite=True)
    assert len(gpd.read_file(path, layer="notes")) == len(LAYER)


def test_a_geopackage_without_vector_layers_keeps_its_tables(tmp_path):
    profile = {"width": 2, "height": 2, "count": 1, "dtype": "uint8", "crs": "EPSG:3857"}
    profile["transform"] = rasterio.Affine(9, 0, 0, 0, -9, 0)
    path = tmp_path / "dem.gpkg"
    rasterio.open(path, "w", "GPKG", **profile).close()
    write_table(path, "fit")
    assert execute_sql(path, "select table_name from gpkg_contents") == [("dem",), ("fit",)]
    execute_sql(
        path,
        "delete from gpkg_contents; create table notes (a integer); insert into notes values (1)",
    )
    write_table(path, "other", overwrite=True)
    assert execute_sql(path, "select * from notes") == [(1,)]


@pytest.mark.filterwarnings("ignore:Some names differ only in case")
def test_each_layer_has_a_separate_field_map(tmp_path):
    write_table(tmp_path / "p.gpkg", "a", table=LAYER.assign(X0=1))
    write_table(tmp_path / "p.gpkg", "b/c", table=LAYER.assign(X1=1))
    assert "X0_2" in (tmp_path / "p.gpkg.a.fields.csv").read_text("utf-8")
    write_table(tmp_path / "p.gpkg", "a", overwrite=True)
    assert set(snapshot_directory(tmp_path)) == {"p.gpkg", "p.gpkg.b%2Fc.fields.csv"}


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("suffix", [".shp", ".csv", ".fgb", ".geojson", ".parquet"])
def test_a_file_that_appears_during_the_write_is_kept(tmp_path, monkeypatch, suffix, has_links):
    def refuse_link(*_):
        raise PermissionError

    path = tmp_path / f"out{suffix}"
    expected = {}
    if not has_links:
        monkeypatch.setattr(os, "link", refuse_link)

    def write_concurrently():
        write_table(path, table=LAYER[:3])
        expected.update({file.name: file.read_bytes() for file in tmp_path.glob("out*")})

    run_during_next_write(monkeypatch, write_concurrently, pd.DataFrame, "rename")
    with pytest.raises(FileExistsError):
        write_table(path)
    assert snapshot_directory(tmp_path) == expected


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("crs", [3857, None])
@pytest.mark.parametrize(("existing_name", "output_name"), [("s.csv", "s.shp"), ("s.shp", "s.csv")])
def test_another_data_sets_crs_is_never_changed(
    tmp_path, existing_name, output_name, crs, overwrite
):
    write_table(tmp_path / existing_name)
    if overwrite:
        write_table(tmp_path / output_name)
    before = snapshot_directory(tmp_path)
    with pytest.raises(FileExistsError, match=existing_name):
        write_table(
            tmp_path / output_name, None, overwrite, LAYER.set_crs(crs, allow_override=True)
        )
    assert snapshot_directory(tmp_path) == before


@pytest.mark.parametrize("crs", [3035, 31467, 2193, 4326, 27700, 2263, 4979, 8857])
@pytest.mark.parametrize(("existing_name", "output_name"), [("s.csv", "s.shp"), ("s.shp", "s.csv")])
def test_a_prj_with_the_same_crs_is_shared(tmp_path, existing_name, output_name, crs):
    path = tmp_path / existing_name
    write_table(path, table=LAYER.set_crs(crs, allow_override=True))
    before = snapshot_directory(tmp_path)
    (layer, _) = attach_geometry(read_input(path, ReadOptions()), path, None, None)
    assert existing_name == "s.shp" or layer.crs.to_epsg() == crs
    for overwrite in (False, True):
        write_table(tmp_path / output_name, None, overwrite, layer)
    assert before.items() < snapshot_directory(tmp_path).items()


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("suffix", [".dbf", ".DBF", ".cpg", ".prj", ".qix", ".shx"])
def test_sidecars_without_the_main_file_are_never_replaced(tmp_path, suffix, overwrite):
    (tmp_path / f"s{suffix}").write_bytes(b"unrelated")
    with pytest.raises(FileExistsError, match="may belong to other data"):
        write_table(tmp_path / "s.shp", None, overwrite)
    assert snapshot_directory(tmp_path) == {f"s{suffix}": b"unrelated"}


@pytest.mark.parametrize("name", ["s.shp", "s.SHP", "s.csv"])
def test_sidecars_of_an_overwritten_file_are_replaced(tmp_path, name):
    path = tmp_path / name
    write_table(path)
    write_table(path, None, True, LAYER.to_crs(3857))
    assert gpd.read_file(path).crs == 3857
    write_table(path, None, True, LAYER.set_crs(None, allow_override=True))
    assert gpd.read_file(path).crs is None


@pytest.mark.parametrize("suffix", [".fgb", ".shp", ".gpkg", ".csv"])
@pytest.mark.parametrize(
    "text",
    ["POINT M (1 2 3)", "POINT ZM (1 2 3 4)", "MULTILINESTRING M ((1 2 3, 4 5 6), (0 0 0, 1 1 1))"],
)
def test_m_values_are_kept(tmp_path, suffix, text):
    path = tmp_path / f"m{suffix}"
    write_table(
        path,
        table=LAYER.set_geometry([shapely.from_wkt(text)] * 12, crs=3857),
    )
    layer, _ = attach_geometry(read_input(path, ReadOptions()), path, None, None)
    assert layer.geometry[0].wkt == text


@pytest.mark.parametrize("suffix", [".csv", ".shp", ".geojson", ".gpkg", ".fgb", ".parquet"])
def test_binary_fields_are_kept_as_bytes_or_hexadecimal(tmp_path, suffix):
    path = tmp_path / f"b{suffix}"
    write_table(path, table=LAYER.assign(photo=[b"\xff\x00a", None] * 6))
    actual = read_input(path, ReadOptions()).photo
    assert actual[0] == ("FF0061" if suffix in (".csv", ".shp", ".geojson") else b"\xff\x00a")
    assert pd.isna(actual[1])
