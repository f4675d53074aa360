"""The Gibbs sweep for the conjugate prior, on the correlation scale.

Plain Gibbs sampling mixes slowly, because Z is strongly correlated with W and μ. Two steps that preserve
ZWᵀ + μ remove that correlation: one shifts Z against μ, and one rescales Z against W (Liu and Wu 1999).
W and σ are overrelaxed (Adler 1981). The orthogonal rotation of W is arbitrary after a sweep.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from steadfact.factor.em.steps import PriorTerms, compute_cholesky, compute_latent_precision, compute_row_dots
from steadfact.factor.missing_patterns import WeightedRows
from steadfact.factor.parameters import StandardizedParameters
from steadfact.numerics.jit_cache import jit_with_lru_cache
from steadfact.numerics.typing import AnyArray, Scalar

# The correlation of an overrelaxed value with the previous one, given all other variables. Heuristic.
_RELAXATION = -0.75


class SweepInputs(NamedTuple):
    """The constants of a sweep."""

    # N rows, of which the last L are zero. Their scores carry the scatter of the rows that compression omits.
    rows: WeightedRows
    # The row and column indices of the missing cells, or None if there are none.
    missing_cells: tuple[Int[AnyArray, " missing"], Int[AnyArray, " missing"]] | None
    n: Scalar  # The effective number of rows.
    prior: PriorTerms  # Multiplied by the number of rows.
    pooling_weights: Float[AnyArray, " D"] | None  # For isotropic noise, each variable's raw variance.
    rescaling_degrees_of_freedom: Scalar  # Of the Wishart variable in the rescaling step.


class GibbsState(NamedTuple):
    """The state of one chain. Z is drawn anew in each sweep."""

    parameters: StandardizedParameters
    imputed_values: Float[AnyArray, " missing"]


class SweepNoise(NamedTuple):
    """The random numbers of one sweep. They are standard normal unless stated otherwise.

    A Bartlett factor is an upper-triangular B such that BᵀB has a standard Wishart distribution.
    """

    Z: Float[AnyArray, "N L"]  # The last L rows are the Bartlett factor of the omitted rows' scatter.
    W: Float[AnyArray, "D L"]
    mu: Float[AnyArray, " D"]
    sigma2: Float[AnyArray, " #D"]  # One entry for isotropic noise.
    sigma2_threshold: Float[AnyArray, " #D"]  # Standard exponential, for the Metropolis test.
    imputed_values: Float[AnyArray, " missing"]
    shift: Float[AnyArray, " L"]
    rescaling: Float[AnyArray, "L L"]  # A Bartlett factor.
    rescaling_threshold: Float[AnyArray, ""]  # Standard exponential, for the Metropolis test.
    relevance: Float[AnyArray, "L L"] | None  # A Bartlett factor, or None if the loadings' scale is fixed.


class SweepTrace[ArrayT: AnyArray](NamedTuple):
    """The parameters after each sweep. The leading axes are (step, chain), or (chain, draw) if thinned."""

    W: ArrayT
    sigma2: ArrayT
    mu: ArrayT
    is_rescaling_accepted: ArrayT


def _invert_triangular(triangle: Float[AnyArray, "L L"], *, lower: bool) -> Float[Array, "L L"]:
    return solve_triangular(triangle, jnp.eye(len(triangle)), lower=lower)


def _invert_cholesky(precision: Float[Array, "L L"]) -> Float[Array, "L L"]:
    """Return R with RᵀR = `precision`⁻¹."""
    return _invert_triangular(compute_cholesky(precision), lower=True)


def _overrelax_normal(previous: AnyArray, mean: Array, deviation: AnyArray) -> Array:
    """Update a normal variable, given an independent draw of its `deviation` from `mean`."""
    return mean + _RELAXATION * (previous - mean) + (1 - _RELAXATION**2) ** 0.5 * deviation


def _overrelax_chi_square(previous: Array, degrees_of_freedom: Array, noise: SweepNoise) -> Array:
    """Update a χ² variable. Its cube root is nearly normal, and a Metropolis test corrects the difference."""
    mode = jnp.cbrt(degrees_of_freedom - 2 / 3)

    def compute_log_weight(root: Array) -> Array:
        """Return the log ratio of the cube root's density to its Laplace approximation."""
        return 1.5 * mode**3 * jnp.log(root) - root**3 / 2 + 2.25 * mode * (root - mode) ** 2

    proposal = _overrelax_normal(jnp.cbrt(previous), mode, noise.sigma2 / jnp.sqrt(4.5 * mode))
    log_ratio = compute_log_weight(proposal) - compute_log_weight(jnp.cbrt(previous))
    return jnp.where(log_ratio > -noise.sigma2_threshold, proposal**3, previous)


