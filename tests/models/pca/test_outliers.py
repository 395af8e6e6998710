"""``GWPCA.outliers``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw

from ...support import oracle
from ...support.fields import VARIABLE_NAMES
from .helpers import LAYER, simulate_one_factor_data


@pytest.mark.parametrize("bandwidth", [40, 100, 400])
@pytest.mark.parametrize("robust", [False, True])
def test_false_positive_rate_is_close_to_alpha(bandwidth, robust):
    values, points = simulate_one_factor_data(np.random.default_rng(0), 10_000)
    model = gw.GWPCA(bandwidth=bandwidth, robust=robust).fit(values, geometry=points)
    assert 0.005 < model.outliers().outlier.mean() < 0.015


def test_local_outlier_is_flagged_and_distances_equal_brute_force():
    rng = np.random.default_rng(0)
    points = rng.random((600, 2))
    x = rng.normal(size=600)
    y = np.where(points[:, 0] < 0.5, x, -x) + 0.2 * rng.normal(size=600)
    values = np.column_stack([x, y])
    points[0] = (0.1, 0.5)
    values[0] = (1, -1)
    actual = gw.GWPCA(n_components=1, bandwidth=60).fit(values, geometry=points).outliers()
    global_model = gw.GWPCA(n_components=1, bandwidth=np.inf).fit(values, geometry=points)
    assert actual.outlier[0]
    assert not global_model.outliers().outlier[0]

    scaled = oracle.standardize(values)
    weights = oracle.exclude_self(oracle.compute_weights(actual, 60))
    means, eigenvalues, eigenvectors = oracle.compute_pca(scaled, weights)
    scores = np.abs(np.einsum("nqp,np->nq", eigenvectors, scaled - means))
    assert_allclose(actual.score_dist, scores[:, 0] / np.sqrt(eigenvalues[:, 0]))
    assert_allclose(actual.orth_dist, scores[:, 1])


@pytest.mark.parametrize("name", VARIABLE_NAMES)
def test_outlier_var_names_the_perturbed_variable(name):
    layer = LAYER.copy()
    layer.loc[7, name] += 9
    row = gw.GWPCA(VARIABLE_NAMES, bandwidth=80).fit(layer).outliers().loc[7]
    assert row.outlier
    assert row.outlier_var == name
