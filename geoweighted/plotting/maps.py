"""Continuous and categorical maps on prepared canvases, with their legends."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import (
    BoundaryNorm,
    Colormap,
    ListedColormap,
    Normalize,
    to_rgba,
    to_rgba_array,
)
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..engine import Array
from ..exceptions import ignore_warning, import_extra
from ..results.symbology import (
    CATEGORICAL_PALETTE,
    MISSING_COLOR,
    MISSING_LABEL,
    ColorScale,
    format_legend_number,
    select_finite_values,
)
from .canvas import HATCH_COLOR, HATCH_PATTERN, HOLLOW_EDGE_COLOR, MapCanvas
from .style import escape_text

# Other schemes, such as Fisher-Jenks, take quadratic time, and classify a systematic subsample.
_LINEAR_TIME_SCHEMES = ("quantiles", "equalinterval", "percentiles", "stdmean", "boxplot")
_MAX_CLASSIFIED_VALUES = 4000
_COLOR_CHUNK_SIZE = 100_000  # bounds the double-precision RGBA array that Matplotlib allocates
_MAX_QUALITATIVE_COLORS = 20  # the length of Matplotlib's longest qualitative colormaps
_MERGED_CLASS_COLOR = "black"
# Uncertain classes are blended this far toward white, since hatched full colours look like zones.
_FADE_FRACTION = 0.75


class ColorOptions(NamedTuple):
    """The user's colour options, as in ``GeoDataFrame.plot``."""

    cmap: str | Colormap | None = None
    scheme: str | None = None
    k: int = 5
    vmin: float | None = None
    vmax: float | None = None


class MutedRows(NamedTuple):
    """For each table row whether it is drawn as uncertain, and the legend's ``reason``.

    For continuous maps, ``is_muted`` may also have the shape (panel_count, table_row_count).
    """

    is_muted: Array
    reason: str


def build_color_scale(
    values: Array, diverges: bool | None, limit: float | None, options: ColorOptions
) -> tuple[ScalarMappable, str]:
    """Combine a `ColorScale`'s ``diverges`` and ``limit`` with the user's ``options``.

    Returns
    -------
    mappable : ScalarMappable
        The mapping from values to colours.
    extend : str
        The ends of the colour bar that some values exceed, as ``Figure.colorbar`` takes it.
    """
    scale = ColorScale(diverges, limit)
    values = select_finite_values(values)
    colormap = colormaps.get_cmap(options.cmap or scale.select_colormap(values))
    if options.scheme and len(values) > 1:
        is_centered = scale.is_diverging(values) and not options.cmap
        return _build_classified_mappable(values, colormap, is_centered, options), "neither"
    default_low, default_high = scale.compute_range(values)
    low = default_low if options.vmin is None else options.vmin
    high = default_high if options.vmax is None else options.vmax
    if not low < high:
        raise ValueError(f"The colours would run from {low:g} to {high:g}. Give a vmin below vmax.")
    if values.max() > high:
        extend = "both" if values.min() < low else "max"
    else:
        extend = "min" if values.min() < low else "neither"
    return ScalarMappable(Normalize(low, high), colormap), extend


def _build_classified_mappable(
    values: Array, colormap: Colormap, is_centered: bool, options: ColorOptions
) -> ScalarMappable:
    """Give each class of the scheme one colour. With ``is_centered``, zero is the middle colour."""
    breaks = _compute_scheme_breaks(values, options)
    midpoints = (breaks[1:] + breaks[:-1]) / 2
    if is_centered:
        positions = 0.5 + midpoints / np.abs(midpoints).max() / 2
    else:
        positions = np.linspace(0, 1, len(midpoints))
    # A mapclassify class includes its upper limit, and a BoundaryNorm bin excludes it.
    boundaries = np.append(breaks[0], np.nextafter(breaks[1:], np.inf))
    norm = BoundaryNorm(boundaries, len(midpoints))
    return ScalarMappable(norm, ListedColormap(colormap(positions)))


