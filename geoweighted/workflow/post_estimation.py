"""Runs a request's post-estimation steps, and prints the main result of each."""

from typing import Any

import pandas as pd

from ..inference.stationarity import NULL_DESCRIPTIONS, StationarityTest
from ..params import post_estimation
from ..params.files import ReportParameters
from ..results.summary import Summary
from .request import FitRequest, Log


def _format_test(test: StationarityTest, summary: Summary) -> str:
    """Return the test's table, and any verdicts of the model's ``summary``, which include it."""
    title = f"Against {len(test.simulated)} {NULL_DESCRIPTIONS[test.null]}"
    sections = {title: test.to_frame(), "Verdicts": summary.sections.get("Verdicts", [])}
    return Summary.from_sections("Test of spatial variation", sections)


def _format_outliers(table: pd.DataFrame) -> str:
    return f"Local outliers: {table['outlier'].sum():,} of {len(table):,} rows"


def run_post_estimation(request: FitRequest, model: Any, log: Log) -> None:
    """Call each requested method of the fitted ``model``, which keeps the results."""
    report = request.select(ReportParameters)
    for step in request.post_estimation:
        arguments = request.select_values(step.parameters)
        if step is not post_estimation.STATIONARITY_TEST:
            arguments["attach"] = False  # a raster's cells would become polygons
        result = getattr(model, step.method)(**arguments)
        match step:
            case post_estimation.STATIONARITY_TEST:
                text = _format_test(result, model.summary(labels=report.labels))
            case post_estimation.OUTLIERS:
                text = _format_outliers(result)
            case post_estimation.COMPOSITE_INDEX:
                text = model.summarize_index(labels=report.labels, row_names=report.row_names)
            case post_estimation.REGIONS:
                text = model.summarize_regions(labels=report.labels)
            case _:
                continue
        log(f"\n{text}")
