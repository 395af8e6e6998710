"""The colours, fonts and panel layout of all plots."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
lazy from matplotlib import pyplot

from ..engine import Array
from ..results.symbology import CATEGORICAL_PALETTE

type AxesLike = Axes | Figure | Sequence[Axes] | Array | None
# Axes or an array of them, depending on the model. A union would make type checkers reject both
# ``ax.set_title(...)`` and ``axes[0]``.
type AxesOrArray = Any

BLUE = CATEGORICAL_PALETTE[0]
RED = CATEGORICAL_PALETTE[5]
EDGE_COLOR = "#b8b8b8"
BACKGROUND_COLOR = "#dcdcdc"
FOREGROUND_COLOR = "#222222"
MAX_PANELS = 24  # six rows of four, beyond which a figure does not fit a page
CHART_SIZE = (6.4, 4.0)  # inches

_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Microsoft YaHei",
    "PingFang SC",
    "Arial Unicode MS",
)
_RC_PARAMS = {
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
}


@cache
def _find_fallback_fonts() -> list[str]:
    """Return the installed fonts for Chinese, Japanese and Korean, which the default font lacks."""
    return sorted(set(_CJK_FONTS) & set(font_manager.get_font_names()))


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply the package's ``rcParams``, and restore the user's on exit."""
    font_families = [*mpl.rcParams["font.family"], *_find_fallback_fonts()]
    style: Any = {**_RC_PARAMS, "font.family": font_families}
    # Not rc_context, which would also undo a notebook backend that starts up in the call.
    user_style: Any = {key: mpl.rcParams[key] for key in style}
    mpl.rcParams.update(style)
    try:
        yield
    finally:
        mpl.rcParams.update(user_style)


def escape_text(name: object) -> str:
    """Escape user text, so that Matplotlib reads it neither as mathtext nor as a hidden label."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def create_panels(
    panel_count: int, ax: AxesLike, panel_size: tuple[float, float], max_columns: int | None = None
) -> Array:
    """Return an array of ``panel_count`` Axes.

    Parameters
    ----------
    panel_count : int
    ax : Axes, array of Axes, Figure or None
        The Axes to use, one Axes to subdivide, or a Figure to resize and fill. With None a new
        figure is created.
    panel_size : tuple of float
        The width and height of each panel of a figure, in inches.
    max_columns : int, optional
        By default 3, except that four panels form a square.
    """
    if max_columns is None:
        max_columns = 2 if panel_count == 4 else 3
    row_count = math.ceil(panel_count / max_columns)
    column_count = math.ceil(panel_count / row_count)
    figure: Any
    grid: Any
    if ax is None or isinstance(ax, Figure):
        figure = pyplot.figure() if ax is None else ax
        figure.set_layout_engine("compressed", w_pad=0.1, h_pad=0.08)
        figure.set_size_inches(panel_size[0] * column_count, panel_size[1] * row_count)
        grid = figure.add_gridspec(row_count, column_count)
    elif isinstance(ax, Axes) and panel_count > 1 and (subplot_spec := ax.get_subplotspec()):
        figure = ax.figure
        grid = subplot_spec.subgridspec(row_count, column_count)
        ax.remove()
    else:
        user_axes = np.array(ax, object).ravel()
        if len(user_axes) < panel_count:
            raise ValueError(
                f"This plot has {panel_count} panels, and ax has {len(user_axes)} Axes."
            )
        return user_axes[:panel_count]
    return np.array([figure.add_subplot(grid[index]) for index in range(panel_count)])


def create_chart_axes(ax: AxesLike) -> Axes:
    """Return the Axes of a chart with one panel. ``ax`` is as in `create_panels`."""
    return create_panels(1, ax, CHART_SIZE)[0]


def compute_stride(item_count: int, max_count: int) -> int:
    """Return a slice step that keeps at most ``max_count`` of ``item_count`` items."""
    return 1 + item_count // max_count


def compute_marker_area(point_count: int) -> float:
    """Return the marker area of a scatter plot in points², which shrinks as the count grows."""
    return float(np.clip(4000 / max(point_count, 1), 1, 14))
