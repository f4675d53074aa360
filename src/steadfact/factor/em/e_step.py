"""The output of an E step, and the E step for complete rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from steadfact.factor.em.steps import (
    ExpectedSums,
    compute_cholesky,
    compute_complete_sums,
    compute_latent_precision,
    compute_row_dots,
    e_step,
)
from steadfact.factor.parameters import StandardizedParameters
from steadfact.numerics.typing import AnyArray

#: The rounding error of a quantity of order 1 after one step: about ten times float64's epsilon.
ROUNDING_ERROR = 2e-15
# For data with at least this many entries, expanding the squared residual is faster than summing it directly.
# Heuristic.
_MIN_ENTRIES_FOR_EXPANSION = 5000


class Expectation(NamedTuple):
    """The M step's inputs, the loss, and the terms of its derivatives with respect to σ².

    `h` and `residual` are summed in the same way as `sums`. The other fields are means over all rows.
    """

    sums: ExpectedSums
    mean_E: Float[Array, " L"]
    mean_Eii: Float[Array, "L L"]
    h: Float[Array, " D"]  # σ² diag(Σ⁻¹), which is near zero in a Heywood case
    residual: Float[Array, " D"]  # (yᵢ − μ − W Eᵢ)²
    mean_deviance: Float[Array, ""]  # log|Σ| + (yᵢ − μ)ᵀΣ⁻¹(yᵢ − μ)


def compute_complete_expectation(
    Y: Float[AnyArray, "N D"], variance: Float[AnyArray, " D"], parameters: StandardizedParameters
) -> Expectation:
    """Run the E step for rows with mean zero and covariance YᵀY / N, whose diagonal is `variance`."""
    W = parameters.W
    sigma2 = parameters.sigma2
    mu = parameters.mu
    latent = e_step(Y, W, sigma2)
    sums = compute_complete_sums(Y, variance, latent, None if mu is None else -mu)
    h = jnp.maximum(1 - compute_row_dots(latent.gain, W), ROUNDING_ERROR)
    mean_EE = sums.Eii - latent.Sigma_z  # (1/N) Σᵢ EᵢEᵢᵀ

    def sum_squared_residuals(columns: Array | slice) -> Array:
        scatter = jnp.ones(len(Y)) @ (Y[:, columns] - latent.E @ W[columns].T) ** 2 / len(Y)
        return scatter if mu is None else scatter + (mu[columns] + W[columns] @ sums.E) ** 2

    if Y.size < _MIN_ENTRIES_FOR_EXPANSION:
        residual = sum_squared_residuals(slice(None))
    else:
        # The expanded square suffers catastrophic cancellation where h is tiny. The sum of 1 − h is less
        # than the rank, so at most that many columns need the direct sum.
        _, ill_conditioned = jax.lax.top_k(-h.astype(jnp.float32), min(W.shape))
        residual = jnp.add(sums.yy, compute_row_dots(W, W @ mean_EE - 2 * sums.yE))
        residual = residual.at[ill_conditioned].set(sum_squared_residuals(ill_conditioned))

    # By the matrix determinant lemma, log|Σ| = log|Ψ| + log|Σz⁻¹|.
    precision_root = compute_cholesky(compute_latent_precision(W, sigma2))
    log_det = jnp.log(sigma2).sum() + 2 * jnp.log(jnp.diag(precision_root)).sum()
    mean_deviance = log_det + (residual / sigma2).sum() + jnp.trace(mean_EE)
    return Expectation(
        sums=sums, mean_E=sums.E, mean_Eii=sums.Eii, h=h, residual=residual, mean_deviance=mean_deviance
    )
