"""Removal of the labels that identify rows and slices, for outputs that do not include the data."""

from functools import singledispatch


@singledispatch
def remove_row_labels[ResultT](result: ResultT) -> ResultT:
    """Return `result` with its rows and slices identified by index only.

    A type whose tables or figures show such labels without the data registers an implementation. Any other
    result is returned unchanged.
    """
    return result
