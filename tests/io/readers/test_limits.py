"""Truncated files, and files above the size limit."""

import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
from scipy.sparse import eye_array

from steadfact import read
from steadfact.io.readers import limits
from tests.io.readers.helpers import save_hdf5_mat

WRITERS = {
    "v5.mat": lambda path, table: scipy.io.savemat(path, {"X": table.to_numpy()}),
    "v73.mat": lambda path, table: save_hdf5_mat(path, {"X": table.to_numpy()}),
    "x.nc": lambda path, table: xr.DataArray(table.to_numpy()).to_netcdf(path),
    "x.parquet": lambda path, table: table.to_parquet(path),
    "x.xlsx": lambda path, table: table[:20].to_excel(path),
}


def truncate_file(path, byte_count):
    path.write_bytes(path.read_bytes()[:byte_count])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("fraction", [0, 0.02, 0.7])
def test_truncated_file_raises(tmp_path, table, name, fraction):
    path = tmp_path / name
    WRITERS[name](path, table)
    truncate_file(path, int(fraction * path.stat().st_size))

    with pytest.raises(ValueError, match="cut short"):
        read(path)


@pytest.mark.parametrize(("name", "save"), [("x.npy", np.save), ("x.npz", np.savez)])
@pytest.mark.parametrize("byte_count", [0, 40, 500])
def test_truncated_numpy_file_raises(tmp_path, name, save, byte_count):
    path = tmp_path / name
    save(path, np.eye(30))
    truncate_file(path, byte_count)

    with pytest.raises(ValueError, match="cut short"):
        read(path)


@pytest.mark.parametrize("name", ["x.npz", "x.mat"])
def test_size_limit_applies_to_unpacked_bytes(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    np.savez_compressed(tmp_path / "x.npz", X=np.zeros((100, 100)))
    scipy.io.savemat(tmp_path / "x.mat", {"X": np.zeros((100, 100))}, do_compression=True)

    with pytest.raises(ValueError, match=rf"^{name} holds .* unpacked; the limit"):
        read(tmp_path / name)


def write_diagonal_table(write_csv, size):
    """Write a long table that pivots to `size` × `size`, with values on the diagonal only."""
    return write_csv("s,row,name,value\n" + "".join(f"a,r{i},v{i},{i % 7}.5\n" for i in range(size)))


@pytest.mark.parametrize("arguments", [{}, {"slices": "s"}])
def test_long_table_with_nearly_empty_pivot_raises(write_csv, arguments):
    with pytest.raises(ValueError, match=r"index=.*names=.*5,000 × 5,000 cells, of which 5,000 are filled"):
        read(write_diagonal_table(write_csv, 5000), index="row", names="name", **arguments)


def test_small_pivot_may_be_nearly_empty(write_csv):
    dataset = read(write_diagonal_table(write_csv, 300), index="row", names="name")

    assert np.diag(dataset.data).tolist() == [i % 7 + 0.5 for i in range(300)]


def test_size_limit_applies_to_pivot(write_csv, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)

    with pytest.raises(ValueError, match="unpacked; the limit"):
        read(write_diagonal_table(write_csv, 100), index="row", names="name")


def test_short_rows_below_wide_header_raise_before_padding(write_csv):
    header = ",".join(f"v{i}" for i in range(5000))

    with pytest.raises(ValueError, match=r"would have 5,00\d × 5,000 cells"):
        read(write_csv(header + "\n" + "1,2\n" * 5000))


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("narrow_line_count", [0, 1, 100])
def test_line_with_too_many_cells_raises(write_csv, delimiter, narrow_line_count):
    text = f"a{delimiter}b\n" * narrow_line_count + delimiter.join(["1"] * 500_000)

    with pytest.raises(ValueError, match=rf"Line {narrow_line_count + 1} .* more than 100,000 cells"):
        read(write_csv(text))


@pytest.mark.parametrize("name_format", ['"v{}, a, b, c, d, e, f, g, h, i"', "v{} a b c d e f g h i"])
def test_wide_table_with_long_names_is_read(write_csv, name_format):
    values = np.random.default_rng(0).normal(size=(3, 12_000)).round(2)
    lines = [map(name_format.format, range(12_000)), *(map(str, row) for row in values)]

    dataset = read(write_csv("\n".join(map(",".join, lines))))

    np.testing.assert_array_equal(dataset.data, values)


def save_hdf5_sparse_field(path, matrix):
    save_hdf5_mat(path, {"study": {"rate": 1.0}})
    with h5py.File(path, "a") as file:
        group = file["study"].create_group("counts")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=matrix.shape[0])
        group.update(data=matrix.data, ir=matrix.indices, jc=matrix.indptr)


@pytest.mark.parametrize(
    "save",
    [
        lambda path, matrix: scipy.io.savemat(path, {"study": {"counts": matrix}}),
        lambda path, matrix: scipy.io.savemat(path, {"study": {"session": {"counts": matrix}}}),
        save_hdf5_sparse_field,
    ],
)
def test_size_limit_applies_to_sparse_matrix_in_struct(tmp_path, monkeypatch, save):
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    save(tmp_path / "small.mat", eye_array(20, format="csc"))
    save(tmp_path / "large.mat", eye_array(200, format="csc"))

    np.testing.assert_array_equal(read(tmp_path / "small.mat").data, np.eye(20))
    with pytest.raises(ValueError, match=r"^large.mat holds .* unpacked; the limit"):
        read(tmp_path / "large.mat")


def test_size_limit_applies_to_compressed_struct_before_loading(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    monkeypatch.setattr(scipy.io, "loadmat", lambda *_, **__: pytest.fail("The file was loaded."))
    scipy.io.savemat(tmp_path / "x.mat", {"a": 1, "study": {"X": np.zeros((100, 100))}}, do_compression=True)

    with pytest.raises(ValueError, match="unpacked; the limit"):
        read(tmp_path / "x.mat")
