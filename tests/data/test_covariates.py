"""Alignment of a covariate by label or by position."""

import numpy as np
import pandas as pd
import pytest

from steadfact.data.covariates import align_covariate

LABELS = pd.Index(list("abc"))


def align_values(values, labels, unit_count=3, **arguments):
    return align_covariate(
        values, labels, name="dose", unit_count=unit_count, unit_noun="rows", **arguments
    ).tolist()


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        pytest.param([1, 2, 3], LABELS, [1, 2, 3], id="list by position"),
        pytest.param(pd.Series([1, 2, 3], list("cab")), LABELS, [2, 3, 1], id="permuted labels"),
        pytest.param(pd.Series([1, 2, 3, 4], list("dcab")), LABELS, [3, 4, 2], id="additional labels"),
        pytest.param(pd.Series([1, 2, 3]), LABELS, [1, 2, 3], id="default index of covariate"),
        pytest.param(
            pd.Series([1, 2, 3], list("cab")), pd.RangeIndex(3), [1, 2, 3], id="default index of data"
        ),
        pytest.param(
            pd.Series([1, 2, 3], [2, 0, 1]), pd.RangeIndex(3), [2, 3, 1], id="permuted default index"
        ),
        pytest.param(pd.Series([1, 2, 3], [2, 0, 1]), None, [1, 2, 3], id="unlabeled data"),
        pytest.param(
            pd.Series([1, 2, 3], list("aab")), pd.Index(list("aab")), [1, 2, 3], id="equal duplicates"
        ),
    ],
)
def test_values_are_in_order_of_data(values, labels, expected):
    assert align_values(values, labels) == expected


@pytest.mark.parametrize("values", [[10, 11, 12, 13, 14], [10, 12, 14]])
def test_covariate_may_cover_subset_or_full_data(values):
    assert align_values(values, LABELS, unit_count=5, positions=np.array([0, 2, 4])) == [10, 12, 14]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2], r"dose needs a value for each of the 3 rows; got shape \(2,\)"),
        (np.ones((3, 1)), r"got shape \(3, 1\)"),
        (5, "got 5"),
        (pd.Series([1, 2, 3], list("abx")), "does not hold the labels of the rows"),
    ],
)
def test_mismatched_covariate_raises(values, message):
    with pytest.raises(ValueError, match=message):
        align_values(values, LABELS)


def test_longer_series_raises_without_allow_extra_labels():
    with pytest.raises(ValueError, match="each of the 3 rows"):
        align_values(pd.Series([1, 2, 3, 4]), pd.RangeIndex(3), allow_extra_labels=False)
