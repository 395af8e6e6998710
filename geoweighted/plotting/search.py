"""Charts of the searches for a bandwidth and a time scale."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ..bandwidth.result import SearchResult
from ..bandwidth.selection import BandwidthSelection
from ..spatial.weighting import KernelWeighting
from .style import BLUE, FOREGROUND_COLOR, RED, escape_text

_MAX_RATIO_FOR_DENSE_TICKS = 150  # over a wider axis, labels at 1, 2 and 5 of each decade overlap
_TYPICAL_SCORE_QUANTILE = 0.85  # empirical: it excludes the scores of the narrowest few candidates


def draw_score_curve(ax: Axes, search: SearchResult, bandwidth: float, is_relative: bool) -> None:
    """Draw a search's scores against the candidates, and mark the selected ``bandwidth``.

    With ``is_relative``, the best score is subtracted from all.
    """
    baseline = search.exact_series.min() if is_relative else 0.0
    curve = _select_finite_scores(search.score_curve) - baseline
    exact_scores = _select_finite_scores(search.exact_series) - baseline
    estimated_scores = _select_finite_scores(search.estimated_series) - baseline
    global_score = search.exact_scores.get(np.inf, np.inf) - baseline
    ax.plot(exact_scores, "o-", color=BLUE, markersize=3, linewidth=1)
    if len(estimated_scores):
        ax.plot(estimated_scores, "o", color=BLUE, mfc="white", ms=4, label="estimated on a sample")
    if search.interval and np.isfinite(search.interval[0]):
        # An interval that includes equal weights ends at the widest finite candidate.
        edges = np.minimum(search.interval, curve.index.max())
        ax.axvspan(*edges, color=RED, alpha=0.1, lw=0, label="as good as the best")
    if np.isfinite(global_score):
        color = RED if bandwidth == np.inf else FOREGROUND_COLOR
        ax.axhline(global_score, color=color, lw=1, ls=":", label="global")
    legend_handles, _ = ax.get_legend_handles_labels()
    if legend_handles:
        ax.legend()
    if np.isfinite(bandwidth):
        ax.axvline(bandwidth, color=RED, linewidth=1, linestyle="--")
    _limit_score_axis(ax, curve, global_score)
    criterion = search.criterion_name
    ax.set_ylabel(f"{criterion} above the best" if is_relative else criterion)


def _select_finite_scores(scores: pd.Series) -> pd.Series:
    """Drop the candidates whose bandwidth or score is infinite or NaN."""
    return scores[np.isfinite(scores) & np.isfinite(scores.index)]


def _limit_score_axis(ax: Axes, curve: pd.Series, global_score: float) -> None:
    """Cut off the scores of very narrow windows, which can be worse by orders of magnitude."""
    if len(curve) < 2:
        return
    min_score = min(curve.min(), global_score)
    typical_range = max(curve.iloc[-1], curve.quantile(_TYPICAL_SCORE_QUANTILE)) - min_score
    upper_limit = min_score + 2 * typical_range
    if curve.max() > upper_limit > min_score:
        ax.set_ylim(min_score - 0.08 * typical_range, upper_limit)


def format_bandwidth_axis(ax: Axes, weighting: KernelWeighting) -> None:
    """Make the x axis logarithmic, and label it in the bandwidth's unit."""
    unit = weighting.unit if weighting.fixed else "neighbours"
    ax.set(xscale="log", xlabel=f"Bandwidth ({unit})")
    low, high = ax.get_xlim()
    multiples = (1, 2, 5) if high < _MAX_RATIO_FOR_DENSE_TICKS * low else (1,)
    ax.xaxis.set_major_locator(LogLocator(subs=multiples))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def draw_time_scale_curve(
    ax: Axes, selection: BandwidthSelection, weighting: KernelWeighting, time_unit: str
) -> None:
    """Draw the best score at each time scale that was tried, and mark the selected one."""
    time_scales, _, scores = np.transpose(selection.time_scale_trials)
    is_plotted = (time_scales > 0) & np.isfinite(time_scales) & np.isfinite(scores)
    ax.plot(time_scales[is_plotted], scores[is_plotted], "o-", color=BLUE, ms=3, lw=1)
    for score in scores[(time_scales == 0) & np.isfinite(scores)]:
        ax.axhline(score, color=BLUE, linestyle=":", label="without time")
        ax.legend()
    if 0 < weighting.time_scale < np.inf:
        ax.axvline(weighting.time_scale, color=RED, linewidth=1, linestyle="--")
    ax.set(
        xscale="log",
        xlabel=escape_text(f"Time scale ({weighting.unit} for each {time_unit})"),
        ylabel="Best score",
        title=escape_text(f"Chosen: {weighting.format_time_scale(weighting.time_scale)}"),
    )
