"""MGWR against dense algebra, the mgwr package and known coefficient surfaces."""

import numpy as np
import pandas as pd
import pytest
from mgwr.gwr import MGWR as PeerMGWR
from mgwr.sel_bw import Sel_BW
from numpy.testing import assert_allclose

import geoweighted as gw
from geoweighted.engine.neighborhoods.weight_matrix import SparseWeightMatrix

from ...support import layers, oracle

NAMES = layers.make_variable_names(3)
FORMULA = layers.make_formula(3)
BANDWIDTHS = {"Intercept": 60, "x0": 30, "x1": 90, "x2": "global"}


@pytest.fixture(scope="module")
def georgia(example):
    data = pd.read_csv(example("georgia", "GData_utm.csv"))
    values = data[["PctBach", "PctFB", "PctBlack", "PctRural"]]
    return (values - values.mean()) / values.std(ddof=0), data[["X", "Y"]].to_numpy()


def test_equals_a_dense_solve_in_the_datas_units():
    layer = layers.make_layer("clustered", 150, 3).eval("x0 = 50 * x0 + 1000\ny = 3 * y + 20")
    new_layer = layers.make_layer(rows=40, variables=3, seed=1).eval("x0 = 50 * x0 + 1000")
    model = gw.MGWR(FORMULA, bandwidth=BANDWIDTHS, cov_type="classic").fit(layer)
    y = layer.y.to_numpy()
    design = np.column_stack([np.ones(150), layer[NAMES] - layer[NAMES].mean()])

    def compute_term_weights(query_layer):
        return [
            *(oracle.compute_weights(layer, bandwidth, query_layer) for bandwidth in (60, 30, 90)),
            np.ones((len(query_layer), 150)),
        ]

    operators = oracle.compute_multiscale_operators(design, compute_term_weights(layer))
    assert_allclose(model.center_, layer[NAMES].mean())
    assert_allclose(model.coef_.T, operators @ y, atol=1e-8)
    assert_allclose(
        model.std_errors_.T, np.sqrt(model.sigma2_ * (operators**2).sum(axis=2)), rtol=1e-4
    )
    assert_allclose(model.term_parameters_, np.einsum("jnn,nj->j", operators, design), rtol=1e-4)
    assert_allclose(model.standardized_coef_.x0, model.coef_.x0 * layer.x0.std() / layer.y.std())

    hat_matrices = operators * design.T[..., None]
    partial_residual_operators = np.eye(150) - hat_matrices.sum(axis=0) + hat_matrices
    new_operators = np.array(
        [
            weights * term / (weights @ term**2)[:, None] @ partial
            for weights, term, partial in zip(
                compute_term_weights(new_layer), design.T, partial_residual_operators, strict=True
            )
        ]
    )
    result = model.to_geodataframe(at=new_layer)
    assert_allclose(result.filter(like="coef_").T, new_operators @ y, atol=1e-8)
    assert_allclose(
        result.filter(like="se_").T,
        np.sqrt(model.sigma2_ * (new_operators**2).sum(axis=2)),
        rtol=1e-4,
    )
    assert_allclose(model.predict(layer), model.fitted_, atol=1e-8)


def test_standard_errors_are_exact_for_nearly_confounded_terms(boston):
    bandwidths = {"Intercept": 16, "rooms": 26, "crime": 506, "nox": 41, "job_distance": 149}
    formula = "home_value ~ rooms + crime + nox + job_distance"
    names = list(bandwidths)[1:]
    model = gw.MGWR(formula, bandwidth=bandwidths, cov_type="classic").fit(boston)
    points = boston.set_geometry(boston.centroid)
    operators = oracle.compute_multiscale_operators(
        np.column_stack([np.ones(len(boston)), boston[names] - boston[names].mean()]),
        [oracle.compute_weights(points, bandwidth) for bandwidth in bandwidths.values()],
    )
    expected = np.sqrt(model.sigma2_ * (operators**2).sum(axis=2))
    assert_allclose(model.std_errors_.T, expected, rtol=5e-4)


def test_grouped_windows_preserve_sums_of_skewed_row_weights():
    layer = layers.make_layer(rows=2000)
    model = gw.GWSummary(["x0"], bandwidth=400).fit(layer)
    row_weights = np.exp(3 * np.random.default_rng(0).normal(size=2000))
    windows = model._fitted_model.windows
    cell_centers = windows.group_into_cells(100)[0]

    def sum_row_weights(*grouping):
        matrix = SparseWeightMatrix.from_windows(windows, *grouping)
        return matrix.multiply(row_weights)[cell_centers]

    expected = sum_row_weights()
    assert_allclose(sum_row_weights(100, row_weights), expected)
    assert not np.allclose(sum_row_weights(100), expected, 0.05)


