"""The QGIS styles of a GeoPackage, and the class names of a raster."""

import sqlite3
from contextlib import closing
from xml.etree.ElementTree import fromstring

import geopandas as gpd
import numpy as np
import pytest
import rasterio

import geoweighted as gw

from ..cli.test_cli import run_cli
from ..support import layers

NAMES = layers.make_variable_names(3)
LABELS = {"x0": "Rent <b>"}
LAYER = layers.make_spatiotemporal_layer(rows=200, dates=3)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def pca():
    model = gw.GWPCA(NAMES, n_components=1).fit(LAYER)
    model.stationarity_test(19, 0)
    model.composite_index(draws=20, random_state=0, themes={"rent": NAMES[:2]})
    model.intervals(0.8, 10, 0)
    model.regions(3)
    model.outliers(0.1)
    return model


def run_query(query):
    with closing(sqlite3.connect("o.gpkg")) as database, database:
        return database.execute(query).fetchall()


def read_styles():
    return dict(run_query("select styleName, styleQML from layer_styles"))


def evaluate_rules(style_name):
    """Return the rows that each rule selects, by its label. The filters are valid SQL."""
    return {
        rule.get("label"): [
            fid - 1 for (fid,) in run_query(f"select fid from o where {rule.get('filter')}")
        ]
        for rule in fromstring(read_styles()[style_name]).iter("rule")
    }


def read_default_names():
    return [name for (name,) in run_query("select styleName from layer_styles where useAsDefault")]


def test_each_row_matches_one_rule_whose_label_contains_its_value(pca):
    pca.to_file("o.gpkg", findings=True, labels=LABELS)
    layer = gpd.read_file("o.gpkg", layer="o")
    assert read_default_names() == ["Percent variance up to pc1"]
    for name, column in [
        ("Percent variance up to pc1", "pc1_cum_pct"),
        ("Loading on pc1 of Rent <b>", "pc1_load_x0"),
        ("Composite index", "composite"),
        ("Theme: rent", "theme_rent"),
    ]:
        rows_by_label = evaluate_rules(name)
        assert rows_by_label.pop("no result") == []
        assert sorted(np.concatenate(list(rows_by_label.values()))) == list(range(200))
        rows_by_label.pop("direction uncertain", None)
        for label, rows in rows_by_label.items():
            low, high = map(float, label.split(" to "))
            assert layer[column][rows].between(low - abs(low) / 100, high + abs(high) / 100).all()
    expected = layer.index[(layer.pc1_lead == "x0") & (layer.pc1_lead_z >= 1.645)]
    assert evaluate_rules("Leading variable of pc1")["Rent <b>"] == list(expected)


@pytest.mark.parametrize(
    ("name", "column"),
    [("Region", "region"), ("Decile of the composite index (1 is the highest)", "rank_decile")],
)
def test_regions_and_deciles_have_a_class_for_each_integer(pca, name, column):
    pca.to_file("o.gpkg", findings=True)
    rows_by_number = pca.to_geodataframe(findings=True).groupby(column).indices
    expected = {str(number): list(rows) for number, rows in rows_by_number.items()}
    assert evaluate_rules(name) == {**expected, "no result": []}


def test_a_coefficient_style_is_masked_by_significance():
    model = gw.GWR("y ~ x1", bandwidth=80).fit(LAYER)
    model.to_file("o.gpkg", prefix="m_")
    assert read_default_names() == ["Coefficient of x1, where significant"]
    rows_by_label = evaluate_rules("Coefficient of x1, where significant")
    assert rows_by_label.pop("not significant") == list(LAYER.index[~model.significant_.x1])
    classified_rows = sorted(row for rows in rows_by_label.values() for row in rows)
    assert classified_rows == list(LAYER.index[model.significant_.x1])


def test_loading_styles_are_masked_by_both_adjacent_gaps():
    model = gw.GWPCA(NAMES, n_components=2, bandwidth=20).fit(LAYER)
    model.to_file("o.gpkg", prefix="m_")
    is_small_gap = model.gaps_ < 1
    assert (is_small_gap.pc1 & ~is_small_gap.pc2).any()
    rows_by_label = evaluate_rules("Loading on pc2 of x0")
    assert rows_by_label["direction uncertain"] == list(LAYER.index[is_small_gap.any(axis=1)])
    assert sorted(row for rows in rows_by_label.values() for row in rows) == list(range(200))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (gw.GWSummary(NAMES, bandwidth=40), "Mean of x0"),
        (gw.GWDA(NAMES, "is_high", bandwidth=80), "Predicted class"),
    ],
)
def test_default_style(model, expected):
    model.fit(LAYER.assign(is_high=LAYER.y > LAYER.y.median())).to_file("o.gpkg")
    assert read_default_names() == [expected]


def test_special_characters_in_names_are_quoted():
    special_names = ['a" or 1 --', "b' or '1", "<c>&"]
    layer = LAYER.rename(columns=dict(zip(NAMES, special_names, strict=True)))
    model = gw.GWPCA(special_names, bandwidth=30).fit(layer)
    model.to_file("o.gpkg")
    results = model.to_geodataframe()
    rows_by_label = evaluate_rules("Leading variable of pc1")
    for name in special_names:
        expected = layer.index[(results.pc1_lead == name) & (results.pc1_lead_z >= 1.645)]
        assert rows_by_label[name] == list(expected)
        assert sum(map(len, evaluate_rules(f"Loading on pc1 of {name}").values())) == 200


def test_overwriting_preserves_user_styles(pca):
    pca.to_file("o.gpkg")
    generated = read_styles()
    run_query("update layer_styles set styleQML = 'edited' where useAsDefault")
    run_query(
        "insert into layer_styles (f_table_name, styleName, styleQML) values ('o', 'Mine', '<x/>')"
    )
    for _ in range(2):
        pca.to_file("o.gpkg", overwrite=True)
    name = "Percent variance up to pc1"
    user_styles = {name: "edited", "Mine": "<x/>"}
    assert read_styles() == {**generated, f"{name} (new)": generated[name], **user_styles}
    assert read_default_names() == [name]
    pca.to_file("o.gpkg", styles=False, overwrite=True)
    assert read_styles() == user_styles


def test_the_command_line_ignores_the_style_table(pca):
    pca.to_file("o.gpkg")
    run_cli("summary o.gpkg --vars x0 --bandwidth 30 --prefix s_ --no-styles -o bare.gpkg")
    assert list(gpd.list_layers("bare.gpkg").name) == ["bare"]


def test_categorical_bands_have_category_names(pca):
    pca.to_raster("o.tif", 20_000)
    with rasterio.open("o.tif") as raster:
        band = raster.descriptions.index("pc1_lead") + 1
    with open("o.tif.aux.xml", encoding="utf-8") as file:
        names = fromstring(file.read()).findall(f"PAMRasterBand[@band='{band}']/CategoryNames/*")
    assert [name.text for name in names][1:] == NAMES
