"""Which covariates and index levels are subject identifiers."""

import numpy as np
import pandas as pd
import pytest

import steadfact as sf
from steadfact.data.groups import find_subject_groups

ROW_COUNT = 120


def repeat_labels(label_count, template=None):
    codes = np.arange(ROW_COUNT) % label_count
    return codes if template is None else [template.format(code) for code in codes]


def make_dataset(**covariates):
    return sf.Dataset(pd.DataFrame(np.zeros((ROW_COUNT, 3))), pd.DataFrame(covariates))


@pytest.mark.parametrize(
    ("name", "label_count", "template"),
    [
        ("subject", 6, None),
        ("Participant ID", 30, None),
        ("USUBJID", 30, "A-{}"),
        ("id", 30, None),
        ("record_id", 30, None),
        ("patient", 30, None),
        ("patient", 6, "P{}"),
        ("mouse_id", 5, None),
    ],
)
def test_repeating_subject_identifier_is_recognized(name, label_count, template):
    groups = find_subject_groups(make_dataset(**{name: repeat_labels(label_count, template)}))

    assert groups.subject_name == name
    np.testing.assert_array_equal(pd.factorize(groups.codes)[0], repeat_labels(label_count))


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("site", repeat_labels(3)),
        ("site_id", repeat_labels(30)),
        ("sex", repeat_labels(2)),
        ("date", repeat_labels(30, "2024-01-{}")),
        ("session", repeat_labels(30)),
        ("patient", repeat_labels(7)),  # a rating
        ("subject", np.resize(["art", "history", "music", "physics", "sport", "maths"], ROW_COUNT)),
        ("subject", repeat_labels(2)),
        ("subject", repeat_labels(ROW_COUNT)),
        ("subject", repeat_labels(ROW_COUNT - 1)),  # one duplicate
    ],
)
def test_other_columns_are_not_subjects(name, labels):
    assert find_subject_groups(make_dataset(**{name: labels})) is None


def test_coarsest_identifier_applies():
    dataset = make_dataset(person_id=repeat_labels(40), household_id=repeat_labels(20))

    assert find_subject_groups(dataset).subject_name == "household_id"


def test_spellings_are_merged_and_unlabeled_rows_are_separate_groups():
    labels = ["P0 ", None, "", *repeat_labels(10, "p{}")[3:]]

    codes = find_subject_groups(make_dataset(subject=labels)).codes

    assert np.bincount(codes)[codes[:3]].tolist() == [12, 1, 1]


def test_dataframe_has_subjects_in_its_index_but_not_in_its_fitted_columns():
    table = pd.DataFrame({"subject": repeat_labels(20), "visit": np.arange(ROW_COUNT) // 20, "x": 1.0})

    assert find_subject_groups(table) is None
    assert find_subject_groups(table.set_index(["visit", "subject"])).group_count == 20
