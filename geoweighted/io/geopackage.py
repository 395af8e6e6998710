"""Adds one layer to a GeoPackage, preserving its other tables under concurrent writes."""

import sqlite3
import string
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyogrio
import shapely

from ..exceptions import ignore_warning
from ..messages import Message, Option
from .atomic_write import make_file_exists_error, write_atomically
from .field_names import make_field_names
from .gdal_paths import open_gdal_path
from .integrity import IncompleteFileError, LibraryWriteError
from .qgis_styles import STYLE_TABLE_NAME, LayerStyle, write_styles

# An attempt fails only if another writer has committed, so this many concurrent writes all succeed.
_MAX_ATTEMPTS = 20
# Empirical: outlasts another program's commit, but reports an open edit session promptly.
_LOCK_TIMEOUT_SECONDS = 10.0
# GDAL rejects a layer name that starts with one of these.
_INVALID_FIRST_CHARACTERS = string.punctuation.replace("_", "")
_ASCII_LOWERCASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_JOURNAL_SUFFIXES = ("-wal", "-shm", "-journal")


class GeoPackageLayer(NamedTuple):
    """A flattened table, with its layer name, metadata tags and QGIS styles."""

    table: pd.DataFrame
    name: str
    tags: dict[str, str]
    styles: list[LayerStyle]


class _ConcurrentWriteError(Exception):
    """Another connection has committed since the database was copied."""


def fold_ascii_case(name: str) -> str:
    """Return the key by which SQLite compares table names. Only A to Z are case-insensitive."""
    return name.translate(_ASCII_LOWERCASE)


def get_default_layer_name(path: Path) -> str:
    """Return the file's stem without leading punctuation, or ``"layer"`` if nothing remains."""
    return path.stem.lstrip(_INVALID_FIRST_CHARACTERS) or "layer"


def check_geopackage_output(path: Path, layer: str, overwrite: bool) -> None:
    """Check that a layer named ``layer`` may be written to ``path``.

    Raise ValueError for a reserved name. Unless ``overwrite``, raise FileExistsError if the file
    has a table of that name, or exists and is not a GeoPackage.
    """
    folded_name = fold_ascii_case(layer)
    if (
        folded_name.startswith(("gpkg", "rtree_", "sqlite_", *_INVALID_FIRST_CHARACTERS))
        or folded_name == STYLE_TABLE_NAME
    ):
        raise ValueError(
            Message(
                t"A GeoPackage cannot name a layer {layer!r}: the name or its prefix is reserved. "
                t"Choose another with {Option('layer')}."
            )
        )
    if path.exists():
        tables = _read_table_types(path)
        if not overwrite and "gpkg_contents" not in tables:
            raise make_file_exists_error(str(path))
        if not overwrite and folded_name in map(fold_ascii_case, tables):
            raise make_file_exists_error(f"The layer or table {layer!r} in {path}")


def write_geopackage(
    layer: GeoPackageLayer, temporary_path: Path, path: Path, overwrite: bool
) -> None:
    """Add ``layer`` to the GeoPackage at ``path`` in one transaction, creating it if necessary.

    GDAL commits in several steps, so it edits a copy at ``temporary_path``, which SQLite copies
    back. Concurrency control is optimistic: if ``path`` has changed by then, the write is retried.
    """
    for _ in range(_MAX_ATTEMPTS):
        temporary_path.unlink(missing_ok=True)
        try:
            if not path.exists():
                _add_layer(layer, temporary_path)
                try:
                    _install_database(temporary_path, path, overwrite=False)
                except FileExistsError:
                    continue
            elif "gpkg_contents" in _read_table_types(path):
                with _edit_copy(path, temporary_path):
                    check_geopackage_output(path, layer.name, overwrite)
                    _add_layer(layer, temporary_path)
            else:
                check_geopackage_output(path, layer.name, overwrite)
                _add_layer(layer, temporary_path)
                _install_database(temporary_path, path, overwrite=True)
        except _ConcurrentWriteError:
            continue
        temporary_path.unlink(missing_ok=True)
        return
    raise _make_locked_error(path)


def _install_database(temporary_path: Path, path: Path, overwrite: bool) -> None:
    """Move a database to ``path``, deleting the journals that SQLite would replay into it."""
    candidates = [path.with_name(path.name + suffix) for suffix in _JOURNAL_SUFFIXES]
    journals = [journal for journal in candidates if journal.exists()]
    if not overwrite and path.exists():  # the journals belong to a concurrent writer
        raise make_file_exists_error(str(path))
    with write_atomically(path, journals, overwrite) as target:
        temporary_path.replace(target)


def _make_locked_error(path: Path) -> OSError:
    return OSError(
        f"{path} is in use by another program, and nothing was written. Save or stop the edits "
        "there and try again, or choose another file."
    )


