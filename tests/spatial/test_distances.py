"""Precomputed distances, in every accepted form."""

import numpy as np
import pandas as pd
import pytest
from libpysal.graph import Graph
from numpy.testing import assert_allclose
from scipy.sparse import csr_array, save_npz
from sklearn.base import clone

import geoweighted as gw

from ..cli.test_cli import get_cli_error, run_cli
from ..integration.test_time import (
    FORMULA,
    MODELS,
    PANEL,
    SALES,
    get_numeric_results,
    ignore_package_warnings,
)
from ..support import layers, oracle


def compute_euclidean_distances(layer, query_layer=None):
    points = layer.get_coordinates().to_numpy()
    query_points = points if query_layer is None else query_layer.get_coordinates().to_numpy()
    return oracle.compute_distances(points, query_points)


DETOUR_FACTORS = np.random.default_rng(0).uniform(1, 1.5, (300, 300))  # asymmetric
ROAD_DISTANCES = compute_euclidean_distances(SALES) * DETOUR_FACTORS
TRUNCATED_DISTANCES = np.where(ROAD_DISTANCES < 30_000, ROAD_DISTANCES, np.inf)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("pattern", ["uniform", "gridded", "panel"])
def test_euclidean_distances_reproduce_the_default_fit(model, pattern):
    layer = layers.make_spatiotemporal_layer(pattern, 250, 2)
    new_layer = layers.make_layer(rows=20, variables=2, seed=5)
    expected = clone(model).fit(layer)
    actual = clone(model).set_params(distances=compute_euclidean_distances(layer)).fit(layer)
    assert_allclose(actual.bandwidth_, expected.bandwidth_)
    assert_allclose(
        get_numeric_results(actual), get_numeric_results(expected), rtol=1e-3, atol=1e-6
    )
    assert_allclose(
        get_numeric_results(
            actual, new_layer, distances=compute_euclidean_distances(layer, new_layer)
        ),
        get_numeric_results(expected, new_layer),
        rtol=1e-3,
        atol=1e-6,
    )


@ignore_package_warnings
@pytest.mark.parametrize("kernel", oracle.KERNEL_FUNCTIONS)
@pytest.mark.parametrize(
    "options", [{"bandwidth": 40}, {"bandwidth": 2e4, "fixed": True, "min_neighbors": 9}]
)
def test_local_means_equal_the_oracle(kernel, options):
    for time_options in ({}, {"time": "t", "time_scale": 900, "past_only": True}):
        model = gw.GWSummary(
            "x0", distances=TRUNCATED_DISTANCES, kernel=kernel, **options, **time_options
        ).fit(SALES)
        weights = oracle.compute_spatiotemporal_weights(
            SALES,
            scale=time_options.get("time_scale", 0),
            past_only=time_options.get("past_only", False),
            distances=TRUNCATED_DISTANCES,
            kernel=kernel,
            **options,
        )
        is_fitted = (weights > 0).sum(axis=1) > 1
        expected = weights @ SALES.x0 / weights.sum(axis=1)
        assert_allclose(model.means_.x0[is_fitted], expected[is_fitted])


@pytest.mark.filterwarnings("ignore:.*isolates")
def test_dense_sparse_labelled_and_graph_inputs_agree(tmp_path):
    layer = SALES.set_axis([f"p{i}" for i in range(300)])
    pairs = np.nonzero(np.isfinite(TRUNCATED_DISTANCES) & ~np.eye(300, dtype=bool))
    model = gw.GWR(FORMULA, distances=TRUNCATED_DISTANCES + 7 * np.eye(300)).fit(layer)
    for distances in (
        csr_array((TRUNCATED_DISTANCES[pairs], pairs)),
        pd.DataFrame(TRUNCATED_DISTANCES, layer.index, layer.index).iloc[::-1, ::-1],
        Graph.from_arrays(layer.index[pairs[0]], layer.index[pairs[1]], TRUNCATED_DISTANCES[pairs]),
    ):
        assert_allclose(gw.GWR(FORMULA, distances=distances).fit(layer).coef_, model.coef_)
    model.save(tmp_path / "m.parquet")
    assert_allclose(
        gw.load(tmp_path / "m.parquet").predict(layer, distances=TRUNCATED_DISTANCES), model.fitted_
    )
    assert model.stationarity_test(3, 0).p_values.notna().all()


def test_an_explicit_sparse_zero_is_a_distance_of_zero():
    matrix = compute_euclidean_distances(PANEL)
    pairs = np.nonzero(np.ones_like(matrix))
    actual = gw.GWR(FORMULA, bandwidth=80, distances=csr_array((matrix[pairs], pairs))).fit(PANEL)
    expected = gw.GWR(FORMULA, bandwidth=80).fit(PANEL)
    assert_allclose(actual.coef_, expected.coef_)


def test_unreachable_rows_warn_and_do_not_inflate_the_bandwidth():
    matrix = ROAD_DISTANCES.copy()
    matrix[:2, 2:] = np.inf
    matrix[2:, :2] = np.inf
    with pytest.warns(gw.SparseWindowWarning, match="2 locations.*reachable rows"):
        model = gw.GWR(FORMULA, distances=matrix).fit(SALES)
    assert model.bandwidth_ < 200


def test_invalid_distances_raise_specific_errors():
    for matrix, message in (
        (ROAD_DISTANCES[1:], r"shape \(300, 300\)"),
        (np.where(ROAD_DISTANCES > 1e5, np.nan, ROAD_DISTANCES), "negative or NaN.*numpy.inf"),
        (-ROAD_DISTANCES, "negative"),
        (pd.DataFrame(ROAD_DISTANCES, index=range(1, 301)), "lacks the labels '0'"),
    ):
        with pytest.raises(ValueError, match=message):
            gw.GWR(FORMULA, distances=matrix).fit(SALES)
    with pytest.raises(ValueError, match="new locations need a distance matrix"):
        gw.GWR(FORMULA, distances=ROAD_DISTANCES, bandwidth=50).fit(SALES).predict(SALES)


def test_cli_reads_every_distance_file_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layer = SALES[:60].assign(code=[f"0{i}" for i in range(60)])
    matrix = ROAD_DISTANCES[:60, :60].round(1)
    layer.to_file("in.gpkg")
    table = pd.DataFrame(matrix, layer.code, layer.code.tolist())
    np.save("a.npy", matrix)
    save_npz("b.npz", csr_array(matrix))
    np.savetxt("c.txt", matrix)
    table.iloc[::-1, ::-1].to_csv("d.csv", sep=";", decimal=",")
    table.stack().rename_axis(["from", "to"]).rename("minutes").to_csv("e.csv")
    (tmp_path / "f.csv").write_text("Minutes by car" + "," * 60 + "\n" + table.to_csv())
    table.iloc[1:, 2:].to_csv("short.csv")
    expected = gw.GWR(FORMULA, bandwidth=30, distances=matrix).fit(layer).fitted_
    options = (
        "--response y --vars x0,x1 --bandwidth 30 --graph-id code --overwrite -o out.csv --save m"
    )
    for name in ("a.npy", "b.npz", "c.txt", "d.csv", "e.csv", "f.csv"):
        run_cli(f"gwr in.gpkg {options} --distances {name}")
        assert_allclose(pd.read_csv("out.csv").fitted, expected)
    assert "matrix of 60 by 60" in get_cli_error(f"gwr in.gpkg {options} --distances short.csv")
    run_cli("predict m in.gpkg --distances a.npy -o new.csv")
    assert_allclose(pd.read_csv("new.csv").predicted, expected)
