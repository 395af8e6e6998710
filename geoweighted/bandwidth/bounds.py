"""The range of a bandwidth search, and the rows on which every candidate is scored."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..engine import Array
from ..engine.index.spatial_index import QueryPoints
from ..engine.neighborhoods.jobs import Results
from ..engine.summation.features import MomentFeatures
from ..engine.summation.moments import Moments
from ..messages import Message, Option
from ..spatial.weighting import KernelWeighting
from .criteria import Criterion
from .site_floor import count_required_sites

# Subsample sizes, in rows, trade precision of the lower bound for time. The first only starts a
# bisection on all rows. The second decides a constraint, whose test is much cheaper than a fit.
_PILOT_SAMPLE_SIZE = 2000
_CONSTRAINT_SAMPLE_SIZE = 40_000
_SAMPLE_RUN_LENGTH = 8  # adjacent rows share a neighbour query
# Sites beyond the minimum for a fit. Empirical: with few sites, a window fits the site effects.
_EXTRA_SITE_COUNT = 10
# A small layer must keep a range to search, so its minimum effective size is a third of its rows.
_EFFECTIVE_SIZE_CAP_DIVISOR = 3
# A few isolated rows are excluded from the score, so that they do not widen every window.
_MAX_FAILURE_PERCENT = 1

# Ratios of bandwidths. The result is usually near the start, so the bracketing step starts small.
_INITIAL_BRACKET_RATIO = 1.1
_MAX_BRACKET_RATIO = 3
BOUND_PRECISION_RATIO = 1.02
_MIN_DISTANCE_RATIO = 1.001  # fixed bandwidths closer than this count as the same


@dataclass(frozen=True)
class SearchBounds:
    """The range of a search, in neighbours or in distance.

    Attributes
    ----------
    lower, upper : float
        The narrowest and widest candidates. Both are infinite if there is no range to search.
    scored_points : QueryPoints
        The rows on which every candidate is scored.
    has_lower_constraint : bool
        Whether a statistical constraint, such as a minimum effective size or number of sites,
        set ``lower``. Otherwise it is the narrowest bandwidth that can be fitted.
    """

    lower: float
    upper: float
    scored_points: QueryPoints
    has_lower_constraint: bool = False


def find_search_bounds(
    weighting: KernelWeighting, criterion: Criterion, scored_points: QueryPoints | None = None
) -> SearchBounds:
    """Find the range from where 99% of the rows can be fitted to where windows hold all rows.

    The lower bound is raised to meet ``criterion.min_effective_size`` and, with repeated sites, a
    minimum number of sites. ``scored_points`` defaults to the rows that can be fitted at that
    bound.
    """
    all_points = weighting.spatial_index.query_points
    is_typical = _find_typical_rows(weighting)
    typical_points = _select_points(all_points, is_typical)
    pilot_points = _subsample_points(typical_points, _PILOT_SAMPLE_SIZE)
    lower = weighting.estimate_min_bandwidth(pilot_points, criterion.needed)
    upper = weighting.max_bandwidth

    constrained_lower = 0.0
    if criterion.min_effective_size:
        lower = _find_effective_size_bound(weighting, criterion, is_typical, lower)
        constrained_lower = lower
    if criterion.leaves_out_sites and weighting.spatial_index.has_repeated_sites:
        site_bound = _find_site_count_bound(weighting, criterion, typical_points, lower)
        if site_bound > lower:
            lower = site_bound
            constrained_lower = lower

    fittable_masks: dict[float, Array] = {}

    def can_fit_nearly_all(query_points: QueryPoints, bandwidth: float) -> bool:
        is_fittable = _find_fittable_rows(weighting, criterion, bandwidth, query_points)
        fittable_masks[bandwidth] = is_fittable
        return _is_nearly_all_true(is_fittable[is_typical[query_points.rows]])

    def raise_lower_bound(query_points: QueryPoints, start: float) -> float:
        predicate = partial(can_fit_nearly_all, query_points)
        return bisect_bandwidth(predicate, start, upper, weighting.fixed)

    if scored_points or len(pilot_points) < len(typical_points):
        lower = raise_lower_bound(pilot_points, lower)
    if not scored_points:
        lower = raise_lower_bound(all_points, lower)
        scored_points = _select_scored_points(weighting, fittable_masks[lower])
    return SearchBounds(lower, upper, scored_points, lower == constrained_lower)


def _find_effective_size_bound(
    weighting: KernelWeighting, criterion: Criterion, is_typical: Array, lower: float
) -> float:
    """Find the first bandwidth from ``lower`` whose median window has the minimum effective size.

    Without a time, the rows of a site have the same window, which counts once in the median.
    """
    spatial_index = weighting.spatial_index
    is_counted = is_typical
    if spatial_index.times is None:
        first_rows, _ = spatial_index.sites
        is_counted = is_typical & (np.bincount(first_rows, minlength=len(spatial_index)) > 0)
    query_points = spatial_index.query_points.select(np.flatnonzero(is_counted))
    query_points = _subsample_points(query_points, _CONSTRAINT_SAMPLE_SIZE)
    size_cap = weighting.reachable_counts.max() / _EFFECTIVE_SIZE_CAP_DIVISOR
    required_size = min(criterion.min_effective_size, size_cap)
    features = MomentFeatures(np.empty((0, len(spatial_index))), squared="weight")

    def has_required_size(bandwidth: float) -> bool:
        windows = weighting.build_windows(bandwidth, query_points)
        sizes = windows.solve_sums(_get_effective_sizes, features)["effective_size"]
        return bool(np.median(sizes) >= required_size)

    return bisect_bandwidth(has_required_size, lower, weighting.max_bandwidth, weighting.fixed)


def _get_effective_sizes(moments: Moments) -> Results:
    return {"effective_size": moments.effective_sample_size}


def _find_site_count_bound(
    weighting: KernelWeighting, criterion: Criterion, typical_points: QueryPoints, lower: float
) -> float:
    """Find the first bandwidth from ``lower`` at which nearly all windows hold enough sites."""
    query_points = _subsample_points(typical_points, _CONSTRAINT_SAMPLE_SIZE)
    site_count = criterion.needed - 1 + _EXTRA_SITE_COUNT
    required_counts = count_required_sites(weighting, query_points, site_count)

    def has_required_sites(bandwidth: float) -> bool:
        site_counts = weighting.build_windows(bandwidth, query_points).count_sites()
        return _is_nearly_all_true(site_counts > required_counts - 0.5)  # the counts are floats

    return bisect_bandwidth(has_required_sites, lower, weighting.max_bandwidth, weighting.fixed)


def find_usable_points(
    weighting: KernelWeighting, criterion: Criterion, candidates: Sequence[float]
) -> QueryPoints:
    """Find the rows on which to score a list of ``candidates``.

    They are the rows that can be fitted at the narrowest candidate that fits 99% of the rows, or
    at the widest candidate if none does.
    """
    all_points = weighting.spatial_index.query_points
    for bandwidth in sorted(candidates):
        is_fittable = _find_fittable_rows(weighting, criterion, bandwidth, all_points)
        if _is_nearly_all_true(is_fittable[_find_typical_rows(weighting)]):
            break
    return _select_scored_points(weighting, is_fittable)


def _find_typical_rows(weighting: KernelWeighting) -> Array:
    """Return a mask of the rows that can reach at least half as many rows as the median row.

    The others, such as the earliest rows under ``past_only`` or those of a small island, must not
    set the range for the whole layer.
    """
    return weighting.reachable_counts >= np.median(weighting.reachable_counts) / 2


def _find_fittable_rows(
    weighting: KernelWeighting, criterion: Criterion, bandwidth: float, query_points: QueryPoints
) -> Array:
    """Return a mask of the query points at which all the criterion's terms are finite."""
    terms = criterion.compute_terms(weighting.build_windows(bandwidth, query_points))
    return np.isfinite(terms.sum(axis=0))


