"""The slowest of several seeds under default options, with sharp and with flat search criteria."""

from functools import partial

import numpy as np

import geoweighted as gw

from ..support.layers import make_formula, make_layer, make_variable_names
from . import peers
from .targets import make_gwpca
from .timing import compare_with_peer, measure_baseline_seconds, measure_seconds, print_table_row

SEEDS = range(200, 205)


def simulate_layer(row_count, variable_count, seed, is_flat):
    """Return the arguments of a geographic fit. Shuffled geometry makes the criterion flat."""
    layer = make_layer(rows=row_count, variables=variable_count, seed=seed)
    if is_flat:
        layer.geometry = np.random.default_rng(seed).permutation(layer.geometry.array)
    return (layer,)


def simulate_curve(row_count, predictor_count, seed, is_flat):
    """Return the arguments of an LWLR fit. A linear signal makes the criterion flat."""
    rng = np.random.default_rng(seed)
    if predictor_count > 1:
        x = rng.normal(size=(row_count, predictor_count))
        interaction = x[:, 1:].prod(axis=1) / 2
    else:
        x = rng.uniform(0, 10, (row_count, 1))
        interaction = 0
    signal = x[:, 0] if is_flat else np.sin(x[:, 0]) + interaction
    return x, signal + 0.3 * rng.normal(size=row_count)


def report_slowest_seed(baseline, job, max_ratio, model, simulate, shape, seeds=SEEDS):
    """Print the longest fit, in units of ``baseline``, to data of ``shape`` (rows, variables)."""
    row_count, variable_count = shape
    model.fit(*simulate(3100, variable_count, 0, False))  # compiles the engine

    def measure_fit(seed, is_flat):
        arguments = simulate(row_count, variable_count, seed, is_flat)
        return measure_seconds(partial(model.fit, *arguments), budget_seconds=1.0, max_runs=2)

    def format_slowest_fit(is_flat):
        seconds = max(measure_fit(seed, is_flat) for seed in seeds)
        return f"{seconds / baseline:.1f} Y ({seconds:.2f} s)"

    measured = format_slowest_fit(is_flat=False)
    if model.bandwidth is None:
        measured += f", flat {format_slowest_fit(is_flat=True)}"
    print_table_row(job, f"≤ {max_ratio} Y", measured)


def benchmark_searches():
    report = partial(report_slowest_seed, measure_baseline_seconds(make_layer(rows=100_000)))
    report("GWPCA search and fit, 100,000 rows", 4, make_gwpca(), simulate_layer, (100_000, 8))
    model = gw.GWR(make_formula(4))
    report("GWR search and fit, 100,000 rows", 2.5, model, simulate_layer, (100_000, 4))
    model = gw.GWR(make_formula(4), kernel="gaussian")
    report("The same, Gaussian kernel", 10, model, simulate_layer, (100_000, 4))
    model = gw.LWLR()
    report("LWLR search and fit, 20,000 rows, 3 predictors", 6, model, simulate_curve, (20_000, 3))
    report("LWLR search and fit, 100,000 rows, 1 predictor", 1, model, simulate_curve, (100_000, 1))
    model = gw.GWR(make_formula(3, "count"), family="poisson")
    report("Poisson GWR search and fit, 20,000 rows", 8, model, simulate_layer, (20_000, 3))


def benchmark_fits():
    report = partial(report_slowest_seed, measure_baseline_seconds(make_layer(rows=100_000)))
    model = gw.MGWR(make_formula(4))
    report("MGWR with exact inference, 2,000 rows", 3, model, simulate_layer, (2000, 4))
    model = gw.GWPCA(make_variable_names(30), n_components=3, bandwidth=400)
    report("GWPCA fit, 100,000 rows, 30 variables", 2.5, model, simulate_layer, (100_000, 30))
    model = make_gwpca(bandwidth=200, kernel="gaussian")
    report("GWPCA fit, 100,000 rows, Gaussian kernel", 1.5, model, simulate_layer, (100_000, 8))
    model = make_gwpca(bandwidth=200, robust=True)
    report("Robust GWPCA fit, 100,000 rows", 2.5, model, simulate_layer, (100_000, 8))


def benchmark_million_row_search():
    baseline = measure_baseline_seconds(make_layer(rows=10**6))
    job = "GWPCA search and fit, 1,000,000 rows"
    report_slowest_seed(baseline, job, 4, make_gwpca(), simulate_layer, (10**6, 8), SEEDS[:2])


def compare_on_slowest_layer(job, min_speedup, model, shape, peer_name, fit_peer):
    """Compare with a peer on the simulated layer on which ``model`` is slowest."""
    layers = [
        simulate_layer(*shape, seed, is_flat)[0] for seed in SEEDS for is_flat in (False, True)
    ]
    layer = max(layers, key=lambda layer: measure_seconds(partial(model.fit, layer), max_runs=3))
    compare_with_peer(
        job, min_speedup, lambda: model.fit(layer), peer_name, lambda: fit_peer(layer)
    )


def benchmark_peer_searches():
    job = "GWR search and fit, 10,000 rows"
    model = gw.GWR(make_formula(4))
    compare_on_slowest_layer(job, 200, model, (10_000, 4), "mgwr", peers.fit_mgwr_gwr)
    job = "GWPCA search and fit, 2,000 rows"
    compare_on_slowest_layer(job, 100, make_gwpca(), (2000, 8), "pygwrx", peers.fit_pygwrx_gwpca)


GROUPS = {
    "searches": benchmark_searches,
    "fits": benchmark_fits,
    "million_searches": benchmark_million_row_search,
    "peer_searches": benchmark_peer_searches,
}
