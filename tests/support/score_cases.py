"""Layers for the score test of ``y ~ x + z``, whose slopes and error covariance are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from scipy.special import expit

import geoweighted as gw

from .fields import simulate_locations, simulate_noise, simulate_random_fields
from .layers import build_point_layer

_DATE_COUNT = 6
_SHOCK_RANGE = 0.3
_PREDICTOR_RANGE = 0.2
_PREDICTOR_NOISE = 0.3  # the standard deviation of a smooth predictor's nugget
_ROWS_PER_TOWN = 15
_SURFACES = {
    "wave": lambda u, v: np.sin(4 * v),
    "step": lambda u, v: np.sign(u + v - 1),
}
_CURVES = {
    "square": lambda x: 0.5 * x**2,
    "kink": np.abs,
    "saturating": lambda x: 2 * np.tanh(2 * x),
}


@dataclass(frozen=True)
class ScoreCase:
    """A data-generating process at coordinates u and v in the unit square.

    By default both slopes are 1, the predictors are smooth and correlated, and the errors are
    autocorrelated.
    """

    rows: int = 600
    layout: str = "uniform"
    family: str = "gaussian"  # or "poisson", with overdispersion, or "binomial"
    x_kind: str = "smooth"  # or "white", or constant within each "town" or "site"
    correlation: float = 0.5  # between x and z
    autocorrelated_fraction: float = 0.6  # of the errors' variance
    error_range: float = 0.1
    spread: str = "equal"  # or "by x" or "by place"
    x_amplitude: float = 0.0  # the slope of x is 1 + x_amplitude sin(4v)
    z_amplitude: float = 0.0
    z_surface: str = "wave"
    level_amplitude: float = 0.0
    curve: str | None = None  # of the effect of x
    interaction: float = 0.0
    town_effect: float = 0.0  # the standard deviation of an error that a town's rows share
    shock_scale: float = 0.0  # the same, of a smooth error that differs between dates
    extra_count: int = 0  # of further smooth predictors, which have no effect

    @property
    def formula(self):
        return " + ".join(["y ~ x + z", *(f"extra{index}" for index in range(self.extra_count))])

    def simulate_layer(self, seed):
        """Return a point layer with the predictors, ``y``, the date ``t`` and ``people``."""
        rng = np.random.default_rng(seed)
        points, sites = simulate_locations(self.layout, self.rows, rng)
        u, v = points.T
        towns = cKDTree(rng.permutation(points)[: self.rows // _ROWS_PER_TOWN]).query(points)[1]
        fields = simulate_random_fields(points, 2 + self.extra_count, _PREDICTOR_RANGE, rng)
        x, z, *extras = fields + _PREDICTOR_NOISE * rng.normal(size=fields.shape)
        x = self._transform_predictor(x, sites, towns, rng)
        z = self.correlation * x + np.sqrt(1 - self.correlation**2) * z
        signal = (1 + self.x_amplitude * np.sin(4 * v)) * x + self.interaction * x * z
        signal += (1 + self.z_amplitude * _SURFACES[self.z_surface](u, v)) * z
        signal += self.level_amplitude * (np.sin(5 * u) + 2 * v**2)
        if self.curve:
            signal += _CURVES[self.curve](x)
        errors = self._simulate_errors(x, points, sites, rng)
        errors += self.town_effect * rng.normal(size=self.rows)[towns]
        dates = rng.integers(_DATE_COUNT, size=self.rows)
        if self.shock_scale:
            shocks = simulate_random_fields(points, _DATE_COUNT, _SHOCK_RANGE, rng)
            errors += self.shock_scale * shocks[dates, np.arange(self.rows)]
        y = signal + errors
        people = rng.lognormal(size=self.rows)
        if self.family == "poisson":
            y = rng.poisson(12 * people * np.exp(0.4 * y))
        elif self.family == "binomial":
            y = rng.binomial(1, expit(y - 0.5))
        columns = {f"extra{index}": values for index, values in enumerate(extras)}
        columns |= {"x": x, "z": z, "y": y, "t": dates, "people": people, "u": u, "v": v}
        return build_point_layer(points, pd.DataFrame(columns))

    def compute_error_covariance(self, layer):
        """Return the covariance (rows, rows) of errors with an equal spread and no town effect."""
        distances = cdist(layer[["u", "v"]], layer[["u", "v"]])
        nugget = (np.eye(len(layer)) + (distances == 0)) / 2
        field = np.exp(-distances / self.error_range)
        noise = nugget + self.autocorrelated_fraction * (field - nugget)
        dates = layer.t.to_numpy()
        shocks = np.equal.outer(dates, dates) * np.exp(-distances / _SHOCK_RANGE)
        return noise + self.shock_scale**2 * shocks

    def run_test(self, seed, draw_count):
        """Test one layer. The test needs no bandwidth, so the fit is the cheapest one."""
        model = gw.GWR(
            self.formula,
            family=self.family,
            offset="people" if self.family == "poisson" else None,
            bandwidth=np.inf,
            cov_type="classic",
            n_jobs=1,
            **({"time": "t", "time_scale": 0} if self.shock_scale else {}),
        )
        return model.fit(self.simulate_layer(seed)).stationarity_test(draw_count, seed)

    def _transform_predictor(self, smooth, sites, towns, rng):
        white = rng.normal(size=self.rows)
        match self.x_kind:
            case "white":
                return white
            case "town":
                return pd.Series(smooth).groupby(towns).transform("first").to_numpy()
            case "site":
                return white[sites]
        return smooth

    def _simulate_errors(self, x, points, sites, rng):
        (errors,) = simulate_noise(
            points, sites, 1, self.autocorrelated_fraction, self.error_range, rng
        )
        match self.spread:
            case "by x":
                return errors * np.exp(0.6 * x)
            case "by place":
                return errors * 5 ** (points[:, 0] - 0.5)
        return errors
