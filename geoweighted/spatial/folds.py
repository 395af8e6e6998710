"""The sites, spatial blocks, folds and buffers of cross-validation.

Nothing here depends on the order of the rows. A group's ID is -1 for a row without a location.
"""

import heapq
import math
from dataclasses import dataclass
from typing import Self

import geopandas as gpd
import numpy as np
from scipy.spatial import KDTree

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex
from ..messages import Message, Option
from .metric import Metric
from .raster_grid import RasterGrid

type Fold = tuple[Array, Array]  # the positions of the training rows, and of the held-out rows


@dataclass(frozen=True, eq=False)
class Sites:
    """The distinct locations of a table's rows, as the models identify them.

    Attributes
    ----------
    points : array of shape (2 or 3, sites)
        From `Metric.compute_coordinates`.
    sphere_radius : float
        Zero for planar coordinates.
    site_ids : array of shape (rows,)
        Each row's index into ``points``.
    """

    points: Array
    sphere_radius: float
    site_ids: Array

    @classmethod
    def from_locations(cls, locations: gpd.GeoSeries | RasterGrid) -> Self:
        """Group the rows whose points, centroids or cell centres coincide."""
        metric = Metric.from_crs(locations.crs)
        sphere_radius = metric.sphere_radius
        points = metric.compute_coordinates(locations)
        rows = np.flatnonzero(~np.isnan(points[0]))
        if not len(rows):
            raise ValueError("None of the rows has a geometry.")
        spatial_index, order = SpatialIndex.build(points[:, rows], points[:0, rows], sphere_radius)
        first_rows, sorted_site_ids = spatial_index.sites
        site_ids = np.full(points.shape[1], -1)
        site_ids[rows[order]] = sorted_site_ids
        return cls(spatial_index.tree.points[:, first_rows], sphere_radius, site_ids)

    def assign_balanced_blocks(self, block_count: int) -> Array:
        """Return the block IDs (rows,) of compact blocks with equally many sites.

        The sites are bisected recursively, across the axis on which they extend farthest.
        """
        site_count = self.points.shape[1]
        block_ids = np.empty(site_count, int)
        pending = [(np.arange(site_count), range(min(block_count, site_count)))]
        while pending:
            sites, blocks = pending.pop()
            if len(blocks) == 1:
                block_ids[sites] = blocks.start
                continue
            points = self.points[:, sites]
            sites = sites[np.lexsort(points[np.argsort(np.ptp(points, axis=1))])]
            half = len(blocks) // 2
            split = len(sites) * half // len(blocks)
            pending += [(sites[:split], blocks[:half]), (sites[split:], blocks[half:])]
        return self._expand_to_rows(block_ids)

    def assign_square_blocks(self, block_size: float) -> Array:
        """Return the block IDs (rows,) of squares whose side is the distance ``block_size``.

        A sphere is cut into bands of latitude, and each band into cells of about that width.
        """
        if self.sphere_radius:
            x, y, z = self.points
            angle = block_size / self.sphere_radius
            latitudes = np.arctan2(z, np.hypot(x, y))
            bands = np.floor((latitudes - latitudes.min()) / angle)
            band_lengths = 2 * np.pi * np.cos(latitudes.min() + (bands + 0.5) * angle)
            cell_counts = np.maximum(np.round(band_lengths / angle), 1)
            turns = np.arctan2(y, x) / (2 * np.pi)
            cells = np.array([np.floor(turns * cell_counts) % cell_counts, bands])
        else:
            cells = np.floor((self.points - self.points.min(axis=1, keepdims=True)) / block_size)
        return self._expand_to_rows(np.unique(cells, axis=1, return_inverse=True)[1])

    def drop_buffered_rows(self, fold: Fold, buffer: float) -> Fold:
        """Return ``fold`` without the training rows within ``buffer`` of a held-out row."""
        training_rows, test_rows = fold
        radius = buffer
        if self.sphere_radius:  # the points' distances are chords
            half_angle = min(buffer / self.sphere_radius, math.pi) / 2
            radius = 2 * self.sphere_radius * math.sin(half_angle)
        test_sites = np.setdiff1d(self.site_ids[test_rows], -1)
        distances, _ = KDTree(self.points[:, test_sites].T).query(
            self.points[:, self.site_ids[training_rows]].T,
            distance_upper_bound=np.nextafter(radius, np.inf),
        )
        if np.isfinite(distances).all():
            raise ValueError(
                Message(
                    t"{Option('buffer', buffer)} leaves a fold without training rows. Decrease it, "
                    t"or increase {Option('block_size')} or {Option('n_splits')}."
                )
            )
        return training_rows[np.isinf(distances)], test_rows

    def _expand_to_rows(self, block_ids: Array) -> Array:
        return np.where(self.site_ids < 0, -1, block_ids[self.site_ids])


def split_groups(group_ids: Array, fold_count: int, rng: np.random.Generator) -> list[Fold]:
    """Partition the rows into folds of whole groups. There must be at least ``fold_count`` groups.

    In random order, each group joins the fold with the fewest rows. Rows of the group -1 are in no
    training set, and in the first test set, so that every row is tested once.
    """
    is_grouped = group_ids >= 0
    _, group_indices, sizes = np.unique(
        group_ids[is_grouped], return_inverse=True, return_counts=True
    )
    fold_of_group = np.empty(len(sizes), int)
    heap = [(0, fold) for fold in range(fold_count)]
    for group in rng.permutation(len(sizes)):
        row_count, fold = heap[0]
        fold_of_group[group] = fold
        heapq.heapreplace(heap, (row_count + int(sizes[group]), fold))
    fold_ids = np.zeros(len(group_ids), int)
    fold_ids[is_grouped] = fold_of_group[group_indices]
    return [
        (np.flatnonzero(is_grouped & (fold_ids != fold)), np.flatnonzero(fold_ids == fold))
        for fold in range(fold_count)
    ]
