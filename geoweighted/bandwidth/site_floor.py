"""The number of sites that each window must hold where a bandwidth search starts."""

import numpy as np

from ..engine import Array
from ..engine.index.spatial_index import QueryPoints, SpatialIndex
from ..spatial.weighting import KernelWeighting


def count_required_sites(
    weighting: KernelWeighting, query_points: QueryPoints, site_count: int
) -> Array:
    """Return ``site_count`` for each query point, or the number of sites it can reach if fewer.

    A site that is out of reach, or has no rows near the query point's time, does not count.
    Requiring it would widen every window of the layer. The result has shape (query points,).
    """
    spatial_index = weighting.spatial_index
    required = np.full(len(query_points), min(site_count, len(spatial_index.sites[0])))
    if weighting.distance_matrix is not None or weighting.time_scale == np.inf:
        reachable = weighting.build_windows(np.inf, query_points).count_sites()
        required = np.minimum(required, reachable)
    if weighting.time_scale or weighting.past_only:
        active = _count_active_sites(
            spatial_index, query_points.times, site_count, weighting.past_only
        )
        required = np.minimum(required, active)
    return required


def _count_active_sites(
    spatial_index: SpatialIndex, times: Array, site_count: int, past_only: bool
) -> Array:
    """Count the sites that exist at each of ``times``. A count is exact up to ``site_count``.

    A visit is a run of rows at one site, in the order of time. The active sites are those of the
    visits at that time and of the ``2 * site_count`` nearest others. If the former cover
    at least half of those, as on the date of a panel, only they count.
    """
    order = np.lexsort([spatial_index.sites[1], spatial_index.times_or_zeros])
    row_sites = spatial_index.sites[1][order]
    starts_visit = np.diff(row_sites, prepend=-1) != 0
    visit_sites = row_sites[starts_visit]
    row_visits = starts_visit.cumsum() - 1
    dates, date_indices = np.unique(times, return_inverse=True)
    sorted_dates = spatial_index.times_or_zeros[order]
    starts = row_visits[np.searchsorted(sorted_dates, dates, "left")]
    stops = row_visits[np.searchsorted(sorted_dates, dates, "right") - 1] + 1
    later_visit_count = 0 if past_only else site_count
    earlier_visit_count = 2 * site_count - later_visit_count
    concurrent_counts = _count_distinct_values(visit_sites, starts, stops)
    nearby_counts = _count_distinct_values(
        visit_sites,
        np.maximum(starts - earlier_visit_count, 0),
        np.minimum(stops + later_visit_count, len(visit_sites)),
    )
    return np.where(2 * concurrent_counts >= nearby_counts, concurrent_counts, nearby_counts)[
        date_indices
    ]


def _count_distinct_values(values: Array, starts: Array, stops: Array) -> Array:
    """Count the distinct non-negative integers in each slice ``values[start:stop]``."""
    lengths = stops - starts
    slice_indices = np.arange(len(starts)).repeat(lengths)
    indices = np.arange(lengths.sum()) + (stops - lengths.cumsum())[slice_indices]
    base = values.max() + 1
    return np.bincount(np.unique(slice_indices * base + values[indices]) // base)
