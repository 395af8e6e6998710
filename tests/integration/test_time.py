"""Spatiotemporal models, compared with the dense reference implementations."""

import datetime

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import geoweighted as gw

from ..cli.test_cli import get_cli_error, run_cli
from ..support import layers, oracle

NAMES = layers.make_variable_names(2)
FORMULA = layers.make_formula(2)
SALES = layers.make_spatiotemporal_layer(variables=2)
PANEL = layers.make_spatiotemporal_layer("panel", variables=2)
DATES = pd.Timestamp("2019-12-25") + pd.to_timedelta((SALES.t * 100).round(), "D")
MODELS = [gw.GWPCA(NAMES, n_components=1), gw.GWSummary(NAMES), gw.GWR(FORMULA), gw.MGWR(FORMULA)]
ignore_package_warnings = pytest.mark.filterwarnings("ignore::geoweighted.GeoweightedWarning")


def build_design_matrix(layer):
    return np.column_stack([np.ones(len(layer)), layer[NAMES]])


def get_numeric_results(model, at=None, **options):
    """Return the float result columns, without the input's columns."""
    table = model.to_geodataframe(at, **options)
    return table.drop(columns=SALES.columns, errors="ignore").select_dtypes("float")


@ignore_package_warnings
@given(
    pattern=st.sampled_from(["uniform", "clustered", "gridded", "coincident", "lonlat", "panel"]),
    kernel=st.sampled_from(list(oracle.KERNEL_FUNCTIONS)),
    scale=st.sampled_from([0, 300, 1e4, 3e5, np.inf]),
    dates=st.sampled_from([None, 3, 30]),
    past_only=st.booleans(),
    fixed=st.booleans(),
)
def test_local_means_equal_the_oracle(pattern, kernel, scale, dates, past_only, fixed):
    if dates is None and scale == np.inf:
        dates = 4
    layer = layers.make_spatiotemporal_layer(pattern, 600, 1, dates=dates)
    new_pattern = "lonlat" if pattern == "lonlat" else "uniform"
    new_layer = layers.make_spatiotemporal_layer(new_pattern, 30, 1, 1).assign(t=layer.t[:30])
    bandwidth = 45_000 if fixed else 40
    options = {"kernel": kernel, "fixed": fixed, "past_only": past_only}
    model = gw.GWSummary("x0", bandwidth=bandwidth, time="t", time_scale=scale, **options)
    model.fit(layer)
    for query_layer in (None, new_layer):
        weights = oracle.compute_spatiotemporal_weights(
            layer, bandwidth, scale, at=query_layer, **options
        )
        is_fitted = (weights > 1e-18 * weights.max(axis=1, keepdims=True)).sum(axis=1) > 1
        expected = weights[is_fitted] @ layer.x0 / weights[is_fitted].sum(axis=1)
        assert_allclose(model.to_geodataframe(query_layer).mean_x0[is_fitted], expected, atol=1e-9)


@pytest.mark.parametrize("kernel", ["bisquare", "gaussian"])
@pytest.mark.parametrize("past_only", [False, True])
def test_panel_uses_leave_one_site_out_cv_and_site_clustered_errors(kernel, past_only):
    options = {"kernel": kernel, "past_only": past_only}
    x = build_design_matrix(PANEL)
    y = PANEL.y.to_numpy()
    model = gw.GWR(FORMULA, bandwidth=[250], time="t", time_scale=4000, **options)
    model.set_params(cov_type="robust").fit(PANEL)
    weights = oracle.compute_spatiotemporal_weights(PANEL, 250, 4000, **options)
    leave_out_operators = oracle.compute_operators(x, oracle.exclude_site(weights, PANEL))
    predictions = np.einsum("ij,ijn,n->i", x, leave_out_operators, y)
    assert_allclose(model.search_, ((y - predictions) ** 2).sum())
    operators = oracle.compute_operators(x, weights)
    site_indices, _ = PANEL.geometry.x.factorize()
    hat = np.einsum("ij,ijn->in", x, operators)
    influence = (weights * (site_indices[:, None] == site_indices)) @ hat.diagonal()
    scores = (
        operators * (y - hat @ y) / (1 - influence) @ np.eye(site_indices.max() + 1)[site_indices]
    )
    ratios = model.std_errors_.to_numpy() / np.linalg.norm(scores, axis=2)
    assert ratios.min() > 1 - 1e-6  # the variance floor increases some standard errors
    assert np.median(ratios) == pytest.approx(1, abs=1e-6)


