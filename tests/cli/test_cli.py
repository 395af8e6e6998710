import shutil
import subprocess
import sys

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from libpysal.graph import Graph
from numpy.testing import assert_allclose

import geoweighted as gw
from geoweighted.cli import main
from geoweighted.engine.summation.kernels import KERNELS
from geoweighted.params.estimators import KERNEL

from ..support import layers

pytestmark = pytest.mark.filterwarnings("always::geoweighted.GeoweightedWarning")
LAYER = (
    layers.make_layer("lonlat", 90)
    .round(4)
    .assign(tract=[f"{i:04}" for i in range(90)], town="Łódź")
)
TABLE = pd.DataFrame(LAYER.drop(columns="geometry")).assign(
    lon=LAYER.geometry.x, lat=LAYER.geometry.y
)
SUMMARY = "--vars x0,x1 --bandwidth 30 -o out.parquet"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LAYER.to_file("in.gpkg")


def run_cli(line, *extra_arguments):
    result = CliRunner().invoke(main, [*line.split(), *extra_arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def get_cli_error(line):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code != 0
    return result.output


def assert_as_from_clean_file(path, options=""):
    run_cli(f"summary {path} {SUMMARY} {options}")
    actual = gpd.read_parquet("out.parquet").rename(columns=str.lower).sort_values("tract")
    assert_allclose(
        actual.mean_x0, gw.GWSummary("x0", bandwidth=30).fit(LAYER).means_.x0, atol=1e-9
    )
    assert list(actual.tract) == list(LAYER.tract)
    assert set(actual.town) == {"Łódź"}
    assert actual.y.dtype == float


def write_input_csv(text, encoding="utf-8"):
    with open("in.csv", "w", encoding=encoding, newline="") as file:
        file.write(text)


CLEAN = TABLE.to_csv(index=False)
TABLES = {
    "clean": CLEAN,
    "semicolons": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "spaces": TABLE.to_csv(index=False, sep=" ").replace(" ", "   "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,,,,,\n", 3),
    "names": TABLE.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False),
    "title": "Survey of 2020, by tract\n\n" + CLEAN,
    "padded title": "Survey;;;;;;;;;;\n" + TABLE.to_csv(index=False, sep=";", decimal=","),
}


@pytest.mark.parametrize("form", TABLES)
def test_table_dialects_give_the_same_result(form):
    write_input_csv(TABLES[form])
    assert_as_from_clean_file("in.csv")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name", ["a.shp", "a.geojson", "a.fgb", "a.gdb", "a.parquet", "a.xlsx", "a.zip"]
)
def test_every_format(name, tmp_path):
    if name.endswith("xlsx"):
        TABLE.to_excel(name, startrow=2, startcol=1, index=False)
    elif name.endswith("parquet"):
        LAYER.to_parquet(name)
    elif name.endswith("zip"):
        (tmp_path / "inner").mkdir()
        LAYER.to_file("inner/a.shp")
        shutil.make_archive("a", "zip", ".", "inner")
    else:
        LAYER.to_file(name, driver="OpenFileGDB" if name.endswith("gdb") else None)
    assert_as_from_clean_file(name)


def test_a_shapefile_without_sidecar_files(tmp_path):
    LAYER.to_file("a.shp", encoding="cp1250")
    for suffix in ("prj", "cpg"):
        (tmp_path / f"a.{suffix}").unlink()
    assert "--crs EPSG:4326" in run_cli("summary a.shp --vars x0 --encoding cp1250")
    assert "--encoding" in get_cli_error("summary a.shp --vars x0 --encoding utf-8")
    assert_as_from_clean_file("a.shp", "--crs EPSG:4326 --encoding cp1250")


def test_a_written_csv_is_valid_input():
    run_cli("summary in.gpkg --vars y --bandwidth 9 -o in.csv")
    assert_as_from_clean_file("in.csv")


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16"])
def test_encodings(encoding):
    write_input_csv(CLEAN, encoding)
    assert "--encoding" in get_cli_error(f"summary in.csv {SUMMARY}")
    assert_as_from_clean_file("in.csv", f"--encoding {encoding}")


def test_coordinates_that_could_be_degrees():
    write_input_csv(CLEAN.replace("lon,lat", "east,north"))
    assert "--xy" in get_cli_error(f"summary in.csv {SUMMARY}")
    assert "--crs" in get_cli_error(f"summary in.csv {SUMMARY} --xy east,north")
    assert_as_from_clean_file("in.csv", "--xy east,north --crs EPSG:4326")


def test_a_row_of_totals_is_refused():
    write_input_csv(CLEAN + f"0,0,0,0,0,{TABLE['count'].sum()},0,Total,,5,45\n")
    assert "last row is a total" in get_cli_error("summary in.csv --vars count")


def test_an_ambiguous_decimal_mark_is_refused():
    write_input_csv("a\tb\n" + "".join(f"{i}\t{i},{i**2 % 7}00\n" for i in range(1, 30)))
    line = "lwlr in.csv --vars a --response b -o out.csv --overwrite"
    assert "--decimal" in get_cli_error(line)
    for mark, first in ((",", 1.1), (".", 1100)):
        run_cli(f"{line} --decimal {mark}")
        assert pd.read_csv("out.csv").b[0] == first


@pytest.mark.parametrize("path", ["in.csv", "codes.gpkg"])
def test_missing_value_codes(path):
    codes = LAYER.x0.mask(LAYER.index < 3, -9999)
    write_input_csv(TABLE.assign(x0=codes).to_csv(index=False))
    LAYER.assign(x0=codes).to_file("codes.gpkg")
    assert "x0: 3" in run_cli(f"summary {path} {SUMMARY} --na-values=-9999")


@pytest.mark.parametrize(
    "options",
    [{"sep": "\t"}, {"sep": " "}, {}, {"sep": ";", "decimal": ","}, {"sep": " ", "decimal": ","}],
)
def test_lwlr_reads_a_file_without_a_header(options):
    TABLE[["x0", "y"]].to_csv("in.txt", header=False, index=False, **options)
    run_cli(
        "lwlr in.txt --no-header --vars 1 --response 2 --bandwidth 0.5 -o out.csv",
        "--map=m.png",
        "--report=r.html",
    )
    assert_allclose(
        pd.read_csv("out.csv").fitted, gw.LWLR(bandwidth=0.5).fit(TABLE[["x0"]], TABLE.y).fitted_
    )


@pytest.mark.parametrize(
    ("line", "model"),
    [
        (
            "pca --vars x0,x1,x2 --robust --orient pc1=x1 --test --permutations 5 --outliers",
            gw.GWPCA(["x0", "x1", "x2"], robust=True, orient={"pc1": "x1"}),
        ),
        (
            "summary --vars x0,y --quantiles --fixed --bandwidth 9e4 --min-neighbors 9",
            gw.GWSummary(["x0", "y"], quantiles=True, fixed=True, bandwidth=9e4, min_neighbors=9),
        ),
        (
            "gwr --vars x0,x1 --response count --family poisson --kernel gaussian --test",
            gw.GWR("count ~ x0 + x1", family="poisson", kernel="gaussian"),
        ),
        (
            "mgwr --vars x0,x1 --response y --bandwidth x1=global,x0=40",
            gw.MGWR("y ~ x0 + x1", bandwidth={"x1": "global", "x0": 40}),
        ),
    ],
)
def test_each_command_equals_its_model(line, model, tmp_path):
    output = run_cli(f"{line} in.gpkg -o out.gpkg --map out.png --report out.html")
    expected = model.fit(LAYER).to_geodataframe().select_dtypes("number")
    assert_allclose(gpd.read_file("out.gpkg")[expected.columns], expected, atol=1e-9)
    assert model.summary() in output
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    assert ("Test of spatial" in (tmp_path / "out.html").read_text("utf-8")) == ("--test" in line)


def test_grids_and_graphs():
    for name in ("cells.gpkg", "cells.tif"):
        run_cli(f"gwr in.gpkg --vars x0 --response y --grid 50000 -o {name}")
    assert gpd.read_file("cells.gpkg").coef_x0.count() == len(gw.grid(LAYER, 50_000))
    graph = Graph.build_knn(LAYER.set_index("tract"), 9)
    graph.to_gal("w.gal")
    run_cli("summary in.gpkg --vars x0 --graph w.gal --graph-id tract -o out.gpkg")
    assert_allclose(
        gpd.read_file("out.gpkg").mean_x0, (graph.lag(LAYER.x0.to_numpy()) + LAYER.x0) / 10
    )


def test_option_text_is_never_code(tmp_path):
    name = "open('ran', 'w') `~ 人"
    LAYER.rename(columns={"x0": name}).to_file("odd.gpkg")
    run_cli("gwr odd.gpkg --response y -o out.gpkg --vars", f'"{name}",x1')
    assert np.isfinite(gpd.read_file("out.gpkg")[f"coef_{name}"]).all()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pca in.gpkg --vars x0,cuont,x1", "Did you mean 'count'"),
        ("pca in.gpkg --vars x0,x1,town", "'town' must be numeric"),
        ("pca in.gpkg --vars x0,x1,x2 --bandwidth 5000", "--fixed"),
        ("pca in.gpkg --vars x0,x1,x2 --bandwidth 5,000", "not 5,000"),
        ("pca in.gpkg --vars x0,x1,x2 --crs nonsense", "not a known CRS"),
        ("pca two.gpkg --vars x0,x1,x2", "'first', 'second'"),
        ("pca in.gpkg --vars wrong -o in.gpkg", "--overwrite"),
        ("pca in.gpkg --vars wrong --map nowhere/m.png", "no directory"),
        ("pca in.gpkg --vars wrong -o out.tif", "--grid"),
        ("pca broken.gpkg --vars a", "Cannot read"),
        ("pca broken.xlsx --vars a", "Cannot read"),
        ("pca empty.csv --vars a", "empty"),
    ],
)
def test_invalid_input_prints_one_error(line, message, tmp_path):
    for name in ("first", "second"):
        LAYER.to_file("two.gpkg", layer=name)
    for name, text in (("broken.gpkg", "x"), ("broken.xlsx", "x"), ("empty.csv", "")):
        (tmp_path / name).write_text(text)
    assert message in get_cli_error(line)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert 'pip install ".[raster]"' in get_cli_error(
        "summary in.gpkg --vars x0 --grid 9000 -o out.tif"
    )


