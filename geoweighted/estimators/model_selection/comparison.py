"""The comparison of models, in the sample and by cross-validation."""

from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from ...engine import Array
from ...engine.runtime import execution
from ...engine.runtime.stages import Stage
from ...exceptions import (
    ConvergenceWarning,
    MissingDataWarning,
    emit_warning,
    format_names,
    ignore_warning,
)
from ...io.raster_input import RasterLike
from ...messages import Message, Option
from ...models.held_out import Loss, build_loss
from ...models.regression.base import SpatialRegression
from ...models.regression.comparable_fits import InSampleFit, compute_comparable_aiccs
from ...models.regression.formula import FormulaLike
from ...models.regression.loess import LocalPolynomialRegression
from ...params.decorators import with_parameters
from ...params.estimators import KernelParameters, RegressionParameters, Seed
from ...params.model_selection import FoldParameters
from ...params.spec import get_parameter_specs, validate_parameters
from ...spatial.locations import GeometryLike, resolve_layer
from ...spatial.validation import RowValues
from ..base import LocalModel
from ..gwr import GWR
from ..mgwr import MGWR
from ..operation import DOCSTRING_ENTRIES
from .cross_validation import Candidate, Folds
from .forward_selection import TermSelection
from .training import TrainingTask

type Model = LocalModel[Any] | TermSelection[Any]

_IN_SAMPLE_COLUMNS = ["aicc", "effective_parameters", "morans_i"]
_RESPONSE_TOLERANCE = 1e-9  # of the response's range; allows for rounding error
# The global model keeps the dates, within which Moran's I is computed, and gives them no weight.
_GLOBAL_OPTIONS = frozendict(
    bandwidth="global", fixed=False, min_neighbors=0, distances=None, past_only=False
)


def _build_default_models(formula: FormulaLike, options: Mapping[str, Any]) -> dict[str, Model]:
    """Return the models that a formula stands for, by name."""
    if unknown := options.keys() - (get_parameter_specs(RegressionParameters).keys() - {"formula"}):
        raise TypeError(
            f"compare_models takes only the options that GWR and MGWR share; got "
            f"{format_names(sorted(unknown))}. For others, pass a mapping from names to models."
        )
    time_scale = None if options.get("time") is None else 0
    global_model = GWR(formula, **{**options, **_GLOBAL_OPTIONS, "time_scale": time_scale})
    return {
        "OLS" if global_model.family == "gaussian" else "GLM": global_model,
        "GWR": GWR(formula, **options),
        "MGWR": MGWR(formula, **options),
    }


def _resolve_models(models: Any, options: Mapping[str, Any]) -> Mapping[Any, Model]:
    """Validate the argument ``models``, and expand a formula."""
    is_pair = isinstance(models, tuple) and not any(isinstance(item, LocalModel) for item in models)
    if isinstance(models, str) or is_pair:
        return _build_default_models(models, options)
    if not isinstance(models, Mapping) or not models:
        raise TypeError(
            "models must be a formula, or a mapping from names to models, such as "
            f"{{'narrow': GWR(formula, bandwidth=50)}}; got {models!r:.60}."
        )
    if options:
        raise TypeError(
            f"The options {format_names(options)} apply only if models is a formula. Give them to "
            "each model."
        )
    for name, model in models.items():
        if not isinstance(model, LocalModel | TermSelection):
            raise TypeError(
                f"The model {name!r} must be an estimator of geoweighted, or the result of "
                f"select_terms; got {model!r:.60}."
            )
    return models


def _get_estimator(model: Model) -> LocalModel[Any]:
    return model.estimator if isinstance(model, TermSelection) else model


def _read_candidate(name: Hashable, model: Model, *arguments: Any) -> Candidate:
    """Read the ``arguments`` of ``fit`` for one model."""
    task = TrainingTask.from_arguments(_get_estimator(model), *arguments)
    if not isinstance(model, TermSelection):
        return Candidate.from_task(name, task, None)
    return Candidate.from_task(name, task, TrainingTask.from_arguments(model.model, *arguments))


def _find_shared_rows(candidates: Sequence[Candidate]) -> Array:
    """Return the positions of the rows that every model can use, and warn about the others."""
    row_count = len(candidates[0].task.source.table)
    rows = reduce(np.intersect1d, [np.sort(candidate.rows) for candidate in candidates])
    if not len(rows):
        raise ValueError("No row has the values of all models.")
    if len(rows) < row_count:
        message = (
            f"{row_count - len(rows):,} of {row_count:,} rows have missing values in at least one "
            "model. They are left out of all."
        )
        emit_warning(MissingDataWarning(message))
    return rows


