"""Stored times of format 1 models. The expected values were printed by release 0.2.0."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from geoweighted.io.saved_models.format1_times import (
    convert_time_column,
    convert_variable_column,
    detect_clock,
)
from geoweighted.spatial.datetimes import TimeAxis
from geoweighted.spatial.fit_input import FitInput
from geoweighted.spatial.sample import read_variables
from geoweighted.spatial.validation import to_float_array

from ..support import layers

TOKYO = ZoneInfo("Asia/Tokyo")
TIMESTAMPS = pd.Series(pd.to_datetime(["2020-03-15 00:30", "2020-07-01 12:00", None]))
ZONED = TIMESTAMPS.dt.tz_localize(TOKYO)
ZONED_DAYS = [18335.645833333332, 18444.125, np.nan]


@pytest.mark.parametrize(
    ("cells", "zone", "expected"),
    [
        (["20/03/15", "21/03/15", None], None, [16514, 16515, np.nan]),
        (["20.03.15 10:30", "21.03.15 1:00 PM"], None, [16514.4375, 16515.541666666668]),
        (["12/03/15", "12/23/15"], None, [16772, 16792]),
        (["12/12/15", "11/11/15"], None, [16781, 16750]),
        ([20200101, 20200102, np.nan], None, [18262, 18263, np.nan]),
        (pd.period_range("2019-12", periods=2, freq="M"), None, [18231, 18262]),
        (ZONED, TOKYO, ZONED_DAYS),
        (ZONED.astype(pd.ArrowDtype(pa.timestamp("us", "Asia/Tokyo"))), None, ZONED_DAYS),
        (ZONED.astype(str), None, ZONED_DAYS),
    ],
)
def test_dates_keep_their_values_and_zone(cells, zone, expected):
    column = pd.Series(cells, name="t")
    converted = convert_time_column(column)
    assert detect_clock(column) == TimeAxis.from_column(converted) == TimeAxis("t", True, zone)
    assert_allclose(TimeAxis.from_column(converted).parse_column(converted), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "cells",
    [[201912, 202001], ["201912", "202001"], [20200101, 20200102, 0], [2020010123, 2020010200]],
)
def test_plain_numbers_stay_numbers_in_fit_and_prediction(cells):
    layer = layers.make_spatiotemporal_layer(variables=2)
    layer["t"] = np.resize(cells, len(layer))
    time_axis = detect_clock(layer.t)
    layer["t"] = convert_time_column(layer.t)
    source = FitInput.from_layer(layer, None, False, time_axis, time="t")
    assert_array_equal(source.times, layer.t.astype(float))
    sample = read_variables(source, ["x0"], 5)
    assert_array_equal(sample.locate_places(layer[:1]).query_points.times, [float(cells[0])])
    assert sample.parse_time(str(cells[0])) == float(cells[0])


def test_a_variable_of_dates_keeps_its_values():
    converted = convert_variable_column(pd.Series(["20/03/15", "21/03/15", None], name="sold"))
    assert converted.name == "sold"
    assert_array_equal(to_float_array(converted), [16514, 16515, np.nan])


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([20200101, 20200102]),
        pd.Series(["north", "south"]),
        pd.Series(["2020-01-01", "2020-01-02"]),
        pd.Series(["03/04/2020", "05/06/2020"]),
        pd.Series(["20/03/15", "21/03/15"], dtype="category"),
        pd.Series(["20/03/15", "21/03/15"], dtype=pd.ArrowDtype(pa.string())),
    ],
)
def test_other_variables_are_unchanged(column):
    assert convert_variable_column(column) is column
