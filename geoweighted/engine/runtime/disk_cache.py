"""numba's disk cache, keyed on the contents of all engine sources.

numba checks only the file that defines a cached function, although the machine code includes
callees and constants from other files.
"""

import hashlib
import pickle
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache

_TRUNCATED_FILE_ERRORS = (EOFError, pickle.UnpicklingError)


def _hash_sources(directory: Path) -> str:
    """Return a digest of the relative paths and contents of all modules under ``directory``."""
    digest = hashlib.blake2b(digest_size=8)  # short, because Windows limits a path's length
    for path in sorted(directory.rglob("[!.]*.py")):
        digest.update(path.relative_to(directory).as_posix().encode() + b"\0")
        digest.update(path.read_bytes() + b"\0")
    return digest.hexdigest()


# Computed at import, so that it describes the code that this process has loaded.
_SOURCE_DIGEST = _hash_sources(Path(__file__).parents[1])


class _DigestNamedCacheImpl(CompileResultCacheImpl):
    """Puts the digest in the file names.

    A stamp in the index would not be enough: numba writes the index before the data file, so
    after a failed write a current index would refer to stale machine code.
    """

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{_SOURCE_DIGEST}"


class EngineCache(FunctionCache):
    """One function's cache. An unreadable file is a cache miss, and a failed write is ignored."""

    _impl_class = _DigestNamedCacheImpl

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except OSError:
            return None
        except _TRUNCATED_FILE_ERRORS:
            for path in self._list_files():
                if path.name.startswith(self._impl.filename_base):
                    _delete_file(path)
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        """Write the compiled code, and delete the files cached for other versions of the engine."""
        # Each source directory has its own cache directory, so all these files are the engine's.
        for path in self._list_files():
            if _SOURCE_DIGEST not in path.name:
                _delete_file(path)
        with suppress(OSError, *_TRUNCATED_FILE_ERRORS):
            super().save_overload(sig, data)

    def _list_files(self) -> Iterator[Path]:
        """Yield the index and data files of all functions in this cache directory."""
        return Path(self.cache_path).glob("*.nb[ic]")


def _delete_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
