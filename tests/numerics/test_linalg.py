"""Shared NumPy algebra against dense decompositions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steadfact.numerics.linalg import compute_column_signs, compute_leading_components, normalize_columns


@pytest.mark.parametrize(("row_count", "tolerance"), [(50, 1e-10), (400, 1e-3)], ids=["exact", "randomized"])
def test_leading_components_match_the_svd(row_count, tolerance):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(row_count, 3)) @ rng.normal(size=(3, 1400))
    rows = signal + 0.1 * rng.normal(size=signal.shape)
    column_scales = rng.uniform(0.5, 2, 1400)
    svd = np.linalg.svd(rows * column_scales / np.sqrt(row_count), full_matrices=False)

    eigenvalues, loadings = compute_leading_components(rows, column_scales, 3)

    assert_allclose(eigenvalues, svd.S[:3] ** 2, rtol=tolerance)
    assert_allclose(abs(loadings), abs(svd.Vh[:3].T * svd.S[:3]), atol=tolerance)


def test_a_zero_column_stays_zero():
    columns, norms = normalize_columns(np.array([[3.0, 0.0], [4.0, 0.0]]))

    assert_array_equal(columns, [[0.6, 0], [0.8, 0]])
    assert_array_equal(norms, [5, 0])


@pytest.mark.parametrize(
    "column",
    [[-3, 2, 1.1], [-1, 3, -2.001], [0, 1, -1.001], [-0.5, 1, -1, 0.5]],
    ids=["nonzero sum", "largest entry", "first of tied entries", "antisymmetric"],
)
def test_a_column_and_its_negative_have_opposite_signs(column):
    matrix = np.outer(column, [1, -1, 0])

    assert_array_equal(compute_column_signs(matrix), [1, -1, 1])
    assert_array_equal(compute_column_signs(np.stack([matrix, -1e-9 * matrix])), [[1, -1, 1], [-1, 1, 1]])
