"""The memory budget, batching and Dask."""

import os
import signal
import time
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import steadfact as sf
from steadfact.numerics import batch_solver
from tests.cluster import create_local_cluster
from tests.oracles import mask_random_cells
from tests.replicability.helpers import (
    SMALL_ROWS,
    TENSOR_DESIGN,
    assert_studies_equal,
    ignore_highest_rank_warning,
)
from tests.third_model import PCA

pytestmark = ignore_highest_rank_warning
NON_NEGATIVE = sf.Parafac2(non_negative=True)


class BatchedPCA(PCA):
    """Retains every run until its batch ends, as a batched solver does."""

    def memory(self, job):
        return 2 * self.rows[0].nbytes * job.rank, 0

    def solve(self, jobs):
        return [
            (job_index, run._replace(params={"axes": run.params["axes"].copy()}))
            for job_index, run in super().solve(jobs)
        ]


@dataclass
class MonitoredPCA(PCA):
    """Logs each transfer to a worker, and creates a file for each task.

    The first worker to find `kill_threshold` files kills itself.
    """

    log_directory: Path | None = None
    kill_threshold: float = np.inf

    def __setstate__(self, state):
        vars(self).update(state)
        with (self.log_directory / "transfers").open("a") as log:
            print(os.getpid(), file=log)

    def solve(self, jobs):
        time.sleep(0.01)
        kill_marker = self.log_directory / "killed"
        if len(list(self.log_directory.iterdir())) >= self.kill_threshold and not kill_marker.exists():
            kill_marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        (self.log_directory / str(jobs[0].seed)).touch()
        return super().solve(jobs)


def test_scores_depend_on_seed_and_not_on_batch(tensor, tensor_study, monkeypatch):
    monkeypatch.setattr(batch_solver, "get_worker_count", lambda: 1)
    expected = tensor_study.scores.query("rank == 3 and repeat == 0").reset_index(drop=True)

    same_seed = sf.select_rank(NON_NEGATIVE, tensor, [3], folds=5, repeats=1, seed=0)
    other_seed = sf.select_rank(NON_NEGATIVE, tensor, [3], folds=5, repeats=1, seed=1)

    pd.testing.assert_frame_equal(same_seed.scores, expected, rtol=0, atol=1e-9)
    assert not other_seed.scores.equals(expected)


def test_minimal_memory_budget_gives_same_study(table):
    data = mask_random_cells(table, 0.05)
    design = {"ranks": [2, 4], "folds": 3, "repeats": 1}

    expected = sf.select_rank(sf.FactorAnalysis(), data, **design, memory="1GB")
    actual = sf.select_rank(sf.FactorAnalysis(), data, **design, memory=1e6)

    assert_studies_equal(actual, expected)


def test_peak_memory_is_bounded_and_evicted_fit_is_recomputed(solved_jobs):
    rows = np.random.default_rng(0).normal(size=(12, 10_000))
    tracemalloc.start()
    study = sf.select_rank(BatchedPCA(), rows, [5], repeats=20, memory="8MB")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    solved_jobs.clear()

    # All 80 results would take 32 MB. The temporary arrays of one fit take about 3 MB.
    assert peak_bytes < 8e6 + 4e6
    expected = np.linalg.svd(rows[study.subsets[79]], full_matrices=False).Vh[:5].T
    assert sf.factor_match_score(study.subset_fit(5, 79), expected) > 1 - 1e-9
    assert len(solved_jobs) == 1


@pytest.mark.slow
def test_cluster_gives_same_study_and_survives_killed_worker(tmp_path, tensor, tensor_study):
    with create_local_cluster(processes=True) as cluster, Client(cluster) as client:
        distributed_study = sf.select_rank(NON_NEGATIVE, tensor, **TENSOR_DESIGN, executor=client)
        assert_studies_equal(distributed_study, tensor_study)

        sf.select_rank(MonitoredPCA(log_directory=tmp_path), SMALL_ROWS, [1, 2], repeats=10, executor=client)
        worker_ids = (tmp_path / "transfers").read_text().split()
        assert len(worker_ids) == len(set(worker_ids)) == 2

        # The directory has 42 files so far, so a worker dies after ten more tasks.
        failing_model = MonitoredPCA(log_directory=tmp_path, kill_threshold=52)
        recovered = sf.select_rank(failing_model, SMALL_ROWS, [1, 2], repeats=10, seed=1, executor=client)

    assert (tmp_path / "killed").exists()
    assert_studies_equal(recovered, sf.select_rank(PCA(), SMALL_ROWS, [1, 2], repeats=10, seed=1))
