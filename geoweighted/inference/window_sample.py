"""A sample of a fit's windows, for costly quantities that change little within one window."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..engine import Array
from ..engine.index.spatial_index import query_nearest_rows
from ..engine.neighborhoods.windows import Windows

# Its multiples fill the unit interval evenly, and match no period, such as a panel's dates.
GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class WindowSample:
    """The windows of some rows, each of which stands for the rows nearest to it.

    Attributes
    ----------
    windows : Windows
    rows : int array (sampled windows,)
    nearest_windows : int array (rows,)
        Each row's nearest sampled window, in space and time.
    """

    windows: Windows
    rows: Array
    nearest_windows: Array

    @classmethod
    def from_probabilities(cls, windows: Windows, probabilities: Array | float) -> Self:
        """Sample the ``windows`` of all rows evenly, each with its inclusion probability."""
        all_rows = np.arange(len(windows.query_points))
        rows = all_rows[all_rows * GOLDEN_RATIO % 1 < probabilities]
        if len(rows) in (0, len(all_rows)):
            return cls(windows, all_rows, all_rows)
        points = windows.spatial_index.append_time_axis(windows.query_points, windows.time_scale)
        nearest_windows = query_nearest_rows(points[:, rows], points, 1)[:, 0]
        nearest_windows[rows] = np.arange(len(rows))  # coincident rows can have different windows
        sampled_windows = windows.with_query_points(windows.query_points.select(rows))
        return cls(sampled_windows, rows, nearest_windows)

    @classmethod
    def from_count(cls, windows: Windows, window_count: float) -> Self:
        """Sample about ``window_count`` of the ``windows`` of all rows."""
        return cls.from_probabilities(windows, window_count / len(windows.query_points))

    def select_values(self, values: Array) -> Array:
        """Convert ``values`` (..., rows) to (..., sampled windows)."""
        return np.take(values, self.rows, axis=-1)

    def expand_values(self, values: Array) -> Array:
        """Convert ``values`` (..., sampled windows) to (..., rows)."""
        return np.take(values, self.nearest_windows, axis=-1)
