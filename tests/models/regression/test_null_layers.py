"""A shuffled null layer is the regression of a layer whose rows were shuffled before the fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw

from ...support import layers

ROW_COUNT = 120


def fit_null_and_shuffled_layers(estimator, **fit_arguments):
    """Return the fit, a null layer's method, and the fit of a layer shuffled in the same order."""
    rng = np.random.default_rng(0)
    layer = layers.make_layer(rows=ROW_COUNT, variables=2)
    layer["weight"] = np.exp(layer.x0)
    layer["attempts"] = layer["count"] + rng.integers(1, 20, ROW_COUNT)
    fit = estimator.fit(layer, **fit_arguments)._fitted_model
    order = rng.permutation(ROW_COUNT)
    rows = fit.sample.places.rows
    shuffled = layer.iloc[rows[order]].set_geometry(layer.geometry.array[rows])
    shuffled_fit = estimator.fit(shuffled, **fit_arguments)._fitted_model
    return fit, fit.method.permute_rows(order), shuffled_fit


def test_the_global_fit_follows_the_shuffled_rows():
    estimator = gw.GWR("count ~ x0 + x1", family="poisson", bandwidth=60)
    _, null_method, shuffled_fit = fit_null_and_shuffled_layers(estimator)
    actual = null_method.problem
    expected = shuffled_fit.method.problem
    expected_linear = expected.sample.places.to_table_order(expected.global_fit.linear_predictor)
    assert_allclose(actual.global_fit.linear_predictor, expected_linear, atol=1e-6)
    assert actual.global_fit_statistics.sigma2 == pytest.approx(
        expected.global_fit_statistics.sigma2
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x0 + x1", {}), ("count ~ x0 + x1", {"family": "binomial", "trials": "attempts"})],
)
def test_mgwr_standardizes_with_the_shuffled_weights(formula, options):
    estimator = gw.MGWR(formula, bandwidth=80, **options)
    fit, null_method, shuffled_fit = fit_null_and_shuffled_layers(estimator, sample_weight="weight")
    actual = null_method.compute_null_statistic(fit, search=False)
    expected = shuffled_fit.method.compute_test_statistic(shuffled_fit.windows)
    assert_allclose(actual.global_values, expected.global_values, rtol=1e-5)
