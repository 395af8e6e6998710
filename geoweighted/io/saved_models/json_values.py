"""Python values as JSON. Types that JSON lacks are objects with one key that starts with ``$``."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd

from ...exceptions import format_names


def encode_value(value: object) -> Any:
    """Return ``value`` in the types that strict JSON holds."""
    match value.item() if isinstance(value, np.generic) else value:
        case float(number) if not np.isfinite(number):
            return {"$float": str(number)}
        case None | bool() | int() | float() | str() as scalar:
            return scalar
        case date() as day:
            return {"$time" if isinstance(day, datetime) else "$date": day.isoformat()}
        case pd.Interval(left=left, right=right, closed=closed):
            return {"$interval": [encode_value(left), encode_value(right), closed]}
        case tuple(items):
            return {"$tuple": [encode_value(item) for item in items]}
        case Mapping() as items if all(isinstance(key, str) and key[:1] != "$" for key in items):
            return {key: encode_value(item) for key, item in items.items()}
    if isinstance(value, Mapping) or (
        isinstance(value, pd.Series) and not isinstance(value.index, pd.RangeIndex)
    ):
        return {"$pairs": [[encode_value(key), encode_value(item)] for key, item in value.items()]}
    if pd.api.types.is_list_like(value):
        return [encode_value(item) for item in value]  # type: ignore[attr-defined]
    raise ValueError(
        f"A saved model cannot hold {format_names([value])}. Use a string or a number for it."
    )


def decode_value(value: Any) -> Any:
    """Invert `encode_value`."""
    match value:
        case {"$float": text}:
            return float(text)
        case {"$time": text}:
            return pd.Timestamp(text)
        case {"$date": text}:
            return date.fromisoformat(text)
        case {"$interval": parts}:
            return pd.Interval(*decode_value(parts))
        case {"$tuple": items}:
            return tuple(decode_value(items))
        case {"$pairs": pairs}:
            return {decode_value(key): decode_value(item) for key, item in pairs}
        case dict():
            return {key: decode_value(item) for key, item in value.items()}
        case list():
            return [decode_value(item) for item in value]
    return value
