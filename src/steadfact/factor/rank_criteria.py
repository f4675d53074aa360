"""Criteria for the rank other than replicability: held-out likelihood, BIC and parallel analysis."""

import numpy as np
from numpy.typing import NDArray

from steadfact.data.groups import Groups, RowDependence
from steadfact.factor.dependence_correction import DependenceCorrection, compute_bic_penalty
from steadfact.factor.estimate import FactorEstimate
from steadfact.factor.parameters import compute_uncorrelated_loadings
from steadfact.factor.result import FactorFit, compute_bic
from steadfact.factor.row_dependence import drop_empty_rows
from steadfact.factor.sufficient_statistics import RowSubset, SufficientStatistics, compute_statistics
from steadfact.metrics.design_effects import compute_contrast_squares
from steadfact.metrics.held_out_likelihood import compute_held_out_gain
from steadfact.metrics.parallel_analysis import run_parallel_analysis
from steadfact.protocol import Criterion

# For prediction, each uniqueness is raised by the median one, times this over the number of fitted rows.
# Maximum likelihood overfits small samples, and a variable that it fits exactly would dominate the score.
# With 100 rows and loadings of 0.55, 50 to 100 found the rank in 81% of simulations, and 0 in 70%.
_SHRINKAGE_ROW_COUNT = 50


def compute_held_out_score(
    rows: NDArray, estimate: FactorEstimate, offset_direction: NDArray | None
) -> float:
    """Return the log-likelihood of `rows` under `estimate`, minus that under independent variables.

    A row's coordinate along `offset_direction`, which is in the units of `rows`, is ignored.
    """
    is_varying = estimate.sample_scale > 0
    sample_scale = estimate.sample_scale[is_varying]
    scale_ratio = estimate.scale[is_varying] / sample_scale
    W = compute_uncorrelated_loadings(estimate.standardized_loadings[is_varying], estimate.factor_correlation)
    uniquenesses = estimate.uniquenesses[is_varying]
    shrinkage = _SHRINKAGE_ROW_COUNT / estimate.n * np.median(uniquenesses)
    noise_variance = (uniquenesses + shrinkage) * scale_ratio**2
    standardized_rows = (rows[:, is_varying] - estimate.sample_mean[is_varying]) / sample_scale
    excluded_direction = None if offset_direction is None else offset_direction[is_varying] / sample_scale
    return compute_held_out_gain(
        standardized_rows, W * scale_ratio[:, None], noise_variance, excluded_direction
    )


def _compute_independence_bic(
    statistics: SufficientStatistics, correction: DependenceCorrection | None
) -> float:
    """Return the BIC of the model with no factors, which has a mean and a variance for each variable."""
    is_varying = statistics.is_varying
    observed_counts = statistics.n * statistics.observed_fraction[is_varying]
    deviance = observed_counts @ (1 + np.log(2 * np.pi * statistics.scale[is_varying] ** 2))
    D = len(observed_counts)
    variance_effect = 1.0 if correction is None else correction.variance_effect
    return deviance + D * np.log(statistics.n) + compute_bic_penalty(D, variance_effect, statistics.n)


def _compute_data_contrast_squares(
    Y: NDArray, statistics: SufficientStatistics, dependence: RowDependence
) -> NDArray:
    """Return the contrasts of the standardized varying columns, with column means in the missing cells."""
    is_varying = statistics.is_varying
    rows = np.delete(Y[:, is_varying], list(statistics.empty_rows), 0)
    rows = np.nan_to_num((rows - statistics.mean[is_varying]) / statistics.scale[is_varying], copy=False)
    dependence = drop_empty_rows(dependence, statistics.empty_rows)
    return compute_contrast_squares(rows, dependence.codes if isinstance(dependence, Groups) else None)


def compute_rank_criteria(
    data: RowSubset, dependence: RowDependence, fits: dict[int, FactorFit]
) -> dict[str, Criterion]:
    """Return BIC and parallel analysis, given the fit of the full data at each rank."""
    statistics = compute_statistics(data)
    # Only the design effect of the variances is read, which does not depend on the rank.
    correction = fits[min(fits)].dependence_correction if fits else None
    contrast_squares = None
    if correction is not None:
        contrast_squares = _compute_data_contrast_squares(data.Y, statistics, dependence)
    bic = {rank: compute_bic(fit) for rank, fit in fits.items()}
    return {
        "bic": Criterion.lowest(bic, _compute_independence_bic(statistics, correction)),
        "parallel": run_parallel_analysis(statistics.rows, statistics.n, list(fits), contrast_squares),
    }
