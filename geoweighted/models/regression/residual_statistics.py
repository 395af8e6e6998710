"""Quadratic statistics of the residuals, and what each frequency of each field adds to them.

A field has two effects. Its term's scores differ between adjacent cells by more than those of
noise do, and where it is rough, the residuals' variance grows with the square of its predictor.
Both are linear in the field's spectrum, so fitting one plane wave at a time gives their
expected values under any spectrum.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from ...engine import Array
from ...engine.neighborhoods.weight_matrix import BLOCK_COLUMN_COUNT, SparseWeightMatrix
from .cell_scores import MIN_RELATIVE_VARIANCE, CellScores, store_for_blocks, sum_contrasts
from .cells import Cells
from .linear_operator import ClusteredErrors
from .plane_waves import WAVES_PER_BLOCK, build_wave_vectors, evaluate_waves, sum_wave_pairs
from .response_operator import AnchoredFit, map_blocks

# The shortest wave is about as long as the dense cells are wide. With this ratio to the longest,
# successive waves differ by a factor of at most 1.7.
_DENSE_SPACING_QUANTILE = 0.1
_MAX_FREQUENCY_RATIO = 2000.0
_NOISE_SEED = 0
_NORMAL_SQUARE_VARIANCE = 2.0  # that of the square of a standard normal variable
_MIN_SQUARED_T = 4.0  # of a signed slope that counts at all: significance at 5%


class ScoreContrasts(NamedTuple):
    """Sums of squared differences between the scores of sibling cells, by depth and by field.

    Each is divided by its expected value under independent clusters.

    Attributes
    ----------
    observed, degrees_of_freedom : arrays of shape (contrasts,)
    gains : array of shape (fields, contrasts, waves)
        What a wave of variance 1 adds, beyond the part that the clusters' own variances show.
    """

    observed: Array
    degrees_of_freedom: Array
    gains: Array


class VarianceSlopes(NamedTuple):
    """The slopes of the squared residuals on each squared predictor, both of mean 1.

    Attributes
    ----------
    observed, standard_errors : arrays of shape (fields - 1,)
    gains : array of shape (fields, fields - 1, waves)
        What a wave of variance 1 adds.
    """

    observed: Array
    standard_errors: Array
    gains: Array


@dataclass(frozen=True, eq=False)
class ResidualStatistics:
    """What the fields' spectra are estimated from. Variances are in units of the squared errors.

    Attributes
    ----------
    frequencies : array of shape (waves,)
        In geometric progression, in radians per unit of distance.
    contrasts : ScoreContrasts
    variance_slopes : VarianceSlopes
    coefficient_errors : array of shape (fields, terms, waves)
        The mean squared error of each coefficient under a wave of variance 1.
    """

    frequencies: Array
    contrasts: ScoreContrasts
    variance_slopes: VarianceSlopes
    coefficient_errors: Array

    @classmethod
    def from_residuals(
        cls, fit: AnchoredFit, response: Array, residuals: Array, errors: ClusteredErrors
    ) -> Self:
        """Compute the statistics of ``response`` and its ``residuals``, both of shape (rows,).

        They are scaled so that ``errors`` have a mean square of 1.
        """
        cells = fit.cells
        weights = fit.weights * cells.has_fit / fit.weights.mean()
        scores = CellScores(fit, weights, errors)
        slope_weights = np.empty_like(fit.field_columns[1:])
        observed_slopes = np.empty(len(slope_weights))
        slope_errors = np.empty(len(slope_weights))
        for index, column in enumerate(fit.field_columns[1:]):
            slope_weights[index], observed_slopes[index], slope_errors[index] = (
                _regress_squared_residuals(column, residuals, errors, weights)
            )
        row_matrix = _build_row_matrix(fit)

        observed, noise, degrees_of_freedom = _compare_with_noise(
            fit, scores, row_matrix, response, residuals, errors
        )
        frequencies = _select_frequencies(cells)
        waves = evaluate_waves(cells.points, build_wave_vectors(frequencies, len(cells.points)))
        anchor_waves = waves[cells.anchor_rows]

        def fit_waves(field: int) -> tuple[Array, Array, Array]:
            biases = waves * fit.field_columns[field, :, None]
            coefficients = fit.operator.apply_to_responses(biases)
            true_coefficients = fit.field_terms[field, :, None] * anchor_waves[:, None]
            # The part of the estimate that is proportional to the wave follows it within a cell.
            # The rest, which is smooth, is taken as constant there.
            products = np.einsum("atw,atw->w", coefficients, true_coefficients) / len(cells)
            transfer = np.tile(sum_wave_pairs(products), 2).astype(np.float32)
            biases *= 1 - transfer
            biases -= _compute_fit(row_matrix, coefficients - transfer * true_coefficients)
            gains = sum_contrasts(scores.compute_contrasts(biases, coefficients))
            gains = gains / noise[..., None] - scores.compute_cluster_fractions(biases)
            coefficients -= true_coefficients
            return (
                np.maximum(sum_wave_pairs(gains), 0),
                sum_wave_pairs(slope_weights @ biases**2),
                sum_wave_pairs(np.einsum("atw,atw->tw", coefficients, coefficients)) / len(cells),
            )

        results = map_blocks(fit_waves, len(fit.field_terms), len(weights))
        gains, slope_gains, coefficient_errors = map(np.array, zip(*results, strict=True))
        is_valid = (noise > 0) & (degrees_of_freedom > 0)
        contrasts = ScoreContrasts(
            (observed / noise)[is_valid], degrees_of_freedom[is_valid], gains[:, is_valid]
        )
        variance_slopes = VarianceSlopes(observed_slopes, slope_errors, slope_gains)
        return cls(frequencies, contrasts, variance_slopes, coefficient_errors)


def _build_row_matrix(fit: AnchoredFit) -> SparseWeightMatrix:
    """Return the map (rows, cells × terms) from the anchors' coefficients to the fitted values."""
    term_count, row_count = fit.design.shape
    columns = fit.cells.cell_of_row[:, None] * term_count + np.arange(term_count)
    offsets = np.arange(row_count + 1) * term_count
    shape = (row_count, len(fit.cells) * term_count)
    return store_for_blocks(csr_array((fit.design.T.ravel(), columns.ravel(), offsets), shape))