def _compute_scheme_breaks(values: Array, options: ColorOptions) -> Array:
    """Return the distinct class boundaries of a mapclassify scheme, with both extremes."""
    mapclassify = import_extra("mapclassify", "explore")
    scheme = str(options.scheme)
    values = np.sort(np.clip(values, options.vmin, options.vmax))
    is_fast = scheme.lower().replace("_", "") in _LINEAR_TIME_SCHEMES
    if not is_fast and len(values) > _MAX_CLASSIFIED_VALUES:
        values = values[np.linspace(0, len(values) - 1, _MAX_CLASSIFIED_VALUES).astype(int)]
    with ignore_warning("Not enough unique values"):  # ties only merge classes
        bins = mapclassify.classify(values, scheme, k=options.k).bins
    return np.unique([values[0], *np.clip(bins, values[0], values[-1]), values[-1]])


def _compute_colors(mappable: ScalarMappable, values: Array) -> Array:
    """Return RGBA colours in single precision, since a raster has millions of values."""
    chunks = np.array_split(values, 1 + len(values) // _COLOR_CHUNK_SIZE)
    return np.concatenate([mappable.to_rgba(chunk) for chunk in chunks], dtype=np.float32)


def _draw_panel(
    canvas: MapCanvas,
    ax: Axes,
    colors: Array,
    is_missing: Array,
    muted: MutedRows | None,
    scale_bar: bool,
) -> None:
    """Draw one map. The ``colors`` of missing rows are overwritten with grey."""
    colors[is_missing] = to_rgba(MISSING_COLOR)
    is_muted = None if muted is None else muted.is_muted & ~is_missing
    canvas.draw_layer(ax, colors, is_muted, scale_bar)


def _build_status_handles(
    canvases: Sequence[MapCanvas], is_missing: Array, muted: MutedRows | None
) -> list[Artist]:
    """Return legend handles for uncertain and for missing values, if any are visible."""
    is_visible = np.logical_or.reduce([canvas.is_visible for canvas in canvases])
    handles = []
    if muted is not None and (muted.is_muted & ~is_missing & is_visible).any():
        handles.append(_build_muted_handle(canvases[0], muted.reason))
    if (is_missing & is_visible).any():
        handles.append(Patch(color=MISSING_COLOR, label=MISSING_LABEL))
    return handles


def _build_muted_handle(canvas: MapCanvas, label: str) -> Artist:
    """Return a hatched patch, a hollow marker or a dotted line, by the canvas's geometry type."""
    if canvas.has_polygons:
        return Patch(fc="none", ec=HATCH_COLOR, hatch=HATCH_PATTERN, lw=0.4, label=label)
    if canvas.has_points:
        return Line2D([], [], ls="", marker="o", mfc="none", mec=HOLLOW_EDGE_COLOR, label=label)
    return Line2D([], [], ls=":", color=HOLLOW_EDGE_COLOR, label=label)


def draw_continuous_maps(
    canvases: Sequence[MapCanvas],
    axes: Array,
    values: Array,
    titles: Sequence[Hashable],
    options: ColorOptions,
    scale: ColorScale,
    unit: str = "",
    muted: MutedRows | None = None,
) -> None:
    """Draw several maps with one colour bar, labelled ``unit``.

    ``values`` has the shape (panel_count, table_row_count), with NaN where there is no result.
    ``canvases``, ``axes`` and ``titles`` have one entry for each panel.
    """
    mappable, extend = build_color_scale(values, scale.diverges, scale.limit, options)
    for index, (canvas, ax, title) in enumerate(zip(canvases, axes, titles, strict=True)):
        panel_values = values[index]
        panel_muted = muted and muted._replace(
            is_muted=np.broadcast_to(muted.is_muted, values.shape)[index]
        )
        colors = _compute_colors(mappable, panel_values)
        _draw_panel(
            canvas, ax, colors, np.isnan(panel_values), panel_muted, scale_bar=ax is axes[0]
        )
        ax.set_title(escape_text(title))
    handles = _build_status_handles(canvases, np.isnan(values.sum(axis=0)), muted)
    if handles:
        position: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 0}
        axes[-1].legend(handles=handles, ncols=2, columnspacing=1, fontsize=8, **position)
    _add_colorbar(axes, mappable, extend, unit)


