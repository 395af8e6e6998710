"""The rows that a model is fitted to: validated, spatially indexed and in the index's order."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex
from ..exceptions import GeoweightedWarning, format_names
from ..messages import Hint, Message, Option
from .censoring import check_not_censored, read_censored_columns
from .datetimes import TimeAxis, TimeLike
from .distances import read_distances
from .dtypes import normalize_dtype
from .fit_input import FitInput
from .locations import GeometryLike, Places, TableLike, resolve_layer
from .metric import Metric
from .raster_grid import RasterGrid
from .validation import (
    RowValues,
    check_not_constant,
    check_variable_count,
    drop_index_for_array_input,
    find_complete_rows,
    read_numeric_columns,
    require_rows,
    resolve_column,
)

type TimeValues = RowValues | TimeLike
type MissingPolicy = Literal["drop", "impute"]

_MIN_OBSERVED_ROWS = 3  # with 2, every correlation is ±1
_MIN_CLASS_COUNT = 2
# A practical limit: a column with more distinct values is probably a quantity or an identifier.
_MAX_CLASS_COUNT = 100
# A pooled covariance needs a row for each class and each variable. This many more keep it of full
# rank, with one to spare, when a row is left out.
_EXTRA_DISCRIMINANT_ROWS = 2
# Empirical: the distance from the data, in diagonals of their bounding box, that suggests another
# CRS. A smaller one refuses more real extrapolation.
_MAX_DISTANCE_IN_DIAGONALS = 2


@dataclass(frozen=True, eq=False)
class Sample:
    """The complete rows of a fit, as arrays.

    Rows with a missing value are left out, and the others are in the order of ``spatial_index``.
    A model keeps every array in that order; results are restored to table order on output.

    Attributes
    ----------
    source : FitInput
        The table and arguments that the fit was given, with all rows.
    places : Places
        The rows' locations, and their positions in the table.
    spatial_index : SpatialIndex
        The neighbour index of the rows.
    metric : Metric
        The CRS, and the unit of distance: the CRS's, or metres for longitude and latitude.
    names : list
        The names of the variables.
    values : ndarray, shape (variables, rows)
        The variables in their columns' units, with dates as days since 1970. There is no NaN,
        unless ``missing`` is ``"impute"``.
    warnings : sequence of GeoweightedWarning
        Warnings about the rows that were left out.
    weights : ndarray of shape (rows,), or None
        ``sample_weight``, scaled to a mean of 1. None if the fit is unweighted.
    missing : {"drop", "impute"} or None
        The model's option, or None if it has none. ``"impute"`` keeps the rows that have at least
        half of the variables.
    is_censored : ndarray of bool of shape (variables, rows), or None
        Under ``"impute"``, True where ``values`` holds only an upper limit.
    """

    source: FitInput
    places: Places
    spatial_index: SpatialIndex
    metric: Metric
    names: list[Hashable]
    values: Array
    warnings: Sequence[GeoweightedWarning]
    weights: Array | None = None
    missing: MissingPolicy | None = None
    is_censored: Array | None = None

    @classmethod
    def build(
        cls,
        source: FitInput,
        points: Array,
        metric: Metric,
        names: list[Hashable],
        values: Array,
        missing_masks: Mapping[Hashable, Array],
        min_row_count: int,
        advice: str = "",
    ) -> Sample:
        """Drop the incomplete rows, and index the others.

        Parameters
        ----------
        source : FitInput
            Supplies any weights and times.
        points : ndarray, shape (2 or 3, rows)
            Coordinates in table order. NaN marks a missing geometry.
        metric : Metric
            The metric of ``points``.
        names : list
            The names of the variables.
        values : ndarray, shape (variables, rows)
            In table order.
        missing_masks : mapping
            For each column's name, a boolean array (rows,) that is True where it is missing.
        min_row_count : int
            Fewer complete rows than this raise ValueError.
        advice : str, optional
            Appended to the warning about dropped rows.

        Returns
        -------
        Sample
        """
        weights = source.read_weights()
        if weights is not None:
            # The index orders coincident rows by their values, and the weight must count as one.
            values = np.vstack([values, weights])
        missing_masks = {**source.find_missing_masks(), **missing_masks}
        if "geometry" in source.arguments:
            missing_masks["geometry"] = np.isnan(points[0])
        rows, warnings = find_complete_rows(missing_masks, advice)
        require_rows(len(rows), len(source.table), min_row_count)

        selection = rows if len(rows) < len(source.table) else slice(None)  # a slice copies nothing
        times = None if source.times is None else source.times[rows]
        spatial_index, order = SpatialIndex.build(
            points[:, selection], values[:, selection], metric.sphere_radius, times
        )
        grid = _get_grid(source.arguments.get("geometry"))
        places = Places(source.table, rows[order], spatial_index.query_points, grid)
        values = places.to_query_order(values)
        if weights is not None:
            if np.count_nonzero(values[-1]) < min(min_row_count, 2):
                raise ValueError("The weights are zero in all rows, or in all but one.")
            weights = values[-1] / values[-1].mean()
            values = values[:-1]
        return cls(source, places, spatial_index, metric, names, values, warnings, weights)

    def __len__(self) -> int:
        return len(self.spatial_index)

    @property
    def case_weights(self) -> Array:
        """``weights``, or ones if the fit is unweighted: an array of shape (rows,)."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def permute_rows(self, order: Array) -> Sample:
        """Reassign the rows' values and weights among the unchanged locations.

        Parameters
        ----------
        order : ndarray of int, shape (rows,)
            Location ``i`` gets the values and weight of row ``order[i]``.

        Returns
        -------
        Sample
        """
        weights = None if self.weights is None else self.weights[order]
        return replace(self, values=np.take(self.values, order, axis=1), weights=weights)

    def values_at(self, places: Places) -> Array | None:
        """Read this sample's variables from the table of ``places``.

        Parameters
        ----------
        places : Places
            The fitted rows, or new locations.

        Returns
        -------
        ndarray of shape (variables, places), or None
            In the columns' units and in query order, with NaN for missing cells. None if the table
            lacks any of the columns, as a grid does.
        """
        if places is self.places:
            return self.values
        if not all(name in places.table for name in self.names):
            return None
        if self.missing == "drop":
            check_not_censored(places.table, self.names)
        values = read_numeric_columns(places.table, self.names, self.source.keep_codes)
        return places.to_query_order(values)

    def locate_places(
        self,
        data: TableLike,
        geometry: GeometryLike = None,
        time: TimeValues = None,
        distances: object = None,
    ) -> Places:
        """Convert new rows to places in this sample's CRS and on its time axis.

        Parameters
        ----------
        data : GeoDataFrame, DataFrame or array
            The new rows.
        geometry : GeoSeries, array or str, optional
            Their locations, if not the geometries of ``data``.
        time : date, number, str or array, optional
            One time for all rows, a column's name, or a time for each row. By default, the column
            with the name of the fit's time column.
        distances : array, sparse matrix or DataFrame, optional
            From each new row to each fitted row, in the unit of the fit's ``distances``.

        Returns
        -------
        Places
            Rows without a geometry or a required time get no query point.
        """
        layer, locations = resolve_layer(data, geometry, self.metric)
        times = self._read_new_times(layer, drop_index_for_array_input(data, time))
        places = Places.from_coordinates(
            layer, self.metric.compute_coordinates(locations), times, _get_grid(locations)
        )
        if not len(places.rows):
            requirement = "a geometry" if times is None else "a geometry and a time"
            raise ValueError(f"None of the new places has {requirement}.")
        if isinstance(data, np.ndarray) and geometry is None:
            self._check_plausible_crs(places.query_points.points)
        if distances is None:
            return places
        matrix = read_distances(distances, places, self.places)
        return replace(places, query_points=replace(places.query_points, distances=matrix))

    def _read_new_times(self, table: pd.DataFrame, time: TimeValues) -> Array | None:
        """Return a time for each row of ``table``, or None for a model without time."""
        time_axis = self.source.time_axis
        if time is None:
            if time_axis is None:
                return None
            if time_axis.name not in table:
                latest = time_axis.format_time(self.spatial_index.times_or_zeros.max())
                example = Hint(f"time={latest!r}", f"--at-time {latest!r}")
                raise ValueError(
                    Message(
                        t"The model was fitted with times, and the new places have no column "
                        t"{time_axis.name!r}. Add it, or give one time for all, as in {example}."
                    )
                )
            return self.source.read_times(table[time_axis.name])
        self._require_time_axis()
        if isinstance(time, str) and time in table:
            return self.source.read_times(table[time])
        if np.ndim(time):  # type: ignore[arg-type]
            return self.source.read_times(resolve_column(table, time, "time"))
        return np.full(len(table), self.parse_time(time))  # type: ignore[arg-type]

    def parse_time(self, time: TimeLike) -> float:
        """Convert one time to a number on this sample's time axis.

        Parameters
        ----------
        time : date, str or number
            A date if the fit's times are dates, and otherwise a number.

        Returns
        -------
        float
            Days since 1970, or the number itself.
        """
        return self._require_time_axis().parse_time(time)

    def _require_time_axis(self) -> TimeAxis:
        if self.source.time_axis is None:
            option = Hint("time=", "--at-time")
            raise ValueError(Message(t"{option} is for a model that was fitted with a time."))
        return self.source.time_axis

    def _check_plausible_crs(self, points: Array) -> None:
        """Raise ValueError if all ``points`` are far from the data.

        Geometries in an object array have no CRS, so only distance can show that it differs.
        """
        fitted_points = self.spatial_index.tree.points
        center = fitted_points.mean(axis=1, keepdims=True)
        min_distance = np.linalg.norm(points - center, axis=0).min()
        diagonal = np.linalg.norm(np.ptp(fitted_points, axis=1))
        if min_distance > _MAX_DISTANCE_IN_DIAGONALS * diagonal:
            raise ValueError(
                "The new geometries came without a CRS, and all lie far from the fitted ones. "
                "Keep the CRS with set_output(transform='pandas') on the transformer."
            )


