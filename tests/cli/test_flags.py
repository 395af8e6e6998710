"""Every flag of a model changes the command's result as the Python option changes the model's."""

import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from libpysal.graph import Graph
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import geoweighted as gw
from geoweighted.cli import main
from geoweighted.params.commands import COMMANDS
from geoweighted.params.files import ColumnParameters
from geoweighted.params.spec import get_parameter_specs

from ..support import layers

pytestmark = pytest.mark.filterwarnings("ignore::geoweighted.GeoweightedWarning")

ROW_COUNT = 90
VARIABLES = ["x0", "x1", "x2"]
LAYER = layers.make_spatiotemporal_layer(rows=ROW_COUNT, dates=3)
LAYER[VARIABLES] += 10
LAYER = LAYER.assign(
    people=40 + 30 * (np.arange(ROW_COUNT) % 4),
    code=np.arange(ROW_COUNT) % 3,
    id=1 + np.arange(ROW_COUNT),
    coded=LAYER.x3.mask(LAYER.index == 5, -9999),
    incomplete=LAYER.x2.mask(LAYER.index % 9 == 0),
)
POINTS = LAYER.get_coordinates().to_numpy()
DISTANCES = cdist(POINTS, POINTS, "cityblock")
GRAPH = Graph.build_knn(LAYER, 40)
RESPONSES = {"gwr": "y", "mgwr": "y", "lwlr": "y", "gwda": "yes"}
STEP_FLAGS = {
    "stationarity_test": "--test",
    "outliers": "--outliers",
    "intervals": "--intervals",
    "composite_index": "--composite-index",
    "regions": "",
}

