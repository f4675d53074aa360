"""Compare the reference study with the same loop over MatCoupLy: time, memory and quality, in one run.

    python benchmarks/reference_study.py [--peer-repeats N] [--data-seed S]

The full peer study takes about ten minutes. With fewer than five repeats its time is scaled up, and
errors are compared on the subsets that it fitted. Needs Linux or macOS, and the extra `test`.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from matcouply.decomposition import parafac2_aoadmm
from measure import BYTES_PER_KIBIBYTE, BYTES_PER_MEGABYTE, describe_machine, time_call, time_repeated_calls

import steadfact as sf
from steadfact.data.simulate import shifting_profiles

RANKS = range(1, 5)
FOLD_COUNT = 5
REPEAT_COUNT = 5
START_COUNT = 5
PEER_OPTIONS = {
    "non_negative": True,
    "n_iter_max": 500,
    "tol": 1e-5,
    "absolute_tol": 1e-4,
    "feasibility_tol": 1e-4,
    "inner_tol": 1e-4,
    "inner_n_iter_max": 5,
    "feasibility_penalty_scale": 5,
}


def compute_relative_error(X, A, B, C):
    return np.linalg.norm(X - np.stack(B) * A[:, None] @ C.T) / np.linalg.norm(X)


def compute_cross_product_deviation(fit):
    """Return the largest relative distance of a BᵢᵀBᵢ from their mean."""
    cross_products = np.array([B.T @ B for B in fit.B])
    mean = cross_products.mean(0)
    return np.linalg.norm(cross_products - mean, axis=(1, 2)).max() / np.linalg.norm(mean)


def run_study(X):
    model = sf.Parafac2(non_negative=True, starts=START_COUNT)
    return sf.select_rank(model, X, RANKS, folds=FOLD_COUNT, repeats=REPEAT_COUNT, progress=False)


def run_study_command(data_path):
    """Run the study from the command line with no compilation cache, and return the chosen rank."""
    options = (
        f"--ranks 1-{RANKS[-1]} --non-negative --folds {FOLD_COUNT} --repeats {REPEAT_COUNT} "
        f"--starts {START_COUNT} --json"
    )
    command = [sys.executable, "-m", "steadfact", "select", data_path, *options.split()]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    process = subprocess.run(command, env=environment, capture_output=True, check=True)
    return json.loads(process.stdout)["rank"]


def read_child_peak_megabytes():
    max_rss = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    # macOS reports bytes, and Linux kibibytes.
    peak_bytes = max_rss if sys.platform == "darwin" else max_rss * BYTES_PER_KIBIBYTE
    return peak_bytes / BYTES_PER_MEGABYTE


def compute_peer_error(X, rank):
    """Return the lowest error of MatCoupLy's starts, feasible or not, which favors it."""
    X = X / np.linalg.norm(X)
    fits = (parafac2_aoadmm(list(X), rank, random_state=seed, **PEER_OPTIONS) for seed in range(START_COUNT))
    return min(compute_relative_error(X, *factors) for _, factors in fits)


def run_peer_study(subsets):
    """Return the peer's error on each subset, by rank."""
    return {rank: [compute_peer_error(X, rank) for X in subsets] for rank in RANKS}


def print_quality_table(study, peer_subsets, peer_errors):
    print("\nrank  error / peer's: mean    worst   lowest entry  worst BᵢᵀBᵢ gap")
    for rank in RANKS:
        fits = [study.subset_fit(rank, index) for index in range(len(study.subsets))]
        # The peer may have fitted only the first subsets.
        errors = [
            compute_relative_error(X, fit.A * fit.weights, fit.B, fit.C)
            for X, fit in zip(peer_subsets, fits, strict=False)
        ]
        ratios = np.divide(errors, peer_errors[rank])
        min_entry = min(matrix.min() for fit in fits for matrix in (fit.weights, fit.A, *fit.B, fit.C))
        max_deviation = max(map(compute_cross_product_deviation, fits))
        print(f"{rank:4} {ratios.mean():21.5f} {ratios.max():8.5f} {min_entry:14.2g} {max_deviation:16.1e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer-repeats", type=int, default=REPEAT_COUNT, choices=range(1, REPEAT_COUNT + 1))
    parser.add_argument("--data-seed", type=int, default=0)
    arguments = parser.parse_args()
    X, _ = shifting_profiles(seed=arguments.data_seed)
    print(describe_machine("jax", "numpy", "matcouply"))

    with tempfile.TemporaryDirectory() as directory:
        data_path = Path(directory, "reference.npy")
        np.save(data_path, X)
        command_rank, command_seconds = time_repeated_calls(partial(run_study_command, data_path))
    peak_megabytes = read_child_peak_megabytes()
    _, first_seconds = time_call(run_study, X)
    study, compiled_seconds = time_repeated_calls(partial(run_study, X))
    print(f"Chosen rank: {study.rank} (command line: {command_rank}); peak memory {peak_megabytes:.0f} MB")

    print("Running MatCoupLy ...", flush=True)
    peer_subsets = [X[indices] for indices in study.subsets[: FOLD_COUNT * arguments.peer_repeats]]
    peer_errors, peer_seconds = time_call(run_peer_study, peer_subsets)
    peer_seconds *= REPEAT_COUNT / arguments.peer_repeats
    print(f"\nMatCoupLy      {peer_seconds:7.1f} s  ({arguments.peer_repeats} of {REPEAT_COUNT} repeats run)")
    durations = {"compiled": compiled_seconds, "first call": first_seconds, "whole process": command_seconds}
    for name, seconds in durations.items():
        print(f"{name:14} {seconds:7.2f} s  {peer_seconds / seconds:4.0f}×")
    print_quality_table(study, peer_subsets, peer_errors)


if __name__ == "__main__":
    main()
