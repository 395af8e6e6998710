"""Writes a table or layer in the format that the file's extension selects."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from ..exceptions import GeoweightedWarning, emit_warning, ignore_warning
from ..messages import Message, Option
from ..version import __version__
from . import shapefile
from .atomic_write import check_output_path, write_atomically
from .csv_output import write_csv
from .field_names import make_field_names
from .flatten import flatten_table, prepare_for_parquet
from .gdal_paths import open_gdal_path
from .geometry_types import get_measured_geometry_type
from .geopackage import (
    GeoPackageLayer,
    check_geopackage_output,
    fold_ascii_case,
    get_default_layer_name,
    write_geopackage,
)
from .integrity import LibraryWriteError, verify_flatgeobuf, verify_geojson
from .qgis_styles import LayerStyle
from .sidecar_files import find_sidecar_files, format_crs_wkt, reconcile_prj_file

LAYER_SUFFIXES = (".gpkg", ".shp", ".parquet", ".geoparquet", ".geojson", ".json", ".fgb", ".csv")
TABLE_SUFFIXES = (".csv", ".parquet", ".gpkg")
# By extension: the maximum number of attribute columns, the format, and the alternative.
_COLUMN_LIMITS = {
    # SQLite allows 2,000 columns, including the feature id and the geometry.
    ".gpkg": (1_998, "A GeoPackage layer", "Write .parquet or .fgb"),
    # 255 fields of at most 254 bytes also fit a DBF record's 65,535 bytes.
    ".shp": (255, "A shapefile", "Write .parquet or .fgb, or .gpkg for up to 1,998 columns"),
    # Both formats store the index or count in 16 bits.
    ".fgb": (65_536, "A FlatGeobuf file", "Write .parquet"),
    **dict.fromkeys((".tif", ".tiff"), (65_535, "A GeoTIFF", "Write .parquet")),
}


def build_metadata_tags(metadata: Mapping[str, object]) -> dict[str, str]:
    """Return ``metadata`` as text with the package version. Some formats forbid spaces in keys."""
    tags = {key.lower().replace(" ", "_"): str(value) for key, value in metadata.items()}
    return {**tags, "geoweighted_version": __version__}


def check_layer_output(path: str | Path, layer: str | None, overwrite: bool) -> Path:
    """Return the resolved ``path``, after checking that `write_layer` may write there.

    Without ``overwrite``, a GeoPackage may exist as long as ``layer`` does not.
    """
    path = check_output_path(path, True, LAYER_SUFFIXES)
    if path.suffix.lower() == ".gpkg":
        check_geopackage_output(path, layer or get_default_layer_name(path), overwrite)
    elif layer is not None:
        raise ValueError(
            Message(t"{Option('layer', layer)} requires a GeoPackage (.gpkg); got {path}.")
        )
    else:
        check_output_path(path, overwrite, LAYER_SUFFIXES)
        find_sidecar_files(path)
    return path


def check_column_count(path: str | Path, column_count: int) -> None:
    """Raise ValueError if the format of ``path`` cannot hold ``column_count`` columns or bands.

    ``column_count`` excludes the geometry, and includes index levels that are written as columns.
    """
    limit = _COLUMN_LIMITS.get(Path(path).suffix.lower())
    if limit is None:
        return
    max_count, format_name, alternative = limit
    if column_count > max_count:
        raise ValueError(
            f"Cannot write {column_count:,} columns to {path}. {format_name} holds at most "
            f"{max_count:,}. {alternative}, or use fewer variables or input columns."
        )


def write_layer(
    table: pd.DataFrame,
    path: str | Path,
    layer: str | None,
    overwrite: bool,
    metadata: Mapping[str, object],
    styles: Callable[[], list[LayerStyle]] = list,
) -> None:
    """Write ``table`` and its sidecar files atomically.

    If the format needs other column names, a ``.fields.csv`` file maps its fields to the columns.

    Parameters
    ----------
    table : DataFrame or GeoDataFrame
        The rows to write. A named or non-integer index is written too.
    path : str or Path
        The destination, with one of ``LAYER_SUFFIXES``.
    layer : str or None
        The layer name in a GeoPackage. None names it after the file.
    overwrite : bool
        Whether to replace an existing file or GeoPackage layer.
    metadata : mapping
        Stored as tags, except in a CSV file or shapefile.
    styles : callable
        Returns the QGIS styles. It is called only for a GeoPackage.
    """
    path = check_layer_output(path, layer, overwrite)
    suffix = path.suffix.lower()
    tags = build_metadata_tags(metadata)
    layer = layer or get_default_layer_name(path)
    is_parquet = suffix in (".parquet", ".geoparquet")
    if is_parquet:
        output = prepare_for_parquet(table)
    else:
        output = flatten_table(table, supports_binary=suffix not in (".csv", ".shp"))
    check_column_count(path, sum(dtype != "geometry" for dtype in output.dtypes))

    field_map_name = _get_field_map_name(path, layer)
    stale_files = find_sidecar_files(path)
    if overwrite:
        stale_files.append(path.with_name(field_map_name))
    with (
        write_atomically(path, stale_files, overwrite) as temporary_path,
        ignore_warning("'crs' was not provided"),
    ):
        field_map_path = temporary_path.with_name(field_map_name)
        try:
            if is_parquet:
                output.attrs = {"geoweighted": tags}
                output.to_parquet(temporary_path)
            elif suffix == ".csv":
                write_csv(output, temporary_path)
                if isinstance(table, gpd.GeoDataFrame) and table.crs:
                    prj_path = temporary_path.with_suffix(".prj")
                    prj_path.write_text(format_crs_wkt(table.crs), "utf-8")
            elif suffix == ".shp":
                renamed = _rename_fields(output, field_map_path, shapefile.MAX_FIELD_NAME_BYTES)
                shapefile.write_shapefile(renamed, temporary_path)
            elif suffix == ".gpkg":
                renamed = _rename_fields(output, field_map_path)
                # The layer is committed before its field map, so check that destination first.
                if field_map_path.exists():
                    check_output_path(path.with_name(field_map_name), overwrite, [".csv"])
                field_names = dict(zip(output, renamed, strict=True))
                layer_styles = [style.rename_columns(field_names) for style in styles()]
                new_layer = GeoPackageLayer(renamed, layer, tags, layer_styles)
                write_geopackage(new_layer, temporary_path, path, overwrite)
            elif suffix == ".fgb":
                _write_flatgeobuf(_rename_fields(output, field_map_path), temporary_path, tags)
            else:
                renamed = _rename_fields(output, field_map_path)
                _write_geojson(renamed, table.index, temporary_path, tags)
            if suffix in (".csv", ".shp") and isinstance(table, gpd.GeoDataFrame):
                # Extended in place: write_atomically reads the list after this block.
                stale_files += reconcile_prj_file(table.crs, temporary_path, path, overwrite)
        except (DataLayerError, DataSourceError, pa.ArrowException) as error:
            raise LibraryWriteError(str(error)) from error


def _get_field_map_name(path: Path, layer: str) -> str:
    """Return the field map's file name, distinct for each layer even when case is ignored."""
    folded_name = fold_ascii_case(layer)
    if folded_name == fold_ascii_case(get_default_layer_name(path)):
        return f"{path.name}.fields.csv"
    escaped_name = "".join(
        character
        if character in "_ -" or (character.isalnum() and character == character.casefold())
        else "%" + character.encode().hex("%").upper()
        for character in folded_name
    )
    return f"{path.name}.{escaped_name}.fields.csv"


