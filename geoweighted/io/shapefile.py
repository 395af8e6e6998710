"""Writes shapefiles without rounding numbers or truncating text."""

from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio

from ..exceptions import format_names
from .gdal_paths import open_gdal_path
from .geometry_types import get_measured_geometry_type
from .integrity import verify_shapefile

# The limits of the DBF format.
MAX_FIELD_NAME_BYTES = 10
_MAX_TEXT_BYTES = 254
# GDAL reads a numeric field of more than 18 characters as a real, which rounds large integers.
_INTEGER_LIMIT = 10**18
# The longest text of a float64: a sign, "0.", five zeros and 17 significant digits.
_REAL_FIELD_WIDTH = 25
# GDAL's default. Any positive count makes readers treat the field as real.
_REAL_FIELD_DECIMALS = 15
# A DBF starts with a header block and then one descriptor block for each field.
_DBF_BLOCK_BYTES = 32
_DESCRIPTOR_TYPE_OFFSET = 11
_DESCRIPTOR_DECIMALS_OFFSET = 17


def write_shapefile(layer: gpd.GeoDataFrame, path: Path) -> None:
    """Write and verify a flattened ``layer`` whose column names are valid field names.

    GDAL prints reals with 15 fixed decimals, which turns 1e-20 into 0 and cannot hold 1e30. They
    are therefore written as text in full precision, with exponents as ArcGIS writes them, and
    those fields are then marked as numeric.
    """
    geometry_type = _get_geometry_type(layer)
    table, real_field_indices = _encode_attributes(layer)
    with open_gdal_path(path, is_output=True) as target:
        pyogrio.write_arrow(
            table,
            target,
            driver="ESRI Shapefile",
            encoding="UTF-8",
            geometry_name=layer.geometry.name,
            geometry_type=geometry_type,
            crs=layer.crs.to_wkt() if layer.crs else None,
        )
    path.with_suffix(".shp").replace(path)  # GDAL writes .shp for .SHP
    verify_shapefile(path, len(layer))
    _mark_fields_numeric(path.with_suffix(".dbf"), real_field_indices)


def _get_geometry_type(layer: gpd.GeoDataFrame) -> str:
    """Return pyogrio's name for the layer's geometry type. Raise ValueError if it has several."""
    base_types = set(layer.geom_type.dropna().str.removeprefix("Multi"))
    if len(base_types) > 1:
        raise ValueError(
            f"A shapefile holds one geometry type, not {format_names(sorted(base_types))}. "
            "Use .gpkg."
        )
    base_type = "MultiPoint" if (layer.geom_type == "MultiPoint").any() else base_types.pop()
    if measured_type := get_measured_geometry_type(layer.geometry, base_type):
        return measured_type
    return f"{base_type} Z" if layer.has_z.any() else base_type


def _encode_attributes(layer: gpd.GeoDataFrame) -> tuple[pa.Table, list[int]]:
    """Return the layer with text for what a DBF would alter, and the indices of the real fields."""
    table = pa.table(layer.to_arrow(index=False))
    attribute_names = [name for name in table.column_names if name != layer.geometry.name]
    real_field_indices = []
    for field_index, name in enumerate(attribute_names):
        column = table[name]
        field = name
        if pa.types.is_floating(column.type):
            column = pc.utf8_lpad(column.cast(pa.float64()).cast(pa.string()), _REAL_FIELD_WIDTH)
            field = pa.field(name, pa.string(), metadata={"GDAL:OGR:width": str(_REAL_FIELD_WIDTH)})
            real_field_indices.append(field_index)
        elif not _has_exact_dbf_type(layer[name], column.type):
            column = column.cast(pa.string())
            if (pc.max(pc.binary_length(column)).as_py() or 0) > _MAX_TEXT_BYTES:
                raise ValueError(
                    f"Column {name!r} has text longer than a shapefile's {_MAX_TEXT_BYTES} bytes. "
                    "Use .gpkg."
                )
        table = table.set_column(table.column_names.index(name), field, column)
    return table, real_field_indices


def _has_exact_dbf_type(column: pd.Series, arrow_type: pa.DataType) -> bool:
    """Return True for Booleans, dates, and integers that are small enough to stay exact."""
    if pa.types.is_integer(arrow_type):
        return not (column.abs() >= _INTEGER_LIMIT).any()
    return pa.types.is_boolean(arrow_type) or pa.types.is_date(arrow_type)


def _mark_fields_numeric(dbf_path: Path, field_indices: list[int]) -> None:
    """Change the type of text fields to real, in the DBF's header."""
    with dbf_path.open("r+b") as file:
        for field_index in field_indices:
            descriptor_offset = _DBF_BLOCK_BYTES * (field_index + 1)
            file.seek(descriptor_offset + _DESCRIPTOR_TYPE_OFFSET)
            file.write(b"N")
            file.seek(descriptor_offset + _DESCRIPTOR_DECIMALS_OFFSET)
            file.write(bytes([_REAL_FIELD_DECIMALS]))
