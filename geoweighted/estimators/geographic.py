"""What the estimators over space share: layers in, and layers, rasters and graphs out."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import geopandas as gpd
import pandas as pd
lazy from folium import Map
lazy from libpysal.graph import Graph
lazy from xarray import Dataset

from ..io.raster_input import RasterLike, read_if_raster, resolve_output_grid
from ..messages import Message, Option
from ..models.fitted_model import FittedModel
from ..models.method import Method
from ..params.estimators import GeographicParameters
from ..params.files import GridParameters, OutputParameters, ReportParameters
from ..results.fields import LocalResults
from ..results.labels import LabelMapping
from ..spatial.datetimes import TimeLike
from ..spatial.distances import read_distances
from ..spatial.fit_input import FitInput
from ..spatial.graphs import read_graph, windows_to_graph
from ..spatial.grid import Mask
from ..spatial.locations import GeometryLike, Places
from ..spatial.raster_grid import CellTable
from ..spatial.sample import Sample, TimeValues
from ..spatial.validation import RowValues
from ..spatial.weighting import GraphWeighting, Weighting, parse_time_scales
from .attributes import FittedAttribute
from .base import LocalModel, rename_fitted_values
from .operation import operation
from .prepared import PreparedFit
lazy from ..io.raster_output import build_xarray_dataset, check_raster_output, write_raster
lazy from ..io.write import check_layer_output
lazy from ..plotting.interactive import build_interactive_map
lazy from ..plotting.mapping import MapPlots

_TIME_ATTRIBUTES = """\
time_scale_ : float or None
    The distance for each day or unit of time. None without ``time``.
