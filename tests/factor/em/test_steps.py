"""The unaccelerated E and M steps, compared with a dense row-by-row implementation of the equations."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from steadfact.factor.em.steps import compute_complete_sums, e_step, m_step
from steadfact.factor.parameters import StandardizedParameters


def run_dense_step(Y, W, sigma2):
    covariance = W @ W.T + np.diag(sigma2)
    gain = W.T @ np.linalg.inv(covariance)
    Sigma_z = np.eye(W.shape[1]) - gain @ W
    E = [gain @ y for y in Y]
    sum_Eii = sum(Sigma_z + np.outer(e, e) for e in E)
    sum_yE = sum(np.outer(y, e) for y, e in zip(Y, E, strict=True))
    new_W = sum_yE @ np.linalg.inv(sum_Eii)
    return {
        "Sigma_z": Sigma_z,
        "E": np.array(E),
        "mean_Eii": sum_Eii / len(Y),
        "W": new_W,
        "sigma2": np.diag(Y.T @ Y - new_W @ sum_yE.T) / len(Y),
    }


@jax.jit
def run_em_step(Y, W, sigma2):
    latent = e_step(Y, W, sigma2)
    sums = compute_complete_sums(Y, (Y**2).mean(0), latent)
    update = m_step(sums, StandardizedParameters(W=W, sigma2=sigma2))
    return {
        "Sigma_z": latent.Sigma_z,
        "E": latent.E,
        "mean_Eii": latent.mean_Eii,
        "W": update.W,
        "sigma2": update.sigma2,
    }


@pytest.mark.parametrize(("n", "D"), [(40, 7), (8, 15)])
@pytest.mark.parametrize("seed", range(4))
def test_steps_match_equations_and_increase_likelihood(n, D, seed):
    rng = np.random.default_rng(seed)
    Y = rng.normal(size=(n, D)) @ rng.normal(size=(D, D))
    Y -= Y.mean(0)
    W = rng.normal(size=(D, 3))
    sigma2 = rng.uniform(0.2, 3, D)
    log_likelihoods = []
    for _ in range(25):
        log_likelihoods.append(multivariate_normal(cov=W @ W.T + np.diag(sigma2)).logpdf(Y).sum())
        with jax.enable_x64(True):
            actual = jax.tree.map(np.array, run_em_step(Y, W, sigma2))
        for name, expected in run_dense_step(Y, W, sigma2).items():
            assert_allclose(actual[name], expected, rtol=1e-8, atol=1e-10, err_msg=name)
        W = actual["W"]
        sigma2 = actual["sigma2"]
    assert np.diff(log_likelihoods).min() > 0
