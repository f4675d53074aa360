"""MATLAB files, from v4 to v7.3."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, TypeIs

import numpy as np
from numpy.typing import NDArray

from steadfact.io.readers.archive import Archive, ArrayOrSlices, convert_sparse_matrix
from steadfact.io.readers.hdf5 import count_bytes, open_hdf5
from steadfact.io.readers.limits import BYTES_PER_VALUE, validate_size
from steadfact.io.readers.matlab_tags import count_unpacked_bytes

if TYPE_CHECKING:
    from scipy.sparse import sparray

# Descriptions of the entries that cannot be loaded.
_MIXED_CELL_ARRAY = "a cell array that is not one row of matrices, or has an empty one"
_MATLAB_OBJECT = "a MATLAB object, such as a table or string array. Save plain arrays and cellstr instead"
_INVALID_INCLUDE = "a DataSet object whose include field does not match its data"
# The readable classes. SciPy reports a DataSet object as "object", and a v7.3 file as "dataset".
_ARRAY_CLASSES = ("double", "single", "logical", "char", "cell", "struct", "sparse")
_INTEGER_CLASSES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_DATASET_CLASSES = ("object", "dataset")
# The major versions that SciPy reports for a v5 to v7 file, and for a v7.3 file, which is HDF5.
_TAGGED_VERSION = 1
_HDF5_VERSION = 2
# MATLAB stores an opaque object as a uint32 vector that starts with this number (mat-io's MCOS_MAGIC_NUMBER).
_OBJECT_REFERENCE_MARK = 0xDD000000

# A name, an array or the description of an unreadable value, and the array's `include` masks.
type _Entry = tuple[str, ArrayOrSlices | sparray | str, tuple[NDArray, ...]]


def _is_sparse(value: object) -> TypeIs[sparray]:
    """Return whether `value` is a sparse matrix, without the slow import of `scipy.sparse`."""
    return hasattr(value, "toarray")


def _is_scalar_cell(cell: object) -> bool:
    """Return whether a cell holds text, one number or nothing."""
    if _is_sparse(cell):
        # Its `size` counts only the stored entries.
        return False
    return isinstance(cell, str | int | float) or getattr(cell, "size", None) in (0, 1)


def _convert_cell_array(cells: list) -> ArrayOrSlices | None:
    """Return a list of matrices or a vector, or None if the cells are neither."""
    if cells and all(isinstance(cell, np.ndarray) and cell.ndim == 2 for cell in cells):
        return cells
    if not all(map(_is_scalar_cell, cells)):
        return None
    values = [np.asarray(cell).item() if np.size(cell) else None for cell in cells]
    return np.array(values, object if any(isinstance(value, str) for value in values) else float)


def _is_opaque_object(value: object) -> bool:
    """Return whether `value` is pymatreader's placeholder for a string, a table or a similar object."""
    if isinstance(value, np.ndarray):
        return value.dtype == np.uint32 and value.ndim == 1 and _OBJECT_REFERENCE_MARK in value[:1]
    return value is None or (isinstance(value, dict) and "_ObjectMetadata" in value)


def _flatten_dataset_object(name: str, data: object, include: object) -> Iterator[_Entry]:
    """Yield the `data` of a PLS_Toolbox DataSet object. `include` has indices from 1 for each axis."""
    if include is None:
        yield from _flatten_value(name, data)
    elif isinstance(data, np.ndarray) and isinstance(include, list) and len(include) == data.ndim:
        masks = [np.isin(np.arange(length) + 1, include[axis]) for axis, length in enumerate(data.shape)]
        yield name, data, tuple(masks)
    else:
        yield name, _INVALID_INCLUDE, ()


def _flatten_value(name: str, value: object, is_object: bool = False) -> Iterator[_Entry]:
    """Yield the entries in `value`. The fields of a struct get dotted names."""
    fields = value if isinstance(value, dict) else {}
    # Early versions of the DataSet object spell the field "includ".
    include = fields.get("include", fields.get("includ"))
    # An object inside a struct has lost its class name.
    if "data" in fields and (is_object or ("axisscale" in fields and isinstance(include, list))):
        yield from _flatten_dataset_object(f"{name}.data", fields["data"], include)
    elif is_object or _is_opaque_object(value):
        yield name, _MATLAB_OBJECT, ()
    elif isinstance(value, dict):
        for field_name, field_value in value.items():
            yield from _flatten_value(f"{name}.{field_name}", field_value)
    elif isinstance(value, list):
        cells = _convert_cell_array(value)
        yield name, _MIXED_CELL_ARRAY if cells is None else cells, ()
    else:
        yield name, value if _is_sparse(value) else np.asarray(value), ()


def _list_variables(path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    """Return the name, shape and class of each variable, after checking the size of what they contain."""
    import pymatreader
    from scipy.io.matlab import matfile_version, varmats_from_mat, whosmat

    with path.open("rb") as stream:
        major_version, _ = matfile_version(stream)
        if major_version == _HDF5_VERSION:
            with open_hdf5(path) as (_, datasets):
                validate_size(path, count_bytes(datasets.values()))
        if major_version != _TAGGED_VERSION:
            return pymatreader.whosmat(path)
        validate_size(path, count_unpacked_bytes(path))
        variables = []
        # `whosmat` raises TypeError for an opaque object, so each variable is listed separately.
        for name, variable_stream in varmats_from_mat(stream):
            try:
                variables += whosmat(variable_stream)
            except TypeError:
                variables.append((name, (), "opaque"))
        return variables


def _convert_to_dense(path: Path, arrays: dict[str, ArrayOrSlices | sparray]) -> dict[str, ArrayOrSlices]:
    """Convert the sparse matrices, after checking the size that all the arrays will then have."""
    parts = [part for array in arrays.values() for part in (array if isinstance(array, list) else [array])]
    validate_size(path, BYTES_PER_VALUE * sum(prod(part.shape) for part in parts))
    return {
        name: convert_sparse_matrix(array) if _is_sparse(array) else array for name, array in arrays.items()
    }


def read_matlab(path: Path) -> Archive:
    """Return the arrays of a MATLAB file. Objects other than a DataSet are listed as unreadable."""
    from pymatreader import read_mat

    variables = _list_variables(path)
    validate_size(path, BYTES_PER_VALUE * sum(prod(shape) for _, shape, _ in variables))
    # MATLAB's internal entries have names such as "#refs#".
    classes = {name: class_name for name, _, class_name in variables if name[:1] not in "#_"}
    readable_classes = (*_ARRAY_CLASSES, *_INTEGER_CLASSES, *_DATASET_CLASSES)
    readable_names = [name for name in classes if classes[name] in readable_classes]
    values = read_mat(path, readable_names) if readable_names else {}

    arrays = {}
    unreadable = {}
    masks = {}
    for variable_name, class_name in classes.items():
        is_object = class_name in _DATASET_CLASSES
        for name, entry, axis_masks in _flatten_value(variable_name, values.get(variable_name), is_object):
            if isinstance(entry, str):
                unreadable[name] = entry
            else:
                arrays[name] = entry
                masks[name] = axis_masks
    return Archive(arrays=_convert_to_dense(path, arrays), unreadable=unreadable, include_masks=masks)
