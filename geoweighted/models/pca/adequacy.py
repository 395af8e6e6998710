"""Whether the variables are correlated enough for a PCA: the KMO measure and Bartlett's test."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtrc

from ...engine import Array

_MIN_REPORTED_P_VALUE = 0.001


class SamplingAdequacy(NamedTuple):
    """The checks of a correlation matrix that are customary before a PCA.

    Attributes
    ----------
    kmo : float
        The Kaiser-Meyer-Olkin measure, from 0 to 1: the squared correlations, over those plus the
        squared partial correlations.
    chi_square, degrees_of_freedom, p_value
        Bartlett's test that the variables are uncorrelated. It takes the sites to be independent.
    """

    kmo: float
    chi_square: float
    degrees_of_freedom: int
    p_value: float

    @classmethod
    def from_eigenpairs(
        cls, eigenvalues: Array, eigenvectors: Array, sample_size: float
    ) -> Self | None:
        """Check the covariance matrix with these eigenpairs, whose vectors are rows.

        The result is None for a single variable, or if the matrix is singular.
        """
        variable_count = len(eigenvalues)
        if variable_count < 2 or not (eigenvalues > 0).all():
            return None
        covariance = (eigenvectors.T * eigenvalues) @ eigenvectors
        precision = (eigenvectors.T / eigenvalues) @ eigenvectors
        correlation_squares = _sum_squared_correlations(covariance)
        total_squares = correlation_squares + _sum_squared_correlations(precision)
        log_determinant = np.log(eigenvalues).sum() - np.log(covariance.diagonal()).sum()
        chi_square = max(-(sample_size - 1 - (2 * variable_count + 5) / 6) * log_determinant, 0)
        degrees_of_freedom = variable_count * (variable_count - 1) // 2
        return cls(
            kmo=correlation_squares / total_squares if total_squares else np.nan,
            chi_square=chi_square,
            degrees_of_freedom=degrees_of_freedom,
            p_value=chdtrc(degrees_of_freedom, chi_square),
        )

    def __str__(self) -> str:
        is_tiny = self.p_value < _MIN_REPORTED_P_VALUE
        p_value = f"p < {_MIN_REPORTED_P_VALUE}" if is_tiny else f"p = {self.p_value:.3f}"
        return (
            f"KMO {self.kmo:.3f}; Bartlett's χ² {self.chi_square:,.1f} on "
            f"{self.degrees_of_freedom:,} df, {p_value}"
        )


def _sum_squared_correlations(matrix: Array) -> float:
    """Scale ``matrix`` to a unit diagonal, and sum the squares above that diagonal."""
    squares = matrix**2 / np.outer(matrix.diagonal(), matrix.diagonal())
    return float(np.triu(squares, 1).sum())
