"""One sweep of AO-ADMM for Xᵢ ≈ Bᵢ diag(aᵢ) Cᵀ with BᵢᵀBᵢ equal for all i (after Roald et al. 2022).

A sweep updates B, A and C in turn. B is split into two variables: B satisfies the user's constraints,
Z = PᵢΔ satisfies the PARAFAC2 constraint, and the scaled dual U enforces B = Z. Missing cells are excluded
from the loss.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from steadfact.numerics.batched_linalg import (
    TINY,
    compute_column_dots,
    compute_gram,
    compute_outer_product,
    extract_diagonal,
    materialize,
    matmul,
    multiply_rows,
    sum_leading_axis,
    sum_rows,
    transpose_matrices,
)
from steadfact.parafac2.modes import ByMode
from steadfact.parafac2.solvers.array_types import (
    FactorRows,
    PerRun,
    RowMask,
    RunFlags,
    SliceMask,
    SliceMatrices,
    SquareMatrix,
    TiledFactor,
)
from steadfact.parafac2.solvers.constraint_operator import (
    AuxiliaryVariables,
    ConstraintOperator,
    NormalMatrices,
    compute_auxiliary_penalty,
)
from steadfact.parafac2.solvers.polar import solve_polar
from steadfact.parafac2.solvers.solver_state import SolverInputs
from steadfact.parafac2.solvers.tiles import Tiles

# ADMM's penalty on a column of Bᵢ is proportional to that column's sum of squares in the model plus a floor,
# so that a column with a weight near zero still converges to Z. The floor's four terms are heuristic.
# The fraction of the slice's mean over components.
_SLICE_PENALTY_FLOOR = 0.003
# The fraction of the component's mean over slices.
_COMPONENT_PENALTY_FLOOR = 0.05
# The fraction of the mean over both.
_OVERALL_PENALTY_FLOOR = 1e-4
# A constant, for a model that is entirely zero.
_ABSOLUTE_PENALTY_FLOOR = 1e-20
# The weight of the previous Z in the projection's target, which would otherwise have no polar factor when a
# penalty has zeroed Bᵢ. Heuristic.
_PREVIOUS_Z_WEIGHT = 1e-3

type PerSliceColumn = Float[Array, "I R batch"]


class ADMMVariables(NamedTuple):
    """The primal and dual variables that AO-ADMM extrapolates and updates."""

    A: Float[Array, "I R batch"]
    B: TiledFactor
    C: Float[Array, "K R batch"]
    Z: TiledFactor  # PᵢΔ
    U: TiledFactor  # the scaled dual of B = Z
    Delta: SquareMatrix
    auxiliaries: ByMode[AuxiliaryVariables]

    def get_factor_rows(self) -> ByMode[FactorRows]:
        """Return A, B and C with the row layout of their auxiliary variables."""
        return ByMode(A=self.A, B=flatten_tiles(self.B), C=self.C)


class SweepResult(NamedTuple):
    """The variables after a sweep, and the by-products that the stopping tests need."""

    variables: ADMMVariables
    polar_eigenvectors: SliceMatrices  # the warm start of the next polar decomposition
    admm_penalties: ByMode[Array]  # for each column of A, of each Bᵢ, and of C
    explained: PerRun  # ‖X‖² − ‖X − X̂‖²


class SweepSettings(NamedTuple):
    """The values that are constant during the sweeps of one step."""

    rho: PerRun  # the multiplier of all ADMM penalties
    use_approximation: RunFlags
    cp_steps_left: PerRun
    nonnegative_steps_left: PerRun


class _FactorUpdate(NamedTuple):
    factor: Array
    auxiliaries: AuxiliaryVariables
    admm_penalty: Array


class _Parafac2Projection(NamedTuple):
    Z: TiledFactor
    Delta: SquareMatrix
    polar_eigenvectors: SliceMatrices


def flatten_tiles(x: TiledFactor) -> FactorRows:
    """Merge the tile axis with the row axis."""
    return x.reshape(-1, *x.shape[-2:])


def create_row_masks(tiles: Tiles, slice_mask: SliceMask) -> ByMode[RowMask]:
    """Return the mask of the rows of each factor that belong to a run's subset."""
    return ByMode(
        A=slice_mask[:, None],
        B=tiles.broadcast_to_rows(slice_mask[:, None]) * tiles.valid_mask.reshape(-1, 1, 1),
        C=jnp.ones((1, 1, 1)),
    )


def average_slices(values: Float[Array, "I ... batch"], slice_mask: SliceMask) -> Array:
    """Return the mean over each run's selected slices."""
    weights = jnp.expand_dims(slice_mask, range(1, values.ndim - 1))
    return sum_leading_axis(values * weights) / slice_mask.sum(0)


