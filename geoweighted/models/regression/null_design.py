"""The columns of the score test's null model: all that could pass for a varying slope."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.interpolate import BSpline
from scipy.spatial.distance import cdist

from ...engine import Array
from ...engine.runtime.memory import require_memory
from ...inference.conditioning import order_rows

# The added columns are at most this fraction of the rows, and this many. Empirical: the first
# bounds the loss of power, and the second the time.
_MAX_COLUMN_FRACTION = 1 / 4
_MAX_COLUMN_COUNT = 300
# Splines take at most this fraction of those columns, and products this fraction of the rest.
_MAX_SPLINE_FRACTION = 1 / 2
_MAX_PRODUCT_FRACTION = 1 / 3
# A spline adds about rows^(1/5) columns, the rate at which a smooth curve can be estimated.
_SPLINE_GROWTH_EXPONENT = 1 / 5
# A large layer would detect what that leaves of a sharp bend, so it adds a column for this many
# rows, up to a limit. Empirical.
_ROWS_PER_SPLINE_COLUMN = 400
_MAX_SPLINE_COLUMN_COUNT = 20
_MAX_SPLINE_DEGREE = 3
# The polynomials of degree 1 to 5 in two coordinates. A surface of this rank has about the
# resolution of windows that hold a tenth of the rows.
_MAX_SURFACE_RANK = 20
_LANDMARK_COUNT = 100  # several for each function of a surface
_EIGENVALUE_TOLERANCE = 1e-9  # relative. Below it the sites are too few for a further function.
_COLUMNS_PER_SLOPE = 40  # about, for the estimate of memory
_COPY_COUNT = 3  # of the columns, while they are filtered and fitted


@dataclass(frozen=True, eq=False)
class NullDesign:
    """A constant, the predictors, their splines, products of pairs, and each slope's surface.

    Attributes
    ----------
    columns : array (rows, columns)
        In that order. All but the constant have the mean 0 and the variance 1.
    spline_blocks, surface_blocks : list of slice
        The columns of each predictor. A block is empty where the rows allow none.
    product_block : slice
    surface_basis : array (rows, rank)
        The smooth functions of location and time by which a surface multiplies its predictor.
    """

    columns: Array
    spline_blocks: list[slice]
    product_block: slice
    surface_blocks: list[slice]
    surface_basis: Array

    @classmethod
    def from_predictors(cls, predictors: Array, points: Array, scores: Array) -> Self:
        """Expand ``predictors`` (slopes, rows) at ``points`` (axes, rows).

        If the rows allow only some products, the global fit's ``scores`` (rows,) choose them.
        """
        slope_count, row_count = predictors.shape
        budget = min(int(_MAX_COLUMN_FRACTION * row_count), _MAX_COLUMN_COUNT)
        require_memory(
            8.0
            * _COPY_COUNT
            * row_count
            * (slope_count + min(budget, _COLUMNS_PER_SLOPE * slope_count)),
            f"Testing {slope_count:,} slopes on {row_count:,} rows",
            "Use fewer terms or fewer rows.",
        )
        linear = _standardize_columns(predictors.T)
        splines = _build_splines(linear, int(_MAX_SPLINE_FRACTION * budget))
        budget -= sum(spline.shape[1] for spline in splines)
        products = _select_products(linear, scores, int(_MAX_PRODUCT_FRACTION * budget))
        budget -= products.shape[1]
        basis = _build_surface_basis(points)[:, : int(_MAX_COLUMN_FRACTION * row_count)]
        rank = budget // max(slope_count, 1)
        surfaces = [column[:, None] * basis[:, :rank] for column in linear.T]

        blocks = [linear, *splines, products, *surfaces]
        offsets = np.cumsum([1, *(block.shape[1] for block in blocks)]).tolist()
        slices = [slice(start, stop) for start, stop in pairwise(offsets)]
        columns = np.ones((row_count, offsets[-1]))
        for block_slice, block in zip(slices, blocks, strict=True):
            columns[:, block_slice] = _standardize_columns(block)
        product_block, *surface_blocks = slices[1 + slope_count :]
        return cls(columns, slices[1 : 1 + slope_count], product_block, surface_blocks, basis)

    @property
    def linear_block(self) -> slice:
        """The columns of the predictors themselves."""
        return slice(1, 1 + len(self.spline_blocks))

    def list_other_blocks(self, slope_index: int | None = None) -> list[slice]:
        """Return the surfaces, the splines and the products, but for one slope's own blocks."""
        blocks = [
            block
            for slope_blocks in (self.surface_blocks, self.spline_blocks)
            for index, block in enumerate(slope_blocks)
            if index != slope_index
        ]
        return [*blocks, self.product_block]


