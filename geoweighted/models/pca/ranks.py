"""Ranks, percentiles and deciles, among all rows or within the groups of a column."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
import pandas as pd

from ...engine import Array
from ...messages import Message, Option
from ...spatial.dtypes import normalize_dtype
from ...spatial.sample import Sample
from ...spatial.validation import require_columns

SIGNIFICANT_DECIMALS = 12  # of values of order 1; later digits are rounding error


@dataclass(frozen=True, eq=False)
class RankGroups:
    """The partition of a sample's rows into groups that are ranked separately.

    Attributes
    ----------
    codes : array of int (rows,)
        Each row's index into ``labels``, or -1 if its group is missing.
    labels : sequence of str
        In the sort order of the column's values.
    """

    codes: Array
    labels: Sequence[str]

    @classmethod
    def from_column(cls, sample: Sample, by: Hashable) -> Self:
        """Group by the column ``by`` of the fitted table. With None, all rows form one group."""
        if by is None:
            return cls(np.zeros(len(sample), int), [""])
        table = sample.source.table
        require_columns(table.columns, [by])
        option = Option("by", by)
        if table[by].dtype == "geometry":
            raise ValueError(Message(t"{option} is a geometry column. Name a column of labels."))
        column = normalize_dtype(table[by]).iloc[sample.places.rows]
        codes, values = pd.factorize(column, sort=True)
        if len(values) == np.count_nonzero(codes >= 0):
            raise ValueError(
                Message(
                    t"{option} has no value that two fitted rows share, so no group can be ranked. "
                    t"Name a column of labels, such as a year or a district."
                )
            )
        return cls(codes, list(map(_format_group_label, values)))

    def rank_descending(self, values: Array) -> Array:
        """Rank each group's highest value as 1. Ties, to rounding, share the lower rank."""
        rounded = pd.Series(np.where(self.codes < 0, np.nan, values.round(SIGNIFICANT_DECIMALS)))
        return rounded.groupby(self.codes).rank(method="min", ascending=False).to_numpy()

    def count_ranked_rows(self, ranks: Array) -> Array:
        """Return, for each row, the number of ``ranks`` in its group that are not NaN."""
        counts = np.bincount(self.codes[~np.isnan(ranks)], minlength=len(self.labels))
        return counts[self.codes]


def _format_group_label(value: object) -> str:
    """Format a value without a time of 00:00:00 or a fraction of 0."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
