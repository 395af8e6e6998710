"""The HTML report."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pytest

import geoweighted as gw
from geoweighted.report.references import REFERENCES

from ..cli.test_cli import get_cli_error, run_cli
from ..conftest import ROOT
from ..plotting.test_plots import ReportParser
from ..support import layers

NAMES = layers.make_variable_names(3)
LABELS = {"x0": "Rent <b>", "wall": "Wall", "y": "Price"}
LAYER = layers.make_spatiotemporal_layer(rows=200, dates=3).assign(
    wall=np.resize(["brick", "stone"], 200), name=[f"place <{i}>" for i in range(200)]
)


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def pca():
    model = gw.GWPCA(NAMES, n_components=1).fit(LAYER)
    test = model.stationarity_test(19, 0)
    ranks = model.composite_index(draws=20, random_state=0)
    model.intervals(0.8, 10, 0)
    model.regions(3)
    model.outliers(0.1)
    return model, test, ranks


def test_the_report_holds_what_was_computed(pca):
    model, test, ranks = pca
    html = model.to_html(title="A <i>study", labels=LABELS, row_names="name")
    page = ReportParser(html)
    assert not {"i", "b"} & page.tags
    assert re.findall(r"place <(\d+)>", page.text) == list(
        map(str, ranks.nsmallest(10, "rank").index)
    )
    for words in (
        "A <i>study",
        "to Rent <b>, x1 and x2 (n = 200)",
        "1 component,",
        f"bandwidth of {model.bandwidth_} neighbours was chosen by cross-validation",
        f"(p = {test.p_values['pc1 loadings']:.2g})",
        "against 19 simulated",
        "Intervals (80%) came from 10 draws",
        f"outliers make up {model.outliers(0.1).outlier.sum()} rows",
        "3 regions",
        "Local score on pc1",
        REFERENCES["Harris et al. 2011"],
    ):
        assert words in page.text
    assert "place &lt;" not in model.to_html()


def test_a_new_fit_clears_the_findings():
    model = gw.GWPCA(NAMES, bandwidth=50).fit(LAYER)
    model.regions(3)
    assert "region" not in model.fit(LAYER[:100]).findings_.results


@pytest.mark.parametrize(
    ("model", "cited"),
    [
        (gw.GWDA(NAMES, "wall", bandwidth=99), "Brunsdon et al. 2007"),
        (gw.GWSummary(NAMES[:2], time="t"), "Huang et al. 2010"),
        (gw.GWR("y ~ x0 + x1", max_condition=2, bandwidth=60), "Wheeler 2007"),
        (gw.MGWR("count ~ x0", family="poisson", bandwidth=99), "Hastie and Tibshirani 1986"),
        (gw.GWPCA(NAMES, n_components="auto", graph=gw.weights.knn(LAYER, 50)), "Horn 1965"),
    ],
)
def test_every_model_cites_its_method(model, cited):
    text = ReportParser(model.fit(LAYER).to_html()).text
    assert REFERENCES[cited] in text
    assert not re.search(r"\bnan\b", text)


def test_the_manual_lists_every_work_that_reports_cite():
    page = " ".join((ROOT / "docs/references.md").read_text("utf-8").replace("*", "").split())
    assert [reference for reference in REFERENCES.values() if reference not in page] == []


def test_the_command_line_writes_the_report_and_the_map(tmp_path):
    LAYER.to_file("in.gpkg")
    line = "pca in.gpkg --vars x0,x1,x2 --bandwidth 50"
    run_cli(f"{line} --outliers --report r.html --title Study --labels X0=Rent --row-names NAME")
    text = ReportParser((tmp_path / "r.html").read_text("utf-8")).text
    assert all(words in text for words in ("Study", "Rent, x1", "Local outliers (", "place <"))
    assert "no column 'x9'" in get_cli_error(f"{line} --labels x9=Rent")
    for name, flags in (("rows.png", ""), ("cells.png", "--grid 5000")):
        run_cli(f"{line} --map {name} {flags}")
    rows, cells = (
        np.mean(plt.imread(name)[..., :3].min(axis=2) < 0.9) for name in ("rows.png", "cells.png")
    )
    assert cells > 3 * rows


@pytest.mark.parametrize(
    "model", [gw.GWPCA(NAMES), gw.GWR("y ~ x0"), gw.GWDA(NAMES, "wall")], ids=type
)
def test_a_report_without_any_result_says_so(model):
    with pytest.warns(gw.SparseWindowWarning):
        model.set_params(bandwidth=1, fixed=True).fit(LAYER)
    text = ReportParser(model.to_html()).text
    assert "No place has a result" in text
    assert not re.search(r"\bnan\b", text)
