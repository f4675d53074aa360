"""The common output of the readers of array files."""

from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING

import pandas as pd
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import sparray

#: An array, or a list of matrices that may differ in their number of rows.
type ArrayOrSlices = NDArray | list[NDArray]

# The number of a file's arrays that an error message lists.
_MAX_LISTED_ARRAY_COUNT = 30


class UnsupportedContentError(ValueError):
    """A file is intact, but its content is not read."""


def convert_sparse_matrix(matrix: sparray) -> NDArray:
    """Return a dense copy. `toarray` does not check the indices, and would write out of bounds."""
    if matrix.format != "coo":
        matrix.check_format(full_check=True)
    return matrix.toarray()


def get_shape(array: ArrayOrSlices) -> tuple[int, ...]:
    """Return the shape. Slices that differ in length have -1 rows."""
    if not isinstance(array, list):
        return array.shape
    row_counts = {len(matrix) for matrix in array}
    row_count = row_counts.pop() if len(row_counts) == 1 else -1
    return len(array), row_count, array[0].shape[1]


@dataclass(frozen=True, eq=False)
class Archive:
    """The named arrays of a file."""

    arrays: dict[str, ArrayOrSlices]
    # A description of each entry that cannot be loaded, by name.
    unreadable: dict[str, str] = field(default_factory=dict)
    # The dimension names of each array, if the format has them.
    dimensions: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # For each array of a DataSet object, a boolean mask for each axis. False marks an excluded entry.
    include_masks: dict[str, tuple[NDArray, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def describe_contents(self) -> str:
        """List the entries with their shapes, largest first, for an error message."""
        shapes = {name: get_shape(array) for name, array in self.arrays.items()}
        names = sorted(shapes, key=lambda name: -abs(prod(shapes[name])))
        descriptions = {name: " × ".join(map(str, shapes[name])) or "one value" for name in names}
        entries = [f"{name!r} ({text})" for name, text in (descriptions | self.unreadable).items()]
        return ", ".join(entries[:_MAX_LISTED_ARRAY_COUNT]) or "nothing"

    def get_array(self, name: str) -> ArrayOrSlices:
        """Return the array `name`. Raise ValueError if there is none."""
        if name not in self.arrays:
            raise ValueError(
                f"No readable array is named {name!r}. The file holds {self.describe_contents()}."
            )
        return self.arrays[name]

    def to_table(self) -> pd.DataFrame | None:
        """Return the arrays as columns if all are vectors along one dimension, as in a saved DataFrame."""
        distinct_dimensions = set(self.dimensions.values())
        if len(distinct_dimensions) != 1:
            return None
        dimensions = distinct_dimensions.pop()
        if len(dimensions) != 1:
            return None
        # The dimension's coordinate becomes the first column.
        names = sorted(self.arrays, key=lambda name: name not in dimensions)
        return pd.DataFrame({name: self.arrays[name] for name in names})
