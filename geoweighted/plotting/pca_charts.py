"""The drawing of GWPCA's glyphs, biplots and scree plots, from arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator
from scipy.optimize import isotonic_regression

from ..engine import Array
from .canvas import MapCanvas
from .projection import add_size_bar
from .style import (
    BACKGROUND_COLOR,
    BLUE,
    EDGE_COLOR,
    FOREGROUND_COLOR,
    RED,
    compute_stride,
    escape_text,
)

_SPOKE_LENGTH = 0.65  # of the spacing between glyphs, for a loading of 1
_MAX_BIPLOT_POINTS = 3000  # more would hide the arrows
_MAX_BIPLOT_LABELS = 24  # more do not fit the height of a panel


def draw_glyphs(
    ax: Axes, canvas: MapCanvas, loadings: Array, names: Sequence[str], count_across: int
) -> None:
    """Draw star glyphs of ``loadings``, of shape (variable_count, table_row_count), and a key."""
    variable_count, row_count = loadings.shape
    canvas.draw_layer(ax, np.tile(to_rgba("#f3f3f3"), (row_count, 1)))
    rows = canvas.select_spaced_rows(np.flatnonzero(~np.isnan(loadings[0])), count_across)
    angles = np.pi / 2 - 2 * np.pi * np.arange(variable_count) / variable_count  # clockwise
    directions = np.array([np.cos(angles), np.sin(angles)]).T
    unit_length = _SPOKE_LENGTH * canvas.extent / count_across
    unit_spokes = directions * [unit_length, unit_length / canvas.aspect_ratio]
    starts = np.broadcast_to(canvas.centers[:, rows].T, (variable_count, len(rows), 2))
    ends = starts + np.abs(loadings[:, rows, None]) * unit_spokes[:, None]
    segments = np.stack([starts, ends], axis=2).reshape(-1, 2, 2)
    colors = np.where(loadings[:, rows] > 0, RED, BLUE).ravel()
    ax.add_collection(LineCollection(list(segments), colors=colors, linewidths=1.3, clip_on=False))
    _draw_glyph_key(ax.inset_axes((1.12, 0.3, 0.4, 0.4)), directions, names)
    add_size_bar(ax, unit_length, "a loading of 1", "lower right")


def _draw_glyph_key(ax: Axes, directions: Array, names: Sequence[str]) -> None:
    """Draw one glyph with the variable of each spoke, and the colours of the signs."""
    for (x, y), name in zip(directions, names, strict=True):
        ax.plot([0, x], [0, y], color=FOREGROUND_COLOR, linewidth=0.8)
        alignment: Any = {
            "ha": _select_alignment(x, "left", "right"),
            "va": _select_alignment(y, "bottom", "top"),
        }
        ax.text(1.1 * x, 1.1 * y, escape_text(name), size=8, **alignment)
    ax.add_patch(Circle((0, 0), 1, fill=False, color=BACKGROUND_COLOR))
    ax.set(xlim=(-1.6, 1.6), ylim=(-1.6, 1.6), aspect=1)
    ax.set_axis_off()
    handles = [
        Line2D([], [], color=RED, label="positive"),
        Line2D([], [], color=BLUE, label="negative"),
    ]
    ax.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0))


def _select_alignment(coordinate: float, if_positive: str, if_negative: str) -> str:
    """Return the text alignment that puts a label beyond the tip of a unit vector, on one axis."""
    if abs(coordinate) <= 0.3:
        return "center"
    return if_positive if coordinate > 0 else if_negative


class BiplotData(NamedTuple):
    """One PCA, for a panel of a biplot.

    Attributes
    ----------
    centered_values : ndarray of shape (variable_count, row_count)
    weights : ndarray of shape (row_count,)
        From 0 to 1. They set the opacity, and rows with 0 are omitted.
    loadings : ndarray of shape (2, variable_count)
    variance_fractions : ndarray
        Of at least the first two components.
    """

    centered_values: Array
    weights: Array
    loadings: Array
    variance_fractions: Array


def draw_biplot(ax: Axes, data: BiplotData, focal_row: int, names: Sequence[str]) -> None:
    """Draw the scores as points, that of ``focal_row`` as a star, and the loadings as arrows."""
    rows = np.flatnonzero(data.weights)
    rows = rows[:: compute_stride(len(rows), _MAX_BIPLOT_POINTS)]
    scores = data.loadings @ data.centered_values[:, rows]
    focal_scores = data.loadings @ data.centered_values[:, focal_row]
    opacity: Any = 0.15 + 0.55 * data.weights[rows]
    ax.scatter(scores[0], scores[1], 14, BLUE, alpha=opacity, linewidths=0)
    ax.scatter(focal_scores[0], focal_scores[1], 50, RED, marker="*", zorder=4)
    max_score = np.abs(scores).max()
    tips = (data.loadings * 0.6 * max_score / np.hypot(*data.loadings).max()).T
    arrow = {"arrowstyle": "->", "color": FOREGROUND_COLOR, "shrinkA": 0, "shrinkB": 0}
    for tip in tips:
        ax.annotate("", tip, (0, 0), arrowprops=arrow)
    _label_arrows(ax, tips, names, max_score)
    ax.axhline(0, color=BACKGROUND_COLOR, linewidth=0.8, zorder=0)
    ax.axvline(0, color=BACKGROUND_COLOR, linewidth=0.8, zorder=0)
    limits = (-1.2 * max_score, 1.2 * max_score)
    ax.set(
        xlim=limits,
        ylim=limits,
        aspect=1,
        xlabel=f"pc1 ({data.variance_fractions[0]:.0%})",
        ylabel=f"pc2 ({data.variance_fractions[1]:.0%})",
    )


def _label_arrows(ax: Axes, tips: Array, names: Sequence[str], max_score: float) -> None:
    """Label the longest arrows in a column on each side, where the labels cannot overlap."""
    longest = np.argsort(-np.hypot(*tips.T))[:_MAX_BIPLOT_LABELS]
    line_height = 0.095 * max_score
    is_right = tips[longest, 0] >= 0
    for variables, x, alignment in (
        (longest[~is_right], -0.7 * max_score, "right"),
        (longest[is_right], 0.7 * max_score, "left"),
    ):
        if not len(variables):
            continue
        variables = variables[np.argsort(tips[variables, 1])]
        # The heights nearest to the tips that are at least one line apart.
        offsets = line_height * np.arange(len(variables))
        heights = isotonic_regression(tips[variables, 1] - offsets).x + offsets
        for variable, y in zip(variables, heights, strict=True):
            tip_x, tip_y = tips[variable]
            ax.plot([tip_x, x], [tip_y, y], color=EDGE_COLOR, linewidth=0.5)
            ax.text(x, y, escape_text(names[variable]), size=9, va="center", ha=alignment)


def draw_spectrum(
    ax: Axes, local_percent: Array, global_percent: Array, null_percent: Array | None = None
) -> None:
    """Draw percents of variance against the component number.

    ``local_percent``, of shape (component_count, place_count), is drawn as quantiles over the
    places. ``null_percent`` is the threshold of a parallel analysis.
    """
    numbers = np.arange(1, len(local_percent) + 1)
    if local_percent.size:
        p5, p25, median, p75, p95 = np.percentile(local_percent, [5, 25, 50, 75, 95], axis=1)
        ax.fill_between(numbers, p5, p95, color=BLUE, alpha=0.15, lw=0, label="90% of places")
        ax.fill_between(numbers, p25, p75, color=BLUE, alpha=0.3, lw=0, label="half of places")
        ax.plot(numbers, median, "o-", color=BLUE, markersize=4, label="median place")
    ax.plot(numbers, global_percent, "s--", color=RED, markersize=4, label="global")
    if null_percent is not None:
        label = "global, for unrelated variables"
        ax.plot(numbers, null_percent, ":", color=FOREGROUND_COLOR, label=label)
    ax.set_xlabel("Component")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
