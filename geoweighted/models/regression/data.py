"""The predictors, offset, response and weights of a regression, as its solvers take them."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...bandwidth.criteria import Criterion, RowTermsFunction, cross_validation
from ...engine import Array
from ...engine.solvers.error_bounds import LayerSummary
from ...engine.solvers.glm import build_response_columns
from ...spatial.sample import Sample
from .families import Family, WorkingGaussian

# Any central value serves as an origin, so it is the median of at most this many rows.
_ORIGIN_SAMPLE_SIZE = 1000
# Keeps the working response finite where a fitted mean reaches the boundary of its range.
_MIN_WORKING_WEIGHT = 1e-6


class OutputLevel(IntEnum):
    """How much a fit computes. Each level includes those before it."""

    FITTED = 0
    COEFFICIENTS = 1
    VARIANCES = 2
    DIAGNOSTICS = 3


class Origins(NamedTuple):
    """The values subtracted from the predictors (slopes,) and from the response."""

    predictors: Array
    response: float


@dataclass(frozen=True)
class RegressionSpec:
    """What a window's solve needs besides the rows. It is small enough to send to workers.

    Attributes
    ----------
    predictor_origin : array of shape (slopes,)
        Subtracted from the predictors to limit cancellation. Zero without an intercept.
    response_origin : float
        Subtracted from a Gaussian response, and so from its linear predictor. Otherwise zero.
    has_intercept : bool
    family : Family
    max_condition : float or None
        The condition number that a local ridge enforces. None means no ridge.
    """

    predictor_origin: Array
    response_origin: float
    has_intercept: bool
    family: Family
    max_condition: float | None = None

    @property
    def term_count(self) -> int:
        return len(self.predictor_origin) + self.has_intercept

    def select_terms(self, values: Array) -> Array:
        """Drop the first row of ``values`` (1 + slopes, ...) if the model has no intercept."""
        return values if self.has_intercept else values[1:]

    def select_slopes(self, values: Array) -> Array:
        """Drop the intercept's row of ``values`` (terms, ...), if the model has one."""
        return values[1:] if self.has_intercept else values


@dataclass(frozen=True, eq=False)
class QueryPredictors:
    """The rows at which a model is evaluated. NaN marks a value that a row lacks.

    Attributes
    ----------
    predictors : array of shape (slopes, query points)
        Less `RegressionSpec.predictor_origin`.
    offset : array of shape (query points,)
        The logarithm of the exposure.
    is_sample : bool
        Whether these are the fitted rows, which alone have a leverage.
    """

    predictors: Array
    offset: Array
    is_sample: bool = False

    @property
    def is_incomplete(self) -> Array:
        """A mask (query points,) of the rows that lack a predictor or the offset."""
        return np.isnan(self.predictors.sum(axis=0) + self.offset)


