"""Eigendecomposition of many small symmetric matrices.

The compiled functions process a block of matrices at once, one in each SIMD lane. The lane is the
last axis of their arrays and the innermost loop.
"""

import numpy as np

from .. import Array
from ..runtime.compiler import jit_cached, jit_no_refcount

# Matrices in a block. Empirical: it trades loop overhead against the cache size of a block.
_LANE_COUNT = 64
# QL iterations for one eigenvalue, which typically needs 2 to 5.
_MAX_ITERATIONS = 12

# The matrices are scaled to a trace of 1, so these thresholds are relative to the trace.
# An off-diagonal entry below machine precision has converged.
_OFF_DIAGONAL_TOLERANCE = 1e-16
# An eigenvalue within a few hundred machine epsilons of zero is rounding error.
_RANK_TOLERANCE = 1e-13
# Below these squared norms a reflection or a rotation is the identity, which avoids overflow.
_MIN_REFLECTION_SQUARED_NORM = 1e-60
_MIN_ROTATION_SQUARED_NORM = 1e-200
# Added under a square root, to avoid a division by zero without a branch.
_TINY = 1e-300

# The tridiagonal matrix and the state of a QL sweep share one flat array, because constant offsets
# prove to the compiler that the lanes do not alias. From a diagonal entry, the offsets are:
_OFF_DIAGONAL = _LANE_COUNT
_NEXT_DIAGONAL = 2 * _LANE_COUNT
_NEXT_OFF_DIAGONAL = 3 * _LANE_COUNT
# From the cosine of the latest rotation, which follows the matrix:
_SINE = _LANE_COUNT
_PIVOT = 2 * _LANE_COUNT
_SHIFT = 3 * _LANE_COUNT
_IS_ACTIVE = 4 * _LANE_COUNT


def compute_batched_eigh(matrices: Array, vector_count: int) -> tuple[Array, Array]:
    """Compute all eigenvalues and the leading eigenvectors of positive semidefinite matrices.

    Parameters
    ----------
    matrices : (variables, variables, windows) array
        A matrix that is not finite gives NaN.
    vector_count : int

    Returns
    -------
    eigenvalues : (variables, windows) array
        In descending order. An eigenvalue within rounding error of zero is exactly zero.
    eigenvectors : (vector_count, variables, windows) array
        Unit vectors of arbitrary sign. NaN where the eigenvalue is zero.
    """
    variable_count, _, window_count = matrices.shape
    trace = np.einsum("iim->m", matrices)
    scales = np.where(np.isfinite(trace) & (trace > 0), 1 / trace, 0.0)
    eigenvalues = np.empty((variable_count, window_count))
    eigenvectors = np.empty((vector_count, variable_count, window_count))
    max_rotation_count = _MAX_ITERATIONS * variable_count * variable_count // 2
    _decompose_blocks(
        np.ascontiguousarray(matrices),
        scales,
        workspace=np.empty((variable_count + 4, variable_count, _LANE_COUNT)),
        tridiagonal=np.empty((variable_count + 4) * _NEXT_DIAGONAL),
        rotations=np.empty((max_rotation_count if vector_count else 1, 2 * _LANE_COUNT)),
        rotation_rows=np.empty(max_rotation_count, np.int64),
        eigenvalues=eigenvalues,
        eigenvectors=eigenvectors,
    )
    eigenvectors *= np.einsum("iim->im", matrices) > 0  # a constant variable's loading is exactly 0
    is_zero = eigenvalues < _RANK_TOLERANCE
    eigenvalues[is_zero] = 0
    if is_zero[:vector_count].any():
        eigenvectors += np.where(is_zero[:vector_count], np.nan, 0.0)[:, None]
    return eigenvalues * trace, eigenvectors


