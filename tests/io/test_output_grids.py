"""The grids on which a vector layer's results are written."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from numpy.testing import assert_allclose

import geoweighted as gw

from ..support import layers


def test_raster_bands_equal_the_results_on_the_grid(boston, tmp_path):
    model = gw.GWPCA(layers.BOSTON_VARIABLES, bandwidth=100).fit(boston)
    cells = gw.grid(boston, 2000)
    assert cells.centroid.within(boston.union_all()).all()
    assert cells.area.sum() == pytest.approx(boston.area.sum(), rel=0.03)
    model.to_raster(tmp_path / "out.tif", 2000)
    expected = model.to_geodataframe(at=cells)
    with rasterio.open(tmp_path / "out.tif") as raster:
        actual = pd.DataFrame(
            raster.sample(cells.centroid.get_coordinates().to_numpy()), columns=raster.descriptions
        )
        assert np.isfinite(raster.read(1)).sum() == len(cells)
        assert raster.crs.to_epsg() == 26986
        category_tags = raster.tags(raster.descriptions.index("pc1_lead") + 1)
    assert_allclose(actual.pc1_load_crime, expected.pc1_load_crime, atol=1e-9)
    assert [category_tags[f"value_{code:.0f}"] for code in actual.pc1_lead] == list(
        expected.pc1_lead
    )
    with pytest.raises(MemoryError, match="larger than"):
        model.to_raster(tmp_path / "huge.tif", 0.01)


def test_a_grid_keeps_only_cells_near_the_points():
    layer = layers.make_layer()
    ring = layer[layer.distance(shapely.Point(5.5e5, 5.5e5)) > 35_000]
    cells = gw.grid(ring, 2000)
    wide_cells = gw.grid(ring, 2000, max_distance=50_000)
    assert ring.intersects(cells.union_all()).all()
    assert not cells.intersects(shapely.Point(5.5e5, 5.5e5)).any()
    assert wide_cells.intersects(shapely.Point(5.5e5, 5.5e5)).any()
    assert len(gw.grid(ring, 2000, mask=shapely.box(5e5, 5e5, 5.1e5, 5.2e5))) == 50
    assert len(gw.grid(layers.make_layer("antimeridian"), 10_000)) < 500


def test_a_global_grid_respects_longitude_bounds_and_mask():
    points = gpd.GeoSeries.from_xy(
        *np.random.default_rng(0).uniform([-180, -85], [180, 85], (150, 2)).T, crs=4326
    )
    west, _, east, _ = gw.grid(points, 5e5).total_bounds
    assert -180 <= west < east < 183
    box = shapely.box(-130, -50, 150, 60)
    assert gw.grid(points, 5e5, mask=box).intersects(box).all()
