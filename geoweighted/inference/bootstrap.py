"""A weighted bootstrap of sites that allows for their spatial autocorrelation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from ..engine import Array
from ..engine.index.spatial_index import SpatialIndex
from ..engine.neighborhoods.jobs import Results
from ..engine.neighborhoods.windows import Windows
from ..engine.runtime import execution, stages
from ..engine.summation.features import MomentFeatures
from ..engine.summation.moments import Moments
from ..params.estimators import Seed
from ..params.validation import check_count
from .surrogates import compute_normal_scores
from .variogram import VariogramModel
from .window_sample import WindowSample

# The pilot simulation that estimates the variance inflation. Its sizes are empirical, and trade
# the noise of that estimate against time. Each draw correlates two groups of fields.
_PILOT_DRAW_COUNT = 5
_PILOT_GROUP_SIZE = 4
_PILOT_AXIS_COUNT = 2  # the axes after the first that the second group imitates
_MAX_PILOT_WINDOWS = 5000

_MIN_EFFECTIVE_SITES = 4  # caps the inflation; Fisher's z has a variance only above 3 observations
_MAX_SQUARED_CORRELATION = 0.99  # keeps Fisher's z finite
_MIN_SITE_WEIGHT = 1e-9  # a gamma variate with a small shape can underflow to 0
_DRAWS_PER_BATCH = 5  # on each thread, between two progress updates
# For a standard normal x, x² has the variance 2, and 2 max(x, 0)² has the same mean and the
# variance 5. So in a semivariance each draw is 2/5 of a degree of freedom (Satterthwaite 1946).
_DEGREES_OF_FREEDOM_PER_DRAW = 2 / 5


@dataclass(frozen=True, eq=False)
class SpatialBootstrap:
    """Draws a gamma weight for each site, with mean 1 and variance ``variance_inflation``.

    Attributes
    ----------
    spatial_index : SpatialIndex
    weights : array (rows,) or float
        The sample weights, which multiply the drawn ones.
    variance_inflation : array (sites,)
        The sampling variance of a correlation in the site's window, relative to that between
        independent sites. A window resamples as if it had that many times fewer sites.
    """

    spatial_index: SpatialIndex
    weights: Array | float
    variance_inflation: Array

    @classmethod
    def from_windows(
        cls, windows: Windows, values: Array, weights: Array | None, axes: Array
    ) -> Self:
        """Estimate the inflation for correlations between the first principal axis and the next.

        ``values`` is (variables, rows), and ``axes`` is (components, variables).
        """
        spatial_index = windows.spatial_index
        variogram = _fit_pilot_variogram(spatial_index, values, axes)
        sample = WindowSample.from_count(windows, _MAX_PILOT_WINDOWS)
        pilot_windows = sample.windows.approximation
        seeds = np.random.default_rng(0).integers(2**63, size=_PILOT_DRAW_COUNT)

        def simulate_variance(model: VariogramModel, seed: int) -> Array:
            features = MomentFeatures(model.simulate_factors(np.random.default_rng(seed)), weights)
            return pilot_windows.solve_sums(_solve_correlation_variance, features)["variance"]

        independent_variogram = variogram.without_spatial_correlation()
        variance = sum(simulate_variance(variogram, seed) for seed in seeds)
        independent_variance = sum(simulate_variance(independent_variogram, seed) for seed in seeds)
        ratios = np.nan_to_num(variance / independent_variance, nan=1)
        ratios = np.clip(ratios, 1, len(spatial_index) / _MIN_EFFECTIVE_SITES)

        row_weights = 1.0 if weights is None else weights
        return cls(spatial_index, row_weights, sample.expand_values(ratios)[spatial_index.sites[0]])

    def draw_weights(self, rng: np.random.Generator) -> Array:
        """Draw one replicate's weights (rows,). The rows of a site share a positive factor."""
        site_weights = rng.standard_gamma(1 / self.variance_inflation) * self.variance_inflation
        site_ids = self.spatial_index.sites[1]
        return (site_weights + _MIN_SITE_WEIGHT)[site_ids] * self.weights

    @property
    def row_inflation(self) -> Array:
        """The ``variance_inflation`` of each row's site: (rows,)."""
        return self.variance_inflation[self.spatial_index.sites[1]]

    def compute_degrees_of_freedom(self, effective_sizes: Array, draw_count: int) -> Array:
        """Return the degrees of freedom (rows,) of a bootstrap semivariance in each row's window.

        ``effective_sizes`` are Kish's. The estimate has sampling error and Monte Carlo error, whose
        relative variances, each 2 over its degrees of freedom, add.
        """
        independent_sizes = np.maximum(effective_sizes / self.row_inflation, _MIN_EFFECTIVE_SITES)
        return 1 / (1 / (independent_sizes - 1) + 1 / (_DEGREES_OF_FREEDOM_PER_DRAW * draw_count))


