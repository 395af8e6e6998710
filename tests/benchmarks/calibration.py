"""Error rates of the regressions' sandwich and search: python -m tests.benchmarks.calibration

Each layer gets the default, searched bandwidth. No method was tuned on these seeds.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import geoweighted as gw

from . import regression_calibration as regression
from .searches import print_shortfalls

FIRST_SEED = 70_000
LAYER_COUNT = 200
REGRESSION_SEEDS = range(80_000, 80_000 + LAYER_COUNT)
SEARCH_SEEDS = range(91_000, 91_000 + LAYER_COUNT)
LUCAS_FORMULA = "price ~ living_area + built + lot_size"


def print_other_model_rates(map_function):
    for model, case in regression.OTHER_MODELS:
        measure = partial(regression.measure_other_model, model, case)
        rates = pd.DataFrame(map_function(measure, REGRESSION_SEEDS)).mean()
        print(" ".join(repr(model).split()), case.name, rates.round(3).to_dict(), flush=True)


def print_randomized_inference_errors(_map_function):
    """Compare MGWR's randomised and exact standard errors, in a district with collinear terms."""
    sales = gw.datasets.load("lucas")
    layer = sales.loc[sales.distance(sales.geometry.iloc[12_000]).nsmallest(4000).index]
    model = gw.MGWR(f"{LUCAS_FORMULA} + baths", inference="exact", cov_type="robust").fit(layer)
    expected = model.std_errors_
    is_global = np.isinf(model.bandwidth_)
    model.set_params(inference="randomized", bandwidth=model.bandwidth_)
    for seed in range(3):
        actual = model.set_params(random_state=seed).fit(layer).std_errors_
        relative_errors = (actual / expected - 1).abs()
        print(relative_errors.agg(["mean", "max"]).T.assign(is_global=is_global).round(4))


def print_prediction_errors(map_function):
    for estimator, slope_amplitude in product((gw.GWR, gw.MGWR), (0, 1)):
        measure = partial(regression.measure_new_site_errors, estimator, slope_amplitude)
        errors = list(map_function(measure, REGRESSION_SEEDS))
        searched_error, *given_errors = np.sqrt(np.mean(errors, axis=0))
        ratio = searched_error / min(given_errors)
        print(f"{estimator.__name__} at new sites, {slope_amplitude=}: {ratio:.3f} of the best")
    sales = gw.datasets.load("lucas")
    coverage = regression.measure_holdout_coverage(sales, LUCAS_FORMULA, FIRST_SEED)
    print("Coverage on held-out Lucas sales, by quintile:", coverage.round(3).tolist())


# By command-line name. Each takes a function like `map`, to run its layers in parallel.
GROUPS = {
    "gwr": partial(regression.print_rates, gw.GWR, REGRESSION_SEEDS),
    "mgwr": partial(regression.print_rates, gw.MGWR, REGRESSION_SEEDS),
    "other_models": print_other_model_rates,
    "searches": partial(print_shortfalls, SEARCH_SEEDS),
    "sketches": print_randomized_inference_errors,
    "predictions": print_prediction_errors,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with ProcessPoolExecutor(2) as pool:
        for name in sys.argv[1:] or GROUPS:
            GROUPS[name](pool.map)
