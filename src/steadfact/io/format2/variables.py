"""The netCDF variables of a file, and the choice of names that netCDF and xarray accept."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from numpy.typing import NDArray

from steadfact.results.formatting import JsonObject

STATE_GROUP = "state"
# netCDF allows 256 bytes. The remainder is for suffixes.
_MAX_NAME_LENGTH = 200

type KeyPath = tuple[str, ...]


@dataclass
class PendingVariable:
    """The arrays that one variable will hold: one array, or those under the same key in a list's items."""

    key_path: KeyPath
    dtype_name: str  # The dtype before conversion for storage.
    dims: tuple[str, ...] | None  # The names that the first array's `Variable` gave.
    parts: list[NDArray] = field(default_factory=list)
    size: int = 0
    references: list[JsonObject] = field(default_factory=list)  # JSON nodes that need the variable's path.

    def append_part(self, storage_array: NDArray, reference: JsonObject) -> None:
        """Append an array, and record its offset in the flattened variable in `reference`."""
        if self.size:
            reference["offset"] = self.size
        self.parts.append(storage_array)
        self.references.append(reference)
        self.size += storage_array.size

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape after concatenation along the first axis, or after flattening if that is impossible."""
        first_shape = self.parts[0].shape
        if len(self.parts) == 1:
            return first_shape
        if any(part.shape[1:] != first_shape[1:] for part in self.parts):
            return (self.size,)
        return (sum(map(len, self.parts)), *first_shape[1:])

    def concatenate_parts(self) -> NDArray:
        if len(self.parts) == 1:
            return np.asarray(self.parts[0], order="C")
        return np.concatenate(self.parts, axis=None).reshape(self.shape)


def sanitize_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", name).lstrip("_")[:_MAX_NAME_LENGTH] or "unnamed"


def _iterate_candidate_names(name: str) -> Iterator[str]:
    yield name
    for suffix in count(2):
        yield f"{name}_{suffix}"


class Namespace:
    """Assigns names to a file's dimensions, groups and variables.

    A DataTree requires a dimension to have the same size in a group and in its ancestors, so each dimension
    name has one size in the whole file. Assign all dimensions before any path.
    """

    def __init__(self) -> None:
        self.dimension_sizes: dict[str, int] = {}
        self._group_paths: dict[KeyPath, str] = {(): "", (STATE_GROUP,): f"/{STATE_GROUP}"}
        self._used_paths = {f"/{STATE_GROUP}"}

    def assign_dimensions(self, variable: PendingVariable) -> tuple[str, ...]:
        """Return the variable's dimension names, with a suffix where a name already has another size."""
        shape = variable.shape
        requested_names: Sequence[str] | None = variable.dims
        if requested_names is None or len(requested_names) != len(shape):
            requested_names = [f"axis{axis}_size{size}" for axis, size in enumerate(shape)]
        requested_sizes = list(zip(requested_names, shape, strict=True))
        dtype = variable.parts[0].dtype
        if dtype.kind == "S":
            requested_sizes.append((f"string{dtype.itemsize}", dtype.itemsize))

        names: list[str] = []
        for requested_name, size in requested_sizes:
            for name in _iterate_candidate_names(sanitize_name(requested_name)):
                is_available = name != STATE_GROUP and name not in names
                if is_available and self.dimension_sizes.setdefault(name, size) == size:
                    names.append(name)
                    break
        return tuple(names)

    def assign_path(self, key_path: KeyPath) -> str:
        """Return an unused path. Its name differs from every dimension's, so it creates no coordinate."""
        parent_keys = key_path[:-1]
        if parent_keys not in self._group_paths:
            self._group_paths[parent_keys] = self.assign_path(parent_keys)
        parent_path = self._group_paths[parent_keys]
        path = next(
            f"{parent_path}/{name}"
            for name in _iterate_candidate_names(sanitize_name(key_path[-1]))
            if name not in self.dimension_sizes and f"{parent_path}/{name}" not in self._used_paths
        )
        self._used_paths.add(path)
        return path