def _standardize_columns(columns: Array) -> Array:
    """Return ``columns`` (rows, columns) with the mean 0 and the variance 1, or 0 if constant."""
    deviations = columns - columns[0]
    deviations -= deviations.mean(axis=0)
    stds = np.sqrt(np.einsum("nj,nj->j", deviations, deviations) / len(columns))
    return deviations / np.where(stds > 0, stds, 1)


def _build_splines(linear: Array, max_column_count: int) -> list[Array]:
    """Return for each predictor the columns (rows, any) that extend its line to a spline."""
    distinct_counts = np.array([len(np.unique(column)) for column in linear.T], int)
    row_count = len(linear)
    column_count = min(
        round(max(row_count**_SPLINE_GROWTH_EXPONENT, row_count / _ROWS_PER_SPLINE_COLUMN)),
        _MAX_SPLINE_COLUMN_COUNT,
        max_column_count // max(int((distinct_counts > 2).sum()), 1),
    )
    return [
        _build_spline(column, min(column_count, distinct_count - 2))
        for column, distinct_count in zip(linear.T, distinct_counts, strict=True)
    ]


def _build_spline(values: Array, column_count: int) -> Array:
    """Return the B-splines with knots at quantiles, less the two that a line replaces."""
    if column_count < 1:
        return np.empty((len(values), 0))
    degree = min(column_count + 1, _MAX_SPLINE_DEGREE)
    knots = np.unique(np.quantile(values, np.linspace(0, 1, column_count + 3 - degree)))
    padded_knots = np.pad(knots, degree, mode="edge")
    return BSpline.design_matrix(values, padded_knots, degree).toarray()[:, 1:-1]


def _select_products(linear: Array, scores: Array, max_count: int) -> Array:
    """Return the products (rows, any) of the pairs that correlate most with ``scores``."""
    first, second = np.triu_indices(linear.shape[1], 1)
    squares = linear**2
    covariances = ((linear.T * scores) @ linear)[first, second]
    norms = np.sqrt((squares.T @ squares)[first, second])
    strengths = np.abs(covariances) / np.where(norms > 0, norms, np.inf)
    pairs = np.argsort(-strengths, kind="stable")[:max_count]
    return linear[:, first[pairs]] * linear[:, second[pairs]]


def _build_surface_basis(points: Array) -> Array:
    """Return the leading principal components (rows, rank) of a wide Gaussian kernel.

    They come from landmarks (Nyström's method), follow the layer's shape, and get rougher in turn.
    """
    landmarks = points.T[order_rows(points)[:_LANDMARK_COUNT]]
    squared_distances = cdist(landmarks, landmarks, "sqeuclidean")
    if not squared_distances.any():
        return np.empty((points.shape[1], 0))
    squared_range = np.median(squared_distances[squared_distances > 0])
    kernel = np.exp(-squared_distances / squared_range)
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(kernel)
    rank = min(
        int((eigenvalues > _EIGENVALUE_TOLERANCE * eigenvalues[-1]).sum()), _MAX_SURFACE_RANK
    )
    row_kernel = np.exp(-cdist(points.T, landmarks, "sqeuclidean") / squared_range)
    return _standardize_columns(row_kernel @ eigenvectors[:, : -rank - 1 : -1])
