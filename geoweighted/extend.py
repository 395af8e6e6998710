"""The public API for writing a new model. The architecture page has an example.

A model is a `Method`, which sums `MomentFeatures` over `Windows` and turns the `Moments` into
`Results`, and a `VariablesModel`, the estimator that creates the method from a `Sample`.
"""

from .bandwidth.criteria import Criterion, cross_validation, mean_loss
from .engine.neighborhoods.jobs import Results
from .engine.neighborhoods.windows import Windows
from .engine.solvers.eigen import normal_log_density
from .engine.summation.features import MomentFeatures
from .engine.summation.moments import Moments
from .estimators.variables import VariablesModel
from .models.method import Method
from .results.fields import Field, LocalResults
from .spatial.locations import Places
from .spatial.sample import Sample

__all__ = [
    "Criterion",
    "Field",
    "LocalResults",
    "Method",
    "MomentFeatures",
    "Moments",
    "Places",
    "Results",
    "Sample",
    "VariablesModel",
    "Windows",
    "cross_validation",
    "mean_loss",
    "normal_log_density",
]
