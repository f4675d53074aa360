"""Validation of the two kinds of input to factor analysis: raw rows and a covariance matrix."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.dataset import Dataset, unwrap_dataset
from steadfact.data.labels import format_labels
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import get_column_labels, to_matrix
from steadfact.factor.sufficient_statistics import CORRELATION_TOLERANCE, RowSubset


def get_variable_labels(data: DataLike) -> pd.Index | None:
    """Return the columns of a DataFrame, or None for unlabeled data."""
    table = unwrap_dataset(data)
    return table.columns if isinstance(table, pd.DataFrame) else None


def get_row_labels(data: DataLike) -> pd.Index | None:
    """Return the index of a DataFrame, or None for unlabeled data."""
    table = unwrap_dataset(data)
    return table.index if isinstance(table, pd.DataFrame) else None


def _looks_like_covariance(Y: NDArray) -> bool:
    """Return whether Y is square with a positive diagonal, and symmetric or triangular."""
    if not (len(Y) == Y.shape[1] > 1 and (np.diag(Y) > 0).all()):
        return False
    Y = np.nan_to_num(Y)
    if np.allclose(Y, Y.T, rtol=CORRELATION_TOLERANCE, atol=0):
        return True
    return not np.triu(Y, 1).any() or not np.tril(Y, -1).any()


def validate_rows(data: DataLike, *, copy: bool) -> RowSubset:
    """Convert a table of rows × variables. Without `copy`, the result may be a view of `data`."""
    if isinstance(data, Dataset) and data.is_sliced:
        raise ValueError(f"Wrong shape: factor analysis needs one table; the data are {data.size}.")
    table = unwrap_dataset(data)
    Y = to_matrix(table, "the data", allow_missing=True, copy=copy)
    if _looks_like_covariance(Y):
        raise ValueError(
            "The data are square and symmetric or triangular, like a covariance matrix, not rows of "
            "observations. Use fit_covariance, with the number of observations as n=; choosing a rank needs "
            "the raw rows."
        )
    rows = RowSubset.from_matrix(Y)
    if rows.has_missing:
        empty_columns = np.flatnonzero(np.isnan(Y).all(0))
        if empty_columns.size:
            labels = get_column_labels(table)
            names = empty_columns if labels is None else labels[empty_columns]
            raise ValueError(
                f"Every value is missing in column(s) {format_labels(names)}. Remove them, for example with "
                "drop= when you read the data."
            )
    return rows


def validate_covariance(covariance: DataLike) -> tuple[NDArray, pd.Index | None]:
    """Return an exactly symmetric matrix and its labels. Its eigenvalues are checked when it is factored."""
    table = unwrap_dataset(covariance)
    labels = get_column_labels(table)
    if (
        labels is not None
        and labels.is_unique
        and len(table) == len(labels)
        and set(table.index) == set(labels)
    ):
        # Put the rows in the order of the columns.
        table = table.loc[labels]
    S = to_matrix(table, "the covariance matrix")
    if S.shape[0] != S.shape[1]:
        raise ValueError(
            f"Wrong shape: a covariance matrix is square; got {S.shape}. For raw rows, use fit, without n=."
        )

    names = range(len(S)) if labels is None else labels.tolist()
    negative_indices = np.flatnonzero(np.diag(S) < 0)
    if negative_indices.size:
        name = names[negative_indices[0]]
        raise ValueError(f"The matrix is not positive semi-definite: {name!r} has a negative variance.")

    std = np.sqrt(np.diag(S))
    max_covariance = np.outer(std, std)
    asymmetric_entries = np.argwhere(abs(S - S.T) > CORRELATION_TOLERANCE * max_covariance)
    if asymmetric_entries.size:
        i, j = asymmetric_entries[0]
        raise ValueError(
            f"The matrix is not symmetric: it has both {S[i, j]:g} and {S[j, i]:g} "
            f"for {names[i]!r} with {names[j]!r}."
        )
    if S[max_covariance == 0].any():
        raise ValueError(
            "The matrix is not positive semi-definite: a variable with no variance has a covariance."
        )
    return (S + S.T) / 2, labels
