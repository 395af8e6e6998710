"""Parsing of dates in any storage format, and the time axis of a layer."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import date, tzinfo
from typing import Literal, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from ..engine import Array
from ..exceptions import format_names
from ..messages import Hint, Message
from .dtypes import normalize_dtype, to_stripped_text

type TimeLike = float | str | date | np.datetime64
type FieldOrder = Literal["mdy", "dmy", "ymd"]  # of the day, month and year in 20/03/15

_MONTH_NAME = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_TIME_OF_DAY = r"((?:[ T,]+\d{1,2}:\d\d.*)?)"
# Its groups are the three date fields, in the order written, and the time of day.
_NUMERIC_DATE = rf"(\d{{1,4}})[-./] ?(\d{{1,2}})[-./] ?(\d{{4}}|\d\d?){_TIME_OF_DAY}"
_NAMED_MONTH_DATE = (
    rf"(?i:(?:\d\d?\w?\w?[-. ]+{_MONTH_NAME}|{_MONTH_NAME} \d\d?\w?\w?)[-, ]+(?:\d\d)?\d\d)"
    rf"{_TIME_OF_DAY}"
)
_YEAR_AND_MONTH = rf"\d{{4}}-\d\d|(?i:{_MONTH_NAME})[- ]\d{{4}}"
_TIMEZONE_SUFFIX = r":\d\d(?:\.\d+)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"
_COMPACT_MONTH = r"(?:1[6-9]|2[01])\d\d(?:0[1-9]|1[0-2])"
_COMPACT_DAY = r"(?:0[1-9]|[12]\d|3[01])"
COMPACT_DATE_PATTERN = _COMPACT_MONTH + _COMPACT_DAY
# YYYYMMDDhh[mm[ss]] starts at 1900, because recent Unix times have 10 digits and start with 16-18.
_COMPACT_TIME = rf"(?:19|20)\d\d(?:0[1-9]|1[0-2]){_COMPACT_DAY}(?:[01]\d|2[0-3])(?:[0-5]\d){{0,2}}"
_COMPACT_RANGE = (1e5, 1e14)  # 6 to 14 digits
# A column is of the kind that most of its cells are, and the others are errors. By chance, 12% of
# the numbers from 160000 to 219999 are a valid YYYYMM, and 4% of their 8-digit kind a YYYYMMDD.
_MAJORITY_FRACTION = 0.5
# Bounds the time that the regular expressions take to classify a text column.
_MAX_INSPECTED_CELLS = 1000
_FIELD_ORDERS: tuple[FieldOrder, ...] = ("mdy", "dmy", "ymd")
_CENTURY_PIVOT = "69"  # two-digit years are 1969 to 2068, as in POSIX
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
_DAY = pd.Timedelta(days=1)
_SECONDS_PER_DAY = 86_400


def is_date_column(column: pd.Series) -> bool:
    """Return True if the column has a date dtype, or most of its text is complete dates.

    Integers such as 19960423, and text such as 1.2.3, do not count.
    """
    column = normalize_dtype(column)
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    if column.dtype.kind != "O" or column.dtype.name in ("geometry", "category"):
        return False
    stride = 1 + len(column) // _MAX_INSPECTED_CELLS
    cells = column.iloc[::stride].dropna()
    if infer_dtype(cells) in ("date", "datetime"):
        return True
    text = to_stripped_text(cells).dropna()
    has_date_format = text.str.fullmatch(f"{_NUMERIC_DATE}|{_NAMED_MONTH_DATE}")
    has_date_marker = text.str.contains(r"\d{4}|/|[A-Za-z]")  # a full year, a slash or a name
    return bool(len(text) and (has_date_format & has_date_marker).mean() > _MAJORITY_FRACTION)


def to_epoch_days(column: pd.Series, timezone: tzinfo | None = None) -> Array:
    """Convert dates to days (rows,) since 1970-01-01 UTC, with NaN for missing cells.

    Naive times are in ``timezone``, or by default in UTC. A local time that occurs twice is taken
    as daylight saving time.
    """
    timestamps = parse_dates(column, _FIELD_ORDERS)
    if timestamps.dt.tz is None:
        is_daylight_saving = np.ones(len(timestamps), bool)
        timestamps = timestamps.dt.tz_localize(
            timezone or "UTC", is_daylight_saving, nonexistent="shift_forward"
        )
    return ((timestamps - _EPOCH) / _DAY).to_numpy(float, na_value=np.nan)


def parse_dates(column: pd.Series, field_orders: Sequence[FieldOrder]) -> pd.Series:
    """Convert a column to datetime64 values, with NaT for missing cells.

    Each of ``field_orders`` is tried on dates such as 20/03/15. Raise ValueError if none parses
    every cell, or if two that do give different dates.
    """
    column = normalize_dtype(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "M":
        return column
    codes, distinct_values = column.factorize()
    cells = to_stripped_text(pd.Series(distinct_values))
    text = _expand_compact_dates(cells, np.bincount(codes[codes >= 0]))
    candidates = _parse_in_each_order(text, field_orders)
    failures = [cells[candidate.isna() & cells.notna()] for candidate in candidates]
    invalid_cells = min(failures, key=len)
    if len(invalid_cells):
        rows = column.index[np.isin(codes, invalid_cells.index[:3])]
        na_hint = Hint("replace them with NaN", "mark them as missing with --na-values")
        raise ValueError(
            Message(
                t"Column {column.name!r} has cells that are no dates, or not in the same order of "
                t"day and month as the rest, such as {format_names(invalid_cells[:3])} in rows "
                t"{format_names(rows, 3)}. Write them as 1996-04-23, or {na_hint}."
            )
        )
    timestamps, *alternatives = (
        candidate for candidate, failed in zip(candidates, failures, strict=True) if failed.empty
    )
    for alternative in alternatives:
        _check_unambiguous(column.name, cells, timestamps, alternative)
    return pd.Series(timestamps.array.take(codes, allow_fill=True), column.index, name=column.name)


def _parse_in_each_order(text: pd.Series, field_orders: Sequence[FieldOrder]) -> list[pd.Series]:
    """Parse once per field order, or only once if no cell depends on it. Failures are NaT."""
    fields = text.str.extract(f"^{_NUMERIC_DATE}$")
    is_recognized = text.str.fullmatch(f"{_NAMED_MONTH_DATE}|{_YEAR_AND_MONTH}") | fields[0].notna()
    text = text.where(is_recognized.fillna(False))
    needs_order = (fields[0].str.len() < 3).fillna(False)  # a longer first field is the year
    return [
        _parse_timestamps(text.mask(needs_order, _format_iso_dates(fields, order)))
        for order in (field_orders if needs_order.any() else field_orders[:1])
    ]


def _check_unambiguous(
    name: Hashable, cells: pd.Series, timestamps: pd.Series, alternative: pd.Series
) -> None:
    """Raise ValueError if two parses of the column's ``cells`` differ."""
    conflicts = cells[(timestamps != alternative) & cells.notna()]
    if conflicts.empty:
        return
    index = conflicts.index[0]
    format_hint = Hint(
        ", or convert them with their format, as in pandas.to_datetime(column, format='%d/%m/%y')",
        "",
    )
    raise ValueError(
        Message(
            t"The dates in column {name!r} are ambiguous: {conflicts[index]!r} could be "
            t"{timestamps[index]:%Y-%m-%d} or {alternative[index]:%Y-%m-%d}. Write them as "
            t"1996-04-23{format_hint}."
        )
    )


