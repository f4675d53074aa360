"""Initial parameters for EM: warm starts, principal components, Jöreskog's start, and then random starts."""

import numpy as np
from numpy.typing import NDArray

from steadfact.factor.em.accelerated_solver import EMState, create_initial_state
from steadfact.factor.em.problem import StandardizedProblem
from steadfact.factor.parameters import Optimum, StandardizedParameters
from steadfact.numerics.linalg import compute_leading_components

# All values in this module are heuristic.
# A random start is a choice of σ², which stays fixed for this many steps while the random W adapts to it.
_WARM_UP_STEPS = 2
# Each initial factor has at least this fraction of its component's variance: EM cannot leave a zero column.
_MIN_SIGNAL_FRACTION = 0.01
# The lower bound on the uniquenesses of the principal-component start.
_MIN_INITIAL_UNIQUENESS = 0.05
# Random uniquenesses are uniform in this range for odd start indices,
_UNIFORM_UNIQUENESS_RANGE = (0.05, 0.95)
# and log-uniform between this value and 1 for even ones.
_MIN_LOG_UNIFORM_UNIQUENESS = 0.01
# One in this many random starts has μ at the prior's mean, if that differs from the sample mean.
_PRIOR_MEAN_START_PERIOD = 3
# Correcting for mean imputation divides a noise variance by at most this.
_MAX_NOISE_REDUCTION = 10


def create_warm_start(problem: StandardizedProblem, imputed_optimum: Optimum) -> StandardizedParameters:
    """Convert an optimum of the mean-imputed data into a start for `problem`, which has missing cells.

    Imputation multiplies a variable's standardized loadings by the square root of its observed fraction.
    """
    W = imputed_optimum.parameters.W
    sigma2 = imputed_optimum.parameters.sigma2
    if problem.isotropic:
        return StandardizedParameters(W=W, sigma2=sigma2)
    observed_fraction = problem.moments.observed_fraction
    return StandardizedParameters(
        W=W / np.sqrt(observed_fraction)[:, None],
        sigma2=np.maximum((sigma2 - 1) / observed_fraction + 1, sigma2 / _MAX_NOISE_REDUCTION),
    )


def _create_principal_component_start(problem: StandardizedProblem) -> StandardizedParameters:
    """Return the solution of probabilistic PCA. Diagonal noise then takes each remaining variance."""
    rank = problem.rank
    scale = problem.relative_scale
    eigenvalues, loadings = problem.principal_components
    eigenvalues = np.maximum(eigenvalues[:rank], problem.min_uniqueness)
    noise_variance = (problem.variance @ scale**2 - eigenvalues.sum()) / max(problem.variance.sum() - rank, 1)
    signal_fraction = np.maximum(1 - noise_variance / eigenvalues, _MIN_SIGNAL_FRACTION)
    W = loadings[:, :rank] * np.sqrt(signal_fraction) / scale[:, None]
    if problem.isotropic:
        return StandardizedParameters(W=W, sigma2=noise_variance / scale**2)
    communalities = np.einsum("dl,dl->d", W, W)
    return StandardizedParameters(W=W, sigma2=np.maximum(1 - communalities, _MIN_INITIAL_UNIQUENESS))


def _create_joreskog_start(problem: StandardizedProblem, unique_variance: NDArray) -> StandardizedParameters:
    """Return Jöreskog's uniquenesses (1 − L / 2D) / diag(S⁻¹), and the W that is optimal for them."""
    rank = problem.rank
    sigma2 = unique_variance * (1 - rank / (2 * len(unique_variance)))
    eigenvalues, loadings = compute_leading_components(problem.moments.rows, sigma2**-0.5, rank + 1)
    signal_fraction = np.maximum(1 - 1 / np.maximum(eigenvalues[:rank], 1), _MIN_SIGNAL_FRACTION)
    W = loadings[:, :rank] * np.sqrt(signal_fraction * sigma2[:, None])
    return StandardizedParameters(W=W, sigma2=sigma2)


def _draw_random_start(problem: StandardizedProblem, start_index: int) -> StandardizedParameters:
    rng = np.random.default_rng([problem.seed, start_index])
    D = len(problem.variance)
    if start_index % 2:
        sigma2 = rng.uniform(*_UNIFORM_UNIQUENESS_RANGE, D)
    else:
        sigma2 = np.exp(rng.uniform(np.log(_MIN_LOG_UNIFORM_UNIQUENESS), 0, D))
    if problem.isotropic:
        sigma2 = sigma2[0] / problem.relative_scale**2
    W = rng.normal(size=(D, problem.rank)) * (problem.variance * np.sqrt(sigma2))[:, None]
    if problem.has_shifted_mean_prior and start_index % _PRIOR_MEAN_START_PERIOD == 0:
        return StandardizedParameters(W=W, sigma2=sigma2, mu=problem.prior_terms.mean_location)
    return StandardizedParameters(W=W, sigma2=sigma2)


def _create_deterministic_start(
    problem: StandardizedProblem, start_index: int
) -> StandardizedParameters | None:
    """Return the start with this index, or None if that start is random."""
    if start_index < len(problem.warm_starts):
        return problem.warm_starts[start_index]
    if start_index == 0:
        return _create_principal_component_start(problem)
    joreskog_index = max(len(problem.warm_starts), 1)
    if start_index == joreskog_index and not problem.isotropic and problem.unique_variance is not None:
        return _create_joreskog_start(problem, problem.unique_variance)
    return None


def initialize_state(problem: StandardizedProblem, start_index: int, padded_rank: int) -> EMState:
    """Return the solver's state for one start. W is padded with zero columns, which EM leaves at zero."""
    start = _create_deterministic_start(problem, start_index)
    warm_up_steps = 0
    if start is None:
        start = _draw_random_start(problem, start_index)
        warm_up_steps = _WARM_UP_STEPS

    D = len(problem.variance)
    W = np.zeros((D, padded_rank))
    W[:, : problem.rank] = start.W
    sigma2 = np.maximum(start.sigma2 * problem.variance, problem.floor)
    mu = np.zeros(D) if start.mu is None and problem.m_step_prior is not None else start.mu
    return create_initial_state(StandardizedParameters(W=W, sigma2=sigma2, mu=mu), warm_up_steps)


def initialize_parameters(problem: StandardizedProblem, start_index: int) -> StandardizedParameters:
    """Return the initial parameters of one start, for use by another solver."""
    return initialize_state(problem, start_index, problem.rank).proposal
