"""The maps and charts of GWR and MGWR."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from scipy.special import ndtri

from ..engine import Array
from ..models.regression.base import SpatialRegression
from ..models.regression.multiscale_search import tabulate_bandwidth_intervals
from ..results.labels import LabelMapping, Labels
from ..results.summary import format_value
from .base import FigureBuilders, find_name_index
from .mapping import MapPlots
from .options import MapOptions, plot_method
from .search import format_bandwidth_axis
from .style import (
    BACKGROUND_COLOR,
    BLUE,
    FOREGROUND_COLOR,
    MAX_PANELS,
    AxesLike,
    AxesOrArray,
    compute_marker_area,
    compute_stride,
    create_chart_axes,
    escape_text,
)
from .view import MapView

_MAX_SCATTER_POINTS = 50_000  # more add drawing time and no visible detail
# A global term whose relative spread is larger varies over time, and is drawn as a map.
_CONSTANT_TOLERANCE = 1e-9


class RegressionPlots(MapPlots[SpatialRegression]):
    """The plots of `geoweighted.GWR`.

    With ``mute``, places where a coefficient is not significant are hatched or hollow.
    """

    def _get_figure_builders(self) -> FigureBuilders:
        return {
            "Local coefficients, in the data's units.": self.coefficients,
            "Residuals. Patches of one colour point to a missing predictor.": self.residuals,
            "How well the model fits around each place.": self.local_r2,
        }

    @plot_method
    def coefficient(
        self, term: str, *, mute: bool = True, ax: AxesLike = None, **options: Unpack[MapOptions]
    ) -> AxesOrArray:
        """Map one term's coefficient. A global term shows its value, standard error and p-value.

        Parameters
        ----------
        term : str
            A column of ``coef_``.
        $mute
        $map_options

        Returns
        -------
        $map_axes
        """
        with self._open_view(ax, options) as view:
            return self._draw_coefficient(view, term, mute)

    def _draw_coefficient(
        self, view: MapView, term: str, mute: bool, axes: Array | None = None
    ) -> AxesOrArray:
        """Draw a term on ``axes``, or on new panels: as a map, or as text if it is constant."""
        term_index = find_name_index(term, self._method.terms.names, "term")
        column = view.results.select_column("coef", term_index)
        if self._method.is_global_term(term, self._fit.selection) and _is_nearly_constant(
            column.values
        ):
            ax = (view.create_axes(1) if axes is None else axes)[0]
            _draw_global_estimate(view, ax, self._method.build_average_effects().loc[term])
            ax.set_title(escape_text(f"{view.labels(term)} (global)"))
            return ax
        muted = view.find_muted_rows(column) if mute else None
        return view.draw_column(column, title=view.labels(term), muted=muted, axes=axes)

    @plot_method
    def coefficients(
        self,
        terms: Sequence[str] | None = None,
        *,
        mute: bool = True,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> Array:
        """Map the coefficients of several terms, each on its own colour scale.

        Parameters
        ----------
        terms : sequence of str, optional
            Columns of ``coef_``, by default the first 24.
        $mute
        $map_options

        Returns
        -------
        ndarray of Axes
            A map for each term.
        """
        terms = self._method.terms.names[:MAX_PANELS] if terms is None else terms
        if isinstance(terms, str):
            terms = [terms]
        with self._open_view(ax, options, max_periods=1) as view:
            axes = view.create_axes(len(terms))
            for panel, term in zip(axes, terms, strict=True):
                self._draw_coefficient(view, term, mute, np.array([panel]))
            return axes

    @plot_method
    def residuals(self, *, ax: AxesLike = None, **options: Unpack[MapOptions]) -> AxesOrArray:
        """Map the standardised residuals, on a scale from -3 to 3.

        Parameters
        ----------
        $map_options

        Returns
        -------
        $map_axes
        """
        with self._open_view(ax, options, needs_row_data=True) as view:
            return view.draw_column(view.results.select_column("std_resid"))

    @plot_method
    def residuals_by_fitted(self, *, ax: AxesLike = None, labels: LabelMapping = None) -> Axes:
        """Plot the standardised residuals against the fitted values.

        A funnel shape indicates heteroscedasticity.

        Parameters
        ----------
        $chart_options

        Returns
        -------
        $chart_axes
        """
        results = self._fit.results
        stride = compute_stride(len(results["fitted"]), _MAX_SCATTER_POINTS)
        fitted = results["fitted"][::stride]
        residuals = results["std_resid"][::stride]
        ax = create_chart_axes(ax)
        area = compute_marker_area(len(fitted))
        ax.scatter(fitted, residuals, area, BLUE, alpha=0.6, lw=0, rasterized=True)
        ax.axhline(0, color=FOREGROUND_COLOR, linewidth=0.8)
        ax.set(xlabel=results.fields["fitted"].title, ylabel=results.fields["std_resid"].title)
        return ax

    @plot_method
    def qq(self, *, ax: AxesLike = None, labels: LabelMapping = None) -> Axes:
        """Plot the sorted standardised residuals against the quantiles of a normal distribution.

        Parameters
        ----------
        $chart_options

        Returns
        -------
        $chart_axes
        """
        field = self._fit.results.fields["std_resid"]
        residuals = np.sort(field.values[~np.isnan(field.values)])
        normal_quantiles = ndtri((np.arange(len(residuals)) + 0.5) / len(residuals))
        ax = create_chart_axes(ax)
        ax.axline((0, 0), slope=1, color=FOREGROUND_COLOR, linewidth=0.8)
        ax.plot(normal_quantiles, residuals, ".", color=BLUE, markersize=4, rasterized=True)
        ax.set(xlabel="Normal quantile", ylabel=field.title)
        return ax

    @plot_method
    def local_r2(self, *, ax: AxesLike = None, **options: Unpack[MapOptions]) -> AxesOrArray:
        """Map the fraction of each window's variance, or deviance, that the model explains.

        Parameters
        ----------
        $map_options

        Returns
        -------
        $map_axes
        """
        title = None if self._method.family.is_linear else "Local share of deviance explained"
        with self._open_view(ax, options) as view:
            return view.draw_column(view.results.select_column("local_r2"), title=title)


def _is_nearly_constant(values: Array) -> bool:
    """Return whether the standard deviation is negligible beside the largest magnitude."""
    return bool(np.nanstd(values) <= _CONSTANT_TOLERANCE * np.nanmax(np.abs(values)))


def _draw_global_estimate(view: MapView, ax: Axes, average_effect: pd.Series) -> None:
    """Write a term's coefficient, standard error and p-value over the layer's outline."""
    coefficient, standard_error, p_value = average_effect
    canvas = view.canvases[-1]
    canvas.draw_layer(ax, np.tile(to_rgba("#f0f0f0"), (len(canvas.is_visible), 1)), scale_bar=False)
    p_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    text = (
        f"{format_value(coefficient)} everywhere\n"
        f"standard error {format_value(standard_error)}, {p_text}"
    )
    box = {"fc": "white", "ec": BACKGROUND_COLOR, "boxstyle": "round,pad=0.5"}
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", bbox=box)


class MultiscalePlots(RegressionPlots):
    """The plots of `geoweighted.MGWR`."""

    def _get_figure_builders(self) -> FigureBuilders:
        caption = "The scale of each term. A small bandwidth means a very local relationship."
        return {**super()._get_figure_builders(), caption: self.bandwidths}

    @plot_method
    def bandwidths(self, *, ax: AxesLike = None, labels: LabelMapping = None) -> Axes:
        """Plot each term's bandwidth, with its interval.

        Parameters
        ----------
        $chart_options

        Returns
        -------
        $chart_axes
        """
        weighting = self._fit.kernel_weighting
        bandwidths = pd.Series(self._fit.selection.bandwidths, dtype=float)
        max_bandwidth = weighting.max_bandwidth
        # An infinite bandwidth is drawn in a shaded band beyond the largest finite one.
        global_x = 1.5 * max([max_bandwidth, *bandwidths[np.isfinite(bandwidths)]])
        intervals = tabulate_bandwidth_intervals(self._fit.selection, len(self._fit.sample)).clip(
            upper=global_x
        )
        min_x = min(intervals["lower"].fillna(global_x).min(), bandwidths.min(), max_bandwidth / 5)
        left = min_x / 1.6
        right = 1.4 * global_x
        rows = np.arange(len(bandwidths))
        ax = create_chart_axes(ax)
        ax.hlines(rows, intervals["lower"], intervals["upper"], color=BLUE, alpha=0.3, linewidth=7)
        ax.plot(bandwidths.clip(upper=global_x), rows, "o", color=BLUE)
        ax.axvspan(0.8 * global_x, right, color=BACKGROUND_COLOR, alpha=0.4, lw=0, zorder=0)
        for row, bandwidth in enumerate(bandwidths):
            label = weighting.format_bandwidth(bandwidth) if np.isfinite(bandwidth) else "global"
            ax.text(min(bandwidth, global_x), row - 0.15, label, ha="center", size=9)
        display_labels = Labels.from_mapping(labels)
        ax.set_yticks(rows, [escape_text(display_labels(term)) for term in bandwidths.index])
        ax.set(xscale="log", ylim=(len(rows) - 0.5, -0.6), title="Bandwidth of each term")
        ax.set_xlim(left, right)
        format_bandwidth_axis(ax, weighting)
        ticks = [tick for tick in ax.get_xticks() if left <= tick <= max_bandwidth]
        ax.set_xticks([*ticks, global_x], [*(f"{tick:,.10g}" for tick in ticks), "global"])
        return ax
