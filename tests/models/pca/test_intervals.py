"""The bootstrap intervals of GWPCA's loadings, unrotated and rotated."""

import numpy as np
import pandas as pd
import pytest

import geoweighted as gw
from geoweighted.engine.index.spatial_index import SpatialIndex
from geoweighted.inference.bootstrap import (
    SpatialBootstrap,
    accumulate_squared_deviations,
    compute_confidence_bounds,
)
from geoweighted.models.pca import resampling

from ...benchmarks import interval_calibration as calibration
from ...benchmarks.interval_calibration import FACTOR_VARIABLE_NAMES, FactorCase
from ...support.fields import PCACase, compute_first_component

FACTOR_LAYER = FactorCase(250, rotation_degrees=45).simulate_layer(0)[0]


def build_rotated_model(**options):
    return gw.GWPCA(FACTOR_VARIABLE_NAMES, n_components=2, rotation="varimax", **options)


def compute_interval_table(model, draw_count=20):
    return model.intervals(draws=draw_count, random_state=0).filter(regex="^[pr]c")


def test_rotation_adds_bounds_around_the_rotated_loadings_and_changes_no_other_column():
    model = build_rotated_model(bandwidth=80).fit(FACTOR_LAYER)
    intervals = compute_interval_table(model)
    results = model.to_geodataframe()
    for component in ("rc1", "rc2"):
        for variable in FACTOR_VARIABLE_NAMES:
            loadings = results[f"{component}_load_{variable}"]
            assert (intervals[f"{component}_lo_{variable}"] <= loadings).all()
            assert (intervals[f"{component}_hi_{variable}"] >= loadings).all()
    expected = compute_interval_table(model.set_params(rotation=None).fit(FACTOR_LAYER))
    pd.testing.assert_frame_equal(intervals.filter(regex="^pc"), expected)


