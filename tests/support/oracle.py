"""Dense reference implementations of the definitions. Nothing here imports the package.

Values are (rows, variables), and weights and distances are (query points, rows).
"""

from itertools import combinations

import numpy as np
from scipy.linalg import sqrtm

EARTH_RADIUS = 6_371_000.0
KERNEL_FUNCTIONS = {
    "triangular": lambda z: 1 - z,
    "parabolic": lambda z: 1 - z**2,
    "bisquare": lambda z: (1 - z**2) ** 2,
    "tricube": lambda z: (1 - z**3) ** 3,
    "cosine": lambda z: np.cos(np.pi * z / 2),
    "boxcar": np.ones_like,
    "gaussian": lambda z: np.exp(-(z**2) / 2),
    "exponential": lambda z: np.exp(-z),
}
_TIE_TOLERANCE = 1e-11  # distances that differ by less than this fraction are tied
_MEAN_ERROR_WEIGHT = 0.005  # of the local mean's squared error, in GWSummary's loss


def compute_distances(points, query_points, on_sphere=False):
    """Return Euclidean distances, or haversine metres between longitudes and latitudes."""
    if not on_sphere:
        return np.linalg.norm(query_points[:, None] - points, axis=2)
    longitude, latitude = np.radians(points).T
    query_longitude, query_latitude = np.radians(query_points).T[:, :, None]
    haversine = (
        np.sin((latitude - query_latitude) / 2) ** 2
        + np.cos(latitude) * np.cos(query_latitude) * np.sin((longitude - query_longitude) / 2) ** 2
    )
    return 2 * EARTH_RADIUS * np.arcsin(np.sqrt(np.minimum(haversine, 1)))


def _is_geographic(layer):
    return bool(layer.crs and layer.crs.is_geographic)


def _compute_layer_distances(layer, query_layer):
    points = layer.get_coordinates().to_numpy()
    query_points = query_layer.get_coordinates().to_numpy()
    return compute_distances(points, query_points, _is_geographic(layer))


def _compute_radius(distances, min_radius, neighbor_count):
    """Return one window's radius: the distance of the given neighbour, and at least a minimum."""
    radius = max(np.sort(distances)[neighbor_count - 1] if neighbor_count else 0, min_radius)
    # If ties leave fewer than half of the neighbours strictly inside, take the next distance.
    if (distances < radius * (1 - _TIE_TOLERANCE)).sum() < neighbor_count / 2:
        return distances[distances > radius * (1 + _TIE_TOLERANCE)].min(initial=np.inf)
    return radius


def compute_kernel_weights(distances, bandwidth, kernel="bisquare", fixed=False, min_neighbors=0):
    """Return the weights for finite ``distances``. The options are the estimators'."""
    min_radius = bandwidth if fixed else 0
    neighbor_count = min_neighbors if fixed else bandwidth
    weights = np.empty_like(distances)
    for row_weights, row_distances in zip(weights, distances, strict=True):
        scaled = row_distances / _compute_radius(row_distances, min_radius, neighbor_count)
        scaled = np.where(np.isclose(scaled, 1, rtol=_TIE_TOLERANCE, atol=0), 1, scaled)
        row_weights[:] = KERNEL_FUNCTIONS[kernel](scaled)
        if kernel not in ("gaussian", "exponential"):
            row_weights[(scaled > 1) if kernel == "boxcar" else (scaled >= 1)] = 0
    return weights


def compute_weights(layer, bandwidth, at=None, **options):
    """Return the weights of a point layer's rows at the points ``at``, by default its own."""
    distances = _compute_layer_distances(layer, layer if at is None else at)
    return compute_kernel_weights(distances, bandwidth, **options)


def exclude_self(weights):
    """Zero the diagonal, for leave-one-out windows."""
    return weights * (1 - np.eye(len(weights)))


def exclude_site(weights, layer):
    """Zero the weights between coincident rows, for leave-one-site-out windows."""
    points = layer.get_coordinates().to_numpy()
    return weights * (compute_distances(points, points) > 0)


def standardize(values):
    """Return each column's z-scores, by the sample standard deviation."""
    values = np.asarray(values, float)
    return (values - values.mean(axis=0)) / values.std(axis=0, ddof=1)


def compute_pca(values, weights):
    """Return local means (n, p), descending eigenvalues (n, p) and vectors (n, component, p)."""
    means = weights @ values / weights.sum(axis=1, keepdims=True)
    covariances = [
        (row_weights * (values - mean).T) @ (values - mean) / row_weights.sum()
        for row_weights, mean in zip(weights, means, strict=True)
    ]
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    return means, eigenvalues[:, ::-1], eigenvectors.transpose(0, 2, 1)[:, ::-1]