def _get_grid(locations: object) -> RasterGrid | None:
    return locations if isinstance(locations, RasterGrid) else None


def read_variables(
    source: FitInput,
    variables: Sequence[Hashable] | None,
    min_row_count: int,
    class_codes: pd.Series | None = None,
    missing: MissingPolicy | None = None,
) -> Sample:
    """Build a sample of the numeric columns ``variables``, or by default of all unused columns.

    Any ``class_codes`` (rows,), with NaN where missing, become an unnamed last row of its values.
    A constant variable, or fewer than ``min_row_count`` complete rows, raises ValueError.
    ``missing`` is the option of a model that can impute, whose messages then mention it.
    """
    if variables is None:
        variables = source.list_unused_columns()
    names: list[Hashable] = list(variables) if pd.api.types.is_list_like(variables) else [variables]
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"The variables must be distinct columns, not [{format_names(names, 20)}]."
        )
    check_variable_count(len(names), "variables")
    if missing == "impute":
        return _read_incomplete_variables(source, names, min_row_count)
    if missing == "drop":
        check_not_censored(source.table, names)
    values = read_numeric_columns(source.table, names, source.keep_codes)
    advice = ""
    if missing == "drop" and (np.isnan(values).any(axis=0) & is_imputable(values)).any():
        advice = Message(t" To estimate the missing variables, use {Option('missing', 'impute')}.")
    missing_masks = dict(zip(names, np.isnan(values), strict=True))
    if class_codes is not None:
        values = np.vstack([values, class_codes])
        missing_masks[class_codes.name] = class_codes.isna().to_numpy()
    points, metric = source.compute_coordinates()
    sample = Sample.build(
        source, points, metric, names, values, missing_masks, min_row_count, advice
    )
    values = sample.values[: len(names)]
    check_not_constant(values if sample.weights is None else values[:, sample.weights > 0], names)
    return replace(sample, missing=missing)


