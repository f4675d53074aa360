"""The posterior density of a NumPyro model, and its set-up for NUTS and SVI."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from steadfact.factor.density.flat_model import Evaluation, FlatModel
from steadfact.factor.density.initialization import match_parameters, validate_initial_density
from steadfact.factor.density.likelihood import ModelArrays, Tempering
from steadfact.factor.density.model_data import SCORES_SITE, ModelData
from steadfact.factor.density.model_inputs import build_model_data
from steadfact.factor.density.row_sites import find_row_sites
from steadfact.factor.density.scaling import estimate_coordinate_scales
from steadfact.factor.density.symmetry import SymmetryAnalysis, analyze_symmetry
from steadfact.factor.parameters import compute_uncorrelated_loadings
from steadfact.factor.posterior.draws import Draws
from steadfact.factor.posterior.gauge import Gauge, build_gauge, project_to_gauge
from steadfact.factor.posterior.sampler_inputs import ModelProperties, SamplerInputs
from steadfact.factor.posterior.site_transforms import SiteTransform, infer_site_transform
from steadfact.factor.rotation.rotate import is_oblique
from steadfact.factor.row_posterior import RowScorer
from steadfact.metrics.matching import solve_procrustes
from steadfact.metrics.serial_dependence import EffectiveSampleSize

#: Sites that `Draws.sites` omits, because `Draws.parameters` represents them.
PARAMETER_SITES = frozenset({"W", "mu", "sigma", "Phi", "free"})

# A zero loading may be on the boundary of its support, which unconstrained coordinates cannot represent.
# It starts at up to this many posterior standard deviations instead. Heuristic.
_ZERO_LOADING_OFFSET = 0.3


class DensityArguments(NamedTuple):
    """The traced arguments of `PosteriorDensity`."""

    arrays: ModelArrays
    gauge: Gauge | None


@dataclass(frozen=True)
class PosteriorDensity:
    """The `mcmc.nuts.LogDensity` of a model, including the Jacobian of its sites' transforms."""

    flat_model: FlatModel
    gauge_site: str | None

    def _apply_gauge(self, gauge: Gauge | None, position: Float[Array, " P"]) -> tuple[Array, Array | float]:
        """Return the projected position, and the term that the projection adds to the log density."""
        if gauge is None or self.gauge_site is None:
            return position, 0.0
        site = self.flat_model.sites[self.gauge_site]
        X, log_density = project_to_gauge(gauge, position[site.coordinates].reshape(site.shape))
        segments = [position[: site.coordinates.start], X.ravel(), position[site.coordinates.stop :]]
        return jnp.concatenate(segments), log_density

    def compute_potential(
        self, arguments: DensityArguments, position: Float[Array, " P"]
    ) -> Float[Array, ""]:
        """Return the negative log density."""
        position, gauge_term = self._apply_gauge(arguments.gauge, position)
        evaluation = self.flat_model.evaluate(arguments.arrays, position)
        return -(evaluation.log_prior + evaluation.log_likelihood + evaluation.log_jacobian + gauge_term)

    def compute_values(self, arguments: DensityArguments, position: Float[Array, " P"]) -> Draws:
        """Return the parameters and the other sites of one draw, with no statistics."""
        position, _ = self._apply_gauge(arguments.gauge, position)
        evaluation = self.flat_model.evaluate(arguments.arrays, position)
        sites: dict = {
            name: value for name, value in evaluation.site_values.items() if name not in PARAMETER_SITES
        }
        return Draws(parameters=evaluation.parameters, sites=sites, statistics={})


class PreparedDensity(NamedTuple):
    """All that NUTS and SVI need to start."""

    density: PosteriorDensity
    arguments: DensityArguments
    initial_positions: Float[np.ndarray, "chain P"]  # At the modes.
    scales: Float[np.ndarray, " P"]  # Approximate posterior standard deviations.
    model_properties: ModelProperties


def build_tempered_data(inputs: SamplerInputs) -> ModelData:
    """Return the model's data for a posterior, with the likelihood tempered to `inputs.effective_size`."""
    statistics = inputs.statistics
    (data,) = build_model_data(
        inputs.problem, [inputs.job], {0: inputs.standardized_problem}, len(statistics.rows)
    ).values()
    tempering = data.arrays.tempering
    if inputs.is_tempered:
        tempering = Tempering(
            exponent=np.float64(inputs.effective_size.row_count / statistics.n),
            mean_factor=np.float64(inputs.effective_size.mean_tempering),
            mean_center=(inputs.get_initial_parameters(0).mu - data.mean) / data.scale,
        )
    return replace(
        data,
        arrays=data.arrays._replace(tempering=tempering),
        needs_learned_scale=inputs.needs_learned_scale,
        allows_latent_scores=statistics.has_mean and not inputs.is_tempered,
    )


def build_flat_model(inputs: SamplerInputs) -> FlatModel:
    """Trace the model in the unconstrained coordinates that samplers need."""
    model = inputs.problem.model.prior
    assert model is not None
    return FlatModel(model, build_tempered_data(inputs), inputs.job.rank, bounds_loadings=False)


def _has_scores_site(flat_model: FlatModel) -> bool:
    site = flat_model.sites.get(SCORES_SITE)
    raw_rows = flat_model.data.arrays.raw_rows
    return site is not None and raw_rows is not None and site.shape == (len(raw_rows), flat_model.rank)


