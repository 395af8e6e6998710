"""Temporary aliases for paths that pyogrio would parse as a URI, such as those with ! or ;."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pyogrio.util import vsi_path

_URI_CHARACTERS = str.maketrans(dict.fromkeys("!;?\t\r\n", "_"))


@contextmanager
def open_gdal_path(path: Path, is_output: bool = False) -> Iterator[Path]:
    """Yield a path under which GDAL finds the file ``path`` and its sidecar files.

    With ``is_output``, the files written under that path end up beside ``path``. Existing files
    are moved away meanwhile, so an output ``path`` must be in a staging directory.
    """
    path = path.absolute()
    if vsi_path(str(path)) == str(path):
        yield path
        return
    with TemporaryDirectory(prefix="geoweighted-") as alias_directory:
        alias_stem = path.stem.translate(_URI_CHARACTERS)
        for file in path.parent.iterdir():
            if file.name.startswith(f"{path.stem}."):
                alias = Path(alias_directory, alias_stem + file.name.removeprefix(path.stem))
                if is_output:
                    shutil.move(file, alias)
                else:
                    _symlink_or_copy(file, alias)
        yield Path(alias_directory, alias_stem + path.suffix)
        if is_output:
            for file in Path(alias_directory).iterdir():
                destination = path.with_name(path.stem + file.name.removeprefix(alias_stem))
                # A copy gets the destination directory's group and ACL, where a move would not.
                shutil.copyfile(file, destination)


def _symlink_or_copy(file: Path, alias: Path) -> None:
    try:
        alias.symlink_to(file)
    except OSError:  # on Windows, symbolic links require a privilege
        if file.is_dir():
            shutil.copytree(file, alias)
        else:
            shutil.copyfile(file, alias)
