"""From input files to output files, through the estimators' public methods alone.

The command line builds a request and calls `run_workflow`.
"""

from .request import ComparisonRequest, FitRequest, PredictionRequest
lazy from .run import run_workflow

__all__ = ["ComparisonRequest", "FitRequest", "PredictionRequest", "run_workflow"]
