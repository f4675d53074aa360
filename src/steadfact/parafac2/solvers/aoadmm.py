"""The AO-ADMM solver: extrapolation, penalty adaptation and stopping tests around `aoadmm_sweep`."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from steadfact.numerics.batched_linalg import (
    TINY,
    compute_gram,
    compute_outer_product,
    extract_diagonal,
    matmul,
    sum_leading_axis,
    transpose_matrices,
)
from steadfact.numerics.solver import StepResult, compute_nesterov_weight
from steadfact.parafac2.modes import ByMode
from steadfact.parafac2.solvers.aoadmm_sweep import (
    ADMMVariables,
    SweepResult,
    SweepSettings,
    average_slices,
    create_row_masks,
    flatten_tiles,
    run_sweep,
)
from steadfact.parafac2.solvers.array_types import (
    PerRun,
    RunFlags,
    SliceMask,
    SliceMatrices,
    to_state_leaf,
)
from steadfact.parafac2.solvers.balancing import compute_balancing_scales
from steadfact.parafac2.solvers.constraint_operator import (
    AuxiliaryVariable,
    AuxiliaryVariables,
    ConstraintOperator,
)
from steadfact.parafac2.solvers.initialization import InitialFactors
from steadfact.parafac2.solvers.solver_state import (
    SWEEPS_PER_STEP,
    LossHistory,
    SolverInputs,
    create_loss_history,
    create_polar_eigenvectors,
    extrapolate_factors,
)

# A run is feasible when every relative feasibility gap is at most this. The manual states the value.
_FEASIBILITY_TOLERANCE = 1e-5
# Consecutive steps below the tolerance after which a run has converged. Heuristic.
_CONVERGED_STEP_COUNT = 2
# The fraction of the user's penalties that applies grows by this factor per step, up to 1. Heuristic.
_PENALTY_SCALE_GROWTH = 2

# The schedule of ρ, the multiplier of ADMM's penalties. All its values are heuristic.
# A low initial ρ converges faster and finds better optima.
_INITIAL_RHO = 0.4
# ρ stops growing above this value.
_MAX_RHO = 1e6
# The growth of ρ per step while the feasibility gap has stalled.
_STALLED_RHO_GROWTH = 1.15
# The growth of ρ per step once only feasibility remains to be reached.
_FINAL_RHO_GROWTH = 1.5
# The largest feasibility gap has stalled if it is above this value...
_MIN_STALLED_FEASIBILITY_GAP = 1e-3
# ...and above this fraction of its value after the previous step.
_STALLED_RATIO = 0.8

#: The gap from the PARAFAC2 constraint, and then the largest from an auxiliary variable of A, B and C.
type FeasibilityGaps = Float[Array, "4 batch"]


class AOADMMState(NamedTuple):
    """The state of a batch of AO-ADMM runs."""

    current: ADMMVariables
    previous: ADMMVariables  # before the last step
    polar_eigenvectors: SliceMatrices  # the warm start of the next polar decomposition
    loss_history: LossHistory
    use_approximation: RunFlags  # whether the run still uses a sketch or interpolated rows
    feasibility_gaps: FeasibilityGaps
    rho: PerRun
    merit: PerRun  # the augmented Lagrangian, normalized like the loss
    steps_since_restart: PerRun  # consecutive steps that lowered the merit, which set the momentum
    converged_step_count: PerRun  # consecutive steps that changed the merit by less than the tolerance
    cp_steps_left: PerRun
    nonnegative_steps_left: PerRun
    penalty_scale: PerRun  # the fraction of the user's penalties that applies

    @property
    def mode_feasibility_gaps(self) -> Float[Array, "3 batch"]:
        """The gaps from the user's constraints on A, B and C."""
        return self.feasibility_gaps[1:]


def _sum_entries(x: Array) -> PerRun:
    return sum_leading_axis(x.reshape(-1, x.shape[-1]))


