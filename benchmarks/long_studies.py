"""Check that local, Dask and resumed studies agree, and that a study stays within its memory budget.

    python benchmarks/long_studies.py

Needs Linux, and the extra `dask`.
"""

import resource
import tempfile
import time
import warnings
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import planted
from distributed import Client
from measure import BYTES_PER_KIBIBYTE, BYTES_PER_MEGABYTE, describe_machine, run_in_subprocess

import steadfact as sf
from steadfact.data.simulate import shifting_profiles

# At module level, so that it applies in the subprocesses too.
warnings.simplefilter("ignore", sf.FitWarning)


class MemoryConfiguration(NamedTuple):
    start_count: int
    repeat_count: int
    budget: str


MEMORY_CONFIGURATIONS = [
    MemoryConfiguration(start_count=4, repeat_count=3, budget="100MB"),
    MemoryConfiguration(start_count=40, repeat_count=3, budget="100MB"),
    MemoryConfiguration(start_count=4, repeat_count=30, budget="100MB"),
    MemoryConfiguration(start_count=4, repeat_count=30, budget="8GB"),
]
DATASET_FACTORIES = {
    "slices": lambda: planted.make_tensor("non-negative", "design", 2),
    "signed slices": lambda: planted.make_tensor("signed", "design", 1),
    "incomplete table": lambda: planted.make_table("missing", "design", 1),
    "wide table": lambda: planted.make_table("wide", "design", 1),
}
# A study is killed when its checkpoint exceeds this size, at which it has some of its runs but not all.
KILL_CHECKPOINT_BYTES = 30_000
POLL_INTERVAL_SECONDS = 0.001


def compute_scores(dataset, **options):
    ranks = range(1, dataset.rank + 3)
    study = sf.select_rank(dataset.model, dataset.data, ranks, repeats=3, progress=False, **options)
    return study.scores


def kill_and_resume_study(dataset):
    """Return the resumed study's scores, and the fraction of its checkpoint that preceded the kill."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "saved")
        context = get_context("spawn")
        process = context.Process(target=compute_scores, args=[dataset], kwargs={"checkpoint": path})
        process.start()
        while process.is_alive() and not (path.exists() and path.stat().st_size > KILL_CHECKPOINT_BYTES):
            time.sleep(POLL_INTERVAL_SECONDS)
        process.kill()
        process.join()
        size_at_kill = path.stat().st_size
        scores = compute_scores(dataset, checkpoint=path)
        return scores, size_at_kill / path.stat().st_size


def measure_peak_megabytes(data_kind, configuration):
    """Run a study whose fits are large compared with its data, and return the process's peak memory."""
    if data_kind == "table":
        rng = np.random.default_rng(0)
        data = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 20_000)) + rng.normal(size=(40, 20_000))
        model = sf.FactorAnalysis(starts=configuration.start_count)
    else:
        data, _ = shifting_profiles((20, 2000, 10))
        model = sf.Parafac2(non_negative=True, starts=configuration.start_count, tol=1e-3)
    sf.select_rank(
        model, data, [2], repeats=configuration.repeat_count, memory=configuration.budget, progress=False
    )
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * BYTES_PER_KIBIBYTE / BYTES_PER_MEGABYTE


def benchmark_memory():
    for data_kind in "table", "slices":
        for configuration in MEMORY_CONFIGURATIONS:
            peak_megabytes = run_in_subprocess(measure_peak_megabytes, data_kind, configuration)
            print(data_kind, *configuration, f"{peak_megabytes:.0f} MB", flush=True)


def compare_executors():
    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with client:
        for name, make_dataset in DATASET_FACTORIES.items():
            dataset = make_dataset()
            local_scores = compute_scores(dataset)
            resumed_scores, saved_fraction = kill_and_resume_study(dataset)
            dask_scores = compute_scores(dataset, executor=client)
            dask_difference = abs(dask_scores - local_scores).max(axis=None)
            resumed_difference = abs(resumed_scores - local_scores).max(axis=None)
            print(
                f"{name}: Dask differs by {dask_difference:.0e}, resumed by {resumed_difference:.0e} "
                f"from {saved_fraction:.0%}"
            )


def main():
    print(describe_machine("jax", "distributed"))
    # Memory is measured first, because a subprocess's peak starts at its parent's.
    benchmark_memory()
    compare_executors()


if __name__ == "__main__":
    main()
