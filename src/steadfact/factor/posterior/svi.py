"""Stochastic variational inference with a normal guide whose covariance is diagonal plus low-rank.

NumPyro's `SVI` runs on whitened coordinates, (position − mode) / scales, so that one learning rate suits all
parameters in any units.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float
from numpyro.infer import SVI, Trace_ELBO, init_to_mean
from numpyro.infer.autoguide import AutoLowRankMultivariateNormal
from numpyro.optim import ClippedAdam

from steadfact.factor.density.flat_model import HANDLER_LOCK
from steadfact.factor.posterior.draws import Draws
from steadfact.factor.posterior.log_density import DensityArguments, PosteriorDensity, PreparedDensity
from steadfact.mcmc.collection import ProgressCallback
from steadfact.numerics.jit_cache import jit_with_lru_cache

# The optimizer's settings are heuristic. The learning rate decays exponentially.
_STEP_COUNT = 1500
_PARTICLE_PAIR_COUNT = 2
_INITIAL_LEARNING_RATE = 0.1
_FINAL_LEARNING_RATE = 0.002
_MAX_GRADIENT = 100.0
# The loss of a step is noisy, so this many of the last are averaged. Heuristic.
_AVERAGED_LOSS_COUNT = 100
# The rank of the guide's covariance, and its initial standard deviation. Heuristic.
_GUIDE_RANK = 16
_INITIAL_GUIDE_SCALE = 0.37


def _compute_learning_rate(step: Array) -> Array:
    return _INITIAL_LEARNING_RATE * (_FINAL_LEARNING_RATE / _INITIAL_LEARNING_RATE) ** (step / _STEP_COUNT)


@partial(jit_with_lru_cache, static_count=1)
def fit_guide(
    density: PosteriorDensity,
    arguments: DensityArguments,
    mode: Float[Array, " P"],
    scales: Float[Array, " P"],
    seed: int,
) -> tuple[dist.LowRankMultivariateNormal, Float[Array, ""]]:
    """Return the approximate posterior of the whitened coordinates, and its negative evidence lower bound."""

    def sample_coordinates() -> Array:
        # The mask makes this site a flat prior. Its mean is the guide's initial location.
        return numpyro.sample("whitened", dist.Normal().expand(mode.shape).to_event(1).mask(False))

    def run_whitened_model() -> None:
        whitened = sample_coordinates()
        # The guide is symmetric, so a particle's reflection is an equally valid draw. Such antithetic pairs
        # remove most of the noise from the gradient of the guide's location.
        location = numpyro.param(f"{guide.prefix}_loc", jnp.zeros(mode.shape))
        positions = mode + scales * jnp.stack([whitened, 2 * location - whitened])
        # The sites of the user's model must not reach SVI's handlers.
        with numpyro.handlers.block():
            potentials = jax.vmap(partial(density.compute_potential, arguments))(positions)
        numpyro.factor("log_density", -potentials.mean())

    # The guide needs only the site's shape. The full model would be compiled again to initialize it.
    guide = AutoLowRankMultivariateNormal(
        sample_coordinates, init_loc_fn=init_to_mean, init_scale=_INITIAL_GUIDE_SCALE, rank=_GUIDE_RANK
    )
    optimizer = ClippedAdam(_compute_learning_rate, clip_norm=_MAX_GRADIENT)
    svi = SVI(run_whitened_model, guide, optimizer, Trace_ELBO(num_particles=_PARTICLE_PAIR_COUNT))
    with HANDLER_LOCK:
        result = svi.run(jax.random.key(seed), _STEP_COUNT, progress_bar=False, stable_update=True)
    return guide.get_posterior(result.params), result.losses[-_AVERAGED_LOSS_COUNT:].mean()


@partial(jit_with_lru_cache, static_count=1)
def _compute_draws(
    density: PosteriorDensity, arguments: DensityArguments, positions: Float[Array, "chain draw P"]
) -> Draws:
    return jax.vmap(jax.vmap(partial(density.compute_values, arguments)))(positions)


class SviSampler:
    """The `Sampler` that draws independently from a variational approximation around the MAP."""

    name = "svi"
    initial_steps_per_draw = 1

    def __init__(self, prepared: PreparedDensity, rng: np.random.Generator) -> None:
        self.model_properties = prepared.model_properties
        self._prepared = prepared
        self._rng = rng
        self._mode = prepared.initial_positions[0]
        seed = int(rng.integers(2**31))
        guide, _ = fit_guide(prepared.density, prepared.arguments, self._mode, prepared.scales, seed)
        self._guide = jax.tree.map(np.asarray, guide)

    def collect_draws(self, draw_count: int, steps_per_draw: int, on_progress: ProgressCallback) -> Draws:
        """Return independent draws. `steps_per_draw` has no effect."""
        prepared = self._prepared
        guide = self._guide
        sample_shape = (len(prepared.initial_positions), draw_count)
        # `guide.sample` would take seconds to compile.
        diagonal_noise = self._rng.standard_normal((*sample_shape, len(guide.loc)))
        factor_noise = self._rng.standard_normal((*sample_shape, _GUIDE_RANK))
        whitened = guide.loc + np.sqrt(guide.cov_diag) * diagonal_noise + factor_noise @ guide.cov_factor.T
        positions = self._mode + prepared.scales * whitened
        draws = jax.tree.map(np.array, _compute_draws(prepared.density, prepared.arguments, positions))
        on_progress(draw_count)
        return draws

    def increase_target_acceptance(self) -> bool:
        """Return False, because SVI has no step size."""
        return False
