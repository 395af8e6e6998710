"""A regression as a linear map from any response to the coefficients at some of its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Protocol, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from ...engine import Array
from ...engine.neighborhoods.weight_matrix import SparseWeightMatrix
from ...engine.neighborhoods.windows import Windows
from ...engine.runtime import execution
from ...engine.summation.neighbor_lists import MAX_LINKS_PER_BATCH
from .cells import Cells
from .data import RegressionData

# Added to the diagonal of a window's normal equations, relative to it, so that aliased columns
# amplify rounding error by at most the reciprocal: ten times the epsilon of float32, and the
# solver's own threshold for aliasing in float64.
_SINGLE_PRECISION_RIDGE = 1e-6
_DOUBLE_PRECISION_RIDGE = 1e-10
_MAX_PARALLEL_ROWS = 1_000_000  # of blocks in progress, which take about 500 bytes a row


@dataclass(frozen=True, eq=False)
class TermBasis:
    """Columns of unit scale, in which a `ResponseOperator` gives the coefficients.

    Attributes
    ----------
    centers, scales : arrays of shape (slopes,)
        A slope's column is its predictor in `RegressionData`, less its centre, over its scale.
    intercept_point : array of shape (slopes,), or None
        The predictors at which the reported intercept is the fit. None without an intercept.
    """

    centers: Array
    scales: Array
    intercept_point: Array | None

    @classmethod
    def from_data(cls, data: RegressionData, has_local_intercept: bool) -> Self:
        """Centre the predictors if a local intercept absorbs the shift, and scale them."""
        zero = -data.spec.predictor_origin
        weights = data.case_weights / data.case_weights.sum()
        centers = data.predictors @ weights if has_local_intercept else zero
        scales = np.sqrt((data.predictors - centers[:, None]) ** 2 @ weights)
        return cls(centers, np.where(scales, scales, 1), zero if data.spec.has_intercept else None)

    @property
    def has_intercept(self) -> bool:
        return self.intercept_point is not None

    def build_design(self, predictors: Array) -> Array:
        """Return the columns (terms, rows) for ``predictors`` (slopes, rows)."""
        columns = (predictors - self.centers[:, None]) / self.scales[:, None]
        if not self.has_intercept:
            return columns
        return np.vstack([np.ones(predictors.shape[1]), columns])

    def build_reporting_matrix(self) -> Array:
        """Return the matrix (terms, terms) from coefficients in this basis to the reported ones."""
        if self.intercept_point is None:
            return np.diag(1 / self.scales)
        matrix = np.diag(np.append(1, 1 / self.scales))
        matrix[0] = self.build_design(self.intercept_point[:, None])[:, 0]
        return matrix


def map_blocks[Result](
    function: Callable[[int], Result], count: int, row_count: int
) -> list[Result]:
    """Call ``function`` on each index below ``count``, in as many threads as memory allows."""
    group_size = max(_MAX_PARALLEL_ROWS // row_count, 2)
    groups = batched(range(count), group_size, strict=False)
    return [result for group in groups for result in execution.parallel_map(function, group)]


class ResponseOperator(Protocol):
    """The map R from a (working) response to the coefficients at the anchor rows, without a ridge.

    The coefficients are those of the model's `TermBasis`.
    """

    def apply_to_responses(self, responses: Array) -> Array:
        """Return R times float32 ``responses`` (rows, 32), as (anchors, terms, 32)."""

    def apply_transposed(self, loadings: Array) -> Array:
        """Return Rᵀ times ``loadings`` (anchors, terms, columns), as (rows, columns)."""


@dataclass(frozen=True, eq=False)
class AnchoredFit:
    """A model as a weighted least squares fit at the anchors of ``cells``.

    Attributes
    ----------
    windows : Windows
        The narrowest ones.
    cells : Cells
    basis : TermBasis
    design : array of shape (terms, rows)
        The columns of ``basis``.
    response, weights : arrays of shape (rows,)
        For a GLM, the working ones at each row's own fit.
    operator : ResponseOperator
    is_held : boolean array of shape (terms,)
        The terms that are global by the user's choice.

    Notes
    -----
    The level has a random field, and so has each slope that is not held. The level's field is the
    true intercept's variation if there is an intercept that is not held, and otherwise error.
    """

    windows: Windows
    cells: Cells
    basis: TermBasis
    design: Array
    response: Array
    weights: Array
    operator: ResponseOperator
    is_held: Array

    @cached_property
    def field_terms(self) -> Array:
        """A matrix (fields, terms) with a 1 where a field is the variation of a coefficient."""
        terms = np.diag(~self.is_held).astype(np.float32)
        first_slope = int(self.basis.has_intercept)
        level = terms[0] if first_slope else np.zeros_like(terms[0])
        return np.vstack([level, terms[first_slope:][~self.is_held[first_slope:]]])

    @cached_property
    def field_columns(self) -> Array:
        """What each field is multiplied by in the response, as float32 (fields, rows)."""
        slopes = self.field_terms[1:] @ self.design
        return np.vstack([np.ones(len(self.weights)), slopes]).astype(np.float32)


def select_anchor_windows(windows: Windows, anchor_rows: Array) -> tuple[Windows, Array]:
    """Return the windows at ``anchor_rows``, and the permutation that sorts those rows for them."""
    order = np.argsort(anchor_rows)
    query_points = windows.spatial_index.query_points.select(anchor_rows[order])
    return windows.with_query_points(query_points), order


class WindowResponseOperator:
    """The `ResponseOperator` (XᵀWX)⁻¹XᵀW of one least squares fit in each window.

    Parameters
    ----------
    windows : Windows
    anchor_rows : integer array of shape (anchors,)
    design : array of shape (terms, rows)
    weights : array of shape (rows,)
    """

    def __init__(self, windows: Windows, anchor_rows: Array, design: Array, weights: Array) -> None:
        anchor_windows, order = select_anchor_windows(windows, anchor_rows)
        anchor_windows = anchor_windows.approximation
        self._order = order
        self._positions = np.argsort(order)
        self._weighted_design = design * (weights / weights.mean())

        def build_block(batch: slice) -> tuple[csr_array, Array]:
            """Return float32 kernel weights, and XᵀWX under exactly those."""
            block = anchor_windows.build_weight_matrix(batch)
            # A fit is invariant to the scale of its weights, and so their rounding must be.
            maxima = np.maximum.reduceat(block.data, block.indptr[:-1])
            weights = (block.data / maxima.repeat(np.diff(block.indptr))).astype(np.float32)
            is_reached = np.bincount(block.indices) > 0
            rows = np.flatnonzero(is_reached)
            columns = (is_reached.cumsum() - 1)[block.indices]
            compact = csr_array((weights.astype(float), columns, block.indptr))
            gram = [
                compact @ (design[:, rows] * column[rows]).T for column in self._weighted_design
            ]
            indices = (block.indices.astype(np.int32), block.indptr.astype(np.int32))
            return csr_array((weights, *indices), block.shape), np.stack(gram, axis=1)

        batch_size = int(MAX_LINKS_PER_BATCH / anchor_windows.typical_row_count)
        batches = anchor_windows.query_points.split_into_batches(batch_size)
        blocks, grams = zip(*execution.parallel_map(build_block, batches), strict=True)
        self._kernel_weights = SparseWeightMatrix(vstack(blocks, "csr"))
        self._gram = np.concatenate(grams)
        self._block_inverse = self._invert_gram(_SINGLE_PRECISION_RIDGE).astype(np.float32)

    def _invert_gram(self, ridge: float) -> Array:
        """Return each window's (XᵀWX)⁻¹, with zeros for a column that is zero in the window."""
        diagonal = np.einsum("ajj->aj", self._gram)
        scales = np.where(diagonal > np.finfo(np.float32).eps ** 2, diagonal**-0.5, 0)
        outer_scales = scales[:, None] * scales[..., None]
        identity = np.eye(diagonal.shape[1])
        return np.linalg.inv(self._gram * outer_scales + ridge * identity) * outer_scales

    def apply_to_responses(self, responses: Array) -> Array:
        sums = np.empty((*self._gram.shape[:2], responses.shape[1]), np.float32)
        products = np.empty_like(responses)
        for term, column in enumerate(self._weighted_design.astype(np.float32)):
            np.multiply(responses, column[:, None], out=products)
            sums[:, term] = self._kernel_weights.multiply(products)
        return (self._block_inverse @ sums)[self._positions]

    def apply_transposed(self, loadings: Array) -> Array:
        gains = self._invert_gram(_DOUBLE_PRECISION_RIDGE) @ loadings[self._order]
        product = np.zeros((self._weighted_design.shape[1], loadings.shape[-1]))
        for term, column in enumerate(self._weighted_design):
            product += self._kernel_weights.multiply_transposed(gains[:, term]) * column[:, None]
        return product
