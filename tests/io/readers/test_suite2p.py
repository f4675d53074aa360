"""Cells that Suite2p's `iscell` rejects."""

import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from steadfact import read
from tests.io.readers.helpers import save_hdf5_mat

TRACES = np.random.default_rng(0).normal(size=(5, 20))
ISCELL = np.array([[1, 0.9], [0, 0.2], [1, 0.4], [0, 0.6], [1, 0.8]])
ACCEPTED = [0, 2, 4]


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def save_npy_files(path, arrays):
    for name, array in arrays.items():
        np.save(path.with_stem(name), array)


WRITERS = {
    "v5.mat": scipy.io.savemat,
    "v73.mat": save_hdf5_mat,
    "x.npz": lambda path, arrays: np.savez(path, **arrays),
    "x.h5": save_hdf5,
    "F.npy": save_npy_files,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("iscell", [ISCELL, ISCELL[:, 0] == 1], ids=["matrix", "vector"])
def test_rejected_cells_are_left_out(tmp_path, name, iscell):
    path = tmp_path / name
    WRITERS[name](path, {"F": TRACES, "iscell": iscell})

    dataset = read(path, transpose=True)

    assert_array_equal(dataset.data, TRACES[ACCEPTED].T)
    assert dataset.data.columns.tolist() == ACCEPTED
    assert "Left out 2 of 5 columns, rejected by 'iscell'." in dataset.notes
    assert read(path).data.equals(dataset.data.T)
    assert_array_equal(read(path, transpose=True, columns="0:1").data, TRACES[:2].T)
    assert read(path, transpose=True, drop="0:1").data.columns.tolist() == [2, 4]


def test_fall_file_needs_key(tmp_path):
    settings = {f"option{i}": 1.0 for i in range(40)} | {"fs": 10.0, "meanImg": np.eye(8)}
    arrays = {"F": TRACES, "Fneu": TRACES / 2, "spks": TRACES / 4, "iscell": ISCELL, "redcell": 0 * ISCELL}
    statistics = np.array([{"npix": i} for i in range(5)])
    scipy.io.savemat(tmp_path / "Fall.mat", {"stat": statistics, "ops": settings, **arrays})

    dataset = read(tmp_path / "Fall.mat", key="spks", transpose=True, rate="ops.fs")

    assert_array_equal(dataset.data, TRACES[ACCEPTED].T / 4)
    with pytest.raises(ValueError, match=r"holds 'F' \(5 × 20\), 'Fneu'.*key="):
        read(tmp_path / "Fall.mat")


def test_each_plane_uses_its_own_iscell(tmp_path):
    planes = {"p0/F": TRACES, "p0/iscell": ISCELL, "p1/F": TRACES, "p1/iscell": 1 - ISCELL}
    save_hdf5(tmp_path / "x.h5", planes | {"depth": [10, 20, 30, 40, 50]})

    assert read(tmp_path / "x.h5", key="p0/F").covariates["depth"].to_dict() == {0: 10, 2: 30, 4: 50}
    assert read(tmp_path / "x.h5", key="p1/F").get_labels("depth").tolist() == [20, 40]


def test_square_array_is_ambiguous_unless_named_by_suite2p(tmp_path):
    np.savez(tmp_path / "x.npz", F=TRACES[:, :5], dff=TRACES[:, :5], iscell=ISCELL)

    assert_array_equal(read(tmp_path / "x.npz", key="F", transpose=True).data, TRACES[ACCEPTED, :5].T)
    with pytest.raises(ValueError, match="axis of the cells is ambiguous"):
        read(tmp_path / "x.npz", key="dff")


def test_iscell_that_rejects_every_cell_raises(tmp_path):
    np.savez(tmp_path / "x.npz", F=TRACES, iscell=0 * ISCELL)

    with pytest.raises(ValueError, match="'iscell' rejects all 5"):
        read(tmp_path / "x.npz")


def test_directory_is_not_stacked(tmp_path):
    save_npy_files(tmp_path / "F.npy", {"F": TRACES, "Fneu": TRACES, "iscell": ISCELL})

    with pytest.raises(ValueError, match=r"Suite2p.*F\.npy"):
        read(tmp_path)
