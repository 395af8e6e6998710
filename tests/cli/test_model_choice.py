"""The command ``compare`` and the flag ``--select``."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw

from ..support import layers
from .test_cli import get_cli_error, run_cli

LAYER = layers.make_layer(rows=100).assign(people=lambda layer: 1 + layer.index % 4)
COMPARE = "compare in.parquet --response Y --vars x2 --bandwidth 30 --folds 2"


@pytest.fixture(autouse=True)
def _write_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LAYER.to_parquet("in.parquet")


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        (
            "--sample-weight people --kernel tricube",
            {"sample_weight": "people", "kernel": "tricube"},
        ),
        ("--blocks --random-state 3", {"cv": gw.SpatialKFold(2, random_state=3)}),
        ("--block-size 30000 --buffer 2000", {"cv": gw.SpatialKFold(2, 30_000, 2000, 0)}),
    ],
)
def test_compare_prints_and_writes_the_table(flags, arguments):
    output = run_cli(f"{COMPARE} {flags} -o table.csv")
    expected = gw.compare_models("y ~ x2", LAYER, bandwidth=30, **{"cv": 2} | arguments)
    assert_allclose(pd.read_csv("table.csv", index_col="model"), expected)
    assert f"{expected.cv_loss.idxmin()} has the lowest held-out loss" in output
    assert "--overwrite" in get_cli_error(f"{COMPARE} -o table.csv")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--folds 1", "--folds 1 must be"),
        ("--folds 101", "--folds 101 is more than the 100 sites"),
        ("--block-size 1e6", "--block-size 1000000 gives 1 block"),
        ("-o table.tif", ".csv"),
    ],
)
def test_compare_spells_its_errors_as_flags(flags, message):
    assert message in get_cli_error(f"{COMPARE} {flags}")


@pytest.mark.parametrize("command", ["gwr", "mgwr"])
def test_select_writes_the_selected_model(command):
    output = run_cli(
        f"{command} in.parquet --response y --vars people,x2 --bandwidth 60 --select "
        "-o out.parquet --save model.parquet"
    )
    estimator = getattr(gw, command.upper())(("y", ["people", "x2"]), bandwidth=60)
    expected = gw.select_terms(estimator, LAYER).model
    actual = pd.read_parquet("out.parquet").filter(regex="^coef_")
    assert list(actual) == ["coef_Intercept", "coef_x2"]
    assert_allclose(actual, expected.coef_)
    assert expected.summary() in output
    assert "Forward selection" in gw.load("model.parquet").summary()


def test_the_report_states_the_selection_in_its_methods():
    run_cli("gwr in.parquet --response y --vars people,x2 --bandwidth 60 --select --report r.html")
    page = Path("r.html").read_text("utf-8")
    assert "Forward selection" in page
    assert "chosen by forward selection" in page[page.index("We fitted") :]