def normal_log_density(covariances: Array, deviations: Array) -> tuple[Array, Array]:
    """Compute the multivariate normal log density in each window, up to a constant.

    The result is ``-(dᵀ C⁻¹ d + log det C) / 2`` for a deviation d and a covariance C. It omits
    the term ``-rank × log(2π) / 2``. A singular C uses its pseudoinverse and pseudodeterminant, so
    the part of d in a direction without variance is ignored.

    Parameters
    ----------
    covariances : numpy.ndarray of shape (variables, variables, windows)
        One symmetric positive semidefinite matrix for each window, such as
        ``Moments.covariance``.
    deviations : numpy.ndarray of shape (points, variables, windows)
        The points at which to evaluate each window's density, minus that window's mean.

    Returns
    -------
    log_density : numpy.ndarray of shape (points, windows)
        NaN where the covariance or the deviation contains NaN.
    is_full_rank : numpy.ndarray of bool, of shape (windows,)
        False where the covariance is singular or contains NaN. Densities of different rank are
        not comparable.

    Examples
    --------
    >>> import numpy as np
    >>> from geoweighted.extend import normal_log_density
    >>> covariances = np.eye(2).reshape(2, 2, 1)
    >>> deviations = np.array([3.0, 4.0]).reshape(1, 2, 1)
    >>> normal_log_density(covariances, deviations)
    (array([[-12.5]]), array([ True]))
    """
    eigenvalues, eigenvectors = compute_batched_eigh(covariances, len(covariances))
    scores = np.einsum("qpm,cpm->cqm", np.nan_to_num(eigenvectors), deviations)
    variances = np.where(eigenvalues == 0, 1, eigenvalues)
    log_density = -(scores**2 / variances + np.log(variances)).sum(axis=1) / 2
    return log_density, eigenvalues[-1] > 0


def compute_condition_number(eigenvalues: Array) -> Array:
    """Compute √(largest / smallest) of descending ``eigenvalues`` (variables, windows).

    The result is NaN where the smallest eigenvalue is zero.
    """
    return np.sqrt(eigenvalues[0] / np.where(eigenvalues[-1] > 0, eigenvalues[-1], np.nan))


@jit_cached
def _decompose_blocks(
    matrices: Array,
    scales: Array,
    workspace: Array,
    tridiagonal: Array,
    rotations: Array,
    rotation_rows: Array,
    eigenvalues: Array,
    eigenvectors: Array,
) -> None:
    """Decompose ``matrices × scales`` by Householder tridiagonalisation and QL iteration.

    The reflections and rotations are recorded, and applied only to the requested eigenvectors.
    """
    order = len(matrices)
    window_count = matrices.shape[2]
    vector = workspace[order]
    taus = workspace[order + 1]
    ranks = workspace[order + 2]
    dot_product = workspace[order + 3, 0]
    for start in range(0, window_count, _LANE_COUNT):
        lane_count = min(_LANE_COUNT, window_count - start)
        block_scales = scales[start:]
        for i in range(order):
            for j in range(i + 1):
                source = matrices[i, j, start:]
                entry = workspace[i, j]
                for lane in range(lane_count):
                    scaled = source[lane] * block_scales[lane]
                    entry[lane] = scaled if block_scales[lane] else 0.0
        _tridiagonalize(workspace, order, lane_count, tridiagonal, vector, taus, dot_product)
        rotation_count = _run_ql_iterations(
            tridiagonal, order, lane_count, rotations, rotation_rows
        )
        _rank_eigenvalues(tridiagonal, order, lane_count, ranks)
        for i in range(order):
            diagonal = tridiagonal[i * _NEXT_DIAGONAL :]
            for lane in range(lane_count):
                eigenvalues[int(ranks[i, lane]), start + lane] = diagonal[lane]
        for component in range(len(eigenvectors)):
            for i in range(order):
                for lane in range(lane_count):
                    vector[i, lane] = ranks[i, lane] == component
            _apply_rotations(rotations, rotation_rows, rotation_count, lane_count, vector)
            _apply_reflections(workspace, taus, lane_count, dot_product, vector)
            for i in range(order):
                out = eigenvectors[component, i, start:]
                for lane in range(lane_count):
                    out[lane] = vector[i, lane]


@jit_no_refcount
def _rank_eigenvalues(tridiagonal: Array, order: int, lane_count: int, ranks: Array) -> None:
    """Write the descending rank of each diagonal entry to ``ranks``, breaking ties by index."""
    for i in range(order):
        diagonal = tridiagonal[i * _NEXT_DIAGONAL :]
        rank = ranks[i]
        for lane in range(lane_count):
            rank[lane] = 0
        for j in range(order):
            other = tridiagonal[j * _NEXT_DIAGONAL :]
            for lane in range(lane_count):
                is_earlier_tie = (other[lane] == diagonal[lane]) & (j < i)
                rank[lane] += (other[lane] > diagonal[lane]) | is_earlier_tie


