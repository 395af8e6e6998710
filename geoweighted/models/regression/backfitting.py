"""Coefficient surfaces with a bandwidth each, as the solution of one linear system.

Backfitting smooths each term's partial residual in turn. At fixed bandwidths a sweep is an
affine map, so GMRES finds its fixed point in far fewer sweeps than repeating it would.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.jobs import Results
from ...engine.neighborhoods.windows import Windows
from ...engine.runtime import execution
from ...engine.summation.feature_table import WindowSums
from ...engine.summation.features import Features

# GMRES restarts after as many sweeps as fit in _MAX_BASIS_BYTES, within these limits. All three
# are empirical: with a larger basis, orthogonalising costs more than the sweeps that it saves.
_MIN_RESTART = 8
_MAX_RESTART = 30
_MAX_BASIS_BYTES = 1.7e8
# Relative singular values of the Hessenberg matrix below this are rounding error.
_RANK_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class TermSmoother:
    """Regresses on one predictor through the origin, in each window. Building one is free.

    Attributes
    ----------
    predictor : array of shape (rows,)
    windows : Windows
    is_active : boolean array of shape (query points,), or bool
        Where it is false, the slope is zero.
    """

    predictor: Array
    windows: Windows
    is_active: Array | bool = True

    @cached_property
    def inverse_sum_squares(self) -> Array:
        """1 / Σ w x² in each window."""
        sums = compute_weighted_sums(self.windows, Features(self.predictor[None] ** 2))
        return self.invert_sum_squares(sums["plain"][0])

    def invert_sum_squares(self, sum_squares: Array) -> Array:
        """Return the reciprocals, with zero for an empty or inactive window."""
        return np.where((sum_squares > 0) & self.is_active, 1 / sum_squares, 0)

    def __call__(self, responses: Array) -> Array:
        """Return the slopes (responses, query points) of ``responses`` (responses, rows)."""
        slopes = compute_weighted_sums(self.windows, Features(responses * self.predictor))["plain"]
        slopes *= self.inverse_sum_squares
        return slopes


def compute_weighted_sums(windows: Windows, features: Features, leave_out: bool = False) -> Results:
    """Sum ``features`` in each window, as arrays of shape (columns, query points).

    ``"plain"`` is under the kernel weights. ``"squared"`` holds the last ``squared_column_count``
    columns, which are summed under the squared weights instead.
    """
    return windows.solve_sums(_get_sums, features, leave_out=leave_out)


def _get_sums(sums: WindowSums) -> Results:
    return {"plain": sums.weight_sums, "squared": sums.squared_weight_sums}


class BackfittingSolver:
    """Solves for the coefficient surfaces of an additive model.

    Parameters
    ----------
    smoothers : sequence
        One for each term: a `TermSmoother`, or any such callable whose ``predictor`` broadcasts
        against the responses that it takes.
    max_sweeps : int
    """

    def __init__(self, smoothers: Sequence[Any], max_sweeps: int) -> None:
        self.smoothers = list(smoothers)
        self.max_sweeps = max_sweeps
        self.design_matrix = np.array([smoother.predictor for smoother in smoothers])

    def solve_coefficients(
        self,
        responses: Array,
        tolerance: float,
        start: Array | None = None,
        max_tightening: float = 1,
    ) -> tuple[Array, bool]:
        """Return the coefficients (terms, *responses.shape), and whether they converged.

        The other arguments are those of `solve_fixed_point`. ``start`` defaults to zero.
        """
        if start is None:
            start = np.zeros((len(self.design_matrix), *responses.shape), responses.dtype)

        def run_sweep(coefficients: Array, is_affine: bool) -> Array:
            return self._run_sweep(coefficients, responses if is_affine else 0.0)

        return solve_fixed_point(run_sweep, start, tolerance, self.max_sweeps, max_tightening)

    def compute_residuals(self, coefficients: Array, responses: Array | float) -> Array:
        """Return ``responses`` less the sum of all terms."""
        return responses - np.einsum("j...,j...->...", coefficients, self.design_matrix)

    def compute_smoother_leverage(self) -> Array:
        """Return the sum of the smoothers' diagonals (rows,), which approximates the leverage."""
        diagonals = [
            smoother.inverse_sum_squares * smoother.predictor**2 for smoother in self.smoothers
        ]
        return np.sum(diagonals, axis=0)

    def _run_sweep(self, coefficients: Array, responses: Array | float) -> Array:
        """Refit each term to its partial residuals, in turn (Gauss-Seidel)."""
        residuals = self.compute_residuals(coefficients, responses)
        updated = np.empty_like(coefficients)
        for term, smoother in enumerate(self.smoothers):
            residuals += coefficients[term] * smoother.predictor
            updated[term] = smoother(residuals)
            residuals -= updated[term] * smoother.predictor
        return updated

    def evaluate_at(
        self, smoothers: list[TermSmoother], coefficients: Array, responses: Array
    ) -> Array:
        """Return the coefficients (terms, responses, query points) at new locations.

        Each of ``smoothers``, which have the new query points, smooths its term's partial residuals
        under the fitted ``coefficients``.
        """
        residuals = self.compute_residuals(coefficients, responses)
        return np.array(
            [
                smoother(residuals + surface * smoother.predictor)
                for smoother, surface in zip(smoothers, coefficients, strict=True)
            ]
        )


