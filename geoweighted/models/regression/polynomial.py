"""Weighted least squares fits of a polynomial in the predictors, from each window's moments."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.solvers.error_bounds import ErrorBounds, LayerSummary
from ...engine.solvers.least_squares import WeightedLeastSquares, dot_columns
from ...engine.summation.features import Features
from ...engine.summation.moments import Moments
from .data import OutputLevel
from .truncation import find_truncation_errors


@dataclass(frozen=True)
class PolynomialBasis:
    """The terms of a polynomial of degree 0 to 2: a constant, linear terms, and their products.

    Products are of deviations from a point in the window, since far from the origin a narrow
    window's x and x² would be too nearly collinear to separate.

    Attributes
    ----------
    term_count : int
        The number of terms, excluding the constant.
    product_pairs : list of tuple
        For each quadratic term, the indices of the two predictors that it multiplies.
    layer_summary : LayerSummary, optional
        The summary of the uncentred terms over all rows. With it, coefficients get error bounds.
    cutoff_weight : float
        The kernel weight below which windows are truncated, for those error bounds.
    """

    term_count: int
    product_pairs: list[tuple[int, int]]
    layer_summary: LayerSummary | None = None
    cutoff_weight: float = 0.0

    @property
    def degree(self) -> int:
        return 2 if self.product_pairs else min(self.term_count, 1)

    @property
    def _linear_count(self) -> int:
        return self.term_count - len(self.product_pairs)

    def fit_coefficients(
        self,
        windows: Windows,
        features: Features,
        points: Array,
        values: Array,
        weights: Array,
    ) -> Results:
        """Apply `fit_moments` to each window, with NaN for coefficients that may be inaccurate.

        ``points`` has shape (predictors, query points). ``values`` holds the predictors and then
        the response, with shape (predictors + 1, rows), and ``weights`` the rows' case weights.
        """
        *predictors, response = values
        products = [predictors[first] * predictors[second] for first, second in self.product_pairs]
        terms = np.vstack([*predictors[: self._linear_count], *products, response])
        layer_summary = LayerSummary.from_values(terms, weights)

        def fit_windows(windows: Windows, indices: Array | slice) -> Results:
            cutoff_weight = windows.cutoff_weight
            basis = replace(self, layer_summary=layer_summary, cutoff_weight=cutoff_weight)
            solve = partial(basis.fit_moments, OutputLevel.COEFFICIENTS)
            return windows.solve_sums(solve, features, points[:, indices])

        results = fit_windows(windows, slice(None))
        results["coef"] = results["estimates"]
        coefficient_scales = layer_summary.scales[:-1]
        is_inaccurate = find_truncation_errors(windows, results, coefficient_scales, fit_windows)
        results["coef"][is_inaccurate] = np.nan
        return results

    def fit_moments(self, output_level: OutputLevel, moments: Moments, points: Array) -> Results:
        """Fit the polynomial in each window, and evaluate it at ``points``.

        Parameters
        ----------
        output_level : OutputLevel
            ``COEFFICIENTS`` adds the coefficients to the results.
        moments : Moments
            The moments of the linear terms, the response and the centred products, in that order.
        points : ndarray of shape (predictors, query points)
            The predictors' values at each window's query point.

        Returns
        -------
        dict of ndarray
            ``fitted``, the response's ``mean``, the total ``weight`` and the ``leverage``, each of
            shape (query points,). Moments under squared weights add ``variance``, per unit of error
            variance, and ``is_identified``. ``coef`` has shape (1 + terms, query points), is for
            the uncentred terms, and is NaN where a coefficient is not estimable.
        """
        linear_count = self._linear_count
        if self.product_pairs:
            response_index = linear_count
            product_indices = range(response_index + 1, self.term_count + 1)
            moments = moments.reorder_variables(
                [*range(linear_count), *product_indices, response_index]
            )
        solver = WeightedLeastSquares(moments, self.term_count)
        center = moments.center[:linear_count]
        response_mean, slopes = solver.regress_variable()
        deviations = self._evaluate_terms(points, center) - solver.mean
        results = {
            "fitted": response_mean + dot_columns(deviations, slopes),
            "mean": response_mean,
            "weight": moments.weight_sum,
            "leverage": solver.compute_leverage(self._evaluate_terms(points, center)),
        }
        if moments.squared_weight_moments is not None:
            results["variance"] = solver.sandwich_bread.compute_prediction_variance(
                moments.squared_weight_moments, deviations
            )
            results["is_identified"] = solver.is_estimable(deviations)
        if output_level == OutputLevel.COEFFICIENTS:
            results |= self._compute_coefficients(solver, response_mean, slopes, center)
        return results

    def _evaluate_terms(self, points: Array, center: Array) -> Array:
        """Return the terms at ``points``, with the products taken about ``center``."""
        linear_terms = points[: self._linear_count]
        centered = linear_terms - center
        products = (centered[first] * centered[second] for first, second in self.product_pairs)
        return np.vstack([linear_terms, *products])

    def _compute_coefficients(
        self, solver: WeightedLeastSquares, response_mean: Array, slopes: Array, center: Array
    ) -> Results:
        """Expand the fit about ``center`` into uncentred coefficients, and any error bounds."""
        origin_deviations = self._evaluate_terms(np.zeros_like(center), center) - solver.mean
        coefficients = np.vstack([response_mean + dot_columns(origin_deviations, slopes), slopes])
        is_estimable = np.vstack(
            [solver.is_estimable(origin_deviations), solver.find_estimable_slopes()]
        )
        # Each uncentred slope is a linear contrast of the centred ones.
        contrasts = np.eye(self.term_count)[..., None].repeat(len(response_mean), axis=2)
        for product, (first, second) in enumerate(self.product_pairs, self._linear_count):
            for predictor, cofactor in ((first, second), (second, first)):
                coefficients[1 + predictor] -= slopes[product] * center[cofactor]
                contrasts[predictor, product] -= center[cofactor]
                is_estimable[1 + predictor] &= is_estimable[1 + product]
        results = {"coef": np.where(is_estimable, coefficients, np.nan)}
        if self.layer_summary is not None:
            summary = self._center_layer_summary(self.layer_summary, center)
            bounds = ErrorBounds(solver, response_mean, slopes, summary, self.cutoff_weight)
            results |= bounds.check_estimates(
                results["coef"], [origin_deviations, *contrasts], summary.scales[:-1]
            )
        return results

    def _center_layer_summary(self, summary: LayerSummary, center: Array) -> LayerSummary:
        """Return ``summary`` with its products taken about each query point's ``center``."""
        factor = summary.factor.repeat(center.shape[1], axis=2)
        for column, (first, second) in enumerate(self.product_pairs, 1 + len(center)):
            factor[:, column] -= (
                center[first] * factor[:, 1 + second] + center[second] * factor[:, 1 + first]
            )
            factor[:, column] += center[first] * center[second] * factor[:, 0]
        return replace(summary, factor=factor)
