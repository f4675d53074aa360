"""The multistart search: EM from one start, then from more while a better optimum is plausible."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from steadfact.factor.em import stopping
from steadfact.factor.em.accelerated_solver import AcceleratedEM, EMInputs, EMState, Incumbent
from steadfact.factor.em.initialization import create_warm_start, initialize_state
from steadfact.factor.em.likelihood_data import LikelihoodData, build_likelihood_data
from steadfact.factor.em.problem import StandardizedProblem
from steadfact.factor.em.updates import EMObjective
from steadfact.factor.parameters import Optimum, StandardizedParameters
from steadfact.numerics.backend import BatchLimits
from steadfact.numerics.batch_solver import Batch, Task, TaskResult, create_batch, run_jobs
from steadfact.numerics.chunking import round_up_to_multiple
from steadfact.protocol import Status

# All values in this module are heuristic.
MAX_ADAPTIVE_STARTS = 40
# The total number of starts after each stage of the adaptive search.
_ADAPTIVE_START_COUNTS = (1, 8, MAX_ADAPTIVE_STARTS)
# The number of optima of the mean-imputed data that become warm starts.
_MAX_WARM_STARTS = 4
# If every variable's observed fraction exceeds this, a dominant optimum is unaffected by mean imputation.
_MIN_OBSERVED_FOR_DOMINANT_OPTIMUM = 0.7
# Above this fraction, the imputed data also have the same local optima.
_MIN_OBSERVED_FOR_LOCAL_OPTIMA = 0.85
# Ranks are padded to a multiple of this, so that several ranks share a compilation.
_RANK_MULTIPLE = 4
# For data with more entries, padding beyond the highest requested rank costs more than it saves.
_MAX_ENTRIES_FOR_FULL_PADDING = 500_000
# Each run in a batch has a copy of its rows. Batching amortizes call overhead, which matters for small data.
_BATCH_LIMITS = BatchLimits(max_size=32, max_entries=250_000)


def _choose_padded_rank(rank: int, max_rank: int, data: LikelihoodData) -> int:
    padded_rank = round_up_to_multiple(rank, _RANK_MULTIPLE)
    return min(padded_rank, max_rank) if data.Y.size > _MAX_ENTRIES_FOR_FULL_PADDING else padded_rank


def _estimate_step_flops(data: LikelihoodData, L: int) -> int:
    """Return an approximate cost of one step. The batch solver uses it to size rounds and thread pools."""
    D = len(data.variance)
    if data.weights is None:
        # Two products with Y, and the updates of each variable.
        return L * (4 * data.Y.size + D * (20 * L + 200))
    # An L × L matrix for each cell, a solve for each row and each variable, and elementwise operations.
    return 3 * L * L * (data.Y.size + L * (data.weights.size + D)) + 50 * data.Y.size


def _choose_incumbent(problem: StandardizedProblem, optima: Sequence[Optimum]) -> Incumbent:
    """Return the best optimum if it converged, and otherwise an incumbent that prunes no run."""
    if optima:
        best = stopping.select_best_optimum(optima)
        if best.status == Status.CONVERGED:
            return stopping.create_incumbent(best)
    return Incumbent(loss=np.float64(np.inf), sigma2=problem.floor, basin_radius=np.float64(0))


def _extract_optimum(result: TaskResult, rank: int) -> Optimum:
    """Return a finished run's parameters, without the padding columns."""
    state: EMState = result.state
    accepted = state.accepted
    parameters = StandardizedParameters(
        W=accepted.W[:, :rank].copy(),
        sigma2=accepted.sigma2,
        mu=np.zeros(len(accepted.W)) if accepted.mu is None else accepted.mu,
    )
    return Optimum(
        parameters=parameters,
        mean_deviance=float(state.mean_deviance),
        loss=result.loss,
        status=result.status,
        iterations=result.steps,
    )


