"""Varimax and Procrustes rotation, and the other figures that published indices report."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import orthogonal_procrustes

import geoweighted as gw

from ...benchmarks.pca_calibration import compute_jump_fractions
from ...support import layers, oracle
from ...support.fields import VARIABLE_NAMES
from ...support.layers import BOSTON_VARIABLES
from .helpers import LAYER, compute_local_correlations

# From factor_analyzer 0.5.1: Rotator(tol=1e-14), calculate_kmo and calculate_bartlett_sphericity.
BOSTON_VARIMAX = [
    [0.215477, -0.271816, -0.865202, 0.106386, -0.870894, 0.910237, 0.120366],
    [0.878085, -0.231534, -0.241656, 0.914538, -0.160445, 0.054979, 0.020693],
    [0.187983, -0.737340, -0.178419, 0.048893, -0.174060, 0.170027, 0.883210],
]
BOSTON_ADEQUACY = "KMO 0.738; Bartlett's χ² 1,667.6 on 21 df, p < 0.001"


def fit_rotated(layer=LAYER, **options):
    options = {"n_components": 3, "bandwidth": 80, "rotation": "varimax", **options}
    return gw.GWPCA(VARIABLE_NAMES, **options).fit(layer)


def test_global_varimax_kmo_and_bartlett_equal_an_independent_implementation(boston):
    model = gw.GWPCA(BOSTON_VARIABLES, n_components=3, rotation="varimax", bandwidth=100)
    assert_allclose(model.fit(boston).global_rotated_loadings_, BOSTON_VARIMAX, atol=2e-6)
    assert BOSTON_ADEQUACY in model.summary()


@pytest.mark.parametrize("standardize", [True, "local"])
def test_local_results_equal_dense_algebra(standardize):
    model = fit_rotated(standardize=standardize)
    values = oracle.standardize(LAYER[VARIABLE_NAMES])
    weights = oracle.compute_weights(LAYER, 80)
    matrices, stds = compute_local_correlations(values, weights)
    deviations = values - weights @ values / weights.sum(axis=1, keepdims=True)
    if standardize == "local":
        deviations /= stds
    else:
        matrices *= stds[:, None] * stds[..., None]
    target = model.global_rotated_loadings_.to_numpy().T
    table = model.to_geodataframe()
    for row in range(0, len(LAYER), 17):
        eigenvalues, eigenvectors = (array[..., :1:-1] for array in np.linalg.eigh(matrices[row]))
        loadings = eigenvectors * np.sqrt(eigenvalues)
        rotation, _ = orthogonal_procrustes(loadings, target)
        rotated = loadings @ rotation
        norms = np.linalg.norm(rotated, axis=0)
        expected = {
            r"^rc\d_load": rotated.T.ravel(),
            r"^rc\d_pct": 100 * norms**2 / matrices[row].trace(),
            r"^rc\d_score": deviations[row] @ eigenvectors / np.sqrt(eigenvalues) @ rotation,
            r"^rc\d_congruence": (rotated * target).sum(0) / norms / np.linalg.norm(target, axis=0),
            "^communality": (loadings**2).sum(axis=1) / matrices[row].diagonal(),
        }
        for pattern, expected_values in expected.items():
            assert_allclose(table.filter(regex=pattern).iloc[row], expected_values, atol=1e-9)


def test_rotation_changes_no_other_result():
    unrotated = fit_rotated(rotation=None)
    expected = unrotated.to_geodataframe()
    assert fit_rotated().to_geodataframe()[expected.columns].equals(expected)
    assert unrotated.rotated_loadings_ is None
    assert unrotated.global_rotated_loadings_ is None


def test_rotated_results_survive_saving_and_apply_to_new_rows(tmp_path):
    model = fit_rotated(n_components=0.9)
    model.save(tmp_path / "model.parquet")
    loaded = gw.load(tmp_path / "model.parquet")
    assert loaded.summary() == model.summary()
    assert loaded.global_rotated_loadings_.equals(model.global_rotated_loadings_)
    new_results = loaded.to_geodataframe(at=LAYER[:20]).filter(regex="^rc|lead_z")
    assert_allclose(new_results, model.to_geodataframe()[new_results.columns][:20], atol=1e-9)


@pytest.mark.filterwarnings("ignore::geoweighted.GeoweightedWarning")
@pytest.mark.parametrize("kind", ["uniform", "coincident"])
def test_rotation_preserves_communalities_also_for_singular_data(kind):
    layer = layers.make_layer(kind, 150, 5).assign(x3=lambda table: table.x0 + table.x1)
    layer["x4"] = layer.x0 - layer.x2
    model = fit_rotated(layer, n_components=4, standardize="local")
    squares = (model.rotated_loadings_**2).T.groupby(level="variable").sum().T
    assert_allclose(squares, model.communalities_)
    assert_allclose(model.communalities_, 1)
    assert "KMO" not in model.summary()


@pytest.mark.parametrize("dataset", ["boston", "dublin"])
def test_rotated_loadings_jump_less_between_neighbors(dataset, request):
    fixture = request.getfixturevalue(dataset)
    layer, names = (fixture, BOSTON_VARIABLES) if dataset == "boston" else fixture
    model = gw.GWPCA(names, n_components=3, rotation="varimax", bandwidth=61).fit(layer)
    rotated = compute_jump_fractions(layer, model.rotated_loadings_, len(names))
    assert rotated.sum() < compute_jump_fractions(layer, model.components_, len(names)).sum()


@pytest.mark.parametrize(
    ("rule", "expected_count", "description"),
    [("kaiser", 2, "Kaiser's rule"), (0.8, 3, "80% of the variance"), (0.1, 1, "10% of the")],
)
def test_retention_rules(boston, rule, expected_count, description):
    # Boston's eigenvalues are 3.41, 1.28, 0.995, 0.56, 0.32, 0.25 and 0.18.
    model = gw.GWPCA(BOSTON_VARIABLES, n_components=rule, bandwidth=100).fit(boston)
    assert model.n_components_ == expected_count
    assert description in model.summary()


@pytest.mark.parametrize("rule", [0, 1.0, 1.5, -0.2, "scree", True])
def test_invalid_retention_rule_is_refused(rule):
    with pytest.raises(ValueError, match=r"n_components=.* a fraction between 0 and 1"):
        fit_rotated(n_components=rule)
