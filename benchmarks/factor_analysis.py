"""Compare factor analysis with scikit-learn's, both with default settings: time, likelihood and memory.

    python benchmarks/factor_analysis.py [--seed S] [fits] [missing] [study] [scaling]

All parts take about ten minutes. Memory is measured on Linux only.
"""

import argparse
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from measure import (
    BYTES_PER_MEGABYTE,
    describe_machine,
    read_peak_megabytes,
    read_resident_megabytes,
    run_in_subprocess,
    time_call,
    time_repeated_calls,
)
from sklearn.decomposition import FactorAnalysis as SklearnFactorAnalysis
from threadpoolctl import threadpool_limits

import steadfact as sf


class TableSize(NamedTuple):
    row_count: int
    variable_count: int
    rank: int  # of the simulated loadings


MODEL = sf.FactorAnalysis()
RECORDING_SIZE = TableSize(row_count=18561, variable_count=115, rank=10)
SURVEY_SIZE = TableSize(row_count=2800, variable_count=25, rank=5)
LARGE_SIZE = TableSize(row_count=20000, variable_count=1000, rank=10)
WIDE_SIZE = TableSize(row_count=200, variable_count=20000, rank=10)
LONG_RECORDING_SIZE = RECORDING_SIZE._replace(row_count=10 * RECORDING_SIZE.row_count)
SIZES_AND_FITTED_RANKS = [
    (RECORDING_SIZE, 10),
    (RECORDING_SIZE, 2),
    (SURVEY_SIZE, 5),
    (LARGE_SIZE, 10),
    (WIDE_SIZE, 10),
]
LOADING_STRUCTURES = ("dense", "graded", "simple")
MISSING_FRACTION = 0.1
STUDY_RANKS = range(1, 11)
# Rows are simulated in chunks, so that temporary arrays do not dominate the peak memory.
SIMULATION_CHUNK_COUNT = 50
# scikit-learn is timed once on this many cells or more, and three times on fewer.
SINGLE_TIMING_CELL_COUNT = 1e6


def simulate_table(size, structure, seed, missing_fraction=0.0):
    """Simulate rows of a factor model.

    `structure` is "dense" for equally strong factors, "graded" for weaker factors of decreasing strength, or
    "simple" for one factor per variable.
    """
    D = size.variable_count
    L = size.rank
    rng = np.random.default_rng(seed)
    W = rng.normal(size=(D, L))
    sigma2 = rng.uniform(0.5, 1.5, D)
    if structure == "graded":
        W *= np.linspace(1, 0.4, L) / np.sqrt(L)
    elif structure == "simple":
        W = np.eye(L)[np.arange(D) % L] * rng.uniform(0.5, 0.85, (D, 1))
        sigma2 = 1 - (W**2).sum(1)
    Y = np.empty((size.row_count, D))
    for chunk in np.array_split(Y, SIMULATION_CHUNK_COUNT):
        chunk[:] = rng.normal(size=(len(chunk), L)) @ W.T + rng.normal(size=chunk.shape) * np.sqrt(sigma2)
        chunk[rng.random(chunk.shape) < missing_fraction] = np.nan
    return Y


def time_sklearn_fit(Y, rank):
    """Return the log-likelihood, and the seconds with the default BLAS threads and with one."""
    call_count = 3 if Y.size < SINGLE_TIMING_CELL_COUNT else 1
    durations = []
    for thread_count in (None, 1):
        with threadpool_limits(thread_count):
            fit, seconds = time_repeated_calls(lambda: SklearnFactorAnalysis(rank).fit(Y), call_count)
        durations.append(seconds)
    return fit.loglike_[-1], np.array(durations)


def print_timings(label, first_seconds, compiled_seconds, peer_durations, remark):
    peer_text = " ".join(f"{seconds:8.3f} {seconds / compiled_seconds:5.1f}×" for seconds in peer_durations)
    print(f"{label:36} {first_seconds:6.2f} {compiled_seconds:8.4f} {peer_text} {remark}", flush=True)


