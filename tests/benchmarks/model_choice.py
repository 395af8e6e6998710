"""The accuracy and the speed of `select_terms`, with 3 real and 8 useless predictors.

python -m tests.benchmarks.model_choice [--layers 200] [--rows 600] [--smooth] [--mgwr]
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import geoweighted as gw
from geoweighted.results.term_selection import MIN_GAIN

from ..support import layers

FIRST_SEED = 270_000
REAL_NAMES = layers.make_variable_names(3)
NAMES = layers.make_variable_names(11)
PREDICTOR_CORRELATION = 0.3
FIELD_RANGE = 0.1  # of the exponential covariance, in sides of the map


def make_selection_layer(row_count, seed, is_smooth=False):
    """Return a layer whose slopes are a wave, a trend and 0.5, with noise of variance 1.

    With ``is_smooth``, half of the variance of each predictor and of the noise is autocorrelated.
    """
    rng = np.random.default_rng(seed)
    points = rng.random((row_count, 2))
    columns = rng.normal(size=(len(NAMES) + 2, row_count))
    if is_smooth:
        factor = np.linalg.cholesky(np.exp(-cdist(points, points) / FIELD_RANGE))
        columns = (columns + rng.normal(size=columns.shape) @ factor.T) / np.sqrt(2)
    noise, shared, *unique_parts = columns
    values = np.sqrt(PREDICTOR_CORRELATION) * shared
    values = values + np.sqrt(1 - PREDICTOR_CORRELATION) * np.array(unique_parts)
    intercept, *slopes = layers.compute_true_coefficients(points, len(REAL_NAMES))
    response = intercept + (slopes * values[: len(REAL_NAMES)]).sum(axis=0) + noise
    return layers.build_point_layer(
        points, pd.DataFrame(values.T, columns=NAMES).assign(y=response)
    )


def select_with_geoweighted(layer):
    return gw.select_terms(gw.GWR(("y", NAMES), n_jobs=1), layer).terms


def select_with_mgwr(layer):
    """Run the same loop on mgwr's search, which returns each model's AICc without a fit."""
    from mgwr.sel_bw import Sel_BW

    points = layer.get_coordinates().to_numpy()
    response = layer[["y"]].to_numpy()

    def compute_aicc(names):
        design = np.column_stack([np.ones(len(layer)), layer[names]])
        selector = Sel_BW(points, response, design, constant=False, n_jobs=1)
        selector.search()
        return min(np.squeeze(score) for _, score in selector.sel_hist)

    selected = []
    score = compute_aicc([])
    while remaining := [name for name in NAMES if name not in selected]:
        best_score, best_name = min((compute_aicc([*selected, name]), name) for name in remaining)
        if score - best_score < MIN_GAIN:
            break
        selected.append(best_name)
        score = best_score
    return selected


def measure_selection(select, layer):
    """Return the selected terms and the CPU seconds."""
    start = time.process_time()
    terms = select(layer)
    return terms, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=200)
    parser.add_argument("--rows", type=int, default=600)
    parser.add_argument("--smooth", action="store_true", help="autocorrelated predictors and noise")
    parser.add_argument("--mgwr", action="store_true", help="also time the same loop on mgwr")
    options = parser.parse_args()
    gw.GWR("y ~ x0").fit(make_selection_layer(100, 0))  # loads the compiled engine
    records = []
    for seed in range(FIRST_SEED, FIRST_SEED + options.layers):
        layer = make_selection_layer(options.rows, seed, options.smooth)
        terms, seconds = measure_selection(select_with_geoweighted, layer)
        record = {
            "has_all_real": set(REAL_NAMES) <= set(terms),
            "useless_count": len(set(terms) - set(REAL_NAMES)),
            "cpu_seconds": seconds,
        }
        if options.mgwr:
            peer_terms, peer_seconds = measure_selection(select_with_mgwr, layer)
            record |= {"mgwr_agrees": peer_terms == terms, "mgwr_cpu_seconds": peer_seconds}
        print(seed, terms, record, flush=True)
        records.append(record)
    print(f"Means of {len(records)} layers:\n{pd.DataFrame(records).mean().round(3).to_string()}")


if __name__ == "__main__":
    main()
