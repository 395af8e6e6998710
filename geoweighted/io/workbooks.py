"""Reads Excel workbooks, detecting the sheet and the header row."""

import re
from contextlib import closing
from itertools import zip_longest
from pathlib import Path

import pandas as pd
lazy import openpyxl
lazy from openpyxl.cell.read_only import ReadOnlyCell
lazy from openpyxl.worksheet.worksheet import Worksheet

from .read_options import ReadOptions
from .tables import MAX_HEADER_SEARCH_ROWS, build_table, find_header
from .type_inference import STRING_DTYPE


def read_workbook(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read one sheet, keeping the types of its cells. A formula gives its cached value."""
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # some programs store wrong dimensions
        sheet_name, header_index = _select_sheet(workbook.worksheets, options)
        table = build_table(_read_cells(workbook[sheet_name], header_index, None), "", options)
    for name, column in table.select_dtypes(exclude=["number", "string"]).items():
        table[name] = _convert_object_column(column)
    return table


def _select_sheet(sheets: list[Worksheet], options: ReadOptions) -> tuple[str, int]:
    """Return a sheet's name and the index of its header row.

    The sheet is ``options.layer``, or else the one that has the most requested columns.
    """
    headers = {}
    for sheet in sheets:
        cells = _read_cells(sheet, 0, MAX_HEADER_SEARCH_ROWS)
        if cells.count().any():
            rows = cells.astype(STRING_DTYPE).fillna("").to_numpy().tolist()
            headers[sheet.title] = find_header(rows, options)
    max_count = max((header.requested_count for header in headers.values()), default=0)
    candidates = [
        name
        for name, header in headers.items()
        if options.layer or header.requested_count == max_count
    ]
    sheet_name = options.select_layer(candidates)
    return sheet_name, headers[sheet_name].row_index


def _convert_object_column(column: pd.Series) -> pd.Series:
    """Infer the column's dtype. Timestamps that are all at midnight become dates."""
    column = column.convert_dtypes()
    if column.dtype.kind == "f":
        return column.astype(float)
    if column.dtype.kind == "M" and column.dt.normalize().equals(column):
        return column.dt.date
    return column


def _read_cells(sheet: Worksheet, start: int, stop: int | None) -> pd.DataFrame:
    """Read the zero-based rows ``start:stop`` as objects, padding short rows with None."""
    rows = (map(_read_cell_value, row) for row in sheet.iter_rows(start + 1, stop))
    return pd.DataFrame(dict(enumerate(zip_longest(*rows))), dtype=object)


def _read_cell_value(cell: ReadOnlyCell) -> object:
    """Return the value, or the displayed text of an integer in a format such as 00000 or 000-00."""
    number_format = cell.number_format if type(cell.value) is int and cell.value >= 0 else ""
    if not re.fullmatch(r"0[-0 \\]*0", number_format):
        return cell.value
    # The literal text after each digit placeholder. The first placeholder takes any extra digits.
    first_literal, *literals = number_format.replace("\\", "").split("0")[1:]
    digits = str(cell.value).zfill(len(literals) + 1)
    leading_digits = digits[: -len(literals)]
    trailing_digits = digits[-len(literals) :]
    trailing_text = "".join(map("".join, zip(trailing_digits, literals, strict=True)))
    return leading_digits + first_literal + trailing_text
