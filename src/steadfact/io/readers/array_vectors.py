"""Assignment of the vectors in an array file to the axes of its data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.labels import join_labels
from steadfact.io.readers.archive import ArrayOrSlices


def _to_vector(array: ArrayOrSlices) -> NDArray | None:
    """Return the entries of a vector, row or column of real numbers, dates or text. Otherwise return None."""
    if isinstance(array, list) or array.size < 2 or array.size not in array.shape or array.dtype.kind in "cV":
        return None
    vector = array.ravel()
    if vector.dtype.kind == "S":
        vector = np.strings.decode(vector, errors="replace")
    # MATLAB pads the rows of a char matrix with spaces.
    return np.strings.rstrip(vector) if vector.dtype.kind == "U" else vector


def collect_vectors(arrays: Mapping[str, ArrayOrSlices]) -> dict[str, NDArray]:
    """Return those of `arrays` that are vectors, flattened."""
    candidates = {name: _to_vector(array) for name, array in arrays.items()}
    return {name: vector for name, vector in candidates.items() if vector is not None}


def _has_distinct_entries(vector: NDArray) -> bool:
    index = pd.Index(vector)
    return index.is_unique and not index.hasnans


@dataclass(frozen=True, eq=False)
class AxisVectors:
    """The vectors of a file, and the axes of the data to which they may belong."""

    vectors: dict[str, NDArray]
    data_shape: tuple[int, ...]
    # Both are empty unless the format names dimensions.
    data_dimensions: tuple[str, ...]
    dimensions_by_name: Mapping[str, tuple[str, ...]]

    def find_vectors(self, axis: int) -> list[str]:
        """Return the names of the vectors along `axis`, identified by dimension name or else by length."""
        if self.data_dimensions:
            dimension = self.data_dimensions[axis]
            return [name for name in self.vectors if self.dimensions_by_name[name] == (dimension,)]
        length = self.data_shape[axis]
        if self.data_shape.count(length) > 1:
            # A vector of this length could belong to either axis.
            return []
        return [name for name, vector in self.vectors.items() if len(vector) == length]

    def _choose_label_vector(self, axis: int, allow_numbers: bool) -> str | None:
        """Prefer the dimension's coordinate, then text, then the axis's only vector. A tie gives None."""
        names = self.find_vectors(axis)
        distinct_names = [name for name in names if _has_distinct_entries(self.vectors[name])]
        coordinate_names = [name for name in distinct_names if name in self.data_dimensions]
        text_names = [name for name in distinct_names if self.vectors[name].dtype.kind in "OU"]
        candidates = coordinate_names or text_names
        if not candidates and allow_numbers and len(names) == 1:
            candidates = distinct_names
        return candidates[0] if len(candidates) == 1 else None

    def get_labels(self, axis: int, name: str | None, *, allow_numbers: bool) -> pd.Index | None:
        """Return the labels of `axis` from the vector `name` or, if that is None, from the best candidate.

        A numeric vector that is not a coordinate is a candidate only with `allow_numbers`.
        """
        if name is None:
            name = self._choose_label_vector(axis, allow_numbers)
        if name is None:
            return None
        if name not in self.vectors:
            raise ValueError(
                f"No vector is named {name!r}. The file's vectors are {join_labels(self.vectors) or 'none'}."
            )
        vector = self.vectors[name]
        if len(vector) != self.data_shape[axis]:
            raise ValueError(
                f"{name!r} has {len(vector)} entries for data of shape {self.data_shape}. Try transpose=True."
            )
        return pd.Index(vector if vector.dtype.kind in "mM" else vector.tolist(), name=name)
