"""The palettes and colour scaling shared by plots, interactive maps and QGIS styles."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..engine import Array

# From Okabe and Ito's palette and Paul Tol's, with one blue: all distinct to colour-blind readers.
CATEGORICAL_PALETTE = [
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#F0E442"),
    *("#D55E00", "#882255", "#999933", "#DDCCFF"),
]
# ColorBrewer's RdBu. Decile 1 holds the highest values, which diverging scales show in red too.
DECILE_PALETTE = [
    *("#67001f", "#b2182b", "#d6604d", "#f4a582", "#fddbc7"),
    *("#d1e5f0", "#92c5de", "#4393c3", "#2166ac", "#053061"),
]
MISSING_COLOR = "#9e9e9e"
MISSING_LABEL = "no result"

# Matplotlib's colormaps, and samples of them for output that must not need Matplotlib.
_SEQUENTIAL_COLORMAP = "viridis"
_DIVERGING_COLORMAP = "RdBu_r"
_SEQUENTIAL_PALETTE = ["#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#fde725"]
_DIVERGING_PALETTE = ["#2166ac", "#67a9cf", "#d1e5f0", "#f7f7f7", "#fddbc7", "#ef8a62", "#b2182b"]

# The usual percentile stretch of GIS software, which a few extreme values cannot flatten.
_STRETCH_QUANTILES = (0.02, 0.98)
# A smaller range, relative to the magnitude, is the rounding error of a constant result.
_CONSTANT_TOLERANCE = 1e-12
# A smaller relative range cannot be labelled on a colour bar, so it is padded on both sides.
_MIN_RELATIVE_RANGE = 1e-9
_RELATIVE_PADDING = 0.05


class ColorScale(NamedTuple):
    """How numbers map to colours.

    Attributes
    ----------
    diverges : bool or None
        Whether zero is the midpoint of the scale. With None it is if the values have both signs.
    limit : float or None
        A diverging scale spans ``-limit`` to ``limit``. With None the values set the range.
    """

    diverges: bool | None = None
    limit: float | None = None

    def is_diverging(self, values: Array) -> bool:
        """Return ``diverges``, or if that is None whether ``values`` have both signs."""
        if self.diverges is not None:
            return self.diverges
        return bool((values < 0).any() and (values > 0).any())

    def select_colormap(self, values: Array) -> str:
        """Return the name of the Matplotlib colormap for ``values``."""
        return _DIVERGING_COLORMAP if self.is_diverging(values) else _SEQUENTIAL_COLORMAP

    def compute_range(self, values: Array) -> tuple[float, float]:
        """Return the distinct values at the two ends of the scale. NaN and infinity are ignored."""
        finite_values = select_finite_values(values)
        low, high = np.quantile(finite_values, _STRETCH_QUANTILES)
        if low == high:
            low = finite_values.min()
            high = finite_values.max()
        if self.is_diverging(values):
            limit = float(self.limit or max(-low, high) or 1.0)
            return -limit, limit
        if high - low <= _MIN_RELATIVE_RANGE * abs(high):
            padding = _RELATIVE_PADDING * (abs(high) or 1)
            return float(low - padding), float(high + padding)
        return float(low), float(high)

    def compute_classes(self, values: Array) -> tuple[list[float], list[str]]:
        """Divide the range into equal intervals, and drop those beyond the finite ``values``.

        Returns
        -------
        breaks : list of float
            The class boundaries, from the minimum to the maximum of ``values``.
        colors : list of str
            One hexadecimal colour for each class.
        """
        palette = _DIVERGING_PALETTE if self.is_diverging(values) else _SEQUENTIAL_PALETTE
        low, high = self.compute_range(values)
        # Two significant digits of the class width keep the legend readable.
        decimals = 1 - int(np.floor(np.log10((high - low) / len(palette))))
        inner_edges = np.linspace(low, high, len(palette) + 1)[1:-1].round(decimals)
        edges = [-np.inf, *inner_edges, np.inf]
        finite_values = select_finite_values(values)
        minimum = finite_values.min()
        maximum = finite_values.max()
        # A class includes its upper edge.
        indices = [
            index
            for index, (lower, upper) in enumerate(pairwise(edges))
            if minimum <= upper and lower < maximum
        ]
        breaks = [minimum, *(edges[index] for index in indices[1:]), maximum]
        return list(map(float, breaks)), [palette[index] for index in indices]


def select_finite_values(values: Array) -> Array:
    """Return the finite values: only one if they are equal to rounding, and 0 if there are none."""
    finite_values = values[np.isfinite(values)]
    if not len(finite_values):
        return np.zeros(1)
    is_constant = np.ptp(finite_values) <= _CONSTANT_TOLERANCE * np.abs(finite_values).max()
    return finite_values[:1] if is_constant else finite_values


def format_legend_number(value: float) -> str:
    """Format a class boundary with three significant digits, or as an integer from 1,000 up."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
