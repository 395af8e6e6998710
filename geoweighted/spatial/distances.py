"""Conversion of the option ``distances``, in any accepted form, to one sparse matrix."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse

from ..engine import Array
from ..engine.runtime.memory import require_memory
from ..exceptions import format_names
from ..messages import Hint, Message, Option
from .graphs import extract_edges, require_unique_index
from .locations import Places

type AxisLabels = tuple[pd.Index, pd.Index]

_BYTES_PER_PAIR = 60  # approximate peak, including the copies that reordering and sorting make


def read_distances(distances: Any, origins: Places, fitted: Places) -> csr_array:
    """Validate the user's distances, and reorder both axes to query order.

    Parameters
    ----------
    distances : array, sparse matrix, DataFrame, or libpysal Graph or W
        One row for each row of ``origins.table``, and one column for each of ``fitted.table``.
        Labelled forms are matched by label. Infinite, masked and unstored pairs are unreachable.
    origins, fitted : Places
        If they are the same object, the diagonal is replaced with zeros.

    Returns
    -------
    csr_array, shape (origins, fitted rows)
        In the user's unit. Unreachable pairs are not stored, and a stored zero is a distance.
    """
    is_square = origins is fitted
    matrix, labels = _to_matrix(distances)
    _check_shape_and_dtype(matrix, origins, fitted)
    rows = origins.rows
    columns = fitted.rows
    if labels is not None:
        row_labels, column_labels = labels
        rows = _find_label_positions(row_labels, origins.table.index)[rows]
        columns = _find_label_positions(column_labels, fitted.table.index)[columns]
    require_memory(
        _BYTES_PER_PAIR * matrix.size,
        "Sorting the distances",
        "Pass a sparse matrix that leaves out the pairs beyond any useful bandwidth.",
    )
    pairs = _select_submatrix(matrix, rows, columns)

    entry_rows = np.arange(len(rows), dtype=np.int32).repeat(np.diff(pairs.indptr))
    is_diagonal = (pairs.indices == entry_rows) & is_square
    invalid_entries = np.flatnonzero(~(pairs.data >= 0) & ~is_diagonal)
    if len(invalid_entries):
        entry = invalid_entries[0]
        origin = origins.table.index[origins.rows[entry_rows[entry]]]
        destination = fitted.table.index[fitted.rows[pairs.indices[entry]]]
        raise ValueError(
            Message(
                t"{Option('distances')} has {len(invalid_entries):,} negative or NaN values, such "
                t"as {pairs.data[entry]} from row {format_names([origin])} to "
                t"{format_names([destination])}. For an unreachable pair, use "
                t"{Hint('numpy.inf', 'inf')}."
            )
        )
    pairs = _filter_entries(pairs, np.isfinite(pairs.data) & ~is_diagonal)
    return _insert_zero_diagonal(pairs) if is_square else pairs


def _to_matrix(distances: Any) -> tuple[Any, AxisLabels | None]:
    """Return a dense or sparse matrix, and its row and column labels if it has any."""
    if isinstance(distances, pd.DataFrame):
        labels = (distances.index, distances.columns)
        if all(dtype.kind in "fiu" for dtype in distances.dtypes):
            return distances.to_numpy(float, na_value=np.nan), labels
        return distances.to_numpy(), labels
    if isinstance(distances, np.ma.MaskedArray) and distances.dtype.kind in "fiu":
        return np.ma.filled(distances.astype(float), np.inf), None
    if type(distances).__module__.startswith("libpysal"):  # isinstance would import libpysal
        ids, focal, neighbor, lengths = extract_edges(distances)
        return csr_array((lengths, (focal, neighbor)), (len(ids), len(ids))), (ids, ids)
    return (distances if issparse(distances) else np.asarray(distances)), None


def _check_shape_and_dtype(matrix: Any, origins: Places, fitted: Places) -> None:
    expected_shape = (len(origins.table), len(fitted.table))
    if matrix.shape != expected_shape or matrix.dtype.kind not in "fiu":
        origin_noun = "row" if origins is fitted else "new place"
        raise ValueError(
            Message(
                t"{Option('distances')} must be numbers of the shape {expected_shape}, with a row "
                t"for each {origin_noun} and a column for each fitted row; got {matrix.dtype} of "
                t"the shape {matrix.shape}."
            )
        )


def _find_label_positions(labels: pd.Index, index: pd.Index) -> Array:
    """Return the position in ``labels`` of each label of a table's ``index``."""
    if labels.equals(index):
        return np.arange(len(index))
    require_unique_index(index)
    missing_labels = index[~index.isin(labels)]
    if len(missing_labels):
        raise ValueError(
            Message(
                t"{Option('distances')} lacks the labels {format_names(missing_labels)}, and has "
                t"{format_names(labels[:3])}. Rows are matched by the layer's index. To match them "
                t"by position, pass an array."
            )
        )
    return labels.get_indexer(index)


def _select_submatrix(matrix: Any, rows: Array, columns: Array) -> csr_array:
    """Select ``rows`` and ``columns``. Every cell of a dense matrix is stored, zeros included."""
    if issparse(matrix):
        return csr_array(matrix, dtype=float)[rows][:, columns]
    values = np.asarray(matrix, float)[np.ix_(rows, columns)].ravel()
    indices = np.tile(np.arange(len(columns), dtype=np.int32), len(rows))
    return csr_array((values, indices, np.arange(len(rows) + 1) * len(columns)))


def _filter_entries(matrix: csr_array, is_retained: Array) -> csr_array:
    """Keep the flagged stored entries. SciPy's own operations would also drop explicit zeros."""
    indptr = matrix.indptr - np.searchsorted(np.flatnonzero(~is_retained), matrix.indptr)
    return csr_array((matrix.data[is_retained], matrix.indices[is_retained], indptr), matrix.shape)


def _insert_zero_diagonal(matrix: csr_array) -> csr_array:
    """Store an explicit zero on the diagonal, as the first entry of each row."""
    row_starts = matrix.indptr[:-1]
    row_count = len(row_starts)
    values = np.insert(matrix.data, row_starts, 0)
    indices = np.insert(matrix.indices, row_starts, np.arange(row_count))
    return csr_array((values, indices, matrix.indptr + np.arange(row_count + 1)), matrix.shape)
