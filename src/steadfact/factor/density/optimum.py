"""Conversion of a model's parameters to the `Optimum` that fits are built from."""

import jax
import numpy as np

from steadfact.factor.density.likelihood import ModelArrays, compute_log_likelihood
from steadfact.factor.em.problem import StandardizedProblem
from steadfact.factor.parameters import FactorParameters, Optimum, StandardizedParameters, Symmetry
from steadfact.numerics.jit_cache import jit_with_lru_cache
from steadfact.protocol import Status

# A smaller standardized loading is a zero that the margin of a bound has displaced.
_ZERO_LOADING_TOLERANCE = 1e-11

_compute_log_likelihood = jit_with_lru_cache(compute_log_likelihood)


def compute_deviance(arrays: ModelArrays, parameters: FactorParameters) -> float:
    """Return −2 times the normal log likelihood."""
    with jax.enable_x64(True):
        return -2 * float(_compute_log_likelihood(arrays, parameters))


def build_optimum(
    problem: StandardizedProblem,
    parameters: FactorParameters,
    *,
    deviance: float,
    symmetry: Symmetry,
    has_custom_likelihood: bool,
    loss: float = np.nan,
    status: Status = Status.CONVERGED,
    iterations: int = 0,
) -> Optimum:
    """Convert parameters of the varying columns to standardized parameters of all columns."""
    statistics = problem.moments
    is_varying = statistics.is_varying
    scale = statistics.scale[is_varying]
    log_normalizer = statistics.observed_fraction[is_varying] @ np.log(2 * np.pi * scale**2)

    loadings = parameters.W / scale[:, None]
    W = np.zeros((len(is_varying), problem.rank))
    W[is_varying] = np.where(np.abs(loadings) < _ZERO_LOADING_TOLERANCE, 0, loadings)
    mu = np.zeros(len(is_varying))
    mu[is_varying] = (parameters.mu - statistics.mean[is_varying]) / scale
    sigma2 = problem.floor.copy()
    sigma2[is_varying] = (parameters.sigma / scale) ** 2
    return Optimum(
        parameters=StandardizedParameters(W=W, sigma2=sigma2, mu=mu),
        mean_deviance=float(deviance / statistics.n - log_normalizer),
        loss=loss,
        status=status,
        iterations=iterations,
        Phi=np.eye(problem.rank) if parameters.Phi is None else np.asarray(parameters.Phi),
        symmetry=symmetry,
        has_custom_likelihood=has_custom_likelihood,
    )
