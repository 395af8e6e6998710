"""The layers and seeds of GWPCA's calibration. No method was tuned on these seeds."""

import geopandas as gpd
import numpy as np
import pandas as pd

import geoweighted as gw

from ..support.fields import COMPONENT_VARIANCES, VARIABLE_NAMES, PCACase, simulate_noise
from ..support.layers import BOSTON_VARIABLES, build_point_layer
from .timing import ROOT

SEEDS = range(270_000, 270_200)
ALPHA = 0.05
NULL_LAYER_COUNT = 19  # the fewest that can reject at ALPHA
STATIONARY_CASES = [
    PCACase(),
    PCACase(tails="t"),
    PCACase(tails="skewed"),
    PCACase(scale_ratio=4),
    PCACase(trend=3),
    PCACase(autocorrelated_fraction=0.6),
    PCACase(autocorrelated_fraction=0.6, correlation_range=0.3),
    PCACase(autocorrelated_fraction=0.95),
    PCACase(autocorrelated_fraction=0.95, correlation_range=0.3),
    PCACase(layout="clustered", autocorrelated_fraction=0.6),
    PCACase(layout="raster", autocorrelated_fraction=0.9, tails="t"),
    PCACase(layout="sites", autocorrelated_fraction=0.3),
    PCACase(rows=200, autocorrelated_fraction=0.6),
]
ROTATING_CASES = [
    PCACase(rotation_degrees=45),
    PCACase(rotation_degrees=45, tails="t"),
    PCACase(rotation_degrees=45, trend=3),
    PCACase(rotation_degrees=45, layout="clustered"),
    PCACase(rotation_degrees=45, layout="sites"),
    PCACase(rotation_degrees=45, rows=200),
    PCACase(rotation_degrees=45, autocorrelated_fraction=0.6),
    PCACase(rotation_degrees=45, autocorrelated_fraction=0.6, correlation_range=0.3),
    PCACase(rotation_degrees=45, autocorrelated_fraction=0.9),
]
LARGE_CASE = PCACase(rows=20_000, autocorrelated_fraction=0.6)


def fit_gwpca(layer, **options):
    return gw.GWPCA(VARIABLE_NAMES, n_components=1, n_jobs=1, **options).fit(layer)


def load_real_layers():
    """Return each available layer and its variables, by name."""
    layers = {"Boston": (gw.datasets.load("boston"), BOSTON_VARIABLES)}
    dublin_path = ROOT.parent / "shared/data/dublin.gpkg"
    if dublin_path.exists():
        layer = gpd.read_file(dublin_path)
        layers["Dublin"] = (layer, list(layer.loc[:, "DiffAdd":"Age45_64"]))
    return layers


def simulate_censuses(rotation_degrees, seed):
    """Simulate 200 places at three dates, with half of the autocorrelated variance persistent.

    Return the layer and its true first component, which rotates between dates.
    """
    rng = np.random.default_rng(seed)
    points = rng.random((200, 2))
    site_ids = np.arange(200)
    angles = np.radians(45 + rotation_degrees * np.array([-1, 0, 1]))
    persistent_noise = simulate_noise(points, site_ids, 5, 0.6, 0.1, rng)
    layers = []
    for date, angle in enumerate(angles):
        noise = persistent_noise + simulate_noise(points, site_ids, 5, 0.6, 0.1, rng)
        factors = noise * np.sqrt(COMPONENT_VARIANCES / 2)[:, None]
        rotated = (factors[0] + 1j * factors[1]) * np.exp(1j * angle)
        values = np.column_stack([rotated.real, rotated.imag, factors[2:].T])
        table = pd.DataFrame(values, columns=VARIABLE_NAMES)
        layers.append(build_point_layer(points, table).assign(t=date))
    true_loadings = np.column_stack([np.cos(angles), np.sin(angles), np.zeros((3, 3))])
    return pd.concat(layers, ignore_index=True), true_loadings.repeat(200, axis=0)
