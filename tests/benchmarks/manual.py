"""The table of docs/performance.md: default options, including the bandwidth search."""

from collections.abc import Callable
from typing import NamedTuple

import geoweighted as gw

from ..support import layers
from . import peers
from .timing import measure_in_subprocess, measure_seconds, print_table_row


class Job(NamedTuple):
    """A row of the table, with Python expressions for its layer and its model."""

    name: str
    layer_code: str
    model_code: str
    peer_name: str | None = None
    fit_peer: Callable | None = None


GWPCA_CODE = "gw.GWPCA(make_variable_names(8), n_components=3)"
GWR_CODE = "gw.GWR(make_formula(4))"
JOBS = [
    Job(
        "GWPCA, 2,000 points",
        "make_layer(rows=2000, variables=8)",
        GWPCA_CODE,
        "pygwrx",
        peers.fit_pygwrx_gwpca,
    ),
    Job("GWPCA, 100,000 points", "make_layer(rows=10**5, variables=8)", GWPCA_CODE),
    Job("GWPCA, 1,000,000 points", "make_layer(rows=10**6, variables=8)", GWPCA_CODE),
    Job(
        "GWSummary, 500 points",
        "make_layer(rows=500, variables=8)",
        "gw.GWSummary(make_variable_names(8))",
        "pygwrx",
        peers.fit_pygwrx_summary,
    ),
    Job("GWR, 10,000 points", "make_layer(rows=10**4)", GWR_CODE, "mgwr", peers.fit_mgwr_gwr),
    Job("GWR, 1,000,000 points", "make_layer(rows=10**6)", GWR_CODE),
    Job(
        "Poisson GWR, 5,000 points",
        "make_layer(rows=5000)",
        "gw.GWR(make_formula(4, 'count'), family='poisson')",
        "mgwr",
        lambda layer: peers.fit_mgwr_gwr(layer, "count"),
    ),
    Job(
        "GWR with time, 2,000 points",
        "make_spatiotemporal_layer(rows=2000)",
        "gw.GWR(make_formula(4), time='t')",
        "mgtwr",
        peers.fit_mgtwr_gtwr,
    ),
    Job(
        "MGWR, 2,000 points",
        "make_layer(rows=2000)",
        "gw.MGWR(make_formula(4))",
        "mgwr",
        peers.fit_mgwr_multiscale,
    ),
    Job(
        "MGWR, 25,357 Lucas sales",
        "gw.datasets.load('lucas')",
        "gw.MGWR('price ~ living_area + built + lot_size + baths')",
    ),
    Job(
        "GWDA, 2,000 points",
        "make_layer(rows=2000)",
        "gw.GWDA(make_variable_names(4), 'yes')",
        "pygwrx",
        peers.fit_pygwrx_gwda,
    ),
]


def benchmark_documented_jobs():
    namespace = {**vars(layers), "gw": gw}
    for job in JOBS:
        seconds, gigabytes = measure_in_subprocess(job.layer_code, job.model_code)
        speedup = ""
        if job.fit_peer:
            layer = eval(job.layer_code, namespace)
            model = eval(job.model_code, namespace)
            peer_seconds = measure_seconds(lambda: job.fit_peer(layer))
            seconds = measure_seconds(lambda: model.fit(layer), budget_seconds=8)
            speedup = f"{peer_seconds / seconds:,.0f}× {job.peer_name}"
        print_table_row(job.name, f"{seconds:.2g} s | {gigabytes:.1f} GB", speedup)


GROUPS = {"manual": benchmark_documented_jobs}
