"""The MAP under the prior that a posterior uses where the rows are too few for a fixed loading scale."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from steadfact.data.validation.arrays import freeze_array
from steadfact.factor.density.lbfgs_solver import (
    HISTORY_LENGTH,
    LbfgsSolver,
    LbfgsState,
    OptimizerInputs,
    create_initial_state,
)
from steadfact.factor.density.likelihood import ModelArrays, compute_log_likelihood
from steadfact.factor.density.optimum import build_optimum, compute_deviance
from steadfact.factor.em.multistart import MultistartSearch
from steadfact.factor.em.stopping import select_best_optimum
from steadfact.factor.parameters import FactorParameters, Hyperparameters, Optimum, Symmetry
from steadfact.factor.posterior.point_estimates import build_fit
from steadfact.factor.posterior.sampler_inputs import SamplerInputs
from steadfact.factor.priors.defaults import LEARNED_LOADING_SCALE
from steadfact.factor.priors.structured_priors import ARD
from steadfact.factor.result import FactorFit
from steadfact.factor.rotation.factor_order import match_factors
from steadfact.factor.rotation.target import Target
from steadfact.numerics.backend import BatchLimits
from steadfact.numerics.batch_solver import Task, TaskResult, create_batch, run_jobs
from steadfact.numerics.typing import AnyArray

# There is usually one start, and a larger batch would compute idle slots.
_BATCH_LIMITS = BatchLimits(max_size=1, max_entries=1)


@dataclass(frozen=True)
class _ConjugateDensity:
    """The `Objective` of a conjugate `Prior` with a learned scale. Unlike `FlatModel`, it needs no NumPyro.

    A position holds W / s in row-major order, (μ − mean) / s, and log σ, which has one entry if isotropic.
    """

    variable_count: int
    rank: int

    def to_parameters(self, arrays: ModelArrays, position: Float[AnyArray, " P"]) -> FactorParameters:
        """Convert a position to the data's units, in its own array library."""
        loading_count = self.variable_count * self.rank
        sigma_start = loading_count + self.variable_count
        loadings = position[:loading_count].reshape(self.variable_count, self.rank)
        return FactorParameters(
            W=loadings * arrays.scale[:, None],
            mu=arrays.mean + position[loading_count:sigma_start] * arrays.scale,
            sigma=np.e ** position[sigma_start:] + np.zeros(self.variable_count),
        )

    def compute_log_density(self, arrays: ModelArrays, position: Float[Array, " P"]) -> Float[Array, ""]:
        """Return the log posterior density, up to a constant."""
        parameters = self.to_parameters(arrays, position)
        log_sigma = position[self.variable_count * (self.rank + 1) :]
        prior = arrays.prior
        X = parameters.W / (LEARNED_LOADING_SCALE * arrays.scale[:, None])
        log_det = jnp.linalg.slogdet(jnp.eye(self.rank) + X.T @ X).logabsdet
        loading_term = (self.rank + 1 + self.variable_count) / 2 * log_det
        mean_term = jnp.sum(((parameters.mu - prior.mean_location) / prior.mean_scale) ** 2) / 2
        noise_shape = prior.noise_shape[: len(log_sigma)]
        noise_scale = prior.noise_scale[: len(log_sigma)]
        noise_term = jnp.sum((2 * noise_shape + 1) * log_sigma + noise_scale * jnp.exp(-2 * log_sigma))
        return compute_log_likelihood(arrays, parameters) - loading_term - mean_term - noise_term


def _initialize_at_mode(
    inputs: SamplerInputs, arrays: ModelArrays, mode_index: int
) -> tuple[OptimizerInputs, LbfgsState]:
    problem = inputs.standardized_problem
    mode = inputs.get_initial_parameters(mode_index)
    sigma_count = 1 if problem.isotropic else len(mode.sigma)
    loadings = np.ravel(mode.W / arrays.scale[:, None])
    mean_offset = (mode.mu - arrays.mean) / arrays.scale
    position = np.concatenate([loadings, mean_offset, np.log(mode.sigma[:sigma_count])])

    # As in `scaling.compute_row_precisions`, for variables of unit variance.
    row_scales = np.sqrt(mode.sigma / arrays.scale)
    scales = np.concatenate([row_scales.repeat(problem.rank), row_scales, np.ones(sigma_count)])
    min_sigma = np.sqrt(problem.floor[inputs.is_varying]) * arrays.scale
    unbounded = np.full(len(position), np.inf)
    optimizer_inputs = OptimizerInputs(
        arguments=arrays,
        row_count=arrays.n,
        scales=scales,
        lower_bounds=np.append(-unbounded[sigma_count:], np.log(min_sigma[:sigma_count])),
        upper_bounds=unbounded,
        nonsmooth_mask=None,
        divergence_thresholds=-unbounded,
    )
    return optimizer_inputs, create_initial_state(position / scales)


