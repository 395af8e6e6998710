"""The selection of a bandwidth for each term of an MGWR.

Throughout, ``design`` has shape (terms, rows) and is scaled by the square roots of the row weights.
Its first term is the intercept, so ``design[0]`` holds those square roots, and 0 in inactive rows.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ...bandwidth.bounds import SearchBounds, bisect_bandwidth, find_search_bounds
from ...bandwidth.criteria import Criterion
from ...bandwidth.optimizer import score_candidates, search_bandwidth
from ...bandwidth.result import SearchResult
from ...bandwidth.selection import BandwidthSelection, ParsedBandwidth, parse_bandwidth
from ...engine import Array
from ...engine.index.spatial_index import QueryPoints
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.runtime import execution, stages
from ...engine.summation.features import Features, MomentFeatures
from ...engine.summation.moments import Moments
from ...exceptions import format_names
from ...messages import Message, Option
from ...spatial.weighting import KernelWeighting
from .backfitting import BackfittingSolver, TermSmoother, compute_weighted_sums
from .data import make_criterion
from .families import Family

_MAX_CACHED_RADII = 4e7  # 320 MB of float64
# Rows in a window beyond the number of terms. Empirical: a few rows would fit one term well, and
# leave nothing to separate it from the others.
_EXTRA_WINDOW_ROWS = 10
_SQRT_ZERO_WEIGHT = 1e-9  # rows of weight zero enter `design` with a weight below this, squared

# A predictor's variance in a window, as a fraction of its mean square. Under the first value it is
# rounding error. The others are empirical: they trade local detail for a stable joint solution.
_ROUNDING_VARIANCE_FRACTION = 1e-12
_INITIAL_VARIANCE_FRACTION = 0.01
_MAX_VARIANCE_FRACTION = 0.1
_VARIANCE_FRACTION_GROWTH = 3
# Between rounds, backfitting needs only a rough solution. Empirical: if that takes more iterations,
# terms are confounded.
_BACKFITTING_TOLERANCE = 1e-3
_MAX_BACKFITTING_ITERATIONS = 60

# Differences of AICc, by Burnham and Anderson's rules of thumb: within 2 a model has substantial
# support, and beyond 4 considerably less.
_EQUIVALENT_AICC_DIFFERENCE = 2.0
_INTERVAL_AICC_DIFFERENCE = 4.0
_MIN_WIDER_MINIMUM_RATIO = 2  # empirical: a closer local minimum describes the same scale
_UPDATE_TOLERANCE_FRACTION = 1 / 25  # of the criterion's tolerance; empirical, so that rounds end


def parse_term_bandwidths(
    weighting: KernelWeighting, requested_bandwidth: object, names: list[str]
) -> dict[str, ParsedBandwidth]:
    """Validate MGWR's ``bandwidth`` parameter, and return its value for each term in ``names``.

    A mapping or Series gives values by term, and the terms that it omits are searched. Any other
    value applies to every term.
    """
    if isinstance(requested_bandwidth, Mapping | pd.Series):
        by_term = dict(requested_bandwidth)
        if unknown := [term for term in by_term if term not in names]:
            raise ValueError(
                Message(
                    t"{Option('bandwidth')} names {format_names(unknown)}, but the terms are "
                    t"{format_names(names, 30)}."
                )
            )
        return {name: parse_bandwidth(weighting, by_term.get(name)) for name in names}
    bandwidth = parse_bandwidth(weighting, requested_bandwidth)
    if isinstance(bandwidth, list) and len(bandwidth) == len(names) > 1:
        example = Option("bandwidth", {"Intercept": bandwidth[0]})
        raise ValueError(
            Message(
                t"{Option('bandwidth')} lists {len(names)} numbers for {len(names)} terms, so it "
                t"is ambiguous: one for each term, or candidates for all? Name the terms, "
                t"{format_names(names, 30)}, as in {example}. For candidates, add or drop one."
            )
        )
    return dict.fromkeys(names, bandwidth)


def check_time_scale_list(weighting: KernelWeighting, term_count: int) -> None:
    """Refuse candidates for ``time_scale`` that could be meant as one scale for each term."""
    if len(weighting.time_scale_candidates or ()) == term_count > 1:
        raise ValueError(
            Message(
                t"{Option('time_scale')} lists {term_count} numbers for {term_count} "
                t"terms, so it is ambiguous: one for each term, or candidates for all? All terms "
                t"share one time scale. Give one number, or for candidates, add or drop one."
            )
        )


def find_multiscale_bounds(
    weighting: KernelWeighting, term_bandwidths: list[ParsedBandwidth]
) -> tuple[SearchBounds, Array]:
    """Return the bounds that the terms' searches share, and a mask of the active rows.

    A row is active if its window holds more rows than there are terms, at the narrowest bandwidth
    that any term can take. The mask has shape (rows,).
    """
    term_count = len(term_bandwidths)
    all_points = weighting.spatial_index.query_points
    bounds = SearchBounds(np.inf, np.inf, all_points)
    if any(map(_is_searched, term_bandwidths)):
        min_rows = min(term_count + _EXTRA_WINDOW_ROWS, len(all_points) // 2)

        def mark_sparse_windows(windows: Windows) -> Array:
            return np.where(windows.count_neighbors() >= min_rows, 0, np.nan)[None]

        criterion = Criterion("", mark_sparse_windows, lambda sums, _: sums, min_rows)
        bounds = find_search_bounds(weighting, criterion)
    given_minima = [np.min(bandwidth) for bandwidth in term_bandwidths if bandwidth is not None]
    min_bandwidth = min([bounds.lower, *given_minima])
    is_active = weighting.build_windows(min_bandwidth).count_neighbors() > term_count
    if is_active.sum() < term_count + 3:  # AICc needs more than the trace plus 2 rows
        hint = weighting.format_bandwidth_hint(all_points, term_count + 1)
        raise ValueError(
            Message(
                t"The windows have too few neighbours: each needs {term_count + 1} rows. {hint}"
            )
        )
    scored_rows = np.intersect1d(bounds.scored_points.rows, np.flatnonzero(is_active))  # type: ignore[arg-type]
    return SearchBounds(bounds.lower, bounds.upper, all_points.select(scored_rows)), is_active


class MultiscaleSearch:
    """Coordinate descent on the bandwidths: each term is searched on its partial residuals.

    Parameters
    ----------
    weighting : KernelWeighting
        Builds the windows.
    design : ndarray of shape (terms, rows)
        The terms, scaled by the square roots of the row weights.
    response : ndarray of shape (rows,)
        The response, scaled likewise.
    criterion_name : {"aicc", "cv"}
        The criterion of each term's search.
    family : Family
        Gives the formula of AICc.
    bounds : SearchBounds
        The result of `find_multiscale_bounds`.
    term_bandwidths : mapping
        The result of `parse_term_bandwidths`.
    """

    def __init__(
        self,
        weighting: KernelWeighting,
        design: Array,
        response: Array,
        criterion_name: str,
        family: Family,
        bounds: SearchBounds,
        term_bandwidths: Mapping[str, ParsedBandwidth],
    ) -> None:
        self._weighting = weighting
        self._design = design
        self._sqrt_weights = design[0]
        self._is_active = self._sqrt_weights > 0
        self._response = response
        self._criterion_name = criterion_name
        self._family = family
        self._names = list(term_bandwidths)
        self._requested_bandwidths = list(term_bandwidths.values())
        self._window_cache: dict[tuple[float, int], Windows] = {}
        self._term_bounds = [bounds] * len(design)
        self._min_variance_fraction = _INITIAL_VARIANCE_FRACTION
        self._searches: dict[str, SearchResult] = {}

    def select_bandwidths(
        self, max_rounds: int, initial_bandwidths: list[float]
    ) -> tuple[BandwidthSelection, Array | None]:
        """Search in rounds, until the bandwidths repeat or ``max_rounds`` is reached.

        ``initial_bandwidths`` has one value for each term, which is used if the term has neither a
        bandwidth nor candidates. Returns the selection, and approximate coefficients to start the
        final backfitting from, or None if no term was searched.
        """
        self._raise_lower_bounds()
        bandwidths = list(initial_bandwidths)
        searched_terms = []
        for term, requested in enumerate(self._requested_bandwidths):
            if requested is not None:
                bandwidths[term] = np.inf if isinstance(requested, list) else requested
            if _is_searched(requested):
                searched_terms.append(term)

        slopes = None
        visited: set[tuple[float, ...]] = set()
        round_number = 0
        has_converged = not searched_terms
        is_full_scan = True
        while not has_converged and round_number < max_rounds:
            round_number += 1
            solver, slopes = self._backfit_until_stable(bandwidths, slopes)
            residuals = solver.compute_residuals(slopes, self._response[None])
            visited.add(tuple(bandwidths))
            for term in searched_terms:
                residuals += slopes[term] * self._design[term]
                stage = stages.MULTISCALE_ROUND.divide_fraction(len(searched_terms))
                with execution.enter_stage(stage):
                    bandwidths[term] = self._update_bandwidth(
                        term, residuals[0], bandwidths[term], is_full_scan, round_number
                    )
                slopes[term] = self._build_smoother(term, bandwidths[term])(residuals)
                residuals -= slopes[term] * self._design[term]
            # Rounds search locally until the bandwidths repeat. A full scan must then confirm them.
            is_repeat = tuple(bandwidths) in visited
            has_converged = is_repeat and is_full_scan
            is_full_scan = is_repeat
        by_term = dict(zip(self._names, bandwidths, strict=True))
        return BandwidthSelection(by_term, self._searches, round_number, has_converged), slopes

    @cached_property
    def _is_identified(self) -> Array:
        """A mask of shape (terms, rows) of the coefficients that can be estimated."""
        narrowest = self._weighting.build_windows(self._term_bounds[0].lower)
        return find_identified_slopes(self._weighting, narrowest, self._design) & self._is_active

    def _get_windows(self, bandwidth: float, query_points: QueryPoints) -> Windows:
        """Return cached windows, whose radii are then computed once for all terms and rounds."""
        if len(self._window_cache) * len(self._response) > _MAX_CACHED_RADII:
            self._window_cache = {}
        key = (bandwidth, hash(np.asarray(query_points.rows).tobytes()))
        windows = self._weighting.build_windows(bandwidth, query_points)
        return self._window_cache.setdefault(key, windows)

    def _build_smoother(self, term: int, bandwidth: float) -> TermSmoother:
        windows = self._get_windows(bandwidth, self._weighting.spatial_index.query_points)
        return TermSmoother(self._design[term], windows, self._is_identified[term])

    def _raise_lower_bounds(self) -> None:
        """Raise each predictor's lower bound until it varies enough in every window.

        In narrower windows the term is confounded with the intercept. The term's score does not
        detect that, but the joint solution becomes unstable.
        """
        for term, bounds in enumerate(self._term_bounds):
            if term > 0 and self._requested_bandwidths[term] is None:
                predicate = partial(self._varies_in_all_windows, term, bounds.scored_points)
                fixed = self._weighting.fixed
                lower = bisect_bandwidth(predicate, bounds.lower, bounds.upper, fixed)
                is_constrained = bounds.has_lower_constraint or lower > bounds.lower
                self._term_bounds[term] = replace(
                    bounds, lower=lower, has_lower_constraint=is_constrained
                )

    def _varies_in_all_windows(
        self, term: int, query_points: QueryPoints, bandwidth: float
    ) -> bool:
        """Return whether the predictor has the minimum variance wherever it is identified."""
        windows = self._weighting.build_windows(bandwidth, query_points)
        has_variance = has_local_variance(
            windows, self._design[term], self._sqrt_weights, self._min_variance_fraction
        )
        return bool(has_variance[windows.own(self._is_identified[term])].all())

    def _backfit_until_stable(
        self, bandwidths: list[float], initial_slopes: Array | None
    ) -> tuple[BackfittingSolver, Array]:
        """Return the solver and approximate coefficients. May widen ``bandwidths`` in place.

        Slow convergence means that terms are confounded, so the lower bounds are then raised.
        """
        while True:
            for term, requested in enumerate(self._requested_bandwidths):
                if requested is None:
                    bandwidths[term] = max(bandwidths[term], self._term_bounds[term].lower)
            smoothers = [
                self._build_smoother(term, bandwidth) for term, bandwidth in enumerate(bandwidths)
            ]
            solver = BackfittingSolver(smoothers, _MAX_BACKFITTING_ITERATIONS)
            slopes, has_converged = solver.solve_coefficients(
                self._response[None], _BACKFITTING_TOLERANCE, initial_slopes
            )
            if has_converged or self._min_variance_fraction > _MAX_VARIANCE_FRACTION:
                return solver, slopes
            self._min_variance_fraction *= _VARIANCE_FRACTION_GROWTH
            self._raise_lower_bounds()

    def _update_bandwidth(
        self,
        term: int,
        partial_residuals: Array,
        current: float,
        is_full_scan: bool,
        round_number: int,
    ) -> float:
        """Search one term, record the result, and return the term's next bandwidth.

        Without ``is_full_scan``, the search only descends from ``current``. After the first round,
        ``current`` is kept unless the selected bandwidth changes the score appreciably.
        """
        criterion = self._make_term_criterion(self._design[term], partial_residuals)
        bounds = self._term_bounds[term]
        requested = self._requested_bandwidths[term]
        if isinstance(requested, list):
            result = score_candidates(self._weighting, criterion, requested, bounds.scored_points)
        else:
            result = search_bandwidth(
                self._weighting,
                criterion,
                bounds,
                window_factory=self._get_windows,
                initial_bandwidth=None if is_full_scan else current,
                extra_candidates=[np.inf, current],
            )
        self._searches[self._names[term]] = result.require_finite_score()
        execution.set_progress_label(f"Searching, round {round_number}")
        row_count = len(bounds.scored_points)
        scores = result.exact_series
        selected = _select_wider_minimum(result, row_count)
        tolerance = criterion.compute_tolerance(scores[selected], row_count)
        min_change = _UPDATE_TOLERANCE_FRACTION * tolerance
        if round_number > 1 and abs(scores[current] - scores[selected]) <= min_change:
            return current
        return self._weighting.validate_bandwidth(selected)

    def _make_term_criterion(self, predictor: Array, partial_residuals: Array) -> Criterion:
        """Build the criterion of the local regression of ``partial_residuals`` on one term."""
        features = Features(np.array([predictor * partial_residuals, predictor * predictor]))
        leave_out = self._criterion_name == "cv"

        def compute_terms(windows: Windows) -> Array:
            cross_products, squares = compute_weighted_sums(windows, features, leave_out)["plain"]
            focal_values = windows.own(predictor)
            residuals = windows.own(partial_residuals) - focal_values * cross_products / squares
            return np.array([residuals**2, focal_values**2 / squares])  # the loss and the leverage

        weighted_fraction = float(np.mean(self._sqrt_weights[self._is_active] > _SQRT_ZERO_WEIGHT))
        return make_criterion(
            self._criterion_name, compute_terms, 1, 1.0, self._family, weighted_fraction
        )


def _is_searched(bandwidth: ParsedBandwidth) -> bool:
    return bandwidth is None or isinstance(bandwidth, list)


def _select_wider_minimum(result: SearchResult, row_count: int) -> float:
    """Return a local minimum at least twice as wide as the best bandwidth, and within 2 AICc.

    Without one, return the best bandwidth. Noise creates local minima at narrow bandwidths, so one
    must be clearly better to be selected.
    """
    differences = _compute_aicc_differences(result.exact_series, row_count)
    previous = differences.shift(1).fillna(np.inf)
    following = differences.shift(-1).fillna(np.inf)
    is_local_minimum = (differences <= previous) & (differences <= following)
    is_much_wider = differences.index >= _MIN_WIDER_MINIMUM_RATIO * result.bandwidth
    is_equivalent = differences <= _EQUIVALENT_AICC_DIFFERENCE
    alternatives = differences[is_local_minimum & is_equivalent & is_much_wider]
    return alternatives.idxmin() if len(alternatives) else result.bandwidth


def find_identified_slopes(
    weighting: KernelWeighting, narrow_windows: Windows, design: Array
) -> Array:
    """Return whether each predictor varies among all the rows that each query point can reach.

    On a date or an island where it is constant, its slope is confounded with the intercept.
    ``narrow_windows`` give the query points, and decide most of them cheaply. The result has shape
    (terms, query points), and is true for the intercept.
    """
    sqrt_weights = design[0]
    query_points = narrow_windows.query_points
    is_identified = np.ones((len(design), len(query_points)), bool)
    for term, predictor in enumerate(design[1:], 1):
        undecided = np.flatnonzero(~has_local_variance(narrow_windows, predictor, sqrt_weights))
        if len(undecided):
            widest = weighting.build_windows(np.inf, query_points.select(undecided))
            is_identified[term, undecided] = has_local_variance(widest, predictor, sqrt_weights)
    return is_identified


def has_local_variance(
    windows: Windows,
    predictor: Array,
    sqrt_weights: Array,
    min_fraction: float = _ROUNDING_VARIANCE_FRACTION,
) -> Array:
    """Return, for each window, whether the variance exceeds ``min_fraction`` of the mean square.

    ``predictor`` is scaled by ``sqrt_weights``, and both have shape (rows,).
    """
    features = MomentFeatures(np.nan_to_num(predictor / sqrt_weights)[None], sqrt_weights**2)
    return windows.solve_sums(_compute_variance_fraction, features)["fraction"] > min_fraction


def _compute_variance_fraction(moments: Moments) -> Results:
    return {"fraction": moments.variance[0] / (moments.variance[0] + moments.mean[0] ** 2)}


def _compute_aicc_differences(scores: pd.Series, row_count: int) -> pd.Series:
    """Return each score's excess over the best. CV is converted to the scale of AICc."""
    if scores.name == "AICc":
        return scores - scores.min()
    return row_count * np.log(scores / scores.min())


