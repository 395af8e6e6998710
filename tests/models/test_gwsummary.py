from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import geoweighted as gw

from ..support import layers, oracle


def test_equals_gwmodel(boston):
    expected = pd.read_csv(
        Path(__file__).parents[1] / "reference" / "boston_summary.csv", index_col="row"
    )
    actual = (
        gw.GWSummary(["home_value", "crime", "rooms"], bandwidth=100).fit(boston).to_geodataframe()
    )
    assert_allclose(actual.iloc[expected.index, boston.shape[1] :], expected, atol=1e-8, rtol=0)


@pytest.mark.parametrize("kernel", ["bisquare", "boxcar", "gaussian"])
def test_weighted_statistics_equal_numpy(kernel):
    layer = layers.make_layer("clustered").assign(people=np.arange(300) % 5)
    names = ["x0", "count"]
    model = gw.GWSummary(names, quantiles=True, bandwidth=40, kernel=kernel).fit(
        layer, sample_weight="people"
    )
    weights = oracle.compute_weights(layer, 40, kernel=kernel) * layer.people.to_numpy()
    values = layer[names].to_numpy()
    options = {"axis": 0, "method": "inverted_cdf"}
    quartiles = np.array(
        [np.quantile(values, [0.25, 0.5, 0.75], weights=row, **options) for row in weights]
    )
    assert_array_equal(model.medians_, quartiles[:, 1])
    assert_array_equal(model.iqr_, quartiles[:, 2] - quartiles[:, 0])
    covariances = np.array([np.cov(values.T, aweights=row, ddof=0) for row in weights])
    assert_allclose(model.std_**2, np.einsum("nii->ni", covariances))
    assert_allclose(
        model.correlations_["x0", "count"] * model.std_.prod(axis=1), covariances[:, 0, 1]
    )


def test_a_locally_constant_variable_has_no_correlation(boston):
    model = gw.GWSummary(["tax", "rooms"], bandwidth=10).fit(boston)
    is_constant = model.std_.tax == 0
    assert is_constant.sum() > 20
    assert_array_equal(model.correlations_["tax", "rooms"].isna(), is_constant)
    assert_array_equal(model.skewness_.tax.isna(), is_constant)
