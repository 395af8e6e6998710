"""The plots of GWPCA's rotation, communalities, uncertain leaders and local tests."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import geoweighted as gw
from geoweighted.plotting.base import list_report_figures

from .test_plot_values import (
    LAYER,
    NAMES,
    assert_mapped,
    find_hatched_rows,
    read_classes,
    read_colors,
)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return gw.GWPCA(NAMES, bandwidth=40, rotation="varimax").fit(LAYER)


def test_rotated_maps_hatch_the_places_that_lack_each_theme(model):
    results = model.to_geodataframe()
    for name, congruence_ax in zip(["rc1", "rc2"], model.plot.congruence(), strict=True):
        congruence = results[f"{name}_congruence"]
        assert 0 < (congruence < 0.85).mean() < 1
        assert (
            congruence_ax.get_title()
            == f"{name}: found at {(congruence >= 0.85).mean():.0%} of places"
        )
        (loading_ax,) = model.plot.rotated_loadings(name, variables=["x1"])
        score_ax = model.plot.rotated_scores(name)
        assert_mapped(congruence_ax, congruence, "viridis")
        assert_mapped(loading_ax, results[f"{name}_load_x1"], "RdBu_r")
        assert_mapped(score_ax, results[f"{name}_score"], "RdBu_r")
        for ax in (congruence_ax, loading_ax, score_ax):
            assert_array_equal(find_hatched_rows(ax), congruence < 0.85)


def test_rotated_maps_require_a_rotation():
    plots = gw.GWPCA(NAMES, bandwidth=40).fit(LAYER).plot
    for draw in (plots.congruence, plots.rotated_loadings, plots.rotated_scores):
        with pytest.raises(ValueError, match="rotation='varimax'"):
            draw()


def test_communalities_are_mapped_beside_the_global_ones(model):
    ax = model.plot.communalities()[2]
    assert_mapped(ax, model.communalities_.x2, "viridis")
    eigenvalues, eigenvectors = np.linalg.eigh(LAYER[NAMES].corr())
    assert ax.get_title() == f"x2 (global {eigenvectors[2, -2:] ** 2 @ eigenvalues[-2:]:.2f})"


def test_uncertain_leaders_are_hatched_and_pale(model):
    is_uncertain = model.to_geodataframe().pc1_lead_z < 1.645
    assert 0 < is_uncertain.mean() < 1
    full_colors = read_colors(model.plot.leading_variable(mute=False))
    for ax in (model.plot.leading_variable(), model.plot()[1]):
        assert_array_equal(find_hatched_rows(ax), is_uncertain)
        assert_array_equal(read_colors(ax).sum(axis=1) > full_colors.sum(axis=1), is_uncertain)


def test_the_test_plots_show_negative_and_missing_statistics_and_local_p_values(model):
    test = model.stationarity_test(9, 0)
    test.observed["covariance"] = -4.0
    test.observed["pc2 loadings"] = np.nan
    test.simulated["pc2 loadings"] = np.nan
    axes = dict(zip(test.observed.index, model.plot.stationarity(test), strict=True))
    assert axes["covariance"].get_xlim()[0] < -4
    assert axes["pc2 loadings"].get_title() == "pc2 loadings: no p-value"

    test.local_p_values["covariance"] = np.where(LAYER.x0 > 0, 0.01, 0.5)
    expected = np.where(LAYER.x0 > 0, "p ≤ 0.05", "not significant")
    assert_array_equal(read_classes(model.plot.significance(test)), expected)
    captions = " ".join(list_report_figures(model.plot, model.findings_))
    for words in ("congruence", "rotated component rc2", "Communalities", "covariance stands out"):
        assert words in captions
