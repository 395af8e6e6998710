"""The LWLR estimator."""

from collections.abc import Hashable, Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import column_or_1d, validate_data
lazy from sklearn.metrics import r2_score

from ..bandwidth.selection import ALL_TERMS
from ..engine import Array
from ..exceptions import format_names
from ..messages import Message, Option
from ..models.fitted_model import FittedModel
from ..models.method import ModelState
from ..models.regression.data import OutputLevel
from ..models.regression.intervals import INTERVAL_COLUMNS, IntervalKind
from ..models.regression.loess import DistanceUnits, LocalPolynomialRegression
from ..params.estimators import LWLRParameters
from ..params.files import OutputParameters, ReportParameters
from ..params.value_types import PROPORTION
from ..results.fields import LocalResults
from ..results.labels import LabelMapping
from ..spatial.dtypes import fill_masked_values
from ..spatial.fit_input import FitInput
from ..spatial.locations import TableLike
from ..spatial.validation import (
    RowValues,
    drop_index_for_array_input,
    require_rows,
    resolve_column,
    to_float_array,
)
from .attributes import FittedAttribute, expose_frame, expose_series
from .base import LocalModel, rename_fitted_values
from .operation import operation
from .prepared import PreparedFit
from .scoring import read_score_weights
lazy from ..io.atomic_write import check_output_path
lazy from ..io.write import TABLE_SUFFIXES
lazy from ..plotting.curves import CurvePlots


def _get_bandwidth(fit: FittedModel[LocalPolynomialRegression]) -> Any:
    """Return the bandwidth, as a Series in the data's units if it differs by predictor."""
    bandwidth = fit.selection.bandwidths[ALL_TERMS]
    scales = fit.method.predictor_scales[:, 0]
    if not fit.kernel_weighting.fixed or (scales == 1).all():
        return bandwidth
    return pd.Series(bandwidth * scales, fit.sample.names, name="bandwidth")


def _expose_fit_statistic(name: str) -> FittedAttribute[float]:
    return FittedAttribute(
        lambda fit: getattr(fit.method.compute_fit_statistics(fit.results), name)
    )


