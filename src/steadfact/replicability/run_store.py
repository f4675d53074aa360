"""The finished runs of a study."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from steadfact.protocol import Job, Problem, Run, Status
from steadfact.replicability.design import Design
from steadfact.replicability.jobs import create_jobs, get_job_index
from steadfact.replicability.param_packing import pack_params, unpack_params
from steadfact.results.state import State, Variable, register_saved_type

_MUTABLE_TYPES = (np.ndarray, list, dict, set, pd.Series, pd.DataFrame)


@register_saved_type("run_store")
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class RunStore:
    """The best run of each job of a study."""

    design: Design
    ranks: tuple[int, ...]
    jobs: tuple[Job, ...]
    runs: tuple[Run, ...]  # by job index
    evicted_indices: frozenset[int]  # the jobs whose `params` were discarded to meet the memory budget

    def get_status(self, rank: int, subset_index: int) -> Status:
        return self.runs[get_job_index(self.ranks, rank, subset_index)].status

    def get_run(self, problem: Problem, rank: int, subset_index: int) -> tuple[Job, Run]:
        """Return a job and a copy of its run. An evicted run is recomputed, which is deterministic."""
        job_index = get_job_index(self.ranks, rank, subset_index)
        job = self.jobs[job_index]
        if job_index in self.evicted_indices:
            ((_, run),) = problem.solve([job])
            return job, run
        run = self.runs[job_index]
        # A fit may expose its run's arrays, and modifying the fit must not modify the study.
        params = {
            name: deepcopy(value) if isinstance(value, _MUTABLE_TYPES) else value
            for name, value in run.params.items()
        }
        return job, run._replace(params=params)

    def to_state(self) -> State:
        is_evicted = [job_index in self.evicted_indices for job_index in range(len(self.jobs))]
        return {
            "design": self.design,
            "ranks": list(self.ranks),
            # A list, because the study's seed may exceed 64 bits.
            "seeds": [job.seed for job in self.jobs],
            "statuses": [run.status.name.lower() for run in self.runs],
            "losses": Variable(("job",), np.array([run.loss for run in self.runs], np.float64)),
            "iterations": Variable(("job",), np.array([run.iterations for run in self.runs], np.int64)),
            "is_evicted": Variable(("job",), np.array(is_evicted)),
            "params": pack_params([run.params for run in self.runs]),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        jobs = create_jobs(state["design"], state["ranks"], state["seeds"])
        runs = tuple(
            Run(
                params=params,
                loss=float(state["losses"][job_index]),
                status=Status[state["statuses"][job_index].upper()],
                iterations=int(state["iterations"][job_index]),
            )
            for job_index, params in enumerate(unpack_params(state["params"], len(jobs)))
        )
        return cls(
            design=state["design"],
            ranks=tuple(state["ranks"]),
            jobs=jobs,
            runs=runs,
            evicted_indices=frozenset(np.flatnonzero(state["is_evicted"]).tolist()),
        )
