"""Fits of an estimator to some of its input's rows, which stop after the search."""

# ruff: noqa: SLF001

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import geopandas as gpd
import numpy as np
import pandas as pd

from ...bandwidth.selection import BandwidthSelection
from ...engine import Array
from ...io.raster_input import RasterLike
from ...models.held_out import build_loss
from ...models.method import Method
from ...models.regression.base import SpatialRegression
from ...models.regression.comparable_fits import InSampleFit
from ...models.regression.fitted_levels import find_unfitted_levels
from ...models.regression.formula import INTERCEPT
from ...models.regression.formula_terms import FormulaTerm, FormulaTerms
from ...models.regression.terms import read_regression_sample
from ...params.spec import get_parameter_specs, validate_parameters
from ...params.value_types import ColumnReference
from ...spatial.distances import read_distances
from ...spatial.fit_input import FitInput
from ...spatial.locations import GeometryLike, Places
from ...spatial.raster_grid import RasterGrid
from ...spatial.sample import Sample
from ...spatial.validation import RowValues, resolve_column
from ...spatial.weighting import Weighting
from ..base import LocalModel
from ..geographic import GeographicModel
from ..lwlr import LWLR


def copy_estimator[Estimator: LocalModel[Any]](
    estimator: Estimator, **options: object
) -> Estimator:
    """Return an unfitted copy with other ``options``. Unlike ``clone``, it shares the arrays."""
    return type(estimator)(**(estimator.get_params(deep=False) | options))


