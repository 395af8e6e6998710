"""A write that fails or is terminated leaves a complete destination."""

import errno
import os
import signal
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import pyogrio
import pytest
import rasterio
from matplotlib.figure import Figure

import geoweighted as gw
from geoweighted.io.atomic_write import write_atomically
from geoweighted.io.integrity import ErrorRecordingFile
from geoweighted.io.write import write_layer
from geoweighted.report.figures import write_figure

from ..support import layers
from .support import snapshot_directory

resource = pytest.importorskip("resource")

LAYER = layers.make_layer(rows=150)


@contextmanager
def limit_file_size(max_bytes):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.fixture(scope="module")
def model():
    return gw.GWPCA(["x0", "x1"], bandwidth=40).fit(LAYER)


def assert_size_limits_fail(write, output_directory, step_count=8):
    """Cut each output file at evenly spaced offsets and in its last bytes."""
    write()
    expected = snapshot_directory(output_directory)
    sizes = {len(content) for content in expected.values()}
    limits = {max(size - missing_bytes, 0) for size in sizes for missing_bytes in (1, 2, 40)}
    for max_bytes in sorted({*limits, *range(0, max(sizes), max(sizes) // step_count + 1)}):
        with pytest.raises(OSError, match="Could not write") as raised, limit_file_size(max_bytes):
            write()
        assert raised.value.errno == errno.EFBIG, (max_bytes, raised.value)
        assert snapshot_directory(output_directory) == expected


@pytest.mark.parametrize("row_count", [1, 150])
@pytest.mark.parametrize("suffix", [".shp", ".fgb", ".geojson", ".csv", ".parquet"])
def test_a_truncated_layer_replaces_nothing(tmp_path, suffix, row_count):
    table = LAYER[["x0", "geometry"]][:row_count]  # with one row, the .prj is the largest file
    path = tmp_path / f"out{suffix}"
    assert_size_limits_fail(lambda: write_layer(table, path, None, True, {}), tmp_path)


@pytest.mark.parametrize("cell_size", [5_000, 50_000])
def test_a_truncated_raster_replaces_nothing(model, tmp_path, cell_size):
    path = tmp_path / "out.tif"
    assert_size_limits_fail(lambda: model.to_raster(path, cell_size, overwrite=True), tmp_path)


def test_an_interrupt_during_raster_io_replaces_nothing(model, tmp_path, monkeypatch):
    path = tmp_path / "out.tif"
    model.to_raster(path, 5_000)
    expected = snapshot_directory(tmp_path)

    def interrupt_and_write(file, data):
        monkeypatch.undo()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        return file.write(data)

    monkeypatch.setattr(ErrorRecordingFile, "write", interrupt_and_write)
    original_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.to_raster(path, 10_000, overwrite=True)
    finally:
        signal.signal(signal.SIGUSR1, original_handler)
    assert snapshot_directory(tmp_path) == expected


def test_a_truncated_model_replaces_nothing(model, tmp_path):
    assert_size_limits_fail(lambda: model.save(tmp_path / "m.parquet", overwrite=True), tmp_path)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".pdf", ".svg"])
def test_a_truncated_figure_replaces_nothing(tmp_path, monkeypatch, suffix):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    figure = Figure((1, 1))
    figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[]).plot([0, 1])
    monkeypatch.setattr("geoweighted.report.figures._draw_figure", lambda _: figure)
    assert_size_limits_fail(lambda: write_figure(None, tmp_path / f"f{suffix}", True), tmp_path, 3)


def test_a_truncated_report_replaces_nothing(tmp_path):
    model = gw.GWSummary("x0", bandwidth=9).fit(LAYER[:20])
    path = tmp_path / "report.html"
    html = model.to_html(path)
    with pytest.raises(OSError, match="too large"), limit_file_size(path.stat().st_size - 100):
        model.to_html(path, overwrite=True)
    assert snapshot_directory(tmp_path) == {"report.html": html.encode()}


