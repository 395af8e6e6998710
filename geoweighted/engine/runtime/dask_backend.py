"""Runs the engine's batches on a Dask cluster, and sends each with only the rows that it needs."""

import ctypes
import math
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from ...exceptions import ignore_warning, import_extra
from .. import Array
from ..index.spatial_index import QueryPoints
from ..neighborhoods.jobs import ResultCollector, Results, WindowJob
from ..neighborhoods.kernel import KernelWindows, remote_executor
from . import execution

# These are empirical, and trade the scheduler's overhead against transfers and load balance.
_MIN_QUERIES_PER_TASK = 200
_MAX_QUERIES_PER_TASK = 32_768
_TASKS_PER_THREAD = 2  # in flight, so that one is transferred while the other runs
_GROUPS_PER_TASK = 24
_PROBES_PER_GROUP = 4
_POLL_TIMEOUT_SECONDS = 0.5

# The factor on the estimated extent of a group's windows. A window at the edge of the data is √2
# times as wide as one inside. A task whose windows are wider still is resent with a larger factor.
_INITIAL_SAFETY_FACTOR = 1.6
_SAFETY_FACTOR_GROWTH = 3
# In distance tolerances: far above any rounding of the cutoff, and still negligible.
_ROUNDING_MARGIN = 1e6

_RADII_KEY = "_radii"  # in a task's results

# The parameter numbers of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_TRIM_THRESHOLD_BYTES = 128 << 20
_MMAP_THRESHOLD_BYTES = 32 << 20


@contextmanager
def on_cluster(client: Any) -> Iterator[None]:
    """Run the fits, searches and permutation tests inside the block on a Dask cluster.

    Parameters
    ----------
    client : distributed.Client
        Its workers need the same version of geoweighted.

    Raises
    ------
    TypeError
        If ``client`` is not a ``distributed.Client``.
    """
    if not isinstance(client, import_extra("distributed", "dask").Client):
        raise TypeError(f"on_cluster takes a distributed.Client, not a {type(client).__name__}.")
    # A task is large because it carries its rows, so that any worker can run it.
    with (
        remote_executor.set(partial(_run_job_remotely, client)),
        ignore_warning("Sending large graph"),
    ):
        yield


class RemoteTask(NamedTuple):
    """A batch of query points in compact groups, with the rows that are near each group.

    Attributes
    ----------
    windows : KernelWindows
        The batch's windows, on an index of only those rows.
    job : WindowJob
        With the features of those rows, and the batch's focal values.
    group_offsets : ndarray of int of shape (groups,)
        The first query point of each group.
    group_radii : ndarray of shape (groups,)
        The straight-line distance from each group's bounding box within which no row is missing.
    """

    windows: KernelWindows
    job: WindowJob
    group_offsets: Array
    group_radii: Array


def _run_job_remotely(
    client: Any, windows: KernelWindows, job: WindowJob, collector: ResultCollector
) -> None:
    """Submit the job's batches a few at a time, and add their results to ``collector``.

    A batch whose windows extend past the rows that were sent is resubmitted with more rows. The
    workers' radii are stored in ``windows.radii``.
    """
    query_count = len(windows.query_points)
    thread_count = max(sum(client.nthreads().values()), 1)
    batch_size = max(math.ceil(query_count / thread_count), _MIN_QUERIES_PER_TASK)
    batches = windows.query_points.split_into_batches(min(batch_size, _MAX_QUERIES_PER_TASK))
    pending = [(batch, _INITIAL_SAFETY_FACTOR) for batch in reversed(batches)]
    running: dict[Any, tuple[slice, float]] = {}
    completed_count = 0
    task_finished = threading.Event()  # distributed.wait works only with a default client
    try:
        while pending or running:
            while pending and len(running) < _TASKS_PER_THREAD * thread_count:
                batch, safety_factor = pending.pop()
                # Inside a partial, Dask does not search the task for keys of its own.
                function = partial(_run_task, build_task(windows, job, batch, safety_factor))
                future = client.submit(function, key=f"geoweighted-{uuid4().hex}")
                future.add_done_callback(lambda _: task_finished.set())
                running[future] = (batch, safety_factor)
            task_finished.wait(timeout=_POLL_TIMEOUT_SECONDS)
            task_finished.clear()
            for future in [future for future in running if future.done()]:
                batch, safety_factor = running.pop(future)
                results = future.result()
                if results is None:
                    pending.append((batch, _SAFETY_FACTOR_GROWTH * safety_factor))
                    continue
                windows.radii[batch] = results.pop(_RADII_KEY)
                collector.add_batch(job.get_output_indices(batch), results)
                completed_count += batch.stop - batch.start
            execution.report_progress(completed_count, query_count)
    finally:
        if running:
            client.cancel(list(running))