class LWLR(RegressorMixin, LWLRParameters, LocalModel[LocalPolynomialRegression]):
    """Locally weighted regression: at each query point, a polynomial fitted to nearby rows.

    Distance is Euclidean between predictor vectors, so by default a row's weight is
    exp(-‖x - xᵢ‖² / 2h²).

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    bandwidth_ : float or Series
        A distance that differs by predictor is a Series. ``search_`` is then standardised.
    coef_ : DataFrame
        The local polynomial at each row, in the data's units.
    fitted_, residuals_ : Series
        In the response's units.
    robust_weights_ : Series
        Each row's weight after the robust iterations, from 0 to 1.
    r2_, sigma2_, effective_parameters_ : float
        The fraction of variance explained, the error variance, and the trace of the hat matrix.
    $attributes

    Examples
    --------
    >>> import geoweighted as gw
    >>> tracts = gw.datasets.load("boston")
    >>> curve = gw.LWLR(bandwidth=0.5).fit(tracts[["rooms"]].to_numpy(), tracts["home_value"])
    >>> curve.predict([[5], [6], [7]]).round(1).tolist()
    [14.7, 19.2, 29.9]
    """

    bandwidth_ = FittedAttribute(_get_bandwidth)
    coef_ = expose_frame("coef")
    fitted_ = expose_series("fitted")
    residuals_ = expose_series("residual")
    robust_weights_ = FittedAttribute(
        lambda fit: fit.results.build_series(
            fit.method.compute_robustness_weights(), "robust_weight"
        )
    )
    r2_ = _expose_fit_statistic("r2")
    sigma2_ = _expose_fit_statistic("sigma2")
    effective_parameters_ = _expose_fit_statistic("effective_parameters")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _build_method(
        self, source: FitInput, state: ModelState | None = None
    ) -> LocalPolynomialRegression:
        units = self._select_distance_units(list(source.table.columns))
        response_name = str(source.arguments["y"].name)
        method = LocalPolynomialRegression.from_source(
            source, response_name, self.degree, units, self.robust_iterations
        )
        if state is None:
            method.check_full_rank()
        return method

    def _select_distance_units(self, names: list[Hashable]) -> DistanceUnits:
        """Return the units in which distances between the predictors ``names`` are measured.

        A bandwidth by predictor gives each its own unit. Otherwise, with ``standardize``, several
        predictors are measured in standard deviations, unless a fixed bandwidth is given.
        """
        if not isinstance(self.bandwidth, Mapping | pd.Series):
            is_unitless = self.bandwidth is None or not self.fixed
            return "deviations" if self.standardize and is_unitless and len(names) > 1 else "data"
        distances = dict(self.bandwidth)
        are_valid = all(
            isinstance(value, Real) and float(value) > 0 for value in distances.values()
        )
        if not self.fixed or set(distances) != set(names) or not are_valid:
            raise ValueError(
                Message(
                    t"A {Option('bandwidth')} by predictor requires {Option('fixed', True)}, and a "
                    t"positive distance for each of {format_names(names, 20)}, and no other key."
                )
            )
        return np.array([[distances[name]] for name in names], float)

    def _convert_to_table(self, X: TableLike) -> pd.DataFrame:
        """Return ``X`` as a DataFrame. The columns of an array are named x0, x1, ..."""
        if isinstance(X, pd.DataFrame | pd.Series | np.ndarray | list):
            require_rows(len(X), len(X), 1)
        if not isinstance(X, pd.DataFrame | pd.Series):
            array = check_array(
                fill_masked_values(X), dtype=float, ensure_all_finite=False, estimator=self
            )
            return pd.DataFrame(array).add_prefix("x")
        if not X.size:
            raise ValueError("X is empty: it has no columns.")
        return pd.DataFrame(X)

    def _read_input(self, X: TableLike, y: RowValues, sample_weight: RowValues) -> FitInput:
        """Copy the arguments of ``fit``."""
        table = self._convert_to_table(X).copy()
        if y is None:
            raise ValueError("LWLR requires y to be passed, but the target y is None.")
        if isinstance(sample_weight, str):
            raise ValueError(
                "sample_weight must hold values, not a name: every column of X is a predictor."
            )
        y = fill_masked_values(y)
        arguments = {"y": y if isinstance(y, pd.Series) else column_or_1d(y, warn=True)}
        if isinstance(sample_weight, pd.Series):
            arguments["sample_weight"] = sample_weight
        elif sample_weight is not None:
            arguments["sample_weight"] = np.asarray(fill_masked_values(sample_weight))
        columns = {
            name: resolve_column(table, drop_index_for_array_input(X, values), name).copy()
            for name, values in arguments.items()
        }
        is_array = not isinstance(X, pd.DataFrame | pd.Series)
        return FitInput(table, columns, self.keep_codes, is_array)

    def _evaluate_at(
        self, X: TableLike, output_level: OutputLevel = OutputLevel.COEFFICIENTS
    ) -> LocalResults:
        """Check ``X`` against the fitted predictors, and fit a window at each of its rows."""
        fit = self._fitted_model
        table = self._convert_to_table(X)
        has_names = isinstance(X, pd.DataFrame | pd.Series)
        validate_data(
            self, table if has_names else table.to_numpy(), reset=False, skip_check_array=True
        )
        return fit.evaluate_at(fit.method.locate_query_points(table), output_level=output_level)

    @operation()
    def prepare(
        self, X: TableLike, y: RowValues, sample_weight: RowValues = None
    ) -> PreparedFit[Self]:
        """Read and check the input, without fitting. ``fit`` is ``prepare(...).run()``.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        PreparedFit
        """
        return self._prepare_source(self._read_input(X, y, sample_weight))

    @operation()
    def fit(self, X: TableLike, y: RowValues, sample_weight: RowValues = None) -> Self:
        """Choose the bandwidth unless it is given, and fit the model at every row.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, predictors)
            Every column is a predictor.
        y : array-like
            The response.
        sample_weight : array-like, optional
            A non-negative weight for each row, which multiplies the kernel weights.

        Returns
        -------
        self
        """
        return self.prepare(X, y, sample_weight).run()

    @operation()
    def predict(self, X: TableLike) -> Array:
        """Evaluate the local fit at query points.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, predictors)

        Returns
        -------
        array
            In the response's units, and NaN for a row with a missing value.
        """
        return self._evaluate_at(X, OutputLevel.FITTED).get_in_table_order("fitted")

    @operation()
    def score(self, X: TableLike, y: RowValues, sample_weight: RowValues = None) -> float:
        """Return R² of the predictions, over the rows that have both a response and a prediction.

        Parameters
        ----------
        X, y
            As for `fit`.
        sample_weight : array-like, optional
            The weight of each row in the score.

        Returns
        -------
        float
        """
        predicted = self.predict(X)
        source = self._read_input(X, y, sample_weight)
        actual = to_float_array(source.arguments["y"], self.keep_codes)
        is_scored = ~np.isnan(actual - predicted)
        weights = read_score_weights(source.table, source.get_column("sample_weight"), is_scored)
        return float(r2_score(actual[is_scored], predicted[is_scored], sample_weight=weights))

    @operation()
    def coefficients(self, X: TableLike) -> pd.DataFrame:
        """Return the local polynomial at query points.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, predictors)

        Returns
        -------
        DataFrame
            With the columns of ``coef_``.
        """
        return self._evaluate_at(X).get_field_frame("coef")

    @operation()
    def predict_interval(
        self,
        X: TableLike,
        level: Annotated[float, PROPORTION] = 0.95,
        kind: IntervalKind = "prediction",
    ) -> pd.DataFrame:
        """Evaluate the local fit at query points, with an interval.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, predictors)
        $interval_level
        kind : {'prediction', 'confidence'}, default 'prediction'
            An interval for a new observation, or for its expected value. The confidence band is
            pointwise, and does not allow for the bias of smoothing.

        Returns
        -------
        DataFrame
            The columns ``predicted``, ``lower`` and ``upper``, in the response's units.
        """
        results = self._evaluate_at(X, OutputLevel.VARIANCES)
        fit = self._fitted_model
        bounds = fit.method.compute_interval(fit.results, results, level, kind)
        return results.build_frame(bounds, INTERVAL_COLUMNS)

    @operation(OutputParameters, ReportParameters)
    def to_file(
        self,
        path: str | Path,
        *,
        layer: str | None = None,
        at: TableLike | None = None,
        prefix: str = "",
        styles: bool = True,
        labels: LabelMapping = None,
        attach_to: pd.DataFrame | None = None,
        fitted_name: str = "fitted",
        overwrite: bool = False,
    ) -> None:
        """Write the predictors with the fitted values, residuals and coefficients.

        Parameters
        ----------
        path : str or Path
            A ``.csv``, ``.parquet`` or ``.gpkg`` file, or any layer format if ``attach_to`` has
            geometries.
        $layer
        at : DataFrame or array of shape (rows, predictors), optional
            Evaluate the model at these query points, and not at the fitted rows.
        $prefix
        $styles
        $labels
        $attach_to
        $fitted_name
        $overwrite
        """
        if getattr(attach_to, "active_geometry_name", None) is None:
            check_output_path(path, True, TABLE_SUFFIXES)
        results = self._fitted_model.results if at is None else self._evaluate_at(at)
        output = OutputParameters(layer=layer, styles=styles, prefix=prefix, overwrite=overwrite)
        results = rename_fitted_values(results, fitted_name)
        self._write_layer(results, path, output, labels, attach_to)

    @property
    def plot(self) -> CurvePlots:
        """The model's charts."""
        return CurvePlots(self._fitted_model)