def _fit_pilot_variogram(spatial_index: SpatialIndex, values: Array, axes: Array) -> VariogramModel:
    """Model two groups of independent fields: one like the first axis, and one like the next."""
    later_axes = axes[1:] if len(axes) > 1 else axes
    later_indices = np.arange(_PILOT_GROUP_SIZE) % min(len(later_axes), _PILOT_AXIS_COUNT)
    directions = np.vstack([axes[[0] * _PILOT_GROUP_SIZE], later_axes[later_indices]])
    variogram = VariogramModel.fit_values(spatial_index, compute_normal_scores(values))
    return variogram.project_onto(directions * values.std(axis=1))


def _solve_correlation_variance(moments: Moments) -> Results:
    """Average Fisher's z² between the two groups of fields, whose true correlation is 0."""
    first = slice(_PILOT_GROUP_SIZE)
    second = slice(_PILOT_GROUP_SIZE, None)
    variance = moments.variance
    r_squared = moments.covariance[first, second] ** 2 / (variance[first, None] * variance[second])
    fisher_z = np.arctanh(np.sqrt(np.minimum(r_squared, _MAX_SQUARED_CORRELATION)))
    return {"variance": (fisher_z**2).mean(axis=(0, 1))}


def accumulate_draws(
    accumulate_draw: Callable[[np.random.Generator, Results], None],
    draw_count: int,
    random_state: Seed,
) -> Results:
    """Run the replicates in parallel, and return their totals by name.

    ``accumulate_draw(rng, totals)`` adds one replicate to its thread's totals, so that memory does
    not grow with ``draw_count``. Each replicate has its own seed, whatever the thread count.
    """
    check_count("draws", draw_count, 2)
    seeds = np.random.default_rng(random_state).integers(2**63, size=draw_count).tolist()
    thread_count = execution.get_thread_count()
    thread_totals: list[Results] = [{} for _ in range(thread_count)]
    batch_size = _DRAWS_PER_BATCH * thread_count

    def run_batch(start: int, thread_index: int) -> None:
        for seed in seeds[start + thread_index : start + batch_size : thread_count]:
            accumulate_draw(np.random.default_rng(seed), thread_totals[thread_index])

    with execution.enter_stage(stages.RESAMPLING):
        for start in range(0, draw_count, batch_size):
            execution.parallel_map(partial(run_batch, start), range(thread_count))
            execution.report_progress(min(start + batch_size, draw_count), draw_count)
    return {
        name: sum(totals[name] for totals in thread_totals if totals)  # type: ignore[misc]
        for name in thread_totals[0]
    }


def accumulate_totals(totals: Results, **values: Array) -> None:
    """Add each of ``values`` in place to the total with its name, creating it if necessary."""
    for name, value in values.items():
        if name in totals:
            totals[name] += value
        else:
            totals[name] = value.astype(float)


def accumulate_squared_deviations(totals: Results, deviations: Array) -> None:
    """Add a replicate's squared deviations from the estimate to ``totals``.

    ``"squares"`` sums all of them, and ``"upper_squares"`` those of the positive deviations.
    """
    squares = deviations * deviations
    accumulate_totals(totals, squares=squares)
    squares *= deviations > 0
    accumulate_totals(totals, upper_squares=squares)


def compute_margin(
    variance: Array, level: float, bias: Array | float, degrees_of_freedom: Array | float
) -> Array:
    """Return an interval's half-width: Student's for ``variance``, and normal for ``bias``.

    The two add in quadrature.
    """
    probability = (1 + level) / 2
    sampling_margin = stdtrit(degrees_of_freedom, probability) * np.sqrt(variance)
    return np.hypot(sampling_margin, ndtri(probability) * bias)


def compute_confidence_bounds(
    estimate: Array,
    totals: Results,
    draw_count: int,
    level: float,
    bias: Array | float = 0.0,
    degrees_of_freedom: Array | float = np.inf,
) -> tuple[Array, Array]:
    """Return the lower and upper bounds of an asymmetric interval with coverage ``level``.

    Each side has the margin of `compute_margin`, for twice the semivariance on that side.
    ``totals`` come from `accumulate_squared_deviations`. The bounds have the shape of ``estimate``.
    """
    upper_squares = totals["upper_squares"]
    lower_squares = np.maximum(totals["squares"] - upper_squares, 0)
    lower_margin, upper_margin = (
        compute_margin(2 * squares / draw_count, level, bias, degrees_of_freedom)
        for squares in (lower_squares, upper_squares)
    )
    return estimate - lower_margin, estimate + upper_margin
