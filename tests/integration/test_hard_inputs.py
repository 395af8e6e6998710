"""Degenerate and invalid layers, given to every geographic model."""

import pickle
import re
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

import geoweighted as gw

from ..support import layers

NAMES = layers.make_variable_names(3)
MODELS = {
    "pca": (gw.GWPCA(NAMES), "pc1_pct"),
    "robust": (gw.GWPCA(NAMES, robust=True), "pc1_pct"),
    "summary": (gw.GWSummary(NAMES, quantiles=True), "corr_x0__x1"),
    "gwr": (gw.GWR("y ~ x0 + x1"), "t_x0"),
    "poisson": (gw.GWR("count ~ x0 + x1", family="poisson"), "t_x0"),
    "mgwr": (gw.MGWR("y ~ x0 + x1"), "t_x0"),
    "overdispersed": (gw.GWR("count ~ x0 + x1", family="negative_binomial"), "t_x0"),
    "mgwr of counts": (gw.MGWR("count ~ x0 + x1", family="poisson"), "t_x0"),
    "mixed": (gw.GWR("y ~ x0 + x1", global_terms=["x1"]), "t_x0"),
    "ridge": (gw.GWR("y ~ x0 + x1", max_condition=1.2), "t_x0"),
    "gwda": (gw.GWDA(NAMES, "yes"), "prior_1"),
}


@dataclass(frozen=True)
class ModelCase:
    """An unfitted model, and the result column that the tests compare."""

    model: BaseEstimator
    column: str

    def fit(self, layer, **options):
        return clone(self.model).set_params(**options).fit(layer)

    def compute_column(self, layer, **options):
        return self.fit(layer, **options).to_geodataframe()[self.column]

    def compute_results(self, layer, **options):
        """Return every numeric and boolean result column, as floats."""
        result = self.fit(layer, **options).to_geodataframe()
        return result.drop(columns=layer.columns).select_dtypes(["number", "bool"]).astype(float)


@pytest.fixture(params=MODELS)
def case(request):
    return ModelCase(*MODELS[request.param])


@pytest.fixture
def layer():
    return layers.make_layer(rows=200)


@pytest.mark.parametrize("pattern", ["coincident", "gridded"])
def test_results_are_invariant_to_row_order_and_labels(case, pattern):
    layer = layers.make_layer(pattern, 200)
    order = np.random.default_rng(0).permutation(200)
    shuffled = layer.iloc[order].set_axis([f"r{i % 7}" for i in range(200)])
    actual = case.compute_results(shuffled)
    assert actual.index.equals(shuffled.index)
    assert_allclose(actual, case.compute_results(layer).iloc[order], atol=1e-9)


def test_results_are_finite_with_more_coincident_points_than_the_bandwidth(case):
    layer = layers.make_layer("coincident", 200)
    model = case.fit(layer, bandwidth=60)
    nearby_point = layer.geometry.iloc[:1].translate(1e-3)
    assert np.isfinite(model.to_geodataframe()[case.column]).all()
    assert np.isfinite(model.to_geodataframe(at=nearby_point)[case.column]).all()


def test_a_single_location_gives_the_global_model(case, layer):
    coincident_layer = layer.set_geometry([layer.geometry[0]] * 200, crs=layer.crs)
    # Spatial standard errors depend on the locations even under equal weights.
    options = {"cov_type": "robust"} if hasattr(case.model, "cov_type") else {}
    assert_allclose(
        case.compute_column(coincident_layer, bandwidth=50),
        case.compute_column(layer, bandwidth=np.inf, **options),
        rtol=1e-4,
    )


