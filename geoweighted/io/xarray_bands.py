"""Reads the bands of an xarray object, with their values unchanged.

xarray keeps attributes through selection and arithmetic, so ``scale_factor``, ``_FillValue`` and
``long_name`` may describe another array. Arithmetic does drop ``encoding``, which therefore
distinguishes values that came from a file from computed ones.
"""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..engine import Array
from ..exceptions import format_names, import_extra
from .raster_band import BOUNDS_ATTRIBUTES, Band, BandSelection, require_band_memory
from .raster_files import open_raster
from .xarray_grid import find_spatial_dimensions, read_array_grid

# Each attribute with the value at which it has no effect.
_PACKING_ATTRIBUTES = {"scale_factor": 1, "scales": 1, "add_offset": 0, "offsets": 0}
_NODATA_ATTRIBUTES = ("_FillValue", "missing_value", "fill_value", "nodata", "nodatavals")
# Differences, normalized indices and indicators reach 0, 1 and -1 as valid values.
_MAX_AMBIGUOUS_NODATA = 1


def select_raster_variables(dataset: Any) -> dict[Hashable, Any]:
    """Return a Dataset's variables that have x and y dimensions and are not cell boundaries."""
    import_extra("rioxarray", "raster")
    shared_dimensions = find_spatial_dimensions(dataset)
    auxiliary_names = {
        str(metadata.get(key))
        for variable in dataset.variables.values()
        for metadata in (variable.attrs, variable.encoding)
        for key in (*BOUNDS_ATTRIBUTES, "grid_mapping")
    }
    dataset = dataset.set_coords([name for name in dataset if name in auxiliary_names])
    # DataArray.to_dataset(dim) moves the attributes to the Dataset.
    shared_attributes = {
        key: value
        for key, value in dataset.attrs.items()
        if key in _PACKING_ATTRIBUTES or key in _NODATA_ATTRIBUTES
    }
    candidates = {}
    for name, variable in dataset.items():
        if variable.ndim >= 2:
            array = variable.assign_attrs(shared_attributes | variable.attrs)
            if shared_dimensions and set(shared_dimensions) <= set(array.dims):
                array.rio.set_spatial_dims(shared_dimensions.x, shared_dimensions.y, inplace=True)
            candidates[name] = array
    rasters = {name: array for name, array in candidates.items() if find_spatial_dimensions(array)}
    return rasters or candidates  # reading a candidate raises the error that names its dimensions


def read_array_bands(array: Any, requested_bands: BandSelection) -> Iterator[Band]:
    """Yield a DataArray's bands, with values only for ``requested_bands`` (None for all)."""
    import_extra("rioxarray", "raster")
    array, grid = read_array_grid(array)
    band_dimensions = [name for name in array.dims[:-2] if array.sizes[name] > 1]
    if len(band_dimensions) > 1:
        raise ValueError(
            f"The raster has the non-spatial dimensions {format_names(band_dimensions)}, but at "
            "most one, the bands, is supported. Select along the others first."
        )
    band_count = array.size // len(grid)
    require_band_memory(band_count, grid)
    names = _get_band_names(array, band_dimensions[0] if band_dimensions else "band", band_count)
    bands = np.reshape(array.values, (band_count, *grid.shape))
    for name, values in zip(names, bands, strict=True):
        if requested_bands is None or name in requested_bands:
            problem = _describe_packing(array, values) or _describe_unmasked_nodata(array, values)
            yield Band(name, grid, values, problem)
        else:
            yield Band(name, grid, None)


def _get_band_names(array: Any, dimension: Hashable, band_count: int) -> list[Hashable]:
    """Use the array's name, else string labels, else descriptions, else band numbers."""
    if band_count == 1 and array.name and array.name != "band_data":
        return [array.name]
    labels = np.ravel(array.coords[dimension]).tolist() if dimension in array.coords else []
    if labels and all(isinstance(label, str) for label in labels):
        return labels
    numbers = [int(label) for label in labels if dimension == "band" and str(label).isdigit()]
    descriptions = _match_descriptions(array, numbers, band_count) or [None] * band_count
    if len(set(numbers)) != band_count or min(numbers) < 1:
        numbers = list(range(1, band_count + 1))
    return [text or f"band{number}" for text, number in zip(descriptions, numbers, strict=True)]


def _match_descriptions(array: Any, numbers: list[int], band_count: int) -> list[Any] | None:
    """Return each band's entry of ``long_name``, or None if the correspondence is unknown."""
    long_name = array.attrs.get("long_name")
    if not np.ndim(long_name):
        return [long_name] if band_count == 1 else None
    descriptions = list(long_name)
    if len(set(numbers)) != band_count:
        return None
    if len(descriptions) == band_count:
        if numbers == sorted(numbers):
            return descriptions
        # After a reordering, long_name is in the file's order unless the user has updated it.
        if descriptions != _read_source_descriptions(array):
            return None
    if min(numbers) < 1 or max(numbers) > len(descriptions):
        return None
    return [descriptions[number - 1] for number in numbers]


def _read_source_descriptions(array: Any) -> list[str | None] | None:
    """Return the band descriptions of the array's source file, or None if it is unreadable."""
    path = Path(array.encoding.get("source", ""))
    with suppress(OSError):
        if path.is_file():
            with open_raster(path) as raster:
                return list(raster.descriptions)
    return None


def _has_stored_values(array: Any, values: Array) -> bool:
    """Return True if ``values`` came from a file and fit its dtype, even if masked to float."""
    stored_dtype = array.encoding.get("rasterio_dtype", array.encoding.get("dtype"))
    if stored_dtype is None:
        return False
    if "int" in str(stored_dtype) and values.dtype.kind == "f":
        return np.array_equal(values, np.rint(values), equal_nan=True)
    return str(values.dtype) == str(stored_dtype)


def _describe_packing(array: Any, values: Array) -> str | None:
    """Return a `Band.decoding_problem` if a scale or offset is unapplied, and otherwise None."""
    for key, neutral_value in _PACKING_ATTRIBUTES.items():
        value = array.attrs.get(key, neutral_value)
        if np.any(np.not_equal(value, neutral_value)) and _has_stored_values(array, values):
            return (
                f"is still packed: its attribute {key}={value} has not been applied. Open the "
                "file with mask_and_scale=True, or pass its path. To use the values as they are, "
                "delete that attribute."
            )
    return None


def _describe_unmasked_nodata(array: Any, values: Array) -> str | None:
    """Return a `Band.decoding_problem` if cells hold the nodata value, and otherwise None."""
    for key in _NODATA_ATTRIBUTES:
        for nodata in np.ravel(array.attrs.get(key, [])).tolist():
            if not isinstance(nodata, int | float) or not (values == nodata).any():
                continue
            is_extreme = nodata == np.nanmin(values) or nodata == np.nanmax(values)
            is_sentinel = is_extreme and abs(nodata) > _MAX_AMBIGUOUS_NODATA
            if is_sentinel or _has_stored_values(array, values):
                return (
                    f"is not masked: it has cells equal to its attribute {key}={nodata}. Open the "
                    "file with mask_and_scale=True, pass its path, or use "
                    f"raster.where(raster != {nodata}). If they are valid values, delete that "
                    "attribute."
                )
    return None
