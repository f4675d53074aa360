"""What a sampler receives, and the interface that it provides."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from steadfact.factor.density.errors import LatentRowSitesError
from steadfact.factor.density.likelihood import ModelArrays, build_model_arrays
from steadfact.factor.em.likelihood_data import build_likelihood_data
from steadfact.factor.em.problem import StandardizedProblem
from steadfact.factor.parameters import FactorParameters, Symmetry, compute_uncorrelated_loadings
from steadfact.factor.posterior.draws import Draws, validate_entry_count
from steadfact.factor.posterior.site_transforms import SiteTransform
from steadfact.factor.priors.prior import Prior
from steadfact.factor.priors.structured_priors import Pattern
from steadfact.factor.problem import FactorProblem
from steadfact.factor.result import FactorFit
from steadfact.factor.row_dependence import estimate_sample_size
from steadfact.factor.sufficient_statistics import RowSubset, SufficientStatistics
from steadfact.mcmc.collection import ProgressCallback
from steadfact.metrics.serial_dependence import EffectiveSampleSize
from steadfact.protocol import Job, Status, make_full_data_job, validate_run

# A mode whose log density is within this many nats of the MAP's gets chains too, so that R-hat detects it.
# Heuristic: the densities then differ by a factor of about 1000.
_MAX_MODE_DISTANCE_NATS = 7


@dataclass(frozen=True, eq=False, kw_only=True)
class SamplerInputs:
    """A model and its data at one rank, with the modes that the chains start from."""

    problem: FactorProblem
    job: Job
    standardized_problem: StandardizedProblem
    modes: tuple[FactorFit, ...]  # The MAP is first.
    effective_size: EffectiveSampleSize  # The likelihood is tempered to this many rows.
    chain_count: int
    has_latent_row_sites: bool = False  # If so, `modes` are those of `Prior()`, and only a first guess.

    @property
    def statistics(self) -> SufficientStatistics:
        """The sufficient statistics of all rows."""
        return self.standardized_problem.moments

    @property
    def is_varying(self) -> NDArray[np.bool_]:
        """The mask of the columns that are not constant."""
        return self.statistics.is_varying

    @property
    def is_tempered(self) -> bool:
        """Whether the rows count as fewer than they are."""
        return self.effective_size.row_count < self.statistics.n

    @property
    def needs_learned_scale(self) -> bool:
        """Whether a fixed default `loading_scale` would bias a factor's size by over a standard deviation.

        The priors on a factor's D loadings shift its size by about D / n, and its standard deviation is
        about √(2 / n).
        """
        prior = self.problem.model.prior
        if isinstance(prior, Prior) and prior.loading_scale is not None:
            return False
        D = max(map(len, prior.factors.values())) if isinstance(prior, Pattern) else self.is_varying.sum()
        return bool(2 * self.effective_size.row_count < D**2)

    def build_model_arrays(self) -> ModelArrays:
        """Return the untempered data and the prior's settings, without importing NumPyro."""
        statistics = self.statistics
        (likelihood_data,) = build_likelihood_data(
            {0: self.standardized_problem}, len(statistics.rows)
        ).values()
        prior = self.problem.resolve_prior(statistics.n, statistics.mean, statistics.scale)
        return build_model_arrays(statistics, likelihood_data, prior)

    def get_initial_parameters(self, chain: int) -> FactorParameters:
        """Return a chain's mode over the varying columns. Φ is the identity unless the prior has a Φ."""
        mode = self.modes[chain % len(self.modes)]
        W = mode.loadings[self.is_varying]
        Phi = mode.factor_correlation
        if mode.symmetry.rotation:
            W = compute_uncorrelated_loadings(W, Phi)
            Phi = np.eye(mode.rank)
        sigma = np.sqrt(mode.noise_variance[self.is_varying])
        return FactorParameters(W=W, mu=mode.mean[self.is_varying], sigma=sigma, Phi=Phi)


def build_sampler_inputs(
    problem: FactorProblem, rank: int, *, chain_count: int, draw_count: int, seed: int
) -> SamplerInputs:
    """Estimate the effective sample size and find the modes. A density with none uses those of `Prior()`."""
    job = make_full_data_job(problem, rank, seed)
    standardized_problem = problem.standardize_jobs([job], [0])[0]
    statistics = standardized_problem.moments
    entry_count = chain_count * draw_count * len(statistics.scale) * (rank + 2)
    validate_entry_count(entry_count, "The draws", "Reduce chains= or draws=")

    effective_size = EffectiveSampleSize(row_count=statistics.n, mean_row_count=statistics.n)
    if isinstance(problem.data, RowSubset):
        effective_size = estimate_sample_size(problem.data.Y, statistics, problem.row_dependence)

    # The MAP is not tempered, so the distance is converted to the untempered density.
    max_distance = _MAX_MODE_DISTANCE_NATS * statistics.n / effective_size.row_count
    map_problem = problem
    has_latent_row_sites = False
    try:
        runs = problem.find_near_optima(job, standardized_problem, max_distance, chain_count)
    except LatentRowSitesError:
        has_latent_row_sites = True
    if has_latent_row_sites or runs[0].status == Status.UNBOUNDED:
        map_problem = replace(problem, model=replace(problem.model, prior=Prior()))
        runs = map_problem.find_near_optima(job, standardized_problem, 0, 1)
    validate_run(job, runs[0])
    return SamplerInputs(
        problem=problem,
        job=job,
        standardized_problem=standardized_problem,
        modes=tuple(map_problem.result(job, run) for run in runs),
        effective_size=effective_size,
        chain_count=chain_count,
        has_latent_row_sites=has_latent_row_sites,
    )


class ModelProperties(NamedTuple):
    """What the set-up of a sampler has determined about the model."""

    reference_fit: FactorFit  # The draws are aligned with it.
    symmetry: Symmetry
    site_transforms: dict[str, SiteTransform]  # For each key of `Draws.sites`.
    effective_size: EffectiveSampleSize  # As in `SamplerInputs`, but a custom likelihood is never tempered.
    has_custom_likelihood: bool
    has_learned_scale: bool
    row_sites: tuple[str, ...] = ()  # The keys of `Draws.sites` that grow with the rows.


class Sampler(Protocol):
    """A sampler whose constructor has run the warm-up. Use it in a float64 scope."""

    name: str
    model_properties: ModelProperties
    initial_steps_per_draw: int  # The thinning that the warm-up suggests.

    def collect_draws(self, draw_count: int, steps_per_draw: int, on_progress: ProgressCallback) -> Draws:
        """Advance the chains, and return draws that are not aligned yet."""

    def increase_target_acceptance(self) -> bool:
        """Reduce the step size after divergences, and return whether that was possible."""
