"""The decorator of the estimators' public methods, and the docstring entries that they share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from ..engine.runtime import execution
from ..params.decorators import with_parameters
from ..params.spec import get_parameter_specs, validate_parameters

DOCSTRING_ENTRIES = {
    "X": """X : GeoDataFrame, DataFrame, array or raster
    The rows. A table without geometries needs ``geometry``.""",
    "geometry": """geometry : GeoSeries, array or column name, optional
    The location of each row. With a layer, distances are measured from these locations, and the
    output keeps the layer's geometries.""",
    "sample_weight": """sample_weight : column name or array-like, optional
    A non-negative weight for each row, which multiplies the kernel weights.""",
    "at": """at : GeoDataFrame, GeoSeries or raster, optional
    Evaluate the model at these locations, and not at the fitted rows. Results that need columns
    which they lack are left out.""",
    "time": """time : date, number, column name or array-like, optional
    For a model fitted with ``time``: one time for all rows, or one for each. By default, their
    own column of times.""",
    "distances": """distances : array, DataFrame or sparse matrix, optional
    For a model fitted with ``distances``: those from each new row to each fitted row.""",
    "offset": """offset : column name or array-like, optional
    The exposure of each row. It is needed only if the fit's offset was not a column name.""",
    "path": """path : str or Path
    The file to write.""",
    "findings": """findings : bool, default False
    Add the results of the latest test, intervals, composite index, regions and outliers.""",
    "attach": """attach : bool, default True
    False returns the result columns alone, without the layer's columns and geometries.""",
    "attach_to": """attach_to : DataFrame, optional
    A table with the same rows, whose columns are written in place of the input's. A loaded model
    holds only the columns that it uses.""",
    "fitted_name": """fitted_name : str, default 'fitted'
    The name of a regression's fitted values, such as ``'predicted'`` for new rows.""",
    "interval_level": """level : float, default 0.95
    The coverage of the interval.""",
    "score_weight": """sample_weight : column name or array-like, optional
    The weight of each row in the score.""",
}


def operation[Function: Callable[..., Any]](
    *parameter_sets: type,
) -> Callable[[Function], Function]:
    """Decorate a public method: validate its arguments, and give it threads and a progress bar.

    The lines ``$name`` in its docstring become the entries of ``parameter_sets``, or shared ones.
    """

    def decorate(method: Function) -> Function:
        validated_method = with_parameters(*parameter_sets, entries=DOCSTRING_ENTRIES)(method)

        @wraps(validated_method)
        def run_method(estimator: Any, *args: object, **kwargs: object) -> object:
            validate_parameters(get_parameter_specs(estimator.__class__), vars(estimator))
            with execution.parallel_context(estimator.n_jobs, estimator.progress):
                return validated_method(estimator, *args, **kwargs)

        return cast(Function, run_method)

    return decorate
