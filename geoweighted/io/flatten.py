"""Converts the index and columns of a table to types that file formats can store."""

import json
from collections.abc import Callable, Iterable

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

_CONTAINERS = (list, tuple, dict, np.ndarray)
# NumPy's integers and booleans have no missing value.
_NULLABLE_DTYPES = {
    pa.bool_(): pd.BooleanDtype(),
    **{
        pa.type_for_alias(name.lower()): pd.api.types.pandas_dtype(name)
        for bit_count in (8, 16, 32, 64)
        for name in (f"Int{bit_count}", f"UInt{bit_count}")
    },
}
_VIEW_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def flatten_table(table: pd.DataFrame, supports_binary: bool = False) -> pd.DataFrame:
    """Return a copy of ``table`` that GDAL and the CSV writer can store.

    A named or non-integer index becomes leading columns. Lists and mappings become JSON, inactive
    geometry columns WKT, and durations, periods, intervals and mixed objects text. Bytes become
    hexadecimal text unless ``supports_binary``.
    """
    table = _convert_columns(table, _to_plain_dtype)
    if any(table.index.names) or table.index.dtype.kind not in "iu":
        table = _prepend_index_columns(table)
    table = table.reset_index(drop=True).rename(columns=str)
    for name, column in table.items():
        inferred_type = infer_dtype(column) if column.dtype == object else ""
        if column.dtype == "geometry":
            if name != getattr(table, "active_geometry_name", None):
                table[name] = convert_to_wkt(column)
        elif inferred_type == "bytes" and not supports_binary:
            table[name] = column.map(lambda cell: cell.hex().upper(), na_action="ignore")
        elif inferred_type.startswith("mixed") and _has_containers(column):
            json_array = pa.array(_serialize_cells(column), pa.json_())
            table[name] = pd.arrays.ArrowExtensionArray(json_array)
        elif (
            column.dtype.kind == "m"
            or isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype)
            or inferred_type.startswith(("mixed", "empty"))
        ):
            table[name] = column.astype("string")
    return table


def _prepend_index_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with each index level as a leading column, unless a column duplicates it.

    A level that has the name of a column with other values gets a trailing underscore.
    """
    index = table.index
    level_names = [
        name or (f"index_{level}" if index.nlevels > 1 else "index")
        for level, name in enumerate(index.names)
    ]
    levels = index.to_frame(index=False).set_axis(level_names, axis=1)
    levels = _convert_columns(levels, _to_plain_dtype)
    duplicate_names = [
        name for name in levels if name in table and _is_equal_as_text(levels[name], table[name])
    ]
    levels = levels.drop(columns=duplicate_names)
    levels = levels.rename(columns=lambda name: f"{name}_" if name in table else name)
    return pd.concat([table.reset_index(drop=True), levels], axis=1)[[*levels, *table]]


def _has_containers(column: pd.Series) -> bool:
    return any(isinstance(cell, _CONTAINERS) for cell in column)


def prepare_for_parquet(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of ``table`` with text for interval categories and mixed-type columns."""
    table = _convert_columns(table, _to_parquet_dtype).rename(columns=str)
    if table.index.nlevels == 1 and isinstance(table.index.dtype, pd.ArrowDtype):
        table.index = pd.Index(_to_parquet_dtype(pd.Series(table.index)))
    for name, column in table.items():
        if isinstance(getattr(column.dtype, "categories", None), pd.IntervalIndex):
            table[name] = column.astype("string")
        elif column.dtype == object and infer_dtype(column).startswith("mixed"):
            texts = _serialize_cells(column)
            if not _is_lossless_in_arrow(column, texts):
                table[name] = pd.array(texts, "string")
    return table


def _is_lossless_in_arrow(column: pd.Series, texts: list[str | None]) -> bool:
    """Return True if the cells still serialize to ``texts`` after conversion to an Arrow array."""
    try:
        array = pa.array(column, from_pandas=True)
        # Parquet has no empty struct, and any struct gives each object the keys of the others.
        return "struct<>" not in str(array.type) and _serialize_cells(array.to_pylist()) == texts
    except pa.ArrowException, TypeError:
        return False


def _convert_columns(
    table: pd.DataFrame, convert: Callable[[pd.Series], pd.Series]
) -> pd.DataFrame:
    """Return a shallow copy with ``convert`` applied to each column, matched by position."""
    converted = table.copy(deep=False)
    for index, (_, column) in enumerate(table.items()):
        values = convert(column)
        if values is not column:
            converted.isetitem(index, values.array)
    return converted


def _to_plain_dtype(column: pd.Series) -> pd.Series:
    """Convert sparse, categorical and Arrow columns to NumPy, nullable or string dtypes."""
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = _to_plain_dtype(pd.Series(column.cat.categories))
        if categories.dtype.kind in "iub":
            categories = categories.convert_dtypes()
        elif categories.dtype.kind != "f" and infer_dtype(categories) != "bytes":
            categories = categories.astype("string")
        return pd.Series(categories.array.take(column.cat.codes.to_numpy(), allow_fill=True))
    if not isinstance(column.dtype, pd.ArrowDtype) or column.dtype.pyarrow_dtype == pa.json_():
        return column
    values = pa.chunked_array(column.array.__arrow_array__())
    if pa.types.is_dictionary(values.type):
        value_type = _VIEW_TYPES.get(values.type.value_type, values.type.value_type)
        chunks = [chunk.dictionary.cast(value_type).take(chunk.indices) for chunk in values.chunks]
        values = pa.chunked_array(chunks, value_type)
    if pa.types.is_nested(values.type):  # to_pandas would convert integers with nulls to floats
        return pd.Series(values.to_pylist(), dtype=object)
    values = values.cast(_VIEW_TYPES.get(values.type, values.type))
    return values.to_pandas(types_mapper=_NULLABLE_DTYPES.get)


def _to_parquet_dtype(column: pd.Series) -> pd.Series:
    """Convert the dtypes that Arrow cannot write, or that pandas cannot parse when it reads."""
    if isinstance(column.dtype, pd.ArrowDtype):
        try:
            pd.api.types.pandas_dtype(column.dtype.name)
        except TypeError, ValueError, NotImplementedError:
            return _to_plain_dtype(column)
        if column.dtype.pyarrow_dtype in _VIEW_TYPES:
            return _to_plain_dtype(column)
    return _to_plain_dtype(column) if isinstance(column.dtype, pd.SparseDtype) else column


def convert_to_wkt(column: pd.Series) -> pd.Series:
    """Return the geometries as WKT in full precision."""
    return gpd.GeoSeries(column).to_wkt(rounding_precision=-1)


def _is_equal_as_text(left: pd.Series, right: pd.Series) -> bool:
    return left.astype("string").array.equals(right.astype("string").array)


def _serialize_cells(cells: Iterable[object]) -> list[str | None]:
    """Return each cell as text: JSON for a container, and None for a missing value."""

    def encode_json_item(item: object) -> object:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    def serialize_cell(cell: object) -> str | None:
        if isinstance(cell, _CONTAINERS):
            return json.dumps(cell, ensure_ascii=False, default=encode_json_item)
        return None if pd.isna(cell) else str(cell)

    return [serialize_cell(cell) for cell in cells]
