"""Plain HDF5 files, and the checks shared by the formats that are built on HDF5."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from steadfact.io.readers.archive import Archive, ArrayOrSlices, UnsupportedContentError
from steadfact.io.readers.limits import BYTES_PER_VALUE, validate_size

if TYPE_CHECKING:
    import h5py

# The description of a dataset that is not loaded.
_IRREGULAR_DATASET = "references, sequences of unequal length, or no value"


@contextmanager
def open_hdf5(path: Path) -> Iterator[tuple[h5py.File, dict[str, h5py.Dataset]]]:
    """Yield the file and its datasets by path. Reject a saved result, and references to other files."""
    import h5py

    with h5py.File(path) as file:
        if "steadfact_format" in file.attrs:
            raise UnsupportedContentError(
                f"{path.name} is a saved result, not data. Open it with load, or steadfact show."
            )
        links: dict[str, object] = {}
        file.visititems_links(links.__setitem__)
        # A soft link is only another path to one of these items.
        items = {name: file[name] for name, link in links.items() if isinstance(link, h5py.HardLink)}
        datasets = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
        external_names = [name for name, link in links.items() if isinstance(link, h5py.ExternalLink)]
        external_names += [name for name, item in datasets.items() if item.is_virtual or item.external]
        if external_names:
            raise UnsupportedContentError(
                f"{external_names[0]!r} in {path.name} refers to another file, which is not opened. Read "
                "that file, or load the array in Python and pass it."
            )
        yield file, datasets


def count_bytes(datasets: Iterable[h5py.Dataset]) -> int:
    """Return the size of `datasets` when loaded. A dataset without a dataspace has the size None."""
    return sum((dataset.size or 0) * max(dataset.dtype.itemsize, BYTES_PER_VALUE) for dataset in datasets)


def is_netcdf4(path: Path) -> bool:
    """Return whether an HDF5 file was written as netCDF, so that its values may be packed or masked."""
    with open_hdf5(path) as (file, _):
        return "_NCProperties" in file.attrs


def read_hdf5(path: Path) -> Archive:
    """Return the datasets of an HDF5 file, named by their paths."""
    import h5py

    arrays: dict[str, ArrayOrSlices] = {}
    unreadable = {}
    with open_hdf5(path) as (_, datasets):
        validate_size(path, count_bytes(datasets.values()))
        for name, dataset in datasets.items():
            # pandas stores a table as blocks of one type each, so that a dataset holds only some columns.
            if "pandas_type" in dataset.parent.attrs:
                raise UnsupportedContentError(
                    f"{path.name} is a pandas HDFStore, which may hold pickles. Load it with pandas.read_hdf "
                    "and pass the DataFrame, or save it with to_parquet."
                )
            is_text = h5py.check_string_dtype(dataset.dtype) is not None
            if dataset.shape is None or (dataset.dtype.hasobject and not is_text):
                unreadable[name] = _IRREGULAR_DATASET
            elif is_text:
                arrays[name] = np.asarray(dataset.asstr("utf-8", "replace")[()], object)
            else:
                arrays[name] = np.asarray(dataset[()])
    return Archive(arrays=arrays, unreadable=unreadable)
