"""The composite index and the regions, in the report and on the command line."""

import numpy as np
import pandas as pd
import pytest

import geoweighted as gw

from ..cli.test_cli import get_cli_error, run_cli
from ..plotting.test_plots import ReportParser
from ..support import layers

NAMES = layers.make_variable_names(3)
PANEL = layers.make_spatiotemporal_layer(rows=150, dates=3)
COMMAND = "pca in.gpkg --vars x0,x1,x2 --bandwidth 60 --draws 3"


@pytest.fixture(autouse=True)
def _write_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PANEL.assign(district=np.resize(["north", "south"], len(PANEL))).to_file("in.gpkg")


def read_report(model):
    return ReportParser(model.to_html()).text


def test_a_panel_states_how_it_was_ranked():
    model = gw.GWPCA(NAMES, bandwidth=60, time="t", time_scale=5000).fit(PANEL)
    model.composite_index(draws=3)
    text = read_report(model)
    assert (
        "The rows of all 3 dates were ranked together. To rank within each date, give by='t'"
        in text
    )
    assert "with all 3 dates ranked together" in text

    index = model.composite_index(draws=3, by="t")
    text = read_report(model)
    assert "ranked within each value of t (3 in all)" in text
    assert "ranked together" not in text
    (table,) = model.summarize_index().tables.values()
    expected = index[index["rank"] <= 5].sort_values(["t", "rank"])
    assert list(table.index) == [(f"{time:g}", f"row {row}") for row, time in expected.t.items()]


def test_the_methods_state_given_and_inferred_polarities_and_themes(boston):
    model = gw.GWPCA(["home_value", "crime", "rooms", "tax"], bandwidth=100).fit(boston)
    model.composite_index({"crime": 1}, draws=3, themes={"housing": ["home_value", "rooms"]})
    model.save("model.parquet")
    text = read_report(gw.load("model.parquet"))
    assert "We set crime to raise the index." in text
    assert "we took tax to raise the index, and home_value and rooms to lower the index." in text
    assert "The theme housing is the part of the index from home_value and rooms." in text
    assert "Rank in housing" in text


def test_regions_are_described_by_their_means_and_loadings():
    rng = np.random.default_rng(0)
    points = rng.random((600, 2)) * [3, 1]
    is_east = points[:, 0] > 2
    factor = rng.normal(size=600)
    table = pd.DataFrame({"a": factor, "b": np.where(is_east, -factor, factor), "c": 0.3 * is_east})
    table += 0.1 * rng.normal(size=(600, 3))
    model = gw.GWPCA(n_components=1, standardize=False, bandwidth=40).fit(table, geometry=points)
    model.regions()
    west, east = model.summarize_regions().sections["The regions"]
    assert "is low in c." in west
    assert west.endswith(("mainly measures a and b.", "mainly measures b and a."))
    assert "is high in c." in east
    assert east.endswith(("contrasts a with b.", "contrasts b with a."))
    text = read_report(model)
    assert east in text
    assert "That number had the highest mean silhouette" in text


def test_a_region_names_the_component_that_turns_most():
    rng = np.random.default_rng(0)
    points = rng.random((600, 2)) * [3, 1]
    is_east = points[:, 0] > 2
    stds = np.where(is_east[:, None], [5, 0.1, 1], [5, 2, 0.1])
    table = pd.DataFrame(stds * rng.normal(size=(600, 3)), columns=["a", "b", "c"])
    model = gw.GWPCA(standardize=False, bandwidth=40).fit(table, geometry=points)
    model.regions(2)
    west, east = model.summarize_regions().sections["The regions"]
    assert "Component 2" not in west
    assert "Component 2 turns most from the global one" in east
    assert east.endswith("mainly measures c.")


def test_the_command_line_prints_ranks_and_regions():
    output = run_cli(f"{COMMAND} --time t --time-scale 5000 --themes a=x0,x1 --regions auto")
    output = " ".join(output.split())
    for expected in ("all 3 dates ranked together", "--rank-by t", "Rank in a", "Region 2 ("):
        assert expected in output
    output = run_cli(f"{COMMAND} --rank-by District")
    assert "ranked within each value of district" in output
    assert "south row" in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--themes x0,x1", "start with a theme's name"),
        ("--themes a=x0,a=x1", "'a' occurs twice"),
        ("--themes a=x3", "--themes names 'x3'"),
        ("--rank-by x3", "--rank-by x3 has no value"),
    ],
)
def test_invalid_index_flags_fail_before_the_fit(flags, message):
    error = get_cli_error(f"{COMMAND} {flags}")
    assert message in error
    assert "Bandwidth" not in error
