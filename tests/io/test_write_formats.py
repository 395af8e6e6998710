"""Names, dtypes and sizes that a file format treats specially."""

import datetime
import sqlite3
from contextlib import closing
from decimal import Decimal

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import pytest
import xarray

import geoweighted as gw
from geoweighted.io.write import check_column_count, write_layer

from ..support import layers

POINTS = layers.make_layer(rows=3)[["geometry"]]
TEXT = ["=1+1", None, "é"]
TIMES = pd.to_datetime(["2020-01-02 03:04:05", None, "2021-06-01 00:00:00"])


def make_arrow_array(values, arrow_type=None):
    return pd.arrays.ArrowExtensionArray(pa.array(values, arrow_type))


TEXT_ARRAYS = {
    "string": make_arrow_array(TEXT, pa.string()),
    "large_string": make_arrow_array(TEXT, pa.large_string()),
    "string_view": make_arrow_array(TEXT, pa.string_view()),
    "dictionary": make_arrow_array(TEXT, pa.dictionary(pa.int8(), pa.string())),
    "categorical": pd.Categorical(make_arrow_array(TEXT, pa.string())),
    "sparse": pd.arrays.SparseArray(np.array(TEXT, object)),
}
# Pairs of an extension array and its NumPy equivalent.
EQUIVALENT_ARRAYS = [
    *((array, np.array(TEXT, object)) for array in TEXT_ARRAYS.values()),
    *(
        (pd.array(values, dtype), np.array(values))
        for values, dtypes in [
            ([-1, 0, 2**53 + 1], ["Int64", "int64[pyarrow]", "Sparse[int]", "category"]),
            ([-1e-20, np.nan, 2.0], ["Float64", "double[pyarrow]", "Sparse[float]", "category"]),
            ([True, False, True], ["boolean", "bool[pyarrow]", "Sparse[bool]", "category"]),
        ]
        for dtype in dtypes
    ),
    (make_arrow_array([-1.5, np.nan, None]), np.array([-1.5, np.nan, np.nan])),
    (make_arrow_array(pa.array([-1, 5, -1]).dictionary_encode()), np.array([-1, 5, -1])),
    *(
        (make_arrow_array(values), values)
        for values in [
            TIMES,
            TIMES.tz_localize("Europe/Paris"),
            TIMES - TIMES[0],
            [datetime.date(2020, 1, 2), None, datetime.date(2021, 1, 1)],
            [Decimal("-1.50"), None, Decimal("2.25")],
            [b"\xff=", None, b"a"],
            [[1, 2], None, [3]],
            [{"a": 1}, None, {"a": 2}],
            [None, None, None],
        ]
    ),
]


@pytest.mark.filterwarnings("ignore:Non-conformant content")  # GDAL, on reading a UTC offset
@pytest.mark.parametrize("suffix", [".csv", ".shp", ".gpkg", ".fgb", ".geojson", ".parquet"])
def test_extension_dtypes_write_the_same_values_as_numpy(tmp_path, suffix):
    tables = []
    for name, arrays in zip(
        ("actual", "expected"), zip(*EQUIVALENT_ARRAYS, strict=True), strict=True
    ):
        table = POINTS.assign(**{f"c{index}": array for index, array in enumerate(arrays)})
        path = tmp_path / f"{name}{suffix}"
        write_layer(table, path, None, False, {})
        if suffix == ".parquet":
            result = pa.table(gpd.read_parquet(path).drop(columns="geometry")).to_pydict()
            tables.append(
                {key: [None if x != x else x for x in column] for key, column in result.items()}
            )
        else:
            tables.append(pyogrio.read_arrow(path)[1].to_pydict())
    assert tables[0] == tables[1]


@pytest.mark.parametrize("dtype_name", TEXT_ARRAYS)
def test_formulas_are_escaped_in_every_text_dtype(tmp_path, dtype_name):
    table = POINTS.assign(note=TEXT_ARRAYS[dtype_name])
    if dtype_name != "string_view":  # pandas has no index of this dtype
        table.index = pd.Index(TEXT_ARRAYS[dtype_name], name="label")
    write_layer(table, tmp_path / "out.csv", None, False, {})
    actual = pd.read_csv(tmp_path / "out.csv", keep_default_na=False).drop(columns="WKT")
    assert actual.to_dict("list") == {name: ["'=1+1", "", "é"] for name in actual}


@pytest.mark.filterwarnings("ignore:Some names differ only in case")
@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("names", [("Masse", "Maße"), ("Ärzte", "ärzte"), ('a"00', "a∀")])
def test_layer_names_are_case_insensitive_only_in_ascii(tmp_path, names, overwrite):
    path = tmp_path / "Masse.gpkg"
    for row_count, name in enumerate(names, 1):
        write_layer(POINTS[:row_count].assign(a=1, A=2), path, name, overwrite, {})
    assert [len(gpd.read_file(path, layer=name)) for name in names] == [1, 2]
    assert len({file.name.casefold() for file in tmp_path.glob("*.fields.csv")}) == 2


@pytest.mark.parametrize(("suffix", "max_count"), [(".gpkg", 1998), (".shp", 255)])
def test_the_column_limit_is_exact(tmp_path, suffix, max_count):
    values = pd.DataFrame(np.full((3, max_count), "x" * 254)).add_prefix("c")
    table = POINTS.join(values)
    path = tmp_path / f"out{suffix}"
    write_layer(table, path, None, False, {})
    pd.testing.assert_frame_equal(pyogrio.read_dataframe(path, read_geometry=False), values)
    with pytest.raises(ValueError, match=rf"at most {max_count:,}\. Write \.parquet"):
        write_layer(table.rename_axis("label"), path, None, True, {})


def test_the_band_limit_of_a_geotiff():
    check_column_count("out.tif", 65_535)
    with pytest.raises(ValueError, match="at most 65,535"):
        check_column_count("out.TIF", 65_536)


def test_the_style_table_has_standard_column_types(tmp_path):
    path = tmp_path / "s.gpkg"
    gw.GWSummary("x0", bandwidth=9).fit(layers.make_layer(rows=20)).to_file(path)
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute("select type from pragma_table_info('layer_styles')").fetchall()
    assert {row[0].partition("(")[0] for row in rows} == {"INTEGER", "TEXT", "BOOLEAN", "DATETIME"}


@pytest.mark.parametrize(
    "estimator",
    [
        gw.GWPCA(["x0", "x1"], bandwidth=30),
        gw.GWSummary(["x0", "é"], bandwidth=30),
        gw.GWR("y ~ x0 + I(x1 / 2) + é", bandwidth=30),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_dataset_round_trips_through_scipy_netcdf(tmp_path, estimator):
    layer = layers.make_layer(rows=60).assign(é=lambda table: table.x0**2)
    expected = estimator.fit(layer).to_xarray(20_000)
    expected.to_netcdf(tmp_path / "out.nc", engine="scipy")
    actual = xarray.load_dataset(tmp_path / "out.nc", engine="scipy", decode_coords="all")
    xarray.testing.assert_equal(actual, expected)
    assert actual.attrs == expected.attrs
