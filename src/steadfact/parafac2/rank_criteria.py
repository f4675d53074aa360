"""Criteria for the rank that do not compare subsets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import NDArray
from scipy.linalg import orth

from steadfact.metrics.held_out_likelihood import (
    compute_held_out_gain,
    compute_observed_grams,
    has_constant_row_sum,
    split_row_blocks,
)
from steadfact.metrics.parallel_analysis import run_parallel_analysis
from steadfact.numerics.linalg import normalize_columns
from steadfact.parafac2.solution import Parafac2Solution
from steadfact.preprocess import Center
from steadfact.protocol import Criterion

# The criterion selects the highest rank whose core consistency is at least this, in percent. Heuristic.
_MIN_CORE_CONSISTENCY = 80
# A floor on the squared error relative to the sum of squares, above the rounding error of an exact fit.
_MIN_RELATIVE_SQUARED_ERROR = 1e-14
# A row's scores are not identified if it observes less than this fraction of some direction. Heuristic.
_MIN_OBSERVED_FRACTION = 1e-3
# Enough for the held-out score to settle within a fraction of a nat. Heuristic.
_TYLER_ITERATION_COUNT = 15


def _select_identified_rows(rows: NDArray, basis: NDArray) -> NDArray:
    """Return the rows whose observed cells identify their scores and leave a residual."""
    is_observed = ~np.isnan(rows)
    min_eigenvalues = np.linalg.eigvalsh(compute_observed_grams(is_observed, basis))[:, 0]
    return rows[(min_eigenvalues > _MIN_OBSERVED_FRACTION) & (is_observed.sum(1) > basis.shape[1])]


class _ProjectedRows(NamedTuple):
    """The least-squares fit of each row within a subspace."""

    scores: Float[np.ndarray, "n R"]
    squared_errors: Float[np.ndarray, " n"]
    degrees_of_freedom: Int[np.ndarray, " n"]  # of each row's residual
    noise_covariance: Float[np.ndarray, "R R"]  # of the scores, under noise of variance 1, averaged over rows


def _project_rows(
    rows: Float[np.ndarray, "n K"], basis: Float[np.ndarray, "K R"], has_zero_row_sums: bool
) -> _ProjectedRows | None:
    """Fit the nonzero rows whose observed cells identify their scores. Return None if there is none."""
    rank = basis.shape[1]
    parts = []
    noise_scatter = np.zeros((rank, rank))
    for block in split_row_blocks(rows, rank):
        block = block[np.nan_to_num(block).any(1)]
        if np.isnan(block).any():
            block = _select_identified_rows(block, basis)
        if len(block) == 0:
            continue
        is_observed = ~np.isnan(block)
        block = np.nan_to_num(block)
        inverse_grams = np.linalg.inv(compute_observed_grams(is_observed, basis))
        scores = np.matvec(inverse_grams, block @ basis)
        residuals = (block - scores @ basis.T) * is_observed
        noise_scatter += inverse_grams.mean(0) * len(block)
        parts.append((scores, np.vecdot(residuals, residuals), is_observed.sum(1) - rank - has_zero_row_sums))
    if not parts:
        return None
    scores, squared_errors, degrees_of_freedom = map(np.concatenate, zip(*parts, strict=True))
    return _ProjectedRows(
        scores=scores,
        squared_errors=squared_errors.clip(_MIN_RELATIVE_SQUARED_ERROR * np.vecdot(scores, scores)),
        degrees_of_freedom=degrees_of_freedom,
        noise_covariance=noise_scatter / len(scores),
    )


def _estimate_loadings(
    rows: Float[np.ndarray, "n K"], basis: Float[np.ndarray, "K R"], has_zero_row_sums: bool
) -> Float[np.ndarray, "K R"] | None:
    """Return the W in the span of `basis` for which WWᵀ + I best describes the rows' directions.

    This is Tyler's estimator, which weights each row by its inverse squared Mahalanobis length. The sample
    covariance would describe only the peaks of sparse profiles, and predict their baseline badly.
    Return None if the noise variance cannot be estimated.
    """
    projected = _project_rows(rows, basis, has_zero_row_sums)
    if projected is None or projected.degrees_of_freedom.sum() < 1:
        return None
    scores, squared_errors, degrees_of_freedom, noise_covariance = projected
    dimensions = degrees_of_freedom + basis.shape[1]
    weights = np.ones(len(scores))
    for _ in range(_TYLER_ITERATION_COUNT):
        noise_variance = weights @ squared_errors / degrees_of_freedom.sum()
        score_covariance = (scores.T * weights) @ scores / (len(scores) * noise_variance)
        eigenvalues, eigenvectors = np.linalg.eigh(score_covariance - noise_covariance)
        loadings = eigenvectors * np.sqrt(eigenvalues.clip(0))
        whitened_scores = np.linalg.solve(loadings @ loadings.T + noise_covariance, scores.T).T
        weights = dimensions / (np.vecdot(scores, whitened_scores) + squared_errors)
    return basis @ loadings


def compute_held_out_score(train_rows: NDArray, test_rows: NDArray, C: NDArray) -> float:
    """Return the test rows' gain in log-likelihood from the span of C, or NaN if C spans every column.

    A new slice has a new Bᵢ, so that span is all that a fit predicts about it.
    """
    is_observed_column = ~np.isnan(train_rows).all(0)
    if not is_observed_column.all():
        train_rows = train_rows[:, is_observed_column]
        test_rows = test_rows[:, is_observed_column]
        C = C[is_observed_column]
    column_count, rank = C.shape
    has_zero_row_sums = has_constant_row_sum(train_rows, total=0)
    if not C.any() or rank + int(has_zero_row_sums) >= column_count:
        return np.nan
    W = _estimate_loadings(train_rows, orth(normalize_columns(C)[0]), has_zero_row_sums)
    if W is None:
        return np.nan
    ones = np.ones(column_count)
    return compute_held_out_gain(test_rows, W, ones, ones if has_zero_row_sums else None)


def _count_parameters(rank: int, slice_count: int, row_count: int, column_count: int) -> int:
    """Count the entries of A, the Bᵢ and C, minus two scales per component and the constraints on BᵢᵀBᵢ."""
    constraint_count = (slice_count - 1) * rank * (rank + 1) // 2
    return rank * (slice_count + row_count + column_count - 2) - constraint_count


def compute_rank_criteria(
    slices: Sequence[NDArray], fits: Mapping[int, Parafac2Solution]
) -> dict[str, Criterion]:
    """Compute the BIC, parallel analysis and core consistency from the full-data `fits`, by rank."""
    rows = np.concatenate(slices)
    rows = rows[~np.isnan(rows).all(1)]
    cell_count = int((~np.isnan(rows)).sum())

    def compute_bic(fit: Parafac2Solution) -> float:
        parameter_count = _count_parameters(fit.rank, len(slices), *rows.shape)
        relative_squared_error = max(fit.relative_error**2, _MIN_RELATIVE_SQUARED_ERROR)
        return float(cell_count * np.log(relative_squared_error) + parameter_count * np.log(cell_count))

    bics = {rank: compute_bic(fit) for rank, fit in fits.items()}
    core_consistencies = {rank: fit.diagnostics.core_consistency for rank, fit in fits.items()}
    consistent_ranks = [rank for rank, value in core_consistencies.items() if value >= _MIN_CORE_CONSISTENCY]
    centered_rows = np.nan_to_num(Center().fit(rows)(rows))
    return {
        "bic": Criterion.lowest(bics, without_components=0.0),
        "parallel": run_parallel_analysis(centered_rows, len(rows), list(fits)),
        "core_consistency": Criterion(values=core_consistencies, choice=max(consistent_ranks, default=None)),
    }