@pytest.mark.parametrize("kernel", ["bisquare", "boxcar"])
def test_tied_grid_distances_are_invariant_to_scale_and_offset(case, kernel):
    layer = layers.make_layer("gridded", 196)
    integer_grid = layer.set_geometry(gpd.points_from_xy(*np.divmod(np.arange(196.0), 14)))
    scaled_grid = integer_grid.set_geometry(
        integer_grid.scale(0.1, 0.1, origin=(0, 0)).translate(1e6, 1e7)
    )
    assert_allclose(
        case.compute_column(scaled_grid, bandwidth=50, kernel=kernel),
        case.compute_column(integer_grid, bandwidth=50, kernel=kernel),
        atol=1e-4,
    )
    options = {"fixed": True, "kernel": kernel}
    assert_allclose(
        case.compute_column(scaled_grid, bandwidth=0.5, **options),
        case.compute_column(integer_grid, bandwidth=5, **options),
        atol=1e-4,
    )


@pytest.mark.parametrize("bandwidth", [40_000, None])
def test_an_isolated_point_is_missing_and_the_suggested_bandwidth_fits_it(case, layer, bandwidth):
    # The classes must vary over space, or the search would select a global bandwidth.
    layer["yes"] = (layer.x0 * (layer.geometry.x - 5.5e5) > 0).astype(int)
    layer.loc[7, "geometry"] = shapely.Point(9e6, 9e6)
    with pytest.warns(gw.SparseWindowWarning, match=r"1 location .* [\d,]+ m would do") as caught:
        values = case.compute_column(layer, bandwidth=bandwidth, fixed=True)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert list(values.index[values.isna()]) == [7]
    suggestion = re.search(r"bandwidth of (\S+)", str(caught[0].message))[1]
    suggested_bandwidth = float(suggestion.replace(",", ""))
    assert case.fit(layer, bandwidth=suggested_bandwidth, fixed=True).warnings_ == []
    assert case.fit(layer, bandwidth=40_000, fixed=True, min_neighbors=30).warnings_ == []


@pytest.mark.filterwarnings("ignore::geoweighted.UnidentifiedWarning")
def test_small_layers_fit_or_raise_a_row_count_error(case, layer):
    assert case.compute_column(layer.iloc[:15]).notna().sum() >= 14
    with pytest.raises(ValueError, match=r"needs at least \d+ rows"):
        case.fit(layer.iloc[:2])
    with pytest.raises(ValueError, match="empty"):
        case.fit(layer.iloc[:0])


def test_results_are_invariant_to_extreme_offsets_and_scales(case, layer):
    layer["x0"] = (layer.x0 + 1e9) - 1e9  # rounds x0 as the offset will
    extreme = layer.assign(x0=layer.x0 + 1e9, x1=layer.x1 * 1e-6, x2=layer.x2 * 1e9)
    extreme = extreme.set_geometry(layer.translate(1e7, 1e7))
    assert_allclose(
        case.compute_column(extreme, bandwidth=60),
        case.compute_column(layer, bandwidth=60),
        atol=1e-6,
    )


def test_rows_with_missing_cells_or_geometries_are_dropped(case, layer):
    incomplete_layer = layer.astype({"x0": "Float64"}).assign(x1=layer.x1.map(repr))
    incomplete_layer.loc[3, "x0"] = pd.NA
    incomplete_layer.loc[4, "x1"] = " "
    incomplete_layer.loc[[5, 6], "geometry"] = [None, shapely.Point()]
    with pytest.warns(
        gw.MissingDataWarning, match=r"4 of 200 .*x0: 1, x1: 1, geometry: 2"
    ) as caught:
        actual = case.compute_results(incomplete_layer, bandwidth=60)
    assert len(caught) == 1
    flag_columns = actual.filter(regex="^sig_|separated").columns
    assert actual.loc[3:6].drop(columns=flag_columns).isna().all(axis=None)
    assert not actual.loc[3:6, flag_columns].any(axis=None)
    assert_allclose(
        actual.drop(range(3, 7)),
        case.compute_results(layer.drop(range(3, 7)), bandwidth=60),
        atol=1e-9,
    )


