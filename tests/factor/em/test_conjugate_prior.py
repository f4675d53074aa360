"""The MAP under the conjugate prior, compared with the log posterior as the manual defines it."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfact as sf
from steadfact.factor.em.e_step import compute_complete_expectation
from steadfact.factor.em.e_step_missing import compute_missing_expectation
from steadfact.factor.em.steps import PriorTerms, m_step
from steadfact.factor.parameters import Hyperparameters, StandardizedParameters
from tests.oracles import compute_log_posterior, compute_max_gradient, mask_random_cells

MAP_MODEL = sf.FactorAnalysis(prior=sf.Prior())
CUSTOM_SETTINGS = {
    "loading_scale": 0.7,
    "mean_location": 4.0,
    "mean_scale": 0.3,
    "noise_shape": 5,
    "noise_scale": 9,
}


def compute_default_settings(Y, isotropic):
    """Return the defaults from the manual's table, for data with fewer than 10 rows for each variable."""
    row_count, variable_count = Y.shape
    std = np.nanstd(Y, 0)
    return {
        "loading_scale": std * np.sqrt(10 * variable_count / row_count),
        "mean_location": np.nanmean(Y, 0),
        "mean_scale": 10 * std,
        "noise_shape": 1,
        "noise_scale": 0.1 * (std.min() if isotropic else std) ** 2,
    }


@pytest.mark.parametrize("noise", ["diagonal", "isotropic"])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize("settings", [{}, CUSTOM_SETTINGS], ids=["default", "custom"])
def test_map_is_stationary(table, settings, missing_fraction, noise):
    Y = mask_random_cells(table[:80].to_numpy(), missing_fraction)
    isotropic = noise == "isotropic"
    prior = Hyperparameters(**(compute_default_settings(Y, isotropic) | settings))

    fit = sf.FactorAnalysis(prior=sf.Prior(**settings), noise=noise).fit(Y, rank=3)

    assert compute_max_gradient(Y, fit, prior, isotropic) < 1e-3
    assert compute_max_gradient(Y, fit, None, isotropic) > 0.1
    log_likelihood = compute_log_posterior(Y, fit.loadings, fit.mean, fit.noise_variance**0.5)
    assert fit.log_likelihood == pytest.approx(log_likelihood)


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize("seed", range(3))
def test_each_em_step_increases_log_posterior(missing_fraction, seed):
    n = 30
    D = 6
    rng = np.random.default_rng(seed)
    Y = rng.normal(size=(n, D)) @ rng.normal(size=(D, D))
    Y = mask_random_cells(Y - Y.mean(0), missing_fraction, seed)
    prior = Hyperparameters._make(rng.uniform(0.3, 2, (5, D)))
    prior_terms = PriorTerms(
        loading_precision=1 / prior.loading_scale**2 / n,
        mean_precision=1 / prior.mean_scale**2 / n,
        mean_location=prior.mean_location,
        noise_count=(2 * prior.noise_shape + 1) / n,
        noise_squares=2 * prior.noise_scale / n,
    )

    @jax.jit
    def run_em_step(parameters):
        if missing_fraction:
            blocks = Y.T[None] / n**0.5
            weights = np.full((1, n), n**-0.5)
            expectation = compute_missing_expectation(blocks, weights, np.isfinite(Y).mean(0), parameters)
        else:
            expectation = compute_complete_expectation(jnp.array(Y), Y.var(0), parameters)
        return m_step(expectation.sums, parameters, prior_terms)

    parameters = StandardizedParameters(
        W=rng.normal(size=(D, 2)), sigma2=rng.uniform(0.2, 3, D), mu=rng.normal(size=D)
    )
    log_posteriors = []
    for _ in range(20):
        sigma = np.sqrt(parameters.sigma2)
        log_posteriors.append(compute_log_posterior(Y, parameters.W, parameters.mu, sigma, prior))
        with jax.enable_x64(True):
            parameters = jax.tree.map(np.array, run_em_step(parameters))
    assert np.diff(log_posteriors).min() > 0


def test_map_converges_to_maximum_likelihood_at_rate_one_over_n(table):
    expected = sf.FactorAnalysis().fit(table, rank=3).loadings
    fits = [MAP_MODEL.fit_covariance(table.cov(ddof=0), n, rank=3) for n in (100, 10_000, 1_000_000)]
    errors = np.array([abs(fit.loadings - expected).max() for fit in fits])
    assert_allclose(errors[:-1] / errors[1:], 100, rtol=0.3)


def test_map_is_invariant_to_scale_offset_permutation_and_constant_column(table):
    rng = np.random.default_rng(0)
    column_order = rng.permutation(9)
    scales = 10 ** rng.uniform(-9, 9, 9)
    transformed = ((table + 1e6) * scales).iloc[rng.permutation(len(table)), column_order]

    actual = MAP_MODEL.fit(transformed.assign(constant=2), rank=3).standardized_loadings

    assert_allclose(actual[:-1], MAP_MODEL.fit(table, 3).standardized_loadings[column_order], atol=1e-6)


def test_variables_omitted_from_a_mapping_get_default_settings(table):
    prior = sf.Prior(mean_location={"c": 100}, mean_scale=pd.Series({"c": 1e-6}))
    fit = sf.FactorAnalysis(prior=prior).fit(table, rank=3)
    assert fit.mean[2] == pytest.approx(100)
    assert_allclose(np.delete(fit.prior.mean_location, 2), table.drop(columns="c").mean())


def test_partial_multiindex_label_is_rejected(table):
    data = table.set_axis(pd.MultiIndex.from_product([list("xyz"), range(3)]), axis=1)
    with pytest.raises(ValueError, match=r"names \['x'\]"):
        sf.FactorAnalysis(prior=sf.Prior(loading_scale={"x": 0.01})).fit(data, rank=3)


def test_default_prior_preserves_communalities_of_wide_data(shared):
    Y = pd.read_csv(shared / "factor/golub.csv")
    expected = sf.FactorAnalysis().fit(Y, rank=3).communalities.mean()
    assert MAP_MODEL.fit(Y, rank=3).communalities.mean() == pytest.approx(expected, rel=0.1)


def test_bartlett_scores_ignore_a_zero_factor(holzinger):
    fit = sf.FactorAnalysis(prior=sf.Prior(loading_scale=0.08)).fit(holzinger, rank=4)
    W = fit.loadings[:, :3]
    weighted = W.T / fit.noise_variance

    scores = fit.transform(holzinger.to_numpy(), "bartlett")

    assert_allclose(scores[:, :3].T, np.linalg.solve(weighted @ W, weighted @ (holzinger - fit.mean).T))
    assert not scores[:, 3].any()


def test_default_prior_prevents_heywood_case(holzinger):
    assert MAP_MODEL.fit(holzinger, rank=4).uniquenesses.min() > 0.01


def test_fully_shrunk_factor_is_exactly_zero_and_does_not_replicate(table):
    model = sf.FactorAnalysis(prior=sf.Prior(loading_scale=table.std() / 100), rotation="oblimin")
    assert not model.fit(table, rank=2).loadings.any()
    assert sf.select_rank(model, table, [1, 2], folds=4, repeats=1).rank is None


def test_study_selects_true_rank(table):
    assert sf.select_rank(MAP_MODEL, table, range(2, 5), folds=4, repeats=2).rank == 3
