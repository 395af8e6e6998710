"""What the estimators GWR and MGWR share."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
lazy from sklearn.metrics import r2_score

from ..io.raster_input import RasterLike
from ..messages import Message, Option
from ..models.method import ModelState
from ..models.regression.base import SpatialRegression
from ..models.regression.covariance import COVARIANCE_ESTIMATORS
from ..models.regression.data import OutputLevel
from ..models.regression.families import FAMILIES
from ..models.regression.fitted_levels import mask_unfitted_levels
from ..models.regression.intervals import INTERVAL_COLUMNS, IntervalKind, compute_t_interval
from ..models.regression.problem import RegressionOptions, RegressionProblem
from ..models.regression.terms import ARRAY_EXPOSURE_NAME, read_regression_sample
from ..params.estimators import RegressionParameters
from ..params.value_types import PROPORTION
from ..results.fields import LocalResults
from ..spatial.fit_input import FitInput
from ..spatial.locations import GeometryLike, Places
from ..spatial.sample import TimeValues
from ..spatial.validation import RowValues, drop_index_for_array_input, resolve_column
from .array_like import ArrayLikeSeries
from .attributes import FittedAttribute, expose_frame, expose_series
from .operation import operation
from .scoring import read_score_weights
from .stationarity import StationarityTestMixin

_REGRESSION_ATTRIBUTES = """\
coef_, std_errors_ : DataFrame
    One column for each term, in response units (or those of the link) for each unit of the term.
t_values_, p_values_, significant_ : DataFrame
    ``significant_`` follows ``correction``, and ``p_values_`` are uncorrected.
average_effects_ : DataFrame
    By term, the ``mean`` of the local coefficients, with its ``std_error`` and ``p_value``.
vif_ : DataFrame
    The local variance inflation factor of each slope.
fitted_, residuals_ : Series
    In the response's units. With ``trials`` they are proportions.
local_r2_, leverage_ : Series
    The fraction of each window's deviance that is explained, and the hat matrix's diagonal.
aicc_, r2_, deviance_, effective_parameters_ : float
    For counts and yes/no outcomes, ``r2_`` is the fraction of the deviance that is explained.
sigma2_, dispersion_ : float
    The error variance, or for counts the dispersion. The two are equal.
theta_ : float or None
    A negative binomial count has the variance μ + μ² / θ.
morans_i_ : float
    Moran's I of the residuals, over each site's 8 nearest neighbours.
