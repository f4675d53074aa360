"""The selection of the reader for a file of named arrays, and NumPy's formats."""

import warnings
import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from steadfact.io.readers.archive import Archive, ArrayOrSlices, UnsupportedContentError
from steadfact.io.readers.h5ad import read_h5ad
from steadfact.io.readers.hdf5 import is_netcdf4, read_hdf5
from steadfact.io.readers.limits import SizeLimitError, create_damaged_file_error, validate_size
from steadfact.io.readers.matlab import read_matlab
from steadfact.io.readers.netcdf import read_netcdf
from steadfact.io.readers.suite2p import ISCELL_FILE_NAME, TRACE_NAMES

_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf")
_HDF5_SUFFIXES = (".h5", ".hdf5")
ARRAY_SUFFIXES = (".npy", ".npz", ".mat", *_NETCDF_SUFFIXES, *_HDF5_SUFFIXES, ".h5ad")
_PICKLED_OBJECTS = (
    "Python objects, which are not loaded. Save slices of unequal length as "
    "np.savez(path, data=np.vstack(slices), lengths=[...])"
)


def _is_pickle_error(error: ValueError) -> bool:
    """Return whether NumPy declined to unpickle an array. Its other ValueErrors mean a damaged file."""
    return "pickle" in str(error)


def _load_npy(path: Path) -> NDArray:
    validate_size(path, path.stat().st_size)
    try:
        with path.open("rb") as stream:
            return np.lib.format.read_array(stream)
    except ValueError as error:
        if not _is_pickle_error(error):
            raise
        raise UnsupportedContentError(f"{path.name} holds {_PICKLED_OBJECTS}.") from None


def _read_numpy(path: Path) -> Archive:
    arrays: dict[str, ArrayOrSlices] = {}
    if not zipfile.is_zipfile(path):
        arrays[path.stem] = _load_npy(path)
        iscell_path = path.with_name(ISCELL_FILE_NAME)
        if path.stem in TRACE_NAMES and iscell_path.exists():
            arrays[iscell_path.stem] = _load_npy(iscell_path)
        return Archive(arrays=arrays)
    unreadable = {}
    with np.load(path) as file:
        validate_size(path, sum(member.file_size for member in file.zip.infolist()))
        for name in file:
            try:
                arrays[name] = np.asarray(file[name])
            except ValueError as error:
                if not _is_pickle_error(error):
                    raise
                unreadable[name] = _PICKLED_OBJECTS
    return Archive(arrays=arrays, unreadable=unreadable)


def read_archive(path: Path, key: str | None) -> Archive:
    """Read a file whose suffix is one of `ARRAY_SUFFIXES`. Some formats load only what `key` requires."""
    suffix = path.suffix.lower()
    try:
        with warnings.catch_warnings(action="ignore"):
            if suffix == ".mat":
                return read_matlab(path)
            if suffix == ".h5ad":
                return read_h5ad(path, key)
            if suffix in _NETCDF_SUFFIXES or (suffix in _HDF5_SUFFIXES and is_netcdf4(path)):
                return read_netcdf(path, key)
            return read_hdf5(path) if suffix in _HDF5_SUFFIXES else _read_numpy(path)
    except ImportError, PermissionError, SizeLimitError, UnsupportedContentError:
        raise
    except Exception as error:
        # On malformed input, the libraries raise anything from AssertionError to tokenize.TokenError.
        raise create_damaged_file_error(path, error) from None
