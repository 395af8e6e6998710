"""The bandwidth search's score, compared with that of a grid search in exact windows."""

import numpy as np
import pandas as pd
from sklearn.base import clone

import geoweighted as gw
from geoweighted.bandwidth.bounds import find_search_bounds
from geoweighted.bandwidth.optimizer import score_candidates
from geoweighted.engine.runtime import execution

from ..support import layers

VARIABLES = layers.make_variable_names(4)
MODELS = {
    "GWPCA": gw.GWPCA(VARIABLES),
    "GWSummary": gw.GWSummary(VARIABLES[:3]),
    "GWR": gw.GWR(layers.make_formula(4)),
    "GWR, CV": gw.GWR(layers.make_formula(2), criterion="cv"),
    "GWR, Poisson": gw.GWR(layers.make_formula(2, "count"), family="poisson", dispersion=1),
}
KERNELS = ["bisquare"] * 4 + ["gaussian"] * 2 + ["tricube", "parabolic", "exponential", "boxcar"]
SCENARIOS = ["plain", "flat", "weak", "district", "heavy tails", "rare dummy"]


def make_scenario_layer(scenario, kind, row_count, seed):
    """Simulate a layer, and modify it in one of the ways that make a search difficult."""
    layer = layers.make_layer(kind, row_count, 4, seed)
    rng = np.random.default_rng([seed, 2])
    columns = [*VARIABLES, "y", "count"]
    if scenario in ("flat", "weak"):
        shuffled_fraction = 1 if scenario == "flat" else 0.7
        rows = np.flatnonzero(rng.random(row_count) < shuffled_fraction)
        layer.loc[rows, columns] = layer.loc[rng.permutation(rows), columns].to_numpy()
    elif scenario == "district":
        # A small dense cluster with a strong short-range pattern.
        points = layer.get_coordinates().to_numpy().copy()
        cluster_size = row_count // 150
        offsets = rng.random((cluster_size, 2))
        points[:cluster_size] = points[-1] + 1e-3 * np.ptp(points, axis=0) * offsets
        layer.geometry = layer.geometry.from_xy(*points.T, crs=layer.crs)
        layer.loc[: cluster_size - 1, ["y", "x0"]] += np.sin(6 * offsets[:, :1]) * [15, 5]
    elif scenario == "heavy tails":
        layer[[*VARIABLES, "y"]] /= np.sqrt(rng.chisquare(4, (row_count, 1)) / 4)
    elif scenario == "rare dummy":
        layer["x1"] = (rng.random(row_count) < 0.01).astype(float)
    return layer


def compute_shortfall(model, layer, grid_size=30):
    """Return the selected bandwidth's score minus a grid's best, in units of the tolerance."""
    with execution.parallel_context(1):
        method = model.prepare(layer)._method
        weighting = model._build_weighting(method.sample)
        criterion = method.criterion()
        selected = method.select_parameters(weighting, None, None)[1].min_bandwidth
        bounds = find_search_bounds(weighting, criterion)

        def score_grid(grid):
            grid = np.clip(grid, bounds.lower, bounds.upper)
            if not weighting.fixed:
                grid = grid.round()
            return score_candidates(weighting, criterion, [selected, *grid], bounds.scored_points)

        coarse = score_grid(np.geomspace(bounds.lower, bounds.upper, grid_size))
        fine = score_grid(coarse.bandwidth * np.geomspace(1 / 1.3, 1.3, 13))
    tolerance = criterion.compute_tolerance(fine.score, len(bounds.scored_points))
    return (fine.exact_scores[selected] - fine.score) / tolerance


def run_random_case(seed):
    """Draw a model and a layer, and return their description and the search's shortfall."""
    rng = np.random.default_rng(seed)
    name = str(rng.choice(list(MODELS)))
    scenario = str(rng.choice(SCENARIOS))
    kernel = str(rng.choice(KERNELS))
    kind = str(rng.choice(["uniform", "clustered", "gridded", "lonlat"]))
    if "Poisson" in name:
        row_counts = [1500, 4000]
    elif kernel in ("bisquare", "parabolic", "boxcar"):
        row_counts = [2000, 5000, 25_000]
    else:
        row_counts = [2000, 5000, 8000]
    row_count = int(rng.choice(row_counts))
    model = clone(MODELS[name]).set_params(kernel=kernel, fixed=bool(rng.random() < 0.25))
    return {
        "model": name,
        "scenario": scenario,
        "kernel": kernel,
        "kind": kind,
        "rows": row_count,
        "fixed": model.fixed,
        "shortfall": compute_shortfall(model, make_scenario_layer(scenario, kind, row_count, seed)),
    }


def print_shortfalls(seeds, map_function):
    """Run one random case for each seed through ``map_function``, and print the worst."""
    table = pd.DataFrame(map_function(run_random_case, seeds), seeds)
    pass_count = (table.shortfall <= 1).sum()
    print(f"Within the tolerance on {pass_count} of {len(table)} layers. The worst:")
    print(table.nlargest(8, "shortfall").to_string())
