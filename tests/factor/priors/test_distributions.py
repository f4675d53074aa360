"""The densities of the shrinkage priors."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

from steadfact.factor.priors.distributions import GriddedHorseshoe, MatrixT

pytestmark = pytest.mark.slow


def test_single_column_matrix_t_matches_multivariate_t():
    column = np.random.default_rng(0).normal(size=(4, 1))
    scale = np.arange(1.0, 5)
    expected = stats.multivariate_t(shape=np.diag(scale**2) / 2, df=2).logpdf(column[:, 0])

    with jax.enable_x64(True):
        assert MatrixT(scale, 1).log_prob(column) == pytest.approx(expected)


def test_horseshoe_density_is_normalized_and_matches_its_samples():
    grid = np.linspace(-15, 15, 6001)

    with jax.enable_x64(True):
        horseshoe = GriddedHorseshoe(np.array([2.0]), rank=1, sparsity=0.1, spike=0.05)
        density = np.exp(horseshoe.log_prob(grid[:, None, None]))
        samples = np.ravel(horseshoe.sample(jax.random.key(0), (5000,)))

    cdf = integrate.cumulative_simpson(density, x=grid, initial=0)
    assert cdf[-1] == pytest.approx(1)
    assert stats.kstest(samples, lambda x: np.interp(x, grid, cdf)).pvalue > 0.01
