"""Each model's speed targets, relative to the baseline Y or to another package in the same run."""

import numpy as np

import geoweighted as gw
from geoweighted.engine.runtime import execution

from ..support.layers import (
    compute_true_coefficients,
    make_formula,
    make_layer,
    make_variable_names,
)
from . import peers
from .timing import (
    compare_with_baseline,
    compare_with_peer,
    measure_in_subprocess,
    measure_seconds,
    print_table_row,
)

LUCAS_VARIABLES = [
    "price", "built", "living_area", "beds", "baths", "rooms", "garage_area", "lot_size"
]  # fmt: skip
FIXED_GWPCA_CODE = "gw.GWPCA(make_variable_names(8), n_components=3, bandwidth=200)"
FIXED_GWR_CODE = "gw.GWR(make_formula(4), bandwidth=200)"


def make_gwpca(**options):
    return gw.GWPCA(make_variable_names(8), n_components=3, **options)


def simulate_sine_curve(row_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, row_count)
    return x, np.sin(x) + 0.3 * rng.normal(size=row_count)


def benchmark_gwpca():
    for kind, max_ratio in (("uniform", 1.0), ("clustered", 1.5)):
        for row_count in (100_000, 1_000_000):
            job = f"GWPCA fit, {row_count:,} {kind} points"
            model = make_gwpca(bandwidth=200)
            compare_with_baseline(job, max_ratio, model, make_layer(kind, row_count, 8))

    model = gw.GWPCA(LUCAS_VARIABLES, n_components=3)
    compare_with_baseline("GWPCA search and fit, Lucas", 15, model, gw.datasets.load("lucas"))

    _, gigabytes = measure_in_subprocess("make_layer(rows=10**6, variables=8)", FIXED_GWPCA_CODE)
    print_table_row("GWPCA peak memory, 1,000,000 points", "< 2 GB", f"{gigabytes:.2f} GB")

    layer = make_layer(rows=100_000, variables=8)
    radius = 1e5 * np.sqrt(200 / 100_000 / np.pi)  # of a circle with 200 of the points
    peers.fit_xeofs_gwpca(layer.iloc[:500], 30_000)  # compiles the peer
    model = make_gwpca(bandwidth=radius, fixed=True)
    job = "GWPCA fit, 100,000 points, fixed bandwidth"
    compare_with_peer(
        job, 20, lambda: model.fit(layer), "xeofs", lambda: peers.fit_xeofs_gwpca(layer, radius)
    )

    layer = make_layer(rows=2000, variables=8)
    job = "GWPCA search and fit, 2,000 points"
    compare_with_peer(
        job, 30, lambda: make_gwpca().fit(layer), "pygwrx", lambda: peers.fit_pygwrx_gwpca(layer)
    )


def benchmark_gwpca_diagnostics():
    """Time the robust fit, the stationarity test, the intervals, and fits of many variables."""
    layer = make_layer(rows=322, variables=8)
    model = make_gwpca(bandwidth=131, robust=True)
    job = "Robust GWPCA, 322 points, 131 neighbours"
    compare_with_peer(
        job, 100, lambda: model.fit(layer), "MinCovDet", lambda: peers.fit_mincovdet(layer, 8, 131)
    )

    layer = gw.datasets.load("lucas")
    model = gw.GWPCA(LUCAS_VARIABLES, n_components=3, robust=True)
    seconds = measure_seconds(lambda: model.fit(layer))
    print_table_row("Robust GWPCA search and fit, Lucas", "runs", f"{seconds:.1f} s")

    for row_count in (500, 10_000, 100_000):
        layer = make_layer(rows=row_count, variables=8)
        model = make_gwpca(bandwidth=200)
        fit_seconds = measure_seconds(lambda: model.fit(layer))
        for job, max_ratio, method in (
            ("99 null layers", 60, model.stationarity_test),
            ("200 draws for intervals", 100, model.intervals),
        ):
            seconds = measure_seconds(method)
            measured = f"{seconds / fit_seconds:.0f} fits ({seconds:.2f} s)"
            print_table_row(f"{job}, {row_count:,} points", f"≤ {max_ratio} fits", measured)

    for variable_count in (30, 100):
        layer = make_layer(rows=10_000, variables=variable_count)
        model = gw.GWPCA(make_variable_names(variable_count), bandwidth=600)
        seconds = measure_seconds(lambda: model.fit(layer))
        job = f"GWPCA fit, 10,000 points, {variable_count} variables, 600 neighbours"
        print_table_row(job, "runs", f"{seconds:.2f} s")


def benchmark_regression():
    """Time GWR, GWSummary and LWLR."""
    for row_count in (100_000, 1_000_000):
        job = f"GWR fit, {row_count:,} points"
        model = gw.GWR(make_formula(4), bandwidth=200)
        compare_with_baseline(job, 0.6, model, make_layer(rows=row_count))

    _, gigabytes = measure_in_subprocess("make_layer(rows=10**6)", FIXED_GWR_CODE)
    print_table_row("GWR peak memory, 1,000,000 points", "< 2 GB", f"{gigabytes:.2f} GB")

    layer = make_layer(rows=10_000)
    for kernel, min_speedup in (("bisquare", 100), ("gaussian", 20)):
        model = gw.GWR(make_formula(4), kernel=kernel)
        compare_with_peer(
            f"GWR search and fit, 10,000 points, {kernel}",
            min_speedup,
            lambda: model.fit(layer),
            "mgwr",
            lambda: peers.fit_mgwr_gwr(layer, kernel=kernel),
        )

    layer = make_layer(rows=10_000, variables=8)
    model = gw.GWSummary(make_variable_names(8), bandwidth=200)
    job = "GWSummary, 10,000 points"
    compare_with_peer(
        job, 50, lambda: model.fit(layer), "pygwmodel", lambda: peers.fit_pygwmodel_summary(layer)
    )

    x, y = simulate_sine_curve(100_000)
    model = gw.LWLR(bandwidth=10_000, fixed=False, kernel="tricube", robust_iterations=3)
    job = "LWLR as lowess, 100,000 points"
    compare_with_peer(
        job,
        5,
        lambda: model.fit(x[:, None], y),
        "fastlowess",
        lambda: peers.fit_fastlowess(x, y, 0.1),
    )


