"""The table and per-row arguments of a fit, before rows are dropped or reordered."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..engine import Array
from .datetimes import TimeAxis
from .locations import GeometryLike, TableLike, resolve_layer
from .metric import Metric
from .no_data import check_nodata_codes
from .raster_grid import RasterGrid
from .validation import (
    RowValues,
    check_finite,
    drop_index_for_array_input,
    resolve_column,
    to_float_array,
)


@dataclass(frozen=True, eq=False)
class FitInput:
    """A copy of the data that a fit was given. Every array from it is in the table's row order.

    Attributes
    ----------
    table : DataFrame
    arguments : mapping
        The per-row arguments, such as ``geometry``, ``sample_weight`` and ``time``. Each is a
        column's name or a Series; ``geometry`` may be a `RasterGrid`.
    keep_codes : bool
        Whether no-data codes such as -9999 are accepted as values.
    is_array_input : bool
        Whether the table was made from an array.
    fixed_time_axis : TimeAxis or None
        Overrides the time axis that the time column implies.
    fixed_times : ndarray (rows,) or None
        Times that are already numbers on ``fixed_time_axis``, so that the column is not parsed.
    """

    table: pd.DataFrame
    arguments: Mapping[str, Any]
    keep_codes: bool = False
    is_array_input: bool = False
    fixed_time_axis: TimeAxis | None = None
    fixed_times: Array | None = field(default=None, kw_only=True)

    @classmethod
    def from_layer(
        cls,
        data: TableLike,
        geometry: GeometryLike,
        keep_codes: bool,
        fixed_time_axis: TimeAxis | None = None,
        /,
        **arguments: RowValues,
    ) -> FitInput:
        """Copy the user's data and the ``arguments`` that are not None, aligned to its rows."""
        layer, locations = resolve_layer(data, geometry)
        copies = {"geometry": locations if isinstance(locations, RasterGrid) else locations.copy()}
        for name, value in arguments.items():
            if value is not None:
                column = resolve_column(layer, drop_index_for_array_input(data, value), name)
                copies[name] = value if isinstance(value, str) else column.copy()
        return cls(layer.copy(), copies, keep_codes, fixed_time_axis=fixed_time_axis)

    def get_column(self, argument: str) -> pd.Series | None:
        """Return the values of a per-row argument, or None if it was not given."""
        value = self.arguments.get(argument)
        return self.table[value] if isinstance(value, str) else value

    @property
    def weight_name(self) -> Hashable:
        """The name of the ``sample_weight`` column, or None."""
        column = self.get_column("sample_weight")
        return None if column is None else column.name

    def read_weights(self) -> Array | None:
        """Return the validated ``sample_weight`` (rows,), with NaN where missing, or None."""
        column = self.get_column("sample_weight")
        if column is None:
            return None
        weights = to_float_array(column, self.keep_codes)
        if (weights < 0).any() or (weights > 0).sum() < 2:
            raise ValueError(f"The weights in {column.name!r} must be >= 0, and not all zero.")
        return weights

    @cached_property
    def time_axis(self) -> TimeAxis | None:
        """The interpretation of the argument ``time``, or None if it was not given."""
        column = self.get_column("time")
        if column is None:
            return None
        return self.fixed_time_axis or TimeAxis.from_column(column)

    @cached_property
    def times(self) -> Array | None:
        """The rows' times (rows,) on `time_axis`, with NaN where missing, or None."""
        if self.fixed_times is not None:
            return self.fixed_times
        return None if self.time_axis is None else self.read_times(self.get_column("time"))

    def read_times(self, column: pd.Series) -> Array:
        """Parse ``column`` on `time_axis`, and refuse infinite values and no-data codes."""
        assert self.time_axis is not None
        times = self.time_axis.parse_column(column)
        check_finite(times, column.name, column.index)
        if not (self.keep_codes or self.time_axis.has_dates):
            check_nodata_codes(times, column.name)
        return times

    def find_missing_masks(self) -> dict[Hashable, Array]:
        """Return a mask (rows,) of the missing weights and one of missing times, by column name."""
        columns = {self.weight_name: self.read_weights()}
        if self.time_axis is not None:
            columns[self.time_axis.name] = self.times
        return {name: np.isnan(values) for name, values in columns.items() if values is not None}

    def list_unused_columns(self) -> list[Hashable]:
        """Return the columns that are not geometries and that no argument names."""
        used_names = [name for name in self.arguments.values() if isinstance(name, str)]
        return list(self.table.select_dtypes(exclude="geometry").columns.drop(used_names))

    def compute_coordinates(self) -> tuple[Array, Metric]:
        """Return the coordinates (2 or 3, rows), with NaN where missing, and their metric."""
        geometry = self.arguments["geometry"]
        metric = Metric.from_crs(geometry.crs)
        return metric.compute_coordinates(geometry), metric
