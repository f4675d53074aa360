"""With 2n < D², the MAP and the methods paragraph belong to the prior that was sampled."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import steadfact as sf
from tests.oracles import mask_random_cells

pytestmark = pytest.mark.filterwarnings("ignore::steadfact.FitWarning")


def find_mode(Y, free_mask):
    """Return W and σ at the mode under a learned scale and the default priors on μ and σ, by SciPy."""
    D, L = free_mask.shape
    std = Y.std(0)
    standardized = (Y - Y.mean(0)) / std

    def unpack(position):
        return position[D:].reshape(D, L) * free_mask, np.exp(position[:D])

    def compute_loss(position):
        W, sigma = unpack(position)
        log_likelihood = stats.multivariate_normal(cov=W @ W.T + np.diag(sigma**2)).logpdf(standardized).sum()
        loading_term = -(L + 1 + D) / 2 * np.linalg.slogdet(np.eye(L) + W.T @ W / 0.7**2).logabsdet
        noise_term = (stats.invgamma.logpdf(sigma**2, 1, scale=0.1) + np.log(sigma)).sum()
        return -(log_likelihood + loading_term + noise_term)

    W, sigma = unpack(optimize.minimize(compute_loss, np.append(np.full(D, -0.5), free_mask / 2)).x)
    return W * std[:, None], sigma * std


@pytest.fixture(scope="module")
def few_rows():
    rng = np.random.default_rng(0)
    loadings = np.kron(np.eye(2), np.full((10, 1), 0.8))
    return (rng.normal(size=(40, 2)) @ loadings.T + 0.6 * rng.normal(size=(40, 20))) * np.arange(1, 21)


@pytest.fixture(scope="module")
def learned_posterior(model, few_rows):
    return sf.sample(model, few_rows[:, :10], 1, draws=100)


def test_map_is_the_mode_under_the_learned_scale(learned_posterior, few_rows):
    W, sigma = find_mode(few_rows[:, :10], np.ones((10, 1)))

    actual = learned_posterior.compare_map()["map"]

    assert_allclose(actual.filter(like="W["), W.ravel(), rtol=1e-4)
    assert_allclose(actual.filter(like="sigma["), sigma, rtol=1e-4)


def test_methods_name_the_learned_scale_for_the_mode_and_the_posterior(learned_posterior, tmp_path):
    sf.save(learned_posterior, tmp_path / "posterior.nc")

    for posterior in (learned_posterior, sf.load(tmp_path / "posterior.nc")):
        methods = posterior.describe_methods()
        assert "mode under Prior() with a learnt loading scale" in methods
        assert "posterior under Prior() with a learnt loading scale" in methods
        assert "Wishart" in methods
        assert "fixed one" not in str(posterior)


def test_posterior_saved_with_a_fixed_scale_map_says_so(learned_posterior):
    data = learned_posterior._data
    state = {name: getattr(value, "values", value) for name, value in data.to_state().items()}
    state |= {"sites": {}, "site_transforms": {}, "sample_stats": {}, "diagnostics": None}
    del state["has_fixed_scale_map"]

    assert "the MAP keeps the fixed one" in sf.Posterior.from_state(state).notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["diagonal", pytest.param("isotropic", marks=pytest.mark.exhaustive)])
def test_map_is_the_fit_of_its_own_model_in_the_axes_of_the_draws(few_rows, noise):
    Y = mask_random_cells(np.insert(few_rows / few_rows.std(0), 3, 1.0, axis=1), 0.05)
    model = sf.FactorAnalysis(
        prior=sf.Prior(mean_location=1, mean_scale=0.5), noise=noise, rotation="oblimin"
    )

    posterior = sf.sample(model, Y, 2, draws=100)

    expected = posterior.map.model.fit(Y, 2)
    assert isinstance(posterior.map.model.prior, sf.ARD)
    assert_allclose(posterior.map.covariance(), expected.covariance(), atol=1e-5)
    assert_allclose(posterior.map.mean, expected.mean, atol=1e-5)
    assert posterior.map.log_likelihood == pytest.approx(expected.log_likelihood)
    mean_loadings = posterior.idata.posterior["W"].mean(("chain", "draw"))
    assert_allclose(posterior.map.loadings, mean_loadings, atol=0.3)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_map_of_a_pattern_is_the_mode_under_the_learned_scale(few_rows):
    free_mask = np.kron(np.eye(2), np.ones((10, 1)))
    W, _ = find_mode(few_rows, free_mask)

    posterior = sf.sample(
        sf.FactorAnalysis(prior=sf.Pattern(free_mask, correlated=False)), few_rows, 2, sampler="svi"
    )

    assert_allclose(posterior.map.loadings, W, rtol=1e-4)


def test_exported_loadings_and_scores_of_wide_data_have_the_planted_size(model, tmp_path):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(30, 1))
    Y = 0.7 * scores / scores.std() + 0.7 * rng.normal(size=(30, 200))
    sf.save(sf.sample(model, Y, 1, draws=100), tmp_path / "posterior.nc")

    sf.write_tables(sf.load(tmp_path / "posterior.nc"), tmp_path / "tables", data=Y)

    assert pd.read_csv(tmp_path / "tables/standardized_loadings.csv")["F1"].mean() == pytest.approx(
        0.7, abs=0.05
    )
    assert pd.read_csv(tmp_path / "tables/factor_scores.csv")["F1"].std() == pytest.approx(1, abs=0.1)
