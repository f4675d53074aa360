"""The variance that each of several correlated factors explains."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import steadfact as sf


def fit_close_factors(rank, seed):
    """Fit promax to three factors that correlate at 0.8."""
    rng = np.random.default_rng(seed)
    scores = rng.multivariate_normal(np.zeros(3), 0.8 + 0.2 * np.eye(3), 300)
    rows = np.repeat(scores, 3, axis=1) + 0.25 * rng.normal(size=(300, 9))
    return sf.FactorAnalysis(rotation="promax").fit(rows, rank)


def compute_signed_shares(fit):
    loadings = fit.standardized_loadings
    return np.diag(fit.factor_correlation @ loadings.T @ loadings)


def test_suppressor_factor_explains_no_variance():
    fits = (fit_close_factors(4, seed) for seed in range(30))
    fit = next(fit for fit in fits if compute_signed_shares(fit).min() < -0.01)
    shares = compute_signed_shares(fit)

    table = fit.variance_explained()

    assert table["variance"][shares < 0].tolist() == [0]
    assert table["cumulative"].iloc[-1] == pytest.approx(1 - fit.uniquenesses.mean(), abs=1e-6)
    assert_allclose(table["variance"][:3] / table["variance"].iloc[0], shares[:3] / shares[0])


def test_positive_shares_are_the_conventional_ones():
    fit = fit_close_factors(3, seed=0)

    assert_allclose(fit.variance_explained()["variance"], compute_signed_shares(fit))
