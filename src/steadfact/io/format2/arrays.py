"""Conversion between NumPy's dtypes and those that netCDF has."""

import numpy as np
from numpy.typing import NDArray

# Strings are padded to a common width. They stay in the JSON if padding would multiply their size by more
# than this heuristic factor.
_MAX_PADDING_RATIO = 8


def is_numeric_dtype(dtype: np.dtype) -> bool:
    """Return whether `to_storage_array` represents `dtype` exactly."""
    return dtype.kind in "biufmM" and dtype.itemsize <= 8


def get_dtype_name(dtype: np.dtype) -> str:
    """Return a name that `np.dtype` accepts on every platform."""
    if dtype.kind == "T":
        return "T"
    return dtype.name if dtype.kind in "biufcmMO" and dtype.isnative else dtype.str


def to_storage_array(array: NDArray) -> NDArray:
    """Convert a numeric array to a dtype of netCDF, which has no booleans, times or float16."""
    if array.dtype.kind == "b":
        return array.view(np.int8)
    if array.dtype.kind in "mM":
        return array.astype(np.int64)
    if array.dtype.kind == "f" and array.dtype.itemsize == 2:
        return array.astype(np.float32)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def to_utf8_array(array: NDArray) -> NDArray | None:
    """Encode an array of strings with a fixed width, or return None if that is inexact or too large."""
    items = array.ravel().tolist()
    if not all(type(item) is str and "\0" not in item for item in items):
        return None
    try:
        encoded_items = [item.encode() for item in items]
    except UnicodeEncodeError:
        return None
    lengths = list(map(len, encoded_items))
    if max(lengths) * len(lengths) > _MAX_PADDING_RATIO * sum(lengths):
        return None
    return np.array(encoded_items).reshape(array.shape)


def from_storage_array(storage_array: NDArray, dtype: np.dtype) -> NDArray:
    """Invert `to_storage_array` or `to_utf8_array`."""
    if storage_array.dtype.kind == "S":
        items = [item.decode() for item in storage_array.ravel().tolist()]
        return np.array(items, dtype).reshape(storage_array.shape)
    return storage_array.astype(dtype, copy=False)
