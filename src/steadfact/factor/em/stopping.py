"""Comparison of a problem's optima, and the rule that ends the adaptive multistart search.

The rule's thresholds are heuristic. They trade run time against the chance of missing the best optimum, and
`starts=` disables the rule.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from steadfact.factor.em.accelerated_solver import Incumbent
from steadfact.factor.em.problem import StandardizedProblem
from steadfact.factor.parameters import Optimum
from steadfact.factor.rotation.factor_order import match_factors
from steadfact.protocol import Status, select_best_run

# Losses that differ by less than this are tied.
_LOSS_TOLERANCE = 3e-9
# Two optima are the same if every σ² differs by less than this fraction,
_BASIN_RADIUS = 0.01
# which is multiplied by the weakest factor's signal if that is below 1, but by no less than this,
_MIN_BASIN_SIGNAL = 1e-3
# and, if the prior fixes the rotation, every matched loading differs by less than this.
_LOADING_TOLERANCE = 0.02

# The first optimum is not dominant if a variable has a higher leverage on the factor scores. A factor that
# depends on one variable improves the likelihood less than its signal suggests.
_MAX_LEVERAGE = 0.7
# It is dominant if its weakest factor's gain exceeds any other factor's possible gain by this ratio.
_MIN_GAIN_RATIO = 3
# The deviance for each variable that one more factor can gain from sampling noise alone.
_NOISE_GAIN_PER_VARIABLE = 8
# With fewer rows than this for each variable, that bound is loose. The optimum is then also dominant
_SMALL_SAMPLE_ROWS_PER_VARIABLE = 3
# if its weakest factor's signal exceeds this,
_SMALL_SAMPLE_MIN_SIGNAL = 100
# and eigenvalue L of the correlation matrix exceeds eigenvalue L + 1 by this ratio.
_SMALL_SAMPLE_MIN_EIGENVALUE_RATIO = 2

# A variable whose σ² exceeds its unique variance by this ratio is in a cluster that no factor explains.
_CLUSTER_RATIO = 30
# The stricter ratio for ending the search after the warm starts, since mean imputation hides such clusters.
_WARM_START_CLUSTER_RATIO = 2


def select_best_optimum(optima: Sequence[Optimum]) -> Optimum:
    """Return the usable optimum with the lowest loss. Among ties, the first converged one is chosen."""
    return select_best_run(optima, _LOSS_TOLERANCE)


def _whiten_loadings(optimum: Optimum) -> Float[np.ndarray, "D L"]:
    """Return Ψ^(−½)W. Its squared singular values are the factors' signals (signal-to-noise ratios)."""
    return np.asarray(optimum.parameters.W / np.sqrt(optimum.parameters.sigma2)[:, None])


def create_incumbent(optimum: Optimum) -> Incumbent:
    """Return the optimum's loss and basin."""
    whitened = _whiten_loadings(optimum)
    # A weak factor has little effect on σ², so optima that differ in that factor are close together.
    min_signal = np.linalg.eigvalsh(whitened.T @ whitened)[0]
    basin_radius = _BASIN_RADIUS * min(max(min_signal, _MIN_BASIN_SIGNAL), 1)
    return Incumbent(
        loss=np.float64(optimum.loss), sigma2=optimum.parameters.sigma2, basin_radius=np.float64(basin_radius)
    )


def _has_equivalent_loadings(optimum: Optimum, reference: Optimum) -> bool:
    """Compare optima with the same σ². Their W can differ only if the prior fixes the rotation."""
    if optimum.symmetry.rotation:
        return True
    assert optimum.Phi is not None
    reference_W = np.asarray(reference.parameters.W)
    W, _ = match_factors(
        np.asarray(optimum.parameters.W)[None], optimum.Phi[None], reference_W, optimum.symmetry
    )
    return bool(abs(W - reference_W).max() < _LOADING_TOLERANCE)


def select_distinct_optima(optima: Sequence[Optimum], max_count: int) -> list[Optimum]:
    """Return at most `max_count` optima without duplicates, best first."""
    selected: list[Optimum] = []
    candidates = list(optima)
    while candidates and len(selected) < max_count:
        best = select_best_optimum(candidates)
        selected.append(best)
        incumbent = create_incumbent(best)
        candidates = [
            other
            for other in candidates
            if other.status.usable
            and not (incumbent.is_in_basin(other.parameters.sigma2) and _has_equivalent_loadings(other, best))
        ]
    return selected


