"""The windows in which GWPCA's bootstrap replicates are solved."""

from dataclasses import replace

import numpy as np

from ...inference.window_sample import WindowSample
from ...spatial.weighting import KernelWeighting
from ..fitted_model import FittedModel
from .local_pca import LocalPCA

# Both are empirical, and trade precision against time; docs/methods.md has the precision.
_MIN_WINDOW_COUNT = 2000
_WINDOWS_PER_EFFECTIVE_SIZE = 24  # how many of a window's effective rows are sampled


def sample_replicate_windows(fit: FittedModel[LocalPCA]) -> WindowSample:
    """Sample the windows that have a fit, more densely where they hold fewer rows.

    Under a graph or given distances, nearby rows need not have similar windows, so all are used.
    """
    effective_sizes = fit.results["n_eff"]
    is_geometric = (
        isinstance(fit.weighting, KernelWeighting) and fit.weighting.distance_matrix is None
    )
    if not is_geometric or len(effective_sizes) <= _MIN_WINDOW_COUNT:
        return WindowSample.from_probabilities(fit.windows, 1)
    probabilities = np.maximum(
        _WINDOWS_PER_EFFECTIVE_SIZE / effective_sizes, _MIN_WINDOW_COUNT / len(effective_sizes)
    )
    sample = WindowSample.from_probabilities(fit.windows, probabilities)
    return replace(sample, windows=sample.windows.approximation)
