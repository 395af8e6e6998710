"""Reads a request's input file, and matches the column names in its options to the file's."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..io.distance_files import read_distance_file
from ..io.raster_input import RASTER_INPUT_SUFFIXES, read_raster
from ..io.read import (
    LATITUDE_NAMES,
    LONGITUDE_NAMES,
    attach_geometry,
    find_column,
    mask_na_values,
    parse_crs,
    read_input,
)
from ..io.read_options import ReadOptions, normalize_name
from ..messages import Message, Option
from ..params.files import InputParameters, LocationParameters
from ..params.spec import ParameterSpec
from ..params.value_types import ColumnReference
from ..spatial.locations import GeometryLike
from ..spatial.raster_grid import RasterGrid
from .request import Request


@dataclass(frozen=True, eq=False)
class InputTable:
    """An input file's rows.

    Attributes
    ----------
    table : DataFrame
        For the model: the codes of ``na_values`` are missing.
    original_columns : DataFrame
        The used columns as the file has them, which the output keeps.
    locations : GeoSeries or Grid, optional
        Where distances are measured from, unless that is the table's own geometries.
    """

    table: pd.DataFrame
    original_columns: pd.DataFrame
    locations: GeometryLike = None

    def restore_table(self) -> pd.DataFrame:
        """Return the table with every column as the file has it."""
        table = self.table.copy(deep=False)
        for name, column in self.original_columns.items():
            table[name] = column
        return table


def is_raster_path(path: Path) -> bool:
    """Return True if ``path`` has the extension of a raster format."""
    return path.suffix.lower() in RASTER_INPUT_SUFFIXES


def read_table(
    request: Request, used_names: Sequence[str] | None, label_names: Sequence[str], has_xy: bool
) -> InputTable:
    """Read the input file.

    ``used_names`` are the columns to parse, or None for all bands of a raster. ``label_names`` are
    those of them that hold categories. With ``has_xy``, the coordinate columns are parsed too.
    """
    parameters = request.select(InputParameters)
    xy = request.select(LocationParameters).xy
    names = [*(used_names or []), *(xy or [])]
    if parameters.no_header:
        names += [f"column{position}" for position in names]
    if has_xy and not xy:
        names += [*LONGITUDE_NAMES, *LATITUDE_NAMES]
    options = ReadOptions(
        requested_columns=names,
        layer=parameters.input_layer,
        encoding=parameters.encoding,
        decimal=parameters.decimal,
        na_values=list(parameters.na_values or []),
        has_header=not parameters.no_header,
        categorical_columns=list(label_names),
    )
    grid = None
    if is_raster_path(request.path):
        table, grid = read_raster(request.path)
        if used_names is None:
            options = replace(options, requested_columns=list(table))
    else:
        table = read_input(request.path, options)
    return InputTable(
        mask_na_values(table, options), table[options.match_requested_columns(table.columns)], grid
    )


def locate_rows(rows: InputTable, request: Request, keep_codes: bool) -> InputTable:
    """Give the rows their geometries and CRS, as ``xy`` and ``crs`` say."""
    parameters = request.select(LocationParameters)
    if isinstance(rows.locations, RasterGrid):
        if not parameters.crs:
            return rows
        crs = parse_crs(parameters.crs, Message(t"{Option('crs', parameters.crs)}"))
        return replace(rows, locations=replace(rows.locations, crs=crs))
    xy = list(parameters.xy) if parameters.xy else None
    layer, locations = attach_geometry(rows.table, request.path, xy, parameters.crs, keep_codes)
    return replace(rows, table=layer, locations=locations)


def read_distances_option(
    request: Request, origins: pd.DataFrame, fitted: pd.DataFrame, id_column: str | None
) -> object:
    """Return the matrix of the option ``distances``, from ``origins`` to ``fitted``, or None."""
    if not (path := request.options.get("distances")):
        return None
    parameters = request.select(InputParameters)
    options = ReadOptions(encoding=parameters.encoding, decimal=parameters.decimal)
    return read_distance_file(path, origins, fitted, id_column, options)


def list_named_columns(specs: Iterable[ParameterSpec], options: Mapping[str, Any]) -> list[str]:
    """Return the columns that the given options name as their values."""
    names: list[str] = []
    for spec in specs:
        value = options.get(spec.name)
        if value and spec.type.columns is ColumnReference.ITEMS and spec.name != "row_names":
            names += [value] if isinstance(value, str) else value
    return names


def match_column_names(
    specs: Iterable[ParameterSpec], options: Mapping[str, Any], table: pd.DataFrame
) -> dict[str, Any]:
    """Return ``options`` with each column name spelled as in ``table``."""
    term_names = {normalize_name(name): name for name in ["Intercept", *table.columns]}

    def match_name(name: str, reference: ColumnReference) -> Hashable:
        if reference is not ColumnReference.TERMS:
            return find_column(table, name)
        return name if name in table else term_names.get(normalize_name(name), name)

    matched = dict(options)
    for spec in specs:
        match options.get(spec.name), spec.type.columns:
            case str(name), ColumnReference.ITEMS:
                matched[spec.name] = find_column(table, name)
            case [str(), *_] as names, ColumnReference() as reference:
                matched[spec.name] = [match_name(name, reference) for name in names]
            case dict(pairs), ColumnReference.VALUE_LISTS:
                matched[spec.name] = {
                    key: [find_column(table, name) for name in names]
                    for key, names in pairs.items()
                }
            case dict(pairs), ColumnReference.VALUES:
                matched[spec.name] = {key: find_column(table, name) for key, name in pairs.items()}
            case dict(pairs), ColumnReference() as reference:
                matched[spec.name] = {
                    match_name(name, reference): value for name, value in pairs.items()
                }
    return matched