time_search_ : DataFrame or None
    The best ``bandwidth`` and its ``score`` for each time scale that the search tried."""


def _tabulate_time_search(fit: FittedModel[Any]) -> pd.DataFrame | None:
    table = pd.DataFrame(
        fit.selection.time_scale_trials, columns=["time_scale", "bandwidth", "score"]
    )
    return table.set_index("time_scale") if len(table) else None


def _list_input_columns(fit: FittedModel[Any]) -> list[Hashable]:
    time_axis = fit.sample.source.time_axis
    return (
        [*fit.method.input_columns, time_axis.name] if time_axis else list(fit.method.input_columns)
    )


class GeographicModel[MethodType: Method](GeographicParameters, LocalModel[MethodType]):
    """A local model whose windows are neighbourhoods on a map."""

    time_scale_ = FittedAttribute(lambda fit: fit.selection.time_scale)
    input_columns_ = FittedAttribute(_list_input_columns)
    time_search_ = FittedAttribute(_tabulate_time_search)

    @classmethod
    def _describe_shared_attributes(cls) -> str:
        return f"{_TIME_ATTRIBUTES}\n{super()._describe_shared_attributes()}"

    def _select_row_arguments(self, X: RasterLike, y: RowValues) -> dict[str, RowValues]:
        """Return the arguments with a value for each row, other than the time and the weights."""
        return {}

    def _read_input(
        self, X: RasterLike, y: RowValues, geometry: GeometryLike, sample_weight: RowValues
    ) -> FitInput:
        """Copy the arguments of ``fit``, and the options that have a value for each row."""
        table, locations = read_if_raster(X, geometry)
        arguments = {"time": self.time, **self._select_row_arguments(table, y)}
        arguments["sample_weight"] = sample_weight
        return FitInput.from_layer(table, locations, self.keep_codes, None, **arguments)

    def _build_weighting(self, sample: Sample) -> Weighting:
        """Return the graph's weights, or a kernel with any times and distances.

        Raises ValueError for options that conflict with ``graph``, or that require ``time``.
        """
        time_axis = sample.source.time_axis
        if time_axis is None and (self.time_scale is not None or self.past_only):
            option = Option("past_only" if self.past_only else "time_scale")
            raise ValueError(Message(t"{option} requires {Option('time')}, the column of times."))
        if (graph := getattr(self, "graph", None)) is not None:
            for name in ("bandwidth", "time", "distances"):
                if getattr(self, name) is not None:
                    raise ValueError(
                        Message(
                            t"A graph holds finished weights: give {Option('graph')} or "
                            t"{Option(name)}, not both."
                        )
                    )
            return GraphWeighting(sample.spatial_index, read_graph(graph, sample.places))
        weighting = self._build_kernel_weighting(sample)
        if self.distances is not None:
            matrix = read_distances(self.distances, sample.places, sample.places)
            weighting = replace(weighting, distance_matrix=matrix, unit="distance units")
        scales = parse_time_scales(self.time_scale) if time_axis else [0.0]
        return replace(
            weighting, time_axis=time_axis, time_scale_candidates=scales, past_only=self.past_only
        )

    def _locate(
        self,
        at: RasterLike,
        geometry: GeometryLike = None,
        time: TimeValues = None,
        distances: object = None,
    ) -> Places:
        """Convert the layer, raster or cells ``at`` to query locations for the fitted model."""
        if (
            distances is not None
            and getattr(self._fitted_model.weighting, "distance_matrix", None) is None
        ):
            option = Option("distances")
            raise ValueError(Message(t"{option} requires a model that was fitted with {option}."))
        table, locations = at if isinstance(at, CellTable) else read_if_raster(at, geometry)
        return self._fitted_model.sample.locate_places(table, locations, time, distances)

    def _evaluate(
        self,
        at: RasterLike = None,
        geometry: GeometryLike = None,
        time: TimeValues = None,
        distances: object = None,
        findings: bool = False,
    ) -> LocalResults:
        """Solve at the locations ``at``, or else at the fitted rows' locations at one ``time``.

        With neither, return the stored results, which with ``findings`` include the post-estimation
        ones.
        """
        fit = self._fitted_model
        if findings and not (at is None and time is None):
            raise ValueError(
                "findings=True gives results of the fitted rows, so it excludes other locations, "
                "a grid and time."
            )
        if at is not None:
            return fit.evaluate_at(self._locate(at, geometry, time, distances))
        if time is not None:
            return fit.evaluate_at_time(fit.sample.parse_time(time))  # type: ignore[arg-type]
        return self.findings_.results if findings else fit.results

    def _select_cells(self, grid: GridParameters) -> CellTable | None:
        """Return the cells that ``grid`` selects, or None for all cells of the fitted raster."""
        if isinstance(grid.like, CellTable):
            return grid.like
        method = self._fitted_model.method
        cells = resolve_output_grid(method, grid.cell_size, grid.like, grid.mask, grid.max_distance)
        return cells and CellTable(*cells)

    @operation()
    def prepare(
        self,
        X: RasterLike,
        y: RowValues = None,
        *,
        geometry: GeometryLike = None,
        sample_weight: RowValues = None,
    ) -> PreparedFit[Self]:
        """Read and check the input, without fitting. ``fit`` is ``prepare(...).run()``.

        Parameters
        ----------
        X, y, geometry, sample_weight
            As for `fit`.

        Returns
        -------
        PreparedFit
        """
        return self._prepare_source(self._read_input(X, y, geometry, sample_weight))

    @operation()
    def fit(
        self,
        X: RasterLike,
        y: RowValues = None,
        *,
        geometry: GeometryLike = None,
        sample_weight: RowValues = None,
    ) -> Self:
        """Choose the bandwidth unless it is given, and fit the model at every row.

        Parameters
        ----------
        $X
        y : array-like, optional
            The response of a regression or of GWDA. With a formula, it gives the values of the
            formula's response. Other models ignore it.
        $geometry
        $sample_weight

        Returns
        -------
        self
        """
        return self.prepare(X, y, geometry=geometry, sample_weight=sample_weight).run()

    @operation(OutputParameters)
    def to_geodataframe(
        self,
        at: RasterLike = None,
        prefix: str = "",
        *,
        time: TimeValues = None,
        distances: object = None,
        findings: bool = False,
    ) -> gpd.GeoDataFrame:
        """Return the fitted layer with the result columns added.

        Parameters
        ----------
        $at
        $prefix
        $time
        $distances
        $findings

        Returns
        -------
        GeoDataFrame
            In the input's order and with its index. A raster's cells become polygons.
        """
        return self._evaluate(at, None, time, distances, findings).join_to_table(prefix)

    @operation(OutputParameters, ReportParameters)
    def to_file(
        self,
        path: str | Path,
        *,
        layer: str | None = None,
        at: RasterLike = None,
        time: TimeValues = None,
        distances: object = None,
        prefix: str = "",
        findings: bool = False,
        styles: bool = True,
        labels: LabelMapping = None,
        attach_to: pd.DataFrame | None = None,
        fitted_name: str = "fitted",
        overwrite: bool = False,
    ) -> None:
        """Write `to_geodataframe` in the format that the extension of ``path`` names.

        Parameters
        ----------
        $path
        $layer
        $at
        $time
        $distances
        $prefix
        $findings
        $styles
        $labels
        $attach_to
        $fitted_name
        $overwrite
        """
        check_layer_output(path, layer, overwrite)
        results = self._evaluate(at, None, time, distances, findings)
        output = OutputParameters(layer=layer, styles=styles, prefix=prefix, overwrite=overwrite)
        results = rename_fitted_values(results, fitted_name)
        self._write_layer(results, path, output, labels, attach_to)

    @operation(GridParameters, OutputParameters)
    def to_raster(
        self,
        path: str | Path,
        cell_size: float | None = None,
        *,
        like: RasterLike = None,
        mask: Mask = None,
        max_distance: float | None = None,
        time: TimeValues = None,
        distances: object = None,
        findings: bool = False,
        fitted_name: str = "fitted",
        overwrite: bool = False,
    ) -> None:
        """Write the results as the bands of a GeoTIFF, by default on the fitted raster's grid.

        Parameters
        ----------
        $path
        $cell_size
        $like
        $mask
        $max_distance
        $time
        $distances
        $findings
        $fitted_name
        $overwrite
        """
        check_raster_output(path, overwrite)
        grid = GridParameters(cell_size=cell_size, like=like, mask=mask, max_distance=max_distance)
        results = self._evaluate(self._select_cells(grid), None, time, distances, findings)
        results = rename_fitted_values(results, fitted_name)
        write_raster(results, path, overwrite, self._fitted_model.build_metadata())

    @operation(GridParameters)
    def to_xarray(
        self,
        cell_size: float | None = None,
        *,
        like: RasterLike = None,
        mask: Mask = None,
        max_distance: float | None = None,
        time: TimeValues = None,
        distances: object = None,
        findings: bool = False,
    ) -> Dataset:
        """Return the bands of `to_raster` in memory.

        Parameters
        ----------
        $cell_size
        $like
        $mask
        $max_distance
        $time
        $distances
        $findings

        Returns
        -------
        xarray.Dataset
            One variable for each result, with the grid's CRS.
        """
        grid = GridParameters(cell_size=cell_size, like=like, mask=mask, max_distance=max_distance)
        results = self._evaluate(self._select_cells(grid), None, time, distances, findings)
        return build_xarray_dataset(results, self._fitted_model.build_metadata())

    @operation()
    def to_graph(self) -> Graph:
        """Return the kernel weights of the fit.

        Returns
        -------
        libpysal.graph.Graph
            Labelled by the layer's index, with self-weights.
        """
        return windows_to_graph(self._fitted_model.windows, self._fitted_model.sample.places)

    def explore(self, column: str, *, time: TimeLike | None = None, **options: object) -> Map:
        """Make an interactive map of one result.

        Parameters
        ----------
        column : str
            The name of a result column.
        time : date or number, optional
            For a model fitted with ``time``: show the rows around this time, by default the latest.
        **options
            Passed to ``GeoDataFrame.explore``.

        Returns
        -------
        folium.Map
        """
        return build_interactive_map(self._fitted_model, column, time, **options)

    @property
    def plot(self) -> MapPlots[MethodType]:
        """The model's maps and charts."""
        return MapPlots(self._fitted_model, self._locate)
