"""Validation of the user's columns, and their conversion to float arrays."""

from collections.abc import Hashable, Iterable, Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd
from pandas.api import types

from ..engine import Array
from ..exceptions import MissingDataWarning, format_count, format_names
from ..messages import Hint, Message
from .datetimes import is_date_column, to_epoch_days
from .dtypes import fill_masked_values, normalize_dtype, to_stripped_text
from .no_data import check_nodata_codes

type RowValues = pd.Series | Array | str | None  # a column's name, or a value for each row

# A practical limit: the cost of a window grows with the square of the variable count.
MAX_VARIABLES = 200
# Bounds the time that the regular expressions take to classify a text column.
_MAX_INSPECTED_VALUES = 10_000
# Empirical: up to this many distinct values such as "3 bed" are labels, and more are quantities.
_MAX_NUMBERED_LABELS = 12
# A range of a few units in the last place is rounding error.
_CONSTANT_TOLERANCE = 4 * np.finfo(float).eps

_CODE_OR_INTERVAL_PATTERN = "0[0-9]+|[0-9]+ ?(-|\u2013|to) ?[0-9]+.{0,8}"  # "007", "18-24 years"
_CURRENCY_PATTERN = r"([A-Z]{0,2}[$€£¥₹₩₽₺₪₫฿¢]|USD|EUR|GBP|CHF|kr\.?|zł|Kč|元|円)?"
_QUANTITY_PATTERN = (
    rf"[<>≤≥~≈=\s]*[-+(]?{_CURRENCY_PATTERN}[-+\d\s.,'\xa0]*\d([eE][-+]?\d+)?"
    rf"(,-)?[\s\xa0]*{_CURRENCY_PATTERN}([-)%‰]|°[CF]?)?"
)
_KNOWN_UNIT_PATTERN = r"([kcm]?m[²³23]?|[kmµ]?g|ha|ft|mi|lbs?)?"
_ANY_UNIT_PATTERN = r"([a-zµ/²³]{1,6}[23]?|[CF])?"


def require_columns(available: Iterable[Hashable], names: Iterable[Hashable]) -> None:
    """Raise ValueError unless each of ``names`` occurs exactly once in ``available``."""
    columns = list(available)
    for name in names:
        if columns.count(name) > 1:
            raise ValueError(f"There are several columns called {name!r}. Rename all but one.")
        if name not in columns:
            raise ValueError(_describe_missing_column(name, columns))


def _describe_missing_column(name: Hashable, columns: list[Hashable]) -> str:
    if any(str(column) == str(name) for column in columns):
        return (
            f"The column {name!r} is named by another type, such as a number for text. "
            "Rename them all with layer.rename(columns=str)."
        )
    by_folded_name = {str(column).strip().casefold(): column for column in columns}
    if matches := get_close_matches(str(name).casefold(), by_folded_name):
        suggestions = [by_folded_name[match] for match in matches]
        return f"There is no column {name!r}. Did you mean {format_names(suggestions)}?"
    return f"There is no column {name!r}. There are {format_names(columns, 30)}."


def check_variable_count(count: int, noun: str) -> None:
    """Raise ValueError if ``count`` exceeds `MAX_VARIABLES`. ``noun`` is plural."""
    if count > MAX_VARIABLES:
        raise ValueError(
            f"There are {count:,} {noun}, and the limit is {MAX_VARIABLES}. A local model of "
            "that many needs windows too wide to be local: choose fewer, or combine them first."
        )