def _compute_prior_scatter(
    W: Float[AnyArray, "D L"], precision: Float[AnyArray, " D"]
) -> Float[Array, "L L"]:
    """Return Wᵀ diag(`precision`) W."""
    return jnp.matmul(W.T, W * precision[:, None])


def _draw_loadings(
    inputs: SweepInputs,
    previous: StandardizedParameters,
    deviations: Float[Array, "N D"],
    Z: Float[Array, "N L"],
    T: Float[Array, "L L"],
    noise: SweepNoise,
) -> Float[Array, "D L"]:
    """Draw W given Z, where row d has the prior covariance TTᵀ / p[d]. One basis diagonalizes all rows."""
    sigma2 = previous.sigma2[:, None]
    eigenvalues, eigenvectors = jnp.linalg.eigh(T.T @ (Z.T @ Z) @ T)
    basis = T @ eigenvectors
    precision = eigenvalues / sigma2 + inputs.prior.loading_precision[:, None]
    mean = (Z.T @ deviations).T @ basis / (sigma2 * precision)
    return _overrelax_normal(previous.W, mean @ basis.T, noise.W / jnp.sqrt(precision) @ basis.T)


def _draw_mean(
    inputs: SweepInputs, residuals: Float[Array, "N D"], sigma2: Float[AnyArray, " D"], noise: SweepNoise
) -> Float[Array, " D"]:
    """Draw μ given the residuals Y − ZWᵀ."""
    prior = inputs.prior
    precision = inputs.n / sigma2 + prior.mean_precision
    weighted_sum = inputs.rows.weights @ residuals / sigma2 + prior.mean_precision * prior.mean_location
    return weighted_sum / precision + noise.mu / jnp.sqrt(precision)


def _draw_noise_variance(
    inputs: SweepInputs, residuals: Float[Array, "N D"], sigma2: Float[AnyArray, " D"], noise: SweepNoise
) -> Float[Array, " D"]:
    """Draw σ² given the residuals Y − ZWᵀ − μ and the previous `sigma2`."""
    squares = jnp.ones(len(residuals)) @ residuals**2 + inputs.prior.noise_squares
    count = jnp.asarray(inputs.n + inputs.prior.noise_count)
    if inputs.pooling_weights is not None:
        squares = squares @ inputs.pooling_weights / inputs.pooling_weights
        count = count.sum()
    chi_square = (squares / sigma2)[: len(noise.sigma2)]
    return squares / _overrelax_chi_square(chi_square, count - 1, noise)


def _draw_shift(
    inputs: SweepInputs,
    W: Float[Array, "D L"],
    mu: Float[Array, " D"],
    Z: Float[Array, "N L"],
    noise: SweepNoise,
) -> Float[Array, " L"]:
    """Draw s for the step zᵢ → zᵢ + s and μ → μ − Ws."""
    prior = inputs.prior
    root = _invert_cholesky(inputs.n * jnp.eye(W.shape[1]) + _compute_prior_scatter(W, prior.mean_precision))
    linear_term = (prior.mean_precision * (mu - prior.mean_location)) @ W - inputs.rows.weights @ Z
    return (linear_term @ root.T + noise.shift) @ root


