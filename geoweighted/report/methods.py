"""The paragraph of methods, with a fit's own settings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..bandwidth.selection import ALL_TERMS
from ..models.fit_description import format_bandwidth_interval
from ..results.term_selection import SelectionRecord
from ..spatial.weighting import KernelWeighting
from ..version import __version__
from .interpretation import Interpretation
from .phrases import join_names

_CRITERION_NAMES = {"CV": "cross-validation", "AICc": "the corrected Akaike information criterion"}


def build_methods_paragraph(interpretation: Interpretation[Any]) -> str:
    """Describe the model, its weights and the post-estimation steps, with short citations."""
    sentences = [*interpretation.describe_model(), *_describe_weights(interpretation)]
    if (record := SelectionRecord.from_findings(interpretation.findings)) is not None:
        sentences.append(record.describe_method(interpretation.labels))
    if (test := interpretation.findings.test) is not None:
        draw_count = len(test.simulated)
        if test.null == "spatial":
            sentences += interpretation.describe_spatial_test(draw_count)
        else:
            sentences.append(
                f"Spatial variation was tested against {draw_count:,} random permutations of the "
                "sites."
            )
    sentences += interpretation.describe_post_estimation()
    return " ".join([*sentences, f"The analysis used geoweighted {__version__}."])


def _describe_weights(interpretation: Interpretation[Any]) -> Iterator[str]:
    """Yield the sentences on the case weights, the kernel or graph, time and the bandwidths."""
    fit = interpretation.fit
    weighting = fit.weighting
    if (weight_name := fit.sample.source.weight_name) is not None:
        yield f"Rows were weighted by {interpretation.labels(weight_name)}."
    if not isinstance(weighting, KernelWeighting):
        yield "The local weights came from a given graph."
        return
    if not fit.is_geographic:
        distances = "distances between predictors"
    elif weighting.distance_matrix is not None:
        distances = "given distances"
    else:
        distances = f"distances ({fit.sample.metric.description})"
    kind = "a fixed" if weighting.fixed else "an adaptive"
    yield f"Weights followed {kind} {weighting.kernel} kernel on {distances}."
    if weighting.time_axis:
        searched = ", chosen with the bandwidth" if fit.selection.time_scale_trials else ""
        past_only = ", and later rows had no weight" if weighting.past_only else ""
        yield (
            "Time entered the distance (Huang et al. 2010) at a scale of "
            f"{weighting.format_time_scale(weighting.time_scale)}{searched}{past_only}."
        )
    yield _describe_bandwidths(interpretation, weighting)


def _describe_bandwidths(interpretation: Interpretation[Any], weighting: KernelWeighting) -> str:
    selection = interpretation.fit.selection
    origin = "set in advance"
    if search := next(iter(selection.searches.values()), None):
        criterion = _CRITERION_NAMES.get(search.criterion_name, search.criterion_name)
        origin = f"chosen by {criterion}{interpretation.loss_description}"
    if ALL_TERMS not in selection.bandwidths:
        by_term = join_names(
            f"{weighting.format_bandwidth(bandwidth)} for {interpretation.labels(term)}"
            for term, bandwidth in selection.bandwidths.items()
        )
        return f"The bandwidths, {origin}, were {by_term}."
    if search and search.interval:
        interval = format_bandwidth_interval(weighting, search.interval)
        origin += f" ({interval} scored within two standard errors)"
    bandwidth = selection.bandwidths[ALL_TERMS]
    if bandwidth == np.inf:
        consequence = ", so the model is global" if selection.is_global(weighting) else ""
        return f"An infinite bandwidth (equal weights) was {origin}{consequence}."
    return f"The bandwidth of {weighting.format_bandwidth(bandwidth)} was {origin}."
