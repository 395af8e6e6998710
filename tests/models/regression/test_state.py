"""Every regression loads from its stored state, without fitting."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import geoweighted as gw
from geoweighted.engine.neighborhoods.jobs import ResultCollector
from geoweighted.engine.solvers.least_squares import WeightedLeastSquares
from geoweighted.models.regression.backfitting import BackfittingSolver
from geoweighted.models.regression.batch_solver import BatchSolver
from geoweighted.models.regression.families import NegativeBinomial

from ...support import layers

LAYER = layers.make_layer(rows=150, variables=2).eval("x0 = 5 * x0 + 100\nexposure = 1 + yes")
LAYER.loc[LAYER.index[3], ["x1", "y"]] = np.nan
LAYER["year"] = np.arange(150) % 2
NEW = LAYER.iloc[10:30].set_geometry(LAYER.iloc[10:30].translate(50))
POISSON = {"formula": "count ~ x0 + x1", "family": "poisson", "offset": "exposure"}
NEGATIVE_BINOMIAL = POISSON | {"family": "negative_binomial"}
REGRESSIONS = {
    "gaussian": gw.GWR("y ~ x0 + x1"),
    "intercept only": gw.GWR("y ~ 1", bandwidth=80),
    "poisson": gw.GWR(**POISSON, bandwidth=80),
    "negative binomial": gw.GWR(**NEGATIVE_BINOMIAL, bandwidth=80),
    "binomial": gw.GWR("yes ~ x0 + x1", family="binomial", bandwidth=120),
    "ridge": gw.GWR("y ~ x0 + x1", bandwidth=60, max_condition=1.1),
    "mixed": gw.GWR("y ~ x0 + x1", bandwidth=80, global_terms=["Intercept"]),
    "mixed counts": gw.GWR(**NEGATIVE_BINOMIAL, bandwidth=80, global_terms=["x1"]),
    "multiscale": gw.MGWR("y ~ x0 + x1"),
    "multiscale intercept only": gw.MGWR("y ~ 1", bandwidth=80),
    "multiscale dated": gw.MGWR("y ~ x0 + x1", bandwidth=80, time="year", time_scale=1e4),
    "multiscale counts": gw.MGWR(**POISSON, bandwidth=80),
}
ATTRIBUTES = ["coef_", "std_errors_", "global_coef_", "global_std_errors_", "aicc_", "leverage_"]


def load_without_fitting(model, path, monkeypatch):
    """Save ``model``, and load it while every pass over the windows and every solver raises."""

    def fail_test(*arguments, **options):
        pytest.fail("load fitted something")

    model.save(path)
    with monkeypatch.context() as patch:
        patch.setattr(ResultCollector, "__init__", fail_test)  # each pass builds one
        patch.setattr(WeightedLeastSquares, "__init__", fail_test)
        patch.setattr(BatchSolver, "maximize_likelihood", fail_test)
        patch.setattr(BackfittingSolver, "solve_coefficients", fail_test)
        patch.setattr(NegativeBinomial, "estimate_theta", fail_test)
        loaded = gw.load(path)
        getattr(loaded, "global_coef_", None)  # it is stored too
    return loaded


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_regression_loads_without_fitting(name, tmp_path, monkeypatch):
    model = REGRESSIONS[name]
    with pytest.warns(gw.MissingDataWarning):
        model.fit(LAYER)
    loaded = load_without_fitting(model, tmp_path / "model", monkeypatch)

    for attribute in ATTRIBUTES:
        assert_array_equal(getattr(loaded, attribute), getattr(model, attribute))
    for attribute in ("theta_", "converged_"):
        assert getattr(loaded, attribute, None) == getattr(model, attribute, None)
    assert loaded._fitted_model.method.options == model._fitted_model.method.options
    assert str(loaded.summary()) == str(model.summary())
    assert_allclose(loaded.predict(NEW), model.predict(NEW), rtol=1e-10)
    expected = model.predict_interval(NEW, kind="confidence")
    assert_allclose(loaded.predict_interval(NEW, kind="confidence"), expected, rtol=1e-8)
    for null in ("spatial", "shuffle"):
        expected = model.stationarity_test(2, 0, null=null).simulated
        assert_allclose(loaded.stationarity_test(2, 0, null=null).simulated, expected, rtol=1e-6)


@pytest.mark.parametrize("robust_iterations", [0, 2])
def test_lwlr_loads_without_fitting(robust_iterations, tmp_path, monkeypatch):
    predictors = pd.DataFrame(LAYER[["x0", "x1"]])
    with pytest.warns(gw.MissingDataWarning):
        model = gw.LWLR(robust_iterations=robust_iterations).fit(predictors, LAYER.y)
    loaded = load_without_fitting(model, tmp_path / "model", monkeypatch)

    for attribute in ("coef_", "robust_weights_", "sigma2_"):
        assert_array_equal(getattr(loaded, attribute), getattr(model, attribute))
    assert str(loaded.summary()) == str(model.summary())
    query = predictors.iloc[10:30] * 1.01
    assert_allclose(loaded.predict_interval(query), model.predict_interval(query), rtol=1e-10)


def test_a_loaded_test_keeps_its_curvature_and_its_reasons(tmp_path):
    layer = layers.make_layer(rows=150, variables=2)
    layer["north"] = layer.geometry.y
    model = gw.GWR("y ~ x0 + north", bandwidth=80).fit(layer)
    expected = model.stationarity_test(9, 0)
    model.save(tmp_path / "model.parquet")
    actual = gw.load(tmp_path / "model.parquet").findings_.test
    assert actual.to_frame().equals(expected.to_frame())
    assert actual.nonlinear_p_values.equals(expected.nonlinear_p_values)
    assert list(actual.untested_reasons) == ["north"]
    assert actual.untested_reasons == expected.untested_reasons
