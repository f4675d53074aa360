"""The example NumPyro models in models/."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import steadfact as sf

MODEL_DIRECTORY = Path(__file__).parents[2] / "models"
MODEL_NAMES = sorted(path.stem for path in MODEL_DIRECTORY.glob("*.py"))
SAMPLE_DIMS = ("chain", "draw")
RANK = 2


def compute_mean_covariance(draws):
    W = draws["W"].to_numpy()
    Phi = draws["Phi"].to_numpy() if "Phi" in draws else np.eye(RANK)
    return (W @ Phi @ W.mT).mean((0, 1)) + np.diag((draws["sigma"] ** 2).mean(SAMPLE_DIMS))


def assert_model_structure(name, posterior, Y):
    draws = posterior.idata.posterior
    W = draws["W"].to_numpy()
    if name in ("marginal", "latent"):
        expected = sf.FactorAnalysis(prior=sf.Prior()).fit(Y, RANK)
        assert np.allclose(posterior.map.loadings, expected.loadings, atol=1e-4)
    match name:
        case "latent":
            assert np.allclose(draws["z"].mean(SAMPLE_DIMS), posterior.map.transform(Y), atol=0.15)
        case "orthogonal":
            assert np.allclose((W.mT @ W)[..., 0, 1], 0)
        case "pattern":
            assert not W[..., 3:, 0].any()
            assert "Phi" in draws
        case "triangular":
            is_structural_zero = (W[..., 1] == 0).all((0, 1))
            assert is_structural_zero.sum() == 1
        case "student":
            assert draws["freedom"].median() > 15


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_readme_links_to_model(name):
    assert f"({name}.py)" in (MODEL_DIRECTORY / "README.md").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sampler"),
    [
        # NUTS needs minutes for a latent z in each row.
        *((name, "svi" if name == "latent" else "auto") for name in MODEL_NAMES),
        pytest.param("latent", "auto", marks=pytest.mark.exhaustive),
    ],
)
def test_posterior_reproduces_correlations_and_has_model_structure(table, name, sampler):
    Y = table.iloc[:200, :6]
    numpyro_model = runpy.run_path(MODEL_DIRECTORY / f"{name}.py")["model"]

    posterior = sf.sample(sf.FactorAnalysis(prior=numpyro_model), Y, RANK, sampler=sampler)

    covariance = compute_mean_covariance(posterior.idata.posterior)
    assert np.allclose(covariance / np.outer(Y.std(), Y.std()), Y.corr(), atol=0.13)
    assert (posterior.compare_map()["distance"].dropna().abs() < 1.5).all()
    assert_model_structure(name, posterior, Y)
