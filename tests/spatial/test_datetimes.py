"""Dates that are compact, ambiguous, invalid or zoned, in every interface."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import geoweighted as gw
from geoweighted.spatial.datetimes import TimeAxis
from geoweighted.spatial.fit_input import FitInput

from ..cli.test_cli import get_cli_error, run_cli
from ..support import layers

LAYER = layers.make_spatiotemporal_layer(variables=2)
DATES = pd.Timestamp("2019-11-01") + pd.to_timedelta((LAYER.t * 300).round(), "D")
COMPACT_DATES = DATES.dt.strftime("%Y%m%d").astype(int)
MONTHS = DATES.dt.to_period("M").dt.to_timestamp()
OPTIONS = {"bandwidth": 60, "time": "t", "time_scale": 80}
COMMAND = (
    "gwr in.csv --response y --vars x0 --xy e,n --crs none --bandwidth 60 --time t --time-scale 80"
)


def fit_model(times):
    return gw.GWR("y ~ x0", **OPTIONS).fit(LAYER.assign(t=times))


def read_times(cells):
    column = pd.Series(cells, name="t")
    return TimeAxis.from_column(column).parse_column(column)


def write_csv(times):
    table = LAYER.assign(t=times, e=LAYER.geometry.x, n=LAYER.geometry.y)
    table.drop(columns="geometry").to_csv("in.csv", index=False)


@pytest.mark.parametrize("dtype", [int, float, str, "Int64", "category"])
@pytest.mark.parametrize("cell", [0, 20200100, 20200230, 20201301, 99999999, 202001, -1])
@pytest.mark.parametrize("index", [0, 1, 4999])
def test_error_names_an_invalid_compact_date_and_its_row(dtype, cell, index):
    cells = np.resize(COMPACT_DATES, 5000)
    cells[index] = cell
    with pytest.raises(ValueError, match=rf"no dates.*'{cell}(\.0)?' in rows '{index}'"):
        read_times(pd.Series(cells).astype(dtype))


@pytest.mark.parametrize(
    "cells",
    [[20200101] * 9 + [0], [0] * 9 + [20200101, 20200102], [201912, 202001, 202002, 0]],
)
def test_placeholders_do_not_turn_dates_into_numbers(cells):
    with pytest.raises(ValueError, match=r"no dates.*'0'"):
        read_times(cells)


def test_prediction_error_names_an_invalid_date():
    with pytest.raises(ValueError, match="'20200100' in rows '7'"):
        fit_model(COMPACT_DATES).predict(
            LAYER.assign(t=COMPACT_DATES.mask(LAYER.index == 7, 20200100))
        )
    with pytest.raises(ValueError, match=r"times are dates.*'20200100'"):
        fit_model(COMPACT_DATES).predict(LAYER, time=20200100)


def test_error_names_text_in_a_numeric_time_column():
    with pytest.raises(ValueError, match=r"'n\.d\.' in rows '2'"):
        read_times(["2001", "2002", "n.d.", "2004"])


@pytest.mark.parametrize(
    "values",
    [
        np.arange(200_000, 200_400),
        np.arange(20_200_100, 20_200_500),
        np.arange(160_000, 220_000, 1000),
        np.random.default_rng(0).integers(16_000_000, 22_000_000, 500),
        1_601_010_100 + 3600 * np.arange(500),
        200_001.5 + np.arange(10),
    ],
)
def test_numbers_with_as_many_digits_as_dates_stay_numbers(values):
    assert_array_equal(read_times(values), values)


def test_a_numeric_time_axis_accepts_a_number_that_resembles_a_date():
    time_axis = TimeAxis.from_column(pd.Series(np.arange(200_000, 200_400)))
    assert time_axis.parse_time(200_003) == 200_003


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([201912, 202001, 202002], [18231, 18262, 18293]),
        (["201912", None, "202001.0"], [18231, np.nan, 18262]),
        ([2019123118, 2020010106], [18261.75, 18262.25]),
        ([201912311800, 20200101060000], [18261.75, 18262.25]),
        (["96/04/23", "20/01/01"], [9609, 18262]),
        (["23/04/96", "01/01/20"], [9609, 18262]),
        (["4/23/96", "1/1/20"], [9609, 18262]),
        (["15/1/20", "1/1/20"], [18276, 18262]),
    ],
)
def test_unambiguous_formats_parse_to_epoch_days(cells, expected):
    assert_array_equal(read_times(cells), expected)


def test_compact_months_fit_and_predict_as_dates():
    model = fit_model(MONTHS.dt.strftime("%Y%m").astype(int))
    expected = fit_model(MONTHS)
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.predict(LAYER, time=202003), expected.predict(LAYER, time="2020-03-01"))


def test_a_two_digit_year_at_either_end_is_ambiguous():
    cells = np.resize(["20/03/15", "21/03/16"], len(LAYER))
    message = "ambiguous: '20/03/15' could be 2015-03-20 or 2020-03-15"
    with pytest.raises(ValueError, match=message):
        fit_model(cells)
    with pytest.raises(ValueError, match=message):
        fit_model(DATES).predict(LAYER, time="20/03/15")
    with pytest.raises(ValueError, match=message):
        gw.GWR("y ~ t", bandwidth=60).fit(LAYER.assign(t=cells))


@pytest.mark.parametrize("dtype", [pd.ArrowDtype(pa.timestamp("us", "Asia/Tokyo")), "category"])
def test_timestamps_keep_their_timezone(dtype):
    time_axis = TimeAxis.from_column(DATES.dt.tz_localize("Asia/Tokyo").astype(dtype))
    assert time_axis.parse_time("2020-01-01 09:00") == 18262
    assert time_axis.format_time(18262) == "2020-01-01 09:00"


def test_fixed_times_replace_the_parsing_of_the_time_column():
    table = pd.DataFrame({"t": ["20/03/15", "21/03/16"]})  # ambiguous if parsed
    source = FitInput(
        table,
        {"time": "t"},
        fixed_time_axis=TimeAxis("t", has_dates=True),
        fixed_times=np.array([16514.0, 16881.0]),
    )
    assert_array_equal(source.times, [16514, 16881])


@pytest.mark.filterwarnings("default::geoweighted.MissingDataWarning")
def test_cli_parses_and_validates_compact_dates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(COMPACT_DATES.mask(LAYER.index == 7, 0))
    assert "'0' in rows '7'" in get_cli_error(COMMAND)
    assert "t: 1" in run_cli(f"{COMMAND} --na-values 0")
    write_csv(MONTHS.dt.strftime("%Y%m"))
    assert f"{MONTHS.min():%Y-%m-%d} to {MONTHS.max():%Y-%m-%d}" in run_cli(COMMAND)
