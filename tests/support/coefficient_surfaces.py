"""Regression layers whose true local slope is known, for the coverage of intervals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .fields import simulate_locations, simulate_noise, simulate_random_fields
from .layers import build_point_layer

FORMULA = "y ~ x + z"
_COUNT_SCALE = 0.3  # of a count's linear predictor, so that its slopes are plausible


def simulate_surface(name, points, rng):
    """Return the slope (rows,) at ``points`` (rows, 2) in the unit square."""
    u, v = np.clip(points, 0, 1).T
    if name == "rough":
        return 1 + 0.6 * simulate_random_fields(points, 1, 0.2, rng)[0]
    return {
        "constant": np.ones(len(u)),
        "weak": 1 + 0.2 * np.sin(6 * v),
        "plane": 1 + 2 * (u + v),
        "polynomial": 1 + 32 * u * (1 - u) * v * (1 - v),
        "wave": 1 + np.sin(6 * u) * np.cos(5 * v),
        "step": 1.0 + (u + 0.3 * v > 0.65),
        "ramp": 5 * np.maximum(u - 0.6, 0),
        "zero": np.zeros(len(u)),
    }[name]


@dataclass(frozen=True)
class SurfaceCase:
    """A process for `FORMULA`, in which the slope of ``x`` is ``surface`` and that of ``z`` 0.5.

    ``errors`` is "independent", "autocorrelated", "heteroskedastic", "counts", "binary" or "panel".
    """

    surface: str
    errors: str = "independent"
    has_smooth_predictors: bool = False
    layout: str = "uniform"
    noise_scale: float = 1.0

    def __str__(self):
        predictors = ", smooth predictors" if self.has_smooth_predictors else ""
        layout = "" if self.layout == "uniform" else f", {self.layout}"
        noise = "" if self.noise_scale == 1 else f", noise {self.noise_scale:g}"
        return f"{self.surface}, {self.errors}{predictors}{layout}{noise}"

    @property
    def family(self):
        return {"counts": "poisson", "binary": "binomial"}.get(self.errors, "gaussian")

    def simulate_layer(self, seed, row_count):
        """Return a layer with x, z, y, and the true slopes ``x_slope`` and ``z_slope``."""
        rng = np.random.default_rng(seed)
        layout = "sites" if self.errors == "panel" else self.layout
        points, site_indices = simulate_locations(layout, row_count, rng)
        predictors = rng.normal(size=(2, row_count))
        if self.errors == "panel":
            predictors = (predictors + rng.normal(size=(2, row_count))[:, site_indices]) / 2**0.5
        if self.has_smooth_predictors:
            predictors = simulate_random_fields(points, 2, 0.2, rng) + 0.2 * predictors
        x, z = predictors
        slopes = np.array([simulate_surface(self.surface, points, rng), np.full(row_count, 0.5)])
        fraction = 0.6 if self.errors == "autocorrelated" else 0.0
        errors = simulate_noise(points, site_indices, 1, fraction, 0.1, rng)[0]
        if self.errors == "heteroskedastic":
            errors *= np.exp(0.4 * x + points[:, 1] - 0.7)
        if self.errors == "counts":
            slopes *= _COUNT_SCALE
        mean = (slopes * predictors).sum(axis=0)
        if self.errors == "counts":
            y = rng.poisson(np.exp(2 + mean) * rng.gamma(10, 0.1, row_count))
        elif self.errors == "binary":
            y = (mean + rng.logistic(size=row_count) > 0).astype(int)
        else:
            y = mean + self.noise_scale * errors
        columns = {"x": x, "z": z, "y": y, "x_slope": slopes[0], "z_slope": slopes[1]}
        return build_point_layer(points, pd.DataFrame(columns))
