"""Wide Gaussian windows, which are summed on grids, against a brute-force reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw
from geoweighted.engine.summation.gauss_transform import GridConvolution

from ..support import layers, oracle


@pytest.mark.parametrize("pattern", ["uniform", "clustered"])
@pytest.mark.parametrize("options", [{"bandwidth": 150}, {"bandwidth": 9000, "fixed": True}])
def test_regression_on_grid_sums_is_exact(pattern, options, monkeypatch):
    max_grid_indices = []
    compute_sums = GridConvolution.compute_sums

    def record_grid_index(convolution, *arguments):
        max_grid_indices.append(convolution.grid_index.max())
        return compute_sums(convolution, *arguments)

    monkeypatch.setattr(GridConvolution, "compute_sums", record_grid_index)
    layer = layers.make_layer(pattern, 9000, 2).eval("x0 = x0 + 1e4\nw = 1 + yes")
    model = gw.GWR("y ~ x0 + x1", kernel="gaussian", cov_type="classic", **options)
    model.fit(layer, sample_weight="w")
    # Under adaptive windows, too few clustered query points share a bandwidth for a grid.
    assert max(max_grid_indices) >= 0 or (pattern == "clustered" and not model.fixed)

    row_weights = (layer.w / layer.w.mean()).to_numpy()
    kernel_weights = oracle.compute_weights(layer, at=layer[::150], kernel="gaussian", **options)
    design_matrix = np.c_[np.ones(9000), layer.x0 - 1e4, layer.x1]
    slope_operators = oracle.compute_operators(design_matrix, kernel_weights * row_weights)[:, 1:]
    assert_allclose(model.coef_.iloc[::150, 1:], slope_operators @ layer.y.to_numpy(), atol=1e-9)
    expected_variances = model.sigma2_ * (slope_operators**2 / row_weights).sum(axis=2)
    assert_allclose(model.std_errors_.iloc[::150, 1:] ** 2, expected_variances, rtol=1e-8)
    assert_allclose(model.predict(layer), model.fitted_, atol=1e-9)


def test_grid_sums_leave_out_the_focal_row():
    layer = layers.make_layer("uniform", 7000, 3)
    names = layers.make_variable_names(3)
    options = {"bandwidth": 200, "kernel": "gaussian"}
    actual = gw.GWPCA(names, n_components=1, **options).fit(layer).outliers().orth_dist[:40]

    values = oracle.standardize(layer[names])
    weights = oracle.compute_weights(layer, at=layer[:40], **options)
    means, _, eigenvectors = oracle.compute_pca(values, weights * (1 - np.eye(40, 7000)))
    discarded_scores = np.einsum("nqp,np->nq", eigenvectors[:, 1:], values[:40] - means)
    assert_allclose(actual, np.linalg.norm(discarded_scores, axis=1), atol=1e-9)
