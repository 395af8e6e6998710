"""Sign alignment of local eigenvectors, so that neighbouring windows' vectors agree.

The rows form a signed graph: an edge's weight is positive if its two vectors point the same way. A
connected component is balanced if some choice of signs makes all its weights positive.
"""

import numpy as np

from .. import Array
from ..index.spatial_index import SpatialIndex, query_nearest_rows
from ..runtime import execution
from ..runtime.compiler import ArrayIndex, jit_cached, jit_inline

# The nearest neighbours linked to each site: the mean degree of a planar triangulation.
_NEIGHBOR_COUNT = 6
# The weight of the reference vector at each row, where a parallel neighbour has 1. Empirical: it
# trades agreement with the reference against agreement between neighbours.
_REFERENCE_WEIGHT = 0.2
# With times, the factor on the edges that ignore time. Empirical: they connect the dates, but
# should not outweigh the space-time neighbours.
_SPATIAL_EDGE_FACTOR = 0.1
# The stopping rule of conjugate gradients. It is loose because only the solution's signs are used.
_RELATIVE_RESIDUAL_TOLERANCE = 1e-4
_MAX_ITERATIONS = 500


def align_signs(
    spatial_index: SpatialIndex, time_scale: float, vectors: Array, reference: Array
) -> None:
    """Flip the signs of ``vectors`` in place, so that they agree between neighbouring rows.

    A balanced component gets the signs under which all its edges agree. Any other gets the signs of
    a least-squares fit to all edges and to ``reference``, so that no single edge flips a region.

    Parameters
    ----------
    spatial_index : SpatialIndex
    time_scale : float
        The distance per unit of time, if the rows have times.
    vectors : (components, variables, rows) array
        Unit vectors, or NaN.
    reference : (components, variables) array
        The global eigenvectors, which determine the overall sign.
    """
    first_rows, site_indices = spatial_index.sites
    points = spatial_index.tree.points
    if len(first_rows) < len(site_indices):
        points = points[:, first_rows]
    edges = _build_neighbor_edges(points, first_rows, site_indices)
    downweighted_count = 0
    if spatial_index.times is not None:
        downweighted_count = len(edges)
        points = spatial_index.append_time_axis(spatial_index.query_points, time_scale)
        rows = np.arange(len(spatial_index))
        edges = np.vstack([edges, _build_neighbor_edges(points, rows, rows)])

    def align_component(component: int) -> None:
        cosines = np.nan_to_num(reference[component] @ vectors[component])
        edge_weights = _compute_edge_weights(vectors[component], edges)
        edge_weights[:downweighted_count] *= _SPATIAL_EDGE_FACTOR
        signs = _find_balancing_signs(edges, edge_weights, cosines)
        if not signs.all():
            solution = _solve_signed_laplacian(edges, edge_weights, cosines)
            signs = np.where(signs == 0, solution, signs)
        vectors[component] *= np.where(signs < 0, -1.0, 1.0)

    execution.parallel_map(align_component, range(len(vectors)))


def match_signs(vectors: Array, reference: Array) -> Array:
    """Return ``vectors``, negated where their dot product with ``reference`` is negative.

    Both have the shape (components, variables, rows).
    """
    return vectors * np.where((vectors * reference).sum(axis=1, keepdims=True) < 0, -1, 1)


def _build_neighbor_edges(site_points: Array, first_rows: Array, site_indices: Array) -> Array:
    """Return the row pairs (edges, 2) of the sites' symmetric nearest-neighbour graph."""
    nearest_sites = query_nearest_rows(site_points, site_points, _NEIGHBOR_COUNT + 1)
    return _list_edges(nearest_sites, first_rows, site_indices)


@jit_cached
def _list_edges(nearest_sites: Array, first_rows: Array, site_indices: Array) -> Array:
    """Link each row to the first at its site, and the first rows of neighbouring sites once."""
    edges = np.empty((nearest_sites.size + len(site_indices), 2), np.uint32)
    edge_count = 0
    for row in range(len(site_indices)):
        edges[edge_count, 0] = row
        edges[edge_count, 1] = first_rows[site_indices[row]]
        edge_count += row != first_rows[site_indices[row]]
    for site in range(len(nearest_sites)):
        for i in range(nearest_sites.shape[1]):
            neighbor = nearest_sites[site, i]
            is_mutual = False
            for j in range(nearest_sites.shape[1]):
                is_mutual |= nearest_sites[neighbor, j] == site
            edges[edge_count, 0] = first_rows[site]
            edges[edge_count, 1] = first_rows[neighbor]
            edge_count += (site < neighbor) | (not is_mutual)
    return edges[:edge_count]


@jit_cached
def _compute_edge_weights(vectors: Array, edges: Array) -> Array:
    """Compute the cubed cosine between each edge's two vectors, or 0 if either is NaN.

    The cube keeps the sign, and downweights nearly orthogonal pairs, whose sign is unreliable.
    """
    edge_weights = np.empty(len(edges), np.float32)
    for edge in range(len(edges)):
        cosine = 0.0
        for j in range(len(vectors)):
            cosine += vectors[j, edges[edge, 0]] * vectors[j, edges[edge, 1]]
        edge_weights[edge] = 0.0 if np.isnan(cosine) else cosine * cosine * cosine
    return edge_weights


