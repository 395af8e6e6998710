"""The floor on sites counts only those that exist at a window's time."""

import geopandas as gpd
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import geoweighted as gw
from geoweighted.bandwidth.site_floor import count_required_sites

pytestmark = pytest.mark.filterwarnings("ignore::geoweighted.SparseWindowWarning")
ABSENCES = {
    "late": "site == 0 and day < 50",
    "early": "site == 0 and day > 10",
    "several": "site < 4 and (day < 12 * site or day > 12 * site + 20)",
    "gap": "site == 0 and 10 < day < 50",
}


def make_panel(site_count=12, day_count=60, seed=0):
    """Return a balanced panel whose slope is sin(day / 5)."""
    rng = np.random.default_rng(seed)
    site, day = np.divmod(np.arange(site_count * day_count), day_count)
    points = 1e4 * rng.random((site_count, 2))[site]
    x = rng.normal(size=len(site))
    y = np.sin(day / 5) * x + 0.3 * rng.normal(size=len(site))
    columns = {"site": site, "day": day, "x": x, "y": y}
    return gpd.GeoDataFrame(columns, geometry=gpd.points_from_xy(*points.T))


def compute_slope_error(layer, use_distances=False, **options):
    if use_distances:
        points = layer.get_coordinates()
        options["distances"] = cdist(points, points)
    model = gw.GWR("y ~ x", time="day", **options).fit(layer)
    return np.sqrt(((model.coef_["x"] - np.sin(layer.day / 5)) ** 2).mean())


def get_required_sites(layer, time_scale):
    weighting = (
        gw.GWR("y ~ x", time="day", time_scale=time_scale, bandwidth=60)
        .fit(layer)
        ._fitted_model.kernel_weighting
    )
    return count_required_sites(weighting, weighting.spatial_index.query_points, 12)


@pytest.mark.parametrize("absence", ABSENCES)
@pytest.mark.parametrize(
    "options",
    [
        {"time_scale": 5000},
        {"time_scale": 5000, "fixed": True},
        {"time_scale": 5000, "past_only": True},
        {"time_scale": 5000, "use_distances": True},
        {"time_scale": np.inf},
    ],
    ids=["adaptive", "fixed", "past_only", "distances", "by_date"],
)
def test_an_unbalanced_panel_fits_about_as_well_as_the_balanced_one(absence, options):
    panel = make_panel()
    unbalanced = panel.query(f"not ({ABSENCES[absence]})")
    assert compute_slope_error(unbalanced, **options) < 1.4 * compute_slope_error(panel, **options)


@pytest.mark.parametrize("jitter", [0, 0.9])
def test_the_time_scale_search_finds_the_slope_when_a_station_opens_late(jitter):
    panel = make_panel().query(f"not ({ABSENCES['late']})")
    panel["day"] = panel.day + jitter * np.random.default_rng(1).random(len(panel))
    assert compute_slope_error(panel) < 0.15


def test_unreachable_sites_are_not_required():
    panel = make_panel(site_count=16, day_count=20)
    points = panel.get_coordinates()
    island = (panel.site < 8).to_numpy()
    distances = np.where(island[:, None] == island, cdist(points, points), np.inf)
    weighting = (
        gw.GWR("y ~ x", distances=distances, bandwidth=100)
        .fit(panel)
        ._fitted_model.kernel_weighting
    )
    assert set(count_required_sites(weighting, weighting.spatial_index.query_points, 12)) == {8}


@pytest.mark.parametrize("time_scale", [0, 1, 5000])
def test_windows_of_a_panel_with_site_effects_hold_many_sites(time_scale):
    panel = make_panel(site_count=40, day_count=10).query("not (site < 5 and day < 6)")
    panel["y"] = panel.y + 3 * np.random.default_rng(1).normal(size=40)[panel.site]
    model = gw.GWR("y ~ x", time="day", time_scale=time_scale, criterion="aicc").fit(panel)
    assert model._fitted_model.selection.search.score_curve.index.min() >= 12
    assert np.quantile(model._fitted_model.windows.count_sites(), 0.02) >= 12


@pytest.mark.parametrize("rows_per_visit", [1, 8])
def test_required_site_count_is_not_reduced_when_each_site_is_visited_once(rows_per_visit):
    layer = make_panel(site_count=150, day_count=8)
    layer = layer[(layer.day < rows_per_visit) | (layer.site == 0)]
    layer = layer.assign(day=layer.site + layer.day / 10)
    assert set(get_required_sites(layer, 100)) == {12}