def is_categorical_column(column: pd.Series) -> bool:
    """Return True for a Categorical, or for text that is neither dates nor mostly quantities."""
    column = normalize_dtype(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind != "O" or column.dtype == "geometry" or is_date_column(column):
        return False
    distinct_values = column.dropna().drop_duplicates().iloc[:_MAX_INSPECTED_VALUES]
    cells = to_stripped_text(distinct_values).dropna()
    if cells.empty:
        return False
    if cells.str.fullmatch(_CODE_OR_INTERVAL_PATTERN).any():
        return True
    # "3 bed" is a label, but "3 kg", "3.5 bar", or any of many such values, is a quantity.
    allows_any_unit = len(cells) > _MAX_NUMBERED_LABELS or cells.str.contains(r"\d[.,]\d").any()
    unit_pattern = _ANY_UNIT_PATTERN if allows_any_unit else _KNOWN_UNIT_PATTERN
    is_quantity = cells.str.fullmatch(_QUANTITY_PATTERN + unit_pattern)
    return bool(2 * is_quantity.sum() < len(cells))


def to_float_array(column: pd.Series, keep_codes: bool = True) -> Array:
    """Convert a column to floats (rows,), with NaN for missing cells and days since 1970 for dates.

    Non-numeric text and infinite values raise ValueError. So does a no-data code such as -9999,
    unless ``keep_codes`` is True.
    """
    column = normalize_dtype(column)
    if is_date_column(column):
        return to_epoch_days(column)
    if column.dtype.kind in "mc" or column.dtype == "geometry":
        raise ValueError(
            f"Column {column.name!r} holds {column.dtype} values, such as "
            f"{format_names(column.dropna().iloc[:2])}. Convert it to real numbers first."
        )
    if types.is_object_dtype(column) and types.infer_dtype(column) == "boolean":
        column = column.astype("boolean")
    if not types.is_numeric_dtype(column):
        column = _parse_numeric_text(column)
    values = column.to_numpy(float, na_value=np.nan)
    check_finite(values, column.name, column.index)
    if not keep_codes:
        check_nodata_codes(values, column.name)
    return values


def _parse_numeric_text(column: pd.Series) -> pd.Series:
    text = to_stripped_text(column)
    invalid_cells = text[pd.to_numeric(text, errors="coerce").isna() & text.notna()]
    if len(invalid_cells):
        missing_hint = Hint("replace them with NaN", "mark them as missing with --na-values")
        category_hint = Hint("C() in the formula", "--categorical")
        raise ValueError(
            Message(
                t"Column {column.name!r} must be numeric, but has text in "
                t"{format_count(len(invalid_cells), 'cell')}, such as "
                t"{format_names(invalid_cells.unique()[:3])}. Correct them, or {missing_hint}. If "
                t"they are the categories of a predictor, declare it with {category_hint}."
            )
        )
    return text.astype("Float64")


def check_finite(values: Array, name: Hashable, index: pd.Index) -> None:
    """Raise ValueError if the column ``name`` has infinite ``values``. NaN is allowed."""
    is_infinite = np.isinf(values)
    if is_infinite.any():
        raise ValueError(
            f"Column {name!r} has infinite values ({values[is_infinite][0]}) in rows "
            f"{format_names(index[is_infinite][:3])}. Correct them, or replace them with NaN."
        )


def read_numeric_columns(
    table: pd.DataFrame, names: Sequence[Hashable], keep_codes: bool = True
) -> Array:
    """Convert the named columns by `to_float_array`, into an array (columns, rows)."""
    require_columns(table.columns, names)
    values = np.empty((len(names), len(table)))
    for index, name in enumerate(names):
        values[index] = to_float_array(table[name], keep_codes)
    return values


def check_not_constant(values: Array, names: Sequence[Hashable]) -> None:
    """Raise ValueError if a column of ``values`` (columns, rows) is constant to rounding."""
    for name, column in zip(names, values, strict=True):
        if np.ptp(column) <= _CONSTANT_TOLERANCE * abs(column[0]):
            raise ValueError(
                f"Column {name!r} is constant: every row in use is {column[0]:g}. Leave it out."
            )


def find_complete_rows(
    missing_masks: dict[Hashable, Array], advice: str = ""
) -> tuple[Array, list[MissingDataWarning]]:
    """Return the positions of the rows with no missing value, and a warning if there are others.

    ``missing_masks`` maps a column's name to a boolean array (rows,) that is True where missing.
    ``advice`` is appended to the warning.
    """
    is_missing = np.logical_or.reduce(list(missing_masks.values()))
    if not is_missing.any():
        return np.arange(len(is_missing)), []
    counts = [f"{name}: {mask.sum():,}" for name, mask in missing_masks.items() if mask.any()]
    message = Message(
        t"{is_missing.sum():,} of {len(is_missing):,} rows have missing values "
        t"({', '.join(counts)}). They are left out, and their results are missing.{advice}"
    )
    return np.flatnonzero(~is_missing), [MissingDataWarning(message)]


def require_rows(complete_count: int, total_count: int, min_count: int) -> None:
    """Raise ValueError if the input is empty, or has fewer than ``min_count`` complete rows."""
    if not total_count:
        raise ValueError("The input is empty: it has no rows.")
    if complete_count < min_count:
        count_text = format_count(complete_count, "sample")  # scikit-learn's checks need this noun
        if complete_count < total_count:
            count_text += f" without missing values (of {total_count:,})"
        raise ValueError(
            f"This model needs at least {min_count} rows, and has {count_text}. "
            "Add rows, or fit a smaller model."
        )


def align_to_index(values: pd.Series, index: pd.Index, name: str) -> pd.Series:
    """Return the argument ``name``'s ``values``, one for each label of ``index``, in its order.

    A pandas object with the same labels is matched by label. Other input is matched by position,
    unless both sides have labels (not a RangeIndex) and these differ, which raises ValueError.
    """
    if not types.is_list_like(values):
        raise ValueError(f"{name}={values!r} must be a column's name, or a value for each row.")
    if len(values) != len(index):
        raise ValueError(f"{name} has {len(values):,} values for {len(index):,} rows.")
    if isinstance(values, pd.Series | pd.DataFrame) and not values.index.equals(index):
        if index.is_unique and index.isin(values.index).all():
            return values.loc[index]
        if not any(isinstance(labels, pd.RangeIndex) for labels in (index, values.index)):
            raise ValueError(
                f"The index of {name} does not match the rows' index. Give them the same labels, "
                f"or pass {name}.values to match by position."
            )
    return values


def drop_index_for_array_input(data: object, values: RowValues) -> RowValues:
    """Reset the index of ``values`` if ``data`` has no labels, so that rows match by position."""
    pandas_types = (pd.Series, pd.DataFrame)
    if isinstance(values, pandas_types) and not isinstance(data, pandas_types):
        return values.reset_index(drop=True)
    return values


def resolve_column(table: pd.DataFrame, argument: RowValues, name: str) -> pd.Series:
    """Return the column that ``argument`` names, or its values as a Series on the table's index.

    ``name`` is the parameter's name, for error messages and for values that have none.
    """
    if isinstance(argument, str):
        require_columns(table.columns, [argument])
        return table[argument]
    values = align_to_index(fill_masked_values(argument), table.index, name)
    if np.ndim(values) == 2 and np.shape(values)[1] == 1:
        values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) else np.ravel(values)
    column = pd.Series(values).set_axis(table.index)
    return column if column.name is not None else column.rename(name)