def compare_fit(label, Y, complete_Y, rank):
    """Time our fit to `Y`, which may have missing cells, and scikit-learn's to `complete_Y`."""
    run_fit = partial(MODEL.fit, Y, rank)
    _, first_seconds = time_call(run_fit)
    fit, compiled_seconds = time_repeated_calls(run_fit, 5)
    peer_log_likelihood, peer_durations = time_sklearn_fit(complete_Y, rank)
    remark = f"{fit.log_likelihood - peer_log_likelihood:+9.3f}" if Y is complete_Y else ""
    print_timings(label, first_seconds, compiled_seconds, peer_durations, remark)


def benchmark_fits(seed):
    print("\nSeconds: first call, compiled, the peer, the peer on one thread; log-likelihood over the peer's")
    for size, rank in SIZES_AND_FITTED_RANKS:
        for structure in LOADING_STRUCTURES:
            Y = simulate_table(size, structure, seed)
            label = f"{size.row_count} × {size.variable_count}, {structure}, rank {rank} of {size.rank}"
            compare_fit(label, Y, Y, rank)


def benchmark_missing_cells(seed):
    print(f"\n{MISSING_FRACTION:.0%} missing, against the peer on the complete data")
    for structure in LOADING_STRUCTURES:
        Y = simulate_table(RECORDING_SIZE, structure, seed, MISSING_FRACTION)
        complete_Y = simulate_table(RECORDING_SIZE, structure, seed)
        compare_fit(structure, Y, complete_Y, RECORDING_SIZE.rank)


def benchmark_study(seed):
    print("\nA study of ranks 1 to 10. The peer fits 1 of the 32 subsets, and its time is scaled up")
    for structure in LOADING_STRUCTURES:
        Y = simulate_table(RECORDING_SIZE, structure, seed)
        run_study = partial(sf.select_rank, MODEL, Y, STUDY_RANKS, progress=False)
        _, first_seconds = time_call(run_study)
        study, compiled_seconds = time_call(run_study)
        peer_results = [time_sklearn_fit(Y[study.subsets[0]], rank) for rank in study.ranks]
        peer_log_likelihoods, peer_durations_by_rank = zip(*peer_results, strict=True)
        log_likelihoods = [study.subset_fit(rank, 0).log_likelihood for rank in study.ranks]
        min_gain = np.subtract(log_likelihoods, peer_log_likelihoods).min()
        peer_durations = sum(peer_durations_by_rank) * len(study.subsets)
        label = f"{structure}, chose {study.rank}"
        print_timings(label, first_seconds, compiled_seconds, peer_durations, f"{min_gain:+9.3f} at least")


def measure_time_and_memory(size, missing_fraction, seed):
    """Return a line of the table. The memory includes the input and compilation, but not the imports."""
    warm_up_size = TableSize(row_count=50, variable_count=5, rank=1)
    MODEL.fit(simulate_table(warm_up_size, "dense", seed), warm_up_size.rank)
    baseline_megabytes = read_resident_megabytes()
    Y = simulate_table(size, "dense", seed, missing_fraction)
    MODEL.fit(Y, size.rank)
    peak_megabytes = read_peak_megabytes() - baseline_megabytes
    _, seconds = time_repeated_calls(lambda: MODEL.fit(Y, size.rank))
    return (
        f"{size.row_count:6} × {size.variable_count:5}, {missing_fraction:3.0%} missing: {seconds:6.3f} s, "
        f"{peak_megabytes:4.0f} MB for {Y.nbytes / BYTES_PER_MEGABYTE:4.0f} MB"
    )


def benchmark_scaling(seed):
    print("\nTime and peak memory at rank 10")
    for size in RECORDING_SIZE, LONG_RECORDING_SIZE, LARGE_SIZE, WIDE_SIZE:
        for missing_fraction in 0, MISSING_FRACTION:
            print(run_in_subprocess(measure_time_and_memory, size, missing_fraction, seed), flush=True)


PARTS = {
    "fits": benchmark_fits,
    "missing": benchmark_missing_cells,
    "study": benchmark_study,
    "scaling": benchmark_scaling,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {list(PARTS)}")
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sf.FitWarning)
    print(describe_machine("jax", "numpy", "scikit-learn"))
    for name in arguments.parts:
        PARTS[name](arguments.seed)


if __name__ == "__main__":
    main()
