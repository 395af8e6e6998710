"""`run_workflow`, from a request to its files and messages."""

import geopandas as gpd
import pytest
from numpy.testing import assert_allclose

import geoweighted as gw
from geoweighted.params.commands import COMMANDS
from geoweighted.params.post_estimation import STATIONARITY_TEST
from geoweighted.workflow import FitRequest, PredictionRequest, run_workflow

from ..support import layers

GWR_COMMAND = next(command for command in COMMANDS if command.name == "gwr")
GWR_OPTIONS = {"response": "y", "variables": ["x0", "x1"], "bandwidth": 40}
LAYER = layers.make_layer(rows=100, variables=2)


@pytest.fixture
def input_path(tmp_path):
    path = tmp_path / "input.parquet"
    LAYER.to_parquet(path)
    return path


@pytest.fixture(scope="module")
def expected_model():
    return gw.GWR("y ~ x0 + x1", bandwidth=40).fit(LAYER)


def collect_log(request):
    """Run ``request``, and return the messages that it logs."""
    messages = []
    run_workflow(request, log=messages.append, notify=lambda notice: None)
    return messages


def test_a_fit_logs_its_summary_and_writes_its_results(input_path, tmp_path, expected_model):
    output_path = tmp_path / "results.parquet"
    options = {**GWR_OPTIONS, "response": "Y", "output": output_path}
    messages = collect_log(FitRequest(input_path, options, GWR_COMMAND))
    assert messages == [expected_model.summary(), f"\nWrote {output_path}"]
    results = gpd.read_parquet(output_path)
    assert results[LAYER.columns].equals(LAYER)
    assert_allclose(results.coef_x0, expected_model.coef_.x0)


def test_a_prediction_evaluates_the_saved_model(input_path, tmp_path, expected_model):
    model_path = tmp_path / "model"
    collect_log(FitRequest(input_path, {**GWR_OPTIONS, "save": model_path}, GWR_COMMAND))
    new_rows = layers.make_layer(rows=20, variables=2, seed=1)[["x0", "x1", "geometry"]]
    new_path = tmp_path / "new.parquet"
    new_rows.to_parquet(new_path)
    output_path = tmp_path / "predictions.parquet"
    collect_log(PredictionRequest(new_path, {"output": output_path}, model_path))
    assert_allclose(gpd.read_parquet(output_path).predicted, expected_model.predict(new_rows))


def test_a_post_estimation_step_logs_its_result_without_writing(input_path, tmp_path):
    options = {**GWR_OPTIONS, "permutations": 19, "null": "shuffle", "random_state": 0}
    _, test_table = collect_log(FitRequest(input_path, options, GWR_COMMAND, (STATIONARITY_TEST,)))
    assert "Intercept: the level" in test_table
    assert "Against 19 " in test_table
    assert list(tmp_path.iterdir()) == [input_path]


def test_an_existing_output_is_refused_before_the_input_is_read(tmp_path):
    output_path = tmp_path / "results.parquet"
    output_path.write_text("earlier results")
    options = {**GWR_OPTIONS, "output": output_path}
    with pytest.raises(FileExistsError, match=r"results\.parquet"):
        collect_log(FitRequest(tmp_path / "missing.parquet", options, GWR_COMMAND))
    assert output_path.read_text() == "earlier results"