def _find_conjugate_optima(inputs: SamplerInputs) -> list[Optimum]:
    """Run L-BFGS from each mode under the fixed scale."""
    arrays = inputs.build_model_arrays()
    density = _ConjugateDensity(variable_count=len(arrays.scale), rank=inputs.job.rank)
    starts = {(0, index): _initialize_at_mode(inputs, arrays, index) for index in range(len(inputs.modes))}

    def initialize_task(task: Task) -> tuple[OptimizerInputs, LbfgsState]:
        return starts[task]

    def convert_result(result: TaskResult) -> Optimum:
        optimizer_inputs, _ = starts[result.task]
        position = result.state.scaled_position * optimizer_inputs.scales
        parameters = density.to_parameters(arrays, position)
        return build_optimum(
            inputs.standardized_problem,
            parameters,
            deviance=compute_deviance(arrays, parameters),
            symmetry=Symmetry(),
            has_custom_likelihood=False,
            loss=result.loss,
            status=result.status,
            iterations=result.steps,
        )

    run_entries = arrays.likelihood_data.Y.size + HISTORY_LENGTH * density.variable_count * density.rank
    batch = create_batch(
        LbfgsSolver(density),
        float(inputs.problem.model.tol),
        list(starts),
        initialize_task,
        max_steps=inputs.problem.model.max_iter,
        run_entries=run_entries,
        step_flops=run_entries * density.rank,
        limits=_BATCH_LIMITS,
    )
    ((_, optima),) = run_jobs([batch], convert_result)
    return optima


def _find_model_optima(inputs: SamplerInputs) -> list[Optimum]:
    """Run the MAP search of `fit` on a NumPyro model whose blocks learn the scale."""
    # This imports NumPyro, which a conjugate prior does not need.
    from steadfact.factor.density.map_estimation import find_map_optima

    model = inputs.problem.model
    search = MultistartSearch(
        starts=model.starts,
        tol=float(model.tol),
        max_iter=int(model.max_iter),
        padded_row_count=len(inputs.statistics.rows),
    )
    problems = {0: inputs.standardized_problem}
    ((_, optima),) = find_map_optima(inputs.problem, [inputs.job], problems, search, needs_learned_scale=True)
    return optima


def _replace_prior_with_ard(inputs: SamplerInputs) -> SamplerInputs:
    """Replace a conjugate `Prior` with the `ARD` prior that equals it under a learned scale."""
    model = inputs.problem.model
    settings = {name: getattr(model.prior, name) for name in Hyperparameters._fields}
    # The scale of a constant column has no effect, but must be positive.
    settings["loading_scale"] = LEARNED_LOADING_SCALE * np.where(
        inputs.is_varying, inputs.statistics.scale, 1
    )
    return replace(inputs, problem=replace(inputs.problem, model=replace(model, prior=ARD(**settings))))


def find_learned_scale_map(inputs: SamplerInputs) -> FactorFit | None:
    """Return the MAP with the factor order and signs of `inputs.modes[0]`, or None if there is no mode."""
    is_conjugate = inputs.problem.model.conjugate
    optimum = select_best_optimum(
        _find_conjugate_optima(inputs) if is_conjugate else _find_model_optima(inputs)
    )
    if not optimum.status.usable:
        return None
    fit = build_fit(_replace_prior_with_ard(inputs) if is_conjugate else inputs, optimum, rotate=True)
    if fit.symmetry.rotation and (isinstance(fit.model.rotation, Target) or fit.rotation == "triangular"):
        # These rotations determine the order and the signs.
        return fit
    (W,), (Phi,) = match_factors(
        fit.standardized_loadings[None],
        fit.factor_correlation[None],
        inputs.modes[0].standardized_loadings,
        fit.symmetry,
    )
    return replace(fit, standardized_loadings=freeze_array(W), factor_correlation=freeze_array(Phi))