def describe_database(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        return {
            name: kind == "table" and database.execute(f'select count(*) from "{name}"').fetchone()
            for name, kind in database.execute("select name, type from sqlite_master").fetchall()
        }


@pytest.mark.parametrize("journal_mode", [None, "delete", "wal"])
def test_a_geopackage_is_complete_or_unchanged(tmp_path, journal_mode):
    path = tmp_path / "out.gpkg"
    if journal_mode:
        write_layer(LAYER[:3], path, "base", False, {})
        with closing(sqlite3.connect(path)) as database:
            database.execute(f"pragma journal_mode={journal_mode}")
    original = snapshot_directory(tmp_path)
    write_layer(LAYER, path, "fit", False, {})
    expected = describe_database(path)
    size = path.stat().st_size
    for max_bytes in [40_000, *range(size - 14 * 4096 - 1, size + 4096, 4096)]:
        path.unlink(missing_ok=True)
        if original:
            path.write_bytes(original[path.name])
        try:
            with limit_file_size(max_bytes):
                write_layer(LAYER, path, "fit", False, {})
        except OSError:
            assert snapshot_directory(tmp_path) == original
        else:
            assert describe_database(path) == expected, max_bytes


TERMINATED_WRITE = """
import os, pathlib, sys
from geoweighted.io.atomic_write import write_atomically

def replace_and_signal(*paths, replace=os.replace):
    replace(*paths)
    os.kill(os.getpid(), int(sys.argv[2]))

os.replace = replace_and_signal
path = pathlib.Path(sys.argv[1])
with write_atomically(path, [path.with_suffix(".qix")]) as temporary_path:
    for suffix in (".shp", ".shx", ".dbf"):
        temporary_path.with_suffix(suffix).write_text("new")
"""


def test_sigterm_is_delivered_after_the_last_rename(tmp_path):
    for suffix in (".shp", ".shx", ".dbf", ".qix"):
        (tmp_path / f"s{suffix}").write_text("old")
    command = [sys.executable, "-c", TERMINATED_WRITE, tmp_path / "s.shp", f"{signal.SIGTERM:d}"]
    assert subprocess.run(command, check=False).returncode == -signal.SIGTERM
    assert snapshot_directory(tmp_path) == dict.fromkeys(["s.shp", "s.shx", "s.dbf"], b"new")


@pytest.mark.parametrize("has_links", [True, False])
def test_no_part_is_absent_between_renames(tmp_path, monkeypatch, has_links):
    """So that SIGKILL, which cannot be deferred, removes no file."""
    path = tmp_path / "s.shp"
    write_layer(LAYER, path, None, False, {})
    parts = list(tmp_path.iterdir())
    observations = []

    def replace_and_observe(*paths, replace=os.replace):
        replace(*paths)
        observations.append(all(part.exists() for part in parts))

    def refuse_link(*_):
        raise PermissionError

    monkeypatch.setattr(os, "replace", replace_and_observe)
    if not has_links:
        monkeypatch.setattr(os, "link", refuse_link)
    write_layer(LAYER[:3], path, None, True, {})
    assert set(observations) == {True}
    assert pyogrio.read_info(path)["features"] == 3


def test_the_staging_directory_is_private_but_inherits_a_windows_acl(tmp_path):
    with write_atomically(tmp_path / "out.txt"):
        (staging_directory,) = tmp_path.iterdir()
        mode = stat.S_IMODE(staging_directory.stat().st_mode)
    assert mode & 0o077 == 0
    assert sys.platform != "linux" or mode != 0o700  # the one mode that Windows does not ignore


@pytest.mark.parametrize("name", ["out.shp", "out.gpkg", "out.csv", "a!b.shp", "a!b.gpkg"])
def test_outputs_inherit_the_group_of_a_setgid_directory(tmp_path, name):
    group_ids = {1} if os.geteuid() == 0 else {*os.getgroups()} - {os.getegid()}
    if not group_ids:
        pytest.skip("needs a second group")
    group_id = group_ids.pop()
    os.chown(tmp_path, -1, group_id)
    tmp_path.chmod(0o2770)
    write_layer(LAYER, tmp_path / name, None, False, {})
    assert {file.stat().st_gid for file in tmp_path.iterdir()} == {group_id}


@pytest.mark.parametrize("is_replaced", [False, True])
@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
def test_leftover_journals_are_not_replayed(tmp_path, journal_mode, is_replaced):
    path = tmp_path / "out.gpkg"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(f"pragma journal_mode={journal_mode}")
        database.execute("pragma synchronous=off")  # makes the rollback journal valid immediately
        database.executescript("create table notes (a); begin; insert into notes values (1)")
        stale_files = snapshot_directory(tmp_path)
    path.unlink()
    for name, content in stale_files.items():
        if name != path.name:
            (tmp_path / name).write_bytes(content)
    if is_replaced:
        path.write_text("not a database" * 100)
    write_layer(LAYER, path, None, is_replaced, {})
    assert set(snapshot_directory(tmp_path)) == {path.name}
    assert describe_database(path)["out"] == (len(LAYER),)


def test_an_open_database_is_replaced_without_its_wal(tmp_path):
    path = tmp_path / "out.gpkg"
    with closing(sqlite3.connect(path)) as database:
        database.executescript("pragma journal_mode=wal; create table notes (a)")
        write_layer(LAYER, path, None, True, {})
    assert describe_database(path)["out"] == (len(LAYER),)


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("overview_option", ["TIFF_USE_OVR", "USE_RRD"])
def test_stale_raster_sidecars_are_deleted(model, tmp_path, overview_option, is_deleted):
    path = tmp_path / "out.tif"
    model.to_raster(path, 5_000)
    (tmp_path / "out.tif.aux.xml").unlink()
    options = {"GDAL_TIFF_INTERNAL_MASK": False, overview_option: True}
    with rasterio.Env(**options), rasterio.open(path, "r+") as raster:
        raster.build_overviews([2])
        raster.write_mask(False)
    (tmp_path / "out.tif.msk").rename(tmp_path / "out.tif.MSK")
    for name in ("out.tif.vat.dbf", "out.tif.msk.ovr", "out.tif.txt", "out.tiff.msk"):
        (tmp_path / name).touch()
    if is_deleted:
        path.unlink()
    model.to_raster(path, 5_000, overwrite=not is_deleted)
    assert set(snapshot_directory(tmp_path)) == {
        "out.tif",
        "out.tif.aux.xml",
        "out.tif.txt",
        "out.tiff.msk",
    }
    with rasterio.open(path) as raster:
        assert raster.read_masks(1).any()
        assert raster.overviews(1) == []
