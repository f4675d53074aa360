"""From a run to a fit: the conventions for signs and order, and the diagnostics."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from steadfact.data.slices import SliceLabels
from steadfact.data.validation.arrays import freeze_array
from steadfact.parafac2.constraint_set import ConstraintSet, ConstraintSets, has_penalty
from steadfact.parafac2.diagnostics import evaluate_fit
from steadfact.parafac2.factors import StackedFactors, count_rows
from steadfact.parafac2.run_record import RunRecord
from steadfact.parafac2.settings import Parafac2Settings
from steadfact.parafac2.sign_convention import align_unobserved_rows, standardize_signs
from steadfact.parafac2.solution import Parafac2Solution
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.protocol import UnitIndices


def _reset_unobserved_columns(
    factors: StackedFactors, is_empty_column: NDArray, C_constraints: ConstraintSet
) -> StackedFactors:
    """Zero the rows of C for columns that a subset never observes, which would keep their initial values."""
    if C_constraints.has_row_coupling or C_constraints.fixed_count:
        return factors
    nearest_to_zero = np.clip(0, *C_constraints.bounds)
    return replace(factors, C=np.where(is_empty_column[:, None], nearest_to_zero, factors.C))


def _order_components(weights: NDArray, constraint_sets: ConstraintSets) -> NDArray:
    """Return the order of the components: the fixed ones as specified, and then by decreasing weight."""
    fixed_count = max(constraint_set.fixed_count for constraint_set in constraint_sets)
    by_weight = fixed_count + np.argsort(-weights[fixed_count:], kind="stable")
    return np.concatenate([np.arange(fixed_count), by_weight])


def assemble_fit[FitT: Parafac2Solution](
    fit_type: type[FitT],
    record: RunRecord,
    *,
    slices: Sequence[NDArray],
    labels: SliceLabels,
    slice_indices: UnitIndices,
    constraint_sets: ConstraintSets,
    pipeline: FittedPipeline,
    model: Parafac2Settings | None = None,
    seed: int | None = None,
    reference_weights: NDArray | None = None,
) -> FitT:
    """Create the fit of the slices at `slice_indices`, to which `record` belongs.

    With `reference_weights`, the fit has those weights, and its components keep their order and signs.
    """
    selected_slices = [slices[i] for i in slice_indices]
    selected_labels = labels.select_slices(slice_indices)
    X = np.concatenate(selected_slices)
    missing_mask = np.isnan(X)
    is_row_observed = ~missing_mask.all(1)

    run = record.selected
    factors = StackedFactors(A=run.A, B=record.B, C=run.C, row_counts=count_rows(selected_slices))
    factors = _reset_unobserved_columns(factors, missing_mask.all(0), constraint_sets.C)
    if reference_weights is None:
        weights = np.linalg.norm(factors.compute_slice_weights(), axis=0)
        order = _order_components(weights, constraint_sets)
    else:
        weights = reference_weights
        order = np.arange(factors.rank)
    factors = factors.reorder_components(order)
    factors = standardize_signs(factors, constraint_sets, flip_columns=reference_weights is None)
    factors = align_unobserved_rows(factors, is_row_observed, constraint_sets.B)
    factors.freeze_arrays()

    evaluation = evaluate_fit(X, factors, record, selected_labels)
    squared_error = evaluation.squared_error
    sum_of_squares = evaluation.sum_of_squares
    # Without a penalty, the directly computed error is more accurate than the solver's loss.
    is_penalized = has_penalty(constraint_sets) or run.has_imputation_penalty
    objective = run.loss * sum_of_squares / 2 if is_penalized else squared_error / 2
    return fit_type(
        weights=freeze_array(weights[order]),
        relative_error=float(np.sqrt(squared_error / sum_of_squares)) if sum_of_squares else 0.0,
        objective=objective,
        diagnostics=evaluation.diagnostics,
        slice_index=freeze_array(slice_indices.copy()),
        total_slice_count=len(slices),
        labels=selected_labels,
        preprocess=pipeline,
        status=run.status,
        iterations=run.iterations,
        stacked_factors=factors,
        is_row_observed=freeze_array(is_row_observed),
        constraint_sets=constraint_sets,
        model=model,
        seed=seed,
    )
