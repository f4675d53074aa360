"""Shrinkage priors on a D × L matrix, with their scales integrated out so that a mode exists."""

from typing import NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, constraints
from scipy.special import multigammaln

from steadfact.numerics.typing import AnyArray

# Grid sizes for the horseshoe's τλ and τ. The density's cost is proportional to their product. Heuristic.
_LOCAL_GRID_SIZE = 8
_GLOBAL_GRID_SIZE = 6
# The grid for τ begins at `spike` to this power, one grid step below `spike`. That node stands for τ = 0.
_MIN_TAU_EXPONENT = 1.25
# The probability of a nonzero loading given τ = 0. It keeps the gradient finite far outside the spike.
_MIN_PROBABILITY = 1e-100


class _RowScaledMatrixDistribution(Distribution):
    """A matrix from a standard distribution, with row d multiplied by `scale[d]`."""

    support = constraints.independent(constraints.real, 2)
    pytree_data_fields: tuple[str, ...] = ("scale",)

    def __init__(self, scale: Float[AnyArray, " D"], rank: int) -> None:
        self.scale = scale
        super().__init__(event_shape=(len(scale), rank))

    def _compute_standard_log_prob(self, X: Float[Array, "*batch D L"]) -> Float[Array, "*batch"]:
        raise NotImplementedError

    def _sample_standard(self, key: Array, batch_shape: tuple[int, ...]) -> Float[Array, "*batch D L"]:
        raise NotImplementedError

    @override
    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        log_jacobian = self.event_shape[1] * jnp.log(self.scale).sum()
        return self._compute_standard_log_prob(jnp.asarray(value / self.scale[:, None])) - log_jacobian

    @override
    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        return self._sample_standard(key, sample_shape) * self.scale[:, None]


class MatrixT(_RowScaledMatrixDistribution):
    """The matrix t distribution: row d is Normal(0, scale[d]² Λ), with Λ⁻¹ ~ Wishart(L + 1, I)."""

    @override
    def _compute_standard_log_prob(self, X: Array) -> Array:
        D, L = self.event_shape
        log_gamma_ratio = multigammaln((L + 1 + D) / 2, L) - multigammaln((L + 1) / 2, L)
        log_normalizer = log_gamma_ratio - D * L / 2 * np.log(np.pi)
        cholesky = jnp.linalg.cholesky(jnp.eye(L) + X.mT @ X)
        return log_normalizer - (L + 1 + D) * jnp.log(cholesky.diagonal(0, -2, -1)).sum(-1)

    @override
    def _sample_standard(self, key: Array, batch_shape: tuple[int, ...]) -> Array:
        D, L = self.event_shape
        normals = jax.random.normal(key, (*batch_shape, D + L + 1, L))
        noise, wishart_rows = jnp.split(normals, [D], -2)
        precision_cholesky = jnp.linalg.cholesky(wishart_rows.mT @ wishart_rows)
        return jnp.linalg.solve(precision_cholesky.mT, noise.mT).mT


def _compute_half_cauchy_masses(
    nodes: Float[Array, " node"], scale: Float[Array, "*batch"]
) -> Float[Array, "*batch node"]:
    """Return the probability mass that is nearest to each of the increasing `nodes`, on a log scale."""
    boundaries = jnp.sqrt(nodes[1:] * nodes[:-1])
    cdf = 2 / np.pi * jnp.arctan(boundaries / scale[..., None])
    return jnp.diff(cdf, prepend=0.0, append=1.0)


class _HorseshoeGrid(NamedTuple):
    stds: Float[Array, " local"]  # the values of τλ
    std_probabilities: Float[Array, "tau local"]  # given each τ
    tau_probabilities: Float[Array, " tau"]


class GriddedHorseshoe(_RowScaledMatrixDistribution):
    """Entry (d, l) is Normal(0, scale[d] τₗ λ), with λ ~ HalfCauchy(1) and τₗ ~ HalfCauchy(`sparsity`).

    τₗ and τₗλ are rounded to grids from `spike` to 1. The upper end is the slab, and the lower end removes
    the density's pole at zero. A smaller τₗ is zero, which puts all the factor's loadings in the spike.
    """

    pytree_data_fields = ("sparsity", "spike")

    def __init__(
        self, scale: Float[AnyArray, " D"], rank: int, sparsity: ArrayLike, spike: ArrayLike
    ) -> None:
        self.sparsity = jnp.asarray(sparsity)
        self.spike = jnp.asarray(spike)
        super().__init__(scale, rank)

    def _build_grid(self) -> _HorseshoeGrid:
        stds = self.spike ** np.linspace(1, 0, _LOCAL_GRID_SIZE)
        taus = self.spike ** np.linspace(_MIN_TAU_EXPONENT, 0, _GLOBAL_GRID_SIZE)
        zero_tau_probabilities = np.eye(1, _LOCAL_GRID_SIZE) + _MIN_PROBABILITY
        return _HorseshoeGrid(
            stds=stds,
            std_probabilities=jnp.vstack(
                [zero_tau_probabilities, _compute_half_cauchy_masses(stds, taus[1:])]
            ),
            tau_probabilities=_compute_half_cauchy_masses(taus, self.sparsity),
        )

    @override
    def _compute_standard_log_prob(self, X: Array) -> Array:
        grid = self._build_grid()
        *batch_shape, D, L = X.shape
        # Each component's kernel is divided by the slab's, so the exponent is never positive.
        kernel_ratios = jnp.exp(X[..., None] ** 2 * (1 - grid.stds**-2) / 2)
        entry_log_ratios = jnp.log(kernel_ratios @ (grid.std_probabilities / grid.stds).T)
        # The product sums over the variables faster than a reduction does.
        conditional_log_ratios = jnp.ones(D) @ entry_log_ratios.reshape(*batch_shape, D, -1)
        joint_log_ratios = conditional_log_ratios.reshape(*batch_shape, L, -1) + jnp.log(
            grid.tau_probabilities
        )
        return logsumexp(joint_log_ratios, -1).sum(-1) - (X**2 + np.log(2 * np.pi)).sum((-2, -1)) / 2

    @override
    def _sample_standard(self, key: Array, batch_shape: tuple[int, ...]) -> Array:
        grid = self._build_grid()
        D, L = self.event_shape
        tau_key, std_key, noise_key = jax.random.split(key, 3)
        tau_logits = jnp.log(grid.tau_probabilities)
        tau_indices = jax.random.categorical(tau_key, tau_logits, shape=(*batch_shape, 1, L))
        std_logits = jnp.log(grid.std_probabilities)[tau_indices]
        std_indices = jax.random.categorical(std_key, std_logits, shape=(*batch_shape, D, L))
        return grid.stds[std_indices] * jax.random.normal(noise_key, std_indices.shape)