def test_multiscale_equals_a_dense_solve():
    bandwidths = {"Intercept": 90, "x0": 50, "x1": 200}
    x = build_design_matrix(SALES)
    x[:, 1:] -= x[:, 1:].mean(axis=0)
    model = gw.MGWR(
        FORMULA, bandwidth=bandwidths, time="t", time_scale=8000, cov_type="classic"
    ).fit(SALES)
    operators = oracle.compute_multiscale_operators(
        x, [oracle.compute_spatiotemporal_weights(SALES, k, 8000) for k in bandwidths.values()]
    )
    assert_allclose(model.coef_.T, operators @ SALES.y.to_numpy(), atol=1e-8)
    assert_allclose(
        model.std_errors_.T, np.sqrt(model.sigma2_) * np.linalg.norm(operators, axis=2), rtol=1e-4
    )


@ignore_package_warnings
@pytest.mark.parametrize("options", [{"time_scale": 8000}, {"time_scale": 0, "past_only": True}])
def test_randomized_standard_errors_approximate_exact_ones(options):
    layer = layers.make_spatiotemporal_layer(rows=1300, variables=2)
    model = gw.MGWR(FORMULA, time="t", **options)
    model.set_params(bandwidth={"Intercept": 600, "x0": 60, "x1": "global"})
    expected = clone(model).set_params(inference="exact").fit(layer).std_errors_
    actual = clone(model).set_params(inference="randomized").fit(layer).std_errors_
    assert (actual / expected - 1)[layer.t > 0.5].abs().max().max() < 0.1


def test_coefficients_equal_pygwrx():
    reference = pytest.importorskip("pygwrx").GTWR(
        bandwidth=6e4, distance_combination="euclidean", tau=5000**2
    )
    reference.fit(SALES[NAMES], SALES.y, SALES.get_coordinates(), SALES.t.to_numpy())
    model = gw.GWR(FORMULA, bandwidth=6e4, fixed=True, time="t", time_scale=5000).fit(SALES)
    assert_allclose(model.coef_[NAMES], reference.coef_, atol=1e-8)


@pytest.mark.parametrize("layer", [SALES, PANEL])
def test_joint_search_matches_a_grid_search_over_time_scales(layer):
    model = gw.GWR(FORMULA, time="t").fit(layer)
    best_grid_score = min(
        gw.GWR(FORMULA, time="t", time_scale=scale).fit(layer).search_.min()
        for scale in [0, *np.geomspace(300, 1e5, 14)]
    )
    tolerance = 0.5 if layer is SALES else 2e-3 * best_grid_score
    assert model.search_.min() <= best_grid_score + tolerance
    assert model.time_scale_ > 0
    assert model.time_search_.score.idxmin() == model.time_scale_
    assert "chosen by the search" in model.summary()


@pytest.mark.parametrize("model", MODELS)
def test_results_are_invariant_to_units_and_row_order(model):
    expected = clone(model).set_params(time="t").fit(SALES)
    rescaled_layer = SALES.assign(
        t=SALES.t * 365 + 1e4, geometry=SALES.scale(1e-3, 1e-3, origin=(0, 0))
    )
    actual = clone(expected).fit(rescaled_layer[::-1])
    assert actual.time_scale_ == pytest.approx(expected.time_scale_ / 365e3)
    assert_allclose(
        get_numeric_results(actual)[::-1], get_numeric_results(expected), rtol=1e-3, atol=1e-5
    )