def is_imputable(values: Array) -> Array:
    """Mark the rows of ``values`` (variables, rows) in which at least half are not NaN."""
    return 2 * np.isnan(values).sum(axis=0) <= len(values)


def _read_incomplete_variables(
    source: FitInput, names: list[Hashable], min_row_count: int
) -> Sample:
    """Build a sample that keeps the missing and censored cells of the imputable rows."""
    values, is_censored = read_censored_columns(source.table, names, source.keep_codes)
    values[np.isnan(values)] = np.nan  # one bit pattern, since the index hashes the values
    missing_masks: dict[Hashable, Array] = {"over half of the variables": ~is_imputable(values)}
    points, metric = source.compute_coordinates()
    # The index orders coincident rows by their values, and censoring must count as one.
    columns = np.vstack([values, is_censored]) if is_censored.any() else values
    sample = Sample.build(source, points, metric, names, columns, missing_masks, min_row_count)
    sample = replace(
        sample,
        values=sample.values[: len(names)],
        missing="impute",
        is_censored=sample.places.to_query_order(is_censored),
    )
    _check_observed_cells(sample)
    return sample


def _check_observed_cells(sample: Sample) -> None:
    """Raise ValueError unless the cells determine every variance and covariance."""
    assert sample.is_censored is not None
    is_present = ~np.isnan(sample.values) & (sample.case_weights > 0)
    is_observed = is_present & ~sample.is_censored
    option = Option("missing", "impute")
    for name, column, is_used in zip(sample.names, sample.values, is_observed, strict=True):
        if is_used.sum() < _MIN_OBSERVED_ROWS:
            raise ValueError(
                Message(
                    t"{option} needs {_MIN_OBSERVED_ROWS} values of {name!r} that are neither "
                    t"missing nor censored, and the rows in use have {is_used.sum()}. Leave it out."
                )
            )
        check_not_constant(column[None, is_used], [name])
    pair_counts = is_present.astype(float) @ is_present.T
    if pair_counts.min() < _MIN_OBSERVED_ROWS:
        first, second = np.argwhere(pair_counts == pair_counts.min())[0]
        raise ValueError(
            Message(
                t"{option} needs {_MIN_OBSERVED_ROWS} rows with both {sample.names[first]!r} and "
                t"{sample.names[second]!r} to estimate their covariance, and the rows in use have "
                t"{pair_counts.min():.0f}. Leave one of them out."
            )
        )


