"""Evaluation of a formula by formulaic, with this package's corrections to its transforms."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelMatrix, ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning
from formulaic.materializers import PandasMaterializer
from formulaic.transforms import TRANSFORMS, basis_spline, stateful_transform

from ...engine import Array
from ...exceptions import format_names, ignore_warning


class SplineRangeError(ValueError):
    """The rows flagged by ``is_outside`` lie outside the fitted range of a ``bs()`` term."""

    def __init__(self, is_outside: Array) -> None:
        super().__init__("Some values lie outside the fitted range of bs().")
        self.is_outside = is_outside


@stateful_transform
def _evaluate_spline(x: Array, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
    """Evaluate ``bs()``. Raise `SplineRangeError` for new rows that need an ``extrapolation``."""
    if "knots" in _state and options.get("extrapolation", "na") == "na":
        is_outside = np.asarray((x < _state["lower_bound"]) | (x > _state["upper_bound"]))
        if is_outside.any():
            raise SplineRangeError(is_outside)
    return basis_spline(x, *args, _state=_state, **options)


FORMULA_FUNCTIONS: Mapping[str, Callable[..., Any]] = TRANSFORMS | {
    "exp10": lambda x: 10.0**x,  # formulaic's gives x to the 10th
    "bs": _evaluate_spline,
}


def build_model_matrix(
    source: SimpleFormula | ModelSpec,
    data: pd.DataFrame,
    function_aliases: Mapping[str, str],
    output: str,
) -> ModelMatrix:
    """Evaluate ``source`` on ``data``, as formulaic's ``output`` type, without dropping rows.

    ``function_aliases`` maps further names to those in `FORMULA_FUNCTIONS`. Raises ValueError for
    a category that is not among a factor's levels.
    """
    context = {
        **FORMULA_FUNCTIONS,
        **{alias: FORMULA_FUNCTIONS[name] for alias, name in function_aliases.items()},
    }
    materializer = PandasMaterializer(data, context=context)
    with (
        ignore_warning("Data has categories outside", DataMismatchWarning),
        ignore_warning("Constructing a Categorical with a dtype and values containing non-null"),
    ):
        matrix = materializer.get_model_matrix(source, na_action="ignore", output=output)
    # formulaic only warns of an unknown category, and encodes it as zeros.
    for expression, (_, state) in matrix.model_spec.encoder_state.items():
        if "categories" in state:
            values = pd.Series(materializer.factor_cache[expression].values.__wrapped__)
            unknown = values[~values.isin(state["categories"])]
            if len(unknown):
                raise ValueError(
                    f"{expression} has the categories {format_names(unknown.unique())}, which are "
                    f"not among its levels, {format_names(state['categories'], 20)}."
                )
    return matrix