@pytest.mark.filterwarnings("ignore::geoweighted.GeoweightedWarning")
@pytest.mark.parametrize("options", [{}, {"robust": True}, {"standardize": "local"}])
def test_rotated_bounds_are_invariant_to_row_order_and_thread_count(options):
    layer = FACTOR_LAYER.assign(people=1 + np.arange(250) % 3)
    layer.loc[3, "x0"] = np.nan
    model = build_rotated_model(bandwidth=80, n_jobs=2, **options)
    expected = compute_interval_table(model.fit(layer, sample_weight="people"), 7)
    assert expected.loc[3].isna().all()
    assert expected.drop(3).notna().all(axis=None)
    model.set_params(n_jobs=1).fit(layer[::-1], sample_weight="people")
    pd.testing.assert_frame_equal(compute_interval_table(model, 7)[::-1], expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::geoweighted.SparseWindowWarning")
@pytest.mark.parametrize("options", [{"bandwidth": 400}, {"bandwidth": 9000, "fixed": True}])
def test_sampled_windows_give_nearly_the_intervals_of_all_windows(monkeypatch, options):
    layer = FactorCase(1500, "clustered", rotation_degrees=45).simulate_layer(0)[0]
    model = build_rotated_model(**options).fit(layer)

    def compute_tables():
        ranks = model.composite_index(draws=12, random_state=0)[["rank_lo", "rank_hi"]]
        return compute_interval_table(model, 12), ranks.astype(float)

    expected, expected_ranks = compute_tables()
    monkeypatch.setattr(resampling, "_MIN_WINDOW_COUNT", 100)
    assert len(resampling.sample_replicate_windows(model._fitted_model).rows) < 1000
    actual, actual_ranks = compute_tables()
    assert actual.isna().equals(expected.isna())
    widths = expected.filter(like="_hi").to_numpy() - expected.filter(like="_lo").to_numpy()
    differences = (actual - expected).filter(like="_hi").abs() / widths
    assert 0 < differences.mean(axis=None) < 0.05
    assert (actual - expected).filter(like="lead_prob").abs().mean(axis=None) < 0.05
    rank_widths = expected_ranks.rank_hi - expected_ranks.rank_lo
    assert (actual_ranks - expected_ranks).abs().mean(axis=None) < 0.1 * rank_widths.mean()


def test_only_a_searched_global_fit_allows_for_varying_loadings():
    layer, covariances = PCACase(rotation_degrees=45).simulate_layer(0)
    coverages = [
        calibration.measure_first_component(
            calibration.fit_gwpca(layer, bandwidth=bandwidth),
            compute_first_component(covariances),
            seed=0,
        )[1]["loadings"]
        for bandwidth in (np.inf, [np.inf])
    ]
    assert coverages[0] < 0.4
    assert coverages[1] > 0.7


def test_rotated_bounds_are_saved_and_loaded(tmp_path):
    model = build_rotated_model(bandwidth=80).fit(FACTOR_LAYER)
    expected = compute_interval_table(model)
    model.save(tmp_path / "model.parquet")
    actual = gw.load(tmp_path / "model.parquet").to_geodataframe(findings=True)[expected.columns]
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize(
    "variable_degrees",
    [[0, 0, 0, 90, 90, 90], [-25, 0, 25, 65, 90, 115]],
    ids=["simple structure", "uncertain varimax target"],
)
def test_global_rotated_margins_match_the_sampling_distribution(variable_degrees):
    # The factors have equal variances, so the replicates' varimax solutions come in either order.
    angles = np.radians(variable_degrees)
    covariance = 0.6 * np.cos(angles[:, None] - angles) + 0.4 * np.eye(6)
    rng = np.random.default_rng(0)
    samples = rng.multivariate_normal(np.zeros(6), covariance, (600, 1000))
    layer = FactorCase(1000).simulate_layer(0)[0]
    # The layer has exactly the true covariance, on which the width of the intervals depends.
    whitened = np.linalg.solve(np.linalg.cholesky(np.cov(samples[0].T)), samples[0].T)
    layer[FACTOR_VARIABLE_NAMES] = (np.linalg.cholesky(covariance) @ whitened).T
    model = build_rotated_model(bandwidth=np.inf).fit(layer)
    target = model.global_rotated_loadings_.to_numpy()
    estimates = [
        calibration.compute_true_rotated_loadings(np.corrcoef(sample.T)[None], target)
        for sample in samples
    ]
    expected = 2 * 1.645 * np.std(estimates, axis=0).ravel()
    bounds = compute_interval_table(model, 500).iloc[0]
    widths = bounds.filter(regex=r"rc\d_hi").to_numpy() - bounds.filter(regex=r"rc\d_lo").to_numpy()
    np.testing.assert_allclose(widths, expected, rtol=0.25)


def test_rotated_bounds_cover_varying_loadings_despite_oversmoothing():
    case = FactorCase(rotation_degrees=45)
    outcomes = [calibration.measure_rotated_layer(case, seed, bandwidth=400) for seed in range(6)]
    assert 0.86 <= np.mean([outcome["loadings"] for outcome in outcomes]) <= 0.97


def test_bounds_cover_constant_loadings_on_clustered_autocorrelated_layers():
    def measure_coverage(seed):
        case = PCACase(layout="clustered", autocorrelated_fraction=0.6)
        layer, covariances = case.simulate_layer(seed)
        model = calibration.fit_gwpca(layer, bandwidth=120)
        true_loadings = compute_first_component(covariances)
        return calibration.measure_first_component(model, true_loadings, seed)[1]["loadings"]

    assert 0.87 <= np.mean([measure_coverage(seed) for seed in range(12)]) <= 0.96


@pytest.mark.parametrize("draw_count", [20, 200])
def test_degrees_of_freedom_compensate_for_monte_carlo_error(draw_count):
    rng = np.random.default_rng(0)
    row_count = 20_000
    points = rng.random((2, row_count))
    spatial_index, _ = SpatialIndex.build(points, points)
    bootstrap = SpatialBootstrap(spatial_index, 1.0, np.ones(row_count))
    degrees_of_freedom = bootstrap.compute_degrees_of_freedom(np.full(row_count, 1e6), draw_count)
    totals = {}
    for _ in range(draw_count):
        accumulate_squared_deviations(totals, rng.normal(size=row_count))
    lower, upper = compute_confidence_bounds(
        rng.normal(size=row_count), totals, draw_count, 0.9, 0.0, degrees_of_freedom
    )
    assert ((lower <= 0) & (upper >= 0)).mean() == pytest.approx(0.9, abs=0.01)
