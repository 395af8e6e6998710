"""Reads a raster as a table with a row for each cell and a column for each band."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..exceptions import format_names
from ..messages import Message, Option
from ..models.method import Method
from ..spatial.grid import Mask, make_grid, mask_grid
from ..spatial.locations import GeometryLike, TableLike
from ..spatial.raster_grid import RasterGrid
from .field_names import make_field_names
from .raster_band import ALIGNMENT_TOLERANCE, Band, BandSelection, UnevenSpacingError, name_bands
from .raster_files import read_file_bands
from .xarray_bands import read_array_bands, select_raster_variables

RASTER_INPUT_SUFFIXES = (
    ".tif",
    ".tiff",
    ".vrt",
    ".img",
    ".asc",
    ".jp2",
    ".nc",
    ".bil",
    ".grd",
    ".sdat",
)
_ALIGNMENT_HINT = "Put them on one grid first, as with rioxarray's reproject_match."
_MAX_LISTED_RASTERS = 20

type RasterLike = Any  # a layer, a table, an array or a raster


def is_raster(data: object) -> bool:
    """Return True for a path, an xarray object, or a list or mapping of those."""
    if isinstance(data, Mapping | list | tuple):
        parts = list(data.values() if isinstance(data, Mapping) else data[:1])
        return bool(parts) and not isinstance(parts[0], list | tuple) and is_raster(parts[0])
    return isinstance(data, str | PathLike) or type(data).__module__.startswith("xarray")


def read_if_raster(data: RasterLike, geometry: GeometryLike) -> tuple[TableLike, GeometryLike]:
    """Return a raster's table and grid, or the arguments unchanged if ``data`` is no raster."""
    if not is_raster(data):
        return data, geometry
    if geometry is not None:
        raise ValueError("geometry must be None for a raster, whose cells are its locations.")
    return read_raster(data)


def resolve_output_grid(
    method: Method,
    cell_size: float | None,
    like: RasterLike,
    mask: Mask,
    max_distance: float | None,
) -> tuple[pd.DataFrame, RasterGrid] | None:
    """Return the grid on which to evaluate a fitted model, and a table of its unmasked cells.

    Parameters
    ----------
    method : Method
        The fitted model's method, whose sample gives the extent and the metric.
    cell_size : float or None
        The side of new square cells, in the unit of a fixed bandwidth.
    like : raster or None
        A raster whose grid is used. Its bands that the model uses become the table's columns.
    mask : geometries or None
        Keep the cells whose centres are inside these polygons.
    max_distance : float or None
        Keep the cells within this distance of a fitted row, in the unit of ``cell_size``.

    Returns
    -------
    tuple of DataFrame and RasterGrid, or None
        None if the model was fitted to a raster and no option changes its grid.
    """
    sample = method.sample
    if like is not None and cell_size is not None:
        raise ValueError(
            Message(
                t"Pass {Option('like')} or {Option('cell_size')}, not both: each defines the grid."
            )
        )
    if cell_size is not None:
        grid = make_grid(sample.places.get_footprint(), cell_size, mask, max_distance)
        return pd.DataFrame(index=range(len(grid))), grid
    if like is not None:
        requested_bands = [*method.input_columns, *sample.names]
        if sample.source.time_axis:
            requested_bands.append(sample.source.time_axis.name)
        table, grid = read_raster(like, requested_bands)
    elif sample.places.grid is None:
        raise ValueError(
            Message(
                t"The model was fitted to a vector layer, so raster output requires "
                t"{Option('cell_size')} or {Option('like')}."
            )
        )
    elif mask is None and max_distance is None:
        return None
    else:
        table = sample.places.table
        grid = sample.places.grid
    grid = mask_grid(grid, sample.metric, sample.spatial_index.tree.points, mask, max_distance)
    if grid.cell_indices is not None:
        table = table.iloc[grid.cell_indices]
    return table, grid


def read_raster(
    data: Any, requested_bands: BandSelection = None
) -> tuple[pd.DataFrame, RasterGrid]:
    """Read a raster, or several on one grid, as a table.

    Parameters
    ----------
    data : path, DataArray, Dataset, or a list or mapping of those
        The raster.
    requested_bands : collection of names, optional
        The bands to return, by default all. Names that the raster lacks are ignored.

    Returns
    -------
    table : DataFrame of shape (height * width, band_count)
        The cells in row-major order. NaN marks nodata.
    grid : RasterGrid
        Their shape, affine transform and CRS.
    """
    try:
        bands = list(_read_bands(data, requested_bands))
    except UnevenSpacingError as error:
        source = "the raster"
        if isinstance(data, Mapping):
            source = format_names(data, _MAX_LISTED_RASTERS)
        raise ValueError(
            f"The {error} coordinates of {source} are not evenly spaced, as happens when bands on "
            f"different grids are joined. {_ALIGNMENT_HINT}"
        ) from None
    if not bands:
        raise ValueError("The raster has no bands with two spatial dimensions.")
    used_bands = [band for band in bands if band.values is not None]
    _validate_bands(used_bands)
    grid = (used_bands or bands)[0].grid
    names = [band.name for band in used_bands]
    if len(set(names)) < len(names):
        names = list(make_field_names([str(name) for name in names]))
    columns = {name: np.ravel(band.values) for name, band in zip(names, used_bands, strict=True)}  # type: ignore[arg-type]
    return pd.DataFrame(columns, pd.RangeIndex(len(grid)), copy=False), grid


def _validate_bands(bands: list[Band]) -> None:
    """Raise ValueError unless all ``bands`` are decoded and share one grid."""
    for band in bands:
        if band.decoding_problem:
            raise ValueError(f"The band {format_names([band.name])} {band.decoding_problem}")
    misaligned_names = [band.name for band in bands if not _is_same_grid(band.grid, bands[0].grid)]
    if misaligned_names:
        raise ValueError(
            f"The bands {format_names(misaligned_names)} are not on the grid of "
            f"{format_names([bands[0].name])}: their cells, extent or CRS differ. {_ALIGNMENT_HINT}"
        )


def _read_bands(data: Any, requested_bands: BandSelection) -> Iterator[Band]:
    """Yield the bands of any raster input, recursing into lists, mappings and Datasets."""
    if isinstance(data, list | tuple):
        names = [
            Path(item).stem if isinstance(item, str | PathLike) else item.name for item in data
        ]
        if None in names or len(set(names)) < len(names):
            names = [f"band{number}" for number in range(1, len(data) + 1)]
        data = dict(zip(names, data, strict=True))
    if hasattr(data, "data_vars"):
        data = select_raster_variables(data)
    if isinstance(data, Mapping):
        for name, part in data.items():
            if getattr(part, "ndim", 2) >= 2:
                bands = list(_read_bands(part, None))
                yield from name_bands(name, bands, requested_bands, len(data) == 1)
    elif isinstance(data, str | PathLike):
        yield from read_file_bands(Path(data).expanduser().absolute(), requested_bands)
    else:
        yield from read_array_bands(data, requested_bands)


def _is_same_grid(left: RasterGrid, right: RasterGrid) -> bool:
    """Return True if two grids have the same shape and CRS, and their corners coincide."""
    height, width = left.shape
    corners = (np.array([0, width, 0]), np.array([0, 0, height]))
    cell_size = np.abs(np.take(left.transform, [0, 1, 3, 4])).max()  # omits the translation
    max_offset = np.abs(left.to_coordinates(*corners) - right.to_coordinates(*corners)).max()
    is_aligned = max_offset <= ALIGNMENT_TOLERANCE * cell_size
    return bool(is_aligned and left.shape == right.shape and left.crs == right.crs)
