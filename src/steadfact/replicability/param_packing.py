"""Packing the parameters of many runs into a few arrays, because each saved array is a netCDF variable.

The packed form is a list of groups. Each has the keys "name" (a key of `Run.params`), "kind", "job_indices"
and "values", which depends on the kind:

- "array": the concatenated entries of arrays of one dtype and number of dimensions. "shapes" and "is_fortran"
  give each array's shape and memory order; the order affects the rounding of later sums.
- "scalar": a vector of NumPy scalars of one dtype.
- "object": a list of any values.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from steadfact.results.state import State


class _GroupKey(NamedTuple):
    name: str
    kind: str
    dtype: np.dtype | None = None
    dimension_count: int = 0


def _make_group_key(name: str, value: object) -> _GroupKey:
    if type(value) is np.ndarray or isinstance(value, jax.Array):
        return _GroupKey(name=name, kind="array", dtype=value.dtype, dimension_count=value.ndim)
    if isinstance(value, np.generic):
        return _GroupKey(name=name, kind="scalar", dtype=value.dtype)
    return _GroupKey(name=name, kind="object")


def _pack_arrays(arrays: list[NDArray]) -> State:
    is_fortran = [array.flags.fnc for array in arrays]
    flat_arrays = [array.ravel("F" if array.flags.fnc else "C") for array in arrays]
    return {
        "values": np.concatenate(flat_arrays, dtype=arrays[0].dtype),
        "shapes": np.array([array.shape for array in arrays], np.int64),
        "is_fortran": np.array(is_fortran),
    }


def _unpack_arrays(group: State) -> Iterator[NDArray]:
    start = 0
    for shape, is_fortran in zip(group["shapes"].tolist(), group["is_fortran"], strict=True):
        stop = start + prod(shape)
        yield group["values"][start:stop].reshape(shape, order="F" if is_fortran else "C")
        start = stop


def pack_params(params_by_job: Sequence[Mapping[str, object]]) -> list[State]:
    """Pack the parameters of each job. The number of arrays does not depend on the number of jobs."""
    values_by_group: dict[_GroupKey, dict[int, object]] = defaultdict(dict)
    for job_index, params in enumerate(params_by_job):
        for name, value in params.items():
            values_by_group[_make_group_key(name, value)][job_index] = value
    groups = []
    for key, values_by_job in values_by_group.items():
        group: State = {"name": key.name, "kind": key.kind, "job_indices": np.array(list(values_by_job))}
        values = list(values_by_job.values())
        if key.kind == "array":
            group |= _pack_arrays([np.asarray(value) for value in values])
        elif key.kind == "scalar":
            group["values"] = np.array(values, key.dtype)
        else:
            group["values"] = values
        groups.append(group)
    return groups


def unpack_params(groups: Sequence[State], job_count: int) -> list[dict[str, NDArray]]:
    """Invert `pack_params`. The arrays are views of the packed ones."""
    params_by_job: list[dict[str, NDArray]] = [{} for _ in range(job_count)]
    for group in groups:
        values = _unpack_arrays(group) if group["kind"] == "array" else group["values"]
        for job_index, value in zip(group["job_indices"], values, strict=True):
            params_by_job[job_index][group["name"]] = value
    return params_by_job
