"""The verdicts of a regression's summary and report."""

import re

import geopandas as gpd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw
from geoweighted.models.regression.level_fit import compute_level_aicc

from ..plotting.test_plots import ReportParser
from ..support.score_cases import ScoreCase

INDEPENDENT = {"rows": 300, "x_kind": "white", "autocorrelated_fraction": 0}
LAYER = ScoreCase(**INDEPENDENT).simulate_layer(1)
NOISE = LAYER.y - LAYER.x - LAYER.z


def get_verdict(model, start):
    (verdict,) = (text for text in model.summary().sections["Verdicts"] if text.startswith(start))
    return verdict


@pytest.fixture(scope="module")
def tested_model():
    """The slope of x is 3 in the north and 0 in the south, and z has a curve without a slope."""
    z = LAYER.z - LAYER.z.mean()
    layer = LAYER.assign(y=3 * LAYER.x * (LAYER.v > 0.6) + z**2 + NOISE, z=z)
    layer["idle"] = np.random.default_rng(0).normal(size=len(layer))
    model = gw.GWR("y ~ x + z + idle + u", bandwidth=70).fit(layer)
    model.stationarity_test(39, 0)
    return model


def test_each_term_gets_the_verdict_of_its_truth(tested_model):
    varying = get_verdict(tested_model, "x ")
    mean, standard_error, _ = tested_model.average_effects_.loc["x"]
    assert f"average (coefficient {mean:#.3g}, standard error {standard_error:#.3g}" in varying
    assert varying.startswith("x matters")
    assert "It varies over space (p = 0.025)" in varying
    deciles = re.search(r"lies between (\S+) and (\S+)", varying).groups()
    assert_allclose(np.array(deciles, float), tested_model.coef_.x.quantile([0.1, 0.9]), rtol=0.01)
    fraction = (tested_model.significant_.x & (tested_model.coef_.x > 0)).mean()
    assert f"positive in {fraction:.0%} of places (mostly in the north)" in varying
    assert "Its effect is curved" in get_verdict(tested_model, "z ")
    idle = get_verdict(tested_model, "idle ")
    assert "no clear effect on average" in idle
    assert "no evidence that it varies" in idle
    assert "not tested, because it changes so smoothly" in get_verdict(tested_model, "u ")


def test_the_report_and_a_loaded_model_have_the_verdicts_of_the_summary(tested_model, tmp_path):
    verdicts = tested_model.summary().sections["Verdicts"]
    text = ReportParser(tested_model.to_html()).text
    assert [text.count(verdict) for verdict in verdicts] == [1] * 6
    assert "wild cluster bootstrap" in text
    assert "false discovery rate" in text
    tested_model.save(tmp_path / "model.parquet")
    assert gw.load(tmp_path / "model.parquet").summary().sections["Verdicts"] == verdicts


def test_a_gain_from_the_level_alone_is_named():
    model = gw.GWR("y ~ x + z", bandwidth=70)
    model.fit(LAYER.assign(y=LAYER.y + 3 * np.sin(6 * LAYER.u)))
    assert "comes from the level alone" in get_verdict(model, "The local")
    assert "was not tested (stationarity_test" in model.summary().sections["Verdicts"][-1]
    model.stationarity_test(19, 0)
    assert "cannot be told from autocorrelated errors" in get_verdict(model, "Intercept")
    model.fit(LAYER.assign(y=LAYER.y + 3 * np.sin(6 * LAYER.u) * LAYER.x))
    assert "comes from the level" not in get_verdict(model, "The local")


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_aicc_of_the_level_is_near_that_of_a_mixed_model(family):
    layer = ScoreCase(family=family, level_amplitude=2, **INDEPENDENT).simulate_layer(0)
    options = {"family": family, "graph": gw.weights.knn(layer, 40), "cov_type": "classic"}
    if family == "poisson":
        options |= {"offset": "people", "dispersion": 4}
    model = gw.GWR("y ~ x + z", **options).fit(layer)
    expected = gw.GWR("y ~ x + z", global_terms=["x", "z"], **options).fit(layer).aicc_
    actual = compute_level_aicc(model._fitted_model, options.get("dispersion"))
    gain = model.summary().tables["Fit"].loc["AICc"].iloc[0] - expected
    assert actual == pytest.approx(expected, abs=0.05 * gain)


def test_a_global_term_that_varies_is_named():
    layer = LAYER.assign(y=LAYER.y + 4 * LAYER.v * LAYER.x)
    model = gw.GWR("y ~ x + z", bandwidth=90, global_terms=["x"]).fit(layer)
    assert get_verdict(model, "x ").endswith("The model holds it constant.")
    model.stationarity_test(19, 0)
    assert "holds it constant, and so misses that" in get_verdict(model, "x ")


def test_directions_hold_across_the_antimeridian():
    points = gpd.points_from_xy((LAYER.u * 20 + 350) % 360 - 180, LAYER.v * 20, crs=4326)
    layer = LAYER.assign(y=3 * LAYER.x * (LAYER.u > 0.7) + NOISE).set_geometry(points)
    model = gw.GWR("y ~ x", bandwidth=50, cov_type="robust").fit(layer)
    assert "mostly in the east)" in get_verdict(model, "x ")


@pytest.mark.parametrize(
    ("formula", "family", "words", "convert"),
    [
        ("count ~ x", "poisson", "one more unit has a rate ratio of", np.exp),
        ("count ~ share", "poisson", "0.1 more has a rate ratio of", lambda b: np.exp(b / 10)),
        ("yes ~ high", "binomial", "its presence has an odds ratio of", np.exp),
        ("np.log(price) ~ x", "gaussian", "a rise of", lambda b: 100 * np.expm1(b)),
        (
            "np.log10(price) ~ np.log2(area)",
            "gaussian",
            "10% more goes with a rise of",
            lambda b: 100 * (10 ** (b * np.log2(1.1)) - 1),
        ),
    ],
)
def test_effects_are_stated_on_the_scale_of_the_response(formula, family, words, convert):
    layer = LAYER.assign(
        count=np.round(np.exp(2 + LAYER.y / 4)),
        yes=1 * (LAYER.y > 0),
        price=np.exp(LAYER.y / 4),
        area=np.exp(LAYER.x),
        share=LAYER.x.rank(pct=True),
        high=1 * (LAYER.x > 0),
    )
    model = gw.GWR(formula, family=family, bandwidth=200).fit(layer)
    summary = model.summary()
    stated = re.search(rf"{words} (\d+\.?\d+)", summary.sections["Verdicts"][1])[1]
    assert float(stated) == pytest.approx(convert(model.average_effects_["mean"].iloc[1]), rel=0.01)
    (table,) = (table for title, table in summary.tables.items() if title.endswith("per unit"))
    effects = model.to_geodataframe().filter(regex="ratio|pct_change")
    assert_allclose(table["median"], effects.median())


def test_a_skewed_predictor_does_not_hide_the_gain_from_the_level(lucas):
    formula = "np.log(price) ~ living_area + built + lot_size"
    model = gw.GWR(formula, bandwidth=64, cov_type="robust").fit(lucas.sample(1500, random_state=0))
    gain = re.search(r"local level (?:would )?gain ([\d,]+)", " ".join(model.summary().split()))
    assert int(gain[1].replace(",", "")) > 700
