"""How well a regression would fit if only its level were local."""

from collections.abc import Iterator

import numpy as np

from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.summation.features import MomentFeatures
from ...engine.summation.moments import Moments
from ...spatial.weighting import KernelWeighting
from ..fitted_model import FittedModel
from .base import SpatialRegression
from .fit_statistics import FitStatistics

# Local slopes imitate a level that is finer than their windows, so narrower ones are tried too.
_WINDOW_SIZE_FRACTIONS = (1 / 2, 1 / 4, 1 / 8)
_MIN_WINDOW_ROWS = 5  # a bisquare kernel gives fewer rows next to no weight but the focal one


def compute_level_aicc(fit: FittedModel[SpatialRegression], dispersion: float | None) -> float:
    """Return the AICc of constant slopes plus a local level, in the best of a few windows.

    The slopes are fitted to the deviations from the windows' means. A likelihood takes one
    IRLS step from the local fit, and is scored at ``dispersion``.
    """
    method = fit.method
    data = method.data
    local_linear = fit.results["linear_predictor"]
    has_fit = ~np.isnan(local_linear)
    working = data.build_working_data(np.nan_to_num(local_linear), None, response_origin=0.0)
    weights = working.case_weights * has_fit
    columns = np.vstack([working.response, data.predictors])
    features = MomentFeatures(columns, weights, second=False)
    best_aicc = np.inf
    for windows in _iter_windows(fit):
        sums = windows.solve_sums(_get_level_sums, features)
        deviations = columns - sums["means"]
        scaled = np.nan_to_num(deviations) * np.sqrt(weights)
        norms = np.linalg.norm(scaled[1:], axis=1)
        norms[norms == 0] = 1
        slopes = np.linalg.lstsq(scaled[1:].T / norms, scaled[0])[0] / norms
        linear = np.where(has_fit, sums["means"][0] + slopes @ deviations[1:] + data.offset, np.nan)
        trace = len(slopes) + np.nansum(windows.self_weights * weights / sums["weight_sum"])
        aicc = FitStatistics.from_linear_predictor(data, linear, trace, dispersion).aicc
        if not aicc < best_aicc:
            break
        best_aicc = aicc
    return best_aicc


def _get_level_sums(moments: Moments) -> Results:
    return {"means": moments.mean, "weight_sum": moments.weight_sum}


def _iter_windows(fit: FittedModel[SpatialRegression]) -> Iterator[Windows]:
    """Yield the fit's windows, and then narrower ones, unless those would fit a panel's sites."""
    yield fit.windows
    weighting = fit.weighting
    bandwidth = fit.selection.min_bandwidth
    if (
        not (bandwidth and isinstance(weighting, KernelWeighting))
        or fit.sample.spatial_index.is_panel
    ):
        return
    for fraction in _WINDOW_SIZE_FRACTIONS:
        if weighting.fixed:
            yield weighting.build_windows(bandwidth * fraction ** (1 / weighting.dimension_count))
        elif _MIN_WINDOW_ROWS <= bandwidth * fraction < np.inf:
            yield weighting.build_windows(round(bandwidth * fraction))
