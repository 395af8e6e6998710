"""Global terms and the local ridge, against their closed forms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import geoweighted as gw

from ...cli.test_cli import run_cli
from ...support import layers, oracle

NAMES = layers.make_variable_names(3)
FORMULA = layers.make_formula(3)
LAYER = layers.make_layer(rows=400, variables=3).eval("x0 = 5 * x0 + 100\ny = y + 30\nw = 1 + yes")
NEW = layers.make_layer(rows=30, variables=3, seed=1).eval("x0 = 5 * x0 + 100")
TERMS = np.array(["Intercept", *NAMES])
Y = LAYER.y.to_numpy()


def build_design_matrix(layer):
    return np.column_stack([np.ones(len(layer)), layer[NAMES]])


def compute_mixed_operators(is_global, bandwidth, query_layer=LAYER, case_weights=1.0):
    """Return the map (query points, terms, rows) from the response to the coefficients."""
    x = build_design_matrix(LAYER)
    local_x = x[:, ~is_global]
    weights = oracle.compute_weights(LAYER, bandwidth) * case_weights
    hat = np.einsum("ij,ijn->in", local_x, oracle.compute_operators(local_x, weights))
    annihilator = np.eye(400) - hat
    residualized = annihilator @ x[:, is_global]
    weighted = residualized.T * case_weights
    global_operator = np.linalg.solve(weighted @ residualized, weighted @ annihilator)
    query_weights = oracle.compute_weights(LAYER, bandwidth, query_layer) * case_weights
    local_operators = oracle.compute_operators(local_x, query_weights)
    operators = np.empty((len(query_layer), 4, 400))
    operators[:, is_global] = global_operator
    operators[:, ~is_global] = local_operators @ (np.eye(400) - x[:, is_global] @ global_operator)
    return operators


@pytest.mark.parametrize("global_terms", [["x2"], ["x0", "x2"], ["Intercept", "x1"]])
@pytest.mark.parametrize("weight", [None, "w"])
def test_mixed_gwr_equals_the_closed_form(global_terms, weight):
    is_global = np.isin(TERMS, global_terms)
    case_weights = (LAYER.w / LAYER.w.mean()).to_numpy() if weight else 1.0
    model = gw.GWR(FORMULA, global_terms=global_terms, bandwidth=[300], cov_type="classic").fit(
        LAYER, sample_weight=weight
    )
    operators = compute_mixed_operators(is_global, 300, case_weights=case_weights)
    hat = np.einsum("ij,ijn->in", build_design_matrix(LAYER), operators)
    assert_allclose(model.coef_, operators @ Y, atol=1e-8)
    assert_allclose(model.leverage_, hat.diagonal(), atol=1e-9)
    assert_allclose(
        model.std_errors_**2, model.sigma2_ * (operators**2 / case_weights).sum(axis=2), rtol=1e-6
    )
    assert model.search_[300] == pytest.approx(model.aicc_)
    rows = np.einsum(
        "ij,ijn->in",
        build_design_matrix(NEW),
        compute_mixed_operators(is_global, 300, NEW, case_weights),
    )
    table = model.predict_interval(NEW, kind="confidence")
    assert_allclose(table.predicted, rows @ Y)
    assert_allclose(
        table.upper - table.predicted,
        1.966 * np.sqrt(model.sigma2_ * (rows**2 / case_weights).sum(axis=1)),
        rtol=1e-3,
    )
    robust = model.set_params(cov_type="robust").fit(LAYER, sample_weight=weight).std_errors_
    assert_allclose(
        robust, np.linalg.norm(operators * (Y - hat @ Y) / (1 - hat.diagonal()), axis=2), rtol=1e-5
    )


def test_mixed_gwr_equals_pygwrx():
    peer = pytest.importorskip("pygwrx").MixedGWR(
        bandwidth=6e4, adaptive=False, local_vars=[0, 1], global_vars=[2], intercept_fixed=False
    )
    peer.fit(LAYER[NAMES], LAYER.y, LAYER.get_coordinates())
    model = gw.GWR(FORMULA, global_terms=["x2"], bandwidth=6e4, fixed=True).fit(LAYER)
    assert_allclose(model.fitted_, peer.fitted_values_, atol=1e-7)


def test_a_global_term_identifies_a_rare_category(lucas):
    model = gw.GWR("price ~ living_area + C(wall)", global_terms=["wall"]).fit(lucas[::4])
    assert model.coef_.notna().all(axis=None)
    assert list(model.coef_.nunique() > 1) == [True, True, *[False] * 6]
    assert "Global terms" in model.summary()
    assert (model.stationarity_test(2, 0, null="shuffle").p_values[2:] == 1).all()


def test_mixed_counts_in_wide_windows_are_the_glm():
    model = gw.GWR(
        layers.make_formula(3, "count"),
        family="poisson",
        global_terms=["x1"],
        bandwidth=np.inf,
        dispersion=1,
        cov_type="classic",
    ).fit(LAYER)
    peer = sm.GLM(LAYER["count"], build_design_matrix(LAYER), sm.families.Poisson()).fit()
    assert_allclose(
        [model.coef_.iloc[3], model.std_errors_.iloc[3]], [peer.params, peer.bse], rtol=1e-5
    )
    assert model.set_params(bandwidth=None).fit(LAYER).coef_.x1.nunique() == 1


def test_global_terms_are_checked():
    for global_terms, message in ((["x9"], "names 'x9'"), (list(TERMS), "no local term")):
        with pytest.raises(ValueError, match=message):
            gw.GWR(FORMULA, global_terms=global_terms).fit(LAYER)
    islands = LAYER.assign(
        x1=LAYER.yes, geometry=LAYER.geometry.where(LAYER.yes == 0, LAYER.translate(1e7))
    )
    with pytest.raises(ValueError, match="'x1' are aliased with the local"):
        gw.GWR(FORMULA, global_terms=["x1"], bandwidth=50).fit(islands)


def test_the_ridge_equals_brute_force():
    layer = LAYER.eval("x1 = x0 / 5 + 0.3 * x1 * (1 + 3 * yes)")
    x = build_design_matrix(layer)
    operators = []
    ridges = []
    for weights in oracle.compute_weights(layer, 60):
        covariance = np.cov(x[:, 1:].T, aweights=weights, ddof=0)
        min_eigenvalue, _, max_eigenvalue = np.linalg.eigvalsh(
            covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
        )
        ridges.append(max(0, (max_eigenvalue - 16 * min_eigenvalue) / 15))
        penalty = np.diag([0, *covariance.diagonal() * ridges[-1] * weights.sum()])
        operators.append(np.linalg.solve(x.T * weights @ x + penalty, x.T * weights))
    model = gw.GWR(FORMULA, bandwidth=[60], max_condition=4, cov_type="classic").fit(layer)
    table = model.to_geodataframe()
    assert 0.1 < (table.ridge > 0).mean() < 0.9
    assert_allclose(table.ridge, ridges, atol=1e-10)
    assert ((table.ridge > 0) == (table.cond_centered > 4)).all()
    assert_allclose(model.coef_, np.array(operators) @ Y, atol=1e-7)
    assert_allclose(
        model.std_errors_, np.sqrt(model.sigma2_) * np.linalg.norm(operators, axis=2), rtol=1e-6
    )
    assert model.effective_parameters_ == pytest.approx(np.einsum("ij,iji->", x, operators))
    assert model.search_[60] == pytest.approx(model.aicc_)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_ridge_lowers_the_error_of_collinear_slopes(family):
    rng = np.random.default_rng(0)
    layer = layers.make_layer(rows=800, variables=2)
    layer = layer.eval("x1 = x0 + 0.05 * x1\ny = 0.2 * (x0 + x1)")
    layer["y"] = (
        layer.y + rng.normal(size=800) if family == "gaussian" else rng.poisson(np.exp(1 + layer.y))
    )
    unpenalized, ridge, inactive_ridge = (
        gw.GWR("y ~ x0 + x1", bandwidth=100, family=family, max_condition=max_condition)
        .fit(layer)
        .coef_
        for max_condition in (None, 5, 1e5)
    )
    assert (ridge.x0 - 0.2).abs().mean() < (unpenalized.x0 - 0.2).abs().mean() / 5
    assert_allclose(inactive_ridge, unpenalized, atol=1e-9)


def test_the_command_line_passes_global_terms_and_the_ridge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LAYER.to_file("in.gpkg")
    run_cli(
        "gwr in.gpkg --response y --vars x0,x1,x2 --global-terms X2 --max-condition 1.5 --save m "
        "-o out.csv --map m.png"
    )
    expected = gw.GWR(FORMULA, global_terms=["x2"], max_condition=1.5).fit(LAYER)
    assert_allclose(pd.read_csv("out.csv").se_x2, expected.std_errors_.x2)
    assert_allclose(gw.load("m").coef_, expected.coef_)
    run_cli(
        "mgwr in.gpkg --response count --vars x0 --family negative_binomial --offset w --report "
        "r.html"
    )
