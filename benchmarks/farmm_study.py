"""Compare the FARMM protocol of farmm.toml with the same loop over MatCoupLy, on a sample of its fits.

    python benchmarks/farmm_study.py [--repeats N] [--peer-starts N]

The peer fits the first two subsets at every rank, and its time is scaled to the full protocol.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from matcouply.decomposition import parafac2_aoadmm
from matcouply.penalties import GeneralizedL2Penalty
from measure import describe_machine, time_call
from tensorly.metrics import congruence_coefficient

import steadfact as sf
from steadfact.cli.settings import Settings

DATA_PATH = Path(__file__).parents[2] / "shared/data/parafac2/farmm_microbiome.npz"
CONFIG_PATH = Path(__file__).with_name("farmm.toml")
# These two repeat farmm.toml, so that the peer's fits and the objective use none of the package's code.
PENALTY_STRENGTH = 1e-3
PSEUDOCOUNT = 0.5
PEER_TOLERANCE = 1e-6
PEER_MAX_ITERATIONS = 5000
SECONDS_PER_HOUR = 3600


def load_subset(slice_indices):
    """Load the slices without day 0, as centered log-ratios scaled to unit norm."""
    log_counts = np.log(np.load(DATA_PATH)["X"][slice_indices, 1:] + PSEUDOCOUNT)
    X = log_counts - log_counts.mean(2, keepdims=True)
    return X / np.sqrt(np.nansum(X**2))


def compute_objective(X, A, B, C):
    squared_error = np.nansum((X - np.stack(B) * A[:, None] @ C.T) ** 2)
    ridge_penalty = PENALTY_STRENGTH * ((A**2).sum() + (C**2).sum())
    smoothness_penalty = PENALTY_STRENGTH * (np.diff(B, axis=1) ** 2).sum()
    return (squared_error + ridge_penalty) / 2 + smoothness_penalty


def fit_peer(X, rank, start_count):
    """Return the factors of MatCoupLy's best feasible start, or of its best start if none is feasible."""
    differences = np.diff(np.eye(X.shape[1]), axis=0)
    smoothness_matrix = PENALTY_STRENGTH * differences.T @ differences
    all_factors = []
    feasible_factors = []
    for seed in range(start_count):
        (_, factors), diagnostics = parafac2_aoadmm(
            list(np.nan_to_num(X)),
            rank,
            mask=list(1.0 - np.isnan(X)),
            non_negative={0: True},
            l2_penalty=[PENALTY_STRENGTH, 0, PENALTY_STRENGTH],
            regs=[[], [GeneralizedL2Penalty(smoothness_matrix, validate=False)], []],
            tol=PEER_TOLERANCE,
            n_iter_max=PEER_MAX_ITERATIONS,
            random_state=seed,
            return_errors=True,
        )
        all_factors.append(factors)
        if diagnostics.satisfied_feasibility_condition:
            feasible_factors.append(factors)
    return min(feasible_factors or all_factors, key=lambda factors: compute_objective(X, *factors))


def fit_peer_to_subsets(tensors, rank, start_count):
    return [fit_peer(X, rank, start_count) for X in tensors]


def compute_match_scores(factor_pair, subset_pair, tensor_pair):
    """Return TensorLy's FMS_aB, over the observed rows of the slices in both subsets, and its FMS_C."""
    common_slices = np.intersect1d(*subset_pair)
    C_matrices = []
    profile_matrices = []
    for (A, B, C), slice_indices, X in zip(factor_pair, subset_pair, tensor_pair, strict=True):
        is_compared = np.isin(slice_indices, common_slices)[:, None] & ~np.isnan(X).all(2)
        C_matrices.append(C)
        profile_matrices.append((np.stack(B) * A[:, None])[is_compared])
    modes_by_fit = [[C, profiles] for C, profiles in zip(C_matrices, profile_matrices, strict=True)]
    fms_ab, _ = congruence_coefficient(*modes_by_fit)
    fms_c, _ = congruence_coefficient(*C_matrices)
    return fms_ab, fms_c


def run_protocol(repeat_count):
    """Time the command, and return the study, which is rebuilt from its checkpoint, with the seconds."""
    with tempfile.TemporaryDirectory() as directory:
        options = {"config": CONFIG_PATH, "repeats": repeat_count, "checkpoint": Path(directory, "saved")}
        flags = [f"--{name}={value}" for name, value in options.items()]
        command = [sys.executable, "-m", "steadfact", "select", DATA_PATH, *flags]
        _, seconds = time_call(subprocess.run, command, check=True)
        settings = Settings({"data": DATA_PATH, **options})
        study = sf.select_rank(
            settings.build_model(), settings.dataset, settings.ranks, **settings.get_study_arguments()
        )
    return study, seconds


def compare_with_peer(study, peer_start_count):
    """Print a line for each rank, and return the peer's seconds, scaled to all starts and subsets."""
    subset_pair = study.subsets[:2]
    tensor_pair = [load_subset(slice_indices) for slice_indices in subset_pair]
    total_seconds = 0.0
    print("rank  peer s/start  objective / peer's  FMS_aB, peer's  FMS_C, peer's")
    for rank in study.ranks:
        peer_factors, seconds = time_call(fit_peer_to_subsets, tensor_pair, rank, peer_start_count)
        seconds_per_start = seconds / (len(tensor_pair) * peer_start_count)
        total_seconds += seconds_per_start * study.model.starts * len(study.subsets)
        objective_ratios = []
        for index, X in enumerate(tensor_pair):
            objective = compute_objective(X, *study.subset_fit(rank, index).unnormalized)
            objective_ratios.append(objective / compute_objective(X, *peer_factors[index]))
        # A rank's first row of scores compares the first two subsets.
        scores = study.scores[study.scores["rank"] == rank].iloc[0]
        peer_fms_ab, peer_fms_c = compute_match_scores(peer_factors, subset_pair, tensor_pair)
        values = [*objective_ratios, scores["fms"], peer_fms_ab, scores["fms_c"], peer_fms_c]
        values_text = "  ".join(f"{value:.5f}" for value in values)
        print(f"{rank:4} {seconds_per_start:12.1f}   {values_text}", flush=True)
    return total_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--peer-starts", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sf.FitWarning)
    print(describe_machine("jax", "numpy", "matcouply"), flush=True)
    study, seconds = run_protocol(arguments.repeats)
    print(f"\nWhole process: {seconds:.0f} s")
    peer_seconds = compare_with_peer(study, arguments.peer_starts)
    print(f"MatCoupLy, scaled: {peer_seconds / SECONDS_PER_HOUR:.1f} h, {peer_seconds / seconds:.0f}×")


if __name__ == "__main__":
    main()
