"""Active factors: those that explain more variance than sampling noise could."""

import numpy as np
from jaxtyping import Float, Int

from steadfact.factor.parameters import StandardizedParameters
from steadfact.numerics.typing import AnyArray

# Rounding error can make a diagonal entry of Σ⁻¹ zero or negative; this is a few times float64's epsilon.
_MIN_PRECISION = 1e-15


def _compute_strength_matrix(
    U: Float[AnyArray, "*batch D L"], row_count: float
) -> Float[np.ndarray, "*batch L L"]:
    """Return a matrix with one eigenvalue above 1 for each active factor of U = Ψ^(−½)W.

    A factor is active if its eigenvalue of Σ = UUᵀ + I exceeds (1 + √(D / row_count))², the largest
    eigenvalue of sampled noise. Each variable is scaled by its variance conditional on the other variables.
    That depends only on Σ, so a factor with a single variable, which is equivalent to noise, is not active.
    """
    D, L = U.shape[-2:]
    precision = 1 - np.vecdot(U @ np.linalg.inv(np.eye(L) + U.mT @ U), U)  # diag(Σ⁻¹)
    conditional_variance = 1 / precision.clip(_MIN_PRECISION)
    threshold = (1 + np.sqrt(D / row_count)) ** 2 * conditional_variance - 1
    scaled_U = U / threshold[..., None]
    gram = U.mT @ scaled_U
    return np.asarray(gram)


def count_active_factors(
    W: Float[AnyArray, "*batch D L"], sigma: Float[AnyArray, "*batch D"], row_count: float
) -> Int[np.ndarray, "*batch"]:
    """Count the active factors. The factors must be uncorrelated."""
    strengths = np.linalg.eigvalsh(_compute_strength_matrix(W / sigma[..., None], row_count))
    return (strengths > 1).sum(-1)


def drop_inactive_factors(parameters: StandardizedParameters, row_count: float) -> StandardizedParameters:
    """Return one column of W for each active factor, and add the other factors' variance to σ²."""
    whitened = parameters.W / np.sqrt(parameters.sigma2)[:, None]
    strengths, eigenvectors = np.linalg.eigh(_compute_strength_matrix(whitened, row_count))
    W = parameters.W @ eigenvectors
    is_active = strengths > 1
    return parameters._replace(W=W[:, is_active], sigma2=parameters.sigma2 + (W[:, ~is_active] ** 2).sum(1))