def _rename_fields(
    table: pd.DataFrame, field_map_path: Path, max_bytes: int | None = None
) -> pd.DataFrame:
    """Return ``table`` with field names that GDAL accepts.

    If a name changes, or ``max_bytes`` limits their length, write the map from fields to columns.
    """
    column_names = [name for name in table if table[name].dtype != "geometry"]
    field_names = make_field_names(column_names, max_bytes)
    if field_names != column_names or max_bytes:
        write_csv(pd.DataFrame({"field": field_names, "column": column_names}), field_map_path)
        if max_bytes is None:
            emit_warning(
                GeoweightedWarning(
                    f"Some names differ only in case, and were changed: see {field_map_path.name}."
                )
            )
    return table.rename(columns=dict(zip(column_names, field_names, strict=True)))


def _write_flatgeobuf(layer: gpd.GeoDataFrame, path: Path, tags: dict[str, str]) -> None:
    """Write and verify a FlatGeobuf file, in the layer's row order."""
    options = {"SPATIAL_INDEX": "NO"}  # an index would reorder the rows
    geometry_type = get_measured_geometry_type(layer.geometry)
    _write_with_gdal(layer, path, "FlatGeobuf", tags, options, geometry_type)
    verify_flatgeobuf(path, len(layer))


def _write_geojson(
    layer: gpd.GeoDataFrame, index: pd.Index, path: Path, tags: dict[str, str]
) -> None:
    """Write and verify a GeoJSON file. An ``index`` named ``id`` gives the features' ids."""
    authority = None if layer.crs is None else layer.crs.to_authority()
    if not authority:
        raise ValueError(
            "GeoJSON can name only a CRS with a code, such as EPSG:4326. Readers would interpret "
            "this layer as longitude and latitude. Use .gpkg, or set or change the CRS."
        )
    layer = layer.set_crs(":".join(authority), allow_override=True)
    if layer.has_m.any():
        emit_warning(
            GeoweightedWarning("GeoJSON has no M values, so they are left out. Use .gpkg.")
        )
    options = {"AUTODETECT_JSON_STRINGS": "NO"}  # the text "[1]" is not an array
    if index.name == "id" and not index.hasnans:
        id_field = make_field_names([*layer, "feature_id"])[-1]
        layer[id_field] = index if index.dtype.kind == "i" else index.astype(str)
        options["ID_FIELD"] = id_field
    _write_with_gdal(layer, path, "GeoJSON", tags, options)
    verify_geojson(path, len(layer))


def _write_with_gdal(
    layer: gpd.GeoDataFrame,
    path: Path,
    driver: str,
    tags: dict[str, str],
    layer_options: dict[str, str],
    geometry_type: str | None = None,
) -> None:
    """Write a single-layer file, with ``tags`` as JSON in the layer's description."""
    with open_gdal_path(path, is_output=True) as target:
        pyogrio.write_dataframe(
            layer,
            target,
            path.stem,
            driver,
            geometry_type=geometry_type,
            promote_to_multi=False,
            use_arrow=True,
            layer_options={"DESCRIPTION": json.dumps(tags, ensure_ascii=False), **layer_options},
        )
