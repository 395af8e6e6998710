"""The settings and notes that every model's summary and metadata show."""

from ..bandwidth.selection import ALL_TERMS, BandwidthSelection
from ..exceptions import format_count
from ..messages import Message, Option
from ..results.labels import Labels
from ..spatial.weighting import KernelWeighting, Weighting


def describe_weights(
    weighting: Weighting, selection: BandwidthSelection, labels: Labels
) -> dict[str, str]:
    """Return the kernel, the time scale and the bandwidths, as rows of the summary's settings."""
    settings = dict(weighting.describe_settings())
    if not isinstance(weighting, KernelWeighting):
        return settings
    if selection.time_scale_trials:
        settings["Time scale"] += ", chosen by the search"
    if ALL_TERMS not in selection.bandwidths:
        settings["Bandwidths"] = "; ".join(
            f"{labels(term)}: {weighting.format_bandwidth(bandwidth)}"
            for term, bandwidth in selection.bandwidths.items()
        )
        return settings
    search = selection.search
    origin = f"chosen by {search.criterion_name}" if search else "as given"
    settings["Bandwidth"] = (
        f"{weighting.format_bandwidth(selection.bandwidths[ALL_TERMS])}, {origin}"
    )
    if search and search.interval:
        settings["Bandwidth interval"] = format_bandwidth_interval(weighting, search.interval)
    return settings


def format_bandwidth_interval(weighting: KernelWeighting, interval: tuple[float, float]) -> str:
    """Return text such as ``35 to 80 neighbours``."""
    lower, upper = map(weighting.format_bandwidth, interval)
    if lower == upper:
        return upper
    if weighting.fixed or interval[1] == float("inf"):
        return f"{lower} to {upper}"
    return f"{int(interval[0]):,} to {upper}"


def build_search_notes(weighting: Weighting, selection: BandwidthSelection) -> list[str]:
    """Return notes on a search that ended at a bound, or that could not score every row."""
    search = selection.search
    notes: list[str] = []
    if search is None:
        return notes
    if search.is_at_lower_bound:
        notes.append(
            "The bandwidth is at the floor of the search: smaller windows hold too few rows or "
            "sites for a reliable estimate. To try them anyway, give a list of candidates."
        )
    if selection.is_global(weighting):
        notes.append(
            Message(
                t"Equal weights won the search, so the model is global and its estimates are the "
                t"same everywhere. For local results anyway, give {Option('bandwidth')} a finite "
                t"value."
            )
        )
    elif search.is_at_upper_bound:
        notes.append("The widest candidate won: the data give little sign of local variation.")
    if search.excluded_row_count:
        excluded_rows = format_count(search.excluded_row_count, "row")
        notes.append(
            f"The search left out {excluded_rows} that its narrowest candidate could not fit."
        )
    return notes
