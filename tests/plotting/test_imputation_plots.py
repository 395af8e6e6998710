"""The plots of a GWPCA with imputed values."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import geoweighted as gw
from geoweighted.plotting.base import list_report_figures

from .test_neighborhood import assert_panels_match_the_fit
from .test_plot_values import LAYER, NAMES, read_classes


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_imputed_counts_are_mapped_and_the_other_plots_accept_missing_cells():
    layer = LAYER.copy()
    layer.loc[layer.index[::7], "x0"] = np.nan
    layer.loc[layer.index[::21], "x2"] = np.nan
    model = gw.GWPCA(NAMES, bandwidth=60, standardize="local", missing="impute").fit(layer)
    assert read_classes(model.plot.imputed()) == list(layer[NAMES].isna().sum(axis=1).astype(str))
    assert any("imputed" in caption for caption in list_report_figures(model.plot, model.findings_))
    assert_panels_match_the_fit(model, layer.index[0])
    model.regions(2)
    assert model.describe_regions().notna().all(axis=None)


def test_the_map_of_imputed_counts_requires_imputation():
    with pytest.raises(ValueError, match="missing='impute'"):
        gw.GWPCA(NAMES, bandwidth=60).fit(LAYER).plot.imputed()
