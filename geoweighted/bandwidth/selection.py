"""Resolution of the ``bandwidth`` and ``time_scale`` parameters to the values that a fit uses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

import numpy as np

from ..engine.neighborhoods.windows import Windows
from ..messages import Message, Option
from ..spatial.weighting import KernelWeighting, Weighting
from .bounds import find_search_bounds
from .criteria import Criterion
from .optimizer import MAX_FINE_SEARCH_ROWS, score_candidates, search_bandwidth
from .result import SearchResult
from .scoring import MAX_FULL_SCAN_ROWS
from .time_scale import TimeScaleTrial, search_time_scale

type Bandwidth = float | Literal["global"] | Sequence[float | Literal["global"]] | None
type ParsedBandwidth = float | list[float] | None  # one value, candidates, or None to search

ALL_TERMS = ""  # the key of a bandwidth that all terms share


@dataclass(frozen=True)
class BandwidthSelection:
    """The smoothing parameters of a fit, and the searches that selected them.

    Attributes
    ----------
    bandwidths : mapping
        The bandwidths by term, or one under `ALL_TERMS`. Empty if the weights are a graph.
    searches : mapping
        The `SearchResult` of each bandwidth that was searched, under the same key.
    iteration_count : int
        The number of rounds of a multiscale search.
    has_converged : bool
        Whether those rounds converged.
    time_scale : float or None
        The distance that equals one unit of time. None without a time.
    time_scale_trials : sequence of TimeScaleTrial
        The time scales that were scored, in ascending order.
    theta : float or None
        The negative binomial's shape parameter, which is estimated with the bandwidth.
    """

    bandwidths: Mapping[str, float] = field(default_factory=dict)
    searches: Mapping[str, SearchResult] = field(default_factory=dict)
    iteration_count: int = 0
    has_converged: bool = True
    time_scale: float | None = None
    time_scale_trials: Sequence[TimeScaleTrial] = ()
    theta: float | None = None

    @property
    def min_bandwidth(self) -> float | None:
        """The narrowest of the bandwidths, or None for a graph."""
        return min(self.bandwidths.values(), default=None)

    @property
    def search(self) -> SearchResult | None:
        """The search of the bandwidth that all terms share, if there was one."""
        return self.searches.get(ALL_TERMS)

    def is_global(self, weighting: Weighting) -> bool:
        """Return whether the bandwidth is infinite, and no pair in ``distances`` is unreachable.

        All locations then have the same window, at least within each date.
        """
        if self.min_bandwidth != np.inf or not isinstance(weighting, KernelWeighting):
            return False
        return (
            weighting.distance_matrix is None
            or weighting.distance_matrix.nnz == len(weighting.spatial_index) ** 2
        )

    def build_windows(self, weighting: Weighting) -> Windows:
        """Build every observation's window, at the time scale and the narrowest bandwidth."""
        return weighting.with_time_scale(self.time_scale).build_windows(self.min_bandwidth)


def parse_bandwidth(weighting: KernelWeighting, bandwidth: object) -> ParsedBandwidth:
    """Validate the ``bandwidth`` parameter, and convert each of its values to a number."""
    if bandwidth is None:
        return None
    is_sequence = isinstance(bandwidth, list | tuple | range) or np.ndim(bandwidth) == 1  # type: ignore[arg-type]
    if not is_sequence:
        return weighting.validate_bandwidth(bandwidth)
    candidates = list(bandwidth)  # type: ignore[call-overload]
    if not candidates:
        raise ValueError(
            Message(
                t"{Option('bandwidth')} is an empty list. Give at least one candidate, or omit it "
                t"to search."
            )
        )
    return [weighting.validate_bandwidth(candidate) for candidate in candidates]