def _compute_parafac2_feasibility_gap(
    inputs: SolverInputs, slice_mask: SliceMask, variables: ADMMVariables
) -> PerRun:
    """Return the largest distance of a selected BᵢᵀBᵢ from the common value, for unit-norm columns."""
    BtB = inputs.tiles.sum_by_slice(compute_gram(variables.B))
    fixed_target = matmul(transpose_matrices(variables.Delta), variables.Delta)
    target = jnp.where(inputs.is_Delta_fixed, fixed_target, average_slices(BtB, slice_mask))
    scale = compute_outer_product(1 / jnp.sqrt(extract_diagonal(target) + TINY))
    squared_distances = (((BtB - target) * scale) ** 2).sum((1, 2))
    return jnp.sqrt((slice_mask * squared_distances).max(0) / BtB.shape[1])


def _measure_infeasibility(
    inputs: SolverInputs, slice_mask: SliceMask, sweep: SweepResult
) -> tuple[PerRun, FeasibilityGaps]:
    """Return the terms that the augmented Lagrangian adds to the squared error, and the feasibility gaps."""
    variables = sweep.variables
    penalties = sweep.admm_penalties._replace(B=inputs.tiles.broadcast_to_rows(sweep.admm_penalties.B))
    row_masks = create_row_masks(inputs.tiles, slice_mask)
    feasibility_gaps = [_compute_parafac2_feasibility_gap(inputs, slice_mask, variables)]
    B_weight = penalties.B * row_masks.B
    B_terms = (variables.B - variables.Z) * (variables.B - variables.Z + 2 * variables.U)
    lagrangian_term = _sum_entries(B_weight * flatten_tiles(B_terms))

    modes = zip(variables.get_factor_rows(), variables.auxiliaries, penalties, row_masks, strict=True)
    for x, auxiliaries, penalty, row_mask in modes:
        max_distance = jnp.zeros_like(lagrangian_term)
        for auxiliary in auxiliaries:
            residual = (x - auxiliary.values) * row_mask
            lagrangian_term += _sum_entries(penalty * residual * (residual + 2 * auxiliary.dual))
            distance = jnp.sqrt(_sum_entries(residual**2) / (_sum_entries(row_mask * x**2) + TINY))
            max_distance = jnp.maximum(max_distance, distance)
        feasibility_gaps.append(max_distance)
    return lagrangian_term, jnp.stack(feasibility_gaps)


def _rescale_variables(variables: ADMMVariables, scales: Float[Array, "3 R batch"]) -> ADMMVariables:
    """Multiply the columns of every variable by their mode's scales."""
    a, b, c = scales
    multipliers = ADMMVariables(A=a, B=b, C=c, Z=b, U=b, Delta=b, auxiliaries=ByMode(A=a, B=b, C=c))  # type: ignore[arg-type]
    # `multipliers` is a prefix of the tree `variables`: one array applies to all of a mode's auxiliaries.
    return jax.tree.map(
        lambda scale, subtree: jax.tree.map(lambda x: x * scale, subtree), multipliers, variables
    )


def _balance_modes(
    inputs: SolverInputs, slice_mask: SliceMask, current: ADMMVariables, previous: ADMMVariables
) -> tuple[PerRun, ADMMVariables, ADMMVariables]:
    """Rescale the modes to lower the penalties. Return the penalties' sum and both sets of variables."""
    operators = inputs.operators
    if not any(operator.is_penalized for operator in operators):
        return jnp.zeros(slice_mask.shape[1]), current, previous
    row_masks = create_row_masks(inputs.tiles, slice_mask)
    modes = list(zip(operators, current.get_factor_rows(), current.auxiliaries, row_masks, strict=True))
    penalties = jnp.stack(
        [operator.compute_penalties(x, auxiliaries, row_mask) for operator, x, auxiliaries, row_mask in modes]
    )
    max_scales = jnp.stack([operator.compute_max_scale(x, row_mask) for operator, x, _, row_mask in modes])
    is_rescalable = jnp.stack([operator.is_rescalable for operator in operators])[..., None]
    is_rescalable &= ~jnp.array(inputs.is_Delta_fixed)
    scales = compute_balancing_scales(penalties, max_scales, is_rescalable)
    penalty = (penalties[:, 0] * scales + penalties[:, 1] * scales**2).sum((0, 1))
    return penalty, _rescale_variables(current, scales), _rescale_variables(previous, scales)


