"""A connected adjacency graph of places, for results that must be spatially contiguous."""

import numpy as np
import shapely
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from ..engine import Array
from ..engine.index.spatial_index import query_nearest_rows

# The mean degree of a planar triangulation, so that points get as many neighbours as polygons.
_POINT_NEIGHBOR_COUNT = 6
# The places sampled from a component to find the nearest other component. Empirical: more give
# shorter connecting edges, and cost more time.
_REPRESENTATIVE_COUNT = 16


def build_adjacency(shapes: Array, points: Array) -> csr_array:
    """Return a symmetric matrix (rows, rows) that is nonzero for adjacent places.

    Polygons are adjacent if they intersect, and other ``shapes`` (rows,) are adjacent to their
    nearest neighbours among ``points`` (2 or 3, rows). Short edges are then added until the graph
    is connected, as in Boruvka's algorithm.
    """
    is_polygon = shapely.get_dimensions(shapes) == 2
    polygon_indices = np.flatnonzero(is_polygon)
    polygons = shapes[polygon_indices]
    edges = polygon_indices[shapely.STRtree(polygons).query(polygons, "intersects")]
    other_indices = np.flatnonzero(~is_polygon)
    neighbors = query_nearest_rows(points, points[:, other_indices], _POINT_NEIGHBOR_COUNT + 1)
    edges = np.hstack([edges, [other_indices.repeat(neighbors.shape[1]), neighbors.ravel()]])
    while True:
        graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), (len(shapes), len(shapes)))
        component_count, labels = connected_components(graph, directed=False)
        if component_count == 1:
            return csr_array(graph + graph.T)
        edges = np.hstack([edges, _find_connecting_edges(points, labels)])


def _find_connecting_edges(points: Array, labels: Array) -> Array:
    """Return a short edge (2, components) from each component in ``labels`` (rows,) to another."""
    representatives = _sample_representatives(labels)
    representative_points = points[:, representatives]
    representative_labels = labels[representatives]
    # One more neighbour than a component has representatives, so at least one is external.
    neighbors = representatives[
        query_nearest_rows(representative_points, representative_points, _REPRESENTATIVE_COUNT + 1)
    ]
    external_neighbors, _ = _select_first_external(neighbors, representative_labels, labels)
    lengths = np.linalg.norm(points[:, external_neighbors] - representative_points, axis=0)
    order = np.lexsort([lengths, representative_labels])
    _, first_indices = np.unique(representative_labels[order], return_index=True)
    shortest = order[first_indices]
    starts = representatives[shortest]

    # Among all places, not only representatives, there may be a nearer end for the edge.
    neighbors = query_nearest_rows(points, points[:, starts], _REPRESENTATIVE_COUNT + 1)
    nearest_ends, has_external = _select_first_external(neighbors, labels[starts], labels)
    return np.array([starts, np.where(has_external, nearest_ends, external_neighbors[shortest])])


def _sample_representatives(labels: Array) -> Array:
    """Return up to `_REPRESENTATIVE_COUNT` evenly spaced rows from each component."""
    sizes = np.bincount(labels)
    rows_by_component = np.argsort(labels, kind="stable")
    starts = sizes.cumsum() - sizes
    offsets = sizes[:, None] * np.arange(_REPRESENTATIVE_COUNT) // _REPRESENTATIVE_COUNT
    return rows_by_component[np.unique(starts[:, None] + offsets)]


def _select_first_external(
    neighbors: Array, focal_labels: Array, labels: Array
) -> tuple[Array, Array]:
    """Return each row's first of ``neighbors`` in another component, and whether it has one."""
    is_external = labels[neighbors] != focal_labels[:, None]
    first_external = neighbors[np.arange(len(neighbors)), is_external.argmax(axis=1)]
    return first_external, is_external.any(axis=1)
