"""The error for terms that are aliased over the whole layer."""

import numpy as np
import pytest

from geoweighted.models.regression.collinearity import check_full_rank

X = np.arange(10.0)


@pytest.mark.parametrize(
    ("predictors", "has_intercept", "message"),
    [
        ([X, 2 * X + 1], True, "terms 'a', 'b' are aliased.* of them is constant,"),
        ([X, 2 * X], False, "terms 'a', 'b' are aliased.* of them is zero,"),
        ([X, np.full(10, 3.0)], True, "term 'b' is aliased.* it is constant,"),
        ([X, np.zeros(10)], False, "term 'b' is aliased.* it is zero,"),
    ],
)
def test_the_error_describes_the_linear_dependence(predictors, has_intercept, message):
    with np.errstate(all="ignore"), pytest.raises(ValueError, match=message):
        check_full_rank(np.array(predictors), ["a", "b"], has_intercept)
