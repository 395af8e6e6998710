"""The steps that text tables and workbooks share: header detection and conversion of cells."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..exceptions import format_names
from ..messages import Message, Option
from .read_options import ReadOptions, normalize_name
from .type_inference import STRING_DTYPE, infer_column_types

# Empirical: covers titles and notes above a table, and bounds the cost of the search.
MAX_HEADER_SEARCH_ROWS = 100
# The thresholds for a totals row are empirical. In a short table, or with one dominant value, the
# last row can equal the sum of the others by chance. The tolerance allows for a rounded total.
_MIN_ROWS_FOR_TOTAL = 10
_MIN_TOTAL_TO_MAX_RATIO = 2
_TOTAL_RELATIVE_TOLERANCE = 1e-6


class HeaderMatch(NamedTuple):
    """The most likely first row of a table, and the evidence that the rows were split correctly.

    Attributes
    ----------
    row_index : int
        The index of the header, or of the first data row if there is no header.
    requested_count : int
        How many of the requested columns that row names.
    is_full : bool
        Whether it has the modal number of cells, at least two, and a header's are mostly filled.
    separator_penalty : int
        Positive if its cells still contain characters that are likely separators.
    modal_row_count : int
        How many rows have the modal number of cells.
    """

    row_index: int
    requested_count: int
    is_full: bool
    separator_penalty: int
    modal_row_count: int


def find_header(rows: list[list[str]], options: ReadOptions) -> HeaderMatch:
    """Find the first row that names the most requested columns, preferring a full row."""
    if not rows:
        return HeaderMatch(0, 0, False, 0, 0)
    requested_names = set()
    if options.has_header:
        requested_names = set(map(normalize_name, options.requested_columns))
    widths = [len(row) for row in rows if any(row)] or [0]
    modal_width = max(set(widths), key=lambda width: (widths.count(width), width))

    def score_row(row_index: int) -> tuple[int, bool]:
        row = rows[row_index]
        is_mostly_filled = 2 * sum(bool(cell.strip()) for cell in row) > modal_width
        is_full = len(row) == modal_width > 1 and (is_mostly_filled or not options.has_header)
        return len(requested_names & set(map(normalize_name, row))), is_full

    row_index = max(range(len(rows)), key=score_row)
    requested_count, is_full = score_row(row_index)
    penalty = _score_remaining_separators(rows[row_index], options.has_header)
    return HeaderMatch(row_index, requested_count, is_full, penalty, widths.count(modal_width))


def _score_remaining_separators(row: list[str], has_header: bool) -> int:
    """Return 2 for a semicolon or tab within a cell, plus 1 for a space within a data cell.

    Without a header, "1,5;2,5" and "1,5 2,5" split evenly at either character.
    """
    text = "".join(cell.strip() for cell in row)
    penalty = 2 if ";" in text or "\t" in text else 0
    if " " in text and not has_header:
        penalty += 1
    return penalty


def build_table(cells: pd.DataFrame, separator: str, options: ReadOptions) -> pd.DataFrame:
    """Convert raw ``cells``, from the header row down, to a table with named and typed columns.

    Blank rows and repeated headers are dropped, and so are blank columns if there is a header.
    ``separator`` is empty for a workbook.
    """
    is_blank = cells.apply(lambda column: column.astype(STRING_DTYPE).fillna("").str.strip() == "")
    is_data_row = ~is_blank.all(axis=1)
    cells = cells.mask(is_blank)
    if options.has_header:
        cells = cells.loc[:, ~is_blank.all(axis=0)]
    names = [f"column{number}" for number in range(1, cells.shape[1] + 1)]
    if options.has_header and is_data_row.any():
        header = cells.loc[is_data_row.idxmax()].astype(STRING_DTYPE).fillna("")
        names = [
            cell.lstrip("\ufeff").strip() or default_name
            for cell, default_name in zip(header, names, strict=True)
        ]
        # A paginated export repeats the header.
        is_data_row &= (cells.astype(STRING_DTYPE).fillna("") != header).any(axis=1)
    _check_unique_names(names)
    cells = cells[is_data_row].set_axis(names, axis=1).reset_index(drop=True)
    table = infer_column_types(cells, separator, options)
    requested_names = options.match_requested_columns(names)
    _check_no_totals_row(table[requested_names].select_dtypes("number").astype(float))
    return table


def _check_unique_names(names: list[str]) -> None:
    if len(set(names)) < len(names):
        duplicates = sorted({name for name in names if names.count(name) > 1})
        raise ValueError(
            Message(
                t"There are several columns called {format_names(duplicates)}. Rename all but "
                t"one, or if the file has no header pass {Option('no_header', True)}."
            )
        )


def _check_no_totals_row(values: pd.DataFrame) -> None:
    """Raise ValueError if the last row sums the others, which a fit would treat as an outlier."""
    if len(values) < _MIN_ROWS_FOR_TOTAL:
        return
    last_row = values.iloc[-1]
    other_rows = values.iloc[:-1]
    is_sum = np.isclose(last_row, other_rows.sum(), rtol=_TOTAL_RELATIVE_TOLERANCE)
    is_total = is_sum & (last_row > _MIN_TOTAL_TO_MAX_RATIO * other_rows.abs().max())
    if is_total.any():
        raise ValueError(
            f"The last row is a total: in {format_names(values.columns[is_total])} it is the sum "
            "of the other rows. Delete it from the file."
        )