@jit_no_refcount
def _apply_rotations(
    rotations: Array, rotation_rows: Array, rotation_count: int, lane_count: int, vector: Array
) -> None:
    """Apply the recorded Givens rotations to ``vector`` in place, in reverse order."""
    for step in range(rotation_count - 1, -1, -1):
        rotation = rotations[step]
        upper = vector[rotation_rows[step]]
        lower = vector[rotation_rows[step] + 1]
        for lane in range(lane_count):
            cosine = rotation[lane]
            sine = rotation[_SINE + lane]
            x = upper[lane]
            y = lower[lane]
            upper[lane] = cosine * x + sine * y
            lower[lane] = cosine * y - sine * x


@jit_no_refcount
def _apply_reflections(
    reflectors: Array, taus: Array, lane_count: int, dot_product: Array, vector: Array
) -> None:
    """Apply the Householder reflections of `_tridiagonalize` to ``vector`` in place."""
    for i in range(1, len(vector)):
        _compute_dot_product(reflectors[i], vector, i, lane_count, dot_product)
        for lane in range(lane_count):
            dot_product[lane] *= -taus[i, lane]
        _add_scaled_vector(reflectors[i], dot_product, i, lane_count, vector)


@jit_no_refcount
def _compute_dot_product(
    left: Array, right: Array, length: int, lane_count: int, out: Array
) -> None:
    """Write each lane's dot product of ``left[:length]`` and ``right[:length]`` to ``out``."""
    for lane in range(lane_count):
        out[lane] = 0.0
    for k in range(length):
        for lane in range(lane_count):
            out[lane] += left[k, lane] * right[k, lane]


@jit_no_refcount
def _add_scaled_vector(
    vector: Array, factor: Array, length: int, lane_count: int, out: Array
) -> None:
    """Add ``vector[:length] × factor`` to ``out[:length]`` in each lane."""
    for k in range(length):
        for lane in range(lane_count):
            out[k, lane] += vector[k, lane] * factor[lane]


@jit_no_refcount
def _tridiagonalize(
    matrix: Array,
    order: int,
    lane_count: int,
    tridiagonal: Array,
    update: Array,
    taus: Array,
    dot_product: Array,
) -> None:
    """Reduce the lower triangle of ``matrix`` to ``tridiagonal`` by Householder reflections.

    Row i of ``matrix`` is overwritten with the vector u of the reflection I - taus[i] u uᵀ.
    ``update`` and ``dot_product`` are scratch buffers.
    """
    for i in range(order - 1, -1, -1):
        reflector = matrix[i]
        diagonal = tridiagonal[i * _NEXT_DIAGONAL :]
        tau = taus[i]
        for lane in range(lane_count):
            diagonal[lane] = reflector[i, lane]
        if not i:
            break
        _compute_dot_product(reflector, reflector, i, lane_count, dot_product)
        last_entry = reflector[i - 1]
        off_diagonal = tridiagonal[(i - 1) * _NEXT_DIAGONAL + _OFF_DIAGONAL :]
        for lane in range(lane_count):
            off_diagonal[lane] = -np.copysign(np.sqrt(dot_product[lane]), last_entry[lane])
        for lane in range(lane_count):
            if dot_product[lane] > _MIN_REFLECTION_SQUARED_NORM:
                tau[lane] = 1 / (dot_product[lane] - last_entry[lane] * off_diagonal[lane])
            else:
                tau[lane] = 0.0
            last_entry[lane] -= off_diagonal[lane]
        # The reflected matrix is A + u wᵀ + w uᵀ, with w = τ (τ (uᵀ A u) u / 2 - A u).
        for j in range(i):
            _compute_dot_product(matrix[j], reflector, j + 1, lane_count, update[j])
            _add_scaled_vector(matrix[j], reflector[j], j, lane_count, update)
        _compute_dot_product(update, reflector, i, lane_count, dot_product)
        for j in range(i):
            for lane in range(lane_count):
                correction = tau[lane] * dot_product[lane] * reflector[j, lane] / 2
                update[j, lane] = tau[lane] * (correction - update[j, lane])
        for j in range(i):
            _add_scaled_vector(update, reflector[j], j + 1, lane_count, matrix[j])
            _add_scaled_vector(reflector, update[j], j + 1, lane_count, matrix[j])


