"""Numbers, lists and ranges of values as phrases of a report."""

from collections.abc import Iterable

import numpy as np

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex

_CONSTANT_TOLERANCE = 1e-12  # a relative range of values that is only rounding error
_MIN_SHOWN_P_VALUE = 0.001
# Counter-clockwise from the x axis.
_DIRECTIONS = (
    "east",
    "north-east",
    "north",
    "north-west",
    "west",
    "south-west",
    "south",
    "south-east",
)
_MOST_FRACTION = 0.8  # of some rows in one half of the map, from which they are "mostly" there


def format_number(value: float) -> str:
    """Format a number with at least three significant digits."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:#.3g}"


def format_p_value(p_value: float) -> str:
    """Return ``p = 0.04`` or ``p < 0.001``."""
    if np.isnan(p_value):
        return "no p-value"
    return f"p < {_MIN_SHOWN_P_VALUE}" if p_value < _MIN_SHOWN_P_VALUE else f"p = {p_value:.2g}"


def describe_direction(spatial_index: SpatialIndex, is_marked: Array) -> str | None:
    """Return the compass direction of the half of the rows that holds most marked ones, if any."""
    points = spatial_index.tree.points
    if spatial_index.sphere_radius:
        # Longitudes about the layer's middle, so that the antimeridian does not split it.
        horizontal = points[0] + 1j * points[1]
        arcs = np.angle(horizontal * horizontal.mean().conjugate()) * np.abs(horizontal).mean()
        latitudes = np.arctan2(points[2], np.abs(horizontal))
        points = np.array([arcs, spatial_index.sphere_radius * latitudes])
    east, north = points[:, is_marked].mean(axis=1) - points.mean(axis=1)
    sector_angle = 2 * np.pi / len(_DIRECTIONS)
    sector = round(np.arctan2(north, east) / sector_angle)
    positions = (
        np.cos(sector * sector_angle) * points[0] + np.sin(sector * sector_angle) * points[1]
    )
    fraction = np.mean(positions[is_marked] > np.median(positions))
    return _DIRECTIONS[sector] if fraction >= _MOST_FRACTION else None


def join_names(names: Iterable[str]) -> str:
    """Join one or more names as ``a, b and c``."""
    *leading, last = names
    return f"{', '.join(leading)} and {last}" if leading else last


def is_constant(values: Array) -> bool:
    """Return True if ``values``, none of which is NaN, differ only by rounding error."""
    return bool(np.ptp(values) <= _CONSTANT_TOLERANCE * np.abs(values).max())


def describe_range(values: Array, is_percent: bool = False) -> str:
    """Return a predicate such as ``lies between 1 and 2 in the middle 80% of places``."""
    present = values[~np.isnan(values)]
    if not len(present):
        return "is missing everywhere"
    low, high = (
        f"{decile:.0f}%" if is_percent else format_number(decile)
        for decile in np.quantile(present, [0.1, 0.9])
    )
    if is_constant(present):
        return f"is {low} everywhere"
    return f"lies between {low} and {high} in the middle 80% of places"
