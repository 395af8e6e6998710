"""The JSON header of a saved model, which pandas shows as ``attrs["geoweighted_model"]``."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

CURRENT_FORMAT = 2
_ATTRS_KEY = b"PANDAS_ATTRS"
_HEADER_KEY = "geoweighted_model"


def attach_header(table: pa.Table, header: Mapping[str, Any]) -> pa.Table:
    """Return ``table`` with the JSON-encoded ``header`` in its metadata."""
    attrs = json.dumps({_HEADER_KEY: header}, allow_nan=False)
    return table.replace_schema_metadata({**table.schema.metadata, _ATTRS_KEY: attrs})


def read_header(path: Path) -> dict[str, Any]:
    """Return the header of a format that this release reads, with its values still encoded."""
    header = json.loads((pq.read_schema(path).metadata or {})[_ATTRS_KEY])[_HEADER_KEY]
    if header["format"] not in range(1, CURRENT_FORMAT + 1):
        raise ValueError(
            f"{path} has format {header['format']}, from geoweighted {header.get('version')}, and "
            f"this release reads formats up to {CURRENT_FORMAT}. Upgrade geoweighted."
        )
    return header


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Turn the errors of reading a malformed file into one ValueError."""
    try:
        yield
    except (pa.ArrowException, OSError, json.JSONDecodeError, LookupError, TypeError) as error:
        if isinstance(error, OSError) and error.errno:  # from the system, and not from the parser
            raise
        raise ValueError(
            f"{path} is not a saved model, or is damaged. Write one with save() or --save."
        ) from error
