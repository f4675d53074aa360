"""Rescaling of each component's three columns, which lowers the penalties without changing the fit.

Alternating updates would take thousands of iterations to transfer scale between the modes.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from steadfact.numerics.batched_linalg import TINY, sum_leading_axis
from steadfact.parafac2.solvers.array_types import PerComponent

# One step changes a column's scale by at most this factor. Heuristic.
MAX_RESCALING = 4.0
# The upper end of the multiplier's bracket, relative to the sum of the penalties. It exceeds
# 2 · MAX_RESCALING², at which every column reaches its largest allowed scale.
_BRACKET_UPPER_RATIO = 40
# The ratio of the bracket's lower end to its upper end. Heuristic.
_BRACKET_RANGE = 1e-30
# Geometric bisections, which narrow the bracket to a relative width of 6e-14.
_BISECTION_COUNT = 50


def compute_balancing_scales(
    penalties: Float[Array, "3 2 R batch"],
    max_scales: Float[Array, "3 R batch"],
    is_rescalable: Bool[Array, "3 R 1"],
) -> Float[Array, "3 R batch"]:
    """Return a scale s for each mode and component that minimizes Σ (linear · s + quadratic · s²).

    The three scales of a component have product 1. `penalties` holds each mode's linear and quadratic
    terms. The Lagrange multiplier of the product constraint is found by bisection.
    """
    linear = penalties[:, 0]
    quadratic = penalties[:, 1]

    def compute_scales(multiplier: PerComponent) -> Array:
        # The positive root of linear · s + 2 · quadratic · s² = multiplier.
        root = 2 * multiplier / (linear + jnp.sqrt(linear**2 + 8 * quadratic * multiplier) + TINY)
        return jnp.where(is_rescalable, jnp.clip(root, 1 / MAX_RESCALING, max_scales), 1)

    def halve_bracket(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        lower, upper = bracket
        middle = jnp.sqrt(lower) * jnp.sqrt(upper)
        is_large_enough = compute_scales(middle).prod(0) >= 1
        return jnp.where(is_large_enough, lower, middle), jnp.where(is_large_enough, middle, upper)

    max_multiplier = _BRACKET_UPPER_RATIO * sum_leading_axis(linear + quadratic) + TINY
    initial_bracket = (_BRACKET_RANGE * max_multiplier, max_multiplier)
    _, multiplier = jax.lax.fori_loop(0, _BISECTION_COUNT, halve_bracket, initial_bracket)
    scales = compute_scales(multiplier)
    # The product is at least 1, and shrinking violates no bound, so the rescalable modes absorb the excess.
    scales *= jnp.where(is_rescalable, scales.prod(0) ** (-1 / jnp.maximum(is_rescalable.sum(0), 1)), 1)
    lowers_penalty = sum_leading_axis(linear * (1 - scales) + quadratic * (1 - scales**2)) > 0
    return jnp.where(lowers_penalty, scales, 1)
