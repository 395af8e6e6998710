"""Regionalisation: clusters of places whose retained components span similar subspaces."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
lazy from scipy.spatial.distance import pdist, squareform
lazy from sklearn.cluster import KMeans, ward_tree
lazy from sklearn.metrics import silhouette_score

from ...engine import Array
from ...exceptions import GeoweightedWarning, emit_warning, format_count
from ...messages import Message, Option
from ...results.fields import Field, LocalResults, StyleSpec
from ...results.symbology import CATEGORICAL_PALETTE
from ...spatial.adjacency import build_adjacency
from ..fitted_model import FittedModel
from .local_pca import LocalPCA

# Exact up to 24 variables. Empirical: it trades the distortion of distances against memory.
_MAX_FEATURE_COUNT = 300
# Between projectors. Rounding moves an eigenvector by about 1e-16 over its relative eigenvalue gap.
_ROUNDING_DISTANCE = 1e-7
_KMEANS_RESTARTS = 10  # scikit-learn's number for random starts; guards against local minima
_MAX_SELECTED_COUNT = 9  # a map of more regions cannot give each a distinct colour
# The silhouette takes quadratic time. On this many rows, a spread of 0.3 gives an error of 0.008.
_MAX_SILHOUETTE_ROWS = 1500

REGION_FIELDS = {
    "region": Field(
        "region",
        is_integer=True,
        title="Region",
        style=StyleSpec(integer_colors=CATEGORICAL_PALETTE),
    )
}


@dataclass(frozen=True, eq=False)
class Regions:
    """The ``results`` with each row's region, and the mean ``silhouette``, if it is defined."""

    results: LocalResults
    silhouette: float | None


def compute_regions(
    fit: FittedModel[LocalPCA], region_count: int | None, contiguous: bool
) -> Regions:
    """Cluster the sites by their projection matrices, and number the regions from the largest.

    If ``contiguous``, Ward's method merges adjacent sites. Otherwise k-means ignores location.
    A ``region_count`` of None maximises the silhouette. The region is NaN where a place has no fit.
    """
    rank = np.count_nonzero(fit.method.global_eigenvalues)
    if fit.method.component_count >= rank:
        raise ValueError(
            Message(
                t"With as many components as variables ({rank} independent ones), every place has "
                t"the same subspace. Lower {Option('n_components')}."
            )
        )
    spatial_index = fit.sample.spatial_index
    first_rows, site_ids = spatial_index.sites
    if spatial_index.times is not None:  # a site can change its region over time
        first_rows = site_ids = np.arange(len(spatial_index))
    has_fit = ~np.isnan(fit.results["load"][0, 0, first_rows])
    rows = first_rows[has_fit]
    if not len(rows):
        raise ValueError(
            "No location has results, so there are no regions. The fit's warnings say why."
        )
    if region_count is not None and region_count > len(rows):
        raise ValueError(
            Message(
                t"{Option('n', region_count)} is more than the {len(rows):,} locations that have "
                t"results."
            )
        )

    labels, silhouette = _cluster_rows(fit, rows, region_count, contiguous)
    region_sizes = np.bincount(labels, np.bincount(site_ids)[has_fit])
    size_ranks = np.argsort(np.argsort(-region_sizes, kind="stable"))
    site_regions = np.full(len(first_rows), np.nan)
    site_regions[has_fit] = 1 + size_ranks[labels]
    results = {"region": site_regions[site_ids]}
    return Regions(LocalResults.from_arrays(fit.sample.places, REGION_FIELDS, results), silhouette)


