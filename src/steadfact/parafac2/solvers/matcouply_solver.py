"""MatCoupLy as the solver, as a reference for the built-in solvers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import jax
import numpy as np
import tensorly
from matcouply import penalties
from matcouply.decomposition import parafac2_aoadmm
from numpy.typing import NDArray

from steadfact.constraints import (
    L1,
    Box,
    Constraint,
    Fixed,
    L2Ball,
    LinearDynamics,
    NonNegative,
    Ridge,
    Simplex,
    SliceSmoothness,
    Smoothness,
    Unimodal,
)
from steadfact.constraints.base import CrossSlicePenalty
from steadfact.parafac2.constraint_set import ConstraintSet, ConstraintSets
from steadfact.parafac2.factors import (
    MAX_IMPORTED_FEASIBILITY_GAP,
    StackedFactors,
    compute_sum_of_squares,
    count_rows,
)
from steadfact.parafac2.modes import ByMode
from steadfact.parafac2.run_record import StartResult
from steadfact.protocol import Status


@jax.jit
def _apply_prox(constraint: Constraint, values: jax.Array, weight: jax.Array) -> jax.Array:
    return constraint.prox(values, weight)


@jax.jit
def _compute_penalty(constraint: Constraint, values: jax.Array) -> jax.Array:
    return constraint.value(values).sum()


class _ConstraintAdapter(penalties.MatrixPenalty):
    """A constraint that MatCoupLy lacks, or has only through a GPL package, with MatCoupLy's interface."""

    def __init__(self, constraint: Constraint) -> None:
        super().__init__()
        self.constraint = constraint

    def factor_matrix_update(
        self, factor_matrix: NDArray, feasibility_penalty: float, aux: object
    ) -> NDArray:
        weight = np.full(factor_matrix.shape, feasibility_penalty)
        with jax.enable_x64(True):
            return np.array(_apply_prox(self.constraint, factor_matrix, weight))

    def penalty(self, x: NDArray | list[NDArray]) -> float:
        matrices = x if isinstance(x, list) else [x]
        with jax.enable_x64(True):
            return sum(float(_compute_penalty(self.constraint, matrix)) for matrix in matrices)


def _convert_constraint(
    constraint: Constraint, constraint_set: ConstraintSet, row_counts: set[int]
) -> penalties.ADMMPenalty:
    """Return MatCoupLy's equivalent of `constraint`, for matrices with the distinct `row_counts`."""
    is_ragged = len(row_counts) > 1
    match constraint:
        case Box():
            return penalties.Box(constraint.lower, constraint.upper)
        case L1():
            return penalties.L1Penalty(constraint.strength, constraint_set.is_non_negative)
        case L2Ball():
            return penalties.L2Ball(constraint.radius, constraint_set.is_non_negative)
        case Simplex():
            return penalties.UnitSimplex()
        case Unimodal():
            return penalties.Unimodality(constraint_set.is_non_negative)
        case Smoothness(laplacian=None) if not is_ragged:
            differences = np.diff(np.eye(min(row_counts)), axis=0)
            matrix = constraint.strength * differences.T @ differences
            return penalties.GeneralizedL2Penalty(matrix, validate=False)
        case Smoothness() if constraint.laplacian is not None and row_counts == {len(constraint.laplacian)}:
            return penalties.GeneralizedL2Penalty(constraint.strength * constraint.laplacian, validate=False)
        case SliceSmoothness() if not is_ragged:
            return penalties.TemporalSmoothnessPenalty(constraint.strength)
        case LinearDynamics():
            return penalties.LDSPenalty(constraint.strength, constraint.transition)
    has_laplacian = getattr(constraint, "laplacian", None) is not None
    if has_laplacian or isinstance(constraint, Fixed | CrossSlicePenalty):
        raise ValueError(
            f'solver="matcouply" cannot apply {type(constraint).__name__} to mode {constraint_set.mode} of '
            'these slices. Use solver="auto".'
        )
    return _ConstraintAdapter(constraint)


def _convert_constraint_set(
    constraint_set: ConstraintSet, row_counts: set[int]
) -> list[penalties.ADMMPenalty]:
    """Return MatCoupLy's penalties for one mode, without the ridge, which is a separate argument."""
    constraints = [item for item in constraint_set.active_constraints if not isinstance(item, Ridge)]
    if constraint_set.bounds == (0, np.inf) and constraint_set.has_any(L1, L2Ball, Unimodal):
        # MatCoupLy's versions of these three include non-negativity.
        constraints = [item for item in constraints if not isinstance(item, Box)]
    return [_convert_constraint(item, constraint_set, row_counts) for item in constraints]


def _choose_data_scale(slices: Sequence[NDArray], constraint_sets: ConstraintSets) -> float:
    """Return the divisor that gives cells of about 1, which MatCoupLy's starts and tolerances assume.

    It is 1 unless every constraint is invariant to scale.
    """
    if not all(constraint_set.has_only(Unimodal, NonNegative) for constraint_set in constraint_sets):
        return 1.0
    return np.sqrt(sum(map(compute_sum_of_squares, slices)) / sum(X.size for X in slices))


def _compute_twice_objective(
    slices: Sequence[NDArray],
    factors: StackedFactors,
    mode_penalties: ByMode[list[penalties.ADMMPenalty]],
    ridge_strengths: ByMode[float],
) -> float:
    B = factors.split_by_slice(factors.B)
    residuals = (X - Bi * a @ factors.C.T for X, Bi, a in zip(slices, B, factors.A, strict=True))
    squared_error = sum(map(compute_sum_of_squares, residuals))
    modes = zip(mode_penalties, (factors.A, B, factors.C), strict=True)
    penalty = sum(item.penalty(factor) for items, factor in modes for item in items)
    ridges = zip(ridge_strengths, factors.matrices, strict=True)
    twice_ridge = sum(strength * compute_sum_of_squares(factor) for strength, factor in ridges)
    return squared_error + 2 * penalty + twice_ridge


