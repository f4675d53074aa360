"""How often sorted tables keep all their rows, and how often time series are recognized.

python3 run.py python benchmarks/row_order.py --seed 1
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

from steadfact.data.examples import serology
from steadfact.factor.sufficient_statistics import compute_statistics
from steadfact.factor.validation import validate_rows
from steadfact.metrics.serial_dependence import estimate_effective_sample_size

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "factor"
ROW_COUNTS = (150, 300, 600, 2000)
BURN_IN_STEPS = 2000


def draw_autoregressive(rng, row_count, column_count, coefficient):
    """Return stationary AR(1) columns of unit variance."""
    innovations = rng.normal(size=(BURN_IN_STEPS + row_count, column_count)) * np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], innovations, axis=0)[BURN_IN_STEPS:]


def draw_table(rng, factor_coefficient=0.0, noise_coefficient=0.0, row_counts=ROW_COUNTS):
    """Return rows of a random size with one to five factors, and the loadings."""
    row_count = rng.choice(row_counts)
    rank = rng.integers(1, 6)
    variable_count = rank * rng.integers(4, 9)
    W = np.eye(rank)[np.arange(variable_count) % rank] * rng.uniform(0.55, 0.9, (variable_count, 1))
    factors = draw_autoregressive(rng, row_count, rank, factor_coefficient)
    noise = draw_autoregressive(rng, row_count, variable_count, noise_coefficient)
    return factors @ W.T + noise * np.sqrt(1 - (W**2).sum(1)), W


def draw_groups(rng, group_count):
    """Return rows whose factors and variables have a mean for each group, and the groups in order."""
    Y, W = draw_table(rng)
    groups = np.sort(rng.choice(group_count, len(Y), p=rng.dirichlet(np.full(group_count, 8))))
    factor_means = rng.normal(size=(group_count, W.shape[1])) * rng.uniform(0.5, 2)
    group_means = factor_means @ W.T + 0.3 * rng.normal(size=(group_count, len(W)))
    return Y + group_means[groups], groups


def sort_by_total(Y):
    return Y[np.argsort(Y.sum(1))]


def sort_by_columns(Y):
    return Y[np.lexsort(Y.T)]


def sort_within_groups(Y, groups):
    return Y[np.lexsort((Y.sum(1), groups))]


def to_ratings(Y):
    return np.clip(np.round(1.3 * Y + 3), 1, 5)


def mask_cells(rng, Y):
    return np.where(rng.random(Y.shape) < 0.1, np.nan, Y)


EXCHANGEABLE_TABLES = {
    "random order": lambda rng: draw_table(rng)[0],
    "by a column": lambda rng: sort_by_columns(draw_table(rng)[0]),
    "by the total": lambda rng: sort_by_total(draw_table(rng)[0]),
    "log-normal, by the total": lambda rng: sort_by_total(np.exp(draw_table(rng)[0])),
    "ratings, by every column": lambda rng: sort_by_columns(to_ratings(draw_table(rng)[0])),
    "10% missing, by the total": lambda rng: mask_cells(rng, sort_by_total(draw_table(rng)[0])),
    "2 groups": lambda rng: draw_groups(rng, 2)[0],
    "4 groups": lambda rng: draw_groups(rng, 4)[0],
    "10 groups": lambda rng: draw_groups(rng, 10)[0],
    "3 groups, then by the total": lambda rng: sort_within_groups(*draw_groups(rng, 3)),
}
TIME_SERIES = {
    "AR(0.5)": lambda rng: draw_table(rng, 0.5, 0.5)[0],
    "AR(0.8)": lambda rng: draw_table(rng, 0.8, 0.8)[0],
    "AR(0.97)": lambda rng: draw_table(rng, 0.97, 0.97)[0],
    "AR(0.8), 10% missing": lambda rng: mask_cells(rng, draw_table(rng, 0.8, 0.8)[0]),
    "AR(0.8) noise, white factors": lambda rng: draw_table(rng, 0, 0.8)[0],
    "AR(0.8) factors, white noise": lambda rng: draw_table(rng, 0.8)[0],
    "AR(0.97) factors, white noise": lambda rng: draw_table(rng, 0.97)[0],
    "AR(0.995) factors, white noise": lambda rng: draw_table(rng, 0.995, row_counts=(600, 2000))[0],
}


def load_real_tables():
    tables = {
        "serology": serology().to_numpy(),
        "wine": load_wine().data,
        "iris": load_iris().data,
        "breast cancer": load_breast_cancer().data,
        "Holzinger": pd.read_csv(SHARED_DIRECTORY / "holzinger_swineford.csv")
        .filter(regex=r"^x\d$")
        .to_numpy(),
        "bfi": pd.read_csv(SHARED_DIRECTORY / "bfi.csv").filter(regex=r"^[ACENO]\d$").to_numpy(),
    }
    sorted_tables = {f"{name}, by the total": Y[np.argsort(np.nansum(Y, 1))] for name, Y in tables.items()}
    return tables | sorted_tables | {"zebrafish": np.load(SHARED_DIRECTORY / "zebrafish_calcium.npz")["X"]}


def count_effective_rows(Y):
    rows = validate_rows(Y, copy=False)
    return estimate_effective_sample_size(rows.Y, compute_statistics(rows)).row_count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sets", type=int, default=100)
    arguments = parser.parse_args()
    print("| rows | sets that keep every row |\n|---|---|")
    for kind_index, (name, draw) in enumerate((EXCHANGEABLE_TABLES | TIME_SERIES).items()):
        tables = (draw(np.random.default_rng([arguments.seed, kind_index, i])) for i in range(arguments.sets))
        print(f"| {name} | {sum(count_effective_rows(Y) == len(Y) for Y in tables)} of {arguments.sets} |")
    for name, Y in load_real_tables().items():
        print(f"{name}: {len(Y)} rows count as {count_effective_rows(Y)}")


if __name__ == "__main__":
    main()
