"""Writes CSV files that are safe to open in a spreadsheet."""

import codecs
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from .flatten import convert_to_wkt


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a flattened ``table`` as UTF-8, with formulas escaped and the geometry as WKT.

    The geometry column is renamed ``WKT``, which GDAL recognizes, unless that name is in use.
    """
    names = [
        "WKT" if column.dtype == "geometry" and "WKT" not in table else name
        for name, column in table.items()
    ]
    arrays = [_encode_column(column) for _, column in table.items()]
    arrow_table = pa.table(arrays, list(_escape_csv_formulas(pd.Series(names))))
    with path.open("wb") as file:
        file.write(codecs.BOM_UTF8)  # or Excel would not read it as UTF-8
        pyarrow.csv.write_csv(arrow_table, file)


def _encode_column(column: pd.Series) -> pa.Array:
    """Return the column as an Arrow array, with geometries as WKT and formulas escaped."""
    if column.dtype == "geometry":
        column = convert_to_wkt(column)
    elif column.dtype.kind == "O":
        column = _escape_csv_formulas(column)
    return pa.Array.from_pandas(column)


def _escape_csv_formulas(column: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula (CSV injection)."""
    text = column.astype("string")
    is_formula = text.str.match(r"\s*[-+=@]|[\t\r]") & ~text.str.fullmatch(r"[-+]?[\d.]+")
    return text.mask(is_formula.fillna(False), "'" + text)
