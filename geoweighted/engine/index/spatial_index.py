"""The spatial index of the observations, and the query points at which windows are centred."""

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from .. import Array
from ..runtime import execution
from .coincidence import hash_rows, snap_coordinates
from .kd_tree import RELATIVE_TOLERANCE, TILE_SIZE, KDTree, build_tree

# The fraction of rows at repeated sites from which a layer is a panel. Empirical: a few duplicated
# locations should not make one.
_MIN_PANEL_FRACTION = 0.1
# In `append_time_axis`, a site's next date is typically at least this many times as far as the
# nearest other site, so that the nearest rows are not all from one site.
_MIN_TIME_STEP_IN_SITE_SPACINGS = 2
# An empirical cap on the time scale over its minimum, so that spatial distances still break ties.
_MAX_TIME_SCALE_RATIO = 1e4
# Query points for each parallel task. Empirical: it trades task overhead against load balance.
_QUERY_BATCH_SIZE = 20_000


@dataclass(frozen=True)
class QueryPoints:
    """The centres of some windows, grouped into spatially compact tiles.

    Attributes
    ----------
    points : (dimensions, queries) array
    tile_offsets : (tiles + 1,) array
        The first query point of each tile, followed by the number of query points.
    rows : (queries,) array or None
        The observation at each query point, or None if they are not observations.
    times : (queries,) array or None
    distances : (queries, observations) matrix or None
        Precomputed distances, for query points that are not observations.
    reachable_counts : (queries,) array or None
        The number of rows that each window can include, or None if it can include all.
    """

    points: Array
    tile_offsets: Array
    rows: Array | None = None
    times: Any = None
    distances: Any = None
    reachable_counts: Any = None

    def __len__(self) -> int:
        return self.points.shape[1]

    def select(self, indices: Array) -> QueryPoints:
        """Return the query points at the ascending ``indices``, in their existing tiles."""

        def select_values(values: Any) -> Any:
            return None if values is None else values[indices]

        return QueryPoints(
            points=np.take(self.points, indices, axis=1),
            tile_offsets=np.unique(np.searchsorted(indices, self.tile_offsets)),
            rows=select_values(self.rows),
            times=select_values(self.times),
            distances=select_values(self.distances),
            reachable_counts=select_values(self.reachable_counts),
        )

    def sample_indices(self, sample_size: int, run_length: int = TILE_SIZE) -> Array:
        """Return a systematic sample of about ``sample_size`` ascending indices.

        It consists of evenly spaced runs of ``run_length`` consecutive, and so nearby, points.
        """
        if sample_size >= len(self):
            return np.arange(len(self))
        run_count = max(sample_size // run_length, 1)
        starts = np.linspace(0, len(self) - run_length, run_count).astype(np.int64)
        return np.unique(starts[:, None] + np.arange(run_length))

    def split_into_batches(self, batch_size: int) -> list[slice]:
        """Partition the query points into slices of whole tiles, of about ``batch_size`` each."""
        batch_count = -(-len(self) // max(batch_size, 1))
        even_offsets = np.linspace(0, len(self), batch_count + 1)
        offsets = np.unique(self.tile_offsets[np.searchsorted(self.tile_offsets, even_offsets)])
        return [slice(start, stop) for start, stop in pairwise(offsets.tolist())]

    def get_tile_offsets(self, batch: slice) -> Array:
        """Return the offsets of the tiles in ``batch``, relative to its start."""
        first, last = np.searchsorted(self.tile_offsets, [batch.start, batch.stop])
        return self.tile_offsets[first : last + 1] - batch.start


def build_query_points(points: Array) -> tuple[QueryPoints, Array]:
    """Group ``points`` (dimensions, queries) into tiles, and return the permutation applied."""
    tree, order = build_tree(points)
    return QueryPoints(tree.points, tree.tile_offsets), order


def compute_canonical_order(*columns: Array) -> Array:
    """Return a permutation that sorts the rows of ``columns`` by a hash of their values."""
    return np.argsort(hash_rows(*columns))


def group_points_into_cells(
    points: Array, cell_sizes: Array, *labels: Array
) -> tuple[Array, Array]:
    """Group points into grid cells, and choose the point nearest each centroid to represent it.

    Parameters
    ----------
    points : (dimensions, points) array
    cell_sizes : (points,) array
        The side of each point's cell. It is rounded to a power of √2, so that points with similar
        sizes share a grid.
    *labels : (points,) array
        Points with different labels are in different cells.

    Returns
    -------
    representatives : (cells,) array
        Ascending indices of ``points``.
    cells : (points,) array
        Each point's index in ``representatives``.
    """
    cell_sizes = np.exp2(np.round(2 * np.log2(cell_sizes)) / 2)
    scaled = (points - points.min(axis=1, keepdims=True)) / cell_sizes
    cells = np.unique(hash_rows(cell_sizes, *labels, *np.floor(scaled)), return_inverse=True)[1]
    centroids = np.array([np.bincount(cells, axis) for axis in scaled]) / np.bincount(cells)
    order = np.lexsort([((scaled - centroids[:, cells]) ** 2).sum(axis=0), cells])
    representatives = order[np.flatnonzero(np.diff(cells[order], prepend=-1))]
    return np.unique(representatives[cells], return_inverse=True)


@dataclass(frozen=True)
class SpatialIndex:
    """The observations' locations, in tree order. A site is a distinct location.

    Attributes
    ----------
    tree : KDTree
    sphere_radius : float
        0 for planar coordinates. Otherwise the points are 3-D vectors on a sphere of this radius,
        and the distances in the tree are chords.
    tolerance : float
        Distances that differ by less than this are tied.
    times : (rows,) array or None
        The time of each row. It is not an axis of the tree.
    """

    tree: KDTree
    sphere_radius: float
    tolerance: float
    times: Array | None = None

    @classmethod
    def build(
        cls, points: Array, values: Array, sphere_radius: float = 0.0, times: Array | None = None
    ) -> tuple[SpatialIndex, Array]:
        """Index ``points`` (dimensions, rows), and return the permutation to tree order.

        The tree order depends only on the points, their ``values`` (variables, rows) and their
        ``times``, so samples, permutations and ties are the same for shuffled input.
        """
        magnitude = max(sphere_radius, -points.min(), points.max()) or 1.0
        tolerance = RELATIVE_TOLERANCE * magnitude
        points = np.array([snap_coordinates(axis, tolerance) for axis in points])
        columns = [*points, *values]
        if times is not None:
            columns.append(times)
        canonical_order = compute_canonical_order(*columns)
        tree, order = build_tree(np.take(points, canonical_order, axis=1))
        order = canonical_order[order]
        return cls(tree, sphere_radius, tolerance, None if times is None else times[order]), order

    def __len__(self) -> int:
        return self.tree.points.shape[1]

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached properties from a pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def query_points(self) -> QueryPoints:
        """The observations as query points."""
        return QueryPoints(
            self.tree.points, self.tree.tile_offsets, np.arange(len(self)), self.times
        )

    @property
    def times_or_zeros(self) -> Array:
        """``times``, or zeros if there are none."""
        return np.zeros(len(self)) if self.times is None else self.times

    @cached_property
    def site_order(self) -> Array:
        """The permutation that sorts the rows by site, and then by time."""
        _, site_indices = self.sites
        return np.lexsort([self.times_or_zeros, site_indices])

    @cached_property
    def natural_time_scale(self) -> float:
        """The distance per unit of time that gives time the variance of a planar axis."""
        spatial_std = np.sqrt(self.tree.points.var(axis=1).sum() / 2) or 1.0
        return float(spatial_std / (self.times_or_zeros.std() or 1.0))

    def append_time_axis(self, query_points: QueryPoints, time_scale: float = 0.0) -> Array:
        """Return the coordinates of ``query_points``, with scaled time as a last axis if dated.

        ``time_scale`` is a distance per unit of time. It is raised, if necessary, so that a row's
        nearest neighbours include other sites as well as its own site's other dates.
        """
        if self.times is None:
            return query_points.points
        _, site_indices = self.sites
        order = self.site_order
        time_steps = np.diff(self.times[order])[np.diff(site_indices[order]) == 0]
        min_scale = self.natural_time_scale
        if self.has_repeated_sites and time_steps.any():
            min_distance = _MIN_TIME_STEP_IN_SITE_SPACINGS * np.median(self.nearest_site_distances)
            min_scale = max(min_scale, min_distance / np.median(time_steps[time_steps > 0]))
        scale = np.clip(time_scale, min_scale, _MAX_TIME_SCALE_RATIO * min_scale)
        return np.vstack([query_points.points, scale * (query_points.times - self.times.min())])

    @cached_property
    def _subsampled_trees(self) -> dict[int, KDTree]:
        return {}

    def get_subsampled_tree(self, stride: int) -> KDTree:
        """Return the cached tree of every ``stride``-th row, a spatially stratified sample."""
        if stride not in self._subsampled_trees:
            points = self.tree.points[:, stride // 2 :: stride]
            self._subsampled_trees[stride] = build_tree(points)[0]
        return self._subsampled_trees[stride]

    @cached_property
    def max_coincident_count(self) -> int:
        """The row count of the largest node whose points all coincide, or 1 if there is none."""
        is_coincident = (self.tree.box_min == self.tree.box_max).all(axis=1)
        return int((self.tree.stop - self.tree.start)[is_coincident].max(initial=1))

    @cached_property
    def sites(self) -> tuple[Array, Array]:
        """The first row at each site (sites,), and the site index of each row (rows,)."""
        first_rows = _find_first_coincident_rows(self.tree.points)
        is_first = first_rows == np.arange(len(self))
        if is_first.all():
            return first_rows, first_rows
        return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first_rows]

    @property
    def has_repeated_sites(self) -> bool:
        """Whether there are several sites, and at least one has several rows."""
        first_rows, _ = self.sites
        return 1 < len(first_rows) < len(self)

    @cached_property
    def is_panel(self) -> bool:
        """Whether there are several sites, and at least 10% of the rows share theirs."""
        if not self.has_repeated_sites:
            return False
        _, site_indices = self.sites
        is_shared = np.bincount(site_indices)[site_indices] > 1
        return bool(is_shared.mean() >= _MIN_PANEL_FRACTION)

    @cached_property
    def nearest_site_distances(self) -> Array:
        """Each row's Euclidean distance to the nearest other site, or infinity if there is none."""
        first_rows, site_indices = self.sites
        points = self.tree.points[:, first_rows]
        nearest_sites = query_nearest_rows(points, points, 2)[:, -1]
        distances = np.linalg.norm(points[:, nearest_sites] - points, axis=0)
        return np.where(distances > 0, distances, np.inf)[site_indices]

    def find_nearest_rows(
        self, query_points: QueryPoints, is_candidate: Array | bool = True, time_scale: float = 0.0
    ) -> Array:
        """Return each query point's nearest row, among those where ``is_candidate`` is true.

        Without times, only the first row at each site is considered. With times, the distance is
        in the coordinates of `append_time_axis`.
        """
        rows = self.sites[0] if self.times is None else np.arange(len(self))
        rows = rows[np.broadcast_to(is_candidate, len(self))[rows]]
        candidates = self.append_time_axis(self.query_points, time_scale)[:, rows]
        queries = self.append_time_axis(query_points, time_scale)
        return rows[query_nearest_rows(candidates, queries, 1)[:, 0]]

    @property
    def diameter(self) -> float:
        """An upper bound on the distance between two rows, from the bounding box's diagonal."""
        diagonal = np.linalg.norm(self.tree.box_max[0] - self.tree.box_min[0])
        return float(self.chord_to_distance(diagonal))

    def chord_to_distance(self, chords: Array | np.floating) -> Array:
        """Convert chords to great-circle distances. Planar and infinite values are unchanged."""
        if not self.sphere_radius:
            return np.asarray(chords)
        sphere_diameter = 2 * self.sphere_radius
        arcs = sphere_diameter * np.arcsin(np.minimum(chords / sphere_diameter, 1))
        return np.where(np.isinf(chords), np.inf, arcs)

    def distance_to_chord(self, distances: Array | float) -> Array:
        """Convert great-circle distances to chords. Planar values are unchanged."""
        if not self.sphere_radius:
            return np.asarray(distances)
        sphere_diameter = 2 * self.sphere_radius
        return sphere_diameter * np.sin(np.minimum(distances / sphere_diameter, np.pi / 2))


def _find_first_coincident_rows(points: Array) -> Array:
    """Return for each of ``points``, which are in tree order, the first row at its location."""
    row_count = points.shape[1]
    first_rows = np.arange(row_count)
    hashes = np.sort(hash_rows(*(points + 0.0)))  # adding 0.0 converts -0.0 to 0.0
    if not (hashes[1:] == hashes[:-1]).any():
        return first_rows
    # Equal points share a tile, unless they fill whole tiles, which are then adjacent.
    for lag in range(1, min(TILE_SIZE, row_count)):
        matches = np.flatnonzero(points[0, lag:] == points[0, :-lag])
        matches = matches[(points[1:, matches + lag] == points[1:, matches]).all(axis=0)]
        first_rows[matches + lag] = matches
    # Pointer jumping resolves each chain of matches to its first row.
    while (first_rows[first_rows] != first_rows).any():
        first_rows = first_rows[first_rows]
    return first_rows


def query_nearest_rows(points: Array, queries: Array, neighbor_count: int) -> Array:
    """Return the indices (queries, neighbours) of the nearest ``points``, nearest first.

    Both inputs have dimensions on the first axis. Ties are broken arbitrarily, and there are fewer
    than ``neighbor_count`` columns if there are fewer points.
    """
    tree = cKDTree(points.T, balanced_tree=False, compact_nodes=False)
    ranks = list(range(1, min(neighbor_count, points.shape[1]) + 1))
    nearest_rows = np.empty((queries.shape[1], len(ranks)), np.int32)

    def query_batch(start: int) -> None:
        batch = slice(start, start + _QUERY_BATCH_SIZE)
        nearest_rows[batch] = tree.query(queries[:, batch].T, ranks)[1]

    execution.parallel_map(query_batch, range(0, len(nearest_rows), _QUERY_BATCH_SIZE))
    return nearest_rows
