"""Fits of new slices, with C and BᵢᵀBᵢ fixed at those of an existing fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import NDArray

from steadfact.constraints import L1, Box, Constraint, Fixed, NonNegative, Ridge, Simplex
from steadfact.data.slices import SliceLabels, to_slices
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import freeze_array
from steadfact.numerics.linalg import compute_column_signs, compute_signs, normalize_columns
from steadfact.parafac2.assembly import assemble_fit
from steadfact.parafac2.constraint_set import ColumnMask, ConstraintSet, ConstraintSets, has_penalty
from steadfact.parafac2.constraint_validation import validate_row_counts
from steadfact.parafac2.factors import StackedFactors, count_rows
from steadfact.parafac2.modes import ByMode
from steadfact.parafac2.run_record import RunRecord
from steadfact.parafac2.run_selection import summarize_starts
from steadfact.parafac2.solution import Parafac2Solution
from steadfact.parafac2.solvers.missing_data import interpolate_empty_rows
from steadfact.parafac2.solvers.scaled_problem import ScaledProblem, recover_B
from steadfact.parafac2.solvers.solver_driver import SolverDriver
from steadfact.parafac2.solvers.start_schedule import enable_continuation
from steadfact.protocol import Job, validate_run

# One convergence test covers all slices, so it must be strict enough for the smallest. Heuristic.
_TOL = 1e-9
# With empty rows the loss is nearly flat in aᵢ, and a strict test would let aᵢ drift far. Heuristic.
_TOL_WITH_EMPTY_ROWS = 1e-6
# The iteration limit, above a fit's default to match the stricter tolerance. Heuristic.
_MAX_ITER = 20_000
# The ridge that makes the normal equations of an incomplete row's initial scores regular. Heuristic.
_SCORE_RIDGE = 1e-6


def _compute_shrinkage(fit: Parafac2Solution, is_zero: ColumnMask) -> Float[np.ndarray, "2 R"] | None:
    """Return the penalty on new rows of A that replaces constraints that involve the fitted rows.

    Those constraints shrank A relative to least squares. A penalty with the same gradient shrinks new rows
    equally, exactly so for a ball or a simplex. Without it, new rows would be biased upward.
    """
    constraints = fit.constraint_sets.A
    involves_fitted_rows = constraints.has_row_coupling or constraints.fixed_count > 0
    if not involves_fitted_rows or not has_penalty(fit.constraint_sets):
        return constraints.shrinkage
    A = fit.stacked_factors.A
    # At the optimum, the residual's inner product with a component is the penalties' derivative in its scale.
    # L1 and Ridge still apply to new rows, so their part is subtracted.
    retained = constraints.sum_strengths(L1) * abs(A).sum(0) + constraints.sum_strengths(Ridge) * (A**2).sum(
        0
    )
    remainder = fit.diagnostics.residual_inner_products - retained * ~constraints.find_exempt_columns(
        fit.rank
    )
    degree = 1 if constraints.has_any(Simplex) else 2
    shrinkage = np.zeros((2, fit.rank))
    shrinkage[degree - 1] = remainder.clip(0) / np.where(is_zero, np.inf, (abs(A) ** degree).sum(0))
    return freeze_array(shrinkage)


def _derive_constraints(fit: Parafac2Solution) -> ConstraintSets:
    """Return the constraints for new slices, except those that name fitted slices or couple A's rows."""
    original = fit.constraint_sets
    is_zero = ~fit.stacked_factors.compute_slice_weights().any(0)
    A_constraints: list[Constraint] = [
        item for item in original.A.active_constraints if isinstance(item, Box | L1 | Ridge)
    ]
    A_constraints += [NonNegative() for _ in original.A.select_active(Simplex)]
    B_constraints = [
        item for item in original.B.constraints if not (isinstance(item, Fixed) and item.lengths)
    ]
    return ByMode(
        A=ConstraintSet(
            mode="A",
            constraints=tuple(A_constraints),
            shrinkage=_compute_shrinkage(fit, is_zero),
            inherited_exemptions=freeze_array(original.A.find_exempt_columns(fit.rank)),
        ),
        B=ConstraintSet(
            mode="B",
            constraints=tuple(B_constraints),
            inherited_exemptions=freeze_array(original.B.find_exempt_columns(fit.rank)),
        ),
        C=ConstraintSet(mode="C", constraints=(Fixed(np.where(is_zero, 0, fit.stacked_factors.C)),)),
    )


def _solve_scores(slices: Sequence[NDArray], C: NDArray) -> Float[np.ndarray, "rows R"]:
    """Return the stacked Bᵢ diag(aᵢ) by unconstrained least squares."""
    C, C_norms = normalize_columns(C)
    X = np.concatenate(slices)
    X[np.isnan(X).all(1)] = interpolate_empty_rows(slices)
    missing_mask = np.isnan(X)
    scores = np.where(missing_mask, 0, X) @ np.linalg.pinv(C).T
    is_incomplete = missing_mask.any(1)
    if is_incomplete.any():
        is_observed = ~missing_mask[is_incomplete]
        outer_products = C[:, :, None] * C[:, None]
        normal = np.tensordot(is_observed, outer_products, 1)
        normal += _SCORE_RIDGE * np.eye(C.shape[1])
        rhs = np.where(is_observed, X[is_incomplete], 0) @ C
        scores[is_incomplete] = np.linalg.solve(normal, rhs[..., None])[..., 0]
    scores /= np.where(C_norms > 0, C_norms, np.inf)
    return scores


