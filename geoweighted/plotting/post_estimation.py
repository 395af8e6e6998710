"""The maps of GWPCA's post-estimation results: intervals, ranks, regions and outliers."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal, Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ..engine import Array
from ..inference.stationarity import StationarityTest
from ..models.pca.composite import declare_composite_fields
from ..models.pca.intervals import declare_interval_fields
from ..models.pca.outliers import detect_outliers
from ..models.pca.region_profiles import RegionProfiles
from ..params.value_types import PROPORTION
from ..results.fields import LocalResults, ResultColumn
from ..results.labels import LabelMapping, Labels
from ..results.post_estimation import PostEstimationResults
from ..results.symbology import CATEGORICAL_PALETTE, DECILE_PALETTE
from ..spatial.validation import align_to_index, read_numeric_columns
from .base import FigureBuilders, find_name_index
from .heatmaps import (
    MAX_HEATMAP_VARIABLES,
    add_heatmap_colorbar,
    draw_heatmap,
    select_largest_indices,
)
from .options import MapOptions, plot_method
from .pca_base import BasePCAPlots
from .style import (
    BLUE,
    FOREGROUND_COLOR,
    MAX_PANELS,
    RED,
    AxesLike,
    AxesOrArray,
    compute_stride,
    create_panels,
)
from .view import LOCAL_SIGNIFICANCE_LEVEL, MapView

_MAX_PLOTTED_RANKS = 2000  # several for each pixel of the chart
_COMPOSITE_COLUMNS = ("composite", "rank", "rank_lo", "rank_hi", "rank_global")
_MAX_PROFILED_COMPONENTS = 3
_MIN_Z_SCORE_LIMIT = 1.0  # keeps negligible differences between regions pale
_INTERVAL_COLOR = "#8fc1dd"
_INLIER_COLOR = "#eeeeee"


class PostEstimationPlots(BasePCAPlots):
    """The part of `PCAPlots` that draws post-estimation results."""

    def _list_post_estimation_figures(self, findings: PostEstimationResults) -> FigureBuilders:
        def select_columns(*names: str) -> pd.DataFrame:
            return pd.concat(map(findings.results.get_column, names), axis=1)

        options = findings.options
        figures: FigureBuilders = {}
        if "intervals" in options:
            caption = (
                f"How sure the first component is: its {options['intervals']['level']:.0%} cone, "
                "and its leading variable."
            )
            figures[caption] = partial(self.intervals, select_columns("pc1_angle", "pc1_lead_prob"))
        if index_options := options.get("composite_index"):
            by = index_options["by"]
            scope = "" if by is None else f", within each value of {by}"
            caption = f"The composite index, and how firm its ranks are{scope}."
            figures[caption] = partial(self.composite_index, select_columns(*_COMPOSITE_COLUMNS))
            caption = f"Deciles of the composite index{scope}."
            figures[caption] = partial(self.deciles, select_columns("rank_decile"))
            if themes := list(index_options["themes"]):
                columns = select_columns(*(f"theme_{theme}" for theme in themes))
                caption = "The themes of the composite index, on one scale. Red raises the index."
                figures[caption] = partial(self.themes, columns, themes)
        if "regions" in options:
            regions = select_columns("region")
            figures["Regions within which the components span alike."] = partial(
                self.regions, regions
            )
            if regions["region"].max() > 1:
                caption = "The means and the typical loadings of each region."
                figures[caption] = partial(self.region_profiles, regions)
        test = findings.test
        if (
            test is not None
            and "covariance" in test.p_values
            and test.local_p_values["covariance"].min() <= LOCAL_SIGNIFICANCE_LEVEL
        ):
            caption = "The places whose covariance stands out from that of the whole layer."
            figures[caption] = partial(self.significance, test)
        if "outliers" in options:
            caption = "Local outliers, by the variable that contributes most."
            figures[caption] = partial(self.outliers, options["outliers"]["alpha"], by="variable")
        return figures

    @plot_method
    def significance(
        self,
        test: StationarityTest,
        result: str = "covariance",
        *,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> AxesOrArray:
        """Map the places whose local p-value is at most 0.05, family-wise over all places.

        Parameters
        ----------
        test : StationarityTest
            The return value of the model's ``stationarity_test``.
        result : str, default "covariance"
            A row of the test, such as ``"pc1 loadings"``.
        $map_options

        Returns
        -------
        $map_axes
        """
        find_name_index(result, list(test.local_p_values), "tested result")
        with self._open_view(ax, options, needs_row_data=True) as view:
            (p_values,) = _read_columns(view, test.local_p_values, result)
            codes = np.where(np.isnan(p_values), -1, p_values <= LOCAL_SIGNIFICANCE_LEVEL)
            names = ["not significant", f"p ≤ {LOCAL_SIGNIFICANCE_LEVEL}"]
            title = f"Local test of the {result}"
            return view.draw_classes(codes, names, title, colors=[_INLIER_COLOR, RED])

    @plot_method
    def intervals(
        self,
        intervals: pd.DataFrame,
        component: str | int = "pc1",
        *,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> Array:
        """Map the bootstrap uncertainty of a component's direction and of its leading variable.

        Parameters
        ----------
        intervals : DataFrame
            The return value of the model's ``intervals``.
        $component
        $map_options

        Returns
        -------
        ndarray of Axes
            The maps of the confidence cone's angle and of the leading variable's support.
        """
        component_index = self._find_component_index(component)
        fields = declare_interval_fields(self._method)
        with self._open_view(ax, options, needs_row_data=True, max_periods=1) as view:
            axes = view.create_axes(2)
            for panel, field_name in zip(axes, ("angle", "lead_prob"), strict=True):
                column = ResultColumn(fields[field_name], (component_index,))
                (values,) = _read_columns(view, intervals, column.name)
                view.draw_column(column, values=values, axes=np.array([panel]))
            return axes

    @plot_method
    def composite_index(
        self, index: pd.DataFrame, *, ax: AxesLike = None, **options: Unpack[MapOptions]
    ) -> Array:
        """Map the composite index, and plot the interval of each rank.

        Parameters
        ----------
        index : DataFrame
            The return value of the model's ``composite_index``.
        $map_options

        Returns
        -------
        ndarray of Axes
            The map and the chart.
        """
        column = ResultColumn(declare_composite_fields(self._fit.sample.names)["composite"])
        with self._open_view(ax, options, needs_row_data=True, max_periods=1) as view:
            composite, *ranks = _read_columns(view, index, *_COMPOSITE_COLUMNS)
            axes = view.create_axes(2)
            view.draw_column(column, values=composite, axes=axes[:1])
            _draw_rank_intervals(axes[1], *np.array(ranks)[:, view.canvases[0].is_visible])
            return axes

    @plot_method
    def deciles(
        self, index: pd.DataFrame, *, ax: AxesLike = None, **options: Unpack[MapOptions]
    ) -> AxesOrArray:
        """Map the deciles of the composite index. Decile 1 holds the highest values.

        Parameters
        ----------
        index : DataFrame
            The return value of the model's ``composite_index``.
        $map_options

        Returns
        -------
        $map_axes
        """
        with self._open_view(ax, options, needs_row_data=True) as view:
            deciles = np.nan_to_num(_read_columns(view, index, "rank_decile")[0]).astype(int)
            names = ["1 (highest)", *range(2, 10), "10 (lowest)"]
            title = "Decile of the composite index"
            return view.draw_classes(deciles - 1, names, title, colors=DECILE_PALETTE)

    @plot_method
    def themes(
        self,
        index: pd.DataFrame,
        themes: Sequence[str] | None = None,
        *,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> Array:
        """Map the themes of the composite index, on one colour scale.

        Parameters
        ----------
        index : DataFrame
            The return value of the model's ``composite_index``, with ``themes``.
        themes : sequence of str, optional
            The themes' names. By default the first 24 in ``index``.
        $map_options

        Returns
        -------
        ndarray of Axes
            A map for each theme.
        """
        if themes is None:
            names = [str(name) for name in index if str(name).startswith("theme_")]
            candidates = [name.removeprefix("theme_") for name in names]
            themes = [theme for theme in candidates if f"rank_{theme}" in index]
        if not (themes := themes[:MAX_PANELS]):
            raise ValueError("index has no themes. Give themes= to the model's composite_index.")
        field = declare_composite_fields(self._fit.sample.names, themes)["theme"]
        with self._open_view(ax, options, needs_row_data=True, max_periods=1) as view:
            values = _read_columns(view, index, *(f"theme_{theme}" for theme in themes))
            field = field.with_values(view.results.places.to_query_order(values))
            columns = [ResultColumn(field, (number,)) for number in range(len(themes))]
            titles = [column.format_title(view.labels) for column in columns]
            return view.draw_small_multiples(columns, titles, "weighted mean of z-scores")

    @plot_method
    def regions(
        self, regions: pd.DataFrame, *, ax: AxesLike = None, **options: Unpack[MapOptions]
    ) -> AxesOrArray:
        """Map the regions within which the retained components span a similar subspace.

        Parameters
        ----------
        regions : DataFrame
            The return value of the model's ``regions``.
        $map_options

        Returns
        -------
        $map_axes
        """
        with self._open_view(ax, options, needs_row_data=True) as view:
            numbers = np.nan_to_num(_read_columns(view, regions, "region")[0]).astype(int)
            names = range(1, numbers.max() + 1)
            return view.draw_classes(numbers - 1, names, "Regions of like components")

    @plot_method
    def region_profiles(
        self, regions: pd.DataFrame, *, ax: AxesLike = None, labels: LabelMapping = None
    ) -> Array:
        """Plot each region's standardised means and typical loadings, for up to 20 variables.

        Parameters
        ----------
        regions : DataFrame
            The return value of the model's ``regions``.
        $chart_options

        Returns
        -------
        ndarray of Axes
            A heatmap of the means, and one for each of the first three components.
        """
        places = self._fit.sample.places
        aligned = align_to_index(regions, places.table.index, "The layer")
        (numbers,) = places.to_query_order(read_numeric_columns(aligned, ["region"]))
        profiles = RegionProfiles.from_regions(self._fit, numbers)
        squares = np.nansum(profiles.loadings**2, axis=(0, 2))
        indices = select_largest_indices(squares, MAX_HEATMAP_VARIABLES)
        names = [Labels.from_mapping(labels)(self._fit.sample.names[index]) for index in indices]
        component_names = self._method.retained_names[:_MAX_PROFILED_COMPONENTS]
        region_names = list(map(str, profiles.numbers))
        panel_size = (1.9 + 0.3 * min(len(region_names), 9), 1.4 + 0.28 * max(len(names), 5))
        axes = create_panels(1 + len(component_names), ax, panel_size, max_columns=4)
        z_scores = profiles.z_scores[indices]
        limit = np.nanmax(np.abs(z_scores), initial=_MIN_Z_SCORE_LIMIT)
        mesh = draw_heatmap(axes[0], z_scores, names, region_names, limit)
        add_heatmap_colorbar(axes[0], mesh, "standard deviations")
        axes[0].set(title="Standardised mean", xlabel="Region")
        for panel, name, loadings in zip(
            axes[1:], component_names, profiles.loadings, strict=False
        ):
            mesh = draw_heatmap(panel, loadings[indices], names, region_names, limit=1)
            panel.set(title=f"Typical loadings on {name}", xlabel="Region")
            panel.tick_params(labelleft=False)
        add_heatmap_colorbar(axes[-1], mesh, "loading")
        return axes

    @plot_method
    def outliers(
        self,
        alpha: Annotated[float, PROPORTION] = 0.01,
        *,
        by: Literal["kind", "variable"] = "kind",
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> AxesOrArray:
        """Map the fitted rows that the model's ``outliers`` flags.

        Parameters
        ----------
        alpha : float, default 0.01
            The significance level of the cut-offs.
        by : {"kind", "variable"}, default "kind"
            Colour by the distance that exceeds its cut-off, or by the variable that contributes
            most.
        $map_options

        Returns
        -------
        $map_axes
        """
        if options.get("at") is not None:
            raise ValueError("outliers maps the fitted rows, so leave out at=.")
        with self._open_view(ax, options, needs_row_data=True) as view:
            outliers = detect_outliers(self._fit, alpha)
            if by == "variable":
                codes, variable_indices = _classify_by_variable(outliers)
                names = [str(self._fit.sample.names[index]) for index in variable_indices]
                colors = [_INLIER_COLOR, *np.resize(CATEGORICAL_PALETTE, len(names))]
            else:
                codes = _classify_by_kind(outliers)
                names = ["extreme score", "off the pattern", "both"]
                colors = [_INLIER_COLOR, BLUE, RED, FOREGROUND_COLOR]
            codes[np.isnan(outliers["orth_dist"])] = -1
            codes = outliers.places.to_table_order(codes)
            title = f"Local outliers ({outliers['outlier'].sum():,})"
            axes = view.draw_classes(codes, ["ordinary", *names], title, colors=colors)
            _mark_outliers(view, np.atleast_1d(axes), codes, colors)
            return axes


def _read_columns(view: MapView, layer: pd.DataFrame, *names: str) -> Array:
    """Return columns of a user's ``layer`` in the view's row order, one in each row."""
    aligned = align_to_index(layer, view.results.places.table.index, "The layer")
    return read_numeric_columns(aligned, names)


def _draw_rank_intervals(
    ax: Axes, ranks: Array, lower: Array, upper: Array, global_ranks: Array
) -> None:
    """Draw each rank's interval, and the rank with global weights, against the rank."""
    stride = compute_stride(len(ranks), _MAX_PLOTTED_RANKS)
    rows = np.argsort(ranks)[: np.isfinite(ranks).sum() : stride]
    x = ranks[rows]
    # Separate lines, not a band, since rows of different groups share a rank.
    width = np.clip(250 / max(len(np.unique(x)), 1), 0.5, 4)
    ax.vlines(x, lower[rows], upper[rows], _INTERVAL_COLOR, lw=width, zorder=1)
    ax.plot(x, global_ranks[rows], ".", color=RED, ms=2, label="with global weights")
    ax.set(xlabel="Rank (1 is the highest)", ylabel="Rank that it could have")
    ax.set(title="How firm the ranks are", box_aspect=1)
    interval_handle = Patch(color=_INTERVAL_COLOR, label="interval")
    ax.legend(handles=[interval_handle, *ax.lines], loc="upper left", markerscale=4)