# By option: its value in Python, its flag, and the other options that it needs. A tuple of those
# two forms stands for each of them.
FAMILY = ("poisson", "--family poisson")
COUNTS = {"response": ("count", "--response count"), "family": FAMILY}
DATED = {"time": ("t", "--time t"), "time_scale": (5000, "--time-scale 5000")}
SEARCHED = {"bandwidth": (None, "")}
CANDIDATES = {"bandwidth": ([30, 45, 60, 75, 90], "--bandwidth 30,45,60,75,90")}
CASES = {
    "variables": (["x0", "x1", "x3"], "--vars X0,x1,x3", {}),
    "response": ("code", "--response code", {}),
    "categorical": (
        ["code"],
        "--categorical code",
        {"variables": (["x0", "code"], "--vars x0,code")},
    ),
    "sample_weight": ("people", "--sample-weight people", {}),
    "bandwidth": (70, "--bandwidth 70", {}),
    "fixed": (True, "--fixed", SEARCHED),
    "kernel": ("tricube", "--kernel Tricube", {}),
    "min_neighbors": (
        80,
        "--min-neighbors 80",
        {"fixed": (True, "--fixed"), "bandwidth": (6e4, "--bandwidth 60000")},
    ),
    "time": ("t", "--time t", {}),
    "time_scale": (90_000, "--time-scale 90000", DATED),
    "past_only": (True, "--past-only", DATED),
    "distances": (DISTANCES, "--distances distances.npy", {}),
    "graph": (GRAPH, "--graph graph.gal", SEARCHED),
    "quantiles": (True, "--quantiles", {}),
    "n_components": (1, "--components 1", {}),
    "standardize": (False, "--no-standardize", {}),
    "missing": (
        "impute",
        "--missing impute",
        {"variables": (["x0", "x1", "incomplete"], "--vars x0,x1,incomplete")},
    ),
    "preprocess": ({"x1": "log"}, "--preprocess X1=log", {}),
    "orient": ({"pc1": "x0", "pc2": "x1"}, "--orient pc1=X0,pc2=x1", {}),
    "robust": (True, "--robust", {}),
    "rotation": ("varimax", "--rotation varimax", {}),
    "quadratic": (True, "--quadratic", {}),
    "family": (*FAMILY, {"response": COUNTS["response"]}),
    "offset": ("people", "--offset people", COUNTS),
    "trials": (
        "people",
        "--trials people",
        {"response": ("yes", "--response yes"), "family": ("binomial", "--family binomial")},
    ),
    "criterion": ("cv", "--criterion cv", SEARCHED),
    "cov_type": ("classic", "--cov-type classic", {}),
    "dispersion": (4, "--dispersion 4", {**COUNTS, "cov_type": ("classic", "--cov-type classic")}),
    "alpha": (0.6, "--alpha 0.6", {}),
    "correction": ("none", "--correction none", {"alpha": (0.2, "--alpha 0.2")}),
    "global_terms": (["x1"], "--global-terms X1", {}),
    "max_condition": (1.1, "--max-condition 1.1", {}),
    "max_iter": (1, "--max-iter 1", SEARCHED),
    "degree": (2, "--degree 2", {}),
    "robust_iterations": (2, "--robust-iterations 2", {}),
    "permutations": (7, "--permutations 7", {}),
    "null": ("shuffle", "--null shuffle", {}),
    "search": (True, "--test-search", CANDIDATES | {"null": ("shuffle", "--null shuffle")}),
    "random_state": (3, "--random-state 3", {}),
    "level": (0.5, "--level 0.5", {}),
    "draws": (9, "--draws 9", {}),
    "polarity": ({"x0": -1, "x1": -1, "x2": -1}, "--polarity X0=-1,x1=-,x2=-1", {}),
    "themes": ({"a": ["x0", "x1"], "b": ["x2"]}, "--themes a=X0,x1,b=x2", {}),
    "by": ("code", "--rank-by CODE", {}),
    "n": (4, "--regions 4", {}),
    "contiguous": (False, "--no-contiguous", {}),
}
LWLR_CASES = {
    "bandwidth": (0.8, "--bandwidth 0.8", {}),
    "fixed": (False, "--adaptive", {}),
    "min_neighbors": (80, "--min-neighbors 80", {"bandwidth": (1, "--bandwidth 1")}),
    "standardize": (False, "--no-standardize", SEARCHED),
}
COMMAND_CASES = {"lwlr": LWLR_CASES}
# These change no number on so small a layer, so the saved model has to show them.
EXECUTION_CASES = {
    "keep_codes": (True, "--keep-codes"),
    "n_jobs": (1, "--n-jobs 1"),
    "progress": (False, "--no-progress"),
    "inference": ("randomized", "--inference randomized"),
    "random_state": (3, "--random-state 3"),
}
STEP_DEFAULTS = {
    "permutations": (4, "--permutations 4"),
    "draws": (5, "--draws 5"),
    "n": (3, "--regions 3"),
    "random_state": (0, ""),
}


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LAYER.to_parquet("in.parquet")
    np.save("distances.npy", DISTANCES)
    GRAPH.to_gal("graph.gal")


def run_command(line):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def list_cases():
    """Yield each command, any step, and the name of each option that has a flag."""
    for command in COMMANDS:
        flagged = {spec.name for spec in command.list_options()}
        owners = [(None, ColumnParameters), (None, command.parameters)]
        owners += [(step, step.parameters) for step in command.post_estimation]
        for step, owner in owners:
            for name, spec in get_parameter_specs(owner).items():
                if name in flagged and spec.flag:
                    identifier = "-".join([command.name, *([step.method] if step else []), name])
                    yield pytest.param(command, step, name, id=identifier)


def get_default_options(command, step):
    options = {"variables": (VARIABLES, "--vars x0,x1,x2"), "bandwidth": (45, "--bandwidth 45")}
    if command.has_response:
        options["response"] = (RESPONSES[command.name], f"--response {RESPONSES[command.name]}")
    step_names = get_parameter_specs(step.parameters) if step else ()
    return options | {name: pair for name, pair in STEP_DEFAULTS.items() if name in step_names}


def compute_in_python(command, step, options):
    values = {name: value for name, (value, _) in options.items()}
    step_names = get_parameter_specs(step.parameters) if step else ()
    step_values = {name: values.pop(name) for name in step_names if name in values}
    weight_name = values.pop("sample_weight", None)
    layer = LAYER.astype(dict.fromkeys(values.pop("categorical", []), "category"))
    if command.name == "lwlr":
        predictors = layer[values.pop("variables")]
        response = layer[values.pop("response")]
        model = gw.LWLR(**values).fit(predictors, response, weight_name and layer[weight_name])
        return model.coef_.add_prefix("coef_").assign(fitted=model.fitted_)
    if command.has_formula:
        values["formula"] = (values.pop("response"), values.pop("variables"))
    model = getattr(gw, command.estimator)(**values).fit(layer, sample_weight=weight_name)
    if step:
        getattr(model, step.method)(**step_values)
    return pd.DataFrame(model.to_geodataframe(findings=True).drop(columns=list(LAYER)))


