"""What is drawn, read back from the artists and compared with the models' public results."""

import re

import mapclassify
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shapely
from matplotlib import colormaps
from matplotlib.colors import Normalize, to_rgba
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import geoweighted as gw
from geoweighted.plotting.style import RED

from ..support import layers, oracle

NAMES = layers.make_variable_names(4)
FULL_FORMULA = layers.make_formula(4)
POINTS = layers.make_layer(rows=150).set_axis(np.arange(150)[::-1])
LAYER = POINTS.set_geometry(POINTS.buffer(900, cap_style="square"))
PCA = gw.GWPCA(NAMES)
GWR = gw.GWR("y ~ x0")
MGWR = gw.MGWR("y ~ x0")
SUMMARY = gw.GWSummary(NAMES[:2], quantiles=True)


@pytest.fixture(autouse=True, scope="module")
def _fit_models():
    for model in (PCA, GWR, MGWR, SUMMARY):
        model.fit(LAYER)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def read_colors(ax, layer=LAYER):
    """Return the colour at each row's location."""
    collection = ax.collections[-1] if layer is POINTS else ax.collections[0]
    centers = (
        collection.get_offsets()
        if layer is POINTS
        else [(path.vertices.min(0) + path.vertices.max(0)) / 2 for path in collection.get_paths()]
    )
    rows = shapely.STRtree(shapely.points(centers)).nearest(POINTS.geometry.array)
    return collection.get_facecolors()[rows]


def assert_mapped(ax, values, palette, layer=LAYER):
    bar = ax.child_axes[0] if ax.child_axes else ax.figure.axes[-1]
    low, high = bar.get_ylim()
    assert np.mean((values >= low) & (values <= high)) > 0.9
    assert_allclose(
        read_colors(ax, layer), colormaps[palette](Normalize(low, high)(values)), atol=0.02
    )


def find_hatched_rows(ax):
    """Return whether each row's square is among the hatched ones."""
    paths = [path for artist in ax.collections if artist.get_hatch() for path in artist.get_paths()]
    centers = [(ring.min(0) + ring.max(0)) / 2 for path in paths for ring in path.to_polygons()]
    return POINTS.distance(shapely.multipoints(np.reshape(centers, (-1, 2)))) < 1e-3


def read_classes(ax):
    legend = ax.get_legend()
    key = {patch.get_facecolor(): patch.get_label() for patch in legend.get_patches()}
    labels = dict(zip(key, (text.get_text() for text in legend.get_texts()), strict=True))
    return [labels[tuple(color)] for color in read_colors(ax)]


@pytest.mark.parametrize(
    ("model", "plot", "options", "column", "palette"),
    [
        (PCA, "percent_variance", {}, "pc2_cum_pct", "viridis"),
        (PCA, "percent_variance", {"component": 2}, "pc2_pct", "viridis"),
        (
            PCA,
            "loading",
            {"variable": "x1", "component": 2, "mute": False},
            "pc2_load_x1",
            "RdBu_r",
        ),
        (PCA, "scores", {}, "pc1_score", "RdBu_r"),
        (PCA, "scores", {"kind": "index", "component": "pc2"}, "pc2_index", "RdBu_r"),
        (PCA, "scores", {"kind": "global"}, "pc1_global", "RdBu_r"),
        (PCA, "map", {"column": "n_eff"}, "n_eff", "viridis"),
        (PCA, "map", {"column": "x2"}, "x2", "RdBu_r"),
        (PCA, "map", {"column": LAYER.y.sort_index()}, "y", "RdBu_r"),
        (GWR, "coefficient", {"term": "x0", "mute": False}, "coef_x0", "RdBu_r"),
        (GWR, "residuals", {}, "std_resid", "RdBu_r"),
        (GWR, "local_r2", {}, "local_r2", "viridis"),
        (MGWR, "coefficient", {"term": "x0", "mute": False}, "coef_x0", "RdBu_r"),
    ],
)
def test_maps(model, plot, options, column, palette):
    assert_mapped(getattr(model.plot, plot)(**options), model.to_geodataframe()[column], palette)


