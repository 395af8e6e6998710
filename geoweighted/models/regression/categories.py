"""The levels of categorical predictors, and the labels of a binary response."""

import numpy as np
import pandas as pd

from ...engine import Array
from ...exceptions import format_names
from ...spatial import validation as checks
from ...spatial.dtypes import normalize_dtype

# Labels that denote the event even if they sort first.
_EVENT_LABELS = ("yes", "y", "true", "t", "1", "ja", "oui", "present", "positive", "case")


def mask_blank_labels(column: pd.Series) -> pd.Series:
    """Return ``column`` with empty and whitespace-only strings as missing values."""
    column = normalize_dtype(column)
    labels = column.dropna().unique()
    blanks = [label for label in labels if isinstance(label, str) and not label.strip()]
    return column.mask(column.isin(blanks)) if blanks else column


def find_outcome_labels(column: pd.Series) -> tuple[str, str]:
    """Return the case-folded labels of the non-event and the event of a binary response.

    The event is the later label, in a Categorical's order or else alphabetically, unless the
    earlier one is an affirmative such as "yes".
    """
    column = normalize_dtype(column)
    categories = column.astype("category").cat.remove_unused_categories().cat.categories
    labels = list(filter(None, dict.fromkeys(categories.astype(str).str.strip().str.casefold())))
    if not isinstance(column.dtype, pd.CategoricalDtype):
        labels.sort()
    if len(labels) != 2:
        raise ValueError(
            f"A yes/no response has two values, but {column.name!r} has {format_names(labels)}."
        )
    first, second = labels
    return (second, first) if first in _EVENT_LABELS else (first, second)


def find_levels(column: pd.Series) -> pd.Series:
    """Return the distinct values of a categorical predictor, in order. Refuse too few or many.

    Numbers keep a numeric dtype, so that a column inside ``C()`` is numeric in the other terms.
    """
    dtype = column.astype("category").cat.remove_unused_categories().dtype
    categories = dtype.categories
    if len(categories) < 2:
        raise ValueError(
            f"Column {column.name!r} is constant: it has only {format_names(categories)}."
        )
    examples = format_names(categories, 3)
    checks.check_variable_count(
        len(categories), f"categories in column {column.name!r} ({examples})"
    )
    is_numeric = column.dtype.kind in "iufb"
    return pd.Series(categories.to_numpy(), dtype=None if is_numeric else dtype)


def match_levels(column: pd.Series, levels: pd.Series) -> Array:
    """Return ``column`` in the dtype of the fitted ``levels``. Refuse a value not among them."""
    known_levels = pd.Index(levels.to_numpy())
    codes = known_levels.get_indexer(column)
    if (codes < 0).any():
        # A level may be a number in one table and text in another.
        text_codes = known_levels.astype(str).get_indexer(column.astype(str))
        codes = np.where(codes < 0, text_codes, codes)
    if (codes < 0).any():
        raise ValueError(
            f"Column {column.name!r} has categories that the fit did not see: "
            f"{format_names(column[codes < 0].unique())}. The fitted categories are "
            f"{format_names(known_levels, 20)}."
        )
    return levels.array.take(codes)
