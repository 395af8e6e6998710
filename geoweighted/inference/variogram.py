"""Nested variogram models, and the Gaussian random fields that follow them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import nnls

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex, query_nearest_rows
from ..engine.solvers.random_fields import compute_lattice_correlation, simulate_lattice_fields

# The first axis of `VariogramModel.sills`.
_ROW_LEVEL = 0
_SITE_LEVEL = 1
_NUGGET_LEVELS = slice(0, 2)
_LATTICE_LEVELS = slice(2, None)

# The sampling of pairs. Empirical: these trade the noise of the variogram against time.
_ANCHOR_COUNT = 8000  # rows that are paired with their neighbours, at each scale
_NEIGHBORS_PER_ANCHOR = 5
_THINNING_RATIO = 3  # between the densities of successive scales
_GROUP_SEPARATION = 4  # in diameters; any value above 1 keeps neighbours within their group

# The lattices. Empirical: more of them fit the variogram better, and each slows every draw.
_MAX_SPACING_RATIO = 2.5
_DURATION_COUNT = 4
_FINEST_LAG_QUANTILE = 0.05  # of the positive distances or time lags between the pairs
_MIN_RELATIVE_SPACING = 1e-7  # of the diameter; bounds the number of lattices
_SITE_SPACING_DIVISOR = 20  # makes a lattice so fine that distinct sites are independent

_LAG_CLASSES_PER_OCTAVE = 2
_MIN_PAIRS_PER_CLASS = 30  # the usual minimum for a semivariance (Journel and Huijbregts 1978)
_MAX_TIME_CLASSES = 1000  # the radix that combines a distance class and a time class
_MIN_WEIGHTED_SEMIVARIANCE = 0.02  # empirical: caps the weight of a class; the variance is 1
_MAX_NNLS_ITERATIONS = 1000
_SILL_LOG_STD = 0.6  # empirical: a larger value makes the test more conservative
_RANK_TOLERANCE = 1e-10  # of the largest variance, below which a direction is rounding error


@dataclass(frozen=True, eq=False)
class VariogramModel:
    """A linear model of coregionalisation: the values mix independent, stationary factors.

    Attributes
    ----------
    spatial_index : SpatialIndex
    spacings : array (lattices, axes)
        The cell size of each noise lattice, in the units of the index. In a spatiotemporal layer
        the last axis is time. A lattice is constant along an axis with an infinite spacing.
    sills : array (2 + lattices, factors)
        The variance components of each factor: that of each row alone, that which the rows of a
        site share, and one for each lattice.
    mixing_matrix : array (variables, factors)
        Maps the factors to the centred values.
    """

    spatial_index: SpatialIndex
    spacings: Array
    sills: Array
    mixing_matrix: Array

    @classmethod
    def fit_values(cls, spatial_index: SpatialIndex, values: Array) -> Self:
        """Fit the variograms of ``values`` (variables, rows) by non-negative least squares."""
        whitened, coloring_matrix = whiten_values(values)
        first_rows, second_rows = _sample_row_pairs(spatial_index)
        differences = whitened[:, first_rows] - whitened[:, second_rows]
        # Min/max autocorrelation factors (Switzer and Green 1984), the most autocorrelated first.
        rotation = np.linalg.eigh(differences @ differences.T).eigenvectors

        points = _stack_coordinates(spatial_index)
        offsets = points[:, first_rows] - points[:, second_rows]
        distances = np.linalg.norm(offsets[: len(spatial_index.tree.points)], axis=0)
        cell_sizes = _select_cell_sizes(distances[distances > 0], spatial_index.diameter)
        spacings = np.repeat(cell_sizes[:, None], len(points), axis=1)
        lag_classes = _classify_lags(distances)
        if spatial_index.times is not None:
            spacings, lag_classes = _add_time_structure(
                spacings, lag_classes, np.abs(offsets[-1]), np.ptp(spatial_index.times)
            )

        # Each level's semivariance at each pair, for a sill of 1.
        unit_semivariances = [
            np.ones(len(distances)),
            (distances > 0) * float(spatial_index.has_repeated_sites),
            *(1 - compute_lattice_correlation(offsets, spacing) for spacing in spacings),
        ]
        semivariances = (rotation.T @ differences) ** 2 / 2
        sills = _fit_sills(unit_semivariances, semivariances, lag_classes)
        return cls(spatial_index, spacings, sills, coloring_matrix @ rotation)

    def project_onto(self, directions: Array) -> Self:
        """Return a model of independent factors, each with the variogram along one direction.

        ``directions`` is (directions, variables).
        """
        sills = self.sills @ (directions @ self.mixing_matrix).T ** 2
        return replace(self, sills=sills, mixing_matrix=np.eye(len(directions)))

    def without_spatial_correlation(self) -> Self:
        """Return a model with the same variance and independent sites.

        Variance that is constant in time moves to the site level, and the rest to the row level.
        """
        varies_in_time = np.isfinite(self.spacings[:, -1]) & (self.spatial_index.times is not None)
        is_persistent = np.append([False, True], ~varies_in_time)
        sills = np.zeros_like(self.sills)
        sills[_ROW_LEVEL] = self.sills[~is_persistent].sum(axis=0)
        sills[_SITE_LEVEL] = self.sills[is_persistent].sum(axis=0)
        return replace(self, sills=sills)

    def perturb_sills(self, rng: np.random.Generator) -> Self:
        """Return a model with log-normal noise on the sills, to allow for their estimation."""
        multipliers = np.exp(_SILL_LOG_STD * rng.standard_normal(self.sills.shape))
        multipliers[_ROW_LEVEL] = 1
        return replace(self, sills=self.sills * multipliers)

    def simulate_factors(self, rng: np.random.Generator) -> Array:
        """Draw one realisation of the factors, as (factors, rows)."""
        nugget = self._simulate_nugget(rng)
        lattice_stds = np.sqrt(self.sills[_LATTICE_LEVELS])
        active_lattices = np.flatnonzero(lattice_stds.any(axis=1))
        return nugget + simulate_lattice_fields(
            _stack_coordinates(self.spatial_index),
            self.spacings[active_lattices],
            lattice_stds[active_lattices],
            rng,
        )

    def _simulate_nugget(self, rng: np.random.Generator) -> Array:
        """Draw the row and site levels, as (factors, rows)."""
        first_rows, site_ids = self.spatial_index.sites
        row_stds, site_stds = np.sqrt(self.sills[_NUGGET_LEVELS])[..., None]
        shape = (len(row_stds), len(site_ids))
        if not self.spatial_index.has_repeated_sites:
            return rng.standard_normal(shape) * np.hypot(row_stds, site_stds)
        site_noise = rng.standard_normal((len(site_stds), len(first_rows))) * site_stds
        return site_noise[:, site_ids] + rng.standard_normal(shape) * row_stds


def whiten_values(values: Array) -> tuple[Array, Array]:
    """Decorrelate ``values`` (variables, rows), dropping directions that have no variance.

    Returns
    -------
    whitened : array (factors, rows)
        Uncorrelated, with mean 0 and variance 1.
    coloring_matrix : array (variables, factors)
        Maps ``whitened`` back to the centred values.
    """
    centered = values - values.mean(axis=1, keepdims=True)
    variances, vectors = np.linalg.eigh(centered @ centered.T / values.shape[1])
    has_variance = variances > _RANK_TOLERANCE * variances[-1]
    stds = np.sqrt(variances[has_variance])
    vectors = vectors[:, has_variance]
    return (vectors / stds).T @ centered, vectors * stds


def _fit_sills(unit_semivariances: list[Array], semivariances: Array, lag_classes: Array) -> Array:
    """Fit the sills (levels, factors) to the mean semivariance in each lag class.

    The weights are Cressie's (1985), with the empirical semivariance in place of the fitted one.
    """
    pair_counts = np.bincount(lag_classes)
    basis = np.array([np.bincount(lag_classes, row) for row in unit_semivariances]) / pair_counts
    sills = []
    for factor_semivariances in semivariances:
        variogram = np.bincount(lag_classes, factor_semivariances) / pair_counts
        weights = np.sqrt(pair_counts) / np.maximum(variogram, _MIN_WEIGHTED_SEMIVARIANCE)
        solution, _ = nnls((basis * weights).T, variogram * weights, maxiter=_MAX_NNLS_ITERATIONS)
        sills.append(solution)
    return np.transpose(sills)


def _stack_coordinates(spatial_index: SpatialIndex) -> Array:
    """Return the coordinates (axes, rows), with any time as the last axis."""
    points = spatial_index.tree.points
    return points if spatial_index.times is None else np.vstack([points, spatial_index.times])


def _sample_row_pairs(spatial_index: SpatialIndex) -> Array:
    """Sample row pairs (2, pairs), about equally many at each scale of distance and time lag."""
    rng = np.random.default_rng(0)
    points = spatial_index.tree.points
    first_rows, site_ids = spatial_index.sites
    rows_by_site = spatial_index.site_order
    site_sizes = np.bincount(site_ids)
    site_starts = site_sizes.cumsum() - site_sizes

    is_same_site = site_ids[rows_by_site[1:]] == site_ids[rows_by_site[:-1]]
    stride = 1 + len(site_ids) // (_NEIGHBORS_PER_ANCHOR * _ANCHOR_COUNT)
    pairs = [np.array([rows_by_site[1:], rows_by_site[:-1]])[:, is_same_site][:, ::stride]]
    for site_pairs in _sample_neighbor_pairs(points[:, first_rows], rng):
        pairs.append(rows_by_site[site_starts[site_pairs] + rng.integers(site_sizes[site_pairs])])
    if spatial_index.times is not None:
        # Neighbours mainly in space, in both, and mainly in time.
        for time_factor in (len(spatial_index) ** -0.5, 1, len(spatial_index) ** 0.5):
            times = spatial_index.times_or_zeros * spatial_index.natural_time_scale * time_factor
            pairs += _sample_neighbor_pairs(np.vstack([points, times]), rng)
    return np.hstack(pairs)


def _sample_neighbor_pairs(points: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Yield nearest-neighbour pairs (2, pairs) within successively sparser random groups."""
    point_count = points.shape[1]
    separation = _GROUP_SEPARATION * np.linalg.norm(np.ptp(points, axis=1))
    group_count = 1
    while point_count >= 2 * group_count:
        group_size = point_count // group_count
        indices = rng.permutation(point_count)[: max(_ANCHOR_COUNT, group_size)]
        group_ids = np.arange(len(indices)) // group_size
        # An extra axis separates the groups, so that one query serves them all.
        separated = np.vstack([points[:, indices], separation * group_ids])
        anchors = separated[:, :_ANCHOR_COUNT]
        nearest = query_nearest_rows(separated, anchors, _NEIGHBORS_PER_ANCHOR + 1)
        pairs = np.array([nearest[:, :1].repeat(nearest.shape[1] - 1), nearest[:, 1:].ravel()])
        is_same_group = group_ids[pairs[0]] == group_ids[pairs[1]]
        yield indices[pairs[:, is_same_group]]
        group_count *= _THINNING_RATIO


