"""Surrogate data for the stationarity test: site permutations and stationary random fields."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex
from .contrasts import NARROW_NEIGHBOR_COUNT, NeighborMeans
from .scan import divide_or_zero
from .tied_groups import TiedGroups
from .variogram import VariogramModel, whiten_values

# In sites. Empirical: a smaller stratum has few permutations, and a larger one mixes site sizes.
_MIN_STRATUM_SIZE = 10
_MATCHED_AXIS_COUNT = 3  # empirical: each axis costs one sort in every draw
# The lookup table from normal scores to values. Its steps are 0.003 standard deviations, and
# about one normal variate in 26 million is beyond its ends.
_MAX_NORMAL_SCORE = 5.5
_QUANTILE_COUNT = 4096
_NONLINEARITY_CANDIDATES = (1.0, 0.75, 0.5, 0.25, 0.0)  # the first wins a tie


def draw_site_permutation(spatial_index: SpatialIndex, rng: np.random.Generator) -> Array:
    """Permute whole sites, and return the index (rows,) of the row whose values each row takes.

    Sites are permuted within strata of equal or similar row count. A site that is larger than its
    donor repeats the donor's rows.
    """
    if not spatial_index.has_repeated_sites:
        return rng.permutation(len(spatial_index))
    site_ids = spatial_index.sites[1]
    site_sizes = np.bincount(site_ids)
    strata = _stratify_by_size(site_sizes)
    donor_sites = np.empty(len(site_sizes), np.int64)
    donor_sites[np.argsort(strata, kind="stable")] = np.lexsort([rng.random(len(strata)), strata])

    rows_by_site = spatial_index.site_order
    site_starts = site_sizes.cumsum() - site_sizes
    row_donors = donor_sites[site_ids[rows_by_site]]
    offsets = np.arange(len(site_ids)) - site_starts[site_ids[rows_by_site]]
    order = np.empty(len(site_ids), np.int64)
    order[rows_by_site] = rows_by_site[site_starts[row_donors] + offsets % site_sizes[row_donors]]
    return order


def _stratify_by_size(site_sizes: Array) -> Array:
    """Label each site by its row count. Rare adjacent counts are merged under negative labels."""
    _, size_classes, site_counts = np.unique(site_sizes, return_inverse=True, return_counts=True)
    is_rare = site_counts < _MIN_STRATUM_SIZE
    merged_labels = -1 - ((site_counts * is_rare).cumsum() - 1) // _MIN_STRATUM_SIZE
    return np.where(is_rare, merged_labels, np.arange(len(site_counts)))[size_classes]


@dataclass(frozen=True, eq=False)
class SurrogateSimulator:
    """Draws stationary layers with the data's autocorrelation, correlations and distributions.

    Attributes
    ----------
    variogram : VariogramModel
        Fitted to the variables' normal scores.
    sorted_norms : array (rows,)
        The Mahalanobis norms of the rows' normal scores. Matching them keeps tail dependence:
        a row that is extreme in one variable tends to be extreme in others.
    quantiles : array (variables, levels)
        Each variable's value at evenly spaced normal scores.
    principal_axes : array (axes, variables)
        The leading principal axes of the data.
    sorted_scores : array (axes, rows)
        The data's scores on those axes, which each draw reproduces.
    means, stds : array (variables, 1)
    nonlinearity : array (variables, 1)
        From 0, for a variable that is drawn as a normal field, to 1, for one that gets the data's
        distribution.
    tied_groups : TiedGroups or None
        The groups of neighbours within which a variable is constant.
    """

    variogram: VariogramModel
    sorted_norms: Array
    quantiles: Array
    principal_axes: Array
    sorted_scores: Array
    means: Array
    stds: Array
    nonlinearity: Array
    tied_groups: TiedGroups | None

    @classmethod
    def from_values(cls, spatial_index: SpatialIndex, values: Array) -> Self:
        """Fit the simulator to ``values`` (variables, rows)."""
        row_count = values.shape[1]
        normal_scores = compute_normal_scores(values)
        sorted_norms = np.sort(np.linalg.norm(whiten_values(normal_scores)[0], axis=0))
        score_grid = np.linspace(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE, _QUANTILE_COUNT)
        ranks = np.minimum((ndtr(score_grid) * row_count).astype(int), row_count - 1)
        quantiles = np.sort(values)[:, ranks]
        eigenvectors = np.linalg.eigh(np.atleast_2d(np.cov(values))).eigenvectors
        axes = eigenvectors.T[-_MATCHED_AXIS_COUNT:]
        variogram = VariogramModel.fit_values(spatial_index, normal_scores)
        return cls(
            variogram=variogram,
            sorted_norms=sorted_norms,
            quantiles=quantiles,
            principal_axes=axes,
            sorted_scores=np.sort(axes @ values),
            means=values.mean(axis=1, keepdims=True),
            stds=values.std(axis=1, keepdims=True),
            nonlinearity=_estimate_nonlinearity(spatial_index, values, normal_scores),
            tied_groups=TiedGroups.from_values(spatial_index, values),
        )

    def simulate_values(self, rng: np.random.Generator) -> Array:
        """Draw one layer (variables, rows), in the units of the data."""
        factors = self.variogram.perturb_sills(rng).simulate_factors(rng)
        factors -= factors.mean(axis=1, keepdims=True)
        normal_values = self.means + self.stds * (self.variogram.mixing_matrix @ factors)
        norms = np.sqrt(np.einsum("jn,jn->n", factors, factors))
        factors *= reorder_by_rank(norms, self.sorted_norms) / norms
        values = self._match_principal_scores(self._map_to_quantiles(factors))
        values += (1 - self.nonlinearity) * (normal_values - values)
        return self.tied_groups.impose_on(values, rng) if self.tied_groups else values

    def _map_to_quantiles(self, factors: Array) -> Array:
        """Mix the factors into normal scores, and look up each variable's values.

        Matching by rank would remove the sampling variation that makes long-range fields appear
        nonstationary.
        """
        levels_per_score = _QUANTILE_COUNT / 2 / _MAX_NORMAL_SCORE
        levels = (self.variogram.mixing_matrix * levels_per_score) @ factors
        levels += _QUANTILE_COUNT / 2
        lookups = zip(self.quantiles, levels.astype(np.intp), strict=True)
        return np.array([table.take(indices, mode="clip") for table, indices in lookups])

    def _match_principal_scores(self, values: Array) -> Array:
        """Give ``values`` the data's distribution along each principal axis, in place."""
        scores = self.principal_axes @ values
        matched_scores = [
            reorder_by_rank(template, sorted_scores)
            for template, sorted_scores in zip(scores, self.sorted_scores, strict=True)
        ]
        values += self.principal_axes.T @ (matched_scores - scores)
        return values


