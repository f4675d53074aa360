"""Alignment of covariates with the units (rows or slices) of the data."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.dataset import Dataset
from steadfact.data.typing import DataLike


def _contains_labels(index: pd.Index, labels: pd.Index) -> bool:
    return index.is_unique and labels.is_unique and bool(labels.isin(index).all())


def _is_positional(index: pd.Index, count: int) -> bool:
    """Return whether `index` is 0, 1, ..., count - 1, in any dtype."""
    return len(index) == count and index.astype(object).equals(pd.RangeIndex(count))


def align_covariate(
    values: DataLike,
    labels: pd.Index | None,
    *,
    name: str,
    unit_count: int,
    unit_noun: str,
    positions: NDArray[np.intp] | None = None,
    allow_extra_labels: bool = True,
) -> pd.Series:
    """Return a covariate's values in the order of the data's units.

    A Series is aligned by label if its index contains `labels`. Other input is aligned by position. So is a
    Series with other labels, but only if its index or `labels` is the default index.

    Parameters
    ----------
    values : array-like or Series
        The covariate.
    labels : Index or None
        The labels of the units to return, or None if the data have no labels.
    name : str
        The covariate's name in error messages.
    unit_count : int
        The number of units in the full data.
    unit_noun : str
        The plural noun for the units in error messages.
    positions : ndarray, optional
        The positions of `labels` in the full data, if they are a subset of it. `values` may then cover
        either the subset or the full data.
    allow_extra_labels : bool, default True
        Whether a Series may be longer than the data.

    Returns
    -------
    Series
        One value for each unit. Only its order is meaningful, not its index.
    """
    output_count = unit_count if labels is None else len(labels)
    has_other_labels = False
    if labels is not None and isinstance(values, pd.Series) and not values.index.equals(labels):
        if (allow_extra_labels or len(values) == unit_count) and _contains_labels(values.index, labels):
            return values.loc[labels]
        has_other_labels = not (
            _is_positional(values.index, unit_count) or _is_positional(labels, unit_count)
        )

    if np.ndim(values) != 1 or len(values) not in (unit_count, output_count):
        actual = f"shape {np.shape(values)}" if np.ndim(values) else repr(values)
        raise ValueError(f"{name} needs a value for each of the {unit_count} {unit_noun}; got {actual}.")
    if has_other_labels:
        raise ValueError(
            f"The index of {name} does not hold the labels of the {unit_noun}. "
            "Pass an array to match by position."
        )
    series = pd.Series(values)
    return series if positions is None or len(series) == output_count else series.iloc[positions]


def add_covariates(
    table: pd.DataFrame,
    covariates: DataLike | None,
    positions: NDArray[np.intp] | None = None,
    total_count: int = 0,
) -> pd.DataFrame:
    """Return `table` with `covariates` as its first columns. They replace columns of the same name.

    If the rows of `table` are the `positions` among `total_count` slices, `covariates` may cover all slices.
    """
    if covariates is None:
        return table
    if not isinstance(covariates, Mapping | pd.DataFrame):
        covariates = {getattr(covariates, "name", None) or "covariate": covariates}
    columns = {
        name: align_covariate(
            values,
            table.index,
            name=f"covariates[{name!r}]",
            unit_count=total_count or len(table),
            unit_noun="rows" if positions is None else "slices",
            positions=positions,
        ).array
        for name, values in covariates.items()
    }
    added = pd.DataFrame(columns, index=table.index)
    return pd.concat([added, table.drop(columns=added.columns, errors="ignore")], axis=1)


def split_covariates(
    data: DataLike, variables: pd.Index | None, covariates: DataLike | None = None
) -> tuple[DataLike, pd.DataFrame]:
    """Return the rows of `data` and their covariates.

    The covariates are `covariates`, followed by those of a `Dataset` or by a DataFrame's columns other than
    `variables`.
    """
    if isinstance(data, Dataset):
        if data.is_sliced:
            raise ValueError(f"Wrong shape: factor analysis needs one table; the data are {data.size}.")
        return data, add_covariates(data.covariates, covariates)
    if isinstance(data, pd.DataFrame):
        other_columns = data.iloc[:, :0] if variables is None else data.loc[:, ~data.columns.isin(variables)]
        return data, add_covariates(other_columns, covariates)
    if isinstance(data, str) or not hasattr(data, "__len__"):
        raise ValueError(f"data must be the rows, as an array, a DataFrame or a Dataset; got {data!r}.")
    return data, add_covariates(pd.DataFrame(index=pd.RangeIndex(len(data))), covariates)
