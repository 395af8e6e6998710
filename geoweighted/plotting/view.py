"""The state of one call of a map method: its results, periods, colours and labels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from pyproj import CRS

from ..engine import Array
from ..inference.stationarity import StationarityTest
from ..results.fields import LocalResults, ResultColumn
from ..results.labels import Labels
from ..results.symbology import ColorScale
from .canvas import MapCanvas
from .maps import ColorOptions, MutedRows, draw_categorical_maps, draw_continuous_maps
from .periods import Period
from .style import AxesLike, AxesOrArray, create_panels

LOCAL_SIGNIFICANCE_LEVEL = 0.05
_PANEL_WIDTHS = {1: 6.6, 2: 5.2}  # inches, by the number of panels
_SMALL_PANEL_WIDTH = 3.7


@dataclass(eq=False)
class MapView:
    """Draws results in one panel for each period.

    The ``draw_*`` methods take arrays in the table's row order. They draw on ``axes``, or without
    it on new panels, and return the Axes, or an array of them if there are several periods.

    Attributes
    ----------
    results : LocalResults
    periods : sequence of Period
        Empty for a model without time.
    crs : CRS or None
        That of the maps.
    ax : Axes, array of Axes, Figure or None
        The user's argument, from which `create_axes` makes the panels.
    color_options : ColorOptions
    labels : Labels
    axes : ndarray of Axes or None
        The panels, once `create_axes` has made them.
    """

    results: LocalResults
    periods: Sequence[Period]
    crs: CRS | None
    ax: AxesLike
    color_options: ColorOptions
    labels: Labels
    axes: Array | None = None

    @cached_property
    def canvases(self) -> list[MapCanvas]:
        """The prepared geometry of each period, or of the whole layer."""
        if not self.periods:
            return [MapCanvas(self.results.places, self.crs)]
        return [
            MapCanvas(self.results.places, self.crs, period.row_mask) for period in self.periods
        ]

    def create_axes(self, panel_count: int | None = None, max_columns: int | None = None) -> Array:
        """Create the panels in the shape of the layer, by default one for each period."""
        panel_count = panel_count or len(self.canvases)
        width = _PANEL_WIDTHS.get(panel_count, _SMALL_PANEL_WIDTH)
        panel_size = self.canvases[0].compute_panel_size(width)
        self.axes = create_panels(panel_count, self.ax, panel_size, max_columns)
        return self.axes

    def format_titles(self, title: str) -> list[str]:
        """Return each period's label, the first one preceded by ``title``."""
        first_label, *other_labels = [period.label for period in self.periods] or [""]
        return [f"{title}\n{first_label}" if first_label else title, *other_labels]

    def get_values(self, column: ResultColumn) -> Array:
        """Return a column's values in the table's row order."""
        return self.results.places.to_table_order(column.values)

    def find_muted_rows(self, column: ResultColumn) -> MutedRows | None:
        """Apply the column's uncertainty mask, or return None if it has none."""
        is_uncertain = self.results.find_uncertain_rows(column)
        if is_uncertain is None or column.field.mask is None:
            return None
        return MutedRows(is_uncertain, column.field.mask.reason)

    def draw_column(
        self,
        column: ResultColumn,
        *,
        values: Array | None = None,
        title: str | None = None,
        unit: str | None = None,
        muted: MutedRows | None = None,
        axes: Array | None = None,
    ) -> AxesOrArray:
        """Draw a column as its field declares. ``values``, ``title`` and ``unit`` override that."""
        field = column.field
        values = self.get_values(column) if values is None else values
        title = column.format_title(self.labels) if title is None else title
        if field.categories is not None:
            return self.draw_classes(values, field.categories, title, muted=muted, axes=axes)
        unit = field.unit if unit is None else unit
        return self.draw_values(values, title, column.color_scale, unit, muted=muted, axes=axes)

    def draw_values(
        self,
        values: Array,
        title: str,
        scale: ColorScale,
        unit: str = "",
        *,
        muted: MutedRows | None = None,
        axes: Array | None = None,
    ) -> AxesOrArray:
        """Draw one number for each row. NaN is drawn as missing."""
        axes = self.create_axes() if axes is None else axes
        values = np.broadcast_to(np.asarray(values, float), (len(axes), len(values)))
        titles = self.format_titles(title)
        draw_continuous_maps(
            self.canvases, axes, values, titles, self.color_options, scale, unit, muted
        )
        return axes[0] if len(axes) == 1 else axes

    def draw_classes(
        self,
        codes: Array,
        names: Sequence[Hashable],
        title: str,
        *,
        colors: Any = None,
        muted: MutedRows | None = None,
        axes: Array | None = None,
    ) -> AxesOrArray:
        """Draw one class for each row. ``codes`` are indices into ``names``, or -1 if missing."""
        axes = self.create_axes() if axes is None else axes
        legend_labels = list(map(self.labels, names))
        titles = self.format_titles(title)
        draw_categorical_maps(
            self.canvases, axes, codes, legend_labels, titles, self.color_options, colors, muted
        )
        return axes[0] if len(axes) == 1 else axes

    def draw_small_multiples(
        self,
        columns: Sequence[ResultColumn],
        titles: Sequence[str],
        unit: str,
        *,
        muted: MutedRows | None = None,
        max_columns: int | None = None,
    ) -> Array:
        """Draw columns of one field with a shared colour bar. The view must have one period."""
        axes = self.create_axes(len(columns), max_columns)
        draw_continuous_maps(
            self.canvases * len(axes),
            axes,
            np.array([self.get_values(column) for column in columns]),
            [self.format_titles(title)[0] for title in titles],
            self.color_options,
            columns[0].color_scale,
            unit,
            muted,
        )
        return axes

    def add_note(self, note: str) -> None:
        """Write a note below the figure, or in the first panel if the user owns the figure."""
        assert self.axes is not None
        if isinstance(self.ax, Figure | None):
            self.axes[0].figure.supxlabel(note, fontsize=9)
        else:  # the figure may also show other models
            box = {"fc": "white", "ec": "none", "alpha": 0.8}
            self.axes[0].annotate(
                note, (0.02, 0.98), xycoords="axes fraction", va="top", fontsize=8, bbox=box
            )


def find_insignificant_rows(test: StationarityTest | None, name: str) -> MutedRows | None:
    """Mute the rows whose local p-value for the result ``name`` is not significant."""
    if test is None:
        return None
    is_significant = (test.local_p_values[name] <= LOCAL_SIGNIFICANCE_LEVEL).to_numpy()
    return MutedRows(~is_significant, f"does not stand out at {LOCAL_SIGNIFICANCE_LEVEL:.0%}")
