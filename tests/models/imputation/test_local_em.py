"""The imputation's numbers, against dense row-by-row computations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import lstsq
from scipy.stats import truncnorm

import geoweighted as gw
from geoweighted.models.imputation import local_em
from geoweighted.models.imputation.conditional import (
    IncompleteValues,
    compute_conditional_moments,
    unpack_symmetric,
)

from ...support import oracle
from ...support.fields import VARIABLE_NAMES, PCACase, compute_axis_angle
from ...support.incomplete import censor_cells, delete_cells, delete_district
from ...support.layers import make_layer

NAMES = ["x0", "x1", "x2", "x3"]


def condition_row(row, mean, covariance):
    """Return the conditional mean and covariance of a row with NaN, by the textbook formula."""
    is_observed = ~np.isnan(row)
    slopes = np.linalg.solve(covariance[np.ix_(is_observed, is_observed)], covariance[is_observed])
    expected_row = mean + (row - mean)[is_observed] @ slopes
    return expected_row, covariance - covariance[:, is_observed] @ slopes


def compute_moments(values, covariances, weights):
    mean = np.average(values, axis=0, weights=weights)
    covariance = np.cov(values.T, aweights=weights, ddof=0)
    return mean, covariance + np.average(covariances, axis=0, weights=weights)


def select_window(layer, row, case_weights):
    """Double the neighbour count until every pair has 20 effective rows, and half its fraction."""
    is_observed = layer[NAMES].notna().to_numpy(float)
    global_fractions = (is_observed.T * case_weights) @ is_observed / case_weights.sum()
    for bandwidth in (80, 160, len(layer)):
        weights = oracle.compute_weights(layer, bandwidth, layer.iloc[[row]])[0] * case_weights
        fractions = (is_observed.T * weights) @ is_observed / weights.sum()
        effective_size = weights.sum() ** 2 / (weights**2).sum()
        if (fractions * effective_size >= 20).all() and (fractions >= global_fractions / 2).all():
            return weights
    return case_weights


def run_dense_em(layer, case_weights):
    """Return the imputed values (rows, 4) and their conditional covariances (rows, 4, 4)."""
    data = layer[NAMES].to_numpy()
    values = np.nan_to_num(data)
    covariances = np.zeros((len(data), 4, 4))
    rows = np.flatnonzero(np.isnan(data).any(axis=1))
    windows = {row: select_window(layer, row, case_weights) for row in rows}
    for _ in range(50):
        previous = values.copy(), covariances.copy()
        _, global_covariance = compute_moments(*previous, case_weights)
        for row, weights in windows.items():
            mean, covariance = compute_moments(*previous, weights)
            size = weights.sum() ** 2 / (weights**2).sum()
            shrunk = (size * covariance + 8 * global_covariance) / (size + 8)
            values[row], covariances[row] = condition_row(data[row], mean, shrunk)
    return values, covariances


def make_incomplete_layer():
    layer = delete_cells(make_layer(rows=200), NAMES[:2], 0.1)
    return delete_district(layer, "x0", 0.2)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_values_and_local_eigenvalues_match_dense_em(monkeypatch, is_weighted):
    monkeypatch.setattr(local_em, "_TOLERANCE", 1e-8)
    layer = make_incomplete_layer()
    weights = 1.0 + is_weighted * (np.arange(len(layer)) % 3)
    model = gw.GWPCA(NAMES, bandwidth=50, standardize=False, missing="impute")
    model.fit(layer, sample_weight=weights if is_weighted else None)
    values, covariances = run_dense_em(layer, weights)
    assert_allclose(model.imputed_, values, atol=1e-5)
    expected = [
        np.linalg.eigvalsh(compute_moments(values, covariances, window * weights)[1])[::-1]
        for window in oracle.compute_weights(layer, 50)
    ]
    assert_allclose(model.eigenvalues_, expected, atol=1e-5)


@pytest.mark.parametrize("preprocess", [None, "clr"])
def test_search_scores_only_observed_cells(preprocess):
    layer = make_incomplete_layer()
    layer[NAMES] = np.exp(layer[NAMES] / 2)
    model = gw.GWPCA(NAMES, bandwidth=[60, 61], preprocess=preprocess, missing="impute").fit(layer)
    pca = model._fitted_model.method
    values = pca.sample.places.to_table_order(pca.values).T
    covariances = pca.sample.places.to_table_order(unpack_symmetric(pca.imputed_covariances)).T
    losses = []
    for row, weights in enumerate(oracle.exclude_self(oracle.compute_weights(layer, 60))):
        mean, covariance = compute_moments(values, covariances, weights)
        is_observed = layer.loc[row, NAMES].notna().to_numpy()
        deviation = (values[row] - mean)[is_observed]
        axes = np.linalg.eigh(covariance).eigenvectors[is_observed, ::-1]
        if preprocess:
            deviation -= deviation.mean()
            axes = axes - axes.mean(axis=0)
        residuals = [
            deviation - axes[:, :count] @ lstsq(axes[:, :count], deviation, cond=1e-9)[0]
            for count in (1, 2)
        ]
        losses.append(np.square(residuals).sum() / 2 / (deviation @ deviation))
    assert_allclose(model._fitted_model.selection.search.exact_series[60], np.mean(losses))


@pytest.mark.parametrize("limit", [-40, -1, 2])
def test_censored_cell_has_truncated_normal_moments(limit):
    covariance = np.array([[1, 0.6, 0.3], [0.6, 1, 0.5], [0.3, 0.5, 1]])
    data = IncompleteValues(np.array([[0.8], [limit], [np.nan]]), np.array([[0], [1], [0]], bool))
    result = compute_conditional_moments(data, np.zeros((3, 1)), covariance[..., None])
    mean, conditional = condition_row(np.array([0.8, np.nan, np.nan]), np.zeros(3), covariance)
    std = np.sqrt(conditional[1, 1])
    truncated = truncnorm(-np.inf, (limit - mean[1]) / std, mean[1], std)
    slopes = conditional[1] / std**2
    expected_covariance = conditional - np.outer(slopes, slopes) * (std**2 - truncated.var())
    assert_allclose(result.values[:, 0], mean + slopes * (truncated.mean() - mean[1]))
    assert_allclose(unpack_symmetric(result.covariances)[..., 0], expected_covariance, atol=1e-6)


def test_variable_missing_in_a_district_converges_to_plausible_values():
    layer, _ = PCACase(rows=1500, autocorrelated_fraction=0.6, trend=2).simulate_layer(0)
    incomplete = delete_district(layer, "x1", 0.4)
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=100, missing="impute").fit(incomplete)
    errors = (model.imputed_.x1 - layer.x1)[incomplete.x1.isna()]
    assert not model.warnings_
    mean_errors = (incomplete.x1.mean() - layer.x1)[incomplete.x1.isna()]
    assert (errors**2).mean() < (mean_errors**2).mean()
    assert model.imputed_.x1.between(layer.x1.min(), layer.x1.max()).all()


def test_censored_cells_are_closer_to_the_complete_fit_than_their_limits():
    layer, _ = PCACase(rows=500).simulate_layer(0)
    expected = gw.GWPCA(VARIABLE_NAMES, bandwidth=200).fit(layer).components_["pc1"].to_numpy()
    limit = layer.x0.quantile(0.4)
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=200, missing="impute")
    substituted = model.fit(layer.assign(x0=layer.x0.clip(limit))).components_["pc1"].to_numpy()
    imputed = model.fit(censor_cells(layer, ["x0"], 0.4)).components_["pc1"].to_numpy()
    is_censored = layer.x0 < limit
    assert (model.imputed_.x0[is_censored] < limit).all()
    assert abs((model.imputed_.x0 - layer.x0)[is_censored].mean()) < 0.15
    angles = [compute_axis_angle(result, expected).mean() for result in (imputed, substituted)]
    assert angles[0] < angles[1]


def test_iteration_limit_warns(monkeypatch):
    monkeypatch.setattr(local_em, "MAX_ITERATIONS", 2)
    with pytest.warns(gw.ConvergenceWarning, match="did not converge in 2 iterations.*'x[01]'"):
        gw.GWPCA(NAMES, bandwidth=50, missing="impute").fit(make_incomplete_layer())


def test_bootstrap_draws_have_the_conditional_covariance():
    model = gw.GWPCA(NAMES, bandwidth=50, standardize=False, missing="impute")
    pca = model.fit(make_incomplete_layer())._fitted_model.method
    rng = np.random.default_rng(0)
    draws = [pca.reweight_covariance(np.ones(200), rng).values - pca.values for _ in range(400)]
    expected = unpack_symmetric(pca.imputed_covariances).mean(axis=-1)
    assert_allclose(np.einsum("din,djn->ij", draws, draws) / (400 * 200), expected, atol=0.01)


def test_null_layers_have_the_missing_cells_and_limits_of_the_data():
    layer = censor_cells(make_incomplete_layer(), ["x3"], 0.3)
    fit = gw.GWPCA(NAMES, bandwidth=50, missing="impute").fit(layer)._fitted_model
    data = fit.method.imputation.problem.data
    simulated = fit.method.build_null_simulator()(np.random.default_rng(0))
    for null_method in (simulated, fit.method.permute_rows(np.arange(200)[::-1])):
        null_data = null_method.imputation.problem.data
        assert (np.isnan(null_data.values) == np.isnan(data.values)).all()
        assert (null_data.is_censored != data.is_censored).any()
        assert 0.15 < null_data.is_censored[3].mean() < 0.45
        assert_allclose(null_data.values[null_data.is_censored], data.values[3].min())
        assert np.isfinite(null_method.values).all()
