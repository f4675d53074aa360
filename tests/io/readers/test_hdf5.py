"""Plain HDF5 files, and references to other files in the formats built on HDF5."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from steadfact import read
from tests.io.readers.helpers import save_hdf5_mat

MATRIX = np.random.default_rng(0).normal(size=(5, 3))


@pytest.mark.parametrize("key", [None, "run/dff", "/run/dff"])
def test_datasets_are_named_by_path(tmp_path, key):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.update({"run/dff": MATRIX, "run/names": ["α", "β", "γ"], "run/fs": 2.0, "title": "day 1"})
        file.update(alias=h5py.SoftLink("/run"), nothing=h5py.Empty("f"), reference=file["run"].ref)

    dataset = read(tmp_path / "x.h5", key=key, rate="run/fs")

    assert_array_equal(dataset.data, MATRIX)
    assert dataset.data.columns.tolist() == ["α", "β", "γ"]
    assert dataset.data.index.tolist() == [0, 0.5, 1, 1.5, 2]


def add_external_link(file, source):
    file["Y"] = h5py.ExternalLink(source, "X")


def add_external_storage(file, source):
    file.create_dataset("Y", (5, 3), "u1", external=[(source, 0, 15)])


def add_virtual_dataset(file, source):
    layout = h5py.VirtualLayout((5, 3), float)
    layout[:] = h5py.VirtualSource(source, "X", (5, 3))
    file.create_virtual_dataset("Y", layout)


@pytest.mark.parametrize("add_reference", [add_external_link, add_external_storage, add_virtual_dataset])
@pytest.mark.parametrize("name", ["x.hdf5", "x.mat", "x.nc", "x.h5ad"])
def test_reference_to_other_file_raises(tmp_path, add_reference, name):
    with h5py.File(tmp_path / "source.h5", "w") as file:
        file["X"] = MATRIX
    if name == "x.mat":
        save_hdf5_mat(tmp_path / name, {"rate": 1.0})
    with h5py.File(tmp_path / name, "a") as file:
        add_reference(file, str(tmp_path / "source.h5"))

    with pytest.raises(ValueError, match=f"'Y' in {name} refers to another file"):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["x.h5", "x.nc"])
def test_saved_result_raises(tmp_path, name):
    shutil.copy(Path(__file__).parents[2] / "saved/factor-fit-2.nc", tmp_path / name)

    with pytest.raises(ValueError, match="is a saved result"):
        read(tmp_path / name)


def test_pandas_store_raises(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["df/block0_values"] = MATRIX
        file["df"].attrs["pandas_type"] = np.bytes_("frame")

    with pytest.raises(ValueError, match=r"pandas\.read_hdf"):
        read(tmp_path / "x.h5")


@pytest.mark.parametrize(("shape", "dtype"), [((10**6, 10**6), "u1"), ((10**6,), "S1000000")])
def test_size_limit_applies_before_loading(tmp_path, shape, dtype):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", shape, dtype, chunks=True)

    with pytest.raises(ValueError, match="unpacked; the limit"):
        read(tmp_path / "x.h5")
