"""The plots that all models have, and the list of a report's figures."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..engine import Array
from ..inference.stationarity import NULL_DESCRIPTIONS, StationarityTest
from ..models.fitted_model import FittedModel
from ..models.method import Method
from ..results.labels import LabelMapping, Labels
from ..results.post_estimation import PostEstimationResults
from .options import plot_method
from .search import draw_score_curve, draw_time_scale_curve, format_bandwidth_axis
from .style import (
    CHART_SIZE,
    EDGE_COLOR,
    MAX_PANELS,
    RED,
    AxesLike,
    AxesOrArray,
    create_chart_axes,
    create_panels,
    escape_text,
)

# Plot methods by caption. Each takes ``ax`` and ``labels``.
type FigureBuilders = dict[str, Callable[..., object]]


class Plots[MethodType: Method]:
    """The ``plot`` attribute of a fitted model.

    Every plot takes ``ax`` and ``labels``, and returns its Axes, or an array of them if it has
    several panels.
    """

    def __init__(self, fit: FittedModel[MethodType]) -> None:
        self._fit = fit
        self._method = fit.method

    @plot_method
    def __call__(
        self, *, ax: AxesLike = None, labels: LabelMapping = None, **options: Any
    ) -> AxesOrArray:
        """Draw the model's main figure.

        Parameters
        ----------
        $chart_options
        **options
            Passed to the method that draws the figure, such as ``cmap`` for a map.

        Returns
        -------
        Axes or ndarray of Axes
            The panel or panels.
        """
        draw_main_figure = next(iter(self._get_figure_builders().values()))
        return draw_main_figure(ax=ax, labels=labels, **options)

    def _get_figure_builders(self) -> FigureBuilders:
        """Return the report's figures of the fit itself, the main one first."""
        raise NotImplementedError

    def _list_post_estimation_figures(self, findings: PostEstimationResults) -> FigureBuilders:
        """Return the report's figures of post-estimation results, other than the test's."""
        return {}

    def _list_figures(self, findings: PostEstimationResults) -> FigureBuilders:
        """Return all figures of the report: of the fit, of ``findings``, and of the searches."""
        figures = self._get_figure_builders() | self._list_post_estimation_figures(findings)
        if findings.test is not None:
            caption = "The variation over space, against that of layers in which nothing varies."
            figures[caption] = partial(self.stationarity, findings.test)
        if self._fit.selection.searches:
            caption = "The bandwidth search. Lower is better; a flat curve means a loose choice."
            figures[caption] = self.search
        if self._fit.selection.time_scale_trials:
            caption = "The search of the time scale, each with its best bandwidth."
            figures[caption] = self.time_search
        return figures

    @plot_method
    def time_search(self, *, ax: AxesLike = None, labels: LabelMapping = None) -> Axes:
        """Plot the criterion against the time scale. The dotted line is the score without time.

        Parameters
        ----------
        $chart_options

        Returns
        -------
        $chart_axes
        """
        weighting = self._fit.kernel_weighting
        if not (self._fit.selection.time_scale_trials and weighting.time_axis):
            raise ValueError(
                "There was no search of a time scale: the model has no time, or was given its "
                "time_scale."
            )
        ax = create_chart_axes(ax)
        draw_time_scale_curve(ax, self._fit.selection, weighting, weighting.time_axis.unit)
        return ax

    @plot_method
    def search(self, *, ax: AxesLike = None, labels: LabelMapping = None) -> AxesOrArray:
        """Plot the criterion against the bandwidth.

        Parameters
        ----------
        $chart_options

        Returns
        -------
        Axes or ndarray of Axes
            For MGWR, a panel for each term, with the other terms held fixed.
        """
        selection = self._fit.selection
        if not selection.searches:
            raise ValueError("There was no search: the model was given its bandwidth or a graph.")
        weighting = self._fit.kernel_weighting
        is_by_term = selection.search is None
        axes = create_panels(len(selection.searches), ax, (3.9, 2.9) if is_by_term else CHART_SIZE)
        for panel, (term, search) in zip(axes, selection.searches.items(), strict=True):
            bandwidth = selection.bandwidths[term]
            # A term's score is of its partial residual, so only its differences have a meaning.
            draw_score_curve(panel, search, bandwidth, is_relative=is_by_term)
            name = Labels.from_mapping(labels)(term) if is_by_term else "Chosen"
            panel.set_title(escape_text(f"{name}: {weighting.format_bandwidth(bandwidth)}"))
            format_bandwidth_axis(panel, weighting)
        return axes if is_by_term else axes[0]

    @plot_method
    def stationarity(
        self, test: StationarityTest, *, ax: AxesLike = None, labels: LabelMapping = None
    ) -> Array:
        """Plot each observed test statistic against its null distribution.

        Parameters
        ----------
        test : StationarityTest
            The return value of ``stationarity_test``.
        $chart_options

        Returns
        -------
        ndarray of Axes
            A histogram for each of the first 24 tested results.
        """
        names = test.observed.index[:MAX_PANELS]
        axes = create_panels(len(names), ax, (3.4, 2.8))
        for panel, name in zip(axes, names, strict=True):
            panel.hist(test.simulated[name].dropna(), bins=15, color=EDGE_COLOR, ec="white")
            panel.axvline(test.observed[name], color=RED)
            p_value = test.p_values[name]
            verdict = "no p-value" if np.isnan(p_value) else f"p = {p_value:.3g}"
            label = Labels.from_mapping(labels).format_column(name)
            panel.set(
                title=escape_text(f"{label}: {verdict}"), xlabel="Test statistic (red: observed)"
            )
            panel.locator_params(nbins=5)
            panel.locator_params("y", integer=True)
        axes[0].set_ylabel(NULL_DESCRIPTIONS[test.null].capitalize())
        return axes


def list_report_figures(
    plots: Plots[Any], findings: PostEstimationResults, labels: LabelMapping = None
) -> FigureBuilders:
    """Return the functions that draw a report's figures with ``labels``, by caption."""
    figures = plots._list_figures(findings)  # noqa: SLF001
    return {caption: partial(draw, labels=labels) for caption, draw in figures.items()}


def find_name_index(name: Hashable, names: Sequence[Hashable], noun: str) -> int:
    """Return the index of ``name``, or raise ValueError with the valid ``names``."""
    if name not in names:
        raise ValueError(f"There is no {noun} {name!r}. There are {', '.join(map(repr, names))}.")
    return names.index(name)
