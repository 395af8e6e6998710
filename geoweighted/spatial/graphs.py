"""Conversion between libpysal Graphs and the engine's sparse weight matrices."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array, vstack
lazy from libpysal.graph import Graph
lazy from libpysal.weights import W

from ..engine import Array
from ..engine.neighborhoods.windows import Windows
from ..engine.runtime import execution
from ..engine.runtime.memory import require_memory
from ..exceptions import format_names
from ..messages import Message, Option
from .locations import Places

_BYTES_PER_EDGE = 100  # approximate peak, while a matrix is converted to a Graph
# Empirical: trades the overhead of a batch against the size of its temporary arrays.
_EDGES_PER_BATCH = 2_000_000


def extract_edges(graph: object) -> tuple[pd.Index, Array, Array, Array]:
    """Return the edge list of a libpysal Graph or W.

    Returns
    -------
    labels : Index
        The node labels.
    focal, neighbor : ndarray of int, shape (edges,)
        The ends of each edge, as positions in ``labels``.
    weights : ndarray, shape (edges,)
    """
    if isinstance(graph, W):
        edges = graph.sparse.tocoo()
        return pd.Index(graph.id_order), edges.row, edges.col, np.asarray(edges.data, float)
    if not isinstance(graph, Graph):
        raise TypeError(
            Message(t"{Option('graph')} takes a libpysal Graph or W, not a {type(graph).__name__}.")
        )
    edges = graph.adjacency.index
    labels = graph.unique_ids
    focal, neighbor = (
        labels.get_indexer(level)[codes]
        for level, codes in zip(edges.levels, edges.codes, strict=True)
    )
    return labels, focal, neighbor, graph.adjacency.to_numpy(float)


def read_graph(graph: object, places: Places) -> csr_array:
    """Validate a graph, and return its weights (places, places) in query order.

    Nodes are matched to rows by label. A binary graph gets self-weights of 1; a weighted graph
    must have its own.
    """
    index = places.table.index
    require_unique_index(index)
    labels, focal, neighbor, weights = extract_edges(graph)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("The graph has negative or infinite weights. All must be finite and >= 0.")
    _check_labels(labels, index, index[places.rows])

    matrix = csr_array((weights, (focal, neighbor)), shape=(len(labels), len(labels)))
    lacks_self_weight = matrix.diagonal() == 0
    is_binary = ((weights == 0) | (weights == 1)).all()
    if is_binary:
        matrix = matrix + diags_array(lacks_self_weight.astype(float))
    elif (lacks_self_weight & (matrix.sum(axis=1) > 0)).any():
        expression = "Graph.from_W(w)" if isinstance(graph, W) else "graph"
        raise ValueError(
            "The graph is weighted but has no self-weights, so the weight of a place in its own "
            f"window is unknown. Set it to the kernel's peak, with {expression}."
            "assign_self_weight(1), or build the graph with geoweighted.weights.knn."
        )
    order = labels.get_indexer(index[places.rows])
    matrix = csr_array(matrix[order][:, order])
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


def _check_labels(graph_labels: pd.Index, index: pd.Index, used_labels: pd.Index) -> None:
    """Raise ValueError unless the graph has all ``used_labels``, and none outside ``index``."""
    missing_labels = used_labels[~used_labels.isin(graph_labels)]
    if len(missing_labels):
        raise ValueError(
            f"The graph lacks the rows labelled {format_names(missing_labels)}. Rows are matched "
            "by the layer's index: build the graph from this layer."
        )
    extra_labels = graph_labels[~graph_labels.isin(index)]
    if len(extra_labels):
        raise ValueError(
            f"The graph has labels that the layer's index lacks: {format_names(extra_labels)}. "
            "Build it from this layer, or pass graph.subgraph(layer.index)."
        )


def require_unique_index(index: pd.Index) -> None:
    """Raise ValueError if ``index`` has duplicates, which cannot be matched by label."""
    if not index.is_unique:
        raise ValueError(
            "Graphs and labelled distances are matched to rows by label, but the index has "
            f"duplicates: {format_names(index[index.duplicated()].unique())}. Call "
            "layer.reset_index(drop=True)."
        )


def require_edge_memory(edge_count: float, bytes_per_edge: int) -> None:
    """Raise MemoryError if a graph of ``edge_count`` edges would not fit in memory."""
    require_memory(
        edge_count * bytes_per_edge,
        f"A graph of about {edge_count:,.0f} links",
        "Narrow the bandwidth, or merge rows that share a location. "
        "A fit with a bandwidth in place of a graph stores no weights.",
    )


def require_graph_memory(windows: Windows, bytes_per_edge: int) -> None:
    """Raise MemoryError if the weights of ``windows`` would not fit in memory as a graph.

    This counts the rows in every window, which takes a pass over them.
    """
    # The estimate fails fast. The exact count also finds large groups of coincident points.
    require_edge_memory(windows.typical_row_count * len(windows.query_points), bytes_per_edge)
    require_edge_memory(windows.count_neighbors().sum(), bytes_per_edge)


def windows_to_graph(windows: Windows, places: Places) -> Graph:
    """Return the weights of ``windows`` as a Graph on the index of ``places.table``."""
    require_unique_index(places.table.index)
    require_graph_memory(windows, _BYTES_PER_EDGE)
    batch_size = int(_EDGES_PER_BATCH / windows.typical_row_count)
    batches = windows.query_points.split_into_batches(batch_size)
    edges = vstack(execution.parallel_map(windows.build_weight_matrix, batches), "coo")
    return make_graph(edges.row, edges.col, edges.data, places.table.index, places.rows)


def make_graph(
    focal: Array, neighbor: Array, weights: Array, index: pd.Index, rows: Array
) -> Graph:
    """Build a Graph on the labels of ``index`` from an edge list.

    ``focal`` and ``neighbor`` (edges,) are positions in ``rows``, which are positions in ``index``.
    Labels outside ``rows`` become isolates.
    """
    index = index.to_flat_index()
    # libpysal represents an isolate as a self-loop of weight zero.
    isolates = np.setdiff1d(np.arange(len(index)), rows)
    endpoints = [np.concatenate([rows[positions], isolates]) for positions in (focal, neighbor)]
    # The round trip through CSR sorts the edges.
    edges = csr_array(
        (np.append(weights, np.zeros(len(isolates))), endpoints), shape=(len(index), len(index))
    ).tocoo()
    pairs = pd.MultiIndex([index, index], [edges.row, edges.col], names=["focal", "neighbor"])
    return Graph(pd.Series(edges.data, pairs, name="weight"), is_sorted=True)
