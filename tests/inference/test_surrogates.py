"""The null layers of the stationarity test."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import geoweighted as gw
from geoweighted.engine.solvers.random_fields import (
    compute_lattice_correlation,
    simulate_lattice_fields,
)
from geoweighted.inference.surrogates import SurrogateSimulator, draw_site_permutation

from ..support import oracle
from ..support.fields import VARIABLE_NAMES, PCACase


def build_sample(case, bandwidth):
    layer, _ = case.simulate_layer(0)
    return gw.GWSummary(VARIABLE_NAMES, bandwidth=bandwidth).fit(layer)._fitted_model.sample


def test_lattice_fields_have_their_theoretical_correlation():
    rng = np.random.default_rng(0)
    probe_points = np.array([[0, 0.3, 1.1, 2.5], [0, 0.2, -0.4, 0]])
    points = np.hstack([probe_points, 100 + rng.random((2, 500))])
    draws = np.vstack(
        [
            simulate_lattice_fields(points, np.ones((1, 2)), np.ones((1, 8)), rng)[:, :4]
            for _ in range(800)
        ]
    )
    expected = compute_lattice_correlation(probe_points, np.ones(2))
    assert_allclose(draws[:, 0] @ draws / len(draws), expected, atol=0.05)


def test_surrogates_preserve_autocorrelation_and_upper_quantiles():
    sample = build_sample(PCACase(2000, autocorrelated_fraction=0.7, tails="skewed"), 9)
    points = sample.spatial_index.tree.points.T
    neighbors = oracle.compute_distances(points, points).argsort(axis=1)[:, 1:30]
    simulator = SurrogateSimulator.from_values(sample.spatial_index, sample.values)
    rng = np.random.default_rng(0)

    def compute_statistics(values):
        ranks = pd.DataFrame(values.T).rank().to_numpy().T
        autocorrelations = [
            np.corrcoef(row, row[neighbors[:, lag]])[0, 1] for row in ranks for lag in (0, 28)
        ]
        return np.append(autocorrelations, np.log(np.quantile(values, 0.99, axis=1)))

    statistics = [compute_statistics(simulator.simulate_values(rng)) for _ in range(20)]
    assert_allclose(np.mean(statistics, axis=0), compute_statistics(sample.values), atol=0.12)


def test_permutation_moves_the_rows_of_a_site_together():
    spatial_index = build_sample(PCACase(300, "sites", rotation_degrees=45), 50).spatial_index
    site_ids = spatial_index.sites[1]
    order = draw_site_permutation(spatial_index, np.random.default_rng(0))
    donors = pd.Series(site_ids[order]).groupby(site_ids)
    assert (donors.nunique() == 1).all()
    assert donors.first().is_unique
    assert (donors.first() != donors.first().index).mean() > 0.7
