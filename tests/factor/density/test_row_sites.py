"""Models that sample a site for each row: `fit` refuses them, and `sample` integrates the sites out."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS

import steadfact as sf

ROW_COUNT = 200
LOADINGS = np.full((6, 1), 0.7)


def simulate_counts(W, mu=1.0, row_count=ROW_COUNT):
    rng = np.random.default_rng(0)
    return rng.poisson(np.exp(rng.normal(size=(row_count, W.shape[1])) @ W.T + mu)).astype(float)


def sample_counts(Y, z):
    D = Y.shape[1]
    W = numpyro.sample("W", dist.Normal().expand((D, z.shape[1])))
    mu = numpyro.sample("mu", dist.Normal(0, 5).expand((D,)))
    numpyro.deterministic("sigma", jnp.ones(D))
    numpyro.sample("counts", dist.Poisson(jnp.exp(z @ W.T + mu)), obs=Y)


def sample_poisson(data, rank):
    sample_counts(data.Y, numpyro.sample("state", dist.Normal().expand((len(data.Y), rank))))


def sample_transposed(data, rank):
    sample_counts(data.Y, numpyro.sample("state", dist.Normal().expand((rank, len(data.Y)))).T)


def sample_flattened(data, rank):
    sample_counts(
        data.Y, numpyro.sample("state", dist.Normal().expand([len(data.Y) * rank])).reshape(-1, rank)
    )


def sample_fixed_row_count(data, rank):
    with numpyro.plate("rows", ROW_COUNT):
        z = numpyro.sample("state", dist.Normal().expand([rank]).to_event(1))
    sample_counts(data.Y, z)


@pytest.mark.parametrize(
    "model", [sample_poisson, sample_transposed, sample_flattened, sample_fixed_row_count]
)
def test_fit_refuses_and_names_the_site(model):
    with pytest.raises(ValueError, match=r"for each row at the site\(s\) \['state'\]"):
        sf.FactorAnalysis(prior=model).fit(simulate_counts(LOADINGS), 2)


def test_fit_refuses_sites_that_a_loop_over_the_rows_samples():
    def sample_in_loop(data, rank):
        rows = [numpyro.sample(f"state_{row}", dist.Normal().expand([rank])) for row in range(len(data.Y))]
        sample_counts(data.Y, jnp.stack(rows))

    with pytest.raises(ValueError, match=r"site\(s\) \['state_0', 'state_1'"):
        sf.FactorAnalysis(prior=sample_in_loop).fit(simulate_counts(LOADINGS, row_count=8), 1)


def test_select_rank_refuses_and_names_the_site():
    with pytest.raises(ValueError, match=r"for each row at the site\(s\) \['state'\]"):
        sf.select_rank(sf.FactorAnalysis(prior=sample_poisson), simulate_counts(LOADINGS), [1, 2], repeats=1)


@pytest.mark.slow
def test_site_named_z_with_as_many_entries_as_rows_by_coincidence_is_fitted():
    def sample_noncentered(data, rank):
        z = numpyro.sample("z", dist.Normal().expand((len(data.variables), rank)))
        W = numpyro.deterministic("W", z * data.prior.loading_scale[:, None])
        mu = numpyro.sample("mu", sf.blocks.mean(data))
        sigma = numpyro.sample("sigma", sf.blocks.noise(data))
        numpyro.sample("rows", dist.LowRankMultivariateNormal(mu, W, sigma**2), obs=data.Y)

    Y = simulate_counts(LOADINGS, mu=3, row_count=6)

    fit = sf.FactorAnalysis(prior=sample_noncentered).fit(Y, 1)

    assert_allclose(fit.loadings, sf.FactorAnalysis(prior=sf.Prior()).fit(Y, 1).loadings, rtol=1e-4)


@pytest.fixture(scope="module")
def poisson_posterior():
    return sf.sample(sf.FactorAnalysis(prior=sample_poisson), simulate_counts(LOADINGS), 1)


@pytest.mark.slow
def test_posterior_matches_plain_numpyro(poisson_posterior):
    Y = simulate_counts(LOADINGS)
    kernel = NUTS(lambda: sample_counts(Y, numpyro.sample("z", dist.Normal().expand((ROW_COUNT, 1)))))
    mcmc = MCMC(kernel, num_warmup=500, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    expected = abs(np.asarray(mcmc.get_samples()["W"]))

    W = poisson_posterior.idata.posterior["W"].to_numpy()

    assert poisson_posterior.converged
    assert_allclose(W.mean((0, 1)), expected.mean(0), atol=0.015)
    assert_allclose(W.std((0, 1)), expected.std(0), rtol=0.15)
    assert_allclose(W.mean((0, 1)), LOADINGS, atol=0.15)


@pytest.mark.slow
def test_map_has_the_row_sites_integrated_out(poisson_posterior, tmp_path):
    sf.save(poisson_posterior, tmp_path / "posterior.nc")
    sf.write_report(poisson_posterior, tmp_path / "report.html")

    for posterior in (poisson_posterior, sf.load(tmp_path / "posterior.nc", functions=[sample_poisson])):
        assert_allclose(posterior.map.loadings, LOADINGS, atol=0.15)
        assert posterior.compare_map()["distance"].abs().max() < 0.5
        assert "state" in posterior.notes[0]
        assert "marginal posterior" in posterior.describe_methods()
        assert "EM" not in posterior.describe_methods()


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("model", [sample_poisson, sample_transposed])
def test_two_factors_of_large_counts_are_recovered_and_aligned(model):
    expected = np.kron(np.eye(2), np.full((4, 1), 0.3)) * [1.2, 1]

    posterior = sf.sample(sf.FactorAnalysis(prior=model), simulate_counts(expected, mu=4), 2)

    assert posterior.converged
    assert_allclose(posterior.idata.posterior["W"].mean(("chain", "draw")), expected, atol=0.06)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_normal_rows_in_large_units_match_the_marginal_model(table):
    def sample_normal_rows(data, rank):
        W = numpyro.sample("W", sf.blocks.normal(data, rank))
        mu = numpyro.sample("mu", sf.blocks.mean(data))
        sigma = numpyro.sample("sigma", sf.blocks.noise(data))
        z = numpyro.sample("z", dist.Normal().expand((len(data.Y), rank)))
        numpyro.sample("rows", dist.Normal(z @ W.T + mu, sigma), obs=data.Y)

    Y = 1000 * table.iloc[:200, :6].assign(constant=1.0)
    expected = sf.sample(sf.FactorAnalysis(rotation="oblimin"), Y, 2).compare_map()

    actual = sf.sample(sf.FactorAnalysis(prior=sample_normal_rows, rotation="oblimin"), Y, 2).compare_map()

    assert (abs(actual["mean"] - expected["mean"]) / expected["sd"]).max() < 0.2
    assert (abs(actual["map"] - expected["map"]) / expected["sd"]).max() < 0.7


@pytest.mark.slow
def test_start_is_found_on_the_scale_of_a_log_link():
    model = sf.FactorAnalysis(prior=sample_poisson)

    posterior = sf.sample(model, simulate_counts(LOADINGS, mu=7), 1, sampler="svi")

    assert_allclose(posterior.map.loadings, LOADINGS, atol=0.1)
    assert_allclose(posterior.map.mean, 7, atol=0.15)
