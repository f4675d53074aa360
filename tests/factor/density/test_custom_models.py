"""Users' models with additional sites, other symmetries, or a custom likelihood."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr

import steadfact as sf
from steadfact import blocks
from steadfact.factor.posterior.sampler_inputs import build_sampler_inputs

pytestmark = pytest.mark.slow


def sample_with_additional_sites(data, rank):
    W = numpyro.sample("W", blocks.normal(data, rank))
    offsets = numpyro.sample("offsets", dist.Normal(0, 0.1).expand([rank]))
    mu = numpyro.sample("base", blocks.mean(data)).at[:rank].add(offsets)
    numpyro.deterministic("contrast", mu[:rank] - mu[-rank:])
    numpyro.deterministic("submatrix", (W @ W.T)[:rank, :rank])
    numpyro.deterministic("standardized", W / data.scale[:, None])
    numpyro.deterministic("gram", W.T @ W)
    numpyro.deterministic("explained", (W**2).sum(0))
    data.observe(W, mu, numpyro.sample("sigma", blocks.noise(data)))


def sample_with_custom_likelihood(data, rank):
    W = numpyro.sample("W", blocks.normal(data, rank))
    mu = numpyro.sample("mu", blocks.mean(data))
    sigma = numpyro.sample("sigma", blocks.noise(data))
    numpyro.sample("likelihood", dist.LowRankMultivariateNormal(mu, W, 4 * sigma**2), obs=data.Y)


@pytest.mark.parametrize("rotation", ["varimax", pytest.param("oblimin", marks=pytest.mark.exhaustive)])
def test_additional_sites_are_aligned_or_dropped(table, rotation):
    Y = table.iloc[:, :6]

    posterior = sf.sample(sf.FactorAnalysis(prior=sample_with_additional_sites, rotation=rotation), Y, 2)

    draws = posterior.idata_with("prior", draws=100).posterior
    W = draws["W"].to_numpy()
    mu = draws["mu"].to_numpy()
    Phi = draws["Phi"].to_numpy() if "Phi" in draws else np.eye(2)
    assert np.allclose(draws["contrast"], mu[..., :2] - mu[..., -2:])
    assert np.allclose(draws["offsets"], (mu - draws["base"].to_numpy())[..., :2])
    assert "factor" not in draws["contrast"].dims
    assert np.allclose(draws["submatrix"], (W @ Phi @ W.mT)[..., :2, :2])
    assert "explained" not in draws
    assert "explained" in str(posterior)
    if rotation == "varimax":
        assert np.allclose(draws["standardized"], W / Y.std(ddof=0).to_numpy()[:, None])
        assert np.allclose(draws["gram"], W.mT @ W)
        assert "gram[F1, F2]" in posterior.summary().index
    else:
        assert "gram" not in draws


def test_weak_sign_preference_sets_the_map_and_warns_of_the_other_mode(table):
    model = sf.FactorAnalysis(prior=sf.Prior(W=dist.Normal(-0.1, 2)))

    with pytest.warns(sf.FitWarning, match="Several modes"):
        posterior = sf.sample(model, table.iloc[:, :3], 1, draws=100)

    assert (posterior.map.loadings < 0).all()


def test_modes_that_differ_only_by_a_rotation_get_chains():
    rng = np.random.default_rng(0)
    angles = np.deg2rad(np.repeat([0, 45, 90, 135], 4))
    Y = 0.8 * rng.normal(size=(20000, 2)) @ [np.cos(angles), np.sin(angles)]
    Y += 0.6 * rng.normal(size=Y.shape)
    problem = sf.FactorAnalysis(prior=sf.Horseshoe()).prepare_rows(Y)

    inputs = build_sampler_inputs(problem, 2, chain_count=4, draw_count=10, seed=0)

    assert sf.factor_match_score(inputs.modes[0], inputs.modes[1]) == pytest.approx(0.5**0.5, abs=0.05)


def test_loo_rejects_a_custom_likelihood(table):
    model = sf.FactorAnalysis(prior=sample_with_custom_likelihood)
    posterior = sf.sample(model, table.iloc[:100, :3], 1, sampler="svi")

    with pytest.raises(ValueError, match="has its own"):
        posterior.loo()


def test_bifactor_pattern_of_25_variables_recovers_the_planted_loadings():
    rng = np.random.default_rng(0)
    expected = np.hstack([rng.uniform(0.4, 0.6, (25, 1)), np.kron(np.eye(5), np.full((5, 1), 0.5))])
    Y = rng.normal(size=(5000, 6)) @ expected.T + 0.6 * rng.normal(size=(5000, 25))

    fit = sf.FactorAnalysis(prior=sf.Pattern(expected != 0, correlated=False)).fit(Y, 6)

    assert fit.converged
    assert np.allclose(fit.loadings, expected, atol=0.06)


def test_site_names_that_xarray_forbids_are_renamed(table, tmp_path):
    locations = {"h/tau": 10, "h.tau": 20, "factor": 30, "a/b/c": 40}

    def sample_with_scoped_sites(data, rank):
        sf.Prior()(data, rank)
        for name, location in locations.items():
            numpyro.sample(name, dist.Normal(location, 0.1).expand([2]))

    model = sf.FactorAnalysis(prior=sample_with_scoped_sites)
    posterior = sf.sample(model, table.iloc[:, :3], 1, sampler="svi", draws=50)
    posterior.to_netcdf(tmp_path / "idata.nc")
    sf.save(posterior, tmp_path / "posterior.nc")

    trees = [
        posterior.idata,
        xr.load_datatree(tmp_path / "idata.nc"),
        sf.load(tmp_path / "posterior.nc", functions=[sample_with_scoped_sites]).idata,
    ]
    groups = [tree.posterior for tree in trees] + [posterior.idata_with("prior").prior]
    for group in groups:
        for name, expected in {"h.tau_": 10, "h.tau": 20, "factor_": 30, "a.b.c": 40}.items():
            assert group[name].mean() == pytest.approx(expected, abs=0.1)