def _add_time_structure(
    spacings: Array, lag_classes: Array, time_lags: Array, time_span: float
) -> tuple[Array, Array]:
    """Repeat each lattice for several durations, and split the distance classes by time lag."""
    axis_count = spacings.shape[1]
    if not time_lags.any():
        return spacings * np.append(np.ones(axis_count - 1), np.inf), lag_classes
    min_duration = np.quantile(time_lags[time_lags > 0], _FINEST_LAG_QUANTILE) / 2
    durations = np.append(np.geomspace(min_duration, time_span / 2, _DURATION_COUNT), np.inf)
    # The finest lattice models each site's own time series, and the infinite one a common series.
    spatial_spacings = np.vstack(
        [spacings[:1] / _SITE_SPACING_DIVISOR, spacings, np.full(axis_count, np.inf)]
    )
    lattices = spatial_spacings.repeat(len(durations), axis=0)
    lattices[:, -1] = np.tile(durations, len(spatial_spacings))
    time_classes = (_classify_lags(time_lags) + 1) // 2  # merges pairs, and leaves lag 0 alone
    joint_classes = lag_classes * _MAX_TIME_CLASSES + time_classes
    # The last lattice is infinite on every axis, and so only a constant.
    return lattices[:-1], np.unique(joint_classes, return_inverse=True)[1]


