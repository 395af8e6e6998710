"""Detection of the sentinel values, such as -9999, that files store for missing data."""

from collections.abc import Hashable

import numpy as np

from ..engine import Array
from ..messages import Hint, Message, Option

_ALL_NINES = [10**digit_count - 1 for digit_count in range(3, 10)]
_NODATA_CODES = np.array(
    [
        *(sign * nines for nines in _ALL_NINES for sign in (-1, 1)),
        *(-nines - fraction for nines in (99, 999, 9999) for fraction in (0, 0.9, 0.99)),
        *(-8888, -666666666, -888888888),  # the last two are the US census's
        *(-32768, -32767, 32767, 65535, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1),
    ]
)
# Magnitudes of common fill values, including NetCDF's, Surfer's and the float32 and float64 limits.
_FLOAT_FILL_VALUES = np.array([1e20, 1e30, 9.96921e36, 1e38, 1.70141e38, 3.4e38, 1.7976e308])
# Text formats round these: 3.4e38 must match 3.4028235e38.
_FILL_VALUE_TOLERANCE = 1e-3
# Empirical: fewer values do not establish a column's range.
_MIN_VALID_COUNT = 5
# Empirical: the distance from the other values, in multiples of their range, beyond which a code
# is refused. A smaller one refuses more real values of 999; a larger one misses more codes.
_MIN_GAP_IN_RANGES = 2


def _is_nodata_code(values: Array) -> Array:
    """Flag the values that equal a conventional code, in single or double precision."""
    is_code = np.isin(values, np.append(_NODATA_CODES, _NODATA_CODES.astype(np.float32)))
    large_indices = np.flatnonzero(np.abs(values) > _FLOAT_FILL_VALUES[0] / 2)
    ratios = np.abs(values[large_indices, None]) / _FLOAT_FILL_VALUES
    is_code[large_indices] = np.isclose(ratios, 1, rtol=_FILL_VALUE_TOLERANCE).any(axis=1)
    return is_code


def check_nodata_codes(values: Array, name: Hashable) -> None:
    """Raise ValueError if an extreme of the column ``name`` appears to be a no-data code.

    It must be a conventional code, and either lie far outside the other ``values`` (rows,), or be
    negative where none of them is. NaN is ignored.
    """
    extremes = np.array([np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)])
    codes = extremes[_is_nodata_code(extremes)]
    if not len(codes):
        return
    valid_values = values[~(_is_nodata_code(values) | np.isnan(values))]
    if len(valid_values) < _MIN_VALID_COUNT:
        return
    minimum = valid_values.min()
    maximum = valid_values.max()
    for code in codes:
        gap = max(minimum - code, code - maximum)
        if gap / _MIN_GAP_IN_RANGES > maximum - minimum or code < 0 <= minimum:
            code_text = str(code).removesuffix(".0")
            missing_hint = Hint(
                "replace it with NaN", f"mark it as missing (--na-values={code_text})"
            )
            raise ValueError(
                Message(
                    t"Column {name!r} has {code_text} in {(values == code).sum():,} of its rows, "
                    t"and otherwise ranges from {minimum:.4g} to {maximum:.4g}. If that is a "
                    t"no-data code, {missing_hint}. If it is a real value, pass "
                    t"{Option('keep_codes', True)}."
                )
            )
