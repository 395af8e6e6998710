"""Spatial weights files of GeoDa and libpysal."""

from pathlib import Path

import geopandas as gpd
import pytest
import shapely
from libpysal.graph import Graph
from numpy.testing import assert_allclose

from geoweighted.io.graph_files import read_graph_file

from ..cli.test_cli import (
    LAYER,
    working_directory,  # noqa: F401
)


def test_geoda_kwt_keeps_weights_and_gwt_becomes_binary(example):
    layer = gpd.read_file(example("baltim/baltim.shp"))
    kernel = read_graph_file(example("baltim/baltim.tri.k12.kwt"), layer, None).adjacency
    assert (kernel[0, 0], kernel[0, 15]) == (1, 0.361123)
    layer = gpd.read_file(example("juvenile/juvenile.shp"))
    band = read_graph_file(example("juvenile/juvenile.gwt"), layer, None).adjacency
    assert set(band) == {1}
    assert list(band[0].index) == [1]


def test_a_gwt_holds_weights_or_distances_or_is_refused():
    edges = Graph.build_knn(LAYER, 9).adjacency.reset_index()
    points = LAYER.geometry.to_numpy()
    distances = shapely.distance(points[edges.focal], points[edges.neighbor])

    def write_and_read_gwt(values, rows=slice(None)):
        lines = edges.assign(weight=values)[rows].to_csv(sep=" ", header=False, index=False)
        Path("w.gwt").write_text('0 90 "my layer" TRACT\n' + lines)
        return read_graph_file(Path("w.gwt"), LAYER, None)

    assert (
        list(write_and_read_gwt(111 * distances, edges.focal != 5).cardinalities)
        == [9] * 5 + [0] + [9] * 84
    )
    with pytest.raises(ValueError, match=r"neither.*\.gal"):
        write_and_read_gwt(1 / distances)
    weighted = Graph.from_arrays(edges.focal, edges.neighbor, distances).assign_self_weight(2)
    weighted.to_gwt("w.gwt")
    actual = read_graph_file(Path("w.gwt"), LAYER, None)
    assert_allclose(actual.sparse.toarray(), weighted.sparse.toarray(), atol=1e-7)
    edges.loc[0, "neighbor"] = 90
    with pytest.raises(ValueError, match="graph_id"):
        write_and_read_gwt(distances)
