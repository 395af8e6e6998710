"""The stages of a job, and the part of the progress bar that each one gets.

The fractions are typical proportions of run time. They move the bar, and affect no result.
"""

from dataclasses import dataclass, replace
from typing import Self

_TIME_SCALE_SEARCH_FRACTION = 0.95
_SEARCH_PASS_FRACTION = 0.05


@dataclass(frozen=True)
class Stage:
    """A block of work, as the progress bar sees it.

    Attributes
    ----------
    fraction : float
        Its part of what remains of the enclosing stage.
    pass_fraction : float
        The part of what remains of this stage that one pass over all windows takes.
    label : str, optional
        The bar's text from the start of the stage on.
    """

    fraction: float
    pass_fraction: float = 0.0
    label: str | None = None

    def divide_fraction(self, part_count: int) -> Self:
        """Return a copy with ``fraction`` divided by ``part_count``."""
        return replace(self, fraction=self.fraction / part_count)


@dataclass(frozen=True)
class FitProfile:
    """How a kind of model divides its time between the search and the passes of its fit.

    Attributes
    ----------
    search_fraction : float
        The part of the whole fit that a bandwidth search takes.
    pass_fraction : float
        `Stage.pass_fraction` after the search.
    """

    search_fraction: float
    pass_fraction: float

    @property
    def fit_stage(self) -> Stage:
        """The whole fit, including any search."""
        return Stage(1, self.pass_fraction)

    def get_search_stage(self, searches_bandwidth: bool, searches_time_scale: bool) -> Stage:
        """Return the stage that selects the parameters. Each time scale has its own search."""
        if searches_time_scale:
            return Stage(_TIME_SCALE_SEARCH_FRACTION, _SEARCH_PASS_FRACTION)
        return Stage(self.search_fraction if searches_bandwidth else 0, _SEARCH_PASS_FRACTION)


SINGLE_PASS_PROFILE = FitProfile(0.6, 0.8)
REGRESSION_PROFILE = FitProfile(0.6, 0.35)
LOCAL_SCORING_PROFILE = FitProfile(0.6, 0.02)
MULTISCALE_PROFILE = FitProfile(0.3, 0.02)

RESAMPLING = Stage(1, label="Resampling")
TESTING = Stage(1, 1, "Testing")
MULTISCALE_START = Stage(0.1)
MULTISCALE_ROUND = Stage(0.3)
FIRST_LOCAL_SCORING_SEARCH = Stage(0.3)
LATER_LOCAL_SCORING_SEARCH = Stage(0.4)
ONLY_HAT_MATRIX_SOLVE = Stage(0.95)
FIRST_OF_TWO_HAT_MATRIX_SOLVES = Stage(0.45)

_TYPICAL_TIME_SCALE_TRIALS = 9
_MIN_REMAINING_TRIALS = 4
# A large layer's search scores about five candidates on all rows, and a small one's twenty.
_LARGE_LAYER_CANDIDATE_FRACTION = 1 / 5
_SMALL_LAYER_CANDIDATE_FRACTION = 1 / 20
_CANDIDATE_OVERHEAD_FRACTION = 0.004


def make_time_scale_stage(scale: float, finished_count: int, candidate_count: int | None) -> Stage:
    """Return the stage of the bandwidth search at the time scale ``scale``.

    ``finished_count`` scales have been scored, out of ``candidate_count``, which is None if the
    scales are searched.
    """
    remaining_count = (candidate_count or _TYPICAL_TIME_SCALE_TRIALS) + 1 - finished_count
    return Stage(1 / max(remaining_count, _MIN_REMAINING_TRIALS), label=f"Time scale {scale:.3g}")


def make_scoring_stage(candidate_count: int, row_fraction: float, is_large_layer: bool) -> Stage:
    """Return a stage that scores ``candidate_count`` bandwidths on ``row_fraction`` of the rows.

    One evaluation on all rows takes 1/5 of the remaining progress if ``is_large_layer``, and
    otherwise 1/20.
    """
    full_fraction = (
        _LARGE_LAYER_CANDIDATE_FRACTION if is_large_layer else _SMALL_LAYER_CANDIDATE_FRACTION
    )
    candidate_fraction = _CANDIDATE_OVERHEAD_FRACTION + row_fraction * full_fraction
    return Stage(1 - (1 - candidate_fraction) ** candidate_count, 1)