def _expand_compact_dates(cells: pd.Series, row_counts: Array) -> pd.Series:
    """Rewrite YYYYMMDD[hh[mm[ss]]] in ISO form, and YYYYMM if most of the column has that form.

    ``cells`` are the column's distinct values, and ``row_counts`` their frequencies. Among longer
    dates, 6 digits are a truncated cell and stay invalid.
    """
    digits = cells.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    is_month = digits.str.fullmatch(_COMPACT_MONTH).fillna(False)
    is_date = digits.str.fullmatch(r"\d{8}").fillna(False)
    is_time = digits.str.fullmatch(_COMPACT_TIME).fillna(False)
    if is_month.any() and _is_majority(is_month.to_numpy(bool), row_counts):
        digits = digits.mask(is_month, digits + "01")
        is_date |= is_month
    expanded = digits.str.pad(14, "right", "0").str.replace(
        r"^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)$", r"\1-\2-\3 \4:\5:\6", regex=True
    )
    return cells.mask(is_date | is_time, expanded)


def _format_iso_dates(fields: pd.DataFrame, order: FieldOrder) -> pd.Series:
    """Join the groups of `_NUMERIC_DATE`, year first. Cells that ``order`` cannot fit become NA."""
    year = fields[order.index("y")]
    month = fields[order.index("m")]
    day = fields[order.index("d")]
    time_of_day = fields[3]
    if order == "ymd":
        year = year.where((year.str.len() == 2).fillna(False))
    has_century = year.str.len().fillna(4) > 2
    implied_century = np.where(year.fillna("") < _CENTURY_PIVOT, "20", "19")
    century = np.where(has_century, "", implied_century)
    day = day.where((day.str.len() < 3).fillna(False))
    return century + year + "-" + month + "-" + day + time_of_day


def _is_majority(is_match: Array, row_counts: Array) -> bool:
    """Return True if the matches are most of a column's distinct values, or most of its rows."""
    return bool(max(is_match.mean(), np.average(is_match, weights=row_counts)) > _MAJORITY_FRACTION)


