"""Fitting the ranks of a study, in rounds if it searches for the rank."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd
from tqdm import tqdm

from steadfact.protocol import Problem, Status
from steadfact.replicability.checkpoint import Checkpoint
from steadfact.replicability.design import Design
from steadfact.replicability.execution import solve_jobs
from steadfact.replicability.rank_search import choose_first_ranks, choose_next_ranks
from steadfact.replicability.run_collector import RunCollector
from steadfact.replicability.selection_rule import RankSelector
from steadfact.results.progress import create_progress_bar

if TYPE_CHECKING:
    from distributed import Client


def _raise_if_no_scores(score_table: pd.DataFrame, run_table: pd.DataFrame) -> None:
    if "fms" in score_table:
        return
    statuses = [Status[name.upper()] for name in run_table["status"].unique()]
    reasons = "; ".join(sorted(status.explanation for status in statuses if not status.usable))
    failed_fits = "A fit in every pair" if any(status.usable for status in statuses) else "Every fit"
    raise ValueError(f"{failed_fits} of the study failed: they {reasons}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class StudyRunner:
    """Adds runs to `collector`: first those in the checkpoint, and then new ones."""

    problem: Problem
    design: Design
    collector: RunCollector
    max_bytes: int
    executor: "Client | None"
    checkpoint: Checkpoint | None

    def _run_round(self, ranks: Sequence[int], progress_bar: tqdm) -> None:
        pending_jobs = self.collector.get_pending_jobs(ranks)
        job_count = len(self.collector.list_job_indices(ranks))
        progress_bar.total = (progress_bar.total or 0) + job_count
        progress_bar.update(job_count - len(pending_jobs))
        progress_bar.refresh()
        run_stream = solve_jobs(
            self.problem,
            pending_jobs,
            max_bytes=self.max_bytes,
            executor=self.executor,
            has_checkpoint=self.checkpoint is not None,
        )
        with closing(run_stream):
            for job_index, run in run_stream:
                if self.checkpoint is not None:
                    self.checkpoint.append_run(job_index, run)
                self.collector.add_run(job_index, run)
                progress_bar.update()

    def fit_ranks(
        self, candidate_ranks: Sequence[int], rule: str, *, is_search: bool, progress: bool | None
    ) -> RankSelector:
        """Fit all of `candidate_ranks`, or in a search as many as the evidence calls for."""
        fitted_ranks: list[int] = []
        next_ranks = choose_first_ranks(candidate_ranks) if is_search else list(candidate_ranks)
        with create_progress_bar(progress, 0, "Fitting", "fit") as progress_bar:
            if self.checkpoint is not None:
                for job_index, run in self.checkpoint.restore_runs():
                    self.collector.add_run(job_index, run)
            while next_ranks:
                self._run_round(next_ranks, progress_bar)
                fitted_ranks += next_ranks
                score_table = self.collector.build_score_table(fitted_ranks)
                run_table = self.collector.build_run_table(fitted_ranks)
                _raise_if_no_scores(score_table, run_table)
                overfactored_ranks = frozenset(self.collector.overfactored_ranks)
                selector = RankSelector(score_table, run_table, self.design, overfactored_ranks)
                next_ranks = choose_next_ranks(selector, rule, candidate_ranks)
        return selector
