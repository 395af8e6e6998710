"""Input files are parsed correctly, and unused columns are copied to the output unchanged."""

import csv
import datetime
import json
import shutil
import sqlite3
import struct
import sys
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pytest
import rasterio
import shapely
from libpysal.graph import Graph
from numpy.testing import assert_allclose

from geoweighted.io.graph_files import read_graph_file
from geoweighted.io.read import mask_na_values, read_input
from geoweighted.io.read_options import ReadOptions

from ..cli.test_cli import (
    LAYER,
    TABLE,
    assert_as_from_clean_file,
    get_cli_error,
    run_cli,
    working_directory,  # noqa: F401
    write_input_csv,
)

pytestmark = pytest.mark.filterwarnings("always::geoweighted.GeoweightedWarning")
OUTPUT_EXTENSIONS = ["gpkg", "shp", "parquet", "geojson", "fgb", "csv"]
FIT_ARGUMENTS = "--vars x0 --bandwidth 30"


def read_table(name, requested_columns="", **options):
    options = ReadOptions(requested_columns.split(), **options)
    return mask_na_values(read_input(Path(name), options), options)


def write_workbook(rows, formats=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for letter, number_format in (formats or {}).items():
        for cell in book.active[letter]:
            cell.number_format = number_format
    book.save("in.xlsx")


@pytest.mark.parametrize("name", ["new!s", "a;b", "!GIS/s", "a;b #1/s", "what?/s?", "zip:x/s"])
def test_a_path_is_never_a_uri(name, tmp_path):
    if sys.platform == "win32" and {"?", ":"} & set(name):
        pytest.skip("Windows has no such names")
    Path(name).parent.mkdir(exist_ok=True)
    for suffix in OUTPUT_EXTENSIONS:
        Path(f"s.{suffix}").write_text("unrelated")
        run_cli(f"summary in.gpkg {FIT_ARGUMENTS} -o", f"{name}.{suffix}")
        assert_allclose(read_table(f"{name}.{suffix}", "x0").x0, LAYER.x0)
        assert Path(f"s.{suffix}").read_text() == "unrelated"
    run_cli(f"summary in.gpkg {FIT_ARGUMENTS} --out-layer more -o", f"{name}.gpkg")
    assert len(read_table(f"{name}.gpkg", layer=Path(name).name)) == len(LAYER)
    with ZipFile(f"{name}.zip", "w") as archive:
        archive.write(f"{name}.fgb", "in!side/a;b.fgb")
    LAYER.assign(geometry=shapely.box(5, 45, 9, 48))[:1].to_file("mask.gpkg")
    shutil.move("mask.gpkg", f"{name}.mask.gpkg")
    files = [f"{name}.zip", "--mask", f"{name}.mask.gpkg", "-o", f"{name}.tif"]
    run_cli(f"summary {FIT_ARGUMENTS} --grid 9e4 --prefix=", *files)
    with rasterio.open(tmp_path / f"{name}.tif") as raster:
        assert raster.bounds.right < 10.5
    Graph.build_knn(LAYER, 3).to_parquet(tmp_path / f"{name}.w.parquet")
    assert read_graph_file(Path(f"{name}.w.parquet"), LAYER, None).n_edges == 270


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x;a;plot\n503184;20,200;1.1", None),
        ("x\ta\tplot\n503184\t20,200\t1.1", None),
        ("x;a;plot\n503184;20.200;1.1", None),
        ("x;a;plot\n5.5;20,200;p", None),
        ("x;a;plot\n503184;20,200;p", 20.2),
        ("x;a;plot\n5,5;20,200;1.1", 20.2),
        ("x;a;plot\n5,5;20.200;1.1", 20200),
        ("x;a;plot\n5.5;20.200;1,1", 20.2),
        ('x,a,plot\n5.5,"20,200",p', 20200),
        ('x,a,plot\n5,20.200,"1,2"', 20.2),
    ],
)
def test_an_unused_column_never_sets_the_decimal_mark(text, value):
    write_input_csv(text)
    if value is None:
        with pytest.raises(ValueError, match="decimal=','"):
            read_table("in.csv", "x a")
    else:
        assert read_table("in.csv", "x a").a[0] == value


def test_a_wrapped_error_spells_its_options_as_flags():
    write_input_csv("x;a\n5.5;20,200")
    message = get_cli_error("summary in.csv --vars x,a")
    assert "Cannot read in.csv" in message
    assert "--decimal , or --decimal ." in message


@pytest.mark.parametrize("decimal", [None, ","])
def test_numeric_workbook_cells_ignore_the_decimal_mark(decimal):
    write_workbook([["a", "b"], [20.225, "5,84"], [1.125, 1.125]])
    assert read_table("in.xlsx", "a b", decimal=decimal).to_dict("list") == {
        "a": [20.225, 1.125],
        "b": [5.84, 1.125],
    }


def test_used_codes_with_leading_zeros_are_text():
    write_input_csv("code,z\n01,1\n02,2\n10,3\nNA,4\n99,5\n")
    write_workbook([["code", "z"], [1, 1], [2, 2], [10, 3], [None, 4], [99, 5]], {"A": "00"})
    for name in ("in.csv", "in.xlsx"):
        actual = read_table(name, "code z", na_values=["99"]).code
        assert list(actual.fillna("")) == ["01", "02", "10", "", ""]


