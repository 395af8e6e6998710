"""Checks a request's outputs before any long work, and writes the results."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..io.atomic_write import check_output_path
from ..io.raster_output import RASTER_OUTPUT_SUFFIXES, check_raster_output
from ..io.sidecar_files import check_prj_file
from ..io.write import TABLE_SUFFIXES, check_column_count, check_layer_output
from ..params.files import GridParameters, OutputParameters, ReportParameters
from ..params.post_estimation import STATIONARITY_TEST
from ..report.figures import FIGURE_SUFFIXES
from ..report.page import REPORT_SUFFIXES
from ..results.fields import check_columns_are_free
from ..spatial.raster_grid import RasterGrid
from .inputs import InputTable, is_raster_path
from .request import ComparisonRequest, FitRequest, PredictionRequest, Request
lazy from ..io.saved_models.format2 import check_model_output


def writes_raster(request: Request) -> bool:
    """Return True if the results go to a GeoTIFF."""
    path = request.select(OutputParameters).output
    is_geographic = not isinstance(request, FitRequest) or request.command.is_geographic
    return path is not None and path.suffix.lower() in RASTER_OUTPUT_SUFFIXES and is_geographic


def check_outputs(request: FitRequest | PredictionRequest) -> None:
    """Refuse outputs that cannot be written, or that conflict with the other options."""
    output = request.select(OutputParameters)
    report = request.select(ReportParameters)
    if isinstance(request, ComparisonRequest) and output.output is not None:
        check_output_path(output.output, True, TABLE_SUFFIXES)
    _check_grid_options(request)
    if output.output is not None and writes_raster(request):
        if output.prefix or output.layer:
            raise ValueError("--prefix and --out-layer apply to layers, not to rasters.")
        check_raster_output(output.output, output.overwrite)
    elif output.output is not None:
        check_layer_output(output.output, output.layer, output.overwrite)
    if report.figure:
        check_output_path(report.figure, output.overwrite, FIGURE_SUFFIXES)
    if report.report:
        check_output_path(report.report, output.overwrite, REPORT_SUFFIXES)
    if report.save:
        check_model_output(report.save, output.overwrite)
        _check_model_path_is_distinct(report.save, [output.output, request.path])
    if isinstance(request, PredictionRequest):
        _check_model_path_is_distinct(request.model_path, [output.output])


def _check_model_path_is_distinct(model_path: Path, layer_paths: list[Path | None]) -> None:
    """Raise ValueError if ``model_path`` is the same file as any of ``layer_paths``."""
    if any(path and path.resolve() == model_path.resolve() for path in layer_paths):
        raise ValueError(f"{model_path} cannot be both the model and a layer. Choose another name.")


def _check_grid_options(request: Request) -> None:
    """Raise ValueError if options need a grid that is not given, or conflict with one that is."""
    grid = request.select(GridParameters)
    if grid.cell_size is None and grid.like is None:
        needs_cells = writes_raster(request) or grid.mask or grid.max_distance
        if needs_cells and not is_raster_path(request.path):
            raise ValueError(
                "A raster output, --mask and --max-distance need cells: add --grid SIZE, or --like "
                "RASTER."
            )
        return
    if not (request.select(OutputParameters).output or request.select(ReportParameters).figure):
        raise ValueError("--grid and --like need an output: add -o or --map.")
    steps = request.post_estimation if isinstance(request, FitRequest) else ()
    has_row_results = any(step is not STATIONARITY_TEST for step in steps)
    if has_row_results or request.options.get("graph") or request.options.get("distances"):
        raise ValueError(
            "--grid and --like cannot be combined with options that refer to the input's rows: "
            "--graph, --distances, --outliers, --intervals, --composite-index and --regions."
        )


def check_layer_format(request: Request, rows: InputTable) -> None:
    """Refuse a layer output that cannot hold the rows' CRS, or that needs geometries."""
    output = request.select(OutputParameters)
    if output.output is None or writes_raster(request):
        return
    located = rows.locations if isinstance(rows.locations, RasterGrid) else rows.table
    if type(located) is pd.DataFrame:
        check_output_path(output.output, True, TABLE_SUFFIXES)
    else:
        check_prj_file(located.crs, output.output.expanduser(), output.overwrite)


def check_layer_columns(request: Request, table: pd.DataFrame, result_names: list[str]) -> None:
    """Refuse results whose names ``table`` already has, or that are too many for the format."""
    output = request.select(OutputParameters)
    if output.output is None or writes_raster(request):
        return
    check_columns_are_free(table, result_names, output.prefix)
    attribute_count = len(table.select_dtypes(exclude="geometry").columns)
    check_column_count(output.output, attribute_count + len(result_names))


def write_results(
    request: Request, model: Any, attach_to: pd.DataFrame | None, **arguments: Any
) -> None:
    """Write the output layer or raster, if any. ``arguments`` say where the model is evaluated."""
    output = request.select(OutputParameters)
    if output.output is None:
        return
    if writes_raster(request):
        like = arguments.pop("at", None)
        model.to_raster(output.output, like=like, overwrite=output.overwrite, **arguments)
        return
    model.to_file(
        output.output,
        layer=output.layer,
        prefix=output.prefix,
        styles=output.styles,
        labels=request.select(ReportParameters).labels,
        attach_to=attach_to,
        overwrite=output.overwrite,
        **arguments,
    )
