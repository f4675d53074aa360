"""NUTS on a normal distribution, with no factor model."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steadfact.mcmc.convergence_statistics import compute_r_hat_and_ess
from steadfact.mcmc.nuts import NutsChains

MEAN = np.array([1.0, -200.0, 0.03])
STD = np.array([1.0, 50.0, 0.01])
CORRELATION = np.array([[1, 0.95, 0], [0.95, 1, 0], [0, 0, 1]])


class NormalArguments(NamedTuple):
    mean: np.ndarray
    precision: np.ndarray
    upper_bound: float  # The density is zero where the first coordinate exceeds it.


@dataclass(frozen=True)
class NormalDensity:
    def compute_potential(self, arguments, position):
        deviation = position - arguments.mean
        potential = deviation @ arguments.precision @ deviation / 2
        return jnp.where(position[0] > arguments.upper_bound, jnp.inf, potential)

    def compute_values(self, arguments, position):
        return {"position": position}


@pytest.fixture(autouse=True)
def _float64_scope():
    with jax.enable_x64(True):
        yield


def create_chains(seed=0, upper_bound=np.inf):
    precision = np.linalg.inv(CORRELATION) / np.outer(STD, STD)
    arguments = NormalArguments(mean=MEAN, precision=precision, upper_bound=np.float64(upper_bound))
    # The initial scales are wrong by up to a factor of 5, which the warm-up must correct.
    scales = STD * [5, 0.2, 1]
    return NutsChains(NormalDensity(), arguments, np.tile(MEAN, (4, 1)), scales, np.random.default_rng(seed))


def test_draws_have_the_moments_of_the_target():
    draws = create_chains().collect_draws(2000)

    standardized = (draws.values["position"] - MEAN) / STD
    assert standardized.shape == (4, 2000, 3)
    assert_allclose(standardized.mean((0, 1)), 0, atol=0.06)
    assert_allclose(np.cov(standardized.reshape(-1, 3).T), CORRELATION, atol=0.08)
    r_hat, ess = compute_r_hat_and_ess(np.moveaxis(standardized, -1, 0))
    assert r_hat.max() < 1.01
    assert ess.min() > 3000
    assert not draws.statistics["diverging"].any()
    assert draws.statistics["acceptance_rate"].mean() == pytest.approx(0.9, abs=0.05)


def test_lp_is_the_log_density_of_each_draw():
    draws = create_chains().collect_draws(10)

    standardized = (draws.values["position"] - MEAN) / STD
    expected = -np.vecdot(standardized @ np.linalg.inv(CORRELATION), standardized) / 2
    assert_allclose(draws.statistics["lp"], expected)


def test_thinning_keeps_every_kth_draw_and_every_divergence():
    unthinned = create_chains(upper_bound=2.5).collect_draws(300)
    thinned = create_chains(upper_bound=2.5).collect_draws(100, steps_per_draw=3)

    assert_array_equal(thinned.values["position"], unthinned.values["position"][:, 2::3])
    expected = unthinned.statistics["diverging"].reshape(4, 100, 3).any(2)
    assert expected.any()
    assert_array_equal(thinned.statistics["diverging"], expected)


def test_target_acceptance_can_be_increased_twice():
    chains = create_chains()
    initial_step_size = chains.collect_draws(10).statistics["step_size"].mean()

    assert [chains.increase_target_acceptance() for _ in range(3)] == [True, True, False]

    statistics = chains.collect_draws(200).statistics
    assert statistics["step_size"].mean() < initial_step_size / 2
    assert statistics["acceptance_rate"].mean() > 0.98


def test_zero_density_at_the_initial_positions_raises():
    with pytest.raises(ValueError, match="zero or undefined"):
        create_chains(upper_bound=-1e6)


def test_trees_at_the_maximum_depth_are_marked():
    chains = create_chains()
    assert not chains.collect_draws(25).statistics["reached_max_treedepth"].any()

    # No trajectory of 1023 such steps is long enough for a U-turn.
    chains._state = chains._state._replace(log_step_size=np.float64(-20))
    statistics = chains.collect_draws(5, steps_per_draw=2).statistics

    assert (statistics["n_steps"] == 2**10 - 1).all()
    assert statistics["reached_max_treedepth"].all()