@dataclass(frozen=True, eq=False)
class RegressionData:
    """The fitted rows, in the order of the spatial index.

    Attributes
    ----------
    predictors : array of shape (slopes, rows)
        Less ``spec.predictor_origin``, and without a column for the intercept.
    offset : array of shape (rows,)
        The logarithm of the exposure, or zeros.
    response : array of shape (rows,)
        Less ``spec.response_origin``. A count with trials is a proportion.
    weights : array of shape (rows,), or None
        The case weights times any trials. None means equal weights.
    user_weights : array of shape (rows,), or None
        ``sample_weight`` as given, without trials or working weights.
    spec : RegressionSpec
    """

    predictors: Array
    offset: Array
    response: Array
    weights: Array | None
    user_weights: Array | None
    spec: RegressionSpec

    @classmethod
    def from_sample(
        cls,
        sample: Sample,
        has_intercept: bool,
        family: Family,
        max_condition: float | None,
        origins: Origins | None = None,
    ) -> Self:
        """Unpack ``sample.values`` and subtract the ``origins``, by default near the medians."""
        predictors, (offset, response) = np.split(sample.values, [-2])
        if origins is None:
            origins = Origins(
                _choose_origin(predictors) if has_intercept else np.zeros(len(predictors)),
                float(_choose_origin(response)) if has_intercept and family.is_linear else 0.0,
            )
        user_weights = sample.source.read_weights()
        if user_weights is not None:
            user_weights = sample.places.to_query_order(user_weights)
        return cls(
            predictors=predictors - origins.predictors[:, None],
            offset=offset,
            response=response - origins.response,
            weights=sample.weights,
            user_weights=user_weights,
            spec=RegressionSpec(*origins, has_intercept, family, max_condition),
        )

    def __len__(self) -> int:
        return len(self.response)

    @cached_property
    def case_weights(self) -> Array:
        """``weights``, with ones in place of None."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def weighted_fraction(self) -> float:
        """The fraction of the rows whose weight is positive."""
        return float(np.mean(self.case_weights > 0))

    @cached_property
    def layer_summary(self) -> LayerSummary:
        """The statistics of all rows for `ErrorBounds`. A GLM's are of its first IRLS step."""
        response = self.response
        weights = self.case_weights
        if not self.spec.family.is_linear:
            link = self.spec.family.link
            information, score = build_response_columns(self.offset, response, weights, link)[2:4]
            response = score / information
            weights = weights * information
        return LayerSummary.from_values(np.vstack([self.predictors, response]), weights)

    def to_query(self) -> QueryPredictors:
        """Return the fitted rows as query points."""
        return QueryPredictors(self.predictors, self.offset, is_sample=True)

    def with_family(self, family: Family) -> Self:
        return replace(self, spec=replace(self.spec, family=family))

    def without_ridge(self) -> Self:
        return replace(self, spec=replace(self.spec, max_condition=None))

    def permute_rows(self, order: Array) -> Self:
        """Return the data in which row ``i`` has the values and weights of row ``order[i]``."""
        return replace(
            self,
            predictors=np.take(self.predictors, order, axis=1),
            offset=self.offset[order],
            response=self.response[order],
            weights=None if self.weights is None else self.weights[order],
            user_weights=None if self.user_weights is None else self.user_weights[order],
        )

    def build_working_data(
        self, linear: Array, dispersion: float | None, response_origin: float | None = None
    ) -> Self:
        """Return the weighted least squares problem of one IRLS step from ``linear`` (rows,).

        Its response is the working response less the offset, and its weights are the working
        weights times the case weights.
        """
        family = self.spec.family
        information = np.maximum(family.compute_working_weights(linear), _MIN_WORKING_WEIGHT)
        response = linear - self.offset + family.compute_score(self.response, linear) / information
        if response_origin is None:
            response_origin = float(_choose_origin(response)) if self.spec.has_intercept else 0.0
        return replace(
            self,
            offset=np.zeros(len(self)),
            response=response - response_origin,
            weights=self.case_weights * information,
            spec=replace(
                self.spec, family=WorkingGaussian(dispersion), response_origin=response_origin
            ),
        )


def _choose_origin(values: Array) -> Array:
    """Return an approximate median along the last axis.

    It is an observed value, so that a zero is exactly zero again when the origin is added back.
    """
    step = 1 + values.shape[-1] // _ORIGIN_SAMPLE_SIZE
    subsample = np.sort(values[..., ::step])
    return subsample[..., subsample.shape[-1] // 2]


def make_criterion(
    name: str,
    compute_row_terms: RowTermsFunction,
    min_row_count: int,
    response_variance: float,
    family: Family,
    weighted_fraction: float,
    dispersion: float = 1.0,
) -> Criterion:
    """Build the bandwidth criterion ``"cv"`` or ``"aicc"``.

    ``compute_row_terms`` returns each row's deviance and leverage. AICc counts only the
    ``weighted_fraction`` of the rows that have a positive weight.
    """
    if name == "cv":
        return cross_validation(compute_row_terms, min_row_count, response_variance)

    def compute_aicc(sums: Array, row_count: int) -> Array:
        weighted_count = round(row_count * weighted_fraction)
        return family.compute_aicc(sums, weighted_count, response_variance, dispersion)

    return Criterion("AICc", compute_row_terms, compute_aicc, min_row_count + 1)
