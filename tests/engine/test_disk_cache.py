"""The compiled-code cache, on a copy of the runtime package with two small engine modules."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from geoweighted.engine import runtime

CALLER_SOURCE = """\
from .kernels import get_weight
from .runtime.compiler import jit_cached

@jit_cached
def apply_weight(value):
    return value * get_weight()
"""
CALLEE_SOURCE = """\
from .runtime.compiler import jit_inline

@jit_inline
def get_weight():
    return {weight}
"""
# Large enough for an index file, and too small for a data file.
LIMIT_FILE_SIZE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"


@pytest.fixture
def engine_directory(tmp_path):
    directory = tmp_path / "engine"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(runtime.__file__).parent, directory / "runtime", ignore=ignore)
    (directory / "__init__.py").touch()
    (directory / "sums.py").write_text(CALLER_SOURCE)
    write_callee(directory, weight=2)
    return directory


def write_callee(engine_directory, weight):
    (engine_directory / "kernels.py").write_text(CALLEE_SOURCE.format(weight=weight))


def run_engine(engine_directory, after_import="", **variables):
    """Return ``apply_weight(10)`` and the number of cache hits, from a new process."""
    code = (
        f"from engine.sums import apply_weight\n{after_import}\n"
        "print(apply_weight(10), len(apply_weight.stats.cache_hits))"
    )
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    output = subprocess.check_output(
        [sys.executable, "-B", "-c", code], env=environment | variables, cwd=engine_directory.parent
    )
    return tuple(map(int, output.split()))


def list_cache_suffixes(directory):
    return sorted(path.suffix for path in directory.rglob("*.nb[ic]*"))


@pytest.mark.parametrize("has_cache_directory", [False, True])
def test_editing_a_callee_replaces_the_cached_code(engine_directory, tmp_path, has_cache_directory):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} if has_cache_directory else {}
    assert run_engine(engine_directory, **variables) == (20, 0)
    write_callee(engine_directory, weight=3)
    assert run_engine(engine_directory, **variables) == (30, 0)
    write_callee(engine_directory, weight=3)  # only the modification time changes
    assert run_engine(engine_directory, **variables) == (30, 1)
    cache_root = tmp_path / "cache" if has_cache_directory else engine_directory
    assert list_cache_suffixes(cache_root) == list_cache_suffixes(tmp_path) == [".nbc", ".nbi"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_a_failed_write_neither_raises_nor_restores_stale_code(engine_directory):
    run_engine(engine_directory)
    write_callee(engine_directory, weight=3)
    assert run_engine(engine_directory, LIMIT_FILE_SIZE) == (30, 0)
    assert list_cache_suffixes(engine_directory) == [".nbi"]
    assert run_engine(engine_directory) == (30, 0)


def test_a_cache_directory_that_becomes_unusable_is_ignored(engine_directory):
    replace_with_file = "import os; path = 'engine/__pycache__'; os.rmdir(path); open(path, 'w')"
    assert run_engine(engine_directory, replace_with_file) == (20, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs XDG_CACHE_HOME")
def test_an_unwritable_install_uses_the_user_cache_or_none(engine_directory, tmp_path):
    # A file blocks the directory for every user, whereas permissions do not apply to root.
    blocked_path = engine_directory / "__pycache__"
    blocked_path.touch()
    user_cache = str(tmp_path / "user")
    assert run_engine(engine_directory, XDG_CACHE_HOME=user_cache) == (20, 0)
    assert run_engine(engine_directory, XDG_CACHE_HOME=user_cache) == (20, 1)
    write_callee(engine_directory, weight=3)
    assert run_engine(engine_directory, XDG_CACHE_HOME=user_cache) == (30, 0)
    assert run_engine(engine_directory, XDG_CACHE_HOME=str(blocked_path)) == (30, 0)
