"""Linear algebra on many small matrices at once.

The last axis is the batch, and the two before it hold the matrix. Written as elementwise arithmetic, these
functions vectorize across the batch, where LAPACK would make a call for each matrix.
"""

import operator
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import NDArray

#: Guards a division by zero. Its square is still a normal float64 number.
TINY = 1e-150
# Jacobi's method converges quadratically, so this limit is only a safeguard.
_MAX_JACOBI_SWEEPS = 15
# A sweep that meets only cosines this small is the last, and the solver's next iteration removes the rest.
# Tuned: stopping after one sweep regardless makes ADMM diverge.
_JACOBI_COSINE_TOLERANCE = 0.03
# The squared relative size of an off-diagonal entry that is only rounding error.
_JACOBI_ROUNDING = 1e-30
# Added to a unit diagonal, so that the inverse of a singular matrix is finite.
_INVERSE_RIDGE = 1e-12


def materialize(x: Array) -> Array:
    """Return `x`, and make XLA compute it only once.

    XLA's CPU compiler copies cheap arithmetic into every expression that reads its result, and ignores
    `optimization_barrier`. A branch that it cannot resolve stops that. Both branches return `x`.
    """
    return jax.lax.cond(jnp.isnan(x.ravel()[0]), lambda x: jnp.copysign(x, x), lambda x: x, x)


def sum_leading_axis(x: Float[Array, "n ..."]) -> Float[Array, "..."]:
    """Sum over the first axis, without letting XLA fuse the arithmetic of `x` into the reduction."""
    return materialize(x).sum(0)


def sum_rows(M: Float[Array, "n m ..."]) -> Float[Array, "n ..."]:
    """Sum over the second axis. The sum is unrolled, so that it fuses with the arithmetic of `M`."""
    return reduce(operator.add, jnp.unstack(M, axis=1))


def transpose_matrices(M: Float[Array, "*stack m n batch"]) -> Float[Array, "*stack n m batch"]:
    return jnp.swapaxes(M, -2, -3)


def extract_diagonal(M: Float[Array, "*stack n n batch"]) -> Float[Array, "*stack n batch"]:
    flat = M.reshape(*M.shape[:-3], -1, M.shape[-1])
    return flat[..., :: M.shape[-2] + 1, :]


def matmul(
    M: Float[Array, "*stack m k batch"], N: Float[Array, "*stack k n batch"]
) -> Float[Array, "*stack m n batch"]:
    """Multiply matrices. The sum over k is unrolled, so k should be a few dozen at most."""
    columns = jnp.split(M, M.shape[-2], -2)
    rows = jnp.split(N, N.shape[-3], -3)
    return reduce(operator.add, (column * row for column, row in zip(columns, rows, strict=True)))


def multiply_rows(
    rows: Float[Array, "*n R batch"], M: Float[Array, "*n R R batch"]
) -> Float[Array, "*n R batch"]:
    """Multiply each row by its own matrix, or all rows by one matrix."""
    return matmul(rows[..., None, :, :], M)[..., 0, :, :]


def compute_gram(M: Float[Array, "n m R batch"]) -> Float[Array, "n R R batch"]:
    """Return MᵀM, unrolled over the m rows."""
    return reduce(operator.add, (row * row[:, 0, :, None] for row in jnp.split(M, M.shape[1], 1)))


def compute_outer_product(v: Float[Array, "*stack R batch"]) -> Float[Array, "*stack R R batch"]:
    return v[..., None, :, :] * v[..., None, :]


def compute_column_dots(
    M: Float[Array, "n m R batch"], N: Float[Array, "n m R batch"]
) -> Float[Array, "n R batch"]:
    """Return the diagonal of MᵀN, unrolled over the m rows."""
    return sum_rows(M * N)


def make_round_robin_schedule(size: int) -> NDArray[np.intp]:
    """Return rounds of disjoint pairs that cover all pairs. Row t holds each index's partner, or itself."""
    round_count = size - 1 + size % 2
    indices = np.arange(round_count)
    partners = (indices[:, None] - indices) % round_count
    if size % 2:
        return partners
    # For an even size, the last index joins the one that is unpaired in each round.
    unpaired = np.argmax(partners == indices, axis=1)
    partners[indices, unpaired] = round_count
    return np.column_stack([partners, unpaired])


class _JacobiState(NamedTuple):
    columns: Float[Array, "R 3*R n batch"]  # each column of TV, GTV and V, concatenated
    is_active: Bool[Array, "n batch"]
    sweep_count: Int[Array, ""] | int


