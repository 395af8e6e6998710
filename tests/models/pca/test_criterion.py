"""The bandwidth criterion of GWPCA."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw

from ...support import layers, oracle
from ...support.fields import VARIABLE_NAMES
from .helpers import LAYER, PANEL


@pytest.mark.parametrize("kernel", ["bisquare", "gaussian"])
@pytest.mark.parametrize("layer", [LAYER, PANEL], ids=["rows", "sites"])
def test_scores_and_bandwidth_interval_equal_brute_force(layer, kernel):
    candidates = [45, 60, 80, 110, 150, 200, 250]
    row_weights = 1.0 + np.arange(len(layer)) % 3
    model = gw.GWPCA(
        VARIABLE_NAMES, n_components=1, standardize=False, bandwidth=candidates, kernel=kernel
    )
    model.fit(layer, sample_weight=row_weights)

    def compute_losses(bandwidth):
        weights = oracle.compute_weights(layer, bandwidth, kernel=kernel)
        weights = oracle.exclude_site(weights, layer) * row_weights
        return oracle.compute_unexplained_fractions(layer[VARIABLE_NAMES].to_numpy(), weights, 1)

    losses = np.array([compute_losses(bandwidth) for bandwidth in candidates])
    scores = losses @ row_weights / row_weights.sum()
    assert_allclose(model.search_, scores)
    excess_scores = scores - scores.min()
    residuals = (losses - losses[scores.argmin()] - excess_scores[:, None]) * row_weights
    site_sums = pd.DataFrame(residuals.T).groupby(layer.geometry.x.to_numpy()).sum()
    standard_errors = site_sums.std() * np.sqrt(len(site_sums)) / row_weights.sum()
    is_in_interval = excess_scores <= 2 * standard_errors
    assert model.bandwidth_interval_ == tuple(np.array(candidates)[is_in_interval][[0, -1]])
    assert "Bandwidth interval" in model.summary()


@pytest.mark.parametrize("kernel", ["bisquare", "gaussian"])
def test_all_rows_of_a_large_site_are_left_out(kernel):
    layer = layers.make_layer("coincident", 1400)
    names = VARIABLE_NAMES[:4]
    model = gw.GWPCA(names, bandwidth=[1200], kernel=kernel).fit(layer)
    weights = oracle.exclude_site(oracle.compute_weights(layer, 1200, kernel=kernel), layer)
    losses = oracle.compute_unexplained_fractions(oracle.standardize(layer[names]), weights, 2)
    assert_allclose(model.search_, losses.mean())


@pytest.mark.parametrize("component_count", [3, 4, 5])
def test_score_averages_over_nested_models_up_to_all_variables(component_count):
    model = gw.GWPCA(VARIABLE_NAMES, n_components=component_count, bandwidth=[90]).fit(LAYER)
    weights = oracle.exclude_self(oracle.compute_weights(LAYER, 90))
    values = oracle.standardize(LAYER[VARIABLE_NAMES])
    expected = oracle.compute_unexplained_fractions(values, weights, component_count)
    assert_allclose(model.search_, expected.mean())


def test_smallest_searched_window_has_the_minimum_site_count():
    panel = LAYER[:40].loc[np.arange(40).repeat(30)].reset_index(drop=True)
    panel[VARIABLE_NAMES] += 0.05 * np.random.default_rng(0).normal(size=(1200, 5))
    min_bandwidth = int(gw.GWPCA(VARIABLE_NAMES).fit(panel).search_.index.min())
    site_weights = oracle.compute_weights(panel, min_bandwidth)[:, ::30]
    assert np.count_nonzero(site_weights, axis=1).min() == 3 + 10


def test_row_equal_to_its_window_mean_takes_its_global_loss():
    layer = LAYER.copy()
    weights = oracle.compute_weights(layer, 30)
    layer.loc[weights[0] > 0, VARIABLE_NAMES] = [1, 2, 0, 1, -1]
    values = oracle.standardize(layer[VARIABLE_NAMES])
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=[30]).fit(layer)
    is_degenerate = (weights > 0) @ (layer.x1 != 2).to_numpy(int) < 3
    with np.errstate(all="ignore"):
        losses = oracle.compute_unexplained_fractions(values, oracle.exclude_self(weights), 2)
    losses[0] = (
        1 - ((model.global_components_ @ values[0]) ** 2).cumsum().mean() / (values[0] ** 2).sum()
    )
    assert abs(model.search_[30] - losses.mean()) <= (is_degenerate.sum() - 1) / 250 + 1e-9
