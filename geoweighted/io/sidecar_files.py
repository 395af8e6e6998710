"""Sidecar files of a shapefile or CSV, which share its stem and may belong to another data set."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pyproj import CRS
from pyproj.exceptions import CRSError

_SIDECAR_SUFFIXES = {
    ".shp": (".shp", ".shx", ".dbf", ".cpg", ".qix", ".sbn", ".sbx", ".qpj", ".shp.xml"),
    ".csv": (".csvt",),
}
# Formats that keep their CRS in a .prj.
_SUFFIXES_WITH_PRJ = {".shp", ".csv", ".tsv", ".txt", ".dat", ".xlsx", ".xlsm", ".dxf", ".dwg"}
_SUFFIXES_WITH_PRJ |= {".asc", ".bil", ".bip", ".bsq", ".flt", ".grd", ".sdat", ".xyz"}


def _find_siblings(path: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the other files that have the stem of ``path`` and one of the ``suffixes``."""
    siblings = []
    for file in sorted(path.parent.iterdir()):
        stem = file.name[: len(path.stem)]
        suffix = file.name[len(path.stem) :]
        if suffix.lower() not in suffixes or stem.lower() != path.stem.lower():
            continue
        # Whether SITES.prj is sites.prj depends on the file system.
        has_same_stem = path.with_name(path.stem + suffix).exists()
        is_main_file = path.exists() and file.exists() and file.samefile(path)
        if has_same_stem and not is_main_file:
            siblings.append(file)
    return siblings


def find_sidecar_files(path: Path) -> list[Path]:
    """Return the existing sidecar files of ``path``, except its .prj.

    Raise FileExistsError if there are some but ``path`` does not exist.
    """
    sidecars = _find_siblings(path, _SIDECAR_SUFFIXES.get(path.suffix.lower(), ()))
    if sidecars and not path.exists():
        raise FileExistsError(
            f"Writing {path} would replace {sidecars[0].name}, which may belong to other data. "
            "Choose another name, or delete it."
        )
    return sidecars


def check_prj_file(crs: CRS | None, path: Path, overwrite: bool) -> None:
    """Raise FileExistsError if a .prj beside ``path`` differs from ``crs`` and must be kept.

    It may be replaced only if ``path`` is being overwritten and no other file can use it.
    """
    prj_files = _find_siblings(path, [".prj"]) if path.suffix.lower() in _SIDECAR_SUFFIXES else []
    if not prj_files or (crs and _prj_matches_crs(prj_files[0], crs)):
        return
    other_files = _find_siblings(path, _SUFFIXES_WITH_PRJ)
    if other_files or not (overwrite and path.exists()):
        owner = other_files[0].name if other_files else "other data"
        raise FileExistsError(
            f"{prj_files[0]} names another CRS than the output's, and may belong to "
            f"{owner}. Choose another name than {path.stem!r}."
        )


def reconcile_prj_file(
    crs: CRS | None, temporary_path: Path, path: Path, overwrite: bool
) -> list[Path]:
    """Return the existing .prj files that the write must delete or replace.

    If the existing one already matches ``crs``, it is kept, and the new one beside
    ``temporary_path`` is deleted.
    """
    check_prj_file(crs, path, overwrite)
    prj_files = _find_siblings(path, [".prj"])
    if prj_files and crs and _prj_matches_crs(prj_files[0], crs):
        temporary_path.with_suffix(".prj").unlink(missing_ok=True)
        return []
    return prj_files


def format_crs_wkt(crs: CRS, dialect: str = "WKT1_GDAL") -> str:
    """Return ``crs`` as WKT in ``dialect``, or as WKT2 if that dialect cannot express it."""
    with suppress(CRSError):  # the older dialects have no 3D or Equal Earth CRS
        return crs.to_wkt(dialect, output_axis_rule=dialect == "WKT1_GDAL")
    return crs.to_wkt()


def _prj_matches_crs(file: Path, crs: CRS) -> bool:
    """Return True if the .prj ``file`` describes ``crs`` in any WKT dialect.

    Esri's dialect has no axis order, so a CRS with northing first differs from its own .prj.
    """
    with suppress(CRSError):
        file_crs = CRS(file.read_text("utf-8-sig", "replace"))
        return any(
            file_crs.equals(variant, ignore_axis_order=True)
            for variant in (crs, format_crs_wkt(crs), format_crs_wkt(crs, "WKT1_ESRI"))
        )
    return False
