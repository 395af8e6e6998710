"""Variables that are constant within groups of neighbours, such as a town's tax rate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex, query_nearest_rows
from .contrasts import WIDE_NEIGHBOR_COUNT, NeighborMeans

_NEIGHBOR_COUNT = 6
# Cohen's kappa of ties between neighbouring sites, over ties between any two rows. Groups of
# three sites give about 0.2, and a count or a rounded value with little autocorrelation about 0.
_MIN_EXCESS_TIES = 0.15
# Above this chance of a tie a variable is a dummy or mostly one value, which its marginal
# distribution describes.
_MAX_CHANCE_TIES = 0.4

_RIDGE = 1e-10  # of each variance, which keeps the Cholesky factor of collinear variables defined


@dataclass(frozen=True, eq=False)
class TiedGroups:
    """The groups within which variables are constant, for null layers that keep them whole.

    Attributes
    ----------
    groups : mapping
        By the index of each such variable, the group of each row.
    variable_order : int array (variables,)
        Those variables first.
    neighbor_means : NeighborMeans
    contrast_factor : array (variables, variables)
        The Cholesky factor of the covariance of the data's contrasts, in ``variable_order``.
    """

    groups: Mapping[int, Array]
    variable_order: Array
    neighbor_means: NeighborMeans
    contrast_factor: Array

    @classmethod
    def from_values(cls, spatial_index: SpatialIndex, values: Array) -> Self | None:
        """Find the groups of ``values`` (variables, rows), or return None if there are none."""
        if not (groups := find_tied_groups(spatial_index, values)):
            return None
        order = np.argsort([index not in groups for index in range(len(values))], kind="stable")
        neighbor_means = NeighborMeans.from_index(
            spatial_index, np.ones(len(spatial_index)), WIDE_NEIGHBOR_COUNT
        )
        return cls(groups, order, neighbor_means, _factor_contrasts(neighbor_means, values[order]))

    def impose_on(self, values: Array, rng: np.random.Generator) -> Array:
        """Give each group the value of one random row of it, in place, and return ``values``.

        That weakens the correlations with the other variables, so the contrasts then get the
        data's covariance again. The map is triangular, and so leaves the groups whole.
        """
        shuffled_rows = rng.permutation(values.shape[1])
        for variable, group_of_row in self.groups.items():
            first_positions = np.unique(group_of_row[shuffled_rows], return_index=True)[1]
            values[variable] = values[variable, shuffled_rows[first_positions][group_of_row]]
        ordered = values[self.variable_order]
        whitened = np.linalg.solve(_factor_contrasts(self.neighbor_means, ordered), ordered)
        values[self.variable_order] = self.contrast_factor @ whitened
        return values


def _factor_contrasts(neighbor_means: NeighborMeans, values: Array) -> Array:
    """Return the Cholesky factor of the cross-products of the contrasts of ``values``."""
    contrasts = neighbor_means.compute_contrasts(values)
    products = contrasts @ contrasts.T
    ridge = np.where(products.diagonal() > 0, _RIDGE * products.diagonal(), 1)
    return np.linalg.cholesky(products + np.diag(ridge))


def find_tied_groups(spatial_index: SpatialIndex, values: Array) -> dict[int, Array]:
    """Return the groups of each variable of ``values`` (variables, rows) that has any.

    A group is a connected set of neighbouring sites with one value.
    """
    first_rows, site_of_row = spatial_index.sites
    if len(first_rows) < 2:
        return {}
    groups = {}
    neighbor_sites = None
    for variable, row_values in enumerate(values):
        _, value_codes, value_counts = np.unique(
            row_values, return_inverse=True, return_counts=True
        )
        row_count = len(value_codes)
        chance = (value_counts * (value_counts - 1.0)).sum() / (row_count * (row_count - 1.0))
        if not 0 < chance < _MAX_CHANCE_TIES:
            continue
        if neighbor_sites is None:
            site_points = spatial_index.tree.points[:, first_rows]
            neighbor_sites = query_nearest_rows(site_points, site_points, _NEIGHBOR_COUNT + 1)[
                :, 1:
            ]
        group_of_row, tie_fraction = _link_equal_neighbors(value_codes, site_of_row, neighbor_sites)
        # A site with several values has as many chances to tie.
        values_per_site = len(np.unique(value_codes * len(first_rows) + site_of_row)) / len(
            first_rows
        )
        chance = 1 - (1 - chance) ** values_per_site
        if tie_fraction - chance > _MIN_EXCESS_TIES * (1 - chance) and chance < _MAX_CHANCE_TIES:
            groups[variable] = group_of_row
    return groups


def _link_equal_neighbors(
    value_codes: Array, site_of_row: Array, neighbor_sites: Array
) -> tuple[Array, float]:
    """Return each row's group, and the fraction of the neighbouring sites that share its value."""
    site_count = len(neighbor_sites)
    keys, node_of_row = np.unique(value_codes * site_count + site_of_row, return_inverse=True)
    node_codes, node_sites = np.divmod(keys, site_count)
    neighbor_keys = node_codes[:, None] * site_count + neighbor_sites[node_sites]
    neighbor_nodes = np.minimum(np.searchsorted(keys, neighbor_keys), len(keys) - 1)
    is_tied = keys[neighbor_nodes] == neighbor_keys
    ends = (np.nonzero(is_tied)[0], neighbor_nodes[is_tied])
    links = coo_array((np.ones(len(ends[0])), ends), (len(keys),) * 2)
    return connected_components(links, directed=False)[1][node_of_row], float(is_tied.mean())
