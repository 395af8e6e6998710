"""Corrections for multiple testing, average effects, and effects as ratios."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import false_discovery_control

import geoweighted as gw

from .test_linear_operator import build_gwr_case, build_mgwr_case, build_mixed_case
from .test_mixed import FORMULA, LAYER, Y


def test_fdr_equals_benjamini_and_hochberg_and_keeps_its_threshold_at_new_rows():
    model = gw.GWR(FORMULA, bandwidth=40, alpha=0.02).fit(LAYER)
    expected = false_discovery_control(model.p_values_, axis=0) <= 0.02
    assert_array_equal(model.significant_, expected)
    assert (expected != (model.p_values_ <= 0.02)).any(axis=None)

    # Alone, the weakest discoveries would have a stricter threshold.
    p_values = model.p_values_.x1
    rows = [*p_values[expected[:, 2]].nlargest(3).index, *p_values[~expected[:, 2]].index]
    actual = model.to_geodataframe(at=LAYER.loc[rows]).sig_x1
    assert_array_equal(actual, model.significant_.x1[rows])
    assert not (false_discovery_control(p_values[rows]) <= 0.02).any()


def test_no_correction_compares_with_alpha():
    model = gw.GWR(FORMULA, bandwidth=40, alpha=0.02, correction="none").fit(LAYER)
    assert_array_equal(model.significant_, model.p_values_ <= 0.02)


@pytest.mark.parametrize("build_case", [build_gwr_case, build_mixed_case, build_mgwr_case])
@pytest.mark.parametrize("cov_type", ["classic", "robust"])
def test_average_effects_equal_the_dense_operator(build_case, cov_type):
    model, design, operators = build_case()
    model.set_params(cov_type=cov_type).fit(LAYER)
    hat = np.einsum("ij,ijn->in", design, operators)
    errors = (Y - hat @ Y) / (1 - hat.diagonal())
    if cov_type == "classic":
        errors = np.sqrt(model.sigma2_)
    expected = np.linalg.norm(operators.mean(axis=0) * errors, axis=1)

    assert_allclose(model.average_effects_["mean"], model.coef_.mean())
    assert_allclose(model.average_effects_["std_error"], expected, rtol=0.01)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_average_effects_of_a_global_glm_are_the_global_estimates(family):
    formula = "count ~ x0 + x1" if family == "poisson" else "yes ~ x0 + x1"
    model = gw.GWR(formula, family=family, bandwidth="global", cov_type="classic").fit(LAYER)
    assert_allclose(model.average_effects_["mean"], model.global_coef_)
    assert_allclose(model.average_effects_["std_error"], model.global_std_errors_, rtol=1e-4)


@pytest.mark.parametrize(
    ("response", "family", "column", "convert"),
    [
        ("count", "poisson", "rate_ratio_x1", np.exp),
        ("yes", "binomial", "odds_ratio_x1", np.exp),
        ("np.log(count + 1)", "gaussian", "pct_change_x1", lambda b: 100 * (np.exp(b) - 1)),
        ("log10(count + 1)", "gaussian", "pct_change_x1", lambda b: 100 * (10**b - 1)),
        ("I(np.log(count + 1) ** 2)", "gaussian", None, None),
    ],
)
def test_the_layer_has_multiplicative_effects_and_vifs(response, family, column, convert):
    model = gw.GWR(f"{response} ~ x0 + x1", family=family, bandwidth=150).fit(LAYER)
    layer = model.to_geodataframe()
    assert_array_equal(layer.vif_x1, model.vif_.x1)
    effect_columns = layer.filter(regex="ratio|pct").columns.tolist()
    assert effect_columns == ([column.replace("x1", "x0"), column] if column else [])
    if column:
        assert_allclose(layer[column], convert(model.coef_.x1))
        results = model._fitted_model.results
        is_uncertain = results.find_uncertain_rows(results.find_result_column(column))
        assert_array_equal(is_uncertain, ~model.significant_.x1)
