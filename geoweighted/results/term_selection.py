"""The record of a forward selection, and its wording in the summary and the report."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from ..exceptions import format_count
from .labels import Labels
from .post_estimation import PostEstimationResults
from .summary import Summary

SELECTION_KEY = "select_terms"  # in `PostEstimationResults.options`, which a saved model keeps
MIN_GAIN = 2  # in units of AICc: the conventional smallest difference that counts as evidence


@dataclass(frozen=True)
class SelectionRecord:
    """How a regression's terms were selected. The fields are part of the saved-model format.

    Attributes
    ----------
    candidates : list of str
        The terms of the given formula.
    criterion : {"AICc", "CV"}
    row_count : int
        The number of rows that have every candidate, on which the selection ran.
    steps : list of str
        What each step added. The first is "Intercept", if the formula has one.
    scores, gains, effective_parameters : list of float
        After each step. A gain is in units of AICc, and NaN for the first step.
    """

    candidates: list[str]
    criterion: str
    row_count: int
    steps: list[str]
    scores: list[float]
    gains: list[float]
    effective_parameters: list[float]

    @classmethod
    def from_findings(cls, findings: PostEstimationResults) -> Self | None:
        """Return the record in ``findings``, or None if the terms were not selected."""
        entry = findings.options.get(SELECTION_KEY)
        return None if entry is None else cls(**entry)

    def build_path(self) -> pd.DataFrame:
        """Return the columns ``term``, ``score``, ``gain`` and ``effective_parameters`` by step."""
        columns = {
            "term": self.steps,
            "score": self.scores,
            "gain": self.gains,
            "effective_parameters": self.effective_parameters,
        }
        return pd.DataFrame(columns).rename_axis("step")

    def describe_method(self, labels: Labels) -> str:
        """Return the sentences on the method, and on its effect on inference."""
        rule = f"lower AICc by {MIN_GAIN}"
        if self.criterion == "CV":
            rule = f"lower the cross-validation score by the equivalent of {MIN_GAIN} AICc"
        return (
            f"The terms were chosen by forward selection on {self.row_count:,} rows, from "
            f"{format_count(len(self.candidates), 'candidate')} "
            f"({', '.join(map(labels, self.candidates))}); each had to {rule}. P-values and "
            "intervals do not allow for the selection, so they are optimistic."
        )


def add_selection_sections(
    summary: Summary, findings: PostEstimationResults, labels: Labels
) -> Summary:
    """Return ``summary`` with the table and the note of any selection in ``findings``."""
    if (record := SelectionRecord.from_findings(findings)) is None:
        return summary
    headings = {"score": record.criterion, "effective_parameters": "parameters"}
    table = record.build_path().set_index("term").rename_axis(None)
    sections = dict(summary.sections)
    notes = sections.pop("Notes", [])
    sections["Forward selection"] = table.rename(index=labels, columns=headings)
    sections["Notes"] = [*map(str, notes), record.describe_method(labels)]
    return Summary.from_sections(summary.heading, sections)