global_coef_, global_std_errors_ : Series
    The ordinary fit of the whole layer."""


def _expose_fit_statistic(name: str) -> FittedAttribute[float]:
    return FittedAttribute(
        lambda fit: getattr(fit.method.compute_fit_statistics(fit.results), name)
    )


def _expose_global_estimate(column: str) -> FittedAttribute[pd.Series]:
    return FittedAttribute(lambda fit: fit.method.build_global_table()[column].rename(None))


class RegressionModel(
    RegressorMixin, RegressionParameters, StationarityTestMixin[SpatialRegression]
):
    """A regression whose coefficients vary over space."""

    coef_ = expose_frame("coef")
    std_errors_ = expose_frame("se")
    t_values_ = expose_frame("t")
    p_values_ = expose_frame("p")
    significant_ = expose_frame("sig")
    average_effects_ = FittedAttribute[pd.DataFrame](lambda fit: fit.method.build_average_effects())
    vif_ = expose_frame("vif")
    fitted_ = expose_series("fitted")
    residuals_ = expose_series("residual")
    local_r2_ = expose_series("local_r2")
    leverage_ = expose_series("leverage")
    aicc_ = _expose_fit_statistic("aicc")
    r2_ = _expose_fit_statistic("r2")
    effective_parameters_ = _expose_fit_statistic("effective_parameters")
    deviance_ = _expose_fit_statistic("deviance")
    sigma2_ = _expose_fit_statistic("sigma2")
    dispersion_ = _expose_fit_statistic("sigma2")
    theta_ = FittedAttribute[Any](lambda fit: getattr(fit.method.family, "theta", None))
    global_coef_ = _expose_global_estimate("coef")
    global_std_errors_ = _expose_global_estimate("se")
    morans_i_ = FittedAttribute[float](
        lambda fit: fit.method.compute_residual_morans_i(fit.results)[1]
    )

    @classmethod
    def _describe_shared_attributes(cls) -> str:
        return f"{_REGRESSION_ATTRIBUTES}\n{super()._describe_shared_attributes()}"

    def _select_row_arguments(self, X: RasterLike, y: RowValues) -> dict[str, RowValues]:
        """Return ``y``, ``offset`` and ``trials``. Raise ValueError if the family excludes one."""
        family = Option("family", self.family)
        if self.offset is not None and self.family not in ("poisson", "negative_binomial"):
            raise ValueError(
                Message(
                    t"{Option('offset')} requires a family of counts, such as "
                    t"{Option('family', 'poisson')}; got {family}."
                )
            )
        if self.trials is not None and self.family != "binomial":
            raise ValueError(
                Message(
                    t"{Option('trials')} requires {Option('family', 'binomial')}; got {family}."
                )
            )
        return {"y": y, "offset": self.offset, "trials": self.trials}

    def _build_problem(
        self, source: FitInput, state: ModelState | None, max_condition: float | None = None
    ) -> RegressionProblem:
        """Encode the formula's terms, validate the data and fit the global model.

        With a saved ``state``, the global fit is read from it, and the response and rank are not
        checked.
        """
        sample, terms = read_regression_sample(source, self.formula, self.family == "binomial")
        family = FAMILIES[self.family]
        options = RegressionOptions(
            criterion=self.criterion,
            covariance_estimator=COVARIANCE_ESTIMATORS[self.cov_type],
            dispersion=None if self.dispersion == "estimate" else float(self.dispersion),
            alpha=self.alpha,
            correction=self.correction,
            max_condition=max_condition,
        )
        if state is None:
            return RegressionProblem.from_sample(sample, terms, family, options)
        return RegressionProblem.from_constants(sample, terms, family, options, state.constants)

    def _locate_rows(
        self, X: RasterLike, geometry: GeometryLike, time: TimeValues, distances: object
    ) -> Places:
        """Locate new rows, and name the columns of an array after the predictors."""
        places = self._locate(X, geometry, time, distances)
        if isinstance(X, np.ndarray | list) and geometry is not None:  # columns go by position
            names = self._fitted_model.method.terms.predictor_encoder.columns
            table = places.table.drop(columns="geometry").set_axis(names, axis=1)
            return replace(places, table=table)
        return places

    def _predict(
        self, places: Places, offset: RowValues, output_level: OutputLevel
    ) -> LocalResults:
        """Evaluate the model at ``places``. An ``offset`` replaces the column of exposures."""
        terms = self._fitted_model.method.terms
        if offset is not None:
            if terms.exposure_column is None:
                raise ValueError(
                    Message(t"{Option('offset')} was given, but the model was fitted without one.")
                )
            exposure = resolve_column(places.table, offset, "offset")
            places = replace(
                places, table=places.table.assign(**{ARRAY_EXPOSURE_NAME: exposure.array})
            )
            terms = replace(terms, exposure_column=ARRAY_EXPOSURE_NAME)
        return self._fitted_model.evaluate_at(places, output_level=output_level, terms=terms)

    @operation()
    def predict(
        self,
        X: RasterLike,
        *,
        geometry: GeometryLike = None,
        offset: RowValues = None,
        time: TimeValues = None,
        distances: object = None,
    ) -> pd.Series:
        """Predict the expected response of each row, from the coefficients at its location.

        Parameters
        ----------
        $X
        $geometry
        $offset
        $time
        $distances

        Returns
        -------
        Series
            In the response's units. With ``trials``, or for a yes/no outcome, a probability.
        """
        places = self._locate_rows(X, geometry, time, distances)
        results = self._predict(
            places, drop_index_for_array_input(X, offset), OutputLevel.COEFFICIENTS
        )
        predicted = results.build_series(results["fitted"], "predicted")
        has_y = "y" in self._fitted_model.sample.source.arguments
        return ArrayLikeSeries(predicted) if has_y else predicted

    @operation()
    def predict_interval(
        self,
        X: RasterLike,
        level: Annotated[float, PROPORTION] = 0.95,
        kind: IntervalKind = "prediction",
        *,
        geometry: GeometryLike = None,
        offset: RowValues = None,
        time: TimeValues = None,
        distances: object = None,
    ) -> pd.DataFrame:
        """Predict each row's response, with an interval.

        Parameters
        ----------
        $X
        $interval_level
        kind : {'prediction', 'confidence'}, default 'prediction'
            An interval for a new observation, with the local error variance, or for its expected
            value. Counts and yes/no outcomes have only the latter.
        $geometry
        $offset
        $time
        $distances

        Returns
        -------
        DataFrame
            The columns ``predicted``, ``lower`` and ``upper``, in the units of `predict`.
        """
        method = self._fitted_model.method
        family = method.family
        if kind == "prediction" and not family.is_linear:
            raise ValueError(
                Message(
                    t"{Option('family', family.name)} has only "
                    t"{Option('kind', 'confidence')} intervals."
                )
            )
        places = self._locate_rows(X, geometry, time, distances)
        offset = drop_index_for_array_input(X, offset)
        results = self._predict(places, offset, OutputLevel.VARIANCES)
        variance = results["linear_predictor_variance"]
        if kind == "prediction":
            variance = variance + results["error_variance"]
        center = results["linear_predictor"] + method.data.spec.response_origin
        bounds = compute_t_interval(center, variance, results["degrees_of_freedom"], level)
        return results.build_frame(family.compute_mean(bounds), INTERVAL_COLUMNS)

    @operation()
    def score(
        self,
        X: RasterLike,
        y: RowValues = None,
        sample_weight: RowValues = None,
        *,
        geometry: GeometryLike = None,
        time: TimeValues = None,
        distances: object = None,
    ) -> float:
        """Return R² of the predictions, over the rows that have both a response and a prediction.

        Parameters
        ----------
        $X
        y : array-like, optional
            The response, as `fit` takes it. By default the formula reads it from ``X``. Counts
            are divided by their ``trials``.
        $score_weight
        $geometry
        $time
        $distances

        Returns
        -------
        float
        """
        terms = self._fitted_model.method.terms
        places = self._locate_rows(X, geometry, time, distances)
        table = mask_unfitted_levels(terms.predictor_encoder, places.table)
        results = self._predict(replace(places, table=table), None, OutputLevel.COEFFICIENTS)
        predicted = results.get_in_table_order("fitted")
        if y is None:
            actual = terms.encode_response(table)
        else:
            response = resolve_column(table, drop_index_for_array_input(X, y), "y")
            actual = terms.convert_response(response, table)
        if actual is None:
            raise ValueError(f"X lacks the response {terms.response_name}. Pass it as y.")
        is_scored = ~np.isnan(actual - predicted)
        weights = read_score_weights(table, drop_index_for_array_input(X, sample_weight), is_scored)
        return float(r2_score(actual[is_scored], predicted[is_scored], sample_weight=weights))
