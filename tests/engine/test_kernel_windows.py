"""Kernel weights and weighted sums, against a brute-force reference."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from geoweighted.engine.index.spatial_index import SpatialIndex, build_query_points
from geoweighted.engine.neighborhoods.kernel import KernelWindows
from geoweighted.engine.runtime import execution
from geoweighted.engine.summation import planner
from geoweighted.engine.summation.features import MomentFeatures
from geoweighted.engine.summation.kernels import KERNELS
from geoweighted.spatial.metric import Metric

from ..support import layers, oracle


def get_moment_arrays(moments):
    return {
        "weight_sum": moments.weight_sum,
        "covariance": moments.covariance,
        "squared_weight_sum": moments.squared_weight_sum,
    }


@given(
    seed=st.integers(0, 10**6),
    dimension_count=st.integers(1, 5),
    row_count=st.integers(3, 250),
    level_count=st.sampled_from([2, 7, 10**9]),
    kernel=st.sampled_from(list(KERNELS)),
    neighbor_fraction=st.floats(0, 1),
    min_radius=st.sampled_from([0, 0.3]),
)
@example(
    seed=1,
    dimension_count=1,
    row_count=3,
    level_count=1,
    kernel="triangular",
    neighbor_fraction=0,
    min_radius=0,
)
def test_weights_match_the_reference_in_any_dimension(
    seed, dimension_count, row_count, level_count, kernel, neighbor_fraction, min_radius
):
    rng = np.random.default_rng(seed)
    points = rng.integers(level_count, size=(dimension_count, row_count)) / level_count
    spatial_index, _ = SpatialIndex.build(points, points[:0])
    new_points = rng.random((dimension_count, 30))
    query_points, _ = build_query_points(np.hstack([points[:, :30], new_points]))
    neighbor_count = 1 + int(neighbor_fraction * (row_count - 1))
    windows = KernelWindows(
        spatial_index, KERNELS[kernel], min_radius, neighbor_count, query_points
    )
    distances = oracle.compute_distances(spatial_index.tree.points.T, query_points.points.T)
    expected = oracle.compute_kernel_weights(
        distances, min_radius or neighbor_count, kernel, bool(min_radius), neighbor_count
    )
    if not KERNELS[kernel].is_compact:
        expected /= expected.max(axis=1, keepdims=True)
    with execution.parallel_context():
        sums = windows.solve_sums(get_moment_arrays, MomentFeatures(points[:1], squared="weight"))
        actual = windows.build_weight_matrix(slice(0, len(query_points))).toarray()
    assert_allclose(sums["weight_sum"], expected.sum(axis=1), rtol=1e-9)
    assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("pattern", "kernel", "neighbor_fraction"),
    [
        *((pattern, "bisquare", 0.6) for pattern in layers.POINT_PATTERNS),
        ("coincident", "bisquare", 0.01),
        ("clustered", "bisquare", 0.005),
        ("gridded", "boxcar", 0.2),
        ("uniform", "parabolic", 0.2),
        ("uniform", "gaussian", 0.1),
        ("lonlat", "gaussian", 0.3),
        ("antimeridian", "cosine", 0.7),
        ("clustered", "tricube", 0.8),
        ("clustered", "triangular", 0.8),
        ("clustered", "exponential", 0.1),
        ("uniform", "exponential", 0.001),
    ],
)
@pytest.mark.parametrize("leave_out", [False, "row"])
def test_interpolated_sums_are_exact(pattern, kernel, neighbor_fraction, leave_out, monkeypatch):
    monkeypatch.setattr(planner, "_MIN_ROWS_PER_INTERPOLATION_POINT", 0)
    layer = layers.make_layer(pattern, 40_000, 2)
    metric = Metric.from_crs(layer.crs)
    values = layer[["x0", "x1"]].to_numpy().T
    spatial_index, tree_order = SpatialIndex.build(
        metric.compute_coordinates(layer.geometry), values, metric.sphere_radius
    )
    layer = layer.iloc[tree_order]
    values = values[:, tree_order]
    neighbor_count = int(neighbor_fraction * len(layer))
    all_points = spatial_index.query_points
    query_points = all_points.select(all_points.sample_indices(400, run_length=40))
    features = MomentFeatures(values, squared="weight")
    with execution.parallel_context():
        windows = KernelWindows(spatial_index, KERNELS[kernel], 0, neighbor_count, query_points)
        actual = windows.solve_sums(get_moment_arrays, features, leave_out=leave_out)
    cached_interpolants = features.interpolant_cache.values()
    assert any(len(interpolants.table.row_counts) for interpolants in cached_interpolants)

    checked_rows = query_points.rows[::13]
    weights = oracle.compute_weights(layer, neighbor_count, layer.iloc[checked_rows], kernel=kernel)
    if leave_out:
        weights[np.arange(len(checked_rows)), checked_rows] = 0
    expected_covariances = [np.cov(values, aweights=window, ddof=0) for window in weights]
    assert_allclose(actual["covariance"].T[::13], expected_covariances, atol=1e-9)
    actual_sizes = actual["weight_sum"] ** 2 / actual["squared_weight_sum"]
    expected_sizes = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
    assert_allclose(actual_sizes[::13], expected_sizes, rtol=1e-9)
