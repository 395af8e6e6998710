"""The chosen bandwidths and their searches, as JSON.

The keys are the file format. They are spelled out here, so that no attribute's name is part of it.
"""

from collections.abc import Mapping
from typing import Any

from ...bandwidth.result import SearchResult
from ...bandwidth.selection import BandwidthSelection
from ...bandwidth.time_scale import TimeScaleTrial


def encode_selection(selection: BandwidthSelection) -> dict[str, Any]:
    """Return the ``selection`` entry of a format 2 header."""
    return {
        "bandwidths": dict(selection.bandwidths),
        "searches": {term: _encode_search(search) for term, search in selection.searches.items()},
        "round_count": selection.iteration_count,
        "converged": selection.has_converged,
        "time_scale": selection.time_scale,
        "time_scale_trials": [
            [trial.time_scale, trial.bandwidth, trial.score]
            for trial in selection.time_scale_trials
        ],
        "theta": selection.theta,
    }


def _encode_search(search: SearchResult) -> dict[str, Any]:
    return {
        "bandwidth": search.bandwidth,
        "criterion": search.criterion_name,
        "scores": search.exact_scores,
        "estimated_scores": search.estimated_scores,
        "standard_errors": search.standard_errors,
        "excluded_row_count": search.excluded_row_count,
        "at_lower_bound": search.is_at_lower_bound,
        "interval": search.interval,
        "term_totals": search.term_sums,
    }


def decode_selection(entry: Mapping[str, Any]) -> BandwidthSelection:
    """Invert `encode_selection`."""
    return BandwidthSelection(
        bandwidths=entry["bandwidths"],
        searches={term: _decode_search(search) for term, search in entry["searches"].items()},
        iteration_count=entry["round_count"],
        has_converged=entry["converged"],
        time_scale=entry["time_scale"],
        time_scale_trials=[TimeScaleTrial(*trial) for trial in entry["time_scale_trials"]],
        theta=entry["theta"],
    )


def _decode_search(entry: Mapping[str, Any]) -> SearchResult:
    return SearchResult(
        bandwidth=entry["bandwidth"],
        criterion_name=entry["criterion"],
        exact_scores=entry["scores"],
        estimated_scores=entry["estimated_scores"],
        standard_errors=entry["standard_errors"],
        excluded_row_count=entry["excluded_row_count"],
        is_at_lower_bound=entry["at_lower_bound"],
        interval=entry["interval"],
        term_sums=entry["term_totals"],
    )
