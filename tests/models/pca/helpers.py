"""Layers and helpers that several GWPCA test modules share."""

import numpy as np

from ...support.fields import PCACase

LAYER = PCACase(250, rotation_degrees=45).simulate_layer(0)[0].assign(people=1 + np.arange(250) % 3)
PANEL = PCACase(300, "sites", rotation_degrees=45).simulate_layer(0)[0]


def get_loadings(model):
    """Return the local loadings as (places, components, variables)."""
    return model.components_.to_numpy().reshape(len(model.components_), model.n_components, -1)


def compute_local_correlations(values, weights):
    """Return a correlation matrix and the standard deviations for each row of ``weights``."""
    covariances = np.array([np.cov(values.T, aweights=row, ddof=0) for row in weights])
    stds = np.sqrt(np.einsum("nii->ni", covariances))
    return covariances / stds[:, None] / stds[..., None], stds


def simulate_one_factor_data(rng, row_count, variable_count=5):
    """Return stationary values (rows, variables) that share one factor, and their points."""
    values = rng.normal(size=(row_count, variable_count)) + 1.5 * rng.normal(size=(row_count, 1))
    return values, rng.random((row_count, 2))
