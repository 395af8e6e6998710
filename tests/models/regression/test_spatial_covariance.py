"""``cov_type="spatial"``: the errors of random fields, and the coverage of true coefficients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import j0
from sklearn.base import clone

import geoweighted as gw

from ...support import layers
from ...support.coefficient_surfaces import FORMULA, SurfaceCase
from .test_linear_operator import build_gwr_case, build_mgwr_case, build_mixed_case
from .test_mixed import LAYER

WAVE = SurfaceCase("wave", noise_scale=0.5).simulate_layer(0, 500)


def compute_coverage(models_and_layers):
    """Return the fraction of true slopes within 1.96 standard errors, and se over the RMSE."""
    errors = np.concatenate([model.coef_.x - layer.x_slope for model, layer in models_and_layers])
    standard_errors = np.concatenate([model.std_errors_.x for model, _ in models_and_layers])
    ratio = np.linalg.norm(standard_errors) / np.linalg.norm(errors)
    return np.mean(np.abs(errors) < 1.96 * standard_errors), ratio


@pytest.mark.parametrize("build_case", [build_gwr_case, build_mixed_case, build_mgwr_case])
def test_field_errors_equal_the_dense_propagation_of_their_spectra(build_case):
    model, design, operators = build_case()
    fit = model.fit(LAYER)._fitted_model
    error_model = fit.method.error_model
    spectra = error_model.spectra
    points = LAYER.get_coordinates().to_numpy()
    correlations = j0(cdist(points, points)[..., None] * spectra.frequencies)
    expected = np.zeros(operators.shape[:2])
    terms = np.flatnonzero(~error_model.is_held)
    for term, variances in zip(terms, spectra.variances, strict=True):
        # A slope's field has its standardised column, so it also moves an uncentred intercept.
        mean, scale = (design[:, term].mean(), design[:, term].std()) if term else (0, 1)
        errors = operators * (design[:, term] - mean) / scale
        errors[:, term] -= np.eye(len(LAYER)) / scale
        errors[:, 0] += np.eye(len(LAYER)) * mean / scale
        expected += (errors @ (correlations @ variances) * errors).sum(axis=2)

    fields = error_model.field_errors.interpolate_variances(fit.windows.query_points, None)
    ratios = np.sqrt(fit.sample.places.to_table_order(fields.coefficients).T / expected)
    assert_allclose(np.median(ratios, axis=0), 1, atol=0.1)
    assert np.quantile(np.abs(np.log(ratios)), 0.9) < 0.25


@pytest.mark.parametrize(
    ("model", "case"),
    [
        (gw.GWR(FORMULA, bandwidth=120), SurfaceCase("wave", noise_scale=0.5)),
        (gw.GWR(FORMULA, bandwidth=200, family="poisson"), SurfaceCase("wave", "counts")),
        (gw.GWR(FORMULA, bandwidth=200, global_terms=["z"]), SurfaceCase("wave", "panel")),
        (gw.GWR(FORMULA, bandwidth=200), SurfaceCase("constant", "autocorrelated", True)),
        (gw.MGWR(FORMULA, bandwidth=120), SurfaceCase("rough", noise_scale=0.5)),
    ],
)
def test_intervals_cover_the_true_slope_where_robust_ones_do_not(model, case):
    layer_count = 4 if isinstance(model, gw.MGWR) else 12
    samples = [case.simulate_layer(seed, 500) for seed in range(layer_count)]
    coverage, ratio = compute_coverage([(clone(model).fit(layer), layer) for layer in samples])
    robust = clone(model).set_params(cov_type="robust")
    robust_coverage, _ = compute_coverage([(clone(robust).fit(layer), layer) for layer in samples])
    assert robust_coverage < 0.8
    assert coverage > 0.88
    assert 0.85 < ratio < 1.6


@pytest.mark.parametrize("estimator", [gw.GWR, gw.MGWR])
def test_only_a_slope_that_is_held_global_loses_its_field(estimator):
    layer = SurfaceCase("weak").simulate_layer(0, 400)
    searched = estimator(FORMULA, bandwidth=[np.inf]).fit(layer)
    held = estimator(FORMULA, bandwidth="global").fit(layer)
    assert_allclose(searched.coef_, held.coef_)
    assert_allclose(held.std_errors_.x, held.global_std_errors_.x, rtol=0.1)
    assert (searched.std_errors_.x > 1.5 * held.std_errors_.x).all()


def test_new_locations_get_the_fitted_errors_and_larger_ones_far_from_the_rows():
    model = gw.GWR(FORMULA, bandwidth=120).fit(WAVE)
    assert_allclose(model.to_geodataframe(at=WAVE[:9]).se_x, model.std_errors_.x[:9])
    width = np.ptp(WAVE.geometry.x)
    distant = model.to_geodataframe(at=WAVE.translate(3 * width)[:50])
    robust = clone(model).set_params(cov_type="robust").fit(WAVE)
    distant_robust = robust.to_geodataframe(at=WAVE.translate(3 * width)[:50])
    assert np.sqrt(distant.se_x**2 - distant_robust.se_x**2).min() > 0.7 * WAVE.x_slope.std()


def test_a_prediction_interval_counts_each_field_once():
    layer = SurfaceCase("rough", "autocorrelated", noise_scale=0.5).simulate_layer(0, 1600)
    half_widths = {}
    for cov_type in ("spatial", "robust"):
        model = gw.GWR(FORMULA, bandwidth=100, cov_type=cov_type).fit(layer[:800])
        for kind in ("prediction", "confidence"):
            table = model.predict_interval(layer[800:], kind=kind)
            half_widths[cov_type, kind] = np.linalg.norm(table.upper - table.predicted)
    assert half_widths["spatial", "confidence"] > 1.5 * half_widths["robust", "confidence"]
    model.set_params(cov_type="spatial").fit(layer[:800])
    errors = model.predict(layer[800:]) - layer.y[800:]
    expected = 1.96 * np.linalg.norm(errors)
    assert half_widths["spatial", "prediction"] == pytest.approx(expected, rel=0.08)
    assert half_widths["spatial", "prediction"] < half_widths["robust", "prediction"]


def test_longitude_and_latitude_give_the_errors_of_a_projection():
    layer = layers.make_layer(rows=400)
    model = gw.GWR("y ~ x0 + x1", bandwidth=100)
    expected = model.fit(layer).std_errors_
    ratios = model.fit(layer.to_crs(4326)).std_errors_ / expected
    assert_allclose(ratios.median(), 1, atol=0.1)
