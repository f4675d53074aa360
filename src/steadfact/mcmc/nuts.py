"""The No-U-Turn sampler, with vectorized chains that share one step size and one mass matrix.

The transition is NumPyro's. The chains advance in rounds of a fixed length, so that one compilation serves
the warm-up and any number of draws.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32
from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy, velocity_verlet

from steadfact.mcmc.collection import ProgressCallback, collect_draws
from steadfact.mcmc.mass_matrix import MassMatrix, estimate_mass_matrix
from steadfact.numerics.chunking import ceil_divide
from steadfact.numerics.jit_cache import jit_with_lru_cache
from steadfact.numerics.typing import AnyArray, PyTree, Scalar


class _WarmUpWindow(NamedTuple):
    round_count: int  # For `_REFERENCE_CHAIN_COUNT` or more chains. Fewer chains run more rounds.
    max_tree_depth: int
    updates_mass_matrix: bool


# The transitions in one compiled call. Heuristic.
_STEPS_PER_ROUND = 25
# NumPyro's default.
_MAX_TREE_DEPTH = 10
_REFERENCE_CHAIN_COUNT = 4
# Heuristic. Early trees are shallow because a poor mass matrix makes deep trees slow.
_INITIAL_WINDOWS = (
    _WarmUpWindow(round_count=1, max_tree_depth=5, updates_mass_matrix=False),
    _WarmUpWindow(round_count=1, max_tree_depth=6, updates_mass_matrix=True),
    _WarmUpWindow(round_count=2, max_tree_depth=8, updates_mass_matrix=True),
    _WarmUpWindow(round_count=3, max_tree_depth=_MAX_TREE_DEPTH, updates_mass_matrix=True),
    _WarmUpWindow(round_count=4, max_tree_depth=_MAX_TREE_DEPTH, updates_mass_matrix=True),
    _WarmUpWindow(round_count=3, max_tree_depth=_MAX_TREE_DEPTH, updates_mass_matrix=False),
)
# The warm-up after the target acceptance rate has been increased. Heuristic.
_RETRY_WINDOWS = (
    _WarmUpWindow(round_count=1, max_tree_depth=_MAX_TREE_DEPTH, updates_mass_matrix=False),
    _WarmUpWindow(round_count=8, max_tree_depth=_MAX_TREE_DEPTH, updates_mass_matrix=True),
    _WarmUpWindow(round_count=6, max_tree_depth=_MAX_TREE_DEPTH, updates_mass_matrix=False),
)
# The first is the default, and each later one is used after divergences. Heuristic.
_TARGET_ACCEPTANCE_RATES = (0.9, 0.97, 0.995)
# The noise added to the initial positions, in units of `scales`. A smaller one is tried if a chain's density
# is not finite. Heuristic.
_DISPERSION_SCALES = (2, 0.5, 0.02)
# In whitened coordinates. Heuristic.
_INITIAL_STEP_SIZE = 0.2
# A new mass matrix usually allows larger steps, so adaptation resumes from at least this size. Heuristic.
_MIN_RESTART_STEP_SIZE = 0.1
# At step t of a window, the learning rate of the log step size is
# _LEARNING_RATE_SCALE / (1 − target acceptance rate)^_LEARNING_RATE_EXPONENT / √(1 + t / _DECAY_STEPS).
# All three are heuristic.
_LEARNING_RATE_SCALE = 0.2
_LEARNING_RATE_EXPONENT = 0.8
_DECAY_STEPS = 5


class LogDensity[ArgumentsT, ValuesT](Hashable, Protocol):
    """A target distribution over flat vectors. Equal instances share compiled code.

    Arrays that change between calls belong in `arguments`, a pytree that is traced.
    """

    def compute_potential(self, arguments: ArgumentsT, position: Float[Array, " P"], /) -> Scalar:
        """Return the negative log density, up to a constant."""

    def compute_values(self, arguments: ArgumentsT, position: Float[Array, " P"], /) -> ValuesT:
        """Return the pytree of arrays that is recorded for a draw."""


class NutsDraws[ValuesT](NamedTuple):
    """Recorded values, and the sampler's statistics under ArviZ's names."""

    values: ValuesT
    statistics: dict[str, np.ndarray]


class _ChainState(NamedTuple):
    whitened: Float[Array, "... P"]
    potential: Float[Array, "..."]
    gradient: Float[Array, "... P"]  # Of the potential, with respect to `whitened`.


class _RoundState(NamedTuple):
    whitened: Float[AnyArray, "chain P"]
    log_step_size: Scalar


class _RoundInputs(NamedTuple):
    momenta: Float[AnyArray, "step chain P"]
    key_data: UInt32[AnyArray, "step chain 2"]
    learning_rates: Float[AnyArray, " step"]  # Zero after the warm-up.
    target_acceptance_rate: Scalar
    max_tree_depth: int


class _RoundTrace[ValuesT](NamedTuple):
    whitened: Float[AnyArray, "step chain P"]
    gradients: Float[AnyArray, "step chain P"]
    draws: NutsDraws[ValuesT]


@partial(jit_with_lru_cache, static_count=1)
def _run_transitions(
    density: LogDensity, arguments: PyTree, mass_matrix: MassMatrix, state: _RoundState, inputs: _RoundInputs
) -> tuple[_RoundState, _RoundTrace]:
    """Run one round. The log step size changes by the learning rate times the excess acceptance rate."""
    unit_mass = jnp.ones(state.whitened.shape[1])

    def to_position(whitened: Array) -> Array:
        return jnp.asarray(mass_matrix.to_position(whitened))

    init_integrator, update_integrator = velocity_verlet(
        lambda whitened: density.compute_potential(arguments, to_position(whitened)), euclidean_kinetic_energy
    )

    def advance_chain(
        step_size: Array, chain: _ChainState, momentum: Array, key_data: Array
    ) -> tuple[_ChainState, NutsDraws]:
        tree = build_tree(
            update_integrator,
            euclidean_kinetic_energy,
            init_integrator(chain.whitened, momentum, chain.potential, chain.gradient),
            unit_mass,
            step_size,
            jax.random.wrap_key_data(key_data, impl="threefry2x32"),
            max_tree_depth=(inputs.max_tree_depth, _MAX_TREE_DEPTH),
        )
        statistics = {
            "acceptance_rate": tree.sum_accept_probs / tree.num_proposals,
            "diverging": tree.diverging,
            "energy": tree.z_proposal_energy,
            "lp": -tree.z_proposal_pe,
            "n_steps": tree.num_proposals,
            "reached_max_treedepth": tree.depth >= inputs.max_tree_depth,
            "step_size": step_size,
            "tree_depth": tree.depth,
        }
        values = density.compute_values(arguments, to_position(tree.z_proposal))
        chain = _ChainState(
            whitened=tree.z_proposal, potential=tree.z_proposal_pe, gradient=tree.z_proposal_grad
        )
        return chain, NutsDraws(values=values, statistics=statistics)

    def advance_chains(
        carry: tuple[_ChainState, Scalar], step_inputs: tuple[Array, Array, Array]
    ) -> tuple[tuple[_ChainState, Scalar], _RoundTrace]:
        chains, log_step_size = carry
        momenta, key_data, learning_rate = step_inputs
        chains, draws = jax.vmap(partial(advance_chain, jnp.exp(log_step_size)))(chains, momenta, key_data)
        excess_acceptance = draws.statistics["acceptance_rate"].mean() - inputs.target_acceptance_rate
        log_step_size = log_step_size + learning_rate * excess_acceptance
        trace = _RoundTrace(whitened=chains.whitened, gradients=chains.gradient, draws=draws)
        return (chains, log_step_size), trace

    # The second argument, the momentum, is not used.
    initial = jax.vmap(init_integrator)(state.whitened, state.whitened)
    chains = _ChainState(whitened=initial.z, potential=initial.potential_energy, gradient=initial.z_grad)
    (chains, log_step_size), trace = jax.lax.scan(
        advance_chains,
        (chains, state.log_step_size),
        jax.tree.map(jnp.asarray, (inputs.momenta, inputs.key_data, inputs.learning_rates)),
    )
    return _RoundState(whitened=chains.whitened, log_step_size=log_step_size), trace


class NutsChains[ArgumentsT, ValuesT]:
    """Chains of the No-U-Turn sampler. The constructor runs the warm-up. Use them in a float64 scope.

    Parameters
    ----------
    density : LogDensity
        The target.
    arguments : pytree
        Passed to the methods of `density`.
    initial_positions : ndarray of shape (chain, P)
        Each chain starts near its row, which should be near a mode.
    scales : ndarray of shape (P,)
        Approximate standard deviations of the target.
    rng : numpy.random.Generator
        The source of all random numbers.
    """

    def __init__(
        self,
        density: LogDensity[ArgumentsT, ValuesT],
        arguments: ArgumentsT,
        initial_positions: Float[np.ndarray, "chain P"],
        scales: Float[np.ndarray, " P"],
        rng: np.random.Generator,
    ) -> None:
        self._density = density
        self._arguments = arguments
        self._rng = rng
        self._mass_matrix = MassMatrix.from_diagonal(initial_positions[0], scales)
        self._target_acceptance_rate = _TARGET_ACCEPTANCE_RATES[0]
        self._state = _RoundState(
            whitened=self._mass_matrix.to_whitened(initial_positions),
            log_step_size=np.float64(np.log(_INITIAL_STEP_SIZE)),
        )
        self._disperse_chains()
        self._run_warm_up(_INITIAL_WINDOWS)

    def _run_round(
        self, max_tree_depth: int, learning_rates: Float[np.ndarray, " step"] | None = None
    ) -> _RoundTrace[ValuesT]:
        chain_count, size = self._state.whitened.shape
        inputs = _RoundInputs(
            momenta=self._rng.standard_normal((_STEPS_PER_ROUND, chain_count, size)),
            key_data=self._rng.integers(2**32, size=(_STEPS_PER_ROUND, chain_count, 2), dtype=np.uint32),
            learning_rates=np.zeros(_STEPS_PER_ROUND) if learning_rates is None else learning_rates,
            target_acceptance_rate=self._target_acceptance_rate,
            max_tree_depth=max_tree_depth,
        )
        outputs = _run_transitions(self._density, self._arguments, self._mass_matrix, self._state, inputs)
        self._state, trace = jax.tree.map(np.asarray, outputs)
        return trace

    def _disperse_chains(self) -> None:
        """Add noise to the positions. A chain at zero density would reject every step and stop adaptation."""
        modes = self._state.whitened
        for dispersion in _DISPERSION_SCALES:
            whitened = modes + dispersion * self._rng.standard_normal(modes.shape)
            self._state = self._state._replace(whitened=whitened)
            if np.isfinite(self._run_round(max_tree_depth=1).draws.statistics["lp"]).all():
                return
        raise ValueError(
            "The model's density is zero or undefined close to its mode. Give each site a distribution "
            "whose support contains only valid values."
        )

    def _update_mass_matrix(
        self, whitened: Float[np.ndarray, "draw P"], gradients: Float[np.ndarray, "draw P"]
    ) -> None:
        previous = self._mass_matrix
        self._mass_matrix = estimate_mass_matrix(
            previous.to_position(whitened), previous.to_position_gradient(gradients), previous.scales
        )
        self._state = _RoundState(
            whitened=self._mass_matrix.to_whitened(previous.to_position(self._state.whitened)),
            log_step_size=np.maximum(self._state.log_step_size, np.log(_MIN_RESTART_STEP_SIZE)),
        )

    def _run_warm_up(self, windows: Sequence[_WarmUpWindow]) -> None:
        round_multiplier = ceil_divide(_REFERENCE_CHAIN_COUNT, len(self._state.whitened))
        initial_rate = _LEARNING_RATE_SCALE / (1 - self._target_acceptance_rate) ** _LEARNING_RATE_EXPONENT
        for window in windows:
            step_count = window.round_count * round_multiplier * _STEPS_PER_ROUND
            learning_rates = initial_rate / np.sqrt(1 + np.arange(step_count) / _DECAY_STEPS)
            whitened: list[AnyArray] = []
            gradients: list[AnyArray] = []
            for round_rates in learning_rates.reshape(-1, _STEPS_PER_ROUND):
                trace = self._run_round(window.max_tree_depth, round_rates)
                whitened.extend(trace.whitened)
                gradients.extend(trace.gradients)
            if window.updates_mass_matrix:
                self._update_mass_matrix(np.vstack(whitened), np.vstack(gradients))

    def collect_draws(
        self, draw_count: int, steps_per_draw: int = 1, on_progress: ProgressCallback | None = None
    ) -> NutsDraws[ValuesT]:
        """Advance the chains, and return arrays whose leading axes are (chain, draw).

        A draw is marked as diverging, or as having reached the maximum tree depth, if any of its
        `steps_per_draw` transitions did.
        """
        flags_by_name: dict[str, list[np.ndarray]] = {"diverging": [], "reached_max_treedepth": []}

        def run_steps() -> NutsDraws[ValuesT]:
            steps = self._run_round(_MAX_TREE_DEPTH).draws
            for name, flags in flags_by_name.items():
                flags.append(steps.statistics[name])
            return steps

        draws = collect_draws(run_steps, draw_count, steps_per_draw, on_progress)
        for name, flags in flags_by_name.items():
            step_flags = np.vstack(flags)[: draw_count * steps_per_draw]
            draws.statistics[name] = step_flags.reshape(draw_count, steps_per_draw, -1).any(1).T
        return draws

    def increase_target_acceptance(self) -> bool:
        """Warm up again for smaller steps. Return False, and do nothing, if the target is at its maximum."""
        higher_rates = [rate for rate in _TARGET_ACCEPTANCE_RATES if rate > self._target_acceptance_rate]
        if not higher_rates:
            return False
        self._target_acceptance_rate = higher_rates[0]
        self._run_warm_up(_RETRY_WINDOWS)
        return True
