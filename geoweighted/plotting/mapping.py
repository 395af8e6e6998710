"""The plots that every geographic model has, and the handling of the options of all maps."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from pyproj import CRS

from ..messages import Hint, Message, render_message
from ..models.fitted_model import FittedModel
from ..models.method import Method
from ..results.fields import LocalResults, build_column_layout
from ..results.labels import LabelMapping, Labels
from ..results.symbology import ColorScale
from ..spatial.datetimes import TimeLike
from ..spatial.locations import Places
from ..spatial.validation import align_to_index, is_categorical_column, to_float_array
from .base import FigureBuilders, Plots
from .maps import ColorOptions
from .options import MapOptions, check_map_options, plot_method
from .periods import (
    MAX_PERIODS,
    Period,
    build_site_period,
    find_exact_period,
    find_nearest_period,
    get_time_axis,
    split_into_periods,
)
from .projection import select_display_crs
from .style import BLUE, AxesLike, AxesOrArray, create_chart_axes, escape_text
from .temporal import compute_change, compute_time_series, evaluate_at_time, is_location_result
from .view import MapView

_BAND_Z_VALUE = 1.96  # the normal quantile of a two-sided 95% interval
_MAX_MARKED_TIMES = 29  # more markers would hide the line
_MAX_LABELLED_TIMES = 8  # more tick labels would overlap
_GLOBAL_NOTE = Message(
    t"The model is global (equal weights).\nFor local results, give "
    t"{Hint('bandwidth=', '--bandwidth')} a finite value."
)


class MapPlots[MethodType: Method](Plots[MethodType]):
    """The plots of a geographic model.

    Every map takes ``cmap``, ``scheme``, ``k``, ``vmin`` and ``vmax``, as in GeoPandas. ``at``
    draws the results at other places, such as a `geoweighted.grid` or a raster. A dated model
    takes ``time``, and is otherwise drawn for up to six periods.
    """

    def __init__(self, fit: FittedModel[MethodType], locate: Callable[..., Places]) -> None:
        super().__init__(fit)
        self._locate = locate

    def _get_figure_builders(self) -> FigureBuilders:
        first_column = next(iter(build_column_layout(self._fit.results.fields)))
        caption = f"{self._fit.results.get_column_title(first_column)}."
        return {caption: partial(self.map, first_column)}

    @cached_property
    def crs(self) -> CRS | None:
        """The CRS of the maps, for adding other layers. Longitude and latitude are projected."""
        return select_display_crs(self._fit.sample)

    @contextmanager
    def _open_view(
        self,
        ax: AxesLike,
        options: MapOptions,
        *,
        needs_row_data: bool = False,
        max_periods: int = MAX_PERIODS,
    ) -> Iterator[MapView]:
        """Yield the view that ``options`` ask for. On exit, add a note if the model is global.

        A result that ``needs_row_data``, such as a residual, exists only at the rows' own times.
        """
        check_map_options(options)
        at = options.get("at")
        if at is None:
            results, periods = self._select_periods(
                options.get("time"), needs_row_data, max_periods
            )
        else:
            results, periods = self._evaluate_surface(at, options.get("time"))
        user_colors: Any = {
            name: value for name, value in options.items() if name in ColorOptions._fields
        }
        labels = Labels.from_mapping(options.get("labels"))
        view = MapView(results, periods, self.crs, ax, ColorOptions(**user_colors), labels)
        try:
            yield view
        except KeyError as error:
            if at is None:
                raise
            raise ValueError(
                f"This map needs the result {error}, which places without their own values lack. "
                "Omit at=, or give it a layer that has the model's variables."
            ) from None
        if self._fit.selection.is_global(self._fit.weighting):
            view.add_note(render_message(_GLOBAL_NOTE))

    def _select_periods(
        self, time: TimeLike | None, needs_row_data: bool, max_periods: int
    ) -> tuple[LocalResults, list[Period]]:
        """Return the results at the fitted places, and the periods that get a panel."""
        sample = self._fit.sample
        results = self._fit.results
        if time is None:
            if sample.source.time_axis is None:
                return results, []
            if max_periods == 1:
                return results, split_into_periods(sample)[-1:]
            return results, split_into_periods(sample, max_periods)
        parsed_time = sample.parse_time(time)
        if needs_row_data or find_exact_period(sample, parsed_time):
            return results, [find_nearest_period(sample, parsed_time)]
        period = build_site_period(sample, get_time_axis(sample).format_time(parsed_time))
        return evaluate_at_time(self._fit, parsed_time), [period]

    def _evaluate_surface(
        self, at: object, time: TimeLike | None
    ) -> tuple[LocalResults, list[Period]]:
        """Return the results at other places, and one period that holds all of them."""
        sample = self._fit.sample
        label = ""
        if time is not None:
            parsed_time = sample.parse_time(time)
            label = get_time_axis(sample).format_time(parsed_time)
        elif sample.source.time_axis:
            raise ValueError("A surface of a dated model is for one time: add time=.")
        places = self._locate(*at, time) if isinstance(at, tuple) else self._locate(at, None, time)
        return self._fit.evaluate_at(places), [Period(label, np.ones(len(places.table), bool))]

    def _find_query_index(self, place: Hashable) -> int:
        """Return the index among the fit's query points of the row labelled ``place``."""
        places = self._fit.sample.places
        indices = places.query_index_of_row[places.table.index.isin([place])]
        if len(indices) != 1 or indices[0] < 0:
            raise ValueError(f"{place!r} must be the index label of one row that has results.")
        return int(indices[0])

    @plot_method
    def map(
        self, column: Hashable | pd.Series, *, ax: AxesLike = None, **options: Unpack[MapOptions]
    ) -> AxesOrArray:
        """Map any result column, column of the layer, or Series.

        A result has the title and colour scale of its own map. Other numbers get a diverging
        scale if they have both signs.

        Parameters
        ----------
        column : str or Series
            A column's name, or values on the layer's index.
        $map_options

        Returns
        -------
        $map_axes
        """
        has_time = options.get("time") is not None
        needs_row_data = has_time and not is_location_result(self._fit, column)
        with self._open_view(ax, options, needs_row_data=needs_row_data) as view:
            results = view.results
            result_column = results.find_result_column(column)
            if isinstance(column, pd.Series):
                series = align_to_index(column, results.places.table.index, "The Series")
                title = view.labels.format_column(series.name)
            else:
                series = results.get_column(column)
                title = results.get_column_title(column, view.labels)
            if result_column and result_column.field.categories is not None:
                return view.draw_column(result_column)
            if is_categorical_column(series) or series.dtype == bool:
                codes, names = pd.factorize(series, sort=True)
                return view.draw_classes(codes, names, title)
            if result_column:
                return view.draw_column(result_column, values=to_float_array(series))
            return view.draw_values(to_float_array(series), title, ColorScale())

    @plot_method
    def change(
        self,
        column: str,
        a: TimeLike,
        b: TimeLike,
        *,
        ax: AxesLike = None,
        **options: Unpack[MapOptions],
    ) -> Axes:
        """Map a result at the time ``b`` minus that at the time ``a``, at the fitted places.

        Parameters
        ----------
        column : str
            A result column. One that needs a row's data, such as a residual, or a column of the
            layer, requires that ``a`` and ``b`` are dates of a panel.
        a, b : number, str or datetime
            The start and the end.
        $map_options

        Returns
        -------
        Axes
            The map.
        """
        sample = self._fit.sample
        format_time = get_time_axis(sample).format_time
        if options.get("at") is not None:
            raise ValueError("change compares the fitted places, so leave out at=.")
        start = sample.parse_time(a)
        end = sample.parse_time(b)
        period = find_exact_period(sample, end) or build_site_period(sample, "")
        with self._open_view(ax, options, needs_row_data=True, max_periods=1) as view:
            view.periods = [period._replace(label=f"{format_time(start)} to {format_time(end)}")]
            change = compute_change(self._fit, column, start, end)
            title = f"{view.results.get_column_title(column, view.labels)}: change"
            return view.draw_values(change, title, ColorScale(diverges=True))

    @plot_method
    def over_time(
        self, column: str, place: Hashable, *, ax: AxesLike = None, labels: LabelMapping = None
    ) -> Axes:
        """Plot a result against time at one location. A coefficient has its 95% confidence band.

        Parameters
        ----------
        column : str
            A result column, or a column of the layer.
        $place
        $chart_options

        Returns
        -------
        $chart_axes
        """
        time_axis = get_time_axis(self._fit.sample)
        display_labels = Labels.from_mapping(labels)
        query_index = self._find_query_index(place)
        times, values, standard_errors = compute_time_series(self._fit, column, query_index)
        ax = create_chart_axes(ax)
        x = time_axis.to_timestamps(times)
        line_format = "o-" if len(times) <= _MAX_MARKED_TIMES else "-"
        ax.plot(x, values, line_format, color=BLUE, markersize=4)
        if standard_errors is not None:
            margin = _BAND_Z_VALUE * standard_errors
            ax.fill_between(x, values - margin, values + margin, color=BLUE, alpha=0.2, linewidth=0)
        ax.set(
            xlabel=escape_text(display_labels(time_axis.name)),
            ylabel=escape_text(self._fit.results.get_column_title(column, display_labels)),
            title=escape_text(f"At the row labelled {place}"),
        )
        if len(times) <= _MAX_LABELLED_TIMES and not time_axis.has_dates:
            ax.set_xticks(x, map(time_axis.format_time, times))
        return ax
