"""One window of a GWPCA: its weights on the map, and its PCA beside the global one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_rgba
from matplotlib.ticker import MaxNLocator

from ..engine import Array
from ..engine.neighborhoods.jobs import Results
from ..engine.summation.moments import Moments
from ..models.fitted_model import FittedModel
from ..models.pca.decomposition import SQUARED_ROUNDING_TOLERANCE, compute_variance_fractions
from ..models.pca.local_pca import LocalPCA
from .canvas import MapCanvas
from .heatmaps import MAX_HEATMAP_VARIABLES, add_heatmap_colorbar, draw_heatmap
from .style import BLUE, EDGE_COLOR, RED

_MAX_LOADING_COLUMNS = 9  # the most that a heatmap annotates
_MIN_FRAMED_WEIGHT = 0.01  # of the largest; excludes the tails of a Gaussian kernel from the frame
_ZERO_WEIGHT_COLOR = "#eeeeee"


class PCASnapshot(NamedTuple):
    """The PCA of one window, or of the whole layer.

    Attributes
    ----------
    correlations : array (variables, variables)
        NaN for a variable without variance.
    percent : array (variables,)
        The percent of variance of every component.
    loadings : array (components, variables)
    """

    correlations: Array
    percent: Array
    loadings: Array


def compute_local_snapshot(fit: FittedModel[LocalPCA], query_index: int) -> PCASnapshot:
    """Return the PCA at ``query_index``. Its correlations are robust if the fit is."""
    windows = fit.windows.with_query_points(
        fit.windows.query_points.select(np.array([query_index]))
    )
    covariance = fit.method.local_covariance.solve_windows(windows, _get_covariance)["covariance"]
    return PCASnapshot(
        _convert_to_correlations(covariance[..., 0]),
        100 * compute_variance_fractions(fit.results["eigenvalues"][:, query_index]),
        fit.results["load"][..., query_index],
    )


def compute_global_snapshot(pca: LocalPCA) -> PCASnapshot:
    """Return the PCA of the whole layer."""
    covariance = pca.global_eigenvectors.T * pca.global_eigenvalues @ pca.global_eigenvectors
    percent = 100 * compute_variance_fractions(pca.global_eigenvalues)
    return PCASnapshot(_convert_to_correlations(covariance), percent, pca.global_loadings)


def _get_covariance(moments: Moments) -> Results:
    return {"covariance": moments.covariance}


def _convert_to_correlations(covariance: Array) -> Array:
    variances = covariance.diagonal()
    stds = np.sqrt(np.where(variances > SQUARED_ROUNDING_TOLERANCE, variances, np.nan))
    return covariance / np.outer(stds, stds)


def draw_window_map(
    ax: Axes, canvas: MapCanvas, fit: FittedModel[LocalPCA], query_index: int
) -> None:
    """Map each site's total weight in the window, sample weights included, and mark its centre."""
    sample = fit.sample
    row_weights = fit.windows.compute_dense_weights(query_index) * sample.case_weights
    _, site_ids = sample.spatial_index.sites
    site_weights = np.bincount(site_ids, row_weights)
    weights = sample.places.to_table_order(site_weights[site_ids] / site_weights.max())
    focal_row = sample.places.rows[query_index]
    canvas.zoom_to_rows(np.append(np.flatnonzero(weights >= _MIN_FRAMED_WEIGHT), focal_row))
    # The lightest blues are left out, since they resemble the colour of zero weight.
    colormap = ListedColormap(colormaps["Blues"](np.linspace(0.2, 1, 256)))
    mappable = ScalarMappable(Normalize(0, 1), colormap)
    colors = np.tile(np.array(to_rgba(_ZERO_WEIGHT_COLOR), np.float32), (len(weights), 1))
    colors[weights > 0] = mappable.to_rgba(weights[weights > 0])
    canvas.draw_layer(ax, colors)
    x, y = canvas.centers[:, focal_row]
    ax.scatter(x, y, 110, RED, marker="*", ec="white", lw=0.6, zorder=4)
    label = "relative weight" if sample.source.time_axis is None else "relative weight, all dates"
    add_heatmap_colorbar(ax, mappable, label)


def draw_scree_comparison(ax: Axes, local: PCASnapshot, global_pca: PCASnapshot) -> None:
    """Draw both percents of variance against the component number, and the retained count."""
    numbers = np.arange(1, min(len(local.percent), MAX_HEATMAP_VARIABLES) + 1)
    ax.plot(numbers, local.percent[: len(numbers)], "o-", color=BLUE, ms=4, label="local")
    ax.plot(numbers, global_pca.percent[: len(numbers)], "s--", color=RED, ms=4, label="global")
    if len(local.loadings) < len(numbers):
        ax.axvline(len(local.loadings) + 0.5, color=EDGE_COLOR, ls=":", label="end of retained")
    ax.set(title="Scree", xlabel="Component", ylabel="Percent of variance", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()


def draw_matrix_comparison(
    axes: Array,
    local: PCASnapshot,
    global_pca: PCASnapshot,
    indices: list[int],
    names: Sequence[str],
) -> None:
    """Draw correlations on the first row of ``axes`` (2, 2), and loadings on the second.

    The columns are local and global. Only the variables at ``indices`` of ``names`` are drawn.
    """
    labels = [names[index] for index in indices]
    suffix = f" ({len(indices)} of {len(names)} variables)" if len(indices) < len(names) else ""
    for (top, bottom), snapshot, scope in zip(
        axes.T, (local, global_pca), ("Local", "Global"), strict=True
    ):
        correlations = snapshot.correlations[np.ix_(indices, indices)]
        correlation_mesh = draw_heatmap(top, correlations, labels, labels, limit=1)
        top.set_title(f"{scope} correlations{suffix}")
        loadings = snapshot.loadings[:_MAX_LOADING_COLUMNS, indices].T
        component_names = [f"pc{index + 1}" for index in range(loadings.shape[1])]
        loading_mesh = draw_heatmap(bottom, loadings, labels, component_names, limit=1)
        bottom.set_title(f"{scope} loadings")
    for ax in axes[:, 1]:
        ax.tick_params(labelleft=False)
    add_heatmap_colorbar(axes[0, 1], correlation_mesh, "correlation")
    add_heatmap_colorbar(axes[1, 1], loading_mesh, "loading")
