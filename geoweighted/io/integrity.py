"""Detects incomplete files from libraries that ignore a failed or partial write."""

import io
import os
import struct
from collections.abc import Buffer
from pathlib import Path

from pyproj import CRS
from pyproj.exceptions import CRSError

_PROBE_BYTES = 1 << 20  # larger than the unused part of a file's last block
_SHP_HEADER_BYTES = 100
_SHX_RECORD_BYTES = 8
_FGB_MAGIC_BYTES = 8
_FGB_SIZE_PREFIX_BYTES = 4
_SHP_LENGTH_FIELD = slice(24, 28)  # the file's length in 16-bit words, big-endian
_DBF_HEADER = struct.Struct("<4xIHH")  # the record count, header size and record size


class LibraryWriteError(OSError):
    """A failed write for which the library reports no ``errno``."""


class IncompleteFileError(LibraryWriteError):
    """A library reported success, but the file lacks some of its content."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path.name} was written incompletely. Check the free disk space.")


class ErrorRecordingFile(io.FileIO):
    """A file for C code, which cannot propagate exceptions. They are appended to ``errors``."""

    def __init__(self, path: str, mode: str = "r", *, errors: list[OSError]) -> None:
        super().__init__(path, mode.replace("t", ""))
        self._errors = errors

    def write(self, data: Buffer, /) -> int:
        """Write all of ``data``, record any error, and return its length in bytes.

        Success is reported even after an error, or libtiff would print a line for every block.
        """
        remaining = memoryview(data).cast("B")
        byte_count = len(remaining)
        try:
            while remaining:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self._errors.append(error.with_traceback(None))
        return byte_count

    def close(self) -> None:
        """Close the file, and record any error."""
        try:
            super().close()
        except OSError as error:
            self._errors.append(error)


def probe_write_error(temporary_directory: Path) -> OSError | None:
    """Extend the largest file of a failed write, to get the ``errno`` that a library dropped."""
    paths = list(temporary_directory.iterdir())
    path = max(paths, key=os.path.getsize, default=temporary_directory / "probe")
    try:
        with path.open("ab") as file:
            file.write(os.urandom(_PROBE_BYTES))  # a file system may compress zeros
    except OSError as error:
        return error
    return None


def verify_ending(path: Path, ending: bytes) -> None:
    """Raise IncompleteFileError unless the file ends with the bytes ``ending``."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(ending), 0))
        if file.read() != ending:
            raise IncompleteFileError(path)


def verify_geojson(path: Path, feature_count: int) -> None:
    """Raise IncompleteFileError unless the file is closed and has ``feature_count`` features.

    GDAL writes one feature per line, and each closing bracket on a line of its own.
    """
    actual_count = 0
    last_lines = (b"", b"")
    with path.open("rb", buffering=1 << 20) as file:
        for line in file:
            actual_count += line.startswith((b'{ "type": "Feature"', b'{"type":"Feature"'))
            last_lines = (last_lines[1], line)
    if actual_count != feature_count or last_lines != (b"]\n", b"}\n"):
        raise IncompleteFileError(path)


def verify_flatgeobuf(path: Path, feature_count: int) -> None:
    """Raise IncompleteFileError unless the header and ``feature_count`` features fill the file.

    Without a spatial index, they are consecutive size-prefixed blocks.
    """
    with path.open("rb") as file:
        offset = file.seek(_FGB_MAGIC_BYTES)
        for _ in range(1 + feature_count):
            prefix = file.read(_FGB_SIZE_PREFIX_BYTES)
            offset = file.seek(offset + _FGB_SIZE_PREFIX_BYTES + int.from_bytes(prefix, "little"))
    if offset != path.stat().st_size:
        raise IncompleteFileError(path)


def verify_shapefile(path: Path, feature_count: int) -> None:
    """Raise IncompleteFileError if any part of the shapefile is truncated.

    The size of each part is compared with its header and with ``feature_count``.
    """
    shx_path = path.with_suffix(".shx")
    for part in (path, shx_path):
        word_count = int.from_bytes(_read_header(part, _SHP_HEADER_BYTES)[_SHP_LENGTH_FIELD], "big")
        if part.stat().st_size != 2 * word_count:
            raise IncompleteFileError(part)
    if shx_path.stat().st_size != _SHP_HEADER_BYTES + _SHX_RECORD_BYTES * feature_count:
        raise IncompleteFileError(shx_path)

    dbf_path = path.with_suffix(".dbf")
    dbf_header = _read_header(dbf_path, _DBF_HEADER.size)
    record_count, header_bytes, record_bytes = _DBF_HEADER.unpack(dbf_header)
    expected_bytes = header_bytes + record_count * record_bytes + 1  # with the end-of-file marker
    if record_count != feature_count or dbf_path.stat().st_size != expected_bytes:
        raise IncompleteFileError(dbf_path)

    verify_ending(path.with_suffix(".cpg"), b"UTF-8")
    prj_path = path.with_suffix(".prj")
    if prj_path.exists():
        try:
            CRS.from_wkt(prj_path.read_text("utf-8", "replace"))
        except CRSError as error:
            raise IncompleteFileError(prj_path) from error


def _read_header(path: Path, byte_count: int) -> bytes:
    """Return the first ``byte_count`` bytes, or raise IncompleteFileError if there are fewer."""
    with path.open("rb") as file:
        header = file.read(byte_count)
    if len(header) < byte_count:
        raise IncompleteFileError(path)
    return header
