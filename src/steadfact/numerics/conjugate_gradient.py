"""Preconditioned conjugate gradients for a batch of systems that converge independently."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# On the squared preconditioned residual, relative to the right-hand side's: ten correct digits.
_SQUARED_TOLERANCE = 1e-20


class _ConjugateGradientState(NamedTuple):
    x: Float[Array, "*unknowns batch"]
    residual: Float[Array, "*unknowns batch"]
    direction: Float[Array, "*unknowns batch"]
    squared_residual: Float[Array, " batch"]  # in the preconditioner's norm
    iteration: Int[Array, ""] | int


def _compute_dots(u: Array, v: Array) -> Float[Array, " batch"]:
    return (u * v).reshape(-1, u.shape[-1]).sum(0)


def solve_conjugate_gradient(
    multiply: Callable[[Array], Array], rhs: Array, initial_x: Array, precondition: Callable[[Array], Array]
) -> Array:
    """Solve multiply(x) = rhs for a positive definite operator. The last axis indexes separate systems."""
    tolerance = _SQUARED_TOLERANCE * _compute_dots(rhs, precondition(rhs))
    # Exact arithmetic needs one iteration for each unknown; rounding can need more.
    max_iterations = 2 * rhs[..., 0].size

    def should_continue(state: _ConjugateGradientState) -> Array:
        return (state.squared_residual > tolerance).any() & (state.iteration < max_iterations)

    def take_step(state: _ConjugateGradientState) -> _ConjugateGradientState:
        is_active = state.squared_residual > tolerance
        product = multiply(state.direction)
        step_size = jnp.where(is_active, state.squared_residual / _compute_dots(state.direction, product), 0)
        residual = state.residual - step_size * product
        preconditioned = precondition(residual)
        squared_residual = _compute_dots(residual, preconditioned)
        beta = jnp.where(is_active, squared_residual / state.squared_residual, 0)
        return _ConjugateGradientState(
            x=state.x + step_size * state.direction,
            residual=residual,
            direction=preconditioned + beta * state.direction,
            squared_residual=squared_residual,
            iteration=state.iteration + 1,
        )

    residual = rhs - multiply(initial_x)
    direction = precondition(residual)
    initial = _ConjugateGradientState(
        x=initial_x,
        residual=residual,
        direction=direction,
        squared_residual=_compute_dots(residual, direction),
        iteration=0,
    )
    return jax.lax.while_loop(should_continue, take_step, initial).x
