"""Sorted tables keep all their rows, and time series do not. The tables come from benchmarks/row_order.py."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from row_order import EXCHANGEABLE_TABLES, TIME_SERIES, count_effective_rows, draw_table, sort_by_total
from sklearn.datasets import load_iris, load_wine

import steadfact as sf
from steadfact.data.examples import serology

# The constants were tuned on seed 0.
SEED = 2
SETS_PER_KIND = 10
REAL_TABLES = {"serology": serology, "wine": lambda: load_wine().data, "iris": lambda: load_iris().data}


def compute_independent_fraction(kinds):
    is_independent = []
    for kind_index, draw in enumerate(kinds.values()):
        for set_index in range(SETS_PER_KIND):
            Y = draw(np.random.default_rng([SEED, kind_index, set_index]))
            is_independent.append(count_effective_rows(Y) == len(Y))
    return np.mean(is_independent)


def test_sorted_and_grouped_tables_keep_all_rows():
    assert compute_independent_fraction(EXCHANGEABLE_TABLES) >= 0.95


def test_time_series_are_recognized():
    assert compute_independent_fraction(TIME_SERIES) <= 0.05


@pytest.mark.parametrize("name", REAL_TABLES)
def test_real_table_keeps_all_rows_in_its_own_order_and_by_total(name):
    Y = np.asarray(REAL_TABLES[name]())
    assert count_effective_rows(Y) == len(Y)
    assert count_effective_rows(sort_by_total(Y)) == len(Y)


def test_calcium_recording_is_recognized(public_datasets):
    Y = public_datasets["zebrafish"]
    assert count_effective_rows(Y) < len(Y) / 5


@pytest.mark.parametrize("coefficient", [-0.7, 0.4, 0.8])
def test_effective_row_count_matches_bartletts_formula(coefficient):
    Y, _ = draw_table(np.random.default_rng(SEED), coefficient, coefficient, row_counts=[4000])
    expected = 4000 * (1 - coefficient**2) / (1 + coefficient**2)
    assert count_effective_rows(Y) == pytest.approx(expected, rel=0.15)


def test_effective_row_count_follows_slow_noise_under_white_factors():
    # The noise variances have the precision of Bartlett's formula for the noise alone.
    Y, _ = draw_table(np.random.default_rng(SEED), 0, 0.8, row_counts=[4000])
    assert count_effective_rows(Y) == pytest.approx(4000 * (1 - 0.8**2) / (1 + 0.8**2), rel=0.15)


def test_empty_rows_and_constant_columns_do_not_hide_a_time_series():
    Y, _ = draw_table(np.random.default_rng(SEED), 0.8, 0.8, row_counts=[600])
    padded = np.insert(np.insert(Y, 0, 7.0, axis=1), [5, 5, 300], np.nan, axis=0)
    assert count_effective_rows(padded) == pytest.approx(count_effective_rows(Y), rel=0.1)


def test_sorting_changes_neither_posterior_nor_design(table):
    model = sf.FactorAnalysis()
    tables = (table.to_numpy(), sort_by_total(table.to_numpy()))
    original, by_total = (sf.sample(model, Y, 3).idata.posterior["W"].std(("chain", "draw")) for Y in tables)
    assert_allclose(by_total, original, rtol=0.15)
    original_design, by_total_design = (sf.select_rank(model, Y, [3, 4]).design for Y in tables)
    assert str(by_total_design) == str(original_design)
