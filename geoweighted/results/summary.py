"""A fitted model's summary, as text and as HTML."""

import textwrap
from collections.abc import Hashable, Iterable
from html import escape

import numpy as np
import pandas as pd

from ..engine import Array
from ..exceptions import ignore_warning
from .labels import Labels

# A table, named values, or notes.
type Section = pd.DataFrame | dict[str, object] | list[str]

_NOTE_WIDTH = 88  # characters


class Summary(str):
    """A model's summary: a string that also displays as tables in a notebook.

    Attributes
    ----------
    heading : str
        The name of the model.
    sections : dict
        Each table, mapping of named values or list of notes, by its title.
    """

    heading: str
    sections: dict[str, Section]

    @classmethod
    def from_sections(
        cls, title: str, sections: dict[str, Section], labels: Labels | None = None
    ) -> Summary:
        """Format the sections that are not empty, with display ``labels`` for variables."""
        sections = {
            name: _apply_labels(section, labels) if labels else section
            for name, section in sections.items()
            if len(section)
        }
        blocks = [f"{title}\n{'=' * len(title)}"]
        for name, section in sections.items():
            blocks.append(f"{name}\n{textwrap.indent(_render_text(section), '  ')}")
        summary = cls("\n\n".join(blocks))
        summary.heading = title
        summary.sections = sections
        return summary

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """A DataFrame for each section but the notes, by its title."""
        return {
            name: pd.Series(section, dtype=object).to_frame("value")
            if isinstance(section, dict)
            else section.copy()
            for name, section in self.sections.items()
            if not isinstance(section, list)
        }

    def __repr__(self) -> str:
        return str(self)

    def render_sections_html(self, tag: str) -> str:
        """Return the sections as HTML, with their titles in ``tag`` elements such as ``h4``."""
        return "".join(
            f"<section><{tag}>{escape(name)}</{tag}>{_render_html(section)}</section>"
            for name, section in self.sections.items()
        )

    def to_html(self) -> str:
        """Render the summary as HTML.

        Returns
        -------
        str
            One ``div`` element.
        """
        # The classes keep MathJax from reading dollar signs in names as formulas.
        opening = '<div class="geoweighted tex2jax_ignore mathjax_ignore">'
        return f"{opening}<h3>{escape(self.heading)}</h3>{self.render_sections_html('h4')}</div>"

    _repr_html_ = to_html


class NameList(tuple[Hashable, ...]):
    """Variables or terms in a setting, which print as a list."""

    def __str__(self) -> str:
        return ", ".join(map(str, self))


def _apply_labels(section: Section, labels: Labels) -> Section:
    """Replace the names in a table's index, or in a `NameList`, by their display labels."""
    if isinstance(section, pd.DataFrame):
        return section.rename(index=labels)
    if isinstance(section, dict):
        return {
            key: str(NameList(map(labels, value))) if isinstance(value, NameList) else value
            for key, value in section.items()
        }
    return section


def build_quantile_table(
    values: Array, names: Iterable[Hashable], global_values: Array | None = None
) -> pd.DataFrame:
    """Tabulate the five-number summary of each row of ``values``, beside its global value."""
    with ignore_warning("All-NaN slice", RuntimeWarning):
        quantiles = np.nanquantile(values, [0, 0.25, 0.5, 0.75, 1], axis=1).T
    table = pd.DataFrame(quantiles, list(names), ["min", "25%", "median", "75%", "max"])
    if global_values is not None:
        table.insert(0, "global", global_values)
    return table


def format_value(value: object) -> str:
    """Format a table cell: a float with at least four significant digits, and NaN as a dash."""
    if isinstance(value, str | bool | np.bool_ | NameList):
        return str(value)
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if not isinstance(value, float) or np.isnan(value):
        return "-"
    return f"{value:,.1f}" if 1000 <= abs(value) < 1e9 else f"{value:#.4g}"


def _render_text(section: Section) -> str:
    if isinstance(section, pd.DataFrame):
        return str(section.map(format_value).to_string())
    if isinstance(section, dict):
        width = max(map(len, section))
        return "\n".join(f"{key:{width}}  {format_value(value)}" for key, value in section.items())
    return "\n".join(
        textwrap.fill(f"- {note}", _NOTE_WIDTH, subsequent_indent="  ") for note in section
    )


def _render_html(section: Section) -> str:
    if isinstance(section, pd.DataFrame):
        return str(section.map(format_value).to_html(border=0))
    if isinstance(section, dict):
        cell_style = 'style="text-align:left"'
        rows = "".join(
            f"<tr><th {cell_style}>{escape(key)}</th>"
            f"<td {cell_style}>{escape(format_value(value))}</td></tr>"
            for key, value in section.items()
        )
        return f"<table>{rows}</table>"
    return f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in section)}</ul>"
