"""The maps and charts of a GWPCA."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Unpack

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from ..engine import Array
from ..inference.stationarity import StationarityTest
from ..models.pca.decomposition import compute_communalities, compute_variance_fractions
from ..models.pca.retention import count_components_needed
from ..params.validation import check_choice
from ..results.labels import LabelMapping, Labels
from ..results.symbology import CATEGORICAL_PALETTE, ColorScale
from ..spatial.metric import compute_centroids
from .base import FigureBuilders
from .heatmaps import MAX_HEATMAP_VARIABLES, select_largest_indices
from .maps import ColorOptions
from .neighborhood import (
    compute_global_snapshot,
    compute_local_snapshot,
    draw_matrix_comparison,
    draw_scree_comparison,
    draw_window_map,
)
from .options import MapOptions, plot_method
from .pca_charts import BiplotData, draw_biplot, draw_glyphs, draw_spectrum
from .periods import build_site_period
from .post_estimation import PostEstimationPlots
from .rotation import RotationPlots
from .style import AxesLike, AxesOrArray, create_chart_axes, create_panels, escape_text
from .view import MapView, find_insignificant_rows

_MAX_REPORTED_COMPONENTS = 3  # each has a figure of up to 24 maps
_ZERO_COUNT_COLOR = "#eeeeee"
_NEIGHBORHOOD_PANEL_SIZE = (4.4, 4.2)  # inches


class PCAPlots(RotationPlots, PostEstimationPlots):
    """The plots of `geoweighted.GWPCA`.

    With ``mute``, a place is hatched or hollow where its component's eigenvalue lies within one
    sampling error of the next or the one before, so that the two directions could be swapped.
    The leading variable is marked where its ``lead_z`` is below 1.645.
    """

    def _get_figure_builders(self) -> FigureBuilders:
        figures: FigureBuilders = {
            "The variance that the components hold, and what dominates the first.": self.overview
        }
        for name in self._method.retained_names[:_MAX_REPORTED_COMPONENTS]:
            caption = f"Loadings on {name}. Variables of like colour rise together in that place."
            figures[caption] = partial(self.loadings, name)
        figures |= self._list_rotation_figures()
        if self._method.component_count < len(self._method.component_names):
            caption = (
                "Communalities: the share of each variable's variance that the components hold."
            )
            figures[caption] = self.communalities
        caption = "How far each place lies from its neighbours along the first local component."
        figures[caption] = self.scores
        if "n_imputed" in self._fit.results:
            figures["The number of values that were imputed in each row."] = self.imputed
        figures["How many components each place needs."] = self.components_needed
        figures["Local shares of variance, beside the global ones."] = self.scree
        return figures

    @plot_method
    def overview(self, *, ax: AxesLike = None, **options: Unpack[MapOptions]) -> Array:
        """Map the percent of variance and the leading variable of the first component.

        Parameters
        ----------
        $map_options

        Returns
        -------
        ndarray of Axes
            The two maps, or two rows of up to three periods. Colour options apply to the first.
        """
        with self._open_view(ax, options, max_periods=3) as view:
            period_count = len(view.canvases)
            axes = view.create_axes(2 * period_count, max_columns=max(period_count, 2))
            self._draw_percent_variance(view, None, axes[:period_count])
            view.color_options = ColorOptions()
            column = view.results.select_column("lead", 0)
            view.draw_column(column, muted=view.find_muted_rows(column), axes=axes[period_count:])
            return axes

    @plot_method
    def percent_variance(
        self,
        component: str | int | None = None,
        *,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> AxesOrArray:
        """Map the percent of each window's variance that the components explain.

        Parameters
        ----------
        component : str or int, optional
            One retained component, or its number. By default all retained ones together.
        $map_options

        Returns
        -------
        $map_axes
        """
        with self._open_view(ax, options) as view:
            return self._draw_percent_variance(view, component)

    def _draw_percent_variance(
        self, view: MapView, component: str | int | None, axes: Array | None = None
    ) -> AxesOrArray:
        """Draw the percent of one or of all retained components, with the global one as title."""
        names = self._method.retained_names
        first = 0 if component is None else self._find_component_index(component)
        last = len(names) - 1 if component is None else first
        column = view.results.select_column("cum_pct" if component is None else "pct", last)
        global_fractions = compute_variance_fractions(self._method.global_eigenvalues)
        global_percent = 100 * global_fractions[first : last + 1].sum()
        span = names[first] if first == last else f"{names[first]} to {names[last]}"
        title = f"Variance in {span} (global: {global_percent:.0f}%)"
        return view.draw_column(column, title=title, axes=axes)

    @plot_method
    def loading(
        self,
        variable: Hashable,
        component: str | int = "pc1",
        *,
        mute: bool = True,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> AxesOrArray:
        """Map one variable's loading, on a scale from -1 to 1.

        Parameters
        ----------
        variable : hashable
            One of the model's variables.
        $component
        $mute
        $map_options

        Returns
        -------
        $map_axes
        """
        component_index = self._find_component_index(component)
        variable_index = self._find_variable_index(variable)
        with self._open_view(ax, options) as view:
            column = view.results.select_column("load", component_index, variable_index)
            return view.draw_column(column, muted=view.find_muted_rows(column) if mute else None)

    @plot_method
    def loadings(
        self,
        component: str | int = "pc1",
        *,
        variables: Sequence[Hashable] | None = None,
        mute: bool = True,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> Array:
        """Map the loadings of several variables, on one colour scale.

        Parameters
        ----------
        $component
        variables : sequence, optional
            By default all, or the 24 with the largest sums of squared loadings.
        $mute
        $map_options

        Returns
        -------
        ndarray of Axes
            A map for each variable.
        """
        component_index = self._find_component_index(component)
        with self._open_view(ax, options, max_periods=1) as view:
            return self._draw_variable_maps(
                view,
                view.results.select_column("load", component_index),
                variables,
                self._method.global_loadings[component_index],
                f"loading on {self._method.retained_names[component_index]}",
                mute=mute,
            )

    @plot_method
    def communalities(
        self,
        *,
        variables: Sequence[Hashable] | None = None,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> Array:
        """Map the share of each variable's local variance that the retained components hold.

        Parameters
        ----------
        variables : sequence, optional
            By default all, or the 24 with the largest communalities.
        $map_options

        Returns
        -------
        ndarray of Axes
            A map for each variable.
        """
        pca = self._method
        global_values = compute_communalities(
            pca.global_eigenvalues[:, None],
            pca.global_loadings[..., None],
            (pca.global_eigenvalues @ pca.global_eigenvectors**2)[:, None],
        )
        with self._open_view(ax, {"vmin": 0, "vmax": 1, **options}, max_periods=1) as view:
            block = view.results.select_column("communality")
            return self._draw_variable_maps(
                view, block, variables, global_values[:, 0], "communality", mute=False
            )

    @plot_method
    def leading_variable(
        self,
        component: str | int = "pc1",
        *,
        mute: bool = True,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> AxesOrArray:
        """Map the variable with the largest absolute loading.

        Parameters
        ----------
        $component
        $mute
        $map_options

        Returns
        -------
        $map_axes
        """
        with self._open_view(ax, options) as view:
            column = view.results.select_column("lead", self._find_component_index(component))
            return view.draw_column(column, muted=view.find_muted_rows(column) if mute else None)

    @plot_method
    def scores(
        self,
        component: str | int = "pc1",
        kind: str = "score",
        *,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> AxesOrArray:
        """Map the rows' scores on a component.

        Parameters
        ----------
        $component
        kind : {"score", "index", "global"}, default "score"
            The locally centred values on the local component, the globally centred values on it,
            or the ordinary PCA score.
        $map_options

        Returns
        -------
        $map_axes
        """
        check_choice("kind", kind, ("score", "index", "global"))
        component_index = self._find_component_index(component)
        with self._open_view(ax, options, needs_row_data=True) as view:
            return view.draw_column(view.results.select_column(kind, component_index))

    @plot_method
    def components_needed(
        self, percent: float = 80, *, ax: AxesLike = None, **options: Unpack[MapOptions]
    ) -> AxesOrArray:
        """Map the number of components that each place needs to explain ``percent``.

        Parameters
        ----------
        percent : float, default 80
            The percent of the window's variance.
        $map_options

        Returns
        -------
        $map_axes
        """
        with self._open_view(ax, options) as view:
            counts = count_components_needed(view.results, percent).to_numpy(float, na_value=np.nan)
            return _draw_counts(view, counts, f"Components needed for {percent:g}% of the variance")

    @plot_method
    def imputed(self, *, ax: AxesLike = None, **options: Unpack[MapOptions]) -> AxesOrArray:
        """Map the number of values that ``missing="impute"`` filled in each row.

        Parameters
        ----------
        $map_options

        Returns
        -------
        $map_axes
        """
        if "n_imputed" not in self._fit.results:
            raise ValueError("This plot is for a model that was fitted with missing='impute'.")
        with self._open_view(ax, options, needs_row_data=True) as view:
            column = view.results.select_column("n_imputed")
            return _draw_counts(view, view.get_values(column), column.format_title())

    @plot_method
    def turn(
        self,
        component: str | int = "pc1",
        *,
        test: StationarityTest | None = None,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> AxesOrArray:
        """Map the angle between the local and the global component, in degrees.

        Parameters
        ----------
        $component
        test : StationarityTest, optional
            Mark the places whose local p-value for the loadings is above 0.05.
        $map_options

        Returns
        -------
        $map_axes
        """
        with self._open_view(ax, options) as view:
            column = view.results.select_column("turn", self._find_component_index(component))
            muted = find_insignificant_rows(test, f"{column.labels[0]} loadings")
            return view.draw_column(column, muted=muted)

    @plot_method
    def glyphs(
        self,
        component: str | int = "pc1",
        *,
        across: int = 14,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> Axes:
        """Map all loadings at evenly spaced places, as stars with a spoke for each variable.

        Parameters
        ----------
        $component
        across : int, default 14
            The approximate number of glyphs along the longer side of the map.
        $map_options

        Returns
        -------
        Axes
            The map.
        """
        component_index = self._find_component_index(component)
        with self._open_view(ax, options, max_periods=1) as view:
            panel = view.create_axes()[0]
            loadings = view.results.places.to_table_order(view.results["load"][component_index])
            names = list(map(view.labels, self._fit.sample.names))
            draw_glyphs(panel, view.canvases[0], loadings, names, across)
            title = f"Loadings on {self._method.retained_names[component_index]}"
            panel.set_title(view.format_titles(title)[0])
            return panel

    @plot_method
    def biplot(self, place: Hashable, *, ax: AxesLike = None, labels: LabelMapping = None) -> Array:
        """Plot the scores and loadings of the first two components, at one place and globally.

        Parameters
        ----------
        $place
        $chart_options

        Returns
        -------
        ndarray of Axes
            The local and the global biplot. A star marks the row itself.
        """
        self._find_component_index(2)  # raises if only one component is retained
        results = self._fit.results
        query_index = self._find_query_index(place)
        local_loadings = results["load"][:2, :, query_index]
        if np.isnan(local_loadings).any():
            raise ValueError(f"{place!r} must be the index label of one row that has results.")
        weights = self._fit.windows.compute_dense_weights(query_index)
        local_pca = BiplotData(
            self._method.values - results["means"][:, [query_index]],
            weights / weights.max(),
            local_loadings,
            results["pct"][:, query_index] / 100,
        )
        global_pca = BiplotData(
            self._method.values,
            np.full(len(weights), 0.5),
            self._method.global_loadings[:2],
            compute_variance_fractions(self._method.global_eigenvalues),
        )
        names = list(map(Labels.from_mapping(labels), self._fit.sample.names))
        axes = create_panels(2, ax, (5, 5))
        draw_biplot(axes[0], local_pca, query_index, names)
        draw_biplot(axes[1], global_pca, query_index, names)
        axes[0].set_title(escape_text(self._format_place_title(place, query_index)))
        axes[1].set_title("Global")
        return axes

    @plot_method
    def neighborhood(
        self,
        row: Hashable,
        *,
        variables: Sequence[Hashable] | None = None,
        ax: AxesLike = None,
        labels: LabelMapping = None,
    ) -> Array:
        """Plot one row's window, and its correlations, scree and loadings beside global ones.

        Parameters
        ----------
        row : hashable
            The index label of a row that has results. A raster's cells are numbered row by row.
        variables : sequence, optional
            By default all, or the 20 with the largest squared loadings, local plus global.
        $chart_options

        Returns
        -------
        ndarray of Axes
            Six panels: the map, the local and the global correlations, the scree plot, and the
            local and the global loadings. A variable that is constant in the window is grey.
            Unless ``standardize="local"``, the loadings also reflect the local variances.
        """
        fit = self._fit
        query_index = self._find_query_index(row)
        if np.isnan(fit.results["load"][0, 0, query_index]):
            raise ValueError(f"{row!r} must be the index label of one row that has results.")
        local = compute_local_snapshot(fit, query_index)
        global_pca = compute_global_snapshot(self._method)
        if variables is None:
            squares = np.nansum(np.vstack([local.loadings, global_pca.loadings]) ** 2, axis=0)
            indices = select_largest_indices(squares, MAX_HEATMAP_VARIABLES)
        else:
            indices = list(map(self._find_variable_index, variables))
        with self._open_view(ax, {"labels": labels}, max_periods=1) as view:
            view.periods = [build_site_period(fit.sample, "")]
            axes = view.axes = create_panels(6, ax, _NEIGHBORHOOD_PANEL_SIZE)
            draw_window_map(axes[0], view.canvases[0], fit, query_index)
            title = self._format_place_title(row, query_index)
            if time_axis := fit.sample.source.time_axis:
                time = fit.sample.spatial_index.times_or_zeros[query_index]
                title += f"\n{view.labels(time_axis.name)}: {time_axis.format_time(time)}"
            effective_size = fit.results["n_eff"][query_index]
            axes[0].set_title(escape_text(f"{title}\n{effective_size:,.0f} effective rows"))
            draw_scree_comparison(axes[3], local, global_pca)
            names = list(map(view.labels, fit.sample.names))
            draw_matrix_comparison(axes.reshape(2, 3)[:, 1:], local, global_pca, indices, names)
            return axes

    def _format_place_title(self, place: Hashable, query_index: int) -> str:
        """Return a title with a row's label and coordinates."""
        places = self._fit.results.places
        row = places.rows[query_index]
        if places.grid:
            x, y = places.grid.compute_centers()[:, row]
        else:
            x, y = compute_centroids(places.table.geometry.to_numpy()[[row]])[:, 0]
        name = place if isinstance(place, str) else f"{places.table.index.name or 'row'} {place}"
        return f"Around {name}, at {x:.7g}, {y:.7g}"

    def _compute_variance_percents(self) -> tuple[Array, Array]:
        """Return every component's percent of variance: at each place with a result, and global."""
        eigenvalues = self._fit.results["eigenvalues"]
        local_fractions = compute_variance_fractions(eigenvalues[:, eigenvalues[0] > 0])
        global_fractions = compute_variance_fractions(self._method.global_eigenvalues)
        return 100 * local_fractions, 100 * global_fractions

    @plot_method
    def scree(self, *, ax: AxesLike = None, labels: LabelMapping = None) -> Axes:
        """Plot each component's percent of variance: its range over the places, and the global one.

        Parameters
        ----------
        $chart_options

        Returns
        -------
        $chart_axes
        """
        null_eigenvalues = self._method.null_eigenvalues
        total_variance = self._method.global_eigenvalues.sum()
        null_percent = None if null_eigenvalues is None else 100 * null_eigenvalues / total_variance
        ax = create_chart_axes(ax)
        draw_spectrum(ax, *self._compute_variance_percents(), null_percent)
        ax.set_ylabel("Percent of variance")
        return ax

    @plot_method
    def cumulative_variance(self, *, ax: AxesLike = None, labels: LabelMapping = None) -> Axes:
        """Plot the percents of `scree`, summed up to each component.

        Parameters
        ----------
        $chart_options

        Returns
        -------
        $chart_axes
        """
        local_percent, global_percent = self._compute_variance_percents()
        ax = create_chart_axes(ax)
        draw_spectrum(ax, local_percent.cumsum(axis=0), global_percent.cumsum())
        ax.set_ylabel("Cumulative percent of variance")
        return ax


def _draw_counts(view: MapView, counts: Array, title: str) -> AxesOrArray:
    """Draw a class for each distinct count, or a colour bar if there are many. NaN is missing."""
    has_result = ~np.isnan(counts)
    levels = np.unique(counts[has_result]).astype(int)
    if not 0 < len(levels) <= len(CATEGORICAL_PALETTE):
        return view.draw_values(counts, title, ColorScale())
    colors = colormaps["viridis_r"](np.linspace(0.03, 0.9, len(levels)))
    colors[levels == 0] = to_rgba(_ZERO_COUNT_COLOR)
    codes = np.where(has_result, np.searchsorted(levels, counts), -1)
    return view.draw_classes(codes, list(levels), title, colors=colors)
