"""Measurement of time and memory, and the rows of the benchmarks' table.

Y is the baseline time of `measure_baseline_seconds`. Targets in units of Y depend less on the
machine than targets in seconds.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from scipy.spatial import cKDTree

ROOT = Path(__file__).parents[2]
PRINT_PROCESS_STATUS = "print(open('/proc/self/status').read())"


def measure_seconds(function, budget_seconds=3.0, max_runs=5):
    """Return the minimum wall time of ``function``, over the runs that start within the budget."""
    durations = []
    while len(durations) < max_runs and sum(durations) < budget_seconds:
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def measure_baseline_seconds(layer):
    """Return Y: scipy's time to find every point's 200 nearest neighbours, on two threads."""
    points = layer.get_coordinates().to_numpy()

    def query_neighbors():
        tree = cKDTree(points)
        for start in range(0, len(points), 10_000):
            tree.query(points[start : start + 10_000], k=200, workers=2)

    return measure_seconds(query_neighbors)


def run_python(*arguments, **environment):
    """Run Python in the repository's root with extra environment variables, and return stdout."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **environment},
        check=True,
        capture_output=True,
        text=True,
    ).stdout


def parse_peak_gigabytes(output):
    """Return the peak resident memory from the output of `PRINT_PROCESS_STATUS`."""
    return int(re.search(r"VmHWM:\s+(\d+)", output)[1]) * 1024 / 1e9


def measure_in_subprocess(layer_code, model_code):
    """Return the seconds of a fit and the peak GB of its process, after a small warm-up fit.

    The arguments are Python expressions, which can use ``gw`` and `tests.support.layers`.
    """
    code = f"""
import time
import geoweighted as gw
from tests.support.layers import *
layer = {layer_code}
model = {model_code}
type(model)(**{{**model.get_params(), "bandwidth": 50}}).fit(layer.iloc[:500])
start = time.perf_counter()
model.fit(layer)
print(time.perf_counter() - start)
{PRINT_PROCESS_STATUS}
"""
    output = run_python("-c", code)
    return float(output.split()[0]), parse_peak_gigabytes(output)


def print_table_row(job, target, measured):
    print(f"| {job} | {target} | {measured} |", flush=True)


def compare_with_baseline(job, max_ratio, model, layer):
    """Print the time to fit ``model`` in units of Y."""
    baseline = measure_baseline_seconds(layer)
    seconds = measure_seconds(lambda: model.fit(layer))
    print_table_row(job, f"≤ {max_ratio} Y", f"{seconds / baseline:.2f} Y ({seconds:.2f} s)")


def compare_with_peer(job, min_speedup, function, peer_name, peer):
    """Print the speedup of ``function`` over ``peer``, which is a function or its seconds."""
    peer_seconds = peer if isinstance(peer, float) else measure_seconds(peer)
    seconds = measure_seconds(function)
    measured = f"{peer_seconds / seconds:,.1f}× ({seconds:.3g} s against {peer_seconds:.3g} s)"
    print_table_row(job, f"{min_speedup}× {peer_name}", measured)