def test_maps_of_points():
    model = gw.GWSummary("x0", bandwidth=30).fit(POINTS)
    assert_mapped(model.plot.map("std_x0"), model.std_.x0, "viridis", POINTS)


def test_maps_of_a_gwda():
    model = gw.GWDA(NAMES, "yes", bandwidth=80).fit(LAYER)
    assert_mapped(model.plot.probability(1), model.probabilities_[1], "viridis")
    assert_mapped(model.plot.entropy(), model.entropy_, "viridis")
    assert_mapped(model.plot.priors()[0], model.priors_[0], "viridis")
    assert read_classes(model.plot.predicted()) == list(model.predicted_.astype(str))


def test_small_multiples():
    for ax in PCA.plot.loadings(2, mute=False):
        name, _, global_result = ax.get_title().split()
        assert_mapped(ax, PCA.components_["pc2", name], "RdBu_r")
        assert_allclose(
            float(global_result[:-1]), PCA.global_components_.loc["pc2", name], atol=0.005
        )
    for ax in SUMMARY.plot.statistic("iqr"):
        assert_mapped(ax, SUMMARY.iqr_[ax.get_title()], "viridis")
    assert_mapped(SUMMARY.plot.statistic("rho")[0], SUMMARY.rank_correlations_.iloc[:, 0], "RdBu_r")
    assert_mapped(GWR.plot.coefficients(mute=False)[1], GWR.coef_.x0, "RdBu_r")


def test_maps_of_classes():
    result = PCA.to_geodataframe()
    assert read_classes(PCA.plot.leading_variable(2, mute=False)) == list(result.pc2_lead)
    assert read_classes(PCA.plot.map("pc1_lead")) == list(result.pc1_lead)
    assert read_classes(PCA.plot.components_needed(83)) == list(
        PCA.components_needed(83).astype(str)
    )
    flags = PCA.outliers(0.2)
    kinds = 1 * (flags.score_dist > flags.score_cutoff) + 2 * (flags.orth_dist > flags.orth_cutoff)
    names = np.array(["ordinary", "extreme score", "off the pattern", "both"])
    assert read_classes(PCA.plot.outliers(0.2)) == list(names[kinds])


def test_masked_polygons_are_hatched_and_keep_their_colour():
    pca = gw.GWPCA(NAMES, bandwidth=20).fit(LAYER)
    gwr = gw.GWR(FULL_FORMULA, bandwidth=90).fit(LAYER)
    muted = pca.plot.loading("x0", 2, mute=True)
    unmuted = pca.plot.loading("x0", 2, mute=False)
    assert_array_equal(find_hatched_rows(muted), (pca.gaps_ < 1).any(axis=1))
    assert_array_equal(read_colors(muted), read_colors(unmuted))
    assert [text.get_text() for text in muted.get_legend().texts] == ["direction uncertain"]
    assert not find_hatched_rows(unmuted).any()
    assert_array_equal(find_hatched_rows(gwr.plot.coefficient("x2")), ~gwr.significant_.x2)


def test_points_that_are_not_significant_are_hollow():
    model = gw.GWR(FULL_FORMULA, bandwidth=90, cov_type="robust", correction="effective_tests").fit(
        POINTS
    )
    hollow = model.plot.coefficient("x2").collections[0]
    expected = POINTS[~model.significant_.x2].get_coordinates()
    assert 0 < len(expected) < len(POINTS)
    assert not len(hollow.get_facecolors())
    assert_allclose(np.sort(hollow.get_offsets(), 0), np.sort(expected, 0))


def test_colours_are_chosen_as_in_geopandas():
    percent = PCA.to_geodataframe().pc2_cum_pct
    ax = PCA.plot.percent_variance(cmap="magma", vmin=50, vmax=100)
    assert ax.child_axes[0].get_ylim() == (50, 100)
    assert_mapped(ax, percent, "magma")
    drawn = read_colors(PCA.plot.percent_variance(scheme="quantiles", k=4))
    expected = colormaps["viridis"](mapclassify.Quantiles(percent, 4).yb / 3)
    assert_allclose(drawn, expected, atol=0.01)
    with pytest.raises(ValueError, match="vmin below vmax"):
        PCA.plot.percent_variance(vmin=200)


