"""The GWDA estimator."""

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from ..io.raster_input import RasterLike, read_if_raster
from ..models.gwda import LocalDiscriminantAnalysis
from ..models.method import ModelState
from ..params.estimators import GWDAParameters
from ..results.fields import LocalResults
from ..spatial.fit_input import FitInput
from ..spatial.locations import GeometryLike, resolve_layer
from ..spatial.sample import TimeValues, read_classes
from ..spatial.validation import (
    RowValues,
    drop_index_for_array_input,
    require_columns,
    resolve_column,
)
from .array_like import ArrayLikeFrame
from .attributes import FittedAttribute, expose_series
from .operation import operation
from .scoring import read_score_weights
from .variables import MultivariateModel
lazy from ..plotting.classes import ClassPlots


def _decode_classes(classes: pd.Index, results: LocalResults) -> pd.Series:
    """Return the predicted class labels in table order, missing where the code is -1."""
    codes = results.build_series(results["predicted"], "predicted")
    return pd.Series(classes).reindex(codes).set_axis(codes.index).rename(codes.name)


def _expose_by_class(field_name: str) -> FittedAttribute[pd.DataFrame]:
    return FittedAttribute(
        lambda fit: fit.results.build_frame(fit.results[field_name], fit.method.classes)
    )


class GWDA(ClassifierMixin, GWDAParameters, MultivariateModel[LocalDiscriminantAnalysis]):
    """Geographically weighted discriminant analysis.

    At each location, every class has a kernel-weighted mean, covariance and prior. The bandwidth
    search minimises the log loss, with each site held out.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    classes_ : array
        The class labels, sorted.
    predicted_ : Series
        The most probable class of each fitted row, whose own class has weight in its window.
    entropy_ : Series
        The entropy of each row's class probabilities, in nats.
    probabilities_, priors_ : DataFrame
        The posterior and the prior probabilities, with one column for each class.
    $attributes

    Examples
    --------
    >>> import geoweighted as gw
    >>> tracts = gw.datasets.load("boston")
    >>> gwda = gw.GWDA(["home_value", "nox"], "river", bandwidth=200).fit(tracts)
    >>> gwda.predict_proba(tracts.head(1)).round(2).to_dict("records")
    [{0: 0.78, 1: 0.22}]
    """

    classes_ = FittedAttribute(lambda fit: fit.method.classes.to_numpy(copy=True))
    predicted_ = FittedAttribute(lambda fit: _decode_classes(fit.method.classes, fit.results))
    entropy_ = expose_series("entropy")
    probabilities_ = _expose_by_class("prob")
    priors_ = _expose_by_class("prior")

    def _select_row_arguments(self, X: RasterLike, y: RowValues) -> dict[str, RowValues]:
        if y is None and self.response is None:
            raise ValueError("GWDA needs a response, as in GWDA(['a', 'b'], 'kind'), or fit(X, y).")
        # Beside y, a named response only keeps its column out of the default variables.
        is_column = isinstance(self.response, str) and self.response in getattr(X, "columns", ())
        return {"y": y, "response": self.response if y is None or is_column else None}

    def _build_method(
        self, source: FitInput, state: ModelState | None = None
    ) -> LocalDiscriminantAnalysis:
        argument = "y" if "y" in source.arguments else "response"
        sample, classes, codes = read_classes(source, self.variables, argument)
        return LocalDiscriminantAnalysis(sample, classes, codes, self.quadratic)

    def _evaluate_rows(
        self, X: RasterLike, geometry: GeometryLike, time: TimeValues, distances: object
    ) -> LocalResults:
        """Solve at the rows of ``X``. Raise ValueError if it lacks any of the model's variables."""
        table, locations = resolve_layer(
            *read_if_raster(X, geometry), self._fitted_model.sample.metric
        )
        require_columns(table.columns, self._fitted_model.sample.names)
        return self._evaluate(table, locations, time, distances)

    @operation()
    def predict(
        self,
        X: RasterLike,
        *,
        geometry: GeometryLike = None,
        time: TimeValues = None,
        distances: object = None,
    ) -> pd.Series:
        """Predict the class of each row, from a local fit at its location.

        Parameters
        ----------
        $X
        $geometry
        $time
        $distances

        Returns
        -------
        Series
            The most probable class, which is missing where a row or its window is incomplete.
        """
        results = self._evaluate_rows(X, geometry, time, distances)
        return _decode_classes(self._fitted_model.method.classes, results)

    @operation()
    def predict_proba(
        self,
        X: RasterLike,
        *,
        geometry: GeometryLike = None,
        time: TimeValues = None,
        distances: object = None,
    ) -> pd.DataFrame:
        """Predict the class probabilities of each row, from a local fit at its location.

        Parameters
        ----------
        $X
        $geometry
        $time
        $distances

        Returns
        -------
        DataFrame
            One column for each of ``classes_``.
        """
        results = self._evaluate_rows(X, geometry, time, distances)
        probabilities = results.build_frame(results["prob"], self._fitted_model.method.classes)
        has_y = "y" in self._fitted_model.sample.source.arguments
        return ArrayLikeFrame(probabilities) if has_y else probabilities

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
        """Return the accuracy, over the rows that have both a class and a prediction.

        Parameters
        ----------
        $X
        y : array-like, optional
            The true classes. By default, the column ``response`` of ``X``.
        $score_weight
        $geometry
        $time
        $distances

        Returns
        -------
        float
            A fraction from 0 to 1.
        """
        table, locations = resolve_layer(
            *read_if_raster(X, geometry), self._fitted_model.sample.metric
        )
        response = self.response if y is None else drop_index_for_array_input(X, y)
        actual = resolve_column(table, response, "y").to_numpy(object)
        predicted = self.predict(table, geometry=locations, time=time, distances=distances)
        is_scored = pd.notna(actual) & predicted.notna().to_numpy()
        weights = read_score_weights(table, drop_index_for_array_input(X, sample_weight), is_scored)
        is_correct = actual[is_scored] == predicted.to_numpy(object)[is_scored]
        return float(np.average(is_correct, weights=weights))

    @property
    def plot(self) -> ClassPlots:
        """The model's maps and charts."""
        return ClassPlots(self._fitted_model, self._locate)