def build_task(
    windows: KernelWindows, job: WindowJob, batch: slice, safety_factor: float
) -> RemoteTask:
    """Package ``batch`` with the rows that its windows probably need.

    A larger ``safety_factor``, which is at least 1, includes more distant rows.
    """
    if windows.is_approximate:
        # This stores the radii, which come from a subsample that the worker will not have.
        windows.build_query_batch(batch, leave_out=False)
    index = windows.spatial_index
    query_points = windows.query_points.select(np.arange(batch.start, batch.stop))
    group_offsets = _split_into_groups(query_points)
    group_radii = _estimate_group_radii(
        windows, job, query_points, group_offsets, windows.radii[batch], safety_factor
    )
    box_min = np.minimum.reduceat(query_points.points, group_offsets, axis=1).T
    box_max = np.maximum.reduceat(query_points.points, group_offsets, axis=1).T
    tree, sent_rows = index.tree.extract_subtree(np.array([box_min, box_max]), group_radii)
    # The worker's neighbour search needs k rows, and looks up to two ranks further.
    if len(sent_rows) < min(windows.neighbor_count + 2, len(index)):
        return build_task(windows, job, batch, _SAFETY_FACTOR_GROWTH * safety_factor)
    if len(sent_rows) == len(index):
        group_radii[:] = np.inf
    if query_points.rows is not None:
        query_points = replace(query_points, rows=np.searchsorted(sent_rows, query_points.rows))

    task_index = replace(index, tree=tree, times=None)
    task_windows = type(windows)(
        task_index, windows.kernel, windows.min_radius, windows.neighbor_count, query_points
    )
    task_windows.kernel = windows.kernel  # The constructor truncated it for the fewer rows.
    task_windows.is_approximate = windows.is_approximate
    task_windows.radii = windows.radii[batch].copy()
    task_job = replace(
        job,
        features=job.features.select_rows(sent_rows),
        focal_values=job.get_focal_values(batch),
        output_indices=None,
    )
    return RemoteTask(task_windows, task_job, group_offsets, group_radii)


def _split_into_groups(query_points: QueryPoints) -> Array:
    """Return the offsets of compact groups, by cutting at the longest jumps between tiles."""
    tile_starts = query_points.tile_offsets[:-1]
    jumps = np.linalg.norm(np.diff(query_points.points[:, tile_starts]), axis=0)
    longest_jumps = np.argsort(-jumps)[: _GROUPS_PER_TASK - 1]
    return np.append(0, np.sort(tile_starts[1:][longest_jumps]))


def _estimate_group_radii(
    windows: KernelWindows,
    job: WindowJob,
    query_points: QueryPoints,
    group_offsets: Array,
    radii: Array,
    safety_factor: float,
) -> Array:
    """Estimate how far each group's windows extend, from their ``radii`` or from a few probes."""
    index = windows.spatial_index
    rounding_margin = safety_factor * _ROUNDING_MARGIN * index.tolerance
    if windows.kernel.is_compact and not np.isnan(radii).any():
        return index.distance_to_chord(np.maximum.reduceat(radii, group_offsets)) + rounding_margin
    group_ends = np.append(group_offsets[1:], len(query_points)) - 1
    probes = np.linspace(group_offsets, group_ends, _PROBES_PER_GROUP).astype(np.int64)
    unique_probes = np.unique(probes)
    probe_windows = windows.with_query_points(query_points.select(unique_probes))
    queries = probe_windows.build_query_batch(slice(0, len(unique_probes)), job.leave_out)
    squared_cutoffs = queries.max_squared_distance[np.searchsorted(unique_probes, probes)]
    probe_radii = np.sqrt(squared_cutoffs.max(axis=0))
    # Two windows' radii differ by no more than about the distance between their query points.
    max_variation = np.minimum(probe_radii, np.ptp(query_points.points, axis=1).max())
    return probe_radii + (safety_factor - 1) * max_variation + rounding_margin


def _run_task(task: RemoteTask) -> Results | None:
    """Run a task on a worker. Return None if a window extends past the rows that were sent."""
    windows = task.windows
    query_count = len(windows.query_points)
    _raise_malloc_thresholds()
    with execution.parallel_context(n_jobs=1):
        queries = windows.build_query_batch(slice(0, query_count), task.job.leave_out)
        squared_cutoffs = np.maximum.reduceat(queries.max_squared_distance, task.group_offsets)
        if (np.sqrt(squared_cutoffs) > task.group_radii).any():
            return None
        collector = ResultCollector(query_count)
        windows.collect_results_locally(task.job, collector)
        return {**collector.results, _RADII_KEY: windows.radii}


@cache
def _raise_malloc_thresholds() -> None:
    """Let glibc keep up to 128 MB of freed memory for reuse, once in each worker process.

    Dask makes it return freed memory at once, which costs a worker a third of its time here.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
