"""Layers with known parameters that violate the textbook assumptions, for calibration.

Their autocorrelation comes from the spectral method (sums of random cosines), which the package's
own null simulation does not use.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

from .layers import build_point_layer, make_points, make_variable_names

COMPONENT_VARIANCES = np.array([4, 1.2, 0.7, 0.5, 0.3])
VARIABLE_NAMES = make_variable_names(len(COMPONENT_VARIANCES))
_ROWS_PER_SITE = 6
# Enough cosines for a nearly Gaussian sum. The time to simulate a field is proportional to it.
_COSINE_COUNT = 250


def simulate_locations(layout, rows, rng):
    """Return points (rows, 2) in the unit square, and each row's site index.

    ``layout`` is a point pattern, "raster", or "sites" for repeated observations of each site.
    """
    if layout == "sites":
        site_count = rows // _ROWS_PER_SITE
        site_indices = rng.integers(site_count, size=rows)
        return rng.random((site_count, 2))[site_indices], site_indices
    return make_points("gridded" if layout == "raster" else layout, rows, rng), np.arange(rows)


def simulate_random_fields(points, count, correlation_range, rng):
    """Return nearly Gaussian fields (count, rows) with correlation exp(-distance / range)."""
    fields = np.empty((count, len(points)))
    for field in fields:
        # The spectral density of the exponential covariance is a bivariate Cauchy distribution.
        frequencies = rng.normal(size=(2, _COSINE_COUNT)) / np.abs(rng.normal(size=_COSINE_COUNT))
        frequencies /= correlation_range
        offsets = rng.uniform(0, 2 * np.pi, _COSINE_COUNT)
        phases = (points @ frequencies + offsets).astype(np.float32)
        amplitudes = rng.rayleigh(size=_COSINE_COUNT).astype(np.float32)
        field[:] = np.cos(phases) @ amplitudes / np.sqrt(_COSINE_COUNT)
    return fields


def simulate_noise(points, site_indices, count, autocorrelated_fraction, correlation_range, rng):
    """Return noise (count, rows) of variance 1, with this fraction spatially autocorrelated.

    Half of the remaining variance is shared by the rows of a site.
    """
    row_effects = rng.normal(size=(count, len(points)))
    site_effects = rng.normal(size=row_effects.shape)[:, site_indices]
    noise = np.sqrt(1 - autocorrelated_fraction) * ((row_effects + site_effects) / np.sqrt(2))
    if autocorrelated_fraction:
        fields = simulate_random_fields(points, count, correlation_range, rng)
        noise += np.sqrt(autocorrelated_fraction) * fields
    return noise


@dataclass(frozen=True)
class PCACase:
    """Five variables whose first component rotates by ±``rotation_degrees`` from west to east."""

    rows: int = 600
    layout: str = "uniform"
    autocorrelated_fraction: float = 0.0
    correlation_range: float = 0.05  # as a fraction of the map's side
    tails: str = "normal"  # or "t", with 5 degrees of freedom, or "skewed" (lognormal)
    scale_ratio: float = 1.0  # the standard deviation in the north, over that in the south
    trend: float = 0.0  # of the means, in standard deviations across the map
    rotation_degrees: float = 0.0
    rotation_axis: int = 1  # the index of the component toward which the first rotates
    first_scale_ratio: float = 1.0  # as scale_ratio, for the first variable alone
    town_count: int = 0  # within each, the first two variables are constant

    def __str__(self):
        parts = [f"{self.rows:,} {self.layout}"]
        if self.autocorrelated_fraction:
            parts.append(
                f"{self.autocorrelated_fraction:.0%} autocorrelated over {self.correlation_range:g}"
            )
        if self.tails != "normal":
            parts.append(f"{self.tails} tails")
        if self.scale_ratio != 1:
            parts.append(f"spread ×{self.scale_ratio:g}")
        if self.trend:
            parts.append("trending means")
        if self.rotation_degrees:
            parts.append(f"turning ±{self.rotation_degrees:g}°")
        if self.rotation_axis != 1:
            parts.append(f"toward pc{self.rotation_axis + 1}")
        if self.first_scale_ratio != 1:
            parts.append(f"one variable's spread ×{self.first_scale_ratio:g}")
        if self.town_count:
            parts.append(f"{self.town_count} towns")
        return ", ".join(parts)

    def simulate_layer(self, seed):
        """Return a layer, and the true covariances (rows, 5, 5) of its standardised variables."""
        rng = np.random.default_rng(seed)
        points, site_indices = simulate_locations(self.layout, self.rows, rng)
        scores = simulate_noise(
            points,
            site_indices,
            len(COMPONENT_VARIANCES),
            self.autocorrelated_fraction,
            self.correlation_range,
            rng,
        )
        if self.tails == "t":
            scores *= np.sqrt(3 / rng.chisquare(5, self.rows))  # keeps the variance at 1
        u, v = np.clip(points, 0, 1).T
        loadings = self._compute_loadings(u, v)
        means = self.trend * np.outer(v - 0.5, [1, -1, 0.5, 1, 0])
        values = np.einsum("nij,jn->ni", loadings, scores) + means
        covariances = loadings @ loadings.mT
        if self.tails == "skewed":
            values = np.exp(0.5 * values)
            lognormal_means = np.exp(np.einsum("nii->ni", covariances) / 8)
            covariances = (
                np.expm1(covariances / 4) * lognormal_means[:, None] * lognormal_means[..., None]
            )
        global_std = np.sqrt(np.einsum("nii->i", covariances) / self.rows + means.var(axis=0))
        if self.town_count:
            values[:, :2] = self._aggregate_by_town(values[:, :2], points, rng)
        layer = build_point_layer(points, pd.DataFrame(values, columns=VARIABLE_NAMES))
        return layer, covariances / np.outer(global_std, global_std)

    def _aggregate_by_town(self, values, points, rng):
        """Give each row its town's mean, or in half of the layers the value at its centre."""
        center_rows = rng.choice(self.rows, self.town_count, replace=False)
        towns = cKDTree(points[center_rows]).query(points)[1]
        if rng.random() < 0.5:
            return values[center_rows[towns]]
        return pd.DataFrame(values).groupby(towns).transform("mean")

    def _compute_loadings(self, u, v):
        """Return the scaled loadings (rows, variables, components) at unit coordinates."""
        variable_count = len(COMPONENT_VARIANCES)
        indices = np.arange(variable_count)
        # The discrete cosine basis is orthogonal, and its first vector is constant.
        basis = np.cos(np.pi * np.outer(indices + 0.5, indices) / variable_count)
        angles = np.radians(self.rotation_degrees) * (2 * u - 1)
        rotations = np.tile(np.eye(variable_count), (self.rows, 1, 1))
        rotations[:, 0, 0] = np.cos(angles)
        rotations[:, 0, self.rotation_axis] = -np.sin(angles)
        rotations[:, self.rotation_axis, 0] = np.sin(angles)
        rotations[:, self.rotation_axis, self.rotation_axis] = np.cos(angles)
        loadings = basis / np.linalg.norm(basis, axis=0) @ rotations * np.sqrt(COMPONENT_VARIANCES)
        loadings[:, 0] *= 1 + (self.first_scale_ratio - 1) * v[:, None]
        return loadings * (1 + (self.scale_ratio - 1) * v)[:, None, None]


def compute_first_component(covariances):
    """Return the leading eigenvector (..., p) of each covariance matrix (..., p, p)."""
    return np.linalg.eigh(covariances).eigenvectors[..., -1]


def compute_axis_angle(first_vectors, second_vectors):
    """Return the angle in degrees, from 0 to 90, between the axes of unit vectors (..., p)."""
    cosines = np.abs((first_vectors * second_vectors).sum(axis=-1))
    return np.degrees(np.arccos(np.minimum(cosines, 1)))
