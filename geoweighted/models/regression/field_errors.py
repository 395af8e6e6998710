"""The errors that random fields in the level and the slopes cause in a regression's estimates.

With R the operator and K the covariance of a field on the column x, the estimates have the error
covariance E K Eᵀ, where E is R diag(x), less the identity for the field's own coefficient.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from scipy.special import j0

from ...engine import Array
from ...engine.index.spatial_index import QueryPoints
from ...engine.neighborhoods.weight_matrix import BLOCK_COLUMN_COUNT
from ...engine.summation.features import MomentFeatures, get_window_means
from .average_effects import AverageOperator
from .cells import Cells
from .covariance import MIN_NOISE_FRACTION, FieldVariances
from .field_spectra import FieldSpectra, estimate_field_spectra
from .linear_operator import ClusteredErrors
from .plane_waves import WAVES_PER_BLOCK, build_wave_vectors, evaluate_waves, sum_wave_pairs
from .residual_statistics import ResidualStatistics
from .response_operator import AnchoredFit, TermBasis, map_blocks, select_anchor_windows

# With fewer points, the cells cannot be compared at two scales.
_MIN_POINT_COUNT = 8
# With 64 waves a field's error variance has a relative error of at most 1 / √64, and so the
# standard error one of 6%. It is smooth in space, as every location has the same waves.
_BLOCK_COUNT = 4
# An average's smoothing bias is estimated by smoothing the residuals. That finds about half of it,
# since the estimate is smoothed itself.
_TWICING_FACTOR = 2.0


def fit_field_spectra(
    fit: AnchoredFit, residuals: Array, errors: ClusteredErrors
) -> FieldSpectra | None:
    """Estimate the spectra from the working ``residuals``. None if those say nothing about them."""
    weights = fit.weights * fit.cells.has_fit
    values = np.nan_to_num(residuals)
    error_variance = weights @ errors.errors**2 / weights.sum()
    leverage_factor = np.sqrt(weights @ values**2 / weights.sum() / error_variance)
    is_informative = weights @ (values * errors.errors) > 0 and np.isfinite(error_variance)
    if fit.cells.point_count < _MIN_POINT_COUNT or not is_informative:
        return None
    scale = np.sqrt(error_variance)
    scaled_errors = ClusteredErrors(errors.errors / scale, errors.weights, errors.cluster_ids)
    statistics = ResidualStatistics.from_residuals(
        fit, _subtract_global_fit(fit) / scale, values / scale, scaled_errors
    )
    return estimate_field_spectra(statistics, error_variance, leverage_factor)


def _subtract_global_fit(fit: AnchoredFit) -> Array:
    """Return the response less its global fit, which would take up the precision of float32."""
    weighted = fit.design * fit.weights
    coefficients = np.linalg.lstsq(weighted @ fit.design.T, weighted @ fit.response)[0]
    return fit.response - coefficients @ fit.design


@dataclass(frozen=True, eq=False)
class FieldErrors:
    """The error covariance of the coefficients at the anchors of ``cells``, in ``basis``.

    Attributes
    ----------
    cells : Cells
    basis : TermBasis
    frequencies : array of shape (waves,)
    term_variances : array of shape (terms, waves)
        The spectrum of each coefficient.
    covariances : array of shape (cells, terms, terms)
    residual_fractions : array of shape (cells,)
        The fields' part of the rows' mean squared error, in each anchor's window.
    scales : array of shape (cells,)
        The factors, of at most 1, by which ``covariances`` have been limited to that error.
    """

    cells: Cells
    basis: TermBasis
    frequencies: Array
    term_variances: Array
    covariances: Array
    residual_fractions: Array
    scales: Array

    @classmethod
    def from_spectra(cls, fit: AnchoredFit, spectra: FieldSpectra, errors: ClusteredErrors) -> Self:
        """Fit responses that have one wave of every field, and sum the errors' products."""
        cells = fit.cells
        total_variance = spectra.variances.sum() or 1.0
        wave_vectors, amplitudes = _sample_waves(spectra, len(cells.points))
        amplitudes = (amplitudes / np.sqrt(total_variance)).astype(np.float32)

        shape = (len(fit.design), BLOCK_COLUMN_COUNT)

        def fit_block(block: int) -> Array:
            responses = np.zeros((len(fit.weights), BLOCK_COLUMN_COUNT), np.float32)
            true_coefficients = np.zeros_like(responses, shape=(len(cells), *shape))
            for field, column in enumerate(fit.field_columns):
                waves = evaluate_waves(cells.points, wave_vectors[field, block::_BLOCK_COUNT])
                waves *= np.tile(amplitudes[field, block::_BLOCK_COUNT], 2)
                for term in np.flatnonzero(fit.field_terms[field]):
                    true_coefficients[:, term] = waves[cells.anchor_rows]
                waves *= column[:, None]
                responses += waves
            coefficients = fit.operator.apply_to_responses(responses)
            differences = (coefficients - true_coefficients).astype(float)
            return differences @ differences.mT

        blocks = map_blocks(fit_block, _BLOCK_COUNT, len(fit.weights))
        covariances = total_variance * reduce(np.add, blocks)
        fractions, scales = _limit_residual_fractions(fit, covariances, errors)
        covariances *= scales[:, None, None]
        term_variances = fit.field_terms.T @ spectra.variances
        return cls(
            cells, fit.basis, spectra.frequencies, term_variances, covariances, fractions, scales
        )

    def interpolate_variances(
        self, query_points: QueryPoints, predictors: Array | None
    ) -> FieldVariances:
        """Return the variances at ``query_points``, and at their ``predictors`` if given.

        Far from every row, a coefficient also differs from that of the nearest by its variogram.
        """
        points = self.cells.coordinates.transform_points(query_points)
        interpolation = self.cells.build_interpolation_matrix(points)
        variograms = np.zeros((len(self.term_variances), len(query_points)))
        if query_points.rows is None:
            distances = self.cells.measure_extrapolation(points)
            is_far = distances > 0
            correlations = j0(np.outer(self.frequencies, distances[is_far]))
            variograms[:, is_far] = 2 * self.term_variances @ (1 - correlations)
        reporting = self.basis.build_reporting_matrix()
        anchor_variances = np.einsum("atu,tu->at", reporting @ self.covariances, reporting)
        coefficients = (interpolation @ anchor_variances).T + reporting**2 @ variograms
        fractions = interpolation @ self.residual_fractions
        if predictors is None:
            return FieldVariances(coefficients, fractions)
        design = self.basis.build_design(predictors)
        linear = sum(
            column * np.einsum("qu,uq->q", interpolation @ self.covariances[:, term], design)
            for term, column in enumerate(design)
        )
        return FieldVariances(coefficients, fractions, linear, (design**2 * variograms).sum(axis=0))

    def compute_average_variances(
        self, fit: AnchoredFit, spectra: FieldSpectra, operator: AverageOperator, residuals: Array
    ) -> FieldVariances:
        """Return the variances of the average effects, about the means of the true coefficients.

        They include the squared bias that the working ``residuals`` (rows,) show. A surface that
        bends with the layer's boundary has more of it than a stationary field.
        """
        true_gains = fit.field_terms @ fit.basis.build_reporting_matrix().T
        variances = np.zeros(len(fit.design))
        for block in range(_BLOCK_COUNT):
            # A stride of one more than a block gives each frequency evenly spread directions.
            first_index = block * (WAVES_PER_BLOCK + 1)
            vectors = build_wave_vectors(spectra.frequencies, len(self.cells.points), first_index)
            waves = evaluate_waves(self.cells.points, vectors).astype(float)
            true_means = operator.row_fractions @ waves
            for field, column in enumerate(fit.field_columns):
                errors = operator.matrix * column @ waves - true_gains[field, :, None] * true_means
                variances += sum_wave_pairs(errors**2) @ spectra.variances[field] / _BLOCK_COUNT
        biases = operator.matrix @ np.nan_to_num(residuals) + operator.ridge_bias[:, 0]
        variances = self.scales.mean() * variances + (_TWICING_FACTOR * biases) ** 2
        return FieldVariances(variances[:, None], self.residual_fractions.mean(keepdims=True))


