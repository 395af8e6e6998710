"""The score test of whether each coefficient varies, and of whether each effect is curved.

It reads the data alone, so GWR, mixed GWR and MGWR share it at any bandwidth.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from ...engine import Array
from ...engine.runtime import execution, stages
from ...inference.scan import MultiscaleScan, ScanStatistic, divide_or_zero
from ...inference.stationarity import (
    NullStatistic,
    TestedResult,
    compare_scan_statistics,
    compute_p_values,
    reduce_to_maxima,
)
from ...inference.wild_bootstrap import LeastSquaresFit, compute_cross_products, find_sign_clusters
from ...params.estimators import Seed
from .problem import RegressionProblem
from .working_model import WorkingModel

# In rows, on average. A small layer estimates its variogram poorly, so the contrasts of adjacent
# rows stay correlated. Empirical: single rows gave 10% of false positives on 220 rows.
_MIN_SLOPE_CLUSTER_SIZE = 4
_DRAWS_PER_BATCH = 200  # bounds the memory of the smoothed scores
# A predictor is not tested if a smooth surface explains more than this fraction of its contrasts.
# Empirical: it is about 0.9 for the distance from a point, and 0.5 for a smooth random field.
_MAX_SMOOTH_FRACTION = 0.75
_MIN_UNIQUE_FRACTION = 1e-8  # of its contrasts' squares, below which others determine a predictor
# A cell's scores are scaled as if it had this fraction of the mean information besides its own, so
# that a window in which the predictor hardly varies cannot stand out. Empirical.
_ADDED_INFORMATION = 0.5
# Of the response's spread. Smaller residuals are the bias of the solver's ridge, or rounding error.
_EXACT_FIT_TOLERANCE = 1e-6
_MIN_CURVATURE_NORM = 1e-3  # of a unit vector. A spline that adds less is collinear with others.

_TOO_SMOOTH = (
    "it changes so smoothly between neighbours that a varying slope cannot be told from a varying "
    "level"
)
_COLLINEAR = "the other predictors and the level determine it"
_NO_RESIDUALS = "a model in which it is constant leaves no residuals"
_ONE_LOCATION = "all rows share one location"


@dataclass(frozen=True, eq=False)
class ScoreTest:
    """Scans each term's scores, and compares them with those of a wild cluster bootstrap.

    Attributes
    ----------
    model : WorkingModel
    scan : MultiscaleScan
    fine_clusters, slope_clusters : int array (model's rows,)
        The cluster of each row: for the tests of the level and of curvature, and for a slope's.
    signs : array (clusters, draws)
    """

    model: WorkingModel
    scan: MultiscaleScan
    fine_clusters: Array
    slope_clusters: Array
    signs: Array

    @classmethod
    def from_problem(cls, problem: RegressionProblem, draw_count: int, random_state: Seed) -> Self:
        """Fit the null model of ``problem``, and draw the signs that all terms share."""
        spatial_index = problem.sample.spatial_index
        model = WorkingModel.from_problem(problem)
        scan = MultiscaleScan.from_index(spatial_index, np.ones(len(spatial_index)))
        fine_clusters = find_sign_clusters(spatial_index, 1)[model.rows]
        slope_clusters = find_sign_clusters(spatial_index, _MIN_SLOPE_CLUSTER_SIZE)[model.rows]
        shape = (max(fine_clusters.max(), slope_clusters.max()) + 1, draw_count)
        signs = np.random.default_rng(random_state).choice(np.array([-1, 1], np.int8), shape)
        return cls(model, scan, fine_clusters, slope_clusters, signs)

    def test_level(self) -> TestedResult:
        """Test the unfiltered residuals for any spatial structure, including autocorrelation."""
        model = self.model
        roots = np.sqrt(model.weights)
        fit = LeastSquaresFit.from_columns(
            roots[:, None] * model.design.columns, roots * model.response
        )
        return self._scan_scores(fit, roots, self.fine_clusters)

    def test_slopes(self) -> list[TestedResult]:
        """Test each slope under the null model without its surface, and without its spline.

        Other terms' blocks cost power, so they need evidence. A slope's own spline always stays:
        beside its surface, a curve that would pass for variation gives little evidence.
        """
        design = self.model.design
        contrasts = self.model.fit_filter(self.scan)
        response = contrasts @ self.model.response
        fit = LeastSquaresFit.from_columns(contrasts @ design.columns, response)
        # Less the other predictors, a contrast's scores have the mean 0 wherever another slope
        # departs from its surface.
        linear = fit.columns[:, design.linear_block]
        inverse = np.linalg.inv(compute_cross_products(linear))
        unique_contrasts = inverse / inverse.diagonal()[:, None] @ linear.T
        level_basis = np.linalg.qr(contrasts @ design.surface_basis).Q

        def test_slope(index: int) -> TestedResult:
            contrast = unique_contrasts[index]
            information = contrast @ contrast
            if information <= _MIN_UNIQUE_FRACTION * (linear[:, index] ** 2).sum():
                return self.skip_term(_COLLINEAR)
            if ((contrast @ level_basis) ** 2).sum() > _MAX_SMOOTH_FRACTION * information:
                return self.skip_term(_TOO_SMOOTH)
            null_fit, _ = fit.drop_weak_blocks(design.list_other_blocks(index)).drop_block(
                design.surface_blocks[index]
            )
            if null_fit.residuals.std() <= _EXACT_FIT_TOLERANCE * response.std():
                result = self.skip_term(_NO_RESIDUALS)
            else:
                result = self._scan_scores(null_fit, contrast, self.slope_clusters)
            return result._replace(
                nonlinear_p_value=self._test_curvature(fit, design.spline_blocks[index], contrast)
            )

        indices = range(len(unique_contrasts))
        return execution.parallel_map(test_slope, indices, reports_progress=True)

    def skip_term(self, reason: str, is_slope: bool = True) -> TestedResult:
        """Return the result of a term that cannot be tested for ``reason``."""
        simulated = np.full(self.signs.shape[1], np.nan)
        local_p_values = np.full(len(self.scan.cell_of_row), np.nan)
        return TestedResult(np.nan, simulated, local_p_values, np.nan if is_slope else None, reason)

    def _test_curvature(self, fit: LeastSquaresFit, spline_block: slice, contrast: Array) -> float:
        """Return the p-value of a spline's scores over their covariance, or NaN without a spline.

        The covariance keeps a few extreme rows, which a spline can fit alone, from hiding a curve.
        """
        null_fit, basis = fit.drop_block(spline_block)
        if np.linalg.norm(basis) < _MIN_CURVATURE_NORM:
            return np.nan
        cluster_scores = null_fit.compute_cluster_scores(basis.T, contrast, self.fine_clusters)
        precision = np.linalg.inv(compute_cross_products(cluster_scores.T))
        draws = cluster_scores @ self.signs[: cluster_scores.shape[1]]
        scores = np.column_stack([null_fit.residuals @ basis, draws])
        statistics = np.einsum("jd,jd->d", scores, precision @ scores)
        return float(compute_p_values(statistics[0], statistics[1:]))

    def _scan_scores(
        self, null_fit: LeastSquaresFit, contrast: Array, cluster_of_row: Array
    ) -> TestedResult:
        """Scan ``contrast`` (rows,) times the residuals, in the data and in each draw."""
        cell_count = self.scan.aggregator.shape[1]
        cells = self.scan.cell_of_row[self.model.rows]
        directions = csr_array((contrast, (cells, np.arange(len(cells)))), (cell_count, len(cells)))
        information = np.bincount(cells, contrast**2, cell_count)
        cluster_scores = null_fit.compute_cluster_scores(directions, contrast, cluster_of_row)
        unit = np.abs(cluster_scores).max() or 1.0  # the smoothers have single precision
        null_layers: list[NullStatistic] = []
        for start in range(0, self.signs.shape[1], _DRAWS_PER_BATCH):
            signs = self.signs[: cluster_scores.shape[1], start : start + _DRAWS_PER_BATCH]
            draws = _smooth_scores(self.scan, (cluster_scores @ signs).T / unit, information)
            by_draw = (values.T[..., None] for values in reduce_to_maxima(draws))
            null_layers += map(NullStatistic, *by_draw, strict=True)
            execution.raise_if_cancelled()
        scores = directions @ null_fit.residuals
        observed = _smooth_scores(self.scan, scores[None] / unit, information)
        (result,) = compare_scan_statistics(observed, null_layers, self.scan.cell_of_row)
        return result


def _smooth_scores(scan: MultiscaleScan, scores: Array, information: Array) -> ScanStatistic:
    """Return the squared z-scores of the windows' sums of ``scores`` (draws, cells).

    A cell's score is about its ``information`` times its slope's deviation. The local values are
    about the median slope. All draws have one scale: scaling each by its own sum of squares would
    undo the correction for leverage.
    """
    information = (information / information.mean()).astype(np.float32)
    sums = scores.astype(np.float32) @ scan.smoothers
    variances = ((information + _ADDED_INFORMATION) @ scan.squared_smoothers)[:, None]
    local_sums = sums[scan.is_local]
    totals = (information @ scan.smoothers)[scan.is_local, None]
    local_sums -= totals * np.median(divide_or_zero(local_sums, totals), axis=2, keepdims=True)
    return ScanStatistic(
        divide_or_zero(sums**2, variances).mean(axis=2, dtype=float),
        divide_or_zero(local_sums**2, variances[scan.is_local]),
    )


def run_score_test(
    problem: RegressionProblem, draw_count: int, random_state: Seed
) -> list[TestedResult]:
    """Test each term of ``problem`` against ``draw_count`` draws."""
    with execution.enter_stage(stages.Stage(0.3, label=stages.TESTING.label)):
        test = ScoreTest.from_problem(problem, draw_count, random_state)
    terms = problem.terms
    reason = None
    if not np.ptp(test.model.points, axis=1).any():
        reason = _ONE_LOCATION
    elif test.model.response.std() <= _EXACT_FIT_TOLERANCE * problem.data.response.std():
        reason = _NO_RESIDUALS
    if reason:
        return [test.skip_term(reason, name in terms.slope_names) for name in terms.names]
    results = [test.test_level()] if problem.data.spec.has_intercept else []
    if terms.slope_names:
        with execution.enter_stage(stages.TESTING):
            results += test.test_slopes()
    return results
