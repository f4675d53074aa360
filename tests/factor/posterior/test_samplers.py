"""The samplers against each other, and on real data."""

import arviz as az
import numpy as np
import pytest
from measure import record_compilations

import steadfact as sf
from tests.oracles import mask_random_cells

pytestmark = pytest.mark.slow


def compute_identified_quantities(posterior):
    draws = posterior.idata.posterior
    W, mu, sigma = (draws[name].to_numpy() for name in ("W", "mu", "sigma"))
    return np.concatenate([(W @ W.mT).reshape(*W.shape[:2], -1), W[..., 0], mu, sigma], -1)


def assert_gibbs_matches_nuts(model, Y):
    """Compare every mean and standard deviation, in units of the Monte Carlo error."""
    gibbs = compute_identified_quantities(sf.sample(model, Y, 2, sampler="gibbs", draws=3000))
    nuts = compute_identified_quantities(sf.sample(model, Y, 2, sampler="nuts", draws=3000))
    for method, statistic in (("mean", np.mean), ("sd", np.std)):
        errors = [az.mcse(draws, method=method, chain_axis=0, draw_axis=1) for draws in (gibbs, nuts)]
        assert (abs(statistic(gibbs, (0, 1)) - statistic(nuts, (0, 1))) / np.hypot(*errors)).max() < 4.5


@pytest.mark.parametrize(
    ("row_count", "missing_fraction"), [(60, 0), pytest.param(150, 0.15, marks=pytest.mark.exhaustive)]
)
def test_gibbs_matches_nuts(model, table, row_count, missing_fraction):
    assert_gibbs_matches_nuts(model, mask_random_cells(table.iloc[:row_count, :6], missing_fraction))


@pytest.mark.exhaustive
def test_gibbs_matches_nuts_under_ard_with_isotropic_noise(table):
    model = sf.FactorAnalysis(prior=sf.ARD(), noise="isotropic")

    assert_gibbs_matches_nuts(model, (table / table.std()).iloc[:60, :6])


@pytest.fixture(scope="module")
def svi_posterior(model, table):
    return sf.sample(model, table, 3, sampler="svi")


def test_svi_is_close_to_gibbs(svi_posterior, posterior):
    expected = posterior.summary()

    actual = svi_posterior.summary()

    assert posterior.sampler == "gibbs"
    assert (abs(actual["mean"] - expected["mean"]) / expected["sd"]).max() < 0.5
    assert (actual["sd"] / expected["sd"]).between(0.7, 1.3).all()


def test_svi_is_labeled_approximate(svi_posterior):
    assert svi_posterior.approximate
    assert not svi_posterior.converged
    assert "APPROXIMATE" in str(svi_posterior)
    assert "APPROXIMATE" in svi_posterior.idata.attrs["verdict"]


@pytest.mark.usefixtures("svi_posterior")
def test_svi_compiles_nothing_for_new_data_and_seed(model, table):
    with record_compilations() as compiled_names:
        sf.sample(model, 2 * table + 1, 3, sampler="svi", seed=1)

    assert compiled_names == []


@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("holzinger", 3),
        pytest.param("bfi", 5, marks=pytest.mark.exhaustive),
        pytest.param("zebrafish", 5, marks=pytest.mark.exhaustive),
    ],
)
def test_real_data_converge_by_default(model, public_datasets, name, rank):
    posterior = sf.sample(model, public_datasets[name], rank)

    varying_draws = posterior.idata.posterior.to_dataset().isel(feature=posterior.map.scale > 0)
    assert max(r_hat.max() for r_hat in az.rhat(varying_draws).values()) <= 1.01
    assert min(ess.min() for ess in az.ess(varying_draws).values()) >= 400
    assert not posterior.idata.sample_stats["diverging"].any()
    assert (posterior.effective_rows < posterior.map.n) == (name == "zebrafish")