def test_help_imports_no_numerical_library():
    code = "import sys, geoweighted.cli; print({'numpy', 'pandas', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    assert set(KERNEL.choices) == set(KERNELS)


def test_unused_columns_are_preserved():
    codes = {
        "a": ["0101.10", "0102.00"],
        "b": ["1.1", "1.10"],
        "c": ["1,2", "3,4"],
        "d": ["2E3", "4"],
    }
    table = TABLE.assign(**{name: cells * 45 for name, cells in codes.items()}, flag=TABLE.y > 1)
    write_input_csv(table.to_csv(index=False))
    run_cli("summary in.csv --vars flag --bandwidth 30 -o out.parquet")
    assert gpd.read_parquet("out.parquet")[list(codes)][:2].to_dict("list") == codes


def test_geopackage_feature_ids_are_preserved():
    LAYER.assign(fid=10 + 3 * LAYER.index).to_file("keyed.gpkg")
    run_cli(f"summary keyed.gpkg {SUMMARY}")
    assert list(gpd.read_parquet("out.parquet").fid[:2]) == [10, 13]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pca in.gpkg --vars x0,x1 --components 5", "--components 5 is more"),
        ("pca in.gpkg --vars x0 --components 1", "or give --bandwidth."),
        (
            "summary in.gpkg --vars x0 --min-neighbors 5",
            "--min-neighbors widens a fixed bandwidth. Add --fixed,",
        ),
        ("summary in.gpkg --vars x0 --grid -1 -o g.tif", "--grid -1 must"),
        ("summary in.gpkg --vars x0 -o in.gpkg", "pass --overwrite."),
        ("summary in.gpkg --vars n_jobs", "no column 'n_jobs'"),
        (
            "gwr in.gpkg --vars x0 --response y --offset count",
            "such as --family poisson; got --family gaussian.",
        ),
        ("mgwr in.gpkg --vars x0 --response y --bandwidth 30,60", "--bandwidth Intercept=30"),
    ],
)
def test_messages_spell_options_as_flags(line, message):
    assert message in get_cli_error(line)