def _check_same_target(candidates: Sequence[Candidate], rows: Array) -> str:
    """Return the name of the loss. Raise ValueError unless all models explain the same values."""
    first, *others = (build_loss(candidate.full_task.method) for candidate in candidates)
    for candidate, loss in zip(candidates[1:], others, strict=True):
        pair = f"The models {candidates[0].name!r} and {candidate.name!r}"
        if loss.name != first.name:
            raise ValueError(
                f"{pair} cannot be compared: their losses are the {first.name} and the {loss.name}."
            )
        if first.get_response() is None:
            if set(loss.method.sample.names) != set(first.method.sample.names):
                raise ValueError(f"{pair} cannot be compared: they have different variables.")
            continue
        expected, actual = (_read_response(item)[rows] for item in (first, loss))
        if np.abs(actual - expected).max() > _RESPONSE_TOLERANCE * np.ptp(expected):
            raise ValueError(
                f"{pair} cannot be compared: their responses differ, or are on different scales."
            )
    return first.name


def _read_response(loss: Loss[Any]) -> Array:
    """Return the response of a model that has one, in the table's order."""
    return loss.method.sample.places.to_table_order(np.asarray(loss.get_response(), float))


def _fit_all_rows(candidate: Candidate, rows: Array) -> tuple[InSampleFit | None, list[float]]:
    """Return a regression's fit, and the values of `_IN_SAMPLE_COLUMNS`, NaN if undefined."""
    task = candidate.full_task
    if not isinstance(task.method, SpatialRegression | LocalPolynomialRegression):
        return None, [np.nan] * len(_IN_SAMPLE_COLUMNS)
    if len(rows) < len(task.method.sample):
        task = task.with_rows(rows)
    if isinstance(task.method, LocalPolynomialRegression):
        with ignore_warning(r"[\d,]+ of [\d,]+ rows have missing values \(", MissingDataWarning):
            return None, [np.nan, task.fit_estimator({}).effective_parameters_, np.nan]
    model = task.train_model()
    if not (model.selection.has_converged and getattr(model.method.solver, "has_converged", True)):
        message = Message(
            t"The model {candidate.name!r} did not converge, so its scores are provisional. Fit it "
            t"alone for the cause."
        )
        emit_warning(ConvergenceWarning(message))
    fit = model.fit_sample()
    return fit, [np.nan, fit.statistics.effective_parameters, fit.compute_residual_morans_i()]


def _compute_aiccs(fits: Sequence[InSampleFit]) -> list[float]:
    """Return AICc at the dispersion of the largest model, or NaN if the likelihoods differ."""
    if len({(fit.method.family.name, fit.method.options.dispersion) for fit in fits}) > 1:
        return [np.nan] * len(fits)
    largest = max(fits, key=lambda fit: np.nan_to_num(fit.statistics.effective_parameters))
    return compute_comparable_aiccs(fits, largest)


def _summarize_losses(
    names: Sequence[Hashable], losses: Array, folds: Folds, weights: Array | None
) -> dict[str, Any]:
    """Return the columns of cross-validation, from ``losses`` (models, held-out rows)."""
    rows = folds.test_rows
    is_missing = np.isnan(losses)
    unpredicted_counts = [len(np.unique(rows[mask])) for mask in is_missing]
    row_weights = np.ones(len(rows)) if weights is None else weights[rows]
    is_scored = ~is_missing.any(axis=0) & (row_weights > 0)
    if not is_scored.any():
        counts = ", ".join(
            f"{name}: {count:,}" for name, count in zip(names, unpredicted_counts, strict=True)
        )
        raise ValueError(
            Message(
                t"No held-out row has a prediction from every model (unpredicted rows: {counts}). "
                t"Use a wider {Option('bandwidth')}, or hold out smaller blocks."
            )
        )
    losses = losses[:, is_scored]
    fractions = row_weights[is_scored] / row_weights[is_scored].sum()
    mean_losses = losses @ fractions
    best = np.argmin(mean_losses)
    # The cluster-robust standard error of a weighted mean.
    residuals = (losses - losses[best] - (mean_losses - mean_losses[best])[:, None]) * fractions
    _, clusters = np.unique(folds.cluster_ids[rows[is_scored]], return_inverse=True)
    cluster_sums = np.array([np.bincount(clusters, values) for values in residuals])
    cluster_count = clusters.max() + 1
    variances = (cluster_sums**2).sum(axis=1) * cluster_count / (cluster_count - 1)
    return {
        "cv_loss": mean_losses,
        "cv_loss_se": np.sqrt(variances),
        "n_unpredicted": unpredicted_counts,
    }


