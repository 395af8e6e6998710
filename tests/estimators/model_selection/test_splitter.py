"""SpatialKFold, alone and in scikit-learn's model selection."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import euclidean_distances, haversine_distances
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score

import geoweighted as gw

from ...support import layers

LAYER = layers.make_layer(rows=150)


def label_folds(splitter, layer):
    labels = np.full(len(layer), -1)
    for index, (_, test) in enumerate(splitter.split(layer)):
        assert (labels[test] == -1).all()
        labels[test] = index
    return labels


def compute_distances(layer):
    points = layer.get_coordinates().to_numpy()
    if layer.crs.is_geographic:
        return 6_371_000 * haversine_distances(np.radians(points[:, ::-1]))
    return euclidean_distances(points - points.mean(axis=0))


@pytest.mark.parametrize("kind", layers.POINT_PATTERNS)
@pytest.mark.parametrize("block_size", [None, 2e4])
def test_folds_partition_whole_sites_in_any_row_order(kind, block_size):
    layer = layers.make_layer(kind, 150)
    splitter = gw.SpatialKFold(3, block_size, random_state=0)
    labels = label_folds(splitter, layer)
    assert set(labels) == {0, 1, 2}
    assert (layer.assign(fold=labels).groupby(layer.geometry.to_wkb()).fold.nunique() == 1).all()
    shuffled = layer.sample(frac=1, random_state=0)
    assert_array_equal(label_folds(splitter, shuffled), labels[shuffled.index])


@pytest.mark.parametrize("kind", ["uniform", "lonlat", "antimeridian", "polar"])
def test_blocks_and_buffers_are_measured_on_the_ground(kind):
    layer = layers.make_layer(kind, 150)
    distances = compute_distances(layer)
    splitter = gw.SpatialKFold(4, block_size=4e4, buffer=9000, random_state=1)
    blocks = splitter.assign_blocks(layer)
    assert 3e4 < distances[blocks[:, None] == blocks].max() < 4e4 * 1.8
    for training, test in splitter.split(layer):
        assert not set(blocks[training]) & set(blocks[test])
        assert_array_equal(training, np.flatnonzero(distances[test].min(axis=0) > 9000))


def test_default_blocks_are_compact_and_equal_and_the_seed_shuffles_them():
    blocks = gw.SpatialKFold().assign_blocks(LAYER)
    assert list(np.bincount(blocks)) == [6] * 25
    distances = compute_distances(LAYER)
    assert distances[blocks[:, None] == blocks].mean() < distances.mean() / 4
    first, second = (label_folds(gw.SpatialKFold(random_state=seed), LAYER) for seed in (0, 1))
    assert list(np.bincount(first)) == [30] * 5
    assert (first != second).any()


def test_a_row_without_a_geometry_is_tested_once_and_never_trained_on():
    layer = LAYER.set_geometry(LAYER.geometry.mask(LAYER.index == 7))
    splitter = gw.SpatialKFold(3, buffer=100, random_state=0)
    assert label_folds(splitter, layer).min() == 0
    assert all(7 not in training for training, _ in splitter.split(layer))


@pytest.mark.parametrize(
    "model",
    [
        gw.GWR("y ~ x0", bandwidth=60),
        gw.GWPCA(["x0", "x1"], n_components=1, bandwidth=60),
        gw.GWSummary("x0", bandwidth=60),
        gw.GWDA(["x0", "x1"], "yes", bandwidth=60),
    ],
)
def test_cross_val_score_takes_it(model):
    splitter = gw.SpatialKFold(3, random_state=0)
    expected = [
        clone(model).fit(LAYER.iloc[training]).score(LAYER.iloc[test])
        for training, test in splitter.split(LAYER)
    ]
    assert_allclose(cross_val_score(model, LAYER, cv=splitter, error_score="raise"), expected)


def test_a_grid_search_takes_it():
    search = GridSearchCV(
        gw.GWR("y ~ x0"), {"bandwidth": [5, 80]}, cv=gw.SpatialKFold(3, None, 0, 0)
    )
    assert search.fit(LAYER, LAYER.y).best_params_ == {"bandwidth": 80}


def test_other_estimators_pass_the_locations_as_groups():
    splitter = gw.SpatialKFold(3, random_state=0)
    arguments = (LinearRegression(), LAYER[["x0"]].to_numpy(), LAYER.y)
    expected = cross_val_predict(*arguments, cv=list(splitter.split(LAYER)))
    for groups in (LAYER.geometry, LAYER.get_coordinates().to_numpy()):
        assert_allclose(cross_val_predict(*arguments, groups=groups, cv=splitter), expected)
    with sklearn.config_context(enable_metadata_routing=True):
        actual = cross_val_predict(*arguments, params={"groups": LAYER.geometry}, cv=splitter)
    assert_allclose(actual, expected)
    with pytest.raises(ValueError, match="geometries as groups"):
        cross_val_predict(*arguments, cv=splitter)
    with pytest.raises(ValueError, match="GroupKFold"):
        splitter.split(LAYER, groups=LAYER.yes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_splits": 1}, "n_splits=1 must be an integer, 2 or more"),
        ({"n_splits": 151}, "more than the 150 sites"),
        ({"block_size": 0}, "block_size=0 must be a number above 0"),
        ({"block_size": 1e6}, "gives 1 block, too few"),
        ({"buffer": -1}, "buffer=-1 must be"),
        ({"buffer": 1e6}, "without training rows"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gw.SpatialKFold(**options).split(LAYER)
