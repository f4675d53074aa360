"""The problem that EM solves: one rank on one subset, on the correlation scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from steadfact.factor.em.steps import PriorTerms
from steadfact.factor.em.unique_variance import estimate_unique_variance
from steadfact.factor.parameters import Hyperparameters, StandardizedParameters
from steadfact.factor.sufficient_statistics import SufficientStatistics
from steadfact.numerics.linalg import compute_leading_components
from steadfact.numerics.typing import AnyArray

# Beyond this ratio of standard deviations, an isotropic σ² is lost in the rounding error of the largest
# variance. Heuristic.
_MAX_ISOTROPIC_SCALE_RATIO = 1e6
# A noise variance up to this multiple of its lower bound is reported as being at the bound. Heuristic.
_AT_FLOOR_RATIO = 1.001


def validate_isotropic_scales(statistics: SufficientStatistics) -> None:
    """Raise ValueError if the columns' scales differ too much to have one noise variance."""
    scales = statistics.scale[statistics.is_varying]
    if scales.max() > _MAX_ISOTROPIC_SCALE_RATIO * scales.min():
        raise ValueError(
            f"Isotropic noise needs comparable units, but standard deviations run from "
            f"{scales.min():.3g} to {scales.max():.3g}. Standardize the columns, or use noise='diagonal'."
        )


def standardize_prior(
    prior: Hyperparameters | None, statistics: SufficientStatistics, isotropic: bool
) -> PriorTerms:
    """Convert the prior to the correlation scale. It is flat for constant columns, and if `prior` is None."""
    is_varying = statistics.is_varying
    if prior is None:
        return PriorTerms._make(np.zeros((len(PriorTerms._fields), len(is_varying))))

    def pad_constant_columns(values: NDArray) -> NDArray:
        padded = np.zeros(len(is_varying))
        padded[is_varying] = values
        return padded

    n = statistics.n
    scale = statistics.scale[is_varying]
    mean_offset = prior.mean_location[is_varying] - statistics.mean[is_varying]
    # Isotropic noise has a single prior, which is divided equally among the variables.
    noise_divisor = n * len(scale) if isotropic else n
    return PriorTerms(
        loading_precision=pad_constant_columns((scale / prior.loading_scale[is_varying]) ** 2 / n),
        mean_precision=pad_constant_columns((scale / prior.mean_scale[is_varying]) ** 2 / n),
        mean_location=pad_constant_columns(mean_offset / scale * statistics.has_mean),
        noise_count=pad_constant_columns((2 * prior.noise_shape[is_varying] + 1) / noise_divisor),
        noise_squares=pad_constant_columns(2 * prior.noise_scale[is_varying] / scale**2 / noise_divisor),
    )


@dataclass(frozen=True, eq=False)
class StandardizedProblem:
    """The data, rank and prior of one job, with the derived quantities that all its starts use."""

    moments: SufficientStatistics
    rank: int
    seed: int
    prior_terms: PriorTerms  # zeros for maximum likelihood
    min_uniqueness: float
    isotropic: bool
    warm_starts: Sequence[StandardizedParameters] = ()  # from the mean-imputed data; they are tried first
    has_reliable_warm_starts: bool = False  # whether so few cells are missing that they may be sufficient

    def to_mean_imputed(self) -> StandardizedProblem:
        """Return the problem with column means in the missing cells."""
        return replace(self, moments=self.moments._replace(incomplete=None))

    @property
    def has_prior(self) -> bool:
        """Whether the objective is a posterior density. Every prior has a positive `noise_count`."""
        return bool(self.prior_terms.noise_count.any())

    @property
    def has_shifted_mean_prior(self) -> bool:
        """Whether the prior on μ is centered away from the sample mean, which can create a second mode."""
        return bool(self.prior_terms.mean_location.any())

    @cached_property
    def m_step_prior(self) -> PriorTerms | None:
        """None for maximum likelihood with complete rows and diagonal noise, which has a cheaper M step."""
        needs_general_step = self.moments.incomplete is not None or self.isotropic or self.has_prior
        return self.prior_terms if needs_general_step else None

    @cached_property
    def variance(self) -> Float[np.ndarray, " D"]:
        """The variance of each standardized column: 1, or 0 if it is constant."""
        return self.moments.is_varying.astype(float)

    @cached_property
    def relative_scale(self) -> Float[np.ndarray, " D"]:
        """For isotropic noise, each standard deviation divided by the smallest. Otherwise 1."""
        scale = self.moments.scale
        if not self.isotropic:
            return np.ones(len(scale))
        return np.maximum(scale / scale[self.moments.is_varying].min(), 1)

    @cached_property
    def floor(self) -> Float[np.ndarray, " D"]:
        """The lower bound on each σ². Isotropic noise is a multiple of it."""
        return self.min_uniqueness / self.relative_scale**2

    @cached_property
    def principal_components(self) -> tuple[Float[np.ndarray, " L+1"], Float[np.ndarray, "D L+1"]]:
        """The leading eigenvalues and loadings of the columns multiplied by `relative_scale`."""
        return compute_leading_components(self.moments.rows, self.relative_scale, self.rank + 1)

    @cached_property
    def unique_variance(self) -> Float[np.ndarray, " D"] | None:
        """The fraction of each variance that the other variables cannot predict; None for very wide data."""
        return estimate_unique_variance(self.moments)

    def is_at_floor(self, sigma2: Float[AnyArray, " D"]) -> Bool[np.ndarray, " D"]:
        """Return whether each varying column's σ² is at its lower bound, which is a Heywood case."""
        return np.asarray(sigma2 <= self.floor * _AT_FLOOR_RATIO) & self.moments.is_varying
