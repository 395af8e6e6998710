"""Matrices of signed values as coloured cells."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from ..engine import Array
from ..results.symbology import MISSING_COLOR, ColorScale
from .style import FOREGROUND_COLOR, escape_text

MAX_HEATMAP_VARIABLES = 20  # more tick labels would overlap
_MAX_ANNOTATED_COLUMNS = 9  # more are too narrow for a number
_MAX_LIGHT_FRACTION = 0.6  # of the colour limit; a darker cell gets white text
_MAX_UNROTATED_LABEL_LENGTH = 4  # characters


def draw_heatmap(
    ax: Axes, values: Array, row_labels: Sequence[str], column_labels: Sequence[str], limit: float
) -> ScalarMappable:
    """Draw ``values`` (rows, columns) in diverging colours from ``-limit`` to ``limit``.

    NaN is grey. Each cell shows its value if the columns are wide enough.
    """
    colormap = colormaps[ColorScale(diverges=True).select_colormap(values)]
    mesh = ax.pcolormesh(
        values, cmap=colormap.with_extremes(bad=MISSING_COLOR), vmin=-limit, vmax=limit
    )
    mesh.set(edgecolor="white", linewidth=0.5)
    row_count, column_count = values.shape
    ax.set_yticks(np.arange(row_count) + 0.5, map(escape_text, row_labels))
    ax.set_xticks(np.arange(column_count) + 0.5, map(escape_text, column_labels))
    if max(map(len, column_labels)) > _MAX_UNROTATED_LABEL_LENGTH:
        for label in ax.get_xticklabels():
            label.set(rotation=45, rotation_mode="anchor", horizontalalignment="right")
    ax.set_ylim(row_count, 0)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if column_count <= _MAX_ANNOTATED_COLUMNS:
        for row, column in np.argwhere(~np.isnan(values)):
            value = values[row, column]
            color = FOREGROUND_COLOR if abs(value) <= _MAX_LIGHT_FRACTION * limit else "white"
            text = f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")
            ax.text(column + 0.5, row + 0.5, text, color=color, size=7, ha="center", va="center")
    return mesh


def add_heatmap_colorbar(ax: Axes, mappable: ScalarMappable, label: str) -> None:
    """Add a colour bar to the right of a heatmap."""
    colorbar = ax.figure.colorbar(mappable, cax=ax.inset_axes((1.03, 0.1, 0.04, 0.8)), label=label)
    colorbar.outline.set_visible(False)


def select_largest_indices(magnitudes: Array, count: int) -> list[int]:
    """Return the indices of the ``count`` largest ``magnitudes``, in ascending order of index."""
    return sorted(np.argsort(-magnitudes, kind="stable")[:count].tolist())
