"""The options ``preprocess`` and ``standardize`` of GWPCA."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw

from ...support import oracle
from ...support.fields import VARIABLE_NAMES
from ...support.layers import BOSTON_VARIABLES
from .helpers import LAYER, compute_local_correlations


@pytest.mark.parametrize("preprocess", ["log", "clr"])
def test_preprocess_equals_transforming_the_input(boston, preprocess):
    logs = np.log(boston[BOSTON_VARIABLES])
    if preprocess == "clr":
        logs = logs.sub(logs.mean(axis=1), axis=0)
    actual = gw.GWPCA(BOSTON_VARIABLES, preprocess=preprocess, bandwidth=80).fit(boston)
    expected = gw.GWPCA(bandwidth=80, standardize=preprocess == "log").fit(logs, geometry=boston)
    assert_allclose(actual.scores_, expected.scores_, atol=1e-9)
    with pytest.raises(ValueError, match=r"'river'.*not positive"):
        gw.GWPCA([*BOSTON_VARIABLES, "river"], preprocess=preprocess).fit(boston)


def test_local_standardization_decomposes_correlation_matrices():
    model = gw.GWPCA(VARIABLE_NAMES, n_components=5, standardize="local", bandwidth=60).fit(LAYER)
    values = oracle.standardize(LAYER[VARIABLE_NAMES])
    weights = oracle.compute_weights(LAYER, 60)
    correlations, stds = compute_local_correlations(values, weights)
    assert_allclose(model.eigenvalues_, np.linalg.eigvalsh(correlations)[:, ::-1])
    scaled = (values - model.means_) / stds
    assert_allclose(model.scores_.pc2, (scaled * model.components_["pc2"]).sum(axis=1), atol=1e-10)
    assert_allclose(model.inverse_transform(model.scores_), LAYER[VARIABLE_NAMES], atol=1e-9)

    leave_out_weights = oracle.exclude_self(weights)
    correlations, stds = compute_local_correlations(values, leave_out_weights)
    scaled = (values - oracle.compute_pca(values, leave_out_weights)[0]) / stds
    scores = np.einsum("np,np->n", np.linalg.eigh(correlations).eigenvectors[..., -1], scaled)
    model.set_params(n_components=1, bandwidth=[60]).fit(LAYER)
    assert_allclose(model.search_, np.mean(1 - scores**2 / (scaled**2).sum(axis=1)))


def test_clr_loadings_are_contrasts_and_steps_apply_by_variable():
    layer = LAYER.assign(**np.exp(LAYER[VARIABLE_NAMES] * [1, 2, 3, 1, 1] / 3))
    model = gw.GWPCA(VARIABLE_NAMES, preprocess="clr").fit(layer)
    assert_allclose(model.components_["pc1"].sum(axis=1), 0, atol=1e-9)

    part_names = VARIABLE_NAMES[:3]
    other_names = VARIABLE_NAMES[3:]
    steps = {"x0": "clr", "x1": "clr", "x2": "clr", "x3": "log"}
    model = gw.GWPCA(VARIABLE_NAMES, n_components=4, preprocess=steps, bandwidth=80).fit(layer)
    assert_allclose(model.components_["pc1"][part_names].sum(axis=1), 0, atol=1e-9)
    restored = model.inverse_transform(model.scores_)
    parts = layer[part_names]
    assert_allclose(restored[part_names], parts.div(parts.sum(axis=1), axis=0))
    assert_allclose(restored[other_names], layer[other_names])
    with pytest.raises(ValueError, match="'wrong'"):
        gw.GWPCA(VARIABLE_NAMES, preprocess={"wrong": "log"}).fit(layer)
