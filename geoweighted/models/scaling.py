"""Preprocessing and standardisation of variables, and their inverse."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from ..engine import Array
from ..exceptions import format_names
from ..messages import Message, Option
from ..params.validation import check_choice
from ..spatial.sample import Sample
from .normal_scores import NormalScoreTable

type PreprocessStep = Literal["log", "log1p", "normal_scores", "clr", None]
type Preprocess = PreprocessStep | Mapping[Hashable, PreprocessStep]
type Standardize = Literal["auto", True, False, "local"]

_STEPS = ("log", "log1p", "normal_scores", "clr")
# The quantiles of a normal distribution at -1, 0 and 1 standard deviations.
_ONE_SIGMA_QUANTILES = (0.1587, 0.5, 0.8413)
_TRIMMING_LIMIT = 4  # in robust standard deviations; trims 0.006% of normal values


@dataclass(frozen=True, eq=False)
class VariableScaler:
    """Maps values (variables, rows) to ``(preprocessed - center) / scale``, and back.

    Attributes
    ----------
    names : list
    steps : list
        Each variable's preprocessing step, or None.
    standardize : bool, "local" or "auto"
        ``"auto"`` remains only for a mix of compositional and other variables.
    center, scale : array (variables, 1) or float
        In preprocessed units.
    normal_score_tables : mapping
        The transform of each variable under ``"normal_scores"``, by its index.
    """

    names: list[Hashable]
    steps: list[PreprocessStep]
    standardize: Standardize
    normal_score_tables: Mapping[int, NormalScoreTable]
    center: Array | float = 0.0
    scale: Array | float = 1.0

    @classmethod
    def from_options(
        cls, sample: Sample, preprocess: Preprocess, standardize: Standardize
    ) -> VariableScaler:
        """Validate the options, and return a scaler whose centre and scale are not yet fitted."""
        names = sample.names
        steps = preprocess if isinstance(preprocess, Mapping) else dict.fromkeys(names, preprocess)
        if unknown_names := [name for name in steps if name not in names]:
            raise ValueError(
                Message(
                    t"{Option('preprocess')} names {format_names(unknown_names)}, not among the "
                    t"variables {format_names(names, 20)}."
                )
            )
        for step in steps.values():
            check_choice("preprocess", step, [None, *_STEPS])
        is_compositional = np.array([steps.get(name) == "clr" for name in names])
        if is_compositional.sum() == 1:
            raise ValueError(
                Message(
                    t"{Option('preprocess', 'clr')} needs two or more parts of a composition; got "
                    t"only {format_names(list(compress(names, is_compositional)))}. Use 'log'."
                )
            )
        is_mixed = is_compositional.any() and not is_compositional.all()
        if standardize == "auto" and not is_mixed:
            standardize = not is_compositional.any()
        is_censored = sample.is_censored
        if is_censored is None:
            is_censored = np.broadcast_to(False, sample.values.shape)
        tables = {
            index: NormalScoreTable.from_column(
                sample.values[index], sample.case_weights, is_censored[index]
            )
            for index, name in enumerate(names)
            if steps.get(name) == "normal_scores"
        }
        return cls(names, [steps.get(name) for name in names], standardize, tables)

    @property
    def is_compositional(self) -> Array:
        """The mask (variables,) of the parts that get the centred log-ratio transform."""
        return np.array([step == "clr" for step in self.steps])

    def compute_scale(self, stds: Array) -> Array:
        """Return the divisors (variables, 1) for variables with these standard deviations.

        Under ``"auto"`` the parts of a composition share one divisor, which keeps their loadings
        log-contrasts.
        """
        if self.standardize != "auto":
            return stds if self.standardize else np.ones_like(stds)
        pooled_std = np.sqrt(np.mean(stds[self.is_compositional] ** 2))
        return np.where(self.is_compositional[:, None], pooled_std, stds)

    @property
    def step_descriptions(self) -> list[str]:
        """A phrase for each step, for the summary."""
        descriptions = []
        for step in filter(self.steps.__contains__, _STEPS):
            label = step.replace("_", " ")
            names = [
                name
                for name, variable_step in zip(self.names, self.steps, strict=True)
                if variable_step == step
            ]
            if len(names) < len(self.names):
                label += f" of {' and '.join(map(str, names))}"
            descriptions.append(label)
        labels = {False: "not standardised", "local": "standardised in each window"}
        return [*descriptions, labels.get(self.standardize, "standardised")]

    def apply_steps(self, values: Array) -> Array:
        """Apply each variable's own transform, which for a part of a composition is the logarithm.

        NaN is kept. If no variable has a transform, ``values`` is returned without a copy.
        """
        if not any(self.steps):
            return values
        values = values.copy()
        for index, step in enumerate(self.steps):
            if step == "normal_scores":
                values[index] = self.normal_score_tables[index].transform(values[index])
            elif step is not None:
                _check_log_domain(values[index], self.names[index], step)
                values[index] = (
                    np.log1p(values[index]) if step == "log1p" else np.log(values[index])
                )
        return values

    def invert_steps(self, preprocessed: Array) -> Array:
        """Undo `apply_steps`, in a copy."""
        values = preprocessed.copy()
        for index, step in enumerate(self.steps):
            if step == "normal_scores":
                values[index] = self.normal_score_tables[index].inverse_transform(values[index])
            elif step is not None:
                values[index] = (
                    np.expm1(values[index]) if step == "log1p" else np.exp(values[index])
                )
        return values

    def center_parts(self, preprocessed: Array) -> Array:
        """Return a copy in which the logarithms of a composition's parts have a row mean of 0."""
        values = preprocessed.copy()
        if (is_part := self.is_compositional).any():
            values[is_part] -= values[is_part].mean(axis=0)
        return values

    @property
    def linear_map(self) -> Array:
        """The matrix (variables, variables) of `scale_preprocessed`, apart from its shift."""
        return self.center_parts(np.eye(len(self.names))) / self.scale

    def scale_preprocessed(self, preprocessed: Array) -> Array:
        """Apply the rest of `transform` to a copy of the result of `apply_steps`."""
        values = self.center_parts(preprocessed)
        values -= self.center
        values /= self.scale
        return values

    def transform(self, values: Array) -> Array:
        """Return a preprocessed, centred and scaled copy of ``values`` (variables, rows)."""
        return self.scale_preprocessed(self.apply_steps(values))

    def inverse_transform(self, scaled_values: Array) -> Array:
        """Undo `transform`. The parts of a composition come back as fractions that sum to 1."""
        values = self.invert_steps(scaled_values * self.scale + self.center)
        values[self.is_compositional] /= values[self.is_compositional].sum(axis=0)
        return values