def _classify_by_kind(outliers: LocalResults) -> Array:
    """Return 1 for a large score distance, 2 for a large orthogonal one, 3 for both, else 0."""
    exceeds_score_cutoff = outliers["score_dist"] > outliers["score_cutoff"]
    exceeds_orthogonal_cutoff = outliers["orth_dist"] > outliers["orth_cutoff"]
    return exceeds_score_cutoff + 2 * exceeds_orthogonal_cutoff


def _classify_by_variable(outliers: LocalResults) -> tuple[Array, Array]:
    """Return class codes, 0 for an inlier, and the variable index of each class from 1 on."""
    is_outlier = outliers["outlier"]
    variable_indices, inverse = np.unique(outliers["outlier_var"][is_outlier], return_inverse=True)
    codes = np.zeros(len(is_outlier), int)
    codes[is_outlier] = 1 + inverse
    return codes, variable_indices


def _mark_outliers(view: MapView, axes: Array, codes: Array, colors: list[str]) -> None:
    """Draw a marker on each outlier, since small shapes are hard to see and thinning drops rows."""
    for canvas, ax in zip(view.canvases, axes, strict=True):
        rows = np.flatnonzero((codes > 0) & canvas.is_visible)
        area = np.clip(2000 / max(len(rows), 1), 3, 14)
        row_colors = np.array(colors)[codes[rows]]
        ax.scatter(*canvas.centers[:, rows], area, row_colors, ec="white", lw=0.4, rasterized=True)
