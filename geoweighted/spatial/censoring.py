"""Reads numeric columns that have left-censored cells, such as ``<2``."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from ..engine import Array
from ..exceptions import format_count, format_names
from ..messages import Message, Option
from .datetimes import is_date_column
from .dtypes import normalize_dtype, to_stripped_text
from .validation import require_columns, to_float_array

CENSORING_PREFIX_PATTERN = r"^(?:<=?|≤)\s*"


def split_censored_cells(column: pd.Series) -> tuple[pd.Series, Array]:
    """Return ``column`` with each cell such as ``<2`` replaced by its limit, and their mask."""
    column = normalize_dtype(column)
    is_censored = np.zeros(len(column), bool)
    if column.dtype.kind != "O" or column.dtype == "geometry" or is_date_column(column):
        return column, is_censored
    text = to_stripped_text(column)
    limits = text.str.replace(CENSORING_PREFIX_PATTERN, "", regex=True)
    is_limit = (limits != text) & pd.to_numeric(limits, errors="coerce").notna()
    is_censored = is_limit.to_numpy(bool, na_value=False)
    return (text.mask(is_censored, limits.array) if is_censored.any() else column), is_censored


def check_not_censored(table: pd.DataFrame, names: Sequence[Hashable]) -> None:
    """Raise ValueError if a named column has censored cells, for a model that could impute them."""
    require_columns(table.columns, names)
    for name in names:
        _, is_censored = split_censored_cells(table[name])
        if is_censored.any():
            examples = format_names(table[name][is_censored].unique()[:3])
            raise ValueError(
                Message(
                    t"Column {name!r} has {format_count(is_censored.sum(), 'cell')} below a "
                    t"detection limit, such as {examples}. Fit with {Option('missing', 'impute')}, "
                    t"which estimates values below their limits. Marking them as missing would "
                    t"discard the lowest values."
                )
            )


def read_censored_columns(
    table: pd.DataFrame, names: Sequence[Hashable], keep_codes: bool
) -> tuple[Array, Array]:
    """Return the values (columns, rows), with a censored cell's limit, and the censoring mask."""
    require_columns(table.columns, names)
    values = np.empty((len(names), len(table)))
    is_censored = np.empty(values.shape, bool)
    for index, name in enumerate(names):
        column, is_censored[index] = split_censored_cells(table[name])
        values[index] = to_float_array(column, keep_codes)
    return values, is_censored