def _check_log_domain(column: Array, name: Hashable, step: PreprocessStep) -> None:
    """Raise ValueError if the logarithm that ``step`` takes is undefined for a value."""
    invalid_values = column[column <= (-1 if step == "log1p" else 0)]
    if not len(invalid_values):
        return
    if step == "clr":
        limit = Option("missing", "impute")
        advice = Message(t"Write a value below a detection limit as '<0.1' and use {limit}")
    elif step == "log" and not invalid_values.any():
        advice = Message(t"Use {Option('preprocess', 'log1p')}, which accepts zeros")
    else:
        advice = Message(t"Use {Option('preprocess', 'normal_scores')}, which accepts any value")
    domain = "above -1" if step == "log1p" else "positive"
    raise ValueError(
        Message(
            t"{Option('preprocess')} takes logarithms, but column {name!r} has values that are not "
            t"{domain}, such as {format_names(invalid_values[:3])}. {advice}, or name only the "
            t"other columns in {Option('preprocess')}."
        )
    )


def compute_center_and_scale(values: Array, weights: Array | None, robust: bool = False) -> Array:
    """Return the weighted means and sample standard deviations, as (2, variables, 1).

    ``values`` is (variables, rows). With ``robust``, each variable's outliers are trimmed first.
    """
    statistics = []
    for column in values:
        column_weights = weights
        if robust:
            column_weights = _find_inliers(column) * (1.0 if weights is None else weights)
        statistics.append(_compute_mean_and_std(column, column_weights))
    return np.array(statistics).T[..., None]


def _find_inliers(column: Array) -> Array:
    """Mark the values near the median, or all of them if the robust standard deviation is 0."""
    lower, median, upper = np.quantile(column, _ONE_SIGMA_QUANTILES)
    robust_std = (upper - lower) / 2
    return np.abs(column - median) <= (_TRIMMING_LIMIT * robust_std or np.inf)


def _compute_mean_and_std(column: Array, weights: Array | None) -> tuple[float, float]:
    """Return the mean, and the standard deviation with Bessel's correction for the weights."""
    shifted = column - column[0]  # gives a constant column a variance of exactly 0
    mean = np.average(shifted, weights=weights)
    inverse_size = 1 / len(column) if weights is None else (weights**2).sum() / weights.sum() ** 2
    variance = np.average((shifted - mean) ** 2, weights=weights) / (1 - inverse_size)
    return column[0] + mean, np.sqrt(variance)