def _choose_signs(fitted: StackedFactors, scores: StackedFactors, constraint_sets: ConstraintSets) -> NDArray:
    """Return the signs of the new rows of A. `scores.B` holds the unconstrained scores."""
    if not constraint_sets.B.is_sign_symmetric:
        # B keeps the sign of the fitted profiles, where A may be negative.
        A_constraints = constraint_sets.A
        is_signed = A_constraints.find_exempt_columns(fitted.rank) | (not A_constraints.is_non_negative)
        score_signs = np.array([compute_column_signs(matrix) for matrix in scores.split_by_slice(scores.B)])
        return np.where(is_signed, score_signs * compute_column_signs(fitted.B), 1)
    if not (fitted.A < 0).any():
        return np.ones(fitted.rank)
    # These signs best reconcile each slice's cross products with the model's.
    normalized = scores.B / scores.repeat_by_row(scores.compute_profile_norms() + np.finfo(float).tiny)
    profiles, _ = normalize_columns(fitted.B)
    agreement = scores.multiply_by_slice(normalized, normalized) * (profiles.T @ profiles)
    return compute_signs(np.linalg.eigh(agreement).eigenvectors[..., -1])


def _initialize_factors(
    fitted: StackedFactors, constraint_sets: ConstraintSets, slices: Sequence[NDArray]
) -> StackedFactors:
    """Split the unconstrained scores into aᵢ and a Bᵢ with the fitted column norms."""
    scores = replace(fitted, B=_solve_scores(slices, fitted.C), row_counts=count_rows(slices))
    profile_norms = np.linalg.norm(fitted.B, axis=0) / np.sqrt(len(fitted.A))
    A = scores.compute_profile_norms() / np.where(profile_norms > 0, profile_norms, np.inf)
    A *= _choose_signs(fitted, scores, constraint_sets)
    B = scores.B / scores.repeat_by_row(np.where(A == 0, 1, A))
    # A profile whose scores are all zero starts at random values, because it could never leave zero.
    random_B = np.random.default_rng(0).uniform(size=B.shape) * profile_norms
    random_B /= np.sqrt(scores.repeat_by_row(scores.row_counts))[:, None]
    return replace(scores, A=A, B=np.where(scores.repeat_by_row(A) == 0, random_B, B))


def _parse_new_slices(fit: Parafac2Solution, data: DataLike) -> tuple[Sequence[NDArray], SliceLabels]:
    """Validate and preprocess the new slices. A single matrix counts as one slice."""
    is_matrix = getattr(data, "ndim", None) == 2 and not isinstance(
        getattr(data, "index", None), pd.MultiIndex
    )
    slices, labels = to_slices([data] if is_matrix else data, fit.variables)
    column_count = slices[0].shape[1]
    if column_count != len(fit.C):
        raise ValueError(
            f"Wrong shape: the new slices have {column_count} columns, and the fit {len(fit.C)}."
        )
    processed_slices = fit.preprocess.transform_slices(slices)
    row_counts = count_rows(processed_slices)
    if row_counts.min() < fit.rank:
        raise ValueError(
            f"Wrong shape: {labels.describe_slice(int(row_counts.argmin()))} has {row_counts.min()} row(s), "
            f"fewer than the rank, {fit.rank}."
        )
    return processed_slices, labels


def _solve_new_slices(
    fitted: StackedFactors, constraint_sets: ConstraintSets, slices: Sequence[NDArray], job: Job
) -> RunRecord:
    fitted = replace(fitted, C=constraint_sets.C.enforce_exactly(fitted.C))
    problem = ScaledProblem(slices, constraint_sets)
    start = problem.to_initial_factors(_initialize_factors(fitted, constraint_sets, slices))
    start = start._replace(Delta=fitted.compute_Delta() / problem.factor_scales.B)
    start = enable_continuation(start, problem.tiles, constraint_sets)
    tol = _TOL_WITH_EMPTY_ROWS if len(interpolate_empty_rows(slices)) else _TOL
    driver = SolverDriver(problem=problem, tol=tol, max_iter=_MAX_ITER, is_Delta_fixed=True)
    ((_, results),) = driver.run_single_start([job], start)
    selected = results[0]
    return RunRecord(
        selected=selected, B=recover_B(selected, slices), starts=summarize_starts(results, selected)
    )


def fit_new_slices[FitT: Parafac2Solution](fit: FitT, data: DataLike) -> FitT:
    """Fit aᵢ and Bᵢ for each slice of `data`. The result keeps the components and weights of `fit`."""
    slices, labels = _parse_new_slices(fit, data)
    constraint_sets = _derive_constraints(fit)
    validate_row_counts(constraint_sets.B, count_rows(slices))
    job = Job(rank=fit.rank, keep=np.arange(len(slices)), seed=0)
    record = _solve_new_slices(fit.stacked_factors, constraint_sets, slices, job)
    validate_run(job, record.to_run())
    return assemble_fit(
        type(fit),
        record,
        slices=slices,
        labels=labels,
        slice_indices=job.keep,
        constraint_sets=constraint_sets,
        pipeline=fit.preprocess,
        reference_weights=fit.weights,
    )
