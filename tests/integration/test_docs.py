"""The documented examples that the documentation build does not execute."""

import doctest
import re
import shlex

import geopandas as gpd
import matplotlib.pyplot as plt
import numpy as np
import pytest
import rasterio
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import geoweighted as gw
from geoweighted.cli import main
from geoweighted.extend import Field

from ..conftest import ROOT
from ..support import layers, oracle


def read_python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def run_python_blocks(page):
    """Execute a page's Python blocks in one namespace, and return it."""
    namespace = {"__name__": "__main__"}
    for block in read_python_blocks(page):
        exec(block, namespace)
    plt.close("all")
    return namespace


def test_readme_command_and_script_agree_and_can_be_rerun(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = re.search(r"&& geoweighted (.*)", (ROOT / "README.md").read_text("utf-8"))[1]
    arguments = [
        str(ROOT / word) if word.startswith("data/") else word for word in shlex.split(command)
    ]
    for _ in range(2):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0
        namespace = run_python_blocks("README.md")
        assert namespace["pca"].summary() in result.output
        assert list(namespace["test"].p_values[["pc1 loadings", "pc2 loadings"]]) == [0.01, 0.02]
    assert len(list(tmp_path.glob("boston_*"))) == 4


def load_documented_model():
    """Return the estimator class that the architecture page defines as its example."""
    return run_python_blocks("docs/architecture.md")["LocalZScore"]


def compute_cv_score(layer, bandwidth):
    """Return the sum of squared leave-one-out errors of the local mean of x0."""
    values = layer[["x0"]].to_numpy()
    if bandwidth == np.inf:
        weights = np.ones((len(layer), len(layer)))
    else:
        weights = oracle.compute_weights(layer, int(bandwidth))
    means, _, _ = oracle.compute_pca(values, oracle.exclude_self(weights))
    return ((values - means) ** 2).sum()


def test_documented_extension_equals_the_oracle_and_supports_every_output(tmp_path):
    code = read_python_blocks("docs/architecture.md")[0]
    assert len(code.splitlines()) < 60
    assert not re.search(r"\b_[a-z]", code)
    layer = layers.make_layer()
    layer["x0"] += layer.geometry.x / 2e4
    estimator_class = load_documented_model()
    model = estimator_class("x0").fit(layer)
    values = layer[["x0"]].to_numpy()
    result = model.to_geodataframe()
    means, variances, _ = oracle.compute_pca(
        values, oracle.compute_weights(layer, model.bandwidth_)
    )
    assert_allclose(result[["z_x0"]], (values - means) / np.sqrt(variances))
    assert list(result.side_x0) == list(np.where(result.z_x0 > 0, "above", "below"))
    expected_scores = [compute_cv_score(layer, bandwidth) for bandwidth in model.search_.index]
    assert_allclose(model.search_, expected_scores)
    assert "chosen by CV" in model.summary()

    graph = gw.weights.knn(layer, model.bandwidth_)
    assert_allclose(
        estimator_class("x0", graph=graph).fit(layer).to_geodataframe().z_x0, result.z_x0
    )
    assert_allclose(model.to_geodataframe(at=layer).z_x0, result.z_x0)
    cells = model.to_geodataframe(at=gw.grid(layer, 9000))
    weights = oracle.compute_weights(layer, model.bandwidth_, cells.centroid)
    assert_allclose(cells[["mean_x0"]], oracle.compute_pca(values, weights)[0])
    assert "z_x0" not in cells

    model.to_raster(tmp_path / "z.tif", 9000)
    with rasterio.open(tmp_path / "z.tif") as raster:
        bands = np.array(list(raster.sample(cells.centroid.get_coordinates().to_numpy())))
    assert_allclose(bands[:, 0], cells.mean_x0)
    model.to_file(tmp_path / "z.gpkg")
    assert list(gpd.read_file(tmp_path / "z.gpkg").side_x0) == list(result.side_x0)
    model.save(tmp_path / "z.parquet")
    assert_allclose(gw.load(tmp_path / "z.parquet").to_geodataframe().z_x0, result.z_x0)
    assert model.plot.map("z_x0").has_data()
    legend = model.plot.map("side_x0").get_legend()
    assert {text.get_text() for text in legend.texts} == {"above", "below"}
    assert "<svg" in model.to_html()
    plt.close("all")

    with pytest.warns(gw.SparseWindowWarning, match="would do") as caught:
        narrow_result = (
            estimator_class("x0", bandwidth=4000, fixed=True).fit(layer).to_geodataframe()
        )
    is_sparse = np.count_nonzero(oracle.compute_weights(layer, 4000, fixed=True), axis=1) < 3
    assert_array_equal(narrow_result.z_x0.isna(), is_sparse)
    assert_array_equal(narrow_result.side_x0.isna(), is_sparse)
    assert f"{is_sparse.sum()} locations" in str(caught[0].message)


def test_a_custom_text_field_is_encoded_in_a_raster(tmp_path):
    namespace = run_python_blocks("docs/architecture.md")

    class Signs(namespace["ZScores"]):
        def fields(self):
            return {**super().fields(), "sign": Field("sign")}

        def solve(self, windows, places, fitted):
            local = super().solve(windows, places, fitted)
            return {**local, "sign": np.where(local["mean"][0] > 0, "positive", "not")}

    class Model(namespace["LocalZScore"]):
        def method(self, sample):
            return Signs(sample)

    Model("x0", bandwidth=20).fit(layers.make_layer()).to_raster(tmp_path / "signs.tif", 9000)
    with rasterio.open(tmp_path / "signs.tif") as raster:
        means, codes = raster.read()
        tags = raster.tags(2)
    assert tags == {"value_1": "not", "value_2": "positive"}
    assert_array_equal(codes, np.where(np.isnan(means), np.nan, 1 + (means > 0)))


def test_documented_spml_example_accepts_the_graph(monkeypatch, boston):
    monkeypatch.setattr(gw.datasets, "load", lambda name: boston.iloc[::9])  # a forest for each row
    namespace = run_python_blocks("docs/guide/neighbours.md")
    importances = namespace["forest"].feature_importances_
    assert importances.index.equals(namespace["tracts"].index)
    assert_allclose(importances.sum(axis=1), 1)


@pytest.mark.parametrize("name", ["GWPCA", "GWSummary", "GWR", "MGWR", "GWDA", "LWLR", "grid"])
def test_docstring_examples_pass(name):
    example = doctest.DocTestParser().get_doctest(getattr(gw, name).__doc__, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 2
    assert not failed
