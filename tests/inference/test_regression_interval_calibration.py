"""A quick subset of the calibration of the regressions' intervals."""

from dataclasses import replace

import pytest

import geoweighted as gw

from ..benchmarks import regression_calibration as regression


@pytest.mark.filterwarnings("ignore::geoweighted.UnidentifiedWarning")
@pytest.mark.parametrize("case_index", [1, 3, 6])
def test_robust_intervals_cover_a_zero_slope_where_classic_ones_do_not(case_index):
    case = replace(regression.CASES[case_index], rows=300)
    rates = regression.compute_rates(gw.GWR, case, range(12))
    assert rates["robust coverage"] >= 0.88 > rates["classic coverage"]


def test_robust_intervals_are_hardly_wider_than_classic_ones_where_those_hold():
    rates = regression.compute_rates(gw.GWR, regression.CASES[0], range(10))
    assert rates["width"] <= 1.15