def _rotate_column_pairs(
    carry: tuple[Array, Array], partners: Int[Array, " R"], is_active: Bool[Array, "n batch"]
) -> tuple[tuple[Array, Array], None]:
    """Apply a Jacobi rotation to each column and its partner, and record where the angle was large."""
    columns, has_large_angle = carry
    rank = len(columns)
    partner_columns = columns.at[partners].get(mode="promise_in_bounds")
    orientation = jnp.sign(partners[:, None, None] - np.arange(rank)[:, None, None])

    def compute_inner_product(u: Array, v: Array) -> Array:
        """Return the inner product under G: the TV part of `u` with the GTV part of `v`."""
        return reduce(operator.add, (u[:, k] * v[:, rank + k] for k in range(rank)))

    squared_norm = compute_inner_product(columns, columns)
    partner_squared_norm = compute_inner_product(partner_columns, partner_columns)
    cross_product = compute_inner_product(columns, partner_columns)
    cross_product += compute_inner_product(partner_columns, columns)
    off_diagonal = jnp.where(is_active, orientation * cross_product, 0)
    difference = orientation * (partner_squared_norm - squared_norm)
    numerator = jnp.where(difference < 0, -off_diagonal, off_diagonal)
    tangent = numerator / (abs(difference) + jnp.sqrt(difference**2 + off_diagonal**2) + TINY)
    cosine = jax.lax.rsqrt(1 + tangent**2)
    tolerance = _JACOBI_COSINE_TOLERANCE**2 * abs(squared_norm * partner_squared_norm)
    tolerance += _JACOBI_ROUNDING * (squared_norm + partner_squared_norm) ** 2
    rotated = (columns - partner_columns * tangent[:, None]) * cosine[:, None]
    return (rotated, has_large_angle | (off_diagonal**2 > tolerance)), None


def _run_jacobi_sweep(state: _JacobiState) -> _JacobiState:
    rank = len(state.columns)
    initial = (state.columns, jnp.zeros((rank, *state.is_active.shape), bool))
    rotate_pairs = partial(_rotate_column_pairs, is_active=state.is_active)
    (columns, has_large_angle), _ = jax.lax.scan(rotate_pairs, initial, make_round_robin_schedule(rank))
    return _JacobiState(columns=columns, is_active=has_large_angle.any(0), sweep_count=state.sweep_count + 1)


def orthogonalize_columns(
    T: Float[Array, "n R R batch"], G: Float[Array, "n R R batch"], V: Float[Array, "n R R batch"]
) -> tuple[Float[Array, "n R R batch"], ...]:
    """Rotate the orthogonal V until (TV)ᵀG(TV) is diagonal, by Jacobi's method, and return TV, GTV and V.

    From the previous iteration's V, one sweep is usually enough. A converged matrix does not change while
    the others in its batch continue.
    """
    TV = matmul(T, V)
    GTV = matmul(G, TV)
    if T.shape[1] == 1:
        return TV, GTV, V
    columns = jnp.concatenate([TV, GTV, V], 1).transpose(2, 1, 0, 3)
    final = jax.lax.while_loop(
        lambda state: state.is_active.any() & (state.sweep_count < _MAX_JACOBI_SWEEPS),
        _run_jacobi_sweep,
        _JacobiState(columns=columns, is_active=jnp.ones(columns.shape[2:], bool), sweep_count=0),
    )
    return tuple(jnp.split(final.columns.transpose(2, 1, 0, 3), 3, 1))


def _apply_sweep_operator(
    M: Float[Array, "n n batch"], pivot_count: int
) -> tuple[Float[Array, "n n batch"], Float[Array, " batch"]]:
    """Eliminate the leading positive definite block P, of size `pivot_count`, of [[P, b], [bᵀ, c]].

    Returns [[−P⁻¹, P⁻¹b], [bᵀP⁻¹, c − bᵀP⁻¹b]] and log|P|.
    """
    indices = np.arange(len(M))[:, None]

    def eliminate_pivot(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        M, log_det = carry
        pivot = M[k, k]
        is_pivot = indices == k
        row = jnp.where(is_pivot, -1, M[k])
        M = jnp.where(is_pivot[:, None] | is_pivot, 0, M) - row[:, None] * materialize(row / pivot)
        return M, log_det + jnp.log(pivot)

    return jax.lax.fori_loop(0, pivot_count, eliminate_pivot, (M, jnp.zeros(M.shape[-1])))


def solve_definite(
    P: Float[Array, "n n batch"], b: Float[Array, "n batch"]
) -> tuple[Float[Array, "n batch"], Float[Array, "n n batch"], Float[Array, " batch"]]:
    """Return P⁻¹b, P⁻¹ and log|P|, for a positive definite P."""
    n = len(P)
    upper_rows = jnp.concatenate([P, b[:, None]], 1)
    last_row = jnp.pad(b, ((0, 1), (0, 0)))[None]
    swept, log_det = _apply_sweep_operator(jnp.concatenate([upper_rows, last_row]), n)
    return swept[n, :n], -swept[:n, :n], log_det


def invert_semidefinite(P: Float[Array, "n R R batch"]) -> Float[Array, "n R R batch"]:
    """Invert positive semidefinite matrices. The result is finite for a singular one too."""
    n, rank = P.shape[:2]
    diagonal = extract_diagonal(P)
    scale = compute_outer_product(jnp.where(diagonal > TINY, jax.lax.rsqrt(diagonal), 0))
    flat_batch = jnp.moveaxis(P * scale, 0, 2).reshape(rank, rank, -1)
    swept, _ = _apply_sweep_operator(flat_batch + _INVERSE_RIDGE * np.eye(rank)[..., None], rank)
    return materialize(-jnp.moveaxis(swept.reshape(rank, rank, n, -1), 2, 0) * scale)


def solve_normal_equations(
    rows: Float[Array, "n R batch"], gram: Float[Array, "#n R R batch"], rhs: Float[Array, "n R batch"]
) -> Float[Array, "n R batch"]:
    """Solve row · gram = rhs for each row. What the equations leave undetermined is taken from `rows`."""
    residual = rhs - multiply_rows(rows, gram)
    return rows + multiply_rows(residual, invert_semidefinite(gram))