@dataclass(frozen=True)
class MultistartSearch:
    """The settings of a search. It solves many problems at once, keyed by job index."""

    starts: int | None  # None for the adaptive search
    tol: float
    max_iter: int
    padded_row_count: int  # complete rows are padded to this many, so that subsets share a compilation

    def find_optima(self, problems: Mapping[int, StandardizedProblem]) -> Iterator[tuple[int, list[Optimum]]]:
        """Yield each problem's key and the optimum of each of its starts, as the problems finish.

        A problem with missing cells is first solved with means imputed, which is far cheaper. Those optima
        become its warm starts.
        """
        imputed_problems = {key: problem.to_mean_imputed() for key, problem in problems.items()}
        incomplete_problems = {}
        for key, optima in self._run_stages(imputed_problems):
            if problems[key].moments.incomplete is None:
                yield key, optima
            else:
                incomplete_problems[key] = self._add_warm_starts(problems[key], optima)
        # Sorting makes the batches independent of the order in which the threads finished.
        yield from self._run_stages(dict(sorted(incomplete_problems.items())))

    def _add_warm_starts(
        self, problem: StandardizedProblem, imputed_optima: Sequence[Optimum]
    ) -> StandardizedProblem:
        # The adaptive search ends after one start only if that optimum is dominant.
        is_dominant = len(imputed_optima) == 1
        threshold = _MIN_OBSERVED_FOR_DOMINANT_OPTIMUM if is_dominant else _MIN_OBSERVED_FOR_LOCAL_OPTIMA
        is_reliable = self.starts is None and problem.moments.observed_fraction.min() > threshold
        distinct_optima = stopping.select_distinct_optima(imputed_optima, _MAX_WARM_STARTS)
        warm_starts = [create_warm_start(problem, optimum) for optimum in distinct_optima]
        return replace(problem, warm_starts=warm_starts, has_reliable_warm_starts=is_reliable)

    def _run_stages(self, problems: Mapping[int, StandardizedProblem]) -> Iterator[tuple[int, list[Optimum]]]:
        """Run the starts in stages. The best optimum of the earlier stages prunes the runs of the next."""
        start_counts = _ADAPTIVE_START_COUNTS if self.starts is None else sorted({1, self.starts})
        data = build_likelihood_data(problems, self.padded_row_count)
        pending: dict[int, list[Optimum]] = {key: [] for key in problems}

        def extract_optimum(result: TaskResult) -> Optimum:
            key, _ = result.task
            return _extract_optimum(result, problems[key].rank)

        for first_start, start_count in pairwise((0, *start_counts)):
            if not pending:
                return
            is_last_stage = start_count == start_counts[-1]
            batches = self._create_batches(problems, data, pending, range(first_start, start_count))
            for key, optima in run_jobs(batches, extract_optimum):
                pending[key] += optima
                if is_last_stage or self._should_stop_early(problems[key], pending[key]):
                    yield key, pending.pop(key)

    def _should_stop_early(self, problem: StandardizedProblem, optima: Sequence[Optimum]) -> bool:
        return self.starts is None and stopping.should_stop_search(problem, optima)

    def _create_batches(
        self,
        problems: Mapping[int, StandardizedProblem],
        data: Mapping[int, LikelihoodData],
        pending: Mapping[int, list[Optimum]],
        start_indices: range,
    ) -> list[Batch]:
        """Return the runs of one stage, in one batch for each compilation that they need."""
        max_rank = max(problem.rank for problem in problems.values())
        inputs: dict[int, EMInputs] = {}
        padded_ranks: dict[int, int] = {}
        tasks_by_signature: dict[tuple[int, bool], list[Task]] = defaultdict(list)
        for key, optima in pending.items():
            problem = problems[key]
            objective = EMObjective(data=data[key], floor=problem.floor, prior=problem.m_step_prior)
            inputs[key] = EMInputs(objective=objective, incumbent=_choose_incumbent(problem, optima))
            padded_ranks[key] = _choose_padded_rank(problem.rank, max_rank, data[key])
            indices = start_indices
            if stopping.needs_only_warm_starts(problem, optima):
                indices = range(start_indices.start, len(problem.warm_starts))
            signature = (padded_ranks[key], objective.prior is None)
            tasks_by_signature[signature] += [(key, start_index) for start_index in indices]

        def initialize_task(task: Task) -> tuple[EMInputs, EMState]:
            key, start_index = task
            return inputs[key], initialize_state(problems[key], start_index, padded_ranks[key])

        batches = []
        for tasks in tasks_by_signature.values():
            key, _ = tasks[0]
            batch = create_batch(
                AcceleratedEM(isotropic=problems[key].isotropic),
                self.tol,
                tasks,
                initialize_task,
                max_steps=self.max_iter,
                run_entries=data[key].Y.size,
                step_flops=_estimate_step_flops(data[key], padded_ranks[key]),
                limits=_BATCH_LIMITS,
            )
            batches.append(batch)
        return batches
