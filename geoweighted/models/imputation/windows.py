"""The windows of the imputation, which are widened until they hold enough observed rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...engine import Array
from ...engine.index.spatial_index import QueryPoints
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.summation.features import MomentFeatures
from ...engine.summation.moments import Moments
from ...spatial.weighting import KernelWeighting, Weighting

# The effective number of rows in which each pair of variables must be observed. A correlation
# from that many has a standard error of at most 0.23.
MIN_PAIR_COUNT = 20
# A pair's observed fraction of a window, over its observed fraction of the layer. EM converges at
# the rate of the unobserved fraction, so a window inside a large gap would take hundreds of passes.
_MIN_RELATIVE_PAIR_FRACTION = 0.5
# The narrowest window. Empirical: narrower ones predict deleted cells no better, and wider worse.
_MIN_NEIGHBORS = 80
_MIN_NEIGHBORS_PER_VARIABLE = 8


class WindowGroup(NamedTuple):
    """The query points at ``indices``, and their ``windows``. None stands for the whole layer."""

    indices: Array
    windows: Windows | None


def build_imputation_weighting(weighting: Weighting) -> KernelWeighting:
    """Return adaptive bisquare weights on the model's distances and times.

    A graph cannot be widened, so the coordinates replace it. The imputation precedes the search for
    a time scale, so it uses the natural one unless a single scale is given.
    """
    if not isinstance(weighting, KernelWeighting):
        return KernelWeighting(weighting.spatial_index, "bisquare", False, 0, "")
    scales = weighting.time_scale_candidates or ()
    time_scale = scales[0] if len(scales) == 1 else weighting.natural_time_scale
    return replace(
        weighting, kernel="bisquare", fixed=False, min_neighbors=0, time_scale=time_scale
    )


def select_windows(
    weighting: KernelWeighting,
    is_observed: Array,
    weights: Array | None,
    query_points: QueryPoints,
    indices: Array,
) -> Iterator[WindowGroup]:
    """Group the query points at ``indices`` by the narrowest window with enough observed rows.

    ``is_observed`` (variables, rows) and ``weights`` (rows,) are those of the fitted rows. The
    neighbour count doubles from one group to the next.
    """
    indicators = is_observed.astype(float)
    weighted = indicators if weights is None else indicators * weights
    min_fractions = _MIN_RELATIVE_PAIR_FRACTION * (weighted @ indicators.T) / indicators.shape[1]
    solve = partial(_check_pair_counts, min_fractions[..., None])
    features = MomentFeatures(indicators, weights, "weight")
    neighbor_count = max(_MIN_NEIGHBORS, _MIN_NEIGHBORS_PER_VARIABLE * len(indicators))
    while len(indices) and neighbor_count < 2 * weighting.max_bandwidth:
        bandwidth = min(neighbor_count, weighting.max_bandwidth)
        windows = weighting.build_windows(bandwidth, query_points.select(indices))
        is_sufficient = windows.solve_sums(solve, features)["is_sufficient"]
        if len(selected := indices[is_sufficient]):
            yield WindowGroup(selected, windows.with_query_points(query_points.select(selected)))
        indices = indices[~is_sufficient]
        neighbor_count *= 2
    if len(indices):
        yield WindowGroup(indices, None)


def _check_pair_counts(min_fractions: Array, moments: Moments) -> Results:
    """Test the moments of the indicators of observed cells. An empty window fails."""
    fractions = moments.covariance + moments.mean[:, None] * moments.mean
    thresholds = np.maximum(min_fractions, MIN_PAIR_COUNT / moments.effective_sample_size)
    return {"is_sufficient": (fractions >= thresholds).all(axis=(0, 1))}
