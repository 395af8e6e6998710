"""The scores of the residuals in nested cells, and their contrasts between siblings."""

import numpy as np
from scipy.sparse import csr_array, vstack

from ...engine import Array
from ...engine.neighborhoods.weight_matrix import BLOCK_COLUMN_COUNT, SparseWeightMatrix
from .linear_operator import ClusteredErrors
from .response_operator import AnchoredFit

_DEPTH_STEP = 2  # a cell is compared with its quarters, so that both axes count
# Predictors are centred within blocks of half a window, so that the level's field hardly enters
# a slope's scores. With fewer points in a block, centring would remove too much of a predictor.
_BLOCKS_PER_WINDOW = 2
_MIN_BLOCK_POINT_COUNT = 8
MIN_RELATIVE_VARIANCE = 1e-6  # a smaller variance of a float32 column is mostly rounding error
# A fit follows a field between nodes that hold at least this fraction of a window's effective rows.
_MIN_FOLLOWED_NODE_SIZE = 0.25


class CellScores:
    """Sums weight × column × residual in the cells, for each field's column."""

    def __init__(self, fit: AnchoredFit, weights: Array, errors: ClusteredErrors) -> None:
        cells = fit.cells
        centered = _center_columns(fit, weights)
        columns = _whiten_columns(centered, weights)
        factors = columns * weights
        self._matrix = store_for_blocks(vstack(list(map(cells.build_sum_matrix, factors)), "csr"))
        self._squared_factors = (factors**2).astype(np.float32)
        self._cluster_matrices = []
        if errors.has_clusters:
            cluster_indices = np.unique(errors.cluster_ids, return_inverse=True)[1]
            entries = (cluster_indices, np.arange(len(weights)))
            self._cluster_matrices = [
                store_for_blocks(csr_array((row, entries))) for row in factors
            ]
        row_scores = factors * errors.errors
        self._cluster_totals = np.array(
            [row @ errors.sum_by_cluster(row)[errors.cluster_ids] for row in row_scores]
        )

        finest_depth = len(cells).bit_length() - 1
        self._depths = [*range(0, finest_depth, _DEPTH_STEP), finest_depth]
        sum_matrix = cells.build_sum_matrix(np.ones(len(weights)))
        information = (factors * columns) @ sum_matrix.T
        information += MIN_RELATIVE_VARIANCE * weights.sum() / len(cells)
        self._information = self._sum_nodes(information)
        self._field_terms = fit.field_terms.copy()
        self._field_terms[0] = 0  # an intercept is an extrapolation, which makes it too noisy
        self._own_gains = ((factors * centered) @ sum_matrix.T).astype(np.float32)
        max_node_count = cells.has_fit.sum() / (_MIN_FOLLOWED_NODE_SIZE * cells.window_size)
        steps = range(len(self._depths) - 1)
        self._partial_steps = [
            step for step in steps if 2 ** self._depths[step + 1] <= max_node_count
        ]
        self._steps = [*steps, *self._partial_steps]
        self._variances = self._sum_nodes(row_scores**2 @ sum_matrix.T)

    def _sum_nodes(self, values: Array) -> list[Array]:
        """Return the sums (fields, nodes, ...) of ``values`` (fields, cells, ...) at each depth."""
        sums = [values]
        for depth in reversed(self._depths[:-1]):
            sums.append(sums[-1].reshape(len(values), 2**depth, -1, *values.shape[2:]).sum(axis=2))
        return sums[::-1]

    def compute_contrasts(self, residuals: Array, coefficients: Array) -> list[Array]:
        """Return by depth the sum of squares (fields, nodes, 32) between each node's children.

        Those of the ``residuals`` (rows, 32) come first. Between nodes about as wide as a window,
        most of a slope's field is in the ``coefficients`` (cells, terms, 32), so the contrasts of
        the partial residuals follow for those depths.
        """
        scores = self._matrix.multiply(residuals).reshape(*self._own_gains.shape, -1)
        surfaces = np.tensordot(self._field_terms, coefficients, (1, 1))
        surfaces -= surfaces.mean(axis=1, keepdims=True)
        surfaces *= self._own_gains[..., None]
        surfaces += scores
        sums = [self._sum_nodes(scores)] * (len(self._depths) - 1)
        sums += [self._sum_nodes(surfaces)] * len(self._partial_steps)
        contrasts = []
        for index, node_sums in zip(self._steps, sums, strict=True):
            parents, children = node_sums[index : index + 2]
            parent_information, information = self._information[index : index + 2]
            shape = (*parents.shape[:2], -1, BLOCK_COLUMN_COUNT)
            information = information.reshape(*shape[:3], 1).astype(np.float32)
            means = parents / parent_information[..., None].astype(np.float32)
            deviations = children.reshape(shape) - information * means[:, :, None]
            contrasts.append(np.einsum("fnc,fncm->fnm", 1 / information[..., 0], deviations**2))
        return contrasts

    def compute_cluster_fractions(self, residuals: Array) -> Array:
        """Return the clusters' summed squared scores (fields, 32), over those of the errors."""
        if self._cluster_matrices:
            sums = np.array(
                [(matrix.multiply(residuals) ** 2).sum(axis=0) for matrix in self._cluster_matrices]
            )
        else:
            sums = self._squared_factors @ residuals**2
        return sums / self._cluster_totals[:, None]

    def count_degrees_of_freedom(self, contrasts: list[Array]) -> Array:
        """Return those (depths, fields) of the sums of the first column of ``contrasts``.

        They are the smaller of two Satterthwaite approximations: from the nodes' error variances,
        and from the contrasts themselves, which a few nodes dominate if a field is not stationary.
        The other columns must be those of noise.
        """
        counts = []
        for index, squares in zip(self._steps, contrasts, strict=True):
            child_count = 2 ** (self._depths[index + 1] - self._depths[index])
            variances = self._variances[index + 1] / self._information[index + 1]
            expected = _count_effective_terms(variances) * (1 - 1 / child_count)
            # The mean square of a χ² variable with m degrees of freedom is m (m + 2).
            observed = _count_effective_terms(squares[..., 0].astype(float)) * (child_count + 1)
            counts.append(np.minimum(expected, observed))
        # Partial residuals count by the part of their noise that the residuals lack.
        noise = sum_contrasts(contrasts)[..., 1:].sum(axis=-1)
        first_partial = len(self._depths) - 1
        fractions = np.ones(noise.shape)
        fractions[first_partial:] -= noise[self._partial_steps] / noise[first_partial:]
        return np.array(counts) * np.maximum(fractions, 0)