def _cluster_rows(
    fit: FittedModel[LocalPCA], rows: Array, requested_count: int | None, contiguous: bool
) -> tuple[Array, float | None]:
    """Return a label from 0 for each of ``rows``, and the silhouette.

    Warn if the rows have too few distinct subspaces.
    """
    features = _embed_subspaces(np.nan_to_num(fit.results["load"][..., rows]))
    min_count = requested_count or 2
    count = _count_distinct_rows(features, min_count)
    if count < min_count:
        emit_warning(_make_fewer_regions_warning(fit, requested_count, count))
    if count == 1:
        return np.zeros(len(rows), int), None

    # The rows are in the order of the spatial index, so this subsample is spatially stratified.
    subsample = np.linspace(0, len(rows) - 1, min(len(rows), _MAX_SILHOUETTE_ROWS)).astype(int)
    compute_silhouette = partial(_compute_silhouette, squareform(pdist(features[subsample])))
    cluster: Callable[[int], Array]
    if contiguous:
        cluster = partial(_cut_tree, _build_ward_tree(fit, rows, features))
    else:
        cluster = partial(_run_kmeans, features)

    def score_count(candidate: int) -> float:
        if contiguous:
            silhouette = compute_silhouette(cluster(candidate)[subsample])
        else:
            silhouette = compute_silhouette(_run_kmeans(features[subsample], candidate))
        return -np.inf if silhouette is None else silhouette

    if requested_count is None:
        max_count = _count_distinct_rows(features[subsample], _MAX_SELECTED_COUNT)
        count = max(range(2, max_count + 1), key=score_count, default=2)
    labels = cluster(count)
    return labels, compute_silhouette(labels[subsample])


def _compute_silhouette(distances: Array, labels: Array) -> float | None:
    """Return the mean silhouette, or None if all ``labels`` are equal or all are distinct."""
    if not 1 < len(np.unique(labels)) < len(labels):
        return None
    return float(silhouette_score(distances, labels, metric="precomputed"))


def _run_kmeans(features: Array, cluster_count: int) -> Array:
    return KMeans(cluster_count, n_init=_KMEANS_RESTARTS, random_state=0).fit_predict(features)


def _cut_tree(children: Array, cluster_count: int) -> Array:
    """Label the leaves after all but the last ``cluster_count - 1`` merges of ``children``."""
    leaf_count = len(children) + 1
    merges = children[: leaf_count - cluster_count]
    node_count = leaf_count + len(merges)
    parents = np.arange(leaf_count, node_count).repeat(2)
    edges = coo_array((np.ones(merges.size), (parents, merges.ravel())), (node_count, node_count))
    return connected_components(edges, directed=False)[1][:leaf_count]


def _build_ward_tree(fit: FittedModel[LocalPCA], rows: Array, features: Array) -> Array:
    """Return the two nodes (rows - 1, 2) that each step merges, among adjacent clusters."""
    places = fit.sample.places
    spatial_index = fit.sample.spatial_index
    geometries = np.full(len(rows), None)
    if places.grid is None and spatial_index.times is None:
        geometries = places.table.geometry.to_numpy()[places.rows[rows]]
    points = spatial_index.append_time_axis(spatial_index.query_points, fit.windows.time_scale)
    adjacency = build_adjacency(geometries, points[:, rows])
    return ward_tree(features, connectivity=adjacency)[0]


def _count_distinct_rows(features: Array, limit: int) -> int:
    """Count, up to ``limit``, the rows of ``features`` that differ by more than rounding error."""
    count = 0
    while len(features) and count < limit:
        features = features[np.linalg.norm(features - features[0], axis=1) > _ROUNDING_DISTANCE]
        count += 1
    return count


def _make_fewer_regions_warning(
    fit: FittedModel[LocalPCA], requested_count: int | None, region_count: int
) -> GeoweightedWarning:
    if fit.selection.is_global(fit.weighting):
        cause = Message(
            t"the model is global (equal weights). For local results, give {Option('bandwidth')} "
            t"a finite value."
        )
    else:
        cause = Message("within each, the components differ only by rounding error.")
    regions = format_count(region_count, "region")
    request = "" if requested_count is None else f", not {requested_count}"
    return GeoweightedWarning(Message(t"The places form {regions}{request}: {cause}"))


def _embed_subspaces(loadings: Array) -> Array:
    """Return features (places, features) with the Frobenius distances between the places' V Vᵀ.

    With many variables, random projections approximate the distances up to a common factor.
    """
    variable_count = loadings.shape[1]
    rows, columns = np.triu_indices(variable_count)
    if len(rows) <= _MAX_FEATURE_COUNT:
        # An off-diagonal element occurs twice in the symmetric matrix.
        weights = np.where(rows == columns, 1, np.sqrt(2))
        return np.transpose(sum(vector[rows] * vector[columns] for vector in loadings)) * weights
    left, right = np.random.default_rng(0).standard_normal((2, _MAX_FEATURE_COUNT, variable_count))
    return np.transpose(sum((left @ vector) * (right @ vector) for vector in loadings))
