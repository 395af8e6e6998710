"""The parts of the scan test, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from geoweighted.engine.index.spatial_index import SpatialIndex
from geoweighted.inference.contrasts import NeighborMeans
from geoweighted.inference.scan import MultiscaleScan
from geoweighted.inference.tied_groups import TiedGroups

from ..support import layers, oracle


def build_index(kind, row_count):
    points = layers.make_points(kind, row_count, np.random.default_rng(0)).T
    return SpatialIndex.build(points, points[:0])[0]


@pytest.mark.parametrize("kind", ["uniform", "gridded", "coincident"])
def test_contrasts_use_the_nearest_other_sites_with_ties(kind):
    spatial_index = build_index(kind, 200)
    rng = np.random.default_rng(1)
    values = rng.normal(size=(2, len(spatial_index)))
    weights = rng.uniform(1, 2, len(spatial_index))
    points = spatial_index.tree.points.T
    radii = np.sort(cdist(points, np.unique(points, axis=0)))[:, [8]]
    distances = cdist(points, points)
    neighbor_weights = weights * ((distances > 0) & (distances <= radii * (1 + 1e-9)))
    expected = values - values @ neighbor_weights.T / neighbor_weights.sum(axis=1)
    neighbor_means = NeighborMeans.from_index(spatial_index, weights, 8)
    assert_allclose(neighbor_means.compute_contrasts(values), expected, atol=1e-12)


def test_z_scores_equal_dense_smoothing():
    spatial_index = build_index("uniform", 200)
    rng = np.random.default_rng(1)
    scores = rng.normal(size=(3, 200))
    magnitudes, weights = rng.uniform(1, 2, (2, 200))
    variances = magnitudes**2
    points = spatial_index.tree.points.T
    smoother = oracle.compute_kernel_weights(cdist(points, points), 40) * weights
    factors = (scores**2 @ weights**2 / (variances @ weights**2))[:, None]
    sum_variances = factors * (smoother**2 @ variances)
    sums = scores @ smoother.T
    totals = smoother @ magnitudes
    deviations = sums - totals * np.median(sums / totals, axis=1, keepdims=True)
    scan = MultiscaleScan.from_index(spatial_index, weights)
    statistic = scan.compute_squared_z_scores(scores, magnitudes[None])
    assert_allclose(statistic.global_values[2], (sums**2 / sum_variances).mean(axis=1), atol=1e-4)
    assert_allclose(statistic.local_values[1], deviations**2 / sum_variances, atol=1e-4)


def test_a_large_layer_has_equal_cells_and_narrower_scales():
    scan = MultiscaleScan.from_index(build_index("clustered", 7000), np.ones(7000))
    assert set(np.bincount(scan.cell_of_row)) == {6, 7}
    assert scan.smoothers.shape == (6, 1024, 1024)


def test_null_layers_keep_towns_whole_and_counts_are_no_towns():
    spatial_index = build_index("uniform", 500)
    rng = np.random.default_rng(1)
    points = spatial_index.tree.points.T
    towns = cdist(points, points[::25]).argmin(axis=1)
    values = np.array([rng.poisson(3, 500), rng.normal(size=20)[towns], rng.normal(size=500)])
    tied_groups = TiedGroups.from_values(spatial_index, values)
    assert list(tied_groups.groups) == [1]
    null_values = tied_groups.impose_on(rng.normal(size=(3, 500)), rng)
    distinct_counts = [len(np.unique(variable.round(9))) for variable in null_values]
    assert distinct_counts[::2] == [500, 500]
    assert 20 <= distinct_counts[1] <= 25
    assert TiedGroups.from_values(spatial_index, values[::2]) is None
