"""Declared and undeclared codes for a missing value."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from steadfact import read
from tests.surveys import insert_codes, simulate_ratings


@pytest.mark.parametrize(
    ("low", "high", "codes"),
    [
        *((1, 5, [code]) for code in (8, 9, -1, -7, -9, 66, 0, 6)),
        (1, 5, [8, 9]),
        (1, 6, [7, 8]),
        (1, 7, [9]),
        (1, 7, [8, 9]),
        (0, 3, [-1]),
        (0, 1, [9]),
        (-3, 3, [-9]),
        (0, 10, [66]),
        (0, 100, [-1]),
        (0, 100, [-99]),
        (0, 1, [-1]),
    ],
)
def test_code_beside_scale_raises_until_declared(low, high, codes):
    coded, expected = insert_codes(simulate_ratings(low=low, high=high), codes)
    argument = codes if len(codes) > 1 else codes[0]

    with pytest.raises(ValueError, match=re.escape(f"missing={argument} ")):
        read(coded)
    assert_array_equal(read(coded, missing=codes).data, expected)
    assert_array_equal(read(coded, missing="NA").data, coded)


@pytest.mark.parametrize(("declared", "other"), [(-99, 9), (8, 9), (9, 99)])
def test_code_is_found_after_another_was_declared(declared, other):
    coded, _ = insert_codes(simulate_ratings(), [declared, other])

    with pytest.raises(ValueError, match=f"missing={other} "):
        read(coded, missing=declared)


def test_single_code_in_a_long_table_is_found():
    ratings = simulate_ratings(row_count=5000)
    ratings.loc[4321, "q3"] = 9

    with pytest.raises(ValueError, match=r"'q3' hold 9"):
        read(ratings)
    assert read(ratings, missing="q3=NA").data.loc[4321, "q3"] == 9


@pytest.mark.parametrize("high", [4, 6, 7, 8, 9, 10])
@pytest.mark.parametrize("row_count", [30, 1000])
def test_clean_scale_has_no_code(high, row_count):
    ratings = simulate_ratings(high, row_count, item_count=20, low=high % 2, high=high)
    assert_array_equal(read(ratings).data, ratings)


@pytest.fixture
def iq():
    return np.random.default_rng(0).normal(100, 15, 200).round()


def test_code_inside_a_range_is_kept(iq):
    coded, expected = insert_codes(simulate_ratings(), [99])

    fitted = read(coded.assign(iq=iq), missing=99, columns="*")
    excluded = read(coded.assign(iq=iq), missing=99)

    assert 99 in iq
    assert_array_equal(fitted.data, expected.assign(iq=iq))
    assert "Kept 99 in 'iq'" in repr(fitted)
    assert_array_equal(excluded.covariates["iq"], iq)


def test_frequent_code_inside_a_range_must_be_declared_for_its_column(table, iq):
    iq[:40] = 99
    scores = table[:200].assign(iq=iq)

    with pytest.raises(ValueError, match="missing='iq=99'"):
        read(scores, missing=99)
    assert_array_equal(read(scores, missing="iq=99").data["iq"].isna(), iq == 99)


def test_code_that_ends_another_block_must_be_declared_for_its_columns():
    coded, expected = insert_codes(simulate_ratings(), [9])
    nine_point = simulate_ratings(1, item_count=6, high=9).add_prefix("long_")

    with pytest.raises(ValueError, match="could be a measurement"):
        read(coded.join(nine_point), missing=9)
    assert_array_equal(read(coded.join(nine_point), missing="q*=9").data, expected.join(nine_point))


def test_adjacent_code_is_masked_although_an_item_lacks_the_highest_level():
    ratings = simulate_ratings(high=7)
    ratings["q1"] = ratings["q1"].clip(upper=5)
    coded, expected = insert_codes(ratings, [8])

    assert_array_equal(read(coded, missing=8).data, expected)


def test_codes_joined_by_a_comma_raise():
    with pytest.raises(ValueError, match="'8,9' is ambiguous"):
        read(simulate_ratings(), missing="8,9")


def test_exact_code_among_continuous_values_is_missing(table):
    coded, expected = insert_codes(table, [5])
    assert_array_equal(read(coded, missing=5).data, expected)


@pytest.mark.parametrize("missing", [{"q1:q3": 5, "q4": "n.d."}, ["q1:q3=5", "q4=n.d."]])
def test_codes_apply_to_chosen_columns(missing):
    ratings = simulate_ratings()
    expected = ratings.mask((ratings == 5) & (np.arange(9) < 3))
    expected["q4"] = ratings["q4"].where(ratings.index > 3)
    ratings["q4"] = ratings["q4"].astype(str).where(ratings.index > 3, "n.d.")

    assert_array_equal(read(ratings, missing=missing).data, expected)


def test_code_for_unknown_column_raises():
    with pytest.raises(ValueError, match=r"No column is named 'z' \(missing=\)"):
        read(simulate_ratings(), missing={"z": 9})


def test_dropped_row_may_hold_a_code_or_text():
    ratings = simulate_ratings()
    damaged = ratings.astype(object)
    damaged.loc[3, ["q1", "q2"]] = [-99, "test"]

    pd.testing.assert_frame_equal(read(damaged, drop_rows=[3]).data, ratings.drop(3).astype(float))


def test_codes_in_arrays_are_found_and_rows_can_be_dropped(tmp_path):
    values = simulate_ratings().to_numpy().copy()
    values[7, 2] = 9
    np.save(tmp_path / "x.npy", values)

    with pytest.raises(ValueError, match="missing=9"):
        read(tmp_path / "x.npy")
    assert_array_equal(read(tmp_path / "x.npy", drop_rows=[7]).data, np.delete(values, 7, 0))
    assert np.isnan(read(tmp_path / "x.npy", missing="2=9").data).sum() == 1
