"""The two sources of spatial weights: a kernel with a bandwidth, and a precomputed graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Protocol, Self, TypeGuard

import numpy as np
from scipy.sparse import csr_array

from ..engine import Array
from ..engine.index.spatial_index import QueryPoints, SpatialIndex
from ..engine.neighborhoods.graph import GraphWindows
from ..engine.neighborhoods.kernel import KernelWindows
from ..engine.neighborhoods.precomputed import PrecomputedDistanceIndex
from ..engine.neighborhoods.spatiotemporal import SpatiotemporalIndex
from ..engine.neighborhoods.windows import Windows
from ..engine.summation.kernels import KERNELS, Kernel
from ..exceptions import format_count, format_names
from ..messages import Hint, Message, Option
from ..params.validation import check_choice, check_count
from .datetimes import TimeAxis

# With fewer rows on a typical date, the times are timestamps and not survey periods.
_MIN_ROWS_PER_DATE = 3
# Sample sizes for two rough estimates. Larger ones cost time and add unneeded precision.
_MAX_SAMPLED_DISTANCES = 10**7
_SAMPLED_WINDOW_COUNT = 32
# Empirical: allows for the weight that an unbounded kernel gives to rows beyond the bandwidth.
_UNBOUNDED_KERNEL_SIZE_FACTOR = 3
# Most kernels are zero at the bandwidth, so a suggested one must exceed the neighbour's distance.
_SUGGESTED_BANDWIDTH_MARGIN = 1.01


class Weighting(Protocol):
    """Every setting of the windows except the bandwidth."""

    @property
    def spatial_index(self) -> SpatialIndex:
        """The index of the observations."""

    def build_windows(
        self, bandwidth: float | None, query_points: QueryPoints | None = None
    ) -> Windows:
        """Return the windows at ``query_points``, or by default at every observation.

        ``bandwidth`` is a distance or a neighbour count. None or infinity gives equal weights,
        and a graph ignores it.
        """

    def with_time_scale(self, time_scale: float | None) -> Self:
        """Return a weighting with this distance per unit of time. None keeps the current one."""

    def describe_settings(self) -> dict[str, str]:
        """Return the summary's lines about the weights, as text by label."""

    def format_bandwidth_hint(self, query_points: QueryPoints, min_row_count: int) -> str:
        """Return advice on how to get ``min_row_count`` rows into every query point's window."""


def parse_time_scales(time_scale: Any) -> list[float] | None:
    """Validate the option ``time_scale``, and return its candidates, or None to search."""
    if time_scale is None:
        return None
    scales = list(time_scale) if np.ndim(time_scale) == 1 else [time_scale]
    if not scales or not all(_is_number(scale) and scale >= 0 for scale in scales):
        raise ValueError(
            Message(
                t"{Option('time_scale', time_scale)} must be a distance per unit of time, 0 or "
                t"more; inf to fit each date separately; or a list of those to choose from. Omit "
                t"it to search."
            )
        )
    return [float(scale) for scale in scales]


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool)


def _format_distance(distance: float, unit: str) -> str:
    return f"{distance:,.0f} {unit}" if distance >= 1000 else f"{distance:.4g} {unit}"


