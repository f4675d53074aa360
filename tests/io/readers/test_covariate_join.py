"""The table of covariates `attach=`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from steadfact import read
from tests.io.readers.helpers import to_csv


def test_rows_are_joined_on_common_identifier(table, write_csv, tmp_path):
    path = write_csv(to_csv(table.assign(subject=table.index // 4)))
    people = pd.DataFrame({"Subject": np.arange(120.0)[::-1], "age": np.arange(120)[::-1] + 20})
    people.to_excel(tmp_path / "people.xlsx", index=False)
    people[:-1].to_csv(tmp_path / "incomplete.csv", index=False)

    dataset = read(path, attach=tmp_path / "people.xlsx", covariates="age")

    assert_array_equal(dataset.covariates["age"], table.index // 4 + 20)
    with pytest.raises(ValueError, match="no row for '0'"):
        read(path, attach=tmp_path / "incomplete.csv")


@pytest.mark.parametrize("has_row_numbers", [False, True])
def test_rows_are_joined_on_column_that_contains_labels(table, write_csv, tmp_path, has_row_numbers):
    path = write_csv(to_csv(table.assign(id=table.index + 1, date="2024-01-01")))
    people = pd.DataFrame(
        {"date": "2024-01-01", "dose": range(400), "subject": range(400, 0, -1)}, index=range(1, 401)
    )
    people.to_csv(tmp_path / "people.csv", index=has_row_numbers)
    other_people = people.assign(subject=people["subject"] + 1000).drop(columns="date")
    other_people.to_csv(tmp_path / "other_people.csv", index=has_row_numbers)

    assert read(path, attach=tmp_path / "people.csv").covariates["dose"][1] == 399
    with pytest.raises(ValueError, match="do not match"):
        read(path, attach=tmp_path / "other_people.csv")


def test_rows_without_identifier_are_joined_by_position(shared):
    covariates_path = shared / "factor/bfi_covariates.csv"

    dataset = read(shared / "factor/bfi.csv", attach=covariates_path)

    assert dataset.covariates["age"].tolist()[:3] == [16, 18, 17]
    with pytest.raises(ValueError, match="2800 rows for 301"):
        read(shared / "factor/holzinger_swineford.csv", attach=covariates_path)
