"""The quantities that adapt the fit statistics to dependent rows.

The likelihood ratio of dependent rows is a weighted sum of χ²(1) variables. As in Rao and Scott's corrections
for surveys, the weights are approximated by design effects: those of the products that the model constrains.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import log
from typing import NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import eigh

from steadfact.data.groups import Groups, RowDependence, format_groups
from steadfact.factor.parameters import compute_uncorrelated_loadings
from steadfact.factor.row_dependence import drop_empty_rows
from steadfact.factor.row_posterior import RowScorer
from steadfact.factor.sufficient_statistics import SufficientStatistics
from steadfact.metrics.design_effects import EffectMoments, compute_product_variances
from steadfact.metrics.serial_dependence import find_autocorrelated_series, has_serial_dependence
from steadfact.numerics.chunking import ceil_divide
from steadfact.numerics.threading import limit_blas_threads
from steadfact.results.state import State, register_saved_type

# A table of up to this many cells is faster to keep than to screen for dependence. Heuristic.
_MAX_UNSCREENED_CELLS = 2**18
# A wide table has no χ² test, and this many columns suffice for its information criteria. Heuristic.
_MAX_WIDE_COLUMN_COUNT = 256
# The design effects of this many directions of largest misfit set the width of RMSEA's interval. Heuristic.
_MISFIT_DIRECTION_COUNT = 10
# A smaller variance along a direction, relative to the model's, is rounding error.
_MIN_VARIANCE_RATIO = 1e-12
# The fixed point takes a few iterations, unless the effective rows are hardly more than the columns.
_MAX_FIXED_POINT_ITERATIONS = 200
_FIXED_POINT_TOLERANCE = 1e-5
# One for the mean, and one that keeps the level of the test although the design effects are estimated. From
# simulations with 25 to 100 effective rows.
_REMOVED_CONTRAST_COUNT = 2
# Keeps the correction finite if one contrast, such as a trend, holds nearly all the variance. Heuristic.
_MIN_RETAINED_FRACTION = 0.5


@register_saved_type("dependence_correction")
@dataclass(frozen=True, kw_only=True)
class DependenceCorrection:
    """All that the fit statistics need to know about dependent rows. It holds no data of any row."""

    group_count: int | None  # None for rows in time
    subject_name: str | None  # the identifier that defined the groups by default
    model_weights: EffectMoments  # of the χ²(1) terms of the model's likelihood ratio
    sphericity_weights: EffectMoments  # and of that of independent variables
    misfit_effect: float  # a noncentrality λ adds this times 4λ to the variance of the likelihood ratio
    variance_effect: float  # the mean design effect of the variables' variances
    aic_penalty: float  # of the covariance parameters
    bic_penalty: float

    @property
    def is_detected(self) -> bool:
        """Whether the dependence was found in the data, and not declared by `groups=`."""
        return self.group_count is None or self.subject_name is not None

    def describe_dependence(self) -> str:
        """Return a noun phrase for the dependence."""
        if self.group_count is None:
            return "dependence between neighbouring rows"
        return f"dependence within {format_groups(self.group_count, self.subject_name)}"

    def to_state(self) -> State:
        """Return the state to save."""
        return {
            "group_count": self.group_count,
            "subject_name": self.subject_name,
            "model_weights": tuple(self.model_weights),
            "sphericity_weights": tuple(self.sphericity_weights),
            "misfit_effect": self.misfit_effect,
            "variance_effect": self.variance_effect,
            "aic_penalty": self.aic_penalty,
            "bic_penalty": self.bic_penalty,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore the correction from a saved state."""
        return cls(
            group_count=state["group_count"],
            subject_name=state["subject_name"],
            model_weights=EffectMoments(*state["model_weights"]),
            sphericity_weights=EffectMoments(*state["sphericity_weights"]),
            misfit_effect=state["misfit_effect"],
            variance_effect=state["variance_effect"],
            aic_penalty=state["aic_penalty"],
            bic_penalty=state["bic_penalty"],
        )


class DeferredCorrection:
    """A correction that is computed on first use, because that takes several times as long as the fit.

    `compute` holds the rows, and is released after its call. A pickle holds the correction and no rows.
    """

    def __init__(self, compute: Callable[[], DependenceCorrection | None]) -> None:
        self._source: Callable[[], DependenceCorrection | None] | DependenceCorrection | None = compute

    def resolve_correction(self) -> DependenceCorrection | None:
        """Return the correction, or None for independent rows. The first call computes it."""
        source = self._source
        correction = source() if callable(source) else source
        self._source = correction
        return correction

    def __getstate__(self) -> dict[str, object]:
        return {"_source": self.resolve_correction()}


class ProductCounts(NamedTuple):
    """A number of parameters or of constraints, by the products that estimate or test them."""

    noise_noise: int
    factor_noise: int
    factor_factor: int


