"""The folds of a comparison, and each model's losses on their held-out rows."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from ...engine import Array
from ...engine.runtime import execution
from ...engine.runtime.stages import Stage
from ...exceptions import GeoweightedWarning, emit_warning, format_count
from ...messages import Hint, Message
from ...models.held_out import build_loss
from ...models.regression.formula_terms import FormulaTerms
from ...params.estimators import Seed
from ...params.model_selection import MIN_FOLD_COUNT
from ...params.validation import check_count
from ...spatial.folds import Fold, Sites, split_groups
from ...spatial.validation import RowValues, require_rows, resolve_column
from ..regression import RegressionModel
from .forward_selection import ForwardSelection
from .splitter import SpatialKFold
from .training import TrainingTask


@dataclass(frozen=True, eq=False)
class Folds:
    """The folds that all models of a comparison share.

    Attributes
    ----------
    folds : list of Fold
        Of the rows that every model can use.
    cluster_ids : array of shape (table rows,)
        The site, block or group of each row. Losses within one may be correlated.
    """

    folds: list[Fold]
    cluster_ids: Array

    @classmethod
    def from_splitter(
        cls,
        cv: Any,
        task: TrainingTask,
        locations: Any,
        rows: Array,
        groups: RowValues,
        random_state: Seed,
    ) -> Self:
        """Split the table of ``task`` as ``cv`` says, and keep only ``rows`` in each fold.

        ``locations`` are the rows' geometries or cells, or None if they have none.
        """
        table = task.source.table
        labels = None if groups is None else resolve_column(table, groups, "groups")
        if labels is None:
            cluster_ids = _identify_sites(task, locations)
        elif labels.iloc[rows].isna().any():
            raise ValueError("groups has missing values. Give every row a group.")
        else:
            cluster_ids, _ = labels.factorize(sort=True)
        is_used = np.isin(np.arange(len(table)), rows)
        folds: Iterable[Fold]
        if isinstance(cv, SpatialKFold):
            if groups is not None:
                raise ValueError("groups cannot be combined with SpatialKFold, which makes blocks.")
            cluster_ids = cv.assign_blocks(table, locations)
            folds = cv.split(table, None, locations)
        elif isinstance(cv, Integral):
            noun = "site" if groups is None else "group"
            _check_fold_count(int(cv), len(np.unique(cluster_ids[rows])), noun)
            rng = np.random.default_rng(random_state)
            folds = split_groups(np.where(is_used, cluster_ids, -1), int(cv), rng)
        elif isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
            raise ValueError(
                f"cv={cv!r} must be a number of folds, a splitter such as SpatialKFold(), or pairs "
                "of training and test positions."
            )
        else:
            folds = cv.split(table, _encode_response(task), labels) if hasattr(cv, "split") else cv
        return cls(_restrict_folds(folds, is_used), cluster_ids)

    @property
    def test_rows(self) -> Array:
        """The held-out rows of all folds. A splitter may repeat a row, or never hold it out."""
        return np.concatenate([test_rows for _, test_rows in self.folds])


def _check_fold_count(fold_count: int, group_count: int, noun: str) -> None:
    check_count("cv", fold_count, MIN_FOLD_COUNT)
    if fold_count > group_count:
        option = Hint(f"cv={fold_count}", f"--folds {fold_count}")
        raise ValueError(Message(t"{option} is more than the {format_count(group_count, noun)}."))


def _identify_sites(task: TrainingTask, locations: Any) -> Array:
    """Return each row's site ID. Without locations, it is the rank of the row's values."""
    if locations is not None:
        return Sites.from_locations(locations).site_ids
    sample = task.method.sample
    return sample.places.to_table_order(np.argsort(np.lexsort(sample.values[::-1])))


def _encode_response(task: TrainingTask) -> Array | None:
    """Return the dense rank of each row's response, by which a splitter may stratify."""
    response = build_loss(task.method).get_response()
    if response is None:
        return None
    ranks = np.unique(response, return_inverse=True)[1]
    return np.maximum(task.method.sample.places.to_table_order(ranks), 0)