@pytest.mark.parametrize(
    ("modify_layer", "options", "message"),
    [
        (lambda data: data, {"bandwidth": 5000}, "fixed=True"),
        (lambda data: data, {"bandwidth": -1}, "positive"),
        (lambda data: data, {"bandwidth": "auto"}, "None to search"),
        (lambda data: data, {"kernel": "square"}, "'bisquare'"),
        (lambda data: data, {"min_neighbors": 5}, "fixed=True"),
        (lambda data: data.set_crs(4326, allow_override=True), {}, "EPSG:4326"),
        (
            lambda data: data.assign(x0=data.x0.mask(data.index == 9, np.inf)),
            {},
            "'x0' has infinite.*'9'",
        ),
        (
            lambda data: data.assign(x0=data.x0.astype(object).mask(data.index == 9, "n.d.")),
            {},
            "'x0'.*'n.d.'",
        ),
        (lambda data: data.assign(x0=0.1), {}, "'x0' is constant"),
        (lambda data: data.assign(x0=np.nan), {}, "without missing values"),
        (lambda data: data.rename(columns={"x0": "X0"}), {}, "Did you mean 'X0'"),
        (lambda data: data.drop(columns="geometry"), {}, "no geometry"),
    ],
)
def test_invalid_input_raises_a_specific_error(case, layer, modify_layer, options, message):
    with pytest.raises(ValueError, match=message):
        case.fit(modify_layer(layer), **options)


def test_a_fit_shares_no_mutable_state_with_its_input_or_output(case, layer):
    with pytest.raises(NotFittedError):
        case.model.to_geodataframe()
    original = layer.copy()
    model = case.fit(layer, bandwidth=60)
    assert_geodataframe_equal(layer, original)
    expected = model.to_geodataframe()
    pickled_model = pickle.dumps(model)
    assert_geodataframe_equal(expected[original.columns], original)
    layer.loc[:, "x0"] = 0.0
    layer.loc[0, "geometry"] = None
    edited = model.to_geodataframe()
    edited.loc[0, ["x0", case.column]] = 0
    reprojected = model.to_geodataframe(at=original.to_crs(4326))
    assert_allclose(reprojected[case.column], expected[case.column], atol=1e-5)
    for candidate in (model, pickle.loads(pickled_model)):
        assert_geodataframe_equal(candidate.to_geodataframe(), expected)


def test_results_never_replace_a_column(case, layer):
    result = case.fit(layer, bandwidth=60).to_geodataframe()
    refitted = case.fit(result, bandwidth=60)
    with pytest.raises(ValueError, match="prefix"):
        refitted.to_geodataframe()
    assert_array_equal(
        refitted.to_geodataframe(prefix="b_")[f"b_{case.column}"], result[case.column]
    )


def test_web_mercator_and_antimeridian_polygons_use_great_circle_distance():
    points = layers.make_layer("antimeridian")
    model = gw.GWSummary("x0", bandwidth=40_000, fixed=True)
    expected = model.fit(points).means_
    assert_allclose(model.fit(points.to_crs(3857)).means_, expected, atol=1e-8)
    squares = shapely.buffer(points.geometry.to_numpy(), 0.2, cap_style="square")
    wrapped = shapely.transform(
        squares, lambda xy: np.column_stack([(xy[:, 0] + 180) % 360 - 180, xy[:, 1]])
    )
    assert_allclose(model.fit(points.set_geometry(wrapped, crs=4326)).means_, expected, atol=1e-8)
    assert "40,000 m" in model.summary()


def test_geometry_argument_sets_locations_and_keeps_the_output_geometry(boston):
    centers = boston.representative_point()
    model = gw.GWSummary("rooms", bandwidth=9000, fixed=True)
    expected = model.fit(boston.set_geometry(centers)).means_
    assert_allclose(model.fit(boston, geometry=centers[::-1]).means_, expected)
    assert model.to_geodataframe().geometry.equals(boston.geometry)
    assert "9,000 US ft" in model.fit(boston.set_crs(2249, allow_override=True)).summary()
