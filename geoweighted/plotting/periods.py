"""The division of a spatiotemporal layer into periods, so that no date hides another on a map."""

from typing import NamedTuple

import numpy as np

from ..engine import Array
from ..spatial.datetimes import TimeAxis
from ..spatial.sample import Sample

MAX_PERIODS = 6  # two rows of three maps
# Each date is a map of its own if there are this few, or if the mean date covers this fraction
# of the sites. Both are empirical: they separate censuses and panels from transactions.
_MAX_DATES_FOR_SEPARATE_MAPS = 12
_MIN_SITE_COVERAGE = 0.25


class Period(NamedTuple):
    """A range of dates: its ``label``, and for each table row whether it is in the range."""

    label: str
    row_mask: Array


def get_time_axis(sample: Sample) -> TimeAxis:
    """Return the sample's time axis, or raise ValueError if it has none."""
    if sample.source.time_axis is None:
        raise ValueError("This plot is for a model that was fitted with time=.")
    return sample.source.time_axis


def _has_map_per_date(sample: Sample) -> bool:
    """Return whether the rows of a single date are enough for a map."""
    date_count = len(np.unique(sample.spatial_index.times_or_zeros))
    site_count = len(sample.spatial_index.sites[0])
    return (
        date_count <= _MAX_DATES_FOR_SEPARATE_MAPS
        or len(sample) / date_count >= _MIN_SITE_COVERAGE * site_count
    )


def _build_period(sample: Sample, start: float, end: float) -> Period:
    """Return the period from ``start`` to ``end``, inclusive."""
    label = " to ".join(dict.fromkeys(map(get_time_axis(sample).format_time, (start, end))))
    times = sample.places.to_table_order(sample.spatial_index.times_or_zeros)
    return Period(label, (start <= times) & (times <= end))


def build_site_period(sample: Sample, label: str) -> Period:
    """Return a period that holds one row of each site, whatever its date."""
    represents_site = np.bincount(sample.spatial_index.sites[0], minlength=len(sample)) > 0
    return Period(label, sample.places.to_table_order(represents_site))


def split_into_periods(sample: Sample, max_periods: int = MAX_PERIODS) -> list[Period]:
    """Return evenly spaced dates from the first to the last, or periods of equal row counts."""
    times = sample.spatial_index.times_or_zeros
    dates = np.unique(times)
    if _has_map_per_date(sample):
        indices = np.unique(np.linspace(0, len(dates) - 1, max_periods).round().astype(int))
        return [_build_period(sample, date, date) for date in dates[indices]]
    start_times = np.quantile(times, np.arange(max_periods) / max_periods)
    start_indices = np.unique(np.searchsorted(dates, start_times))
    return [
        _build_period(sample, period_dates[0], period_dates[-1])
        for period_dates in np.split(dates, start_indices[1:])
    ]


def find_exact_period(sample: Sample, time: float) -> Period | None:
    """Return the rows of exactly this date, or None if they are too few for a map."""
    if _has_map_per_date(sample) and (sample.spatial_index.times_or_zeros == time).any():
        return _build_period(sample, time, time)
    return None


def find_nearest_period(sample: Sample, time: float) -> Period:
    """Return the period of the row that is nearest in time."""
    times = sample.spatial_index.times_or_zeros
    nearest_index = np.abs(times - time).argmin()
    table_row = sample.places.rows[nearest_index]
    return find_exact_period(sample, times[nearest_index]) or next(
        period for period in split_into_periods(sample) if period.row_mask[table_row]
    )
