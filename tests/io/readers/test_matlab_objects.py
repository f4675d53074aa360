"""MATLAB files that hold objects."""

import numpy as np
import pandas as pd
import pytest
from matio import save_to_mat
from matio.utils import MatlabObject
from numpy.testing import assert_array_equal

from steadfact import read

pytestmark = pytest.mark.parametrize("version", ["v7", "v7.3"])

# An object is stored as a reference of six numbers, which must not be taken for a vector along the six rows.
MATRIX = np.random.default_rng(0).normal(size=(6, 4))
CUBE = np.random.default_rng(0).normal(size=(4, 7, 5))
OBJECTS = {
    "string": np.array([["a", "b", "c", "d"]], np.dtypes.StringDType()),
    "table": pd.DataFrame({"age": [30.0, 40.0], "mass": [60.0, 70.0]}),
    "categorical": pd.Categorical(list("ababab")),
}


def make_struct(**fields):
    struct = np.empty((1, 1), [(name, object) for name in fields])
    struct[0, 0] = tuple(fields.values())
    return struct


def make_cell_array(*rows):
    cells = np.empty((len(rows), len(rows[0])), object)
    for row, column in np.ndindex(cells.shape):
        cells[row, column] = rows[row][column]
    return cells


def make_dataset_object(data, include):
    """Return a PLS_Toolbox DataSet object, whose cell arrays have a row for each axis."""
    empty = np.empty((0, 0))
    fields = {
        "name": np.array(["eem"]),
        "date": np.array([[2024.0, 1, 2, 3, 4, 5]]),
        "data": data,
        "label": make_cell_array(*[[empty, empty]] * data.ndim),
        "axisscale": make_cell_array(*[[np.arange(1.0, n + 1)[None], np.array(["nm"])] for n in data.shape]),
        "class": make_cell_array(*[[np.ones((1, n)), empty] for n in data.shape]),
        "include": make_cell_array(*[[np.array([indices], float)] for indices in include]),
        "userdata": np.eye(3),
    }
    return MatlabObject(make_struct(**fields), "dataset")


@pytest.mark.parametrize("class_name", OBJECTS)
@pytest.mark.parametrize("prefix", ["", "study."])
def test_matrix_beside_object_is_read(tmp_path, version, class_name, prefix):
    variables = {"info": OBJECTS[class_name], "scores": MATRIX}
    save_to_mat(
        tmp_path / "x.mat", {"study": make_struct(**variables)} if prefix else variables, version=version
    )

    dataset = read(tmp_path / "x.mat")

    assert_array_equal(dataset.data, MATRIX)
    assert not dataset.vectors
    with pytest.raises(ValueError, match=rf"'{prefix}info' \(a MATLAB object"):
        read(tmp_path / "x.mat", key=f"{prefix}info")


@pytest.mark.parametrize("key", [None, "eem", "eem.data"])
def test_dataset_object_gives_its_data(tmp_path, version, key):
    dataset_object = make_dataset_object(CUBE, [range(1, length + 1) for length in CUBE.shape])
    save_to_mat(tmp_path / "x.mat", {"eem": dataset_object}, version=version)

    assert_array_equal(read(tmp_path / "x.mat", key=key).data, CUBE)


def test_object_with_only_data_is_read(tmp_path, version):
    save_to_mat(tmp_path / "x.mat", {"eem": MatlabObject(make_struct(data=CUBE), "dataset")}, version=version)

    assert_array_equal(read(tmp_path / "x.mat").data, CUBE)


@pytest.mark.parametrize("is_in_struct", [False, True])
def test_entries_outside_include_are_left_out(tmp_path, version, is_in_struct):
    dataset_object = make_dataset_object(CUBE, [[1, 2, 4], range(2, 8), [1, 3, 5]])
    value = make_struct(eem=dataset_object) if is_in_struct else dataset_object
    save_to_mat(tmp_path / "x.mat", {"study": value, "dose": np.array([5.0, 6, 7, 8])}, version=version)
    expected = CUBE[[0, 1, 3], 1:, ::2]

    dataset = read(tmp_path / "x.mat")

    assert_array_equal(dataset, expected)
    assert dataset.data[3].columns.tolist() == [0, 2, 4]
    assert dataset.covariates["dose"].to_dict() == {0: 5, 1: 6, 3: 8}
    assert "Left out 1 of 4 slices, rejected by 'include'." in dataset.notes
    assert_array_equal(read(tmp_path / "x.mat", slices=2), np.moveaxis(expected, 2, 0))


def test_include_for_other_axes_raises(tmp_path, version):
    save_to_mat(tmp_path / "x.mat", {"eem": make_dataset_object(CUBE, [[1, 2], [1, 2]])}, version=version)

    with pytest.raises(ValueError, match="include field does not match"):
        read(tmp_path / "x.mat")
