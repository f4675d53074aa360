"""Solving a study's jobs in batches, in this process or on a Dask cluster."""

import sys
import warnings
from collections.abc import Generator, Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from steadfact.protocol import Job, Problem, Run

if TYPE_CHECKING:
    from distributed import Client

#: Jobs by their index in the study.
type IndexedJobs = Mapping[int, Job]
#: Yields the job index and the run of each job as it finishes.
type RunStream = Generator[tuple[int, Run]]

# A model may yield its runs only at the end of a batch, so this limits the work that a kill loses. Heuristic.
_MAX_CHECKPOINTED_BATCH_SIZE = 64


def validate_executor(executor: object) -> None:
    # A client can exist only if its module is imported, so this does not need to import Dask.
    distributed = sys.modules.get("distributed")
    if executor is not None and not (distributed and isinstance(executor, distributed.Client)):
        raise ValueError(
            f"executor must be a Dask client, distributed.Client(...) (extra 'dask'); got {executor!r}."
        )


def iterate_batches(
    problem: Problem, jobs: IndexedJobs, max_bytes: int, max_size: int | None = None
) -> Iterator[IndexedJobs]:
    """Yield batches of consecutive jobs that fit in `max_bytes`, each of at least one job.

    The data of a batch's first subset do not count against the budget.
    """
    batch: dict[int, Job] = {}
    batch_bytes = 0
    previous_indices = None
    for job_index, job in jobs.items():
        job_bytes, subset_bytes = problem.memory(job)
        added_bytes = job_bytes if job.keep is previous_indices else job_bytes + subset_bytes
        previous_indices = job.keep
        if batch and (batch_bytes + added_bytes > max_bytes or len(batch) == max_size):
            yield batch
            batch = {}
        batch_bytes = batch_bytes + added_bytes if batch else job_bytes
        batch[job_index] = job
    if batch:
        yield batch


def solve_batch(problem: Problem, jobs: IndexedJobs) -> RunStream:
    job_indices = list(jobs)
    for batch_index, run in problem.solve(list(jobs.values())):
        yield job_indices[batch_index], run


def _solve_on_worker(jobs: IndexedJobs, problem: Problem) -> list[tuple[int, Run]]:
    return list(solve_batch(problem, jobs))


def _solve_on_cluster(client: Client, problem: Problem, jobs: IndexedJobs, max_bytes: int) -> RunStream:
    """Submit a task for each batch of each subset."""
    import cloudpickle
    from distributed import as_completed

    # The problem is the result of a task, because scattered data would be lost with the workers that hold it.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        problem_future = client.submit(cloudpickle.loads, cloudpickle.dumps(problem), pure=False)
    jobs_by_subset = (dict(items) for _, items in groupby(jobs.items(), key=lambda item: id(item[1].keep)))
    batches = (
        batch for subset_jobs in jobs_by_subset for batch in iterate_batches(problem, subset_jobs, max_bytes)
    )
    # Priorities follow the job order, so that each repeat completes early and its components can be freed.
    pending_futures = {
        client.submit(partial(_solve_on_worker, batch), problem_future, pure=False, priority=-batch_index)
        for batch_index, batch in enumerate(batches)
    }
    try:
        for future in as_completed(pending_futures, loop=client.loop):
            yield from future.result()
            pending_futures.remove(future)
    finally:
        client.cancel([*pending_futures, problem_future])


def solve_jobs(
    problem: Problem, jobs: IndexedJobs, *, max_bytes: int, executor: Client | None, has_checkpoint: bool
) -> RunStream:
    """Solve all the jobs. Closing the generator cancels those that are pending on a cluster."""
    if executor is not None and jobs:
        yield from _solve_on_cluster(executor, problem, jobs, max_bytes)
        return
    max_size = _MAX_CHECKPOINTED_BATCH_SIZE if has_checkpoint else None
    for batch in iterate_batches(problem, jobs, max_bytes, max_size):
        yield from solve_batch(problem, batch)
