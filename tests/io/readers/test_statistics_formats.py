"""SPSS and Stata files."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

from steadfact import read
from tests.surveys import insert_codes, simulate_ratings

LABELS = dict(enumerate(["nie", "selten", "manchmal", "oft", "immer"], 1))


@pytest.mark.parametrize(("name", "is_compressed"), [("x.sav", False), ("x.zsav", True)])
def test_spss_missing_values_and_labels_are_applied(tmp_path, name, is_compressed):
    coded, expected = insert_codes(simulate_ratings(), [6, 97, 98])
    regions = np.random.default_rng(0).integers(1, 6, 200)
    pyreadstat.write_sav(
        coded.assign(v17=regions),
        tmp_path / name,
        compress=is_compressed,
        missing_ranges={name: [{"lo": 97, "hi": 99}] for name in coded},
        variable_value_labels=dict.fromkeys(coded, LABELS | {6: "Don't know"})
        | {"v17": dict(enumerate("ABCDE", 1))},
    )

    dataset = read(tmp_path / name)

    assert_array_equal(dataset.data, expected)
    assert dataset.covariates["v17"].tolist() == ["ABCDE"[code - 1] for code in regions]


def test_stata_file_written_by_pandas_is_read(tmp_path, table):
    sexes = pd.Categorical(["f", "m"] * 200)
    table.assign(v2=sexes).to_stata(tmp_path / "x.dta", write_index=False)

    dataset = read(tmp_path / "x.dta")

    assert_array_equal(dataset.data, table)
    assert dataset.covariates["v2"].tolist() == sexes.tolist()


def test_stata_extended_missing_values_are_missing(tmp_path):
    ratings = simulate_ratings().astype(float)
    coded = ratings.astype({"q1": object})
    coded.loc[0, "q1"] = "a"
    pyreadstat.write_dta(
        coded,
        tmp_path / "x.dta",
        missing_user_values={"q1": ["a"]},
        variable_value_labels={"q1": {1: "low", 5: "high", "a": "refused"}},
    )

    assert_array_equal(read(tmp_path / "x.dta").data, ratings.mask(coded == "a"))


@pytest.mark.parametrize("labels", [["Declined a lot", "The same", "Improved"], ["Present", "Missing"]])
def test_answers_that_resemble_non_answers_are_kept(tmp_path, labels):
    ratings = simulate_ratings(high=len(labels))
    pyreadstat.write_sav(
        ratings,
        tmp_path / "x.sav",
        variable_value_labels={name: dict(enumerate(labels, 1)) for name in ratings},
    )

    assert_array_equal(read(tmp_path / "x.sav").data, ratings)


def test_items_that_each_have_their_own_labels_are_fitted(tmp_path):
    ratings = simulate_ratings()
    labels = {name: {code: f"{name} statement {code}" for code in LABELS} for name in ratings}
    pyreadstat.write_sav(ratings, tmp_path / "x.sav", variable_value_labels=labels)

    assert_array_equal(read(tmp_path / "x.sav").data, ratings)
