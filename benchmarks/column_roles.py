"""How often `sf.read` gives a simulated table's variables, asks a question, or gives something else.

    python benchmarks/column_roles.py [--first-seed N] [--set-count N]

The thresholds were chosen on seeds below 1000. It takes about a minute.
"""

import argparse

import numpy as np
import pandas as pd
from markdown_tables import print_header, print_row

import steadfact as sf

SCALES = [(1, 4), (1, 5), (1, 6), (1, 7), (0, 1), (0, 3), (0, 4), (0, 10), (-3, 3)]
AGREEMENT = np.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])
OUTCOMES = ("right", "error", "wrong")


def simulate_responses(rng):
    """Return standardized variables that each load 0.4 to 0.85 on one of up to four factors."""
    row_count = rng.choice([50, 150, 500, 2000])
    column_count = rng.choice([6, 12, 25, 60])
    factor_count = rng.integers(1, min(4, column_count // 3) + 1)
    loadings = rng.uniform(0.4, 0.85, column_count) * rng.choice([1, 1, 1, -1], column_count)
    factors = rng.normal(size=(row_count, factor_count))[:, np.arange(column_count) % factor_count]
    return factors * loadings + rng.normal(size=factors.shape) * np.sqrt(1 - loadings**2)


def name_columns(rng, values):
    """Return a table whose names share no stem."""
    names = ["".join(rng.choice(list("bdfgklmpvz"), 8)) for _ in range(values.shape[1])]
    return pd.DataFrame(values, columns=names)


def simulate_ratings(rng, scale=None):
    low, high = scale or SCALES[rng.integers(len(SCALES))]
    responses = simulate_responses(rng)
    responses += rng.normal(0, 0.5, responses.shape[1])
    thresholds = np.linspace(-2, 2, high - low + 2)[1:-1]
    return name_columns(rng, low + np.digitize(responses, thresholds))


def make_ratings(rng):
    ratings = simulate_ratings(rng)
    return ratings, ratings


def make_counts(rng):
    responses = simulate_responses(rng)
    log_rates = rng.normal(rng.uniform(-2, 4), rng.uniform(0.1, 2), responses.shape[1])
    counts = name_columns(rng, rng.poisson(np.exp(log_rates + rng.uniform(0.2, 1) * responses)))
    return counts, counts


def make_mixed_units(rng):
    responses = simulate_responses(rng)
    units = 10 ** rng.uniform(-1, 3.5, responses.shape[1])
    values = (responses + rng.uniform(0, 8, len(units))) * units
    measurements = name_columns(rng, np.where(rng.random(len(units)) < 0.5, values.round(), values.round(2)))
    return measurements, measurements


def add_metadata(rng, items):
    """Add a counter, a duration, a position and an age, under names that say nothing."""
    row_count = len(items)
    return items.assign(
        V1=np.arange(row_count) + 1001,
        V2=rng.lognormal(6, 0.6, row_count).round(),
        V3=rng.uniform(-60, 60, row_count).round(4),
        V4=rng.integers(18, 80, row_count),
    )


def make_ratings_with_metadata(rng):
    ratings = simulate_ratings(rng)
    return add_metadata(rng, ratings), ratings


def make_worded_answers(rng):
    ratings = simulate_ratings(rng, (1, 5))
    return add_metadata(rng, ratings.apply(lambda column: AGREEMENT[column - 1])), ratings


def insert_code(rng, ratings, code):
    is_code = rng.random(ratings.shape) < rng.choice([0.005, 0.02, 0.08])
    is_code[0, 0] = True
    return ratings.mask(is_code, code), ratings.mask(is_code)


def make_detached_code(rng):
    return insert_code(rng, simulate_ratings(rng, SCALES[rng.integers(7)]), rng.choice([9, -1, -7, -9, 66]))


def make_adjacent_code(rng):
    return insert_code(rng, simulate_ratings(rng, (1, 7)), 8)


CASES = {
    "clean ratings": make_ratings,
    "clean counts": make_counts,
    "clean mixed units, half of them whole numbers": make_mixed_units,
    "ratings with four unnamed other columns": make_ratings_with_metadata,
    "the same, worded": make_worded_answers,
    "undeclared 9, −1, −7, −9 or 66": make_detached_code,
    "undeclared 8 beside 1 to 7": make_adjacent_code,
}


def classify_outcome(make_table, seed):
    table, expected = make_table(np.random.default_rng(seed))
    try:
        actual = sf.read(table).data
    except ValueError:
        return "error"
    return "right" if np.array_equal(actual, expected, equal_nan=True) else "wrong"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--set-count", type=int, default=500)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.set_count)
    print_header("table", *OUTCOMES)
    for name, make_table in CASES.items():
        outcomes = [classify_outcome(make_table, seed) for seed in seeds]
        print_row(name, *map(outcomes.count, OUTCOMES))


if __name__ == "__main__":
    main()
