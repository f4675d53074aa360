"""The scheduler that drives every solver.

Runs occupy the slots of a batch of fixed size, so one compilation serves any number of them. A batch
advances in bounded rounds. Between rounds, finished runs release their slots to queued ones, results are
yielded, and a keyboard interrupt is handled. No run depends on the other runs of its batch.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import NamedTuple

import jax
import numpy as np

from steadfact.numerics.backend import BatchLimits, choose_batch_layout
from steadfact.numerics.solver import (
    IDLE,
    RUNNING,
    RoundLimits,
    Slots,
    SlotStatus,
    Solver,
    run_round,
)
from steadfact.numerics.threading import get_worker_count
from steadfact.numerics.typing import PyTree
from steadfact.protocol import Status

# The arithmetic of one round, which takes a fraction of a second on a CPU.
_ROUND_FLOPS = 2e9
# With less arithmetic in one step of all the runs, a second thread only contends for the GIL. Heuristic.
_MIN_FLOPS_FOR_THREADS = 1e6
# While tasks are queued, a round ends when this fraction of its runs is left. Heuristic.
_REFILL_FRACTION = 0.75
# A batch gets another pool for this many tasks: per slot in lockstep, and in all if sequential. Heuristic.
_MIN_TASKS_PER_SLOT = 4
_MIN_SEQUENTIAL_TASKS = 2
# Leaves room for the feasibility steps within int64.
_MAX_STEP_LIMIT = 2**62
# Windows delivers a keyboard interrupt only between waits.
_POLL_TIMEOUT_SECONDS = 0.2

type Task = tuple[int, int]  # the index of a job, and the index of one of its starts


class Batch(NamedTuple):
    """Runs that share a solver and array shapes. `create_batch` describes the fields."""

    solver: Solver
    shared_inputs: PyTree
    tasks: Sequence[Task]
    init_task: Callable[[Task], tuple[PyTree, PyTree]]
    size: int
    max_steps: int
    step_flops: float
    is_sequential: bool
    get_slot: Callable[[Task], int] | None


class TaskResult(NamedTuple):
    """Where one run ended."""

    task: Task
    state: PyTree
    loss: float
    status: Status
    steps: int


def create_batch(
    solver: Solver,
    shared_inputs: PyTree,
    tasks: Sequence[Task],
    init_task: Callable[[Task], tuple[PyTree, PyTree]],
    *,
    max_steps: int,
    run_entries: int,
    step_flops: float,
    limits: BatchLimits,
    get_slot: Callable[[Task], int] | None = None,
) -> Batch:
    """Lay out runs of equal shapes for the current backend.

    Parameters
    ----------
    solver : Solver
        The algorithm.
    shared_inputs : pytree
        The arrays that all runs read.
    tasks : sequence of Task
        The runs.
    init_task : callable
        Returns a task's own inputs and its initial state, without a batch axis. It is called on a worker
        thread when the task gets a slot.
    max_steps : int
        The step limit of each run.
    run_entries : int
        The number of entries in one run's largest arrays.
    step_flops : float
        An estimate of the arithmetic in one step of one run.
    limits : BatchLimits
        The bounds on the batch size.
    get_slot : callable, optional
        Returns an integer that depends only on the task. Where the backend rounds differently by slot, it
        selects the slot, so that the result does not depend on which other tasks are run.

    Returns
    -------
    Batch
        The input of `run_jobs`.
    """
    layout = choose_batch_layout(solver.batch_axis, run_entries, limits)
    return Batch(
        solver=solver,
        shared_inputs=shared_inputs,
        tasks=tasks,
        init_task=init_task,
        size=layout.size,
        max_steps=max_steps,
        step_flops=step_flops,
        is_sequential=layout.is_sequential,
        get_slot=get_slot if layout.needs_fixed_slots else None,
    )


class _SlotPool:
    """One set of slots, and the queues that feed them. Slots, and pools, may share a queue."""

    def __init__(self, batch: Batch, slot_queues: Sequence[deque[Task]]) -> None:
        self._batch = batch
        self._slot_queues = slot_queues
        self._active_tasks: dict[int, Task] = {}
        self._arrays: PyTree = None  # the stacked run inputs and states
        self._codes = np.full(batch.size, IDLE)
        self._step_counts = np.zeros(batch.size, int)
        self._losses = np.zeros(batch.size)

    @property
    def has_work(self) -> bool:
        return any(self._slot_queues) or bool(self._active_tasks)

    def _get_slot_view(self, array: np.ndarray, slot: int) -> np.ndarray:
        return array[slot, ...] if self._batch.solver.batch_axis == 0 else array[..., slot]

    def _store_run(self, slot: int, run_arrays: PyTree) -> None:
        size = self._batch.size
        axis = self._batch.solver.batch_axis
        if size == 1:
            # A run that fills a batch is too large to copy.
            self._arrays = jax.tree.map(lambda array: np.expand_dims(array, axis), run_arrays)
        elif self._arrays is None:
            # Idle slots are computed too, so they need valid numbers.
            self._arrays = jax.tree.map(
                lambda array: np.expand_dims(array, axis).repeat(size, axis), run_arrays
            )
        else:
            for stacked, array in zip(
                jax.tree.leaves(self._arrays), jax.tree.leaves(run_arrays), strict=True
            ):
                self._get_slot_view(stacked, slot)[...] = array

    def _fill_idle_slots(self) -> None:
        for slot in np.flatnonzero(self._codes == IDLE).tolist():
            # Another thread may empty a shared queue between a check and the pop.
            try:
                task = self._slot_queues[slot].popleft()
            except IndexError:
                continue
            self._active_tasks[slot] = task
            self._store_run(slot, self._batch.init_task(task))
            self._codes[slot] = RUNNING
            self._step_counts[slot] = 0

    def _release_slot(self, slot: int) -> TaskResult:
        _, states = self._arrays
        result = TaskResult(
            task=self._active_tasks.pop(slot),
            state=jax.tree.map(lambda array: self._get_slot_view(array, slot).copy(), states),
            loss=self._losses[slot].item(),
            status=Status(self._codes[slot].item()),
            steps=self._step_counts[slot].item(),
        )
        self._codes[slot] = IDLE
        return result

    def _choose_round_limits(self) -> RoundLimits:
        batch = self._batch
        can_refill = any(self._slot_queues) and not batch.is_sequential
        return RoundLimits(
            max_steps=min(batch.max_steps, _MAX_STEP_LIMIT),
            max_round_steps=max(1, int(_ROUND_FLOPS / (batch.step_flops * batch.size))),
            refill_at=int(_REFILL_FRACTION * len(self._active_tasks)) if can_refill else 0,
        )

    def advance_round(self) -> list[TaskResult]:
        """Fill the idle slots, run one round, and return the runs that ended."""
        batch = self._batch
        self._fill_idle_slots()
        if not self._active_tasks:
            return []
        run_inputs, states = self._arrays
        status = SlotStatus(code=self._codes, step_count=self._step_counts, loss=self._losses)
        slots = Slots(run_inputs=run_inputs, state=states, status=status)
        limits = self._choose_round_limits()
        # The float64 scope is thread-local, so it is entered here, on the worker.
        with jax.enable_x64(True):
            outputs = run_round(batch.solver, batch.is_sequential, batch.shared_inputs, slots, limits)
            states, new_status = jax.tree.map(np.array, outputs)
        self._arrays = (run_inputs, states)
        self._codes = new_status.code
        self._step_counts = new_status.step_count
        self._losses = new_status.loss
        return [self._release_slot(slot) for slot in np.flatnonzero(self._codes >= 0).tolist()]


def _choose_pool_count(batch: Batch, worker_count: int) -> int:
    task_count = len(batch.tasks)
    if batch.size == 1:
        # Each run is its own pool, and takes whichever worker is free.
        return task_count
    if batch.is_sequential and task_count * batch.step_flops < _MIN_FLOPS_FOR_THREADS:
        return 1
    min_pool_tasks = _MIN_SEQUENTIAL_TASKS if batch.is_sequential else _MIN_TASKS_PER_SLOT * batch.size
    return min(worker_count, max(1, task_count // min_pool_tasks))


def _create_queues(batch: Batch, pool_count: int) -> list[list[deque[Task]]]:
    """Return the queue of each slot of each pool."""
    if batch.get_slot is None or batch.size == 1:
        return [[deque(batch.tasks[pool::pool_count])] * batch.size for pool in range(pool_count)]
    slot_queues: list[deque[Task]] = [deque() for _ in range(batch.size)]
    for task in batch.tasks:
        slot_queues[batch.get_slot(task) % batch.size].append(task)
    return [slot_queues] * pool_count


def _create_pools(batches: Sequence[Batch], worker_count: int) -> deque[_SlotPool]:
    """Order the pools with costly batches first, and one pool of each batch before any second one.

    Different batches then compile concurrently. The slot that a run gets never depends on timing.
    """
    device_arrays: dict[int, jax.Array] = {}

    def put_on_device(array: object) -> jax.Array:
        """Transfer an array only once, however many batches share it."""
        if id(array) not in device_arrays:
            with jax.enable_x64(True):
                device_arrays[id(array)] = jax.device_put(array)
        return device_arrays[id(array)]

    indexed_pools: list[tuple[int, _SlotPool]] = []
    for batch in sorted(batches, key=lambda batch: -batch.step_flops):
        device_batch = batch._replace(shared_inputs=jax.tree.map(put_on_device, batch.shared_inputs))
        pool_queues = _create_queues(batch, _choose_pool_count(batch, worker_count))
        indexed_pools += enumerate(_SlotPool(device_batch, queues) for queues in pool_queues)
    return deque(pool for _, pool in sorted(indexed_pools, key=lambda pair: pair[0]))


def _run_tasks(batches: Sequence[Batch]) -> Generator[TaskResult]:
    """Run every task to its end, and yield the results as they arrive."""
    worker_count = get_worker_count()
    ready_pools = _create_pools(batches, worker_count)
    running_rounds: dict[Future[list[TaskResult]], _SlotPool] = {}
    results: list[TaskResult] = []
    with ThreadPoolExecutor(worker_count, thread_name_prefix="steadfact") as executor:
        while ready_pools or running_rounds or results:
            while ready_pools and len(running_rounds) < worker_count:
                pool = ready_pools.popleft()
                running_rounds[executor.submit(pool.advance_round)] = pool
            # The workers are busy again before the caller processes any result.
            yield from results
            results = []
            for future in wait(running_rounds, _POLL_TIMEOUT_SECONDS, FIRST_COMPLETED).done:
                results += future.result()
                pool = running_rounds.pop(future)
                if pool.has_work:
                    ready_pools.appendleft(pool)


def run_jobs[T](
    batches: Sequence[Batch], convert: Callable[[TaskResult], T]
) -> Iterator[tuple[int, list[T]]]:
    """Yield each job's index and converted results, in the order of its starts, when its last start ends.

    `convert` is applied as each run ends, because a solver's state is several times larger than its result.
    """
    start_counts = Counter(job_index for batch in batches for job_index, _ in batch.tasks)
    finished: dict[int, dict[int, T]] = defaultdict(dict)
    with closing(_run_tasks(batches)) as results:
        for result in results:
            job_index, start_index = result.task
            finished[job_index][start_index] = convert(result)
            if len(finished[job_index]) == start_counts[job_index]:
                by_start = finished.pop(job_index)
                yield job_index, [by_start[index] for index in sorted(by_start)]
