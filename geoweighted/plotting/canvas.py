"""Draws a layer in given colours, in a time that is bounded for large layers."""

import math
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from pyproj import CRS

from ..engine import Array
from ..engine.index.spatial_index import compute_canonical_order, query_nearest_rows
from ..spatial.locations import Places
from ..spatial.metric import Metric, compute_centroids
from ..spatial.raster_grid import RasterGrid
from .projection import add_scale_bar
from .style import BACKGROUND_COLOR, EDGE_COLOR, compute_stride

HATCH_PATTERN = "/////"
HATCH_COLOR = "#000000a0"
HOLLOW_EDGE_COLOR = "#8c8c8c"
_LIGHT_HATCH_COLOR = "#ffffffb0"
_LUMA_WEIGHTS = np.array([0.3, 0.59, 0.11])  # ITU-R BT.601
_MAX_DARK_LUMA = 0.35  # a darker colour is hatched in white

# These limits are empirical. They trade drawing time against the detail that a panel can show.
_MAX_VECTOR_SHAPES = 15_000  # more polygons are rasterised, and more points or lines thinned
_MAX_OUTLINED_SHAPES = 2500  # more outlines would darken the map
_IMAGE_PIXELS = 600  # along the longer side of rasterised polygons
_MAX_RASTER_PIXELS = 1200  # along the longer side; more cells are averaged in blocks
_THINNING_CELLS = 260  # along the longer side; one point is kept in each cell
_MAX_DENSITY_ROWS = 20_000  # the subsample that estimates the density of rows
_DENSITY_NEIGHBORS = 8
_CANDIDATES_PER_SPACING = 6
_MIN_SPACING_FRACTION = 0.85

_ZOOM_CONTEXT = 2  # the width of a zoomed frame, over that of its rows
_MAX_ZOOMED_FRACTION = 0.4  # of the layer's extent; larger areas are legible without a zoom
_MARGIN_FRACTION = 0.02  # of the layer's extent
_SCALE_BAR_MARGINS = 3.5  # the bottom margin, as a multiple of the others


