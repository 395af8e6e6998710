"""Reads a file of any supported format as a table, and gives its rows their geometries."""

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.parquet import read_schema
from pyproj import CRS
from pyproj.exceptions import CRSError
from shapely.errors import ShapelyError

from ..engine import Array
from ..exceptions import GeoweightedWarning, emit_warning, format_names
from ..messages import Message, Option
from ..spatial.dtypes import normalize_dtype
from ..spatial.validation import require_columns, to_float_array
from .layers import read_layer
from .read_options import ReadOptions, normalize_name
from .text_tables import read_text_table
from .workbooks import read_workbook

LONGITUDE_NAMES = ("lon", "long", "lng", "longitude")
LATITUDE_NAMES = ("lat", "latitude")

_TABLE_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), read_text_table),
    **dict.fromkeys((".xlsx", ".xlsm"), read_workbook),
}
# Archive members by decreasing priority: layers, tables, then possible sidecars and READMEs.
_ARCHIVE_SUFFIX_GROUPS = (
    (".shp", ".gdb", ".gpkg", ".geojson", ".fgb", ".parquet", ".kml", ".gml", ".tab"),
    (".csv", ".tsv", ".xlsx"),
    (".json", ".dbf", ".dat"),
    (".xls", ".xlsb"),
    (".txt",),
)
# What GDAL, Arrow, zipfile and openpyxl raise on a corrupt file.
_CORRUPT_FILE_ERRORS = (
    RuntimeError,
    pa.ArrowException,
    BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    SyntaxError,
)
# Longitudes may run from 0 to 360, and y may hold longitudes if the columns are swapped.
_MAX_X_DEGREES = 360
_MAX_Y_DEGREES = 180
_MAX_LISTED_COLUMNS = 30
_WGS84_OPTION = Option("crs", "EPSG:4326")


