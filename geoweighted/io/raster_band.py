"""The band type that the readers of raster files and of xarray objects return."""

from collections.abc import Collection, Hashable, Iterator
from typing import Any, NamedTuple

from pyproj import CRS

from ..engine import Array
from ..engine.runtime.memory import require_memory
from ..spatial.raster_grid import RasterGrid

# Empirical allowance per cell and band: the size of two float64 copies and a Boolean mask.
_BYTES_PER_VALUE = 17
# Two coordinates are equal if they differ by less than this fraction of a cell.
ALIGNMENT_TOLERANCE = 1e-3
# The spellings that the CF conventions allow, in lower case.
LONGITUDE_UNITS = {"degrees_east", "degree_east", "degrees_e", "degree_e", "degreese", "degreee"}
LATITUDE_UNITS = {"degrees_north", "degree_north", "degrees_n", "degree_n", "degreesn", "degreen"}
# For longitude and latitude without a grid mapping. Great-circle distance ignores the datum.
CF_DEFAULT_CRS = "EPSG:4326"
# The CF attributes by which a coordinate names the variable that holds its cell boundaries.
BOUNDS_ATTRIBUTES = ("bounds", "climatology")

type BandSelection = Collection[Hashable] | None


class Band(NamedTuple):
    """One band of a raster.

    Attributes
    ----------
    name : hashable
        The name of its column.
    grid : RasterGrid
        Its shape, affine transform and CRS.
    values : ndarray of shape (height, width), or None
        NaN marks nodata. None if the band was not requested.
    decoding_problem : str, optional
        Why the values cannot be used, as the end of the sentence "The band NAME ...".
    """

    name: Hashable
    grid: RasterGrid
    values: Array | None
    decoding_problem: str | None = None


class UnevenSpacingError(ValueError):
    """Holds the name of a coordinate that is not evenly spaced."""


def name_bands(
    name: Hashable, bands: list[Band], requested_bands: BandSelection, is_only_raster: bool
) -> Iterator[Band]:
    """Yield the bands of the raster ``name``, renamed, and without values unless requested.

    A single band is called ``name``. Several keep their names if ``is_only_raster``, and otherwise
    get the prefix ``name_``.
    """
    for band in bands:
        if len(bands) == 1:
            full_name = name
        elif is_only_raster:
            full_name = band.name
        else:
            full_name = f"{name}_{band.name}"
        is_requested = requested_bands is None or full_name in requested_bands
        yield band._replace(name=full_name, values=band.values if is_requested else None)


def convert_crs(rasterio_crs: Any) -> CRS | None:
    """Return a rasterio CRS as a pyproj CRS, or None if it is missing or empty."""
    return CRS.from_wkt(rasterio_crs.to_wkt()) if rasterio_crs else None


def require_band_memory(band_count: int, grid: RasterGrid) -> None:
    """Raise MemoryError if reading ``band_count`` bands of ``grid`` would exhaust the memory."""
    operation = f"Reading {band_count:,} bands of {grid.shape[0]:,} by {grid.shape[1]:,} cells"
    byte_count = float(band_count) * len(grid) * _BYTES_PER_VALUE
    require_memory(byte_count, operation, "Clip or coarsen the raster.")
