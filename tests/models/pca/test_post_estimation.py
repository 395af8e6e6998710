"""Properties that all the post-estimation methods of GWPCA share."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import geoweighted as gw

from ...support.fields import VARIABLE_NAMES, PCACase
from .helpers import LAYER


def run_post_estimation(model):
    """Return the result columns of every post-estimation method in one table."""
    test = model.stationarity_test(5, 0)
    tables = [
        model.intervals(draws=7, random_state=0),
        model.composite_index(draws=7, random_state=0),
        model.regions(3),
        model.outliers(),
    ]
    result_columns = [table.drop(columns=LAYER.columns) for table in tables]
    return pd.concat([test.local_p_values, *result_columns], axis=1)


@pytest.mark.filterwarnings("ignore::geoweighted.GeoweightedWarning")
@pytest.mark.parametrize("options", [{}, {"robust": True}, {"standardize": "local"}])
@pytest.mark.parametrize("weight", [None, "people"])
def test_results_are_invariant_to_row_order_threads_and_an_equivalent_graph(options, weight):
    layer = LAYER.to_crs(4326)
    layer.loc[3, "x0"] = np.nan
    layer.loc[10:14, "geometry"] = layer.geometry[9]
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=70, **options)
    expected = run_post_estimation(model.fit(layer, sample_weight=weight))
    assert expected.loc[3].drop("outlier").isna().all()
    assert expected.drop(3).notna().all(axis=None)
    model = gw.GWPCA(VARIABLE_NAMES, graph=gw.weights.knn(layer.drop(3), 70), n_jobs=1, **options)
    actual = run_post_estimation(model.fit(layer[::-1], sample_weight=weight))[::-1]
    pd.testing.assert_frame_equal(actual, expected, atol=1e-6)


def test_peak_memory_does_not_grow_with_the_draw_count():
    model = gw.GWPCA(VARIABLE_NAMES, bandwidth=50, n_jobs=1).fit(PCACase(2500).simulate_layer(0)[0])
    peak_bytes = {}
    for draw_count in (2, 5, 30):  # the first pass fills the caches
        tracemalloc.start()
        model.intervals(draws=draw_count)
        model.composite_index(draws=draw_count)
        model.stationarity_test(draw_count)
        peak_bytes[draw_count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes[30] < 1.1 * peak_bytes[5]
