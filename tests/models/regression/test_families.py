"""The negative binomial, and local scoring, against statsmodels and dense algebra."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import geoweighted as gw

from ...support import layers, oracle
from ...support.regression_fields import RegressionCase

NAMES = layers.make_variable_names(2)
LAYER = layers.make_layer(rows=250, variables=2).assign(people=lambda g: 1.0 + g.index % 3)
LAYER["overdispersed"] = np.random.default_rng(1).poisson(
    (1 + LAYER["count"]) * LAYER.people * np.random.default_rng(2).gamma(3, 1 / 3, 250)
)
DESIGN = sm.add_constant(LAYER[NAMES]).to_numpy()
CLASSIC_OPTIONS = {"cov_type": "classic", "dispersion": 1}
FAMILY_RESPONSES = [
    ("poisson", "count"),
    ("binomial", "yes"),
    ("negative_binomial", "overdispersed"),
]


def get_statsmodels_family(model):
    if model.family == "negative_binomial":
        return sm.families.NegativeBinomial(alpha=1 / model.theta_)
    return {"poisson": sm.families.Poisson, "binomial": sm.families.Binomial}[model.family]()


def test_the_negative_binomial_equals_statsmodels_window_by_window():
    model = gw.GWR(
        "overdispersed ~ x0 + x1",
        family="negative_binomial",
        offset="people",
        bandwidth=120,
        **CLASSIC_OPTIONS,
    ).fit(LAYER)
    weights = oracle.compute_weights(LAYER, 120)
    for row in range(0, 250, 31):
        peer = sm.GLM(
            LAYER.overdispersed,
            DESIGN,
            get_statsmodels_family(model),
            exposure=LAYER.people,
            var_weights=weights[row] + 1e-300,
        ).fit(tol=1e-13)
        assert_allclose(model.coef_.iloc[row], peer.params, atol=1e-6)
        information = peer.family.weights(peer.mu)
        operator = oracle.compute_operators(DESIGN, weights[[row]] * information)[0]
        assert_allclose(
            model.std_errors_.iloc[row] ** 2, (operator**2 / information).sum(axis=1), rtol=1e-5
        )
    assert model.deviance_ == pytest.approx(
        peer.family.deviance(LAYER.overdispersed, model.fitted_)
    )
    assert "Theta" in model.summary()


@pytest.mark.parametrize("estimator", [gw.GWR, gw.MGWR])
def test_theta_is_recovered(estimator, tmp_path):
    layer = RegressionCase("", family="poisson", slope_amplitude=2, rows=1000).simulate_layer(0)
    model = estimator("y ~ x + idle", family="negative_binomial").fit(layer)
    assert model.theta_ == pytest.approx(2, rel=0.12)
    model.save(tmp_path / "m")
    assert_allclose(gw.load(tmp_path / "m").fitted_, model.fitted_, rtol=1e-6)
    peer = sm.NegativeBinomial(layer.y, sm.add_constant(layer[["x", "idle"]])).fit(disp=0)
    assert model.set_params(bandwidth=np.inf).fit(layer).theta_ == pytest.approx(
        1 / peer.params.alpha, rel=0.01
    )


@pytest.mark.parametrize(("family", "response"), FAMILY_RESPONSES)
def test_mgwr_with_every_term_global_is_the_glm(family, response):
    offset = None if family == "binomial" else "people"
    model = gw.MGWR(
        f"{response} ~ x0 + x1", family=family, offset=offset, bandwidth="global", **CLASSIC_OPTIONS
    ).fit(LAYER)
    peer = sm.GLM(
        LAYER[response], DESIGN, get_statsmodels_family(model), exposure=offset and LAYER.people
    ).fit(tol=1e-13)
    assert_allclose(model.fitted_, peer.fittedvalues, rtol=1e-6)
    assert_allclose(model.std_errors_.iloc[0, 1:], peer.bse.iloc[1:], rtol=1e-4)
    assert_allclose(model.predict(LAYER), peer.fittedvalues, rtol=1e-6)
    assert model.effective_parameters_ == pytest.approx(3, rel=1e-4)
    assert_allclose(
        model.set_params(cov_type="robust").fit(LAYER).std_errors_.iloc[0],
        model.global_std_errors_,
        rtol=1e-3,
    )


@pytest.mark.parametrize(("family", "response"), FAMILY_RESPONSES)
def test_mgwr_equals_dense_local_scoring(family, response):
    bandwidths = {"Intercept": 150, "x0": 80, "x1": 200}
    y = LAYER[response].to_numpy()
    model = gw.MGWR(
        f"{response} ~ x0 + x1", family=family, bandwidth=bandwidths, **CLASSIC_OPTIONS
    ).fit(LAYER)
    design = DESIGN - [0, *LAYER[NAMES].mean()]
    peer = get_statsmodels_family(model)
    weights = [oracle.compute_weights(LAYER, bandwidth) for bandwidth in bandwidths.values()]
    linear_predictor = np.full(250, peer.link(y.mean()))
    for _ in range(25):
        mean = peer.fitted(linear_predictor)
        root_weights = np.sqrt(peer.weights(mean))
        working_response = linear_predictor + (y - mean) * peer.link.deriv(mean)
        operators = oracle.compute_multiscale_operators(design * root_weights[:, None], weights)
        coefficients = operators @ (root_weights * working_response)
        linear_predictor = (coefficients.T * design).sum(axis=1)
    assert_allclose(model.coef_.T, coefficients, atol=1e-6)
    assert_allclose(model.std_errors_.T, np.linalg.norm(operators, axis=2), rtol=1e-3)
    assert model.converged_


@pytest.mark.parametrize(("family", "response"), [("poisson", "count"), ("binomial", "yes")])
def test_mgwr_distinguishes_local_from_global_terms(family, response):
    layer = layers.make_layer(rows=1500, variables=3, seed=1)
    model = gw.MGWR(layers.make_formula(3, response), family=family, cov_type="robust").fit(layer)
    assert model.converged_
    assert model.bandwidth_.x0 < 700 < model.bandwidth_.x2
    assert model.stationarity_test(9, 0).p_values.x0 == 0.1
    assert "Scales" in model.to_html()


def test_local_scoring_converges_on_zero_counts_and_reports_non_convergence(monkeypatch):
    layer = LAYER.assign(count=LAYER["count"] * (LAYER.geometry.x > LAYER.geometry.x.median()))
    model = gw.MGWR("count ~ 1", family="poisson", bandwidth=15)
    assert model.fit(layer).fitted_.min() < 1e-3
    monkeypatch.setattr("geoweighted.models.regression.local_scoring._MAX_ITERATIONS", 2)
    with pytest.warns(gw.ConvergenceWarning, match="did not settle"):
        assert not model.fit(layer).converged_
