"""Local EM: each incomplete row is conditioned on the mean and covariance of its own window."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...engine import Array
from ...engine.index.spatial_index import QueryPoints
from ...engine.neighborhoods.jobs import Results
from ...engine.summation.feature_table import WindowSums
from ...engine.summation.features import Features
from ...spatial.weighting import KernelWeighting
from .conditional import (
    CompletedValues,
    IncompleteValues,
    compute_conditional_moments,
    unpack_symmetric,
)
from .windows import WindowGroup, select_windows

MAX_ITERATIONS = 100
# The largest change of an imputed value at convergence, in standard deviations. It is far below
# a typical conditional standard deviation.
_TOLERANCE = 0.01
# The global covariance counts as this many rows of a window for each variable. Empirical.
_PRIOR_ROWS_PER_VARIABLE = 2


@dataclass(frozen=True, eq=False)
class LocalEM:
    """An imputation problem.

    Attributes
    ----------
    data : IncompleteValues
        Standardised, and in the order of the spatial index.
    weights : array (rows,) or None
        With a mean of 1.
    weighting : KernelWeighting
    """

    data: IncompleteValues
    weights: Array | None
    weighting: KernelWeighting

    def run(self) -> EMSolution:
        """Iterate from independent variables to the global solution, and from that to the local.

        The global iterations need no pass over windows, and they save some of those that do.
        """
        variable_count, row_count = self.data.values.shape
        identity = np.eye(variable_count)[..., None]
        start = compute_conditional_moments(
            self.data, np.zeros((variable_count, row_count)), identity.repeat(row_count, axis=-1)
        )
        start = self._iterate_em(start, [WindowGroup(self.data.incomplete_rows, None)]).completed
        groups = self._select_windows(self.data, self.weighting.spatial_index.query_points)
        return self._iterate_em(start, groups)

    def _iterate_em(self, current: CompletedValues, groups: Sequence[WindowGroup]) -> EMSolution:
        """Update ``current`` until it converges, or `MAX_ITERATIONS` times."""
        iteration_count = 0
        change = np.inf
        while change > _TOLERANCE and iteration_count < MAX_ITERATIONS:
            previous = current
            current = self._run_iteration(previous, self.data, groups)
            change = float(np.abs(current.values - previous.values).max())
            iteration_count += 1
        return EMSolution(current, previous, iteration_count, change)

    def impute_rows(
        self, solution: EMSolution, data: IncompleteValues, query_points: QueryPoints
    ) -> Array:
        """Return the conditional means of new rows, which do not enter any window."""
        groups = self._select_windows(data, query_points)
        return self._run_iteration(solution.previous, data, groups).values

    def _select_windows(
        self, data: IncompleteValues, query_points: QueryPoints
    ) -> list[WindowGroup]:
        return list(
            select_windows(
                self.weighting,
                self.data.is_observed,
                self.weights,
                query_points,
                data.incomplete_rows,
            )
        )

    def _run_iteration(
        self, fitted: CompletedValues, data: IncompleteValues, groups: Sequence[WindowGroup]
    ) -> CompletedValues:
        """Condition each window's moments of ``fitted`` on its row of ``data``."""
        weights = np.ones(fitted.values.shape[1]) if self.weights is None else self.weights
        left, right = np.triu_indices(len(fitted.values))
        products = fitted.values[left] * fitted.values[right] + fitted.covariances
        columns = np.vstack([weights, fitted.values * weights, products * weights, weights**2])
        features = Features(columns, squared_column_count=1)
        global_mean, global_covariance = _decode_moments(
            columns[:-1].sum(axis=1, keepdims=True), len(fitted.values)
        )

        values = data.values.copy()
        covariances = np.zeros((len(products), values.shape[1]))
        for indices, windows in groups:
            rows = IncompleteValues(data.values[:, indices], data.is_censored[:, indices])
            if windows is None:
                means = global_mean.repeat(len(indices), axis=-1)
                matrices = global_covariance.repeat(len(indices), axis=-1)
                results = vars(compute_conditional_moments(rows, means, matrices))
            else:
                solve = partial(_solve_conditional_moments, global_covariance)
                results = windows.solve_sums(solve, features, *rows)
            values[:, indices] = results["values"]
            covariances[:, indices] = results["covariances"]
        return CompletedValues(values, covariances)


@dataclass(frozen=True, eq=False)
class EMSolution:
    """The last two iterates of `LocalEM`.

    Attributes
    ----------
    completed : CompletedValues
    previous : CompletedValues
        The iterate whose window moments gave ``completed``. New rows are conditioned on the same
        moments, so that a fitted row gets the same values again.
    iteration_count : int
    last_change : float
        The largest difference between the two iterates' values.
    """

    completed: CompletedValues
    previous: CompletedValues
    iteration_count: int
    last_change: float

    @property
    def has_converged(self) -> bool:
        """Whether the iterations stopped because the values were stable."""
        return self.last_change <= _TOLERANCE


def _decode_moments(totals: Array, variable_count: int) -> tuple[Array, Array]:
    """Convert sums of 1, the values and their packed products to means and covariances."""
    mean = totals[1 : 1 + variable_count] / totals[0]
    second_moments = unpack_symmetric(totals[1 + variable_count :] / totals[0])
    return mean, second_moments - mean[:, None] * mean


def _solve_conditional_moments(
    global_covariance: Array, sums: WindowSums, values: Array, is_censored: Array
) -> Results:
    """Shrink each window's covariance toward the global one, and condition on the focal row."""
    mean, covariance = _decode_moments(sums.weight_sums, len(values))
    effective_sizes = sums.weight_sums[0] ** 2 / sums.squared_weight_sums[0]
    prior_size = _PRIOR_ROWS_PER_VARIABLE * len(values)
    covariance += (global_covariance - covariance) * (prior_size / (prior_size + effective_sizes))
    return vars(
        compute_conditional_moments(IncompleteValues(values, is_censored), mean, covariance)
    )
