"""Graphs as the source of weights, and the builders that match the models' windows."""

import numpy as np
import pytest
from libpysal.graph import Graph
from numpy.testing import assert_allclose

import geoweighted as gw

from ..support import layers, oracle

NAMES = layers.make_variable_names(4)


def to_dense_matrix(graph, index):
    return graph.adjacency.unstack(fill_value=0.0).loc[index, index].to_numpy()


def make_shuffled_layer(pattern):
    layer = layers.make_layer(pattern, 120)
    return layer.set_axis([f"id{i}" for i in range(120)]).sample(frac=1, random_state=0)


@pytest.mark.parametrize("kernel", oracle.KERNEL_FUNCTIONS)
@pytest.mark.parametrize("pattern", ["coincident", "gridded", "antimeridian"])
def test_graph_weights_equal_the_oracle_and_the_kernel_model(pattern, kernel):
    layer = make_shuffled_layer(pattern)
    cases = [
        (gw.weights.knn(layer, 25, kernel), {"bandwidth": 25}),
        (gw.weights.distance_band(layer, 60_000, kernel), {"bandwidth": 60_000, "fixed": True}),
        (
            gw.weights.distance_band(layer, 9000, kernel, 20),
            {"bandwidth": 9000, "fixed": True, "min_neighbors": 20},
        ),
    ]
    for graph, options in cases:
        expected = oracle.compute_weights(layer, kernel=kernel, **options)
        kernel_model = gw.GWPCA(NAMES, kernel=kernel, **options).fit(layer)
        assert_allclose(to_dense_matrix(graph, layer.index), expected, atol=1e-9)
        assert_allclose(to_dense_matrix(kernel_model.to_graph(), layer.index), expected, atol=1e-9)
        assert_allclose(
            gw.GWPCA(NAMES, graph=graph).fit(layer).components_, kernel_model.components_, atol=1e-9
        )


def test_models_match_a_polygon_graph_to_rows_by_label(boston):
    graph = gw.weights.knn(boston, 90)
    shuffled = boston.sample(frac=1, random_state=0)
    assert_allclose(graph.sparse.toarray(), oracle.compute_weights(boston.centroid, 90), atol=1e-9)
    for model in (
        gw.GWR("home_value ~ rooms + crime"),
        gw.GWR("tax ~ rooms", family="poisson"),
        gw.GWSummary(["rooms", "crime"], quantiles=True),
        gw.GWPCA(layers.BOSTON_VARIABLES, robust=True),
    ):
        model.set_params(bandwidth=90).fit(boston)
        expected = model.to_geodataframe().select_dtypes("number")
        actual = model.set_params(bandwidth=None, graph=graph).fit(shuffled).to_geodataframe()
        assert_allclose(actual.sort_index()[expected.columns], expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("as_w", [False, True])
def test_a_binary_graph_equals_a_boxcar_kernel(as_w):
    layer = make_shuffled_layer("uniform")
    graph = Graph.build_knn(layer, 19)
    model = gw.GWPCA(NAMES, graph=graph.to_W() if as_w else graph).fit(layer)
    expected = gw.GWPCA(NAMES, bandwidth=20, kernel="boxcar").fit(layer)
    assert_allclose(model.scores_, expected.scores_, atol=1e-10)


def test_inference_is_invariant_to_row_standardization():
    layer = layers.make_layer(rows=120)
    graph = gw.weights.knn(layer, 50)
    expected = gw.GWR("y ~ x0", graph=graph).fit(layer)
    actual = gw.GWR("y ~ x0", graph=graph.transform("r")).fit(layer)
    assert_allclose(actual.std_errors_, expected.std_errors_)
    assert actual.aicc_ == pytest.approx(expected.aicc_)


def test_a_row_without_geometry_is_an_isolate():
    layer = layers.make_layer(rows=60)
    layer.loc[5, "geometry"] = None
    graph = gw.weights.knn(layer, 20)
    assert list(graph.isolates) == [5]
    with pytest.warns(gw.MissingDataWarning):
        assert gw.GWPCA(NAMES, graph=graph).fit(layer).scores_.pc1.isna().sum() == 1


def test_invalid_graphs_raise_specific_errors():
    layer = layers.make_layer(rows=60)
    graph = Graph.build_knn(layer, 10)
    cases = [
        (graph.transform("r"), layer, r"assign_self_weight\(1\)"),
        (Graph(-graph.adjacency), layer, "negative"),
        (Graph(graph.adjacency * np.inf), layer, "infinite"),
        (graph, layer.set_axis([0] * 60), "duplicates"),
        (graph, layer.set_axis(range(1, 61)), "lacks the rows labelled '60'"),
        (graph, layer.iloc[1:], "subgraph"),
    ]
    for invalid_graph, data, message in cases:
        with pytest.raises(ValueError, match=message):
            gw.GWPCA(NAMES, graph=invalid_graph).fit(data)
    with pytest.raises(ValueError, match="not both"):
        gw.GWPCA(NAMES, graph=graph, bandwidth=20).fit(layer)
    with pytest.raises(ValueError, match="bandwidth="):
        gw.GWPCA(NAMES, graph=graph).fit(layer).transform(layer)


def test_an_oversized_graph_raises_memory_error():
    layer = layers.make_layer(rows=200_000, variables=1)
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB"):
        gw.GWSummary("x0", bandwidth=np.inf).fit(layer).to_graph()
    with pytest.raises(MemoryError, match="links"):
        gw.weights.knn(layer, 150_000)
