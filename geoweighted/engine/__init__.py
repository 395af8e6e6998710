"""Neighbour search, kernel-weighted sums and small batched solvers, on plain arrays.

Every array has its rows (observations or query points) on the last axis, in tree order: the order
in which the k-d tree stores them. A *window* is the set of observations, with their weights,
around one query point. A *tile* is a leaf of the tree, and a *site* is a distinct location.
"""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