@pytest.mark.parametrize(
    "convert_dates",
    [
        lambda days: days.dt.date,
        lambda days: days.dt.to_period("D"),
        lambda days: days.astype("timestamp[s][pyarrow]"),
        lambda days: days.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda days: (
            days.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo").map(pd.Timestamp.isoformat)
        ),
        lambda days: (days - pd.Timestamp("1899-12-30")).dt.days,  # Excel's serial numbers
        lambda days: days.dt.strftime("%Y%m%d").astype(int),
        *(
            lambda days, date_format=date_format: days.dt.strftime(date_format)
            for date_format in (
                *("%Y-%m-%d", " %Y/%m/%d 00:00", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%y"),
                *("%B %d, %Y", "%d/%m/%Y 12:00 AM", "%Y%m%d"),
            )
        ),
    ],
)
def test_results_are_invariant_to_the_date_format(convert_dates):
    model = gw.GWR(FORMULA, bandwidth=60, time="t", time_scale=80)
    expected = clone(model).fit(SALES.assign(t=DATES)).coef_
    assert_allclose(model.fit(SALES.assign(t=convert_dates(DATES))).coef_, expected, atol=1e-9)


def test_invalid_times_raise_specific_errors():
    model = gw.GWR(FORMULA, bandwidth=60, time="t", time_scale=80)
    for cells, message in (
        (np.resize(["03/04/2020", "05/06/2020"], 300), "ambiguous.*03/04/2020"),
        (np.resize(["13/04/2020", "05/26/2020"], 300), "same order of day and month"),
        (np.resize(["2020-01-02", "soon"], 300), "no dates.*soon"),
        (np.append(np.inf, SALES.t[1:]), "infinite"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(SALES.assign(t=cells))
    with pytest.warns(gw.MissingDataWarning, match="t: 1"):
        assert model.fit(SALES.assign(t=DATES.mask(DATES.index == 4))).coef_.x0.isna().sum() == 1
    with pytest.raises(ValueError, match="no column 't'"):
        model.predict(SALES.drop(columns="t"))
    with pytest.raises(ValueError, match="times are dates"):
        model.predict(SALES)
    for options, message in (
        ({"past_only": True}, "past_only requires time"),
        ({"time": "t", "time_scale": -1}, "0 or more"),
        ({"time": "t", "time_scale": np.inf}, "Group the dates into periods"),
    ):
        with pytest.raises(ValueError, match=message):
            gw.GWR(FORMULA, **options).fit(SALES)


@pytest.mark.parametrize("cells", [DATES, DATES.astype(str), DATES.dt.date])
def test_a_date_is_a_predictor_in_days(cells):
    model = gw.GWR("y ~ x0 + t", bandwidth=90)
    expected = clone(model).fit(SALES.assign(t=(SALES.t * 100).round()))
    assert_allclose(model.fit(SALES.assign(t=cells)).coef_.t, expected.coef_.t, atol=1e-10)
    assert_allclose(model.predict(SALES.assign(t=cells)[:1]), expected.fitted_[:1])


def test_infinite_time_scale_fits_dates_separately_with_shared_scaling_and_signs():
    layer = layers.make_spatiotemporal_layer("panel", 600, 2, dates=2)
    layer[NAMES] = oracle.standardize(layer[NAMES])
    joint_model = gw.GWPCA(NAMES, n_components=1, bandwidth=100, time="t", time_scale=np.inf).fit(
        layer
    )
    for _, census in layer.groupby("t"):
        separate_model = gw.GWPCA(NAMES, n_components=1, bandwidth=100, standardize=False).fit(
            census
        )
        assert_allclose(joint_model.eigenvalues_.loc[census.index], separate_model.eigenvalues_)
    loadings = joint_model.components_.to_numpy()
    assert ((loadings[::2] * loadings[1::2]).sum(axis=1) > 0).mean() > 0.97
    with pytest.raises(ValueError, match="no '3'"):
        joint_model.to_geodataframe(time=3)


@pytest.mark.filterwarnings("ignore::geoweighted.UnidentifiedWarning")
@pytest.mark.parametrize("options", [{"time_scale": np.inf}, {"past_only": True}])
def test_multiscale_coefficient_is_missing_on_a_date_without_its_category(options, tmp_path):
    layer = layers.make_spatiotemporal_layer(rows=600, variables=2, dates=2)
    layer["new"] = ((layer.t > 0) & (layer.x1 > 0)).astype(int)
    layer["y"] += 8 * layer.new * np.sin(layer.geometry.x / 1e4)
    model = gw.MGWR("y ~ x0 + new", time="t", **options).fit(layer)
    assert model.bandwidth_["new"] < 100
    assert model.coef_.new.isna().equals(layer.t == 0)
    assert model.std_errors_.new.isna().equals(layer.t == 0)
    assert_allclose(model.predict(layer), model.to_geodataframe().fitted, atol=1e-7)
    assert model.predict(layer.assign(new=1)).isna().equals(layer.t == 0)
    model.save(tmp_path / "model.parquet")
    assert_allclose(gw.load(tmp_path / "model.parquet").coef_, model.coef_, atol=1e-7)


@ignore_package_warnings
def test_past_only_ignores_later_rows_and_leaves_the_earliest_unfitted():
    model = gw.GWR(FORMULA, time="t", past_only=True).fit(SALES)
    assert model.bandwidth_ < 200
    assert_array_equal(model.fitted_.isna(), SALES.t.rank() <= 3)
    model.set_params(bandwidth=model.bandwidth_, time_scale=model.time_scale_)
    altered = clone(model).fit(SALES.assign(y=SALES.y + 50 * (SALES.t > 6)))
    assert_allclose(altered.coef_[SALES.t <= 6], model.coef_[SALES.t <= 6], atol=1e-9)


def test_morans_i_uses_neighbors_within_each_date():
    model = gw.GWR(FORMULA, bandwidth=150, time="t", time_scale=3000).fit(PANEL)
    weights = oracle.exclude_self(
        oracle.compute_spatiotemporal_weights(PANEL, 9, np.inf, kernel="boxcar")
    )
    errors = (model.residuals_ - model.residuals_.mean()).to_numpy()
    assert model.morans_i_ == pytest.approx(errors @ weights @ errors / 8 / (errors @ errors))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("layer", [SALES.assign(t=DATES.dt.tz_localize("Europe/Oslo")), PANEL])
def test_saving_grids_tests_and_reports_support_time(model, layer, tmp_path):
    model = clone(model).set_params(time="t").fit(layer)
    model.save(tmp_path / "m.parquet")
    loaded = gw.load(tmp_path / "m.parquet")
    assert loaded.time_scale_ == model.time_scale_
    actual = get_numeric_results(loaded, layer[:20])
    assert_allclose(actual, get_numeric_results(model)[:20][actual.columns], rtol=2e-3, atol=1e-6)
    time = layer.t[7]
    cells = gw.grid(layer, 20_000)
    assert_allclose(
        get_numeric_results(model, cells, time=time),
        get_numeric_results(model, cells.assign(t=time)),
    )
    assert model.stationarity_test(2, 0).p_values.notna().all()
    assert "<svg" in model.to_html()
    if isinstance(model, gw.GWPCA):
        assert model.intervals(draws=3).pc1_angle.notna().all()
        assert model.regions(3).region.max() == 3
    if isinstance(model, gw.GWPCA) and layer is PANEL:
        expected = oracle.compute_spatiotemporal_weights(PANEL, model.bandwidth_, model.time_scale_)
        assert np.allclose(model.to_graph().sparse.toarray(), expected)


def count_drawn_points(ax):
    return len(ax.collections[-1].get_offsets())


def get_point_colors(ax):
    return ax.collections[-1].get_facecolors()


def test_maps_draw_each_date_in_its_own_panel():
    panel = gw.GWR(FORMULA, bandwidth=100, time="t", time_scale=8000).fit(PANEL)
    sales = clone(panel).fit(SALES)
    axes = panel.plot.coefficient("x0", mute=False)
    assert [count_drawn_points(ax) for ax in axes] == [60] * 5
    assert [ax.get_title() for ax in axes[1:]] == ["2.5", "5", "7.5", "10"]
    assert_array_equal(
        get_point_colors(panel.plot.coefficient("x0", mute=False, time=5)),
        get_point_colors(axes[2]),
    )
    assert sum(count_drawn_points(ax) for ax in sales.plot.residuals()) == 300
    assert count_drawn_points(sales.plot.map("coef_x0", time=4)) == 300
    assert count_drawn_points(sales.plot.map("residual", time=4)) == 50

    before = sales.to_geodataframe(SALES, time=1).coef_x0
    after = sales.to_geodataframe(SALES, time=9).coef_x0
    colorbar_axes = sales.plot.change("coef_x0", 1, 9).child_axes[0]
    assert colorbar_axes.get_ylim()[1] == pytest.approx((after - before).quantile(0.98))
    times, values = panel.plot.over_time("coef_x0", 7).lines[0].get_data()
    assert_allclose([times, values], [PANEL.t[5:10], panel.coef_.x0[5:10]])
    assert_allclose(
        panel.plot.over_time("residual", 7).lines[0].get_ydata(), panel.residuals_[5:10]
    )
    assert count_drawn_points(panel.plot.change("y", 0, 10)) == 60
    with pytest.raises(ValueError, match="fitted with"):
        gw.GWR(FORMULA, bandwidth=100).fit(SALES).plot.change("coef_x0", 1, 9)


@pytest.mark.filterwarnings("always::geoweighted.GeoweightedWarning")
def test_cli_fits_predicts_and_grids_with_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layer = SALES.assign(t=DATES)
    coordinates = layer.get_coordinates().add_prefix("at_")
    table = pd.DataFrame(layer.drop(columns="geometry")).join(coordinates)
    table.to_excel("in.xlsx", index=False)
    table.to_csv("in.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    options = "--xy at_x,at_y --crs EPSG:32617 --response y --vars x0,x1 --time T --overwrite"
    model = gw.GWR(FORMULA, time="t", past_only=True)
    with pytest.warns(gw.SparseWindowWarning, match="earlier or simultaneous rows"):
        model.fit(layer)
    for name in ("in.xlsx", "in.csv"):
        run_cli(f"gwr {name} {options} --past-only -o out.parquet --save m --map m.png")
        assert_allclose(gpd.read_parquet("out.parquet").coef_x0, model.coef_.x0, atol=1e-7)
    run_cli("predict m in.csv --xy at_x,at_y --crs EPSG:32617 --at-time 2024-01-01 -o new.csv")
    assert_allclose(
        pd.read_csv("new.csv").predicted, model.predict(layer, time=datetime.date(2024, 1, 1))
    )
    assert "--at-time" in get_cli_error(f"gwr in.csv {options} --grid 9000 -o g.tif")
    run_cli(
        f"gwr in.csv {options} --time-scale 50 --grid 9000 --at-time 2021-01-01 -o g.tif --map "
        "m.png"
    )
