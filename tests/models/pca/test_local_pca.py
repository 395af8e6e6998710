"""The GWPCA fit: its results, signs, weights, robustness and summary."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import cKDTree
from sklearn.covariance import MinCovDet
from sklearn.decomposition import PCA

import geoweighted as gw

from ...support import layers, oracle
from ...support.fields import VARIABLE_NAMES, compute_axis_angle
from ...support.layers import BOSTON_VARIABLES
from .helpers import LAYER, get_loadings, simulate_one_factor_data

NAMES = layers.make_variable_names(4)
REFERENCE = pd.read_csv(Path(__file__).parents[2] / "reference" / "boston_gwpca.csv")


def assert_equal_up_to_sign(actual, expected, atol):
    signs = np.sign((actual * expected).sum(axis=-1, keepdims=True))
    assert_allclose(actual, expected * signs, atol=atol)


def measure_sign_flips(model, points):
    """Return, by component, the fraction of neighbouring pairs whose loadings are opposed."""
    neighbors = cKDTree(points).query(points, 7)[1][:, 1:]
    loadings = get_loadings(model)
    cosines = np.einsum("nqp,nkqp->nkq", loadings, loadings[neighbors])
    return (cosines < -0.5).mean(axis=(0, 1))


@pytest.mark.parametrize(
    "setting", REFERENCE.groupby(["kernel", "fixed", "bandwidth"]).groups, ids=str
)
def test_results_equal_gwmodel(boston, setting):
    options = dict(zip(["kernel", "fixed", "bandwidth"], setting, strict=True))
    expected = REFERENCE.groupby(list(options)).get_group(setting)
    model = gw.GWPCA(BOSTON_VARIABLES, n_components=3, **options).fit(boston)
    actual = model.to_geodataframe().iloc[expected.row]
    for component in ("pc1", "pc2", "pc3"):
        assert_allclose(actual[f"{component}_pct"], expected[f"{component}_pct"], atol=1e-8, rtol=0)
        columns = [f"{component}_load_{name}" for name in BOSTON_VARIABLES]
        assert_equal_up_to_sign(actual[columns].to_numpy(), expected[columns].to_numpy(), 1e-8)


@pytest.mark.parametrize("kernel", oracle.KERNEL_FUNCTIONS)
@pytest.mark.parametrize("pattern", layers.POINT_PATTERNS)
@pytest.mark.parametrize(
    "options", [{"bandwidth": 45}, {"bandwidth": 15_000, "fixed": True, "min_neighbors": 30}]
)
def test_results_equal_brute_force(pattern, kernel, options):
    layer = layers.make_layer(pattern, 200)
    model = gw.GWPCA(NAMES, kernel=kernel, **options).fit(layer)
    values = oracle.standardize(layer[NAMES])
    weights = oracle.compute_weights(layer, kernel=kernel, **options)
    means, eigenvalues, eigenvectors = oracle.compute_pca(values, weights)
    assert_allclose(model.means_, means, atol=1e-9)
    assert_allclose(model.eigenvalues_, eigenvalues, atol=1e-9)
    assert_equal_up_to_sign(get_loadings(model), eigenvectors[:, :2], 1e-7)


def test_boxcar_over_all_rows_equals_ordinary_pca(boston):
    row_count = len(boston)
    model = gw.GWPCA(BOSTON_VARIABLES, n_components=3, bandwidth=506, kernel="boxcar").fit(boston)
    values = oracle.standardize(boston[BOSTON_VARIABLES])
    expected = PCA(3).fit(values)
    assert_allclose(
        get_loadings(model), np.tile(expected.components_, (row_count, 1, 1)), atol=1e-10
    )
    expected_variance = expected.explained_variance_ * (row_count - 1) / row_count
    assert_allclose(model.explained_variance_.iloc[7], expected_variance)
    assert_allclose(model.global_explained_variance_ratio_[:3], expected.explained_variance_ratio_)
    results = model.to_geodataframe()
    for suffix in ("score", "index", "global"):
        actual = results.filter(regex=f"pc._{suffix}")
        assert_allclose(actual, expected.transform(values), atol=1e-9)


def test_result_columns_follow_their_definitions():
    layer = layers.make_layer()
    model = gw.GWPCA(NAMES, bandwidth=60).fit(layer)
    values = oracle.standardize(layer[NAMES])
    weights = oracle.compute_weights(layer, 60)
    results = model.to_geodataframe()
    loadings = model.components_["pc2"]
    eigenvalues = model.eigenvalues_
    assert_allclose(results.pc2_score, ((values - model.means_) * loadings).sum(axis=1), atol=1e-12)
    assert_allclose(results.pc2_index, (values * loadings).sum(axis=1), atol=1e-12)
    assert_allclose(
        results.pc2_cum_pct, 100 * (eigenvalues.pc1 + eigenvalues.pc2) / eigenvalues.sum(axis=1)
    )
    assert_array_equal(results.pc2_lead, loadings.abs().idxmax(axis=1))
    assert_allclose(results.n_eff, weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1))
    sampling_error = eigenvalues.pc2 * np.sqrt(2 / results.n_eff)
    assert_allclose(results.pc2_gap, (eigenvalues.pc2 - eigenvalues.pc3) / sampling_error)
    assert_allclose(results.cond_num**2, eigenvalues.pc1 / eigenvalues.pc4)
    assert_array_equal(model.components_needed(70) <= 2, results.pc2_cum_pct >= 70)


def test_turn_is_the_angle_from_the_global_component():
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=40).fit(LAYER)
    expected = compute_axis_angle(
        model.components_["pc2"].to_numpy(), model.global_components_.loc["pc2"].to_numpy()
    )
    assert_allclose(model.to_geodataframe().pc2_turn, expected)


def test_null_percent_of_variance_matches_permuted_layers():
    def fit_permuted_percent(seed):
        layer = LAYER.set_geometry(LAYER.geometry.sample(frac=1, random_state=seed).array)
        return gw.GWPCA(VARIABLE_NAMES, bandwidth=40).fit(layer).to_geodataframe().pc2_cum_pct

    expected = np.median([fit_permuted_percent(seed) for seed in range(10)])
    summary = gw.GWPCA(VARIABLE_NAMES, bandwidth=40).fit(LAYER).summary()
    actual = summary.sections["Percent of variance"].loc["together", "by chance"]
    assert actual == pytest.approx(expected, abs=1)


def test_orient_flips_a_component_at_every_place(boston):
    default = gw.GWPCA(BOSTON_VARIABLES, bandwidth=100).fit(boston)
    oriented = gw.GWPCA(BOSTON_VARIABLES, bandwidth=100, orient={"pc1": "home_value"}).fit(boston)
    assert oriented.global_components_.loc["pc1", "home_value"] > 0
    assert_allclose(get_loadings(oriented), get_loadings(default) * [[-1], [1]])


def test_orient_rejects_a_component_that_is_not_retained():
    with pytest.raises(ValueError, match="orient names 'pc3', not one of 'pc1'"):
        gw.GWPCA(VARIABLE_NAMES, bandwidth=40, orient={"pc3": "x0"}).fit(LAYER)


def test_integer_weights_equal_repeated_rows():
    layer = layers.make_layer().assign(people=np.arange(300) % 4)
    model = gw.GWPCA(NAMES, bandwidth=40_000, fixed=True)
    weighted = model.fit(layer, sample_weight="people").explained_variance_ratio_
    repeated = model.fit(layer.loc[layer.index.repeat(layer.people)]).explained_variance_ratio_
    assert_allclose(weighted.loc[repeated.index], repeated, atol=1e-10)


def test_locally_constant_variable_gives_a_zero_eigenvalue(boston):
    model = gw.GWPCA(["tax", "rooms", "crime"], n_components=3, bandwidth=12).fit(boston)
    weights = oracle.compute_weights(boston.centroid, 12)
    is_constant = np.array([boston.tax[row > 0].nunique() == 1 for row in weights])
    assert is_constant.sum() > 20
    assert_array_equal(model.eigenvalues_.pc3 == 0, is_constant)
    assert (get_loadings(model)[is_constant, :2, 0] == 0).all()
    assert np.isnan(get_loadings(model)[is_constant, 2]).all()
    assert_allclose(model.inverse_transform(model.scores_), boston[model.variables], atol=1e-8)


def test_dublin_search_finds_the_minimum_and_signs_are_aligned(dublin):
    layer, names = dublin
    points = layer[["X", "Y"]].to_numpy()
    model = gw.GWPCA(names, n_components=3).fit(layer, geometry=points)
    values = oracle.standardize(layer[names])
    distances = oracle.compute_distances(points, points)

    def compute_score(bandwidth):
        weights = oracle.exclude_self(oracle.compute_kernel_weights(distances, bandwidth))
        return oracle.compute_unexplained_fractions(values, weights, 3).mean()

    expected = min(map(compute_score, (61, 131, model.bandwidth_, 250)))
    assert model.search_.min() == pytest.approx(expected)
    assert 131 < model.bandwidth_ < 250
    assert (measure_sign_flips(model, points) < 0.035).all()


def test_signs_stay_continuous_when_a_component_rotates_past_the_global_one():
    rng = np.random.default_rng(0)
    points = rng.random((2000, 2))
    angles = 1.5 * np.pi * points[:, 0]
    directions = np.array([np.cos(angles), np.sin(angles)])
    values = 0.2 * rng.normal(size=(2, 2000)) + rng.normal(size=2000) * directions
    model = gw.GWPCA(n_components=1, bandwidth=60).fit(values.T, geometry=points)
    assert measure_sign_flips(model, points)[0] == 0
    assert (model.components_["pc1"] @ model.global_components_.loc["pc1"]).sum() > 0


def test_new_places_get_results_signs_and_invertible_scores():
    layer = layers.make_layer(rows=500)
    new_layer = layers.make_layer(seed=1, rows=500)
    model = gw.GWPCA(NAMES, n_components=4, bandwidth=80).fit(layer)
    assert_allclose(model.transform(layer), model.scores_, atol=1e-9)
    _, eigenvalues, _ = oracle.compute_pca(
        oracle.standardize(layer[NAMES]), oracle.compute_weights(layer, 80, new_layer)
    )
    results = model.to_geodataframe(at=new_layer.geometry)
    assert_allclose(results.pc1_eig, eigenvalues[:, 0])
    assert "pc1_score" not in results
    nearest = cKDTree(layer.get_coordinates()).query(new_layer.get_coordinates())[1]
    cosines = (results.filter(like="pc2_load") * get_loadings(model)[nearest, 1]).sum(axis=1)
    assert (cosines > 0).all()
    scores = model.transform(new_layer)
    restored = model.inverse_transform(scores, geometry=new_layer)
    assert_allclose(restored, new_layer[NAMES], atol=1e-9)
    with pytest.raises(ValueError, match="geometry="):
        model.inverse_transform(scores)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    "options", [{"bandwidth": 200}, {"bandwidth": 100, "kernel": "gaussian"}, {}]
)
def test_robust_fit_ignores_gross_outliers(options, standardize):
    rng = np.random.default_rng(0)
    values, points = simulate_one_factor_data(rng, 1200)
    contaminated = values.copy()
    contaminated[:120] = rng.normal(size=(120, 5)) + np.array([20, -20, 0, 5, 0])
    robust = gw.GWPCA(robust=True, standardize=standardize, **options)
    robust.fit(contaminated, geometry=points)
    classical = gw.GWPCA(standardize=standardize, **{**options, "bandwidth": robust.bandwidth_})
    expected = get_loadings(classical.fit(values, geometry=points))[:, 0]

    def compute_mean_angle(model):
        return compute_axis_angle(get_loadings(model)[:, 0], expected).mean()

    assert compute_mean_angle(robust) < 10
    assert compute_mean_angle(classical.fit(contaminated, geometry=points)) > 25
    assert robust.outliers().outlier[:120].all()


def test_global_robust_fit_is_close_to_scikit_learn_mcd():
    values, points = simulate_one_factor_data(np.random.default_rng(0), 900)
    values[:90, 0] += 15
    model = gw.GWPCA(robust=True, standardize=False, bandwidth=np.inf).fit(values, geometry=points)
    expected = MinCovDet(support_fraction=0.75, random_state=0).fit(values)
    eigenvalues = np.linalg.eigvalsh(expected.covariance_)[::-1]
    assert_allclose(model.means_.iloc[0], expected.location_, atol=0.03)
    assert_allclose(
        model.explained_variance_ratio_.iloc[0], eigenvalues[:2] / eigenvalues.sum(), atol=0.01
    )


@pytest.mark.parametrize("factor_count", [0, 1, 3])
@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"preprocess": "clr"}])
def test_parallel_analysis_finds_the_number_of_factors(factor_count, options):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(250, 12))
    for factor in range(factor_count):
        values[:, 4 * factor : 4 * factor + 4] += rng.normal(size=(250, 1)) * [1, -1, 1, -1]
    if "preprocess" in options:
        values = np.exp(values)
    model = gw.GWPCA(n_components="auto", bandwidth=100, **options).fit(values, geometry=LAYER)
    assert model.n_components_ == model.scores_.shape[1] == max(factor_count, 1)
    assert ("No global component" in model.summary()) == (factor_count == 0)


def test_too_many_variables_or_components_are_rejected():
    points = gpd.points_from_xy(*np.random.default_rng(0).random((2, 300)))
    with pytest.raises(ValueError, match="limit is 200"):
        gw.GWPCA().fit(np.zeros((300, 201)), geometry=points)
    with pytest.raises(ValueError, match="two or more variables that are not proportional"):
        gw.GWPCA(NAMES[:1], n_components=1).fit(layers.make_layer())
    with pytest.raises(ValueError, match="more than the 4 variables"):
        gw.GWPCA(NAMES, n_components=5, bandwidth=50).fit(layers.make_layer())
