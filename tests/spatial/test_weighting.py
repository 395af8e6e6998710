"""`KernelWeighting` and `GraphWeighting`."""

import re

import numpy as np
from scipy.sparse import eye_array

from geoweighted.engine.index.spatial_index import SpatialIndex
from geoweighted.spatial.weighting import GraphWeighting, KernelWeighting

ROW_COUNT = 8


def build_spatial_index():
    points = np.random.default_rng(0).random((2, ROW_COUNT))
    return SpatialIndex.build(points, points[:0], 0.0, None)[0]


def test_the_suggested_min_neighbors_does_not_exceed_the_row_count():
    spatial_index = build_spatial_index()
    weighting = KernelWeighting(spatial_index, "bisquare", True, 0, "m")
    hint = weighting.format_bandwidth_hint(spatial_index.query_points, min_row_count=5)
    assert re.findall(r"min_neighbors=(\d+)", hint) == [str(ROW_COUNT)]


def test_graph_weightings_hash_by_identity():
    arguments = (build_spatial_index(), eye_array(ROW_COUNT, format="csr"))
    assert len({GraphWeighting(*arguments), GraphWeighting(*arguments)}) == 2
