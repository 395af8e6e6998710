"""GWR against mgwr, GWR4, statsmodels and dense algebra."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from libpysal.graph import Graph
from mgwr.gwr import GWR as PeerGWR
from mgwr.sel_bw import Sel_BW
from numpy.testing import assert_allclose, assert_array_equal
from spglm.family import Binomial, Poisson

import geoweighted as gw

from ...support import layers, oracle

NAMES = layers.make_variable_names(3)
FORMULA = layers.make_formula(3)


def get_peer_arguments(layer, response="y"):
    return layer.get_coordinates().to_numpy(), layer[[response]].to_numpy(), layer[NAMES].to_numpy()


@pytest.mark.parametrize("kind", ["uniform", "lonlat"])
@pytest.mark.parametrize("kernel", ["bisquare", "gaussian", "exponential"])
@pytest.mark.parametrize("fixed", [False, True])
def test_equals_mgwr(kind, kernel, fixed):
    layer = layers.make_layer(kind, 150, 3)
    spherical = kind == "lonlat"
    bandwidth = (300_000 if spherical else 45_000) if fixed else 50
    model = gw.GWR(
        FORMULA,
        bandwidth=bandwidth,
        fixed=fixed,
        kernel=kernel,
        cov_type="classic",
        correction="effective_tests",
    ).fit(layer)
    if spherical and fixed:
        bandwidth /= 1000  # mgwr measures great-circle distances in kilometres
    options = {"kernel": kernel, "fixed": fixed, "spherical": spherical, "n_jobs": 1}
    peer = PeerGWR(*get_peer_arguments(layer), bandwidth, **options).fit()
    result = model.to_geodataframe()
    _, inflation, condition, _ = peer.local_collinearity()
    pairs = [
        (model.coef_, peer.params),
        (model.std_errors_, peer.bse),
        (model.significant_, peer.filter_tvals() != 0),
        (model.vif_, inflation),
        (
            result[["local_r2", "std_resid", "cooks_d", "cond_num"]],
            np.hstack([peer.localR2, peer.std_res, peer.cooksD, condition]),
        ),
        ([model.aicc_, model.r2_, model.effective_parameters_], [peer.aicc, peer.R2, peer.ENP]),
    ]
    for actual, expected in pairs:
        assert_allclose(actual, expected, atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize(
    ("run", "options"),
    [
        ("BS_NN", {"bandwidth": 90}),
        ("GS_NN", {"bandwidth": 49, "kernel": "gaussian"}),
        ("BS_F", {"bandwidth": 209267.688808, "fixed": True}),
        ("GS_F", {"bandwidth": 87308.298470, "fixed": True, "kernel": "gaussian"}),
    ],
)
def test_equals_gwr4_on_georgia(example, run, options):
    data = pd.read_csv(example("georgia", "GData_utm.csv"))
    expected = pd.read_csv(example("georgia", f"georgia_{run}_listwise.csv"), skipinitialspace=True)
    model = gw.GWR("PctBach ~ PctRural + PctPov + PctBlack", **options, cov_type="classic").fit(
        data, geometry=data[["X", "Y"]]
    )
    assert_allclose(
        model.coef_, expected[[f"est_{term}" for term in model.coef_]], atol=1e-6, rtol=0
    )
    assert_allclose(model.fitted_, expected.yhat, atol=1e-6, rtol=0)
    assert_allclose(model.leverage_, expected.influence, atol=1e-6, rtol=0)
    assert_allclose(model.local_r2_, expected.localR2, atol=1e-6, rtol=0)
    # GWR4 divides by n - 2 tr S + tr S'S, which scales every standard error alike.
    errors = expected[[f"se_{term}" for term in model.coef_]].to_numpy()
    ratio = errors[:, 0].sum() / model.std_errors_.Intercept.sum()
    assert_allclose(model.std_errors_ * ratio, errors, atol=1e-6, rtol=0)


def test_search_is_within_tolerance_of_the_mgwr_package():
    layer = layers.make_layer(rows=150, variables=3)
    peer_bandwidth = Sel_BW(*get_peer_arguments(layer), n_jobs=1).search()
    peer_aicc = gw.GWR(FORMULA, bandwidth=peer_bandwidth).fit(layer).aicc_
    assert gw.GWR(FORMULA).fit(layer).aicc_ <= peer_aicc + 0.5


def test_search_selects_108_neighbors_on_dublin(dublin):
    assert gw.GWR(("GenEl2004", dublin[1])).fit(dublin[0]).bandwidth_ == 108


@pytest.mark.parametrize(
    "formula", ["home_value ~ np.log(crime) + C(river) * rooms", "home_value ~ rooms + nox - 1"]
)
def test_equal_weights_give_ols(boston, formula):
    model = gw.GWR(formula, bandwidth=np.inf, cov_type="classic").fit(boston)
    peer = sm.OLS.from_formula(formula, boston).fit()
    assert_allclose(model.global_coef_[peer.params.index], peer.params)
    assert_allclose(model.std_errors_.iloc[9][peer.params.index], peer.bse)
    expected = peer.get_prediction(boston).summary_frame(alpha=0.1)
    for kind, prefix in (("prediction", "obs"), ("confidence", "mean")):
        columns = ["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]
        assert_allclose(model.predict_interval(boston, 0.9, kind), expected[columns])


def test_prediction_reuses_the_fitted_design():
    layer = layers.make_layer(rows=200, seed=200).assign(kind=np.resize(["a", "b", "c"], 200))
    new_layer = layers.make_layer(rows=500, seed=500).assign(kind="c")
    model = gw.GWR("y ~ center(x0) + kind", bandwidth=70).fit(layer)

    def build_design(rows):
        return np.column_stack(
            [np.ones(len(rows)), rows.x0 - layer.x0.mean(), rows.kind == "b", rows.kind == "c"]
        )

    coefficients = (
        oracle.compute_operators(build_design(layer), oracle.compute_weights(layer, 70, new_layer))
        @ layer.y.to_numpy()
    )
    assert_allclose(model.predict(new_layer), (coefficients * build_design(new_layer)).sum(axis=1))
    assert_allclose(model.predict(new_layer.to_crs(4326)), model.predict(new_layer), atol=1e-6)
    assert_allclose(model.to_geodataframe(at=new_layer.geometry).filter(like="coef_"), coefficients)
    assert model.score(layer) == pytest.approx(model.r2_)
    with pytest.raises(ValueError, match=r"'kind'.*did not see: 'z'"):
        model.predict(new_layer.assign(kind="z"))


def test_unidentified_coefficients_are_missing():
    layer = layers.make_layer(rows=400)
    is_east = layer.geometry.x > 5.6e5
    layer["wall"] = np.where(
        is_east, np.resize(["stone", "wood"], 400), np.resize(["brick", "wood"], 400)
    )
    with pytest.warns(gw.UnidentifiedWarning, match=r"wall\[T.stone\]"):
        model = gw.GWR("y ~ x0 + wall", bandwidth=40, cov_type="classic").fit(layer)
    design = np.column_stack([np.ones(400), layer.x0, layer.wall == "stone", layer.wall == "wood"])
    operators = oracle.compute_operators(design, oracle.compute_weights(layer, 40))
    is_identified = np.isclose(np.einsum("nii->ni", operators @ design), 1)
    coefficients = operators @ layer.y.to_numpy()
    assert {tuple(row) for row in is_identified.astype(int)} == {
        (1, 1, 1, 1),
        (1, 1, 0, 1),
        (0, 1, 0, 0),
    }
    assert_allclose(model.coef_, np.where(is_identified, coefficients, np.nan))
    errors = np.sqrt(model.sigma2_ * (operators**2).sum(axis=2))
    assert_allclose(model.std_errors_, np.where(is_identified, errors, np.nan))
    assert_allclose(model.fitted_, (coefficients * design).sum(axis=1))
    assert not model.significant_.to_numpy()[~is_identified].any()
    with pytest.warns(gw.UnidentifiedWarning, match="No prediction"):
        assert_array_equal(model.predict(layer.assign(wall="brick")).notna(), is_identified[:, 0])


def test_lucas_has_fitted_values_despite_unidentified_coefficients(lucas):
    formula = "price ~ living_area + built + lot_size + C(wall)"
    with pytest.warns(gw.UnidentifiedWarning):
        model = gw.GWR(formula).fit(lucas)
    assert model.fitted_.notna().all()
    with pytest.warns(gw.UnidentifiedWarning):
        assert (
            model.set_params(bandwidth=100, cov_type="classic")
            .fit(lucas)
            .coef_.Intercept.isna()
            .sum()
            == 1183
        )


@pytest.mark.parametrize("model", [gw.GWR, gw.MGWR])
@pytest.mark.parametrize("bandwidth", [None, 20, 300])
def test_aliased_terms_are_named(model, bandwidth):
    layer = layers.make_layer().eval("b = 2 * x0\nc = 3 * x0")
    with pytest.raises(ValueError, match="terms 'x0', 'b', 'c' are aliased"):
        model("y ~ x0 + x1 + b + c", bandwidth=bandwidth).fit(layer)


def test_tables_and_arrays_equal_the_formula():
    layer = layers.make_layer()
    expected = gw.GWR(FORMULA, bandwidth=50).fit(layer)
    points = layer.geometry
    model = gw.GWR(bandwidth=50)
    assert_allclose(model.fit(layer[NAMES], layer.y[::-1], geometry=points).coef_, expected.coef_)
    assert_allclose(model.fit(layer[[*NAMES, "geometry"]], layer[["y"]]).coef_, expected.coef_)
    assert_allclose(
        model.fit(layer[NAMES].to_numpy(), layer.y.to_numpy(), geometry=points).coef_,
        expected.coef_,
    )
    assert_allclose(model.predict(layer[NAMES].to_numpy(), geometry=points), expected.fitted_)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x0 + x1", "no response"),
        ("y ~ x0 +", "Cannot read"),
        ("y ~ X0", "Did you mean 'x0'"),
        ("y ~ np.log(x0)", "infinite or undefined"),
        ("y + x1 ~ x0", "one numeric response"),
        ("y ~ nothing(x0)", "nothing"),
    ],
)
def test_invalid_formulas_raise(formula, message):
    with pytest.raises(ValueError, match=message):
        gw.GWR(formula).fit(layers.make_layer())


def test_morans_i_equals_libpysal_and_stationarity_test_detects_variation():
    layer = layers.make_layer(rows=400, variables=3)
    model = gw.GWR(FORMULA, bandwidth=60).fit(layer)
    centered = model.residuals_ - model.residuals_.mean()
    assert model.morans_i_ == pytest.approx(
        centered @ Graph.build_knn(layer, 8).transform("r").lag(centered) / (centered @ centered)
    )
    p_values = model.stationarity_test(49, random_state=0).p_values
    assert p_values.x0 == 0.02
    assert p_values.x2 > 0.1


def assert_equals_peer(model, peer):
    assert_allclose(model.coef_, peer.params, atol=1e-4)
    assert_allclose(model.std_errors_, peer.bse, atol=1e-4)
    assert_allclose(model.fitted_, peer.predy.ravel(), rtol=1e-5)
    assert_allclose(
        [model.aicc_, model.deviance_, model.r2_],
        [peer.aicc, peer.global_deviance, peer.D2],
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("family", "response", "peer_family"),
    [("poisson", "count", Poisson), ("binomial", "yes", Binomial)],
)
def test_likelihood_families_equal_mgwr_and_statsmodels(family, response, peer_family):
    layer = layers.make_layer(rows=200, variables=3)
    formula = layers.make_formula(3, response)
    model = gw.GWR(formula, family=family, bandwidth=110, cov_type="classic", dispersion=1).fit(
        layer
    )
    peer = PeerGWR(*get_peer_arguments(layer, response), 110, family=peer_family(), n_jobs=1)
    assert_equals_peer(model, peer.fit(tol=1e-10, max_iter=100))
    assert_allclose(model.predict(layer), model.fitted_, rtol=1e-6)
    peer_glm = sm.GLM.from_formula(
        formula, layer, family=getattr(sm.families, family.title())()
    ).fit(tol=1e-12)
    assert_allclose(model.global_std_errors_, peer_glm.bse, rtol=1e-5)
    global_model = model.set_params(bandwidth=np.inf).fit(layer)
    expected = peer_glm.get_prediction(layer).summary_frame()[
        ["mean", "mean_ci_lower", "mean_ci_upper"]
    ]
    assert_allclose(global_model.predict_interval(layer, kind="confidence"), expected, rtol=1e-5)
    assert_allclose(global_model.local_r2_, 1 - peer_glm.deviance / peer_glm.null_deviance)
    searched = model.set_params(bandwidth=[110, 150]).fit(layer)
    assert searched.search_.min() == pytest.approx(searched.aicc_, abs=0.01)


def test_poisson_with_an_offset_equals_mgwr_on_tokyo(example):
    data = pd.read_csv(example("tokyo", "Tokyomortality.csv"))
    names = ["OCC_TEC", "OWNH", "POP65", "UNEMP"]
    points = data[["X_CENTROID", "Y_CENTROID"]].to_numpy()
    layer = gpd.GeoDataFrame(data, geometry=gpd.points_from_xy(*points.T))
    model = gw.GWR(
        ("db2564", names),
        family="poisson",
        offset="eb2564",
        bandwidth=100,
        cov_type="classic",
        dispersion=1,
    ).fit(layer)
    options = {"family": Poisson(), "offset": data[["eb2564"]].to_numpy(), "n_jobs": 1}
    peer = PeerGWR(points, data[["db2564"]].to_numpy(), data[names].to_numpy(), 100, **options)
    assert_equals_peer(model, peer.fit(tol=1e-10, max_iter=100))
    assert_allclose(model.predict(layer.eval("eb2564 = 2 * eb2564")), 2 * model.fitted_, rtol=1e-6)


@pytest.mark.parametrize(("family", "response"), [("poisson", "count"), ("binomial", "yes")])
def test_separated_windows_are_reported(family, response):
    layer = layers.make_layer(rows=500)
    is_west = layer.geometry.x < 5.4e5
    layer.loc[is_west, response] = 0 if family == "poisson" else 1 * (layer.x0[is_west] > 0)
    model = gw.GWR(f"{response} ~ x0", family=family, bandwidth=50)
    with pytest.warns(gw.UnidentifiedWarning, match="all zeros or perfectly separated"):
        result = model.fit(layer).to_geodataframe()
    has_only_west_rows = oracle.compute_weights(layer, 50) @ ~is_west == 0
    assert result.separated[has_only_west_rows].all()
    assert not result.separated[~is_west].any()
    assert_array_equal(result.coef_x0.isna(), result.separated)
    with pytest.warns(gw.UnidentifiedWarning):
        assert model.set_params(bandwidth=None).fit(layer).separated_.sum() <= 5


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_response_outside_the_family_bounds_raises(family):
    with pytest.raises(ValueError, match="response 'y' has"):
        gw.GWR("y ~ x0", family=family).fit(layers.make_layer())


def test_an_array_is_matched_by_position():
    layer = layers.make_layer().sort_values("y")
    x = layer[NAMES].to_numpy()
    points = layer.geometry
    model = gw.GWR(bandwidth=50).fit(x, layer.y, geometry=points)
    assert_allclose(model.fitted_, gw.GWR(FORMULA, bandwidth=50).fit(layer).fitted_)
    assert model.score(x, layer.y, geometry=points) == pytest.approx(model.r2_)
    expected = gw.GWSummary(NAMES, bandwidth=50).fit(layer, sample_weight="count").means_
    actual = gw.GWSummary(bandwidth=50).fit(x, geometry=points, sample_weight=layer["count"])
    assert_allclose(actual.means_, expected)


def test_formulas_handle_quoted_names_and_reject_invalid_terms():
    layer = (
        layers.make_layer()
        .rename(columns={"x0": "a.b", "x1": "scale"})
        .assign(k=np.arange(300) % 3)
    )
    model = gw.GWR("y ~ np.exp(`a.b`) + C(k) + scale:k", bandwidth=90).fit(layer)
    assert list(model.coef_)[2:] == ["C(k)[T.1]", "C(k)[T.2]", "scale:k"]
    assert_allclose(model.predict(layer[:1].astype({"k": str})), model.fitted_[:1])
    with pytest.raises(ValueError, match=r"center\(x\)"):
        gw.GWR("y ~ I(x2 - x2.mean())", bandwidth=90).fit(layer).predict(layer[:5])
    with pytest.raises(ValueError, match="'x2' must be numeric"):
        gw.GWR("y ~ x2").fit(layer.assign(x2=layer.x2.astype(str).mask(layer.k > 0, "n.d.")))
