"""The cells of a raster as locations. Their polygons are built only on request."""

from dataclasses import dataclass
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import CRS

from ..engine import Array
from ..engine.runtime.memory import require_memory

_BYTES_PER_POLYGON = 600  # approximate peak, including the corner coordinates
_CORNER_OFFSETS = ((1, 1), (1, 0), (0, 0), (0, 1))  # counterclockwise if north is up


@dataclass(frozen=True, eq=False)
class RasterGrid:
    """A raster's georeferencing, and the cells that are in use. Each is one row of a table.

    Attributes
    ----------
    transform : tuple of float
        rasterio's affine coefficients (a, b, c, d, e, f), in the CRS's unit.
    shape : tuple of int
        Height and width, in cells.
    crs : CRS or None
    cell_indices : ndarray of int or None
        The row-major indices of the cells in use. None means all cells.
    """

    transform: tuple[float, ...]
    shape: tuple[int, int]
    crs: CRS | None
    cell_indices: Array | None = None

    def __len__(self) -> int:
        if self.cell_indices is None:
            return self.shape[0] * self.shape[1]
        return len(self.cell_indices)

    def to_coordinates(self, columns: Array, rows: Array) -> Array:
        """Return x and y (2, ...) of fractional positions. (0, 0) is the first cell's corner."""
        a, b, c, d, e, f = self.transform
        return np.array([c + a * columns + b * rows, f + d * columns + e * rows])

    def compute_centers(self, column_offset: float = 0.5, row_offset: float = 0.5) -> Array:
        """Return x and y (2, cells) of the cells in use. Offsets of 0 or 1 give a corner."""
        indices = np.arange(len(self)) if self.cell_indices is None else self.cell_indices
        rows, columns = np.divmod(indices, self.shape[1])
        return self.to_coordinates(columns + column_offset, rows + row_offset)

    def to_image(self, values: Array, fill: float) -> Array:
        """Reshape ``values`` (cells, ...) to (height, width, ...). Unused cells get ``fill``."""
        trailing_shape = values.shape[1:]
        if self.cell_indices is not None:
            image = np.full((self.shape[0] * self.shape[1], *trailing_shape), fill, values.dtype)
            image[self.cell_indices] = values
            values = image
        return values.reshape(*self.shape, *trailing_shape)

    def to_polygons(self) -> gpd.GeoDataFrame:
        """Build a layer with one polygon for each cell in use."""
        require_memory(
            float(len(self)) * _BYTES_PER_POLYGON,
            f"A polygon for each of {len(self):,} cells",
            "Use to_raster or to_xarray.",
        )
        corners = np.array([self.compute_centers(*offsets) for offsets in _CORNER_OFFSETS])
        return gpd.GeoDataFrame(geometry=shapely.polygons(corners.transpose(2, 0, 1)), crs=self.crs)


class CellTable(NamedTuple):
    """Cells of a raster, as a ``table`` with one row for each and their ``grid``."""

    table: pd.DataFrame
    grid: RasterGrid
