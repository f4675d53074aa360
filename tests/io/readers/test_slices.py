"""Slices from a long table or from a directory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from steadfact import read
from tests.io.readers.helpers import to_csv

VARIABLES = list("wxyz")


@pytest.fixture
def long_table():
    """Three subjects with three days each, except that the last has two."""
    index = pd.MultiIndex.from_product([["s2", "s10", "s1"], [7, 0, 3]], names=["subject", "day"])
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 4)), index=index, columns=VARIABLES)
    return values[:-1].reset_index().assign(diet=lambda rows: rows["subject"].str.len())


@pytest.mark.parametrize("names", [None, "taxon"])
def test_long_table_is_split_into_sorted_slices(long_table, write_csv, names):
    saved = long_table if names is None else long_table.melt(["subject", "day", "diet"], var_name=names)

    dataset = read(write_csv(to_csv(saved)), slices="subject", index="day", covariates="diet", names=names)

    assert list(dataset.data) == ["s2", "s10", "s1"]
    for subject, rows in long_table.groupby("subject"):
        assert dataset.data[subject].index.tolist() == sorted(rows["day"])
        assert_allclose(dataset.data[subject], rows.sort_values("day")[VARIABLES])
    assert dataset.covariates["diet"].to_dict() == {"s2": 2, "s10": 3, "s1": 2}


def test_index_and_names_without_slices_give_one_table(write_csv):
    dataset = read(write_csv("who,item,score\nbo,q2,1\nbo,q1,2\nal,q1,4\n"), index="who", names="item")

    assert dataset.data.index.tolist() == ["bo", "al"]
    assert dataset.data.columns.tolist() == ["q2", "q1"]
    assert_allclose(dataset.data, [[1, 2], [np.nan, 4]])


def test_slice_names_are_not_converted_to_numbers(write_csv):
    text = "subject,when,a,b\n1.1,2024-03-01,1,2\n1.1,2024-01-01,3,4\n1.10,2024-01-01,5,6\n"

    dataset = read(write_csv(text), slices="subject", index="when")

    assert {name: rows["a"].tolist() for name, rows in dataset.data.items()} == {"1.1": [3, 1], "1.10": [5]}


def test_duplicate_row_of_long_table_raises(long_table, write_csv):
    path = write_csv(to_csv(pd.concat([long_table, long_table[:1]])))

    with pytest.raises(ValueError, match="more than one row for subject s2, day 7"):
        read(path, slices="subject", index="day")


def test_directory_gives_slices_in_natural_order(long_table, tmp_path):
    for subject, rows in long_table.groupby("subject"):
        rows.drop(columns="subject").to_csv(tmp_path / f"{subject}.csv", index=False)
    (tmp_path / "._s1.csv").write_bytes(b"\xff")
    (tmp_path / "people.csv").write_text("name,sex\ns10,m\ns1,f\ns2,x\n")

    dataset = read(tmp_path, index="day", covariates="diet", attach=tmp_path / "people.csv")

    assert list(dataset.data) == ["s1", "s2", "s10"]
    assert_allclose(dataset.data["s10"], long_table[VARIABLES][3:6])
    assert dataset.covariates.to_dict("list") == {"diet": [2, 2, 3], "sex": ["f", "x", "m"]}
    with pytest.raises(ValueError, match=r"In people\.csv"):
        read(tmp_path, index="day")


@pytest.mark.parametrize("name", ["day", "x"])
def test_column_that_labels_the_rows_of_each_slice_is_not_fitted(name):
    index = pd.MultiIndex.from_product([range(6), [7, 0, 3, 30]], names=["subject", name])
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 4)), index=index, columns=VARIABLES[::-1])
    values = values.add_prefix("taxon_")

    dataset = read(values.reset_index(), slices="subject")

    pd.testing.assert_frame_equal(dataset.data[2], values.loc[2].sort_index())


def test_slice_can_be_left_out(long_table, tmp_path):
    np.savez(tmp_path / "x.npz", data=long_table[VARIABLES], lengths=[2, 3, 3], dose=[1, 1, 2])

    dataset = read(long_table, slices="subject", covariates="diet", drop_slices="s1")
    unnamed = read(tmp_path / "x.npz", drop_slices=0)

    assert list(dataset.data) == dataset.covariates.index.tolist() == ["s2", "s10"]
    assert list(unnamed.data) == [1, 2]
    assert unnamed.get_labels("dose").tolist() == [1, 2]
    with pytest.raises(ValueError, match="No slice is named 's3'"):
        read(long_table, slices="subject", drop_slices="s3")


@pytest.mark.parametrize("has_offsets", [True, False])
@pytest.mark.parametrize("start", ["2026-03-29", "2026-10-25"])
def test_rows_keep_their_order_across_a_clock_change(write_csv, has_offsets, start):
    times = pd.date_range(start, periods=16, freq="20min", tz="Europe/Berlin")
    values = np.random.default_rng(0).normal(size=(16, 4))
    rows = pd.DataFrame(values, columns=VARIABLES).assign(
        room="a", at=times if has_offsets else times.tz_localize(None)
    )

    assert_allclose(read(write_csv(to_csv(rows)), slices="room", index="at").data["a"], values)
    assert_allclose(read(rows, slices="room", index="at").data["a"], values)
