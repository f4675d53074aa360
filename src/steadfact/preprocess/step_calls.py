"""Calls of one preprocessing step on a table, or on stacked slices."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steadfact.data.validation.arrays import to_matrix
from steadfact.preprocess.steps import RowTransform, Step
from steadfact.results.formatting import get_object_name

#: A fitted step. It maps rows, and the slice lengths or None for a table, to rows of the same shape.
type StepCall = Callable[[NDArray, Sequence[int] | None], NDArray]


def split_rows(rows: NDArray, slice_lengths: Sequence[int]) -> list[NDArray]:
    """Return the slices that are stacked in `rows`."""
    return np.split(rows, np.cumsum(slice_lengths)[:-1])


def _apply_function(
    function: Callable, rows: NDArray, slice_lengths: Sequence[int] | None
) -> ArrayLike | None:
    """Call a user's function. It receives slices as a 3-way array, or as a list if they are ragged.

    Returns the stacked rows, or None if the function changed the shape of a slice.
    """
    if slice_lengths is None or isinstance(function, np.ufunc):
        return function(rows)
    is_ragged = len(set(slice_lengths)) > 1
    slices = (
        split_rows(rows, slice_lengths)
        if is_ragged
        else rows.reshape(len(slice_lengths), slice_lengths[0], -1)
    )
    try:
        output = function(slices)
    except (AttributeError, TypeError, ValueError) as error:
        if not is_ragged:
            raise
        raise ValueError(
            f"The preprocessing step {get_object_name(function)} failed on ragged slices, which it gets as a "
            f"list of matrices: {error}"
        ) from error
    if np.iterable(output) and [np.shape(X) for X in output] == [X.shape for X in slices]:
        return np.concatenate(list(output))
    return None


def call_step(
    step: object, transform: RowTransform | None, rows: NDArray, slice_lengths: Sequence[int] | None
) -> NDArray:
    """Return the output of `transform`, or of the function `step`, as a matrix of the same shape."""
    # A user's step may modify its input.
    step_input = rows if isinstance(step, Step) else rows.copy()
    if transform is None:
        output = _apply_function(cast(Callable, step), step_input, slice_lengths)
    else:
        output = transform(step_input)
    step_name = get_object_name(step)
    if output is None or np.shape(output) != rows.shape:
        raise ValueError(
            f"Wrong shape: the preprocessing step {step_name} must return data of the shape that it gets. "
            "Remove rows or columns before fitting."
        )
    return to_matrix(output, f"the data after {step_name}", allow_missing=True, copy=False)


def try_step_call(call: StepCall, rows: NDArray, slice_lengths: Sequence[int] | None) -> NDArray | None:
    """Return the output for a probe, which is an input other than the user's data, or None on failure."""
    try:
        with np.errstate(all="ignore"):
            return call(rows, slice_lengths)
    except Exception:
        # A user's step may raise any exception for an input that it was not written for.
        return None


def count_units(rows: NDArray, slice_lengths: Sequence[int] | None) -> int:
    """Return the number of slices, or of a table's rows."""
    return len(rows if slice_lengths is None else slice_lengths)


def select_units(
    rows: NDArray, slice_lengths: Sequence[int] | None, units: slice
) -> tuple[NDArray, Sequence[int] | None]:
    """Return the rows and the slice lengths of `units`, which indexes the slices or a table's rows."""
    if slice_lengths is None:
        return rows[units], None
    return np.concatenate(split_rows(rows, slice_lengths)[units]), slice_lengths[units]
