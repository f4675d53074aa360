"""Batched linear algebra against NumPy's LAPACK routines."""

from itertools import combinations

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steadfact.numerics import batched_linalg

STACK_SIZE = 3
BATCH_SIZE = 2


def call_kernel(function, *arrays):
    """Call a compiled `function` on arrays whose batch axis is first, as in NumPy."""
    with jax.enable_x64(True):
        outputs = jax.jit(function)(*(np.moveaxis(array, 0, -1) for array in arrays))
    return jax.tree.map(lambda array: np.moveaxis(np.asarray(array), -1, 0), outputs)


def draw_matrices(row_count, column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(BATCH_SIZE, STACK_SIZE, row_count, column_count))


def draw_definite_matrices(size):
    roots = draw_matrices(size + 2, size, seed=1)
    return roots.mT @ roots


def test_products_equal_numpys():
    M = draw_matrices(4, 3)
    N = draw_matrices(3, 3, seed=1)

    assert_allclose(call_kernel(batched_linalg.matmul, M, N), M @ N)
    assert_allclose(call_kernel(batched_linalg.compute_gram, M), M.mT @ M)
    assert_allclose(call_kernel(batched_linalg.compute_column_dots, M, 2 * M), 2 * (M**2).sum(-2))
    assert_allclose(call_kernel(batched_linalg.multiply_rows, M[:, :, 0], N), np.vecmat(M[:, :, 0], N))
    assert_array_equal(call_kernel(batched_linalg.extract_diagonal, N), N.diagonal(0, -2, -1))


@pytest.mark.parametrize("first_value", [-1.0, np.nan])
def test_materialize_is_the_identity(first_value):
    values = np.array([first_value, -2.0, 3.0, -np.inf])

    assert_array_equal(call_kernel(batched_linalg.materialize, values), values)


@pytest.mark.parametrize("size", [1, 5])
def test_solve_definite_equals_numpys(size):
    P = draw_definite_matrices(size)[:, 0]
    b = draw_matrices(1, size)[:, 0, 0]

    solution, inverse, log_det = call_kernel(batched_linalg.solve_definite, P, b)

    assert_allclose(np.matvec(P, solution), b)
    assert_allclose(inverse, np.linalg.inv(P))
    assert_allclose(log_det, np.linalg.slogdet(P).logabsdet)


def test_the_inverse_is_accurate_for_badly_scaled_matrices():
    P = draw_definite_matrices(3)
    scale = np.outer([1e-20, 1, 1e20], [1e-20, 1, 1e20])

    assert_allclose(call_kernel(batched_linalg.invert_semidefinite, P * scale) * scale, np.linalg.inv(P))


def test_singular_normal_equations_leave_the_undetermined_entry_unchanged():
    gram = np.pad(draw_definite_matrices(2), ((0, 0), (0, 0), (0, 1), (0, 1)))
    initial_rows = draw_matrices(1, 3)[:, :, 0]
    expected = draw_matrices(1, 3, seed=2)[:, :, 0]
    expected[..., 2] = initial_rows[..., 2]

    actual = call_kernel(batched_linalg.solve_normal_equations, initial_rows, gram, np.vecmat(expected, gram))

    assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("size", range(1, 10))
def test_the_round_robin_schedule_pairs_all_indices_once(size):
    schedule = batched_linalg.make_round_robin_schedule(size)

    pairs = [(index, partner) for row in schedule for index, partner in enumerate(row) if index < partner]

    assert sorted(pairs) == list(combinations(range(size), 2))
    assert all((row[row] == np.arange(size)).all() for row in schedule)


@pytest.mark.parametrize("rank", [1, 4, 5])
def test_repeated_jacobi_calls_diagonalize_the_gram_matrix(rank):
    T = draw_matrices(rank, rank)
    G = draw_definite_matrices(rank)
    V = np.broadcast_to(np.eye(rank), T.shape)

    for _ in range(3):
        TV, GTV, V = call_kernel(batched_linalg.orthogonalize_columns, T, G, V)

    eigenvalues = (TV * GTV).sum(-2)
    assert_allclose(V.mT @ V, np.broadcast_to(np.eye(rank), T.shape), atol=1e-12)
    assert_allclose(TV, T @ V, atol=1e-12)
    assert_allclose(TV.mT @ GTV, eigenvalues[..., None] * np.eye(rank), atol=1e-8)
    assert_allclose(np.sort(eigenvalues), np.linalg.eigvalsh(T.mT @ G @ T), atol=1e-8)
