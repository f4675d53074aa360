"""Runs the starts of PARAFAC2 jobs through the batch solver."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from steadfact.numerics.backend import BatchLimits
from steadfact.numerics.batch_solver import Batch, Task, TaskResult, create_batch, run_jobs
from steadfact.numerics.chunking import ceil_divide
from steadfact.parafac2.run_record import StartResult
from steadfact.parafac2.solvers.als import ALS, ALSState
from steadfact.parafac2.solvers.aoadmm import AOADMM, AOADMMState
from steadfact.parafac2.solvers.imputation_penalty import ImputationPenalty, choose_imputation_penalty
from steadfact.parafac2.solvers.initialization import InitialFactors
from steadfact.parafac2.solvers.scaled_problem import ScaledProblem
from steadfact.parafac2.solvers.solver_state import SWEEPS_PER_STEP, SolverInputs
from steadfact.parafac2.solvers.start_schedule import draw_start
from steadfact.parafac2.solvers.tiles import Tiles, attach_sketch, choose_sketch_size
from steadfact.protocol import Job

# Entries are counted for one array of B's size, of which a run holds about twenty. Heuristic.
_BATCH_LIMITS = BatchLimits(max_size=64, max_entries=20_000_000)
# Operations per sweep, entry of B and data column: a multiplication and an addition in XC and in XᵀB.
_FLOPS_PER_COLUMN = 4
# Operations per sweep, entry of B and component, for all other work. Heuristic.
_FLOPS_PER_COMPONENT = 50
# With missing cells each row has an R × R Gram matrix, which adds one B for this many components. Heuristic.
_COMPONENTS_PER_EXTRA_ARRAY = 4

#: (job, slice mask, start index) -> the start.
type StartFactory = Callable[[Job, NDArray, int], InitialFactors]
#: A `StartFactory` that first takes the problem, and its tiles with the sketch for the job's rank.
type StartSampler = Callable[[ScaledProblem, Tiles, Job, NDArray, int], InitialFactors]
#: Each job's index and the results of its starts, in order of completion.
type JobResults = Iterator[tuple[int, list[StartResult]]]


class _BatchKey(NamedTuple):
    """What determines the array shapes of a run."""

    rank: int
    selected_count: int  # the number of slices; 0 unless A has a custom constraint, which sees only those


@dataclass(frozen=True, kw_only=True)
class SolverDriver:
    """Solves jobs on subsets of one problem's slices."""

    problem: ScaledProblem
    tol: float
    max_iter: int
    is_Delta_fixed: bool = False

    def run_starts(
        self, jobs: Sequence[Job], start_count: int, draw: StartSampler = draw_start
    ) -> JobResults:
        """Run `start_count` starts of each job. The sketch depends on its rank, never on the other jobs."""
        indices_by_sketch_size = defaultdict(list)
        for job_index, job in enumerate(jobs):
            indices_by_sketch_size[choose_sketch_size(self.problem.tiles, job.rank)].append(job_index)
        for sketch_size, job_indices in indices_by_sketch_size.items():
            tiles = attach_sketch(self.problem.tiles, sketch_size)
            group = [jobs[job_index] for job_index in job_indices]
            create_start = partial(draw, self.problem, tiles)
            for index_in_group, results in self._run_with_penalty(tiles, group, start_count, create_start):
                yield job_indices[index_in_group], results

    def run_single_start(self, jobs: Sequence[Job], start: InitialFactors) -> JobResults:
        """Run each job once, from `start`."""
        return self._run_with_penalty(self.problem.tiles, jobs, 1, lambda *_: start)

    def _run_with_penalty(
        self, tiles: Tiles, jobs: Sequence[Job], start_count: int, create_start: StartFactory
    ) -> JobResults:
        """Run the jobs, and then repeat with a ridge those whose best run has inflated imputed values."""
        penalties: dict[int, ImputationPenalty] = {}
        for job_index, results in self._run_batches(tiles, jobs, start_count, create_start):
            penalty = self._choose_penalty(jobs[job_index], results)
            if penalty is None:
                yield job_index, results
            else:
                penalties[job_index] = penalty
        # The runs of a batch share their weights, so each of these jobs has its own batch.
        for job_index, penalty in penalties.items():
            ((_, results),) = self._run_batches(tiles, [jobs[job_index]], start_count, create_start, penalty)
            yield job_index, results

    def _choose_penalty(self, job: Job, results: Sequence[StartResult]) -> ImputationPenalty | None:
        if self.problem.tiles.missing_patterns is None:
            return None
        best = min(results, key=lambda result: (not result.status.usable, result.loss))
        return choose_imputation_penalty([self.problem.slices[i] for i in job.keep], best)

    def _run_batches(
        self,
        tiles: Tiles,
        jobs: Sequence[Job],
        start_count: int,
        create_start: StartFactory,
        penalty: ImputationPenalty | None = None,
    ) -> JobResults:
        imputation_weights = None
        patterns = tiles.missing_patterns
        if penalty is not None and patterns is not None:
            imputation_weights = penalty.compute_weights(np.asarray(patterns.observed_mask) > 0)
            tiles = tiles._replace(missing_patterns=patterns.weight_missing_cells(imputation_weights))
        needs_selected_count = self.problem.constraint_sets.A.has_custom_constraint
        tasks_by_key: dict[_BatchKey, list[Task]] = defaultdict(list)
        for job_index, job in enumerate(jobs):
            key = _BatchKey(rank=job.rank, selected_count=len(job.keep) if needs_selected_count else 0)
            tasks_by_key[key] += [(job_index, start_index) for start_index in range(start_count)]

        def convert_result(task_result: TaskResult) -> StartResult:
            job_index, _ = task_result.task
            return self.problem.to_start_result(task_result, jobs[job_index].keep, imputation_weights)

        batches = [
            self._create_batch(tiles, jobs, key, tasks, create_start) for key, tasks in tasks_by_key.items()
        ]
        return run_jobs(batches, convert_result)

    def _create_batch(
        self, tiles: Tiles, jobs: Sequence[Job], key: _BatchKey, tasks: list[Task], create_start: StartFactory
    ) -> Batch:
        solver: ALS | AOADMM = ALS() if self.problem.uses_als else AOADMM()
        inputs = SolverInputs(
            tiles=tiles,
            operators=self.problem.build_operators(key.rank, key.selected_count),
            tol=float(self.tol),
            is_Delta_fixed=self.is_Delta_fixed,
        )

        def init_task(task: Task) -> tuple[NDArray, ALSState | AOADMMState]:
            job_index, start_index = task
            job = jobs[job_index]
            slice_mask = np.bincount(job.keep, minlength=tiles.slice_count).astype(float)
            return slice_mask, solver.init_state(create_start(job, slice_mask, start_index), inputs)

        def get_slot(task: Task) -> int:
            job_index, start_index = task
            return jobs[job_index].seed + start_index

        B_entries = tiles.valid_mask.size * key.rank
        flops_per_entry = _FLOPS_PER_COLUMN * tiles.column_count + _FLOPS_PER_COMPONENT * key.rank
        run_entries = B_entries
        if tiles.missing_patterns is not None:
            run_entries *= 1 + key.rank // _COMPONENTS_PER_EXTRA_ARRAY
        return create_batch(
            solver,
            inputs,
            tasks,
            init_task,
            max_steps=ceil_divide(int(self.max_iter), SWEEPS_PER_STEP),
            run_entries=run_entries,
            step_flops=SWEEPS_PER_STEP * B_entries * flops_per_entry,
            limits=_BATCH_LIMITS,
            get_slot=get_slot,
        )
