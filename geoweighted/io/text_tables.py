"""Reads delimited text tables, detecting the separator and the header row."""

import csv
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import pandas as pd

from ..exceptions import format_names
from .read_options import ReadOptions
from .tables import MAX_HEADER_SEARCH_ROWS, build_table, find_header
from .type_inference import STRING_DTYPE

_SEPARATORS = ",;\t| "
# Below the csv module's field size limit of 131,072, which a long WKT cell can exceed.
_MAX_SAMPLED_LINE_LENGTH = 100_000


class _Layout(NamedTuple):
    """How a text table is laid out.

    ``header_index`` counts the lines above the table. ``is_padded`` means that spaces follow the
    separators. ``short_header`` is the header if it lacks a cell above a column of row names.
    """

    separator: str
    header_index: int
    is_padded: bool
    short_header: list[str] | None


def read_text_table(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read a table separated by commas, semicolons, tabs, bars or spaces, below any title lines."""
    with path.open(encoding=options.encoding or "utf-8-sig", newline="") as file:
        lines = [line.lstrip("\ufeff") for line in islice(file, MAX_HEADER_SEARCH_ROWS)]
        if any("\0" in line for line in lines):
            raise UnicodeError("it has null characters, as UTF-16 has")
        layout = _detect_layout(lines, options)
        cells = _read_cells(file, layout)
        if layout.separator == " " and cells.iloc[1:, -1].fillna("").eq("").any():
            _check_no_short_rows(file, layout.header_index, cells.shape[1])
    if layout.short_header is not None:
        cells.iloc[0] = ["", *layout.short_header]
    return build_table(cells, layout.separator, options)


def _detect_layout(lines: list[str], options: ReadOptions) -> _Layout:
    """Infer the layout from the first ``lines`` of a file."""
    separator, header_index = _detect_separator(lines, options)
    lines = lines[header_index:]
    rows = [row for line in lines if (row := _split_line(line, separator))]
    if not rows:
        raise ValueError("It is empty.")
    has_row_names = options.has_header and _detect_row_names(lines, rows, separator)
    is_padded = f"{separator} " in lines[0] or f'{separator} "' in "".join(lines)
    return _Layout(separator, header_index, is_padded, rows[0] if has_row_names else None)


def _detect_separator(lines: list[str], options: ReadOptions) -> tuple[str, int]:
    """Return the separator that gives the most plausible header, and that header's line index."""
    headers = {
        separator: find_header([_split_line(line, separator) for line in lines], options)
        for separator in _SEPARATORS
    }

    def score_separator(separator: str) -> tuple[int, ...]:
        header = headers[separator]
        return (
            header.requested_count,
            header.is_full,
            -header.separator_penalty,
            separator != " ",  # spaces also occur within names
            header.modal_row_count,
        )

    separator = max(headers, key=score_separator)
    return separator, headers[separator].row_index


def _detect_row_names(lines: list[str], rows: list[list[str]], separator: str) -> bool:
    """Return True if each data row starts with a name that has no header, as in R's write.table.

    Raise ValueError if the rows have an extra cell but are not quoted or numbered as R's are.
    """
    header, *data_rows = rows
    has_extra_cell = {len(row) for row in data_rows} == {len(header) + 1}
    if not has_extra_cell or not any(row[-1] for row in data_rows):  # or a trailing separator
        return False
    is_quoted = all(line.startswith('"') for line in lines[:2])
    is_numbered = separator.isspace() and data_rows[0][0] == "1"
    if not (is_quoted or is_numbered):
        raise ValueError(
            "Its rows differ in length from its header, by one cell. If each starts with a row "
            f"name, start the header with one too. Put quotes around cells with {separator!r}."
        )
    return True


def _read_cells(file: TextIO, layout: _Layout) -> pd.DataFrame:
    """Read every cell as text, with the header as the first row."""
    file.seek(0)
    for _ in range(layout.header_index):
        file.readline()
    is_space_separated = layout.separator == " "
    try:
        return pd.read_csv(
            file,
            sep=r"\s+" if is_space_separated else layout.separator,
            header=None,
            names=None if layout.short_header is None else range(len(layout.short_header) + 1),
            dtype=STRING_DTYPE,
            na_filter=False,
            skipinitialspace=layout.is_padded or is_space_separated,
        )
    except pd.errors.ParserError as error:
        reason = str(error).split("error: ")[-1].strip()
        raise ValueError(
            f"Its rows differ in length, counting lines from its header: {reason}. Put quotes "
            f"around cells that hold a {layout.separator!r}."
        ) from error


def _check_no_short_rows(file: TextIO, header_index: int, column_count: int) -> None:
    """Raise ValueError if a space-separated row omits a cell, which shifts those after it."""
    file.seek(0)
    rows = csv.reader(map(str.strip, file), delimiter=" ", skipinitialspace=True)
    for row_index, row in enumerate(rows):
        if row_index > header_index and 0 < len(row) < column_count:
            raise ValueError(
                f"Its rows differ in length, at {format_names(row)}. Write NA for missing values."
            )


def _split_line(line: str, separator: str) -> list[str]:
    """Split one line into cells, respecting quotes. An empty line has none."""
    text = line[:_MAX_SAMPLED_LINE_LENGTH].strip("\r\n " if separator == " " else "\r\n")
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