class _FittedModel(Protocol):
    """The members of `FactorFit` that this module reads. That class documents them."""

    @property
    def standardized_loadings(self) -> np.ndarray: ...
    @property
    def factor_correlation(self) -> np.ndarray: ...
    @property
    def uniquenesses(self) -> np.ndarray: ...
    @property
    def mean(self) -> np.ndarray: ...
    @property
    def scale(self) -> np.ndarray: ...


class _StandardizedFit(NamedTuple):
    """A factor model and its non-empty rows, on the correlation scale and over varying columns."""

    rows: Float[np.ndarray, "n D"]  # a missing cell holds its conditional mean
    missing_fraction: Float[np.ndarray, " D"]
    W: Float[np.ndarray, "D L"]
    Phi: Float[np.ndarray, "L L"]
    uniquenesses: Float[np.ndarray, " D"]


def compute_bic_penalty(parameter_count: int, design_effect: float, n: int) -> float:
    """Return k τ log(n / τ): the penalty of n / τ independent rows, in units of the untempered deviance."""
    return parameter_count * design_effect * max(log(n / design_effect), 1.0)


def _separate_noise_and_factors(fit: _StandardizedFit) -> Float[np.ndarray, "n D+L"]:
    """Return the residuals in units of the noise, followed by the nonzero factors' whitened scores.

    The residuals are free of the factors, whose dependence therefore does not affect an exploratory test.
    """
    noise_scale = np.sqrt(fit.uniquenesses)
    rows = fit.rows / noise_scale
    W = fit.W[:, fit.W.any(0)] / noise_scale[:, None]
    scores = rows @ np.linalg.pinv(W).T
    rows -= scores @ W.T
    # Whitening makes the mean design effect of the scores independent of the rotation.
    left_vectors, _, right_vectors = np.linalg.svd(scores - scores.mean(0), full_matrices=False)
    return np.hstack([rows, np.sqrt(len(rows)) * left_vectors @ right_vectors])


def _compute_small_sample_factor(contrast_squares: Float[np.ndarray, "contrast D"], rank: int) -> float:
    """Return the ratio of the likelihood ratio's mean to its asymptotic value: a Bartlett correction.

    The residuals' covariance is S = Σⱼ xⱼxⱼᵀ over the contrasts j, where xⱼd has the variance v[j, d] and
    column d spans m[d] of the D − rank dimensions. The likelihood ratio is proportional to −log|S|, whose
    mean random matrix theory gives by a fixed point (a, b). Its leading term is ½ Σⱼ (Σd m[d] v[j, d])².
    """
    dimension_count = contrast_squares.shape[1] - rank
    totals = contrast_squares.sum(0, dtype=float).clip(_MIN_VARIANCE_RATIO)
    v = contrast_squares / totals
    m = dimension_count * totals / totals.sum()
    row_weights = v @ m
    if not (0 < dimension_count < len(v) and row_weights.any()):
        return 1.0  # There is no test.
    b = row_weights
    for _ in range(_MAX_FIXED_POINT_ITERATIONS):
        a = (1 / (1 + b) @ v).clip(_MIN_VARIANCE_RATIO)
        previous_b, b = b, v @ (m / a)
        if np.allclose(b, previous_b, rtol=_FIXED_POINT_TOLERANCE, atol=0):
            break
    discrepancy = dimension_count - m @ np.log(a) - np.log1p(b).sum()
    sum_of_squares = row_weights @ row_weights
    # The mean and each factor remove a contrast from the residuals, most likely one of large weight.
    # The columns count by their shares of the leading term, which are larger for the more dependent ones.
    column_shares = m * (row_weights @ v) / sum_of_squares
    removed_fraction = row_weights**2 @ (v @ column_shares) / sum_of_squares
    retained_fraction = max(1 - removed_fraction, _MIN_RETAINED_FRACTION) ** (rank + _REMOVED_CONTRAST_COUNT)
    return float(2 * discrepancy / sum_of_squares / retained_fraction)


def _estimate_misfit_effect(fit: _StandardizedFit, codes: Int[np.ndarray, " n"] | None) -> float:
    """Linearize the discrepancy Σ γ − log(1 + γ), where 1 + γ are the eigenvalues of Σ⁻¹S."""
    implied = fit.W @ fit.Phi @ fit.W.T + np.diag(fit.uniquenesses)
    # Conditional means lack the noise of the missing cells.
    observed = np.cov(fit.rows, rowvar=False, bias=True) + np.diag(fit.missing_fraction * fit.uniquenesses)
    ratios, directions = eigh(observed, implied)
    ratios = ratios.clip(_MIN_VARIANCE_RATIO)
    largest = np.argsort(abs(ratios - 1))[-_MISFIT_DIRECTION_COUNT:]
    gamma = ratios[largest] - 1
    effects = compute_product_variances(fit.rows @ directions[:, largest], codes).design_effects
    discrepancy = max((gamma - np.log1p(gamma)).sum(), _MIN_VARIANCE_RATIO)
    return float(gamma**2 @ np.diag(effects).clip(1) / (2 * discrepancy))


