"""Arrow, nullable, sparse, categorical and masked input gives the results of NumPy dtypes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import geoweighted as gw

from ..support import layers

pytestmark = pytest.mark.filterwarnings("ignore::geoweighted.MissingDataWarning")

ROW_COUNT = 120
RNG = np.random.default_rng(0)
LAYER = layers.make_layer(rows=ROW_COUNT).assign(
    amount=RNG.integers(0, 5, ROW_COUNT),
    size=RNG.integers(5, 9, ROW_COUNT),
    wall=np.resize(["wood", "brick", None, "stone", "wood", "brick", "stone"], ROW_COUNT),
    sold=np.resize(["yes", "no", "no", None, "yes"], ROW_COUNT),
    date=np.resize(["2020-03-15", "2020-01-02", None, "2020-02-20"], ROW_COUNT),
)
COORDINATES = LAYER.get_coordinates().to_numpy()
DISTANCES = cdist(COORDINATES, COORDINATES).round()
TEXT_DTYPES = [
    pd.ArrowDtype(pa.string()),
    pd.ArrowDtype(pa.large_string()),
    pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string())),
    "string",
    pd.SparseDtype(object),
]
NUMBER_DTYPES = [
    "Int64",
    "Float64",
    "int64[pyarrow]",
    "double[pyarrow]",
    pd.SparseDtype(int, 0),
    pd.SparseDtype(float),
]


def convert_dtype(column, dtype):
    """Cast to ``dtype``. An ArrowDtype instance stands for dictionary encoding."""
    if isinstance(dtype, pd.ArrowDtype):
        return pd.arrays.ArrowExtensionArray(pa.array(column).dictionary_encode())
    return column.astype(dtype)


def fit_regression(formula, layer, sample_weight=None, **options):
    model = gw.GWR(formula, bandwidth=70, **options).fit(layer, sample_weight=sample_weight)
    return model.coef_.assign(predicted=model.predict(layer))


def fit_classifier(layer):
    model = gw.GWDA(["x0", "x1"], "wall", bandwidth=70).fit(layer)
    return model.probabilities_.assign(score=model.score(layer))


@pytest.mark.parametrize("dtype", TEXT_DTYPES, ids=str)
@pytest.mark.parametrize(
    "fit",
    [
        lambda layer: fit_regression("y ~ wall + date", layer),
        lambda layer: fit_regression("y ~ C(wall) + I(x0 * (sold == 'no'))", layer),
        lambda layer: fit_regression("sold ~ x0", layer, family="binomial"),
        lambda layer: fit_regression("y ~ x0", layer, time="date", time_scale=50),
        fit_classifier,
    ],
)
def test_results_are_invariant_to_the_text_dtype(fit, dtype):
    layer = LAYER.astype(dict.fromkeys(["wall", "sold", "date"], dtype))
    pd.testing.assert_frame_equal(fit(layer), fit(LAYER))


@pytest.mark.parametrize(
    "dtype", [*NUMBER_DTYPES, pd.ArrowDtype(pa.dictionary(pa.int32(), pa.int64()))], ids=str
)
@pytest.mark.parametrize(
    "fit",
    [
        lambda layer: fit_regression("amount ~ size", layer),
        lambda layer: fit_regression("y ~ C(amount) + log(size)", layer),
        lambda layer: gw.LWLR(bandwidth=70).fit(layer[["amount"]], layer["size"]).coef_,
    ],
)
def test_results_are_invariant_to_the_numeric_dtype_of_terms(fit, dtype):
    layer = LAYER.assign(
        amount=convert_dtype(LAYER.amount, dtype), size=convert_dtype(LAYER["size"], dtype)
    )
    assert_allclose(fit(layer), fit(LAYER))


@pytest.mark.parametrize("dtype", [*NUMBER_DTYPES, pd.CategoricalDtype(ordered=True)], ids=str)
@pytest.mark.parametrize(
    "fit",
    [
        lambda layer: gw.GWSummary(["amount", "size"], bandwidth=70).fit(layer).means_,
        lambda layer: fit_regression("y ~ x0", layer, sample_weight="amount"),
        lambda layer: fit_regression("y ~ x0", layer, time="amount", time_scale=500),
        lambda layer: fit_regression(
            "amount ~ x0", layer.assign(amount=LAYER.amount), family="poisson", offset="size"
        ),
        lambda layer: fit_regression(
            "amount ~ x0", layer.assign(amount=LAYER.amount), family="binomial", trials="size"
        ),
    ],
)
def test_results_are_invariant_to_the_numeric_dtype_of_arguments(fit, dtype):
    layer = LAYER.astype({"amount": dtype, "size": dtype})
    assert_allclose(fit(layer), fit(LAYER))


def test_an_ordered_dictionary_keeps_its_reference_level():
    walls = pd.Categorical(LAYER.wall, ["wood", "stone", "brick"], ordered=True)
    encoded = pd.arrays.ArrowExtensionArray(pa.array(walls))
    actual = fit_regression("y ~ wall", LAYER.assign(wall=encoded))
    assert list(actual.columns[1:3]) == ["wall[T.stone]", "wall[T.brick]"]


@pytest.mark.parametrize("labels", [["low", "mid", "high"], [3, 1, 2], None])
def test_classes_are_sorted_as_by_numpy(labels):
    classes = pd.qcut(LAYER.y, 3, labels=labels)
    model = gw.GWDA(["x0", "x1"], bandwidth=70).fit(LAYER, classes)
    assert_array_equal(model.classes_, np.unique(classes))
    expected = gw.GWDA(["x0", "x1"], bandwidth=70).fit(LAYER, np.asarray(classes))
    assert_allclose(model.probabilities_, expected.probabilities_)


@pytest.mark.parametrize("dtype", [int, *NUMBER_DTYPES], ids=str)
def test_a_distance_frame_of_any_numeric_dtype_equals_the_array(dtype):
    actual = gw.GWR("y ~ x0", bandwidth=40, distances=pd.DataFrame(DISTANCES).astype(dtype))
    expected = gw.GWR("y ~ x0", bandwidth=40, distances=DISTANCES)
    assert_allclose(actual.fit(LAYER).coef_, expected.fit(LAYER).coef_)


def test_a_null_distance_raises():
    distances = pd.DataFrame(DISTANCES).astype("Float64")
    distances.iloc[3, 5] = pd.NA
    with pytest.raises(ValueError, match="from row '3' to '5'"):
        gw.GWR("y ~ x0", bandwidth=40, distances=distances).fit(LAYER)


@pytest.mark.parametrize("dtype", [float, int])
def test_masked_distances_are_unreachable(dtype):
    is_masked = np.add.outer(np.arange(ROW_COUNT), np.arange(ROW_COUNT)) % 2 == 1
    masked = np.ma.array(DISTANCES.astype(dtype), mask=is_masked)
    infinite = np.where(is_masked, np.inf, DISTANCES)
    model = gw.GWR("y ~ x0", bandwidth=30, distances=masked).fit(LAYER)
    expected = gw.GWR("y ~ x0", bandwidth=30, distances=infinite).fit(LAYER)
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(
        model.predict(LAYER, distances=masked), expected.predict(LAYER, distances=infinite)
    )


@pytest.mark.parametrize("name", ["X", "y", "sample_weight", "geometry"])
def test_masked_cells_are_missing(name):
    arguments = {
        "X": LAYER[["amount", "size"]].to_numpy(),
        "y": LAYER.y.to_numpy(),
        "sample_weight": LAYER["size"].to_numpy(),
        "geometry": COORDINATES,
    }
    masked = np.ma.array(arguments[name])
    masked[7] = np.ma.masked
    model = gw.GWR(bandwidth=70).fit(**arguments | {name: masked})
    expected = gw.GWR(bandwidth=70).fit(
        **{key: np.delete(values, 7, axis=0) for key, values in arguments.items()}
    )
    assert model.coef_.loc[7].isna().all()
    assert_allclose(model.coef_.drop(7), expected.coef_)


def test_a_masked_date_is_missing():
    dates = np.ma.array(np.datetime64("2020-01-01") + LAYER.amount.to_numpy().astype("m8[D]"))
    dates[7] = np.ma.masked
    model = gw.GWR("y ~ x0", bandwidth=70, time=dates, time_scale=50).fit(LAYER)
    assert_array_equal(np.flatnonzero(model.coef_.x0.isna()), [7])
