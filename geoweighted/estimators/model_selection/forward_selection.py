"""The forward selection of a regression's terms."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...bandwidth.selection import BandwidthSelection
from ...engine.runtime import execution
from ...engine.runtime.stages import Stage
from ...exceptions import GeoweightedWarning, MissingDataWarning, emit_warning, format_names
from ...io.raster_input import RasterLike
from ...messages import Hint, Message, Option
from ...models.regression.base import SpatialRegression
from ...models.regression.comparable_fits import (
    InSampleFit,
    compute_comparable_cv_scores,
    compute_gain,
)
from ...models.regression.formula import INTERCEPT, FormulaLike
from ...models.regression.formula_terms import FormulaTerm, FormulaTerms
from ...models.regression.gwr import GWRModel
from ...params.decorators import with_parameters
from ...params.estimators import RegressionParameters
from ...params.spec import get_parameter_specs
from ...results.term_selection import MIN_GAIN, SELECTION_KEY, SelectionRecord
from ...spatial.locations import GeometryLike
from ...spatial.validation import RowValues
from ..gwr import GWR
from ..mgwr import MGWR
from ..operation import DOCSTRING_ENTRIES
from ..regression import RegressionModel
from .screening import GainEstimate, Screen
from .training import TrainingTask, copy_estimator

# Typical parts of the remaining run time. They move the progress bar, and affect no result.
_STEP_PROGRESS_FRACTION = 0.25
_SCREENING_PROGRESS_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class TermSelection[Model: RegressionModel]:
    """What `select_terms` returns.

    Attributes
    ----------
    model : GWR or MGWR
        Fitted with the selected terms, to all rows that have those. Its summary, report and saved
        file state the selection.
    terms : list
        The selected terms in the order of their entry, without the intercept.
    formula : str or (response, predictors)
        The formula of ``model``.
    path : DataFrame
        By step: the ``term`` that entered, the criterion's ``score``, its ``gain`` in units of
        AICc, and the ``effective_parameters``. Step 0 is the intercept alone.
    gains : DataFrame
        By step, the gain that each candidate would have given. The last row shows why the
        selection stopped. A gain that is clearly too low to win may be from a coarse bandwidth
        search, and so an underestimate. NaN for a candidate that was not eligible.
    estimator : GWR or MGWR
        An unfitted copy of the estimator with all candidates. `compare_models` repeats its
        selection in each fold.
    """

    model: Model
    terms: list[Hashable]
    formula: FormulaLike
    path: pd.DataFrame
    gains: pd.DataFrame
    estimator: Model

    def __repr__(self) -> str:
        return self.path.to_string()

    def _repr_html_(self) -> str:
        return self.path.to_html(border=0)


class _Step(NamedTuple):
    """The ``terms`` that a step adds, the ``fit`` with them, and the ``gain`` over the last."""

    terms: list[FormulaTerm]
    fit: InSampleFit
    gain: float


class ForwardSelection:
    """One run of forward selection, on the rows of ``task`` that have every candidate.

    Attributes
    ----------
    formula : FormulaTerms
    row_count : int
    selected_terms : list of FormulaTerm
    gains : list of dict
        For each step, the gains by candidate.
    errors : dict
        By candidate, why its latest model could not be fitted.
    """

    def __init__(self, task: TrainingTask) -> None:
        self.formula, sample = task.read_formula()
        if not self.formula.terms:
            raise ValueError(Message(t"{Option('formula')} has no terms to select from."))
        self.row_count = len(sample)
        self.selected_terms: list[FormulaTerm] = []
        self.gains: list[dict[Hashable, float]] = []
        self.errors: dict[Hashable, ValueError] = {}
        self._slope_columns = sample.places.to_table_order(sample.values)
        self._path: list[tuple[str, float, float, float]] = []
        self._task = _build_scoring_task(task.with_rows(sample.places.rows), self.formula)
        self._current_fit: InSampleFit | None = None

    def run(self) -> list[FormulaTerm]:
        """Add the best candidate for as long as it gains `MIN_GAIN`, and return the terms."""
        if self.formula.has_intercept:
            with execution.enter_stage(Stage(_STEP_PROGRESS_FRACTION / len(self.formula.terms))):
                self._accept_step(
                    _Step([], self._build_task([]).train_model().fit_sample(), np.nan)
                )
        while len(self.selected_terms) < len(self.formula.terms):
            label = f"Selecting term {len(self.selected_terms) + 1}"
            with execution.enter_stage(Stage(_STEP_PROGRESS_FRACTION, label=label)):
                step = self._find_next_step()
            if step is None:
                break
            self._accept_step(step)
        if self._current_fit is None:
            raise next(iter(self.errors.values()))
        return self.selected_terms

    def build_record(self) -> SelectionRecord:
        """Return what the selected model keeps of this run."""
        criterion = "CV" if self._task.estimator.criterion == "cv" else "AICc"
        candidates = [str(term.name) for term in self.formula.terms]
        columns: Any = map(list, zip(*self._path, strict=True))
        return SelectionRecord(candidates, criterion, self.row_count, *columns)

    def find_finished_search(self, method: Any) -> BandwidthSelection | None:
        """Return the last step's bandwidth, if the selected ``method`` would repeat its search.

        That needs the same rows and criterion, and a search that estimates nothing else.
        """
        assert self._current_fit is not None
        last_method = self._current_fit.method
        is_same_search = (
            isinstance(method.solver, GWRModel)
            and method.family.is_linear
            and len(method.sample) == self.row_count
            and method.options.criterion == last_method.options.criterion
        )
        return self._current_fit.selection if is_same_search else None

    def _find_next_step(self) -> _Step | None:
        """Return the best step that gains enough, or None.

        An interaction waits for its marginal terms. If no single term gains enough, it may enter
        together with them, so that an effect that only the interaction has is found.
        """
        additions = [
            [
                other
                for other in [*self.formula.list_marginal_terms(term), term]
                if other not in self.selected_terms
            ]
            for term in self.formula.terms
            if term not in self.selected_terms
        ]
        self.gains.append({})
        return self._find_best_step(
            [terms for terms in additions if len(terms) == 1]
        ) or self._find_best_step([terms for terms in additions if len(terms) > 1])

    def _find_best_step(self, additions: Sequence[list[FormulaTerm]]) -> _Step | None:
        """Search the bandwidth with each of ``additions`` that screening does not rule out."""
        estimates = self._screen_additions(additions)
        ranking = sorted(
            zip(additions, estimates, strict=True), key=lambda pair: -pair[1].upper_bound
        )
        best_step = None
        for index, (terms, estimate) in enumerate(ranking):
            name = terms[-1].name
            self.errors.pop(name, None)
            min_gain = max(MIN_GAIN * len(terms), best_step.gain if best_step else 0)
            if estimate.upper_bound < min_gain:
                self.gains[-1][name] = estimate.gain
                continue
            try:
                with execution.enter_stage(Stage(1 / (len(ranking) - index))):
                    fit = self._build_task(terms).train_model().fit_sample()
            except ValueError as error:
                self.errors[name] = error
                continue
            if self._current_fit is None:  # without an intercept, the best single term starts
                if best_step is None or compute_gain(best_step.fit, fit) > 0:
                    best_step = _Step(terms, fit, np.nan)
                continue
            gain = compute_gain(self._current_fit, fit)
            self.gains[-1][name] = gain
            if gain > min_gain:
                best_step = _Step(terms, fit, gain)
        return best_step

    def _screen_additions(self, additions: Sequence[list[FormulaTerm]]) -> list[GainEstimate]:
        current = self._current_fit
        screen = None if current is None else Screen.from_fit(self._task, current)
        if screen is None:
            return [GainEstimate()] * len(additions)
        is_local = self._task.estimator.global_terms is None
        estimates: dict[int, GainEstimate] = {}
        with execution.enter_stage(Stage(_SCREENING_PROGRESS_FRACTION)):
            if screen.can_share_passes and is_local and self.formula.has_separable_encoding:
                columns = {
                    index: self._slope_columns[terms[0].slope_indices[0]]
                    for index, terms in enumerate(additions)
                    if sum(len(term.slope_indices) for term in terms) == 1
                }
                if columns:
                    column_estimates = screen.estimate_column_gains(np.array([*columns.values()]))
                    estimates.update(zip(columns, column_estimates, strict=True))
            for index, terms in enumerate(additions):
                if index not in estimates:
                    with execution.enter_stage(Stage(1 / (len(additions) - index))):
                        estimates[index] = screen.estimate_model_gain(self._build_task(terms))
        return [estimates[index] for index in range(len(additions))]

    def _build_task(self, added_terms: Sequence[FormulaTerm]) -> TrainingTask:
        return self._task.with_terms(self.formula, [*self.selected_terms, *added_terms])

    def _accept_step(self, step: _Step) -> None:
        statistics = step.fit.statistics
        score = statistics.aicc
        if self._task.estimator.criterion == "cv":
            (score,) = compute_comparable_cv_scores([step.fit], step.fit)
        name = " + ".join(str(term.name) for term in step.terms) or INTERCEPT
        self._path.append((name, score, step.gain, statistics.effective_parameters))
        self.selected_terms += step.terms
        self._current_fit = step.fit


def _build_scoring_task(task: TrainingTask, formula: FormulaTerms) -> TrainingTask:
    """Return the task whose submodels are scored, all by the criterion of the largest one.

    MGWR, and a mixed model of counts, have no leave-one-out score. Under cross-validation a GWR
    with the same options therefore scores their candidates.
    """
    method = _build_largest_method(task, formula)
    task = task.with_options(criterion=method.options.criterion)
    estimator = task.estimator
    if estimator.criterion == "aicc":
        return task
    if not isinstance(estimator, MGWR):
        return task if estimator.family == "gaussian" else task.with_options(global_terms=None)
    options = {name: getattr(estimator, name) for name in get_parameter_specs(RegressionParameters)}
    if pd.api.types.is_dict_like(estimator.bandwidth):
        options["bandwidth"] = None
    return TrainingTask(GWR(**options), task.source)


def _build_largest_method(task: TrainingTask, formula: FormulaTerms) -> SpatialRegression:
    """Return the method with all terms, except those that are aliased with earlier ones."""
    method: Any = None
    try:
        method = task.method
    except ValueError:
        terms: list[FormulaTerm] = []
        for term in formula.terms:
            with suppress(ValueError):
                method = task.with_terms(formula, [*terms, term]).method
                terms.append(term)
        if method is None:
            raise
    return method


def check_selectable(estimator: object) -> None:
    """Refuse an estimator without terms, or with an option that depends on their number."""
    if not isinstance(estimator, RegressionModel):
        raise TypeError(f"select_terms takes a GWR or an MGWR; got {estimator!r:.60}.")
    for name in ("bandwidth", "time_scale") if isinstance(estimator, MGWR) else ():
        value = getattr(estimator, name)
        if pd.api.types.is_list_like(value) and not pd.api.types.is_dict_like(value):
            raise ValueError(
                Message(
                    t"{Hint('select_terms', '--select')} cannot be combined with a list in MGWR's "
                    t"{Option(name)}, which is ambiguous at the step that has as many terms. Give "
                    t"one value, or omit it to search."
                )
            )


@with_parameters(entries=DOCSTRING_ENTRIES)
def select_terms[Model: RegressionModel](
    estimator: Model,
    X: RasterLike,
    y: RowValues = None,
    *,
    geometry: GeometryLike = None,
    sample_weight: RowValues = None,
) -> TermSelection[Model]:
    """Choose among the terms of a regression's formula, by forward selection.

    Each step searches the bandwidth with each remaining term, and adds the best one if it lowers
    the model's criterion by 2 AICc. A categorical predictor or a spline enters whole, and an
    interaction no earlier than its marginal terms. All steps use the rows that have every term.

    Parameters
    ----------
    estimator : GWR or MGWR
        Its formula has the candidates, and its other options apply at every step. It is not
        changed.
    $X
    y : array-like, optional
        The response, as ``fit`` takes it.
    $geometry
    $sample_weight

    Returns
    -------
    TermSelection

    Examples
    --------
    >>> import geoweighted as gw
    >>> tracts = gw.datasets.load("boston")
    >>> gw.select_terms(gw.GWR("home_value ~ population + crime + rooms"), tracts).terms
    ['rooms']
    """
    check_selectable(estimator)
    task = TrainingTask.from_arguments(estimator, X, y, geometry, sample_weight)
    with execution.parallel_context(estimator.n_jobs, estimator.progress):
        with execution.enter_stage(Stage(1)):
            selection = ForwardSelection(task)
            terms = selection.run()
        record = selection.build_record()
        selected_task = task.with_terms(selection.formula, terms)
        known_selection = selection.find_finished_search(selected_task.method)
        model = selected_task.fit_estimator({SELECTION_KEY: asdict(record)}, known_selection)
    _warn_about_selection(selection, len(selected_task.method.sample))
    gains = pd.DataFrame(selection.gains, columns=[term.name for term in selection.formula.terms])
    gains.index = (gains.index + selection.formula.has_intercept).rename("step")
    names = [term.name for term in terms]
    return TermSelection(
        model, names, model.formula, record.build_path(), gains, copy_estimator(estimator)
    )


def _warn_about_selection(selection: ForwardSelection, fitted_row_count: int) -> None:
    if selection.row_count < fitted_row_count:
        message = (
            f"The selection used the {selection.row_count:,} rows that have every candidate. The "
            f"selected model is fitted to {fitted_row_count:,}."
        )
        emit_warning(MissingDataWarning(message))
    if selection.errors:
        error = next(iter(selection.errors.values()))
        names = format_names(selection.errors)
        message = Message(t"The selection skipped {names}, which cannot be added: {error}")
        emit_warning(GeoweightedWarning(message))