class MapCanvas:
    """The geometry of a layer, prepared once for any number of panels.

    Parameters
    ----------
    places : Places
    crs : CRS or None
        The projection of the map. A raster is never reprojected.
    is_visible : ndarray of bool, optional
        Which table rows to draw. The frame always holds all rows.

    Attributes
    ----------
    aspect_ratio : float
        The displayed length of a unit of y over that of a unit of x.
    extent : float
        The longer side of the layer's bounding box, in units of x.
    """

    def __init__(self, places: Places, crs: CRS | None, is_visible: Array | None = None) -> None:
        self._grid = places.grid
        geometry = places.get_footprint()
        if not self._grid and crs and geometry.crs:
            geometry = geometry.to_crs(crs)
        self._metric = Metric.from_crs(geometry.crs)
        self._shapes = geometry.to_numpy()
        self._set_frame(*shapely.total_bounds(self._shapes))
        self.is_visible = np.ones(len(places.table), bool) if is_visible is None else is_visible
        if self._grid:
            self.is_visible = self.is_visible & (places.query_index_of_row >= 0)
            self._shapes = self._shapes[:0]
        self._prepare_shapes()

    def _set_frame(self, west: float, south: float, east: float, north: float) -> None:
        """Set the aspect ratio, the extent and the axis limits from the layer's bounding box."""
        self.aspect_ratio = 1 / self._metric.compute_map_scale((south + north) / 2)[1]
        self.extent = max(east - west, (north - south) * self.aspect_ratio) or 1.0
        x_margin = self.extent * _MARGIN_FRACTION
        y_margin = x_margin / self.aspect_ratio
        self._bounds = (
            west - x_margin,
            east + x_margin,
            south - _SCALE_BAR_MARGINS * y_margin,
            north + y_margin,
        )

    def zoom_to_rows(self, rows: Array) -> None:
        """Shrink the frame to a square around the table ``rows``, if they cover a small part."""
        x, y = self.centers[:, rows]
        half_width = _ZOOM_CONTEXT * max(np.ptp(x), np.ptp(y) * self.aspect_ratio) / 2
        if not 0 < 2 * half_width < _MAX_ZOOMED_FRACTION * self.extent:
            return
        center = np.array([x.min() + x.max(), y.min() + y.max()]) / 2
        half_sizes = half_width / np.array([1, self.aspect_ratio])
        self._set_frame(*(center - half_sizes), *(center + half_sizes))
        if not self._grid:
            west, east, south, north = self._bounds
            frame = shapely.box(west, south, east, north)
            self.is_visible = self.is_visible & shapely.intersects(frame, self._shapes)
            self._prepare_shapes()

    def _prepare_shapes(self) -> None:
        """Group the visible rows by geometry type, and simplify the drawing of a large layer."""
        dimensions = shapely.get_dimensions(self._shapes)
        if len(self._shapes):
            dimensions[np.isnan(self.centers[0]) | ~self.is_visible] = -1
        is_large = (dimensions >= 0).sum() > _MAX_VECTOR_SHAPES
        if is_large:
            dimensions[dimensions == 1] = 0  # lines are drawn as their centroids
        self._polygon_rows = np.flatnonzero(dimensions == 2)
        self._line_rows = np.flatnonzero(dimensions == 1)
        self._point_rows = np.flatnonzero(dimensions == 0)
        if len(self._point_rows):
            # Markers that overlap in any regular order look embossed.
            order = compute_canonical_order(*self.centers[:, self._point_rows])
            self._point_rows = self._point_rows[order]
        self._row_of_pixel = self._rasterize() if is_large and len(self._polygon_rows) else None
        self._paths = [] if is_large else _build_paths(self._shapes[self._polygon_rows])
        if is_large:
            self._point_rows = self._thin_rows(self._point_rows, _THINNING_CELLS)

    @cached_property
    def centers(self) -> Array:
        """The centroid of each table row, of shape (2, row_count). NaN for missing geometry."""
        return self._grid.compute_centers() if self._grid else compute_centroids(self._shapes)

    @property
    def has_polygons(self) -> bool:
        """Whether polygons or raster cells are drawn."""
        return bool(self._grid or len(self._polygon_rows))

    @property
    def has_points(self) -> bool:
        """Whether markers are drawn."""
        return bool(len(self._point_rows))

    def compute_panel_size(self, width: float) -> tuple[float, float]:
        """Return the size in inches of a panel that holds the map, its title and a colour bar."""
        west, east, south, north = self._bounds
        height_to_width = np.clip((north - south) * self.aspect_ratio / (east - west), 0.35, 1.4)
        colorbar_width = 1.0
        title_height = 0.6
        return width, float((width - colorbar_width) * height_to_width + title_height)

    def _thin_rows(self, rows: Array, cell_count: int) -> Array:
        """Keep the row nearest to the centre of each cell, with ``cell_count`` along the extent."""
        cells = self.centers[:, rows] * [[1], [self.aspect_ratio]] * (cell_count / self.extent)
        order = np.argsort(((cells % 1 - 0.5) ** 2).sum(axis=0))
        cell_keys = np.floor(cells[0]) * 4 * cell_count + np.floor(cells[1])
        _, first_indices = np.unique(cell_keys[order], return_index=True)
        return rows[np.sort(order[first_indices])]

    def select_spaced_rows(self, rows: Array, count_across: int) -> Array:
        """Select visible rows about ``extent / count_across`` apart, greedily by local density."""
        rows = rows[self.is_visible[rows]]
        if not len(rows):
            return rows
        points = self.centers * [[1], [self.aspect_ratio]]
        candidates = self._thin_rows(rows, _CANDIDATES_PER_SPACING * count_across)
        subsample = points[:, rows[:: compute_stride(len(rows), _MAX_DENSITY_ROWS)]]
        neighbors = query_nearest_rows(subsample, points[:, candidates], _DENSITY_NEIGHBORS)
        neighbor_distances = np.hypot(*(subsample[:, neighbors[:, -1]] - points[:, candidates]))
        min_spacing = _MIN_SPACING_FRACTION * self.extent / count_across
        selected: list[int] = []
        for row in candidates[np.argsort(neighbor_distances)]:
            if (np.hypot(*(points[:, selected] - points[:, [row]])) > min_spacing).all():
                selected.append(row)
        return np.array(selected, int)

    def _rasterize(self) -> Array:
        """Return the table row of the polygon under each pixel, or -1. The first row is south."""
        west, east, south, north = self._bounds
        pixel_width = self.extent / _IMAGE_PIXELS
        x = _compute_pixel_centers(west, east, pixel_width)
        y = _compute_pixel_centers(south, north, pixel_width / self.aspect_ratio)
        pixels = shapely.points(*np.meshgrid(x, y))
        polygon_indices, pixel_indices = shapely.STRtree(pixels.ravel()).query(
            self._shapes[self._polygon_rows], "intersects"
        )
        row_of_pixel = np.full(pixels.size, -1)
        row_of_pixel[pixel_indices] = self._polygon_rows[polygon_indices]
        return row_of_pixel.reshape(pixels.shape)

    def draw_layer(
        self, ax: Axes, colors: Array, is_muted: Array | None = None, scale_bar: bool = True
    ) -> None:
        """Draw the visible rows in RGBA ``colors`` of shape (table_row_count, 4).

        Where ``is_muted``, polygons and cells are hatched, lines dotted, and points hollow.
        """
        is_muted = np.zeros(len(colors), bool) if is_muted is None else is_muted & self.is_visible
        if self._grid:
            self._draw_cells(ax, self._grid, colors, is_muted)
        elif self._row_of_pixel is not None:
            image = np.vstack([colors, np.zeros(4)])[self._row_of_pixel]
            _hatch_image(image[::-1], np.append(is_muted, False)[self._row_of_pixel][::-1])
            ax.imshow(image, extent=self._bounds, origin="lower", interpolation="nearest")
        elif self._paths:
            self._draw_polygons(ax, colors[self._polygon_rows], is_muted[self._polygon_rows])
        if len(self._line_rows):
            self._draw_lines(ax, colors[self._line_rows], is_muted[self._line_rows])
        if len(self._point_rows):
            self._draw_points(ax, colors[self._point_rows], is_muted[self._point_rows])
        ax.set(xlim=self._bounds[:2], ylim=self._bounds[2:], aspect=self.aspect_ratio)
        ax.set_axis_off()
        if scale_bar:
            add_scale_bar(ax, self._metric, self._bounds)

    def _draw_polygons(self, ax: Axes, colors: Array, is_muted: Array) -> None:
        outline: Any = {"edgecolors": "face", "linewidths": 0.3}  # only closes the seams
        if len(self._paths) <= _MAX_OUTLINED_SHAPES:
            width = min(0.3, 4 / math.sqrt(len(self._paths)))
            outline = {"edgecolors": "#00000055", "linewidths": width}
        ax.add_collection(
            PathCollection(self._paths, facecolors=colors, rasterized=True, **outline)
        )
        is_dark = colors[:, :3] @ _LUMA_WEIGHTS < _MAX_DARK_LUMA
        for is_hatched, hatch_color in (
            (is_muted & ~is_dark, HATCH_COLOR),
            (is_muted & is_dark, _LIGHT_HATCH_COLOR),
        ):
            if is_hatched.any():
                path = Path.make_compound_path(*compress(self._paths, is_hatched))
                style: Any = {"facecolors": "none", "edgecolors": hatch_color, "lw": 0}
                ax.add_collection(
                    PathCollection([path], hatch=HATCH_PATTERN, rasterized=True, **style)
                )

    def _draw_lines(self, ax: Axes, colors: Array, is_muted: Array) -> None:
        parts, line_of_part = shapely.get_parts(self._shapes[self._line_rows], return_index=True)
        segments = [shapely.get_coordinates(part) for part in parts]
        styles = [":" if is_dotted else "-" for is_dotted in is_muted[line_of_part]]
        ax.add_collection(LineCollection(segments, colors=colors[line_of_part], linestyles=styles))

    def _draw_points(self, ax: Axes, colors: Array, is_muted: Array) -> None:
        """Draw markers whose area grows with the panel and shrinks with their number."""
        width_inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
        area = width_inches**2 * np.clip(1500 / len(colors), 0.09, 2.2)
        x, y = self.centers[:, self._point_rows]
        if is_muted.any():
            # Crowded rings would merge into the grey of a missing result.
            is_crowded = len(colors) > _MAX_OUTLINED_SHAPES
            ring_color = BACKGROUND_COLOR if is_crowded else HOLLOW_EDGE_COLOR
            ring: Any = {"facecolors": "none", "edgecolors": ring_color, "lw": min(0.6, area / 12)}
            ax.scatter(x[is_muted], y[is_muted], 0.6 * area, rasterized=True, **ring)
        x = x[~is_muted]
        y = y[~is_muted]
        # An outline behind all the markers keeps the pale ones visible on white.
        outline_area = (area**0.5 + min(0.9, area / 12)) ** 2
        for marker_area, marker_colors in ((outline_area, [EDGE_COLOR]), (area, colors[~is_muted])):
            ax.scatter(x, y, marker_area, marker_colors if len(x) else None, lw=0, rasterized=True)

    def _draw_cells(self, ax: Axes, grid: RasterGrid, colors: Array, is_muted: Array) -> None:
        """Draw a raster. Cells far finer than a pixel are averaged first, which avoids aliasing."""
        colors[~self.is_visible] = (1, 1, 1, 0)
        block_size = math.ceil(max(grid.shape) / _MAX_RASTER_PIXELS)
        image = _average_blocks(grid.to_image(colors, 0), block_size)
        pixels = (255 * image).round().astype(np.uint8)
        if is_muted.any():
            zoom = max(_IMAGE_PIXELS // max(pixels.shape[:2]), 1)  # the hatch is finer than a cell
            is_muted_pixel = grid.to_image(is_muted, False)[::block_size, ::block_size]
            pixels = pixels.repeat(zoom, 0).repeat(zoom, 1)
            _hatch_image(pixels, is_muted_pixel.repeat(zoom, 0).repeat(zoom, 1))
        a, b, c, d, e, f = grid.transform
        cell_to_display = Affine2D.from_values(a, d, b, e, c, f) + ax.transData
        ax.imshow(pixels, extent=(0, grid.shape[1], grid.shape[0], 0), transform=cell_to_display)


def _compute_pixel_centers(low: float, high: float, max_pixel_size: float) -> Array:
    """Divide an interval into equal pixels, and return their centres."""
    pixel_count = math.ceil((high - low) / max_pixel_size)
    return low + (np.arange(pixel_count) + 0.5) * (high - low) / pixel_count


def _average_blocks(image: Array, block_size: int) -> Array:
    """Downsample an image of shape (height, width, 4). The last blocks may be smaller."""
    if block_size == 1:
        return image
    for axis in (0, 1):
        starts = np.arange(0, image.shape[axis], block_size)
        sizes = np.diff(starts, append=image.shape[axis]).astype(np.float32)
        image = np.add.reduceat(image, starts, axis) / np.expand_dims(sizes, (1 - axis, 2))
    return image


def _hatch_image(image: Array, is_muted: Array) -> None:
    """Draw diagonal stripes, in place, on the muted pixels of an image whose first row is north."""
    rows, columns = np.ogrid[: is_muted.shape[0], : is_muted.shape[1]]
    period = max(max(is_muted.shape) // 100, 4)
    stripe_width = max(period // 5, 1)
    is_stripe = is_muted & ((rows + columns) % period < stripe_width)
    white = 255 if image.dtype == np.uint8 else 1
    colors = image[is_stripe, :3]
    is_dark = colors @ _LUMA_WEIGHTS < _MAX_DARK_LUMA * white
    image[is_stripe, :3] = 0.4 * colors + np.where(is_dark, 0.6 * white, 0)[:, None]


def _build_paths(polygons: Array) -> list[Path]:
    """Convert each polygon or multipolygon to one Matplotlib path, with its holes."""
    if not len(polygons):
        return []
    parts, polygon_of_part = shapely.get_parts(shapely.normalize(polygons), return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    vertices, ring_of_vertex = shapely.get_coordinates(rings, return_index=True)
    codes = np.where(np.diff(ring_of_vertex, prepend=-1), Path.MOVETO, Path.LINETO)
    polygon_of_vertex = polygon_of_part[part_of_ring[ring_of_vertex]]
    starts = np.searchsorted(polygon_of_vertex, np.arange(1, len(polygons)))
    return list(map(Path, np.split(vertices, starts), np.split(codes, starts), strict=False))
