"""Detection of outlying rows, duplicated rows and dependent columns, on planted cases."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import detrend, savgol_filter

from steadfact.screening.dependent_columns import find_dependent_columns, find_offset_direction
from steadfact.screening.duplicated_rows import find_duplicated_rows
from steadfact.screening.outlying_rows import find_outlying_rows

SHAPES = [(300, 12), (60, 24), (40, 500), (2000, 6)]


def draw_rows(row_count, column_count, seed=0):
    """Return rows of three factors with simple structure and loadings of 0.7."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(row_count, 3))[:, np.arange(column_count) % 3]
    return 0.7 * (scores + rng.normal(size=(row_count, column_count)))


def draw_ratings(row_count, column_count, thresholds=(-1.3, -0.45, 0.45, 1.3), seed=0):
    return np.digitize(draw_rows(row_count, column_count, seed), thresholds).astype(float)


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize("offset", [0, 5])
@pytest.mark.parametrize("shape", SHAPES)
def test_multiplied_rows_are_outlying(shape, offset, missing_fraction):
    rows = draw_rows(*shape) + offset
    rows[np.random.default_rng(1).uniform(size=shape) < missing_fraction] = np.nan
    assert not find_outlying_rows(rows).size

    rows[[3, 17, 20]] *= [[30], [1000], [100]]

    assert_array_equal(find_outlying_rows(rows * np.logspace(-100, 100, shape[1])), [3, 17, 20])


@pytest.mark.parametrize("shape", [(300, 12), (200, 300)])
def test_rare_events_of_real_component_are_not_outlying(shape):
    rng = np.random.default_rng(0)
    rows = draw_rows(*shape)
    rows[:6] += rng.uniform(20, 30, (6, 1)) * rng.normal(size=shape[1])

    assert not find_outlying_rows(rows).size


def test_identical_outliers_do_not_mask_each_other():
    rows = draw_ratings(300, 8)
    rows[:6] = 99

    assert_array_equal(find_outlying_rows(rows), range(6))


def test_only_endorsement_of_rare_item_is_not_outlying():
    rows = draw_ratings(500, 9)
    rows[:, 0] = np.arange(500) == 7

    assert not find_outlying_rows(rows).size


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(draw_rows(300, 12), id="continuous"),
        pytest.param(draw_ratings(300, 20), id="ratings"),
        pytest.param(np.where(draw_rows(300, 12, seed=1) > 1, np.nan, draw_rows(300, 12)), id="missing"),
    ],
)
def test_appended_copies_are_duplicates(rows):
    assert_array_equal(find_duplicated_rows(np.vstack([rows, rows[10:40], rows[10:15]])), np.arange(300, 335))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("shape", "thresholds"), [((1000, 5), [0]), ((2000, 9), [-1.3, -0.45, 0.45, 1.3]), ((800, 20), [1.3])]
)
def test_discrete_rows_that_are_equal_by_chance_are_not_duplicates(shape, thresholds, seed):
    rows = draw_ratings(*shape, thresholds, seed)

    assert len(np.unique(rows, axis=0)) < len(rows)
    assert not find_duplicated_rows(rows).size
    assert_array_equal(find_duplicated_rows(np.vstack([rows, rows])).size, len(rows))


def test_rankings_that_are_equal_by_chance_are_not_duplicates():
    assert not find_duplicated_rows(draw_rows(1000, 6).argsort(1).astype(float)).size


def test_empty_and_silent_rows_are_not_duplicates():
    rows = draw_rows(100, 6)
    rows[:5] = np.nan
    rows[5:20] = 0

    assert not find_duplicated_rows(rows).size


RATINGS = draw_ratings(300, 12)
SUBSCALES = np.column_stack([RATINGS[:, index::3].sum(1) for index in range(3)])


@pytest.mark.parametrize(
    "computed",
    [
        pytest.param(RATINGS.sum(1), id="total"),
        pytest.param(RATINGS.mean(1).round(1), id="rounded mean"),
        pytest.param(RATINGS[:, 0] + RATINGS[:, 3], id="sum of two"),
        pytest.param(RATINGS @ np.resize([1, 1, -1], 12), id="reversed items"),
        pytest.param(6 - RATINGS[:, 4], id="reversed copy"),
        pytest.param(RATINGS @ np.linspace(0.5, 1.5, 12), id="weighted score"),
        pytest.param(np.column_stack([SUBSCALES / 4, RATINGS.mean(1)]), id="means"),
        pytest.param(SUBSCALES, id="subscales"),
        pytest.param(np.column_stack([SUBSCALES, RATINGS.sum(1)]), id="subscales and total"),
    ],
)
def test_appended_composites_are_computed_columns(computed):
    rows = np.column_stack([RATINGS, computed])
    rows[:30, 2] = np.nan

    dependent = find_dependent_columns(rows)

    assert_array_equal(dependent.computed, np.arange(12, rows.shape[1]))
    assert not dependent.ambiguous.size


def test_total_is_found_before_its_items():
    assert_array_equal(find_dependent_columns(np.column_stack([RATINGS.sum(1), RATINGS])).computed, [0])


def test_total_of_observed_cells_is_found_without_complete_rows():
    rows = draw_ratings(300, 40) + 1
    rows[np.random.default_rng(0).uniform(size=rows.shape) < 0.1] = np.nan

    assert_array_equal(find_dependent_columns(np.column_stack([rows, np.nansum(rows, 1)])).computed, [40])


def test_copy_is_found_in_wide_table():
    rows = draw_rows(40, 500)
    rows[:, 300] = 3 * rows[:, 20] + 1

    assert_array_equal(find_dependent_columns(rows).computed, [300])


def test_dummy_codes_are_ambiguous():
    dependent = find_dependent_columns(np.column_stack([RATINGS, np.eye(3)[np.arange(300) % 3]]))

    assert_array_equal(dependent.ambiguous, [12, 13, 14])


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(draw_rows(300, 12), id="ordinary"),
        pytest.param(draw_rows(25, 24), id="nearly square"),
        pytest.param(draw_rows(300, 3) @ draw_rows(3, 12), id="no noise"),
        pytest.param(draw_rows(300, 3).repeat(2, 1) + 0.005 * draw_rows(300, 6, seed=1), id="little noise"),
        pytest.param(savgol_filter(draw_rows(300, 80), 7, 2), id="smoothed"),
        pytest.param(detrend(draw_rows(300, 80)), id="detrended"),
        pytest.param(draw_rows(300, 12) - draw_rows(300, 12).mean(1, keepdims=True), id="average reference"),
    ],
)
def test_other_columns_are_not_dependent(rows):
    dependent = find_dependent_columns(rows)

    assert not dependent.computed.size
    assert not dependent.ambiguous.size


def test_offset_direction_follows_scaling_of_columns():
    rows = draw_rows(300, 12)
    scales = np.linspace(1, 5, 12)

    direction = find_offset_direction((rows - rows.mean(1, keepdims=True)) * scales + 3)

    assert_allclose(direction / direction[0], scales)
    assert find_offset_direction(rows) is None
    assert find_offset_direction(np.column_stack([rows, rows.sum(1)])) is None