def _select_cell_sizes(distances: Array, diameter: float) -> Array:
    """Return a geometric series from about the nearest-neighbour distance to ``diameter``."""
    if not len(distances):
        return distances
    neighbor_distance = float(np.quantile(distances, _FINEST_LAG_QUANTILE))
    min_size = max(neighbor_distance, _MIN_RELATIVE_SPACING * diameter)
    step_count = max(int(np.ceil(np.log(diameter / min_size) / np.log(_MAX_SPACING_RATIO))), 1)
    return np.geomspace(min_size, diameter, step_count + 1)


def _classify_lags(lags: Array) -> Array:
    """Assign ``lags`` to consecutively numbered logarithmic classes.

    Zero has its own class. The shortest and the longest lags are pooled, to fill the end classes.
    """
    positive_lags = np.sort(lags[lags > 0])
    if not len(positive_lags):
        return np.zeros(len(lags), np.intp)
    min_lag = positive_lags[min(_MIN_PAIRS_PER_CLASS, len(positive_lags) - 1)]
    max_lag = positive_lags[-min(_MIN_PAIRS_PER_CLASS, len(positive_lags))]
    classes = np.floor(_LAG_CLASSES_PER_OCTAVE * np.log2(np.clip(lags, min_lag, max_lag)))
    return np.unique(np.where(lags > 0, classes, -np.inf), return_inverse=True)[1]