def _limit_residual_fractions(
    fit: AnchoredFit, covariances: Array, errors: ClusteredErrors
) -> tuple[Array, Array]:
    """Return `FieldErrors.residual_fractions` and `FieldErrors.scales`.

    Real fields are seldom stationary, and cannot be large where the residuals are small. So a
    window's fraction is at most the geometric mean of 1 and the whole layer's.
    """
    cells = fit.cells
    weights = fit.weights * cells.has_fit
    cell_squares = np.zeros(len(cells))
    for term, column in enumerate(fit.design):
        products = cells.build_sum_matrix(column * weights) @ fit.design.T
        cell_squares += (products * covariances[:, term]).sum(axis=1)
    cell_variances = np.nan_to_num(cell_squares / np.bincount(cells.cell_of_row, weights))
    squares = np.array([cell_variances[cells.cell_of_row], errors.errors**2])
    field_total, error_total = np.abs(squares @ weights)
    limit = min(np.sqrt(field_total / error_total), 1 - MIN_NOISE_FRACTION)
    windows, order = select_anchor_windows(fit.windows, cells.anchor_rows)
    features = MomentFeatures(squares, weights, second=False)
    field_means, error_means = np.abs(windows.solve_sums(get_window_means, features)["mean"])
    fractions = np.nan_to_num(field_means / error_means)[np.argsort(order)]
    return np.minimum(fractions, limit), np.where(fractions > limit, limit / fractions, 1)


def _sample_waves(spectra: FieldSpectra, axis_count: int) -> tuple[Array, Array]:
    """Return wave vectors (fields, waves, axes) and amplitudes (fields, waves) for the spectra.

    It is a systematic sample in proportion to the relevance, so that every wave counts alike.
    """
    wave_count = _BLOCK_COUNT * WAVES_PER_BLOCK
    quantiles = (np.arange(wave_count) + 0.5) / wave_count
    wave_vectors = []
    amplitudes = []
    for field, relevance in enumerate(spectra.relevance + np.finfo(float).tiny):
        probabilities = relevance / relevance.sum()
        bands = np.searchsorted(probabilities.cumsum(), quantiles)
        vectors = build_wave_vectors(spectra.frequencies[bands], axis_count, field * wave_count)
        variances = spectra.variances[field, bands] / (wave_count * probabilities[bands])
        # Alternating signs, in a pattern of its own for each field, cancel the cross terms.
        signs = 1 - 2.0 * (np.bitwise_count(np.arange(wave_count) & field) % 2)
        wave_vectors.append(vectors)
        amplitudes.append(signs * np.sqrt(variances))
    return np.array(wave_vectors), np.array(amplitudes)