def format_command(command, step, options):
    flags = [flag for _, flag in options.values()]
    return f"{command.name} in.parquet {' '.join(flags)} {STEP_FLAGS[step.method] if step else ''}"


@pytest.mark.parametrize(("command", "step", "name"), list(list_cases()))
def test_a_flag_acts_as_its_python_option(command, step, name):
    defaults = get_default_options(command, step)
    if step is None and name in EXECUTION_CASES:
        options = defaults | {name: EXECUTION_CASES[name]}
        run_command(f"{format_command(command, step, options)} --save model.parquet")
        assert gw.load("model.parquet").get_params()[name] == EXECUTION_CASES[name][0]
        return
    value, flag, prerequisites = (CASES | COMMAND_CASES.get(command.name, {}))[name]
    baseline = defaults | prerequisites
    options = baseline | {name: (value, flag)}
    run_command(f"{format_command(command, step, options)} -o out.parquet")

    expected = compute_in_python(command, step, options)
    actual = pd.read_parquet("out.parquet")[expected.columns]
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-9)
    assert not expected.equals(compute_in_python(command, step, baseline))


def write_links(path, origins, fitted):
    distances = cdist(origins.get_coordinates(), fitted.get_coordinates(), "cityblock")
    links = pd.DataFrame(distances, origins.id.rename("from"), fitted.id.rename("to"))
    links.stack().rename("metres").to_csv(path)
    return distances


def test_predict_matches_the_fitted_rows_by_graph_id():
    fitted = LAYER.assign(id=np.roll(np.arange(ROW_COUNT), 7))
    new_rows = layers.make_layer(rows=12, seed=1).assign(id=np.arange(12)[::-1])
    fitted.to_parquet("in.parquet")
    new_rows.rename(columns={"id": "ID"}).to_parquet("new.parquet")
    write_links("fitted.csv", fitted, fitted)
    new_distances = write_links("new.csv", new_rows, fitted)
    run_command(
        "gwr in.parquet --response y --vars x0 --bandwidth 30 --distances fitted.csv "
        "--graph-id id --save model.parquet"
    )
    prediction = "predict model.parquet new.parquet --distances new.csv --graph-id id --overwrite"
    run_command(f"{prediction} -o out.parquet")
    model = gw.GWR("y ~ x0", bandwidth=30, distances=DISTANCES).fit(fitted)
    expected = model.predict(new_rows, distances=new_distances)
    assert_allclose(pd.read_parquet("out.parquet").predicted, expected)

    model.save("model.parquet", overwrite=True)  # without the identifiers
    result = CliRunner().invoke(main, [*prediction.split(), "-o", "out.parquet"])
    assert "does not hold the column 'id'" in result.output

    model.fit(fitted.set_index("id")).save("model.parquet", overwrite=True)
    run_command(f"{prediction} -o out.parquet")
    assert_allclose(pd.read_parquet("out.parquet").predicted, expected)


@pytest.mark.parametrize(("suffix", "extra_count"), [("shp", 240), ("gpkg", 1980)])
def test_too_many_columns_are_refused_before_the_fit(suffix, extra_count):
    padding = pd.DataFrame(np.zeros((ROW_COUNT, extra_count))).add_prefix("extra")
    LAYER.join(padding).to_parquet("wide.parquet")
    result = CliRunner().invoke(main, f"pca wide.parquet --vars x0,x1,x2 -o out.{suffix}".split())
    assert "holds at most" in result.output
    assert "Bandwidth" not in result.output


def test_findings_need_no_free_column_names_unless_they_are_written():
    LAYER.assign(rank=1).to_parquet("ranked.parquet")
    run_command("pca ranked.parquet --vars x0,x1,x2 --bandwidth 45 --composite-index --draws 3")
