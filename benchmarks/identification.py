"""How often factor analysis refuses unidentified models, and identified ones.

    python benchmarks/identification.py [--first-seed N] [--set-count N]

Each set has 400 rows, and 18 variables on three uncorrelated factors with loadings from 0.5 to 0.85. The
thresholds were chosen on seeds below 1000. It takes about five minutes.
"""

import argparse
import warnings
from functools import partial

import numpy as np
from markdown_tables import print_header, print_row

import steadfact as sf

ROW_COUNT = 400
VARIABLE_COUNT = 18
FACTOR_COUNT = 3
DROPOUT_COUNT = 40
# A fit is wrong if one of its correlations differs from the planted one by more than this.
MAX_CORRELATION_ERROR = 0.4


def simulate_items(rng):
    """Return the rows and their planted correlations. Variable d loads on factor d mod 3."""
    W = np.tile(np.eye(FACTOR_COUNT), (VARIABLE_COUNT // FACTOR_COUNT, 1))
    W *= rng.uniform(0.5, 0.85, (VARIABLE_COUNT, 1))
    correlation = W @ W.T
    np.fill_diagonal(correlation, 1)
    return rng.multivariate_normal(np.zeros(VARIABLE_COUNT), correlation, ROW_COUNT), correlation


def split_forms(Y, rng, shared_columns):
    first_form, second_form = np.array_split(np.setdiff1d(range(VARIABLE_COUNT), shared_columns), 2)
    Y[: ROW_COUNT // 2, second_form] = np.nan
    Y[ROW_COUNT // 2 :, first_form] = np.nan
    return Y


def omit_one_of_three_blocks(Y, rng):
    is_missing = np.arange(ROW_COUNT)[:, None] % 3 == np.arange(VARIABLE_COUNT) * 3 // VARIABLE_COUNT
    return np.where(is_missing, np.nan, Y)


def mask_half_of_cells(Y, rng):
    return np.where(rng.random(Y.shape) < 0.5, np.nan, Y)


def add_flags(Y, rng, max_answer_count):
    answer_counts = np.full(ROW_COUNT, VARIABLE_COUNT)
    answer_counts[:DROPOUT_COUNT] = rng.integers(0, max_answer_count + 1, DROPOUT_COUNT)
    Y[np.arange(VARIABLE_COUNT) >= answer_counts[:, None]] = np.nan
    return np.column_stack([Y, answer_counts, answer_counts == VARIABLE_COUNT])


def keep_rows(Y, rng):
    return Y


# The name, the function that makes the data, the prior and the rank.
CASES = [
    ("unidentified: forms share 1 column", partial(split_forms, shared_columns=[0]), None, 3),
    ("unidentified: forms share 2 columns", partial(split_forms, shared_columns=[0, 1]), None, 3),
    ("unidentified: 3 shared columns on 2 factors", partial(split_forms, shared_columns=[0, 1, 3]), None, 3),
    ("unidentified: flags, empty dropouts", partial(add_flags, max_answer_count=0), None, 3),
    ("unidentified: flags, partial dropouts", partial(add_flags, max_answer_count=9), None, 3),
    ("unidentified: 3 anchors on 2 factors", keep_rows, sf.Triangular(anchors=[0, 1, 3]), 3),
    ("forms share 3 columns", partial(split_forms, shared_columns=range(3)), None, 3),
    ("forms share 6 columns", partial(split_forms, shared_columns=range(6)), None, 3),
    ("forms share 6 columns, rank 5", partial(split_forms, shared_columns=range(6)), None, 5),
    ("three-form design", omit_one_of_three_blocks, None, 3),
    ("half of the cells missing", mask_half_of_cells, None, 3),
    ("3 anchors on 3 factors", keep_rows, sf.Triangular(anchors=range(3)), 3),
    ("4 anchors, rank 4", keep_rows, sf.Triangular(anchors=range(4)), 4),
]


def classify_fit(make_data, prior, rank, seed):
    rng = np.random.default_rng(seed)
    Y, expected = simulate_items(rng)
    try:
        fit = sf.FactorAnalysis(prior=prior, max_iter=500).fit(make_data(Y, rng), rank)
    except ValueError:
        return "refused"
    correlation = fit.covariance() / np.outer(fit.scale, fit.scale)
    errors = correlation[:VARIABLE_COUNT, :VARIABLE_COUNT] - expected
    return "wrong" if abs(errors).max() > MAX_CORRELATION_ERROR else "right"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--set-count", type=int, default=30)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sf.FitWarning)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.set_count)
    outcomes = ("refused", "right", "wrong")
    print_header("case", *outcomes)
    for name, *case in CASES:
        results = [classify_fit(*case, seed) for seed in seeds]
        print_row(name, *map(results.count, outcomes))


if __name__ == "__main__":
    main()
