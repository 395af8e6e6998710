"""Figures as image files, and as SVG inside a report."""

import io
from collections.abc import Callable
from html import escape
from pathlib import Path

lazy import matplotlib as mpl
lazy from matplotlib.figure import Figure

from ..exceptions import ignore_warning
from ..io.atomic_write import check_output_path, write_atomically

type DrawFunction = Callable[..., object]  # takes ax=

FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_FILE_DPI = 200
_EMBEDDED_DPI = 110  # of the rasterised parts of an SVG
_WIDE_FIGURE_INCHES = 7  # a wider one scrolls on a narrow screen


def write_figure(draw: DrawFunction, path: str | Path, overwrite: bool) -> None:
    """Draw a figure, and write it in the format that the extension of ``path`` names."""
    path = check_output_path(path, overwrite, FIGURE_SUFFIXES)
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        _draw_figure(draw).savefig(temporary_path, dpi=_FILE_DPI, bbox_inches="tight")


def render_figure_html(caption: str, draw: DrawFunction) -> str:
    """Return a captioned SVG. Its text stays text, so the browser's fonts cover any script."""
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with mpl.rc_context({"svg.fonttype": "none"}), ignore_warning("Glyph .* missing"):
        figure = _draw_figure(draw)
        figure.savefig(
            buffer, format="svg", dpi=_EMBEDDED_DPI, bbox_inches="tight", metadata=no_metadata
        )
    svg = "<svg" + buffer.getvalue().partition("<svg")[2]
    css_class = "wide" if figure.get_figwidth() > _WIDE_FIGURE_INCHES else ""
    content = f"<figcaption>{escape(caption)}</figcaption><div>{svg}</div>"
    return f'<figure class="{css_class}">{content}</figure>'


def _draw_figure(draw: DrawFunction) -> Figure:
    """Draw on a figure that pyplot does not manage, so that no notebook displays it."""
    figure = Figure()
    draw(ax=figure)
    return figure