@pytest.mark.parametrize("suffix", OUTPUT_EXTENSIONS)
@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_unused_text_is_copied_unchanged(suffix, separator, mark):
    texts = {
        "price": [f"101{mark}10", f"5{mark}25"],
        "region": ["NA", "1"],
        "phone": ["555 123 456", "555 123 457"],
        "marks": ["1,5", "1.234"],
        "flag": ["TRUE", "FALSE"],
        "version": ["1", f"1{mark}0"],
        "digits": [f"123456789{mark}123456789", "1"],
    }
    table = TABLE.assign(**{name: cells * 45 for name, cells in texts.items()}, depth=-9999)
    table = table.assign(x0=TABLE.x0.mask(TABLE.index == 0, -9999), x1=["n.d.", *range(89)])
    write_input_csv(table.to_csv(index=False, sep=separator, decimal=mark))
    command = f"summary in.csv --vars x0,x1 --bandwidth 30 --na-values=-9999,n.d. -o o.{suffix}"
    assert "x0: 1, x1: 1" in run_cli(command)
    actual = read_table(f"o.{suffix}")
    assert actual[list(texts)][:2].to_dict("list") == texts
    assert (actual.x0[0], actual.x1[0], actual.depth[0]) == (-9999, "n.d.", -9999)
    assert list(actual.y) == list(TABLE.y)


@pytest.mark.parametrize("suffix", OUTPUT_EXTENSIONS)
def test_excel_cells_keep_their_types(suffix):
    day = datetime.date(2020, 1, 2)
    noon = datetime.datetime(2020, 1, 2, 12, 30)
    typed_cells = {"zip": 2134, "ssn": 12345, "day": day, "when": noon, "text": "12", "count": 3}
    rows = [
        [*row, *typed_cells.values(), i or "x"]
        for i, row in enumerate(TABLE[["x0", "lon", "lat"]].values)
    ]
    write_workbook(
        [["x0", "lon", "lat", *typed_cells, "mixed"], *rows], {"D": "00000", "E": r"000\-000"}
    )
    run_cli(f"summary in.xlsx {FIT_ARGUMENTS} -o o.{suffix}")
    actual = read_table(f"o.{suffix}").iloc[0]
    assert (actual.zip, actual.ssn, actual["count"], actual.mixed) == ("02134", "012-345", 3, "x")
    assert (pd.Timestamp(actual.day).date(), pd.Timestamp(actual.when)) == (day, noon)
    assert suffix == "csv" or actual.text == "12"
    assert suffix not in ("gpkg", "parquet") or (actual.day, actual.when) == (day, noon)


@pytest.mark.parametrize("ids", [range(90), range(900, 0, -10), [f"way/{i}" for i in range(90)]])
@pytest.mark.parametrize("id_property", [{}, {"id": "own"}])
def test_geojson_keeps_ids_arrays_and_objects(ids, id_property):
    source = json.loads(LAYER[["x0", "geometry"]].to_json())
    nested = {"tags": ["a", "é"], "sizes": list(range(1500)), "more": {"a": [1, {"b": None}]}}
    for feature, key in zip(source["features"], ids, strict=True):
        feature["id"] = key
        feature["properties"] |= {**nested, **id_property, "text": "[1]", "day": "2020/01/02"}
    Path("in.geojson").write_text(json.dumps(source))
    for suffix in ("geojson", "gpkg", "fgb", "csv", "parquet"):
        run_cli(f"summary in.geojson {FIT_ARGUMENTS} -o o.{suffix}")
        actual = read_table(f"o.{suffix}")
        assert list(
            actual.index
            if suffix in ("geojson", "parquet")
            else actual["id_" if id_property else "id"]
        ) == list(ids)
        for name, value in nested.items():
            cell = actual[name].iloc[0]
            cell = json.loads(cell) if isinstance(cell, str) else cell
            assert json.dumps(cell, default=np.ndarray.tolist) == json.dumps(value)
    written = json.loads(Path("o.geojson").read_text("utf-8"))["features"]
    for old, new in zip(source["features"], written, strict=True):
        assert new["id"] == old["id"]
        assert new["properties"].items() >= old["properties"].items()


def test_curved_polygons_are_linearized_with_a_warning():
    LAYER.set_geometry(shapely.buffer(LAYER.geometry.values, 0.01)).to_file(
        "c.gpkg", SPATIAL_INDEX="NO"
    )
    ring = struct.pack("<BII10d", 1, 8, 5, 5, 45, 6, 46, 7, 45, 6, 44, 5, 45)
    circle = b"GP\0\1" + struct.pack("<iBII", 4326, 1, 10, 1) + ring
    with closing(sqlite3.connect("c.gpkg")) as database, database:
        database.execute("update c set geom = ? where fid = 1", [circle])
    assert "curves" in run_cli(f"summary c.gpkg {FIT_ARGUMENTS} -o o.gpkg")
    actual = gpd.read_file("o.gpkg")
    assert actual.geometry[0].area == pytest.approx(np.pi, rel=0.01)
    assert list(actual.tract) == list(LAYER.tract)


