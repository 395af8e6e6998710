"""A coarse bandwidth search, which rules out most candidate terms before their full search."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ...bandwidth.result import SearchResult
from ...bandwidth.scoring import MAX_FULL_SCAN_ROWS
from ...engine import Array
from ...models.regression.added_columns import can_score_added_columns, score_added_columns
from ...models.regression.comparable_fits import InSampleFit, compute_gain, convert_to_aicc_units
from .training import TrainingTask

# The ratios of the rows in adjacent windows of a grid. They trade the grid's cost against that of
# the full searches which it leaves. Candidates that share their passes afford the finer one.
_COARSE_GRID_RATIO = 1.7
_FINE_GRID_RATIO = 1.35
# Between grid points, a parabola falls below its best one by at most 1/8 of the rise to the higher
# neighbour. Four times that, and a constant in units of AICc, allow for a jagged curve.
_RISE_FRACTION = 0.5
_JAGGEDNESS_MARGIN = 2.0


class GainEstimate(NamedTuple):
    """The ``gain`` at the best bandwidth of a grid, and an ``upper_bound`` for a full search's."""

    gain: float = np.nan
    upper_bound: float = np.inf


@dataclass(frozen=True, eq=False)
class Screen:
    """Estimates gains over the fit ``current``, on a grid over the range of its ``search``."""

    current: InSampleFit
    search: SearchResult
    fixed: bool

    @classmethod
    def from_fit(cls, task: TrainingTask, current: InSampleFit) -> Self | None:
        """Return the screen, or None unless one bandwidth is all that ``task`` searches.

        It is also None for a large layer, whose own search screens its bandwidths on subsamples,
        and for a boxcar kernel, whose curve is too jagged.
        """
        estimator = task.estimator
        search = current.selection.search
        if search is None or estimator.bandwidth is not None or estimator.time is not None:
            return None
        if len(current.method.sample) > MAX_FULL_SCAN_ROWS or estimator.kernel == "boxcar":
            return None
        has_range = np.isfinite(list(search.exact_scores)).sum() > 1
        return cls(current, search, estimator.fixed) if has_range else None

    @property
    def can_share_passes(self) -> bool:
        """Whether `estimate_column_gains` applies to ``current``."""
        return can_score_added_columns(self.current.method) and not self.search.excluded_row_count

    def estimate_column_gains(self, columns: Array) -> list[GainEstimate]:
        """Estimate the gain from each one of ``columns`` (columns, rows), in table order."""
        current = self.current
        windows = list(map(current.weighting.build_windows, self._build_grid(_FINE_GRID_RATIO)))
        columns = current.method.sample.places.to_query_order(columns)
        return [
            _bound_gain(
                convert_to_aicc_units(self.search.score, scores.min(), current), scores, current
            )
            for scores in score_added_columns(current.method, columns, windows)
        ]

    def estimate_model_gain(self, task: TrainingTask) -> GainEstimate:
        """Estimate the gain of the model of ``task``, which may be any GWR."""
        grid = self._build_grid(_COARSE_GRID_RATIO)
        try:
            fit = task.with_options(bandwidth=grid).train_model().fit_sample()
        except ValueError:  # the full search decides whether the model can be fitted
            return GainEstimate()
        search = fit.selection.search
        assert search is not None
        if search.excluded_row_count:
            return GainEstimate()
        return _bound_gain(compute_gain(self.current, fit), search.exact_series.to_numpy(), fit)

    def _build_grid(self, ratio: float) -> list[float]:
        """Return ascending bandwidths, whose windows' rows grow by ``ratio``, and infinity."""
        bandwidths = [bandwidth for bandwidth in self.search.exact_scores if bandwidth < np.inf]
        lower = min(bandwidths)
        upper = max(bandwidths)
        step = math.sqrt(ratio) if self.fixed else ratio
        grid = np.geomspace(lower, upper, 1 + math.ceil(math.log(upper / lower, step)))
        return [*np.unique(grid if self.fixed else grid.round().astype(int)).tolist(), np.inf]


def _bound_gain(gain: float, scores: Array, fit: InSampleFit) -> GainEstimate:
    """Bound a full search's gain, from the ``gain`` at the best of the grid's ``scores``."""
    index = int(np.argmin(scores))
    if index == 0:  # the grid does not bracket the minimum
        return GainEstimate()
    rise = convert_to_aicc_units(scores[index - 1 : index + 2].max(), scores[index], fit)
    upper_bound = gain + _RISE_FRACTION * rise + _JAGGEDNESS_MARGIN
    return GainEstimate(gain, np.inf if np.isnan(upper_bound) else upper_bound)
