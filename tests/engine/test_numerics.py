"""Numerical edge cases, in which the engine could lose accuracy or use too much memory."""

import os
import subprocess
import sys
import tracemalloc

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import geoweighted as gw
from geoweighted.engine.index.spatial_index import SpatialIndex
from geoweighted.engine.runtime import memory
from geoweighted.spatial.metric import Metric

from ..conftest import ROOT
from ..support import layers, oracle


def make_point_layer(points, crs=None, **columns):
    return gpd.GeoDataFrame(columns, geometry=gpd.points_from_xy(*points.T), crs=crs)


def make_strip_layer(rng, row_count=30_000):
    """Simulate a narrow strip with a sparse east end, and a dummy that is 1 at 20 western rows."""
    points = rng.random((row_count, 2)) * [17, 1.7]
    points[:300, 0] = 17 + 33 * rng.random(300)
    rare = np.zeros(row_count)
    rare[rng.choice(np.flatnonzero(points[:, 0] < 5), 20, replace=False)] = 1
    x = rng.normal(size=row_count)
    return make_point_layer(points, x=x, rare=rare, y=x + rare + rng.normal(size=row_count))


@pytest.mark.filterwarnings("ignore::geoweighted.UnidentifiedWarning")
def test_rare_dummy_coefficient_is_accurate_in_the_tail_of_a_gaussian_kernel():
    layer = make_strip_layer(np.random.default_rng(0))
    model = gw.GWR(
        "y ~ x + rare", bandwidth=1, fixed=True, kernel="gaussian", cov_type="classic"
    ).fit(layer)
    places = layer.iloc[300::150]
    weights = oracle.compute_weights(layer, 1, places, kernel="gaussian", fixed=True)
    is_estimated = model.coef_.rare[places.index].notna().to_numpy()
    # Rows past the cutoff of exp(-42) cannot change a coefficient that these weights identify.
    assert is_estimated[weights @ layer.rare > np.exp(-30)].all()
    design = np.column_stack([np.ones(len(layer)), layer.x, layer.rare])
    for label, window_weights in zip(
        places.index[is_estimated], weights[is_estimated], strict=True
    ):
        scaled = window_weights * design.T / (window_weights @ design**2)[:, None]
        operator = np.linalg.solve(scaled @ design, scaled)[2]
        tolerance = 1e-7 if window_weights @ layer.rare > np.exp(-24) else 1e-3
        assert model.coef_.rare[label] == pytest.approx(operator @ layer.y, abs=tolerance)
        expected_error = np.sqrt(model.sigma2_ * operator @ operator)
        assert model.std_errors_.rare[label] == pytest.approx(
            expected_error, rel=max(tolerance, 1e-6)
        )


