"""Simulated questionnaires, and the columns that survey platforms add to them."""

import numpy as np
import pandas as pd

AGREEMENT = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"]


def simulate_ratings(seed=0, row_count=200, item_count=9, low=1, high=5):
    """Return items q1, q2, ... that load 0.75 on one of three factors."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(row_count, 3))
    responses = 0.75 * factors[:, np.arange(item_count) % 3] + 0.66 * rng.normal(size=(row_count, item_count))
    thresholds = np.linspace(-1.9, 1.9, high - low + 2)[1:-1]
    return pd.DataFrame(
        low + np.digitize(responses, thresholds), columns=range(1, item_count + 1)
    ).add_prefix("q")


def simulate_metadata(seed=0, row_count=200):
    """Return numeric columns that are not items, with the names that Qualtrics gives them."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "Status": 0,
            "Progress": rng.choice([100, 100, 100, 87], row_count),
            "Duration (in seconds)": rng.integers(90, 2000, row_count),
            "Finished": rng.choice([1, 1, 1, 0], row_count),
            "LocationLatitude": rng.uniform(-60, 60, row_count).round(4),
            "LocationLongitude": rng.uniform(-170, 170, row_count).round(4),
            "age": rng.integers(18, 80, row_count),
        }
    )


def insert_codes(table, codes, fraction=0.05, seed=0):
    """Return the table with random cells replaced by `codes`, and the same with those cells missing."""
    rng = np.random.default_rng(seed)
    is_replaced = rng.random(table.shape) < fraction
    return table.mask(is_replaced, rng.choice(codes, table.shape)), table.mask(is_replaced)


def convert_to_words(ratings, answers):
    return ratings.map(lambda rating: answers[rating - 1])
