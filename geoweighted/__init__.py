"""Geographically weighted PCA, regression and summary statistics for GeoPandas."""

from .exceptions import (
    ConvergenceWarning,
    GeoweightedWarning,
    MissingDataWarning,
    SparseWindowWarning,
    UnidentifiedWarning,
)
from .version import __version__ as __version__

# Lazy, so that `import geoweighted` and `geoweighted --help` load no numerical library.
lazy from .engine.runtime.dask_backend import on_cluster
lazy from .estimators.gwda import GWDA
lazy from .estimators.gwpca import GWPCA
lazy from .estimators.gwr import GWR
lazy from .estimators.gwsummary import GWSummary
lazy from .estimators.loading import load
lazy from .estimators.lwlr import LWLR
lazy from .estimators.mgwr import MGWR
lazy from .estimators.model_selection.comparison import compare_models
lazy from .estimators.model_selection.forward_selection import TermSelection, select_terms
lazy from .estimators.model_selection.splitter import SpatialKFold
lazy from .inference.stationarity import StationarityTest
lazy from .io import datasets
lazy from .spatial import weights
lazy from .spatial.grid import grid

__all__ = [
    "GWDA",
    "GWPCA",
    "GWR",
    "LWLR",
    "MGWR",
    "ConvergenceWarning",
    "GWSummary",
    "GeoweightedWarning",
    "MissingDataWarning",
    "SparseWindowWarning",
    "SpatialKFold",
    "StationarityTest",
    "TermSelection",
    "UnidentifiedWarning",
    "compare_models",
    "datasets",
    "grid",
    "load",
    "on_cluster",
    "select_terms",
    "weights",
]
