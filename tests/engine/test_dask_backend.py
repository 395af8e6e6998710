"""The Dask backend, on a local cluster whose worker processes listen on loopback."""

import os
from contextlib import closing
from contextvars import ContextVar

import numpy as np
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster, WorkerPlugin, default_client
from numpy.testing import assert_allclose
from sklearn.base import clone

import geoweighted as gw
from geoweighted.cli import main
from geoweighted.engine.neighborhoods.jobs import WindowJob
from geoweighted.engine.runtime import dask_backend, execution
from geoweighted.engine.summation.features import Features

from ..integration.test_docs import load_documented_model
from ..support import layers

NAMES = layers.make_variable_names(4)


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def limit_task_size(monkeypatch):
    monkeypatch.setattr(dask_backend, "_MAX_QUERIES_PER_TASK", 1500)


def get_numeric_results(model):
    return model.to_geodataframe().select_dtypes("number")


def assert_equal_results(actual_model, expected_model):
    actual = get_numeric_results(actual_model)
    assert_allclose(actual, get_numeric_results(expected_model), rtol=1e-12, atol=1e-12)


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.filterwarnings("ignore:.*earlier or simultaneous rows")
@pytest.mark.parametrize(
    ("model", "pattern", "row_count"),
    [
        (gw.GWPCA(NAMES), "clustered", 1000),
        (gw.GWPCA(NAMES, bandwidth=60), "coincident", 6000),
        (gw.GWPCA(NAMES, bandwidth=60, robust=True), "gridded", 2000),
        (gw.GWR(layers.make_formula(4), bandwidth=6000), "uniform", 12_000),
        (
            gw.GWR(
                layers.make_formula(2),
                bandwidth=[8000, 20_000],
                fixed=True,
                kernel="gaussian",
                criterion="cv",
            ),
            "lonlat",
            4000,
        ),
        (gw.GWR("count ~ x0", family="poisson", bandwidth=80), "clustered", 3000),
        (gw.GWSummary(NAMES, quantiles=True, bandwidth=50), "clustered", 6000),
        (gw.GWPCA(NAMES, bandwidth=90, time="t", time_scale=3000, past_only=True), "uniform", 4000),
        (gw.GWR("y ~ x0", bandwidth=[200], time="t", time_scale=3000), "panel", 2000),
        (gw.GWR("y ~ x0 + x1", bandwidth=90, global_terms=["x1"]), "uniform", 2000),
        (gw.GWDA(NAMES, "yes", bandwidth=90), "uniform", 2000),
    ],
)
def test_remote_results_equal_local_results(client, model, pattern, row_count):
    layer = layers.make_spatiotemporal_layer(pattern, row_count)
    task_count = count_executed_tasks(client)
    with gw.on_cluster(client):
        remote_model = clone(model).fit(layer)
    assert count_executed_tasks(client) > task_count
    assert_equal_results(remote_model, model.fit(layer))


def test_permutation_tests_and_the_command_line_use_the_cluster(client, tmp_path):
    layer = layers.make_layer()
    model = gw.GWPCA(NAMES, bandwidth=50).fit(layer)
    initial_task_count = count_executed_tasks(client)
    with gw.on_cluster(client):
        remote_test = model.stationarity_test(4, 0, null="shuffle")
    local_test = model.stationarity_test(4, 0, null="shuffle")
    assert_allclose(remote_test.simulated, local_test.simulated, atol=1e-12)
    path = tmp_path / "in.gpkg"
    layer.to_file(path)
    task_count_after_test = count_executed_tasks(client)
    address = client.scheduler.address
    command = f"pca {path} --vars x0,x1,x2,x3 --bandwidth 50 --scheduler {address}"
    assert model.summary() in CliRunner().invoke(main, command).output
    assert initial_task_count < task_count_after_test < count_executed_tasks(client)


def test_the_documented_extension_model_runs_on_the_cluster(client):
    model = load_documented_model()(NAMES)
    layer = layers.make_layer()
    task_count = count_executed_tasks(client)
    with gw.on_cluster(client):
        remote_model = clone(model).fit(layer)
    assert count_executed_tasks(client) > task_count
    assert_equal_results(remote_model, model.fit(layer))


def test_the_client_need_not_be_the_default(client, monkeypatch):
    monkeypatch.setattr("distributed.client._global_clients", {})
    monkeypatch.setattr("distributed.client._current_client", ContextVar("client", default=None))
    model = gw.GWSummary("x0", bandwidth=50)
    layer = layers.make_layer()
    task_count = count_executed_tasks(client)
    with closing(Client(client.scheduler.address, set_as_default=False)) as other_client:
        with pytest.raises(ValueError, match="No clients found"):
            default_client()
        with gw.on_cluster(other_client):
            remote_model = clone(model).fit(layer)
    assert count_executed_tasks(client) > task_count
    assert_equal_results(remote_model, model.fit(layer))


def test_a_task_carries_only_nearby_rows():
    model = gw.GWSummary("x0", bandwidth=50).fit(layers.make_layer("uniform", 50_000))
    windows = model._fitted_model.windows
    job = WindowJob(print, Features(np.zeros((1, 50_000))))
    batch = windows.query_points.split_into_batches(2000)[7]
    with execution.parallel_context():
        task = dask_backend.build_task(windows, job, batch, safety_factor=1.6)
    query_count = len(task.windows.query_points)
    assert query_count < len(task.windows.spatial_index) < 3 * query_count


class ExitOncePlugin(WorkerPlugin):
    """Ends the first worker process that finishes a task."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def transition(self, key, start, finish, **_):
        if finish == "memory" and not self.marker_path.exists():
            self.marker_path.touch()
            os._exit(1)


def test_a_fit_survives_the_loss_of_a_worker(client, tmp_path):
    layer = layers.make_layer("uniform", 12_000)
    model = gw.GWPCA(NAMES, bandwidth=60)
    client.register_plugin(ExitOncePlugin(tmp_path / "exited"))
    with gw.on_cluster(client):
        remote_model = clone(model).fit(layer)
    assert (tmp_path / "exited").exists()
    assert_equal_results(remote_model, model.fit(layer))