def _restrict_folds(folds: Iterable[Fold], is_used: Array) -> list[Fold]:
    """Keep the rows that ``is_used`` marks, and the folds that still have a test row."""
    positions = np.arange(len(is_used))
    restricted = []
    for fold in folds:
        training_rows, test_rows = (positions[rows][is_used[rows]] for rows in fold)
        if np.isin(test_rows, training_rows).any():
            raise ValueError("cv has a fold whose test rows are also among its training rows.")
        if len(test_rows):
            restricted.append((training_rows, test_rows))
    if not restricted:
        raise ValueError("cv holds out no complete row.")
    return restricted


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model of a comparison.

    Attributes
    ----------
    name : hashable
    task : TrainingTask
        What each fold fits.
    formula : FormulaTerms or None
        The terms of ``task``, if it is a GWR or an MGWR.
    rows : array of int
        The positions of the rows that ``task`` can use.
    selected_task : TrainingTask or None
        With the terms that a selection chose among those of ``task``. Each fold then repeats it.
    """

    name: Hashable
    task: TrainingTask
    formula: FormulaTerms | None
    rows: Array
    selected_task: TrainingTask | None = None

    @classmethod
    def from_task(
        cls, name: Hashable, task: TrainingTask, selected_task: TrainingTask | None
    ) -> Self:
        """Validate the data and the options. Raise ValueError for a model with a graph."""
        if getattr(task.estimator, "graph", None) is not None:
            raise ValueError(
                f"The model {name!r} has a graph, which has no weights for the rows that cv holds "
                "out. Give it a bandwidth, or distances."
            )
        formula = None
        if isinstance(task.estimator, RegressionModel):
            formula, sample = task.read_formula()
        else:
            sample = task.method.sample
        return cls(name, task, formula, sample.places.rows, selected_task)

    @property
    def full_task(self) -> TrainingTask:
        """The model that the in-sample statistics describe."""
        return self.selected_task or self.task

    def cross_validate(self, folds: Folds) -> Array:
        """Return the losses of `Folds.test_rows`, with NaN where there is no prediction.

        A fold that cannot be fitted gives a warning. If none can, its ValueError is raised.
        """
        task = self.task
        points = task.source.compute_coordinates()[0] if task.is_geographic else None
        losses = []
        errors = []
        for index, fold in enumerate(folds.folds):
            with execution.enter_stage(Stage(1 / (len(folds.folds) - index))):
                try:
                    losses.append(self._compute_fold_losses(fold, points))
                except ValueError as error:
                    errors.append(error)
                    losses.append(np.full(len(fold[1]), np.nan))
        if len(errors) == len(losses):
            message = Message(t"The model {self.name!r} fails in every fold: {errors[0]}")
            raise ValueError(message) from errors[0]
        if errors:
            message = Message(
                t"The model {self.name!r} fails in {len(errors)} of {len(losses)} folds, whose "
                t"rows are scored for no model: {errors[0]}"
            )
            emit_warning(GeoweightedWarning(message))
        return np.concatenate(losses)

    def _compute_fold_losses(self, fold: Fold, points: Array | None) -> Array:
        training_rows, test_rows = fold
        require_rows(len(training_rows), len(self.task.source.table), 1)
        task = self.task.with_rows(training_rows)
        is_known = np.ones(len(test_rows), bool)
        if self.formula is not None:
            task, is_known = _drop_constant_terms(task, self.formula, fold)
        if self.selected_task is not None:
            selection = ForwardSelection(task)
            task = task.with_terms(selection.formula, selection.run())
        test_points = None if points is None else points[:, test_rows]
        losses = task.train_model().compute_held_out_losses(
            self.task.source, test_rows, test_points
        )
        return np.where(is_known, losses, np.nan)


def _drop_constant_terms(
    task: TrainingTask, formula: FormulaTerms, fold: Fold
) -> tuple[TrainingTask, Array]:
    """Drop the terms of the columns that are constant in the training rows, as a rare dummy is.

    Returns the task, and a mask of the test rows that have the same values in those columns.
    """
    training_rows, test_rows = fold
    is_known = np.ones(len(test_rows), bool)
    constant_columns = set()
    for name in {name for term in formula.terms for name in term.columns}:
        codes, _ = task.source.table[name].factorize()
        if not np.ptp(codes[training_rows]):
            constant_columns.add(name)
            is_known &= codes[test_rows] == codes[training_rows[0]]
    if not constant_columns:
        return task, is_known
    terms = [term for term in formula.terms if term.columns.isdisjoint(constant_columns)]
    return task.with_terms(formula, terms), is_known
