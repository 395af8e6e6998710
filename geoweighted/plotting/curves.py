"""The charts of an LWLR."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..bandwidth.selection import ALL_TERMS, BandwidthSelection
from ..engine import Array
from ..engine.index.spatial_index import build_query_points
from ..exceptions import SparseWindowWarning, ignore_warning
from ..models.fitted_model import FittedModel
from ..models.regression.data import OutputLevel
from ..models.regression.loess import LocalPolynomialRegression
from ..results.labels import LabelMapping, Labels
from ..results.symbology import CATEGORICAL_PALETTE, MISSING_COLOR
from ..spatial.weighting import KernelWeighting
from .base import FigureBuilders, Plots, find_name_index
from .options import plot_method
from .style import (
    BLUE,
    RED,
    AxesLike,
    compute_marker_area,
    compute_stride,
    create_chart_axes,
    create_panels,
    escape_text,
)

_MAX_SCATTER_POINTS = 20_000  # more add drawing time and no visible detail
_CURVE_POINT_COUNT = 400  # about one for each pixel of a panel
_CONFIDENCE_LEVEL = 0.95


class CurvePlots(Plots[LocalPolynomialRegression]):
    """The plots of `geoweighted.LWLR`."""

    def _get_figure_builders(self) -> FigureBuilders:
        return {"The local fit, with its 95% confidence band.": self.fit}

    def _find_predictor_index(self, predictor: str | None) -> int:
        """Return the index of a predictor, by default of the first."""
        if predictor is None:
            return 0
        return find_name_index(predictor, self._method.predictor_names, "predictor")

    def _convert_to_data_units(self) -> tuple[LocalPolynomialRegression, KernelWeighting]:
        """Return the method and weighting for a user's distances, which are in the data's units."""
        weighting = self._fit.kernel_weighting
        if not weighting.fixed or (self._method.predictor_scales == 1).all():
            return self._method, weighting
        method = self._method.with_data_units()
        sample = method.sample
        return method, replace(
            weighting, spatial_index=sample.spatial_index, unit=sample.metric.unit
        )

    @plot_method
    def fit(
        self,
        predictor: str | None = None,
        *,
        band: bool = True,
        ax: AxesLike = None,
        labels: LabelMapping = None,
    ) -> Axes:
        """Plot the fitted curve over the data.

        Parameters
        ----------
        $predictor
        band : bool, default True
            Draw the 95% confidence band.
        $chart_options

        Returns
        -------
        $chart_axes
        """
        predictor_index = self._find_predictor_index(predictor)
        ax = create_chart_axes(ax)
        _draw_fit(ax, self._fit, predictor_index, Labels.from_mapping(labels), BLUE, band)
        return ax

    @plot_method
    def bandwidths(
        self,
        bandwidths: Sequence[float],
        predictor: str | None = None,
        *,
        ax: AxesLike = None,
        labels: LabelMapping = None,
    ) -> Array:
        """Plot the fit at other bandwidths, beside the model's own.

        Parameters
        ----------
        bandwidths : sequence of float
            Distances in the predictors' units, or neighbour counts for an adaptive kernel.
        $predictor
        $chart_options

        Returns
        -------
        ndarray of Axes
            A panel for each of ``bandwidths``, and then one for the fitted bandwidth.
        """
        predictor_index = self._find_predictor_index(predictor)
        display_labels = Labels.from_mapping(labels)
        axes = create_panels(len(bandwidths) + 1, ax, (4.2, 3.2))
        method, weighting = self._convert_to_data_units()
        for panel, bandwidth in zip(axes[:-1], bandwidths, strict=True):
            selection = BandwidthSelection({ALL_TERMS: weighting.validate_bandwidth(bandwidth)})
            refit = FittedModel[LocalPolynomialRegression].fit_method(
                self._fit.params, method, weighting, selection
            )
            _draw_fit(panel, refit, predictor_index, display_labels, BLUE, band=False)
        _draw_fit(axes[-1], self._fit, predictor_index, display_labels, RED, band=False)
        origin = "cross-validated" if self._fit.selection.search else "fitted"
        axes[-1].set_title(f"{axes[-1].get_title()}, {origin}")
        return axes

    @plot_method
    def weights(
        self,
        at: float | Sequence[float],
        bandwidths: Sequence[float] = (),
        *,
        ax: AxesLike = None,
        labels: LabelMapping = None,
    ) -> Axes:
        """Plot each row's kernel weight for one query point.

        Parameters
        ----------
        at : float or sequence of float
            The query point, with one value for each predictor.
        bandwidths : sequence of float, optional
            Draw a curve for each of these. By default for the fitted bandwidth.
        $chart_options

        Returns
        -------
        $chart_axes
        """
        if len(bandwidths):
            method, weighting = self._convert_to_data_units()
        else:
            method = self._method
            weighting = self._fit.kernel_weighting
            bandwidths = list(self._fit.selection.bandwidths.values())
        names = method.predictor_names
        point = np.asarray(at, float).reshape(-1, 1)
        if len(point) != len(names) or not np.isfinite(point).all():
            raise ValueError(f"at={at!r} must have one number for each of {names}.")
        query_points, _ = build_query_points(point / method.predictor_scales)
        if len(names) == 1:
            x = method.sample.values[0]
            x_label = escape_text(Labels.from_mapping(labels)(names[0]))
        else:
            x = np.linalg.norm(weighting.spatial_index.tree.points - query_points.points, axis=0)
            x_label = "Distance from the query point"
        order = np.argsort(x)[:: compute_stride(len(x), _MAX_SCATTER_POINTS)]
        ax = create_chart_axes(ax)
        for index, bandwidth in enumerate(bandwidths):
            windows = weighting.build_windows(weighting.validate_bandwidth(bandwidth), query_points)
            weights = windows.compute_dense_weights(0)
            color = CATEGORICAL_PALETTE[index % len(CATEGORICAL_PALETTE)]
            label = f"h = {weighting.format_bandwidth(bandwidth)}"
            ax.plot(x[order], weights[order], ".-", ms=3, lw=0.8, color=color, label=label)
        coordinates = ", ".join(f"{value:g}" for value in point[:, 0])
        ax.set(xlabel=x_label, ylabel="Weight", title=f"Weights around {coordinates}")
        ax.legend()
        return ax


def _evaluate_curve(
    fit: FittedModel[LocalPolynomialRegression], predictors: Array, predictor_index: int
) -> tuple[Array, Array]:
    """Evaluate a fit along one predictor, with the others at their medians.

    Returns the predictor's values, and the estimate and its lower and upper confidence bounds in
    an array of shape (3, point_count). Those are NaN where a window is too sparse.
    """
    observed = predictors[predictor_index]
    x = np.linspace(observed.min(), observed.max(), _CURVE_POINT_COUNT)
    points = np.tile(np.median(predictors, axis=1), (len(x), 1))
    points[:, predictor_index] = x
    places = fit.method.locate_query_points(pd.DataFrame(points))
    with ignore_warning(category=SparseWindowWarning):
        results = fit.evaluate_at(places, output_level=OutputLevel.VARIANCES)
    interval = fit.method.compute_interval(fit.results, results, _CONFIDENCE_LEVEL, "confidence")
    return x, results.places.to_table_order(interval)


def _draw_fit(
    ax: Axes,
    fit: FittedModel[LocalPolynomialRegression],
    predictor_index: int,
    labels: Labels,
    color: str,
    band: bool,
) -> None:
    """Draw the data and the fitted curve against one predictor."""
    predictors = fit.sample.values[:-1]
    response = fit.sample.values[-1]
    stride = compute_stride(len(response), _MAX_SCATTER_POINTS)
    ax.scatter(
        predictors[predictor_index, ::stride],
        response[::stride],
        compute_marker_area(len(response[::stride])),
        MISSING_COLOR,
        alpha=0.6,
        linewidths=0,
        rasterized=True,
    )
    ax.set_ylim(ax.get_ylim())  # an unstable curve must not compress the data's range
    x, (estimate, lower, upper) = _evaluate_curve(fit, predictors, predictor_index)
    ax.plot(x, estimate, color=color)
    if band:
        ax.fill_between(x, lower, upper, color=color, alpha=0.2, linewidth=0)
    x_label = escape_text(labels(fit.method.predictor_names[predictor_index]))
    ax.set(
        xlabel=f"{x_label} (others at their medians)" if len(predictors) > 1 else x_label,
        ylabel=escape_text(labels(fit.method.response_name)),
        title=f"h = {fit.kernel_weighting.format_bandwidth(fit.selection.bandwidths[ALL_TERMS])}",
    )
