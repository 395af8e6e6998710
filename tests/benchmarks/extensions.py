"""Benchmarks of time, rasters, precomputed distances, and the models that build on GWR."""

import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

import geoweighted as gw

from ..support.layers import (
    make_formula,
    make_layer,
    make_spatiotemporal_layer,
    make_variable_names,
)
from . import peers
from .timing import (
    PRINT_PROCESS_STATUS,
    compare_with_baseline,
    compare_with_peer,
    measure_baseline_seconds,
    measure_in_subprocess,
    measure_seconds,
    parse_peak_gigabytes,
    print_table_row,
    run_python,
)

LUCAS_FORMULA = "np.log(price) ~ np.log(living_area) + built + np.log(lot_size)"


def benchmark_spatiotemporal_gwr():
    layer = make_spatiotemporal_layer(rows=2000)
    model = gw.GWR(make_formula(4), time="t")
    peer_parameters = {}
    compare_with_peer(
        "Search of both parameters and fit, 2,000 dated rows",
        30,
        lambda: model.fit(layer),
        "mgtwr",
        lambda: peer_parameters.update(peers.fit_mgtwr_gtwr(layer)),
    )
    peer_aicc = gw.GWR(make_formula(4), time="t", **peer_parameters).fit(layer).aicc_
    measured = f"{model.aicc_:.1f} against {peer_aicc:.1f}"
    print_table_row("Its AICc", "≤ that at mgtwr's choice", measured)

    model = gw.GWR(LUCAS_FORMULA, time="sale_date")
    compare_with_baseline("The same, Lucas", 60, model, gw.datasets.load("lucas"))

    seconds, gigabytes = measure_in_subprocess(
        "make_spatiotemporal_layer(rows=10**6)",
        "gw.GWR(make_formula(4), time='t', time_scale=5000, bandwidth=200)",
    )
    baseline = measure_baseline_seconds(make_layer(rows=10**6))
    measured = f"{seconds / baseline:.2f} Y ({seconds:.1f} s), {gigabytes:.2f} GB"
    print_table_row("Dated GWR fit, 1,000,000 rows", "≤ 1.5 Y, < 2 GB", measured)


def benchmark_forecasts():
    """Measure the prediction error for 1998 of models searched and fitted on earlier years."""
    lucas = gw.datasets.load("lucas")
    training_set = lucas[lucas.sale_year < 1998]
    test_set = lucas[lucas.sale_year == 1998]
    for label, extra_terms, options in (
        ("plain", "", {}),
        ("dated", "", {"time": "sale_date"}),
        ("dated, past only", "", {"time": "sale_date", "past_only": True}),
        ("with the date as a global term", " + sale_date", {"global_terms": ["sale_date"]}),
    ):
        model = gw.GWR(LUCAS_FORMULA + extra_terms, **options).fit(training_set)
        errors = np.log(test_set.price) - model.predict(test_set)
        print_table_row(
            f"RMS error in Lucas's log prices of 1998, GWR {label}",
            f"{model.bandwidth_} neighbours, time scale {model.time_scale_}",
            f"{np.sqrt((errors**2).mean()):.4f}, mean {errors.mean():+.3f}",
        )


def write_tiled_scene(path, side):
    """Write the Olinda scene, mirrored to ``side`` by ``side`` cells, and return its bands."""
    import rasterio

    with rasterio.open(gw.datasets.path("olinda")) as scene:
        bands = np.pad(scene.read(), [(0, 0), (0, side), (0, side)], "symmetric")[:, :side, :side]
        profile = scene.profile | {"height": side, "width": side}
    with rasterio.open(path, "w", **profile) as raster:
        raster.write(bands)
    return bands


def benchmark_rasters(side=2000):
    with tempfile.TemporaryDirectory() as output_directory:
        input_path = Path(output_directory, "in.tif")
        subset = write_tiled_scene(input_path, side)[:, :300, :300].astype(float)
        peers.fit_xeofs_raster(subset[:, :20, :20], 8)  # compiles the peer
        subset_seconds = measure_seconds(lambda: peers.fit_xeofs_raster(subset, 8), max_runs=1)
        peer_seconds = subset_seconds / subset[0].size * side**2
        job = f"GWPCA fit, {side:,} by {side:,} cells (the peer by cell, on 300 by 300)"
        model = gw.GWPCA(bandwidth=200)
        compare_with_peer(job, 100, lambda: model.fit(input_path), "xeofs", peer_seconds)

        arguments = ["pca", str(input_path), "--bandwidth", "200"]
        arguments += ["-o", f"{output_directory}/out.tif", "--map", f"{output_directory}/map.png"]
        code = f"from geoweighted.cli import main; main({arguments}, standalone_mode=False)"
        start = time.perf_counter()
        gigabytes = parse_peak_gigabytes(run_python("-c", f"{code}; {PRINT_PROCESS_STATUS}"))
        measured = f"{gigabytes:.2f} GB, {time.perf_counter() - start:.0f} s"
        print_table_row("The same, file to file with a map", "< 3 GB", measured)


def benchmark_distance_matrix():
    layer = make_layer(rows=5000)
    points = layer.get_coordinates()
    model = gw.GWR(make_formula(4), distances=cdist(points, points))
    seconds = measure_seconds(lambda: model.fit(layer))
    print_table_row("GWR search and fit on a full matrix, 5,000 rows", "runs", f"{seconds:.1f} s")


def compare_with_base_model(job, max_ratio, model, base_model, layer):
    """Print the time to fit ``model``, relative to that of the simpler ``base_model``."""
    seconds = measure_seconds(lambda: model.fit(layer))
    base_seconds = measure_seconds(lambda: base_model.fit(layer))
    measured = f"{seconds / base_seconds:.1f}× ({seconds:.2f} s)"
    print_table_row(f"{job}, {len(layer):,} rows", f"≤ {max_ratio}× its base model", measured)


def benchmark_model_variants():
    """Time the GLM families, mixed GWR, the local ridge and GWDA."""
    layer = make_layer(rows=2000)
    for family, response in (("poisson", "count"), ("binomial", "yes")):
        model = gw.MGWR(make_formula(4, response), family=family)
        job = f"{family.capitalize()} MGWR"
        compare_with_base_model(job, 5, model, gw.MGWR(make_formula(4)), layer)

    rng = np.random.default_rng(0)
    layer["overdispersed"] = rng.negative_binomial(3, 3 / (3 + layer["count"] + 1))
    formula = make_formula(4, "overdispersed")
    for estimator in (gw.GWR, gw.MGWR):
        job = f"Negative binomial {estimator.__name__}"
        model = estimator(formula, family="negative_binomial")
        compare_with_base_model(job, 2, model, estimator(formula, family="poisson"), layer)

    for mixed_layer in (layer, make_layer(rows=100_000)):
        model = gw.GWR(make_formula(4), global_terms=["x2"])
        compare_with_base_model("Mixed GWR", 3, model, gw.GWR(make_formula(4)), mixed_layer)

    for job, model, fit_peer in (
        ("Local ridge", gw.GWR(make_formula(4), max_condition=2), peers.fit_pygwrx_ridge),
        ("GWDA", gw.GWDA(make_variable_names(4), "yes"), peers.fit_pygwrx_gwda),
    ):
        compare_with_peer(
            f"{job}, 2,000 rows", 50, lambda: model.fit(layer), "pygwrx", lambda: fit_peer(layer)
        )


GROUPS = {
    "times": benchmark_spatiotemporal_gwr,
    "forecast": benchmark_forecasts,
    "rasters": benchmark_rasters,
    "distances": benchmark_distance_matrix,
    "models": benchmark_model_variants,
}