def test_warnings_spell_options_as_flags():
    output = run_cli("summary in.gpkg --vars x0 --fixed --bandwidth 20000")
    assert "or --min-neighbors 4." in output
    assert "min_neighbors" not in output


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("pca --vars x0,x1,x2 --outliers", "outlier"),
        ("lwlr --vars x0 --response y", "fitted"),
        ("gwr --vars town --response y", "se_town[T.b]"),
    ],
)
def test_a_column_name_collision_is_refused_before_the_fit(line, column, monkeypatch):
    LAYER.assign(**{column: 1}, town=["a", "b"] * 45).to_file("clash.gpkg")
    monkeypatch.setattr("geoweighted.models.fitted_model.FittedModel.fit_method", None)
    assert "--prefix gw_" in get_cli_error(f"{line} clash.gpkg -o out.gpkg")


@pytest.mark.parametrize("column", ["x0", "lat"])
def test_a_code_for_no_data_is_not_a_value(column):
    write_input_csv(
        TABLE.assign(**{column: TABLE[column].mask(TABLE.index < 3, -9999)}).to_csv(index=False)
    )
    message = get_cli_error(f"summary in.csv {SUMMARY}")
    assert "(--na-values=-9999)" in message
    assert "--keep-codes" in message
    assert "87 of 90" in run_cli(f"summary in.csv {SUMMARY} --na-values=-9999")
    if column == "x0":
        assert "90 of 90" in run_cli(f"summary in.csv {SUMMARY} --keep-codes --overwrite")


