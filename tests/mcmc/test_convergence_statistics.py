"""R-hat, bulk ESS and tail ESS against ArviZ."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import signal

from steadfact.mcmc.convergence_statistics import compute_convergence_statistics, compute_r_hat_and_ess


def test_r_hat_and_ess_match_arviz():
    rng = np.random.default_rng(0)
    autocorrelations = (0, 0.5, 0.9, -0.3)
    normal = np.stack([signal.lfilter([1], [1, -a], rng.normal(size=(4, 1001))) for a in autocorrelations])
    skewed = np.exp(normal)
    tied = normal.round()
    unequal_variance = normal * [[1], [1], [1], [2]]
    series = np.concatenate([normal, skewed, tied, unequal_variance])

    r_hat, ess = compute_r_hat_and_ess(series)

    assert r_hat == pytest.approx(az.rhat(series, chain_axis=1, draw_axis=2), abs=1e-4)
    assert ess == pytest.approx(az.ess(series, chain_axis=1, draw_axis=2), rel=0.01)


@pytest.mark.parametrize(("chain_count", "draw_count"), [(4, 1000), (4, 1001), (1, 500)])
def test_tail_ess_matches_arviz(chain_count, draw_count):
    noise = np.random.default_rng(0).normal(size=(4, chain_count, draw_count))
    normal = np.stack(
        [signal.lfilter([1], [1, -a], row) for a, row in zip((0, 0.5, 0.9, -0.3), noise, strict=True)]
    )
    series = np.concatenate([normal, np.exp(normal), normal.round(), normal.clip(max=0), normal.clip(0)])
    expected = az.ess(xr.DataArray(series, dims=("quantity", "chain", "draw"), name="x"), method="tail")

    *_, tail_ess = compute_convergence_statistics(series)

    assert tail_ess == pytest.approx(expected.to_numpy(), rel=1e-3)