def compute_unexplained_fractions(values, leave_out_weights, components):
    """Return each row's unexplained fraction, averaged over 1 to ``components`` components."""
    means, _, eigenvectors = compute_pca(values, leave_out_weights)
    squares = np.einsum("nqp,np->nq", eigenvectors, values - means) ** 2
    counts = range(1, min(components, values.shape[1] - 1) + 1)
    return np.mean([squares[:, count:].sum(axis=1) for count in counts], axis=0) / squares.sum(
        axis=1
    )


def compute_summary_losses(values, leave_out_weights, centering_weights):
    """Return each row's cross-validation loss in GWSummary.

    For each pair of variables, it compares the direction of the row's deviation from its mean under
    ``centering_weights`` with the direction that the window's covariance predicts.
    """
    deviations = values - compute_pca(values, centering_weights)[0]
    losses = []
    for row_values, deviation, weights in zip(values, deviations, leave_out_weights, strict=True):
        covariance = np.cov(values.T, aweights=weights, ddof=0)
        pair_errors = []
        for pair in map(list, combinations(range(len(row_values)), 2)):
            root = sqrtm(covariance[np.ix_(pair, pair)])
            direction = deviation[pair] / np.hypot(*deviation[pair])
            pair_errors.append((2 * direction.prod() - 2 * root[0, 1] / np.trace(root)) ** 2)
        mean_error = ((row_values - weights @ values / weights.sum()) ** 2).mean()
        losses.append(np.mean(pair_errors) + _MEAN_ERROR_WEIGHT * mean_error)
    return np.array(losses)


def compute_operators(design, weights):
    """Return the operators (query points, terms, rows) from a response to local coefficients."""
    return np.array(
        [np.linalg.pinv(roots[:, None] * design) * roots for roots in map(np.sqrt, weights)]
    )


def compute_aicc(design, response, weights):
    """Return the corrected Akaike information criterion of a Gaussian GWR."""
    hat_matrix = np.einsum("np,npm->nm", design, compute_operators(design, weights))
    n = len(response)
    trace = np.trace(hat_matrix)
    rss = ((response - hat_matrix @ response) ** 2).sum()
    return n * np.log(2 * np.pi * rss / n) + n * (n + trace) / (n - 2 - trace)


def compute_multiscale_operators(design, all_weights):
    """Return MGWR's operators (terms, rows, rows), by solving the backfitting equations directly.

    ``all_weights`` holds one weight matrix for each term.
    """
    row_count, term_count = design.shape
    smoothers = [
        weights * column / (weights @ column**2)[:, None]
        for weights, column in zip(all_weights, design.T, strict=True)
    ]
    blocks = [
        [np.eye(row_count) if j == k else smoothers[j] * design[:, k] for k in range(term_count)]
        for j in range(term_count)
    ]
    operators = np.linalg.solve(np.block(blocks), np.vstack(smoothers))
    return operators.reshape(term_count, row_count, row_count)


def compute_spatiotemporal_weights(
    layer, bandwidth, scale, past_only=False, at=None, distances=None, **options
):
    """Return the weights for the time column ``t``, with the distance ``scale`` per unit of time.

    On a sphere, the spatial distance that is combined with time is the chord.
    """
    query_layer = layer if at is None else at
    if distances is None:
        distances = _compute_layer_distances(layer, query_layer)
        if _is_geographic(layer) and scale != np.inf and (scale or past_only):
            distances = 2 * EARTH_RADIUS * np.sin(distances / 2 / EARTH_RADIUS)
    time_differences = layer.t.to_numpy() - query_layer.t.to_numpy()[:, None]
    scales = np.where(time_differences == 0, 0, scale)  # avoids 0 * inf
    distances = np.hypot(distances, scales * time_differences)
    if past_only:
        distances = np.where(time_differences > 0, np.inf, distances)
    return compute_reachable_weights(distances, bandwidth, **options)


def compute_reachable_weights(distances, bandwidth, fixed=False, min_neighbors=0, **options):
    """Return weights in which an infinite distance is unreachable.

    A neighbour count is capped at the number of reachable rows.
    """
    weights = np.zeros(distances.shape)
    for row_weights, row_distances in zip(weights, distances, strict=True):
        is_reachable = np.isfinite(row_distances)
        reachable_count = is_reachable.sum()
        if reachable_count:
            row_weights[is_reachable] = compute_kernel_weights(
                row_distances[None, is_reachable],
                bandwidth if fixed else min(bandwidth, reachable_count),
                fixed=fixed,
                min_neighbors=min(min_neighbors, reachable_count),
                **options,
            )[0]
    return weights
