"""The join of a dataset with the table of covariates `attach=`."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from steadfact.columns.names import is_identifier_name, is_unnamed
from steadfact.columns.number_parsing import is_numeric
from steadfact.data.dataset import Dataset, normalize_label
from steadfact.data.labels import join_labels
from steadfact.data.read_options import ReadOptions
from steadfact.io.readers.postprocess import find_retained_rows

# Leading zeros, ".0" and a file's suffix: "012" and 12.0 match 12, and "run1.csv" matches "run1".
_IGNORED_KEY_TEXT = re.compile(r"^0+(?=\d+$)|\.(0|csv|tsv|txt|dat|xlsx?|mat|np[yz]|parquet|nc|h5)(\.gz)?$")
# A column of another name is the key if it contains more than this fraction of the labels (heuristic).
_MIN_MATCHING_FRACTION = 0.5


class _JoinKey(NamedTuple):
    # The key column of the attached table.
    column: str
    # The normalized key of each row or slice of the dataset.
    dataset_keys: pd.Index


def _normalize_keys(labels: Iterable[Hashable]) -> pd.Index:
    return pd.Index([_IGNORED_KEY_TEXT.sub("", str(normalize_label(label))) for label in labels])


def _find_join_key(covariates: pd.DataFrame, table: pd.DataFrame, table_name: str) -> _JoinKey | None:
    """Return the key that joins `table` to a dataset's `covariates`, or None if either has no labels."""
    index = covariates.index
    dataset_columns: dict[Hashable, pd.Series | pd.Index] = dict(covariates.items())
    dataset_labels: list[pd.Series | pd.Index] = [
        column for name, column in covariates.items() if is_identifier_name(str(name))
    ]
    if index.name is not None or index.dtype.kind != "i":
        dataset_columns[index.name] = index
        dataset_labels.insert(0, index)
    column_by_folded_name = {str(name).casefold(): column for name, column in dataset_columns.items()}

    def join_by_name(name: str) -> _JoinKey:
        return _JoinKey(column=name, dataset_keys=_normalize_keys(column_by_folded_name[name.casefold()]))

    # 1. A column with unique values and a name that both files have. Identifiers take precedence.
    unique_names = [name for name in table.columns if table[name].dropna().is_unique]
    unique_names.sort(key=lambda name: not is_identifier_name(name))
    for name in unique_names:
        if name.casefold() in column_by_folded_name:
            return join_by_name(name)

    # 2. A column that contains the dataset's labels. R's unnamed row numbers are excluded, because they would
    # match any identifier that counts from 1.
    label_names = [
        name
        for name in unique_names
        if not is_numeric(table[name]) or (is_identifier_name(name) and not is_unnamed(name))
    ]
    for dataset_keys in map(_normalize_keys, dataset_labels):
        for name in label_names:
            if dataset_keys.isin(_normalize_keys(table[name])).mean() > _MIN_MATCHING_FRACTION:
                return _JoinKey(column=name, dataset_keys=dataset_keys)

    # 3. An identifier that both files have. Its values repeat, which the join then reports.
    for name in table.columns:
        if is_identifier_name(name) and name.casefold() in column_by_folded_name:
            return join_by_name(name)

    if dataset_labels and label_names:
        raise ValueError(
            f"The labels in {table_name} ({join_labels(label_names)}) do not match the data's "
            f"({join_labels(dataset_labels[0].unique())}). Give both files the same identifier."
        )
    return None


def _join_rows(table: pd.DataFrame, key: _JoinKey, table_name: str, method: str) -> pd.DataFrame:
    """Return the row of `table` for each of the dataset's keys. `method` describes the join in errors."""
    table = table.dropna(subset=key.column)
    table_keys = _normalize_keys(table[key.column])
    if table_keys.has_duplicates:
        duplicates = join_labels(table_keys[table_keys.duplicated()].unique())
        raise ValueError(
            f"Matched {method}, {table_name} has more than one row for {duplicates}. Remove the duplicates."
        )
    unmatched_keys = key.dataset_keys.difference(table_keys)
    if len(unmatched_keys):
        raise ValueError(
            f"Matched {method}, {table_name} has no row for {join_labels(unmatched_keys)}. "
            "Add a row for each, even if its other cells are empty."
        )
    return table.drop(columns=key.column).take(table_keys.get_indexer(key.dataset_keys))


def attach_covariates(
    dataset: Dataset, table: pd.DataFrame, table_name: str, options: ReadOptions
) -> Dataset:
    """Add the columns of `table` to the covariates. Rows are matched by position only if there is no key."""
    covariates = dataset.covariates
    key = _find_join_key(covariates, table, table_name)
    # The attached table still has the rows that `drop_rows` removed from the data.
    dropped_count = 0 if dataset.is_sliced else len(set(options.drop_rows))
    if key is not None:
        method = "by label" if is_unnamed(key.column) else f"by {key.column!r}"
        table = _join_rows(table, key, table_name, method)
    elif len(table) == len(covariates) + dropped_count:
        method = "by position"
        if dropped_count:
            table = table.take(find_retained_rows(len(table), options))
    else:
        unit_noun = "slices" if dataset.is_sliced else "rows"
        raise ValueError(
            f"{table_name} has {len(table)} rows for {len(covariates) + dropped_count} {unit_noun}, and "
            "no identifier to match them by. Give both files a column of the same name, such as ID."
        )
    table = table.loc[:, [not is_unnamed(name) for name in table]].set_axis(covariates.index)
    table = table.rename(columns={name: f"{name} ({table_name})" for name in table if name in covariates})
    return replace(
        dataset,
        covariates=pd.concat([covariates, table], axis=1),
        notes=(*dataset.notes, f"Attached {table_name} {method}."),
    )
