"""The projection in which a layer is drawn, and its scale bar."""

import math

import numpy as np
from matplotlib.axes import Axes
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from pyproj import CRS

from ..spatial.metric import Metric
from ..spatial.sample import Sample
from .style import FOREGROUND_COLOR

_WORLD_CRS = CRS("EPSG:8857")  # Equal Earth
# An azimuthal projection distorts shapes too much beyond arccos(0.3), or 73°, from its centre.
_MIN_COSINE_FROM_CENTER = 0.3
# Every Earth ellipsoid has a semi-major axis within this many metres of this one.
_EARTH_RADIUS = 6.378e6
_EARTH_RADIUS_TOLERANCE = 1e4
# Over a greater range of latitude, in metres, no single scale holds on an unprojected map.
_MAX_SCALE_BAR_EXTENT = 2e6


def select_display_crs(sample: Sample) -> CRS | None:
    """Return the layer's CRS, or an equal-area projection for vectors in longitude and latitude."""
    crs = sample.metric.crs
    if not (crs and crs.is_geographic) or sample.places.grid:
        return crs
    unit_vectors = sample.spatial_index.tree.points / sample.metric.sphere_radius
    center = (unit_vectors.min(axis=1) + unit_vectors.max(axis=1)) / 2
    is_regional = (center @ unit_vectors).min() > _MIN_COSINE_FROM_CENTER * np.linalg.norm(center)
    if not is_regional:
        return _WORLD_CRS if _is_earth_crs(crs) else crs
    x, y, z = center
    latitude = np.degrees(np.arctan2(z, np.hypot(x, y)))
    longitude = np.degrees(np.arctan2(y, x))
    if meridian := crs.prime_meridian:
        longitude += np.degrees(meridian.longitude * float(meridian.unit_conversion_factor))
    return CRS(
        proj="laea",
        lat_0=round(latitude, 3),
        lon_0=round(longitude, 3),
        R=sample.metric.sphere_radius,
    )


def _is_earth_crs(crs: CRS) -> bool:
    if crs.ellipsoid is None:
        return False
    return abs(crs.ellipsoid.semi_major_metre - _EARTH_RADIUS) < _EARTH_RADIUS_TOLERANCE


def add_scale_bar(ax: Axes, metric: Metric, bounds: tuple[float, float, float, float]) -> None:
    """Add a scale bar to a map of ``bounds`` (west, east, south, north), if one scale holds."""
    west, east, south, north = bounds
    if metric.crs in (None, _WORLD_CRS):
        return
    x_per_distance = 1.0
    if metric.sphere_radius:
        y_per_distance, latitude_cosine = metric.compute_map_scale((south + north) / 2)
        x_per_distance = y_per_distance / latitude_cosine
        if (north - south) / x_per_distance > _MAX_SCALE_BAR_EXTENT:
            return
    max_length = (east - west) / x_per_distance / 4
    power_of_ten = 10 ** math.floor(math.log10(max_length))
    length = max(step * power_of_ten for step in (1, 2, 5) if step * power_of_ten <= max_length)
    if metric.unit == "m" and length >= 1000:
        label = f"{length / 1000:,g} km"
    else:
        label = f"{length:,g} {metric.unit}"
    add_size_bar(ax, length * x_per_distance, label, "lower left")


def add_size_bar(ax: Axes, length: float, label: str, corner: str) -> None:
    """Add a labelled horizontal bar of ``length`` data units in a corner of ``ax``."""
    style = {"frameon": False, "pad": 0, "borderpad": 0, "fontproperties": {"size": 8}}
    bar = AnchoredSizeBar(ax.transData, length, label, corner, color=FOREGROUND_COLOR, **style)
    ax.add_artist(bar)
