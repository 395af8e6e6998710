"""A GWPCA's regions in words and as a table."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from ..engine import Array
from ..exceptions import format_count
from ..models.fitted_model import FittedModel
from ..models.pca.decomposition import compute_axis_angles
from ..models.pca.local_pca import LocalPCA
from ..models.pca.region_profiles import RegionProfiles
from ..results.labels import Labels
from ..results.post_estimation import PostEstimationResults
from ..results.summary import Section
from .interpretation import MAX_SENTENCES
from .phrases import format_number, join_names

_MAX_NAMED_VARIABLES = 3  # on each side of a contrast
_MIN_NOTABLE_Z_SCORE = 0.3  # between Cohen's small (0.2) and medium (0.5) effect sizes
# Of the largest absolute loading. A smaller one has under a third of that one's variance.
_MIN_RELATIVE_LOADING = 0.58
_MIN_NOTABLE_ANGLE = 32  # degrees; a cosine of 0.85, below which loadings are not similar
_MIN_SUBSTANTIAL_SILHOUETTE = 0.25  # Kaufman and Rousseeuw's threshold for any cluster structure


def describe_partition(findings: PostEstimationResults) -> str:
    """Return the sentences on the number and the sizes of the regions, and their separation."""
    row_counts = pd.Series(findings.results["region"]).value_counts()
    if len(row_counts) == 1:
        return "The places form 1 region."
    text = (
        f"The places form {len(row_counts):,} regions of like components, with "
        f"{row_counts.min():,} to {row_counts.max():,} rows each."
    )
    silhouette = findings.options["regions"]["silhouette"]
    if silhouette is None:
        return text
    if silhouette > _MIN_SUBSTANTIAL_SILHOUETTE:
        return f"{text} Their mean silhouette is {silhouette:.2f}."
    return (
        f"{text} Their mean silhouette is only {silhouette:z.2f}: the components change gradually, "
        "so the borders are approximate."
    )


def build_region_sections(
    fit: FittedModel[LocalPCA], regions: Array, labels: Labels
) -> dict[str, Section]:
    """Return a paragraph for each of the largest ``regions``, and the table of their profiles."""
    profiles = RegionProfiles.from_regions(fit, regions)
    names = list(map(labels, fit.sample.names))
    count = min(len(profiles.numbers), MAX_SENTENCES)
    title = "The regions" if count == len(profiles.numbers) else f"The {count} largest regions"
    table = _build_profile_table(profiles, fit.method.retained_names, names).iloc[:, :count]
    paragraphs = [
        " ".join(
            [
                _describe_means(profiles, index, names),
                *_describe_components(profiles, index, names, fit.method.global_loadings),
            ]
        )
        for index in range(count)
    ]
    return {title: paragraphs, f"{title}: means, percent of variance and typical loadings": table}


def _describe_means(profiles: RegionProfiles, index: int, names: Sequence[str]) -> str:
    """Return the sentence on the size and the extreme means of the region at ``index``."""
    z_scores = profiles.z_scores[:, index]
    levels = [
        f"{level} in {selected}"
        for level, sign in (("high", 1), ("low", -1))
        if (selected := _join_largest(sign * z_scores, names, _MIN_NOTABLE_Z_SCORE))
    ]
    size = format_count(int(profiles.sizes[index]), "row")
    predicate = ", and ".join(levels) or "near the mean of every variable"
    if np.isnan(z_scores).all():
        predicate = "without sample weight"
    return f"Region {profiles.numbers[index]} ({size}) is {predicate}."


def _describe_components(
    profiles: RegionProfiles, index: int, names: Sequence[str], global_loadings: Array
) -> Iterator[str]:
    """Yield a sentence on the first component, and one on the least global one if that differs."""
    loadings = profiles.loadings[..., index]
    yield (
        f"Its first component holds {profiles.percent[0, index]:.0f}% of the local variance, and "
        f"{_describe_loadings(loadings[0], names)}."
    )
    angles = np.nan_to_num(compute_axis_angles((loadings * global_loadings).sum(axis=1)))
    component = angles.argmax()
    if component > 0 and angles[component] >= _MIN_NOTABLE_ANGLE:
        yield (
            f"Component {component + 1} turns most from the global one ({angles[component]:.0f}°), "
            f"and {_describe_loadings(loadings[component], names)}."
        )


def _describe_loadings(loadings: Array, names: Sequence[str]) -> str:
    """Return a predicate such as ``contrasts a and b with c``."""
    threshold = _MIN_RELATIVE_LOADING * np.abs(loadings).max()
    sides = [side for sign in (1, -1) if (side := _join_largest(sign * loadings, names, threshold))]
    return f"contrasts {' with '.join(sides)}" if len(sides) > 1 else f"mainly measures {sides[0]}"


def _join_largest(values: Array, names: Sequence[str], threshold: float) -> str:
    """Join the names of the largest ``values`` that reach ``threshold``. Empty if none does."""
    indices = np.argsort(-values, kind="stable")[:_MAX_NAMED_VARIABLES]
    selected = [names[index] for index in indices if values[index] >= threshold]
    return join_names(selected) if selected else ""


def _build_profile_table(
    profiles: RegionProfiles, component_names: Sequence[str], names: Sequence[str]
) -> pd.DataFrame:
    """Return formatted cells, with a column for each region. NaN remains a float."""
    rows: list[tuple[str, str, Array, Callable[[float], str]]]
    rows = [("Rows", "", profiles.sizes, "{:,}".format)]
    rows += [
        ("Mean", name, means, format_number)
        for name, means in zip(names, profiles.means, strict=True)
    ]
    for index, component in enumerate(component_names):
        rows.append((component, "percent of variance", profiles.percent[index], "{:.1f}".format))
        rows += [
            (component, name, loadings, "{:+z.2f}".format)
            for name, loadings in zip(names, profiles.loadings[index], strict=True)
        ]
    cells = [
        [value if np.isnan(value) else format_cell(value) for value in values]
        for *_, values, format_cell in rows
    ]
    row_index = pd.MultiIndex.from_tuples([row[:2] for row in rows])
    return pd.DataFrame(cells, row_index, [f"Region {number}" for number in profiles.numbers])
