"""A covariance estimator is one class, which serves every model through its linear operator."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import norm

import geoweighted as gw
from geoweighted.models.regression.covariance import COVARIANCE_ESTIMATORS, CovarianceEstimate
from geoweighted.models.regression.linear_operator import ClusteredErrors

from ...support import oracle
from .test_mixed import FORMULA, LAYER, Y, build_design_matrix, compute_mixed_operators

DESIGN = build_design_matrix(LAYER)


class WhiteCovariance:
    """HC0: the sandwich of the raw residuals, with normal quantiles."""

    needs_accurate_unit_variances = False

    def estimate_covariance(self, operator, fit):
        errors = ClusteredErrors(fit.residuals, fit.weights, np.arange(len(fit.residuals)))
        variances = operator.compute_sandwich_variances(errors)
        return CovarianceEstimate(variances, np.inf, np.inf, fit.statistics.sigma2)

    def describe_for_summary(self, spatial_index):
        return "HC0"

    def describe_for_report(self, spatial_index):
        return "those of White (1980)"


def build_gwr_case():
    operators = oracle.compute_operators(DESIGN, oracle.compute_weights(LAYER, 150))
    return gw.GWR(FORMULA, bandwidth=150), DESIGN, operators


def build_mixed_case():
    operators = compute_mixed_operators(np.array([False, False, False, True]), 150)
    return gw.GWR(FORMULA, bandwidth=150, global_terms=["x2"]), DESIGN, operators


def build_mgwr_case():
    bandwidths = {"Intercept": 100, "x0": 150, "x1": 200, "x2": 300}
    centered = DESIGN.copy()
    centered[:, 1:] -= DESIGN[:, 1:].mean(axis=0)
    weights = [oracle.compute_weights(LAYER, bandwidth) for bandwidth in bandwidths.values()]
    operators = oracle.compute_multiscale_operators(centered, weights).transpose(1, 0, 2)
    return gw.MGWR(FORMULA, bandwidth=bandwidths), centered, operators


@pytest.mark.parametrize("build_case", [build_gwr_case, build_mixed_case, build_mgwr_case])
def test_a_new_estimator_equals_its_dense_sandwich(build_case, monkeypatch):
    monkeypatch.setitem(COVARIANCE_ESTIMATORS, "robust", WhiteCovariance())
    model, design, operators = build_case()
    model.set_params(cov_type="robust").fit(LAYER)
    hat = np.einsum("ij,ijn->in", design, operators)
    residuals = Y - hat @ Y

    assert_allclose(model.std_errors_, np.linalg.norm(operators * residuals, axis=2), rtol=1e-3)
    assert_allclose(model.p_values_, 2 * norm.sf(model.t_values_.abs()))
    interval = model.predict_interval(LAYER, kind="confidence")
    expected = norm.ppf(0.975) * np.linalg.norm(hat * residuals, axis=1)
    assert_allclose(interval.upper - interval.predicted, expected, rtol=1e-3)
    assert_allclose(model.global_std_errors_, sm.OLS(Y, design).fit(cov_type="HC0").bse)
    assert "HC0" in model.summary()
    if build_case is build_gwr_case:
        assert "Standard errors were those of White (1980)" in model.to_html()
