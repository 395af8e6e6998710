"""The times of a format 1 model, which are stored as typed, with the values that 0.2.0 read.

Release 0.2.0 never read a two-digit year first, took no time zone from an Arrow dtype, and took
numbers for dates only if all that it sampled were YYYYMMDD.
"""

import pandas as pd

from ...spatial.datetimes import (
    COMPACT_DATE_PATTERN,
    FieldOrder,
    TimeAxis,
    is_date_column,
    parse_dates,
    to_epoch_days,
)

_FIELD_ORDERS: tuple[FieldOrder, ...] = ("mdy", "dmy")
_SAMPLE_SIZE = 1000  # of a numeric column, as in 0.2.0


def detect_clock(column: pd.Series) -> TimeAxis:
    """Return the time axis that 0.2.0 chose for the stored ``time`` column."""
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return TimeAxis(column.name, True, getattr(column.dtype, "tz", None))
    step = 1 + len(column) // _SAMPLE_SIZE if column.dtype.kind in "fiu" else 1
    cells = column.iloc[::step].dropna().astype("string").str.strip()
    cells = cells[cells != ""]
    is_compact = cells.str.fullmatch(rf"{COMPACT_DATE_PATTERN}(\.0)?").all()
    has_text = pd.to_numeric(cells, errors="coerce").isna().any()
    return TimeAxis(column.name, bool(len(cells) and (is_compact or has_text)))


def convert_time_column(column: pd.Series) -> pd.Series:
    """Return dates as datetime64, and numbers unchanged. Numbers also need `detect_clock`."""
    time_axis = detect_clock(column)
    if not time_axis.has_dates:
        return column
    timestamps = parse_dates(column, _FIELD_ORDERS)
    if time_axis.timezone is None and timestamps.dt.tz is not None:
        return timestamps.dt.tz_convert(None)
    return timestamps


def convert_variable_column(column: pd.Series) -> pd.Series:
    """Return datetime64 for dates that only 0.2.0 can read, and any other column unchanged.

    Text stays text wherever it can, since it may be the labels of ``C()`` or of classes.
    """
    if column.dtype.kind != "O" or not is_date_column(column):
        return column
    try:
        to_epoch_days(column)
    except ValueError:
        try:
            return parse_dates(column, _FIELD_ORDERS)
        except ValueError:  # 0.2.0 could not read these as dates either, so they are labels
            return column
    return column
