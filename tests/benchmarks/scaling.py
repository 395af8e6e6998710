"""Time and memory on large layers, in wide windows and on a Dask cluster."""

import numpy as np

import geoweighted as gw

from ..support import oracle
from ..support.layers import make_formula, make_layer, make_variable_names
from .targets import FIXED_GWPCA_CODE, FIXED_GWR_CODE, make_gwpca
from .timing import (
    measure_baseline_seconds,
    measure_in_subprocess,
    measure_seconds,
    print_table_row,
)


def benchmark_scaling():
    benchmark_million_row_searches()
    benchmark_wide_windows()
    benchmark_row_count_growth()


def benchmark_million_row_searches():
    baseline = measure_baseline_seconds(make_layer(rows=10**6))
    for name, variable_count, model_code in (
        ("GWR", 4, "gw.GWR(make_formula(4))"),
        ("GWPCA", 8, "gw.GWPCA(make_variable_names(8), n_components=3)"),
    ):
        layer_code = f"make_layer(rows=10**6, variables={variable_count})"
        seconds, gigabytes = measure_in_subprocess(layer_code, model_code)
        measured = f"{seconds / baseline:.1f} Y ({seconds:.0f} s), {gigabytes:.2f} GB"
        print_table_row(f"{name} search and fit, 1,000,000 points", "≤ 15 Y, < 3 GB", measured)


def benchmark_wide_windows():
    """Measure the time and the approximation error of a hundredfold wider bandwidth."""
    for kind in ("uniform", "lonlat"):
        layer = make_layer(kind, 200_000, 8)
        for model in (make_gwpca(), gw.GWR(make_formula(4))):
            narrow_seconds = measure_seconds(lambda: model.set_params(bandwidth=500).fit(layer))
            wide_seconds = measure_seconds(lambda: model.set_params(bandwidth=50_000).fit(layer))
            print_table_row(
                f"{type(model).__name__} fit, 200,000 {kind} points, 50,000 neighbours against 500",
                "≤ 15×, error < 1e-8",
                f"{wide_seconds / narrow_seconds:.1f}×, {compute_max_error(model, layer):.0e}",
            )


def compute_max_error(model, layer):
    """Return the largest error of the eigenvalues or coefficients, at every 10,000th row."""
    rows = np.arange(0, len(layer), 10_000)
    weights = oracle.compute_weights(layer, model.bandwidth_, layer.iloc[rows])
    if isinstance(model, gw.GWPCA):
        actual = model.eigenvalues_
        expected = oracle.compute_pca(oracle.standardize(layer[make_variable_names(8)]), weights)[1]
    else:
        actual = model.coef_
        design = np.column_stack([np.ones(len(layer)), layer[make_variable_names(4)]])
        expected = oracle.compute_operators(design, weights) @ layer.y.to_numpy()
    return np.abs(actual.to_numpy()[rows] - expected).max()


def benchmark_row_count_growth():
    """Measure the time and memory of tenfold more rows."""

    def measure_best_of_two(row_count, model_code):
        layer_code = f"make_layer(rows={row_count}, variables=8)"
        return np.min([measure_in_subprocess(layer_code, model_code) for _ in range(2)], axis=0)

    for name, model_code in (("GWR", FIXED_GWR_CODE), ("GWPCA", FIXED_GWPCA_CODE)):
        base_seconds, base_gigabytes = measure_best_of_two(500_000, model_code)
        seconds, gigabytes = measure_best_of_two(5_000_000, model_code)
        print_table_row(
            f"{name} fit, 5,000,000 points against 500,000",
            "≤ 13× time, ≤ 11× memory",
            f"{seconds / base_seconds:.1f}× ({seconds:.0f} s), "
            f"{gigabytes / base_gigabytes:.1f}× ({gigabytes:.1f} GB)",
        )


def benchmark_large_mgwr():
    seconds, gigabytes = measure_in_subprocess(
        "make_layer(rows=100_000)", "gw.MGWR(make_formula(4))"
    )
    measured = f"{seconds:.0f} s, {gigabytes:.2f} GB"
    print_table_row("MGWR with inference, 100,000 points", "about 300 s, < 4 GB", measured)


def benchmark_dask_cluster():
    from distributed import Client, LocalCluster

    layer = make_layer(rows=10**6, variables=8)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        for model in (
            make_gwpca(bandwidth=200),
            gw.GWR(make_formula(4), bandwidth=200),
            gw.GWSummary(make_variable_names(8), bandwidth=200),
        ):
            local_seconds = measure_seconds(lambda: model.fit(layer), budget_seconds=8)
            with gw.on_cluster(client):
                seconds = measure_seconds(lambda: model.fit(layer), budget_seconds=12)
            job = f"{type(model).__name__} fit on two Dask workers, 1,000,000 points"
            print_table_row(
                job, "≤ 1.5× local", f"{seconds / local_seconds:.2f}× ({seconds:.1f} s)"
            )


GROUPS = {
    "million": benchmark_scaling,
    "large_multiscale": benchmark_large_mgwr,
    "cluster": benchmark_dask_cluster,
}
