"""The batch solver, driven by a fixed-point iteration whose every step is known in closed form."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from measure import record_compilations
from numpy.testing import assert_allclose

from steadfact.numerics import batch_solver
from steadfact.numerics.backend import BatchLimits
from steadfact.numerics.batch_solver import create_batch, run_jobs
from steadfact.numerics.solver import FEASIBILITY_STEPS, StepResult
from steadfact.protocol import Status

TOLERANCE = 1e-6
STARTS_PER_JOB = 3


class DecayInputs(NamedTuple):
    rate: float
    feasible_after: float = 0.0  # steps


class DecayState(NamedTuple):
    x: float
    step_count: float
    slot: float


@dataclass(frozen=True)
class Decay:
    """Multiplies x by the run's rate, and converges when x is below the shared tolerance."""

    batch_axis: int

    def step(self, tolerance, inputs, state, max_steps_reached):
        x = state.x * inputs.rate
        step_count = state.step_count + 1
        result = StepResult(loss=x, converged=x < tolerance, feasible=step_count > inputs.feasible_after)
        return DecayState(x, step_count, slot=jnp.arange(len(x), dtype=float)), result


def make_batch(inputs, batch_axis=0, *, max_steps=1000, run_entries=1, step_flops=1.0, **options):
    """Make a job of `STARTS_PER_JOB` tasks from each group of that many `inputs`."""

    def init_task(task):
        job_index, start_index = task
        run_inputs = inputs[STARTS_PER_JOB * job_index + start_index]
        return jax.tree.map(np.float64, (run_inputs, DecayState(x=1.0, step_count=0.0, slot=-1.0)))

    return create_batch(
        Decay(batch_axis),
        TOLERANCE,
        [divmod(index, STARTS_PER_JOB) for index in range(len(inputs))],
        init_task,
        max_steps=max_steps,
        run_entries=run_entries,
        step_flops=step_flops,
        limits=BatchLimits(max_size=5, max_entries=100),
        **options,
    )


def run_batch(batch):
    results_by_job = dict(run_jobs([batch], lambda result: result))
    return [result for job_index in sorted(results_by_job) for result in results_by_job[job_index]]


def draw_inputs(count, seed=0):
    return [DecayInputs(rate) for rate in np.random.default_rng(seed).uniform(0.1, 0.95, count)]


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("batch_axis", [0, -1])
@pytest.mark.parametrize(
    "options",
    [{}, {"run_entries": 10**6}, {"step_flops": 1e8}],
    ids=["default", "one_slot", "short_rounds"],
)
def test_each_run_stops_at_its_own_first_converged_step(monkeypatch, backend, batch_axis, options):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    inputs = draw_inputs(50)
    rates = np.array([run_inputs.rate for run_inputs in inputs])
    expected_steps = np.ceil(np.log(TOLERANCE) / np.log(rates))

    results = run_batch(make_batch(inputs, batch_axis, **options))

    assert [result.task for result in results] == [divmod(index, STARTS_PER_JOB) for index in range(50)]
    assert {result.status for result in results} == {Status.CONVERGED}
    assert [result.steps for result in results] == expected_steps.tolist()
    assert_allclose([result.state.x for result in results], rates**expected_steps, rtol=1e-12)
    assert [result.loss for result in results] == [result.state.x for result in results]


@pytest.mark.parametrize("batch_axis", [0, -1])
def test_each_termination_reason_has_its_status(batch_axis):
    expected = {
        DecayInputs(rate=1e-4): (Status.CONVERGED, 2),
        DecayInputs(rate=1e-4, feasible_after=5): (Status.CONVERGED, 6),
        DecayInputs(rate=0.99): (Status.OUT_OF_ITERATIONS, 10),
        DecayInputs(rate=1e-4, feasible_after=20): (Status.OUT_OF_ITERATIONS, 21),
        DecayInputs(rate=0.5, feasible_after=np.inf): (Status.INFEASIBLE, 10 + FEASIBILITY_STEPS),
        DecayInputs(rate=1e200): (Status.NON_FINITE, 2),
        DecayInputs(rate=np.nan): (Status.NON_FINITE, 1),
    }

    results = run_batch(make_batch(list(expected), batch_axis, max_steps=10))

    assert [(result.status, result.steps) for result in results] == list(expected.values())


@pytest.mark.parametrize("worker_count", [1, 3])
@pytest.mark.parametrize("task_count", [2, 60])
def test_a_task_runs_in_its_requested_slot(monkeypatch, worker_count, task_count):
    monkeypatch.setattr(batch_solver, "get_worker_count", lambda: worker_count)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    batch = make_batch(draw_inputs(task_count), -1, get_slot=lambda task: 7 + sum(task))

    results = run_batch(batch)

    assert batch.size > 1
    assert len(results) == task_count
    assert all(result.state.slot == (7 + sum(result.task)) % batch.size for result in results)


def test_a_job_waits_for_its_starts_in_all_batches():
    batch = make_batch(draw_inputs(STARTS_PER_JOB))
    batches = [batch._replace(tasks=[(0, 2)]), batch._replace(solver=Decay(-1), tasks=[(0, 1), (0, 0)])]

    assert list(run_jobs(batches, lambda result: result.task[1])) == [(0, [0, 1, 2])]


def test_task_count_and_step_limit_compile_nothing():
    run_batch(make_batch(draw_inputs(3)))

    with record_compilations() as compiled_names:
        results = run_batch(make_batch(draw_inputs(40), max_steps=999))

    assert len(results) == 40
    assert not compiled_names


def test_closing_the_iterator_leaves_queued_tasks_unstarted():
    batch = make_batch(draw_inputs(3000))
    started_tasks = []

    def record_and_init(task):
        started_tasks.append(task)
        return batch.init_task(task)

    jobs = run_jobs([batch._replace(init_task=record_and_init)], lambda result: result)
    next(jobs)
    jobs.close()

    assert STARTS_PER_JOB <= len(started_tasks) < 3000


def test_an_error_on_a_worker_reaches_the_caller():
    def raise_error(task):
        raise ValueError(f"cannot initialize {task}")

    with pytest.raises(ValueError, match="cannot initialize"):
        run_batch(make_batch(draw_inputs(3))._replace(init_task=raise_error))
