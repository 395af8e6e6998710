"""Regular grids of cells over a layer's study area."""

from dataclasses import replace
from numbers import Real

import geopandas as gpd
import numpy as np
import shapely
from pyproj import CRS

from ..engine import Array
from ..engine.index.spatial_index import query_nearest_rows
from ..engine.runtime.memory import require_memory
from ..messages import Hint, Message, Option
from .locations import resolve_layer
from .metric import Metric
from .raster_grid import RasterGrid
from .validation import require_rows

type Mask = gpd.GeoDataFrame | gpd.GeoSeries | shapely.Geometry | None

_BYTES_PER_CELL = 700  # approximate peak, with a shapely geometry for each cell
# The default max_distance is this quantile of the distance to the neighbour of this rank. Both are
# empirical: larger values leave fewer holes between points, and extrapolate farther from them.
_SPACING_NEIGHBOR_RANK = 4
_SPACING_QUANTILE = 0.9


def grid(
    layer: gpd.GeoDataFrame,
    cell_size: float,
    *,
    mask: Mask = None,
    max_distance: float | None = None,
) -> gpd.GeoDataFrame:
    """Build square cells over a layer, to pass as ``at=``.

    By default the cells cover the layer's polygons. For other geometries, they cover a buffer whose
    radius is the 90th percentile of the distance to the fourth-nearest neighbour, and at least
    ``cell_size``.

    Parameters
    ----------
    layer : GeoDataFrame or GeoSeries
        The geometries to cover. Missing and empty ones are ignored.
    cell_size : float
        The side of a cell, in the unit of a fixed bandwidth: the CRS's unit, or metres for
        longitude and latitude (the cells are then square in degrees, and this is their height).
    mask : GeoDataFrame, GeoSeries or shapely geometry, optional
        Keep the cells whose centres are in these polygons instead. A shapely geometry must be in
        the layer's CRS.
    max_distance : float, optional
        Keep the cells whose centres are within this distance of a point or centroid instead, in
        the unit of ``cell_size``. With ``mask``, a cell must meet both conditions.

    Returns
    -------
    GeoDataFrame
        One polygon for each cell, in the layer's CRS, row by row from the north-west corner.

    Examples
    --------
    >>> import geoweighted as gw
    >>> tracts = gw.datasets.load("boston")
    >>> cells = gw.grid(tracts, 2000)
    >>> surface = gw.GWSummary("nox", bandwidth=50).fit(tracts).to_geodataframe(at=cells)
    >>> len(cells), "mean_nox" in surface
    (671, True)
    """
    return make_grid(layer, cell_size, mask, max_distance).to_polygons()


def make_grid(
    layer: gpd.GeoDataFrame, cell_size: float, mask: Mask, max_distance: float | None
) -> RasterGrid:
    """Select the same cells as `grid`, without building their polygons."""
    _check_positive_distance("cell_size", cell_size)
    if max_distance:
        _check_positive_distance("max_distance", max_distance)
    _, geometry = resolve_layer(layer)
    geometry = geometry[~(geometry.is_empty | geometry.isna())]
    require_rows(len(geometry), len(layer), 1)
    metric = Metric.from_crs(geometry.crs)
    locations = metric.compute_coordinates(geometry)

    if mask is not None:
        mask_shapes = _read_mask(mask, geometry.crs, metric)
    elif max_distance is None and (shapely.get_dimensions(geometry.to_numpy()) == 2).all():
        mask_shapes = metric.unwrap_antimeridian(geometry.to_numpy())
    else:
        mask_shapes = None
        if max_distance is None:
            max_distance = max(_estimate_point_spacing(locations), cell_size)

    if mask_shapes is None:
        shapes = metric.unwrap_antimeridian(geometry.to_numpy())
        full_grid = _build_bounding_grid(shapes, metric, cell_size, max_distance or 0)
    else:
        full_grid = _build_bounding_grid(mask_shapes, metric, cell_size, 0)
    return _select_cells(full_grid, mask_shapes, metric, locations, max_distance)


def mask_grid(
    grid: RasterGrid, metric: Metric, locations: Array, mask: Mask, max_distance: float | None
) -> RasterGrid:
    """Restrict a full ``grid`` to the cells in ``mask`` and within ``max_distance`` of a location.

    ``locations`` (2 or 3, rows) and ``max_distance`` are in the coordinates and unit of ``metric``.
    """
    if mask is None and max_distance is None:
        return grid
    mask_shapes = None if mask is None else _read_mask(mask, metric.crs, Metric.from_crs(grid.crs))
    return _select_cells(grid, mask_shapes, metric, locations, max_distance)


