"""The weighted means, covariances and third moments of a batch of windows."""

from dataclasses import dataclass, replace

import numpy as np

from .. import Array


@dataclass
class Moments:
    """Weighted moments of the variables in each window of a batch.

    `Windows.solve_sums` passes these to a solve. The last axis of every array runs over the
    batch's windows. Below, w is a row's kernel weight times its weight in `MomentFeatures`. The
    means and the central moments are NaN where a window is empty.

    Attributes
    ----------
    weight_sum : ndarray of shape (windows,)
        Σw.
    count : ndarray of shape (windows,)
        The number of rows with a positive weight. For a wide Gaussian window it can be a lower
        bound; `Windows.count_neighbors` is exact.
    mean : ndarray of shape (variables, windows)
        Σwx / Σw.
    covariance : ndarray of shape (variables, variables, windows)
        With the divisor Σw, and no correction for bias. Its shape is (0, 0, windows) with
        ``second=False``.
    center : ndarray of shape (variables, windows)
        What was subtracted from each variable before summing. Derived variables have no entry.
    third_moment : ndarray of shape (variables, windows), optional
        The third central moments, with ``third=True``.
    squared_weight_sum : ndarray of shape (windows,), optional
        The total of the squared weights, unless ``squared="none"``.
    squared_weight_moments : Moments, optional
        The same moments under the squared kernel weights, with ``squared="moments"``.
    """

    weight_sum: Array
    count: Array
    mean: Array
    covariance: Array
    center: Array
    third_moment: Array | None = None
    squared_weight_sum: Array | None = None
    squared_weight_moments: Moments | None = None

    @classmethod
    def from_products(cls, products: Array, count: Array, center: Array) -> Moments:
        """Build the means and covariances from weighted sums of cross-products.

        Parameters
        ----------
        products : ndarray of shape (variables + 1, variables + 1, windows)
            Σw z zᵀ, where z is (1, x - center).
        count : ndarray of shape (windows,)
        center : ndarray of shape (variables, windows)

        Returns
        -------
        Moments
        """
        weight_sum = products[0, 0]
        averages = products[1:] / weight_sum
        centered_mean = averages[:, 0]
        covariance = averages[:, 1:] - centered_mean[:, None] * centered_mean
        return cls(weight_sum, count, centered_mean + center, covariance, center)

    @property
    def variance(self) -> Array:
        """The diagonal of `covariance`: a view of shape (variables, windows)."""
        return np.einsum("iim->im", self.covariance)

    @property
    def effective_sample_size(self) -> Array:
        """Kish's (Σw)² / Σw², of shape (windows,). It requires ``squared="weight"``."""
        return self.weight_sum**2 / self.squared_weight_sum

    def compute_magnitudes(self) -> Array:
        """Compute each variable's root mean square about `center`, which scales its rounding error.

        Returns
        -------
        ndarray of shape (variables, windows)
        """
        centered_mean = self.mean.copy()
        centered_mean[: len(self.center)] -= self.center
        return np.sqrt(np.abs(self.variance) + centered_mean**2)

    def reorder_variables(self, order: list[int]) -> Moments:
        """Select variables of `mean` and `covariance`, also in `squared_weight_moments`.

        Parameters
        ----------
        order : list of int
            The variables' indices, in their new order.

        Returns
        -------
        Moments
            A copy, in which `center` and `third_moment` keep the old order.
        """
        squared_moments = self.squared_weight_moments
        if squared_moments is not None:
            squared_moments = squared_moments.reorder_variables(order)
        return replace(
            self,
            mean=self.mean[order],
            covariance=self.covariance[np.ix_(order, order)],
            squared_weight_moments=squared_moments,
        )

    def blank(self, targets: Array) -> None:
        """Set `mean` and `covariance` to NaN in some windows, in place.

        Parameters
        ----------
        targets : ndarray of bool of shape (windows,)
            True for the windows to treat as empty, such as those with too few rows.
        """
        if targets.any():
            self.mean[:, targets] = np.nan
            self.covariance[..., targets] = np.nan