@dataclass(frozen=True, eq=False)
class TrainingTask:
    """An unfitted ``estimator``, and its input ``source``."""

    estimator: Any
    source: FitInput

    @classmethod
    def from_arguments(
        cls,
        estimator: LocalModel[Any],
        X: RasterLike,
        y: RowValues,
        geometry: GeometryLike,
        sample_weight: RowValues,
    ) -> Self:
        """Validate the options, and read the arguments of ``fit``.

        An LWLR's predictors are the columns that are not geometries, and that no argument names.
        """
        estimator = copy_estimator(estimator)
        owner: type = type(estimator)
        validate_parameters(get_parameter_specs(owner), vars(estimator))
        if isinstance(estimator, GeographicModel):
            return cls(estimator, estimator._read_input(X, y, geometry, sample_weight))
        assert isinstance(estimator, LWLR)
        if isinstance(X, pd.DataFrame):
            names = [name for name in (y, sample_weight) if isinstance(name, str)]
            if isinstance(y, str):
                y = resolve_column(X, y, "y")
            if isinstance(sample_weight, str):
                sample_weight = resolve_column(X, sample_weight, "sample_weight")
            X = pd.DataFrame(X).drop(columns=names).select_dtypes(exclude="geometry")
        return cls(estimator, estimator._read_input(X, y, sample_weight))

    @property
    def is_geographic(self) -> bool:
        return "geometry" in self.source.arguments

    @cached_property
    def method(self) -> Method:
        """The method before its search. Invalid data raise ValueError."""
        return self.estimator._build_method(self.source)

    @cached_property
    def weighting(self) -> Weighting:
        """The weighting before its search. Conflicting options raise ValueError."""
        return self.estimator._build_weighting(self.method.sample)

    def read_formula(self) -> tuple[FormulaTerms, Sample]:
        """Return a regression's terms and its complete rows. The terms may be aliased."""
        is_binomial = self.estimator.family == "binomial"
        sample, terms = read_regression_sample(self.source, self.estimator.formula, is_binomial)
        self.estimator._build_weighting(sample)  # refuses options that no subset of terms mends
        return FormulaTerms.from_encoder(terms.predictor_encoder), sample

    def with_options(self, **options: object) -> Self:
        """Return the task with other ``options``. They must not affect ``source``."""
        return replace(self, estimator=copy_estimator(self.estimator, **options))

    def with_terms(self, formula: FormulaTerms, terms: Sequence[FormulaTerm]) -> Self:
        """Return the task of a regression's submodel, whose options name no other term."""
        retained_names = {alias for term in terms for alias in term.aliases}
        dropped_names = {alias for term in formula.terms for alias in term.aliases} - retained_names
        options: dict[str, Any] = {"formula": formula.build_formula(terms)}
        for name, spec in get_parameter_specs(self.estimator.__class__).items():
            value = getattr(self.estimator, name)
            if spec.type.columns is ColumnReference.TERMS and isinstance(
                value, Mapping | pd.Series
            ):
                by_term = {term: item for term, item in value.items() if term not in dropped_names}
                options[name] = by_term or None
        if (global_terms := getattr(self.estimator, "global_terms", None)) is not None:
            names = global_terms if pd.api.types.is_list_like(global_terms) else [global_terms]
            names = [name for name in map(str, names) if name not in dropped_names]
            options["global_terms"] = names or None
            has_local_intercept = formula.has_intercept and INTERCEPT not in names
            if not has_local_intercept and all(term.aliases & set(names) for term in terms):
                options |= {"global_terms": None, "bandwidth": "global", "graph": None}
        return self.with_options(**options)

    def with_rows(self, rows: Array) -> Self:
        """Return the task whose sample has only ``rows``, which are positions in the table.

        The others lose their geometry, or for LWLR their response, and so count as incomplete.
        The table keeps its length, to which the arrays of the options are aligned.
        """
        source = self.source
        is_used = np.zeros(len(source.table), bool)
        is_used[rows] = True
        name = "geometry" if self.is_geographic else "y"
        column = source.arguments[name]
        if isinstance(column, RasterGrid):
            column = gpd.GeoSeries.from_xy(*column.compute_centers(), crs=column.crs)
        source = replace(
            source,
            arguments={**source.arguments, name: column.where(is_used)},
            fixed_time_axis=source.time_axis,
            fixed_times=source.times,
        )
        return replace(self, source=source)

    def train_model(self) -> TrainedModel:
        """Select the bandwidths, and estimate what all windows share."""
        method, selection = self.method.select_parameters(
            self.weighting, self.estimator.bandwidth, None
        )
        weighting = self.weighting.with_time_scale(selection.time_scale)
        return TrainedModel(
            method, weighting, selection, getattr(self.estimator, "distances", None)
        )

    def fit_estimator(
        self,
        options: Mapping[str, Mapping[str, Any]],
        known_selection: BandwidthSelection | None = None,
    ) -> Any:
        """Fit the estimator in full, with ``options`` as those of its post-estimation results."""
        estimator = self.estimator
        params = estimator._record_settings(self.method)
        estimator._run_fit(params, self.method, self.weighting, known_selection)
        findings = replace(estimator.findings_, options=options)
        return estimator._store_fit(estimator._fitted_model, findings)


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """A ``method`` after its search, with no results. ``distances`` is the estimator's option."""

    method: Any
    weighting: Any
    selection: BandwidthSelection
    distances: object

    def fit_sample(self) -> InSampleFit:
        """Return a regression's fitted values and leverages."""
        return InSampleFit.from_method(self.method, self.weighting, self.selection)

    def compute_held_out_losses(self, source: FitInput, rows: Array, points: Array | None) -> Array:
        """Return the loss of each of ``rows``, which are positions in the whole input ``source``.

        ``points`` (2 or 3, rows) are their coordinates, or None for LWLR. The loss is NaN for a
        row that the model cannot predict.
        """
        losses = np.full(len(rows), np.nan)
        is_known = self._find_known_rows(rows)
        if not is_known.any():
            return losses
        rows = rows[is_known]
        sample = self.method.sample
        table = source.table.iloc[rows]
        if points is None:
            places = self.method.locate_query_points(table)
        else:
            times = None if source.times is None else source.times[rows]
            places = Places.from_coordinates(table, points[:, is_known], times)
        if self.distances is not None:
            origins = replace(places, table=source.table, rows=rows[places.rows])
            matrix = read_distances(self.distances, origins, sample.places)
            places = replace(places, query_points=replace(places.query_points, distances=matrix))
        arguments = {
            name: column.iloc[rows]
            for name in source.arguments.keys() - {"geometry"}
            if (column := source.get_column(name)) is not None
        }
        windows = self.weighting.build_windows(self.selection.min_bandwidth, places.query_points)
        query_losses = build_loss(self.method).compute_losses(windows, places, arguments)
        losses[is_known] = places.to_table_order(query_losses)
        return losses

    def _find_known_rows(self, rows: Array) -> Array:
        """Mark the ``rows`` with fitted categories, and under a fit by date a fitted date."""
        sample = self.method.sample
        is_known = np.ones(len(rows), bool)
        if isinstance(self.method, SpatialRegression):
            encoder = self.method.terms.predictor_encoder
            for is_unfitted in find_unfitted_levels(
                encoder, sample.source.table.iloc[rows]
            ).values():
                is_known &= ~is_unfitted
        if self.selection.time_scale == np.inf:
            is_known &= np.isin(sample.source.times[rows], sample.spatial_index.times)
        return is_known