def test_a_surface_shows_the_results_at_its_cells():
    cells = gw.grid(POINTS, 20_000)
    ax = GWR.plot.coefficient("x0", at=cells)
    values = GWR.to_geodataframe(cells).coef_x0
    expected = colormaps["RdBu_r"](Normalize(*ax.child_axes[0].get_ylim())(values))
    assert_allclose(ax.collections[0].get_facecolors(), expected, atol=0.02)
    with pytest.raises(ValueError, match="without their own values"):
        PCA.plot.scores(at=cells)


def test_a_global_term_shows_its_value_and_error():
    model = gw.MGWR("y ~ x0 + x2", bandwidth={"Intercept": 80, "x0": 60, "x2": "global"}).fit(LAYER)
    ax = model.plot.coefficient("x2")
    actual = re.findall(r"-?\d+\.\d+", ax.texts[0].get_text())[:2]
    expected = [model.coef_.x2[0], model.average_effects_.std_error.x2]
    assert_allclose(np.array(actual, float), expected, rtol=1e-3)
    assert not ax.child_axes


def test_geographic_coordinates_are_projected_with_true_distances():
    model = gw.GWSummary("x0", bandwidth=30).fit(POINTS.to_crs(4326))
    ax = model.plot.map("mean_x0")
    assert_allclose(
        np.sort(pdist(ax.collections[-1].get_offsets())),
        np.sort(pdist(POINTS.get_coordinates())),
        rtol=0.01,
    )
    assert_allclose(
        np.sort(ax.collections[-1].get_offsets(), 0),
        np.sort(POINTS.to_crs(4326).to_crs(model.plot.crs).get_coordinates(), 0),
    )
    assert ax.artists[0].txt_label.get_text() == "20 km"


