"""Shared fixtures, and settings that make the tests headless and deterministic."""

from pathlib import Path

import geopandas as gpd
import matplotlib as mpl
import pytest
from hypothesis import settings

import geoweighted as gw

mpl.use("Agg")
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]


@pytest.fixture
def boston():
    """A fresh copy of the Boston census tracts."""
    return gw.datasets.load("boston")


@pytest.fixture(scope="session")
def lucas():
    """The Lucas County house sales. The session shares one copy, so do not modify it."""
    return gw.datasets.load("lucas")


@pytest.fixture(scope="session")
def dublin():
    """GWmodel's DubVoter and its variable names. Its licence keeps it out of this repository."""
    path = ROOT.parent / "shared" / "data" / "dublin.gpkg"
    if not path.exists():
        pytest.skip("the Dublin data set is not available")
    layer = gpd.read_file(path)
    return layer, list(layer.loc[:, "DiffAdd":"Age45_64"])


@pytest.fixture(scope="session")
def example():
    """A function from a relative name to the path of an example file that libpysal bundles."""
    import libpysal

    return Path(libpysal.__file__).parent.joinpath("examples").joinpath
