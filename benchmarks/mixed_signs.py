"""How often PARAFAC2 finds planted mixed signs in A, and what the search costs where A is positive.

python3 run.py python benchmarks/mixed_signs.py --seed 1 [accuracy] [cost]
"""

import argparse
import time
import warnings
from functools import partial
from itertools import product

import numpy as np

import steadfact as sf
from steadfact.data.examples import cytokine_responses
from steadfact.data.simulate import shifting_profiles

RANKS = (2, 3, 4)
# Slices, rows and columns.
SHAPES = ((25, 20, 15), (12, 30, 40))
COSINES = (0.2, 0.5, 0.6, 0.7, 0.8)
# The noise's standard deviation over the signal's.
NOISE_LEVELS = (0.05, 0.2)
# A fit is right if its objective is within this fraction of that of a run from the planted factors.
OBJECTIVE_TOLERANCE = 1e-3
TIMING_REPEATS = 5


def plant_slices(rng, shape, rank, cosine, noise_level, signs=(-1, 1)):
    """Return slices and their (A, B, C). All pairs of profiles have the same cosine."""
    slice_count, row_count, column_count = shape
    A = rng.uniform(0.3, 1.5, (slice_count, rank)) * rng.choice(signs, (slice_count, rank))
    Delta = np.linalg.cholesky(cosine + (1 - cosine) * np.eye(rank)).T
    B = np.linalg.qr(rng.normal(size=(slice_count, row_count, rank))).Q @ Delta
    C = rng.normal(size=(column_count, rank))
    X = B * A[:, None] @ C.T
    return X + noise_level * X.std() * rng.normal(size=X.shape), (A, list(B), C)


def print_accuracy(seed):
    models = {"default": sf.Parafac2(), "starts=5": sf.Parafac2(starts=5)}
    right_counts = {name: dict.fromkeys(COSINES, 0) for name in models}
    settings = list(product(SHAPES, RANKS, COSINES, NOISE_LEVELS))
    for index, (shape, rank, cosine, noise_level) in enumerate(settings):
        X, truth = plant_slices(np.random.default_rng([seed, index]), shape, rank, cosine, noise_level)
        max_objective = sf.Parafac2().fit(X, rank, init=truth).objective * (1 + OBJECTIVE_TOLERANCE)
        for name, model in models.items():
            right_counts[name][cosine] += model.fit(X, rank).objective <= max_objective
    for name, counts in right_counts.items():
        print(f"{name}: right in {sum(counts.values())} of {len(settings)}; by cosine: {counts}")


def measure_time_ratio(run):
    """Return the median time of `run` with the default starts over that with five, taken in turns."""
    seconds = np.zeros((TIMING_REPEATS + 1, 2))
    for repeat, (index, starts) in product(range(len(seconds)), enumerate((None, 5))):
        start_time = time.perf_counter()
        run(sf.Parafac2(starts=starts))
        seconds[repeat, index] = time.perf_counter() - start_time
    # The first repeat compiles.
    return np.median(seconds[1:, 0] / seconds[1:, 1])


def print_cost(seed):
    rng = np.random.default_rng(seed)
    datasets = {
        "planted, rank 3": plant_slices(rng, SHAPES[0], 3, 0.6, 0.2, signs=(1,))[0],
        "shifting profiles": shifting_profiles()[0],
        "cytokines": cytokine_responses(),
    }
    for name, X in datasets.items():
        runs = {f"rank {rank}": partial(sf.Parafac2.fit, data=X, rank=rank) for rank in RANKS}
        runs["study"] = partial(sf.select_rank, data=X, ranks=range(1, 5), repeats=2)
        print(
            name, {label: round(float(measure_time_ratio(run)), 2) for label, run in runs.items()}, flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["accuracy", "cost"])
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sf.FitWarning)
    if "accuracy" in arguments.parts:
        print_accuracy(arguments.seed)
    if "cost" in arguments.parts:
        print_cost(arguments.seed)