def _compute_B_penalty(
    curvature: PerSliceColumn, Delta: SquareMatrix, slice_mask: SliceMask, rho: PerRun
) -> PerSliceColumn:
    """Return ADMM's penalty for each column of each Bᵢ: proportional to the curvature, plus a floor."""
    squared_norms = extract_diagonal(matmul(transpose_matrices(Delta), Delta)) + TINY
    sum_of_squares = curvature * squared_norms
    component_mean = average_slices(sum_of_squares, slice_mask)
    floor = (
        _SLICE_PENALTY_FLOOR * sum_of_squares.mean(1, keepdims=True)
        + _COMPONENT_PENALTY_FLOOR * component_mean
        + _OVERALL_PENALTY_FLOOR * component_mean.mean(0)
        + _ABSOLUTE_PENALTY_FLOOR
    )
    return rho * (sum_of_squares + floor) / squared_norms


def _bound_hessian(hessian: SliceMatrices) -> PerSliceColumn:
    """Return the diagonal of a diagonal upper bound on each matrix, from its scaled absolute row sums."""
    root = jnp.sqrt(extract_diagonal(hessian) + TINY)
    return root * matmul(abs(hessian), 1 / root[:, :, None])[:, :, 0]


def _take_proximal_gradient_step(
    inputs: SolverInputs,
    variables: ADMMVariables,
    loss_gradient: TiledFactor,
    hessian_bound: PerSliceColumn,
    admm_penalty: PerSliceColumn,
    row_mask: RowMask,
) -> _FactorUpdate:
    """Update B on the augmented Lagrangian, and then its auxiliary variables."""
    tiles = inputs.tiles
    operator = inputs.operators.B
    B = variables.B
    residual = B - variables.Z + variables.U
    for auxiliary in variables.auxiliaries.B:
        residual += B - (auxiliary.values - auxiliary.dual).reshape(B.shape)
    gradient = loss_gradient + tiles.broadcast_to_tiles(admm_penalty)[:, None] * residual
    B -= gradient * (1 / tiles.broadcast_to_tiles(hessian_bound))[:, None]
    B = operator.apply_prox(flatten_tiles(B), tiles.broadcast_to_rows(hessian_bound), row_mask).reshape(
        B.shape
    )
    B = materialize(B * tiles.valid_mask[..., None, None])
    auxiliaries = operator.update_auxiliaries(
        flatten_tiles(B), variables.auxiliaries.B, tiles.broadcast_to_rows(admm_penalty), row_mask
    )
    return _FactorUpdate(factor=B, auxiliaries=auxiliaries, admm_penalty=admm_penalty)


def _project_parafac2(
    inputs: SolverInputs,
    Y: TiledFactor,
    previous: SweepResult,
    penalty: PerSliceColumn,
    slice_mask: SliceMask,
) -> _Parafac2Projection:
    """Move Z = PᵢΔ toward Y in the penalty's metric W: Pᵢ = polar(YᵢWᵢΔᵀ), and then Δ by least squares."""
    tiles = inputs.tiles
    Delta = previous.variables.Delta
    YtY = tiles.sum_by_slice(compute_gram(Y))
    polar = solve_polar(YtY, penalty[:, :, None] * transpose_matrices(Delta), previous.polar_eigenvectors)
    weight = penalty * slice_mask[:, None]
    updated_Delta = sum_leading_axis(polar.PtY * weight[:, None]) / sum_leading_axis(weight)
    Delta = jnp.where(inputs.is_Delta_fixed, Delta, updated_Delta)
    Z = matmul(Y, tiles.broadcast_to_tiles(matmul(polar.W, Delta)))
    return _Parafac2Projection(Z=Z, Delta=Delta, polar_eigenvectors=polar.eigenvectors)


def _project_cp(tiles: Tiles, Y: TiledFactor, slice_weights: PerSliceColumn) -> TiledFactor:
    """Project Y onto one B for all slices, with rows matched by position."""
    valid_mask = jnp.asarray(tiles.valid_mask)[..., None, None]
    weight = valid_mask * tiles.broadcast_to_tiles(slice_weights)[:, None]
    tile_count = len(tiles.index_in_slice)
    weighted_sum = jax.ops.segment_sum(weight * Y, tiles.index_in_slice, tile_count)
    total_weight = jax.ops.segment_sum(weight, tiles.index_in_slice, tile_count)
    return valid_mask * (weighted_sum / (total_weight + TINY))[tiles.index_in_slice]