@dataclass(frozen=True, eq=False)
class KernelWeighting:
    """Weights from a kernel function of distance, at any bandwidth.

    Attributes
    ----------
    spatial_index : SpatialIndex
        The observations.
    kernel : str
        A key of `KERNELS`.
    fixed : bool
        Whether a bandwidth is a distance. Otherwise it is a neighbour count.
    min_neighbors : int
        A fixed bandwidth is widened locally to reach the neighbour of this rank.
    unit : str
        The unit of distance, for display.
    distance_matrix : csr_array (rows, rows) or None
        The user's distances, which replace the geometric ones. Absent pairs are unreachable.
    time_axis : TimeAxis or None
        None for a model without time.
    time_scale_candidates : sequence of float or None
        The time scales to choose from, or None to search.
    past_only : bool
        Whether a window excludes the rows that are later than its query point.
    time_scale : float
        The distance per unit of time. Infinity fits each date separately.
    """

    spatial_index: SpatialIndex
    kernel: str
    fixed: bool
    min_neighbors: int
    unit: str
    distance_matrix: csr_array | None = None
    time_axis: TimeAxis | None = None
    time_scale_candidates: Sequence[float] | None = (0.0,)
    past_only: bool = False
    time_scale: float = 0.0

    def __post_init__(self) -> None:
        check_choice("kernel", self.kernel, KERNELS)
        check_count("min_neighbors", self.min_neighbors, 0)
        if self.min_neighbors and not self.fixed:
            raise ValueError(
                Message(
                    t"{Option('min_neighbors')} widens a fixed bandwidth. Add "
                    t"{Option('fixed', True)}, or leave it out: an adaptive bandwidth is already a "
                    t"number of neighbours."
                )
            )
        if self.min_neighbors > len(self.spatial_index):
            raise ValueError(
                Message(
                    t"{Option('min_neighbors', int(self.min_neighbors))} is more than the "
                    t"{len(self.spatial_index):,} rows."
                )
            )
        is_by_date = self.time_scale == np.inf and set(self.time_scale_candidates or ()) == {np.inf}
        if is_by_date and np.median(self.reachable_counts) < _MIN_ROWS_PER_DATE:
            raise ValueError(
                Message(
                    t"With {Option('time_scale', np.inf)} each date is fitted separately, and most "
                    t"dates have only one or two rows. Group the dates into periods, such as "
                    t"years, or omit {Option('time_scale')}."
                )
            )

    def validate_bandwidth(self, bandwidth: object) -> float:
        """Return the option as a distance or an integer count. ``"global"`` becomes infinity."""
        if isinstance(bandwidth, str) and bandwidth == "global":
            return np.inf
        option = Option(
            "bandwidth", bandwidth.item() if isinstance(bandwidth, np.generic) else bandwidth
        )
        if not (_is_number(bandwidth) and bandwidth > 0):
            search_hint = Hint("None to search", "omitted to search")
            raise ValueError(
                Message(
                    t"{option} must be a positive number, 'global', a list of those to choose "
                    t"from, or {search_hint}."
                )
            )
        value = float(bandwidth)
        if self.fixed or value == np.inf:
            return value
        if value > len(self.spatial_index) or value % 1:
            raise ValueError(
                Message(
                    t"{option} counts neighbours, so it must be a whole number up to the "
                    t"{len(self.spatial_index):,} rows in use. If it is a distance, add "
                    t"{Option('fixed', True)}."
                )
            )
        return int(value)

    def with_time_scale(self, time_scale: float | None) -> Self:
        if time_scale is None or time_scale == self.time_scale:
            return self
        return replace(self, time_scale=time_scale or 0.0)

    @cached_property
    def _distance_index(self) -> SpatiotemporalIndex | PrecomputedDistanceIndex | None:
        """The index for the user's distances or for time. None if `spatial_index` suffices."""
        if self.distance_matrix is not None:
            return PrecomputedDistanceIndex(
                self.spatial_index, self.distance_matrix, self.time_scale, self.past_only
            )
        if self.time_scale or self.past_only:
            return SpatiotemporalIndex(self.spatial_index, self.time_scale, self.past_only)
        return None

    @cached_property
    def _global_weighting(self) -> Self:
        """The cheapest weighting in which the same rows are reachable, for equal weights."""
        if self.time_scale == np.inf or self.distance_matrix is not None or self.past_only:
            return self
        return replace(self, time_scale=0.0)

    def build_windows(
        self, bandwidth: float | None, query_points: QueryPoints | None = None
    ) -> Windows:
        if bandwidth is None or bandwidth == np.inf:
            weighting = self._global_weighting
            return weighting._build_kernel_windows(KERNELS["boxcar"], np.inf, 0, query_points)  # noqa: SLF001
        distance = bandwidth if self.fixed else 0
        neighbor_count = int(self.min_neighbors if self.fixed else bandwidth)
        return self._build_kernel_windows(
            KERNELS[self.kernel], distance, neighbor_count, query_points
        )

    def _build_kernel_windows(
        self, kernel: Kernel, distance: float, neighbor_count: int, query_points: QueryPoints | None
    ) -> Windows:
        """Return windows whose radius is ``distance``, widened to reach ``neighbor_count`` rows."""
        if self._distance_index is None:
            return KernelWindows(self.spatial_index, kernel, distance, neighbor_count, query_points)
        if query_points is not None and query_points.rows is None:
            self._check_new_query_points(query_points)
        return self._distance_index.build_windows(kernel, distance, neighbor_count, query_points)

    def _check_new_query_points(self, query_points: QueryPoints) -> None:
        """Raise ValueError if they lack required distances, or have a date that was not fitted."""
        if self.distance_matrix is not None and query_points.distances is None:
            option = Hint("distances=", "--distances")
            raise ValueError(
                Message(
                    t"The model was fitted with {option}, so new locations need a distance matrix: "
                    t"pass {option} with a row for each new location and a column for each "
                    t"fitted row."
                )
            )
        if self.time_axis is None or self.time_scale != np.inf:
            return
        fitted_times = np.unique(self.spatial_index.times_or_zeros)
        unknown_times = np.setdiff1d(query_points.times, fitted_times)
        if len(unknown_times):
            raise ValueError(
                Message(
                    t"With {Option('time_scale', np.inf)} each date is fitted separately, and "
                    t"there is no {format_names(map(self.time_axis.format_time, unknown_times))}. "
                    t"There are {format_names(map(self.time_axis.format_time, fitted_times), 12)}."
                )
            )

    @cached_property
    def reachable_counts(self) -> Array:
        """The row count (rows,) of each observation's window at an infinite bandwidth."""
        if self._distance_index is not None:
            return self._distance_index.count_reachable_rows()
        return np.full(len(self.spatial_index), len(self.spatial_index))

    @property
    def natural_time_scale(self) -> float:
        """The distance per unit of time at which the spatial and temporal spreads are equal."""
        if self.distance_matrix is None:
            return self.spatial_index.natural_time_scale
        stride = 1 + self.distance_matrix.nnz // _MAX_SAMPLED_DISTANCES
        # In a plane, the mean squared distance of pairs is 4 times the variance of one coordinate.
        spatial_std = np.sqrt(np.mean(self.distance_matrix.data[::stride] ** 2)) / 2
        temporal_std = self.spatial_index.times_or_zeros.std()
        return float((spatial_std or 1.0) / (temporal_std or 1.0))

    @property
    def dimension_count(self) -> int:
        """The number of dimensions that a window extends in, including time if it is a distance."""
        count = len(self.spatial_index.tree.points)
        if self.spatial_index.sphere_radius:
            count -= 1  # three coordinates describe a surface
        if 0 < self.time_scale < np.inf:
            count += 1
        return count

    def estimate_window_size(self, bandwidth: float) -> float:
        """Estimate how many rows carry a typical window's weight."""
        if not self.fixed:
            return bandwidth
        all_points = self.spatial_index.query_points
        subset = all_points.select(all_points.sample_indices(_SAMPLED_WINDOW_COUNT, run_length=1))
        windows = self._build_kernel_windows(
            KERNELS["boxcar"], bandwidth, self.min_neighbors, subset
        )
        if KERNELS[self.kernel].is_compact:
            return windows.typical_row_count
        return windows.typical_row_count * _UNBOUNDED_KERNEL_SIZE_FACTOR

    @property
    def max_bandwidth(self) -> float:
        """The largest bandwidth to search: twice the data's diameter, or all reachable rows."""
        if self.fixed:
            return 2 * (self._distance_index or self.spatial_index).diameter or 1.0
        return float(self.reachable_counts.max())

    def estimate_min_bandwidth(self, query_points: QueryPoints, min_row_count: int) -> float:
        """Return a bandwidth below which most windows have fewer than ``min_row_count`` rows.

        It is a conservative start for a bisection, and not the smallest usable bandwidth.
        """
        if not self.fixed:
            return float(min_row_count)
        radii = self._compute_finite_radii(query_points, min_row_count)
        median_radius = np.median(radii) if len(radii) else self.max_bandwidth
        return float(median_radius) / math.sqrt(KERNELS[self.kernel].support_radius) / 2

    def format_bandwidth(self, bandwidth: float) -> str:
        """Return the bandwidth with its unit, such as ``40 neighbours`` or ``9,000 m``."""
        if bandwidth == np.inf:
            return "global (equal weights)"
        if not self.fixed:
            return format_count(int(bandwidth), "neighbour")
        return _format_distance(bandwidth, self.unit)

    def describe_settings(self) -> dict[str, str]:
        settings = {"Kernel": f"{self.kernel}, {'fixed' if self.fixed else 'adaptive'}"}
        if self.min_neighbors:
            settings["Kernel"] += f", at least {self.min_neighbors} neighbours"
        if self.time_axis:
            start = self.time_axis.format_time(self.spatial_index.times_or_zeros.min())
            end = self.time_axis.format_time(self.spatial_index.times_or_zeros.max())
            settings["Time"] = f"{self.time_axis.name}, {start} to {end}"
            if self.past_only:
                settings["Time"] += ", past only"
            settings["Time scale"] = self.format_time_scale(self.time_scale)
        return settings

    def format_time_scale(self, scale: float) -> str:
        """Return the time scale with its units, such as ``80 m for each day``."""
        if not self.time_axis or scale in (0, np.inf):
            return "infinite (each date by itself)" if scale else "0 (time differences are ignored)"
        return f"{_format_distance(scale, self.unit)} for each {self.time_axis.unit}"

    def format_bandwidth_hint(self, query_points: QueryPoints, min_row_count: int) -> str:
        if self._distance_index is not None:
            reachable_counts = self.build_windows(np.inf, query_points).count_neighbors()
            if not (reachable_counts > min_row_count).any():
                kind = "earlier or simultaneous" if self.past_only else "reachable"
                return (
                    "No bandwidth is sufficient: none of these windows has more than "
                    f"{format_count(min_row_count, f'{kind} row')}."
                )
        # Even with tied distances, half of an adaptive window's rows lie strictly inside it.
        neighbor_count = 2 * min_row_count
        if not self.fixed:
            suggestion = self.format_bandwidth(min(neighbor_count, self.max_bandwidth))
            return f"A bandwidth of {suggestion} would do."
        radii = self._compute_finite_radii(query_points, min_row_count)
        max_radius = radii.max(initial=0) or self.max_bandwidth
        step = 10.0 ** (math.floor(math.log10(max_radius)) - 1)  # two significant digits
        distance = math.ceil(_SUGGESTED_BANDWIDTH_MARGIN * max_radius / step) * step
        alternative = Option("min_neighbors", min(neighbor_count, len(self.spatial_index)))
        return Message(
            t"A bandwidth of {self.format_bandwidth(distance)} would do, or {alternative}."
        )

    def _compute_finite_radii(self, query_points: QueryPoints, neighbor_count: int) -> Array:
        """Return the finite radii of the adaptive windows of ``neighbor_count`` rows."""
        rank = min(neighbor_count, len(self.spatial_index))
        windows = self._build_kernel_windows(KERNELS[self.kernel], 0, rank, query_points)
        radii = windows.compute_radii()
        return radii[np.isfinite(radii)]


@dataclass(frozen=True, eq=False)
class GraphWeighting:
    """Precomputed weights: row ``i`` of ``weight_matrix`` is the window of observation ``i``."""

    spatial_index: SpatialIndex
    weight_matrix: csr_array

    def build_windows(
        self, bandwidth: float | None, query_points: QueryPoints | None = None
    ) -> Windows:
        if query_points is not None and query_points.rows is None:
            option = Hint("bandwidth=", "--bandwidth")
            raise ValueError(
                Message(
                    t"A graph has no weights for new places. Fit with {option} to get results "
                    t"there."
                )
            )
        return GraphWindows(self.spatial_index, self.weight_matrix, query_points)

    def with_time_scale(self, time_scale: float | None) -> Self:
        return self

    def describe_settings(self) -> dict[str, str]:
        return {"Weights": "libpysal graph"}

    def format_bandwidth_hint(self, query_points: QueryPoints, min_row_count: int) -> str:
        return "Use a graph with more neighbours."