@jit_no_refcount
def _run_ql_iterations(
    tridiagonal: Array, order: int, lane_count: int, rotations: Array, rotation_rows: Array
) -> int:
    """Diagonalise ``tridiagonal`` by QL with Wilkinson's shift, and return the rotation count.

    Each rotation's cosine and sine are recorded in ``rotations``, and its upper row in
    ``rotation_rows``. A converged lane is left unchanged, so no result depends on the other lanes.
    """
    state = tridiagonal[order * _NEXT_DIAGONAL :]
    last_diagonal = tridiagonal[(order - 1) * _NEXT_DIAGONAL :]
    rotation_count = 0
    for top_row in range(order - 1):
        top = tridiagonal[top_row * _NEXT_DIAGONAL :]
        for _ in range(_MAX_ITERATIONS):
            active_count = 0
            for lane in range(lane_count):
                active_count += abs(top[_OFF_DIAGONAL + lane]) > _OFF_DIAGONAL_TOLERANCE
            if not active_count:
                break
            for lane in range(lane_count):
                off_diagonal = top[_OFF_DIAGONAL + lane]
                half_gap = (top[_NEXT_DIAGONAL + lane] - top[lane]) / 2
                radius = np.sqrt(half_gap * half_gap + off_diagonal * off_diagonal + _TINY)
                denominator = half_gap + np.copysign(radius, half_gap)
                shift = top[lane] - off_diagonal * off_diagonal / denominator
                state[_SHIFT + lane] = shift
                pivot = last_diagonal[lane] - shift
                state[lane] = 1.0
                state[_SINE + lane] = 0.0
                state[_PIVOT + lane] = pivot
                state[_IS_ACTIVE + lane] = abs(off_diagonal) > _OFF_DIAGONAL_TOLERANCE
            for i in range(order - 2, top_row - 1, -1):
                # Without eigenvectors, rotations has one row, which is overwritten.
                rotation = rotations[min(rotation_count, len(rotations) - 1)]
                _rotate_row_pair(tridiagonal[i * _NEXT_DIAGONAL :], state, lane_count, rotation)
                rotation_rows[rotation_count] = i
                rotation_count += 1
            for lane in range(lane_count):
                pivot = state[_PIVOT + lane]
                is_active = state[_IS_ACTIVE + lane] > 0
                diagonal = top[lane]
                off_diagonal = top[_OFF_DIAGONAL + lane]
                top[lane] = state[lane] * pivot + state[_SHIFT + lane] if is_active else diagonal
                top[_OFF_DIAGONAL + lane] = (
                    state[_SINE + lane] * pivot if is_active else off_diagonal
                )
    return rotation_count


@jit_no_refcount
def _rotate_row_pair(row_pair: Array, state: Array, lane_count: int, rotation: Array) -> None:
    """Apply the next Givens rotation of a QL sweep to two rows, and record it in ``rotation``."""
    for lane in range(lane_count):
        previous_cosine = state[lane]
        pivot = state[_PIVOT + lane]
        shift = state[_SHIFT + lane]
        diagonal = row_pair[lane] - shift
        off_diagonal = row_pair[_OFF_DIAGONAL + lane]
        is_active = state[_IS_ACTIVE + lane] > 0
        squared_norm = pivot * pivot + off_diagonal * off_diagonal
        next_diagonal = row_pair[_NEXT_DIAGONAL + lane]
        next_off_diagonal = row_pair[_NEXT_OFF_DIAGONAL + lane]
        inverse_norm = 1 / np.sqrt(squared_norm + _TINY)
        is_rotated = is_active & (squared_norm > _MIN_ROTATION_SQUARED_NORM)
        cosine = pivot * inverse_norm if is_rotated else 1.0
        sine = off_diagonal * inverse_norm if is_rotated else 0.0
        fill_in = cosine * previous_cosine * off_diagonal + sine * diagonal
        new_diagonal = previous_cosine * pivot + sine * fill_in + shift
        new_off_diagonal = state[_SINE + lane] * squared_norm * inverse_norm
        row_pair[_NEXT_DIAGONAL + lane] = new_diagonal if is_active else next_diagonal
        row_pair[_NEXT_OFF_DIAGONAL + lane] = new_off_diagonal if is_active else next_off_diagonal
        state[_PIVOT + lane] = cosine * diagonal - sine * previous_cosine * off_diagonal
        rotation[lane] = cosine
        state[lane] = cosine
        rotation[_SINE + lane] = sine
        state[_SINE + lane] = sine
