"""Windows in time and on given distances check their coefficients against longer kernel tails."""

import geopandas as gpd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import geoweighted as gw
from geoweighted.engine.neighborhoods.precomputed import PrecomputedWindows
from geoweighted.engine.neighborhoods.spatiotemporal import SpatiotemporalWindows

ROW_COUNT = 400
NEIGHBOR_COUNT = 20
TIME_SCALE = 1e-3


@pytest.mark.parametrize("windows_class", [SpatiotemporalWindows, PrecomputedWindows])
def test_a_refit_with_longer_tails_confirms_suspect_coefficients(windows_class, monkeypatch):
    """Far rows of a polynomial trend fail the error bound, although their weight is negligible."""
    rng = np.random.default_rng(0)
    eastings = rng.random(ROW_COUNT)
    x = eastings**4
    table = {"x": x, "y": rng.normal(size=ROW_COUNT), "t": rng.integers(2, size=ROW_COUNT)}
    layer = gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(eastings, np.zeros(ROW_COUNT)))
    points = np.column_stack([eastings, TIME_SCALE * layer.t])
    distances = cdist(points, points)
    if windows_class is PrecomputedWindows:
        options = {"distances": distances}
    else:
        options = {"time": "t", "time_scale": TIME_SCALE}
    model = gw.GWR("y ~ x + I(x**2)", bandwidth=NEIGHBOR_COUNT, kernel="gaussian", **options)
    coefficients = model.fit(layer).coef_

    monkeypatch.setattr(windows_class, "extend_tails", lambda windows: windows)
    with pytest.warns(gw.UnidentifiedWarning):
        suspect_rows = np.flatnonzero(model.fit(layer).coef_.isna().any(axis=1))
    assert len(suspect_rows)
    assert coefficients.notna().all(axis=None)
    for row in suspect_rows[:5]:
        radius = np.sort(distances[row])[NEIGHBOR_COUNT - 1]
        sqrt_weights = np.exp(-((distances[row] / radius) ** 2) / 4)
        expected = np.polyfit(x, layer.y, 2, w=sqrt_weights)[::-1]
        assert_allclose(coefficients.iloc[row], expected, rtol=1e-3)
