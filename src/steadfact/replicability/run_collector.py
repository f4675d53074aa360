"""Scoring a study's runs as they finish, within a memory budget."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd
from jaxtyping import Float

from steadfact.protocol import Job, Problem, Run
from steadfact.replicability.design import Design
from steadfact.replicability.jobs import FULL_DATA, create_jobs, derive_job_seeds, list_job_keys
from steadfact.replicability.run_store import RunStore
from steadfact.replicability.scoring import Components, PairScores, score_repeat


@runtime_checkable
class _DiagnosedFit(Protocol):
    """A fit that can show, without the subsets, that its rank is too high."""

    @property
    def is_overfactored(self) -> bool: ...

    @property
    def has_split_component(self) -> bool: ...


class RunCollector:
    """Receives runs in any order, and scores each repeat as soon as it is complete.

    It has a job for every rank that the study may fit. The jobs of each of `rank_groups` are numbered as in
    `steadfact.replicability.jobs`, after those of the previous group. Once the subsets' runs exceed
    `max_bytes`, the parameters of further ones are evicted.
    """

    def __init__(
        self,
        problem: Problem,
        design: Design,
        rank_groups: Sequence[Sequence[int]],
        seed: int,
        max_bytes: int,
    ) -> None:
        self.jobs: tuple[Job, ...] = ()
        self._job_keys: list[tuple[int, int]] = []
        for ranks in rank_groups:
            self.jobs += create_jobs(design, ranks, derive_job_seeds(design, ranks, seed))
            self._job_keys += list_job_keys(design, ranks)
        self._job_index_by_key = {key: job_index for job_index, key in enumerate(self._job_keys)}
        # These two are judged by the fit to the full data.
        self.overfactored_ranks: set[int] = set()
        self._split_ranks: set[int] = set()
        self._problem = problem
        self._design = design
        self._remaining_bytes = max_bytes
        self._run_by_job: dict[int, Run] = {}
        self._held_out_by_job: dict[int, float] = {}
        self._evicted_indices: set[int] = set()
        # In these two, None stands for a failed fit. The first is by rank.
        self._full_data_components: dict[int, Components | None] = {}
        # By rank, repeat and subset index, until the repeat is scored.
        self._pending_components: dict[int, dict[int, dict[int, Components | None]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        # By rank and repeat.
        self._pair_scores: dict[tuple[int, int], list[PairScores]] = {}

    def list_job_indices(self, ranks: Sequence[int]) -> list[int]:
        """Return the indices of the jobs of `ranks`, subset by subset."""
        return [self._job_index_by_key[key] for key in list_job_keys(self._design, ranks)]

    def get_pending_jobs(self, ranks: Sequence[int]) -> dict[int, Job]:
        """Return the jobs of `ranks` that have no run yet, by job index."""
        return {
            index: self.jobs[index] for index in self.list_job_indices(ranks) if index not in self._run_by_job
        }

    def add_run(self, job_index: int, run: Run) -> None:
        job = self.jobs[job_index]
        _, subset_index = self._job_keys[job_index]
        components = None
        if run.status.usable:
            fit = self._problem.result(job, run)
            components = self._problem.components(job, fit)
            if subset_index == FULL_DATA and isinstance(fit, _DiagnosedFit) and fit.is_overfactored:
                self.overfactored_ranks.add(job.rank)
                if fit.has_split_component:
                    self._split_ranks.add(job.rank)
        if subset_index == FULL_DATA:
            self._full_data_components[job.rank] = components
        else:
            repeat = subset_index // self._design.folds
            self._pending_components[job.rank][repeat][subset_index] = components
            if components:
                test_indices = self._design.get_test_indices(subset_index)
                self._held_out_by_job[job_index] = self._problem.held_out(job, run, test_indices)
            self._remaining_bytes -= sum(getattr(value, "nbytes", 0) for value in run.params.values())
            if self._remaining_bytes < 0:
                self._evicted_indices.add(job_index)
                run = run._replace(params={})
        self._run_by_job[job_index] = run
        if job.rank in self._full_data_components:
            self._score_complete_repeats(job.rank)

    def _score_complete_repeats(self, rank: int) -> None:
        pending = self._pending_components[rank]
        complete_repeats = [repeat for repeat in pending if len(pending[repeat]) == self._design.folds]
        for repeat in complete_repeats:
            pairs = score_repeat(
                pending.pop(repeat),
                self._full_data_components[rank],
                is_split_half=self._design.is_split_half,
            )
            self._pair_scores[rank, repeat] = list(pairs)

    def _iterate_pairs(self, rank: int) -> Iterator[tuple[int, PairScores]]:
        for repeat in range(self._design.repeats):
            for pair in self._pair_scores[rank, repeat]:
                yield repeat, pair

    def build_score_table(self, ranks: Sequence[int]) -> pd.DataFrame:
        """Build `Study.scores`. Every `build_` method requires a run for every job of `ranks`."""
        rows = [
            {"rank": rank, "repeat": repeat, "subset_a": pair.subset_a, "subset_b": pair.subset_b}
            | pair.scores
            for rank in ranks
            for repeat, pair in self._iterate_pairs(rank)
        ]
        table = pd.DataFrame(rows)
        if "distinctness" in table:
            table.loc[table["rank"].isin(self._split_ranks), "distinctness"] *= 0
        if "span_c" in table:
            table.loc[table["rank"].isin(self.overfactored_ranks), "span_c"] = np.nan
        return table

    def build_component_scores(self, ranks: Sequence[int]) -> dict[int, Float[np.ndarray, "pair component"]]:
        """Build each rank's component scores, with NaN where a fit failed."""
        scores_by_rank = {}
        for rank in ranks:
            missing_row = np.full(rank, np.nan)
            rows = [pair.component_scores for _, pair in self._iterate_pairs(rank)]
            scores_by_rank[rank] = np.array([missing_row if row is None else row for row in rows])
        return scores_by_rank

    def build_run_table(self, ranks: Sequence[int]) -> pd.DataFrame:
        """Build `Study.runs`."""
        rows = []
        for rank in ranks:
            for subset_index in range(len(self._design.subsets)):
                job_index = self._job_index_by_key[rank, subset_index]
                run = self._run_by_job[job_index]
                rows.append(
                    {
                        "rank": rank,
                        "subset": subset_index,
                        "status": run.status.name.lower(),
                        "loss": float(run.loss),
                        "iterations": run.iterations,
                        "held_out": self._held_out_by_job.get(job_index, np.nan),
                    }
                )
        return pd.DataFrame(rows)

    def build_run_store(self, ranks: Sequence[int]) -> RunStore:
        job_indices = self.list_job_indices(ranks)
        is_evicted = [job_index in self._evicted_indices for job_index in job_indices]
        return RunStore(
            design=self._design,
            ranks=tuple(ranks),
            jobs=tuple(self.jobs[job_index] for job_index in job_indices),
            runs=tuple(self._run_by_job[job_index] for job_index in job_indices),
            evicted_indices=frozenset(np.flatnonzero(is_evicted).tolist()),
        )
