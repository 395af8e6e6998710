"""Scores of a least squares fit under random signs, which clusters of nearby rows share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array, issparse
from scipy.special import chdtri

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex, query_nearest_rows
from .conditioning import order_rows
from .scan import divide_or_zero

# A cluster keeps what dependence is left between its rows. Larger ones keep more of it, but cost
# power where they are few. A large layer's narrow scales detect a small excess of variance, so the
# clusters' size grows as their number does. All three are empirical.
_CLUSTERS_PER_ROOT_SITE = 2
_MIN_CLUSTER_COUNT = 200
_MAX_CLUSTER_COUNT = 2000
# With fewer sites, their signs have too few effective combinations for a test at 5%.
_MIN_SITE_COUNT = 20
_RETENTION_LEVEL = 0.2  # the customary level at which a model keeps a possible confounder
_RIDGE = 1e-10  # of the columns' mean square, which keeps collinear columns solvable
_MAX_LEVERAGE = 0.9  # bounds the inflation of a residual that is mostly rounding error


def find_sign_clusters(spatial_index: SpatialIndex, min_mean_size: int) -> Array:
    """Return each row's cluster: a few neighbouring sites, with all their rows.

    In a layer of few sites it is a run of one site's rows, in the order of time. The clusters hold
    at least ``min_mean_size`` rows on average.
    """
    first_rows, site_of_row = spatial_index.sites
    row_count = len(spatial_index)
    has_few_sites = len(first_rows) < _MIN_SITE_COUNT
    unit_count = row_count if has_few_sites else len(first_rows)
    target_count = max(round(_CLUSTERS_PER_ROOT_SITE * math.sqrt(unit_count)), _MIN_CLUSTER_COUNT)
    cluster_count = min(target_count, _MAX_CLUSTER_COUNT, math.ceil(row_count / min_mean_size))
    if has_few_sites:
        return np.argsort(spatial_index.site_order) * cluster_count // row_count
    points = spatial_index.tree.points[:, first_rows]
    centers = points[:, order_rows(points)[:cluster_count]]
    return query_nearest_rows(centers, points, 1)[site_of_row, 0]


@dataclass(frozen=True, eq=False)
class LeastSquaresFit:
    """A fit from which a block of columns can be dropped without a new factorisation.

    Attributes
    ----------
    columns : array (rows, columns)
    inverse : array (columns, columns)
        Of the columns' cross-products. It is 0 for a dropped column.
    coefficients : array (columns,)
    residuals : array (rows,)
    """

    columns: Array
    inverse: Array
    coefficients: Array
    residuals: Array

    @classmethod
    def from_columns(cls, columns: Array, response: Array) -> Self:
        """Regress ``response`` (rows,) on ``columns`` (rows, columns) of similar scales."""
        root = _invert_cholesky(compute_cross_products(columns))
        coefficients = root @ (response @ columns) @ root
        return cls(columns, root.T @ root, coefficients, response - columns @ coefficients)

    def drop_block(self, block: slice) -> tuple[LeastSquaresFit, Array]:
        """Return the fit without the columns of ``block``, and what those add to the others.

        That is an orthonormal basis (rows, block's columns), with zeros in collinear directions.
        """
        root = _invert_cholesky(self.inverse[block, block])
        transform = self.inverse[:, block] @ root.T
        basis = self.columns @ transform
        projection = root @ self.coefficients[block]
        reduced_fit = LeastSquaresFit(
            self.columns,
            self.inverse - transform @ transform.T,
            self.coefficients - transform @ projection,
            self.residuals + basis @ projection,
        )
        return reduced_fit, basis

    def drop_weak_blocks(self, blocks: Sequence[slice]) -> LeastSquaresFit:
        """Return the fit without those ``blocks`` for which a Wald test gives little evidence.

        They are dropped in turn, so that of two collinear blocks one stays.
        """
        row_count, column_count = self.columns.shape
        variance = self.residuals @ self.residuals / max(row_count - column_count, 1)
        inverse = self.inverse.copy()
        coefficients = self.coefficients.copy()
        for block in blocks:
            root = _invert_cholesky(inverse[block, block])
            projection = root @ coefficients[block]
            if projection @ projection < variance * chdtri(len(root), _RETENTION_LEVEL):
                transform = inverse[:, block] @ root.T
                inverse -= transform @ transform.T
                coefficients -= transform @ projection
        residuals = self.residuals + self.columns @ (self.coefficients - coefficients)
        return LeastSquaresFit(self.columns, inverse, coefficients, residuals)

    def compute_cluster_scores(
        self, directions: Array | csr_array, contrast: Array, cluster_of_row: Array
    ) -> Array:
        """Return the matrix (scores, clusters) that turns a draw's signs into its scores.

        The data's scores are ``directions`` (scores, rows) times the residuals. A draw multiplies
        the residuals by its signs, and fits the columns to the result again. Each cluster's
        residuals are first corrected for its leverage along ``contrast`` (rows,).
        """
        offsets = np.arange(len(contrast) + 1)
        projections = csr_array((contrast, cluster_of_row, offsets)).T @ self.columns
        leverages = divide_or_zero(
            np.einsum("gj,gj->g", projections @ self.inverse, projections),
            np.bincount(cluster_of_row, contrast**2),
        )
        factors = 1 / np.sqrt(1 - np.clip(leverages, 0, _MAX_LEVERAGE))
        errors = csr_array((self.residuals * factors[cluster_of_row], cluster_of_row, offsets))
        scores = directions @ errors
        refit = (directions @ self.columns) @ self.inverse @ (errors.T @ self.columns).T
        return (scores.toarray() if issparse(scores) else scores) - refit


def compute_cross_products(columns: Array) -> Array:
    """Return the cross-products of ``columns`` (rows, columns), with a negligible ridge."""
    products = columns.T @ columns
    products[np.diag_indices_from(products)] += _RIDGE * (products.diagonal().mean() or 1)
    return products


def _invert_cholesky(matrix: Array) -> Array:
    return solve_triangular(np.linalg.cholesky(matrix), np.eye(len(matrix)), lower=True)
