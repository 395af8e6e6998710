"""Simulated layers, for the tests and the benchmarks."""

import geopandas as gpd
import numpy as np
import pandas as pd

POINT_PATTERNS = [
    "uniform",
    "clustered",
    "line",
    "coincident",
    "gridded",
    "lonlat",
    "antimeridian",
    "polar",
]
BOSTON_VARIABLES = [
    "home_value",
    "crime",
    "nox",
    "rooms",
    "built_pre1940",
    "job_distance",
    "population",
]
# The unit square maps to a square of 100 km in UTM zone 17N.
PROJECTED_CRS = "EPSG:32617"
PROJECTED_ORIGIN = 5e5
PROJECTED_SIDE = 1e5
# The south-west corner, and the width and height, in degrees.
_GEOGRAPHIC_EXTENTS = {
    "lonlat": ((5, 45), (8, 6)),
    "antimeridian": ((179, -20), (2, 1)),
    "polar": ((-180, 89), (360, 1)),
}
_CLUSTER_COUNT = 20
_DEFAULT_PANEL_DATE_COUNT = 5


def make_points(kind, rows, rng):
    """Return points (rows, 2) in or near the unit square, in the pattern ``kind``.

    "clustered" leaves 5% of the points uniform. "coincident" puts half of them at one location,
    and makes another quarter duplicates. Geographic patterns are uniform here.
    """
    points = rng.random((rows, 2))
    if kind == "clustered":
        centers = rng.random((_CLUSTER_COUNT, 2))
        spreads = 10 ** rng.uniform(-3.5, -1, (_CLUSTER_COUNT, 1))
        labels = rng.integers(_CLUSTER_COUNT, size=rows)
        clustered_points = centers[labels] + spreads[labels] * rng.normal(size=(rows, 2))
        points[rows // 20 :] = clustered_points[rows // 20 :]
    elif kind == "line":
        points[:, 1] = 0.3 * points[:, 0]
    elif kind == "coincident":
        start = rows // 2
        stop = 3 * rows // 4
        points[:start] = points[0]
        points[start:stop] = points[rng.integers(stop, rows, stop - start)]
    elif kind == "gridded":
        side = int(np.ceil(np.sqrt(rows)))
        points = np.column_stack(np.divmod(np.arange(rows), side)) / side
    return points


def make_layer(kind="uniform", rows=300, variables=4, seed=0):
    """Return a point layer in one of the `POINT_PATTERNS`.

    The correlations of its columns x0, x1, ... vary over space. The responses ``y`` (Gaussian),
    ``count`` (Poisson) and ``yes`` (Bernoulli) depend on them by `compute_true_coefficients`.
    """
    rng = np.random.default_rng(seed)
    unit_points = make_points(kind, rows, rng)
    u, v = unit_points.T
    base_angles = np.linspace(0, np.pi, variables, endpoint=False)
    angles = base_angles[:, None] + 1.2 * u + 0.6 * np.sin(4 * v)
    values = rng.normal(size=(variables, rows)) + 1.2 * np.cos(angles) * rng.normal(size=rows)
    table = pd.DataFrame(values.T).add_prefix("x")
    coefficients = compute_true_coefficients(unit_points, variables)
    signal = coefficients[0] + (coefficients[1:] * values).sum(axis=0)
    table["y"] = signal + rng.normal(size=rows)
    table["count"] = rng.poisson(np.exp(1 + 0.15 * signal))
    table["yes"] = (rng.random(rows) < 1 / (1 + np.exp(0.5 - 0.5 * signal))).astype(int)
    if kind not in _GEOGRAPHIC_EXTENTS:
        return build_point_layer(unit_points, table)
    corner, extent = _GEOGRAPHIC_EXTENTS[kind]
    longitude, latitude = (corner + unit_points * extent).T
    geometry = gpd.points_from_xy((longitude + 180) % 360 - 180, latitude)
    return gpd.GeoDataFrame(table, geometry=geometry, crs="EPSG:4326")


def build_point_layer(points, table):
    """Return ``table`` as a projected layer, from ``points`` (rows, 2) in the unit square."""
    geometry = gpd.points_from_xy(*(PROJECTED_ORIGIN + PROJECTED_SIDE * points).T)
    return gpd.GeoDataFrame(table, geometry=geometry, crs=PROJECTED_CRS)


def compute_true_coefficients(unit_points, variables):
    """Return the intercept and slopes (1 + variables, rows) at points in the unit square.

    The slopes are in turn a local wave, a regional trend and a constant.
    """
    u, v = unit_points.T
    surfaces = [np.sin(5 * u) * np.cos(5 * v), u - v, np.full(len(u), 0.5)]
    slopes = [surfaces[index % len(surfaces)] for index in range(variables)]
    return np.array([1 + u * v, *slopes])


def make_variable_names(variables):
    return [f"x{index}" for index in range(variables)]


def make_formula(variables, response="y"):
    return f"{response} ~ {' + '.join(make_variable_names(variables))}"


def make_spatiotemporal_layer(kind="uniform", rows=300, variables=4, seed=0, dates=None, drift=2.0):
    """Return `make_layer` with a time ``t`` from 0 to 10, over which x0's slope rises by ``drift``.

    ``dates`` is the number of distinct times; by default time is continuous. ``kind="panel"``
    observes each site on each date, and gives each site a random effect.
    """
    layer = make_layer("uniform" if kind == "panel" else kind, rows, variables, seed)
    rng = np.random.default_rng([seed, 1])
    layer["t"] = rng.choice(np.linspace(0, 10, dates), rows) if dates else rng.uniform(0, 10, rows)
    if kind == "panel":
        date_count = dates or _DEFAULT_PANEL_DATE_COUNT
        site_indices, date_indices = np.divmod(np.arange(rows), date_count)
        layer["t"] = 10 * date_indices / (date_count - 1)
        layer.geometry = layer.geometry.array[site_indices]
        unit_points = (layer.get_coordinates().to_numpy() - PROJECTED_ORIGIN) / PROJECTED_SIDE
        slopes = compute_true_coefficients(unit_points, variables)[1:]
        layer["y"] = (slopes * layer[make_variable_names(variables)].to_numpy().T).sum(axis=0)
        site_effects = rng.normal(size=rows)[site_indices]
        layer["y"] += (site_effects + rng.normal(size=rows)) / np.sqrt(2)
    return layer.assign(y=layer.y + drift * layer.t / 10 * layer.x0)
