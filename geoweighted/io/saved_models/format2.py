"""Format 2, which stores a model's input, state and results, so that loading fits nothing."""

import json
import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ... import exceptions
from ...bandwidth.selection import BandwidthSelection
from ...engine import Array
from ...exceptions import GeoweightedWarning
from ...inference.stationarity import StationarityTest
from ...models.fitted_model import FittedModel
from ...models.method import ModelState
from ...models.regression.formula import validate_safe_formula
from ...results.fields import Field, LocalResults
from ...results.post_estimation import PostEstimationResults
from ...spatial.datetimes import TimeAxis
from ...spatial.fit_input import FitInput
from ...spatial.locations import Places
from ...version import __version__
from ..atomic_write import check_output_path, write_atomically
from ..field_names import make_field_names
from ..write import LAYER_SUFFIXES
from .header import CURRENT_FORMAT, attach_header
from .input_columns import StoredInput, encode_input, read_input_columns
from .json_values import decode_value, encode_value
from .selection import decode_selection, encode_selection

_WARNING_CLASSES = {
    name: getattr(exceptions, name)
    for name in (
        "GeoweightedWarning",
        "MissingDataWarning",
        "SparseWindowWarning",
        "UnidentifiedWarning",
        "ConvergenceWarning",
    )
}


@dataclass(frozen=True, eq=False)
class SavedModel:
    """The contents of a format 2 file. Its arrays are in the table's row order."""

    input: StoredInput
    selection: BandwidthSelection
    warnings: list[GeoweightedWarning]
    header: Mapping[str, Any]
    arrays: pa.Table

    @property
    def finding_options(self) -> Mapping[str, Mapping[str, Any]]:
        """The options of each post-estimation method that had been run, by its name."""
        return self.header["findings"]["options"]

    @property
    def state_constants(self) -> Mapping[str, Any]:
        """The part of the method's state that does not depend on the order of the rows."""
        return self.header["state"]["constants"]

    def read_state(self, places: Places) -> ModelState:
        """Return the method's state, with its arrays in the order of ``places``."""
        row_arrays = {
            name: places.to_query_order(_decode_array(self.arrays, entry))
            for name, entry in self.header["state"]["row_arrays"].items()
        }
        return ModelState(self.state_constants, row_arrays)

    def read_results(self, places: Places, declared: Mapping[str, Field]) -> LocalResults:
        """Return the fit's results, as the fields that the method ``declared``."""
        return self._read_fields(self.header["results"], places, declared)

    def read_findings(
        self, results: LocalResults, declared: Mapping[str, Field]
    ) -> PostEstimationResults:
        """Return the post-estimation results, as the ``declared`` fields, beside the fit's."""
        entry = self.header["findings"]
        added = self._read_fields(entry["results"], results.places, declared)
        test = entry["test"] and _decode_test(entry["test"], added)
        return PostEstimationResults(results | added, test, self.finding_options)

    def _read_fields(
        self, entries: Mapping[str, Any], places: Places, declared: Mapping[str, Field]
    ) -> LocalResults:
        fields = {}
        for name, entry in entries.items():
            field = replace(declared.get(name, Field(None)), categories=entry["categories"])
            fields[name] = field.with_values(
                places.to_query_order(_decode_array(self.arrays, entry))
            )
        return LocalResults(places, fields)


def check_model_output(path: str | Path, overwrite: bool) -> Path:
    """Refuse a path that cannot be written, or that has the extension of a layer format."""
    suffix = Path(path).suffix.lower()
    return check_output_path(path, overwrite, [".parquet" if suffix in LAYER_SUFFIXES else suffix])


def write_model(
    fit: FittedModel[Any],
    findings: PostEstimationResults,
    keep_columns: Collection[Hashable],
    path: str | Path,
    overwrite: bool,
) -> None:
    """Write a fit and its post-estimation results, with ``keep_columns`` of its table besides."""
    path = check_model_output(path, overwrite)
    source = fit.sample.source
    validate_safe_formula(fit.params.options.get("formula"), source.table)
    columns, input_entry = encode_input(fit, keep_columns)
    writer = _ArrayWriter(columns, fit.sample.places)
    state = fit.method.export_state()
    stored_elsewhere = {"graph", *source.arguments}
    added_fields = {
        name: field for name, field in findings.results.fields.items() if name not in fit.results
    }
    header = encode_value(
        {
            "format": CURRENT_FORMAT,
            "version": __version__,
            "model": fit.params.estimator_name,
            "options": {
                name: None if name in stored_elsewhere else value
                for name, value in fit.params.options.items()
            },
            "input": input_entry,
            "time": _encode_times(source, writer),
            "selection": encode_selection(fit.selection),
            "state": {
                "constants": state.constants,
                "row_arrays": {
                    name: writer.add_sample_array(f"state:{name}", values)
                    for name, values in state.row_arrays.items()
                },
            },
            "results": writer.add_fields(fit.results.fields),
            "findings": {
                "options": {
                    name: _drop_generator(options) for name, options in findings.options.items()
                },
                "results": writer.add_fields(added_fields),
                "test": findings.test and _encode_test(findings.test),
            },
            "warnings": [[type(warning).__name__, str(warning)] for warning in fit.warnings],
        }
    )
    table = attach_header(writer.table, {**header, "checksum": _compute_checksum(header)})
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        pq.write_table(table, temporary_path, use_dictionary=False, write_page_checksum=True)


