"""Regression layers with known coefficients, and a predictor ``idle`` that has no effect."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .fields import simulate_locations, simulate_noise, simulate_random_fields
from .layers import build_point_layer

_DATE_COUNT = 6


@dataclass(frozen=True)
class RegressionCase:
    """A data-generating process for ``y ~ x + idle``, at coordinates u and v in the unit square.

    The slope of ``x`` is 1 + ``slope_amplitude`` sin(4v), and the intercept ``intercept_trend`` u.
    """

    name: str
    layout: str = "uniform"
    family: str = "gaussian"  # or "poisson", for overdispersed counts
    autocorrelated_fraction: float = 0.0  # of the errors' variance
    null_predictor: str = "normal"  # or "rare" (a dummy), "smooth", "by site" or "collinear"
    is_heteroskedastic: bool = False
    slope_amplitude: float = 0.0
    intercept_trend: float = 0.0
    rows: int = 600
    # The standard deviation of a spatially smooth error that differs between dates.
    time_shock_scale: float = 0.0
    # The standard deviation of the logarithm of the counts' exposure, the column `people`.
    exposure_log_std: float = 0.0

    def simulate_layer(self, seed):
        """Return a point layer with the columns x, idle, y, t and people."""
        rng = np.random.default_rng(seed)
        points, site_indices = simulate_locations(self.layout, self.rows, rng)
        x, null_values = rng.normal(size=(2, self.rows))
        if self.null_predictor == "rare":
            null_values = (rng.random(self.rows) < 0.04).astype(float)
        elif self.null_predictor == "smooth":
            null_values = simulate_random_fields(points, 1, 0.2, rng)[0] + 0.2 * null_values
        elif self.null_predictor == "by site":
            null_values = rng.normal(size=self.rows)[site_indices] + 0.2 * null_values
        elif self.null_predictor == "collinear":
            null_values = x + 0.1 * null_values
        errors = simulate_noise(points, site_indices, 1, self.autocorrelated_fraction, 0.1, rng)[0]
        if self.is_heteroskedastic:
            errors *= np.exp(0.6 * null_values)
        u, v = points.T
        mean = self.intercept_trend * u + (1 + self.slope_amplitude * np.sin(4 * v)) * x
        exposure = np.random.default_rng([seed, 1]).lognormal(0, self.exposure_log_std, self.rows)
        if self.family == "poisson":
            y = rng.poisson(exposure * np.exp(2.5 + 0.3 * mean) * rng.gamma(2, 0.5, self.rows))
        else:
            y = mean + errors
        dates = rng.integers(_DATE_COUNT, size=self.rows)
        if self.time_shock_scale:
            shocks = simulate_random_fields(points, _DATE_COUNT, 0.3, rng)
            y = y + self.time_shock_scale * shocks[dates, np.arange(self.rows)]
        table = pd.DataFrame({"x": x, "idle": null_values, "y": y, "t": dates, "people": exposure})
        return build_point_layer(points, table)


def simulate_panel(seed, wave=0.0):
    """Return a training panel of 48 sites and a test panel of 200 others, each over 10 years.

    The slope of ``x`` is 2 + ``wave`` sin(4v). ``x`` and the errors vary mostly between sites.
    """
    rng = np.random.default_rng(seed)
    years = np.arange(2010, 2020)
    training_site_count = 48
    site_count = training_site_count + 200
    points = rng.random((site_count, 2))
    site_indices = np.arange(site_count).repeat(len(years))
    x = rng.normal(size=site_count)[site_indices] + 0.1 * rng.normal(size=len(site_indices))
    slopes = 2 + wave * np.sin(4 * points[site_indices, 1])
    site_effects = rng.normal(size=site_count)[site_indices]
    y = slopes * x + site_effects + 0.3 * rng.normal(size=len(site_indices))
    table = pd.DataFrame({"x": x, "y": y, "year": np.tile(years, site_count)})
    layer = build_point_layer(points[site_indices], table)
    training_row_count = training_site_count * len(years)
    return layer[:training_row_count], layer[training_row_count:]
