"""Row posteriors and densities, against the dense multivariate normal distribution."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from steadfact.metrics.row_density import compute_log_densities, compute_row_posteriors


def score_rows(Y, is_observed, W, sigma2):
    posteriors = compute_row_posteriors(Y, is_observed, W, sigma2)
    return posteriors, compute_log_densities(Y, is_observed, W, sigma2, posteriors)


@pytest.mark.parametrize("use_jit", [False, True], ids=["numpy", "jit"])
@pytest.mark.parametrize("has_missing", [False, True], ids=["complete", "missing"])
def test_posteriors_and_densities_match_dense_conditioning(use_jit, has_missing):
    rng = np.random.default_rng(0)
    D, L, row_count = 7, 3, 12
    W = rng.normal(size=(D, L))
    sigma2 = rng.uniform(0.1, 2, D)
    is_observed = rng.random((D, row_count)) > (0.4 if has_missing else 0)
    Y = rng.normal(size=(D, row_count)) * is_observed

    with jax.enable_x64(True):
        score = jax.jit(score_rows) if use_jit else score_rows
        outputs = score(Y, is_observed.astype(float) if has_missing else None, W, sigma2)
    posteriors, log_densities = jax.tree.map(np.asarray, outputs)

    assert posteriors.Sigma_z.shape == (L, L, row_count if has_missing else 1)
    covariances = np.broadcast_to(posteriors.Sigma_z, (L, L, row_count))
    for row, mask in enumerate(is_observed.T):
        covariance = W[mask] @ W[mask].T + np.diag(sigma2[mask])
        gain = np.linalg.solve(covariance, W[mask]).T
        assert_allclose(posteriors.E[:, row], gain @ Y[mask, row], atol=1e-12)
        assert_allclose(covariances[..., row], np.eye(L) - gain @ W[mask], atol=1e-12)
        assert_allclose(log_densities[row], multivariate_normal(cov=covariance).logpdf(Y[mask, row]))


def test_empty_row_has_prior_posterior_and_zero_log_density():
    posteriors, log_densities = score_rows(np.zeros((4, 1)), np.zeros((4, 1)), np.ones((4, 2)), np.ones(4))

    assert_allclose(posteriors.E, 0)
    assert_allclose(posteriors.Sigma_z[..., 0], np.eye(2))
    assert_allclose(log_densities, 0)