def _is_nearly_all_true(mask: Array) -> bool:
    """Return whether at most `_MAX_FAILURE_PERCENT` of ``mask``, rounded up, is False."""
    return bool((~mask).sum() <= math.ceil(len(mask) * _MAX_FAILURE_PERCENT / 100))


def _select_points(query_points: QueryPoints, mask: Array) -> QueryPoints:
    return query_points if mask.all() else query_points.select(np.flatnonzero(mask))


def _subsample_points(query_points: QueryPoints, size: int) -> QueryPoints:
    """Return about ``size`` of ``query_points``, in evenly spaced runs of adjacent ones."""
    return query_points.select(query_points.sample_indices(size, run_length=_SAMPLE_RUN_LENGTH))


def _select_scored_points(weighting: KernelWeighting, is_fittable: Array) -> QueryPoints:
    """Return the query points of the fittable rows. Raise ValueError if there are none."""
    if not is_fittable.any():
        raise ValueError(
            Message(
                t"No bandwidth can be scored: even the widest windows cannot fit this model when "
                t"the rows at the focal location are left out. Use more locations, a smaller "
                t"model or wider candidates, or set {Option('bandwidth')} to one value."
            )
        )
    return _select_points(weighting.spatial_index.query_points, is_fittable)


def bisect_bandwidth(
    predicate: Callable[[float], bool], lower: float, upper: float, fixed: bool
) -> float:
    """Find the smallest bandwidth from ``lower`` that satisfies a monotonic ``predicate``.

    Growing steps bracket it, and bisection narrows the bracket to 2%. Returns ``upper`` if no
    smaller bandwidth satisfies the predicate. Unless ``fixed``, the steps are whole neighbours.
    """
    failing = None
    bandwidth = min(lower, upper)
    ratio = _INITIAL_BRACKET_RATIO
    while not predicate(bandwidth) and bandwidth < upper:
        failing = bandwidth
        bandwidth = min(bandwidth * ratio if fixed else math.ceil(bandwidth * ratio), upper)
        ratio = min(ratio**2, _MAX_BRACKET_RATIO)
    while failing is not None and bandwidth > BOUND_PRECISION_RATIO * failing:
        midpoint = compute_geometric_midpoint(failing, bandwidth, fixed)
        if midpoint is None:
            break
        if predicate(midpoint):
            bandwidth = midpoint
        else:
            failing = midpoint
    return bandwidth


def compute_geometric_midpoint(lower: float, upper: float, fixed: bool) -> float | None:
    """Return the geometric mean of two bandwidths, or None if no distinct one lies between them.

    Unless ``fixed``, it is rounded to a whole number of neighbours.
    """
    midpoint = math.sqrt(lower * upper)
    if fixed:
        return midpoint if upper > _MIN_DISTANCE_RATIO * lower else None
    return round(midpoint) if upper - lower > 1 else None
