"""The arrays in which compiled code takes features and returns sums, and the loops on them."""

from typing import NamedTuple

import numpy as np

from .. import Array
from ..runtime.compiler import ArrayIndex, jit_allocating, jit_no_refcount

# Rows whose features are built and summed at once. Empirical: a block must fit in the processor's
# cache, and be large enough to repay a BLAS call.
ROWS_PER_BLOCK = 512


class FeatureTable(NamedTuple):
    """The features of each row: its ``columns`` less a centre, then products of earlier features.

    Attributes
    ----------
    columns : ndarray of shape (columns, rows)
    row_counts : ndarray of shape (rows,)
        How many observations each row represents. A row with 0 is omitted from every window.
    product_pairs : ndarray of int of shape (products, 2)
        The indices of each product's two factors among the features.
    is_centered : ndarray of bool of shape (columns,)
        The columns from which a centre is subtracted, to limit cancellation.
    feature_ranges : ndarray of int of shape (2, 2)
        The start and stop of the features that are summed with the weights, then of those that
        are summed with the squared weights.
    """

    columns: Array
    row_counts: Array
    product_pairs: Array
    is_centered: Array
    feature_ranges: Array


class WindowSums(NamedTuple):
    """The weighted sums of a `FeatureTable` over a batch of windows.

    Attributes
    ----------
    weight_sums : ndarray of shape (features in the first range, windows)
        The sums under the weights.
    squared_weight_sums : ndarray of shape (features in the second range, windows)
        The sums under the squared weights.
    center : ndarray of shape (columns, windows)
        What was subtracted from each column.
    row_counts : ndarray of shape (windows,)
        The number of rows with a positive weight. The Gauss transform gives a lower bound.
    """

    weight_sums: Array
    squared_weight_sums: Array
    center: Array
    row_counts: Array

    @classmethod
    def zeros(cls, table: FeatureTable, window_count: int) -> WindowSums:
        """Return zeroed sums of the right shapes for ``table``."""
        weighted_count, squared_count = (stop - start for start, stop in table.feature_ranges)
        return cls(
            weight_sums=np.zeros((weighted_count, window_count)),
            squared_weight_sums=np.zeros((squared_count, window_count)),
            center=np.zeros((len(table.columns), window_count)),
            row_counts=np.zeros(window_count),
        )

    def assign_columns(self, indices: Array, replacement: WindowSums) -> None:
        """Overwrite the windows at ``indices`` with those of ``replacement``."""
        for destination, source in zip(self, replacement, strict=True):
            destination[..., indices] = source


@jit_no_refcount
def gather_centered_columns(columns: Array, rows: Array, center: Array, out: Array) -> None:
    """Set ``out[c, i]`` to ``columns[c, rows[i]] - center[c]``."""
    for column in range(len(columns)):
        offset = center[column]
        for i in range(len(rows)):
            # An unsigned index spares numba's check for negative ones.
            out[column, i] = columns[column, np.uint64(rows[i])] - offset


@jit_allocating
def fill_features(table: FeatureTable, rows: Array, center: Array, buffer: Array) -> Array:
    """Compute the features of ``rows`` in the flat ``buffer``. Return the view (features, rows)."""
    columns = table.columns
    product_pairs = table.product_pairs
    feature_count = len(columns) + len(product_pairs)
    features = buffer[: feature_count * len(rows)].reshape((feature_count, len(rows)))
    gather_centered_columns(columns, rows, center, features)
    for pair in range(len(product_pairs)):
        product = features[len(columns) + pair]
        left = features[product_pairs[pair, 0]]
        right = features[product_pairs[pair, 1]]
        for i in range(len(rows)):
            product[i] = left[i] * right[i]
    return features


@jit_allocating
def accumulate_product(features: Array, weights: Array, totals: Array, start: ArrayIndex) -> None:
    """Add ``features @ weights.T`` to the columns of ``totals`` from ``start`` on."""
    product = np.dot(features, weights.T)
    for feature in range(len(features)):
        source = product[feature]
        destination = totals[feature, start:]
        for i in range(len(source)):
            destination[i] += source[i]


@jit_allocating
def accumulate_sums(
    features: Array, weights: Array, feature_ranges: Array, sums: WindowSums, start: int
) -> None:
    """Add a block of ``features`` (features, rows) to the sums of the windows from ``start`` on.

    ``weights`` (windows, rows) is squared in place if the squared weights are needed.
    """
    weighted_features = features[feature_ranges[0, 0] : feature_ranges[0, 1]]
    accumulate_product(weighted_features, weights, sums.weight_sums, start)
    if len(sums.squared_weight_sums):
        for window in range(len(weights)):
            window_weights = weights[window]
            for i in range(len(window_weights)):
                window_weights[i] *= window_weights[i]
        squared_features = features[feature_ranges[1, 0] : feature_ranges[1, 1]]
        accumulate_product(squared_features, weights, sums.squared_weight_sums, start)
