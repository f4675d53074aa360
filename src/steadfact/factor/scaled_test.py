"""Inference from a likelihood ratio whose null distribution is a weighted sum of χ²(1) variables."""

from math import sqrt
from typing import NamedTuple

from scipy.optimize import brentq
from scipy.special import gammainc

from steadfact.metrics.design_effects import EffectMoments


class ScaledTest(NamedTuple):
    """A likelihood ratio with the null distribution Σⱼ wⱼ χ²ⱼ(1), over `df` weights."""

    likelihood_ratio: float
    df: int
    weights: EffectMoments

    @property
    def excess(self) -> float:
        """The likelihood ratio minus its null mean, which estimates the noncentrality. It may be negative."""
        return self.likelihood_ratio - self.weights.mean * self.df

    @property
    def chi_square(self) -> float:
        """The likelihood ratio, scaled and shifted to have the null mean and variance of χ²(df)."""
        return max(self.df + self.excess / sqrt(self.weights.mean_square), 0.0)

    def find_noncentrality(self, probability: float, misfit_effect: float) -> float:
        """Return the λ, or else 0, at which the likelihood ratio is the quantile `probability`.

        A gamma distribution matches its mean Σ wⱼ + λ and its variance 2 Σ wⱼ² + 4 λ `misfit_effect`.
        """

        def compute_probability_excess(noncentrality: float) -> float:
            mean = self.weights.mean * self.df + noncentrality
            variance = 2 * self.weights.mean_square * self.df + 4 * noncentrality * misfit_effect
            return float(gammainc(mean**2 / variance, self.likelihood_ratio * mean / variance) - probability)

        if compute_probability_excess(0) <= 0:
            return 0.0
        upper_bound = self.likelihood_ratio
        while compute_probability_excess(upper_bound) > 0:
            upper_bound *= 2
        return float(brentq(compute_probability_excess, 0, upper_bound))
