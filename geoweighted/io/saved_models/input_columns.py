"""A fit's input as the columns of a Parquet file. Both formats lay these out alike.

Each stored column has a role: ``table``, a level of the ``index``, an argument that was given as
values (such as ``y`` or ``geometry``), or each row's ``neighbors`` with their ``weights`` or
``distances``.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from datetime import date
from numbers import Real
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyproj import CRS
from scipy.sparse import csr_array

from ...models.fitted_model import FittedModel
from ...models.regression.formula import validate_safe_formula
from ...spatial.dtypes import normalize_dtype
from ...spatial.fit_input import FitInput
from ...spatial.graphs import make_graph
from ...spatial.locations import Places
from ...spatial.raster_grid import RasterGrid
from ...spatial.weighting import GraphWeighting
from ..field_names import make_field_names

_LINK_ROLES = ("neighbors", "weights", "distances")

type RoleAndColumn = tuple[str, pd.Series]


@dataclass(frozen=True, eq=False)
class StoredInput:
    """The input of a saved model, and its estimator's options with any stored values put back."""

    source: FitInput
    options: Mapping[str, Any]


def encode_input(
    fit: FittedModel[Any], keep_columns: Collection[Hashable]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the columns to store, and the ``input`` entry of the header that describes them."""
    source = fit.sample.source
    table = source.table
    named_arguments = {key: name for key, name in source.arguments.items() if isinstance(name, str)}
    geometry_name = getattr(table, "active_geometry_name", None)
    used_names = {*fit.sample.names, *named_arguments.values(), geometry_name, *keep_columns}
    parts = [("table", table[name]) for name in table if name in used_names]
    parts += [
        (role, values)
        for role, values in source.arguments.items()
        if isinstance(values, pd.Series) and not (role == "geometry" and _is_active(values, table))
    ]
    if isinstance(fit.weighting, GraphWeighting):
        parts += _encode_links(fit.weighting.weight_matrix, fit.sample.places, "weights")
    elif fit.kernel_weighting.distance_matrix is not None:
        parts += _encode_links(fit.kernel_weighting.distance_matrix, fit.sample.places, "distances")
    parts += _encode_index(table.index)

    preferred_names = [str(column.name) if role == "table" else role for role, column in parts]
    stored_names = make_field_names(preferred_names)
    arrays, descriptions = zip(*(_encode_column(*part) for part in parts), strict=True)
    columns = pd.DataFrame(dict(zip(stored_names, arrays, strict=True)))
    if isinstance(table, gpd.GeoDataFrame):
        stored_geometry_name = stored_names[preferred_names.index(str(geometry_name))]
        columns = gpd.GeoDataFrame(columns, geometry=stored_geometry_name)
    grid = fit.sample.places.grid
    entry = {
        "columns": dict(zip(stored_names, descriptions, strict=True)),
        "named_arguments": named_arguments,
        "grid": grid and (grid.transform, grid.shape, grid.crs and grid.crs.to_wkt()),
        "is_array": source.is_array_input,
    }
    return columns, entry


def _is_active(locations: gpd.GeoSeries, layer: gpd.GeoDataFrame) -> bool:
    """Return True if ``locations`` are the layer's own geometries, which are stored anyway."""
    pairs = zip(locations.to_numpy(), layer.geometry.to_numpy(), strict=True)
    return locations.crs == layer.crs and all(location is shape for location, shape in pairs)


def _encode_index(index: pd.Index) -> list[RoleAndColumn]:
    if index.names == [None] and index.equals(pd.RangeIndex(len(index))):
        return []
    levels = index.set_names([None] * index.nlevels).to_frame(index=False)
    return [
        ("index", pd.Series(levels[level].array, dtype=levels[level].dtype, name=name))
        for level, name in enumerate(index.names)
    ]


def _encode_links(matrix: csr_array, places: Places, value_role: str) -> list[RoleAndColumn]:
    """Return each row's neighbours, by position in the table, and their weights or distances."""
    links = matrix.tocoo()
    positions = (places.rows[links.row], places.rows[links.col])
    by_row = csr_array((links.data, positions), shape=(len(places.table),) * 2)
    return [
        (role, pd.Series(np.split(values, by_row.indptr[1:-1]), dtype=object))
        for role, values in (("neighbors", by_row.indices), (value_role, by_row.data))
    ]


def _encode_column(role: str, column: pd.Series) -> tuple[Any, dict[str, object]]:
    """Return an array that Parquet holds, and its description.

    Parquet keeps neither numeric categories nor cells of mixed types, so those become codes.
    """
    description = {"role": role, "name": column.name}
    column = normalize_dtype(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = _simplify_labels(column.cat.categories)
        description |= {"categories": categories, "ordered": column.cat.ordered}
        return column.cat.codes.array, description
    if role not in _LINK_ROLES and column.dtype == object:
        content = pd.api.types.infer_dtype(column)
        if content.startswith(("mixed", "interval")):
            codes, labels = column.factorize()
            return codes, {**description, "values": _simplify_labels(labels)}
    return column.array, description


def _simplify_labels(labels: pd.Index) -> list[object]:
    json_types = str | Real | date | tuple | pd.Interval
    return [label if isinstance(label, json_types) else str(label) for label in labels]


def read_input_columns(
    path: Path, entry: Mapping[str, Any], options: Mapping[str, Any]
) -> StoredInput:
    """Invert `encode_input`. ``options`` are the estimator's, as the header holds them."""
    stored = _read_columns(path, list(entry["columns"]))
    parts = [
        (description["role"], _decode_column(stored[name], description))
        for name, description in entry["columns"].items()
    ]
    index = stored.index
    if levels := [column for role, column in parts if role == "index"]:
        index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    table_columns = {column.name: column.array for role, column in parts if role == "table"}
    table = pd.DataFrame(table_columns, index)
    validate_safe_formula(options.get("formula"), table)

    arguments = dict(entry["named_arguments"])
    for role, column in parts:
        if role not in ("table", "index"):
            arguments[role] = column.set_axis(index)
    if isinstance(stored, gpd.GeoDataFrame):
        table = gpd.GeoDataFrame(table, geometry=entry["columns"][stored.geometry.name]["name"])
        arguments.setdefault("geometry", table.geometry)
    if entry["grid"]:
        transform, shape, wkt = entry["grid"]
        arguments["geometry"] = RasterGrid(transform, shape, wkt and CRS.from_wkt(wkt))
    links = {role: list(arguments.pop(role)) for role in _LINK_ROLES if role in arguments}
    options = {name: arguments.get(name, value) for name, value in options.items()}
    source = FitInput(table, arguments, options["keep_codes"], entry["is_array"])
    return StoredInput(source, options | _decode_links(links, index))


def _read_columns(path: Path, names: list[str]) -> pd.DataFrame:
    conversion = {"types_mapper": _map_dictionary_type}
    options = {"columns": names, "page_checksum_verification": True}
    if b"geo" in pq.read_schema(path).metadata:
        return gpd.read_parquet(path, to_pandas_kwargs=conversion, **options)
    return pq.read_table(path, **options).to_pandas(**conversion)


def _map_dictionary_type(arrow_type: pa.DataType) -> pd.ArrowDtype | None:
    """pandas cannot parse the dtype that it recorded for a dictionary column in format 1."""
    return pd.ArrowDtype(arrow_type) if pa.types.is_dictionary(arrow_type) else None


def _decode_column(column: pd.Series, description: Mapping[str, Any]) -> pd.Series:
    if "categories" in description:
        labels = pd.Categorical.from_codes(
            column, description["categories"], description["ordered"]
        )
        column = pd.Series(labels, column.index)
    elif "values" in description:
        values = pd.Series([*description["values"], None], dtype=object)  # the code -1 is missing
        column = values.take(column).set_axis(column.index)
    column.name = description["name"]
    return column


def _decode_links(links: Mapping[str, list[Any]], index: pd.Index) -> dict[str, object]:
    """Return the option ``graph`` or ``distances``, if the file holds links."""
    if not links:
        return {}
    rows = np.arange(len(index))
    focal = rows.repeat([len(neighbors) for neighbors in links["neighbors"]])
    neighbor = np.concatenate(links["neighbors"])
    if "weights" in links:
        return {"graph": make_graph(focal, neighbor, np.concatenate(links["weights"]), index, rows)}
    distances = np.concatenate(links["distances"])
    return {"distances": csr_array((distances, (focal, neighbor)), (len(index),) * 2)}
