"""The migration from format 1, which geoweighted 0.2.0 wrote.

Such a file holds the input, the chosen bandwidths and a few results to check, so it is refitted.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...bandwidth.selection import BandwidthSelection
from ...engine import Array
from ...exceptions import GeoweightedWarning
from ...models.fitted_model import FittedModel
from ...models.gwda import LocalDiscriminantAnalysis
from ...models.regression.formula import parse_formula
from ...spatial.fit_input import FitInput
from .format1_times import convert_time_column, convert_variable_column, detect_clock
from .input_columns import StoredInput, read_input_columns
from .json_values import decode_value
from .selection import decode_selection

# Format 1's keys, and those of format 2 that took their place.
_INPUT_KEYS = {
    "columns": "columns",
    "named": "named_arguments",
    "grid": "grid",
    "is_bare": "is_array",
}
_SELECTION_KEYS = {
    "rounds": "round_count",
    "is_settled": "converged",
    "scale_trials": "time_scale_trials",
}
_SEARCH_KEYS = {
    "exact": "scores",
    "estimated": "estimated_scores",
    "errors": "standard_errors",
    "left_out": "excluded_row_count",
    "on_floor": "at_lower_bound",
    "totals": "term_totals",
}
# By model, the values that reproduce 0.2.0 for the options that it lacked.
_ADDED_OPTIONS = {
    model: {"cov_type": "robust", "correction": "effective_tests"} for model in ("GWR", "MGWR")
}
_CHECK_TOLERANCE = 1e-6  # relative to a column's largest stored value, as in 0.2.0


@dataclass(frozen=True, eq=False)
class Format1Model:
    """The contents of a format 1 file.

    ``checks`` (columns, rows) are the first columns of the model's first result, at rows that are
    evenly spaced through the table.
    """

    input: StoredInput
    selection: BandwidthSelection
    checks: Array

    def compare_results(self, fit: FittedModel[Any], path: Path) -> GeoweightedWarning | None:
        """Return a warning that says which stored values differ from the refit's, if any do."""
        table = fit.sample.places.table
        rows = np.linspace(0, len(table) - 1, self.checks.shape[1]).astype(int)
        differences = []
        for name, stored in zip(_list_checked_columns(fit), self.checks, strict=False):
            refitted = fit.results.get_column(name).to_numpy(float)[rows]
            if description := _describe_difference(stored, refitted, table.index[rows]):
                differences.append(f"{name} {description}")
        if not differences:
            return None
        return GeoweightedWarning(
            f"{path} has format 1, so it was refitted, and the results differ from those stored "
            f"with it: {'; '.join(differences)}. Ill-conditioned values depend on the processor, "
            "and the changelog lists corrections. Save the model again to store the new results."
        )


def read_format1_model(path: Path, encoded_header: Mapping[str, Any]) -> Format1Model:
    """Read a format 1 file, whose header has been read already."""
    header = decode_value(dict(encoded_header))
    input_entry = {new: header[old] for old, new in _INPUT_KEYS.items()}
    stored_input = read_input_columns(path, input_entry, header["options"])
    source = _convert_columns(stored_input.source, stored_input.options.get("formula"))
    selection = _rename_keys(header["choice"], _SELECTION_KEYS)
    selection["searches"] = {
        term: _rename_keys(search, _SEARCH_KEYS) for term, search in selection["searches"].items()
    }
    checks = np.array(header["checks"], float)
    options = {**_ADDED_OPTIONS.get(header["model"], {}), **stored_input.options}
    return Format1Model(StoredInput(source, options), decode_selection(selection), checks)


def _rename_keys(entry: Mapping[str, Any], new_keys: Mapping[str, str]) -> dict[str, Any]:
    return {new_keys.get(key, key): value for key, value in entry.items()}


def _convert_columns(source: FitInput, formula: object) -> FitInput:
    """Give the columns, which format 1 holds as they were typed, the values that 0.2.0 read."""
    label_names = {getattr(source.get_column("response"), "name", None)}
    for side in parse_formula(formula, source.table, True) if isinstance(formula, str) else ():
        label_names |= {
            name for factor in side.expressions for name in factor.find_categorical_columns()
        }
    table = source.table.copy(deep=False)
    for name, column in source.table.items():
        if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.name.startswith("dictionary"):
            table[name] = pa.array(column).to_pandas().array  # levels in the dictionary's order
        elif name not in label_names:
            table[name] = convert_variable_column(column)
    if (time_column := source.get_column("time")) is None:
        return replace(source, table=table)
    time_axis = detect_clock(time_column)
    times = time_axis.parse_column(convert_time_column(time_column))
    return replace(source, table=table, fixed_time_axis=time_axis, fixed_times=times)


def _list_checked_columns(fit: FittedModel[Any]) -> list[str]:
    """Return the columns of the first result, in the order that they had in 0.2.0."""
    field = fit.results.fields[fit.method.primary_field_name]
    names = [name for name, _ in field.iter_columns()]
    # GWDA's classes were in the order of their categories.
    if isinstance(fit.method, LocalDiscriminantAnalysis):
        source = fit.sample.source
        response = source.get_column("y" if "y" in source.arguments else "response")
        if response is not None and isinstance(response.dtype, pd.CategoricalDtype):
            positions = fit.method.classes.get_indexer(response.cat.categories)
            return [names[position] for position in positions if position >= 0]
    return names


def _describe_difference(stored: Array, refitted: Array, labels: pd.Index) -> str:
    tolerance = _CHECK_TOLERANCE * np.nan_to_num(np.abs(stored)).max()
    differs = ~np.isclose(refitted, stored, rtol=0, atol=tolerance, equal_nan=True)
    if not differs.any():
        return ""
    gaps = np.nan_to_num(np.abs(refitted - stored), nan=np.inf)  # a missing value differs most
    worst = int(np.argmax(np.where(differs, gaps, -1)))
    amount = f", a difference of {gaps[worst]:.3g}" if np.isfinite(gaps[worst]) else ""
    return (
        f"in {differs.sum()} of {len(stored)} checked rows, most in row {labels[worst]} "
        f"(stored {stored[worst]:.7g}, now {refitted[worst]:.7g}{amount})"
    )