def solve_fixed_point(
    run_sweep: Callable[[Array, bool], Array],
    start: Array,
    tolerance: float,
    max_sweeps: int,
    max_tightening: float = 1,
) -> tuple[Array, bool]:
    """Solve x = A x + b by restarted GMRES.

    All columns share one Krylov space, so that orthogonalising takes two matrix products.

    Parameters
    ----------
    run_sweep : callable
        ``run_sweep(x, True)`` is A x + b, and ``run_sweep(x, False)`` is A x.
    start : array
    tolerance : float
        On the norm of the residual, relative to that of the solution.
    max_sweeps : int
    max_tightening : float
        Where terms are confounded, the error is the residual over a small singular value of
        I - A. The tolerance is multiplied by that value, but divided by at most this factor.

    Returns
    -------
    solution : array
    has_converged : bool
    """
    solution = start
    sweep_count = 0
    tightening = 1.0
    restart = int(np.clip(_MAX_BASIS_BYTES / start.nbytes, _MIN_RESTART, _MAX_RESTART))
    basis = np.empty((restart + 1, start.size), start.dtype)
    while True:
        swept = run_sweep(solution, True)
        threshold = tolerance * np.linalg.norm(swept)
        np.subtract(swept.ravel(), solution.ravel(), out=basis[0])
        residual_norm = np.linalg.norm(basis[0])
        if residual_norm <= threshold * tightening or sweep_count >= max_sweeps:
            return swept, bool(residual_norm <= threshold)
        basis[0] /= residual_norm
        hessenberg = np.zeros((restart + 1, restart))
        right_side = np.zeros(restart + 1)
        right_side[0] = residual_norm
        for k in range(1, min(restart, max_sweeps - sweep_count) + 1):
            sweep_count += 1
            execution.raise_if_cancelled()
            previous = basis[k - 1]
            np.subtract(
                previous, run_sweep(previous.reshape(start.shape), False).ravel(), out=basis[k]
            )
            hessenberg[: k + 1, k - 1] = _orthonormalize_vector(basis[k], basis[:k])
            matrix = hessenberg[: k + 1, :k]
            step, _, _, singular_values = np.linalg.lstsq(
                matrix, right_side[: k + 1], _RANK_TOLERANCE
            )
            tightening = max(min(tightening, singular_values[-1]), 1 / max_tightening)
            residual = right_side[: k + 1] - matrix @ step
            if np.linalg.norm(residual) <= threshold * tightening:
                # Adding the residual applies one more sweep at no cost.
                update = (np.append(step, 0) + residual).astype(start.dtype) @ basis[: k + 1]
                return solution + update.reshape(start.shape), True
        solution = solution + (step.astype(start.dtype) @ basis[:k]).reshape(start.shape)


def _orthonormalize_vector(vector: Array, basis: Array) -> Array:
    """Apply Gram-Schmidt in place. Return the projections on ``basis``, and then the norm left."""
    projections = basis @ vector
    vector -= projections @ basis
    norm = np.linalg.norm(vector)
    vector /= norm or 1
    return np.append(projections, norm)
