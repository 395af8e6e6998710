"""The distribution of a row's unobserved cells, given its other cells, under a normal model."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx

from ...engine import Array

# Of a standardised variable. Below it, the variables already conditioned on determine this one.
_MIN_PIVOT = 1e-10


class IncompleteValues(NamedTuple):
    """Values (variables, rows): NaN where missing, and the upper limit where ``is_censored``."""

    values: Array
    is_censored: Array

    @property
    def is_observed(self) -> Array:
        """The mask (variables, rows) of the cells whose value is known."""
        return ~(np.isnan(self.values) | self.is_censored)

    @property
    def incomplete_rows(self) -> Array:
        """The indices of the rows with a missing or censored cell."""
        return np.flatnonzero(~self.is_observed.all(axis=0))


@dataclass(frozen=True, eq=False)
class CompletedValues:
    """The conditional mean and covariance of each row.

    Attributes
    ----------
    values : array (variables, rows)
    covariances : array (pairs, rows)
        As `pack_symmetric` returns them. They are 0 for a complete row.
    """

    values: Array
    covariances: Array

    def transform_covariances(self, matrix: Array) -> Array:
        """Return the packed covariances of ``matrix`` (variables, variables) times each row."""
        matrices = np.moveaxis(unpack_symmetric(self.covariances), -1, 0)
        return pack_symmetric(np.moveaxis(matrix @ matrices @ matrix.T, 0, -1))

    @cached_property
    def _square_roots(self) -> tuple[Array, Array]:
        """The incomplete rows, and a symmetric square root (rows, variables, variables) of each."""
        rows = np.flatnonzero(self.covariances.any(axis=0))
        matrices = np.moveaxis(unpack_symmetric(self.covariances[:, rows]), -1, 0)
        eigenvalues, eigenvectors = np.linalg.eigh(matrices)
        stds = np.sqrt(np.maximum(eigenvalues, 0))
        return rows, (eigenvectors * stds[:, None]) @ eigenvectors.mT

    def draw_values(self, rng: np.random.Generator) -> Array:
        """Return ``values`` with normal noise of each row's conditional covariance added."""
        rows, square_roots = self._square_roots
        values = self.values.copy()
        noise = rng.standard_normal((len(rows), len(values)))
        values[:, rows] += np.einsum("njk,nk->jn", square_roots, noise)
        return values


def pack_symmetric(matrices: Array) -> Array:
    """Return the upper triangles (pairs, ...) of ``matrices`` (variables, variables, ...)."""
    return matrices[np.triu_indices(len(matrices))]


def unpack_symmetric(triangles: Array) -> Array:
    """Invert `pack_symmetric`."""
    size = int(np.sqrt(2 * len(triangles)))
    left, right = np.triu_indices(size)
    indices = np.empty((size, size), np.intp)
    indices[left, right] = indices[right, left] = np.arange(len(triangles))
    return triangles[indices]


def average_covariances(covariances: Array, weights: Array | None) -> Array:
    """Return the weighted mean (variables, variables) of packed ``covariances`` (pairs, rows)."""
    return unpack_symmetric(np.average(covariances, axis=1, weights=weights))


def compute_conditional_moments(
    data: IncompleteValues, mean: Array, covariance: Array
) -> CompletedValues:
    """Condition each row's normal distribution on its observed cells, and then on its limits.

    ``mean`` is (variables, rows) and ``covariance`` (variables, variables, rows), of standardised
    variables. The result is exact for up to one censored cell in a row. With more, the distribution
    is approximated by a normal one after each truncation.
    """
    mean = mean.copy()
    covariance = covariance.copy()
    is_observed = data.is_observed

    def compute_slopes(variable: int, is_selected: Array) -> Array:
        variance = covariance[variable, variable]
        return covariance[variable] / np.where(
            is_selected & (variance > _MIN_PIVOT), variance, np.inf
        )

    values = np.nan_to_num(data.values)
    for variable, is_selected in enumerate(is_observed):
        slopes = compute_slopes(variable, is_selected)
        mean += slopes * (values[variable] - mean[variable])
        covariance -= slopes[:, None] * covariance[variable]
    for variable in np.flatnonzero(data.is_censored.any(axis=1)).tolist():
        slopes = compute_slopes(variable, data.is_censored[variable])
        stds = np.sqrt(np.maximum(covariance[variable, variable], _MIN_PIVOT))
        limits = (values[variable] - mean[variable]) / stds
        mills_ratios = np.sqrt(2 / np.pi) / erfcx(-limits / np.sqrt(2))  # φ / Φ, without underflow
        variance_reductions = np.clip(mills_ratios * (mills_ratios + limits), 0, 1)
        mean -= slopes * (stds * mills_ratios)
        covariance -= (slopes * variance_reductions)[:, None] * covariance[variable]

    mean = np.where(is_observed | (data.is_censored & (mean > values)), values, mean)
    covariance *= ~(is_observed[:, None] | is_observed)
    return CompletedValues(mean, pack_symmetric(covariance))
