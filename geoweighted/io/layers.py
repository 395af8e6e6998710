"""Reads vector layers through GDAL."""

import json
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio

from ..exceptions import GeoweightedWarning, emit_warning, ignore_warning
from .gdal_paths import open_gdal_path
from .read_options import ReadOptions

# Integers with missing values would otherwise be converted to floats.
_NULLABLE_DTYPES = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int16(): pd.Int16Dtype(),
    pa.int32(): pd.Int32Dtype(),
    pa.int64(): pd.Int64Dtype(),
}


def read_layer(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read one layer, as a GeoDataFrame if it has geometries.

    GeoJSON feature ids become the index. A database's feature ids become the first column, unless
    they are 1, 2, 3, ...
    """
    with open_gdal_path(path) as source, ignore_warning("Measured .M. geometry"):  # Arrow keeps M
        # QGIS stores its styles in the table layer_styles.
        names = [name for name, _ in pyogrio.list_layers(source) if name != "layer_styles"]
        layer = options.select_layer(names)
        layer_info = pyogrio.read_info(source, layer, options.encoding)
        arguments = _build_read_arguments(layer_info, options.encoding)
        try:
            table = pyogrio.read_dataframe(source, layer, **arguments)
            pa.table(table.select_dtypes("string")).validate(full=True)
        except pa.ArrowException as error:
            raise UnicodeError("some cells are invalid") from error
        except NotImplementedError:  # Shapely has no curves
            emit_warning(
                GeoweightedWarning(f"The curves in {path.name} are approximated by line segments.")
            )
            table = _read_linearized_layer(source, layer, arguments)
    if layer_info["driver"] == "GeoJSON":
        text = path.read_text(options.encoding or "utf-8-sig")
        return table.set_axis(_parse_feature_ids(text, len(table)))
    # Other tables may join on a database's keys, and a new file would renumber the rows.
    fid_column = layer_info["fid_column"]
    is_sequential = (table.index == np.arange(1, len(table) + 1)).all()
    if fid_column and fid_column not in table and not is_sequential:
        table.insert(0, fid_column, table.index)
    return table.reset_index(drop=True)


def _build_read_arguments(layer_info: dict[str, Any], encoding: str | None) -> dict[str, object]:
    """Return the keywords with which ``pyogrio.read_dataframe`` preserves values and types."""
    # With Arrow, pyogrio does not apply its default, such as Latin-1 for a DBF without a .cpg.
    default_encoding = None if layer_info["encoding"] == "UTF-8" else layer_info["encoding"]
    arguments: dict[str, object] = {
        "encoding": encoding or default_encoding,
        "use_arrow": True,
        "arrow_to_pandas_kwargs": {"types_mapper": _NULLABLE_DTYPES.get},
        "fid_as_index": True,
        "mixed_offsets_as_utc": False,
    }
    if layer_info["driver"] == "GeoJSON":
        arguments["DATE_AS_STRING"] = "YES"
    return arguments


def _read_linearized_layer(
    source: Path, layer: str, arguments: dict[str, object]
) -> gpd.GeoDataFrame:
    """Read the attributes with Arrow, and the geometries without it, which linearizes curves."""
    shapes = pyogrio.read_dataframe(source, layer, columns=[], use_arrow=False, fid_as_index=True)
    attributes = pyogrio.read_dataframe(source, layer, read_geometry=False, **arguments)
    return gpd.GeoDataFrame(attributes, geometry=shapes.geometry)


def _parse_feature_ids(text: str, feature_count: int) -> pd.Index:
    """Return the ids in GeoJSON ``text``, or a RangeIndex if no feature has one.

    GDAL does not distinguish ids from the row numbers that it assigns.
    """
    # The hook reduces each feature to its id, so that the geometries are not held in memory.
    ids = json.loads(
        text, strict=False, object_hook=lambda item: item.get("features", item.get("id"))
    )
    if not isinstance(ids, list):  # a single Feature
        ids = [ids]
    if len(ids) != feature_count:
        raise ValueError(
            f'Only {feature_count} of its {len(ids)} features have the type "Feature".'
        )
    return pd.Index(ids, name="id") if ids.count(None) < len(ids) else pd.RangeIndex(len(ids))
