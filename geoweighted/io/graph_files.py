"""Reads spatial weights in the file formats of libpysal and GeoDa."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
lazy from libpysal.graph import Graph

from ..engine import Array
from ..exceptions import format_names
from ..messages import Message, Option
from .read_options import normalize_name

_GRAPH_SUFFIXES = (".gal", ".gwt", ".kwt", ".parquet")
_EDGE_COLUMNS = ["focal", "neighbor", "weight"]
# Empirical. The rank correlation with map distance is near 1 for distances in any unit, and
# negative for weights that decay.
_MIN_DISTANCE_CORRELATION = 0.5


def read_graph_file(path: Path, layer: gpd.GeoDataFrame, id_column: str | None) -> Graph:
    """Read a weights file as a graph on the index of ``layer``.

    ``id_column`` holds the labels that the file uses. The default is the column that its header
    names, or else row numbers from 0. The distances in a GeoDa .gwt file become weights of 1.
    """
    suffix = path.suffix.lower()
    if suffix not in _GRAPH_SUFFIXES:
        raise ValueError(
            Message(t"{Option('graph')} takes a {', '.join(_GRAPH_SUFFIXES)} file, not {path}.")
        )
    try:
        header, edges = read_edge_list(path.absolute(), suffix)
    except (IndexError, KeyError, ValueError) as error:
        raise ValueError(f"Cannot read the graph in {path}: {error}") from error
    if id_column is None:
        id_column = _find_id_column(header, layer)
    focal = find_rows_by_label(edges["focal"], layer, id_column, path)
    neighbor = find_rows_by_label(edges["neighbor"], layer, id_column, path)
    weights = edges["weight"].to_numpy(float)
    if suffix == ".gwt" and not _are_weights(weights, focal == neighbor):
        is_from_libpysal = header[2:] == ["Unknown", "Unknown"]
        if is_from_libpysal or not _are_distances(weights, focal, neighbor, layer):
            raise ValueError(
                f"The third column of {path} holds neither GeoDa's distances nor weights that "
                "include self-weights. Save the neighbours alone as .gal, or kernel weights "
                "with their diagonal as .kwt."
            )
        weights = np.ones(len(weights))
    # An isolate has no line in the file, but the header's row count includes it.
    if str(len(layer)) in header[:2]:
        isolates = np.setdiff1d(np.arange(len(layer)), focal)
        focal = np.r_[focal, isolates]
        neighbor = np.r_[neighbor, isolates]
        weights = np.r_[weights, np.zeros(len(isolates))]
    order = np.lexsort([neighbor, focal])
    return Graph.from_arrays(
        layer.index[focal[order]], layer.index[neighbor[order]], weights[order]
    )


def _find_id_column(header: list[str], layer: pd.DataFrame) -> str | None:
    """Return the column that GeoDa's header, "0 ROW_COUNT LAYER ID_COLUMN", names, if any."""
    if len(header) < 4:
        return None
    key = normalize_name(header[-1].strip('"'))
    return next((name for name in layer if normalize_name(name) == key), None)


def read_edge_list(path: Path, suffix: str) -> tuple[list[str], pd.DataFrame]:
    """Return the header's tokens, and a table with the columns focal, neighbor and weight.

    The labels of a text format stay text, whereas libpysal would read 01 as 1.
    """
    if suffix == ".parquet":
        return [], pd.read_parquet(path).reset_index()[_EDGE_COLUMNS]
    with path.open(encoding="utf-8-sig") as file:
        header = file.readline().split()
        if suffix == ".gal":
            return header, _parse_gal_records(file.read())
        edges = pd.read_csv(file, sep=r"\s+", header=None, dtype=str, na_filter=False)
    return header, edges.set_axis(_EDGE_COLUMNS, axis=1).astype({"weight": float})


def _parse_gal_records(text: str) -> pd.DataFrame:
    """Parse records of "LABEL COUNT NEIGHBOR ...". An isolate gets a self-edge of weight 0."""
    tokens = iter(text.split())
    edges = []
    for label in tokens:
        neighbor_count = int(next(tokens, ""))
        if neighbor_count > 0:
            edges += [(label, next(tokens, ""), 1) for _ in range(neighbor_count)]
        else:
            edges.append((label, label, 0))
    return pd.DataFrame(edges, columns=_EDGE_COLUMNS)


def find_rows_by_label(
    labels: pd.Series, table: pd.DataFrame, id_column: str | None, path: Path
) -> Array:
    """Return the row position in ``table`` of each of the ``labels`` from the file ``path``.

    They are matched with ``id_column``, or with row numbers from 0 if that is None: as text, or
    else as numbers. Raise ValueError unless each matches exactly one row.
    """
    row_labels = table[id_column] if id_column else pd.Series(range(len(table)))
    codes, unique_labels = pd.factorize(labels)
    for make_keys in (
        lambda values: values.astype(str).str.replace(" ", "_"),  # as libpysal writes them
        lambda values: pd.to_numeric(values, errors="coerce"),
    ):
        row_keys = pd.Index(make_keys(row_labels))
        file_keys = make_keys(unique_labels)
        if row_keys.is_unique and not file_keys.hasnans and file_keys.isin(row_keys).all():
            return row_keys.get_indexer(file_keys)[codes]
    expected = f"unique values of {id_column!r}" if id_column else "row numbers from 0"
    raise ValueError(
        Message(
            t"The labels in {path}, such as {format_names(unique_labels[:3])}, are not {expected}. "
            t"Name the column that holds them with {Option('graph_id')}."
        )
    )


def _are_weights(values: Array, is_self_edge: Array) -> bool:
    """Return True if a self-edge is positive, which no distance is, or all other edges are 1."""
    return bool((values[is_self_edge] > 0).any() or (values[~is_self_edge] == 1).all())


def _are_distances(values: Array, focal: Array, neighbor: Array, layer: gpd.GeoDataFrame) -> bool:
    """Return True if ``values`` are constant, or increase with the distance between centroids."""
    if np.ptp(values) == 0:
        return True
    centroids = shapely.centroid(layer.geometry.to_numpy())
    distances = shapely.distance(centroids[focal], centroids[neighbor])
    correlations = pd.DataFrame({"file": values, "map": distances}).corr("spearman")
    return bool(correlations.loc["file", "map"] > _MIN_DISTANCE_CORRELATION)
