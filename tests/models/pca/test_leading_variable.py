"""The z-score of the leading variable's margin."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw

from ...benchmarks.pca_calibration import TIE_CASES, measure_certain_leaders
from ...support import oracle
from ...support.fields import VARIABLE_NAMES
from .helpers import LAYER, PANEL


def compute_margin(covariance, component, uses_correlation):
    if uses_correlation:
        covariance = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    magnitudes = np.sort(np.abs(np.linalg.eigh(covariance)[1][:, -1 - component]))
    return magnitudes[-1] - magnitudes[-2]


def compute_z_score(values, weights, site_ids, component, uses_correlation):
    """Use the delta method with a numerical gradient, and the larger of the two variances."""
    weights = weights / weights.sum()
    deviations = values - weights @ values
    covariance = (deviations.T * weights) @ deviations
    gradient = np.zeros_like(covariance)
    for index in np.ndindex(covariance.shape):
        step = np.zeros_like(covariance)
        step[index] = 1e-6
        upper, lower = (
            compute_margin(covariance + sign * (step + step.T) / 2, component, uses_correlation)
            for sign in (1, -1)
        )
        gradient[index] = (upper - lower) / 2e-6
    influences = np.einsum("ni,ij,nj->n", deviations, gradient, deviations)
    sandwich = (np.bincount(site_ids, weights * influences) ** 2).sum()
    normal = 2 * np.trace(gradient @ covariance @ gradient @ covariance) * (weights**2).sum()
    return compute_margin(covariance, component, uses_correlation) / np.sqrt(max(sandwich, normal))


@pytest.mark.parametrize("standardize", [True, "local"])
@pytest.mark.parametrize("layer", [LAYER, PANEL], ids=["rows", "sites"])
def test_z_scores_equal_the_numerical_delta_method(layer, standardize):
    row_weights = 1.0 + np.arange(len(layer)) % 3
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=120, standardize=standardize)
    table = model.fit(layer, sample_weight=row_weights).to_geodataframe()
    values = layer[VARIABLE_NAMES].to_numpy()
    values = values / np.sqrt(np.cov(values.T, aweights=row_weights).diagonal())
    weights = oracle.compute_weights(layer, 120) * row_weights
    site_ids = np.unique(layer.geometry.x, return_inverse=True)[1]
    for row in range(0, len(layer), 31):
        expected = [
            compute_z_score(values, weights[row], site_ids, component, standardize == "local")
            for component in range(2)
        ]
        assert_allclose(table.loc[row, ["pc1_lead_z", "pc2_lead_z"]].astype(float), expected, 1e-4)


@pytest.mark.parametrize("case", TIE_CASES, ids=str)
def test_equal_loadings_seldom_have_a_certain_leader(case):
    fractions = [measure_certain_leaders(case, seed, bandwidth=120) for seed in range(10)]
    assert np.mean(fractions) <= 0.05


@pytest.mark.parametrize("row_count", [500, 5000])  # the larger samples its windows
@pytest.mark.parametrize("robust", [False, True])
def test_a_dominant_variable_is_a_certain_leader(row_count, robust):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(row_count, 4)) + rng.normal(size=(row_count, 1)) * [3, 1, 1, 1]
    model = gw.GWPCA(n_components=1, bandwidth=100, standardize=False, robust=robust)
    table = model.fit(values, geometry=rng.random((row_count, 2))).to_geodataframe()
    assert (table["pc1_lead_z"] > 1.645).mean() > 0.95


def test_a_variable_is_no_certain_leader_in_a_district_where_it_is_imputed():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(800, 4)) + rng.normal(size=(800, 1)) * [3, 1, 1, 1]
    points = rng.random((800, 2))
    values[points[:, 0] < 0.4, 0] = np.nan
    model = gw.GWPCA(n_components=1, bandwidth=80, standardize=False, missing="impute")
    z_scores = model.fit(values, geometry=points).to_geodataframe()["pc1_lead_z"]
    assert (z_scores[points[:, 0] < 0.1] < 1.645).all()
    assert (z_scores[points[:, 0] > 0.6] > 1.645).mean() > 0.95


def test_two_standardized_variables_always_tie():
    model = gw.GWPCA(["x0", "x1"], n_components=1, bandwidth=50, standardize="local").fit(LAYER)
    assert (model.to_geodataframe()["pc1_lead_z"] == 0).all()
