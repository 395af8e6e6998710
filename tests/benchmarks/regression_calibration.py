"""The regression cases of the calibration. Their predictor ``idle`` has no effect."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone

import geoweighted as gw

from ..support.regression_fields import RegressionCase as Case
from ..support.regression_fields import simulate_panel

CASES = [
    Case("Well-behaved", slope_amplitude=0.6),
    Case("Overdispersed counts", family="poisson"),
    Case("Overdispersed counts, varying slope", family="poisson", slope_amplitude=0.6),
    Case("Spread follows the predictor", is_heteroskedastic=True, slope_amplitude=0.6),
    Case("A dummy on 4% of rows", null_predictor="rare", slope_amplitude=0.6),
    Case(
        "The same, with unequal spread",
        null_predictor="rare",
        is_heteroskedastic=True,
        slope_amplitude=0.6,
    ),
    Case("Panel with site effects", layout="sites", null_predictor="by site", slope_amplitude=0.6),
    Case(
        "Autocorrelated errors, smooth predictor",
        autocorrelated_fraction=0.6,
        null_predictor="smooth",
    ),
    Case("Only the intercept varies", intercept_trend=4),
]
FORMULA = "y ~ x + idle"
COUNTS = Case("Overdispersed counts", family="poisson", slope_amplitude=0.6)
UNEVEN_EXPOSURE = Case(
    "Overdispersed counts of uneven populations", family="poisson", exposure_log_std=1.2
)
OTHER_MODELS = [
    (gw.GWR(FORMULA, family="poisson", offset="people"), UNEVEN_EXPOSURE),
    (gw.MGWR(FORMULA, family="poisson", offset="people"), UNEVEN_EXPOSURE),
    (gw.GWR(FORMULA, family="negative_binomial"), COUNTS),
    (gw.GWR(FORMULA, global_terms=["idle"]), CASES[5]),
    (gw.GWR(FORMULA, global_terms=["x"]), Case("Panel", layout="sites", null_predictor="by site")),
    (gw.GWR(FORMULA, max_condition=5), Case("Collinear", null_predictor="collinear")),
    (gw.GWR(FORMULA, time="t"), Case("Shocks by date", time_shock_scale=1)),
    (
        gw.GWR(FORMULA, time="t"),
        Case(
            "Panel, shocks by date",
            layout="sites",
            null_predictor="by site",
            time_shock_scale=1,
            slope_amplitude=0.6,
        ),
    ),
    (gw.MGWR(FORMULA, family="poisson"), COUNTS),
    (gw.MGWR(FORMULA, family="negative_binomial"), COUNTS),
]
# `coverage` measures the default standard errors, which add to these.
ROBUST_OPTIONS = {"cov_type": "robust", "correction": "effective_tests", "n_jobs": 1}
CLASSIC_OPTIONS = {"cov_type": "classic", "dispersion": 1, "criterion": "aicc"}  # those of mgwr
ALPHA = 0.05


def measure_null_predictor(model):
    """Return the coverage of the true slope 0 of ``idle``, and the fraction marked significant."""
    return {
        "coverage": (model.p_values_.idle.dropna() > ALPHA).mean(),
        "significant": model.significant_.idle.mean(),
    }


def measure_layer(estimator, case, seed):
    """Measure the inference for ``idle`` on one layer, with the robust and the classic options."""
    options = {"family": case.family} if estimator is gw.GWR else {}
    layer = case.simulate_layer(seed)
    robust_model = estimator(FORMULA, **ROBUST_OPTIONS, **options)
    classic_model = clone(robust_model).set_params(**CLASSIC_OPTIONS)
    outcome = {}
    for label, model in (("robust", robust_model), ("classic", classic_model)):
        for name, value in measure_null_predictor(model.fit(layer)).items():
            outcome[f"{label} {name}"] = value
        outcome[f"{label} width"] = model.std_errors_.idle.median()
    return outcome


def measure_other_model(model, case, seed):
    """Measure the inference for ``idle`` on one layer, for an entry of `OTHER_MODELS`."""
    model = clone(model).set_params(**ROBUST_OPTIONS).fit(case.simulate_layer(seed))
    return measure_null_predictor(model)


def compute_rates(estimator, case, seeds, map_function=map):
    """Average `measure_layer`. ``width`` is the robust intervals' over the classic ones'."""
    measure = partial(measure_layer, estimator, case)
    rates = pd.DataFrame(map_function(measure, seeds)).mean()
    rates["width"] = rates.pop("robust width") / rates.pop("classic width")
    return rates


def print_rates(estimator, seeds, map_function):
    for case in CASES:
        if estimator is gw.GWR or case.family == "gaussian":
            rates = compute_rates(estimator, case, seeds, map_function)
            print(estimator.__name__, case.name, rates.round(3).to_dict(), flush=True)


def measure_new_site_errors(estimator, slope_amplitude, seed):
    """Return the mean squared error at new sites for the searched bandwidth, then given ones."""
    training_layer, test_layer = simulate_panel(seed, slope_amplitude)
    errors = []
    for bandwidth in (None, 90, 130, 200, 300, 480, np.inf):
        model = estimator("y ~ x", bandwidth=bandwidth, n_jobs=1).fit(training_layer)
        errors.append(np.mean((model.predict(test_layer) - test_layer.y) ** 2))
    return errors


def measure_holdout_coverage(layer, formula, seed):
    """Return the coverage of 95% prediction intervals on a 20% holdout, by predicted quintile."""
    is_holdout = np.random.default_rng(seed).random(len(layer)) < 0.2
    holdout = layer[is_holdout]
    model = gw.GWR(formula).fit(layer[~is_holdout])
    table = model.predict_interval(holdout)
    table["actual"] = table.predicted + model.to_geodataframe(holdout).residual
    table = table.dropna()
    is_covered = table.actual.between(table.lower, table.upper)
    return is_covered.groupby(pd.qcut(table.predicted, 5, labels=False)).mean()
