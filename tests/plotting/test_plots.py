"""The options, signatures and escaping that all plots share."""

import inspect
import re
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest
import shapely
from matplotlib.colors import to_rgba
from numpy.testing import assert_allclose, assert_array_equal

import geoweighted as gw
from geoweighted.results.symbology import MISSING_COLOR

from ..support import layers
from ..support.layers import BOSTON_VARIABLES

SPECIAL_NAMES = ["<script>alert(1)</script>", r"$\bad$ {{7*7}}", "_人口`${x}`"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def models():
    boston = gw.datasets.load("boston").iloc[:150]
    return {
        "pca": gw.GWPCA(BOSTON_VARIABLES).fit(boston),
        "gwr": gw.GWR("home_value ~ rooms").fit(boston.to_crs(4326)),
        "mgwr": gw.MGWR("home_value ~ rooms").fit(boston.set_geometry(boston.boundary)),
        "summary": gw.GWSummary(BOSTON_VARIABLES[:2]).fit(boston.set_geometry(boston.centroid)),
        "lwlr": gw.LWLR().fit(boston[["rooms"]], boston.home_value),
    }


PLOTS = [
    *(
        ("pca", name, (), 1)
        for name in ("percent_variance", "leading_variable", "scores", "glyphs", "outliers")
    ),
    *(
        ("pca", name, (), 1)
        for name in ("scree", "cumulative_variance", "components_needed", "search")
    ),
    ("pca", "loading", ("crime", 2), 1),
    ("pca", "loadings", (), 7),
    ("pca", "biplot", (3,), 2),
    ("pca", "map", ("pc2_lead",), 1),
    ("gwr", "coefficients", (), 2),
    ("gwr", "residuals", (), 1),
    ("gwr", "local_r2", (), 1),
    ("mgwr", "coefficient", ("rooms",), 1),
    ("mgwr", "bandwidths", (), 1),
    ("mgwr", "search", (), 2),
    ("summary", "statistic", ("std",), 2),
    ("lwlr", "fit", (), 1),
    ("lwlr", "weights", (6, [1, 0.5]), 1),
    ("lwlr", "bandwidths", ([1, 0.5, 0.2],), 4),
]


@pytest.mark.parametrize(("model", "name", "arguments", "count"), PLOTS)
def test_plots_draw_on_the_axes_they_are_given(models, model, name, arguments, count):
    figure, axes = plt.subplots(1, count)
    before = plt.get_fignums()
    actual = getattr(models[model].plot, name)(*arguments, ax=axes)
    figure.canvas.draw()
    assert list(np.ravel(actual)) == list(np.ravel(axes))
    assert all(ax.has_data() for ax in np.ravel(actual))
    assert plt.get_fignums() == before


def test_a_notebook_backend_that_starts_during_a_plot_stays_interactive(models, monkeypatch):
    figure = plt.figure
    monkeypatch.setitem(plt.rcParams, "interactive", False)
    monkeypatch.setattr(plt, "figure", lambda: (plt.rcParams.update(interactive=True), figure())[1])
    models["pca"].plot.scree()
    assert plt.isinteractive()
    assert plt.rcParams["axes.spines.top"]


def test_colours_encode_sign_and_missing_values(boston):
    boston.loc[0, "rooms"] = np.nan
    with pytest.warns(gw.MissingDataWarning):
        model = gw.GWR("home_value ~ rooms", bandwidth=40).fit(boston)
    colors = model.plot.coefficient("rooms").collections[0].get_facecolors()
    assert_allclose(colors[0], to_rgba(MISSING_COLOR))
    is_far_from_zero = model.coef_.rooms.abs() > 1
    assert_array_equal(
        (colors[:, 0] > colors[:, 2])[is_far_from_zero], model.coef_.rooms[is_far_from_zero] > 0
    )


@pytest.mark.parametrize("as_polygons", [False, True])
def test_large_layers_are_thinned_or_rasterised(as_polygons):
    layer = layers.make_layer("clustered", 30_000, 1)
    layer = (
        layer.set_geometry(shapely.buffer(layer.geometry.array, 300, quad_segs=1))
        if as_polygons
        else layer
    )
    ax = gw.GWSummary("x0", bandwidth=20).fit(layer).plot.map("mean_x0")
    assert (
        len(ax.images) == 1 if as_polygons else 1000 < len(ax.collections[0].get_offsets()) < 15_000
    )


class ReportParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.links = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    "model",
    [gw.GWPCA(SPECIAL_NAMES), gw.GWSummary(SPECIAL_NAMES), gw.MGWR(("y", SPECIAL_NAMES))],
    ids=type,
)
def test_names_are_escaped_in_html(model):
    layer = layers.make_layer(rows=100).rename(
        columns=dict(zip(layers.make_variable_names(3), SPECIAL_NAMES, strict=True))
    )
    model.fit(layer.set_axis([f"<img src={i}>" for i in range(100)]))
    for html in (model.to_html(), model._repr_mimebundle_()["text/html"]):
        page = ReportParser(html)
        assert not {"script", "img"} & page.tags
        assert all(link.startswith(("data:", "#")) for link in page.links)
        assert all(name in page.text for name in SPECIAL_NAMES)
    for column in [*SPECIAL_NAMES, *(["pc1_lead"] if isinstance(model, gw.GWPCA) else [])]:
        html = model.explore(column).get_root().render()
        assert not re.search(
            r"(<|\\u003c)(script(>|\\u003e)alert|img src=\d)|\$\{x\}|bad\$ 49", html
        )


def test_stationarity_titles_show_p_values(models):
    test = models["pca"].stationarity_test(9, 0)
    titles = [ax.get_title() for ax in models["pca"].plot.stationarity(test)]
    assert titles == [f"{name}: p = {p:.3g}" for name, p in test.p_values.items()]


def test_unknown_keyword_arguments_raise(models):
    with pytest.raises(TypeError, match="colormap"):
        models["pca"].plot.map("n_eff", colormap="magma")
    with pytest.raises(TypeError, match="cmap"):
        models["pca"].plot.scree(cmap="magma")


def test_public_methods_document_their_parameters_and_return_value(models):
    for model in models.values():
        for name, method in inspect.getmembers(model.plot, inspect.ismethod):
            if not name.startswith("_"):
                parameters = {*inspect.signature(method).parameters, "labels"} - {"options"}
                for parameter in parameters:
                    assert re.search(rf"^(\w+, )?{parameter}(, \w+)? : ", method.__doc__, re.M)
                assert "Returns\n---" in method.__doc__, name


def test_map_and_explore_use_the_title_and_colour_scale_of_the_field(models):
    ax = models["pca"].plot.map("pc1_load_crime", labels={"crime": "Crime rate"})
    assert ax.get_title() == "Loading on pc1 of Crime rate"
    assert ax.child_axes[0].get_ylim() == (-1, 1)
    html = models["pca"].explore("pc1_load_crime").get_root().render()
    assert "Loading on pc1 of crime" in html
    assert "direction uncertain" in html