def _parse_timestamps(text: pd.Series) -> pd.Series:
    """Parse year-first dates and dates with month names. Failures are NaT."""
    has_timezone = bool(text.str.contains(_TIMEZONE_SUFFIX).any())
    timestamps = pd.to_datetime(text, format="ISO8601", utc=has_timezone, errors="coerce")
    # Names of months, AM and PM need the slower parser.
    unparsed_text = text[timestamps.isna() & text.str.contains("[A-Za-z]").fillna(False)]
    if unparsed_text.empty:
        return timestamps
    reparsed = pd.to_datetime(unparsed_text, format="mixed", utc=has_timezone, errors="coerce")
    # That parser swaps the day and the month to make a date valid: discard such results.
    written_month = unparsed_text.str.extract(r"^\d{4}\D(\d+)")[0].astype(float)
    reparsed = reparsed.where(written_month.isna() | (written_month == reparsed.dt.month))
    return timestamps.dt.as_unit("us").fillna(reparsed.dt.as_unit("us"))


@dataclass(frozen=True)
class TimeAxis:
    """The mapping between a time column's values and the numbers that a model uses.

    Attributes
    ----------
    name : hashable
        The column's name.
    has_dates : bool
        If True, times are days since 1970-01-01 UTC. Otherwise they are the column's numbers.
    timezone : tzinfo or None
        The zone of naive times, and for display. None means UTC.
    """

    name: Hashable
    has_dates: bool
    timezone: tzinfo | None = None

    @classmethod
    def from_column(cls, column: pd.Series) -> Self:
        """Infer whether ``column`` holds dates or plain numbers, and its time zone."""
        column = normalize_dtype(column)
        values = getattr(column.dtype, "categories", column)
        return cls(column.name, _has_mostly_dates(column), getattr(values.dtype, "tz", None))

    @property
    def unit(self) -> str:
        """The unit of time, for display."""
        return "day" if self.has_dates else f"unit of {self.name}"

    def parse_column(self, column: pd.Series) -> Array:
        """Return the times (rows,) on this axis, with NaN for missing cells.

        A numeric axis takes numbers as they are, even if they resemble dates.
        """
        column = normalize_dtype(column)
        if self.has_dates:
            if column.notna().any() and not _has_mostly_dates(column):
                raise ValueError(
                    "The model's times are dates, such as '1996-04-23', but it was given "
                    f"{format_names(_select_plain_numbers(column)[:2])}."
                )
            return to_epoch_days(column, self.timezone)
        if column.dtype.kind in "fiu":
            return column.to_numpy(float, na_value=np.nan)
        text = to_stripped_text(column)
        invalid_cells = text[pd.to_numeric(text, errors="coerce").isna() & text.notna()]
        if len(invalid_cells):
            raise ValueError(
                f"The model's times are plain numbers, but column {column.name!r} has "
                f"{format_names(invalid_cells.unique()[:3])} in rows "
                f"{format_names(invalid_cells.index, 3)}."
            )
        return text.astype("Float64").to_numpy(float, na_value=np.nan)

    def parse_time(self, time: TimeLike) -> float:
        """Return one date or number as a finite time on this axis, or raise ValueError."""
        if not is_list_like(time):
            value = self.parse_column(pd.Series([time], name="time"))[0]
            if np.isfinite(value):
                return float(value)
        option = Hint(f"time={time!r}", f"--at-time {time}")
        raise ValueError(Message(t"{option} must be one date or number."))

    def to_timestamps(self, times: Array) -> Array:
        """Invert `parse_column`: return numbers, or naive local datetime64 values to the second."""
        if not self.has_dates:
            return np.asarray(times)
        seconds = np.round(np.multiply(times, _SECONDS_PER_DAY))
        timestamps = pd.to_datetime(seconds, unit="s", utc=True)
        return timestamps.tz_convert(self.timezone or "UTC").tz_localize(None).to_numpy()

    def format_time(self, time: float) -> str:
        """Return a time as a number, or as an ISO date with the time of day unless it is 00:00."""
        if not self.has_dates:
            return f"{time:.10g}"
        timestamp = pd.Timestamp(self.to_timestamps(np.array([time]))[0])
        return f"{timestamp:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _has_mostly_dates(column: pd.Series) -> bool:
    """Return True if most cells are non-numeric, or are integers such as 19960423 or 199604."""
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    cells = column if column.dtype.kind in "fiu" else to_stripped_text(column)
    row_counts = cells.value_counts(sort=False)
    if row_counts.empty:
        return False
    return _is_majority(_is_date_like(row_counts.index.to_series()), row_counts.to_numpy(float))


def _is_date_like(cells: pd.Series) -> Array:
    """Flag each cell that is a compact date or not a number. ``cells`` has no missing values."""
    values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    lower_bound, upper_bound = _COMPACT_RANGE
    is_candidate = (values >= lower_bound) & (values < upper_bound) & (values == np.round(values))
    digits = pd.Series(values[is_candidate].astype(np.int64)).astype("string")
    is_date_like = np.isnan(values)
    is_date_like[is_candidate] = digits.str.fullmatch(
        f"(?:{_COMPACT_MONTH}|{COMPACT_DATE_PATTERN}|{_COMPACT_TIME})"
    )
    return is_date_like


def _select_plain_numbers(column: pd.Series) -> pd.Series:
    cells = to_stripped_text(column).dropna()
    return cells[~_is_date_like(cells)]
