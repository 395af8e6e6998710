"""What is summed over a window, and how the sums are decoded into means and covariances."""

import copy
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from .. import Array
from .feature_table import FeatureTable, WindowSums
from .moments import Moments

# A variance below this fraction of the raw second moment has lost 4 digits to cancellation.
_MIN_RELATIVE_VARIANCE = 1e-4
# A sum of squares below this fraction of the interpolants' magnitude has lost 7 digits.
MIN_RELATIVE_SUM = 1e-7
_MEDIAN_SAMPLE_SIZE = 1000  # at most. A centre only has to be a typical value.

type SquaredWeights = Literal["none", "weight", "moments", "only"]


class Features:
    """Columns whose weighted sums a solve gets as they are, in `WindowSums`.

    Parameters
    ----------
    columns : ndarray of shape (columns, rows)
    squared_column_count : int, default 0
        This many of the last columns are summed with the squared weights instead.

    Attributes
    ----------
    table : FeatureTable
        The form that compiled code takes.
    center : ndarray of shape (columns,)
        A typical value of each centred column in the whole layer, and 0 for the other columns.
    interpolant_cache : dict
        The `NodeInterpolants` of these features, by interpolation order.
    """

    def __init__(self, columns: Array, squared_column_count: int = 0) -> None:
        split = len(columns) - squared_column_count
        self._initialize(columns, [], slice(0), [(0, split), (split, len(columns))])

    @staticmethod
    def from_table_range(table: FeatureTable, start: int, stop: int) -> Features:
        """Return the features of ``table`` from ``start`` to ``stop``, to sum with the weights."""
        features = Features(table.columns)
        features.table = table._replace(feature_ranges=np.array([[start, stop], [0, 0]]))
        return features

    def _initialize(
        self,
        columns: Array,
        product_pairs: list[tuple[int, int]],
        centered_columns: slice,
        feature_ranges: list[tuple[int, int]],
        weights: Array | None = None,
    ) -> None:
        """Set all attributes. Rows whose ``weights`` are 0 do not count as neighbours."""
        column_count, row_count = columns.shape
        is_centered = np.zeros(column_count, bool)
        is_centered[centered_columns] = True
        self.table = FeatureTable(
            columns=np.require(columns, float, ["C", "W"]),
            row_counts=np.ones(row_count) if weights is None else (weights > 0).astype(float),
            product_pairs=np.array(product_pairs, np.int64).reshape(-1, 2),
            is_centered=is_centered,
            feature_ranges=np.array(feature_ranges, np.int64),
        )
        # The centre is an observed value, so that a mostly constant column cancels exactly.
        step = 1 + row_count // _MEDIAN_SAMPLE_SIZE
        sorted_sample = np.sort(columns[centered_columns, ::step], axis=1)
        self.center = np.zeros(column_count)
        self.center[centered_columns] = sorted_sample[:, sorted_sample.shape[1] // 2]
        self._clear_caches()

    def _clear_caches(self) -> None:
        self.interpolant_cache: dict[int | None, Any] = {}
        # One tuple, so that threads always see an owner together with its own cache.
        self._subset_cache: tuple[object, dict[int, Self]] = (None, {})

    def __len__(self) -> int:
        """Return the number of features: the columns and the products."""
        return len(self.table.columns) + len(self.table.product_pairs)

    def select_rows(self, rows: Array) -> Self:
        """Return the features of ``rows``, in that order, with the same `center`."""
        subset = copy.copy(self)
        subset.table = self.table._replace(
            columns=np.take(self.table.columns, rows, axis=1),
            row_counts=self.table.row_counts[rows],
        )
        subset._clear_caches()  # noqa: SLF001
        return subset

    def get_subset_cache(self, owner: object) -> dict[int, Self]:
        """Return the dict in which ``owner`` keeps results of `select_rows`.

        Only the latest owner's dict is retained, which bounds the memory.
        """
        cached_owner, cache = self._subset_cache
        if cached_owner is not owner:
            cache = {}
            self._subset_cache = (owner, cache)
        return cache

    def decode_sums(self, sums: WindowSums) -> Any:
        """Convert a batch's raw ``sums`` to the first argument of a solve."""
        return sums

    def detect_cancellation(self, sums: WindowSums, magnitudes: Array) -> Array:
        """Find the windows whose sums have lost too many digits, and must be recomputed.

        Parameters
        ----------
        sums : WindowSums
        magnitudes : ndarray of shape (features,)
            The size of the terms from which each feature's sums were interpolated, or 0.

        Returns
        -------
        ndarray of bool of shape (windows,)
        """
        return np.zeros(len(sums.row_counts), bool)


class MomentFeatures(Features):
    """The features for which `Windows.solve_sums` gives a solve the `Moments` of ``values``.

    Use one instance for many passes over the same rows: it caches what wide windows need.

    Parameters
    ----------
    values : ndarray of shape (variables, rows)
        Finite values, in the order of the `Sample`.
    weights : ndarray of shape (rows,), optional
        Non-negative factors of the kernel weights. A row with 0 does not count as a neighbour.
    squared : {"none", "weight", "moments", "only"}, default "none"
        What to sum under the squared weights. "weight" gives `Moments.squared_weight_sum`, of the
        squared products of the kernel weights and ``weights``. "moments" also gives
        `Moments.squared_weight_moments`, and "only" gives those in place of the usual moments.
        These two square the kernel weights alone, because ``weights`` are precisions there.
    second : bool or "own", default True
        Whether to compute `Moments.covariance`. "own" computes the variances, and leaves the
        covariances between variables at 0.
    third : bool, default False
        Whether to compute `Moments.third_moment`. It requires ``second``.
    derived : sequence of (int, int), optional
        Each pair of indices appends a variable: the product of those two variables, each less
        its `Moments.center`.

    Examples
    --------
    >>> def compute_std(moments):
    ...     return {"std": np.sqrt(moments.variance)}
    >>> features = MomentFeatures(sample.values, sample.weights)  # doctest: +SKIP
    >>> windows.solve_sums(compute_std, features)["std"]  # doctest: +SKIP
    """

    def __init__(
        self,
        values: Array,
        weights: Array | None = None,
        squared: SquaredWeights = "none",
        second: bool | Literal["own"] = True,
        third: bool = False,
        derived: Sequence[tuple[int, int]] = (),
    ) -> None:
        # The columns are 1, the variables, and any weights. The derived variables follow them.
        input_count, row_count = values.shape
        weight_columns = [] if weights is None else [weights]
        columns = np.vstack([np.broadcast_to(1.0, row_count), values, *weight_columns])
        weight_feature = input_count + 1
        product_pairs = [(left + 1, right + 1) for left, right in derived]
        variable_features = [
            *range(1, input_count + 1),
            *range(len(columns), len(columns) + len(derived)),
        ]
        self._variable_count = len(variable_features)
        self._has_second = bool(second)
        self._has_third = third
        self._is_diagonal = second == "own"
        variable_pairs, self._second_moment_indices = _index_second_moments(
            self._variable_count, self._is_diagonal
        )

        # From ``start`` on come the summed features: 1, the variables, their pairwise products and
        # their cubes, each multiplied by any weights.
        start = 0
        if weights is not None:
            start = len(columns) + len(product_pairs)
            product_pairs += [(weight_feature, feature) for feature in (0, *variable_features)]
        if second:
            product_pairs += [
                (start + 1 + left, variable_features[right]) for left, right in variable_pairs
            ]
        if third:
            product_pairs += [
                (start + self._second_moment_indices[variable, variable], feature)
                for variable, feature in enumerate(variable_features)
            ]
        stop = len(columns) + len(product_pairs)

        weighted_range = (start, start + 1) if squared == "only" else (start, stop)
        if squared == "none":
            squared_range = (start, start)
        elif squared != "weight":
            squared_range = (start, stop)
        elif weights is None:
            squared_range = (start, start + 1)
        else:
            product_pairs.append((start, weight_feature))
            squared_range = (stop, stop + 1)
        centered_columns = slice(1, input_count + 1)
        self._initialize(
            columns, product_pairs, centered_columns, [weighted_range, squared_range], weights
        )

    def decode_sums(self, sums: WindowSums) -> Moments:
        """Convert a batch's raw ``sums`` to `Moments`."""
        moments = self._decode_moments(_get_complete_totals(sums), sums)
        if len(sums.squared_weight_sums):
            moments.squared_weight_sum = sums.squared_weight_sums[0]
        if len(sums.squared_weight_sums) == len(sums.weight_sums):
            moments.squared_weight_moments = self._decode_moments(sums.squared_weight_sums, sums)
        return moments

    def _decode_moments(self, totals: Array, sums: WindowSums) -> Moments:
        """Convert ``totals``, one of the two arrays of sums in ``sums``, to central moments."""
        variable_count = self._variable_count
        averages = totals * (1 / totals[0])
        centered_mean = averages[1 : 1 + variable_count]
        covariance = np.empty((0, 0, len(sums.row_counts)))
        if self._has_second:
            covariance = averages[self._second_moment_indices]
            covariance -= centered_mean[:, None] * centered_mean
            if self._is_diagonal:
                covariance *= np.eye(variable_count)[..., None]
        center = sums.center[self.table.is_centered]
        mean = centered_mean.copy()
        mean[: len(center)] += center
        moments = Moments(totals[0], sums.row_counts, mean, covariance, center)
        if self._has_third:
            shift = centered_mean * (3 * moments.variance + centered_mean**2)
            moments.third_moment = averages[-variable_count:] - shift
        return moments

    def detect_cancellation(self, sums: WindowSums, magnitudes: Array) -> Array:
        is_inaccurate = np.zeros(len(sums.row_counts), bool)
        square_indices = np.empty(0, np.int64)
        if self._has_second:
            square_indices = self._second_moment_indices.diagonal()
        is_interpolated = magnitudes.any()
        both_totals = (sums.weight_sums, sums.squared_weight_sums)
        for totals, (start, _) in zip(both_totals, self.table.feature_ranges, strict=True):
            if self._has_second and len(totals) == len(_get_complete_totals(sums)):
                first_sums = totals[1 : 1 + self._variable_count]
                limits = totals[square_indices] * (totals[0] * (1 - _MIN_RELATIVE_VARIANCE))
                is_inaccurate |= (first_sums * first_sums > limits).any(axis=0)
            if is_interpolated and len(totals):
                # The few rows of a rare dummy can weigh less than the interpolation error.
                nonnegative_indices = np.append(0, square_indices[square_indices < len(totals)])
                sizes = np.abs(totals[nonnegative_indices])
                limits = MIN_RELATIVE_SUM * magnitudes[start + nonnegative_indices, None]
                is_inaccurate |= ((sizes > 0) & (sizes < limits)).any(axis=0)
        return is_inaccurate


def _index_second_moments(variable_count: int, is_diagonal: bool) -> tuple[list[list[int]], Array]:
    """Return the pairs of variables to multiply, and each pair's index among the summed features.

    The indices form a symmetric matrix, which is 0 for the pairs that are not summed.
    """
    select_indices = np.diag_indices if is_diagonal else np.triu_indices
    left, right = select_indices(variable_count)
    indices = np.zeros((variable_count, variable_count), np.int64)
    indices[left, right] = 1 + variable_count + np.arange(len(left))
    indices[right, left] = indices[left, right]
    return np.column_stack([left, right]).tolist(), indices


def _get_complete_totals(sums: WindowSums) -> Array:
    """Return the array that holds all the moments: the squared one only with ``squared="only"``."""
    return max(sums.weight_sums, sums.squared_weight_sums, key=len)


def get_window_means(moments: Moments) -> dict[str, Array]:
    """Return ``{"mean": moments.mean}``: the solve for local means."""
    return {"mean": moments.mean}