def _run_aoadmm(
    slices: Sequence[NDArray],
    constraint_sets: ConstraintSets,
    rank: int,
    *,
    seed: Sequence[int],
    tol: float,
    max_iter: int,
    constant_feasibility_penalty: bool | str,
) -> StartResult:
    """Call `parafac2_aoadmm` once, and convert its result."""
    mode_penalties = ByMode(
        A=_convert_constraint_set(constraint_sets.A, {len(slices)}),
        B=_convert_constraint_set(constraint_sets.B, {len(X) for X in slices}),
        C=_convert_constraint_set(constraint_sets.C, {slices[0].shape[1]}),
    )
    ridge_strengths = constraint_sets.map_values(lambda item: item.sum_strengths(Ridge))
    data_scale = _choose_data_scale(slices, constraint_sets)
    slices = [X / (data_scale or 1.0) for X in slices]
    masks = [1.0 - np.isnan(X) for X in slices]
    (_, (A, B, C)), admm_variables, diagnostics = parafac2_aoadmm(
        [np.nan_to_num(X) for X in slices],
        rank,
        # Copies, because MatCoupLy inserts its PARAFAC2 penalty into B's list.
        regs=[list(items) for items in mode_penalties],
        l2_penalty=list(ridge_strengths),
        mask=None if all(mask.all() for mask in masks) else masks,
        n_iter_max=max_iter,
        tol=tol,
        constant_feasibility_penalty=constant_feasibility_penalty,
        random_state=int(np.random.SeedSequence(seed).generate_state(1)[0]),
        return_admm_vars=True,
        return_errors=True,
    )

    # MatCoupLy's factors only approach the constraints, whereas its auxiliary variables satisfy them.
    A_auxiliaries, ((_, Delta), *B_auxiliaries), C_auxiliaries = admm_variables.auxes
    factors = StackedFactors(
        A=next(iter(A_auxiliaries), A).clip(*constraint_sets.A.bounds),
        B=np.concatenate(next(iter(B_auxiliaries), B)).clip(*constraint_sets.B.bounds),
        C=next(iter(C_auxiliaries), C).clip(*constraint_sets.C.bounds),
        row_counts=count_rows(slices),
    )
    twice_objective = _compute_twice_objective(slices, factors, mode_penalties, ridge_strengths)
    sum_of_squares = sum(map(compute_sum_of_squares, slices))
    # MatCoupLy's loss is half the relative squared error plus the penalties, which are not relative.
    squared_errors = np.array(diagnostics.rec_errors) ** 2
    losses = squared_errors + (2 * np.array(diagnostics.regularized_loss) - squared_errors) / sum_of_squares

    is_parafac2 = factors.compute_feasibility_gap() <= MAX_IMPORTED_FEASIBILITY_GAP
    if not np.isfinite(twice_objective):
        status = Status.NON_FINITE
    elif not (diagnostics.satisfied_feasibility_condition and is_parafac2):
        status = Status.INFEASIBLE
    elif diagnostics.satisfied_stopping_condition:
        status = Status.CONVERGED
    else:
        status = Status.OUT_OF_ITERATIONS
    return StartResult(
        A=factors.A * data_scale,
        B=factors.B,
        C=factors.C,
        Delta=Delta,
        loss_history=np.column_stack([np.arange(len(losses)), losses]),
        feasibility_gaps=np.array([max(values, default=0.0) for values in diagnostics.feasibility_gaps[-1]]),
        loss=float(twice_objective / sum_of_squares),
        status=status,
        iterations=diagnostics.n_iter,
    )


@contextmanager
def _use_numpy_backend() -> Iterator[None]:
    """Select TensorLy's NumPy backend, the only one that all of MatCoupLy supports, in this thread only."""
    backend = tensorly.get_backend()
    if backend == "numpy":
        yield
        return
    # On exit, `tensorly.backend_context` would set the backend of all threads.
    tensorly.set_backend("numpy", local_threadsafe=True)
    try:
        yield
    finally:
        tensorly.set_backend(backend, local_threadsafe=True)


def _create_zero_result(slices: Sequence[NDArray], rank: int) -> StartResult:
    """Return the result of a start whose factors became zero."""
    return StartResult(
        A=np.zeros((len(slices), rank)),
        B=np.zeros((count_rows(slices).sum(), rank)),
        C=np.zeros((slices[0].shape[1], rank)),
        Delta=np.zeros((rank, rank)),
        loss_history=np.zeros((0, 2)),
        feasibility_gaps=np.zeros(3),
        loss=1.0,
        status=Status.ZERO,
        iterations=0,
    )


def run_matcouply(
    slices: Sequence[NDArray],
    constraint_sets: ConstraintSets,
    rank: int,
    *,
    seed: Sequence[int],
    tol: float,
    max_iter: int,
) -> StartResult:
    """Run one start with MatCoupLy's `parafac2_aoadmm`.

    MatCoupLy divides by each slice's feasibility penalty, which is zero if that slice's aᵢ or Bᵢ is. The next
    SVD then fails, and the start is repeated with one penalty for all slices. That is zero only if an entire
    factor is.
    """
    run_start = partial(_run_aoadmm, slices, constraint_sets, rank, seed=seed, tol=tol, max_iter=max_iter)
    with _use_numpy_backend(), np.errstate(divide="ignore", invalid="ignore"):
        for constant_penalty in ("A" if constraint_sets.A.has_row_coupling else False, True):
            with suppress(np.linalg.LinAlgError):
                return run_start(constant_feasibility_penalty=constant_penalty)
    return _create_zero_result(slices, rank)