def test_glyphs():
    spokes = PCA.plot.glyphs(2).collections[-1]
    starts, ends = np.transpose(spokes.get_segments(), (1, 0, 2))
    rows = shapely.STRtree(POINTS.geometry.array).nearest(shapely.points(starts))
    loadings = PCA.components_["pc2"].to_numpy()[rows, np.arange(4).repeat(len(rows) // 4)]
    lengths = np.linalg.norm(ends - starts, axis=1)
    assert_allclose(lengths / lengths.max(), abs(loadings) / abs(loadings).max(), atol=1e-9)
    assert_array_equal((spokes.get_colors() == to_rgba(RED)).all(axis=1), loadings > 0)


def test_biplot():
    local, global_result = PCA.plot.biplot(7)
    result = PCA.to_geodataframe()
    assert_allclose(local.collections[1].get_offsets()[0], PCA.scores_.loc[7])
    drawn = np.sort(global_result.collections[0].get_offsets(), axis=0)
    assert_allclose(drawn, np.sort(result[["pc1_global", "pc2_global"]], axis=0), atol=1e-9)
    weights = oracle.compute_weights(POINTS, PCA.bandwidth_, POINTS.loc[[7]])
    assert len(local.collections[0].get_offsets()) == np.count_nonzero(weights)


def test_spectra():
    percents = 100 * PCA.eigenvalues_.div(PCA.eigenvalues_.sum(axis=1), axis=0)
    median, global_result = PCA.plot.scree().lines
    assert_allclose(median.get_ydata(), percents.median())
    assert_allclose(global_result.get_ydata(), 100 * PCA.global_explained_variance_ratio_)
    median, _ = PCA.plot.cumulative_variance().lines
    assert_allclose(median.get_ydata(), percents.cumsum(axis=1).median())


def test_searches():
    for ax, scores, bandwidth in [
        (PCA.plot.search(), PCA.search_, PCA.bandwidth_),
        (
            MGWR.plot.search()[1],
            MGWR.search_["x0"] - MGWR.search_["x0"].min(),
            MGWR.bandwidth_["x0"],
        ),
    ]:
        curve = pd.Series(ax.lines[0].get_ydata(), ax.lines[0].get_xdata())
        assert_allclose(curve, scores[curve.index])
        assert curve.min() == scores.min()
        assert ax.lines[-1].get_xdata()[0] == bandwidth
    assert MGWR.plot.bandwidths().lines[0].get_xdata()[1] == MGWR.bandwidth_["x0"]


def test_curves():
    model = gw.LWLR(bandwidth=0.7).fit(LAYER[["x0"]], LAYER.y)
    for ax, bandwidth in [(model.plot.fit(), 0.7), (model.plot.bandwidths([0.3])[0], 0.3)]:
        x, y = ax.lines[0].get_data()
        expected = gw.LWLR(bandwidth=bandwidth).fit(LAYER[["x0"]].to_numpy(), LAYER.y)
        assert_allclose(y, expected.predict(x[:, None]))
    x, weights = model.plot.weights(0.5).lines[0].get_data()
    expected = np.exp(-((x - 0.5) ** 2) / 2 / 0.7**2)
    assert_allclose(weights, expected / expected.max(), atol=1e-9)


def test_post_estimation_maps():
    intervals = PCA.intervals(draws=10)
    index = PCA.composite_index(draws=10, themes={"a": NAMES[:2], "b": NAMES[2:]})
    angle, lead = PCA.plot.intervals(intervals[::-1], 2)
    assert_mapped(angle, intervals.pc2_angle, "viridis")
    assert_mapped(lead, intervals.pc2_lead_prob, "viridis")
    mapped, ranks = PCA.plot.composite_index(index)
    assert_mapped(mapped, index.composite, "RdBu_r")
    assert_array_equal(ranks.lines[0].get_ydata(), index.sort_values("rank").rank_global)
    segments = np.array(ranks.collections[0].get_segments())
    assert_array_equal(segments[..., 1], index.sort_values("rank")[["rank_lo", "rank_hi"]])
    deciles = [int(label.split()[0]) for label in read_classes(PCA.plot.deciles(index[::-1]))]
    assert deciles == list(index.rank_decile)
    assert_mapped(PCA.plot.themes(index[::-1])[1], index.theme_b, "RdBu_r")
    means, loadings, _ = PCA.plot.region_profiles(PCA.regions(3))
    table = PCA.describe_regions()
    z_scores = (table.filter(like="mean_") - LAYER[NAMES].mean().array) / LAYER[NAMES].std().array
    assert_allclose(means.collections[0].get_array(), z_scores.T)
    assert_allclose(loadings.collections[0].get_array(), table.filter(like="pc1_load_").T)
    assert read_classes(PCA.plot.regions(PCA.regions(3))) == list(PCA.regions(3).region.astype(str))
    flags = PCA.outliers(0.2)
    assert read_classes(PCA.plot.outliers(0.2, by="variable")) == list(
        flags.outlier_var.where(flags.outlier, "ordinary")
    )
    assert_mapped(PCA.plot.turn(2), PCA.to_geodataframe().pc2_turn, "viridis")
    assert PCA.plot.search().patches[0].get_x() == PCA.bandwidth_interval_[0]


def test_insignificant_local_p_values_are_hatched():
    for model, name, draw in [
        (PCA, "pc1 loadings", lambda test: PCA.plot.turn(test=test)),
        (SUMMARY, "corr_x0__x1", lambda test: SUMMARY.plot.statistic("corr", test=test)[0]),
    ]:
        test = model.stationarity_test(9, 0)
        test.local_p_values[name] = np.where(LAYER.x0 > 0, 0.01, 0.5)
        assert_array_equal(find_hatched_rows(draw(test)), LAYER.x0 <= 0)


def test_bandwidth_arguments_are_in_data_units():
    table = POINTS[["x0", "x1"]] * [100, 30]
    searched, fixed = (gw.LWLR(bandwidth=h).fit(table, POINTS.y).plot for h in (None, 80))
    for actual, expected in (
        (searched.bandwidths([80])[0], fixed.fit()),
        (searched.weights([0, 0], [80]), fixed.weights([0, 0])),
    ):
        assert_allclose(actual.lines[0].get_xydata(), expected.lines[0].get_xydata())
