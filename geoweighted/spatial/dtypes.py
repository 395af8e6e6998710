"""Conversion of sparse, Arrow and masked input to the dtypes that the column readers expect."""

import numpy as np
import pandas as pd
import pyarrow as pa


def normalize_dtype(column: pd.Series) -> pd.Series:
    """Return the same values without sparse storage, and without Arrow's text and date dtypes.

    The order of an Arrow dictionary is an accident of encoding unless it is marked as ordered, so
    only an ordered one becomes a Categorical.
    """
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if not isinstance(column.dtype, pd.ArrowDtype) or column.dtype.kind in "iufb":
        return column
    array = pa.array(column)
    if pa.types.is_dictionary(array.type) and not array.type.ordered:
        array = array.cast(array.type.value_type)
    return array.to_pandas(date_as_object=False).set_axis(column.index).rename(column.name)


def fill_masked_values[Values](values: Values) -> Values | np.ndarray:
    """Replace the masked cells of a masked array with NaN. Other input is returned as it is."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return values.data
    if values.dtype.kind in "mM":
        return values.filled(values.dtype.type("NaT", np.datetime_data(values.dtype)))
    return np.ma.filled(values.astype(float if values.dtype.kind in "iuf" else object), np.nan)


def to_stripped_text(column: pd.Series) -> pd.Series:
    """Return the cells as strings without surrounding whitespace. Blank cells become missing."""
    text = column.astype("string").str.strip()
    return text.mask(text == "")