def read_classes(
    source: FitInput, variables: Sequence[Hashable] | None, argument: str
) -> tuple[Sample, pd.Index, Array]:
    """Build a sample of ``variables``, and encode the class labels in the per-row ``argument``.

    Returns
    -------
    sample : Sample
    classes : Index
        The labels in the complete rows, sorted as by `numpy.unique`, which scikit-learn assumes
        of ``classes_``.
    codes : ndarray of int, shape (rows,)
        Each row's position in ``classes``, in the sample's order.
    """
    column = source.get_column(argument)
    assert column is not None
    require_rows(len(column), len(column), _count_required_rows(1, _MIN_CLASS_COUNT))
    codes, classes = _factorize_labels(column)
    if not _MIN_CLASS_COUNT <= len(classes) <= _MAX_CLASS_COUNT:
        raise ValueError(
            f"The response {column.name!r} must have {_MIN_CLASS_COUNT} to {_MAX_CLASS_COUNT} "
            f"classes, but has {len(classes):,}: {format_names(classes)}. For a quantity, use GWR."
        )
    if pd.api.types.is_list_like(variables) and column.name in list(variables):  # type: ignore[arg-type]
        raise ValueError(f"The response {column.name!r} cannot also be a variable.")
    class_codes = pd.Series(np.where(codes < 0, np.nan, codes), name=column.name)
    sample = read_variables(source, variables, _count_required_rows(1, len(classes)), class_codes)
    min_row_count = _count_required_rows(len(sample.names), len(classes))
    require_rows(len(sample), len(source.table), min_row_count)
    used_codes, codes = np.unique(sample.values[-1].astype(int), return_inverse=True)
    used_classes = pd.Index(np.asarray(classes)[used_codes])
    return replace(sample, values=sample.values[:-1]), used_classes, codes


def _count_required_rows(variable_count: int, class_count: int) -> int:
    return variable_count + class_count + _EXTRA_DISCRIMINANT_ROWS


def _factorize_labels(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return codes (rows,), with -1 for a missing or blank cell, and the labels sorted by value."""
    column = normalize_dtype(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        _, sorted_labels = column.cat.categories.factorize(sort=True)
        column = column.cat.reorder_categories(sorted_labels)
    is_blank = column.astype("string").str.strip().eq("").fillna(False)
    return column.mask(is_blank).factorize(sort=True)