@with_parameters(FoldParameters, entries=DOCSTRING_ENTRIES)
def compare_models(
    models: FormulaLike | Mapping[Any, Model],
    X: RasterLike,
    y: RowValues = None,
    *,
    cv: Any = 5,
    groups: RowValues = None,
    geometry: GeometryLike = None,
    sample_weight: RowValues = None,
    random_state: Seed = 0,
    **options: Any,
) -> pd.DataFrame:
    """Compare models by AICc and by their loss on held-out rows.

    Each fold searches its own bandwidths, on its training rows alone. All models are fitted to
    the rows that they all can use, and scored on the rows that they all predict.

    Parameters
    ----------
    models : formula or mapping
        A formula stands for the rows OLS (for other families, GLM), GWR and MGWR. A mapping gives
        estimators by name, which are not changed, and which must explain the same values. For a
        result of `select_terms`, each fold repeats the selection.
    $X
    y : array-like, optional
        The response, as ``fit`` takes it.
    cv : int, splitter or iterable, default 5
        A number of folds, which hold out whole sites at random; a scikit-learn splitter, such as
        `SpatialKFold`; or pairs of training and test positions.
    groups : column name or array-like, optional
        Labels of rows that are held out together, in place of the sites. A splitter gets them.
    $geometry
    sample_weight : column name or array-like, optional
        The weight of each row, in the fits and in the loss.
    random_state : int, Generator or None, default 0
        The seed of the folds, if ``cv`` is a number.
    **options
        With a formula, options that GWR and MGWR share, such as ``family`` and ``offset``.

    Returns
    -------
    DataFrame
        By model, with the name of the loss in ``attrs["loss"]``.

        - ``aicc``, ``effective_parameters`` and ``morans_i`` (of the residuals) describe the fit
          to all rows, and are NaN for a model without them. For counts, every AICc has the
          dispersion and θ of the largest model, and is NaN if the families differ.
        - ``cv_loss`` is the mean held-out loss: a regression's squared error or deviance, GWDA's
          log loss, GWPCA's unexplained share, or the standardised squared error of GWSummary's
          means.
        - ``cv_loss_se`` is the standard error of its difference from the lowest one, clustered by
          site, block or group.
        - ``n_unpredicted`` counts the held-out rows that the model could not predict.

    Examples
    --------
    >>> import geoweighted as gw
    >>> tracts = gw.datasets.load("boston")
    >>> gw.compare_models("home_value ~ rooms", tracts)["cv_loss"].round().to_dict()
    {'OLS': 44.0, 'GWR': 16.0, 'MGWR': 15.0}
    """
    models = _resolve_models(models, options)
    first_estimator = _get_estimator(next(iter(models.values())))
    validate_parameters(get_parameter_specs(KernelParameters), vars(first_estimator))
    with (
        execution.parallel_context(first_estimator.n_jobs, first_estimator.progress),
        execution.enter_stage(Stage(1)),
    ):
        candidates = [
            _read_candidate(name, model, X, y, geometry, sample_weight)
            for name, model in models.items()
        ]
        rows = _find_shared_rows(candidates)
        loss_name = _check_same_target(candidates, rows)
        tasks = [candidate.full_task for candidate in candidates]
        located_task = next((task for task in tasks if task.is_geographic), tasks[0])
        locations = located_task.source.arguments.get("geometry")
        if locations is None and (geometry is not None or isinstance(X, gpd.GeoDataFrame)):
            _, locations = resolve_layer(X, geometry)  # LWLR ignores them, but its folds do not
        folds = Folds.from_splitter(cv, located_task, locations, rows, groups, random_state)

        table = pd.DataFrame(
            np.nan, pd.Index(list(models), name="model", tupleize_cols=False), _IN_SAMPLE_COLUMNS
        )
        fits = {}
        losses = []
        for index, candidate in enumerate(candidates):
            with execution.enter_stage(Stage(1 / (len(candidates) - index))):
                with execution.enter_stage(Stage(1 / (len(folds.folds) + 1))):
                    fit, table.iloc[index] = _fit_all_rows(candidate, rows)
                losses.append(candidate.cross_validate(folds))
            if fit is not None:
                fits[index] = fit
        if fits:
            table.iloc[list(fits), 0] = _compute_aiccs(list(fits.values()))
        weights = located_task.source.read_weights()
        table = table.assign(**_summarize_losses(list(models), np.array(losses), folds, weights))
    table.attrs["loss"] = loss_name
    return table