def _initialize_scores(flat_model: FlatModel, evaluation: Evaluation[np.ndarray]) -> Evaluation[np.ndarray]:
    """Set the site z to its conditional mean."""
    parameters = evaluation.parameters
    sigma = np.asarray(parameters.sigma)
    W = compute_uncorrelated_loadings(parameters.W, parameters.Phi) / sigma[:, None]
    scorer = RowScorer(W, np.ones(len(W)), np.asarray(parameters.mu), sigma)
    z = scorer.map_rows(lambda rows: rows.E, np.asarray(flat_model.data.Y), (W.shape[1],))
    return flat_model.probe(evaluation.position, site_values={SCORES_SITE: z}).evaluation


def _initialize_at_mode(
    flat_model: FlatModel, inputs: SamplerInputs, mode_index: int, rng: np.random.Generator
) -> Evaluation[np.ndarray]:
    mode = inputs.get_initial_parameters(mode_index)
    allow_rotation = inputs.modes[0].symmetry.rotation
    W = mode.W
    if allow_rotation:
        # All chains share the gauge of the MAP, so the other modes are rotated toward it.
        best = inputs.get_initial_parameters(0)
        W = W @ solve_procrustes(W / best.sigma[:, None], best.W / best.sigma[:, None])
    max_offset = _ZERO_LOADING_OFFSET / inputs.effective_size.row_count**0.5 * mode.sigma[:, None]
    W = np.where(W == 0, max_offset * rng.uniform(0.5, 1, W.shape), W)
    evaluation = match_parameters(flat_model, mode._replace(W=W), allow_rotation=allow_rotation)
    validate_initial_density(evaluation)
    return _initialize_scores(flat_model, evaluation) if _has_scores_site(flat_model) else evaluation


def _infer_site_transforms(
    analysis: SymmetryAnalysis, *, has_oblique_rotation: bool, has_latent_scores: bool
) -> dict[str, SiteTransform]:
    transforms = {}
    for name, value in analysis.site_values.items():
        if name in PARAMETER_SITES:
            continue
        transform = infer_site_transform(
            value, [(trial.Q, trial.site_values[name]) for trial in analysis.trials]
        )
        # The trials are orthogonal, so they do not determine how a site changes under an oblique rotation.
        if has_oblique_rotation and transform is not SiteTransform.INVARIANT:
            transform = SiteTransform.UNKNOWN
        transforms[name] = transform
    if has_latent_scores:
        transforms[SCORES_SITE] = SiteTransform.SCORES
    return transforms


def trace_model(inputs: SamplerInputs) -> tuple[FlatModel, SamplerInputs]:
    """Return the model and the inputs that it was traced with, which never temper a custom likelihood."""
    flat_model = build_flat_model(inputs)
    if flat_model.structure.has_custom_likelihood and inputs.is_tempered:
        # A custom likelihood may itself describe the dependence between rows.
        row_count = inputs.statistics.n
        inputs = replace(
            inputs, effective_size=EffectiveSampleSize(row_count=row_count, mean_row_count=row_count)
        )
        flat_model = build_flat_model(inputs)
    return flat_model, inputs


def prepare_density(inputs: SamplerInputs, rng: np.random.Generator) -> PreparedDensity:
    """Trace the model, and find its initial positions, scales and symmetries at `inputs.modes`."""
    flat_model, inputs = trace_model(inputs)
    mode_count = min(len(inputs.modes), inputs.chain_count)
    evaluations = [_initialize_at_mode(flat_model, inputs, index, rng) for index in range(mode_count)]
    row_scales = estimate_coordinate_scales(flat_model, evaluations[0], inputs.effective_size.row_count)
    return assemble_density(flat_model, inputs, evaluations, row_scales)


def assemble_density(
    flat_model: FlatModel,
    inputs: SamplerInputs,
    evaluations: Sequence[Evaluation[np.ndarray]],
    row_scales: Float[np.ndarray, " P"],
) -> PreparedDensity:
    """Start the chains at `evaluations`. `row_scales` are √n times the posterior standard deviations."""
    n = inputs.effective_size.row_count
    has_custom_likelihood = flat_model.structure.has_custom_likelihood
    analysis = analyze_symmetry(flat_model, evaluations[0], row_scales)
    scales = row_scales / n**0.5

    gauge = None
    if analysis.gauge_site is not None:
        site = flat_model.sites[analysis.gauge_site]
        site_scales = scales[site.coordinates].reshape(site.shape)
        gauge = build_gauge(evaluations[0].site_values[analysis.gauge_site], site_scales, n)
    site_transforms = _infer_site_transforms(
        analysis,
        has_oblique_rotation=analysis.symmetry.rotation and is_oblique(inputs.problem.model.rotation),
        has_latent_scores=_has_scores_site(flat_model) and not has_custom_likelihood,
    )
    positions = [evaluations[chain % len(evaluations)].position for chain in range(inputs.chain_count)]
    return PreparedDensity(
        density=PosteriorDensity(flat_model=flat_model, gauge_site=analysis.gauge_site),
        arguments=jax.device_put(DensityArguments(arrays=flat_model.data.arrays, gauge=gauge)),
        initial_positions=np.stack(positions),
        scales=scales,
        model_properties=ModelProperties(
            reference_fit=inputs.modes[0],
            symmetry=analysis.symmetry,
            site_transforms=site_transforms,
            effective_size=inputs.effective_size,
            has_custom_likelihood=has_custom_likelihood,
            has_learned_scale=flat_model.structure.has_learned_scale,
            row_sites=tuple(find_row_sites(flat_model)),
        ),
    )