def _add_colorbar(axes: Array, mappable: ScalarMappable, extend: str, label: str) -> None:
    """Add one colour bar to the right of all ``axes``."""
    options: dict[str, Any]
    if len(axes) == 1:
        options = {"cax": axes[0].inset_axes([1.02, 0.12, 0.035, 0.76])}
    else:
        options = {"ax": list(axes), "shrink": 0.6, "aspect": 25, "pad": 0.02}
    if isinstance(mappable.norm, BoundaryNorm):
        options["ticks"] = mappable.norm.boundaries
        options["format"] = lambda value, _: format_legend_number(value)
    colorbar = axes[0].figure.colorbar(mappable, extend=extend, label=escape_text(label), **options)
    colorbar.outline.set_visible(False)


def draw_categorical_maps(
    canvases: Sequence[MapCanvas],
    axes: Array,
    codes: Array,
    names: Sequence[Hashable],
    titles: Sequence[str],
    options: ColorOptions,
    colors: Any = None,
    muted: MutedRows | None = None,
) -> None:
    """Draw the classes on each canvas, with one legend.

    ``codes`` holds an index into ``names`` for each table row, or -1 where there is no result.
    The classes take their colours from ``options.cmap``, else from ``colors``, else from the
    package's palette, in which case the rarest ones are merged if there are too many.
    """
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    legend_codes = np.flatnonzero(counts)
    if options.cmap:
        colors = _sample_colormap(colormaps.get_cmap(options.cmap), len(names))
    elif colors is None:
        legend_codes, colors = _assign_palette_colors(counts)
    colors = to_rgba_array(colors).astype(np.float32)
    row_colors = colors[codes]
    if muted is not None:
        row_colors[muted.is_muted, :3] += _FADE_FRACTION * (1 - row_colors[muted.is_muted, :3])
    for canvas, ax, title in zip(canvases, axes, titles, strict=True):
        _draw_panel(canvas, ax, row_colors.copy(), codes < 0, muted, scale_bar=ax is axes[0])
        ax.set_title(escape_text(title))
    handles: list[Artist] = [
        Patch(color=colors[code], label=escape_text(names[code])) for code in legend_codes.tolist()
    ]
    if counts.sum() > counts[legend_codes].sum():
        handles.append(Patch(color=_MERGED_CLASS_COLOR, label="others"))
    handles += _build_status_handles(canvases, codes < 0, muted)
    if handles:
        ax.legend(handles=handles, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1.2)


def _sample_colormap(colormap: Colormap, class_count: int) -> Array:
    """Cycle through a qualitative colormap, or sample a continuous one at equal steps."""
    if colormap.N <= _MAX_QUALITATIVE_COLORS:
        return colormap(np.arange(class_count) % colormap.N)
    return colormap(np.linspace(0, 1, class_count))


def _assign_palette_colors(counts: Array) -> tuple[Array, Array]:
    """Return the codes of the most frequent classes, and an RGBA colour for every class."""
    palette = to_rgba_array(CATEGORICAL_PALETTE)
    present_codes = np.flatnonzero(counts)
    by_frequency = present_codes[np.argsort(-counts[present_codes], kind="stable")]
    codes = np.sort(by_frequency[: len(palette)])
    colors = np.tile(to_rgba(_MERGED_CLASS_COLOR), (len(counts), 1))
    # A class keeps its colour from map to map, if there are enough colours for all.
    colors[codes] = palette[codes] if len(counts) <= len(palette) else palette[: len(codes)]
    return codes, colors