def _draw_rescaling(
    inputs: SweepInputs, C: Float[Array, "L L"], H: Float[Array, "L L"], noise: SweepNoise
) -> tuple[Float[Array, "L L"], Bool[Array, ""]]:
    """Draw A for the step W → WA and Z → ZA⁻ᵀ, and return whether the proposal was accepted.

    The arguments are C = ZᵀZ and H = Wᵀ diag(p) W. With C = RRᵀ, X = Rᵀ(AAᵀ)⁻¹R has the density
    |X|^((n − D)/2) exp(−tr(X + RᵀHR X⁻¹) / 2) under the invariant measure. The proposal is a Wishart
    distribution with the same mode.
    """
    R = compute_cholesky(C)
    B = jnp.asarray(noise.rescaling)
    exponent = inputs.n - len(noise.W)
    degrees_of_freedom = inputs.rescaling_degrees_of_freedom
    eigenvalues, V = jnp.linalg.eigh(R.T @ H @ R)
    proposal_scale = (exponent + jnp.sqrt(exponent**2 + 4 * eigenvalues)) / (2 * degrees_of_freedom)
    RV = R @ V
    inverse_root = _invert_triangular(B, lower=False) / jnp.sqrt(proposal_scale)[:, None]

    # The changes are from the current X to the proposed one, in the basis V.
    log_det_change = jnp.log(proposal_scale * B.diagonal() ** 2 / R.diagonal() ** 2).sum()
    diagonal_change = proposal_scale * compute_row_dots(B.T, B.T) - compute_row_dots(RV.T, RV.T)
    twice_log_ratio = (
        (exponent - degrees_of_freedom) * log_det_change
        - diagonal_change @ (1 - 1 / proposal_scale)
        - eigenvalues @ compute_row_dots(inverse_root, inverse_root)
        + jnp.trace(H)
    )
    is_accepted = twice_log_ratio > -2 * noise.rescaling_threshold
    return jnp.where(is_accepted, RV @ inverse_root, jnp.eye(len(C))), is_accepted


def _run_sweep(
    inputs: SweepInputs, state: GibbsState, noise: SweepNoise
) -> tuple[GibbsState, Bool[Array, ""]]:
    """Update one chain, and return whether the rescaling step was accepted."""
    previous = state.parameters
    assert previous.mu is not None
    row_weights = inputs.rows.weights[:, None]
    loading_precision = inputs.prior.loading_precision
    identity = jnp.eye(previous.W.shape[1])
    Y = jnp.asarray(inputs.rows.values)
    if inputs.missing_cells is not None:
        Y = Y.at[inputs.missing_cells].set(
            state.imputed_values, unique_indices=True, mode="promise_in_bounds"
        )
    deviations = Y - row_weights * previous.mu

    root = _invert_cholesky(compute_latent_precision(previous.W, previous.sigma2))
    Z = (deviations @ (previous.W / previous.sigma2[:, None] @ root.T) + noise.Z) @ root

    # Under a learned scale, TTᵀ is a draw of the inverse-Wishart covariance of W's rows.
    T = T_inverse = identity
    if noise.relevance is not None:
        scatter_root = compute_cholesky(identity + _compute_prior_scatter(previous.W, loading_precision))
        T = scatter_root @ _invert_triangular(noise.relevance, lower=False)
        T_inverse = jnp.matmul(noise.relevance, _invert_triangular(scatter_root, lower=True))
    W = _draw_loadings(inputs, previous, deviations, Z, T, noise)

    residuals = Y - Z @ W.T
    mu = _draw_mean(inputs, residuals, previous.sigma2, noise)
    sigma2 = _draw_noise_variance(inputs, residuals - row_weights * mu, previous.sigma2, noise)

    imputed_values = state.imputed_values
    if inputs.missing_cells is not None:
        rows, columns = inputs.missing_cells
        predicted = compute_row_dots(Z[rows], W[columns]) + mu[columns]
        imputed_values = predicted + jnp.sqrt(sigma2)[columns] * noise.imputed_values

    shift = _draw_shift(inputs, W, mu, Z, noise)
    Z = Z + row_weights * shift
    mu = mu - W @ shift

    if noise.relevance is None:
        A, is_accepted = _draw_rescaling(inputs, Z.T @ Z, _compute_prior_scatter(W, loading_precision), noise)
    else:
        # T is rescaled with W, so the prior of W does not change, and the step is an exact Wishart draw.
        scatter_root = compute_cholesky(Z.T @ Z + T_inverse.T @ T_inverse)
        A = scatter_root @ _invert_triangular(noise.rescaling, lower=False)
        is_accepted = jnp.array(True)
    parameters = StandardizedParameters(W=W @ A, sigma2=sigma2, mu=mu)
    return GibbsState(parameters=parameters, imputed_values=imputed_values), is_accepted


@jit_with_lru_cache
def run_sweeps(inputs: SweepInputs, state: GibbsState, noise: SweepNoise) -> tuple[GibbsState, SweepTrace]:
    """Advance all chains. `state` has a leading chain axis, and `noise` has the axes (step, chain)."""

    def advance_chains(state: GibbsState, noise: SweepNoise) -> tuple[GibbsState, SweepTrace]:
        state, is_accepted = jax.vmap(partial(_run_sweep, inputs))(state, noise)
        return state, SweepTrace(**state.parameters._asdict(), is_rescaling_accepted=is_accepted)

    return jax.lax.scan(advance_chains, state, noise)
