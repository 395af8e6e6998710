"""Assembles the self-contained HTML report."""

from collections.abc import Hashable, Mapping
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..io.atomic_write import check_output_path, write_atomically
from ..messages import Message, Option, render_message
from ..models.fitted_model import FittedModel
from ..results.labels import Labels
from ..results.post_estimation import PostEstimationResults
from ..results.summary import Section, Summary
from ..results.term_selection import add_selection_sections
from .figures import DrawFunction, render_figure_html
from .interpretation import Interpretation
from .methods import build_methods_paragraph
from .ranking import build_ranking_table
from .references import REFERENCES
from .template import PAGE_TEMPLATE
lazy from .gwda import DiscriminantInterpretation
lazy from .gwsummary import SummaryInterpretation
lazy from .pca import PCAInterpretation
lazy from .regression import LoessInterpretation, RegressionInterpretation

REPORT_SUFFIXES = (".html", ".htm")
_GLOBAL_FINDING = Message(
    t"The model is global: it has equal weights, so its estimates do not vary from place to place. "
    t"For local results anyway, give {Option('bandwidth')} a finite value."
)


class ReportOptions(NamedTuple):
    """The arguments of ``to_html`` that word the report."""

    title: str | None
    labels: Labels
    row_names: Hashable


def write_report(
    fit: FittedModel[Any],
    findings: PostEstimationResults,
    figures: Mapping[str, DrawFunction],
    options: ReportOptions,
    path: str | Path | None,
    overwrite: bool,
) -> str:
    """Return the report, and write it to ``path`` if that is given. ``figures`` are by caption."""
    output_path = None if path is None else check_output_path(path, overwrite, REPORT_SUFFIXES)
    summary = add_selection_sections(fit.build_summary(options.labels), findings, options.labels)
    interpretation = _build_interpretation(fit, findings, summary, options.labels)
    html = _render_page(interpretation, figures, options)
    if output_path is not None:
        with write_atomically(output_path, overwrite=overwrite) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8")
    return html


def add_verdicts(
    summary: Summary, fit: FittedModel[Any], findings: PostEstimationResults, labels: Labels
) -> Summary:
    """Return ``summary`` with the model's verdicts, if it has any, before the notes."""
    sections = dict(summary.sections)
    notes = sections.pop("Notes", [])
    verdicts = _build_interpretation(fit, findings, summary, labels).list_verdicts()
    return Summary.from_sections(
        summary.heading, {**sections, "Verdicts": verdicts, "Notes": notes}
    )


def _build_interpretation(
    fit: FittedModel[Any], findings: PostEstimationResults, summary: Summary, labels: Labels
) -> Interpretation[Any]:
    """Return the interpretation of the fit's kind of model, or else the general one."""
    classes: tuple[type[Interpretation[Any]], ...] = (
        PCAInterpretation,
        SummaryInterpretation,
        DiscriminantInterpretation,
        RegressionInterpretation,
        LoessInterpretation,
        Interpretation,
    )
    selected = next(cls for cls in classes if isinstance(fit.method, cls.method_type))
    return selected(fit, findings, summary, labels)


def _render_page(
    interpretation: Interpretation[Any], figures: Mapping[str, DrawFunction], options: ReportOptions
) -> str:
    summary = interpretation.summary
    tables = dict(summary.sections)
    notes = tables.pop("Notes", [])
    if (test := interpretation.findings.test) is not None:
        test_table = test.to_frame().rename(index=options.labels.format_column)
        tables["Test of spatial variation"] = test_table
    ranking = build_ranking_table(
        interpretation.fit.sample, interpretation.findings, options.labels, options.row_names
    )
    methods = build_methods_paragraph(interpretation)
    return PAGE_TEMPLATE.format(
        title=escape(options.title or summary.heading),
        findings=_render_sections({"Findings": _list_findings(interpretation)}),
        notes=_render_sections({"Notes": notes}),
        tables=_render_sections({**ranking, **interpretation.build_sections(), **tables}),
        figures="\n".join(
            render_figure_html(f"Figure {number}. {caption}", draw)
            for number, (caption, draw) in enumerate(figures.items(), 1)
        ),
        methods=escape(methods),
        references="".join(
            f"<p>{escape(reference)}</p>"
            for citation, reference in REFERENCES.items()
            if citation in methods
        ),
    )


def _list_findings(interpretation: Interpretation[Any]) -> list[str]:
    """Return the paragraphs of the section Findings, after a notice if the model is global."""
    fit = interpretation.fit
    if np.isnan(fit.results[fit.method.primary_field_name]).all():
        return ["No place has a result. The notes say why."]
    paragraphs = list(interpretation.describe_results())
    if fit.is_geographic and fit.selection.is_global(fit.weighting):
        paragraphs.insert(0, render_message(_GLOBAL_FINDING))
    return paragraphs


def _render_sections(sections: Mapping[str, Section]) -> str:
    return Summary.from_sections("", dict(sections)).render_sections_html("h2")
