"""Robust errors, weights, trials and dispersion, against statsmodels and dense algebra."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import norm

import geoweighted as gw

from ...cli.test_cli import run_cli
from ...support import layers, oracle
from ...support.regression_fields import RegressionCase

FORMULA = "y ~ x + idle"
HETEROSKEDASTIC = RegressionCase(
    "", is_heteroskedastic=True, slope_amplitude=0.6, rows=400
).simulate_layer(0)
HETEROSKEDASTIC["people"] = 1 + np.arange(400) % 5
PANEL = RegressionCase("", layout="sites", null_predictor="by site", rows=900).simulate_layer(0)


def build_design_matrix(layer):
    return sm.add_constant(layer[["x", "idle"]]).to_numpy()


@pytest.mark.parametrize("estimator", [gw.GWR, gw.MGWR])
@pytest.mark.parametrize("weight", [None, "people"])
def test_a_global_fit_has_the_errors_of_hc3(estimator, weight):
    peer = sm.WLS(
        HETEROSKEDASTIC.y,
        build_design_matrix(HETEROSKEDASTIC),
        HETEROSKEDASTIC[weight] if weight else 1,
    ).fit(cov_type="HC3")
    model = estimator(FORMULA, bandwidth=np.inf, cov_type="robust")
    model.fit(HETEROSKEDASTIC, sample_weight=weight)
    for actual in (model.std_errors_.iloc[7], model.global_std_errors_):
        assert_allclose(actual.iloc[1:], peer.bse.iloc[1:], rtol=1e-3)
    assert_allclose(model.fitted_, peer.fittedvalues, atol=1e-8)


@pytest.mark.parametrize("layer", [HETEROSKEDASTIC, PANEL])
def test_local_errors_equal_a_dense_sandwich(layer):
    bandwidth = len(layer) * 3 // 4
    x = build_design_matrix(layer)
    model = gw.GWR(FORMULA, bandwidth=bandwidth, cov_type="robust").fit(layer)
    operators = np.array(
        [np.linalg.solve(x.T * w @ x, x.T * w) for w in oracle.compute_weights(layer, bandwidth)]
    )
    hat = np.einsum("ij,ijn->in", x, operators)
    site = layer.geometry.x.factorize()[0]
    errors = (layer.y - hat @ layer.y).to_numpy() / (1 - np.bincount(site, hat.diagonal())[site])
    scores = operators * errors @ np.eye(site.max() + 1)[site]
    ratios = model.std_errors_.to_numpy() / np.sqrt((scores**2).sum(axis=2))
    assert_allclose(ratios, 1, rtol=1e-5)


def test_a_panel_is_clustered_by_site_and_cross_validated():
    peer = (
        sm.OLS(PANEL.y, build_design_matrix(PANEL))
        .fit()
        .get_robustcov_results("cluster", groups=PANEL.geometry.x.factorize()[0])
    )
    model = gw.GWR(FORMULA).fit(PANEL)
    assert_allclose(model.global_std_errors_, peer.bse, rtol=0.06)
    assert model.bandwidth_ == gw.GWR(FORMULA, criterion="cv").fit(PANEL).bandwidth_


def test_multiscale_errors_equal_a_dense_sandwich():
    bandwidths = {"Intercept": 300, "x": 250, "idle": 350}
    x = build_design_matrix(HETEROSKEDASTIC).copy()
    x[:, 1:] -= x[:, 1:].mean(axis=0)
    weights = [oracle.compute_weights(HETEROSKEDASTIC, value) for value in bandwidths.values()]
    operators = np.array(oracle.compute_multiscale_operators(x, weights))
    hat = np.einsum("ij,jin->in", x, operators)
    errors = (HETEROSKEDASTIC.y - hat @ HETEROSKEDASTIC.y).to_numpy() / (1 - hat.diagonal())
    model = gw.MGWR(FORMULA, bandwidth=bandwidths, cov_type="robust").fit(HETEROSKEDASTIC)
    assert_allclose(model.std_errors_.T, np.linalg.norm(operators * errors, axis=2), rtol=1e-3)


def test_binomial_trials_match_statsmodels():
    counties = gw.datasets.load("nc_sids").eval("share = NWBIR74 / BIR74")
    outcomes = np.column_stack([counties.SID74, counties.BIR74 - counties.SID74])
    peer = sm.GLM(outcomes, sm.add_constant(counties.share), sm.families.Binomial()).fit()
    options = {"family": "binomial", "bandwidth": np.inf, "cov_type": "classic"}
    model = gw.GWR("SID74 ~ share", trials="BIR74", dispersion=1, **options).fit(counties)
    assert_allclose(model.coef_.iloc[0], peer.params, rtol=1e-6)
    assert_allclose(model.std_errors_.iloc[0], peer.bse, rtol=1e-5)
    model.set_params(dispersion="estimate").fit(counties)
    assert model.dispersion_ == pytest.approx(peer.pearson_chi2 / peer.df_resid)
    assert_allclose(model.std_errors_.iloc[0], peer.bse * np.sqrt(model.dispersion_), rtol=1e-5)
    with pytest.raises(ValueError, match="column of trials"):
        gw.GWR("I(SID74 / BIR74) ~ share", **options).fit(counties)
    with pytest.raises(ValueError, match="from 0 to the trials"):
        gw.GWR("BIR74 ~ share", trials="SID74", **options).fit(counties)


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), ("Absent", "Present")])
def test_a_binary_response_accepts_labels(labels):
    layer = layers.make_layer()
    options = {"family": "binomial", "bandwidth": 200}
    labeled = layer.assign(yes=[labels[int(value)] for value in layer.yes])
    expected = gw.GWR("yes ~ x0", **options).fit(layer).coef_
    pd.testing.assert_frame_equal(gw.GWR("yes ~ x0", **options).fit(labeled).coef_, expected)


def test_alpha_is_the_level_before_the_correction():
    model = gw.GWR(FORMULA, bandwidth=100, alpha=0.3, correction="effective_tests").fit(
        HETEROSKEDASTIC
    )
    level = 0.3 * 3 / model.effective_parameters_
    pd.testing.assert_frame_equal(model.significant_, model.p_values_ < level, check_dtype=False)


@pytest.mark.parametrize("estimator", [gw.GWR, gw.MGWR])
def test_prediction_intervals_use_the_local_error_variance(estimator):
    layer = RegressionCase("", rows=1500).simulate_layer(1)
    is_north = layer.geometry.y > layer.geometry.y.median()
    layer["y"] += (layer.y - layer.x) * 3 * is_north
    table = estimator(FORMULA, bandwidth=150).fit(layer[:700]).predict_interval(layer[700:])
    coverage = layer.y[700:].between(table.lower, table.upper).groupby(is_north).mean()
    assert coverage.between(0.92, 0.99).all()


def test_mgwr_tests_each_term_by_shuffles():
    layer = RegressionCase("", slope_amplitude=1, rows=300).simulate_layer(0)
    model = gw.MGWR(FORMULA, bandwidth={"Intercept": 200, "idle": "global"}).fit(layer)
    for search in (False, True):
        p_values = model.stationarity_test(4, 0, null="shuffle", search=search).p_values
        assert (p_values.x, p_values.idle) == (0.2, 1)


def test_the_command_line_and_a_saved_model_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counties = gw.datasets.load("nc_sids").eval("share = NWBIR74 / BIR74")
    counties.to_file("in.gpkg")
    options = "--family binomial --trials BIR74 --alpha 0.1 --sample-weight BIR79 --save m"
    run_cli(f"gwr in.gpkg --response SID74 --vars share {options} -o out.csv")
    model = gw.GWR("SID74 ~ share", family="binomial", trials="BIR74", alpha=0.1)
    expected = model.fit(counties, sample_weight="BIR79").p_values_.share
    assert_allclose(pd.read_csv("out.csv").p_share, expected)
    assert_allclose(gw.load("m").p_values_.share, expected)


def test_zero_weight_rows_do_not_affect_the_search():
    layer = RegressionCase("", slope_amplitude=0.6).simulate_layer(3)
    model = gw.GWR(FORMULA, fixed=True, bandwidth=[25_000, 40_000, 90_000])
    weighted = model.fit(layer, sample_weight=np.arange(600) % 2).search_
    assert_allclose(np.diff(weighted), np.diff(model.fit(layer[1::2]).search_))


def test_residual_plots_show_the_residuals():
    model = gw.GWR(FORMULA, bandwidth=100).fit(HETEROSKEDASTIC)
    table = model.to_geodataframe()[["fitted", "std_resid"]]
    points = np.asarray(model.plot.residuals_by_fitted().collections[0].get_offsets())
    assert_allclose(points[points[:, 0].argsort()], table.sort_values("fitted"))
    points = max((line.get_xydata() for line in model.plot.qq().lines), key=len)
    assert_allclose(points.T, [norm.ppf((np.arange(400) + 0.5) / 400), np.sort(table.std_resid)])


@pytest.mark.parametrize("estimator", [gw.GWR, gw.MGWR])
def test_overdispersed_counts_with_unequal_exposures_select_wide_bandwidths(estimator):
    case = RegressionCase("", family="poisson", exposure_log_std=1.2, rows=300)

    def compute_median_bandwidth(**options):
        model = estimator("y ~ x", family="poisson", offset="people", **options)
        return np.median(
            [np.min(model.fit(case.simulate_layer(seed)).bandwidth_) for seed in range(5)]
        )

    assert compute_median_bandwidth() > 200
    assert compute_median_bandwidth(criterion="aicc") < 120


@pytest.mark.parametrize(("power", "criterion"), [(0, "CV"), (-0.5, "AICc")])
def test_case_weights_keep_aicc_if_they_are_precisions(power, criterion):
    layer = RegressionCase("", exposure_log_std=1.2).simulate_layer(0)
    layer["y"] = layer.x + (layer.y - layer.x) * layer.people**power
    assert gw.GWR(FORMULA).fit(layer, sample_weight="people").search_.name == criterion


@pytest.mark.parametrize("family", ["binomial", "negative_binomial"])
def test_unequal_survey_weights_are_cross_validated(family):
    layer = RegressionCase("", family="poisson").simulate_layer(0)
    layer["y"] = layer.y > 10 if family == "binomial" else layer.y
    weights = np.random.default_rng(0).lognormal(0, 1.2, 600)
    model = gw.GWR(FORMULA, family=family)
    assert model.fit(layer).search_.name == "AICc"
    assert model.fit(layer, sample_weight=weights).search_.name == "CV"


@pytest.mark.parametrize("power", [0, -0.5])
def test_prediction_intervals_cover_a_row_of_average_weight(power):
    layer = RegressionCase("", exposure_log_std=1.2).simulate_layer(0)
    new = RegressionCase("").simulate_layer(1)
    layer["y"] = layer.x + (layer.y - layer.x) * (layer.people / layer.people.mean()) ** power
    table = gw.GWR(FORMULA, bandwidth=600).fit(layer, sample_weight="people").predict_interval(new)
    assert new.y.between(table.lower, table.upper).mean() == pytest.approx(0.95, abs=0.03)
