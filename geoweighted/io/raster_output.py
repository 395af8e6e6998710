"""Local results on a grid: a GeoTIFF with one named band for each, or an xarray Dataset."""

import re
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
lazy import rasterio
lazy import xarray
lazy from rasterio import Affine

from ..engine import Array
from ..exceptions import ignore_warning, import_extra
from ..results.fields import Field, LocalResults
from ..spatial.raster_grid import RasterGrid
from .atomic_write import check_output_path, write_atomically
from .integrity import ErrorRecordingFile
from .write import build_metadata_tags, check_column_count

RASTER_OUTPUT_SUFFIXES = (".tif", ".tiff")
# After the raster's file name: masks, overviews, statistics, attribute tables and Esri metadata.
_SIDECAR_SUFFIX = re.compile(r"(\.(msk|ovr|aux|rrd|xml|vat\.dbf|vat\.cpg))+", re.IGNORECASE)
# Each block is written once, so a larger GDAL block cache would only hold more memory.
_GDAL_CACHE_BYTES = 64 << 20


def check_raster_output(path: str | Path, overwrite: bool) -> Path:
    """Return the resolved ``path``, after checking that a GeoTIFF can be written there."""
    import_extra("rasterio", "raster")
    return check_output_path(path, overwrite, RASTER_OUTPUT_SUFFIXES)


def _build_band(
    results: LocalResults, grid: RasterGrid, column: Field
) -> tuple[Array, dict[str, str]]:
    """Return a field as an image of shape (height, width), and the tags that name its categories.

    Categories are numbered from 1, and NaN marks a cell without a result.
    """
    values = column.values.astype(float, copy=False)
    categories = column.categories
    if categories is not None:
        values = np.where(values < 0, np.nan, values + 1)
    category_tags = {f"value_{code}": label for code, label in enumerate(categories or (), 1)}
    return grid.to_image(results.places.to_table_order(values), np.nan), category_tags


def write_raster(
    results: LocalResults, path: str | Path, overwrite: bool, metadata: Mapping[str, object]
) -> None:
    """Write ``results``, which must be on a grid, atomically as a float64 GeoTIFF.

    Each result column is a named band with NaN as nodata, and ``metadata`` becomes the file's tags.
    """
    path = check_raster_output(path, overwrite)
    columns = results.get_column_fields()
    grid = results.places.grid
    assert grid is not None
    check_column_count(path, len(columns))

    profile = {
        "driver": "GTiff",
        "height": grid.shape[0],
        "width": grid.shape[1],
        "count": len(columns),
        "dtype": "float64",
        "nodata": np.nan,
        "crs": grid.crs and grid.crs.to_wkt(),
        "transform": rasterio.Affine(*grid.transform),
        "compress": "deflate",
        "zlevel": 1,  # the last digits of a result do not compress at any level
        "num_threads": "all_cpus",
        "interleave": "band",
        "bigtiff": "if_safer",
    }
    cancelled = threading.Event()

    def write_bands(temporary_path: Path) -> None:
        with (
            rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
            _create_raster(temporary_path, profile) as raster,
        ):
            raster.update_tags(**build_metadata_tags(metadata))
            for number, (name, column) in enumerate(columns.items(), 1):
                if cancelled.is_set():
                    return
                band, category_tags = _build_band(results, grid, column)
                raster.update_tags(number, **category_tags)
                raster.write(band, number)
                raster.set_band_description(number, name)

    # In the main thread, a KeyboardInterrupt inside one of GDAL's I/O callbacks would be dropped,
    # together with the block that it was writing.
    with (
        write_atomically(path, _find_sidecars(path), overwrite) as temporary_path,
        ThreadPoolExecutor(1) as executor,
    ):
        try:
            executor.submit(write_bands, temporary_path).result()
        finally:
            cancelled.set()
        _write_category_names(
            list(columns.values()), temporary_path.with_name(temporary_path.name + ".aux.xml")
        )


@contextmanager
def _create_raster(path: Path, profile: Mapping[str, object]) -> Iterator[Any]:
    """Yield a new rasterio dataset at ``path``, and raise any write error as OSError.

    It writes through a Python file object, because GDAL drops I/O errors in worker threads and on
    closing.
    """
    errors: list[OSError] = []
    opener = partial(ErrorRecordingFile, errors=errors)
    try:
        with rasterio.open(path, "w", opener=opener, **profile) as raster:
            yield raster
    except Exception:
        if not errors:  # otherwise GDAL's error is a consequence of the first one
            raise
    if errors:
        raise errors[0]


def _find_sidecars(path: Path) -> Iterator[Path]:
    """Yield the files that GDAL would apply to a new raster at ``path``."""
    for file in path.parent.iterdir():
        suffix = file.name[len(path.name) :]
        if file.name.lower().startswith(path.name.lower()) and _SIDECAR_SUFFIX.fullmatch(suffix):
            # Whether OUT.tif.msk is out.tif.msk depends on the file system.
            yield path.with_name(path.name + suffix)
        elif file.name in (f"{path.stem}.aux", f"{path.stem}.AUX") and _is_aux_of(file, path):
            yield file


def _is_aux_of(aux_path: Path, path: Path) -> bool:
    """Return True if the Erdas .aux file, which shares only the stem, belongs to ``path``."""
    with (
        suppress(rasterio.RasterioIOError),
        ignore_warning("Dataset has no geotransform"),
        rasterio.open(aux_path.absolute(), driver="HFA") as aux,
    ):
        return aux.get_tag_item("HFA_DEPENDENT_FILE", "HFA") == path.name
    return False


def _write_category_names(columns: list[Field], path: Path) -> None:
    """Write GDAL's category names, which a GeoTIFF cannot hold, to the .aux.xml file ``path``."""
    root = Element("PAMDataset")
    for number, column in enumerate(columns, 1):
        if column.categories is not None:
            names = SubElement(SubElement(root, "PAMRasterBand", band=str(number)), "CategoryNames")
            for name in ("", *column.categories):
                SubElement(names, "Category").text = name
    if len(root):
        ElementTree(root).write(path, "utf-8")


def build_xarray_dataset(results: LocalResults, metadata: Mapping[str, object]) -> Any:
    """Return ``results``, which must be on a grid, as a georeferenced Dataset.

    Each result column is a variable with the dimensions (y, x), and NaN where there is no result.
    """
    import_extra("rioxarray", "raster")
    grid = results.places.grid
    assert grid is not None

    height, width = grid.shape
    transform = Affine(*grid.transform)
    column_centers = np.arange(width) + 0.5
    row_centers = np.arange(height) + 0.5
    coordinates: Any = {
        "x": grid.to_coordinates(column_centers, np.zeros(width))[0],
        "y": grid.to_coordinates(np.zeros(height), row_centers)[1],
    }
    if transform.b or transform.d:  # as rioxarray names those of a rotated grid
        x, y = grid.to_coordinates(column_centers, row_centers[:, None])
        coordinates = {"xc": (("y", "x"), x), "yc": (("y", "x"), y)}
    bands = {
        name: (("y", "x"), *_build_band(results, grid, column))
        for name, column in results.get_column_fields().items()
    }
    # SciPy's NetCDF writer sets each attribute on an object that has its own ``variables``.
    attributes = {
        "variable_names" if name == "variables" else name: value
        for name, value in build_metadata_tags(metadata).items()
    }
    dataset = xarray.Dataset(bands, coordinates, attributes)
    dataset = dataset.rio.write_transform(transform, inplace=True)
    return dataset if grid.crs is None else dataset.rio.write_crs(grid.crs, inplace=True)
