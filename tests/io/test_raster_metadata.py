"""Stale xarray attributes, dimension names, and the coordinates of CF NetCDF files."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import rioxarray
import shapely
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import geoweighted as gw
from geoweighted.io.raster_input import read_raster

from ..cli.test_cli import run_cli
from .test_rasters import (
    BANDS,
    NAMES,
    NORTH_UP_TRANSFORM,
    SHAPE,
    make_point_layer,
    read_bands,
    write_geotiff,
)

COUNTS = (np.abs(BANDS) % 7 + 1).astype("int16")
SCALING = ([1e-4] * 3, [0] * 3)
pytestmark = pytest.mark.filterwarnings("ignore:.* differ across bands")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_bands_equal(raster, expected):
    table, _ = read_raster(raster)
    assert list(table) == list(expected)
    for name, values in expected.items():
        assert_allclose(table[name], np.ravel(values), rtol=1e-6)


@pytest.mark.parametrize("numbers", [[3, 2, 1], [2, 3, 1], [3, 1], [2], 2])
def test_selected_bands_keep_their_own_names_and_scales(numbers):
    scales = [0.5, 2, 10]
    array = rioxarray.open_rasterio(
        write_geotiff(bands=COUNTS, scaling=(scales, [0] * 3)), mask_and_scale=True
    )
    expected = {NAMES[index]: COUNTS[index] * scales[index] for index in np.ravel(numbers) - 1}
    assert_bands_equal(array.sel(band=numbers), expected)


def test_band_numbers_replace_descriptions_that_cannot_be_matched():
    array = rioxarray.open_rasterio(write_geotiff())
    relabelled = array.sel(band=[3, 2, 1]).assign_attrs(long_name=tuple(NAMES[::-1]))
    assert_bands_equal(relabelled, {"band3": BANDS[2], "band2": BANDS[1], "band1": BANDS[0]})
    assert_bands_equal(array.sum("band"), {"band1": BANDS.sum(axis=0)})
    dates = xr.concat([array.sel(band=2)] * 3, "time")
    assert_bands_equal(dates, dict.fromkeys(["band1", "band2", "band3"], BANDS[1]))


def test_names_that_the_user_assigned_are_used():
    array = rioxarray.open_rasterio(write_geotiff())
    subset = array.sel(band=[2, 3]).assign_attrs(long_name=("red", "nir"))
    assert_bands_equal(subset, {"red": BANDS[1], "nir": BANDS[2]})
    labelled = array.assign_coords(band=["green", "red", "nir"])
    assert_bands_equal(labelled.sel(band="nir"), {"nir": BANDS[2]})
    assert_bands_equal(labelled.sel(band=["nir", "red"]), {"nir": BANDS[2], "red": BANDS[1]})


@pytest.mark.parametrize("masked", [False, True])
def test_computed_values_ignore_inherited_scale_and_nodata(masked):
    array = rioxarray.open_rasterio(
        write_geotiff(bands=COUNTS, scaling=SCALING, nodata=0), masked=masked
    )
    red = array.sel(band=1)
    nir = array.sel(band=2)
    ndvi = (nir - red) / (nir + red)
    assert ndvi.attrs["scale_factor"] == 1e-4
    assert (ndvi == 0).any()
    for computed in (ndvi, nir - red, (ndvi > 0).astype("int16"), red.copy(data=ndvi.values)):
        assert_bands_equal(computed.rename("index"), {"index": computed.values})


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("scaling", [SCALING, ([1, 2, 3], [0] * 3), ([1] * 3, [5] * 3)])
def test_packed_values_are_refused(scaling, masked):
    array = rioxarray.open_rasterio(write_geotiff(bands=COUNTS, scaling=scaling), masked=masked)
    for raster in (array, array[::-1, 2:], array.to_dataset("band"), {"a": array[1]}):
        with pytest.raises(ValueError, match=r"still packed.*mask_and_scale=True"):
            read_raster(raster)


@pytest.mark.parametrize("nodata", [0, 255, -9999])
def test_unmasked_nodata_is_refused(nodata):
    stored = np.where(COUNTS == 3, nodata, COUNTS).astype("int16")
    array = rioxarray.open_rasterio(write_geotiff(bands=stored, nodata=nodata))
    converted = [array.astype(float)] if nodata else []
    for raster in (array, array.to_dataset("band"), *converted):
        with pytest.raises(ValueError, match=rf"not masked.*_FillValue={nodata}"):
            read_raster(raster)
    expected = dict(zip(NAMES, np.where(COUNTS == 3, np.nan, COUNTS), strict=True))
    assert_bands_equal(array.where(array != nodata), expected)
    assert_bands_equal(rioxarray.open_rasterio("in.tif", masked=True), expected)
    assert read_raster({"template": array}, requested_bands=[])[1].shape == SHAPE


def test_a_nodata_value_that_no_cell_has_is_accepted():
    array = rioxarray.open_rasterio(write_geotiff(bands=COUNTS, nodata=0))
    assert_bands_equal(array, dict(zip(NAMES, COUNTS, strict=True)))


def create_array(x, y, x_attributes=None, y_attributes=None):
    source = rioxarray.open_rasterio(write_geotiff())
    coordinates = {x: (x, source.x.values, x_attributes), y: (y, source.y.values, y_attributes)}
    return xr.DataArray(BANDS[0], coordinates, (y, x), "value").rio.write_crs(32617)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    "dimensions",
    [("easting", "northing"), ("X", "Y"), ("Lon", "Lat"), ("i", "j", {"axis": "X"}, {"axis": "Y"})],
)
def test_x_and_y_are_identified_in_either_order(dimensions, is_transposed):
    array = create_array(*dimensions)
    array = array.T if is_transposed else array
    for raster in (array, array.to_dataset()):
        table, grid = read_raster(raster)
        assert_allclose(grid.transform, NORTH_UP_TRANSFORM[:6])
        assert_array_equal(table.value, BANDS[0].ravel())


def test_unknown_dimensions_are_refused_until_declared():
    for raster in (create_array("i", "j").T, create_array("i", "j").T.to_dataset()):
        with pytest.raises(ValueError, match=r"are x and y.*rename"):
            read_raster(raster)
        assert_allclose(
            read_raster(raster.rio.set_spatial_dims("i", "j"))[1].transform, NORTH_UP_TRANSFORM[:6]
        )


def create_cf_dataset(west, names):
    """Return a dataset with 2-degree cells from 80 north, and the same cells as points."""
    latitudes = 79.0 - 2 * np.arange(SHAPE[0])
    longitudes = west + 1.0 + 2 * np.arange(SHAPE[1])
    variables = {
        name: (("time", "lat", "lon"), band[None]) for name, band in zip(names, BANDS, strict=False)
    }
    bounds = {
        "time_bnds": (("time", "nv"), [[0.0, 1.0]]),
        "lat_bnds": (("lat", "nv"), np.add.outer(latitudes, [1, -1]), {"units": "degrees_north"}),
        "lon_bnds": (("lon", "nv"), np.add.outer(longitudes, [-1, 1]), {"units": "degrees_east"}),
    }
    coordinates = {
        "time": ("time", [0.5], {"units": "days since 2000-01-01", "bounds": "time_bnds"}),
        "lat": ("lat", latitudes, {"units": "degrees_north", "bounds": "lat_bnds"}),
        "lon": ("lon", longitudes, {"units": "degrees_east", "bounds": "lon_bnds"}),
    }
    transform = rasterio.Affine(2, 0, west, 0, -2, 80)
    points = make_point_layer(BANDS[: len(names)], transform, 4326, names)
    return xr.Dataset(variables | bounds, coordinates), points


def fit_means(data):
    return gw.GWSummary(bandwidth=500_000, fixed=True).fit(data).means_


@pytest.mark.parametrize("west", [-20, 160, 300])
@pytest.mark.parametrize("names", [["band1"], ["x0", "x1"]])
def test_cf_degrees_without_a_grid_mapping_use_great_circle_distance(west, names):
    dataset, points = create_cf_dataset(west, names)
    dataset.to_netcdf("in.nc", engine="scipy")
    expected = fit_means(points)
    for raster in ("in.nc", dataset, xr.open_dataset("in.nc", engine="scipy")):
        means = fit_means(raster)
        assert list(means) == names
        assert_allclose(means, expected)
    assert_allclose(fit_means(dataset[names[0]]), expected[names[:1]])
    run_cli("summary in.nc --bandwidth 500000 --fixed -o out.tif")
    assert_allclose(read_bands("out.tif")[f"mean_{names[0]}"], expected[names[0]])


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("order", [("lat", "lon"), ("lon", "lat")])
def test_netcdf_cells_keep_their_coordinates_in_any_dimension_order(order, step):
    dataset, _ = create_cf_dataset(10, ["band1"])
    array = dataset.band1.squeeze(drop=True)
    array[::step, ::step].transpose(*order).to_netcdf("in.nc", engine="scipy")
    table, grid = read_raster("in.nc")
    longitudes, latitudes = map(xr.DataArray, grid.compute_centers())
    assert grid.crs.is_geographic
    assert_array_equal(table.band1, array.sel(lon=longitudes, lat=latitudes))


@pytest.mark.parametrize(("west", "seam"), [(340, 0), (160, -180)])
def test_longitudes_may_wrap_around(west, seam):
    dataset, points = create_cf_dataset(west, ["x0"])
    wrapped = dataset.lon.copy(data=(dataset.lon.values - seam) % 360 + seam)
    assert_allclose(fit_means(dataset.assign_coords(lon=wrapped)), fit_means(points))


def test_unevenly_spaced_degrees_are_refused():
    dataset = create_cf_dataset(10, ["x0"])[0].isel(lat=[0, 1, 2, 9])
    dataset.to_netcdf("in.nc", engine="scipy")
    for raster in ("in.nc", dataset):
        with pytest.raises(ValueError, match="not evenly spaced"):
            read_raster(raster)


def test_two_dimensional_degrees_need_projected_coordinates():
    rows, columns = np.indices(SHAPE)
    coordinates = {
        "lat": (("y", "x"), 50 + rows + 0.01 * columns**2, {"units": "degrees_north"}),
        "lon": (("y", "x"), columns + 0.01 * rows**2, {"units": "degrees_east"}),
    }
    xr.Dataset({"x0": (("y", "x"), BANDS[0])}, coordinates).to_netcdf("in.nc", engine="scipy")
    with pytest.raises(ValueError, match="not evenly spaced"):
        read_raster("in.nc")
    array = create_array("x", "y").rio.write_coordinate_system().assign_coords(coordinates)
    xr.Dataset({"x0": array, "x1": array.copy(data=BANDS[1])}).to_netcdf("xy.nc", engine="scipy")
    assert_bands_equal("xy.nc", {"x0": BANDS[0], "x1": BANDS[1]})
    assert read_raster("xy.nc")[1].crs.to_epsg() == 32617


def test_a_grid_mapping_that_is_a_data_variable_gives_the_crs():
    create_array("x", "y").to_netcdf("in.nc", engine="scipy")
    dataset = xr.open_dataset("in.nc", engine="scipy")
    assert "spatial_ref" in dataset.data_vars
    assert read_raster(dataset)[1].crs.to_epsg() == 32617


def test_overlapping_reads_leave_the_warning_filters_unchanged(monkeypatch):
    path = write_geotiff()
    first_started, second_started, first_finished = (threading.Event() for _ in range(3))
    original_open = rasterio.open

    def open_in_order(source):
        if first_started.is_set():
            second_started.set()
            assert first_finished.wait(60)
        else:
            first_started.set()
            assert second_started.wait(60)
        return original_open(source)

    read_raster(path)  # imports may add filters
    monkeypatch.setattr(rasterio, "open", open_in_order)
    expected = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(read_raster, path)
        assert first_started.wait(60)
        second = pool.submit(read_raster, path)
        first.result()
        first_finished.set()
        second.result()
    assert warnings.filters == expected


def test_a_mask_with_negative_longitudes_covers_a_grid_from_0_to_360():
    model = gw.GWSummary(bandwidth=20).fit(create_cf_dataset(300, ["x0"])[0])
    means = model.to_xarray(mask=shapely.box(-50, 60, -40, 70)).mean_x0
    assert means.count() == means.sel(x=slice(310, 320), y=slice(70, 60)).count() == 25