@contextmanager
def _open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection that is closed on exit. Operational errors are raised as OSError."""
    try:
        with closing(sqlite3.connect(path.absolute(), timeout=_LOCK_TIMEOUT_SECONDS)) as database:
            yield database
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            raise _make_locked_error(path) from error
        raise LibraryWriteError(f"Cannot access {path.name}: {error}") from error


def _read_table_types(path: Path) -> dict[str, str]:
    """Map each table and view name to its type. A file that is not a database has none."""
    query = "select name, type from sqlite_master where type in ('table', 'view')"
    try:
        with _open_database(path) as database:
            return dict(database.execute(query))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname == "SQLITE_NOTADB":
            return {}
        raise OSError(f"{path} is damaged ({error}). Choose another file.") from error


@contextmanager
def _edit_copy(path: Path, temporary_path: Path) -> Iterator[None]:
    """Copy the database to ``temporary_path`` before the block, and back after it.

    Raise _ConcurrentWriteError, and copy nothing back, if the original has changed meanwhile.
    """

    def read_data_version(connection: sqlite3.Connection) -> int:
        return connection.execute("pragma data_version").fetchone()[0]

    def raise_if_locked(status: int, *_: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise _make_locked_error(path)

    def raise_if_changed(status: int, remaining_pages: int, page_count: int) -> None:
        raise_if_locked(status)
        is_first_page = remaining_pages == page_count - 1
        if is_first_page and read_data_version(original) != copied_version:
            raise _ConcurrentWriteError

    with _open_database(path) as original:
        copied_version = read_data_version(original)
        with _open_database(temporary_path) as copy:
            original.backup(copy, progress=raise_if_locked)
        yield
        # The final check for changes must run under the write lock.
        with _open_database(temporary_path) as copy:
            if original.execute("pragma journal_mode").fetchone() == ("wal",):
                # QGIS uses WAL mode. Copying the first page blocks writers, but not readers.
                with _open_database(path) as target:
                    copy.backup(target, pages=1, progress=raise_if_changed)
                return
            original.execute("begin exclusive")
            if read_data_version(original) != copied_version:
                raise _ConcurrentWriteError
            original.execute("pragma locking_mode=exclusive")  # holds the lock past the commit
            original.commit()
            copy.backup(original, progress=raise_if_locked)


def _add_layer(layer: GeoPackageLayer, temporary_path: Path) -> None:
    """Write and verify ``layer`` and its styles, replacing any table of the same name."""
    original_tables = _read_table_types(temporary_path) if temporary_path.exists() else {}
    table_name = layer.name
    matching_names = [
        name for name in original_tables if fold_ascii_case(name) == fold_ascii_case(table_name)
    ]
    if matching_names:
        if table_name not in matching_names:
            table_name = matching_names[0]
        _drop_unregistered_table(temporary_path, table_name, original_tables[table_name])

    # An attribute named fid or geom must not become the feature id or the geometry column.
    attribute_names = [name for name in layer.table if layer.table[name].dtype != "geometry"]
    fid_column, geometry_column = make_field_names([*attribute_names, "fid", "geom"])[-2:]
    options = {
        "layer_options": {"FID": fid_column, "GEOMETRY_NAME": geometry_column},
        "layer_metadata": layer.tags,
    }
    if not original_tables:
        options["dataset_options"] = {"VERSION": "1.3"}  # a QGIS of 2023 warns of a newer one
    with (
        open_gdal_path(temporary_path, is_output=True) as target,
        ignore_warning(".*Setting the M=2 hint"),
    ):
        pyogrio.write_dataframe(layer.table, target, table_name, "GPKG", use_arrow=True, **options)

    # pyogrio replaces a file that it cannot open.
    lost_names = original_tables.keys() - _read_table_types(temporary_path)
    if any(not name.startswith(("gpkg", "rtree_")) for name in lost_names):
        raise OSError(f"GDAL cannot add a layer to {temporary_path.name}, which is unchanged.")
    _verify_layer(temporary_path, layer.table, table_name, geometry_column)

    geometries = [column for _, column in layer.table.items() if column.dtype == "geometry"]
    if geometries:
        dimensions = shapely.get_dimensions(geometries[0].to_numpy()).clip(0)
        modal_dimension = int(np.bincount(dimensions).argmax())
        with _open_database(temporary_path) as database:
            write_styles(database, table_name, geometry_column, modal_dimension, layer.styles)


def _drop_unregistered_table(path: Path, name: str, table_type: str) -> None:
    """Drop a table or view that ``gpkg_contents`` does not list, which GDAL may not replace."""
    query = "select 1 from gpkg_contents where lower(table_name) = lower(?)"
    with _open_database(path) as database:
        if not database.execute(query, [name]).fetchall():
            database.execute(f"drop {table_type} {_quote_identifier(name)}")


def _quote_identifier(name: str) -> str:
    escaped_name = name.replace('"', '""')
    return f'"{escaped_name}"'


def _verify_layer(
    temporary_path: Path, table: pd.DataFrame, layer: str, geometry_column: str
) -> None:
    """Raise IncompleteFileError if the layer lacks rows, its spatial index, triggers or metadata.

    GDAL adds the last three on closing, where errors are ignored.
    """
    geometries = [column for _, column in table.items() if column.dtype == "geometry"]
    expected_names = {layer, "gpkg_metadata_reference"}
    if geometries:
        index_name = f"rtree_{layer}_{geometry_column}"
        expected_names |= {index_name, f"{index_name}_insert", f"{index_name}_delete"}
    with _open_database(temporary_path) as database:
        names = {name for (name,) in database.execute("select name from sqlite_master")}
        if "gpkg_ogr_contents" in names:
            expected_names |= {
                f"trigger_{event}_feature_count_{layer}" for event in ("insert", "delete")
            }
        if not {*map(fold_ascii_case, expected_names)} <= {*map(fold_ascii_case, names)}:
            raise IncompleteFileError(temporary_path)
        count_query = f"select count(*) from {_quote_identifier(layer)}"
        (row_count,) = database.execute(count_query).fetchone()
        query = "select 1 from gpkg_metadata_reference where table_name = ? collate nocase"
        if row_count != len(table) or not database.execute(query, [layer]).fetchall():
            raise IncompleteFileError(temporary_path)
