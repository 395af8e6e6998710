"""``GWPCA.regions``."""

import numpy as np
import pytest
from libpysal.graph import Graph
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score, silhouette_score

import geoweighted as gw

from ...support import layers
from ...support.fields import VARIABLE_NAMES
from ...support.layers import BOSTON_VARIABLES
from .helpers import LAYER, get_loadings


@pytest.mark.parametrize("variable_count", [3, 30])
def test_regions_recover_zones_with_equal_components(variable_count):
    rng = np.random.default_rng(0)
    points = rng.random((1500, 2)) * [3, 1]
    zones = points[:, 0].astype(int)
    values = 0.1 * rng.normal(size=(1500, variable_count))
    values[np.arange(1500), zones % 2] += rng.normal(size=1500)
    model = gw.GWPCA(n_components=1, standardize=False, bandwidth=40).fit(values, geometry=points)
    assert adjusted_rand_score(model.regions(3).region, zones) > 0.8
    assert adjusted_rand_score(model.regions(2, contiguous=False).region, zones % 2) > 0.8
    assert model.regions().region.max() == 3
    assert model.regions(contiguous=False).region.max() == 2


def test_regions_are_connected_and_numbered_by_size(boston):
    regions = gw.GWPCA(BOSTON_VARIABLES, bandwidth=60).fit(boston).regions(7).region
    assert list(regions.value_counts().index) == list(range(1, 8))
    adjacency = Graph.build_fuzzy_contiguity(boston).sparse
    for rows in regions.groupby(regions).indices.values():
        assert connected_components(adjacency[rows][:, rows])[0] == 1


def test_disjoint_polygons_give_the_requested_region_count():
    layer = layers.make_layer("clustered", 800)
    model = gw.GWPCA(VARIABLE_NAMES[:4], bandwidth=60).fit(layer.set_geometry(layer.buffer(5)))
    assert model.regions(4).region.nunique() == 4


@pytest.mark.parametrize("contiguous", [True, False])
def test_the_default_count_maximises_the_silhouette(contiguous):
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=40).fit(LAYER)
    loadings = get_loadings(model)
    projectors = np.einsum("nqi,nqj->nij", loadings, loadings).reshape(len(LAYER), -1)
    partitions = [model.regions(count, contiguous).region for count in range(2, 10)]
    scores = [silhouette_score(projectors, labels) for labels in partitions]
    assert model.regions(contiguous=contiguous).region.equals(partitions[np.argmax(scores)])
    assert model.findings_.options["regions"]["silhouette"] == pytest.approx(max(scores))


def test_a_global_model_has_one_region_by_default():
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=np.inf).fit(LAYER)
    with pytest.warns(gw.GeoweightedWarning, match="form 1 region: the model is global"):
        assert set(model.regions().region) == {1}
    actual = model.describe_regions().filter(like="pc1_load").loc[1]
    assert_allclose(actual, get_loadings(model)[0, 0])


def test_describe_regions_equals_a_grouped_summary(tmp_path):
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=60).fit(LAYER, sample_weight="people")
    with pytest.raises(ValueError, match=r"no result of regions\(\)"):
        model.describe_regions()
    model.regions(3)
    table = model.describe_regions()
    assert list(table.index) == [1, 2, 3]
    for number, rows in model.to_geodataframe(findings=True).groupby("region"):
        actual = table.loc[number]
        assert actual["size"] == len(rows)
        expected_means = np.average(rows[VARIABLE_NAMES], axis=0, weights=rows.people)
        assert_allclose(actual.filter(like="mean_"), expected_means)
        assert actual.pc2_pct == pytest.approx(rows.pc2_pct.mean())
        loadings = rows.filter(like="pc2_load_").to_numpy()
        axis = np.linalg.svd(loadings, full_matrices=False).Vh[0]
        assert_allclose(
            actual.filter(like="pc2_load_"), axis * np.sign(axis @ loadings.sum(axis=0))
        )
    model.save(tmp_path / "model.parquet")
    assert gw.load(tmp_path / "model.parquet").describe_regions().equals(table)
