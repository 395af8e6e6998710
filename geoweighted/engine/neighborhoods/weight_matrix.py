"""Windows' weights as a stored matrix, for solves that apply them many times or transposed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array, vstack

from ...messages import Message, Option
from .. import Array
from ..runtime import execution
from ..runtime.compiler import jit_cached
from ..runtime.memory import require_memory
from ..summation.neighbor_lists import MAX_LINKS_PER_BATCH
from .windows import Windows

BLOCK_COLUMN_COUNT = 32  # A product with this many float32 columns uses the vectorised loop.
# The tails of an infinite kernel are stored down to this weight, which is below the resolution of
# float32 beside a weight of 1.
_MIN_STORED_WEIGHT = 1e-8
# Above this fraction of non-zeros, a dense matrix multiplies faster. Empirical.
_MAX_SPARSE_DENSITY = 0.3
# A weight and an index take up to 16 bytes, and stacking the batches holds both twice.
_PEAK_BYTES_PER_LINK = 30.0
_MIN_ROW_WEIGHT = 1e-100  # keeps the mean of a group defined if all its rows have the weight 0


@dataclass(frozen=True, eq=False)
class SparseWeightMatrix:
    """The (rows, rows) matrix of all windows' weights: exact, or constant within groups of rows.

    Attributes
    ----------
    group_weights : csr_array or ndarray of shape (groups, groups)
        The weight of each group's rows in the window of each group. Without groups, of each row.
    group_of_row : ndarray of int of shape (rows,), optional
        None without groups.
    membership : csr_array of shape (groups, rows), optional
        The indicator matrix of ``group_of_row``.
    """

    group_weights: csr_array
    group_of_row: Array | None = None
    membership: csr_array | None = None

    @classmethod
    def from_windows(
        cls, windows: Windows, max_window_size: float = np.inf, row_weights: Array | float = 1.0
    ) -> Self:
        """Store the weights of ``windows``, whose query points must be all the observations.

        Parameters
        ----------
        windows : Windows
        max_window_size : float, optional
            Windows with more rows than this are reduced to about this many groups, if the
            windows have coordinates to group by.
        row_weights : ndarray of shape (rows,) or float, default 1
            A group's weight is the mean of its rows' kernel weights, weighted by these.
        """
        row_count = len(windows.spatial_index)
        cells = None
        if windows.typical_row_count > max_window_size or windows.is_global:
            cells = windows.group_into_cells(min(max_window_size, row_count))
        if cells is None:
            require_memory(
                _PEAK_BYTES_PER_LINK * row_count * windows.typical_row_count,
                "Storing the weights",
                Message(t"Use {Option('inference', 'randomized')}, or narrower windows."),
            )
            return cls(_stack_weights(windows, None))

        central_rows, group_of_row = cells
        rows = np.arange(row_count)
        membership = csr_array((np.ones(row_count), (group_of_row, rows)))
        row_weights = np.maximum(np.broadcast_to(row_weights, row_count), _MIN_ROW_WEIGHT)
        weight_fractions = row_weights / np.bincount(group_of_row, row_weights)[group_of_row]
        averaging_matrix = csr_array((weight_fractions, (rows, group_of_row)))
        group_windows = windows.with_query_points(windows.query_points.select(central_rows))
        if group_windows.has_infinite_support:
            group_windows = group_windows.approximation
        return cls(_stack_weights(group_windows, averaging_matrix), group_of_row, membership)

    @classmethod
    def from_nonzero_budget(cls, windows: Windows, nonzero_count: float) -> Self:
        """Store the weights of ``windows`` as exactly as about ``nonzero_count`` entries allow."""
        # With n rows and w of them in a window, g groups in a window give n g² / w entries.
        entries_per_row = nonzero_count / len(windows.spatial_index)
        squared_size = max(entries_per_row * windows.typical_row_count, entries_per_row**2)
        return cls.from_windows(windows, squared_size**0.5)

    def to_float32(self) -> Self:
        """Return a single-precision copy, for products with `BLOCK_COLUMN_COUNT` columns."""
        membership = None if self.membership is None else _convert_to_float32(self.membership)
        weights = _convert_to_float32(self.group_weights)
        if weights.nnz > _MAX_SPARSE_DENSITY * weights.shape[0] * weights.shape[1]:
            weights = weights.toarray()
        return replace(self, group_weights=weights, membership=membership)

    def multiply(self, values: Array) -> Array:
        """Return each window's weighted sum of ``values``. Both have the shape (rows, ...)."""
        if self.membership is None:
            return _multiply_matrix(self.group_weights, values)
        group_sums = _multiply_matrix(self.membership, values)
        return _multiply_matrix(self.group_weights, group_sums)[self.group_of_row]

    def multiply_transposed(self, values: Array) -> Array:
        """Return each row's weighted sum of ``values`` (rows, ...) over the windows it is in."""
        if self.membership is None:
            return self.group_weights.T @ values
        return (self.group_weights.T @ (self.membership @ values))[self.group_of_row]


