"""Each model's loss on rows that it was not fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from ..engine import Array
from ..engine.neighborhoods.jobs import Results
from ..engine.neighborhoods.windows import Windows
from ..engine.solvers.least_squares import dot_columns
from ..engine.summation.features import MomentFeatures, get_window_means
from ..engine.summation.moments import Moments
from ..results.fields import LocalResults
from ..spatial.dtypes import normalize_dtype
from ..spatial.locations import Places
from ..spatial.validation import to_float_array
from .gwda import LocalDiscriminantAnalysis, compute_log_losses
from .method import Method
from .pca.decomposition import PCASolver
from .pca.local_pca import LocalPCA
from .regression.base import SpatialRegression
from .regression.data import OutputLevel
from .regression.loess import LocalPolynomialRegression
from .scaling import compute_center_and_scale

type RowArguments = Mapping[str, pd.Series]  # ``y``, ``offset`` and so on, as in `FitInput`


@dataclass(frozen=True, eq=False)
class Loss[MethodType: Method]:
    """The squared error of the local means, in the variances of the fitted rows.

    It suits any model of several variables. A subclass has the loss of one model.
    """

    method: MethodType

    @property
    def name(self) -> str:
        """The name of the loss. Only models with the same one can be compared."""
        return "standardised squared error"

    def get_response(self) -> Array | None:
        """Return the response (rows,) in the sample's order, or None if the model has none."""
        return None

    def compute_losses(self, windows: Windows, places: Places, arguments: RowArguments) -> Array:
        """Return the loss at each of ``places``, in query order. NaN if there is no prediction."""
        sample = self.method.sample
        _, scale = compute_center_and_scale(sample.values, sample.weights)
        features = MomentFeatures(sample.values, sample.weights, second=False)
        means = windows.solve_sums(get_window_means, features)["mean"]
        return (((sample.values_at(places) - means) / scale) ** 2).mean(axis=0)


class PCALoss(Loss[LocalPCA]):
    """The fraction of a row's squared deviation from its local mean that the components leave.

    A row with an imputed cell has no loss.
    """

    name = "unexplained share"

    def compute_losses(self, windows: Windows, places: Places, arguments: RowArguments) -> Array:
        pca = self.method
        if pca.imputation is None:
            raw_values = pca.sample.values_at(places)
            assert raw_values is not None
            values = pca.scaling.transform(raw_values)
        else:
            preprocessed, imputed_counts = pca.imputation.impute_places(places)
            values = pca.scaling.scale_preprocessed(preprocessed)
            values = np.where(imputed_counts == 0, values, np.nan)
        solve = partial(_compute_unexplained_shares, pca.solver)
        return pca.local_covariance.solve_windows(windows, solve, values)["loss"]


def _compute_unexplained_shares(solver: PCASolver, moments: Moments, values: Array) -> Results:
    deviations, _, residuals = solver(moments).project_rows(values)
    squared_norms = dot_columns(deviations, deviations)
    shares = dot_columns(residuals, residuals) / squared_norms
    return {"loss": np.where(squared_norms == 0, 0, shares)}


class DiscriminantLoss(Loss[LocalDiscriminantAnalysis]):
    """The log loss. A row of a class that was not fitted has none."""

    name = "log loss"

    def get_response(self) -> Array:
        return self.method.class_codes

    def compute_losses(self, windows: Windows, places: Places, arguments: RowArguments) -> Array:
        labels = normalize_dtype(arguments["y" if "y" in arguments else "response"])
        codes = places.to_query_order(self.method.classes.get_indexer(labels.to_numpy()))
        probabilities = _solve_new_rows(self.method, windows, places)["prob"]
        return np.where(codes < 0, np.nan, compute_log_losses(probabilities, codes))


class LoessLoss(Loss[LocalPolynomialRegression]):
    """The squared error."""

    name = "squared error"

    def get_response(self) -> Array:
        return self.method.response

    def compute_losses(self, windows: Windows, places: Places, arguments: RowArguments) -> Array:
        method = replace(self.method, output_level=OutputLevel.FITTED)
        response = places.to_query_order(to_float_array(arguments["y"]))
        sample_windows = windows.with_query_points(windows.spatial_index.query_points)
        sample_arrays = self.method.solve(sample_windows, method.sample.places, None)
        fitted = LocalResults.from_arrays(method.sample.places, method.fields(), sample_arrays)
        return (response - method.solve(windows, places, fitted)["fitted"]) ** 2


class RegressionLoss(Loss[SpatialRegression]):
    """The squared error, or a row's deviance.

    A negative binomial model gets Poisson's deviance, which does not depend on its θ.
    """

    @property
    def name(self) -> str:
        family = self.method.family.reference_family
        return LoessLoss.name if family.is_linear else f"{family.name} deviance"

    def get_response(self) -> Array:
        data = self.method.data
        return data.response + data.spec.response_origin

    def compute_losses(self, windows: Windows, places: Places, arguments: RowArguments) -> Array:
        method = replace(self.method, output_level=OutputLevel.COEFFICIENTS)
        terms = method.terms
        table = places.table.copy(deep=False)
        for name, column in (("offset", terms.exposure_column), ("trials", terms.trials_column)):
            if column is not None:
                table[column] = arguments[name].array
        if "y" in arguments:
            response = terms.convert_response(arguments["y"], table)
        else:
            response = cast(Array, terms.encode_response(table))
        arrays = _solve_new_rows(method, windows, replace(places, table=table))
        linear = arrays["linear_predictor"] + method.data.spec.response_origin
        family = method.family.reference_family
        losses = family.compute_unit_deviance(places.to_query_order(response), linear)
        if "trials" not in arguments:
            return losses
        return losses * places.to_query_order(to_float_array(arguments["trials"]))


def _solve_new_rows(method: Method, windows: Windows, places: Places) -> Results:
    """Solve at ``places``, for a method whose predictions need no results of the fitted rows."""
    return method.solve(windows, places, LocalResults(method.sample.places, {}))


def build_loss(method: Method) -> Loss[Method]:
    """Return the loss of ``method``'s kind of model."""
    classes: dict[type[Method], type] = {
        SpatialRegression: RegressionLoss,
        LocalPolynomialRegression: LoessLoss,
        LocalDiscriminantAnalysis: DiscriminantLoss,
        LocalPCA: PCALoss,
    }
    return next((loss for kind, loss in classes.items() if isinstance(method, kind)), Loss)(method)
