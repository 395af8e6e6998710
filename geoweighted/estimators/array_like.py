"""pandas results that also accept the NumPy operations which scikit-learn applies to predictions.

A model returns these only if it was fitted with ``y``, as scikit-learn's meta-estimators fit it.
"""

from typing import Any

import numpy as np
import pandas as pd

from ..engine import Array


class ArrayLikeSeries(pd.Series):
    """Adds ``reshape``, which ``TransformedTargetRegressor`` calls."""

    def reshape(self, *shape: int) -> Array:
        """Return the values as an array of this shape."""
        return self.to_numpy().reshape(*shape)


class ArrayLikeFrame(pd.DataFrame):
    """Adds ``dtype``, ``[:, column]`` and an array ``T``, for scorers and for calibration."""

    dtype = np.dtype(float)

    @property
    def T(self) -> Array:
        """The transposed values. Isotonic calibration iterates over them by class."""
        return self.to_numpy().T

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) and key and isinstance(key[0], slice):
            return self.to_numpy()[key]
        return super().__getitem__(key)
