"""The workflow that fits a model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

import geoweighted

from ..estimators.prepared import PreparedFit
from ..io.graph_files import read_graph_file
from ..io.read import find_column, read_input
from ..io.read_options import ReadOptions
from ..messages import Option
from ..params.files import (
    ColumnParameters,
    GridParameters,
    LocationParameters,
    OutputParameters,
    ReportParameters,
)
from ..params.model_selection import SelectionParameters
from ..report.figures import write_figure
from ..spatial.raster_grid import CellTable
from .inputs import (
    InputTable,
    is_raster_path,
    list_named_columns,
    locate_rows,
    match_column_names,
    read_distances_option,
    read_table,
)
from .outputs import check_layer_columns, check_layer_format, write_results
from .post_estimation import run_post_estimation
from .request import FitRequest, Log


def run_fit(request: FitRequest, log: Log) -> None:
    """Read the input, fit, print the summary, run the post-estimation steps and write."""
    for step in request.post_estimation:
        request.select(step.parameters)  # an invalid value must not wait for the fit
    request, rows = read_model_rows(request)
    check_layer_format(request, rows)
    prepared, fit_model = _prepare_fit(request, rows)
    cells = _select_cells(request, prepared)
    steps = {
        step.method: request.select_values(step.parameters) for step in request.post_estimation
    }
    if cells is None:
        check_layer_columns(request, rows.table, prepared.list_columns(steps))
    else:
        check_layer_columns(request, cells.table, prepared.list_columns())

    model = fit_model()
    log(model.summary(labels=request.select(ReportParameters).labels))
    run_post_estimation(request, model, log)

    time = request.select(LocationParameters).at_time
    if cells is not None:
        write_results(request, model, None, at=cells, time=time)
    elif request.post_estimation:
        write_results(request, model, rows.restore_table(), findings=True)
    else:
        write_results(request, model, rows.restore_table())
    _write_documents(request, model, cells, time)


def read_model_rows(request: FitRequest) -> tuple[FitRequest, InputTable]:
    """Return the request with its columns spelled as in the file, and the rows."""
    command = request.command
    specs = command.list_options()
    columns = request.select(ColumnParameters)
    if not columns.variables and not is_raster_path(request.path):
        raise ValueError("Missing option '--vars', which names the columns to use.")
    if request.options.get("at_time") and not request.options.get("time"):
        raise ValueError("--at-time requires a model that is fitted with --time.")
    label_names = list(columns.categorical or [])
    if command.estimator == "GWDA" and columns.response:
        label_names.append(columns.response)
    used_names = list_named_columns(specs, request.options) if columns.variables else None
    rows = read_table(request, used_names, label_names, command.is_geographic)

    options = match_column_names(specs, request.options, rows.table)
    if not columns.variables:
        named_columns = list_named_columns(specs, {**options, "categorical": None})
        options["variables"] = [name for name in rows.table if name not in named_columns]
    for name in options.get("categorical") or []:
        find_column(rows.table[options["variables"]], name)
        rows.table[name] = rows.table[name].astype("category")
    request = replace(request, options=options)
    if command.is_geographic:
        rows = locate_rows(rows, request, options.get("keep_codes", False))
    return request, rows


def read_estimator_options(request: FitRequest, rows: InputTable) -> dict[str, Any]:
    """Return the arguments of the estimator's constructor, with any graph and distances read."""
    command = request.command
    parameters = request.select_values(command.parameters)
    if not command.is_geographic:
        return parameters
    columns = request.select(ColumnParameters)
    id_column = request.select(LocationParameters).graph_id
    if command.has_formula:
        parameters["formula"] = (columns.response, columns.variables)
    if "graph" in parameters:
        parameters["graph"] = read_graph_file(parameters["graph"], rows.table, id_column)
    parameters["distances"] = read_distances_option(request, rows.table, rows.table, id_column)
    return parameters


def _prepare_fit(
    request: FitRequest, rows: InputTable
) -> tuple[PreparedFit[Any], Callable[[], Any]]:
    """Return a prepared fit to check the outputs against, and the function that fits the model.

    If the terms are to be selected, that fit has only the intercept, which every result includes.
    """
    columns = request.select(ColumnParameters)
    table = rows.table
    parameters = read_estimator_options(request, rows)
    estimator_class = getattr(geoweighted, request.command.estimator)
    estimator = estimator_class(**parameters)
    arguments: dict[str, Any] = {"geometry": rows.locations, "sample_weight": columns.sample_weight}
    if request.select(SelectionParameters).select:
        parameters["formula"] = (columns.response, [])
        parameters.pop("global_terms", None)
        return (
            estimator_class(**parameters).prepare(table, **arguments),
            lambda: geoweighted.select_terms(estimator, table, **arguments).model,
        )
    if request.command.is_geographic:
        prepared = estimator.prepare(table, **arguments)
    else:
        weights = None if columns.sample_weight is None else table[columns.sample_weight]
        predictors = pd.DataFrame(table[columns.variables])
        prepared = estimator.prepare(predictors, table[columns.response], weights)
    return prepared, prepared.run


def _select_cells(request: FitRequest, prepared: PreparedFit[Any]) -> CellTable | None:
    """Return the cells on which to evaluate the model, or None for the input's own rows."""
    grid = request.select(GridParameters)
    if all(value is None for value in (grid.cell_size, grid.like, grid.mask, grid.max_distance)):
        return None
    if request.options.get("time") and not request.options.get("at_time"):
        raise ValueError("A grid of a model with --time is for one time: add --at-time.")
    mask_options = ReadOptions(layer=grid.mask_layer, layer_option=Option("mask_layer"))
    mask = None if grid.mask is None else read_input(grid.mask, mask_options)
    return prepared.select_cells(
        grid.cell_size, like=grid.like, mask=mask, max_distance=grid.max_distance
    )


def _write_documents(
    request: FitRequest, model: Any, cells: CellTable | None, time: str | None
) -> None:
    """Write the saved model, the main figure and the report, as far as they were requested."""
    report = request.select(ReportParameters)
    overwrite = request.select(OutputParameters).overwrite
    if report.save:
        # A later prediction matches its file of distances to these labels.
        id_column = request.select(LocationParameters).graph_id
        model.save(report.save, keep_columns=[id_column] if id_column else [], overwrite=overwrite)
    if report.figure:
        view = {name: value for name, value in {"at": cells, "time": time}.items() if value}
        write_figure(partial(model.plot, labels=report.labels, **view), report.figure, overwrite)
    if report.report:
        model.to_html(
            report.report,
            title=report.title,
            labels=report.labels,
            row_names=report.row_names,
            overwrite=overwrite,
        )