def _stack_weights(windows: Windows, averaging_matrix: csr_array | None) -> csr_array:
    """Return all windows' weights, times ``averaging_matrix`` (rows, groups) if it is given."""

    def build_block(batch: slice) -> csr_array:
        block = windows.build_weight_matrix(batch)
        if averaging_matrix is not None:
            block = block @ averaging_matrix
        if windows.has_infinite_support:
            block.data[block.data < _MIN_STORED_WEIGHT] = 0
            block.eliminate_zeros()
        return block

    batch_size = int(MAX_LINKS_PER_BATCH / windows.typical_row_count)
    batches = windows.query_points.split_into_batches(batch_size)
    return vstack(execution.parallel_map(build_block, batches), "csr")


def _convert_to_float32(matrix: csr_array) -> csr_array:
    arrays = (matrix.data.astype(np.float32), matrix.indices.astype(np.int32), matrix.indptr)
    return csr_array(arrays, matrix.shape)


def _multiply_matrix(matrix: csr_array, values: Array) -> Array:
    """Return ``matrix @ values``, by the vectorised loop where that applies."""
    is_block = values.dtype == np.float32 and values.shape[1:] == (BLOCK_COLUMN_COUNT,)
    if isinstance(matrix, np.ndarray) or not is_block:
        return matrix @ values
    product = np.zeros((matrix.shape[0], BLOCK_COLUMN_COUNT), np.float32)
    _add_block_product(matrix.indptr, matrix.indices, matrix.data, values.ravel(), product.ravel())
    return product


@jit_cached
def _add_block_product(
    offsets: Array, rows: Array, weights: Array, values: Array, out: Array
) -> None:
    """Add the product of a CSR matrix and a flattened block of ``values`` to the flattened ``out``.

    It is several times faster than SciPy's, since it adds four rows at once in vector registers.
    """
    width = np.uint64(BLOCK_COLUMN_COUNT)
    for query in range(len(offsets) - 1):
        out_start = np.uint64(query) * width
        last_link = offsets[query + 1] - 1
        for link_a in range(offsets[query], last_link + 1, 4):
            # Past the end of the window, the last link is repeated with the weight 0.
            link_b = min(link_a + 1, last_link)
            link_c = min(link_a + 2, last_link)
            link_d = min(link_a + 3, last_link)
            weight_a = weights[link_a]
            weight_b = weights[link_b] * np.float32(link_a + 1 <= last_link)
            weight_c = weights[link_c] * np.float32(link_a + 2 <= last_link)
            weight_d = weights[link_d] * np.float32(link_a + 3 <= last_link)
            start_a = np.uint64(rows[link_a]) * width
            start_b = np.uint64(rows[link_b]) * width
            start_c = np.uint64(rows[link_c]) * width
            start_d = np.uint64(rows[link_d]) * width
            # The bound equals width, in a form that is not a compile-time constant.
            for column in range(np.uint64(len(out) // (len(offsets) - 1))):
                out[out_start + column] += (
                    weight_a * values[start_a + column] + weight_b * values[start_b + column]
                ) + (weight_c * values[start_c + column] + weight_d * values[start_d + column])