@jit_cached
def _find_balancing_signs(edges: Array, edge_weights: Array, cosines: Array) -> Array:
    """Return ±1 for the rows of each balanced component, and 0 for the other rows.

    Of a component's two solutions, this is the one that agrees with the reference ``cosines``.

    The method is union-find with parity. A signed row is encoded as ``2 × row + parity``, and an
    entry of ``parents`` has parity 1 if a row's sign is opposite to its parent's.
    """
    row_count = len(cosines)
    parents = np.empty(row_count, np.uint32)
    is_unbalanced = np.zeros(row_count, np.bool_)
    for row in range(row_count):
        parents[row] = 2 * row
    for edge in range(len(edges)):
        if edge_weights[edge] == 0:
            continue
        first_root = _find_root(parents, 2 * np.int64(edges[edge, 0]))
        second_root = _find_root(parents, 2 * np.int64(edges[edge, 1]) + (edge_weights[edge] < 0))
        low = min(first_root, second_root)
        high = max(first_root, second_root)
        if low >> 1 == high >> 1:
            is_unbalanced[low >> 1] |= low != high
        else:
            parents[high >> 1] = low ^ (high & 1)
            is_unbalanced[low >> 1] |= is_unbalanced[high >> 1]
    signs = np.empty(row_count)
    agreement = np.zeros(row_count)
    for row in range(row_count):
        parents[row] = _find_root(parents, 2 * row)
        signs[row] = 1.0 - 2 * (parents[row] & 1)
        agreement[parents[row] >> 1] += signs[row] * cosines[row]
    for row in range(row_count):
        root = parents[row] >> 1
        if is_unbalanced[root]:
            signs[row] = 0.0
        elif agreement[root] < 0:
            signs[row] = -signs[row]
    return signs


@jit_inline
def _find_root(parents: Array, signed_row: ArrayIndex) -> ArrayIndex:
    """Return the signed root that is equivalent to ``signed_row``, with path halving."""
    while parents[signed_row >> 1] >> 1 != signed_row >> 1:
        parent = np.int64(parents[signed_row >> 1])
        grandparent = np.int64(parents[parent >> 1]) ^ (parent & 1)
        parents[signed_row >> 1] = grandparent
        signed_row = grandparent ^ (signed_row & 1)
    return signed_row


def _solve_signed_laplacian(edges: Array, edge_weights: Array, cosines: Array) -> Array:
    """Solve (D - A + λI) s = λ ``cosines`` for s, where λ is `_REFERENCE_WEIGHT`.

    A is the signed adjacency matrix, and the diagonal D sums its absolute values. Single precision
    suffices because only the signs of s are used.
    """
    diagonal, residual, direction, product, solution = np.zeros((5, len(cosines)), np.float32)
    diagonal[:] = _REFERENCE_WEIGHT
    residual[:] = _REFERENCE_WEIGHT * cosines
    _run_conjugate_gradients(edges, edge_weights, diagonal, residual, direction, product, solution)
    return solution


@jit_cached
def _run_conjugate_gradients(
    edges: Array,
    edge_weights: Array,
    diagonal: Array,
    residual: Array,
    direction: Array,
    product: Array,
    solution: Array,
) -> None:
    """Fill ``solution`` by conjugate gradients with a Jacobi preconditioner.

    On entry ``diagonal`` is λ, ``residual`` is the right-hand side, and the later arrays are zero.
    """
    for edge in range(len(edges)):
        diagonal[edges[edge, 0]] += abs(edge_weights[edge])
        diagonal[edges[edge, 1]] += abs(edge_weights[edge])
    step_length = 0.0
    previous_squared_norm = np.inf
    initial_squared_norm = 0.0
    for _ in range(_MAX_ITERATIONS):
        squared_norm = 0.0
        for row in range(len(product)):
            solution[row] += step_length * direction[row]
            residual[row] -= step_length * product[row]
            squared_norm += residual[row] * residual[row] / diagonal[row]
        initial_squared_norm = initial_squared_norm or squared_norm
        if squared_norm <= _RELATIVE_RESIDUAL_TOLERANCE**2 * initial_squared_norm:
            break
        beta = squared_norm / previous_squared_norm
        for row in range(len(product)):
            direction[row] = residual[row] / diagonal[row] + beta * direction[row]
            product[row] = diagonal[row] * direction[row]
        for edge in range(len(edges)):
            first_row = edges[edge, 0]
            second_row = edges[edge, 1]
            product[first_row] -= edge_weights[edge] * direction[second_row]
            product[second_row] -= edge_weights[edge] * direction[first_row]
        curvature = 0.0
        for row in range(len(product)):
            curvature += direction[row] * product[row]
        step_length = squared_norm / curvature
        previous_squared_norm = squared_norm
