"""`Windows.cutoff_weight` and `Windows.extend_tails`, for each kind of windows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, eye_array
from scipy.spatial.distance import cdist

from geoweighted.engine.index.spatial_index import SpatialIndex
from geoweighted.engine.neighborhoods.graph import GraphWindows
from geoweighted.engine.neighborhoods.kernel import KernelWindows
from geoweighted.engine.neighborhoods.precomputed import PrecomputedDistanceIndex
from geoweighted.engine.neighborhoods.spatiotemporal import SpatiotemporalIndex
from geoweighted.engine.runtime import execution
from geoweighted.engine.summation.kernels import KERNELS

ROW_COUNT = 600
TIME_SCALE = 0.01
WINDOW_KINDS = ["kernel", "time_axis", "past_only", "separate_dates", "precomputed"]


@pytest.fixture(scope="module")
def spatial_index():
    """Rows in a line, with gaps that grow geometrically, so that windows have distant rows."""
    rng = np.random.default_rng(0)
    points = np.array([1.02 ** np.arange(ROW_COUNT), rng.random(ROW_COUNT)])
    times = rng.choice(3, ROW_COUNT, p=[0.2, 0.3, 0.5]).astype(float)
    return SpatialIndex.build(points, points[:0], 0.0, times)[0]


def build_windows(kind, spatial_index, kernel_name, neighbor_count):
    """Return the windows, and the distances that they use: infinite for an unreachable row."""
    arguments = (KERNELS[kernel_name], 0.0, neighbor_count, None)
    points = spatial_index.tree.points.T
    distances = cdist(points, points)
    if kind == "kernel":
        return KernelWindows(spatial_index, *arguments), distances
    if kind == "precomputed":
        matrix = csr_array(distances + 1)
        matrix.data -= 1  # keeps the diagonal's zeros as stored entries
        return PrecomputedDistanceIndex(spatial_index, matrix).build_windows(*arguments), distances
    time_offsets = spatial_index.times - spatial_index.times[:, None]
    distances = np.hypot(distances, TIME_SCALE * time_offsets)
    if kind == "past_only":
        distances[time_offsets > 0] = np.inf
    elif kind == "separate_dates":
        distances[time_offsets != 0] = np.inf
    time_scale = np.inf if kind == "separate_dates" else TIME_SCALE
    index = SpatiotemporalIndex(spatial_index, time_scale, kind == "past_only")
    return index.build_windows(*arguments), distances


def compute_weights(windows):
    with execution.parallel_context():
        return windows.build_weight_matrix(slice(0, len(windows.query_points))).toarray()


@pytest.mark.parametrize("kind", WINDOW_KINDS)
@pytest.mark.parametrize("kernel_name", ["gaussian", "exponential"])
@pytest.mark.parametrize("neighbor_count", [10, 60])
def test_cutoff_weight_is_the_largest_dropped_weight(
    spatial_index, kind, kernel_name, neighbor_count
):
    windows, distances = build_windows(kind, spatial_index, kernel_name, neighbor_count)
    radii = np.sort(distances, axis=1)[:, neighbor_count - 1]
    scaled = distances / radii[:, None]
    expected = np.exp(-(scaled**2) / 2 if kernel_name == "gaussian" else -scaled)
    extended = windows.extend_tails()
    assert extended.cutoff_weight == pytest.approx(np.exp(-84), rel=1e-9, abs=0)
    for tested_windows in (windows, extended):
        actual = compute_weights(tested_windows)
        is_dropped = actual == 0
        assert_allclose(actual[~is_dropped], expected[~is_dropped], rtol=1e-6)
        assert 0.5 < expected[is_dropped].max() / tested_windows.cutoff_weight <= 1


@pytest.mark.parametrize("kind", WINDOW_KINDS)
def test_tails_stay_extended_at_other_query_points(spatial_index, kind):
    windows, _ = build_windows(kind, spatial_index, "gaussian", 60)
    indices = np.arange(0, ROW_COUNT, 7)
    extended = windows.extend_tails()
    subset = extended.with_query_points(windows.query_points.select(indices))
    assert_allclose(compute_weights(subset), compute_weights(extended)[indices], rtol=1e-9)


@pytest.mark.parametrize("kind", [*WINDOW_KINDS, "graph"])
def test_compact_windows_have_no_tails(spatial_index, kind):
    if kind == "graph":
        windows = GraphWindows(spatial_index, eye_array(ROW_COUNT, format="csr"))
    else:
        windows, _ = build_windows(kind, spatial_index, "bisquare", 60)
    extended = windows.extend_tails()
    assert windows.cutoff_weight == extended.cutoff_weight == 0
    assert_array_equal(compute_weights(extended), compute_weights(windows))
