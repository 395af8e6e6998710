"""The composite index and the regions as summaries, for a terminal or a notebook."""

from collections.abc import Hashable

from ..models.fitted_model import FittedModel
from ..models.pca.local_pca import LocalPCA
from ..results.labels import Labels
from ..results.post_estimation import PostEstimationResults
from ..results.summary import Section, Summary
from .pca_findings import describe_polarity
from .ranking import build_ranking_table, suggest_rank_groups
from .regions import build_region_sections, describe_partition


def build_index_summary(
    fit: FittedModel[LocalPCA], findings: PostEstimationResults, labels: Labels, row_names: Hashable
) -> Summary:
    """Return the highest rows of the composite index, its polarities and any advice on groups."""
    options = findings.options["composite_index"]
    advice = suggest_rank_groups(fit.sample, options["by"])
    sections: dict[str, Section] = {
        **build_ranking_table(fit.sample, findings, labels, row_names),
        "Notes": [*describe_polarity(options, labels), *advice],
    }
    return Summary.from_sections("Composite index", sections)


def build_region_summary(
    fit: FittedModel[LocalPCA], findings: PostEstimationResults, labels: Labels
) -> Summary:
    """Return the regions' sizes and silhouette, their descriptions and their table."""
    sections: dict[str, Section] = {
        "Partition": [describe_partition(findings)],
        **build_region_sections(fit, findings.results["region"], labels),
    }
    return Summary.from_sections("Regions", sections)