def test_a_dbf_that_names_no_encoding_is_latin_1():
    LAYER.assign(town="Orléans", année=1).to_file("a.shp", encoding="ISO-8859-1")
    Path("a.cpg").unlink()
    assert Path("a.dbf").read_bytes()[29] == 0
    assert read_table("a.shp")[["town", "année"]].iloc[0].tolist() == ["Orléans", 1]


def test_the_sheet_with_the_requested_columns_is_selected():
    with pd.ExcelWriter("a.xlsx") as book:
        pd.DataFrame({"column": ["x0", "lon"], "meaning": "?"}).to_excel(book, sheet_name="Read me")
        TABLE.to_excel(book, sheet_name="Data")
        TABLE[["y"]].to_excel(book, sheet_name="Lists")
        book.sheets["Lists"].sheet_state = "hidden"
    assert_as_from_clean_file("a.xlsx")
    assert "--layer: 'Data', 'Lists'" in get_cli_error("lwlr a.xlsx --vars y --response y")


def test_a_csv_from_geopandas_is_read_with_its_geometry():
    LAYER.to_csv("in.csv")
    assert_as_from_clean_file("in.csv", "--crs EPSG:4326")


@pytest.mark.parametrize(
    ("separator", "quoting"), [(" ", csv.QUOTE_NONNUMERIC), (",", csv.QUOTE_NONNUMERIC), ("\t", 0)]
)
def test_row_names_from_r_write_table_are_detected(separator, quoting):
    table = TABLE.set_axis((TABLE.index + 1).astype(str))
    write_input_csv(table.to_csv(sep=separator, index_label=False, quoting=quoting))
    assert_as_from_clean_file("in.csv")


@pytest.mark.parametrize("text", ["id,a\n1,2,5\n2,3,5\n", "id a b\n1 2 3\n2 3\n3 4 5\n"])
def test_ragged_rows_are_rejected(text):
    write_input_csv(text)
    with pytest.raises(ValueError, match="differ in length"):
        read_table("in.csv", "id a")


def test_an_archive_member_is_selected_by_format_or_layer_name():
    with ZipFile("a.zip", "w") as archive:
        archive.writestr("data/t.csv", TABLE.to_csv(index=False, sep=";", decimal=","))
        archive.writestr("__MACOSX/data/._t.csv", "")
        archive.writestr("readme.txt", "Hello")
    assert_as_from_clean_file("a.zip")
    with ZipFile("b.zip", "w") as archive:
        for name in ("one.gpkg", "two.gpkg"):
            archive.write("in.gpkg", name)
    assert "--layer: 'one', 'two'" in get_cli_error(f"summary b.zip {FIT_ARGUMENTS}")
    assert_as_from_clean_file("b.zip", "--layer two --overwrite")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "member"), [("a.gdb", ""), ("a.gdb", "a.gdb"), ("a.shp", "")])
def test_archives_with_a_double_extension_are_read(name, member):
    Path("data").mkdir()
    LAYER.to_file(f"data/{name}", driver="OpenFileGDB" if name == "a.gdb" else None)
    shutil.make_archive(name, "zip", "data/a.gdb" if (name, member) == ("a.gdb", "") else "data")
    assert_as_from_clean_file(f"{name}.zip")


def test_features_that_gdal_would_skip_are_refused():
    Path("in.geojson").write_text(LAYER.to_json().replace('"Feature"', '"feature"', 1))
    assert "89 of its 90" in get_cli_error(f"summary in.geojson {FIT_ARGUMENTS}")


@pytest.mark.parametrize("suffix", OUTPUT_EXTENSIONS)
def test_times_in_several_zones_keep_their_instants(suffix):
    times = ["2020-01-02T03:00:00+01:00", "2020-07-02T03:00:00+02:00"]
    LAYER.assign(at=[datetime.datetime.fromisoformat(t) for t in times] * 45).to_file("t.gpkg")
    run_cli(f"summary t.gpkg {FIT_ARGUMENTS} -o o.{suffix}")
    assert list(map(pd.Timestamp, read_table(f"o.{suffix}")["at"][:2])) == list(
        map(pd.Timestamp, times)
    )


def test_a_mask_with_several_layers_requires_mask_layer():
    for name, east in (("small", 7), ("large", 12)):
        gpd.GeoSeries([shapely.box(5, 45, east, 48)], crs=4326).to_file("m.gpkg", layer=name)
    command = f"summary in.gpkg {FIT_ARGUMENTS} --grid 9e4 --mask m.gpkg -o o.gpkg"
    assert "--mask-layer: 'small', 'large'" in get_cli_error(command)
    run_cli(f"{command} --mask-layer small")
    assert gpd.read_file("o.gpkg").total_bounds[2] < 8.5


def test_a_binary_workbook_is_refused_with_the_formats_to_use():
    Path("in.xls").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1"))
    assert "save it as .xlsx or .csv" in get_cli_error("summary in.xls --vars a")
