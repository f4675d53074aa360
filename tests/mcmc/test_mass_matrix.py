"""The whitening map, estimated from exact draws of a normal distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from steadfact.mcmc.mass_matrix import estimate_mass_matrix

SIZE = 12
SCALES = np.logspace(-3, 3, SIZE)
CORRELATION = 0.9 + 0.1 * np.eye(SIZE)
PRECISION = np.linalg.inv(CORRELATION) / np.outer(SCALES, SCALES)


@pytest.fixture(scope="module")
def positions():
    return np.random.default_rng(0).multivariate_normal(np.zeros(SIZE), CORRELATION, 50) * SCALES


@pytest.fixture(scope="module")
def mass_matrix(positions):
    return estimate_mass_matrix(positions, positions @ PRECISION, np.ones(SIZE))


def test_few_draws_whiten_a_correlated_normal(mass_matrix):
    jacobian = mass_matrix.to_position(np.eye(SIZE)) - mass_matrix.center

    whitened_precisions = np.linalg.eigvalsh(jacobian @ PRECISION @ jacobian.T)

    assert np.linalg.cond(CORRELATION) > 100
    # Variances within a factor of 1.5 are not corrected.
    assert whitened_precisions.min() > 1 / 1.6
    assert whitened_precisions.max() < 1.6


def test_whitening_inverts_the_map(mass_matrix, positions):
    assert_allclose(mass_matrix.to_position(mass_matrix.to_whitened(positions)), positions, rtol=1e-9)


def test_gradient_follows_the_chain_rule(mass_matrix, positions):
    jacobian = mass_matrix.to_position(np.eye(SIZE)) - mass_matrix.center
    gradients = positions @ PRECISION

    assert_allclose(mass_matrix.to_position_gradient(gradients @ jacobian.T), gradients, rtol=1e-7)


def test_constant_coordinate_gets_the_default_scale(positions):
    positions = positions.copy()
    positions[:, 0] = 4

    mass_matrix = estimate_mass_matrix(positions, positions @ PRECISION, np.full(SIZE, 7.0))

    assert mass_matrix.scales[0] == 7
    assert np.isfinite(mass_matrix.to_position(np.ones(SIZE))).all()
