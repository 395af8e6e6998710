"""MGWR's leverages and variances, from the response of its surfaces to each row's error.

The fit is linear in the response, so both follow from fitting every unit vector. A large layer is
sketched: distant rows share a probe vector, under random signs, so that their cross terms cancel.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...engine import Array
from ...engine.neighborhoods.weight_matrix import BLOCK_COLUMN_COUNT, SparseWeightMatrix
from ...engine.runtime import execution, stages
from .backfitting import BackfittingSolver, TermSmoother, solve_fixed_point
from .linear_operator import ClusteredErrors, Variances

# The sketch. With k probes a standard error has a relative deviation of at most 1 / √(2k): 2.2%.
_PROBE_COUNT = 1024
# The next three are empirical, and trade the sketch's accuracy against time.
_PROBES_PER_CLUSTER = 8  # so that no single collision of two clusters counts much
_DEDICATED_PROBE_COUNT = 128  # the most influential clusters get a probe each
_MAX_SKETCH_WINDOW_SIZE = 250  # rows, or groups of rows, in a stored window

# Relative tolerances of the solves: for the probes in single precision, where the sketch's own
# error dominates, and for the transposed system in double precision.
_EXACT_TOLERANCE = 5e-5
_SKETCH_TOLERANCE = 5e-3
_TRANSPOSED_TOLERANCE = 1e-8
_RESPONSE_TOLERANCE = 1e-3  # below the smoothing bias that the responses are fitted to measure
_MAX_TIGHTENING = 30  # of a tolerance; more would pass the limit of single precision

# Memory budgets.
_MAX_TRANSPOSED_NONZEROS = 3e7  # of one term's weights, for the exact variance of a global term
_MAX_STORED_RESPONSES = 1.5e8  # single-precision numbers, or 600 MB
_MAX_PARALLEL_SIZE = 1e6  # terms times rows, above which blocks of probes are solved one at a time
_BLOCKS_PER_THREAD = 4  # solved before their sums are merged


class HatMatrixEstimates(NamedTuple):
    """The results of one solve for all probes, for the standardised variables.

    Attributes
    ----------
    variances : Variances
    term_leverage : array of shape (terms, rows)
        Meaningful only for unit errors, at the fitted rows.
    has_converged : bool
    impulse_responses : array of shape (terms, rows, query points), or None
        The operator itself, if it is exact and small enough to store.
    """

    variances: Variances
    term_leverage: Array
    has_converged: bool
    impulse_responses: Array | None


class _Probes(NamedTuple):
    """Row i is ``signs[c, i] * errors[i]`` in the probe ``indices[c, i]``, or in none for -1."""

    indices: Array
    signs: Array
    errors: Array
    is_sketch: bool

    @property
    def probe_count(self) -> int:
        return int(self.indices.max()) + 1


class _MatrixSmoother:
    """A `TermSmoother` of the fitted rows with stored weights, for float32 (rows, probes)."""

    def __init__(self, smoother: TermSmoother, max_window_size: float) -> None:
        squares = smoother.predictor**2
        matrix = SparseWeightMatrix.from_windows(smoother.windows, max_window_size, squares)
        self.predictor = smoother.predictor[:, None].astype(np.float32)
        self.is_exact = matrix.group_of_row is None or smoother.windows.is_global
        self.matrix = matrix.to_float32()
        inverse_sum_squares = smoother.invert_sum_squares(matrix.multiply(squares))
        self._inverse_sum_squares = inverse_sum_squares[:, None].astype(np.float32)

    def __call__(self, responses: Array) -> Array:
        slopes = self.matrix.multiply(responses * self.predictor)
        slopes *= self._inverse_sum_squares
        return slopes


@dataclass(frozen=True, eq=False)
class HatMatrixEstimator:
    """Propagates errors through the backfitting.

    Attributes
    ----------
    solver : BackfittingSolver
    smoothers : list of TermSmoother
        Those of the query points. For the fitted rows, it is ``solver.smoothers`` itself.
    query_predictors : array of shape (terms, query points)
        Standardised, with a row for the intercept.
    is_exact : bool
        False allows a sketch.
    seed : int
        Of the sketch.
    """

    solver: BackfittingSolver
    smoothers: list[TermSmoother]
    query_predictors: Array
    is_exact: bool
    seed: int

    def estimate_unit_variances(self, is_approximate: bool) -> HatMatrixEstimates:
        """Return the variances and leverages under independent errors of variance 1.

        The impulse responses are stored if they are exact and within `_MAX_STORED_RESPONSES`. With
        ``is_approximate``, nearby rows of a large layer may share their variances.
        """
        row_count = self.solver.design_matrix.shape[1]
        response_count = self.query_predictors.size * row_count
        stores_responses = self.is_exact and response_count <= _MAX_STORED_RESPONSES
        if is_approximate and not stores_responses:
            stage = stages.FIRST_OF_TWO_HAT_MATRIX_SOLVES
        else:
            stage = stages.ONLY_HAT_MATRIX_SOLVE
        with execution.enter_stage(stage):
            return self._solve_probes(
                np.ones(row_count), np.arange(row_count), stores_responses, is_approximate
            )

    def estimate_sandwich_variances(
        self, errors: ClusteredErrors, impulse_responses: Array | None
    ) -> Variances:
        """Return the variances under ``errors``, by a second solve if no responses were stored."""
        weighted_errors = errors.errors * self.solver.design_matrix[0]
        if impulse_responses is None:
            return self._solve_probes(weighted_errors, errors.cluster_ids).variances
        order = np.argsort(errors.cluster_ids, kind="stable")
        cluster_starts = np.flatnonzero(np.diff(errors.cluster_ids[order], prepend=-1))
        coefficient_variances = []
        linear_scores = 0.0
        for responses, predictor in zip(impulse_responses, self.query_predictors, strict=True):
            scores = responses * weighted_errors[:, None].astype(np.float32)
            if len(cluster_starts) < len(order):
                scores = np.add.reduceat(scores[order], cluster_starts)
            coefficient_variances.append(_sum_row_squares(scores.T))
            linear_scores = linear_scores + scores * predictor.astype(np.float32)
        linear_variances = _sum_row_squares(np.transpose(linear_scores))
        return Variances(np.array(coefficient_variances), linear_variances)

    @cached_property
    def _matrix_solver(self) -> BackfittingSolver:
        """A copy of ``solver`` with stored float32 weights, for solving blocks of probes."""
        max_window_size = np.inf if self.is_exact else _MAX_SKETCH_WINDOW_SIZE
        smoothers = [
            _MatrixSmoother(smoother, max_window_size) for smoother in self.solver.smoothers
        ]
        return BackfittingSolver(smoothers, self.solver.max_sweeps)

    def _build_probes(self, errors: Array, cluster_ids: Array) -> _Probes:
        """Assign the rows' ``errors`` to probe vectors, one for each cluster in ``cluster_ids``.

        Above `_PROBE_COUNT` clusters, unless ``is_exact``, clusters share probes under random
        signs.
        """
        cluster_indices = np.unique(cluster_ids, return_inverse=True)[1]
        if self.is_exact or cluster_indices.max() < _PROBE_COUNT:
            return _Probes(cluster_indices[None], np.ones((1, len(errors))), errors, False)
        rng = np.random.default_rng(self.seed)
        indices, signs = _sketch_clusters(cluster_indices, self._compute_row_influence(), rng)
        return _Probes(indices, signs, errors, True)

    def _solve_probes(
        self,
        errors: Array,
        cluster_ids: Array,
        stores_responses: bool = False,
        is_approximate: bool = False,
    ) -> HatMatrixEstimates:
        """Fit the probes of ``errors`` (rows,) block by block, and sum the squared responses."""
        execution.set_progress_label("Standard errors")
        matrix_solver = self._matrix_solver
        probes = self._build_probes(errors, cluster_ids)
        term_count, query_count = self.query_predictors.shape
        responses = None
        if stores_responses:
            responses = np.empty((term_count, probes.probe_count, query_count), np.float32)
        diagonals = np.zeros((term_count, *probes.indices.shape), np.float32)
        solve_block = partial(
            self._solve_block, matrix_solver, probes, is_approximate, diagonals, responses
        )

        block_starts = range(0, probes.probe_count, BLOCK_COLUMN_COUNT)
        group_size = 1
        if self.solver.design_matrix.size <= _MAX_PARALLEL_SIZE:
            group_size = _BLOCKS_PER_THREAD * execution.get_thread_count()
        coefficient_variances = np.zeros((term_count, query_count))
        linear_variances = np.zeros(query_count)
        has_converged = True
        for first in range(0, len(block_starts), group_size):
            group = block_starts[first : first + group_size]
            for variances, has_block_converged in execution.parallel_map(solve_block, group):
                coefficient_variances += variances.coefficients
                linear_variances += variances.linear_predictor
                has_converged &= has_block_converged
            execution.report_progress(first + len(group), len(block_starts))

        for term, operator in self._global_operators.items():
            coefficient_variances[term] = (np.bincount(cluster_ids, operator * errors) ** 2).sum()
        term_leverage = diagonals.sum(axis=1, dtype=float)
        if probes.is_sketch:  # add back the smoothers' diagonals, which are known exactly
            for term, smoother in enumerate(self.solver.smoothers):
                term_leverage[term] += smoother.inverse_sum_squares * smoother.predictor
        term_leverage *= self.solver.design_matrix
        variances = Variances(coefficient_variances, linear_variances)
        return HatMatrixEstimates(variances, term_leverage, has_converged, responses)

    def _solve_block(
        self,
        solver: BackfittingSolver,
        probes: _Probes,
        is_approximate: bool,
        diagonals: Array,
        stored_responses: Array | None,
        start: int,
    ) -> tuple[Variances, bool]:
        """Fit the block of probes from ``start``. Return its variances and whether it converged.

        It fills its part of ``stored_responses``, and of ``diagonals`` (terms, copies, rows): the
        response of each row's coefficient to that row's entry in a probe.
        """
        stop = start + BLOCK_COLUMN_COUNT
        entries = np.nonzero((probes.indices >= start) & (probes.indices < stop))
        _, rows = entries
        cells = (rows, probes.indices[entries] - start)
        block = np.zeros((len(probes.errors), BLOCK_COLUMN_COUNT), np.float32)
        block[cells] = probes.errors[rows] * probes.signs[entries]
        tolerance = _EXACT_TOLERANCE if self.is_exact else _SKETCH_TOLERANCE
        coefficients, has_converged = solver.solve_coefficients(
            block, tolerance, max_tightening=_MAX_TIGHTENING
        )
        residuals = solver.compute_residuals(coefficients, block)
        is_sample = self.smoothers is self.solver.smoothers
        surfaces = []
        for term, matrix_smoother in enumerate(solver.smoothers):
            surface = coefficients[term]
            if is_sample:
                diagonal = surface[cells]
                if probes.is_sketch:  # sketch only the remainder, which has less variance
                    diagonal -= matrix_smoother(block)[cells]
                diagonals[term][entries] = diagonal * probes.signs[entries]
            if not (is_sample and (matrix_smoother.is_exact or is_approximate)):
                partial_residuals = residuals + surface * matrix_smoother.predictor
                surface = self.smoothers[term](partial_residuals.T).T.astype(np.float32)
            if stored_responses is not None:
                destination = stored_responses[term, start:stop]
                destination[:] = surface.T[: len(destination)]
            surfaces.append(surface)
        linear = np.einsum("jnc,jn->nc", surfaces, self.query_predictors.astype(np.float32))
        coefficient_variances = np.array([_sum_row_squares(surface) for surface in surfaces])
        return Variances(coefficient_variances, _sum_row_squares(linear)), has_converged

    def _compute_row_influence(self) -> Array:
        """Score the rows for a dedicated probe, by leverage and by weight in any global term."""
        return self.solver.compute_smoother_leverage() + sum(
            _DEDICATED_PROBE_COUNT * operator**2 / (operator @ operator)
            for operator in self._global_operators.values()
        )

    @cached_property
    def _global_operators(self) -> dict[int, Array]:
        """By global term, the map (rows,) from the response to its coefficient, for a sketch.

        One solve of the transposed backfitting system gives them all.
        """
        smoothers = self.solver.smoothers
        terms = [term for term, smoother in enumerate(smoothers) if smoother.windows.is_global]
        if self.is_exact or not terms:
            return {}
        # A global coefficient is the same at every active row, so select it at the heaviest.
        design = self.solver.design_matrix
        selectors = np.zeros((*design.shape, len(terms)))
        selectors[terms, np.argmax(design[0]), range(len(terms))] = 1
        matrices = [
            SparseWeightMatrix.from_nonzero_budget(smoother.windows, _MAX_TRANSPOSED_NONZEROS)
            for smoother in smoothers
        ]
        operators = _solve_transposed(self.solver, matrices, selectors, _TRANSPOSED_TOLERANCE)
        return dict(zip(terms, operators.T, strict=True))


class MultiscaleResponseOperator:
    """The `ResponseOperator` of MGWR, with the weights of wide windows stored by groups of rows.

    Parameters
    ----------
    solver : BackfittingSolver
    anchor_rows : integer array of shape (anchors,)
    """

    def __init__(self, solver: BackfittingSolver, anchor_rows: Array) -> None:
        self._solver = solver
        self._anchor_rows = anchor_rows
        smoothers = [
            _MatrixSmoother(smoother, _MAX_SKETCH_WINDOW_SIZE) for smoother in solver.smoothers
        ]
        self._matrix_solver = BackfittingSolver(smoothers, solver.max_sweeps)

    def apply_to_responses(self, responses: Array) -> Array:
        sqrt_weights = self._matrix_solver.design_matrix[0]
        coefficients, _ = self._matrix_solver.solve_coefficients(
            responses * sqrt_weights, _RESPONSE_TOLERANCE, max_tightening=_MAX_TIGHTENING
        )
        return coefficients[:, self._anchor_rows].transpose(1, 0, 2)

    def apply_transposed(self, loadings: Array) -> Array:
        design = self._solver.design_matrix
        selectors = np.zeros((*design.shape, loadings.shape[-1]))
        selectors[:, self._anchor_rows] = loadings.transpose(1, 0, 2)
        matrices = [smoother.matrix for smoother in self._matrix_solver.smoothers]
        operators = _solve_transposed(self._solver, matrices, selectors, _EXACT_TOLERANCE)
        return operators * design[0, :, None]


def _solve_transposed(
    solver: BackfittingSolver,
    matrices: list[SparseWeightMatrix],
    selectors: Array,
    tolerance: float,
) -> Array:
    """Return the maps (rows, columns) from the response to sums of the coefficients.

    ``selectors`` (terms, rows, columns) are the weights of those sums, and ``matrices`` the kernel
    weights of the smoothers of ``solver``.
    """
    design = solver.design_matrix[..., None]
    inverse_sum_squares = [
        smoother.invert_sum_squares(matrix.multiply(smoother.predictor**2))[:, None]
        for smoother, matrix in zip(solver.smoothers, matrices, strict=True)
    ]

    def run_sweep(parts: Array, is_affine: bool) -> Array:
        total = parts.sum(axis=0)
        updated = np.empty_like(parts)
        for term, matrix in enumerate(matrices):
            total -= parts[term]
            residuals = (selectors[term] if is_affine else 0.0) - design[term] * total
            smoothed = matrix.multiply_transposed(inverse_sum_squares[term] * residuals)
            updated[term] = design[term] * smoothed
            total += updated[term]
        return updated

    parts, _ = solve_fixed_point(run_sweep, np.zeros_like(selectors), tolerance, solver.max_sweeps)
    return parts.sum(axis=0)


def _sketch_clusters(
    cluster_indices: Array, row_influence: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return each row's probe indices and signs, both of shape (copies, rows).

    A cluster enters `_PROBES_PER_CLUSTER` probes, each with a random sign over √copies. Consecutive
    clusters are near each other, so those within one run get different probes. The clusters of
    highest ``row_influence`` get one dedicated probe instead, and the index -1 in the other copies.
    """
    copy_count = _PROBES_PER_CLUSTER
    run_length = _PROBE_COUNT // copy_count
    cluster_count = int(cluster_indices.max()) + 1
    run_count = -(-cluster_count // run_length)
    runs = np.tile(np.arange(run_length, dtype=np.int32), (copy_count, run_count, 1))
    probes = rng.permuted(runs, axis=2).reshape(copy_count, -1)
    probes = probes + run_length * np.arange(copy_count)[:, None]
    signs = rng.choice([-1.0, 1.0], (copy_count, cluster_count)) / np.sqrt(copy_count)

    cluster_influence = np.bincount(cluster_indices, row_influence)
    dedicated = np.argsort(-cluster_influence, kind="stable")[:_DEDICATED_PROBE_COUNT]
    probes[:, dedicated] = -1
    signs[:, dedicated] = 0
    probes[0, dedicated] = _PROBE_COUNT + np.arange(_DEDICATED_PROBE_COUNT)
    signs[0, dedicated] = 1
    return probes[:, cluster_indices], signs[:, cluster_indices]


def _sum_row_squares(matrix: Array) -> Array:
    return np.einsum("nc,nc->n", matrix, matrix).astype(float)
