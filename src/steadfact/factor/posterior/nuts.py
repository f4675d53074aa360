"""The No-U-Turn sampler, applied to the posterior of a NumPyro model."""

import numpy as np

from steadfact.factor.posterior.draws import Draws
from steadfact.factor.posterior.log_density import PreparedDensity
from steadfact.mcmc.collection import ProgressCallback
from steadfact.mcmc.nuts import NutsChains


class NutsSampler:
    """The `Sampler` for any model."""

    name = "nuts"
    initial_steps_per_draw = 1

    def __init__(self, prepared: PreparedDensity, rng: np.random.Generator) -> None:
        self.model_properties = prepared.model_properties
        self._chains = NutsChains(
            prepared.density, prepared.arguments, prepared.initial_positions, prepared.scales, rng
        )

    def collect_draws(self, draw_count: int, steps_per_draw: int, on_progress: ProgressCallback) -> Draws:
        """Advance the chains, and return their draws with the sampler's statistics."""
        draws = self._chains.collect_draws(draw_count, steps_per_draw, on_progress)
        return draws.values._replace(statistics=draws.statistics)

    def increase_target_acceptance(self) -> bool:
        """Warm up again for smaller steps, and return whether that was possible."""
        return self._chains.increase_target_acceptance()
