"""What the ``score`` methods share."""

import numpy as np
import pandas as pd

from ..engine import Array
from ..spatial.validation import RowValues, resolve_column, to_float_array


def read_score_weights(table: pd.DataFrame, sample_weight: RowValues, is_scored: Array) -> Array:
    """Return the weights of the rows that ``is_scored`` marks. A missing weight counts as 0.

    Raises ValueError for a negative weight, or if no scored row has a positive one.
    """
    weights = np.ones(len(table))
    if sample_weight is not None:
        weights = np.nan_to_num(
            to_float_array(resolve_column(table, sample_weight, "sample_weight"))
        )
    if (weights < 0).any():
        raise ValueError(f"sample_weight must be 0 or more, but includes {weights.min():g}.")
    if not weights[is_scored].any():
        raise ValueError("No row has a response, a prediction and a positive weight to score.")
    return weights[is_scored]
