"""The distance metric of a CRS, and the coordinates of geometries in that metric."""

from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from pyproj import CRS, Transformer

from ..engine import Array
from ..exceptions import GeoweightedWarning, emit_warning
from ..messages import Hint, Message
from .raster_grid import RasterGrid

EARTH_RADIUS = 6_371_000.0  # the mean radius, in metres
# Terrestrial ellipsoids are within this relative difference of it, and other planets' are not.
_EARTH_RADIUS_TOLERANCE = 0.01
# In degrees. The scale of longitude is zero at a pole, and callers divide by it.
_MAX_SCALE_LATITUDE = 89
# In radians. Longitudes may run from 0 to 360 degrees, and be unwrapped by another 180.
_MAX_LONGITUDE = 3 * np.pi
_MAX_LATITUDE = np.pi / 2 + 1e-9  # allows for rounding in the conversion to radians
_UNIT_SYMBOLS = {
    "metre": "m",
    "meter": "m",
    "kilometre": "km",
    "foot": "ft",
    "US survey foot": "US ft",
}


@dataclass(frozen=True)
class Metric:
    """How distance is measured in a CRS: in the plane, or along great circles.

    Attributes
    ----------
    crs : CRS or None
    sphere_radius : float
        In metres, for longitude and latitude and for Web Mercator. Zero means planar distance.
    unit : str
        The unit of distance, for display.
    """

    crs: CRS | None
    sphere_radius: float
    unit: str

    @classmethod
    def from_crs(cls, crs: CRS | None) -> Metric:
        """Choose the metric for ``crs``. Without a CRS, distance is planar."""
        if crs is None or not crs.axis_info:
            return cls(crs, 0.0, "map units")
        if crs.is_geocentric:
            raise ValueError(
                f"The CRS {crs.name} ({crs.to_string()[:30]}) is geocentric: its x and y are not "
                "map coordinates. Reproject the layer first, as with layer.to_crs(4326)."
            )
        if crs.ellipsoid and (crs.is_geographic or _is_web_mercator(crs)):
            radius = crs.ellipsoid.semi_major_metre
            is_earth = abs(radius / EARTH_RADIUS - 1) < _EARTH_RADIUS_TOLERANCE
            return cls(crs, EARTH_RADIUS if is_earth else radius, "m")
        unit = crs.axis_info[0].unit_name
        return cls(crs, 0.0, _UNIT_SYMBOLS.get(unit, unit))

    @property
    def description(self) -> str:
        """The kind of distance and the name of the CRS, for the summary."""
        kind = "great-circle" if self.sphere_radius else "planar"
        return f"{kind}, {self.crs.name if self.crs else 'no CRS'}"

    @property
    def half_circle(self) -> float | None:
        """Half a circle in the CRS's angular unit (180 degrees, 200 grads). None if projected."""
        if self.crs is None or not self.crs.is_geographic:
            return None
        return round(np.pi / self.crs.axis_info[0].unit_conversion_factor, 10)

    def compute_map_scale(self, y: float) -> tuple[float, float]:
        """Return two scale factors at the map coordinate ``y``.

        The first is the number of map units in one unit of distance northward. The second is the
        ground length of a unit of x divided by that of a unit of y.
        """
        if self.half_circle:
            latitude = min(abs(y) / self.half_circle, _MAX_SCALE_LATITUDE / 180) * np.pi
            return self.half_circle / np.pi / self.sphere_radius, float(np.cos(latitude))
        if self.sphere_radius:  # Mercator's scale factor, sec(latitude)
            return float(np.cosh(y / self.sphere_radius)), 1.0
        return 1.0, 1.0

    def unwrap_antimeridian(self, shapes: Array) -> Array:
        """Shift negative longitudes by a full circle if the layer spans the antimeridian."""
        west, _, east, _ = shapely.total_bounds(shapes)
        if not self.half_circle or not east - west > self.half_circle:
            return shapes
        shifted = _shift_negative_longitudes(shapes, self.half_circle)
        west, _, east, _ = shapely.total_bounds(shifted)
        return shifted if 0 < east - west < self.half_circle else shapes

    def reproject_geometry(self, geometry: gpd.GeoSeries) -> gpd.GeoSeries:
        """Return ``geometry`` in this CRS. If it has no CRS, assume this one and warn."""
        if self.crs is None or geometry.crs == self.crs:
            return geometry
        if geometry.crs is None:
            message = f"The geometries have no CRS, and are taken to be in {self.crs.name}."
            emit_warning(GeoweightedWarning(f"{message} If they are not, call set_crs on them."))
            return geometry.set_crs(self.crs)
        if geometry.crs.is_geographic:
            # Called for its range check, which refuses projected coordinates labelled as degrees.
            Metric.from_crs(geometry.crs).compute_coordinates(geometry)
        return geometry.to_crs(self.crs)

    def compute_coordinates(self, geometry: gpd.GeoSeries | RasterGrid) -> Array:
        """Return the Cartesian coordinates of points, centroids or cell centres.

        In the plane they are (2, rows), in the CRS's unit. On a sphere they are (3, rows), in
        metres from its centre, so that chords rank pairs as great circles do. A missing or empty
        geometry gives NaN.
        """
        is_web_mercator = self.sphere_radius and not self.half_circle
        crs = self.crs.geodetic_crs if self.crs and is_web_mercator else self.crs
        if isinstance(geometry, RasterGrid):
            points = _project_cell_centers(geometry, geometry.crs or self.crs, crs)
        else:
            geometry = self.reproject_geometry(geometry)
            if crs is not self.crs:
                geometry = geometry.to_crs(crs)
            half_circle = Metric.from_crs(crs).half_circle if self.sphere_radius else None
            points = compute_centroids(geometry.to_numpy(), half_circle)
        if self.sphere_radius and crs:
            return self.sphere_radius * _to_unit_vectors(points, crs)
        return points


