"""The options for reading input and for writing results."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from .spec import HelpGroup, ParameterSet, parameter
from .value_types import (
    COLUMN,
    COLUMNS,
    NAME,
    NAMES,
    OUTPUT_PATH,
    POSITIVE_NUMBER,
    TEXT,
    ColumnReference,
    ValueType,
    make_choice_type,
    make_input_file_type,
    make_mapping_type,
)

_COLUMN_NAME = replace(COLUMN, description="column name")


class ColumnParameters(ParameterSet):
    """The roles of the input's columns."""

    variables: Sequence[str] | None = parameter(
        default=None,
        type=COLUMNS,
        flag="--vars",
        help="The variables or predictors. For a raster, by default all bands.",
    )
    response: str | None = parameter(default=None, type=COLUMN, help="The column to explain.")
    categorical: Sequence[str] | None = parameter(
        default=None, type=COLUMNS, help="Those of ``variables`` whose numbers are category codes."
    )
    sample_weight: str | None = parameter(
        default=None,
        type=COLUMN,
        help="A non-negative weight for each row, such as its population, which multiplies the "
        "kernel weights.",
    )


class InputParameters(ParameterSet):
    """How to read the input file."""

    input_layer: str | None = parameter(
        default=None,
        type=NAME,
        flag="--layer",
        group=HelpGroup.INPUT,
        help="The layer or sheet to read.",
    )
    encoding: str | None = parameter(
        default=None, type=NAME, group=HelpGroup.INPUT, help="The text encoding, such as cp1252."
    )
    decimal: Literal[".", ","] | None = parameter(
        default=None,
        type=make_choice_type(".", ","),
        group=HelpGroup.INPUT,
        help="A table's decimal mark, where it is ambiguous.",
    )
    na_values: Sequence[str] | None = parameter(
        default=None, type=NAMES, group=HelpGroup.INPUT, help="Codes for missing values: -9999,n.d."
    )
    no_header: bool = parameter(
        default=False,
        group=HelpGroup.INPUT,
        help="The table has no column names: give columns by position, from 1.",
    )


class LocationParameters(ParameterSet):
    """Where and when the input's rows are."""

    xy: Sequence[str] | None = parameter(
        default=None,
        type=replace(NAMES, metavar="X,Y"),
        group=HelpGroup.INPUT,
        help="The coordinate columns, unless they are called lon and lat.",
    )
    crs: str | None = parameter(
        default=None,
        type=replace(TEXT, metavar="CRS"),
        group=HelpGroup.INPUT,
        help="The CRS that the coordinates are in, or 'none'. It does not reproject.",
    )
    graph_id: str | None = parameter(
        default=None,
        type=COLUMN,
        group=HelpGroup.TIME,
        help="The column that holds the labels of a file of weights or distances. By default, the "
        "one that the file names, or row numbers from 0.",
    )
    at_time: str | None = parameter(
        default=None,
        type=replace(TEXT, metavar="WHEN"),
        group=HelpGroup.TIME,
        help="The time of a grid, of a map, or of rows that have none.",
    )


class GridParameters(ParameterSet):
    """The cells on which results are evaluated."""

    cell_size: float | None = parameter(
        default=None,
        type=replace(POSITIVE_NUMBER, metavar="SIZE"),
        flag="--grid",
        group=HelpGroup.GRID,
        help="Evaluate on square cells of this size, in the unit of a fixed bandwidth.",
    )
    like: Any = parameter(
        default=None,
        type=make_input_file_type("raster"),
        group=HelpGroup.GRID,
        help="Evaluate on this raster's grid. If its bands include the model's variables, the "
        "results include scores or predictions.",
    )
    mask: Any = parameter(
        default=None,
        type=make_input_file_type("GeoDataFrame, GeoSeries or shapely geometry"),
        group=HelpGroup.GRID,
        help="Keep the cells whose centres are inside these polygons.",
    )
    mask_layer: str | None = parameter(
        default=None, type=NAME, group=HelpGroup.GRID, help="The layer of ``mask`` to read."
    )
    max_distance: float | None = parameter(
        default=None,
        type=POSITIVE_NUMBER,
        group=HelpGroup.GRID,
        help="Keep the cells within this distance of a row, in the unit of a fixed bandwidth.",
    )


class OutputParameters(ParameterSet):
    """How to write the results."""

    output: Path | None = parameter(
        default=None,
        type=OUTPUT_PATH,
        flag="-o --output",
        group=HelpGroup.OUTPUT,
        help="Write the results: .gpkg, .shp, .parquet, .geojson, .fgb or .csv, or for a raster or "
        "a grid .tif.",
    )
    layer: str | None = parameter(
        default=None,
        type=NAME,
        flag="--out-layer",
        group=HelpGroup.OUTPUT,
        help="The layer to write in a GeoPackage, whose other layers are kept. By default it is "
        "named after the file.",
    )
    styles: bool = parameter(
        default=True, group=HelpGroup.OUTPUT, help="Whether a GeoPackage gets QGIS styles."
    )
    prefix: str = parameter(
        default="",
        type=TEXT,
        group=HelpGroup.OUTPUT,
        help="Text to put before each result's name, to keep it apart from the input's columns.",
    )
    overwrite: bool = parameter(
        default=False, group=HelpGroup.OUTPUT, help="Replace a file or layer that exists."
    )


class ReportParameters(ParameterSet):
    """The figure, report and saved model that a fit can also write."""

    figure: Path | None = parameter(
        default=None,
        type=OUTPUT_PATH,
        flag="--map",
        group=HelpGroup.OUTPUT,
        help="Draw the main figure: .png, .pdf or .svg.",
    )
    report: Path | None = parameter(
        default=None,
        type=OUTPUT_PATH,
        group=HelpGroup.OUTPUT,
        help="Write a self-contained .html report.",
    )
    title: str | None = parameter(
        default=None, type=TEXT, group=HelpGroup.OUTPUT, help="The title of the report."
    )
    labels: Mapping[Any, str] | None = parameter(
        default=None,
        type=make_mapping_type({"nox": "Pollution"}, ColumnReference.KEYS),
        group=HelpGroup.OUTPUT,
        help="Readable names of variables, for summaries, figures, styles and reports.",
    )
    row_names: Hashable = parameter(
        default=None,
        type=_COLUMN_NAME,
        group=HelpGroup.OUTPUT,
        help="The column that names the rows of the report's ranked table, in place of the index.",
    )
    save: Path | None = parameter(
        default=None,
        type=OUTPUT_PATH,
        group=HelpGroup.OUTPUT,
        help="Save the fitted model as .parquet, for the command predict.",
    )


class ClusterParameters(ParameterSet):
    """Where the fit runs."""

    scheduler: str | None = parameter(
        default=None,
        type=ValueType("str", metavar="ADDRESS"),
        group=HelpGroup.EXECUTION,
        help="Run on the Dask cluster with this scheduler.",
    )
