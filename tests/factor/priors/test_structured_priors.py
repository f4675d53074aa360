"""Fits and posteriors under priors that are not conjugate."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import steadfact as sf
from tests.oracles import compute_row_log_densities, mask_random_cells

pytestmark = pytest.mark.slow

HOLZINGER_FACTORS = {"visual": ["x1", "x2", "x3"], "textual": ["x4", "x5", "x6"], "speed": ["x7", "x8", "x9"]}


@pytest.mark.parametrize("prior", [sf.ARD(), sf.Horseshoe()], ids=["ard", "horseshoe"])
def test_shrinkage_prior_selects_three_of_eight_factors(table, planted_loadings, prior):
    posterior = sf.sample(sf.FactorAnalysis(prior=prior), table, 8)

    loadings = posterior.map.standardized_loadings
    assert posterior.active_factors[3] > 0.95
    assert not loadings[:, 3:].any()
    assert sf.factor_match_score(loadings[:, :3], planted_loadings) > 0.99


@pytest.mark.parametrize(
    "prior", [sf.Prior(), pytest.param(sf.ARD(), marks=pytest.mark.exhaustive)], ids=["prior", "ard"]
)
def test_study_selects_planted_rank_and_no_rank_for_noise(table, prior):
    model = sf.FactorAnalysis(prior=prior)
    noise = np.random.default_rng(0).normal(size=table.shape)

    assert sf.select_rank(model, table, range(1, 5)).rank == 3
    assert sf.select_rank(model, noise, range(1, 5)).rank is None


def test_pattern_with_weak_prior_matches_lavaan(public_datasets):
    """The expected values are those of lavaan's standard example."""
    prior = sf.Pattern(HOLZINGER_FACTORS, loading_scale=100)

    fit = sf.FactorAnalysis(prior=prior).fit(public_datasets["holzinger"], 3)

    assert list(fit.factor_names) == list(HOLZINGER_FACTORS)
    assert np.count_nonzero(fit.loadings) == 9
    assert fit.log_likelihood == pytest.approx(-3737.745, abs=0.3)
    assert fit.factor_correlation[np.triu_indices(3, 1)] == pytest.approx([0.459, 0.471, 0.283], abs=0.015)
    assert fit.statistics.degrees_of_freedom == 24


@pytest.mark.exhaustive
def test_pattern_posterior_converges_with_permuted_factors(public_datasets):
    factors = {name: HOLZINGER_FACTORS[name] for name in ("speed", "visual", "textual")}

    posterior = sf.sample(sf.FactorAnalysis(prior=sf.Pattern(factors)), public_datasets["holzinger"], 3)

    correlation = posterior.summary().loc["Phi[speed, visual]"]
    assert correlation["lower"] < 0.471 < correlation["upper"]


@pytest.mark.exhaustive
def test_single_start_of_triangular_prior_reaches_the_likelihood_of_the_plain_prior(table):
    expected = sf.FactorAnalysis(prior=sf.Prior()).fit(table, 4)
    fit = sf.FactorAnalysis(prior=sf.Triangular(), starts=1).fit(table, 4)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=2)


@pytest.mark.exhaustive
def test_triangular_posterior_has_triangular_anchor_rows(public_datasets):
    anchors = ["x1", "x4", "x7"]

    posterior = sf.sample(
        sf.FactorAnalysis(prior=sf.Triangular(anchors=anchors)), public_datasets["holzinger"], 3
    )

    anchor_loadings = posterior.idata.posterior["W"].sel(feature=anchors).to_numpy()
    assert not np.triu(anchor_loadings, 1).any()
    assert (anchor_loadings.diagonal(0, -2, -1) > 0).all()


def test_laplace_map_satisfies_subgradient_conditions(table):
    laplace_scale = 0.05
    step_size = 1e-5
    Y = mask_random_cells(table / table.std(), 0.1)

    fit = sf.FactorAnalysis(prior=sf.Prior(W=dist.Laplace(0, laplace_scale))).fit(Y, 3)

    def compute_log_likelihood(W):
        return compute_row_log_densities(Y, fit.mean, W @ W.T + np.diag(fit.noise_variance)).sum()

    W = fit.loadings
    steps = step_size * np.eye(W.size).reshape(W.size, *W.shape)
    differences = [compute_log_likelihood(W + step) - compute_log_likelihood(W - step) for step in steps]
    gradient = np.reshape(differences, W.shape) / (2 * step_size)
    is_zero = W == 0
    assert fit.log_likelihood == pytest.approx(compute_log_likelihood(W))
    assert is_zero.sum() > 8
    assert np.allclose(gradient[~is_zero], np.sign(W[~is_zero]) / laplace_scale, atol=0.01)
    assert abs(gradient[is_zero]).max() < 1 / laplace_scale


def sample_without_observing(data, rank):
    numpyro.sample("W", sf.blocks.normal(data, rank))


def sample_discrete_loadings(data, rank):
    data.observe(numpyro.sample("W", dist.Bernoulli(0.5).expand((9, rank))), 0, 1)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (sample_without_observing, "data.observe"),
        (sample_discrete_loadings, "discrete"),
        (sf.Prior(W=dist.Normal(np.zeros(5))), "does not broadcast"),
        (sf.Pattern({"f": ["a", "b"]}), "1 factor"),
        (sf.Pattern({"f": ["a", "b"], "g": ["c", "d"], "h": ["e", "z"]}), "'z'"),
        (sf.Triangular(anchors=["a", "a", "b"]), "different anchors"),
    ],
)
def test_invalid_model_raises(table, prior, message):
    with pytest.raises(ValueError, match=message):
        sf.FactorAnalysis(prior=prior).fit(table, 3)
