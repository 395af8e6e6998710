"""The batched symmetric eigendecomposition, against NumPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from geoweighted.engine.solvers.eigen import compute_batched_eigh


@given(
    seed=st.integers(0, 10**6),
    variable_count=st.sampled_from([1, 2, 5, 12, 35]),
    row_count=st.integers(1, 40),
)
def test_eigenpairs_reconstruct_the_matrix(seed, variable_count, row_count):
    data = np.random.default_rng(seed).normal(size=(70, variable_count, row_count))
    matrices = data @ data.transpose(0, 2, 1)
    eigenvalues, eigenvectors = compute_batched_eigh(matrices.T.copy(), variable_count)
    assert_allclose(eigenvalues.T, np.linalg.eigvalsh(matrices)[:, ::-1], atol=1e-10)
    assert_allclose(compute_batched_eigh(matrices.T.copy(), 0)[0], eigenvalues, atol=1e-9)
    nullity = max(variable_count - row_count, 0)
    assert_array_equal(np.isnan(eigenvectors[:, 0]).sum(axis=0), nullity)
    eigenvectors = np.nan_to_num(eigenvectors)
    actual = np.einsum("kim,km,kjm->mij", eigenvectors, eigenvalues, eigenvectors)
    assert_allclose(actual, matrices, atol=1e-10)
