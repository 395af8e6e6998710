"""A coefficient is within 0.1% of its value in 120-digit arithmetic, or it is missing."""

from decimal import Decimal, localcontext

import geopandas as gpd
import numpy as np
import pytest

import geoweighted as gw

from ...support import oracle

PREDICTORS = ["crime", "industry", "rooms", "tax", "pupil_teacher", "river"]
FORMULA = "home_value ~ " + " + ".join(PREDICTORS)
# Windows with noise for a pivot, a dropped column's large slope, or information past the cutoff.
ILL_CONDITIONED_ROWS = [11, 45, 76, 90, 100, 112, 116, 124, 148, 177, 178, 226, 391, 417, 440]
to_decimal = np.frompyfunc(Decimal, 1, 1)


def solve_exactly(design, response, weights):
    """Return the coefficients and their standard errors for unit noise, without truncation."""
    with localcontext(prec=120):
        design = to_decimal(design)
        weighted = design.T * to_decimal(weights)
        term_count = len(weighted)
        system = np.hstack([weighted @ design, to_decimal(np.eye(term_count))])
        for index in range(term_count):
            pivot_row = system[index] / system[index, index]
            system -= np.outer(system[:, index], pivot_row)
            system[index] = pivot_row
        operator = system[:, term_count:] @ weighted
        variances = (operator**2).sum(axis=1).astype(float)
        return (operator @ to_decimal(response)).astype(float), np.sqrt(variances)


def assert_accurate_or_missing(actual, expected, scales):
    errors = np.abs(actual - expected) / np.maximum(np.abs(expected), scales)
    assert errors[~np.isnan(actual)].max() < 1e-3


@pytest.mark.parametrize(("kernel", "bandwidth"), [("gaussian", 600), ("exponential", 200)])
@pytest.mark.filterwarnings("ignore:Results are missing:geoweighted.GeoweightedWarning")
def test_coefficients_of_town_level_predictors_are_accurate_or_missing(boston, kernel, bandwidth):
    layer = boston.set_geometry(boston.centroid)
    options = {"bandwidth": bandwidth, "kernel": kernel, "fixed": True}
    with pytest.warns(gw.UnidentifiedWarning):
        model = gw.GWR(FORMULA, cov_type="classic", **options).fit(layer)
    design = np.column_stack([np.ones(len(layer)), layer[PREDICTORS].astype(float)])
    response = layer.home_value.to_numpy(float)
    weights = oracle.compute_weights(layer, at=layer.iloc[ILL_CONDITIONED_ROWS], **options)
    solutions = [solve_exactly(design, response, row) for row in weights]
    coefficients, errors = np.swapaxes(solutions, 0, 1)

    actual = model.coef_.to_numpy()[ILL_CONDITIONED_ROWS]
    scales = response.std() / np.append(1, np.ptp(design[:, 1:], axis=0))
    assert_accurate_or_missing(actual, coefficients, scales)
    assert model.coef_[["crime", "rooms"]].iloc[ILL_CONDITIONED_ROWS].notna().all(axis=None)
    actual_errors = model.std_errors_.to_numpy()[ILL_CONDITIONED_ROWS] / np.sqrt(model.sigma2_)
    assert_accurate_or_missing(actual_errors, errors, 0)
    fitted = (coefficients * design[ILL_CONDITIONED_ROWS]).sum(axis=1)
    np.testing.assert_allclose(model.fitted_.iloc[ILL_CONDITIONED_ROWS], fitted, rtol=1e-6)


def test_a_pessimistic_truncation_bound_does_not_remove_coefficients():
    """Far rows of a polynomial trend are huge beside a window's, but their weights fall faster."""
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    table = {"x": x, "y": rng.normal(size=3000)}
    layer = gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(x, np.zeros(3000)))
    model = gw.GWR("y ~ x + I(x**2)", bandwidth=50, kernel="gaussian").fit(layer)
    assert model.coef_.notna().all(axis=None)
