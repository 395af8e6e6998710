"""The package's warnings, and helpers for messages."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

# A prefix must be shorter than the file name that it matches.
_INTERNAL_FILES = (str(Path(__file__).parent) + os.sep, contextlib.__file__.removesuffix(".py"))


class GeoweightedWarning(UserWarning):
    """The base of all warnings from this package."""


class MissingDataWarning(GeoweightedWarning):
    """Some rows lack a value or a geometry, and have missing results."""


class SparseWindowWarning(GeoweightedWarning):
    """Some locations have too few neighbours, and have missing results."""


class UnidentifiedWarning(GeoweightedWarning):
    """Some windows cannot identify a coefficient or a prediction, which is NaN there."""


class ConvergenceWarning(GeoweightedWarning):
    """An iterative fit stopped before it converged."""


def emit_warning(warning: GeoweightedWarning) -> None:
    """Issue ``warning`` at the line of the user's code that called the package."""
    warnings.warn(warning, skip_file_prefixes=_INTERNAL_FILES)


@contextlib.contextmanager
def ignore_warning(message: str = "", category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore warnings of ``category`` whose text starts with the regular expression ``message``.

    ``warnings.catch_warnings`` restores a snapshot of the process-wide filters, so overlapping
    threads can leave each other's filters installed. This removes only the filter that it added.
    Other threads see that filter meanwhile, so it must be specific.
    """
    entry = ("ignore", re.compile(message), category, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # warnings.resetwarnings() has removed it
            filters.remove(entry)


def format_names(items: Iterable[object], max_count: int = 5) -> str:
    """Quote and join items for a message, as ``'a', 'b' and 3 more``."""
    texts = [repr(str(item)) for item in items]
    remainder = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + remainder


def format_count(number: int, noun: str) -> str:
    """Return ``1 row`` or ``1,200 rows``, for a noun with a regular plural."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This needs {module}, from the "{extra}" extra. In the directory that you installed '
            f'geoweighted from, run: pip install ".[{extra}]"'
        ) from error