def _compute_fit(row_matrix: SparseWeightMatrix, coefficients: Array) -> Array:
    """Return the fitted values (rows, 32) of the anchors' ``coefficients`` (cells, terms, 32)."""
    return row_matrix.multiply(coefficients.reshape(-1, BLOCK_COLUMN_COUNT))


def _compare_with_noise(
    fit: AnchoredFit,
    scores: CellScores,
    row_matrix: SparseWeightMatrix,
    response: Array,
    residuals: Array,
    errors: ClusteredErrors,
) -> tuple[Array, Array, Array]:
    """Return the observed contrasts, their mean in a wild bootstrap, and their degrees of freedom.

    Each has the shape (depths, fields).
    """
    block = _draw_wild_errors(fit.cells, errors)
    block[:, 0] = response
    coefficients = fit.operator.apply_to_responses(block)
    block -= _compute_fit(row_matrix, coefficients)
    block[:, 0] = residuals
    contrasts = scores.compute_contrasts(block, coefficients)
    totals = sum_contrasts(contrasts)
    return totals[..., 0], totals[..., 1:].mean(axis=-1), scores.count_degrees_of_freedom(contrasts)


def _regress_squared_residuals(
    column: Array, residuals: Array, errors: ClusteredErrors, weights: Array
) -> tuple[Array, float, float]:
    """Return the map (rows,) from squared residuals to a variance slope, that slope, and its error.

    The regression also has the signed ``column``. A slope c on that is taken for noise whose
    variance is exp(c × column), and its part c² / 2 of the variance slope is subtracted.
    """
    is_used = weights > 0
    squares = weights * residuals * errors.errors  # unbiased, as the errors are leave-one-out
    mean_square = squares[is_used].mean()
    squares = (squares / mean_square - 1) * is_used
    signed = np.sqrt(weights) * column
    signed /= np.sqrt(np.mean(signed[is_used] ** 2)) or 1
    design = np.array([signed**2 - 1, signed - signed[is_used].mean()]) * is_used
    gram = design @ design.T + MIN_RELATIVE_VARIANCE * is_used.sum() * np.eye(2)
    inverse = np.linalg.inv(gram)
    signed_slope = inverse[1] @ design @ squares
    # The signed column enters by its significance, since a skewed one nearly equals its square.
    squared_t = signed_slope**2 / (_NORMAL_SQUARE_VARIANCE * inverse[1, 1])
    shrinkage = max(1 - _MIN_SQUARED_T / squared_t, 0)
    gains = shrinkage * inverse[0] @ design + (1 - shrinkage) * design[0] / gram[0, 0]
    slope = gains @ squares
    scores = gains * (squares - slope * design[0] - shrinkage * signed_slope * design[1])
    variance = max(
        (errors.sum_by_cluster(scores) ** 2).sum(), _NORMAL_SQUARE_VARIANCE * gains @ gains
    )
    noise_slope = shrinkage * signed_slope**2 / 2
    return gains * weights / mean_square, slope - noise_slope, np.sqrt(variance) or 1.0


def _draw_wild_errors(cells: Cells, errors: ClusteredErrors) -> Array:
    """Return float32 copies (rows, 32) of ``errors``, with a random sign for each cluster.

    The signs follow the order of the coordinates, which does not depend on any unit.
    """
    row_count = len(errors.errors)
    rng = np.random.default_rng(_NOISE_SEED)
    signs = 2 * rng.integers(2, size=(row_count, BLOCK_COLUMN_COUNT), dtype=np.int8) - 1
    positions = np.empty(row_count, np.int64)
    positions[np.lexsort(cells.points)] = np.arange(row_count)
    first_positions = np.full(row_count, row_count)
    np.minimum.at(first_positions, errors.cluster_ids, positions)
    return signs[first_positions[errors.cluster_ids]] * errors.errors.astype(np.float32)[:, None]


def _select_frequencies(cells: Cells) -> Array:
    """Return frequencies from one radian across the layer to one wave across a small cell."""
    widths = np.ptp(cells.anchor_points, axis=1)
    width = widths[: len(cells.coordinates.projection)].max() or widths[-1]
    highest = 2 * np.pi / np.quantile(cells.spacings, _DENSE_SPACING_QUANTILE)
    lowest = np.clip(1 / width, highest / _MAX_FREQUENCY_RATIO, highest / (2 * np.pi))
    return np.geomspace(lowest, highest, WAVES_PER_BLOCK)
