"""What a coefficient model returns at some query points."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from .linear_operator import LinearOperator


class LinearPredictor(NamedTuple):
    """The linear predictor of each fitted row, and its leverage. Both have the shape (rows,)."""

    values: Array
    leverage: Array


class CollinearityDiagnostics(NamedTuple):
    """The result fields of these names. ``vif`` has a row for each slope."""

    vif: Array
    cond_num: Array
    cond_centered: Array


@dataclass(frozen=True, eq=False)
class LocalEstimates:
    """The last axis of every array runs over the query points. None means not computed.

    Attributes
    ----------
    coefficients : array of shape (terms, query points)
        NaN where a window has no fit, or does not identify the term.
    linear_predictor : array
        Includes the offset, and is less `RegressionSpec.response_origin`. NaN without a fit.
    is_identified : boolean array
        Whether the window determines the linear predictor at the query point's predictors.
    operator : LinearOperator
        From `OutputLevel.VARIANCES`.
    leverage : array
        The diagonal of the hat matrix. For the fitted rows, from `OutputLevel.VARIANCES`.
    collinearity : CollinearityDiagnostics
        At `OutputLevel.DIAGNOSTICS`.
    ridge : array
        The penalty, if there is a local ridge.
    is_separated : boolean array
        GWR: whether the window's likelihood has no maximum.
    is_unconverged : boolean array
        Whether a GLM's iterations, or those for MGWR's hat matrix, failed to converge.
    standardized_coefficients, term_leverage : arrays of shape (terms, query points)
        MGWR: the coefficients of the standardised variables, and each term's part of ``leverage``.
    """

    coefficients: Array
    linear_predictor: Array
    is_identified: Array
    operator: LinearOperator | None = None
    leverage: Array | None = None
    collinearity: CollinearityDiagnostics | None = None
    ridge: Array | None = None
    is_separated: Array | None = None
    is_unconverged: Array | None = None
    standardized_coefficients: Array | None = None
    term_leverage: Array | None = None

    @property
    def has_fit(self) -> Array:
        """A mask (query points,) of the windows that have any estimate."""
        return ~(np.isnan(self.coefficients).all(axis=0) & np.isnan(self.linear_predictor))

    def to_arrays(self) -> Results:
        """Return the arrays that a fit keeps. Their names are part of the saved-model format."""
        arrays = {
            "coef": self.coefficients,
            "linear_predictor": self.linear_predictor,
            "leverage": self.leverage,
            "ridge": self.ridge,
            "separated": self.is_separated,
            "is_unconverged": self.is_unconverged,
            "standardized": self.standardized_coefficients,
            "term_leverage": self.term_leverage,
            **(self.collinearity._asdict() if self.collinearity else {}),
        }
        return {name: values for name, values in arrays.items() if values is not None}
