"""The E step for rows with missing cells. These are integrated out, so each row has a different Σz.

Rows lie along the last axis, in blocks that fit the CPU cache, so that the L × L algebra is vectorized over
the rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from steadfact.factor.em.e_step import ROUNDING_ERROR, Expectation
from steadfact.factor.em.steps import ExpectedSums, compute_row_dots
from steadfact.factor.parameters import StandardizedParameters
from steadfact.metrics.row_density import compute_row_posteriors, get_triangle_indices
from steadfact.numerics.batched_linalg import materialize
from steadfact.numerics.typing import AnyArray

# Bounds on one block: 2 MB of data, and its number of rows. Heuristic; they affect only speed and rounding.
_MAX_BLOCK_ENTRIES = 2**18
_MAX_BLOCK_ROWS = 512
_MIN_BLOCK_ROWS = 64


class _BlockSums(NamedTuple):
    """Weighted sums over rows. The M latent moments are Eᵢ and then the upper triangle of Eᵢᵢ."""

    moments_by_variable: Float[Array, "D M"]  # over the rows that observe each variable
    moments: Float[Array, " M"]  # over all rows
    cross_products: Float[Array, "D L+1"]  # of yᵢ − μ with Eᵢ, and then with 1
    residual_squares: Float[Array, " D"]  # (yᵢ − μ − W Eᵢ)²
    fitted_squares: Float[Array, " D"]  # (W Eᵢ)²
    latent_deviance: Float[Array, ""]  # log|Σz⁻¹| + ‖Eᵢ‖²


def choose_block_size(row_count: int, variable_count: int) -> int:
    """Return the number of rows in a block: a power of two, so that similar data share a compilation."""
    max_size = min(row_count // 2, _MAX_BLOCK_ENTRIES // variable_count, _MAX_BLOCK_ROWS)
    return 2 ** (max(max_size, _MIN_BLOCK_ROWS).bit_length() - 1)


def _sum_block(
    values: Float[Array, "D n"], weights: Float[Array, " n"], parameters: StandardizedParameters
) -> _BlockSums:
    assert parameters.mu is not None
    rows, columns, _ = get_triangle_indices(parameters.W.shape[1])
    is_missing = jnp.isnan(values)
    deviations = materialize(jnp.where(is_missing, 0, values - parameters.mu[:, None] * weights))
    is_observed = jnp.where(is_missing, 0.0, 1.0)
    latent = compute_row_posteriors(deviations, is_observed, parameters.W, parameters.sigma2)
    E = latent.E
    fitted = is_observed * (parameters.W @ E)
    moments = jnp.vstack([E * weights, latent.Sigma_z[rows, columns] * weights**2 + E[rows] * E[columns]])
    ones = jnp.ones_like(weights)
    return _BlockSums(
        moments_by_variable=is_observed @ moments.T,
        moments=moments @ ones,
        cross_products=deviations @ jnp.vstack([E, weights]).T,
        residual_squares=(deviations - fitted) ** 2 @ ones,
        fitted_squares=fitted**2 @ ones,
        latent_deviance=latent.log_det @ weights**2 + jnp.vdot(E, E),
    )


def _sum_blocks(
    Y: Float[Array, "blocks D n"], weights: Float[Array, "blocks n"], parameters: StandardizedParameters
) -> _BlockSums:
    def sum_block(values: Array, block_weights: Array) -> _BlockSums:
        return _sum_block(values, block_weights, parameters)

    def add_block(index: Array, totals: _BlockSums) -> _BlockSums:
        return jax.tree.map(jnp.add, totals, sum_block(Y[index], weights[index]))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sum_block, Y[0], weights[0]))
    # Trailing blocks that hold only padding are skipped.
    has_data = (~jnp.isnan(Y[:, :, 0])).any(1)
    block_count = (has_data * jnp.arange(1, len(Y) + 1)).max()
    return jax.lax.fori_loop(0, block_count, add_block, zeros)


def compute_missing_expectation(
    Y: Float[AnyArray, "blocks D n"],
    weights: Float[AnyArray, "blocks n"],
    observed_fraction: Float[AnyArray, " D"],
    parameters: StandardizedParameters,
) -> Expectation:
    """Run the E step on `WeightedRows`, scaled so that the squared weights sum to 1. Padding has weight 0."""
    W = parameters.W
    sigma2 = parameters.sigma2
    L = W.shape[1]
    _, _, packed_index = get_triangle_indices(L)
    totals = _sum_blocks(jnp.asarray(Y), jnp.asarray(weights), parameters)

    residual = totals.residual_squares
    yE = totals.cross_products[:, :L]
    Eii = totals.moments_by_variable[:, L + packed_index]
    sums = ExpectedSums(
        one=observed_fraction,
        y=totals.cross_products[:, L],
        yy=residual + 2 * compute_row_dots(W, yE) - totals.fitted_squares,
        yE=yE,
        E=totals.moments_by_variable[:, :L],
        Eii=Eii,
    )
    # wᵀΣz w for each row w of W.
    fitted_variance = compute_row_dots(W, compute_row_dots(Eii, W[:, None])) - totals.fitted_squares
    h = jnp.maximum(observed_fraction - fitted_variance / sigma2, ROUNDING_ERROR / sigma2)
    log_det_noise = jnp.matmul(observed_fraction, jnp.log(sigma2))
    return Expectation(
        sums=sums,
        mean_E=totals.moments[:L],
        mean_Eii=totals.moments[L + packed_index],
        h=h,
        residual=residual,
        mean_deviance=log_det_noise + (residual / sigma2).sum() + totals.latent_deviance,
    )
