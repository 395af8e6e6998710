"""Atomic file output: files are written to a staging directory, then renamed into position."""

import errno
import os
import secrets
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..messages import Message, Option
from .integrity import LibraryWriteError, probe_write_error, verify_ending

# Owner-only on POSIX. On Windows, os.mkdir gives exactly 0o700, the mode of tempfile.mkdtemp, an
# owner-only ACL that files keep when they move out. With any other mode the parent's is inherited.
_STAGING_MODE = stat.S_ISVTX | stat.S_IRWXU
_TERMINATION_SIGNALS = [member for member in signal.Signals if member.name in ("SIGTERM", "SIGHUP")]
_JPEG_END_MARKER = b"\xff\xd9"


def check_output_path(path: str | Path, overwrite: bool, suffixes: Collection[str]) -> Path:
    """Return ``path`` with ``~`` and a symbolic link resolved, after checking that it is writable.

    Raise ValueError if its extension is not among the lower-case ``suffixes``, FileExistsError if
    it exists and ``overwrite`` is False, and another OSError if it cannot be written.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ValueError(
            f"Cannot write {path}: its extension must be one of {', '.join(suffixes)}."
        )
    path = path.resolve() if path.is_symlink() else path
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no directory {path.parent}.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a directory.")
    if path.exists() and not overwrite:
        raise make_file_exists_error(str(path))
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
        # Closing a database would drop the POSIX locks that other threads hold on it.
        if path.exists() and path.suffix.lower() != ".gpkg":
            path.open("r+b").close()
    except OSError as error:
        raise PermissionError(f"Cannot write {path}: {error.strerror}.") from error
    return path


def make_file_exists_error(description: str) -> FileExistsError:
    """Return the error for an existing output, which ``description`` names."""
    return FileExistsError(
        Message(t"{description} exists. To replace it, pass {Option('overwrite', True)}.")
    )


def _make_write_error(path: Path, cause: OSError) -> OSError:
    """Return an error that names ``path`` and keeps the ``errno`` of ``cause``."""
    error = OSError(f"Could not write {path}, which is unchanged: {cause.strerror or cause}")
    error.errno = cause.errno
    return error


@contextmanager
def write_atomically(
    path: Path, stale_files: Iterable[Path] = (), overwrite: bool = True
) -> Iterator[Path]:
    """Yield a temporary path, then move every file in its directory to the directory of ``path``.

    If the block or a rename fails, the existing files are unchanged.

    Parameters
    ----------
    path : Path
        The destination of the main file.
    stale_files : iterable of Path
        Sidecars of the old file, which are deleted even if nothing replaces them. The iterable is
        consumed after the block.
    overwrite : bool
        If False, no file is replaced, including one that was created during the block.
    """
    # A relative path such as zip:2020/a.tif would be taken for a URL.
    output_directory = path.parent.absolute()
    staging_directory = output_directory / f".geoweighted-{secrets.token_hex(6)}"
    temporary_directory = staging_directory / "new"
    backup_directory = staging_directory / "old"
    # The staging directory is deleted before a deferred signal is delivered.
    with ExitStack() as signal_scope, ExitStack() as cleanup:
        try:
            staging_directory.mkdir(_STAGING_MODE)
            cleanup.callback(shutil.rmtree, staging_directory, ignore_errors=True)
            temporary_directory.mkdir()
            backup_directory.mkdir()
            yield temporary_directory / path.name
            for temporary_path in temporary_directory.iterdir():
                _finalize_file(temporary_path, output_directory / temporary_path.name)
            stale_names = {file.name for file in stale_files if file.exists()}
            signal_scope.enter_context(_defer_termination())
            _commit_files(
                temporary_directory, output_directory, backup_directory, stale_names, overwrite
            )
        except LibraryWriteError as error:
            cause = probe_write_error(temporary_directory) or error
            raise _make_write_error(path, cause) from error
        except OSError as error:
            if error.strerror is None:  # one of this package's errors, which names the file
                raise
            raise _make_write_error(path, error) from error


def _finalize_file(temporary_path: Path, destination: Path) -> None:
    """Flush a written file to disk, and give it the permissions of the file that it replaces."""
    if temporary_path.suffix.lower() in (".jpg", ".jpeg"):  # Pillow ignores a partial write
        verify_ending(temporary_path, _JPEG_END_MARKER)
    with temporary_path.open("r+b") as file:
        os.fsync(file.fileno())  # a network file system may report a full disk only here
    if destination.exists():
        shutil.copymode(destination, temporary_path)


def _commit_files(
    temporary_directory: Path,
    output_directory: Path,
    backup_directory: Path,
    stale_names: set[str],
    overwrite: bool,
) -> None:
    """Move the new files into ``output_directory``, and ``stale_names`` out of it.

    Each file is replaced by one rename, so its name never ceases to exist. An error restores the
    previous files from ``backup_directory``.
    """
    # Sorted, so that of two concurrent writers the second fails at its first file.
    names = sorted(file.name for file in temporary_directory.iterdir())
    stale_names = stale_names - {*names}
    move_file = os.replace if overwrite else move_without_overwrite
    if len(names) == 1 and not stale_names:
        move_file(temporary_directory / names[0], output_directory / names[0])
        return
    with ExitStack() as rollback:
        for name in sorted(stale_names):
            rollback.callback(_restore_backup, backup_directory / name, output_directory / name)
            os.replace(output_directory / name, backup_directory / name)
        for name in names:
            if overwrite and (output_directory / name).exists():
                _link_or_copy(output_directory / name, backup_directory / name)
        for name in names:
            temporary_path = temporary_directory / name
            rollback.callback(
                _undo_move, temporary_path, output_directory / name, backup_directory / name
            )
            move_file(temporary_path, output_directory / name)
        rollback.pop_all()


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # FAT and some network drives have no hard links
        shutil.copy2(source, target)


def _restore_backup(backup: Path, destination: Path) -> None:
    if backup.exists():
        os.replace(backup, destination)


def _undo_move(temporary_path: Path, destination: Path, backup: Path) -> None:
    """Restore ``destination`` from ``backup``, or delete it if it did not exist before."""
    if temporary_path.exists():  # it has not moved
        return
    if backup.exists():
        os.replace(backup, destination)
    else:
        destination.unlink()


@contextmanager
def _defer_termination() -> Iterator[None]:
    """Deliver SIGTERM and SIGHUP after the block. Only the main thread can set signal handlers."""
    received_signals: list[int] = []
    try:
        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for signal_number in _TERMINATION_SIGNALS:
                    # None is a handler installed from C, which Python could not restore.
                    handler = signal.getsignal(signal_number)
                    if handler is not None:
                        handlers.callback(signal.signal, signal_number, handler)
                        signal.signal(
                            signal_number, lambda signum, _: received_signals.append(signum)
                        )
            yield
    finally:
        for signum in received_signals:
            signal.raise_signal(signum)


def move_without_overwrite(source: Path, target: Path) -> None:
    """Move ``source`` to ``target``, or raise FileExistsError if ``target`` exists.

    Creating a hard link fails atomically in that case, whereas a POSIX rename replaces the file.
    """
    try:
        os.link(source, target)
    except OSError:
        if target.exists():
            raise make_file_exists_error(str(target)) from None
        source.rename(target)  # FAT and some network drives have no links
    else:
        source.unlink()
