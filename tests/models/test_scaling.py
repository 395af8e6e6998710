"""The preprocessing steps log1p and normal_scores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import CensoredData, ecdf, norm, rankdata

import geoweighted as gw
from geoweighted.models.normal_scores import NormalScoreTable

from ..support.layers import make_layer

NAMES = ["x0", "x1", "x2"]
STEPS = ["log1p", "normal_scores", {"x0": "log1p", "x2": "normal_scores"}]


@pytest.fixture
def layer():
    """Skewed counts, with ties and zeros."""
    layer = make_layer(rows=150)
    layer[NAMES] = np.floor(3 * np.exp(layer[NAMES]))
    return layer


def apply_step(column, step):
    if step == "normal_scores":
        return norm.ppf((rankdata(column) - 0.5) / len(column))
    return np.log1p(column) if step else column


@pytest.mark.parametrize("preprocess", STEPS)
def test_fit_equals_that_of_transformed_columns(layer, preprocess):
    steps = preprocess if isinstance(preprocess, dict) else dict.fromkeys(NAMES, preprocess)
    transformed = layer.assign(**{name: apply_step(layer[name], steps.get(name)) for name in NAMES})
    model = gw.GWPCA(NAMES, bandwidth=60, preprocess=preprocess).fit(layer)
    expected = gw.GWPCA(NAMES, bandwidth=60).fit(transformed)
    assert_allclose(model.scores_, expected.scores_, atol=1e-9)
    indices = [fit.composite_index(draws=2)["composite"] for fit in (model, expected)]
    assert_allclose(*indices, atol=1e-9)


@pytest.mark.parametrize("preprocess", STEPS)
def test_loaded_model_transforms_and_inverts_new_rows(layer, preprocess, tmp_path):
    model = gw.GWPCA(NAMES, n_components=3, bandwidth=60, preprocess=preprocess).fit(layer)
    model.save(tmp_path / "model.parquet")
    loaded = gw.load(tmp_path / "model.parquet")
    new_rows = layer.assign(x0=1.5 * layer.x0, x2=layer.x2 + 0.25)
    scores = loaded.transform(new_rows)
    assert_frame_equal(scores, model.transform(new_rows), check_exact=True)
    assert_allclose(loaded.inverse_transform(scores, geometry=new_rows), new_rows[NAMES], atol=1e-8)


def test_normal_score_weights_equal_repeated_rows():
    column = np.array([3.0, 1, 7, 2, 50])
    weights = np.array([2, 1, 3, 1, 0])
    weighted = NormalScoreTable.from_column(column, weights, np.zeros(5, bool))
    repeated = NormalScoreTable.from_column(column.repeat(weights), np.ones(7), np.zeros(7, bool))
    assert_allclose(weighted.transform(column), repeated.transform(column))


def test_normal_scores_of_censored_values_follow_kaplan_meier():
    rng = np.random.default_rng(0)
    true_values = rng.lognormal(size=80)
    limits = rng.choice([0.4, 1.0], 80)
    is_censored = true_values < limits
    column = np.maximum(true_values, limits)
    table = NormalScoreTable.from_column(column, np.ones(80), is_censored)
    survival = ecdf(CensoredData.right_censored(-column, is_censored)).sf
    observed = column[~is_censored]
    expected = (survival.evaluate(-observed) + survival.evaluate(-observed - 1e-9)) / 2
    assert_allclose(table.transform(observed), norm.ppf(expected))
    assert table.inverse_transform(np.array([-20.0])) >= 0


@pytest.mark.parametrize(
    ("step", "value", "message"),
    [
        ("log", 0, "'x1'.*not positive.*preprocess='log1p'"),
        ("log", -0.5, "'x1'.*preprocess='normal_scores'"),
        ("log1p", -1, "'x1'.*not above -1"),
        ("clr", 0, "'x1'.*detection limit.*missing='impute'"),
    ],
)
def test_value_without_logarithm_is_refused(layer, step, value, message):
    layer[NAMES] += 1
    layer.loc[4, "x1"] = value
    with pytest.raises(ValueError, match=message):
        gw.GWPCA(NAMES, preprocess=step).fit(layer)