def read_model(path: Path, encoded_header: Mapping[str, Any]) -> SavedModel:
    """Read a format 2 file, whose header has been read already."""
    header = decode_value(dict(encoded_header))
    stored_input = read_input_columns(path, header["input"], header["options"])
    if header["checksum"] != _compute_checksum(encoded_header):
        raise ValueError(f"The settings in {path} were changed or damaged after it was saved.")
    array_names = [
        name for name in pq.read_schema(path).names if name not in header["input"]["columns"]
    ]
    arrays = pq.read_table(path, columns=array_names, page_checksum_verification=True)
    if entry := header["time"]:
        zone = entry["zone"] and pd.DatetimeTZDtype(tz=entry["zone"]).tz
        time_axis = TimeAxis(entry["name"], entry["has_dates"], zone)
        times = _decode_array(arrays, entry["values"])
        source = replace(stored_input.source, fixed_time_axis=time_axis, fixed_times=times)
        stored_input = replace(stored_input, source=source)
    warnings = [
        _WARNING_CLASSES.get(name, GeoweightedWarning)(text) for name, text in header["warnings"]
    ]
    return SavedModel(stored_input, decode_selection(header["selection"]), warnings, header, arrays)


class _ArrayWriter:
    """Appends arrays to the table of input columns, each as one column of fixed-size lists."""

    def __init__(self, input_columns: pd.DataFrame, places: Places) -> None:
        buffer = pa.BufferOutputStream()  # only to_parquet writes GeoParquet's metadata
        input_columns.to_parquet(buffer, compression=None)
        self.table = pq.read_table(pa.BufferReader(buffer.getvalue()))
        self._places = places

    def add_array(self, name: str, values: Array) -> dict[str, Any]:
        """Add an array whose last axis runs over the table's rows, and return its header entry."""
        shape = values.shape[:-1]
        entry = {"column": None, "shape": list(shape), "dtype": values.dtype.name}
        if not (width := math.prod(shape)):  # Parquet has no lists of size 0
            return entry
        column = pa.array(values.reshape(width, -1).T.ravel())
        if shape:
            column = pa.FixedSizeListArray.from_arrays(column, width)
        unique_name = make_field_names([*self.table.column_names, name])[-1]
        self.table = self.table.append_column(unique_name, column)
        return {**entry, "column": unique_name}

    def add_sample_array(self, name: str, values: Array) -> dict[str, Any]:
        """Add an array whose last axis runs over the sample's rows."""
        return self.add_array(
            name, self._places.to_table_order(values).astype(values.dtype, copy=False)
        )

    def add_fields(self, fields: Mapping[str, Field]) -> dict[str, Any]:
        """Add the values of each field, and return their header entries by name."""
        return {
            name: self.add_sample_array(f"result:{name}", field.values)
            | {"categories": field.categories}
            for name, field in fields.items()
        }


def _decode_array(arrays: pa.Table, entry: Mapping[str, Any]) -> Array:
    shape = (*entry["shape"], arrays.num_rows)
    if entry["column"] is None:
        return np.empty(shape, entry["dtype"])
    column = arrays[entry["column"]].combine_chunks()
    values = (column.flatten() if entry["shape"] else column).to_numpy(zero_copy_only=False)
    return values.reshape(arrays.num_rows, -1).T.reshape(shape)


def _encode_times(source: FitInput, writer: _ArrayWriter) -> dict[str, Any] | None:
    if source.time_axis is None or source.times is None:
        return None
    return {
        "name": source.time_axis.name,
        "has_dates": source.time_axis.has_dates,
        "zone": pa.timestamp("s", source.time_axis.timezone).tz,
        "values": writer.add_array("time:values", source.times),
    }


def _drop_generator(options: Mapping[str, Any]) -> dict[str, Any]:
    """Keep ``random_state`` only if it is an integer. A generator has moved on since."""
    return {
        name: None if name == "random_state" and not isinstance(value, Integral) else value
        for name, value in options.items()
    }


def _encode_test(test: StationarityTest) -> dict[str, Any]:
    """Return the header entry of a test. Its local p-values are the field ``local_p``."""
    return {
        "null": test.null,
        "names": list(test.observed.index),
        "observed": test.observed.tolist(),
        "simulated": test.simulated.to_numpy().tolist(),
        "nonlinear_p_values": test.nonlinear_p_values.to_dict(),
        "untested_reasons": test.untested_reasons,
    }


def _decode_test(entry: Mapping[str, Any], results: LocalResults) -> StationarityTest:
    names = entry["names"]
    return StationarityTest(
        pd.Series(entry["observed"], names),
        pd.DataFrame(entry["simulated"], columns=names),
        results.build_frame(results["local_p"], names),
        entry["null"],
        pd.Series(entry["nonlinear_p_values"], dtype=float, name="p"),
        entry["untested_reasons"],
    )


def _compute_checksum(encoded_header: Mapping[str, Any]) -> str:
    """Hash the header, which Parquet's page checksums do not cover."""
    entries = {key: value for key, value in encoded_header.items() if key != "checksum"}
    return sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()