def _count_effective_terms(values: Array) -> Array:
    return values.sum(axis=1) ** 2 / (values**2).sum(axis=1)


def sum_contrasts(contrasts: list[Array]) -> Array:
    """Return the totals (depths, fields, 32) over the nodes."""
    return np.array([squares.sum(axis=1, dtype=float) for squares in contrasts])


def store_for_blocks(matrix: csr_array) -> SparseWeightMatrix:
    return SparseWeightMatrix(matrix).to_float32()


def _center_columns(fit: AnchoredFit, weights: Array) -> Array:
    """Return the fields' columns, with the slopes' centred within blocks of cells."""
    cells = fit.cells
    block_count = min(
        _BLOCKS_PER_WINDOW * cells.has_fit.sum() / cells.window_size,
        cells.point_count / _MIN_BLOCK_POINT_COUNT,
    )
    blocks = cells.cell_of_row >> max(round(np.log2(len(cells) / max(block_count, 1))), 0)
    block_weights = np.bincount(blocks, weights)
    columns = fit.field_columns.astype(float)
    for slope in columns[1:]:
        slope -= np.nan_to_num(np.bincount(blocks, slope * weights) / block_weights)[blocks]
    return columns


def _whiten_columns(columns: Array, weights: Array) -> Array:
    """Decorrelate the slopes' ``columns`` symmetrically, so that their scores are independent."""
    slopes = columns[1:]
    covariance = slopes * weights @ slopes.T / weights.sum()
    scales = np.maximum(covariance.diagonal(), MIN_RELATIVE_VARIANCE**2) ** -0.5
    variances, axes = np.linalg.eigh(covariance * scales * scales[:, None])
    whitening = axes * np.maximum(variances, MIN_RELATIVE_VARIANCE) ** -0.5 @ axes.T
    return np.vstack([columns[0], whitening * scales @ slopes])