def tabulate_bandwidth_intervals(selection: BandwidthSelection, row_count: int) -> pd.DataFrame:
    """Return by term the ``lower`` and ``upper`` bandwidths within 4 AICc of the best.

    They are NaN for a term without a search. ``row_count`` includes the rows that a search
    excluded.
    """
    bounds = [
        _compute_bandwidth_interval(search, row_count - search.excluded_row_count)
        for search in selection.searches.values()
    ]
    intervals = pd.DataFrame(bounds, list(selection.searches), ["lower", "upper"], float)
    return intervals.reindex(list(selection.bandwidths))


def _compute_bandwidth_interval(result: SearchResult, row_count: int) -> tuple[float, float]:
    """Return the range of a term's bandwidths within 4 AICc of the best, the other terms fixed."""
    curve = result.score_curve[np.isfinite(result.score_curve)]
    bandwidths = curve.index.to_numpy(float)
    differences = _compute_aicc_differences(curve, row_count).to_numpy()
    first, last = np.flatnonzero(differences <= _INTERVAL_AICC_DIFFERENCE)[[0, -1]]

    def interpolate_limit(inside: int, outside: int) -> float:
        pair = [inside, outside]
        if not 0 <= outside < len(curve) or np.isinf(bandwidths[pair]).any():
            return bandwidths[inside]
        # Near a minimum the difference is quadratic in log bandwidth, so its square root is linear.
        log_limit = np.interp(
            np.sqrt(_INTERVAL_AICC_DIFFERENCE), np.sqrt(differences[pair]), np.log(bandwidths[pair])
        )
        return float(np.exp(log_limit))

    return interpolate_limit(first, first - 1), interpolate_limit(last, last + 1)
