"""Raster input and output, compared with the same cells as points."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import shapely
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine
from sklearn.base import clone

import geoweighted as gw

from ..cli.test_cli import get_cli_error, run_cli
from ..support import layers

NAMES = ["x0", "x1", "y"]
SHAPE = (15, 20)
BANDS = (100 * layers.make_layer("gridded", 300)[NAMES].to_numpy().T).round().reshape(3, *SHAPE)
NORTH_UP_TRANSFORM = Affine(30, 0, 600_000, 0, -30, 4e6)
GRIDS = {
    "square": (NORTH_UP_TRANSFORM, 32617),
    "oblong": (Affine(30, 0, 600_000, 0, -10, 4e6), 32617),
    "rotated": (NORTH_UP_TRANSFORM @ Affine.rotation(25), 32617),
    "south up": (Affine(30, 0, 600_000, 0, 30, 4e6), 32617),
    "degrees": (Affine(0.01, 0, 10, 0, -0.01, 60), 4326),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_geotiff(
    path="in.tif",
    bands=BANDS,
    transform=NORTH_UP_TRANSFORM,
    crs=32617,
    names=NAMES,
    mask=None,
    scaling=None,
    **profile,
):
    sizes = dict(zip(["count", "height", "width"], bands.shape, strict=True))
    with rasterio.open(
        path, "w", crs=crs, transform=transform, dtype=bands.dtype, **sizes, **profile
    ) as raster:
        raster.write(bands)
        raster.descriptions = names or [None] * len(bands)
        if mask is not None:
            raster.write_mask(mask)
        if scaling:
            raster.scales, raster.offsets = scaling
    return path


def make_point_layer(bands=BANDS, transform=NORTH_UP_TRANSFORM, crs=32617, names=NAMES):
    rows, columns = np.indices(bands.shape[1:]).reshape(2, -1)
    points = gpd.points_from_xy(*rasterio.transform.xy(transform, rows, columns))
    return gpd.GeoDataFrame(
        bands.reshape(len(bands), -1).T, columns=names, geometry=points, crs=crs
    )


def read_bands(path):
    with rasterio.open(path) as raster:
        return pd.DataFrame(raster.read().reshape(raster.count, -1).T, columns=raster.descriptions)


@pytest.mark.parametrize("grid_name", GRIDS)
def test_cells_are_rows_and_results_keep_the_input_grid(grid_name):
    transform, crs = GRIDS[grid_name]
    points = make_point_layer(BANDS, transform, crs)
    path = write_geotiff("in.tif", BANDS, transform, crs)
    model = gw.GWPCA(bandwidth=40)
    array = rioxarray.open_rasterio(path)
    expected = clone(model).fit(points).to_geodataframe()
    for raster_input in (
        array,
        array.transpose("x", "band", "y"),
        rioxarray.open_rasterio(path, band_as_variable=True).rename(
            band_1="x0", band_2="x1", band_3="y_"
        ),
        path,
    ):
        assert_allclose(model.fit(raster_input).scores_.pc1, expected.pc1_score, atol=1e-6)
    model.to_raster("out.tif")
    with rasterio.open("out.tif") as raster:
        assert (raster.transform, raster.shape, raster.crs.to_epsg()) == (transform, SHAPE, crs)
    assert_allclose(read_bands("out.tif").pc1_score, expected.pc1_score, atol=1e-6)
    dataset = model.to_xarray()
    assert dataset.rio.crs.to_epsg() == crs
    assert_allclose(dataset.pc1_load_x0.values.ravel(), expected.pc1_load_x0, atol=1e-6)
    refitted = gw.GWSummary("pc1_pct", bandwidth=9).fit(dataset).to_geodataframe()
    assert shapely.contains(refitted.geometry.array, points.geometry.array).all()
    assert_allclose(model.transform(path), model.scores_, atol=1e-6)


def test_a_subset_keeps_its_band_names_and_coordinates():
    array = rioxarray.open_rasterio(write_geotiff())[1:, 2::2, 3:]
    table = gw.GWSummary(bandwidth=20).fit(array).to_geodataframe()
    assert_array_equal(table.y, BANDS[2, 2::2, 3:].ravel())
    assert table.centroid[0].coords[0] == pytest.approx(NORTH_UP_TRANSFORM @ (3.5, 2.5))


@pytest.mark.filterwarnings("ignore::geoweighted.MissingDataWarning")
@pytest.mark.filterwarnings("ignore:.* differ across bands")
@pytest.mark.parametrize("nodata_method", ["nodata", "mask", "nan"])
def test_nodata_scale_and_offset_are_applied(nodata_method):
    is_valid = BANDS[0] < 150
    scaling = ([0.1, 2, 1], [5, 0, -3])
    stored = np.where(
        is_valid | (nodata_method == "mask"), BANDS, np.nan if nodata_method == "nan" else -32768
    )
    stored = stored.astype("float32" if nodata_method == "nan" else "int16")
    write_geotiff(
        bands=stored,
        scaling=scaling,
        **{"nodata": {"nodata": -32768}, "mask": {"mask": is_valid}, "nan": {}}[nodata_method],
    )
    true_values = np.where(is_valid, (BANDS.T * scaling[0] + scaling[1]).T, np.nan)
    expected = gw.GWSummary(bandwidth=30).fit(make_point_layer(true_values)).means_
    assert_allclose(gw.GWSummary(bandwidth=30).fit("in.tif").means_, expected)
    array = rioxarray.open_rasterio("in.tif", mask_and_scale=True)
    assert_allclose(array, true_values, atol=1e-5)  # rioxarray decodes to float32
    expected = gw.GWSummary(bandwidth=30).fit(make_point_layer(array.values)).means_
    assert_allclose(gw.GWSummary(bandwidth=30).fit(array).means_, expected)


def test_bands_on_different_grids_are_named():
    near = write_geotiff("near.tif", BANDS[:1], names=None)
    far = write_geotiff(
        "far.tif", BANDS[1:2], NORTH_UP_TRANSFORM @ Affine.translation(0.3, 0), names=None
    )
    with pytest.raises(ValueError, match="'far' are not on the grid of 'near'"):
        gw.GWPCA().fit([near, far])
    arrays = {name: rioxarray.open_rasterio(f"{name}.tif").squeeze() for name in ("near", "far")}
    joined = (
        arrays["near"]
        .to_dataset(name="near")
        .merge(arrays["far"].rename("far"), join="outer", compat="override")
    )
    with pytest.raises(ValueError, match=r"'near', 'far'.*different grids"):
        gw.GWPCA().fit(joined)
    with pytest.raises(ValueError, match="needs a CRS"):
        gw.GWPCA().fit(arrays["near"].drop_vars("spatial_ref"))
    assert gw.GWSummary(bandwidth=9).fit(near).variables_ == ["band1"]


@pytest.mark.parametrize("estimator", [gw.GWR, gw.MGWR])
@pytest.mark.parametrize("crs", [32617, 4326])
def test_a_regression_predicts_onto_a_finer_raster(estimator, crs):
    model = estimator("y ~ x0 + x1", bandwidth=60).fit(write_geotiff())
    corner = gpd.GeoSeries.from_xy([600_000], [4e6], crs=32617).to_crs(crs)[0]
    step = 15 if crs == 32617 else 1e-4
    grid = (
        BANDS[:2].repeat(2, 1).repeat(2, 2),
        Affine(step, 0, corner.x, 0, -step, corner.y),
        crs,
        NAMES[:2],
    )
    expected = model.predict(make_point_layer(*grid))
    assert_allclose(model.predict(write_geotiff("fine.tif", *grid)), expected)
    model.to_raster("out.tif", like="fine.tif")
    assert_allclose(read_bands("out.tif").fitted, expected)
    model.save("m.parquet")
    run_cli("predict m.parquet fine.tif -o new.tif")
    assert_allclose(read_bands("new.tif").predicted, expected)


def test_a_vector_fit_is_evaluated_on_a_template_grid():
    points = make_point_layer().sample(100, random_state=0)
    points.to_file("in.gpkg")
    model = gw.GWSummary("x0", bandwidth=20).fit(points)
    template = write_geotiff(names=None)
    run_cli("summary in.gpkg --vars x0 --bandwidth 20 --like in.tif -o out.tif")
    assert_allclose(
        read_bands("out.tif").mean_x0, model.to_geodataframe(make_point_layer()).mean_x0
    )
    near = model.to_xarray(like=template, max_distance=1).mean_x0.values.ravel()
    assert_array_equal(np.flatnonzero(np.isfinite(near)), np.sort(points.index))
    with pytest.raises(ValueError, match="cell_size or like"):
        model.to_raster("other.tif")


def test_a_raster_workflow_builds_no_cell_geometries(monkeypatch):
    monkeypatch.setattr(
        shapely,
        "polygons",
        lambda *a, original=shapely.polygons, **k: (
            original(*a, **k) if np.ndim(a[0]) < 3 else pytest.fail("cells")
        ),
    )
    monkeypatch.setattr(shapely, "points", lambda *_, **__: pytest.fail("points"))
    run_cli(
        f"pca {write_geotiff()} -o pca.tif --map pca.png --outliers --regions 3 "
        "--report pca.html --save m"
    )
    model = gw.load("m")
    assert_allclose(read_bands("pca.tif").pc2_score, model.scores_.pc2)
    assert read_bands("pca.tif").region.max() == 3
    ax = model.plot.map("pc1_pct")
    assert not ax.collections
    green = ax.images[0].get_array()[..., 1].astype(int)
    assert (
        np.diff(green.ravel()[model.explained_variance_ratio_.pc1.argsort()]) >= 0
    ).all()  # as in viridis


def test_a_truncated_raster_and_a_missing_band_are_reported(tmp_path):
    content = (tmp_path / write_geotiff()).read_bytes()
    (tmp_path / "cut.tif").write_bytes(content[:200])
    assert "Cannot read" in get_cli_error("pca cut.tif")
    assert "no column 'nir'" in get_cli_error("pca in.tif --vars nir,x0")
