"""The bandwidth search against brute-force scores and dense scans of the range."""

import geopandas as gpd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import geoweighted as gw

from ..support import layers, oracle

NAMES = layers.make_variable_names(4)
MODELS = [
    gw.GWPCA(NAMES),
    gw.GWR(layers.make_formula(4)),
    gw.GWR(layers.make_formula(2), criterion="cv"),
    gw.GWSummary(NAMES),
]


def test_scores_equal_brute_force():
    layer = layers.make_layer("clustered", 200)
    candidates = [25, 60, 200]
    values = oracle.standardize(layer[NAMES])
    y = layer.y.to_numpy()
    design = np.column_stack([np.ones(200), values])
    reference_weights = oracle.exclude_self(oracle.compute_weights(layer, 40))

    def compute_scores(bandwidth):
        """Return the score of each of MODELS."""
        weights = oracle.compute_weights(layer, bandwidth)
        loo_weights = oracle.exclude_self(weights)
        loo_coefficients = oracle.compute_operators(design[:, :3], loo_weights) @ y
        loo_residuals = y - (loo_coefficients * design[:, :3]).sum(axis=1)
        return [
            oracle.compute_unexplained_fractions(values, loo_weights, 2).mean(),
            oracle.compute_aicc(design, y, weights),
            (loo_residuals**2).sum(),
            oracle.compute_summary_losses(values, loo_weights, reference_weights).mean(),
        ]

    scores_by_model = np.transpose([compute_scores(bandwidth) for bandwidth in candidates])
    for model, expected in zip(MODELS, scores_by_model, strict=True):
        fitted = clone(model).set_params(bandwidth=candidates).fit(layer)
        assert_allclose(fitted.search_, expected)
        assert fitted.bandwidth_ == candidates[np.argmin(expected)]


def assert_near_best(model, layer, candidate_count):
    """Assert that the search's score is within the tolerance of a dense scan's minimum."""
    fitted = clone(model).fit(layer)
    bandwidths = fitted._fitted_model.selection.search.score_curve.index
    lower, upper = bandwidths[[0, -2]]  # the last is infinite
    candidates = np.geomspace(lower, upper, candidate_count)
    if not model.fixed:
        candidates = np.unique(candidates.round())
    min_score = clone(model).set_params(bandwidth=[*candidates, np.inf]).fit(layer).search_.min()
    tolerance = max(0.5, len(layer) / 10_000) if fitted.search_.name == "AICc" else min_score / 1000
    assert fitted.search_[fitted.bandwidth_] <= min_score + tolerance


@pytest.mark.filterwarnings("ignore::geoweighted.GeoweightedWarning")
@pytest.mark.parametrize("model", MODELS, ids=["pca", "aicc", "cv", "summary"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("uniform", {}),
        ("clustered", {"kernel": "boxcar"}),
        ("gridded", {}),
        ("lonlat", {"fixed": True, "kernel": "gaussian"}),
    ],
)
def test_search_is_within_tolerance_of_a_dense_scan(model, kind, options):
    assert_near_best(clone(model).set_params(**options), layers.make_layer(kind, 250), 600)


@pytest.mark.parametrize("model", MODELS[:2], ids=["pca", "aicc"])
def test_subsampled_search_is_within_tolerance_of_a_dense_scan(model):
    assert_near_best(model, layers.make_layer("clustered", 6000, seed=3), 40)


def test_lower_bound_enforces_the_minimum_effective_size(boston):
    model = gw.GWPCA(["home_value", "crime", "nox", "rooms", "job_distance"]).fit(boston)
    assert "floor" in model.summary()
    assert model.effective_size_.median() >= 20
    narrower = model.bandwidth_ - 1
    assert model.set_params(bandwidth=[narrower]).fit(boston).effective_size_.median() < 20
    assert "floor" not in model.summary()


def test_exact_fit_selects_equal_weights():
    model = gw.GWR("y ~ x0").fit(layers.make_layer().eval("y = 2 * x0 + 1"))
    assert model.bandwidth_ == np.inf
    assert model._fitted_model.selection.search.is_at_upper_bound


def test_a_candidate_that_cannot_be_fitted_is_skipped():
    model = gw.GWR(layers.make_formula(4), bandwidth=[3, 6, 80]).fit(layers.make_layer())
    assert model.bandwidth_ == 80
    assert np.isinf(model.search_[[3, 6]]).all()


def make_district_layer(seed, row_count=6000):
    """Return a smooth trend, plus 40 rows in a tiny block with a strong, distinct pattern."""
    rng = np.random.default_rng(seed)
    points = rng.random((row_count + 40, 2))
    x = rng.normal(size=row_count + 40)
    signal = 15 * np.sin(6 * points[row_count:, 0])
    points[row_count:] = rng.random(2) + 1e-3 * points[row_count:]
    y = points[:, 0] + (1 + points[:, 1]) * x + rng.normal(size=row_count + 40)
    y[row_count:] += signal
    return gpd.GeoDataFrame({"x": x, "y": y}, geometry=gpd.points_from_xy(*points.T))


@pytest.mark.parametrize("seed", [5, 7, 8])
def test_subsampled_search_detects_a_district_outside_the_subsample(seed):
    assert_near_best(gw.GWR("y ~ x"), make_district_layer(seed), 40)


@pytest.mark.parametrize("kernel", ["bisquare", "gaussian", "tricube"])
def test_approximate_scores_are_within_tolerance_of_exact_scores(kernel):
    layer = layers.make_layer(rows=14_000, variables=2, seed=4)
    model = gw.GWR("y ~ x1", kernel=kernel, cov_type="classic")
    layer["y"] = 0.1 * layer.y + np.random.default_rng(0).normal(size=14_000)
    approximate = model.fit(layer).search_
    estimates = model.search_estimates_
    candidates = [*approximate.nsmallest(3).index, *estimates.index[-3:]]
    exact = model.set_params(bandwidth=candidates).fit(layer).search_
    assert 0 < (approximate - exact).abs().max() < 1.4
    assert ((estimates.score - exact).abs() - 4 * estimates.std_error).max() < 1.4