def select_bandwidth(
    weighting: Weighting,
    make_criterion: Callable[[], Criterion],
    requested_bandwidth: object,
    previous_selection: BandwidthSelection | None = None,
    *,
    include_global: bool = True,
) -> BandwidthSelection:
    """Select the time scale and one bandwidth for all terms. A graph has neither.

    If an infinite bandwidth is selected, a finite time scale becomes 0.

    Parameters
    ----------
    make_criterion : callable
        Builds the criterion. It is called at most once, and only if something must be scored.
    requested_bandwidth : object
        The user's ``bandwidth``: one value, a sequence of candidates, or None to search.
    previous_selection : BandwidthSelection, optional
        A warm start, ignored if its bandwidth is infinite and the model has a time axis. Otherwise
        its time scale is reused, and above `MAX_FINE_SEARCH_ROWS` rows the search only descends
        from its bandwidth.
    include_global : bool
        Whether equal weights are a candidate in the search of a geographic model.
    """
    if not isinstance(weighting, KernelWeighting):
        return BandwidthSelection()
    bandwidth = parse_bandwidth(weighting, requested_bandwidth)
    get_criterion = cache(make_criterion)
    if previous_selection and previous_selection.min_bandwidth == np.inf and weighting.time_axis:
        previous_selection = None  # equal weights determine no time scale
    selection = previous_selection or select_time_scale(
        weighting, get_criterion, bandwidth, include_global
    )
    weighting = weighting.with_time_scale(selection.time_scale)
    if bandwidth is None:
        result = _search_at_time_scale(weighting, get_criterion(), selection, include_global)
    elif isinstance(bandwidth, list):
        result = score_candidates(weighting, get_criterion(), bandwidth)
    else:
        return replace(selection, bandwidths={ALL_TERMS: bandwidth})
    if result.bandwidth == np.inf and selection.time_scale not in (None, np.inf):
        selection = replace(selection, time_scale=0.0)  # equal weights ignore a finite scale
    return replace(
        selection,
        bandwidths={ALL_TERMS: result.bandwidth},
        searches={ALL_TERMS: result.require_finite_score()},
    )


def _search_at_time_scale(
    weighting: KernelWeighting,
    criterion: Criterion,
    selection: BandwidthSelection,
    include_global: bool,
) -> SearchResult:
    """Search the bandwidth. ``weighting`` must already have ``selection.time_scale``.

    The bandwidths of that scale's trials are extra candidates. Above `MAX_FINE_SEARCH_ROWS` rows,
    the search only descends from ``selection.min_bandwidth``, if there is one.
    """
    use_warm_start = len(weighting.spatial_index) > MAX_FINE_SEARCH_ROWS
    trial_bandwidths = [
        trial.bandwidth
        for trial in selection.time_scale_trials
        if trial.time_scale == selection.time_scale
    ]
    return search_bandwidth(
        weighting,
        criterion,
        find_search_bounds(weighting, criterion),
        initial_bandwidth=selection.min_bandwidth if use_warm_start else None,
        extra_candidates=trial_bandwidths,
        # The errors of two searched parameters add up, so this search must be finer.
        max_fine_search_rows=MAX_FULL_SCAN_ROWS if trial_bandwidths else MAX_FINE_SEARCH_ROWS,
        include_global=include_global and criterion.leaves_out_sites,
    )


def select_time_scale(
    weighting: KernelWeighting,
    make_criterion: Callable[[], Criterion],
    bandwidth: ParsedBandwidth,
    include_global: bool = False,
) -> BandwidthSelection:
    """Return a selection that holds only the time scale and its trials, and no bandwidth.

    A single candidate is taken without scoring. Otherwise each scale is scored at ``bandwidth``, at
    the best of a list, or at a searched one for None. The selection is empty for a model without
    time.
    """
    if weighting.time_axis is None:
        return BandwidthSelection()
    if weighting.time_scale_candidates and len(weighting.time_scale_candidates) == 1:
        return BandwidthSelection(time_scale=weighting.time_scale_candidates[0])
    bandwidths = bandwidth if bandwidth is None or isinstance(bandwidth, list) else [bandwidth]
    trials = search_time_scale(weighting, make_criterion(), bandwidths, include_global)
    return BandwidthSelection(time_scale=trials[0].time_scale, time_scale_trials=sorted(trials))
