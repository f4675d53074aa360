"""The MAP under a prior that EM cannot fit: L-BFGS on the NumPyro density, started from EM's optima."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float

from steadfact.factor.density.flat_model import FlatModel
from steadfact.factor.density.initialization import match_parameters, validate_initial_density
from steadfact.factor.density.lbfgs_solver import HISTORY_LENGTH, LbfgsSolver, LbfgsState, OptimizerInputs
from steadfact.factor.density.map_starts import (
    MapJob,
    count_default_starts,
    initialize_start,
    select_warm_starts,
    to_data_units,
)
from steadfact.factor.density.model_data import ModelData, ModelFunction
from steadfact.factor.density.model_inputs import DensityProblem, build_model_data
from steadfact.factor.density.optimum import build_optimum, compute_deviance
from steadfact.factor.density.row_sites import validate_no_latent_row_sites
from steadfact.factor.density.scaling import estimate_coordinate_scales, find_nonsmooth_coordinates
from steadfact.factor.density.symmetry import analyze_symmetry
from steadfact.factor.em.multistart import MultistartSearch
from steadfact.factor.em.problem import StandardizedProblem
from steadfact.factor.parameters import Optimum, StandardizedParameters
from steadfact.numerics.backend import BatchLimits
from steadfact.numerics.batch_solver import Task, TaskResult, create_batch, run_jobs
from steadfact.protocol import Job, Status

# The EM runs only give warm starts, so they stop early. Heuristic.
_WARM_START_TOLERANCE = 1e-5
_WARM_START_MAX_ITERATIONS = 1000
# Heuristic.
_BATCH_LIMITS = BatchLimits(max_size=8, max_entries=100_000)
# The approximate cost of one step for each array entry and factor. It only affects scheduling.
_FLOPS_PER_ENTRY = 20
# Tracing holds a lock, so one thread compiles while the other traces.
_COMPILATION_THREAD_COUNT = 2


def _prepare_map_jobs(
    model: ModelFunction,
    problems: Mapping[int, StandardizedProblem],
    model_data: Mapping[int, ModelData],
    warm_starts: Mapping[int, list[StandardizedParameters]],
) -> dict[int, MapJob]:
    """Trace and analyze the model once for each group of jobs with the same rank and array shapes."""

    def prepare_group(job_indices: list[int]) -> dict[int, MapJob]:
        first_index = job_indices[0]
        problem = problems[first_index]
        with jax.enable_x64(True):
            flat_model = FlatModel(model, model_data[first_index], problem.rank, bounds_loadings=True)
            validate_no_latent_row_sites(flat_model)
            if flat_model.data.arrays.raw_rows is not None and len(job_indices) > 1:
                # The shape of the raw rows differs between subsets.
                return {job_index: prepare_group([job_index])[job_index] for job_index in job_indices}
            target = to_data_units(flat_model.data, warm_starts[first_index][0])
            evaluation = match_parameters(flat_model, target, allow_rotation=True)
            validate_initial_density(evaluation)
            scales = estimate_coordinate_scales(flat_model, evaluation, problem.moments.n)
            nonsmooth_mask = find_nonsmooth_coordinates(flat_model, evaluation, scales)
            symmetry = analyze_symmetry(flat_model, evaluation, scales).symmetry
        flat_models = {first_index: flat_model}
        flat_models |= {index: flat_model.replace_data(model_data[index]) for index in job_indices[1:]}
        return {
            job_index: MapJob(
                problem=problems[job_index],
                flat_model=flat_models[job_index],
                warm_starts=warm_starts[job_index],
                symmetry=symmetry,
                nonsmooth_mask=nonsmooth_mask if nonsmooth_mask.any() else None,
            )
            for job_index in job_indices
        }

    groups: dict[Hashable, list[int]] = defaultdict(list)
    for job_index, data in model_data.items():
        group_key = (problems[job_index].rank, data.arrays.likelihood_data.Y.shape, data.is_varying.tobytes())
        groups[group_key].append(job_index)
    map_jobs: dict[int, MapJob] = {}
    with ThreadPoolExecutor(_COMPILATION_THREAD_COUNT) as executor:
        for group_jobs in executor.map(prepare_group, groups.values()):
            map_jobs |= group_jobs
    return map_jobs


def _to_optimum(job: MapJob, scales: Float[np.ndarray, " P"], result: TaskResult) -> Optimum:
    data = job.flat_model.data
    has_custom_likelihood = job.flat_model.structure.has_custom_likelihood
    with jax.enable_x64(True):
        evaluation = job.flat_model.probe(result.state.scaled_position * scales).evaluation
    if has_custom_likelihood:
        deviance = compute_deviance(data.arrays, evaluation.parameters)
    else:
        deviance = result.loss * float(data.n) + 2 * float(evaluation.log_prior)
    return build_optimum(
        job.problem,
        evaluation.parameters,
        deviance=deviance,
        symmetry=job.symmetry,
        has_custom_likelihood=has_custom_likelihood,
        loss=result.loss,
        status=Status.UNBOUNDED if result.loss == -np.inf else result.status,
        iterations=result.steps,
    )


def _run_starts(
    map_jobs: Mapping[int, MapJob], search: MultistartSearch
) -> Iterator[tuple[int, list[Optimum]]]:
    scales_by_task: dict[Task, np.ndarray] = {}

    def initialize_task(task: Task) -> tuple[OptimizerInputs, LbfgsState]:
        job_index, start_index = task
        inputs, state = initialize_start(map_jobs[job_index], start_index)
        scales_by_task[task] = np.asarray(inputs.scales)
        return inputs, state

    def convert_result(result: TaskResult) -> Optimum:
        job_index, _ = result.task
        return _to_optimum(map_jobs[job_index], scales_by_task.pop(result.task), result)

    tasks_by_model: dict[FlatModel, list[Task]] = defaultdict(list)
    for job_index, job in map_jobs.items():
        start_count = search.starts or count_default_starts(job)
        tasks_by_model[job.flat_model] += [(job_index, start_index) for start_index in range(start_count)]
    batches = []
    for flat_model, tasks in tasks_by_model.items():
        run_entries = flat_model.data.arrays.likelihood_data.Y.size + HISTORY_LENGTH * flat_model.size
        batch = create_batch(
            LbfgsSolver(flat_model),
            search.tol,
            tasks,
            initialize_task,
            max_steps=search.max_iter,
            run_entries=run_entries,
            step_flops=_FLOPS_PER_ENTRY * run_entries * flat_model.rank,
            limits=_BATCH_LIMITS,
        )
        batches.append(batch)
    return run_jobs(batches, convert_result)


def find_map_optima(
    problem: DensityProblem,
    jobs: Sequence[Job],
    standardized_problems: Mapping[int, StandardizedProblem],
    search: MultistartSearch,
    *,
    needs_learned_scale: bool = False,
) -> Iterator[tuple[int, list[Optimum]]]:
    """Yield each key of `standardized_problems`, an index into `jobs`, with the optimum of each start.

    `search` gives the number of starts, the tolerance and the iteration limit of L-BFGS.
    `needs_learned_scale` is passed to the model, as for a posterior with few rows.
    """
    model = problem.model.prior
    assert model is not None
    warm_start_search = MultistartSearch(
        starts=None,
        tol=_WARM_START_TOLERANCE,
        max_iter=_WARM_START_MAX_ITERATIONS,
        padded_row_count=search.padded_row_count,
    )
    warm_starts = {
        job_index: select_warm_starts(standardized_problems[job_index], optima)
        for job_index, optima in warm_start_search.find_optima(standardized_problems)
    }
    model_data = build_model_data(problem, jobs, standardized_problems, search.padded_row_count)
    model_data = {
        index: replace(data, needs_learned_scale=needs_learned_scale) for index, data in model_data.items()
    }
    return _run_starts(_prepare_map_jobs(model, standardized_problems, model_data, warm_starts), search)
