"""The saturated model, which has an unrestricted mean and covariance, and a fit's residuals from it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from steadfact.factor.missing_patterns import WeightedRows
from steadfact.factor.sufficient_statistics import SufficientStatistics

# EM stops when an iteration raises the total log-likelihood by less than the tolerance. Both are heuristic.
_MAX_ITERATIONS = 3000
_TOLERANCE = 1e-7
# With too few rows, the likelihood is unbounded and EM approaches a singular covariance. A standardized
# covariance with a smaller eigenvalue counts as singular. Heuristic.
_MIN_EIGENVALUE = 1e-6
# Array entries in one block of rows, which bounds the temporary arrays at 4 MB each.
_MAX_BLOCK_ENTRIES = 2**19
# The cost of one entry of a row's conditional covariance, relative to a matrix product's. Heuristic.
_OPERATIONS_PER_MISSING_PAIR = 100


class SaturatedModel(NamedTuple):
    """The maximum likelihood estimate over the varying columns."""

    correlation: Float[np.ndarray, "D D"]  # NaN for two variables that are never observed together
    mean_deviance: float  # log|Σ| + (yᵢ − μ)ᵀΣ⁻¹(yᵢ − μ) per standardized row; −inf if Σ is singular
    inverse_correlation: Float[np.ndarray, "D D"] | None  # None if `correlation` is singular or has NaN


class SaturatedComparison(NamedTuple):
    """A factor model beside the saturated model of the same data."""

    saturated: SaturatedModel
    residual_correlations: Float[np.ndarray, "D D"]  # saturated minus implied, over the varying columns


class _RowBlock(NamedTuple):
    """Rows that have the same number of missing cells."""

    row_indices: Int[np.ndarray, " n"]
    missing_columns: Int[np.ndarray, "n missing"]


class _ExpectedSums(NamedTuple):
    """Sums over the rows, with each missing deviation replaced by its conditional mean."""

    deviations: Float[np.ndarray, " D"]
    scatter: Float[np.ndarray, "D D"]
    conditional_covariance: Float[np.ndarray, "D D"]  # of the missing cells, given the observed ones
    log_det: float  # of each row's covariance over its observed cells


class _CovarianceEstimate(NamedTuple):
    covariance: Float[np.ndarray, "D D"]
    mean_deviance: float


def estimate_iteration_cost(moments: SufficientStatistics) -> float:
    """Return the approximate number of operations in one EM iteration, or 0 if EM is not needed."""
    D = len(moments.scale)
    if moments.incomplete is None or moments.n <= D:
        return 0.0
    values = moments.incomplete.values
    missing_pair_count = (np.isnan(values).sum(1) ** 2).sum()
    return float(_OPERATIONS_PER_MISSING_PAIR * missing_pair_count + 2 * values.size * D)


def _group_rows_by_missing_count(is_missing: Bool[np.ndarray, "n D"]) -> list[_RowBlock]:
    missing_counts = is_missing.sum(1)
    blocks = []
    for missing_count in np.unique(missing_counts):
        group = np.flatnonzero(missing_counts == missing_count)
        entry_count = len(group) * (missing_count * missing_count + is_missing.shape[1])
        block_count = min(1 + entry_count // _MAX_BLOCK_ENTRIES, len(group))
        for row_indices in np.array_split(group, block_count):
            _, columns = np.nonzero(is_missing[row_indices])
            missing_columns = columns.reshape(len(row_indices), missing_count)
            blocks.append(_RowBlock(row_indices=row_indices, missing_columns=missing_columns))
    return blocks


def _compute_expected_sums(
    rows: WeightedRows,
    blocks: list[_RowBlock],
    mean: Float[np.ndarray, " D"],
    precision: Float[np.ndarray, "D D"],
    complete_log_det: float,
) -> _ExpectedSums:
    """Run the E step. `complete_log_det` is n log|Σ|."""
    D = len(mean)
    deviation_sum = np.zeros(D)
    scatter = np.zeros((D, D))
    conditional_covariance_sum = np.zeros(D * D)
    log_det = complete_log_det
    for block in blocks:
        weights = rows.weights[block.row_indices]
        deviations = rows.values[block.row_indices] - weights[:, None] * mean
        missing_cells = (np.arange(len(deviations))[:, None], block.missing_columns)
        deviations[missing_cells] = 0
        # With P = Σ⁻¹, the missing cells m have covariance Pₘₘ⁻¹ and mean −Pₘₘ⁻¹ Pₘₒ (yₒ − μₒ).
        flat_indices = block.missing_columns[:, :, None] * D + block.missing_columns[:, None]
        missing_precision = precision.take(flat_indices)
        conditional_covariance = np.linalg.inv(missing_precision)
        projected = (deviations @ precision)[missing_cells]
        deviations[missing_cells] = -(conditional_covariance @ projected[..., None])[..., 0]

        weighted_covariance = conditional_covariance * weights[:, None, None] ** 2
        conditional_covariance_sum += np.bincount(flat_indices.ravel(), weighted_covariance.ravel(), D * D)
        # log|Σₒₒ| = log|Σ| + log|Pₘₘ|.
        log_det += weights**2 @ np.linalg.slogdet(missing_precision).logabsdet
        deviation_sum += weights @ deviations
        scatter += deviations.T @ deviations
    return _ExpectedSums(
        deviations=deviation_sum,
        scatter=scatter,
        conditional_covariance=conditional_covariance_sum.reshape(D, D),
        log_det=log_det,
    )


def _run_em(
    rows: WeightedRows, n: int, mean: Float[np.ndarray, " D"], covariance: Float[np.ndarray, "D D"]
) -> _CovarianceEstimate | None:
    """Maximize the likelihood from `mean` and `covariance`. Return None if EM does not converge."""
    blocks = _group_rows_by_missing_count(np.isnan(rows.values))
    previous_deviance = np.inf
    for _ in range(_MAX_ITERATIONS):
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        if eigenvalues[0] < _MIN_EIGENVALUE:
            return None
        precision = eigenvectors / eigenvalues @ eigenvectors.T
        sums = _compute_expected_sums(rows, blocks, mean, precision, n * np.log(eigenvalues).sum())
        deviance = sums.log_det + np.vdot(precision, sums.scatter)
        if previous_deviance - deviance < 2 * _TOLERANCE:
            return _CovarianceEstimate(covariance=covariance, mean_deviance=float(deviance / n))
        previous_deviance = deviance
        mean = mean + sums.deviations / n
        second_moment = (sums.scatter + sums.conditional_covariance) / n
        covariance = second_moment - np.outer(sums.deviations, sums.deviations) / n**2
    return None


def _fit_complete_rows(moments: SufficientStatistics) -> SaturatedModel:
    rows = moments.rows[:, moments.is_varying]
    correlation = rows.T @ rows / len(rows)
    return SaturatedModel(
        correlation=correlation,
        mean_deviance=moments.log_det + len(correlation),
        inverse_correlation=np.linalg.inv(correlation) if np.isfinite(moments.log_det) else None,
    )


def _fit_incomplete_rows(
    rows: WeightedRows,
    n: int,
    initial_mean: Float[np.ndarray, " D"],
    initial_covariance: Float[np.ndarray, "D D"],
) -> SaturatedModel | None:
    if n <= len(initial_mean):
        return None
    estimate = _run_em(rows, n, initial_mean, initial_covariance)
    if estimate is None:
        return None
    std = np.sqrt(np.diag(estimate.covariance))
    correlation = estimate.covariance / std / std[:, None]
    is_observed = (~np.isnan(rows.values)).astype(np.float32)
    is_unobserved_pair = is_observed.T @ is_observed == 0
    return SaturatedModel(
        correlation=np.where(is_unobserved_pair, np.nan, correlation),
        mean_deviance=estimate.mean_deviance,
        inverse_correlation=None if is_unobserved_pair.any() else np.linalg.inv(correlation),
    )


def compare_with_saturated(
    moments: SufficientStatistics,
    mean: Float[np.ndarray, " column"],
    scale: Float[np.ndarray, " column"],
    implied_correlation: Float[np.ndarray, "D D"],
) -> SaturatedComparison | None:
    """Fit the saturated model, and subtract a factor model's correlations of the varying columns.

    With missing cells, EM starts from the factor model, whose `mean` and `scale` are in the data's units.
    The result is None if that likelihood has no maximum.
    """
    saturated: SaturatedModel | None
    if moments.incomplete is None:
        saturated = _fit_complete_rows(moments)
    else:
        is_varying = moments.is_varying
        rows = moments.incomplete
        if not is_varying.all():
            rows = WeightedRows(values=rows.values[:, is_varying], weights=rows.weights)
        sample_scale = moments.scale[is_varying]
        scale_ratio = scale[is_varying] / sample_scale
        initial_mean = (mean - moments.mean)[is_varying] / sample_scale
        initial_covariance = implied_correlation * np.outer(scale_ratio, scale_ratio)
        saturated = _fit_incomplete_rows(rows, moments.n, initial_mean, initial_covariance)
    if saturated is None:
        return None
    return SaturatedComparison(
        saturated=saturated, residual_correlations=saturated.correlation - implied_correlation
    )
