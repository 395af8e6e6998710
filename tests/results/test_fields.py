"""Titles, colour scales and uncertainty masks of result columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from geoweighted.io.qgis_styles import build_result_styles
from geoweighted.results.fields import Field, LocalResults, ResultColumn, UncertaintyMask
from geoweighted.results.labels import Labels
from geoweighted.results.symbology import ColorScale
from geoweighted.spatial.locations import Places

PLACES = Places.from_coordinates(pd.DataFrame(index=range(3)), np.arange(6.0).reshape(2, 3))


def test_an_undeclared_title_and_style_are_derived_from_the_column_pattern():
    fields = {"mean": Field("local_mean_{}", [["nox"]])}
    results = LocalResults.from_arrays(PLACES, fields, {"mean": np.array([[1.0, 2, 3]])})
    labels = Labels({"nox": "Pollution"})
    assert results.get_column_title("local_mean_nox", labels) == "Local mean of Pollution"
    styles = build_result_styles(results, labels, "")
    assert [style.name for style in styles] == ["Local mean of Pollution"]


def test_a_threshold_mask_marks_values_below_it_and_not_nan():
    mask = UncertaintyMask("z", "uncertain", threshold=1.645)
    fields = {"value": Field("value", mask=mask), "z": Field("z")}
    values = {"value": np.ones(3), "z": PLACES.to_query_order(np.array([1.6, 1.7, np.nan]))}
    results = LocalResults.from_arrays(PLACES, fields, values)
    actual = results.find_uncertain_rows(results.select_column("value"))
    assert_array_equal(actual, [True, False, False])
    assert results.find_uncertain_rows(results.select_column("z")) is None


@pytest.mark.parametrize(
    ("diverges", "values", "expected"),
    [
        (None, [1, 2], False),
        (None, [-1, 2], True),
        (True, [1, 2], True),
        (False, [-1, 2], False),
        (["a"], [1, 2], True),
        (["b"], [1, 2], False),
        (["b"], [-1, 2], True),
    ],
)
def test_a_scale_diverges_as_declared_or_with_both_signs(diverges, values, expected):
    column = ResultColumn(Field("coef_{}", [["a", "b"]], diverges=diverges), (0,))
    assert column.color_scale.is_diverging(np.array(values)) == expected


def test_the_colour_range_is_a_percentile_stretch():
    values = np.append(np.arange(101.0), np.nan)
    assert_allclose(ColorScale().compute_range(values), (2, 98))
    assert_allclose(ColorScale().compute_range(values - 10), (-88, 88))
    assert ColorScale(True, 1).compute_range(values) == (-1, 1)


@pytest.mark.parametrize("diverges", [False, True])
@pytest.mark.parametrize("value", [0.0, -3.7])
def test_a_constant_column_has_one_class(diverges, value):
    breaks, colors = ColorScale(diverges).compute_classes(np.full(5, value))
    assert breaks == [value, value]
    assert len(colors) == 1
