"""The table of reading options."""

import re
from inspect import Parameter, signature
from pathlib import Path

import numpy as np
import pytest

from steadfact import read
from steadfact.data.read_options import READ_OPTIONS, ReadOptions


def test_signature_of_read_equals_option_table():
    parameters = signature(read).parameters.values()
    actual = [(item.name, item.default) for item in parameters if item.kind is Parameter.KEYWORD_ONLY]

    assert actual == [(name, getattr(ReadOptions(), name)) for name in READ_OPTIONS]


def test_manual_lists_every_option_with_its_flag():
    manual = (Path(__file__).parents[3] / "docs/files.md").read_text(encoding="utf-8")
    table_rows = re.findall(r"^\| (`.*?) \| (.*?) \|", manual, re.MULTILINE)

    for name, spec in READ_OPTIONS.items():
        (flags,) = [flags for names, flags in table_rows if f"`{name}`" in names]
        assert ("config file only" if spec.cli_type is None else spec.get_flag(name)) in flags


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"decimal": ";"}, "decimal must be one of"),
        ({"header": 1}, "header must be true or false; got 1"),
        ({"encoding": "utf-9"}, "no encoding 'utf-9'"),
        ({"key": "X"}, "key= does not apply"),
        ({"drop": "c"}, r"No column is named 'c' \(drop=\)"),
        ({"covariates": "c"}, r"No column is named 'c' \(covariates=\)"),
        ({"names": "a"}, "names= requires index="),
        ({"rate": 0}, "rate .* above zero"),
        ({"drop_rows": [2]}, "counted from 0"),
    ],
)
def test_invalid_argument_is_named_in_error(write_csv, arguments, message):
    with pytest.raises(ValueError, match=message):
        read(write_csv("a,b\n1,2\n3,5\n"), **arguments)


@pytest.mark.parametrize("key", ["a", "unknown"])
def test_key_is_rejected_for_tabular_netcdf(tmp_path, table, key):
    table.to_xarray().to_netcdf(tmp_path / "table.nc")

    with pytest.raises(ValueError, match=r"key= does not apply to table\.nc.*columns="):
        read(tmp_path / "table.nc", key=key)


@pytest.fixture
def array_path(tmp_path):
    """A file with a 6 × 4 matrix, and other arrays of several shapes."""
    X = np.random.default_rng(0).normal(size=(6, 4))
    ages = [30, -99, 41, 25, 37, 52]
    np.savez(tmp_path / "x.npz", X=X, age=ages, subject=list("uvwxyz"), gain=np.ones(4), rate=30, other=X)
    return tmp_path / "x.npz"


@pytest.mark.parametrize("name", ["gain", "rate", "other"])
def test_covariate_that_is_not_a_vector_along_the_rows_raises(array_path, name):
    with pytest.raises(ValueError, match=rf"covariates= .* 6 entries.*'{name}'"):
        read(array_path, covariates=name)


def test_requested_covariate_is_kept_if_it_also_labels_the_rows(array_path):
    assert read(array_path, covariates="subject").covariates["subject"].tolist() == list("uvwxyz")


def test_missing_code_applies_to_covariate_vectors(array_path):
    ages = read(array_path, missing=-99).covariates["age"]

    np.testing.assert_array_equal(ages, [30, np.nan, 41, 25, 37, 52])


@pytest.mark.parametrize("axis", [1, 2])
def test_slice_axis_is_rejected_for_separate_matrices(tmp_path, axis):
    np.savez(tmp_path / "x.npz", data=np.random.default_rng(0).normal(size=(9, 4)), lengths=[4, 5])

    assert len(read(tmp_path / "x.npz", slices=0).matrices) == 2
    with pytest.raises(ValueError, match=rf"slices={axis} selects an axis of a 3-way array"):
        read(tmp_path / "x.npz", slices=axis)


def test_rate_and_index_cannot_both_label_the_rows_of_a_3_way_array(tmp_path):
    np.savez(tmp_path / "x.npz", X=np.random.default_rng(0).normal(size=(2, 5, 3)), day=[1, 2, 4, 8, 16])

    with pytest.raises(ValueError, match="index= and rate= both label the rows"):
        read(tmp_path / "x.npz", index="day", rate=10)


@pytest.mark.parametrize("pattern", ["a,b", "a:b"])
def test_index_that_selects_several_columns_raises(write_csv, pattern):
    with pytest.raises(ValueError, match="index= takes one column"):
        read(write_csv("a,b,c,d\n1,2,3,1\n3,5,4,0\n"), index=pattern)