def _standardize_fit(
    fit: _FittedModel, Y: Float[np.ndarray, "N D"], statistics: SufficientStatistics
) -> _StandardizedFit:
    columns = np.flatnonzero(statistics.is_varying)
    if statistics.n <= len(columns):
        columns = columns[:: ceil_divide(len(columns), _MAX_WIDE_COLUMN_COUNT)]
    row_indices = np.delete(np.arange(len(Y)), list(statistics.empty_rows))
    rows = Y[np.ix_(row_indices, columns)]
    rows -= fit.mean[columns]
    rows /= fit.scale[columns]
    W = fit.standardized_loadings[columns]
    uniquenesses = fit.uniquenesses[columns]
    if statistics.incomplete is not None:
        uncorrelated_W = np.asarray(compute_uncorrelated_loadings(W, fit.factor_correlation))
        scorer = RowScorer(uncorrelated_W, uniquenesses, np.zeros(len(W)), np.ones(len(W)))
        scores = scorer.map_rows(lambda scored_rows: scored_rows.E, rows, W.shape[1:])
        np.copyto(rows, scores @ uncorrelated_W.T, where=np.isnan(rows))
    return _StandardizedFit(
        rows=rows,
        missing_fraction=1 - statistics.observed_fraction[columns],
        W=W,
        Phi=fit.factor_correlation,
        uniquenesses=uniquenesses,
    )


def _compute_correction(
    fit: _StandardizedFit,
    groups: Groups | None,
    parameter_counts: ProductCounts,
    constraint_counts: ProductCounts,
) -> DependenceCorrection:
    """Estimate the correction for rows in `groups` or, if that is None, in time."""
    n, D = fit.rows.shape
    codes = None if groups is None else groups.codes
    series = _separate_noise_and_factors(fit)
    variances = compute_product_variances(series, codes)
    variables = range(D)
    factors = range(D, series.shape[1])
    factor_noise_effects = variances.pool_pairs(variables, factors)
    factor_pair_effects = variances.pool_pairs(factors, factors)

    constraint_effects = [
        variances.pool_pairs(variables, variables),
        factor_noise_effects,
        factor_pair_effects,
    ]
    # A model without constraints has no test, so any weights will do.
    weights = constraint_counts if any(constraint_counts) else None
    model_effects = EffectMoments(*np.average(constraint_effects, axis=0, weights=weights).tolist())
    model_factor = _compute_small_sample_factor(variances.contrast_squares[:, :D], len(factors))

    # L factors have L variances and L (L − 1) / 2 covariances.
    variance_share = 2 / max(len(factors) + 1, 2)
    factor_moment_effect = variance_share * variances.pool_squares(factors).mean
    factor_moment_effect += (1 - variance_share) * factor_pair_effects.mean
    parameter_effects = [
        variances.pool_squares(variables).mean,
        factor_noise_effects.mean,
        factor_moment_effect,
    ]
    counts_and_effects = list(zip(parameter_counts, parameter_effects, strict=True))

    data_variances = compute_product_variances(fit.rows, codes)
    covariance_effects = data_variances.pool_pairs(variables, variables)
    sphericity_factor = _compute_small_sample_factor(data_variances.contrast_squares, 0)
    return DependenceCorrection(
        group_count=None if groups is None else groups.group_count,
        subject_name=None if groups is None else groups.subject_name,
        model_weights=model_effects.multiply(model_factor),
        sphericity_weights=covariance_effects.multiply(sphericity_factor),
        misfit_effect=_estimate_misfit_effect(fit, codes),
        variance_effect=data_variances.pool_squares(variables).mean,
        aic_penalty=sum(2 * count * effect for count, effect in counts_and_effects),
        bic_penalty=sum(compute_bic_penalty(count, effect, n) for count, effect in counts_and_effects),
    )


@limit_blas_threads()
def may_need_correction(
    Y: Float[np.ndarray, "N D"], statistics: SufficientStatistics, dependence: RowDependence
) -> bool:
    """Return False if the rows are certainly independent. This is much faster than `estimate_correction`."""
    if dependence != "auto":
        return dependence != "independent"
    return Y.size <= _MAX_UNSCREENED_CELLS or find_autocorrelated_series(Y, statistics) is not None


@limit_blas_threads()
def estimate_correction(
    fit: _FittedModel,
    Y: Float[np.ndarray, "N D"],
    statistics: SufficientStatistics,
    dependence: RowDependence,
    *,
    parameter_counts: ProductCounts,
    constraint_counts: ProductCounts,
) -> DependenceCorrection | None:
    """Estimate the correction for a fit to all rows of `Y`. Return None if they are independent."""
    dependence = drop_empty_rows(dependence, statistics.empty_rows)
    groups = dependence if isinstance(dependence, Groups) else None
    if groups is None and not (dependence == "auto" and has_serial_dependence(Y, statistics)):
        return None
    return _compute_correction(
        _standardize_fit(fit, Y, statistics), groups, parameter_counts, constraint_counts
    )
