"""Windows with equal weights. Many query points share one, so it is summarised only once."""

import math
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from .. import Array
from ..runtime import execution
from ..summation.neighbor_lists import NeighborLists, sum_neighbor_features
from .jobs import ResultCollector, WindowJob
from .windows import Windows

# Leave-one-out on neighbour lists is exact up to this many links, which is 1,000 rows.
_MAX_LINK_COUNT = 1_000_000
# Leaving out 1/64 of the rows raises the estimation error, itself of order 1/n, by 1.6%.
_MIN_FOLD_COUNT = 64
# Both batch sizes are empirical, and trade Python's overhead against memory.
_VALUES_PER_SOLVE = 100_000  # query points times features
_LINKS_PER_SUMMARY = 250_000  # windows times rows
_EMPTY_FOLD = -1


def can_share_windows(job: WindowJob) -> bool:
    """Return whether `collect_shared_results` can run ``job``.

    It can if ``job`` has ``summarize``, or else leaves out no rows and passes no focal values with
    neighbour lists.
    """
    if job.summarize is not None:
        return True
    depends_on_query_point = job.uses_neighbor_lists and bool(job.focal_values)
    return not (job.leave_out or depends_on_query_point)


def collect_shared_results(windows: Windows, job: WindowJob, collector: ResultCollector) -> None:
    """Run ``job`` under equal weights: on one window, or on one for each fold that is left out."""
    if job.uses_neighbor_lists and job.summarize is None:
        # Without focal values, the solve's results are themselves a summary of the window.
        job = replace(job, summarize=job.solve, solve=dict)
    row_folds, query_folds = _assign_folds(windows, job)

    def solve_folds(folds: Array) -> None:
        summary = _summarize_windows(job, list_rows_outside_folds(row_folds, folds))

        def solve_batch(batch: Array) -> None:
            batch_summary = _take_windows(summary, np.searchsorted(folds, query_folds[batch]))
            results = job.solve(batch_summary, *job.get_focal_values(batch))
            collector.add_batch(job.get_output_indices(batch), results)

        query_indices = np.flatnonzero(np.isin(query_folds, folds))
        batches = _split_by_cost(query_indices, len(job.features), _VALUES_PER_SOLVE)
        execution.parallel_map(solve_batch, batches)

    if len(query_folds):
        fold_groups = _split_by_cost(np.unique(query_folds), len(row_folds), _LINKS_PER_SUMMARY)
        execution.parallel_map(solve_folds, fold_groups, reports_progress=True)


def list_rows_outside_folds(row_folds: Array, folds: Array) -> NeighborLists:
    """Return one window for each of ``folds``, with weight 1 on the rows of all other folds."""
    window_rows = [np.flatnonzero(row_folds != fold) for fold in folds]
    offsets = np.cumsum([0, *map(len, window_rows)])
    return NeighborLists(offsets, np.concatenate(window_rows), np.ones(offsets[-1]))


def _assign_folds(windows: Windows, job: WindowJob) -> tuple[Array, Array]:
    """Return the cross-validation fold of each row, and the fold that each window omits.

    The rows are in tree order, so a fold is spread evenly over the layer.
    """
    row_count = len(windows.spatial_index)
    if not job.leave_out:
        return np.zeros(row_count, np.int64), np.full(len(windows.query_points), _EMPTY_FOLD)
    if job.leave_out is True:
        _, unit_of_row = windows.spatial_index.sites
    else:
        unit_of_row = np.arange(row_count)
    row_folds = unit_of_row % max(_MAX_LINK_COUNT // row_count, _MIN_FOLD_COUNT)
    return row_folds, windows.own(row_folds)


def _summarize_windows(job: WindowJob, neighbors: NeighborLists) -> Any:
    """Return the first argument of the job's solve, for the windows in ``neighbors``."""
    if job.summarize is None:
        return job.features.decode_sums(sum_neighbor_features(neighbors, job.features))
    return job.summarize(neighbors, job.features.table.columns)


def _split_by_cost(items: Array, cost_per_item: int, max_cost: int) -> list[Array]:
    """Split ``items`` into equal, non-empty parts that cost about ``max_cost`` at most."""
    part_count = math.ceil(len(items) * cost_per_item / max_cost)
    return np.array_split(items, min(part_count, len(items)))


def _take_windows(summary: Any, indices: Array) -> Any:
    """Copy ``indices`` of the last axis of each array in a dict, named tuple or dataclass."""
    if summary is None:
        return None
    if isinstance(summary, dict):
        return {name: _take_windows(values, indices) for name, values in summary.items()}
    if isinstance(summary, tuple):
        return type(summary)(*(_take_windows(values, indices) for values in summary))
    if is_dataclass(summary) and not isinstance(summary, type):
        arrays = {field.name: getattr(summary, field.name) for field in fields(summary)}
        return replace(summary, **_take_windows(arrays, indices))
    return np.take(summary, indices, axis=-1)
