"""Reads precomputed distances: a matrix, or an edge list such as routing tools write."""

from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, load_npz

from ..engine import Array
from ..spatial.validation import to_float_array
from .graph_files import find_rows_by_label, read_edge_list
from .read import read_input
from .read_options import ReadOptions

_EDGE_LIST_WIDTH = 3  # from, to and distance


def read_distance_file(
    path: Path,
    origins: pd.DataFrame,
    fitted: pd.DataFrame,
    id_column: str | None,
    options: ReadOptions,
) -> Array | csr_array:
    """Read the distances from the rows of ``origins`` to the rows of ``fitted``.

    Parameters
    ----------
    path : Path
        A .npy, sparse .npz or .gwt file, or a table that holds a matrix or an edge list.
    origins, fitted : DataFrame
        The tables that correspond to the rows and to the columns of the matrix.
    id_column : str or None
        Their column that holds any labels of the file. None means row numbers from 0.
    options : ReadOptions
        Only ``encoding`` and ``decimal`` are used.

    Returns
    -------
    ndarray or csr_array of shape (len(origins), len(fitted))
        In the file's unit, with NaN for an empty cell. An edge list gives a sparse array, with the
        minimum for a repeated pair. The caller must validate the shape of a binary file.
    """

    def find_rows(labels: pd.Series, table: pd.DataFrame) -> Array:
        return find_rows_by_label(labels.astype(str).str.strip(), table, id_column, path)

    suffix = path.suffix.lower()
    shape = (len(origins), len(fitted))
    try:
        if suffix == ".npy":
            return np.load(path)
        if suffix == ".npz":
            return csr_array(load_npz(path))
        if suffix == ".gwt":
            _, table = read_edge_list(path.absolute(), suffix)
    except (LookupError, ValueError, EOFError, BadZipFile, AttributeError) as error:
        raise ValueError(f"Cannot read the distances in {path}: {error}") from error
    if suffix != ".gwt":
        table = _read_distance_table(path, shape, options)

    if _is_edge_list(table.shape[1], len(fitted)):
        row_indices = find_rows(table.iloc[:, 0], origins)
        column_indices = find_rows(table.iloc[:, 1], fitted)
        distances = pd.Series(_parse_distances(table.iloc[:, 2]))
        distances = distances.groupby([row_indices, column_indices]).min()
        pairs = (distances.index.get_level_values(0), distances.index.get_level_values(1))
        return csr_array((distances, pairs), shape)

    has_labels = table.shape[1] == len(fitted) + 1
    cells = table.iloc[:, 1:] if has_labels else table
    matrix = np.column_stack([_parse_distances(column) for _, column in cells.items()])
    if not has_labels or len(table) != len(origins):
        return matrix
    row_order = np.argsort(find_rows(table.iloc[:, 0], origins))
    column_order = np.argsort(find_rows(cells.columns.to_series(), fitted))
    return matrix[np.ix_(row_order, column_order)]


def _is_edge_list(column_count: int, fitted_count: int) -> bool:
    """Return True for a table with three columns, which is too narrow to be the matrix."""
    return column_count == _EDGE_LIST_WIDTH and fitted_count > _EDGE_LIST_WIDTH


def _read_distance_table(path: Path, shape: tuple[int, int], options: ReadOptions) -> pd.DataFrame:
    """Read an edge list or a matrix of ``shape``, with only its distances parsed as numbers."""
    options = ReadOptions(encoding=options.encoding, decimal=options.decimal, has_header=False)
    table = read_input(path, options)
    if path.suffix.lower() == ".parquet":
        return table.reset_index() if table.index.names != [None] else table
    columns = table.columns[table.notna().any()]
    is_edge_list = _is_edge_list(len(columns), shape[1])
    if _detect_header(table[columns], shape, path):
        options = replace(options, has_header=True)
        columns = read_input(path, options).columns
    matrix_label_count = 1 if len(columns) > shape[1] else 0
    label_count = 2 if is_edge_list else matrix_label_count
    options = replace(options, requested_columns=list(columns[label_count:]))
    return read_input(path, options)[columns]


def _detect_header(table: pd.DataFrame, shape: tuple[int, int], path: Path) -> bool:
    """Return True if ``table``, read without a header, starts with one below any title rows.

    Raise ValueError if it is neither an edge list nor a matrix of ``shape``.
    """
    origin_count, fitted_count = shape
    column_count = table.shape[1]
    is_mostly_filled = 2 * table.notna().sum(axis=1) > column_count
    title_count = is_mostly_filled.argmax()
    row_count = len(table) - title_count
    if _is_edge_list(column_count, fitted_count):
        first_distance = table.iloc[title_count : title_count + 1, -1].astype(str)
        first_distance = pd.to_numeric(first_distance.str.replace(",", "."), errors="coerce")
        has_header = bool(first_distance.isna().all())
        is_valid = row_count > 1 or not has_header
    else:
        has_header = row_count > origin_count
        is_valid = row_count - origin_count in (0, 1) and column_count - fitted_count in (0, 1)
    if not is_valid or (title_count and not has_header):
        raise ValueError(
            f"{path} has {row_count:,} rows and {column_count:,} filled columns. Distances must be "
            "a list with just the columns from, to and distance, in that order; or a matrix of "
            f"{origin_count:,} by {fitted_count:,}, with at most a header and a first column of "
            "labels."
        )
    return has_header


def _parse_distances(cells: pd.Series) -> Array:
    """Return the cells as floats, accepting "inf" and "infinity" in any letter case."""
    is_infinite = cells.astype(str).str.strip().str.lower().isin(["inf", "infinity"]).to_numpy()
    return np.where(is_infinite, np.inf, to_float_array(cells.mask(is_infinite)))