def _estimate_nonlinearity(
    spatial_index: SpatialIndex, values: Array, normal_scores: Array
) -> Array:
    """Return the weight of each variable's normal scores in the mixture that is most stationary.

    A normal field with a long range has a skewed or bimodal histogram by chance. Given to a null
    layer, that would make its local spread follow its level, and cost the test its power. The
    contrasts tell the two apart: their mean absolute value over their root mean square is largest
    on the scale on which they have one spread.
    """
    neighbor_means = NeighborMeans.from_index(
        spatial_index, np.ones(len(spatial_index)), NARROW_NEIGHBOR_COUNT
    )
    linear_contrasts = neighbor_means.compute_contrasts(values) / values.std(axis=1, keepdims=True)
    normal_contrasts = neighbor_means.compute_contrasts(normal_scores)
    ratios = []
    for weight in _NONLINEARITY_CANDIDATES:
        contrasts = (1 - weight) * linear_contrasts + weight * normal_contrasts
        ratios.append(
            divide_or_zero(np.abs(contrasts).sum(axis=1), np.linalg.norm(contrasts, axis=1))
        )
    best_weights = np.take(_NONLINEARITY_CANDIDATES, np.argmax(ratios, axis=0))
    is_discrete = [len(np.unique(variable)) < len(variable) / 2 for variable in values]
    return np.where(is_discrete, 1.0, best_weights)[:, None]


def reorder_by_rank(template: Array, sorted_values: Array) -> Array:
    """Arrange ``sorted_values`` to have the same ranks as ``template``. Both are 1-D."""
    values = np.empty(len(sorted_values))
    values[np.argsort(template)] = sorted_values
    return values


def compute_normal_scores(values: Array) -> Array:
    """Replace ``values`` (variables, rows) by the normal quantiles of their midranks."""
    scores = np.empty(values.shape)
    for variable_scores, variable in zip(scores, values, strict=True):
        _, inverse, counts = np.unique(variable, return_inverse=True, return_counts=True)
        variable_scores[:] = ndtri((counts.cumsum() - counts / 2) / len(variable))[inverse]
    return scores
