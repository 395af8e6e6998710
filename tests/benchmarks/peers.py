"""The benchmarks' jobs in other packages. A ``layer`` comes from `tests.support.layers`."""

import time
from typing import NamedTuple

import numpy as np

from ..support.layers import make_variable_names


class MultiscaleResult(NamedTuple):
    """The times of mgwr's MGWR, and its slopes (rows, predictors) in the data's units."""

    search_seconds: float
    total_seconds: float
    slopes: np.ndarray


def extract_arrays(layer, variable_count, response="y"):
    """Return the coordinates, the response as a column, and the variables."""
    points = layer.get_coordinates().to_numpy()
    return (
        points,
        layer[[response]].to_numpy(float),
        layer[make_variable_names(variable_count)].to_numpy(),
    )


def fit_xeofs_gwpca(layer, distance):
    import xarray as xr
    from xeofs.single.gwpca import GWPCA

    points, _, values = extract_arrays(layer, 8)
    data = xr.DataArray(
        values,
        dims=("site", "band"),
        coords={"x": ("site", points[:, 0]), "y": ("site", points[:, 1]), "band": range(8)},
    )
    GWPCA(3, distance, metric="euclidean", standardize=True).fit(
        data.set_index(site=["x", "y"]), "site"
    )


def fit_pygwrx_gwpca(layer):
    from pygwrx import GWPCA

    points, _, values = extract_arrays(layer, 8)
    GWPCA(3).fit(values, points)


def fit_pygwrx_gwr(layer):
    from pygwrx import GWR

    points, y, values = extract_arrays(layer, 4)
    GWR("bisquare", "aicc", "aicc", adaptive=True).fit(values, y.ravel(), points)


def fit_pygwrx_summary(layer):
    from pygwrx import GWSS

    points, _, values = extract_arrays(layer, 8)
    GWSS(adaptive=True).fit(values, points)


def fit_pygwrx_mgwr(layer):
    from pygwrx import MGWR

    points, y, values = extract_arrays(layer, 4)
    MGWR().fit(values, y.ravel(), points)


def _make_bisquare_weight(neighbor_count):
    from pygwmodel import BandwidthWeight

    return BandwidthWeight(neighbor_count, True, BandwidthWeight.Kernel.Bisquare)


def fit_pygwmodel_summary(layer):
    from pygwmodel import GWAverage, ParallelType

    # This omits correlations, which are a much slower step in pygwmodel. GWSummary includes them.
    GWAverage(layer, make_variable_names(8), _make_bisquare_weight(200)).enable_parallel(
        ParallelType.OpenMP, threads=2
    ).run()


def fit_pygwmodel_gwr(layer):
    from pygwmodel import CRSDistance, GWRBasic, ParallelType

    model = GWRBasic(layer, "y", make_variable_names(4), _make_bisquare_weight(50), CRSDistance())
    model.enable_parallel(ParallelType.OpenMP, threads=2).fit(
        GWRBasic.BandwidthSelectionCriterionType.AIC
    )


def fit_mgwr_gwr(layer, response="y", **options):
    from mgwr.gwr import GWR
    from mgwr.sel_bw import Sel_BW
    from spglm import family

    data = extract_arrays(layer, 4, response)
    families = {"y": family.Gaussian, "count": family.Poisson, "yes": family.Binomial}
    options["family"] = families[response]()
    return GWR(*data, Sel_BW(*data, **options).search(), **options).fit().aicc


def fit_mgwr_multiscale(layer, **options):
    """Search and fit MGWR on standardised variables, and return a `MultiscaleResult`."""
    from mgwr.gwr import MGWR
    from mgwr.sel_bw import Sel_BW

    points, y, x = extract_arrays(layer, 4)
    data = (points, (y - y.mean()) / y.std(), (x - x.mean(0)) / x.std(0))
    start = time.perf_counter()
    selector = Sel_BW(*data, multi=True, **options)
    selector.search()
    search_seconds = time.perf_counter() - start
    slopes = MGWR(*data, selector, **options).fit().params[:, 1:] * y.std() / x.std(0)
    return MultiscaleResult(search_seconds, time.perf_counter() - start, slopes)


def fit_fastlowess(x, y, fraction, **options):
    from fastlowess import Lowess

    Lowess(fraction, delta=0.0, boundary_policy="noboundary", **options).fit(x, y)


def fit_statsmodels_kernel_regression(x, y):
    from statsmodels.nonparametric.kernel_regression import KernelReg

    KernelReg(y, x, "c", "ll", "cv_ls").fit()


def fit_mincovdet(layer, variable_count, neighbor_count):
    """Decompose scikit-learn's unweighted MCD covariance of each point's nearest neighbours."""
    from scipy.spatial import cKDTree
    from sklearn.covariance import MinCovDet

    points, _, values = extract_arrays(layer, variable_count)
    for rows in cKDTree(points).query(points, neighbor_count)[1]:
        np.linalg.eigh(
            MinCovDet(support_fraction=0.75, random_state=0).fit(values[rows]).covariance_
        )


def fit_mgtwr_gtwr(layer):
    """Search and fit GTWR, and return its bandwidth and time scale as options of `gw.GWR`."""
    from mgtwr.model import GTWR
    from mgtwr.sel import SearchGTWRParameter

    points, y, x = extract_arrays(layer, 4)
    data = (points / 1e4, layer[["t"]].to_numpy(), x, y)
    options = {"kernel": "bisquare", "fixed": False}
    bandwidth, tau = SearchGTWRParameter(*data, **options).search(tau_max=20)
    GTWR(*data, bandwidth, tau, **options).fit()
    return {"bandwidth": int(bandwidth), "time_scale": 1e4 * np.sqrt(tau)}


def fit_pygwrx_ridge(layer):
    from pygwrx import LCRGWR

    points, y, values = extract_arrays(layer, 4)
    LCRGWR(adaptive=True).fit(values, y.ravel(), points)


def fit_pygwrx_gwda(layer):
    from pygwrx import GWDA

    points, _, values = extract_arrays(layer, 4)
    GWDA().fit(values, layer.yes.to_numpy(), points)


def fit_xeofs_raster(bands, distance):
    import xarray as xr
    from xeofs.single.gwpca import GWPCA

    axes = {
        name: np.arange(size, dtype=float)
        for name, size in zip(("band", "y", "x"), bands.shape, strict=True)
    }
    GWPCA(2, distance, metric="euclidean", standardize=True).fit(
        xr.DataArray(bands, axes), ("x", "y")
    )
