"""The locations of a table's rows, and the mapping between row order and query point order."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..engine import Array
from ..engine.index.spatial_index import QueryPoints, build_query_points
from ..exceptions import GeoweightedWarning, emit_warning
from .dtypes import fill_masked_values
from .metric import Metric
from .raster_grid import RasterGrid
from .validation import align_to_index, drop_index_for_array_input, require_rows

type TableLike = pd.DataFrame | pd.Series | Array
type GeometryLike = gpd.GeoSeries | gpd.GeoDataFrame | Array | str | RasterGrid | None

_MAX_ABSOLUTE_DEGREE_BOUNDS = (360, 90, 360, 90)  # west, south, east, north


class LocatedFrame(pd.DataFrame):
    """A DataFrame that carries its rows' locations to the next step of a scikit-learn pipeline.

    ``origin`` holds the locations, and a copy of the first column to detect reordered rows.
    """

    _metadata = ["origin"]  # noqa: RUF012
    origin: tuple[gpd.GeoSeries, Array]

    @classmethod
    def from_frame(cls, table: pd.DataFrame, locations: gpd.GeoSeries) -> LocatedFrame:
        """Attach ``locations``, one for each row, to ``table``."""
        frame = cls(table)
        frame.origin = (locations, table.iloc[:, 0].to_numpy(copy=True))
        return frame

    def get_locations(self) -> gpd.GeoSeries:
        """Return the locations. Raise ValueError unless the original first column is unchanged."""
        locations, first_column = self.origin
        columns = self.select_dtypes(float).to_numpy().T
        if not any(np.array_equal(column, first_column, equal_nan=True) for column in columns):
            raise ValueError(
                "These scores were reordered or edited, so their locations are no longer known. "
                "Pass geometry=, or use the layer from to_geodataframe()."
            )
        return locations if isinstance(locations, RasterGrid) else locations.set_axis(self.index)


@dataclass(frozen=True, eq=False)
class Places:
    """The locations at which a model computes results, and the table that they came from.

    The engine sorts the locations spatially. Arrays in that *query order* have one entry for each
    row that has a location; arrays in *table order* have one for each row of ``table``.

    Attributes
    ----------
    table : DataFrame
        The user's rows, in their order. A raster's table has no geometry column.
    rows : ndarray of int, shape (places,)
        The position in ``table`` of each query point. Other rows have no results.
    query_points : QueryPoints
        The coordinates in query order: in the CRS's unit, or in metres from the centre of the
        sphere for longitude and latitude.
    grid : RasterGrid or None
        For a raster, the cells that the rows of ``table`` stand for.
    """

    table: pd.DataFrame
    rows: Array
    query_points: QueryPoints
    grid: RasterGrid | None = None

    @classmethod
    def from_coordinates(
        cls,
        table: pd.DataFrame,
        points: Array,
        times: Array | None = None,
        grid: RasterGrid | None = None,
    ) -> Places:
        """Build places from coordinates, skipping the rows with a NaN coordinate or time.

        Parameters
        ----------
        table : DataFrame
            The rows.
        points : ndarray, shape (2 or 3, rows)
            Coordinates in table order, from `Metric.compute_coordinates`.
        times : ndarray, shape (rows,), optional
            Days since 1970, or numbers in the time column's unit.
        grid : RasterGrid, optional
            The cells that the rows stand for.

        Returns
        -------
        Places
        """
        rows = np.flatnonzero(~np.isnan(points.sum(axis=0) + (0 if times is None else times)))
        if not len(rows):
            return cls(table, rows, QueryPoints(points[:, rows], np.zeros(1, np.int64)))
        query_points, order = build_query_points(np.take(points, rows, axis=1))
        rows = rows[order]
        if times is not None:
            query_points = replace(query_points, times=times[rows])
        return cls(table, rows, query_points, grid)

    def get_footprint(self) -> gpd.GeoSeries:
        """Return the geometries that the places cover.

        Returns
        -------
        GeoSeries
            The rows' geometries, or one polygon that outlines a raster.
        """
        if self.grid is None:
            return self.table.geometry
        height, width = self.grid.shape
        corners = self.grid.to_coordinates(
            np.array([0, width, width, 0]), np.array([0, 0, height, height])
        )
        return gpd.GeoSeries([shapely.Polygon(corners.T)], crs=self.grid.crs)

    def to_layer(self) -> pd.DataFrame:
        """Return the table with its geometries.

        Returns
        -------
        DataFrame
            ``table`` itself, or for a raster a GeoDataFrame with a polygon for each cell.
        """
        if self.grid is None:
            return self.table
        return gpd.GeoDataFrame(
            self.table.copy(deep=False), geometry=self.grid.to_polygons().geometry.array
        )

    @cached_property
    def query_index_of_row(self) -> Array:
        """The position in query order of each row of ``table``, or -1 if it has none."""
        indices = np.full(len(self.table), -1)
        indices[self.rows] = np.arange(len(self.rows))
        return indices

    def to_query_order(self, values: Array) -> Array:
        """Reorder the last axis from table order to query order.

        Parameters
        ----------
        values : ndarray, shape (..., rows)
            In table order.

        Returns
        -------
        ndarray, shape (..., places)
        """
        return np.take(values, self.rows, axis=-1)

    def to_table_order(self, values: Array) -> Array:
        """Reorder the last axis from query order to table order.

        Parameters
        ----------
        values : ndarray, shape (..., places)
            In query order.

        Returns
        -------
        ndarray, shape (..., rows)
            Rows without a query point hold NaN, False or -1, according to the dtype.
        """
        if len(self.rows) < len(self.table):
            fill_value = {"f": np.nan, "b": False}.get(values.dtype.kind, -1)
            # The index -1 selects this last entry.
            values = np.append(values, np.full((*values.shape[:-1], 1), fill_value), axis=-1)
        return np.take(values, self.query_index_of_row, axis=-1)


def resolve_layer(
    data: TableLike, geometry: GeometryLike = None, metric: Metric | None = None
) -> tuple[gpd.GeoDataFrame, gpd.GeoSeries]:
    """Convert any accepted input to a layer, and the geometries to measure distances from.

    Parameters
    ----------
    data : DataFrame, Series or array
        The rows. An array's columns are named ``x0``, ``x1``, and so on.
    geometry : optional
        A GeoSeries, a layer, a column's name, shapely geometries, an array (rows, 2) of x and y,
        or a `RasterGrid`. By default, the geometries of ``data``.
    metric : Metric, optional
        Supplies the CRS of geometries that have none, unless ``data`` is a layer.

    Returns
    -------
    layer : GeoDataFrame
        It keeps any geometries of its own. With a `RasterGrid`, the table is returned as it is.
    locations : GeoSeries or RasterGrid
    """
    table = _to_dataframe(data)
    geometry = drop_index_for_array_input(data, fill_masked_values(geometry))
    is_layer = isinstance(table, gpd.GeoDataFrame) and table.active_geometry_name in table
    if geometry is None and isinstance(data, LocatedFrame) and not _list_geometry_columns(data):
        geometry = data.get_locations()
    if isinstance(geometry, RasterGrid):
        return table, geometry
    if geometry is None:
        layer = table if is_layer else _activate_geometry_column(table, metric)
        return layer, layer.geometry
    locations = _to_geoseries(geometry, table)
    if locations.crs is None:
        locations = locations.set_crs(table.crs if is_layer else metric and metric.crs)
    layer = table if is_layer else gpd.GeoDataFrame(table.copy(), geometry=locations)
    return layer, locations


def _to_dataframe(data: TableLike) -> pd.DataFrame:
    """Convert a Series or an array to a DataFrame. Raise ValueError if there are no rows."""
    if isinstance(data, gpd.GeoSeries):
        data = gpd.GeoDataFrame(geometry=data)
    if not isinstance(data, pd.DataFrame | pd.Series):
        if np.ndim(data) not in (1, 2):
            raise TypeError(f"Expected a GeoDataFrame, a DataFrame or an array, not {data!r:.60}.")
        data = pd.DataFrame(fill_masked_values(data), copy=True).infer_objects().add_prefix("x")
    require_rows(len(data), len(data), 1)
    return pd.DataFrame(data) if data.ndim == 1 else data


def _to_geoseries(geometry: GeometryLike, table: pd.DataFrame) -> gpd.GeoSeries:
    """Convert the argument ``geometry`` to a GeoSeries on the index of ``table``."""
    values = table[geometry] if isinstance(geometry, str) else geometry
    values = align_to_index(values, table.index, "geometry")
    if isinstance(values, gpd.GeoDataFrame):
        values = values.geometry
    elif np.ndim(values) == 2:
        values = gpd.points_from_xy(*np.asarray(values, float).T[:2])
    return gpd.GeoSeries(values).set_axis(table.index)


def _list_geometry_columns(table: pd.DataFrame) -> list[Hashable]:
    """Return the names of the object columns that hold any shapely geometry."""
    return [
        name
        for name, column in table.items()
        if column.dtype.kind == "O" and shapely.is_geometry(column.to_numpy(object)).any()
    ]


def _activate_geometry_column(table: pd.DataFrame, metric: Metric | None) -> gpd.GeoDataFrame:
    """Make a layer from a DataFrame that has exactly one column of shapely geometries.

    scikit-learn's transformers pass the geometry through as such an ordinary column.
    """
    names = _list_geometry_columns(table)
    if len(names) != 1:
        raise ValueError(
            "The data have no geometry. Pass a GeoDataFrame, or geometry= with a location "
            "for each row."
        )
    layer = gpd.GeoDataFrame(table.copy(), geometry=names[0])
    if layer.crs is None and metric is not None:
        return layer.set_crs(metric.crs)
    if layer.crs is None and (np.abs(layer.total_bounds) <= _MAX_ABSOLUTE_DEGREE_BOUNDS).all():
        message = (
            "The geometries came without their CRS, so distances are planar. If they are in "
            "degrees, keep the CRS with set_output(transform='pandas') on the transformer."
        )
        emit_warning(GeoweightedWarning(message))
    return layer