def benchmark_small_layers():
    """Time each model on 500 rows, where fixed overhead dominates."""
    wide_layer = make_layer(rows=500, variables=8)
    layer = make_layer(rows=500)
    x, y = simulate_sine_curve(500)
    summary = gw.GWSummary(make_variable_names(8))
    gwr = gw.GWR(make_formula(4))
    mgwr = gw.MGWR(make_formula(4))
    fractions = np.geomspace(0.02, 1, 20)
    lowess = gw.LWLR(kernel="tricube", fixed=False, bandwidth=list((500 * fractions).round()))
    cv_options = {"cv": {"fractions": list(fractions), "method": "loocv"}, "iterations": 0}
    for job, function, peer_name, peer in (
        (
            "GWPCA",
            lambda: make_gwpca().fit(wide_layer),
            "pygwrx",
            lambda: peers.fit_pygwrx_gwpca(wide_layer),
        ),
        (
            "GWSummary",
            lambda: summary.fit(wide_layer),
            "pygwrx",
            lambda: peers.fit_pygwrx_summary(wide_layer),
        ),
        ("GWR", lambda: gwr.fit(layer), "pygwmodel", lambda: peers.fit_pygwmodel_gwr(layer)),
        ("GWR", lambda: gwr.fit(layer), "pygwrx", lambda: peers.fit_pygwrx_gwr(layer)),
        ("GWR", lambda: gwr.fit(layer), "mgwr", lambda: peers.fit_mgwr_gwr(layer, n_jobs=1)),
        ("MGWR", lambda: mgwr.fit(layer), "pygwrx", lambda: peers.fit_pygwrx_mgwr(layer)),
        (
            "LWLR",
            lambda: gw.LWLR().fit(x[:, None], y),
            "statsmodels",
            lambda: peers.fit_statsmodels_kernel_regression(x, y),
        ),
        (
            "LWLR, 20 candidates,",
            lambda: lowess.fit(x[:, None], y),
            "fastlowess",
            lambda: peers.fit_fastlowess(x, y, 0.5, **cv_options),
        ),
    ):
        compare_with_peer(f"{job} search and fit, 500 points", "> 1", function, peer_name, peer)


def fit_without_inference(model, layer):
    """Select an MGWR's bandwidths and coefficients, which is the work of mgwr's search."""
    with execution.parallel_context():
        method = model.prepare(layer)._method
        method.select_parameters(model._build_weighting(method.sample), None, None)


def compute_slope_errors(layer, model, peer_slopes):
    """Return the RMS errors of the model's and the peer's slopes, against the true ones."""
    unit_points = (layer.get_coordinates().to_numpy() - 5e5) / 1e5
    expected = compute_true_coefficients(unit_points, 4)[1:].T
    slopes = model.coef_.to_numpy()[:, 1:]
    return [np.sqrt(np.mean((actual - expected) ** 2)) for actual in (slopes, peer_slopes)]


def benchmark_mgwr():
    layer = make_layer(rows=2000)
    peer = peers.fit_mgwr_multiscale(layer)
    model = gw.MGWR(make_formula(4), inference="exact")
    job = "MGWR bandwidths and coefficients, 2,000 points"
    compare_with_peer(
        job, 100, lambda: fit_without_inference(model, layer), "mgwr's search", peer.search_seconds
    )
    job = "MGWR with exact inference, 2,000 points"
    compare_with_peer(job, 20, lambda: model.fit(layer), "mgwr", peer.total_seconds)

    large_layer_errors = compute_slope_errors(layer, model, peer.slopes)
    small_layer_errors = []
    for seed in range(100, 106):
        layer = make_layer(rows=400, seed=seed)
        peer = peers.fit_mgwr_multiscale(layer, n_jobs=1)
        small_layer_errors.append(compute_slope_errors(layer, model.fit(layer), peer.slopes))
    for label, (error, peer_error) in (
        ("2,000", large_layer_errors),
        ("6 layers of 400", np.mean(small_layer_errors, 0)),
    ):
        job = f"MGWR error in the true slopes (RMS), {label} points"
        print_table_row(job, "≤ mgwr's", f"{error:.4f} against {peer_error:.4f}")

    seconds, gigabytes = measure_in_subprocess(
        "gw.datasets.load('lucas')", "gw.MGWR('price ~ living_area + built + lot_size + baths')"
    )
    measured = f"{seconds:.0f} s, {gigabytes:.2f} GB"
    print_table_row("MGWR with inference, Lucas", "about 60 s, < 2 GB", measured)


def benchmark_glms():
    layer = make_layer(rows=5000)
    for family, response in (("poisson", "count"), ("binomial", "yes")):
        job = f"GWR search and fit, 5,000 points, {family}"
        model = gw.GWR(make_formula(4, response), family=family)
        compare_with_peer(
            job, 30, lambda: model.fit(layer), "mgwr", lambda: peers.fit_mgwr_gwr(layer, response)
        )


GROUPS = {
    "gwpca": benchmark_gwpca,
    "diagnostics": benchmark_gwpca_diagnostics,
    "regression": benchmark_regression,
    "small": benchmark_small_layers,
    "multiscale": benchmark_mgwr,
    "likelihood": benchmark_glms,
}
