"""The parameter updates of accelerated EM: a monotone one, and an overrelaxed one that is usually better."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from steadfact.factor.em.e_step import ROUNDING_ERROR, Expectation
from steadfact.factor.em.likelihood_data import LikelihoodData
from steadfact.factor.em.steps import PriorTerms, compute_cholesky, compute_row_dots, m_step, solve_rows
from steadfact.factor.parameters import StandardizedParameters
from steadfact.numerics.typing import AnyArray

# All values in this module are heuristic.
# All σ² are updated simultaneously, so each moves only this fraction of the way to its conditional maximum.
_NOISE_STEP_FRACTION = 0.5
# An overrelaxed σ² is within this factor of the EM update.
_MAX_NOISE_RATIO = 3.0
# An overrelaxed row of W is at most this multiple of the EM update.
_MAX_LOADING_RATIO = 2
# Prevents division by a zero communality, and a zero or negative argument of the square root.
_MIN_VARIANCE = 1e-9


class EMObjective(NamedTuple):
    """The function that EM minimizes, and its bounds."""

    data: LikelihoodData
    floor: Float[AnyArray, " D"]  # the lower bound on each σ²; isotropic noise is a multiple of it
    prior: PriorTerms | None  # None for maximum likelihood with complete rows and diagonal noise


class OverrelaxedUpdate(NamedTuple):
    """An update that can increase the loss."""

    parameters: StandardizedParameters
    noise_distance: Float[Array, " D"]  # the scaled distance of each current σ² from a stationary point


def _apply_parameter_expansion(
    parameters: StandardizedParameters, expectation: Expectation, prior: PriorTerms | None
) -> StandardizedParameters:
    """Estimate a mean ν and a covariance C for the latent z, and absorb both into μ and W."""
    W = parameters.W
    if prior is None:
        return parameters._replace(W=W @ compute_cholesky(expectation.mean_Eii))

    assert parameters.mu is not None
    mean_E = expectation.mean_E
    weighted_loadings = W * prior.mean_precision[:, None]
    nu = solve_rows(
        mean_E - (parameters.mu - prior.mean_location) @ weighted_loadings,
        jnp.eye(W.shape[1]) + W.T @ weighted_loadings,
    )
    scatter_root = compute_cholesky(
        expectation.mean_Eii - jnp.outer(mean_E, mean_E) + jnp.outer(mean_E - nu, mean_E - nu)
    )
    # C solves C + C WᵀPW C = scatter, where the diagonal matrix P holds the loadings' prior precisions.
    WPW = W.T @ (W * prior.loading_precision[:, None])
    eigenvalues, eigenvectors = jnp.linalg.eigh(scatter_root.T @ WPW @ scatter_root)
    C_root = scatter_root @ eigenvectors * jnp.sqrt(2 / (1 + jnp.sqrt(1 + 4 * abs(eigenvalues))))
    return parameters._replace(W=W @ compute_cholesky(C_root @ C_root.T), mu=parameters.mu + W @ nu)


def _pool_noise_variance(objective: EMObjective, squares: AnyArray, counts: AnyArray) -> AnyArray:
    """Return the isotropic σ² for each variable's sum of squares and degrees of freedom."""
    variance = objective.data.variance
    floor_multiple = (variance @ (squares / objective.floor)) / (variance * counts).sum()
    return objective.floor * jnp.maximum(floor_multiple * variance, 1)


def compute_monotone_update(
    objective: EMObjective, current: StandardizedParameters, expectation: Expectation, *, isotropic: bool
) -> StandardizedParameters:
    """Return the parameter-expanded EM update, which never increases the loss."""
    prior = objective.prior
    update = m_step(expectation.sums, current, prior)
    sigma2 = update.sigma2
    if isotropic:
        assert prior is not None
        counts = expectation.sums.one + prior.noise_count
        sigma2 = _pool_noise_variance(objective, sigma2 * counts, counts)
    update = update._replace(sigma2=jnp.maximum(sigma2, objective.floor))
    update = _apply_parameter_expansion(update, expectation, prior)
    if prior is None:
        return update
    # Rounding error in `eigh` must not make a padding column nonzero.
    return update._replace(W=update.W * (current.W != 0).any(0))


def overrelax_diagonal_noise(
    objective: EMObjective,
    current: StandardizedParameters,
    expectation: Expectation,
    em_update: StandardizedParameters,
    momentum: Float[Array, ""],
) -> OverrelaxedUpdate:
    """Move each σ² beyond `em_update`, toward its maximum conditional on all other parameters."""
    sigma2 = current.sigma2
    floor = objective.floor
    h = expectation.h
    observed_fraction = expectation.sums.one
    a = 0.0 if objective.prior is None else objective.prior.noise_count
    b = 0.0 if objective.prior is None else objective.prior.noise_squares

    information = h**2 / observed_fraction + b / sigma2  # about log σ², up to a constant factor
    step_to_maximum = (expectation.residual + b - (h + a) * sigma2) / information
    # EM takes the fraction information / (observed_fraction + a) of that step.
    remaining_fraction = jnp.maximum(1 - information / (observed_fraction + a), 0)
    # The step shrinks as the momentum grows, because their combination would oscillate.
    step_fraction = _NOISE_STEP_FRACTION * (1 + momentum) / (1 + 2 * momentum)
    new_sigma2 = em_update.sigma2 + step_fraction * step_to_maximum * remaining_fraction
    communality = compute_row_dots(em_update.W, em_update.W)
    lower_bound = jnp.maximum(em_update.sigma2 / _MAX_NOISE_RATIO, floor)
    upper_bound = jnp.minimum(em_update.sigma2 * _MAX_NOISE_RATIO, em_update.sigma2 + communality)
    new_sigma2 = jnp.clip(new_sigma2, lower_bound, upper_bound)

    # Each row of W is rescaled so that diag(Σ) is unchanged.
    communality_ratio = 1 + (em_update.sigma2 - new_sigma2) / jnp.maximum(communality, _MIN_VARIANCE)
    row_scale = jnp.minimum(jnp.sqrt(jnp.maximum(communality_ratio, _MIN_VARIANCE)), _MAX_LOADING_RATIO)
    parameters = em_update._replace(W=em_update.W * row_scale[:, None], sigma2=new_sigma2)

    # With missing cells, h is computed from a difference divided by σ², so its rounding error is larger.
    rounding_error = ROUNDING_ERROR / h / (1 if objective.data.weights is None else sigma2)
    feasible_step = jnp.maximum(step_to_maximum, floor - sigma2)
    noise_distance = abs(feasible_step) * jnp.sqrt(information) / sigma2 - rounding_error
    return OverrelaxedUpdate(parameters=parameters, noise_distance=noise_distance)


def overrelax_isotropic_noise(
    objective: EMObjective,
    current: StandardizedParameters,
    expectation: Expectation,
    em_update: StandardizedParameters,
) -> OverrelaxedUpdate:
    """Replace the σ² of `em_update` by a fixed-point iteration on its stationarity condition."""
    prior = objective.prior
    assert prior is not None
    sigma2 = _pool_noise_variance(
        objective, expectation.residual + prior.noise_squares, expectation.h + prior.noise_count
    )
    return OverrelaxedUpdate(
        parameters=em_update._replace(sigma2=sigma2), noise_distance=jnp.abs(sigma2 / current.sigma2 - 1)
    )