def _check_positive_distance(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(Message(t"{Option(name, value)} must be a positive distance."))


def _read_mask(mask: Mask, layer_crs: CRS | None, grid_metric: Metric) -> Array:
    """Return the mask's shapes in the grid's CRS. A bare shapely geometry is in ``layer_crs``."""
    if isinstance(mask, shapely.Geometry):
        mask = gpd.GeoSeries([mask], crs=layer_crs)
    _, geometry = resolve_layer(mask)
    return grid_metric.reproject_geometry(geometry).to_numpy()


def _estimate_point_spacing(locations: Array) -> float:
    """Return a high quantile of the distance between neighbouring distinct locations."""
    sites = np.unique(locations, axis=1)
    rank = _SPACING_NEIGHBOR_RANK + 1  # each site is its own nearest neighbour
    return float(np.quantile(_compute_neighbor_distances(sites, sites, rank), _SPACING_QUANTILE))


def _build_bounding_grid(
    shapes: Array, metric: Metric, cell_size: float, margin: float
) -> RasterGrid:
    """Return a full grid over the bounds of ``shapes`` plus ``margin``, clipped to the globe."""
    west, south, east, north = shapely.total_bounds(shapes)
    map_units_per_distance, _ = metric.compute_map_scale((south + north) / 2)
    _, x_scale = metric.compute_map_scale(max(abs(south), abs(north)))
    step = cell_size * map_units_per_distance
    y_margin = margin * map_units_per_distance
    south -= y_margin
    north += y_margin
    west -= y_margin / x_scale
    east += y_margin / x_scale

    half_world_width = metric.half_circle or np.pi * metric.sphere_radius or np.inf
    if metric.half_circle:
        south = max(south, (step - half_world_width) / 2)
        north = min(north, half_world_width / 2)
    if east - west > 2 * half_world_width:
        west = -half_world_width
        east = half_world_width - step / 2

    row_count = max(int(np.ceil((north - south) / step)), 1)
    column_count = max(int(np.ceil((east - west) / step)), 1)
    require_memory(
        float(row_count) * column_count * _BYTES_PER_CELL,
        f"A grid of {row_count:,} by {column_count:,} cells",
        f"Use a cell size larger than {cell_size:g} {metric.unit}.",
    )
    return RasterGrid((step, 0, west, 0, -step, north), (row_count, column_count), metric.crs)


def _select_cells(
    grid: RasterGrid,
    mask_shapes: Array | None,
    metric: Metric,
    locations: Array,
    max_distance: float | None,
) -> RasterGrid:
    """Keep the cells whose centres are in the mask and within ``max_distance`` of a location."""
    indices = np.arange(len(grid)) if mask_shapes is None else _find_cells_inside(grid, mask_shapes)
    if not len(indices):
        area = Hint("mask or the layer's polygons", "the polygons to cover")
        raise ValueError(
            Message(
                t"No cell centre is inside {area}. Decrease {Option('cell_size')}, or check that "
                t"the polygons overlap the grid."
            )
        )
    if max_distance is not None:
        centers = metric.compute_coordinates(replace(grid, cell_indices=indices))
        indices = indices[_compute_neighbor_distances(locations, centers, 1) <= max_distance]
        if not len(indices):
            raise ValueError(
                Message(
                    t"No cell centre is within {Option('max_distance', max_distance)} of the data. "
                    t"Increase it, or decrease {Option('cell_size')}."
                )
            )
    return replace(grid, cell_indices=indices)


def _find_cells_inside(grid: RasterGrid, shapes: Array) -> Array:
    """Return the sorted indices of the cells whose centres intersect any of ``shapes``."""
    x, y = grid.compute_centers()
    if half_circle := Metric.from_crs(grid.crs).half_circle:
        # One of the grid and the mask may run from 0 to 360, and the other from -180 to 180.
        west = shapely.total_bounds(shapes)[0]
        x = x - 2 * half_circle * np.floor((x - west) / (2 * half_circle))
    _, cell_indices = shapely.STRtree(shapely.points(x, y)).query(shapes, "intersects")
    return np.unique(cell_indices)


def _compute_neighbor_distances(points: Array, query_points: Array, rank: int) -> Array:
    """Return each query point's straight-line distance to its ``rank``-th nearest of ``points``."""
    neighbors = query_nearest_rows(points, query_points, rank)[:, -1]
    return np.linalg.norm(points[:, neighbors] - query_points, axis=0)
