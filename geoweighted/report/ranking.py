"""The report's table of the rows that stand out."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from ..engine import Array
from ..messages import Message, Option, render_message
from ..models.pca.ranks import RankGroups
from ..results.fields import LocalResults
from ..results.labels import Labels
from ..results.post_estimation import PostEstimationResults
from ..spatial.sample import Sample
from .phrases import is_constant

_ROW_COUNT = 10
_GROUP_ROW_COUNT = 5
_MAX_GROUPS = 12  # 60 rows fill a printed page
# Short headers keep the table of the index, with its themes, within the width of a page.
_INDEX_HEADERS = {
    "composite": "Index",
    "rank": "Rank",
    "rank_lo": "Lower bound",
    "rank_hi": "Upper bound",
    "rank_global": "Global rank",
    "rank_decile": "Decile",
}


class _Ranking(NamedTuple):
    """Rank by the first column of the field ``field_name``, and also show ``other_columns``."""

    field_name: str
    title: str
    other_columns: tuple[str, ...] = ()
    uses_absolute_value: bool = False


# The report shows the first that applies, unless there is a composite index.
_RANKINGS = (
    _Ranking(
        "turn",
        "The places whose first component turns most from the global one",
        ("pc1_lead", "pc1_pct", "pc1_gap"),
    ),
    _Ranking(
        "std_resid", "The rows that the model fits worst", ("fitted", "residual", "cooks_d"), True
    ),
    _Ranking("entropy", "The rows whose class is least certain", ("predicted",)),
    _Ranking("residual", "The rows that the curve fits worst", ("fitted",), True),
    _Ranking("mean", "The places with the highest local mean"),
)


def build_ranking_table(
    sample: Sample, findings: PostEstimationResults, labels: Labels, row_names: Hashable
) -> dict[str, pd.DataFrame]:
    """Return the table under its title, or nothing if no result can be ranked.

    It shows no input column but ``row_names`` and the groups of the ranks, since the others may be
    confidential.
    """
    results = findings.results
    if "composite_index" in findings.options:
        return _build_index_table(sample, findings, labels, row_names)
    for ranking in _RANKINGS:
        if ranking.field_name not in results:
            continue
        ranked_column, _ = next(results.fields[ranking.field_name].iter_columns())
        values = results.get_column(ranked_column).reset_index(drop=True).dropna()
        if not len(values) or is_constant(values.to_numpy()):
            continue
        positions = (
            (values.abs() if ranking.uses_absolute_value else values).nlargest(_ROW_COUNT).index
        )
        names = (ranked_column, *ranking.other_columns)
        headers = {name: results.get_column_title(name, labels) for name in names}
        return {ranking.title: _select_rows(results, positions, headers, labels, row_names)}
    return {}


def describe_rank_scope(sample: Sample, by: Hashable, labels: Labels) -> str:
    """Return the sentence that says among which rows the composite index was ranked."""
    if by is not None:
        group_count = len(RankGroups.from_column(sample, by).labels)
        return f"Rows were ranked within each value of {labels(by)} ({group_count:,} in all)."
    date_count = _count_dates(sample)
    if date_count == 1:
        return "All rows were ranked together."
    return f"The rows of all {date_count:,} dates were ranked together."


def suggest_rank_groups(sample: Sample, by: Hashable) -> list[str]:
    """Return the advice on ``by`` if several dates were ranked together, and otherwise nothing."""
    time_axis = sample.source.time_axis
    if by is not None or time_axis is None or _count_dates(sample) == 1:
        return []
    if time_axis.name in sample.source.table and _count_dates(sample) <= len(sample) / 2:
        advice = Message(t"To rank within each date, give {Option('by', time_axis.name)}.")
    else:
        advice = Message(t"To rank within periods, give {Option('by')} a column that holds them.")
    return [render_message(advice)]


def _count_dates(sample: Sample) -> int:
    return len(np.unique(sample.spatial_index.times_or_zeros))


def _build_index_table(
    sample: Sample, findings: PostEstimationResults, labels: Labels, row_names: Hashable
) -> dict[str, pd.DataFrame]:
    """Return the highest rows of the composite index, or of each of its groups, by a title."""
    results = findings.results
    options = findings.options["composite_index"]
    headers = _INDEX_HEADERS | {
        f"rank_{theme}": results.get_column_title(f"rank_{theme}", labels)
        for theme in options["themes"]
    }
    ranks = pd.Series(results.get_in_table_order("rank")).dropna().sort_values(kind="stable")
    title = "The highest places by the composite index"
    if (by := options["by"]) is None:
        positions = ranks.index[:_ROW_COUNT]
        table = _select_rows(results, positions, headers, labels, row_names)
        if (time_axis := sample.source.time_axis) and (date_count := _count_dates(sample)) > 1:
            times = sample.places.to_table_order(sample.spatial_index.times_or_zeros)[positions]
            table.insert(0, "Date", list(map(time_axis.format_time, times)))
            title += f", with all {date_count:,} dates ranked together"
        return {title: table}

    groups = RankGroups.from_column(sample, by)
    codes = pd.Series(sample.places.to_table_order(groups.codes)).loc[ranks.index]
    codes = codes[codes < _MAX_GROUPS].groupby(codes).head(_GROUP_ROW_COUNT)
    codes = codes.sort_values(kind="stable")
    table = _select_rows(results, codes.index, headers, labels, row_names)
    table.index = pd.MultiIndex.from_arrays([[groups.labels[code] for code in codes], table.index])
    title += f", ranked within each value of {labels(by)}"
    if len(groups.labels) > _MAX_GROUPS:
        title += f" (the first {_MAX_GROUPS} of {len(groups.labels):,})"
    return {title: table}


def _select_rows(
    results: LocalResults,
    positions: Array,
    headers: Mapping[str, str],
    labels: Labels,
    row_names: Hashable,
) -> pd.DataFrame:
    """Return the table rows at ``positions``, with the columns that ``headers`` renames."""
    table = pd.concat([results.get_column(name).iloc[positions] for name in headers], axis=1)
    table = table.astype(object).map(lambda cell: labels(cell) if isinstance(cell, str) else cell)
    if row_names is not None:
        table.index = [str(name) for name in results.get_column(row_names).iloc[positions].array]
    elif is_integer_dtype(table.index):
        table.index = [f"row {label}" for label in table.index]
    else:
        table.index = [str(label) for label in table.index]
    return table.set_axis(list(headers.values()), axis=1)
