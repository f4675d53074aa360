"""The netCDF-4 layout of a file.

It is written with h5py, because h5netcdf takes several milliseconds for each variable and dimension. A netCDF
dimension is an HDF5 dimension scale.
"""

import json
import zlib
from collections.abc import Mapping
from typing import BinaryIO

import h5py
import numpy as np
from numpy.typing import NDArray

from steadfact.io.format2.arrays import get_dtype_name, is_numeric_dtype, to_storage_array
from steadfact.io.format2.decoding import Format2Contents
from steadfact.io.format2.encoding import EncodedValue
from steadfact.io.format2.variables import STATE_GROUP, Namespace, PendingVariable
from steadfact.results.state import Variable

# The HDF5 1.8 layout, which the netCDF library also writes, has checksums on its metadata.
_HDF5_LAYOUT_VERSIONS = ("v108", "v108")
# netCDF-4 identifies a dimension without a coordinate variable by this name.
_DIMENSION_SCALE_NAME = "This is a netCDF dimension but not a netCDF variable.{size:10}"


def write_file(
    stream: BinaryIO,
    attributes: Mapping[str, int | str],
    main_arrays: Mapping[str, Variable],
    encoded: EncodedValue,
) -> None:
    """Write `attributes` and `main_arrays` to the root group, and `encoded` to the state group."""
    root_variables = [_create_root_variable(name, variable) for name, variable in main_arrays.items()]
    namespace = Namespace()
    root_dims = list(map(namespace.assign_dimensions, root_variables))
    state_dims = list(map(namespace.assign_dimensions, encoded.variables))

    with h5py.File(stream, "w", libver=_HDF5_LAYOUT_VERSIONS, track_order=True) as file:
        for name, value in attributes.items():
            file.attrs[name] = _sanitize_text(value) if isinstance(value, str) else value
        writer = _VariableWriter(file, namespace)
        root_entries = list(zip(root_variables, root_dims, strict=True))
        for variable, dims in root_entries:
            if dims == variable.key_path:
                writer.write_coordinate(variable)
        for variable, dims in root_entries:
            if dims != variable.key_path:
                writer.write_variable(variable, variable.concatenate_parts(), dims, dimension_group=file)

        state_group = file.create_group(STATE_GROUP, track_order=True)
        checksums = {}
        for variable, dims in zip(encoded.variables, state_dims, strict=True):
            values = variable.concatenate_parts()
            path = writer.write_variable(variable, values, dims, dimension_group=state_group)
            checksums[path] = zlib.crc32(values.data)
            for reference in variable.references:
                reference["$variable"] = path

        document = encoded.document | {"crc32": checksums}
        text = json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        json_bytes = text.encode(errors="surrogatepass")
        state_group.attrs["json"] = np.array(json_bytes, h5py.string_dtype(length=len(json_bytes)))
        state_group.attrs["json_crc32"] = zlib.crc32(json_bytes)


def read_contents(file: h5py.File) -> Format2Contents:
    """Read the state group. Raise ValueError if a checksum differs."""
    attributes = file[STATE_GROUP].attrs
    json_bytes = bytes(attributes["json"])
    if zlib.crc32(json_bytes) != attributes["json_crc32"]:
        raise ValueError("the checksum of the JSON document differs")
    document = json.loads(json_bytes.decode(errors="surrogatepass"))

    variables = {}
    for path, checksum in document["crc32"].items():
        values = file[path][...]
        if zlib.crc32(values.data) != checksum:
            raise ValueError(f"the checksum of {path} differs")
        if values.dtype.kind == "S":
            values = values.view(f"S{values.shape[-1]}")
        variables[path] = values.ravel()
    return Format2Contents(document, variables)


def _sanitize_text(value: object) -> str:
    """Remove NUL characters and escape surrogates, which HDF5 strings cannot hold."""
    return str(value).replace("\0", "").encode(errors="backslashreplace").decode()


def _create_root_variable(name: str, variable: Variable) -> PendingVariable:
    values = np.asarray(variable.values)
    if is_numeric_dtype(values.dtype):
        storage_array = to_storage_array(values)
    else:
        texts = [_sanitize_text(item) for item in values.flat]
        storage_array = np.array(texts, h5py.string_dtype()).reshape(values.shape)
    return PendingVariable((name,), get_dtype_name(values.dtype), variable.dims, parts=[storage_array])


class _VariableWriter:
    def __init__(self, file: h5py.File, namespace: Namespace) -> None:
        self._file = file
        self._namespace = namespace
        self._groups: dict[str, h5py.Group] = {"": file}
        self._scales: dict[str, h5py.Dataset] = {}

    def write_coordinate(self, variable: PendingVariable) -> None:
        """Write a root variable that holds the labels of the dimension of the same name."""
        (name,) = variable.key_path
        dataset = self._create_dataset(f"/{name}", variable.concatenate_parts(), variable.dtype_name)
        self._register_scale(name, dataset, scale_name=name)

    def write_variable(
        self, variable: PendingVariable, values: NDArray, dims: tuple[str, ...], dimension_group: h5py.Group
    ) -> str:
        """Write a variable and return its path. New dimensions are defined in `dimension_group`."""
        path = self._namespace.assign_path(variable.key_path)
        dataset = self._create_dataset(path, values, variable.dtype_name)
        for axis, name in enumerate(dims):
            if name not in self._scales:
                size = self._namespace.dimension_sizes[name]
                scale = dimension_group.create_dataset(name, shape=(size,), dtype=">f4")
                self._register_scale(name, scale, scale_name=_DIMENSION_SCALE_NAME.format(size=size))
            h5py.h5ds.attach_scale(dataset.id, self._scales[name].id, axis)
        return path

    def _register_scale(self, name: str, dataset: h5py.Dataset, scale_name: str) -> None:
        dataset.make_scale(scale_name)
        dataset.attrs["_Netcdf4Dimid"] = np.int32(len(self._scales))
        self._scales[name] = dataset

    def _require_group(self, path: str) -> h5py.Group:
        if path not in self._groups:
            parent_path, _, name = path.rpartition("/")
            parent = self._require_group(parent_path)
            self._groups[path] = (
                parent[name] if name in parent else parent.create_group(name, track_order=True)
            )
        return self._groups[path]

    def _create_dataset(self, path: str, values: NDArray, dtype_name: str) -> h5py.Dataset:
        group_path, _, name = path.rpartition("/")
        is_utf8 = values.dtype.kind == "S"
        if is_utf8:
            # netCDF stores strings of a fixed width as characters along a further axis.
            values = values[..., np.newaxis].view("S1")
        dataset = self._require_group(group_path).create_dataset(name, data=values)
        if is_utf8:
            dataset.attrs["_Encoding"] = np.bytes_("utf-8")
        elif dtype_name == "bool":
            # xarray restores booleans from this attribute.
            dataset.attrs["dtype"] = np.bytes_("bool")
        elif np.dtype(dtype_name).kind in "mM":
            dataset.attrs["numpy_dtype"] = np.bytes_(dtype_name)
        return dataset