def _project_cell_centers(grid: RasterGrid, source_crs: CRS | None, crs: CRS | None) -> Array:
    """Return the cell centres (2, cells) in ``crs``, with NaN where the transformation fails."""
    points = grid.compute_centers()
    if crs and source_crs != crs:
        points = np.array(Transformer.from_crs(source_crs, crs, always_xy=True).transform(*points))
        points[np.isinf(points)] = np.nan
    return points


def _to_unit_vectors(points: Array, crs: CRS) -> Array:
    """Convert longitude and latitude (2, rows) to unit vectors (3, rows), checking their range."""
    radians_per_unit = crs.axis_info[0].unit_conversion_factor
    angles = points * radians_per_unit
    if (np.abs(angles).T > [_MAX_LONGITUDE, _MAX_LATITUDE]).any():
        max_x, max_y = np.nanmax(np.abs(angles), axis=1) / radians_per_unit
        crs_hint = Hint("layer.set_crs(..., allow_override=True)", "--crs")
        raise ValueError(
            Message(
                t"The CRS is {crs.name} ({crs.to_string()[:30]}), in longitude and latitude, but "
                t"the coordinates reach {max_x:,.0f} and {max_y:,.0f}. Give the true CRS with "
                t"{crs_hint}, or swap x and y."
            )
        )
    longitude, latitude = angles
    cos_latitude = np.cos(latitude)
    return np.array(
        [cos_latitude * np.cos(longitude), cos_latitude * np.sin(longitude), np.sin(latitude)]
    )


def compute_centroids(shapes: Array, half_circle: float | None = None) -> Array:
    """Return the centroids (2, rows) of shapely geometries, with NaN for missing or empty ones.

    If x is longitude, pass `Metric.half_circle`, so that a shape may cross the antimeridian.
    """
    non_point_indices = np.flatnonzero(shapely.get_type_id(shapes) > shapely.GeometryType.POINT)
    if len(non_point_indices):
        non_points = shapes[non_point_indices]
        if half_circle is not None:
            non_points = _unwrap_each_shape(non_points, half_circle)
        shapes = shapes.copy()
        shapes[non_point_indices] = shapely.centroid(non_points)
    points, rows = shapely.get_coordinates(shapes, return_index=True)
    if np.isinf(points).any():
        raise ValueError(
            "Some geometries have infinite coordinates, which usually follows from a "
            "reprojection out of the wrong CRS. Check the layer's CRS."
        )
    coordinates = np.full((2, len(shapes)), np.nan)
    coordinates[:, rows] = points.T
    return coordinates


def _unwrap_each_shape(shapes: Array, half_circle: float) -> Array:
    """Make each shape that crosses the antimeridian contiguous, with longitudes beyond 180."""
    wide_indices = np.flatnonzero(_compute_widths(shapes) > half_circle)
    shifted = _shift_negative_longitudes(shapes[wide_indices], half_circle)
    shifted_widths = _compute_widths(shifted)
    crosses_antimeridian = (shifted_widths > 0) & (shifted_widths < half_circle)
    shapes = shapes.copy()
    shapes[wide_indices[crosses_antimeridian]] = shifted[crosses_antimeridian]
    return shapes


def _compute_widths(shapes: Array) -> Array:
    west, _, east, _ = shapely.bounds(shapes).T
    return east - west


def _shift_negative_longitudes(shapes: Array, half_circle: float) -> Array:
    """Add a full circle to every negative x."""
    shift = np.array([2 * half_circle, 0])
    return shapely.transform(shapes, lambda xy: np.where(xy[:, :1] < 0, xy + shift, xy))


def _is_web_mercator(crs: Any) -> bool:
    """Return True for a Mercator projection of a sphere, under any of its names."""
    horizontal_crs = crs.sub_crs_list[0] if crs.is_compound else crs
    projected_crs = horizontal_crs.source_crs if horizontal_crs.is_bound else horizontal_crs
    operation = projected_crs.coordinate_operation
    method = operation.method_name.lower().replace("_", " ") if operation else ""
    if any(name in method for name in ("pseudo mercator", "mercator auxiliary sphere")):
        return True
    return method.startswith("mercator") and crs.ellipsoid.inverse_flattening == 0