def test_post_estimation_flags_match_the_python_methods():
    output = run_cli(
        "pca in.gpkg --vars x0,x1,x2,x3 --components auto --standardize local --intervals "
        "--level 0.8 --draws 9 --polarity X0=-1 --regions 3 --no-contiguous --test "
        "--null shuffle -o out.parquet"
    )
    model = gw.GWPCA(layers.make_variable_names(4), n_components="auto", standardize="local").fit(
        LAYER
    )
    result = gpd.read_parquet("out.parquet")
    test = model.stationarity_test(99, 0, null="shuffle")
    for part in (
        model.intervals(0.8, 9, 0),
        model.composite_index({"x0": -1}, 0.8, 9, 0),
        model.regions(3, False),
    ):
        pd.testing.assert_frame_equal(
            result[part.columns[len(LAYER.columns) :]], part.iloc[:, len(LAYER.columns) :]
        )
    assert_allclose(result.local_p_pc1_loadings, test.local_p_values["pc1 loadings"])
    assert "99 shuffled layers" in output
    assert "corr_x0__x1" in run_cli(
        "summary in.gpkg --vars x0,x1 --test --test-search --permutations 3"
    )


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--standardize", "2 components, standardised"),
        ("--no-standardize", "not standardised"),
        ("--preprocess COUNT=log", "log of count, standardised"),
    ],
)
def test_the_flags_for_scaling(flags, text):
    LAYER.assign(count=LAYER["count"] + 1).to_file("positive.gpkg")
    assert text in run_cli(f"pca --vars x0,x1,count {flags} positive.gpkg")


@pytest.mark.parametrize(
    "codes", [["1.10", "1.1", "2"], ["1.10", "1.1", "B"], ["true", "false", "?"]]
)
def test_categories_stay_as_they_are_spelled(codes):
    table = TABLE.assign(k=np.resize(codes, 90), note=" indented")
    table.to_csv("in.csv", index=False)
    table[::3].to_csv("new.csv", index=False)
    run_cli(
        "gwr in.csv --response y --vars x0,k --categorical k --bandwidth 70 -o a.parquet --save m"
    )
    run_cli("predict m new.csv -o b.parquet")
    fitted = pd.read_parquet("a.parquet")
    predicted = pd.read_parquet("b.parquet")
    expected = gw.GWR("y ~ x0 + C(k)", bandwidth=70).fit(LAYER.assign(k=table.k))
    assert_allclose(fitted.fitted, expected.to_geodataframe().fitted)
    assert_allclose(predicted.predicted, fitted.fitted[::3])
    assert (list(fitted.k), list(fitted.note)) == (list(table.k), list(table.note))


def test_a_geopackage_may_have_a_name_that_a_layer_may_not():
    run_cli("summary in.gpkg --vars x0 --bandwidth 30 -o (1)x.gpkg")
    assert list(gpd.list_layers("(1)x.gpkg").name) == ["1)x", "layer_styles"]
    assert "--out-layer" in get_cli_error("summary in.gpkg --vars x0 -o a.gpkg --out-layer !t")


def test_a_conflicting_prj_is_refused_before_the_fit():
    LAYER.to_crs(3857).to_file("sites.shp")
    output = get_cli_error("summary in.gpkg --vars x0 -o sites.csv")
    assert "another CRS" in output
    assert "Bandwidth" not in output
