"""A GWPCA's post-estimation results in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..exceptions import format_count
from ..models.pca.local_pca import LocalPCA
from ..models.pca.ranks import RankGroups
from ..results.labels import Labels
from ..results.summary import Section
from .interpretation import Interpretation
from .phrases import join_names
from .ranking import describe_rank_scope, suggest_rank_groups
from .regions import build_region_sections, describe_partition


class PCAFindingsInterpretation(Interpretation[LocalPCA]):
    """Describes the intervals, the composite index, the outliers and the regions."""

    def describe_post_estimation(self) -> Iterator[str]:
        steps = self.findings.options
        if options := steps.get("intervals"):
            yield (
                f"Intervals ({options['level']:.0%}) came from {options['draws']:,} draws of a "
                "weighted bootstrap that allows for autocorrelation and smoothing bias."
            )
        if options := steps.get("composite_index"):
            yield (
                "The composite index weighted the standardised variables by their local "
                f"communalities, with {options['level']:.0%} intervals for the ranks from "
                f"{options['draws']:,} bootstrap draws."
            )
            yield from describe_polarity(options, self.labels)
            for theme, names in options["themes"].items():
                variables = join_names(map(self.labels, names))
                yield f"The theme {self.labels(theme)} is the part of the index from {variables}."
            yield describe_rank_scope(self.fit.sample, options["by"], self.labels)
            if options["by"] is not None:
                yield "The variables were standardised over all groups together."
        if options := steps.get("outliers"):
            yield (
                f"Local outliers were flagged at a level of {options['alpha']:g}, by their score "
                "and orthogonal distances."
            )
        if options := steps.get("regions"):
            algorithm = (
                "Ward's method among adjoining places" if options["contiguous"] else "k-means"
            )
            regions = format_count(int(np.nanmax(self.results["region"])), "region")
            yield f"Places were grouped into {regions} by {algorithm} on their retained subspaces."
            if options["n"] is None and options["silhouette"] is not None:
                yield f"That number had the highest mean silhouette ({options['silhouette']:z.2f})."

    def describe_post_estimation_results(self) -> Iterator[str]:
        """Yield the findings on the composite index, the outliers and the regions."""
        if "rank" in self.results:
            yield self._describe_ranks()
        if "outlier" in self.results:
            yield self._describe_outliers()
        if "region" in self.results:
            yield describe_partition(self.findings)

    def build_sections(self) -> dict[str, Section]:
        if "region" not in self.results:
            return {}
        return build_region_sections(self.fit, self.results["region"], self.labels)

    def _describe_ranks(self) -> str:
        results = self.results
        sample = self.fit.sample
        options = self.findings.options["composite_index"]
        by = options["by"]
        is_ranked = ~np.isnan(results["rank"])
        if not is_ranked.any():
            return "No row has a rank in the composite index."
        group_sizes = RankGroups.from_column(sample, by).count_ranked_rows(results["rank"])
        width = np.nanmedian(results["rank_hi"] - results["rank_lo"])
        shift = np.nanmedian(np.abs(results["rank"] - results["rank_global"]))
        sentences = [
            f"In the composite index, a typical place's {options['level']:.0%} interval spans "
            f"{width:,.0f} of {np.median(group_sizes[is_ranked]):,.0f} ranks, so places closer "
            "than that cannot be put in order.",
            f"Local weights move it by {shift:,.0f} from its rank under global ones.",
        ]
        if by is not None or sample.source.time_axis:
            sentences.append(describe_rank_scope(sample, by, self.labels))
        return " ".join([*sentences, *suggest_rank_groups(sample, by)])

    def _describe_outliers(self) -> str:
        flagged = format_count(int(self.results["outlier"].sum()), "row")
        expected_count = self.findings.options["outliers"]["alpha"] * len(self.fit.sample)
        return (
            f"Local outliers make up {flagged}, where clean normal data would give about "
            f"{expected_count:,.0f}."
        )


def describe_polarity(options: Mapping[str, Any], labels: Labels) -> Iterator[str]:
    """Yield the sentences on the given and the inferred polarities in the index's ``options``."""
    user_polarity = options["polarity"] or {}
    inferred = {
        name: sign
        for name, sign in options["resolved_polarity"].items()
        if name not in user_polarity
    }
    for polarity, opening in (
        (user_polarity, "We set"),
        (inferred, "From the signs of the global first component, we took"),
    ):
        clauses = [
            f"{join_names(names)} to {verb} the index"
            for sign, verb in ((1, "raise"), (-1, "lower"))
            if (names := [labels(name) for name in polarity if polarity[name] == sign])
        ]
        if clauses:
            yield f"{opening} {', and '.join(clauses)}."
