"""Pointwise likelihoods, predictions, scores and leave-one-out comparison."""

import numpy as np
import pytest

import steadfact as sf
from tests.oracles import compute_row_log_densities, mask_random_cells


def test_log_likelihood_with_missing_cells_constants_and_correlated_factors(table):
    Y = mask_random_cells(table, 0.1).assign(constant=3.0)
    Y.iloc[5] = np.nan

    tree = sf.sample(sf.FactorAnalysis(rotation="promax"), Y, 3).idata_with("log_likelihood", draws=5)

    draw = tree.posterior.isel(chain=1, draw=2)
    W, mu, sigma, Phi = (draw[name].to_numpy() for name in ("W", "mu", "sigma", "Phi"))
    covariance = W @ Phi @ W.T + np.diag(sigma**2)
    expected = compute_row_log_densities(Y.drop(5).iloc[:, :9], mu[:9], covariance[:9, :9])
    assert np.allclose(tree.log_likelihood["Y"][1, 2], expected)
    assert mu[9] == 3
    assert not covariance[9].any()


def test_predictions_have_the_moments_of_the_data_and_of_the_prior(posterior, table):
    scale = table.std(ddof=0).to_numpy()

    tree = posterior.idata_with("posterior_predictive", "prior_predictive", draws=200)

    rows = tree.posterior_predictive["Y"].to_numpy().reshape(-1, 9)
    assert np.allclose(np.cov((rows / scale).T), table.cov() / np.outer(scale, scale), atol=0.08)
    assert np.allclose(tree.prior["W"].std(("chain", "draw", "factor")), scale, rtol=0.08)
    assert np.allclose(tree.prior_predictive["Y"].std(("chain", "draw", "row")), 10.2 * scale, rtol=0.1)


def test_scores_of_new_rows_match_the_latent_posterior_at_the_map(posterior, table):
    new_rows = table.iloc[:20, ::-1].set_axis(list("ABCDEFGHIJKLMNOPQRST"))

    z = posterior.scores(new_rows)

    assert list(z["row"]) == list(new_rows.index)
    assert np.allclose(z.mean(("chain", "draw")), posterior.map.transform(new_rows), atol=0.06)
    variances = z.var(("chain", "draw")).mean("row")
    assert np.allclose(variances, np.diag(posterior.map.latent_covariance), rtol=0.2)


def test_loo_prefers_the_true_rank(model, table):
    Y = table.iloc[:, :6]

    comparison = sf.compare_loo(model, Y, [1, 2])

    assert list(comparison["rank"]) == [2, 1]
    assert comparison["elpd_diff"][1] > 4 * comparison["dse"][1]
    # With many rows, LOO approaches Akaike's criterion.
    assert comparison["elpd"][0] == pytest.approx(-sf.FactorAnalysis().fit(Y, 2).statistics.aic / 2, abs=3)
