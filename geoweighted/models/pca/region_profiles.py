"""The size, means, percent of variance and typical loadings of each region."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ...engine import Array
from ..fitted_model import FittedModel
from ..scaling import compute_center_and_scale
from .local_pca import LocalPCA


@dataclass(frozen=True, eq=False)
class RegionProfiles:
    """Statistics with the regions on the last axis. Only the means use the sample weights.

    Attributes
    ----------
    numbers, sizes : array of int (regions,)
        Each region's number and row count.
    means : array (variables, regions)
        In the columns' units.
    z_scores : array (variables, regions)
        The means of the preprocessed variables, in global standard deviations from the global mean.
    percent : array (components, regions)
        The mean local percent of variance.
    loadings : array (components, variables, regions)
        The principal axis of each component's local loading vectors.
    """

    numbers: Array
    sizes: Array
    means: Array
    z_scores: Array
    percent: Array
    loadings: Array

    @classmethod
    def from_regions(cls, fit: FittedModel[LocalPCA], regions: Array) -> Self:
        """Summarise ``regions`` (rows,): each sample row's region number, or NaN."""
        sample = fit.sample
        center, stds = compute_center_and_scale(fit.method.values, sample.weights)
        rows_by_number = pd.Series(regions).groupby(regions).indices
        row_groups = list(rows_by_number.values())

        def compute_means(values: Array, weights: Array) -> Array:
            means = [_compute_mean(values[:, rows], weights[rows]) for rows in row_groups]
            return np.transpose(means)

        loadings = [
            [_compute_principal_axis(vectors[:, rows]) for vectors in fit.results["load"]]
            for rows in row_groups
        ]
        return cls(
            numbers=np.array(list(rows_by_number), int),
            sizes=np.array(list(map(len, row_groups))),
            means=compute_means(fit.method.data_values, sample.case_weights),
            z_scores=(compute_means(fit.method.values, sample.case_weights) - center) / stds,
            percent=compute_means(fit.results["pct"], np.ones(len(sample))),
            loadings=np.stack(loadings, axis=-1),
        )

    def to_frame(self, pca: LocalPCA) -> pd.DataFrame:
        """Return a row for each region, with the columns of ``GWPCA.describe_regions``."""
        names = pca.sample.names
        columns = {"size": self.sizes}
        columns |= {f"mean_{name}": means for name, means in zip(names, self.means, strict=True)}
        for index, component in enumerate(pca.retained_names):
            columns[f"{component}_pct"] = self.percent[index]
            for name, loadings in zip(names, self.loadings[index], strict=True):
                columns[f"{component}_load_{name}"] = loadings
        return pd.DataFrame(columns, pd.Index(self.numbers, name="region"))


def _compute_mean(values: Array, weights: Array) -> Array:
    """Return the weighted mean of each row of ``values``, ignoring NaN. NaN without any weight."""
    weight_sums = ~np.isnan(values) @ weights
    return np.nan_to_num(values) @ weights / np.where(weight_sums > 0, weight_sums, np.nan)


def _compute_principal_axis(vectors: Array) -> Array:
    """Return the unit vector with the largest sum of squared cosines with ``vectors``.

    ``vectors`` is (variables, rows). Opposite signs do not cancel, as they would in a mean. The
    result has the sign that agrees with their sum, and is NaN if all of them are.
    """
    vectors = np.nan_to_num(vectors)
    if not vectors.any():
        return np.full(len(vectors), np.nan)
    axis = np.linalg.eigh(vectors @ vectors.T).eigenvectors[:, -1]
    return -axis if axis @ vectors.sum(axis=1) < 0 else axis
