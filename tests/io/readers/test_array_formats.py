"""NumPy, MATLAB and netCDF files."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import steadfact as sf
from steadfact import read
from steadfact.data.simulate import neural_recording
from tests.io.readers.helpers import save_hdf5_mat

FOR_EACH_MATLAB_VERSION = pytest.mark.parametrize(
    "save_mat", [scipy.io.savemat, save_hdf5_mat], ids=["v5", "v7.3"]
)


@FOR_EACH_MATLAB_VERSION
def test_recording_is_transposed_and_labeled_by_its_vectors(tmp_path, save_mat):
    activity, stimulus, _ = neural_recording(12, 300, 2)
    names = np.array([f"cell {i}" for i in range(12)], object)
    vectors = {"stimulus": stimulus[None], "cells": names[:, None], "depth": np.arange(12.0) % 3}
    path = tmp_path / "x.mat"
    save_mat(path, {"traces": activity, "fs": 7.5, **vectors})

    dataset = read(path, transpose=True, rate="fs")

    assert_array_equal(dataset.data, activity.T)
    assert dataset.data.columns.tolist() == names.tolist()
    assert_allclose(dataset.data.index, np.arange(300) / 7.5)
    assert_array_equal(dataset.covariates["stimulus"], stimulus)
    assert "Did not use 'depth'" in repr(dataset)
    assert "transpose=True" in repr(read(path))
    with pytest.raises(ValueError, match="channels × time"):
        read(path, rate=7.5)


@FOR_EACH_MATLAB_VERSION
def test_matlab_struct_cell_array_and_slice_axis(tmp_path, save_mat, tensor):
    cells = np.empty(3, object)
    cells[:] = [tensor[0], tensor[1, :15], tensor[2, :9]]
    path = tmp_path / "x.mat"
    save_mat(path, {"study": {"runs": cells}, "cube": np.moveaxis(tensor, 0, 2)})

    assert_array_equal(read(path, key="study.runs").data[1], tensor[1, :15])
    assert_array_equal(read(path, key="cube", slices=2).data, tensor)


def test_file_written_by_matlab_is_read():
    path = Path(scipy.io.__file__).parent / "matlab/tests/data/testmatrix_7.4_GLNX86.mat"
    assert_array_equal(read(path).data[0], [1, 2, 3, 4, 5])


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_netcdf_vectors_are_assigned_by_dimension_name(tmp_path, engine):
    values = np.random.default_rng(0).normal(size=(4, 4, 4))
    coordinates = {"subject": list("abcd"), "nm": [400, 410, 420, 430], "diet": ("subject", [1, 1, 2, 2])}
    array = xr.DataArray(values, coords=coordinates, dims=("time", "subject", "nm"), name="x")
    array.to_netcdf(tmp_path / "x.nc", engine=engine)

    dataset = read(tmp_path / "x.nc", slices="subject")

    assert_array_equal(dataset.data["b"], values[:, 1])
    assert dataset.data["b"].columns.tolist() == coordinates["nm"]
    assert dataset.covariates["diet"].to_dict() == {"a": 1, "b": 1, "c": 2, "d": 2}


def test_netcdf_vectors_along_one_dimension_are_a_table(tmp_path, table):
    table.to_xarray().to_netcdf(tmp_path / "x.nc")
    assert_array_equal(read(tmp_path / "x.nc").data, table)


def test_missing_and_drop_apply_to_arrays_but_sheet_does_not(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, X=np.array([[1, 2, -99.9], [4, 5, 6]], np.float32), items=list("abc"))

    assert_array_equal(read(path, missing=-99.9, drop="a").data, [[2, np.nan], [5, 6]])
    with pytest.raises(ValueError, match="sheet= does not apply"):
        read(path, sheet="one")


def test_labels_from_vectors_do_not_invalidate_checkpoint(tmp_path, tensor):
    np.savez(tmp_path / "x.npz", X=tensor, time=np.arange(20) / 2)
    model = sf.Parafac2(non_negative=True)
    arguments = {"repeats": 1, "folds": 5, "checkpoint": tmp_path / "checkpoint"}

    first_study = sf.select_rank(model, tensor, [2, 3], **arguments)
    resumed_study = sf.select_rank(model, read(tmp_path / "x.npz"), [2, 3], **arguments)

    assert resumed_study.scores.equals(first_study.scores)


def test_reference_data_have_expected_shapes_and_labels(shared):
    assert read(shared / "factor/harman23_cor.csv").data.index[0] == "height"
    assert read(shared / "factor/zebrafish_calcium.npz").data.columns[1] == "olfactory_bulb"
    assert read(shared / "parafac2/nylon_batches.npz").size == "57 × (113 to 135) × 10"
    assert read(shared / "parafac2/amino_fluorescence.npz").size == "5 × 201 × 61"
    assert read(shared / "parafac2/amino_fluorescence.npz", key="concentration").size == "5 × 3"


@pytest.mark.parametrize(
    ("arrays", "key", "message"),
    [
        ({"p": np.eye(3), "q": np.eye(3)}, None, r"'p' \(3 × 3\), 'q'.*key="),
        ({"X": np.eye(3)}, "Y", "array is named 'Y'"),
        ({"data": np.eye(3), "lengths": [1, 1]}, None, "adding up"),
        ({"X": np.array([{}, {}])}, None, "Python objects"),
    ],
)
def test_archive_without_usable_array_raises(tmp_path, arrays, key, message):
    np.savez(tmp_path / "x.npz", **arrays)

    with pytest.raises(ValueError, match=message):
        read(tmp_path / "x.npz", key=key)