@pytest.mark.filterwarnings("ignore:IProgress")
def test_equals_mgwr_on_georgia(georgia):
    values, points = georgia
    y = values.to_numpy()[:, :1]
    x = values.to_numpy()[:, 1:]
    published = [92, 101, 136, 158]
    selector = Sel_BW(points, y, x, multi=True, n_jobs=1)
    selector.search(multi_bw_min=published, multi_bw_max=published, init_multi=117, tol_multi=1e-9)
    peer = PeerMGWR(points, y, x, selector, n_jobs=1).fit()
    model = gw.MGWR(
        "PctBach ~ PctFB + PctBlack + PctRural", cov_type="classic", correction="effective_tests"
    )
    assert model.fit(values, geometry=points).aicc_ <= 297.12 + 0.5
    intervals = model.bandwidth_intervals_
    assert model.bandwidth_.between(intervals.lower, intervals.upper).all()
    model.set_params(bandwidth=dict(zip(model.coef_, published, strict=True))).fit(
        values, geometry=points
    )
    assert_allclose(model.coef_, peer.params, atol=1e-4)
    assert_allclose(model.std_errors_, peer.bse, atol=1e-4)
    assert_allclose(model.term_parameters_, peer.ENP_j, atol=1e-4)
    assert_allclose(model.significant_, peer.filter_tvals() != 0)
    assert model.aicc_ == pytest.approx(peer.aicc, abs=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"criterion": "cv"}, {"fixed": True, "kernel": "gaussian"}]
)
def test_recovers_surfaces_of_known_scales(options):
    layer = layers.make_layer(rows=800, variables=3)
    true_coefficients = layers.compute_true_coefficients(
        (layer.get_coordinates().to_numpy() - 5e5) / 1e5, 3
    ).T
    model = gw.MGWR(FORMULA, **options).fit(layer)
    single_scale = gw.GWR(FORMULA, **options).fit(layer)
    assert model.converged_
    assert model.bandwidth_.x0 < model.bandwidth_.x1 < model.bandwidth_.x2
    squared_error = ((model.coef_ - true_coefficients) ** 2).mean().sum()
    assert squared_error < 0.8 * ((single_scale.coef_ - true_coefficients) ** 2).mean().sum()


@pytest.mark.parametrize("cov_type", ["robust", "classic"])
def test_randomized_inference_is_close_to_exact(cov_type):
    layer = layers.make_layer("clustered", 1500, 3).eval("x2 = exp(x2 / 2) + x1")
    bandwidths = {**BANDWIDTHS, "x1": 700}

    def fit_model(inference, data):
        model = gw.MGWR(FORMULA, bandwidth=bandwidths, inference=inference, cov_type=cov_type)
        return model.fit(data)

    exact = fit_model("exact", layer)
    estimate = fit_model("randomized", layer)
    reversed_estimate = fit_model("randomized", layer[::-1])
    errors = (estimate.std_errors_ / exact.std_errors_ - 1).abs()
    assert 0.01 < errors.max().max() < 0.1
    assert errors.x2.max() < 2e-3  # the global term, whose leverages alone are estimated
    assert estimate.effective_parameters_ == pytest.approx(exact.effective_parameters_, rel=0.02)
    assert_allclose(reversed_estimate.std_errors_[::-1], estimate.std_errors_)
    assert "randomised" in estimate.summary()
    assert "exact" in exact.summary()


def test_rare_predictor_is_identified_unless_its_bandwidth_is_too_narrow(boston):
    model = gw.MGWR("home_value ~ rooms + river").fit(boston)
    assert model.converged_
    assert model.std_errors_.notna().all(axis=None)
    with pytest.warns(gw.UnidentifiedWarning, match="river"):
        model.set_params(bandwidth={"river": 40, "Intercept": [60, 100]}).fit(boston)
    assert model.fitted_.notna().all()
    assert_allclose(model.predict(boston), model.fitted_, atol=1e-6)
    with pytest.warns(gw.UnidentifiedWarning, match="No prediction"):
        assert (
            model.predict(boston.eval("river = 1 - river")).isna().equals(model.coef_.river.isna())
        )


def test_search_warns_when_max_iter_is_reached():
    with pytest.warns(gw.ConvergenceWarning, match="max_iter=1"):
        model = gw.MGWR(FORMULA, max_iter=1).fit(layers.make_layer())
    assert not model.converged_
    assert "provisional" in model.summary()


def test_unknown_term_in_bandwidth_raises():
    with pytest.raises(ValueError, match="names 'x9'"):
        gw.MGWR(FORMULA, bandwidth={"x9": 50}).fit(layers.make_layer())


def test_search_matches_the_mgwr_package_on_correlated_terms(dublin):
    """At the bandwidths that mgwr chooses, the AICc is 1918.1."""
    assert gw.MGWR(("GenEl2004", dublin[1])).fit(dublin[0]).aicc_ < 1919.1