def _has_separated_spectrum(problem: StandardizedProblem) -> bool:
    """Return whether eigenvalue L is well above eigenvalue L + 1, which must exist."""
    eigenvalues, _ = problem.principal_components
    if len(eigenvalues) <= problem.rank:
        return False
    return eigenvalues[problem.rank - 1] > _SMALL_SAMPLE_MIN_EIGENVALUE_RATIO * eigenvalues[problem.rank]


def _is_dominant_optimum(problem: StandardizedProblem, optimum: Optimum) -> bool:
    """Return whether the weakest factor gains so much that no other set of factors is likely to be better."""
    if optimum.status != Status.CONVERGED or problem.has_shifted_mean_prior:
        return False
    if problem.isotropic:
        # The likelihood of probabilistic PCA has no local optima.
        return not problem.has_prior

    whitened = _whiten_loadings(optimum)
    signals, eigenvectors = np.linalg.eigh(whitened.T @ whitened)
    leverages = (whitened @ eigenvectors) ** 2 @ (1 / (1 + signals))
    if leverages.max() > _MAX_LEVERAGE:
        return False

    D = problem.variance.sum()
    n = problem.moments.n
    degrees_of_freedom = ((D - problem.rank) ** 2 - D - problem.rank) / 2
    # A nearly saturated model has other solutions that fit almost exactly.
    if degrees_of_freedom < D:
        return False

    # The increase in mean deviance if the weakest factor's variance is moved into σ².
    weakest_gain = np.log1p((whitened @ eigenvectors[:, 0]) ** 2).sum() - np.log1p(signals[0])
    # No other factor can gain more than the discrepancy from the saturated model. Sampling noise contributes
    # degrees_of_freedom / n to that, and one factor can fit only a small part of the noise.
    discrepancy = optimum.mean_deviance - problem.moments.log_det - D
    systematic_discrepancy = max(discrepancy - degrees_of_freedom / n, 0)
    max_other_gain = min(discrepancy, systematic_discrepancy + _NOISE_GAIN_PER_VARIABLE * D / n)
    if weakest_gain > _MIN_GAIN_RATIO * max_other_gain:
        return True

    is_small_sample = n < _SMALL_SAMPLE_ROWS_PER_VARIABLE * D
    return bool(
        is_small_sample and signals[0] > _SMALL_SAMPLE_MIN_SIGNAL and _has_separated_spectrum(problem)
    )


def _has_unexplained_cluster(problem: StandardizedProblem, optimum: Optimum, ratio: float) -> bool:
    """Return whether the other variables predict some variable far better than the factors do.

    A cluster of highly correlated variables creates an optimum with a narrow basin, which few starts reach.
    """
    if problem.unique_variance is None:
        return False
    return bool((optimum.parameters.sigma2 > ratio * problem.unique_variance).any())


def needs_only_warm_starts(problem: StandardizedProblem, optima: Sequence[Optimum]) -> bool:
    """Return whether the search can end after the warm starts, given the optima so far."""
    if not (problem.has_reliable_warm_starts and optima):
        return False
    return not _has_unexplained_cluster(problem, optima[0], _WARM_START_CLUSTER_RATIO)


def should_stop_search(problem: StandardizedProblem, optima: Sequence[Optimum]) -> bool:
    """Return whether more starts are unlikely to find a better optimum."""
    if needs_only_warm_starts(problem, optima):
        return len(optima) >= len(problem.warm_starts)
    best = select_best_optimum(optima)
    if len(optima) == 1:
        return problem.moments.incomplete is None and _is_dominant_optimum(problem, best)
    if problem.is_at_floor(best.parameters.sigma2).any():
        return False
    if _has_unexplained_cluster(problem, best, _CLUSTER_RATIO):
        return False
    incumbent = create_incumbent(best)
    return all(incumbent.is_in_basin(optimum.parameters.sigma2) for optimum in optima)
