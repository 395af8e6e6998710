"""The workflow that evaluates a saved model on new rows."""

from collections.abc import Hashable
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from ..estimators.loading import load
from ..estimators.lwlr import LWLR
from ..io.read import find_column
from ..io.read_options import normalize_name
from ..params.files import LocationParameters
from ..spatial.raster_grid import CellTable, RasterGrid
from .inputs import locate_rows, read_distances_option, read_table
from .outputs import check_layer_format, write_results, writes_raster
from .request import PredictionRequest


def run_prediction(request: PredictionRequest) -> None:
    """Load the model, read the new rows, and write them with the model's results."""
    model = load(request.model_path)
    location = request.select(LocationParameters)
    is_geographic = not isinstance(model, LWLR)
    training_data = model.training_data_
    required_names = _list_required_columns(model, location.at_time)
    label_names = [
        str(name)
        for name in required_names
        if name in training_data
        and name not in getattr(model, "variables_", ())  # numeric, even if stored as text
        and infer_dtype(list(training_data[name].dropna().unique())) == "string"
    ]
    used_names = [*required_names, *training_data.select_dtypes(exclude="geometry")]
    rows = read_table(request, [str(name) for name in used_names], label_names, is_geographic)
    columns = {name: rows.table[find_column(rows.table, str(name))] for name in required_names}
    if not is_geographic:
        if request.options.get("distances") or writes_raster(request):
            raise ValueError("An LWLR model has no locations, so it takes no distances or rasters.")
        query_points = pd.DataFrame(columns)
        at = query_points if hasattr(model, "feature_names_in_") else query_points.to_numpy(float)
        check_layer_format(request, rows)
        write_results(request, model, rows.restore_table(), at=at, fitted_name="predicted")
        return

    rows = locate_rows(rows, request, model.keep_codes)
    check_layer_format(request, rows)
    table = rows.table.copy(deep=False)
    for name, column in columns.items():
        table[name] = column
    if isinstance(rows.locations, RasterGrid):
        at = CellTable(table, rows.locations)
    else:
        at = table if rows.locations is None else table.set_geometry(rows.locations)
    write_results(
        request,
        model,
        rows.restore_table(),
        at=at,
        time=location.at_time,
        distances=_read_distances(request, rows.table, training_data),
        fitted_name="predicted",
    )


def _list_required_columns(model: Any, at_time: str | None) -> list[Hashable]:
    """Return the columns that the new rows must have. ``at_time`` replaces that of the times."""
    names = list(model.input_columns_)
    if not at_time:
        return names
    if getattr(model, "time", None) is None:
        raise ValueError("--at-time requires a model that was fitted with --time.")
    return names[:-1]


def _read_distances(
    request: PredictionRequest, new_rows: pd.DataFrame, training_data: pd.DataFrame
) -> object:
    """Read the option ``distances``. With ``graph_id``, both ends of a link are labelled by it."""
    id_column = request.select(LocationParameters).graph_id
    if id_column is None or not request.options.get("distances"):
        return read_distances_option(request, new_rows, training_data, None)
    candidates = [*training_data.items(), (training_data.index.name, training_data.index)]
    fitted_ids = next(
        (ids for name, ids in candidates if normalize_name(name) == normalize_name(id_column)), None
    )
    if fitted_ids is None:
        raise ValueError(
            f"{request.model_path} does not hold the column {id_column!r}, so --graph-id cannot "
            "identify the fitted rows. Save the model again with --graph-id (in Python, "
            "keep_columns), or leave --graph-id out and label both ends by row numbers from 0."
        )
    new_ids = new_rows[find_column(new_rows, id_column)]
    origins, fitted = (pd.DataFrame({id_column: ids.array}) for ids in (new_ids, fitted_ids))
    return read_distances_option(request, origins, fitted, id_column)
