"""How often the default intervals of GWR and MGWR cover the true coefficients.

Run ``python -m tests.benchmarks.coverage [--layers N] [--seed N] NAME ...``. An interval is the
estimate ± 1.96 standard errors, at the searched bandwidth.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import geoweighted as gw

from ..support.coefficient_surfaces import FORMULA, SurfaceCase
from ..support.layers import build_point_layer, make_layer
from .regression_calibration import measure_holdout_coverage

NORMAL_QUANTILE = 1.96
ROW_COUNTS = {"GWR": (250, 500, 1000, 2000), "MGWR": (200, 300, 400, 700)}
WEAK_ROW_COUNT = 400
SURFACES = ("polynomial", "wave", "rough", "step")
CASES = [
    *(
        SurfaceCase(name, errors)
        for errors in ("independent", "autocorrelated")
        for name in SURFACES
    ),
    SurfaceCase("wave", "heteroskedastic"),
    SurfaceCase("wave", "counts"),
    SurfaceCase("wave", "panel"),
    SurfaceCase("weak"),
    SurfaceCase("constant"),
    SurfaceCase("constant", "autocorrelated", has_smooth_predictors=True),
    SurfaceCase("wave", "autocorrelated", has_smooth_predictors=True),
    SurfaceCase("rough", has_smooth_predictors=True),
    SurfaceCase("rough", noise_scale=0.35),
    SurfaceCase("plane", noise_scale=0.35),
    SurfaceCase("rough", layout="clustered"),
    SurfaceCase("wave", "binary"),
    SurfaceCase("ramp"),
    SurfaceCase("ramp", "autocorrelated", has_smooth_predictors=True),
    SurfaceCase("zero", "autocorrelated", has_smooth_predictors=True),
]


def measure_layer(estimator_name, case, seed, row_count):
    """Return one layer's coverage, mean variance and mean squared error, and its discoveries."""
    layer = case.simulate_layer(seed, row_count)
    model = getattr(gw, estimator_name)(FORMULA, family=case.family, n_jobs=1).fit(layer)
    outcome = {}
    for term in ("x", "z"):
        errors = (model.coef_[term] - layer[f"{term}_slope"]).dropna()
        standard_errors = model.std_errors_[term][errors.index]
        outcome[f"{term} coverage"] = (errors.abs() < NORMAL_QUANTILE * standard_errors).mean()
        outcome[f"{term} variance"] = (standard_errors**2).mean()
        outcome[f"{term} error"] = (errors**2).mean()
        average_error = model.average_effects_.std_error[term]
        outcome[f"{term} average"] = abs(errors.mean()) < NORMAL_QUANTILE * average_error
    if not layer.x_slope.all():
        graph = model.to_graph("x") if estimator_name == "MGWR" else model.to_graph()
        is_null = graph.sparse @ layer.x_slope.abs().to_numpy() == 0
        is_marked = model.significant_.x.to_numpy()
        outcome["false discoveries"] = (is_marked & is_null).sum() / max(is_marked.sum(), 1)
    return outcome


def measure_case(estimator_name, case, seeds, row_counts):
    """Average `measure_layer`. A ratio is the root mean variance over the RMSE."""
    if case.surface == "weak":
        row_counts = [WEAK_ROW_COUNT]
    outcomes = [
        measure_layer(estimator_name, case, seed, row_counts[seed % len(row_counts)])
        for seed in seeds
    ]
    rates = pd.DataFrame(outcomes).mean()
    for term in ("x", "z"):
        rates[f"{term} ratio"] = np.sqrt(rates.pop(f"{term} variance") / rates.pop(f"{term} error"))
    return rates.sort_index()


def print_coverage(estimator_name, arguments):
    row_counts = arguments.rows or ROW_COUNTS[estimator_name]
    for index in arguments.cases or range(len(CASES)):
        rates = measure_case(estimator_name, CASES[index], arguments.seeds, row_counts)
        print(estimator_name, index, CASES[index], rates.round(3).to_dict(), flush=True)


def simulate_strong_panel(seed):
    """Return 150 sites over 12 months, with a slope from 0.5 to 10.5 and noise of 0.1."""
    rng = np.random.default_rng(seed)
    points = rng.random((150, 2)).repeat(12, axis=0)
    x = rng.normal(size=len(points))
    y = (0.5 + 10 * points[:, 0]) * x + 0.1 * rng.normal(size=len(points))
    return build_point_layer(
        points, pd.DataFrame({"x": x, "y": y, "month": np.tile(range(12), 150)})
    )


def print_panel_discoveries(arguments):
    for options in ({}, {"time": "month"}):
        model = gw.GWR("y ~ x", n_jobs=1, **options)
        seeds = arguments.seeds[:: 10 if options else 1]
        marked = [model.fit(simulate_strong_panel(seed)).significant_.x.mean() for seed in seeds]
        print("Panel", options, f"{np.mean(marked):.3f} marked in {len(seeds)} layers", flush=True)


def print_holdout_coverage(arguments):
    sales = gw.datasets.load("lucas")
    for formula in (
        "price ~ living_area + built + lot_size",
        "np.log(price) ~ np.log(living_area) + built",
    ):
        coverage = measure_holdout_coverage(sales, formula, arguments.seeds[0])
        print("Lucas", formula, coverage.round(3).tolist(), flush=True)


def print_times(arguments):
    """Print the least processor time of three default fits, with each kind of standard error."""
    for estimator, row_count in ((gw.GWR, 2000), (gw.GWR, 10**4), (gw.GWR, 10**5), (gw.MGWR, 1000)):
        layer = make_layer(rows=row_count, variables=4)
        seconds = {"robust": np.inf, "spatial": np.inf}
        for cov_type in [*seconds] * 3:
            start = time.process_time()
            estimator("y ~ x0 + x1 + x2 + x3", cov_type=cov_type, n_jobs=1).fit(layer)
            seconds[cov_type] = min(seconds[cov_type], round(time.process_time() - start, 3))
        print(estimator.__name__, row_count, seconds, flush=True)


BENCHMARKS = {
    "gwr": lambda arguments: print_coverage("GWR", arguments),
    "mgwr": lambda arguments: print_coverage("MGWR", arguments),
    "panel": print_panel_discoveries,
    "lucas": print_holdout_coverage,
    "time": print_times,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS)
    parser.add_argument("--layers", type=int, default=200)
    parser.add_argument("--seed", type=int, default=272_000, help="that of the first layer")
    parser.add_argument("--cases", type=int, nargs="+", help="indices into CASES")
    parser.add_argument(
        "--rows", type=int, nargs="+", help="the sizes that the layers take in turn"
    )
    arguments = parser.parse_args()
    arguments.seeds = range(arguments.seed, arguments.seed + arguments.layers)
    warnings.simplefilter("ignore", gw.GeoweightedWarning)
    for name in arguments.names or BENCHMARKS:
        BENCHMARKS[name](arguments)


if __name__ == "__main__":
    main()
