"""The description of one pass over the windows, and the container of its results."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from .. import Array
from ..summation.features import Features
from ..summation.neighbor_lists import NeighborLists
from ..summation.planner import SummationPlan

type Results = dict[str, Array]
"""Named arrays, each of shape (..., query points), in the order of `Windows.query_points`.

A solve function returns these for one batch of query points, with the same keys, leading
dimensions and dtypes for every batch. The `Windows` methods return them for all query points.
A missing result is NaN in a float array, and -1 in an array of category codes.
"""

type LeaveOut = bool | Literal["row"]
"""What a window omits: nothing (False), its own row ("row"), or all rows at its site (True)."""

type SolveFunction = Callable[..., Results]
type SummarizeFunction = Callable[[NeighborLists, Array], Any]


@dataclass(frozen=True)
class WindowJob:
    """One pass over the windows.

    Attributes
    ----------
    solve : callable
        Called for each batch, with the windows' data and then the batch's ``focal_values``.
    features : Features
        What is summed. With ``uses_neighbor_lists``, its columns are passed on as they are.
    focal_values : tuple of ndarray
        Each of shape (..., query points).
    leave_out : bool or "row"
        Which rows each window omits.
    uses_neighbor_lists : bool
        Whether ``solve`` takes rows and weights instead of weighted sums.
    needs_exact_counts : bool
        Whether ``solve`` needs each window's exact row count, and not only a lower bound.
    plan : SummationPlan
        The summation method, which the windows set.
    output_indices : ndarray of int, optional
        Where the query points are in ``focal_values`` and in the results, if these windows
        cover only some of them.
    summarize : callable, optional
        See `Windows.solve_summaries`.
    """

    solve: SolveFunction
    features: Features
    focal_values: tuple[Array, ...] = ()
    leave_out: LeaveOut = False
    uses_neighbor_lists: bool = False
    needs_exact_counts: bool = False
    plan: SummationPlan = field(default_factory=SummationPlan)
    output_indices: Array | None = None
    summarize: SummarizeFunction | None = None

    def build_list_arguments(self, neighbors: NeighborLists) -> tuple[object, ...]:
        """Return the arguments of ``solve`` that precede the focal values."""
        values = self.features.table.columns
        if self.summarize is None:
            return neighbors, values
        return (self.summarize(neighbors, values),)

    def get_output_indices(self, batch: slice | Array) -> slice | Array:
        """Return where a batch of query points belongs in the results."""
        return batch if self.output_indices is None else self.output_indices[batch]

    def get_focal_values(self, batch: slice | Array) -> tuple[Array, ...]:
        """Return ``focal_values`` for a batch of query points, as C-contiguous arrays."""
        indices = self.get_output_indices(batch)
        return tuple(np.ascontiguousarray(values[..., indices]) for values in self.focal_values)


class ResultCollector:
    """Assembles the results of disjoint batches, which may arrive from any thread in any order."""

    def __init__(self, query_count: int) -> None:
        self.results: Results = {}
        self._query_count = query_count
        self._allocation_lock = threading.Lock()

    def add_batch(self, indices: slice | Array, results: Results) -> None:
        """Copy one batch's ``results`` to ``indices`` of the last axis of the full arrays."""
        with self._allocation_lock:
            for name, values in results.items():
                if name not in self.results:
                    # A fixed-width dtype would truncate the longer strings of a later batch.
                    dtype = object if values.dtype.kind == "U" else values.dtype
                    self.results[name] = np.empty((*values.shape[:-1], self._query_count), dtype)
        for name, values in results.items():
            self.results[name][..., indices] = values
