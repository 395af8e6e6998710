"""The rows whose categories a fitted regression has coefficients for."""

from collections.abc import Hashable

import pandas as pd

from ...engine import Array
from ...exceptions import MissingDataWarning, emit_warning, format_count, format_names
from .categories import mask_blank_labels
from .formula import FormulaEncoder


def find_unfitted_levels(encoder: FormulaEncoder, table: pd.DataFrame) -> dict[Hashable, Array]:
    """Return, by categorical column, a mask (rows,) of the levels that the fit lacks."""
    masks = {}
    for name, levels in encoder.levels.items():
        if name in table and levels is not None:
            column = mask_blank_labels(table[name])
            # A level may be a number in one table and text in another.
            is_fitted = column.isin(levels.to_numpy()) | column.astype(str).isin(levels.astype(str))
            masks[name] = (column.notna() & ~is_fitted).to_numpy()
    return masks


def mask_unfitted_levels(encoder: FormulaEncoder, table: pd.DataFrame) -> pd.DataFrame:
    """Return ``table`` with the levels that the fit lacks as missing values, and warn of them."""
    table = table.copy(deep=False)
    for name, is_unfitted in find_unfitted_levels(encoder, table).items():
        if is_unfitted.any():
            message = (
                f"Column {name!r} has categories that the fit did not see: "
                f"{format_names(table[name][is_unfitted].unique())}. The score leaves out "
                f"{format_count(is_unfitted.sum(), 'row')} with those."
            )
            emit_warning(MissingDataWarning(message))
            table[name] = table[name].astype("category").mask(is_unfitted)
    return table
