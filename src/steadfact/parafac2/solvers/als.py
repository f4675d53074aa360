"""Alternating least squares for an unconstrained B (Kiers, ten Berge and Bro 1999).

Bᵢ = PᵢΔ, and the optimal Pᵢ follows from the other factors, so a run stores only A, Δ and C. Missing cells
are imputed in the updates of Pᵢ, A and Δ, and excluded from the update of C. Each sweep starts from
extrapolated factors, and is rejected if the loss increases.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from steadfact.numerics.batched_linalg import (
    compute_column_dots,
    compute_gram,
    compute_outer_product,
    extract_diagonal,
    invert_semidefinite,
    materialize,
    matmul,
    multiply_rows,
    solve_normal_equations,
    sum_leading_axis,
    transpose_matrices,
)
from steadfact.numerics.solver import StepResult, compute_nesterov_weight
from steadfact.parafac2.solvers.array_types import (
    FactorRows,
    PerRun,
    RowMask,
    RunFlags,
    SliceMask,
    SliceMatrices,
    SquareMatrix,
    TiledFactor,
    to_state_leaf,
)
from steadfact.parafac2.solvers.initialization import InitialFactors
from steadfact.parafac2.solvers.polar import solve_polar
from steadfact.parafac2.solvers.solver_state import (
    SWEEPS_PER_STEP,
    LossHistory,
    SolverInputs,
    create_loss_history,
    create_polar_eigenvectors,
    extrapolate_factors,
)

# Updates of A and Δ on the R × R projected slices, for each pass over the data. Heuristic.
_INNER_ITERATION_COUNT = 3
# In the polar step, a zero in aᵢ is replaced by this fraction of its largest entry. Otherwise that column
# of Bᵢ would be undefined, and the entry could never become nonzero again. Heuristic.
_ZERO_PERTURBATION = 1e-4


class ALSFactors(NamedTuple):
    """The variables that ALS extrapolates and updates."""

    A: Float[Array, "I R batch"]
    Delta: SquareMatrix
    C: Float[Array, "K R batch"]
    scaled_B: TiledFactor | None  # Bᵢ diag(aᵢ), which imputes missing cells; None for complete data


class ALSState(NamedTuple):
    """The state of a batch of ALS runs."""

    current: ALSFactors
    previous: ALSFactors  # before the last sweep
    polar_eigenvectors: SliceMatrices  # the warm start of the next polar decomposition
    loss_history: LossHistory
    use_approximation: RunFlags  # whether the run still uses a sketch or interpolated rows
    loss: PerRun
    sweeps_since_restart: PerRun  # consecutive accepted sweeps, which set the momentum
    nonnegative_steps_left: PerRun
    sign_search_steps_left: PerRun


class _ProjectedFactors(NamedTuple):
    """The CP model of the projected slices, in which C is replaced by C · mixing."""

    A: Float[Array, "I R batch"]
    Delta: SquareMatrix
    mixing: SquareMatrix


def _choose_signs(
    A: FactorRows, Delta: SquareMatrix, CtC: SquareMatrix, XC_gram: SliceMatrices
) -> FactorRows:
    """Return A with the signs under which the model's cross products best agree with each slice's scores."""
    rank = len(CtC)
    CtC_inverse = invert_semidefinite(CtC[None])
    score_gram = matmul(matmul(CtC_inverse, XC_gram), CtC_inverse)
    agreement = score_gram * matmul(transpose_matrices(Delta), Delta)
    agreement *= compute_outer_product(extract_diagonal(CtC)) * (1 - np.eye(rank)[..., None])

    def update_signs(r: Array, A: FactorRows) -> FactorRows:
        return A.at[:, r].set(jnp.copysign(A[:, r], (agreement[:, r] * A).sum(1)))

    return jax.lax.fori_loop(0, rank, update_signs, A)


def _compute_masked_gram(A: FactorRows, row_mask: RowMask) -> SquareMatrix:
    """Return AᵀA over the selected slices."""
    return sum_leading_axis(compute_outer_product(A * row_mask))


def _fit_projected_slices(
    inputs: SolverInputs,
    row_mask: RowMask,
    is_A_nonnegative: RunFlags,
    A: FactorRows,
    Delta: SquareMatrix,
    CtC: SquareMatrix,
    PtXC: SliceMatrices,
) -> _ProjectedFactors:
    """Update A and Δ for fixed Pᵢ. Meanwhile an unconstrained C may move within its column span."""

    def update_factors(_: Array, factors: _ProjectedFactors) -> _ProjectedFactors:
        A = factors.A
        mixing = factors.mixing
        mixed_PtXC = matmul(PtXC, mixing)
        mixed_CtC = matmul(transpose_matrices(mixing), matmul(CtC, mixing))

        normal = _compute_masked_gram(A, row_mask) * mixed_CtC
        rhs = sum_leading_axis(mixed_PtXC * (A * row_mask)[:, None])
        updated_Delta = solve_normal_equations(factors.Delta, normal[None], rhs)
        Delta = jnp.where(inputs.is_Delta_fixed, factors.Delta, updated_Delta)

        BtB = matmul(transpose_matrices(Delta), Delta)
        normal = (BtB * mixed_CtC)[None]
        rhs = compute_column_dots(mixed_PtXC, Delta[None])
        A = inputs.operators.A.lower_quadratic(A, normal, rhs, row_mask)
        A = jnp.where(is_A_nonnegative, abs(A), A)

        if inputs.operators.C.is_unconstrained:
            rhs = sum_leading_axis(matmul(transpose_matrices(PtXC), Delta) * (A * row_mask)[:, None])
            normal = (_compute_masked_gram(A, row_mask) * BtB)[None]
            mixing = solve_normal_equations(mixing, normal, matmul(invert_semidefinite(CtC[None])[0], rhs))
        return _ProjectedFactors(A=A, Delta=Delta, mixing=mixing)

    identity = jnp.broadcast_to(jnp.eye(len(CtC))[..., None], CtC.shape)
    initial = _ProjectedFactors(A=A, Delta=Delta, mixing=identity)
    return jax.lax.fori_loop(0, _INNER_ITERATION_COUNT, update_factors, initial)


def _run_sweep(inputs: SolverInputs, row_mask: RowMask, state: ALSState) -> ALSState:
    """Extrapolate, update Pᵢ, Δ, A and C once, and accept or reject the result."""
    tiles = inputs.tiles
    patterns = tiles.missing_patterns
    use_approximation = state.use_approximation
    is_searching_signs = state.sign_search_steps_left > 0
    momentum = compute_nesterov_weight(state.sweeps_since_restart - 1)
    start = extrapolate_factors(state.current, state.previous, momentum)

    XC = tiles.multiply_data(start.C, use_approximation)
    CtC = sum_leading_axis(compute_outer_product(start.C))
    if patterns is not None:
        assert start.scaled_B is not None
        missing_CtC = CtC - patterns.compute_row_grams(start.C, use_approximation)
        XC = materialize(XC + multiply_rows(start.scaled_B, missing_CtC))
    XC_gram = tiles.sum_by_slice(compute_gram(XC))

    signed_A = jax.lax.cond(
        is_searching_signs.any(), lambda: _choose_signs(start.A, start.Delta, CtC, XC_gram), lambda: start.A
    )
    has_flipped = is_searching_signs & ((signed_A != start.A) * row_mask).any((0, 1))
    A = jnp.where(has_flipped, signed_A, start.A)

    # Update the Pᵢ, and then A and Δ.
    nonzero_A = jnp.where(
        A == 0, _ZERO_PERTURBATION * abs(A).max(1, keepdims=True) + _ZERO_PERTURBATION**2, A
    )
    polar = solve_polar(
        XC_gram, nonzero_A[:, :, None] * transpose_matrices(start.Delta), state.polar_eigenvectors
    )
    is_A_nonnegative = state.nonnegative_steps_left > 0
    projected = _fit_projected_slices(inputs, row_mask, is_A_nonnegative, A, start.Delta, CtC, polar.PtY)
    A = projected.A
    Delta = projected.Delta

    # Update C.
    XC_to_scaled_B = materialize(matmul(polar.W, Delta) * (A * row_mask)[:, None])
    scaled_B = matmul(XC, tiles.broadcast_to_tiles(XC_to_scaled_B))
    if patterns is None:
        normal = (_compute_masked_gram(A, row_mask) * matmul(transpose_matrices(Delta), Delta))[None]
    else:
        normal = patterns.compute_column_grams(scaled_B, use_approximation)
    XtB = tiles.multiply_transposed_data(scaled_B, use_approximation)
    all_rows = jnp.ones((1, 1, 1))
    C = inputs.operators.C.lower_quadratic(start.C, normal, XtB, all_rows)

    explained = (C * (2 * XtB - multiply_rows(C, normal))).sum((0, 1))
    A_penalties = inputs.operators.A.compute_penalties(A, (), row_mask)
    C_penalties = inputs.operators.C.compute_penalties(C, (), all_rows)
    penalty = (A_penalties + C_penalties).sum((0, 1))
    loss = inputs.compute_loss(row_mask[:, 0], use_approximation, explained, penalty)

    is_accepted = (loss <= state.loss) | (momentum == 0) | has_flipped
    updated = ALSFactors(A=A, Delta=Delta, C=C, scaled_B=None if patterns is None else scaled_B)
    return state._replace(
        current=jax.tree.map(lambda new, old: jnp.where(is_accepted, new, old), updated, state.current),
        previous=state.current,
        polar_eigenvectors=polar.eigenvectors,
        loss=jnp.where(is_accepted, loss, state.loss),
        sweeps_since_restart=jnp.where(is_accepted & ~has_flipped, state.sweeps_since_restart + 1, 0),
    )


@dataclass(frozen=True)
class ALS:
    """The ALS solver, for the batch solver."""

    batch_axis = -1

    def init_state(self, start: InitialFactors, inputs: SolverInputs) -> ALSState:
        """Return the state of one run before its first sweep."""
        slice_count, rank = start.A.shape
        scaled_B = None
        if inputs.tiles.missing_patterns is not None:
            scaled_B = to_state_leaf(start.B * start.A[inputs.tiles.slice_index, None])
        factors = ALSFactors(
            A=to_state_leaf(start.A),
            Delta=to_state_leaf(start.Delta),
            C=to_state_leaf(start.C),
            scaled_B=scaled_B,
        )
        return ALSState(
            current=factors,
            previous=factors,
            polar_eigenvectors=create_polar_eigenvectors(slice_count, rank),
            loss_history=create_loss_history(),
            use_approximation=to_state_leaf(start.use_approximation, bool),
            loss=to_state_leaf(np.inf),
            sweeps_since_restart=to_state_leaf(0),
            nonnegative_steps_left=to_state_leaf(start.nonnegative_steps),
            sign_search_steps_left=to_state_leaf(start.sign_search_steps),
        )

    def step(
        self, inputs: SolverInputs, slice_mask: SliceMask, state: ALSState, max_steps_reached: RunFlags, /
    ) -> tuple[ALSState, StepResult]:
        """Run `SWEEPS_PER_STEP` sweeps, and end the warm-up phases that have converged."""
        updated = jax.lax.fori_loop(
            0, SWEEPS_PER_STEP, lambda _, carry: _run_sweep(inputs, slice_mask[:, None], carry), state
        )
        loss = updated.loss
        is_below_tolerance = inputs.is_below_tolerance(loss - state.loss, loss)
        is_warming_up = (
            (state.nonnegative_steps_left > 0) | (state.sign_search_steps_left > 0) | state.use_approximation
        )
        updated = updated._replace(
            nonnegative_steps_left=jnp.where(is_below_tolerance, 0, state.nonnegative_steps_left - 1),
            sign_search_steps_left=jnp.where(is_below_tolerance, 0, state.sign_search_steps_left - 1),
            use_approximation=(
                state.use_approximation
                & ~max_steps_reached
                & ~inputs.has_converged_on_approximation(loss - state.loss, loss)
            ),
            loss_history=state.loss_history.record_loss(loss),
        )
        converged = is_below_tolerance & ~is_warming_up
        return updated, StepResult(loss=loss, converged=converged, feasible=~state.use_approximation)