def _rescale_duals(variables: ADMMVariables, rho_growth: PerRun) -> ADMMVariables:
    """Divide the scaled duals by the growth of ρ, so that the unscaled duals do not change."""

    def rescale_auxiliaries(auxiliaries: AuxiliaryVariables) -> AuxiliaryVariables:
        return tuple(auxiliary._replace(dual=auxiliary.dual / rho_growth) for auxiliary in auxiliaries)

    auxiliaries = variables.auxiliaries.map_values(rescale_auxiliaries)
    return variables._replace(U=variables.U / rho_growth, auxiliaries=auxiliaries)


def _scale_penalties(inputs: SolverInputs, penalty_scale: PerRun) -> SolverInputs:
    """Multiply the user's penalties by `penalty_scale`, through the data scale that divides them squared."""

    def scale_operator(operator: ConstraintOperator) -> ConstraintOperator:
        return operator._replace(data_scale=operator.data_scale / jnp.sqrt(penalty_scale))

    return inputs._replace(operators=inputs.operators.map_values(scale_operator))


def _run_sweeps(inputs: SolverInputs, slice_mask: SliceMask, state: AOADMMState) -> SweepResult:
    """Extrapolate, and run `SWEEPS_PER_STEP` sweeps."""
    momentum = compute_nesterov_weight(state.steps_since_restart - 1)
    start = extrapolate_factors(state.current, state.previous, momentum)
    # The penalties and `explained` are outputs only, so their initial values just give the loop their shapes.
    initial = SweepResult(
        variables=start,
        polar_eigenvectors=state.polar_eigenvectors,
        admm_penalties=ByMode(
            A=jnp.zeros_like(start.A[:1]), B=jnp.zeros_like(start.A), C=jnp.zeros_like(start.A[:1])
        ),
        explained=jnp.zeros_like(state.rho),
    )
    settings = SweepSettings(
        rho=state.rho,
        use_approximation=state.use_approximation,
        cp_steps_left=state.cp_steps_left,
        nonnegative_steps_left=state.nonnegative_steps_left,
    )
    return jax.lax.fori_loop(
        0, SWEEPS_PER_STEP, lambda _, previous: run_sweep(inputs, slice_mask, settings, previous), initial
    )


def _init_auxiliaries(operator: ConstraintOperator, factor: NDArray) -> AuxiliaryVariables:
    return tuple(
        AuxiliaryVariable(values=to_state_leaf(factor), dual=to_state_leaf(np.zeros_like(factor)))
        for _ in operator.auxiliary_constraints
    )


