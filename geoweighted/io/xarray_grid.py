"""Finds the x and y dimensions, the CRS and the affine transform of an xarray object."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from pyproj import CRS
lazy from rioxarray.exceptions import MissingSpatialDimensionError

from ..exceptions import format_names, ignore_warning
from ..spatial.raster_grid import RasterGrid
from .raster_band import (
    ALIGNMENT_TOLERANCE,
    CF_DEFAULT_CRS,
    LATITUDE_UNITS,
    LONGITUDE_UNITS,
    UnevenSpacingError,
    convert_crs,
)

# Lower-case dimension names, and values of the CF attributes units, standard_name and axis.
_X_LABELS = LONGITUDE_UNITS | {
    "x",
    "lon",
    "long",
    "longitude",
    "east",
    "easting",
    "grid_longitude",
    "projection_x_coordinate",
}
_Y_LABELS = LATITUDE_UNITS | {
    "y",
    "lat",
    "latitude",
    "north",
    "northing",
    "grid_latitude",
    "projection_y_coordinate",
}
# Empirical margin, in units in the last place, for rounding in stored coordinates such as float32.
_ROUNDING_ULPS = 4


class SpatialDimensions(NamedTuple):
    """The names of a raster's row (``y``) and column (``x``) dimensions."""

    y: Hashable
    x: Hashable


def find_spatial_dimensions(data: Any) -> SpatialDimensions | None:
    """Identify x and y by CF attributes, by name or by ``rio.set_spatial_dims``, never by order."""
    axes = {dimension: _identify_axis(data[dimension]) for dimension in data.dims}
    x_names = [dimension for dimension, axis in axes.items() if axis == "x"]
    y_names = [dimension for dimension, axis in axes.items() if axis == "y"]
    if len(x_names) == len(y_names) == 1:
        return SpatialDimensions(y_names[0], x_names[0])
    try:
        return SpatialDimensions(data.rio.y_dim, data.rio.x_dim)
    except MissingSpatialDimensionError:
        return None


def _identify_axis(coordinate: Any) -> str | None:
    """Return ``"x"`` or ``"y"`` from a coordinate's CF attributes or name, or else None."""
    attributes = [coordinate.attrs.get(key) for key in ("units", "standard_name", "axis")]
    for label in (*attributes, coordinate.name):
        if str(label).lower() in _X_LABELS:
            return "x"
        if str(label).lower() in _Y_LABELS:
            return "y"
    return None


def read_array_grid(array: Any) -> tuple[Any, RasterGrid]:
    """Return the DataArray with y and x as its last dimensions, and its grid."""
    if array.ndim < 2:
        raise ValueError(
            f"A raster has two spatial dimensions, and this has {format_names(array.dims)}."
        )
    dimensions = find_spatial_dimensions(array)
    if dimensions is None:
        raise ValueError(
            f"Cannot tell which of the raster's dimensions {format_names(array.dims)} are x and y. "
            "Rename them, as in raster.rename({'NAME_OF_X': 'x', 'NAME_OF_Y': 'y'})."
        )
    y, x = dimensions
    crs = _read_crs(array, dimensions)
    is_rotated = "xc" in array.coords and "yc" in array.coords
    if crs is None or not (is_rotated or {x, y} <= set(array.coords)):
        raise ValueError(
            "The raster needs a CRS, and coordinates for x and y. Give it "
            "its CRS with rioxarray, as in raster.rio.write_crs('EPSG:4326')."
        )
    array = array.transpose(..., y, x).rio.set_spatial_dims(x, y)
    with ignore_warning("Transform that is non-rectilinear"):  # the coordinates give the rotation
        stored_transform = array.rio.transform()
    x_centers = array["xc" if is_rotated else x]
    y_centers = array["yc" if is_rotated else y]
    if crs.is_geographic and crs.axis_info[0].unit_name == "degree" and not is_rotated:
        # A selection across the wrap-around runs 358, 359, 0, 1 or 178, 179, -180, -179.
        x_centers = x_centers.copy(data=np.unwrap(x_centers.values, period=360))
    transform = (
        *_fit_transform_row(x_centers, dimensions, stored_transform[:2]),
        *_fit_transform_row(y_centers, dimensions, stored_transform[3:5]),
    )
    return array, RasterGrid(transform, array.shape[-2:], crs)


def _read_crs(array: Any, dimensions: SpatialDimensions) -> CRS | None:
    """Return the stated CRS, else the CF default if x and y are in degrees, else None."""
    if array.rio.crs:
        return convert_crs(array.rio.crs)
    y_units, x_units = (str(array[name].attrs.get("units")).lower() for name in dimensions)
    return CRS(CF_DEFAULT_CRS) if x_units in LONGITUDE_UNITS and y_units in LATITUDE_UNITS else None


def _fit_transform_row(
    centers: Any, dimensions: SpatialDimensions, stored_steps: tuple[float, float]
) -> tuple[float, float, float]:
    """Return a coordinate's step per column, its step per row and its value at the first corner."""
    y, x = dimensions
    rounding_error = _ROUNDING_ULPS * np.abs(np.spacing(centers.values)).max()
    steps = []
    for dimension, other_dimension, stored_step in (
        (x, y, stored_steps[0]),
        (y, x, stored_steps[1]),
    ):
        profile = np.ravel(centers.isel({other_dimension: 0}, missing_dims="ignore")).astype(float)
        step = (profile[-1] - profile[0]) / (len(profile) - 1) if len(profile) > 1 else stored_step
        deviations = np.abs(profile - profile[0] - step * np.arange(len(profile)))
        if deviations.max() > ALIGNMENT_TOLERANCE * abs(step) + rounding_error:
            raise UnevenSpacingError(centers.name)
        steps.append(float(step) if dimension in centers.dims else 0.0)
    return steps[0], steps[1], float(centers.values.flat[0]) - sum(steps) / 2
