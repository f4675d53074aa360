"""Damaged binary files give a result or ValueError, and no other exception."""

from contextlib import suppress

import anndata
import h5py
import numpy as np
import pandas as pd
import pyreadstat
import pytest
import scipy.io
import xarray as xr
from scipy.sparse import csr_array

from steadfact import read
from tests.io.readers.helpers import save_hdf5_mat

CASE_COUNT = 24
MATRIX = np.random.default_rng(0).normal(size=(6, 3))
TABLE = pd.DataFrame(np.tile(MATRIX, (2, 1)), columns=list("abc"))
ARRAYS = {"F": MATRIX, "iscell": np.array([1.0, 0, 1, 1, 0, 1])}
LABELED = xr.DataArray(
    MATRIX, {"time": ("time", range(6), {"units": "days since 2000-01-01"})}, ("time", "site")
)


def save_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_group("plane").update(ARRAYS, names=["a", "b", "c"])


WRITERS = {
    "x.npy": lambda path: np.save(path, MATRIX),
    "x.npz": lambda path: np.savez(path, **ARRAYS),
    "v4.mat": lambda path: scipy.io.savemat(path, ARRAYS, format="4"),
    "v5.mat": lambda path: scipy.io.savemat(path, {"study": ARRAYS}),
    "v7.mat": lambda path: scipy.io.savemat(path, {"study": ARRAYS}, do_compression=True),
    "v73.mat": lambda path: save_hdf5_mat(path, {"study": ARRAYS}),
    "classic.nc": lambda path: LABELED.to_netcdf(path, engine="scipy"),
    "x.nc": lambda path: LABELED.to_netcdf(path, group="a"),
    "x.h5": save_hdf5,
    "x.h5ad": lambda path: anndata.AnnData(csr_array(MATRIX), obs={"arm": list("aabbcc")}).write_h5ad(path),
    "x.parquet": TABLE.to_parquet,
    "x.xlsx": TABLE.to_excel,
    "x.csv.gz": TABLE.to_csv,
    "x.csv.zip": TABLE.to_csv,
    "x.sav": lambda path: pyreadstat.write_sav(TABLE, path),
    "x.dta": TABLE.to_stata,
}


def mutate_bytes(content, seed):
    """Truncate `content` for every fourth seed. Otherwise overwrite up to three of its bytes."""
    rng = np.random.default_rng(seed)
    if seed % 4 == 0:
        return content[: rng.integers(len(content))]
    mutated = np.frombuffer(content, np.uint8).copy()
    positions = rng.integers(len(content), size=seed % 4)
    mutated[positions] = rng.integers(256, size=len(positions))
    return mutated.tobytes()


@pytest.mark.parametrize("name", WRITERS)
def test_mutated_file_gives_result_or_value_error(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert read(tmp_path / name).data.shape[1] == 3
    content = (tmp_path / name).read_bytes()

    for seed in range(CASE_COUNT):
        path = tmp_path / f"{seed}-{name}"
        path.write_bytes(mutate_bytes(content, seed))
        with suppress(ValueError):
            read(path)


def test_invalid_matlab_type_code_raises(tmp_path):
    scipy.io.savemat(tmp_path / "x.mat", {"X": MATRIX})
    content = bytearray((tmp_path / "x.mat").read_bytes())
    content[-MATRIX.nbytes - 8] = 200
    (tmp_path / "x.mat").write_bytes(content)

    with pytest.raises(ValueError, match=r"damaged.*invalid tag"):
        read(tmp_path / "x.mat")
