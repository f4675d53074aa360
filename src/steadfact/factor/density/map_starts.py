"""The starting values of the MAP search."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from steadfact.factor.active_factors import drop_inactive_factors
from steadfact.factor.density.flat_model import Evaluation, FlatModel
from steadfact.factor.density.initialization import match_parameters
from steadfact.factor.density.lbfgs_solver import LbfgsState, OptimizerInputs, create_initial_state
from steadfact.factor.density.model_data import ModelData
from steadfact.factor.density.scaling import estimate_coordinate_scales
from steadfact.factor.em.initialization import initialize_parameters
from steadfact.factor.em.problem import StandardizedProblem
from steadfact.factor.em.stopping import select_distinct_optima
from steadfact.factor.parameters import FactorParameters, Optimum, StandardizedParameters, Symmetry
from steadfact.factor.rotation.rotate import rotate_loadings

# The numbers of starts are heuristic.
_MAX_EM_OPTIMA = 3
# Under a prior that is invariant to rotation, these follow the warm starts.
_EXTRA_START_COUNT = 2
# Any other prior has more local optima, and gets this many starts in total,
_ROTATION_DEPENDENT_START_COUNT = 8
# of which one in this many is from EM's initialization instead of a rotated warm start.
_EM_INITIALIZATION_PERIOD = 4
# Noise on the standardized loadings, because a factor that is exactly zero has a zero gradient. Heuristic.
_LOADING_JITTER = 1e-3
# A sign flip is possible if it increases the squared error of W / σ by less than this. Heuristic.
_SIGN_FLIP_TOLERANCE = 0.01
# The density may be zero on a bound, so scaled bounds are moved inward by this much.
_BOUND_MARGIN = 1e-13
# A positive site whose logarithm has decreased by this much, and still decreases, has no mode. Heuristic.
_MAX_LOG_DECREASE = 12.0


class MapJob(NamedTuple):
    """One rank on one subset, with what is known about its prior before the search."""

    problem: StandardizedProblem
    flat_model: FlatModel
    warm_starts: list[StandardizedParameters]  # The best optimum of EM is first.
    symmetry: Symmetry
    nonsmooth_mask: Bool[np.ndarray, " P"] | None  # None if the prior is smooth.


def select_warm_starts(problem: StandardizedProblem, optima: list[Optimum]) -> list[StandardizedParameters]:
    """Return EM's best distinct optima after varimax, then the best one with its inactive factors at zero."""
    distinct = [optimum.parameters for optimum in select_distinct_optima(optima, _MAX_EM_OPTIMA)]
    rotated_loadings, _ = rotate_loadings(
        np.stack([parameters.W for parameters in distinct]),
        np.stack([parameters.sigma2 for parameters in distinct]),
        "varimax",
    )
    warm_starts = [parameters._replace(W=W) for parameters, W in zip(distinct, rotated_loadings, strict=True)]

    # Under a sparse prior, a surplus factor that starts on one variable stays there.
    active = drop_inactive_factors(warm_starts[0], problem.moments.n)
    inactive_count = problem.rank - active.W.shape[1]
    if inactive_count:
        W = np.asarray(active.W)
        if W.size:
            (W,), _ = rotate_loadings(W[None], np.asarray(active.sigma2)[None], "varimax")
        warm_starts.append(active._replace(W=np.pad(W, ((0, 0), (0, inactive_count)))))
    return warm_starts


def count_default_starts(job: MapJob) -> int:
    """Return the number of starts where the user has not set `starts=`."""
    if job.symmetry.rotation:
        start_count = len(job.warm_starts) + _EXTRA_START_COUNT
    else:
        start_count = _ROTATION_DEPENDENT_START_COUNT
    return start_count if job.symmetry.sign else start_count + job.problem.rank


def to_data_units(data: ModelData, parameters: StandardizedParameters) -> FactorParameters:
    """Convert standardized parameters of all columns to parameters of the varying columns."""
    mean_offset = 0 if parameters.mu is None else parameters.mu[data.is_varying] * data.scale
    return FactorParameters(
        W=parameters.W[data.is_varying] * data.scale[:, None],
        mu=data.mean + mean_offset,
        sigma=np.sqrt(parameters.sigma2[data.is_varying]) * data.scale,
    )


def _rotate_randomly(parameters: StandardizedParameters, rng: np.random.Generator) -> StandardizedParameters:
    """Rotate the factors that are not zero."""
    W = np.array(parameters.W, order="C")
    is_nonzero = W.any(0)
    nonzero_count = is_nonzero.sum()
    W[:, is_nonzero] = W[:, is_nonzero] @ np.linalg.qr(rng.normal(size=(nonzero_count, nonzero_count))).Q
    return parameters._replace(W=W)


