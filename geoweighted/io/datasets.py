"""The example data. Their sources and terms are in the README beside the files."""

from pathlib import Path

import geopandas as gpd
import pandas as pd

from ..params.validation import check_choice

__all__ = ["load", "path"]

_EXTENSIONS = {"boston": "gpkg", "lucas": "csv", "nc_sids": "gpkg", "olinda": "tif"}


def path(name: str) -> Path:
    """Return the path of an example data file, which is installed with the package.

    Parameters
    ----------
    name : {"boston", "lucas", "nc_sids", "olinda"}
        One of the layers that `load` describes, or ``"olinda"``: a Landsat 7 scene of Olinda,
        Brazil, with six bands of 349 by 352 cells in EPSG:31985.

    Returns
    -------
    pathlib.Path
        A GeoPackage for ``"boston"`` and ``"nc_sids"``, a CSV file for ``"lucas"``, and a GeoTIFF
        for ``"olinda"``.

    Raises
    ------
    ValueError
        If ``name`` is not one of those.

    Examples
    --------
    >>> import geoweighted as gw
    >>> gw.datasets.path("olinda").name
    'olinda.tif'
    """
    check_choice("name", name, _EXTENSIONS)
    data_directory = Path(__file__).parent / "data"
    if not data_directory.exists():  # a source checkout
        data_directory = Path(__file__).parents[2] / "data"
    return data_directory / f"{name}.{_EXTENSIONS[name]}"


def load(name: str) -> gpd.GeoDataFrame:
    """Read an example layer.

    Parameters
    ----------
    name : {"boston", "lucas", "nc_sids"}
        - ``"boston"``: housing and environment in 506 census tracts, as polygons in EPSG:26986.
        - ``"lucas"``: 25,357 house sales of 1993 to 1998 in Lucas County, Ohio, as points in
          EPSG:2834.
        - ``"nc_sids"``: births and sudden infant deaths in the 100 counties of North Carolina, as
          polygons in EPSG:4267.

    Returns
    -------
    geopandas.GeoDataFrame
        One row for each tract, sale or county. The README in the directory of ``path(name)``
        gives the columns' units and sources.

    Raises
    ------
    ValueError
        If ``name`` is not one of those. For the raster ``"olinda"``, use `path`.

    Examples
    --------
    >>> import geoweighted as gw
    >>> len(gw.datasets.load("boston"))
    506
    """
    check_choice("name", name, ["boston", "lucas", "nc_sids"])
    if name != "lucas":
        return gpd.read_file(path(name))
    sales = pd.read_csv(path(name), parse_dates=["sale_date"])
    return gpd.GeoDataFrame(sales, geometry=gpd.points_from_xy(sales.x, sales.y), crs="EPSG:2834")
