"""Kernel-weighted libpysal Graphs that match the models' own windows.

libpysal finds the neighbours and evaluates the kernel. Its builders refuse polygons and coincident
points, so they are given the distinct locations (sites), and the engine supplies each radius.
"""

import geopandas as gpd
import numpy as np
from scipy.sparse import csr_array
lazy from libpysal.graph import Graph
lazy from libpysal.kernels import kernel as evaluate_libpysal_kernel

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex
from ..engine.neighborhoods.kernel import KernelWindows
from ..engine.runtime import execution
from .graphs import make_graph, require_edge_memory, require_graph_memory, require_unique_index
from .locations import resolve_layer
from .metric import Metric
from .validation import require_rows
from .weighting import KernelWeighting

__all__ = ["distance_band", "knn"]

_BYTES_PER_EDGE = 250  # approximate peak, including libpysal's intermediate tables
# libpysal requires longitude and latitude strictly inside their ranges.
_DEGREE_SHRINK_FACTOR = 1 - 1e-15
# Keeps the pairs on a window's boundary, whichever way libpysal rounds their distance.
_RADIUS_MARGIN_FACTOR = 1 + 1e-9


def knn(layer: gpd.GeoDataFrame, k: int, kernel: str = "bisquare") -> Graph:
    """Build a Graph with the weights that a model uses for ``bandwidth=k``.

    Parameters
    ----------
    layer : GeoDataFrame or GeoSeries
        Any geometries in any CRS. Distances are between points or centroids. The index, which
        must be unique, labels the Graph.
    k : int
        The bandwidth at each row is the distance to its k-th nearest row. A row counts as its own
        first neighbour.
    kernel : str, default "bisquare"
        One of "bisquare", "tricube", "triangular", "parabolic", "cosine", "boxcar", "gaussian" and
        "exponential". The last two give weight to rows beyond the bandwidth.

    Returns
    -------
    libpysal.graph.Graph
        Unitless weights from 0 to 1, with self-weights of 1. They are in general not symmetric.
        A row without a geometry is an isolate.
    """
    return _build_kernel_graph(layer, k, kernel, fixed=False, min_neighbors=0)


def distance_band(
    layer: gpd.GeoDataFrame, distance: float, kernel: str = "bisquare", min_neighbors: int = 0
) -> Graph:
    """Build a Graph with the weights that a model uses for ``bandwidth=distance, fixed=True``.

    Parameters
    ----------
    layer : GeoDataFrame or GeoSeries
        Any geometries in any CRS. Distances are between points or centroids. The index, which
        must be unique, labels the Graph.
    distance : float
        The bandwidth: in the CRS's unit, or in great-circle metres for longitude and latitude and
        for Web Mercator.
    kernel : str, default "bisquare"
        The kernel's name, as for `knn`.
    min_neighbors : int, default 0
        Where data are sparse, widen the bandwidth to the distance of the neighbour of this rank.

    Returns
    -------
    libpysal.graph.Graph
        Unitless weights from 0 to 1, with self-weights of 1. A row without a geometry is an
        isolate.
    """
    return _build_kernel_graph(layer, distance, kernel, fixed=True, min_neighbors=min_neighbors)


def _build_kernel_graph(
    layer: gpd.GeoDataFrame, bandwidth: float, kernel: str, *, fixed: bool, min_neighbors: int
) -> Graph:
    """Index the layer, compute the weights between its sites, and expand them to its rows."""
    layer, geometry = resolve_layer(layer)
    require_unique_index(layer.index)
    metric = Metric.from_crs(geometry.crs)
    points = metric.compute_coordinates(geometry)
    rows = np.flatnonzero(~np.isnan(points).any(axis=0))
    require_rows(len(rows), len(layer), 1)
    no_values = np.empty((0, len(rows)))
    spatial_index, order = SpatialIndex.build(points[:, rows], no_values, metric.sphere_radius)
    weighting = KernelWeighting(spatial_index, kernel, fixed, min_neighbors, metric.unit)
    windows = weighting.build_windows(weighting.validate_bandwidth(bandwidth))
    assert isinstance(windows, KernelWindows)

    sites, site_rows, site_of_row = np.unique(
        _to_libpysal_coordinates(spatial_index), axis=0, return_index=True, return_inverse=True
    )
    site_of_row = site_of_row.ravel()
    site_weights = _compute_site_weights(windows, kernel, sites, site_rows)
    edges = site_weights[site_of_row][:, site_of_row].tocoo()
    return make_graph(edges.row, edges.col, edges.data, layer.index, rows[order])