def _update_factor(
    operator: ConstraintOperator,
    M: FactorRows,
    auxiliaries: AuxiliaryVariables,
    normal: NormalMatrices,
    rhs: FactorRows,
    row_mask: RowMask,
    rho: PerRun,
) -> _FactorUpdate:
    """Update A or C from its normal equations, and then its auxiliary variables."""
    penalty = compute_auxiliary_penalty(normal, row_mask, rho)
    if not auxiliaries:
        M = operator.lower_quadratic(M, normal, rhs, row_mask)
        return _FactorUpdate(factor=M, auxiliaries=auxiliaries, admm_penalty=penalty)
    target_sum = sum(auxiliary.values - auxiliary.dual for auxiliary in auxiliaries)
    M = operator.lower_quadratic(M, normal, rhs + penalty * target_sum, row_mask, len(auxiliaries) * penalty)
    auxiliaries = operator.update_auxiliaries(M, auxiliaries, penalty, row_mask)
    return _FactorUpdate(factor=M, auxiliaries=auxiliaries, admm_penalty=penalty)


def run_sweep(
    inputs: SolverInputs, slice_mask: SliceMask, settings: SweepSettings, previous: SweepResult
) -> SweepResult:
    """Update B, Z, A, C and the dual variables once."""
    tiles = inputs.tiles
    patterns = tiles.missing_patterns
    old = previous.variables
    use_approximation = settings.use_approximation
    use_cp = settings.cp_steps_left > 0
    row_masks = create_row_masks(tiles, slice_mask)
    XC = tiles.multiply_data(old.C, use_approximation)
    CtC = sum_leading_axis(compute_outer_product(old.C))

    # Update B.
    hessian = materialize(CtC * compute_outer_product(old.A))
    B_penalty = materialize(
        _compute_B_penalty(extract_diagonal(hessian), old.Delta, slice_mask, settings.rho)
    )
    hessian_bound = _bound_hessian(hessian) + (1 + len(old.auxiliaries.B)) * B_penalty
    a = tiles.broadcast_to_tiles(old.A)[:, None]
    if patterns is None:
        gradient = matmul(old.B, tiles.broadcast_to_tiles(hessian)) - XC * a
    else:
        observed_CtC = patterns.compute_row_grams(old.C, use_approximation)
        gradient = (multiply_rows(old.B * a, observed_CtC) - XC) * a
    B_update = _take_proximal_gradient_step(inputs, old, gradient, hessian_bound, B_penalty, row_masks.B)
    B = B_update.factor

    # Update Z and Δ.
    Y = B + old.U + _PREVIOUS_Z_WEIGHT * (old.Z - B)
    projection = _project_parafac2(inputs, Y, previous, B_penalty, slice_mask)
    Z = jax.lax.cond(
        use_cp.any(),
        lambda: jnp.where(use_cp, _project_cp(tiles, Y, B_penalty * slice_mask[:, None]), projection.Z),
        lambda: projection.Z,
    )

    # Update A.
    if patterns is None:
        BtB = tiles.sum_by_slice(compute_gram(B))
        normal = BtB * CtC
    else:
        normal = tiles.sum_by_slice(sum_rows(compute_outer_product(B) * observed_CtC))
    rhs = tiles.sum_by_slice(compute_column_dots(B, XC))
    A_update = _update_factor(
        inputs.operators.A, old.A, old.auxiliaries.A, normal, rhs, row_masks.A, settings.rho
    )
    A = jnp.where(settings.nonnegative_steps_left > 0, jnp.maximum(A_update.factor, 0), A_update.factor)

    # Update C.
    scaled_B = B * tiles.broadcast_to_tiles(A * row_masks.A)[:, None]
    if patterns is None:
        normal = sum_leading_axis(BtB * compute_outer_product(A * row_masks.A))[None]
    else:
        normal = patterns.compute_column_grams(scaled_B, use_approximation)
    XtB = tiles.multiply_transposed_data(scaled_B, use_approximation)
    C_update = _update_factor(
        inputs.operators.C, old.C, old.auxiliaries.C, normal, XtB, row_masks.C, settings.rho
    )
    C = C_update.factor

    explained = (C * (2 * XtB - multiply_rows(C, normal))).sum((0, 1))
    updates = ByMode(A=A_update, B=B_update, C=C_update)
    auxiliaries = updates.map_values(lambda update: update.auxiliaries)
    return SweepResult(
        variables=ADMMVariables(
            A=A, B=B, C=C, Z=Z, U=old.U + B - Z, Delta=projection.Delta, auxiliaries=auxiliaries
        ),
        polar_eigenvectors=projection.polar_eigenvectors,
        admm_penalties=updates.map_values(lambda update: update.admm_penalty),
        explained=explained,
    )