def read_input(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read a file, as a GeoDataFrame if its format has geometries and a DataFrame if not.

    The extension selects the format. The text of a .prj beside a text table or workbook is in
    ``attrs["prj"]``. Invalid content raises a ValueError that names ``path``.
    """
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError as error:
        raise ValueError(
            Message(t"{Option('encoding', options.encoding)} is unknown. Try cp1252.")
        ) from error
    try:
        return _read_file(path.absolute(), options)
    except UnicodeError as error:
        raise ValueError(
            Message(
                t"{path} is not {options.encoding or 'UTF-8'} text ({error}). Name its encoding, "
                t"as in {Option('encoding', 'cp1252')} or {Option('encoding', 'utf-16')}."
            )
        ) from error
    except _CORRUPT_FILE_ERRORS as error:
        reason = str(error).split("; ")[0].rstrip(".")
        raise ValueError(
            f"Cannot read {path}: {reason}. Is it complete, and does its extension match its "
            "format?"
        ) from error
    except ValueError as error:
        raise ValueError(Message(t"Cannot read {path}: {error}")) from error


def _read_file(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Dispatch to the reader for the file's extension. GDAL gets those that are not listed."""
    suffix = path.suffix.lower()
    if suffix in _TABLE_READERS:
        table = _TABLE_READERS[suffix](path, options)
        prj_path = path.with_suffix(".prj")
        table.attrs = {"prj": prj_path.read_text("latin-1")} if prj_path.exists() else {}
        return table
    if suffix in (".xls", ".xlsb"):
        raise ValueError(
            f"Excel's binary format {suffix} is not supported. Open the file in a spreadsheet "
            "program, and save it as .xlsx or .csv."
        )
    if suffix in (".parquet", ".geoparquet"):
        is_geoparquet = b"geo" in (read_schema(path).metadata or {})
        return gpd.read_parquet(path) if is_geoparquet else pd.read_parquet(path)
    if suffix == ".zip":
        return _read_archive(path, options)
    return read_layer(path, options)


def _read_archive(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read the data set in a ZIP file. If there are several, ``options.layer`` selects one."""
    with ZipFile(path) as archive, TemporaryDirectory() as directory:
        archive.extractall(Path(directory, path.stem))
        candidates = _find_data_files(Path(directory))
        if len(candidates) == 1:
            return _read_file(candidates[0], options)
        names = [file.stem for file in candidates]
        selected_path = candidates[names.index(options.select_layer(names))]
        return _read_file(selected_path, replace(options, layer=None))


def _find_data_files(directory: Path) -> list[Path]:
    """Return the data sets under ``directory`` of the first `_ARCHIVE_SUFFIX_GROUPS` with any.

    A file geodatabase is returned as its directory.
    """
    files = [file for file in directory.rglob("[!.]*") if file.is_file()]  # macOS adds ._ files
    files = sorted({file.parent if file.suffix == ".gdbtable" else file for file in files})
    for suffixes in _ARCHIVE_SUFFIX_GROUPS:
        if matches := [file for file in files if file.suffix.lower() in suffixes]:
            return matches
    return []


def mask_na_values(table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Return a copy in which ``options.na_values`` are missing in the requested columns."""
    table = table.copy(deep=False)
    codes = options.na_values
    if not codes:
        return table
    numeric_codes = pd.to_numeric(pd.Series(codes), errors="coerce").dropna().to_numpy()
    for name in options.match_requested_columns(table.columns):
        column = normalize_dtype(table[name])
        if column.dtype.kind == "f":  # a code such as -3.4e38 was stored in the column's precision
            numpy_dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
            is_code = column.isin(numeric_codes.astype(numpy_dtype))
        else:
            is_code = pd.to_numeric(column, errors="coerce").isin(numeric_codes)
            is_code |= column.astype("string").str.strip().isin(codes)
        table[name] = column.mask(is_code).infer_objects()
    return table


def find_column(table: pd.DataFrame, name: str) -> Hashable:
    """Return the column label that matches ``name``: exactly, or else after normalization.

    ``"3"`` also matches ``column3`` of a file without a header. No unique match is an error.
    """
    keys = (normalize_name(name), f"column{name}")
    matches = [column for column in table.columns if normalize_name(column) in keys]
    if name not in table.columns and len(matches) == 1:
        return matches[0]
    require_columns(table.columns, [name])
    return name


def attach_geometry(
    table: pd.DataFrame, path: Path, xy: list[str] | None, crs: str | None, keep_codes: bool = False
) -> tuple[gpd.GeoDataFrame, gpd.GeoSeries | None]:
    """Return ``table`` as a layer, with geometries from its columns if it has none.

    Parameters
    ----------
    table : DataFrame or GeoDataFrame
        The result of `read_input`.
    path : Path
        Its file, for error messages.
    xy : list of str, or None
        The two coordinate columns. The default is a WKT column, or else longitude and latitude.
    crs : str or None
        The CRS to assign, without reprojection, or ``"none"`` for planar units.
    keep_codes : bool
        Passed to `to_float_array` for the coordinate columns.

    Returns
    -------
    layer : GeoDataFrame
        A row with a missing coordinate has no geometry.
    points : GeoSeries or None
        The points from ``xy``, if the table already had geometries. Distances use these.
    """
    user_crs = parse_crs(crs, Message(t"{Option('crs', crs)}"))
    if isinstance(table, gpd.GeoDataFrame):
        layer = _override_crs(table, user_crs) if crs else table
        if not crs:
            _warn_if_crs_is_missing(layer)
        if not xy:
            return layer, None
        return layer, _build_points(table, xy, layer.crs, is_crs_known=True, keep_codes=keep_codes)

    lonlat_columns = _match_columns(table, LONGITUDE_NAMES) + _match_columns(table, LATITUDE_NAMES)
    has_lonlat = len(lonlat_columns) == 2
    wkt_names = ["wkt"] if has_lonlat else ["wkt", "geometry", "geom", "the_geom"]
    wkt_columns = [column for name in wkt_names for column in _match_columns(table, [name])]
    if xy is None and wkt_columns:
        prj_name = path.with_suffix(".prj").name
        wkt_crs = user_crs if crs else parse_crs(table.attrs.get("prj"), prj_name)
        layer = _parse_wkt_column(table, wkt_columns[0], wkt_crs)
        return attach_geometry(layer, path, xy, crs, keep_codes)
    if not xy and not has_lonlat:
        raise ValueError(
            Message(
                t"{path} has no geometry, and no unique pair of columns named lon and lat. Name "
                t"its coordinates with {Option('xy', ['X', 'Y'])}, from "
                t"{format_names(table.columns, _MAX_LISTED_COLUMNS)}."
            )
        )
    points = _build_points(
        table, xy or lonlat_columns, user_crs, is_crs_known=crs is not None, keep_codes=keep_codes
    )
    return _build_layer(table, points), None


def _match_columns(table: pd.DataFrame, normalized_names: Sequence[str]) -> list[str]:
    return [column for column in table.columns if normalize_name(column) in normalized_names]


def _override_crs(layer: gpd.GeoDataFrame, crs: CRS | None) -> gpd.GeoDataFrame:
    """Assign ``crs`` without reprojection, and warn if the layer had a different one."""
    if layer.crs and layer.crs != crs:
        message = Message(
            t"{Option('crs')} replaces the file's own CRS, {layer.crs.name}. It does not reproject."
        )
        emit_warning(GeoweightedWarning(message))
    return layer.set_crs(crs, allow_override=True)


def _warn_if_crs_is_missing(layer: gpd.GeoDataFrame) -> None:
    """Warn if the layer has no CRS and its coordinates are within the range of degrees."""
    if layer.crs is not None:
        return
    x_bounds, y_bounds = layer.total_bounds.reshape(2, 2).T
    if _could_be_degrees(x_bounds, y_bounds):
        message = Message(
            t"The layer has no CRS, so distances are planar. If its coordinates are degrees, "
            t"pass {_WGS84_OPTION}."
        )
        emit_warning(GeoweightedWarning(message))


def _parse_wkt_column(table: pd.DataFrame, name: str, crs: CRS | None) -> gpd.GeoDataFrame:
    """Return a layer in which geometries replace the WKT column ``name``."""
    try:
        texts = table[name].to_numpy(object, na_value=None)
        geometries = gpd.GeoSeries.from_wkt(texts, table.index, crs)
    except (ShapelyError, TypeError, NotImplementedError) as error:
        raise ValueError(
            Message(t"Column {name!r} is not all WKT ({error}). Pass {Option('xy')}.")
        ) from error
    return _build_layer(table.drop(columns=name), geometries)


def _build_layer(table: pd.DataFrame, geometries: gpd.GeoSeries) -> gpd.GeoDataFrame:
    """Add the active geometry column, without replacing a column named ``geometry``."""
    name = "geometry_" if "geometry" in table else "geometry"
    return gpd.GeoDataFrame(table.assign(**{name: geometries}), geometry=name)


def _build_points(
    table: pd.DataFrame, xy: list[str], crs: CRS | None, *, is_crs_known: bool, keep_codes: bool
) -> gpd.GeoSeries:
    """Return the points of the columns ``xy``, with None where a coordinate is missing.

    Columns named as longitude and latitude, in either order, are in EPSG:4326 if no CRS is known,
    or if ``crs`` is projected and they are within the range of degrees. ``is_crs_known`` with
    ``crs=None`` means planar units.
    """
    if len(xy) != 2:
        example = Option("xy", ["easting", "northing"])
        raise ValueError(
            Message(t"{Option('xy')} takes two columns, as in {example}, not {format_names(xy)}.")
        )
    if _are_lonlat_names(xy[1], xy[0]):
        xy = xy[::-1]
    x, y = (to_float_array(table[find_column(table, name)], keep_codes) for name in xy)
    contradicts_crs = crs is not None and crs.is_projected and _could_be_degrees(x, y)
    if _are_lonlat_names(*xy) and (not is_crs_known or contradicts_crs):
        crs = CRS("EPSG:4326")
    elif not is_crs_known and _could_be_degrees(x, y):
        raise ValueError(
            Message(
                t"The coordinates {format_names(xy)} could be degrees. Pass {_WGS84_OPTION} if "
                t"they are, or else their CRS, or {Option('crs', 'none')} for plain planar units."
            )
        )
    points = gpd.GeoSeries.from_xy(x, y, index=table.index, crs=crs)
    return points.mask(np.isnan(x + y), None)


def _are_lonlat_names(x_name: str, y_name: str) -> bool:
    return normalize_name(x_name) in LONGITUDE_NAMES and normalize_name(y_name) in LATITUDE_NAMES


def _could_be_degrees(x: Array, y: Array) -> bool:
    """Return True if no coordinate is outside the range of degrees. NaN is ignored."""
    return not ((np.abs(x) > _MAX_X_DEGREES).any() or (np.abs(y) > _MAX_Y_DEGREES).any())


def parse_crs(crs: str | None, source: str) -> CRS | None:
    """Parse a CRS, or return None for None or ``"none"``. An error message names ``source``."""
    try:
        return None if crs is None or crs.lower() == "none" else CRS.from_user_input(crs)
    except CRSError as error:
        raise ValueError(
            Message(t"{source} is not a known CRS. Try one like {_WGS84_OPTION}.")
        ) from error