@pytest.mark.filterwarnings("ignore::geoweighted.UnidentifiedWarning")
def test_standard_error_is_accurate_or_nan_when_the_reference_level_has_negligible_weight():
    layer = make_strip_layer(np.random.default_rng(0), 3000)
    layer["kind"] = np.where(layer.rare, "a", np.resize(["b", "c"], 3000))
    options = {"bandwidth": 1, "fixed": True, "kernel": "gaussian"}
    actual = gw.GWR("y ~ kind", **options, cov_type="classic").fit(layer).std_errors_["kind[T.b]"]
    # The same contrast, with a frequent reference level, has no cancellation.
    expected = (
        gw.GWR("y ~ C(kind, contr.treatment('b'))", **options, cov_type="classic")
        .fit(layer)
        .std_errors_.iloc[:, 1]
    )
    assert actual.count() > 1000
    assert_allclose(actual.dropna(), expected[actual.notna()], rtol=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_poisson_fit_with_a_skewed_predictor_converges_without_separation(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 2, 600)
    counts = rng.poisson(rng.gamma(0.3, 10, 600))
    layer = make_point_layer(rng.random((600, 2)), x=x, y=counts)
    model = gw.GWR("y ~ x", family="poisson", bandwidth=30).fit(layer)
    assert not model.separated_.any()
    design = sm.add_constant(x)
    weights = oracle.compute_weights(layer, 30)
    means = np.exp(np.minimum(model.coef_.to_numpy() @ design.T, 50))
    scores = (weights * (counts - means)) @ design
    assert (np.abs(scores) < 1e-6 * (weights * (counts + means)) @ design).all()


@pytest.mark.parametrize("crs", [32617, 4326])
@pytest.mark.parametrize("coincident_count", [3, 3000])
def test_points_that_differ_by_rounding_are_one_site(crs, coincident_count):
    rng = np.random.default_rng(0)
    points = [5e5, 4e6] + 1e4 * rng.random((4000, 2))
    points[:coincident_count] = points[0] + 3e-9 * rng.normal(size=(coincident_count, 2))
    if crs == 4326:
        points = rng.uniform([-180, 80], [180, 90], (4000, 2))
        points[:coincident_count, 1] = 90
    layer = make_point_layer(points, crs, x=rng.normal(size=4000))
    metric = Metric.from_crs(layer.crs)
    spatial_index, _ = SpatialIndex.build(
        metric.compute_coordinates(layer.geometry), np.empty((0, 4000)), metric.sphere_radius
    )
    assert np.bincount(spatial_index.sites[1]).max() == coincident_count
    snapped_layer = layer.set_geometry(
        layer.geometry.mask(layer.index < coincident_count, layer.geometry[0])
    )
    model = gw.GWSummary("x", bandwidth=50)
    assert_allclose(model.fit(layer).means_, model.fit(snapped_layer).means_, atol=1e-8)


def test_dense_values_far_from_zero_are_not_snapped():
    values = 1e9 + np.random.default_rng(0).random((1, 100_000))
    assert_array_equal(np.sort(SpatialIndex.build(values, values)[0].tree.points), np.sort(values))


def test_neighbor_lists_of_coincident_points_use_bounded_memory():
    rng = np.random.default_rng(0)
    points = rng.random((100_000, 2))
    points[:5000] = -1
    layer = make_point_layer(points, x=rng.integers(10, size=100_000))
    model = gw.GWSummary("x", quantiles=True, bandwidth=30, n_jobs=1)
    model.fit(layer[-100:])
    tracemalloc.start()
    model.fit(layer)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 150e6
    assert (model.medians_.x[:5000] == np.quantile(layer.x[:5000], 0.5, method="lower")).all()


def test_graph_size_check_counts_links_between_coincident_points(monkeypatch):
    monkeypatch.setattr(memory, "_measure_available_bytes", lambda: 10**9)
    points = np.repeat(np.random.default_rng(0).random((25, 2)), 2000, axis=0)
    layer = make_point_layer(points, x=np.arange(50_000.0))
    with pytest.raises(MemoryError, match="100,000,000 links"):
        gw.GWSummary("x", bandwidth=20).fit(layer).to_graph()
    with pytest.raises(MemoryError, match="100,000,000 links"):
        gw.weights.knn(layer, 20)


@pytest.mark.parametrize("extension", ["nbi", "nbc"])
def test_truncated_compilation_cache_is_rebuilt(tmp_path, extension):
    code = (
        "import numpy as np; from geoweighted.engine.index.kd_tree import build_tree;"
        "print(build_tree(np.eye(2))[1])"
    )

    def run_in_subprocess():
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=ROOT)

    expected = run_in_subprocess()
    (cache_file,) = tmp_path.rglob(f"*.{extension}")
    original_bytes = cache_file.read_bytes()
    cache_file.write_bytes(original_bytes[: len(original_bytes) // 2])
    assert run_in_subprocess() == expected
    assert cache_file.stat().st_size > 0.9 * len(original_bytes)


def test_geocentric_crs_is_rejected():
    with pytest.raises(ValueError, match=r"geocentric.*to_crs"):
        gw.GWSummary("x0").fit(layers.make_layer("lonlat").to_crs(4978))


def test_geographic_crs_in_grads_gives_the_same_results_as_in_degrees():
    degrees = layers.make_layer("lonlat").set_crs(4275, allow_override=True)
    grads = degrees.to_crs(4807)
    model = gw.GWSummary("x0", bandwidth=1e5, fixed=True)
    pd.testing.assert_frame_equal(model.fit(grads).means_, model.fit(degrees).means_)
    _, south, _, north = gw.grid(grads, 20_000).to_crs(4275).geometry[0].bounds
    assert np.radians(north - south) * oracle.EARTH_RADIUS == pytest.approx(20_000)
