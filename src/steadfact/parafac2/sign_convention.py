"""Conventions for what the model does not identify: signs, and the rotation of unobserved rows."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from steadfact.constraints import L2Ball, Ridge
from steadfact.metrics.matching import compute_cosines, solve_procrustes
from steadfact.numerics.linalg import compute_column_signs, normalize_columns
from steadfact.parafac2.constraint_set import ConstraintSet, ConstraintSets
from steadfact.parafac2.factors import StackedFactors
from steadfact.parafac2.solvers.missing_data import interpolate_rows

# Negating one of two profiles changes their cosine by twice its value. Below this value, that change is
# within the solver's feasibility tolerance of 1e-5.
_MAX_ORTHOGONAL_COSINE = 5e-6
# Each flip for a clearly negative sum raises A's total, so such flips end, usually within three passes. Flips
# for negligible sums can cycle, which this limit ends.
_MAX_SIGN_PASSES = 100


def _find_signs(A: NDArray, flip_columns: bool, flip_rows: bool) -> Float[np.ndarray, "I R"]:
    """Return the product of row signs and column signs that gives each flippable one a positive sign."""
    signs = np.ones(A.shape)
    if flip_columns and flip_rows:
        # Column sums are uninformative while the rows' signs are arbitrary. Weighted by the first left
        # singular vector, they do not depend on those signs.
        row_weights = np.linalg.svd(A, full_matrices=False).U[:, :1]
        signs = signs * compute_column_signs(A * row_weights)
    for _ in range(_MAX_SIGN_PASSES):
        previous_signs = signs
        if flip_rows:
            signs = signs * compute_column_signs((A * signs).T)[:, None]
        if flip_columns:
            signs = signs * compute_column_signs(A * signs)
        if (signs == previous_signs).all():
            break
    return signs


def compute_negative_fraction(A: NDArray) -> float:
    """Return the fraction of A's sum of squares in negative entries, after flipping rows and columns."""
    A, _ = normalize_columns(A)
    negative_part = np.minimum(A * _find_signs(A, flip_columns=True, flip_rows=True), 0)
    return float((negative_part**2).sum() / A.shape[1])


def _find_correlated_groups(B: NDArray) -> list[Bool[np.ndarray, " R"]]:
    """Return masks of the groups of components whose profiles are orthogonal to all other groups'."""
    group_count, group_ids = connected_components(abs(compute_cosines(B, B)) > _MAX_ORTHOGONAL_COSINE)
    return [group_ids == group_id for group_id in range(group_count)]


def standardize_signs(
    factors: StackedFactors, constraint_sets: ConstraintSets, flip_columns: bool = True
) -> StackedFactors:
    """Make `compute_column_signs` positive for C's columns, and then A's columns and rows, where possible.

    No flip changes the fit, violates a constraint, or makes the BᵢᵀBᵢ unequal. Without `flip_columns`, only
    slices are flipped. The components must be in their final order, which breaks ties within a row.
    """
    is_flippable = constraint_sets.map_values(lambda item: item.find_flippable_columns(factors.rank))
    # B compensates for a flip in C where it may, and otherwise A does.
    can_flip_C = flip_columns & is_flippable.C & (is_flippable.A | is_flippable.B)
    C_signs = np.where(can_flip_C, compute_column_signs(factors.C), 1)
    A = factors.A * np.where(is_flippable.B, 1, C_signs)
    B = factors.B * np.where(is_flippable.B, C_signs, 1)
    C = factors.C * C_signs

    # B compensates for flips in A. Within one slice, correlated profiles can flip only together.
    can_flip_A = is_flippable.A & is_flippable.B
    A_signs = np.ones_like(A)
    if can_flip_A.any():
        weighted_A = A * np.linalg.norm(B, axis=0) * np.linalg.norm(C, axis=0)
        has_slice_coupling = constraint_sets.A.has_slice_coupling or constraint_sets.B.has_slice_coupling
        for is_member in _find_correlated_groups(B):
            flip_rows = bool(can_flip_A[is_member].all()) and not has_slice_coupling
            columns = is_member & can_flip_A
            A_signs[:, columns] = _find_signs(weighted_A[:, columns], flip_columns, flip_rows)
    return replace(factors, A=A * A_signs, B=B * factors.repeat_by_row(A_signs), C=C)


def _average_by_position(factors: StackedFactors, is_observed: NDArray) -> Float[np.ndarray, "max_rows R"]:
    """Return the mean over slices of the observed rows of B at each position."""
    positions = np.concatenate([np.arange(row_count) for row_count in factors.row_counts])
    sums = np.zeros((factors.row_counts.max(), factors.rank))
    np.add.at(sums, positions[is_observed], factors.B[is_observed])
    return sums / np.bincount(positions, is_observed).clip(1)[:, None]


def align_unobserved_rows(
    factors: StackedFactors, is_observed: Bool[np.ndarray, " rows"], B_constraints: ConstraintSet
) -> StackedFactors:
    """Rotate each slice's unobserved rows of B toward their neighbors plus the mean of the other slices.

    The rotation changes neither the fit nor BᵢᵀBᵢ. It applies only if B's constraints are invariant to it.
    """
    if is_observed.all() or not B_constraints.has_only(Ridge, L2Ball):
        return factors
    position_means = _average_by_position(factors, is_observed)
    B = factors.B.copy()
    norms = np.linalg.norm(B, axis=0) + np.finfo(float).tiny
    for Bi, is_observed_in_slice in zip(
        factors.split_by_slice(B), factors.split_by_slice(is_observed), strict=True
    ):
        unobserved = np.flatnonzero(~is_observed_in_slice)
        if unobserved.size:
            target = (interpolate_rows(Bi, is_observed_in_slice) + position_means[unobserved]) / norms
            rotation = solve_procrustes((Bi[unobserved] / norms).T, target.T)
            Bi[unobserved] = rotation.T @ Bi[unobserved]
    return replace(factors, B=B)