@dataclass(frozen=True)
class AOADMM:
    """The AO-ADMM solver, for the batch solver."""

    batch_axis = -1

    def init_state(self, start: InitialFactors, inputs: SolverInputs) -> AOADMMState:
        """Return the state of one run before its first sweep."""
        slice_count, rank = start.A.shape
        variables = ADMMVariables(
            A=to_state_leaf(start.A),
            B=to_state_leaf(start.B),
            C=to_state_leaf(start.C),
            Z=to_state_leaf(start.B),
            U=to_state_leaf(np.zeros_like(start.B)),
            Delta=to_state_leaf(start.Delta),
            auxiliaries=ByMode(
                A=_init_auxiliaries(inputs.operators.A, start.A),
                B=_init_auxiliaries(inputs.operators.B, start.B.reshape(-1, rank)),
                C=_init_auxiliaries(inputs.operators.C, start.C),
            ),
        )
        return AOADMMState(
            current=variables,
            previous=variables,
            polar_eigenvectors=create_polar_eigenvectors(slice_count, rank),
            loss_history=create_loss_history(),
            use_approximation=to_state_leaf(start.use_approximation, bool),
            feasibility_gaps=to_state_leaf(np.full(4, np.inf)),
            rho=to_state_leaf(_INITIAL_RHO),
            merit=to_state_leaf(np.inf),
            steps_since_restart=to_state_leaf(0),
            converged_step_count=to_state_leaf(0),
            cp_steps_left=to_state_leaf(start.cp_steps),
            nonnegative_steps_left=to_state_leaf(start.nonnegative_steps),
            penalty_scale=to_state_leaf(start.penalty_scale),
        )

    def step(
        self, inputs: SolverInputs, slice_mask: SliceMask, state: AOADMMState, max_steps_reached: RunFlags, /
    ) -> tuple[AOADMMState, StepResult]:
        """Run the sweeps of one step, test for convergence and adapt ρ."""
        inputs = _scale_penalties(inputs, state.penalty_scale)
        use_cp = state.cp_steps_left > 0
        sweep = _run_sweeps(inputs, slice_mask, state)

        lagrangian_term, feasibility_gaps = _measure_infeasibility(inputs, slice_mask, sweep)
        penalty, current, previous = _balance_modes(inputs, slice_mask, sweep.variables, state.current)
        loss = inputs.compute_loss(slice_mask, state.use_approximation, sweep.explained, penalty)
        merit = loss + lagrangian_term / inputs.compute_loss_normalizer(slice_mask)
        max_feasibility_gap = feasibility_gaps.max(0)

        has_exact_objective = ~state.use_approximation & (state.penalty_scale == 1)
        is_below_tolerance = inputs.is_below_tolerance(merit - state.merit, loss)
        is_converged_step = (
            is_below_tolerance & ~use_cp & has_exact_objective & (state.nonnegative_steps_left <= 0)
        )
        converged_step_count = jnp.where(is_converged_step, state.converged_step_count + 1, 0)
        converged = converged_step_count >= _CONVERGED_STEP_COUNT

        has_stalled = (
            (max_feasibility_gap > _MIN_STALLED_FEASIBILITY_GAP)
            & (max_feasibility_gap > _STALLED_RATIO * state.feasibility_gaps.max(0))
            & ~use_cp
        )
        rho_growth = jnp.where(
            max_steps_reached | converged, _FINAL_RHO_GROWTH, jnp.where(has_stalled, _STALLED_RHO_GROWTH, 1.0)
        )
        rho_growth = jnp.where(state.rho < _MAX_RHO, rho_growth, 1.0)
        use_momentum = (merit < state.merit) & ~max_steps_reached & ~converged
        steps_since_restart = jnp.where(use_momentum, state.steps_since_restart + 1, 0)

        updated = AOADMMState(
            current=_rescale_duals(current, rho_growth),
            previous=_rescale_duals(previous, rho_growth),
            polar_eigenvectors=sweep.polar_eigenvectors,
            loss_history=state.loss_history.record_loss(loss),
            use_approximation=(
                state.use_approximation
                & ~max_steps_reached
                & (use_cp | ~inputs.has_converged_on_approximation(merit - state.merit, loss))
            ),
            feasibility_gaps=feasibility_gaps,
            rho=state.rho * rho_growth,
            merit=merit,
            steps_since_restart=steps_since_restart,
            converged_step_count=converged_step_count,
            cp_steps_left=jnp.where(max_steps_reached | is_below_tolerance, 0, state.cp_steps_left - 1),
            nonnegative_steps_left=jnp.where(
                max_steps_reached | is_below_tolerance, 0, state.nonnegative_steps_left - 1
            ),
            penalty_scale=jnp.where(
                max_steps_reached, 1, jnp.minimum(_PENALTY_SCALE_GROWTH * state.penalty_scale, 1)
            ),
        )
        feasible = has_exact_objective & (max_feasibility_gap <= _FEASIBILITY_TOLERANCE)
        return updated, StepResult(loss=loss, converged=converged, feasible=feasible)
