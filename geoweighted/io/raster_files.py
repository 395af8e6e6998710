"""Reads the bands of a raster file through GDAL, with scale, offset and nodata applied."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pyproj import CRS
lazy import rasterio

from ..engine import Array
from ..exceptions import ignore_warning, import_extra
from ..spatial.raster_grid import RasterGrid
from .raster_band import (
    BOUNDS_ATTRIBUTES,
    CF_DEFAULT_CRS,
    LATITUDE_UNITS,
    LONGITUDE_UNITS,
    Band,
    BandSelection,
    UnevenSpacingError,
    convert_crs,
    name_bands,
    require_band_memory,
)


def read_file_bands(path: Path, requested_bands: BandSelection) -> list[Band]:
    """Return every band of the file, with values only for ``requested_bands`` (None for all)."""
    import_extra("rasterio", "raster")
    if not path.exists():
        raise FileNotFoundError(f"There is no raster {path}.")
    try:
        with open_raster(path) as raster:
            if raster.count or not raster.subdatasets:
                return list(_read_bands(raster, path, requested_bands))
            variables = _read_netcdf_variables(raster, path) if raster.driver == "netCDF" else {}
    except rasterio.RasterioIOError as error:
        raise ValueError(
            f"Cannot read {path} as a raster: {error.__cause__ or error}. Is it complete? For a "
            "vector layer, pass geopandas.read_file(path)."
        ) from error
    if not variables:
        raise ValueError(f"{path} holds several rasters. Open it with xarray, and pass that.")
    return [
        band
        for name, bands in variables.items()
        for band in name_bands(name, bands, requested_bands, len(variables) == 1)
    ]


def open_raster(source: Path | str) -> Any:
    """Open a rasterio dataset without the warning about missing georeferencing."""
    with ignore_warning(category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(source)


def _read_bands(raster: Any, path: Path, requested_bands: BandSelection) -> Iterator[Band]:
    """Yield the bands of an open dataset, except an alpha band that masks the others."""
    if raster.transform.is_identity and raster.gcps[0]:
        raise ValueError(f"{path} has ground control points but no transform. Warp it to a grid.")
    if raster.transform.is_identity and raster.tags(ns="GEOLOCATION"):  # a curvilinear grid
        raise UnevenSpacingError("longitude or latitude")
    grid = RasterGrid(tuple(raster.transform)[:6], raster.shape, convert_crs(raster.crs))
    if raster.driver == "netCDF":
        grid = _apply_cf_coordinates(grid, raster.tags(), path)
    is_alpha_mask = any(rasterio.enums.MaskFlags.alpha in flags for flags in raster.mask_flag_enums)
    names = {
        number: raster.descriptions[number - 1] or f"band{number}"
        for number, color in enumerate(raster.colorinterp, 1)
        if not (is_alpha_mask and color.name == "alpha")
    }
    requested_numbers = [
        number
        for number, name in names.items()
        if requested_bands is None or name in requested_bands
    ]
    require_band_memory(len(requested_numbers), grid)
    for number, name in names.items():
        yield Band(
            name, grid, _read_values(raster, number) if number in requested_numbers else None
        )


def _read_values(raster: Any, band_number: int) -> Array:
    """Read one band, numbered from 1, with scale and offset applied and NaN for nodata."""
    with ignore_warning(category=rasterio.errors.NodataShadowWarning):
        cells = raster.read(band_number, masked=True)
    scale = raster.scales[band_number - 1]
    offset = raster.offsets[band_number - 1]
    if (scale, offset) == (1, 0) and not cells.mask.any():
        return cells.data
    return np.ma.filled(cells.astype(float) * scale + offset, np.nan)


def _open_netcdf_variable(path: Path, name: str) -> Any:
    return open_raster(f'NETCDF:"{path}":{name}')


def _read_netcdf_variables(container: Any, path: Path) -> dict[str, list[Band]]:
    """Read the variables that have x and y dimensions, except coordinates and cell boundaries."""
    names = [subdataset.rpartition(":")[2] for subdataset in container.subdatasets]
    auxiliary_names = set()
    for name in names:
        with _open_netcdf_variable(path, name) as raster:
            for key, value in raster.tags().items():
                if key.rpartition("#")[2] in (*BOUNDS_ATTRIBUTES, "coordinates"):
                    auxiliary_names.update(value.split())
    variables = {}
    for name in [name for name in names if name not in auxiliary_names]:
        with _open_netcdf_variable(path, name) as raster:
            bands = list(_read_bands(raster, path, None))
            if not raster.transform.is_identity:
                variables[name] = bands
    return variables


def _apply_cf_coordinates(grid: RasterGrid, tags: dict[str, str], path: Path) -> RasterGrid:
    """Return the grid with x as longitude and a geographic CRS, if it has CF degree coordinates.

    GDAL assigns no CRS without a grid mapping, and takes the last dimension for x.
    """
    if grid.crs is not None and not grid.crs.is_geographic:
        return grid
    longitudes = _read_coordinate(path, tags, LONGITUDE_UNITS)
    latitudes = _read_coordinate(path, tags, LATITUDE_UNITS)
    if longitudes is None or latitudes is None:
        return grid
    crs = grid.crs or CRS(CF_DEFAULT_CRS)
    a, b, c, d, e, f = grid.transform  # x = a * column + b * row + c, y = d * column + e * row + f
    height, width = grid.shape
    x_axis = (c, a, width)
    y_axis = (f, e, height)
    if _is_axis_of(longitudes, *x_axis) and _is_axis_of(latitudes, *y_axis):
        return replace(grid, crs=crs)
    if _is_axis_of(longitudes, *y_axis) and _is_axis_of(latitudes, *x_axis):
        return replace(grid, transform=(d, e, f, a, b, c), crs=crs)
    raise UnevenSpacingError("longitude or latitude")


def _read_coordinate(path: Path, tags: dict[str, str], units: set[str]) -> Array | None:
    """Read the one-dimensional coordinate variable that has one of ``units``, if there is one."""
    for key, value in tags.items():
        name, _, attribute = key.rpartition("#")
        if name != "NC_GLOBAL" and attribute == "units" and value.lower() in units:
            with _open_netcdf_variable(path, name) as variable:
                if variable.count == variable.height == 1:
                    return _read_values(variable, 1).ravel()
    return None


def _is_axis_of(degrees: Array, origin: float, step: float, cell_count: int) -> bool:
    """Return True if each of ``degrees`` lies in its own cell of an axis, in either direction.

    The comparison is modulo 360, because GDAL shifts longitudes that all exceed 180.
    """
    centers = origin + step * (np.arange(cell_count) + 0.5)
    return len(degrees) == cell_count and any(
        (np.abs((ordered - centers + 180) % 360 - 180) < abs(step) / 2).all()
        for ordered in (degrees, degrees[::-1])
    )
