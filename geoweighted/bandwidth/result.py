"""The result of one bandwidth search."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from ..messages import Message, Option


@dataclass(frozen=True)
class SearchResult:
    """The selected bandwidth, and the scores of all the candidates.

    Attributes
    ----------
    bandwidth : float
        The selected bandwidth, in neighbours or in distance. Infinity means equal weights.
    criterion_name : str
        The name of the score, such as ``"AICc"``.
    exact_scores : dict
        Scores on all the scored rows, by bandwidth. Infinite where a window cannot be fitted.
    estimated_scores : dict
        Scores of the candidates that a subsample eliminated, by bandwidth.
    excluded_row_count : int
        The number of rows that were not scored.
    is_at_lower_bound : bool
        Whether the bandwidth is a lower bound that a statistical constraint set.
    interval : tuple of float or None
        The range of bandwidths within two standard errors of the best, for a mean loss.
    standard_errors : dict
        The standard errors of ``estimated_scores``, by bandwidth.
    term_sums : sequence of float
        The sum of each of the criterion's terms at the selected bandwidth.
    """

    bandwidth: float
    criterion_name: str
    exact_scores: dict[float, float]
    estimated_scores: dict[float, float]
    excluded_row_count: int
    is_at_lower_bound: bool = False
    interval: tuple[float, float] | None = None
    standard_errors: dict[float, float] = field(default_factory=dict)
    term_sums: Sequence[float] = ()

    @property
    def score(self) -> float:
        """The score of the selected bandwidth."""
        return self.exact_scores[self.bandwidth]

    @property
    def exact_series(self) -> pd.Series:
        """The exact scores, indexed by ascending bandwidth."""
        return self._to_series(self.exact_scores)

    @property
    def estimated_series(self) -> pd.Series:
        """The estimated scores, indexed by ascending bandwidth."""
        return self._to_series(self.estimated_scores)

    @property
    def estimate_table(self) -> pd.DataFrame:
        """The estimated scores and their standard errors, indexed by ascending bandwidth."""
        return pd.DataFrame(
            {"score": self.estimated_series, "std_error": self._to_series(self.standard_errors)}
        )

    @property
    def score_curve(self) -> pd.Series:
        """The exact and estimated scores together, indexed by ascending bandwidth."""
        return self._to_series(self.estimated_scores | self.exact_scores)

    @property
    def is_at_upper_bound(self) -> bool:
        """Whether the widest of several candidates was selected."""
        return len(self.score_curve) > 1 and self.bandwidth == self.score_curve.index.max()

    def require_finite_score(self) -> Self:
        """Return this result. Raise ValueError if no candidate has a finite score."""
        if not np.isfinite(self.score):
            raise ValueError(
                Message(
                    t"No bandwidth has a finite {self.criterion_name}: the model has too many "
                    t"terms for its rows at every candidate. Use fewer terms, or wider "
                    t"candidates in {Option('bandwidth')}."
                )
            )
        return self

    def _to_series(self, values: dict[float, float]) -> pd.Series:
        series = pd.Series(values, name=self.criterion_name, dtype=float)
        return series.sort_index().rename_axis("bandwidth")