def _to_libpysal_coordinates(spatial_index: SpatialIndex) -> Array:
    """Return x and y (rows, 2), or on a sphere longitude and latitude in degrees."""
    if not spatial_index.sphere_radius:
        return spatial_index.tree.points.T
    x, y, z = spatial_index.tree.points
    return np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T * _DEGREE_SHRINK_FACTOR


def _compute_site_weights(
    windows: KernelWindows, kernel: str, sites: Array, site_rows: Array
) -> csr_array:
    """Return the kernel weights (sites, sites). ``site_rows`` holds one row at each site."""
    spatial_index = windows.spatial_index
    with execution.parallel_context():
        require_graph_memory(windows, _BYTES_PER_EDGE)
        squared_cutoffs = windows.build_query_batch(
            slice(0, len(spatial_index)), leave_out=False
        ).max_squared_distance[site_rows]
        max_radius = np.sqrt(squared_cutoffs.max())
        focal, neighbor = _find_candidate_pairs(windows, sites, site_rows, max_radius)
    site_points = spatial_index.tree.points[:, site_rows]
    squared_chords = ((site_points[:, focal] - site_points[:, neighbor]) ** 2).sum(axis=0)
    is_inside = squared_chords <= squared_cutoffs[focal]
    focal = focal[is_inside]
    neighbor = neighbor[is_inside]
    squared_chords = squared_chords[is_inside]
    scaled_distances = (
        spatial_index.chord_to_distance(np.sqrt(squared_chords)) / windows.radii[site_rows][focal]
    )
    weights = _evaluate_kernel(scaled_distances, kernel)
    return csr_array((weights, (focal, neighbor)), shape=(len(sites), len(sites)))


def _find_candidate_pairs(
    windows: KernelWindows, sites: Array, site_rows: Array, max_radius: float
) -> tuple[Array, Array]:
    """Return both ends of a superset of the site pairs in the windows, self-pairs included."""
    spatial_index = windows.spatial_index
    site_indices = np.arange(len(sites))
    is_site_row = np.isin(np.arange(len(spatial_index)), site_rows)
    site_counts = windows.count_neighbors(is_site_row.astype(float))
    neighbor_count = min(int(np.ceil(site_counts.max())), len(sites) - 1)
    if not neighbor_count:
        return site_indices, site_indices
    if windows.neighbor_count or spatial_index.sphere_radius:
        require_edge_memory(neighbor_count * len(sites), _BYTES_PER_EDGE)
        metric_name = "haversine" if spatial_index.sphere_radius else "euclidean"
        graph = Graph.build_knn(sites, neighbor_count, metric_name)
    else:
        graph = Graph.build_distance_band(sites, float(max_radius * _RADIUS_MARGIN_FACTOR))
    focal = graph.adjacency.index.get_level_values(0).to_numpy(int)
    neighbor = graph.adjacency.index.get_level_values(1).to_numpy(int)
    is_distinct = focal != neighbor
    return (
        np.append(focal[is_distinct], site_indices),
        np.append(neighbor[is_distinct], site_indices),
    )


def _evaluate_kernel(scaled_distances: Array, kernel: str) -> Array:
    """Return the weights, with a peak of 1, at distances that are measured in bandwidths."""
    if kernel == "boxcar":  # libpysal's excludes the boundary
        return np.ones_like(scaled_distances)
    options = {"taper": False, "decay": True}
    if kernel == "tricube":  # libpysal 4.14 lacks it
        return evaluate_libpysal_kernel(scaled_distances**3, 1.0, "triangular", **options) ** 3
    return evaluate_libpysal_kernel(scaled_distances, 1.0, kernel, **options)
