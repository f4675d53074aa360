"""The NumPyro density against a dense formula."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density

import steadfact as sf
from tests.factor.density.flat_models import build_table_data
from tests.oracles import compute_log_posterior, mask_random_cells


@pytest.mark.parametrize("missing_fraction", [0, 0.15])
def test_density_matches_the_manual_and_has_its_mode_at_the_em_solution(table, missing_fraction):
    Y = mask_random_cells(table, missing_fraction)
    prior = sf.Prior(loading_scale=2, mean_location=0, mean_scale=1, noise_shape=4)
    fit = sf.FactorAnalysis(prior=prior).fit(Y, 3)
    data = build_table_data(prior, Y, 3)
    mode = {"W": fit.loadings, "mu": fit.mean, "sigma": np.sqrt(fit.noise_variance)}
    displaced = {name: 1.1 * value for name, value in mode.items()}
    rng = np.random.default_rng(0)
    steps = {name: 1e-6 * rng.normal(size=value.shape) for name, value in displaced.items()}

    @jax.jit
    @jax.value_and_grad
    def compute_density(sites):
        return log_density(prior, (data, 3), {}, sites)[0]

    def compute_expected_density(step_length):
        W, mu, sigma = (value + step_length * steps[name] for name, value in displaced.items())
        return compute_log_posterior(Y, W, mu, sigma, fit.prior)

    with jax.enable_x64(True):
        _, mode_gradient = jax.tree.map(np.asarray, compute_density(mode))
        density, gradient = jax.tree.map(np.asarray, compute_density(displaced))

    assert density == pytest.approx(compute_expected_density(0), rel=1e-10)
    derivative = sum(np.vdot(gradient[name], step) for name, step in steps.items())
    central_difference = (compute_expected_density(1) - compute_expected_density(-1)) / 2
    assert derivative == pytest.approx(central_difference, rel=1e-4)
    assert max(abs(values).max() for values in mode_gradient.values()) < 1e-4
