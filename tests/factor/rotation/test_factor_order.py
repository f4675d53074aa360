"""Matching the order and signs of factors to a reference."""

import numpy as np
from numpy.testing import assert_array_equal

from steadfact.factor.parameters import Symmetry
from steadfact.factor.rotation.factor_order import match_factors, sort_factors

PHI = np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]])
SIGNED_PERMUTATION = np.array([[0, -1, 0], [0, 0, 1], [1, 0, 0]])


def test_matching_inverts_signed_permutation(planted_loadings):
    W = planted_loadings @ SIGNED_PERMUTATION
    Phi = SIGNED_PERMUTATION.T @ PHI @ SIGNED_PERMUTATION

    matched_W, matched_Phi = match_factors(W[None], Phi[None], planted_loadings, Symmetry())

    assert_array_equal(matched_W[0], planted_loadings)
    assert_array_equal(matched_Phi[0], PHI)


def test_matching_without_symmetry_changes_nothing(planted_loadings):
    W = -planted_loadings @ SIGNED_PERMUTATION + 0.1
    symmetry = Symmetry(rotation=False, order=False, sign=False)

    matched_W, matched_Phi = match_factors(W[None], PHI[None], planted_loadings, symmetry)

    assert_array_equal(matched_W[0], W)
    assert_array_equal(matched_Phi[0], PHI)


def test_sorting_makes_the_largest_loading_positive_if_a_column_sums_to_zero():
    expected = np.array([[0.75, 0], [-0.5, 0.25], [-0.25, 0.25]])
    W = -expected[:, ::-1]

    sorted_W, _ = sort_factors(W[None], np.ones((1, 3)), np.eye(2)[None], Symmetry(rotation=False))

    assert_array_equal(sorted_W[0], expected)