def _choose_signs(flat_model: FlatModel, target: FactorParameters) -> np.ndarray:
    """Return −1 for each factor whose flip the model can represent and the prior prefers, and 1 otherwise."""

    def evaluate_signs(signs: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the log prior, and the squared error of the loadings that the model reaches."""
        W = target.W * signs
        evaluation = match_parameters(flat_model, target._replace(W=W), allow_rotation=False)
        errors = (evaluation.parameters.W - W) / target.sigma[:, None]
        return evaluation.log_prior, float((errors**2).sum())

    log_prior, error = evaluate_signs(np.ones(flat_model.rank))
    signs = np.ones(flat_model.rank, int)
    for factor, flipped_signs in enumerate(1 - 2 * np.eye(flat_model.rank)):
        flipped_log_prior, flipped_error = evaluate_signs(flipped_signs)
        if flipped_log_prior > log_prior and flipped_error < error + _SIGN_FLIP_TOLERANCE:
            signs[factor] = -1
    return signs


def _choose_initial_parameters(job: MapJob, start_index: int) -> FactorParameters:
    """Return the warm starts, and then randomly rotated warm starts or EM's initial values.

    If the prior depends on signs, the last starts are the best warm start with one factor flipped.
    """
    problem = job.problem
    is_flipped = np.arange(problem.rank) == start_index - _ROTATION_DEPENDENT_START_COUNT
    if is_flipped.any() and not job.symmetry.sign:
        start_index = 0
    uses_em_initialization = start_index % _EM_INITIALIZATION_PERIOD == _EM_INITIALIZATION_PERIOD - 1
    if start_index < len(job.warm_starts):
        parameters = job.warm_starts[start_index]
    elif job.symmetry.rotation or uses_em_initialization:
        parameters = initialize_parameters(problem, start_index - len(job.warm_starts))
    else:
        warm_start = job.warm_starts[-1] if start_index % 2 else job.warm_starts[0]
        parameters = _rotate_randomly(warm_start, np.random.default_rng([problem.seed, start_index]))

    jitter_rng = np.random.default_rng([problem.seed, start_index, 1])
    jitter = _LOADING_JITTER * jitter_rng.normal(size=parameters.W.shape)
    W = parameters.W * np.where(parameters.W.sum(0) < 0, -1, 1) + jitter
    target = to_data_units(job.flat_model.data, parameters._replace(W=W))
    if job.symmetry.sign:
        return target
    return target._replace(W=target.W * _choose_signs(job.flat_model, target) * np.where(is_flipped, -1, 1))


def _build_optimizer_inputs(
    job: MapJob, evaluation: Evaluation[np.ndarray], scales: Float[np.ndarray, " P"]
) -> OptimizerInputs:
    """Bound σ by `min_uniqueness`, and give every other positive site a divergence threshold."""
    data = job.flat_model.data
    lower_bounds = evaluation.lower_bounds / scales + _BOUND_MARGIN
    divergence_thresholds = np.full(len(scales), -np.inf)
    for name, site in job.flat_model.sites.items():
        site_scales = scales[site.coordinates]
        if name == "sigma" and site.is_positive:
            min_sigma = np.sqrt(job.problem.floor[data.is_varying]) * data.scale
            if site.shape != min_sigma.shape:
                min_sigma = min_sigma.min()
            lower_bounds[site.coordinates] = np.log(min_sigma) / site_scales
        elif site.is_positive and not site.is_untransformed:
            log_values = evaluation.position[site.coordinates]
            divergence_thresholds[site.coordinates] = (log_values - _MAX_LOG_DECREASE) / site_scales
    return OptimizerInputs(
        arguments=data.arrays,
        row_count=data.n,
        scales=scales,
        lower_bounds=lower_bounds,
        upper_bounds=evaluation.upper_bounds / scales - _BOUND_MARGIN,
        nonsmooth_mask=job.nonsmooth_mask,
        divergence_thresholds=divergence_thresholds,
    )


def initialize_start(job: MapJob, start_index: int) -> tuple[OptimizerInputs, LbfgsState]:
    """Return the solver's inputs and initial state for one start."""
    with jax.enable_x64(True):
        target = _choose_initial_parameters(job, start_index)
        evaluation = match_parameters(job.flat_model, target, allow_rotation=not job.symmetry.rotation)
        scales = estimate_coordinate_scales(job.flat_model, evaluation, job.problem.moments.n)
    return _build_optimizer_inputs(job, evaluation, scales), create_initial_state(
        evaluation.position / scales
    )
