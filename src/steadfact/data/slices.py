"""Validation of the input to PARAFAC2: matrices with the same columns."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.dataset import unwrap_dataset
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import align_columns, to_array, to_matrix


class SliceLabels(NamedTuple):
    """The labels of each mode of sliced data. A mode that has no labels in the input is None.

    Parameters
    ----------
    slices : Index or None
        The names of the slices.
    rows : tuple of Index or None
        The row labels of each slice.
    variables : Index or None
        The column labels, which all slices have in common.
    """

    slices: pd.Index | None
    rows: tuple[pd.Index | None, ...]
    variables: pd.Index | None

    def select_slices(self, slice_indices: NDArray[np.intp]) -> SliceLabels:
        """Return the labels of a subset of the slices.

        Parameters
        ----------
        slice_indices : ndarray of int
            The positions of the slices in the subset.

        Returns
        -------
        SliceLabels
            The labels, in the order of `slice_indices`.
        """
        return SliceLabels(
            slices=None if self.slices is None else self.slices[slice_indices],
            rows=tuple(self.rows[index] for index in slice_indices),
            variables=self.variables,
        )

    def describe_slice(self, index: int) -> str:
        """Name a slice for a message.

        Parameters
        ----------
        index : int
            The position of the slice.

        Returns
        -------
        str
            Text such as "slice 'run1'", or "slice 0" if the slices have no names.
        """
        if self.slices is None:
            return f"slice {index}"
        (name,) = self.slices[[index]].tolist()
        return f"slice {name!r}"


def _is_xarray(data: object) -> bool:
    return hasattr(data, "dims") and hasattr(data, "to_pandas")


def _split_into_matrices(data: DataLike) -> tuple[DataLike, pd.Index | None]:
    """Return a sequence of unvalidated matrices, and their names if the input has any."""
    if _is_xarray(data) and getattr(data, "ndim", None) == 3:
        names, rows, columns = (data.indexes.get(dimension) for dimension in data.dims)
        if rows is None and columns is None:
            return data.values, names
        return [pd.DataFrame(matrix, index=rows, columns=columns) for matrix in data.values], names
    if isinstance(data, Mapping):
        return list(data.values()), pd.Index(list(data))
    if isinstance(data, pd.DataFrame) and data.index.nlevels == 2:
        groups = dict(iter(data.groupby(level=0, sort=False, dropna=False, observed=True)))
        names = pd.Index(list(groups), name=data.index.names[0])
        return [group.droplevel(0) for group in groups.values()], names
    if isinstance(data, list | tuple):
        return data, None

    array = to_array(data, "the data")
    is_ragged = array.ndim == 1 and array.dtype == object
    if array.size and array.ndim != 3 and not is_ragged:
        raise ValueError(
            f"Wrong shape: PARAFAC2 needs a 3-way array or a list of matrices; got shape {array.shape}. "
            "For one table, use factor analysis."
        )
    return array, None


def to_slices(
    data: DataLike, variables: pd.Index | None = None
) -> tuple[tuple[NDArray[np.float64], ...], SliceLabels]:
    """Return the validated slices, with NaN for missing cells, and their labels.

    Named columns are put in the order of `variables`, which defaults to the first DataFrame's columns.
    """
    matrices, names = _split_into_matrices(unwrap_dataset(data))
    if len(matrices) == 0:
        raise ValueError("The data are empty: there are no slices.")
    matrices = [
        matrix.to_pandas() if _is_xarray(matrix) and np.ndim(matrix) == 2 else matrix for matrix in matrices
    ]
    if variables is None:
        variables = next((matrix.columns for matrix in matrices if isinstance(matrix, pd.DataFrame)), None)
    row_labels = tuple(matrix.index if isinstance(matrix, pd.DataFrame) else None for matrix in matrices)

    slices: list[NDArray[np.float64]] = []
    slice_keys = range(len(matrices)) if names is None else names.tolist()
    for slice_key, matrix in zip(slice_keys, matrices, strict=True):
        name = f"slice {slice_key!r}"
        values = to_matrix(align_columns(matrix, variables, name), name, allow_missing=True)
        slices.append(values)
        # `align_columns` drops additional columns, so the count is taken from the input.
        column_count = np.shape(matrix)[1]
        expected_count = slices[0].shape[1]
        if not column_count == expected_count == values.shape[1]:
            raise ValueError(
                f"Wrong shape: {name} has {column_count} columns, where {expected_count} are expected. "
                "Slices may differ in their rows but must have the same columns; transpose them if necessary."
            )
        # Testing one cell first avoids a pass over most slices.
        if np.isnan(values[0, 0]) and np.isnan(values).all():
            raise ValueError(f"Every cell of {name} is missing (NaN). Remove the slice.")
    return tuple(slices), SliceLabels(slices=names, rows=row_labels, variables=variables)
