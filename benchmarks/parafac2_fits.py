"""Compare PARAFAC2 fits of five starts with MatCoupLy's (constrained) and TensorLy's (unconstrained).

    python benchmarks/parafac2_fits.py [--data-seed S] [--peer-starts N] [NAME ...]

With fewer than five starts a peer's time is scaled up; with none, it does not run. Peers stop at about our
tolerance, which is looser than their defaults, and use one BLAS thread, on which TensorLy is faster here.
Real data other than the bike data are read from ../shared/data.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matcouply.data import get_bike_data
from matcouply.decomposition import parafac2_aoadmm
from measure import describe_machine, time_call, time_repeated_calls
from tensorly.decomposition import parafac2
from tensorly.parafac2_tensor import parafac2_to_slices
from threadpoolctl import threadpool_limits

import steadfact as sf
from steadfact.data.simulate import shifting_profiles

DATA_DIRECTORY = Path(__file__).parents[2] / "shared/data/parafac2"
START_COUNT = 5
# These stop each peer at about the accuracy of our default tolerance.
MATCOUPLY_TOLERANCE = 1e-6
TENSORLY_TOLERANCE = 1e-7
# As in farmm.toml.
FARMM_PSEUDOCOUNT = 0.5


class BenchmarkInput(NamedTuple):
    load_slices: Callable
    rank: int
    non_negative_modes: str = "ABC"  # of the constrained fit


def load_archive(name):
    """Load a three-way array, or ragged slices that are stored stacked with their lengths."""
    archive = np.load(DATA_DIRECTORY / f"{name}.npz")
    if "X" in archive:
        return archive["X"]
    return np.split(archive["data"], np.cumsum(archive["lengths"])[:-1])


def load_farmm():
    """Load the centered log-ratios of the counts, without day 0."""
    log_counts = np.log(load_archive("farmm_microbiome")[:, 1:] + FARMM_PSEUDOCOUNT)
    return log_counts - log_counts.mean(2, keepdims=True)


def load_bike():
    return [get_bike_data()[city].to_numpy(float) for city in ("oslo", "trondheim", "bergen")]


def simulate_slices(shape, rank, seed):
    """Simulate shifting profiles with components of equal strength."""
    slices, _ = shifting_profiles(shape, [1] * rank, seed=seed)
    return slices


def make_inputs(seed):
    return {
        "100 × 200 × 300": BenchmarkInput(partial(simulate_slices, (100, 200, 300), 5, seed), rank=5),
        "1000 × 30 × 50": BenchmarkInput(partial(simulate_slices, (1000, 30, 50), 3, seed), rank=3),
        "bike": BenchmarkInput(load_bike, rank=4),
        "amino": BenchmarkInput(partial(load_archive, "amino_fluorescence"), rank=3),
        "goldenrod": BenchmarkInput(partial(load_archive, "goldenrod_hplc_dad"), rank=3),
        "nylon": BenchmarkInput(partial(load_archive, "nylon_batches"), rank=3),
        "farmm": BenchmarkInput(load_farmm, rank=3, non_negative_modes="A"),
        "sugar": BenchmarkInput(partial(load_archive, "sugar_fluorescence"), rank=4),
    }


def compute_relative_error(slices, reconstructed_slices):
    X = np.vstack(slices)
    return np.sqrt(np.nansum((X - np.vstack(reconstructed_slices)) ** 2) / np.nansum(X**2))


def fit_peer(slices, rank, non_negative_modes, seed):
    """Run one start, and return a function that reconstructs the slices, which then need not be timed."""
    mask = None
    if any(np.isnan(X).any() for X in slices):
        mask = [1.0 - np.isnan(X) for X in slices]
        slices = [np.nan_to_num(X) for X in slices]
    if not non_negative_modes:
        decomposition = parafac2(slices, rank, mask=mask, tol=TENSORLY_TOLERANCE, random_state=seed)
        return partial(parafac2_to_slices, decomposition)
    is_non_negative = [mode in non_negative_modes for mode in "ABC"]
    decomposition = parafac2_aoadmm(
        slices, rank, non_negative=is_non_negative, mask=mask, tol=MATCOUPLY_TOLERANCE, random_state=seed
    )
    return decomposition.to_matrices


def compare_fit(slices, rank, non_negative_modes, peer_start_count):
    """Return the table's cells from "held" onward."""
    run_fit = partial(sf.Parafac2(non_negative=non_negative_modes, starts=START_COUNT).fit, slices, rank)
    _, first_seconds = time_call(run_fit)
    fit, compiled_seconds = time_repeated_calls(run_fit)
    error = compute_relative_error(slices, fit.reconstruct())
    cells = [
        non_negative_modes or "none",
        fit.status.name.lower(),
        f"{error:.6f}",
        f"{first_seconds:.1f}",
        f"{compiled_seconds:.2f}",
    ]
    if peer_start_count == 0:
        return cells
    with threadpool_limits(1):
        peer_fits, peer_seconds = time_call(
            lambda: [fit_peer(slices, rank, non_negative_modes, seed) for seed in range(peer_start_count)]
        )
    peer_seconds *= START_COUNT / peer_start_count
    peer_error = min(compute_relative_error(slices, reconstruct()) for reconstruct in peer_fits)
    speedup = peer_seconds / compiled_seconds
    return [*cells, f"{error / peer_error:.5f}", f"{peer_seconds:.1f}", f"{speedup:.0f}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="Run only the inputs whose names start with one of these.")
    parser.add_argument("--data-seed", type=int, default=0)
    parser.add_argument("--peer-starts", type=int, default=START_COUNT, choices=range(START_COUNT + 1))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sf.FitWarning)
    print(describe_machine("jax", "numpy", "matcouply", "tensorly"))
    print("| data | rank | held | status | error | first, s | compiled, s | ratio | peer, s | speed-up |")
    for name, benchmark_input in make_inputs(arguments.data_seed).items():
        if arguments.names and not name.startswith(tuple(arguments.names)):
            continue
        slices = list(benchmark_input.load_slices())
        for non_negative_modes in benchmark_input.non_negative_modes, "":
            cells = compare_fit(slices, benchmark_input.rank, non_negative_modes, arguments.peer_starts)
            print(f"| {name} | {benchmark_input.rank} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
