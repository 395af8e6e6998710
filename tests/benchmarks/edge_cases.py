"""Each feature on each kind of input, ranked by its time relative to the base case.

The base case is uniform points, 8 variables, 200 neighbours and the bisquare kernel.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import shapely
from matplotlib.figure import Figure

import geoweighted as gw

from ..support.layers import make_formula, make_layer, make_variable_names
from ..support.oracle import KERNEL_FUNCTIONS
from .commands import run_command
from .timing import measure_seconds, print_table_row

LAYER_KINDS = ["uniform", "clustered", "line", "coincident", "gridded", "lonlat"]
MIN_REPORTED_RATIO = 1.5


def subsample_layer(layer, row_count):
    return layer.iloc[:: max(len(layer) // row_count, 1)]


def generate_jobs(layer, variable_count, output_directory, **options):
    """Yield each job's name and function. They must run in order, since some need earlier fits.

    Searches use about 10,000 of the rows, and the slowest jobs about 5,000.
    """
    names = make_variable_names(variable_count)
    formula = make_formula(variable_count)
    fit_options = {"bandwidth": 200, **options}
    pca = gw.GWPCA(names, **fit_options)
    gwr = gw.GWR(formula, **fit_options)
    yield "GWPCA fit", lambda: pca.fit(layer)
    yield "GWR fit", lambda: gwr.fit(layer)
    yield "GWSummary fit", lambda: gw.GWSummary(names, **fit_options).fit(layer)
    search_subset = subsample_layer(layer, 10_000)
    yield "GWPCA search", lambda: gw.GWPCA(names, **options).fit(search_subset)
    yield "GWR search", lambda: gw.GWR(formula, **options).fit(search_subset)
    if options or variable_count != 8:
        return

    shifted_layer = layer.set_geometry(layer.translate(1e-3, 1e-3))
    yield "predict", lambda: gwr.predict(shifted_layer)
    yield "at=", lambda: pca.to_geodataframe(at=shifted_layer.geometry)
    yield "outliers", pca.outliers
    yield "9 permutations", lambda: pca.stationarity_test(9)
    yield "GWR summary", gwr.summary
    yield "map", lambda: pca.plot(ax=Figure())[0].figure.savefig(io.BytesIO())
    yield "to_file", lambda: pca.to_file(output_directory / "out.gpkg", overwrite=True)
    input_path = output_directory / "in.parquet"
    layer.to_parquet(input_path)
    arguments = ["pca", input_path, "--vars", ",".join(names), "--bandwidth", 200]
    yield "command", lambda: run_command(*arguments)

    subset = subsample_layer(layer, 5000)
    yield "quantiles", lambda: gw.GWSummary(names, quantiles=True, **fit_options).fit(subset)
    yield "robust fit", lambda: gw.GWPCA(names, robust=True, **fit_options).fit(subset)
    poisson = gw.GWR(make_formula(4, "count"), family="poisson", **fit_options)
    yield "Poisson fit", lambda: poisson.fit(subset)
    mgwr = gw.MGWR(make_formula(4), inference="randomized", **fit_options)
    yield "MGWR fit", lambda: mgwr.fit(subset)
    lwlr = gw.LWLR(bandwidth=200, fixed=False, kernel="bisquare")
    yield "LWLR fit", lambda: lwlr.fit(layer.get_coordinates() @ np.eye(2, 1), layer.y)
    yield "weights.knn", lambda: gw.weights.knn(subset, 50)
    graph = gw.weights.knn(subset, 50)
    yield "graph fit", lambda: gw.GWPCA(names, graph=graph).fit(subset)


def measure_cases(row_count, output_directory):
    """Return the seconds of each job and case, keyed by their names."""
    cases = [(kind, kind, 8, {}) for kind in LAYER_KINDS]
    kernels = [kernel for kernel in KERNEL_FUNCTIONS if kernel != "bisquare"]
    cases += [(kernel, "uniform", 8, {"kernel": kernel}) for kernel in kernels]
    cases += [(f"{count} variables", "uniform", count, {}) for count in (3, 20, 50)]
    seconds = {}
    for case, kind, variable_count, options in cases:
        layer = make_layer(kind, row_count, variable_count)
        for job, function in generate_jobs(layer, variable_count, output_directory, **options):
            seconds[job, case] = measure_seconds(function, budget_seconds=0.5, max_runs=3)
    return seconds


def benchmark_edge_cases():
    for row_count in (1000, 100_000):
        with tempfile.TemporaryDirectory() as directory_name:
            seconds = measure_cases(row_count, Path(directory_name))
        ratios = {
            (job, case): seconds[job, case] / seconds[job, "uniform"] for job, case in seconds
        }
        for job, case in sorted(ratios, key=ratios.get, reverse=True):
            if case == "uniform" or ratios[job, case] > MIN_REPORTED_RATIO:
                measured = f"{ratios[job, case]:.1f}× ({seconds[job, case]:.3g} s)"
                print_table_row(f"{job}, {row_count:,} rows", case, measured)
    benchmark_polygon_maps()


def benchmark_polygon_maps():
    layer = make_layer(rows=100_000, variables=8)
    polygons = layer.set_geometry(shapely.buffer(layer.geometry.array, 200, quad_segs=2))
    model = gw.GWPCA(make_variable_names(8), bandwidth=200).fit(polygons)
    seconds = measure_seconds(
        lambda: model.plot.loadings(ax=Figure())[0].figure.savefig(io.BytesIO())
    )
    print_table_row("8 loading maps, 100,000 rows", "polygons", f"{seconds:.3g} s")


GROUPS = {"edge_cases": benchmark_edge_cases}
