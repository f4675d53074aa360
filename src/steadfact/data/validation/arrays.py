"""Conversion of matrix-like input to finite float64 values, with errors that name the invalid cell."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.labels import format_labels
from steadfact.data.typing import DataLike

#: The `dtype.kind` of booleans, signed and unsigned integers, and floats.
NUMERIC_KINDS = "biuf"
# Squares of these limits, and sums of many such squares, are within the range of float64 (about 1e±308).
MAX_MAGNITUDE = 1e140
MIN_MAGNITUDE = 1e-140


def freeze_array(values: NDArray) -> NDArray:
    """Make `values` read-only, without a copy, and return it."""
    values.setflags(write=False)
    return values


def _describe_cell(data: DataLike, row: int, column: int) -> str:
    if isinstance(data, pd.DataFrame):
        return f"column {data.columns.tolist()[column]!r}, row {data.index.tolist()[row]!r}"
    return f"column {column}, row {row}"


def _is_number_or_missing(value: object) -> bool:
    return (
        value is None
        or value is pd.NA
        or isinstance(value, int | float | np.integer | np.floating | np.bool_)
    )


def _convert_object_cells(data: DataLike, cells: NDArray[np.object_], name: str) -> NDArray[np.float64]:
    """Convert `cells`, the values of `data`, to floats. Raise ValueError if one is not a number."""
    for column, values in enumerate(cells.T):
        invalid_rows = [row for row, value in enumerate(values) if not _is_number_or_missing(value)]
        if invalid_rows:
            # One word makes pandas read a file's entire column as text. Report that word, not the numerals.
            numbers = pd.to_numeric(pd.Series(values[invalid_rows]).astype(str), errors="coerce")
            row = invalid_rows[int(numbers.isna().to_numpy().argmax())]
            raise ValueError(
                f"Found text or another non-numeric value in {name}: {values[row]!r} at "
                f"{_describe_cell(data, row, column)}. Correct it, or remove the column "
                "(drop= when reading a file)."
            )
    return np.where(pd.isna(cells), np.nan, cells).astype(float)


def _validate_finite(data: DataLike, values: NDArray[np.float64], name: str, allow_missing: bool) -> None:
    """Raise ValueError if `values`, the cells of `data`, are infinite, too large or (unless allowed) NaN."""
    # The sum of squares needs one pass and no temporary array, and it clears all complete, valid data.
    if np.einsum("ij,ij->", values, values) < MAX_MAGNITUDE**2:
        return

    def reject_cells(is_invalid: NDArray[np.bool_], description: str, remedy: str) -> None:
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0].tolist()
            raise ValueError(
                f"Found {is_invalid.sum()} {description} value(s) in {name}, the first at "
                f"{_describe_cell(data, row, column)}. {remedy}"
            )

    reject_cells(np.isinf(values), "infinite", "Correct or remove them.")
    if not allow_missing:
        reject_cells(np.isnan(values), "missing (NaN)", "This input must be complete: remove or fill them.")
    is_too_large = (values >= MAX_MAGNITUDE) | (values <= -MAX_MAGNITUDE)
    reject_cells(is_too_large, f"huge (beyond {MAX_MAGNITUDE:g})", "Rescale the data.")


def to_array(data: DataLike, name: str) -> NDArray:
    """Return `data` as a dense array of any dtype, with NaN for masked cells. `name` is used in errors."""
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    if hasattr(data, "toarray"):
        raise ValueError(f"Sparse matrices are not supported: convert {name} with .toarray().")
    try:
        return np.asarray(data)
    except ValueError:
        raise ValueError(
            f"Wrong shape: the parts of {name} differ in length, so it is not a matrix."
        ) from None


def to_matrix(
    data: DataLike, name: str, *, allow_missing: bool = False, copy: bool = True
) -> NDArray[np.float64]:
    """Return `data` as a read-only float64 matrix. `name` is used in errors.

    NaN is allowed only with `missing=True`. With `copy=False` the result may be a view of `data`.
    """
    if isinstance(data, pd.DataFrame) and all(dtype.kind in NUMERIC_KINDS for dtype in data.dtypes):
        cells = data.to_numpy(dtype=float, na_value=np.nan)
    else:
        cells = to_array(data, name)
    if cells.size == 0:
        raise ValueError(f"There are no numbers in {name}: it is empty, with shape {cells.shape}.")
    if cells.ndim != 2:
        actual = f"shape {cells.shape}" if cells.ndim else f"a single {type(data).__name__}"
        raise ValueError(f"Wrong shape: {name} must be a 2-D matrix of rows × columns; got {actual}.")
    if cells.dtype.kind in "mM":
        raise ValueError(f"Found dates or times in {name}. Convert them to numbers, or remove them.")
    if cells.dtype.kind not in NUMERIC_KINDS:
        cells = _convert_object_cells(data, cells.astype(object), name)
    # A new view keeps the caller's array writable.
    values = np.array(cells, dtype=float, order="C") if copy else np.asarray(cells, dtype=float).view()
    _validate_finite(data, values, name, allow_missing)
    return freeze_array(values)


def get_column_labels(data: DataLike) -> pd.Index | None:
    """Return the columns of a DataFrame, or None for other data."""
    return data.columns if isinstance(data, pd.DataFrame) else None


def align_columns(data: DataLike, labels: pd.Index | None, name: str) -> DataLike:
    """Return the columns `labels` of a DataFrame, and other data unchanged. `name` is used in errors."""
    if labels is None or not isinstance(data, pd.DataFrame) or data.columns.equals(labels):
        return data
    missing_labels = [label for label in labels if label not in data.columns]
    if missing_labels:
        raise ValueError(f"Columns are matched by name, and {name} lacks {format_labels(missing_labels)}.")
    if labels.has_duplicates or data.columns.has_duplicates:
        raise ValueError(f"Columns are matched by name, and names repeat in {name}. Make them unique.")
    return data[labels]
