"""``GWPCA.plot.neighborhood``."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import from_origin
from scipy.spatial.distance import cdist

import geoweighted as gw

from ..models.pca.helpers import compute_local_correlations
from ..support import layers, oracle

NAMES = layers.make_variable_names(4)
LAYER = layers.make_spatiotemporal_layer(rows=150, dates=3).assign(people=np.resize([1, 3], 150))
POINTS = LAYER.get_coordinates().to_numpy()
ROW = 17


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def read_matrix(ax):
    return ax.collections[0].get_array().filled(np.nan)


def assert_panels_match_the_fit(model, row):
    """Require that the drawn correlations decompose into the fit's loadings and percents."""
    axes = model.plot.neighborhood(row)
    axes[0].figure.canvas.draw()
    eigenvalues, eigenvectors = np.linalg.eigh(read_matrix(axes[1]))
    expected_loadings = model.components_.loc[row].to_numpy().reshape(2, -1).T
    assert_allclose(read_matrix(axes[4]), expected_loadings)
    assert_allclose(np.abs(eigenvectors[:, :-3:-1]), np.abs(expected_loadings), atol=1e-6)
    expected_percent = 100 * eigenvalues[::-1] / eigenvalues.sum()
    assert_allclose(axes[3].lines[0].get_ydata(), expected_percent, atol=1e-6)
    return axes


def test_the_panels_equal_a_weighted_pca():
    layer = layers.make_layer(rows=150).assign(people=LAYER.people)
    layer = layer.set_geometry(layer.buffer(900, cap_style="square"))
    axes = gw.GWPCA(NAMES, bandwidth=50).fit(layer, sample_weight="people").plot.neighborhood(ROW)
    people = layer.people.to_numpy()
    weights = oracle.compute_weights(layer.centroid, 50)[ROW] * people
    expected, _ = compute_local_correlations(layer[NAMES].to_numpy(), [weights, people])
    assert_allclose([read_matrix(axes[1]), read_matrix(axes[2])], expected, atol=1e-9)
    red, _, blue, _ = axes[0].collections[0].get_facecolors().T
    assert_array_equal(blue > red, weights > 0)
    assert red.argmin() == weights.argmax()
    assert_allclose(axes[0].collections[-1].get_offsets()[0], layer.centroid[ROW].coords[0])


@pytest.mark.parametrize(
    "options",
    [
        {"graph": gw.weights.knn(LAYER, 50)},
        {"bandwidth": 60, "distances": cdist(POINTS, POINTS, "cityblock")},
        {"bandwidth": 60, "time": "t", "time_scale": 5000},
        {"bandwidth": 80, "robust": True},
        {"bandwidth": 30, "kernel": "gaussian"},
        {"bandwidth": np.inf},
    ],
    ids=["graph", "distances", "time", "robust", "gaussian", "global"],
)
def test_the_panels_match_the_fit_under_every_weighting(options):
    model = gw.GWPCA(NAMES, standardize="local", **options).fit(LAYER)
    axes = assert_panels_match_the_fit(model, ROW)
    assert ("global" in axes[0].figure.get_supxlabel()) == (options.get("bandwidth") == np.inf)


def test_a_small_window_of_a_raster_is_zoomed(tmp_path):
    bands = np.random.default_rng(0).normal(size=(4, 60, 60))
    raster = tmp_path / "bands.tif"
    profile = {"crs": "EPSG:32630", "transform": from_origin(0, 60, 1, 1), "dtype": "float64"}
    with rasterio.open(raster, "w", "GTiff", 60, 60, 4, **profile) as dataset:
        dataset.write(bands)
    model = gw.GWPCA(standardize="local", bandwidth=30).fit(raster)
    west, east = assert_panels_match_the_fit(model, 30 * 60 + 20)[0].get_xlim()
    assert 10 < west < 17 < 23 < east < 30


def test_many_variables_are_limited_or_selected():
    rng = np.random.default_rng(0)
    model = gw.GWPCA(bandwidth=60).fit(rng.normal(size=(100, 30)), geometry=rng.random((100, 2)))
    axes = model.plot.neighborhood(0)
    assert read_matrix(axes[1]).shape == (20, 20)
    assert "20 of 30 variables" in axes[1].get_title()
    names = list(model.components_["pc1"].columns[[7, 2]])
    actual = read_matrix(model.plot.neighborhood(0, variables=names)[4])[:, 0]
    assert_allclose(actual, model.components_["pc1"].loc[0, names])


def test_an_unknown_row_is_rejected():
    with pytest.raises(ValueError, match="999 must be the index label"):
        gw.GWPCA(NAMES, bandwidth=50).fit(LAYER).plot.neighborhood(999)
