"""A fitted model keeps all its results through copying, pickling and saving."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from geopandas.testing import assert_geodataframe_equal
from numpy.testing import assert_allclose, assert_array_equal

import geoweighted as gw

from ..support import layers

LAYER = layers.make_layer(rows=120).sample(frac=1, random_state=0)
VARIABLES = layers.make_variable_names(4)
RELEASED = Path(__file__).parents[1] / "saved" / "0.2.0"


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit_with_findings():
    model = gw.GWPCA(VARIABLES, bandwidth=50).fit(LAYER)
    model.stationarity_test(9, np.random.default_rng(0))
    model.intervals(0.8, 5, 1)
    model.composite_index({"x0": -1}, draws=5, random_state=2)
    model.outliers(0.2)
    model.regions(3)
    return model


def save_and_load(model):
    model.save("model.parquet", overwrite=True)
    return gw.load("model.parquet")


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), save_and_load],
    ids=["copy", "deepcopy", "pickle", "save"],
)
def test_a_duplicate_has_the_findings_and_does_not_share_them(duplicate):
    model = fit_with_findings()
    expected = model.to_geodataframe(findings=True)
    components = model.components_.copy()
    other = duplicate(model)
    actual = other.to_geodataframe(findings=True)
    assert {"local_p_pc1_loadings", "pc1_angle", "rank_lo", "outlier_var", "region"} <= set(actual)
    pd.testing.assert_frame_equal(actual, expected[actual.columns], check_exact=True)
    pd.testing.assert_frame_equal(other.findings_.test.to_frame(), model.findings_.test.to_frame())

    other.regions(5)
    other.components_.iloc[:] = 0
    assert_geodataframe_equal(model.to_geodataframe(findings=True), expected)
    pd.testing.assert_frame_equal(model.components_, components)


def test_a_loaded_report_describes_the_findings():
    page = save_and_load(fit_with_findings()).to_html()
    for text in ("against 9 simulated", "(80%) came from 5 draws", "x0 to lower", "3 regions"):
        assert text in page


def rewrite_file(source, edit_table=lambda table: table, edit_header=lambda header: None):
    table = pq.read_table(source)
    metadata = dict(table.schema.metadata)
    attrs = json.loads(metadata[b"PANDAS_ATTRS"])
    edit_header(attrs["geoweighted_model"])
    metadata[b"PANDAS_ATTRS"] = json.dumps(attrs)
    pq.write_table(edit_table(table).replace_schema_metadata(metadata), "edited.parquet")
    return "edited.parquet"


def test_load_returns_the_stored_numbers():
    gw.GWR("y ~ x0", bandwidth=50).fit(LAYER).save("model.parquet")
    stored_values = np.arange(len(LAYER), dtype=float)

    def replace_local_r2(table):
        index = table.column_names.index("result:local_r2")
        return table.set_column(index, "result:local_r2", pa.array(stored_values))

    assert_array_equal(
        gw.load(rewrite_file("model.parquet", replace_local_r2)).local_r2_, stored_values
    )


def test_a_flipped_byte_is_detected():
    gw.GWR("y ~ x0", bandwidth=50).fit(LAYER).save("model.parquet")
    group = pq.read_metadata("model.parquet").row_group(0)
    chunks = [group.column(index) for index in range(group.num_columns)]
    chunk = next(chunk for chunk in chunks if chunk.path_in_schema.startswith("result:coef"))
    content = bytearray(Path("model.parquet").read_bytes())
    content[chunk.data_page_offset + chunk.total_compressed_size - 20] ^= 1
    Path("model.parquet").write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        gw.load("model.parquet")


def test_a_missing_file_is_not_called_damaged():
    with pytest.raises(FileNotFoundError):
        gw.load("absent.parquet")


def test_a_format_1_file_with_other_results_opens_and_names_them():
    def change_checks(header):
        header["checks"][1][3] += 0.25

    with pytest.warns(gw.GeoweightedWarning, match=r"coef_\S+ in 1 of 25 .*difference of 0.25"):
        model = gw.load(rewrite_file(RELEASED / "gwr.parquet", edit_header=change_checks))
    pd.testing.assert_frame_equal(model.coef_, gw.load(RELEASED / "gwr.parquet").coef_)
    assert "format 1" in model.summary()


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.parquet")), ids=lambda path: path.stem)
def test_a_migrated_model_saves_in_the_current_format(path):
    migrated = gw.load(path)
    assert save_and_load(migrated).summary() == migrated.summary()


LABELS = np.resize(["b", "c", "a"], len(LAYER))
DICTIONARY = pa.array(LABELS).dictionary_encode()


@pytest.mark.parametrize(
    "labels",
    [
        pd.arrays.ArrowExtensionArray(DICTIONARY),
        pd.arrays.ArrowExtensionArray(
            DICTIONARY.cast(pa.dictionary(pa.int32(), pa.string(), True))
        ),
        pd.array(LABELS, pd.ArrowDtype(pa.string())),
        pd.Categorical(LABELS, ["c", "a", "b"], ordered=True),
        pd.qcut(LAYER.x3.to_numpy() * 10, 3),
    ],
    ids=["dictionary", "ordered dictionary", "arrow text", "ordered", "intervals"],
)
@pytest.mark.parametrize(
    "dtype", ["float64[pyarrow]", "Float64", pd.SparseDtype(float, 0)], ids=str
)
def test_every_dtype_loads(labels, dtype):
    layer = LAYER.assign(kind=labels).astype({"x0": dtype})
    regression = gw.GWR("y ~ x0 + kind", bandwidth=90).fit(layer)
    loaded = save_and_load(regression)
    pd.testing.assert_frame_equal(loaded.coef_, regression.coef_)
    assert_allclose(loaded.predict(layer), regression.fitted_)
    classifier = gw.GWDA(["x0", "x1"], "kind", bandwidth=90).fit(layer)
    loaded = save_and_load(classifier)
    pd.testing.assert_frame_equal(loaded.probabilities_, classifier.probabilities_)
    assert_allclose(loaded.predict_proba(layer), classifier.probabilities_)


def test_times_are_stored_as_they_were_read():
    dates = pd.date_range("2020-03-25", periods=len(LAYER), freq="5h", tz="Europe/Dublin")
    layer = LAYER.assign(when=dates)
    model = gw.GWSummary("x0", bandwidth=30, time="when", time_scale=3000).fit(layer)
    expected = model.to_geodataframe(time="2020-04-01 12:00")
    actual = save_and_load(model).to_geodataframe(time="2020-04-01 12:00")
    assert_allclose(actual.mean_x0, expected.mean_x0)


def test_results_can_be_written_beside_the_full_layer():
    model = save_and_load(gw.GWSummary("x0", bandwidth=30).fit(LAYER))
    model.to_file("out.parquet", attach_to=pd.DataFrame(LAYER[["y", "count"]]).sort_index())
    written = pd.read_parquet("out.parquet")
    assert_array_equal(written.y, LAYER.y)
    assert_array_equal(written.mean_x0, model.means_.x0)
    assert "geometry" in written
