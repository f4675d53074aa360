"""The arguments `stratify=` and `groups=`, which give a label to each row or slice."""

import numpy as np
import pandas as pd

from steadfact.data.covariates import align_covariate
from steadfact.data.dataset import Dataset
from steadfact.data.typing import DataLike


def _get_column(data: DataLike, argument: str, name: str) -> pd.Series:
    """Return the column or, if there is none, the index level with this name."""
    if isinstance(data, pd.DataFrame):
        match_count = list(data.columns).count(name)
        if match_count == 1:
            return data[name]
        if match_count == 0 and data.index.names.count(name) == 1:
            return pd.Series(data.index.get_level_values(name), data.index)
    raise ValueError(
        f"{argument}={name!r} must name one column of a DataFrame, or a level of its index. "
        "For other data, pass the labels."
    )


def extract_covariates(
    data: DataLike, arguments: dict[str, DataLike]
) -> tuple[DataLike, dict[str, DataLike]]:
    """Return the data to fit, and `arguments` with each column name replaced by that column's values.

    A name refers to a covariate of a `Dataset`, or to an index level or a column of a DataFrame. Such a
    column is not fitted.
    """
    column_names = {argument: value for argument, value in arguments.items() if isinstance(value, str)}
    if isinstance(data, Dataset):
        covariates = {argument: data.get_labels(name) for argument, name in column_names.items()}
        return data.data, arguments | covariates
    if not column_names:
        return data, arguments
    columns = {argument: _get_column(data, argument, name) for argument, name in column_names.items()}
    return data.drop(columns=list(column_names.values()), errors="ignore"), arguments | columns


def _collapse_long_column(column: pd.Series) -> pd.Series:
    """Return one label for each slice if `column`, indexed by (slice, row), is constant within slices."""
    by_slice = column.groupby(level=0, sort=False, dropna=False, observed=True)
    return by_slice.first() if by_slice.nunique().max() == 1 else column


def align_unit_labels(
    argument: str, values: DataLike, unit_count: int, unit_labels: pd.Index | None, unit_noun: str
) -> pd.Series:
    """Return `values` in the order of the units. `argument` is their name in error messages."""
    if isinstance(values, pd.Series) and values.index.nlevels == 2 and len(values) > unit_count:
        values = _collapse_long_column(values)
    labels = align_covariate(
        values,
        unit_labels,
        name=argument,
        unit_count=unit_count,
        unit_noun=unit_noun,
        # After rows are dropped and the index is reset, the original column would match the wrong rows.
        allow_extra_labels=False,
    )
    missing_positions = np.flatnonzero(labels.isna())
    if missing_positions.size:
        raise ValueError(
            f"{argument} has {missing_positions.size} missing label(s), the first at position "
            f"{missing_positions[0]}. Label those {unit_noun}, or remove them from the data."
        )
    return labels
