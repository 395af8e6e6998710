"""Readable names of variables and terms."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw
from geoweighted.results.labels import Labels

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


@pytest.mark.parametrize(
    ("term", "label"),
    [
        ("C(wall)[T.stone]", "Wall: stone"),
        ("roof[T.flat]", "roof: flat"),
        ('C(roof, contr.treatment("tile"))[T.flat]', "roof: flat"),
        ("np.log(y)", "log(Price)"),
        ("y:wall[T.stone]", "Price × Wall: stone"),
        ("y__z", "Price and z"),
        ("depth[m]", "depth[m]"),
        ("10:30", "10:30"),
    ],
)
def test_terms_get_readable_labels(term, label):
    assert Labels.from_mapping(LABELS)(term) == label


def test_labels_reach_the_summary_and_the_plots():
    model = gw.GWR("y ~ x0 + C(wall)", bandwidth=80).fit(LAYER)
    expected = ["Intercept", "Rent <b>", "Wall: stone"]
    table = model.summary(labels=LABELS).tables["Coefficients"]
    assert list(table.index) == expected
    assert_allclose(table["median"], model.coef_.median())
    assert [ax.get_title() for ax in model.plot.coefficients(labels=LABELS)] == expected
    assert [ax.get_title() for ax in model.plot()] == ["Intercept", "x0", "wall: stone"]
