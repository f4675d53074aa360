"""Operations on a dataset that are the same for every file format."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.columns.selection import find_columns
from steadfact.data.dataset import Dataset
from steadfact.data.labels import format_labels, join_labels, list_labels
from steadfact.data.read_options import ReadOptions
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import align_columns, get_column_labels
from steadfact.data.validation.scalars import validate_real

# Each slice of a directory or workbook can add notes of its own, so their number is limited.
_MAX_STACKED_NOTE_COUNT = 10


def stack_datasets(datasets: dict[str, Dataset], name: str) -> Dataset:
    """Combine tables as slices. Only the covariates that are constant within every table are retained."""
    first_label, first = next(iter(datasets.items()))
    first_columns = pd.DataFrame(first.matrices[0]).columns
    for label, dataset in datasets.items():
        if dataset.is_sliced:
            raise ValueError(f"{dataset.name} holds slices itself, so it cannot be one slice of {name}.")
        differing_columns = first_columns.symmetric_difference(pd.DataFrame(dataset.data).columns, sort=False)
        if len(differing_columns):
            raise ValueError(
                f"Slices must have the same columns, but {first_label!r} and {label!r} differ in "
                f"{join_labels(differing_columns)}. Select the common ones with columns=, or try "
                "transpose=True."
            )

    constant_covariates = [
        {column: values.iloc[0] for column, values in dataset.covariates.items() if values.nunique() == 1}
        for dataset in datasets.values()
    ]
    covariates = pd.DataFrame(constant_covariates, index=pd.Index(list(datasets))).dropna(axis=1)
    distinct_notes = dict.fromkeys(note for dataset in datasets.values() for note in dataset.notes)
    notes = [f"Slices: {join_labels(datasets)}.", *distinct_notes]
    varying_names = first.covariates.columns.difference(covariates.columns)
    if len(varying_names):
        notes.append(f"Left out {list_labels(varying_names)}, which change within a slice.")

    column_labels = get_column_labels(first.data)
    slices = {label: align_columns(dataset.data, column_labels, name) for label, dataset in datasets.items()}
    return Dataset(
        data=slices, covariates=covariates, notes=tuple(notes[:_MAX_STACKED_NOTE_COUNT]), name=name
    )


def _map_matrices(function: Callable[[DataLike], DataLike], data: DataLike) -> DataLike:
    """Apply `function` to each slice or to the one table. A 3-way array becomes a list."""
    if isinstance(data, dict):
        return {name: function(matrix) for name, matrix in data.items()}
    if isinstance(data, list) or data.ndim > 2:
        return [function(matrix) for matrix in data]
    return function(data)


def has_unexplained_wide_shape(dataset: Dataset, options: ReadOptions) -> bool:
    """Return whether a table has more columns than rows while `transpose` is unset."""
    if dataset.is_sliced or options.transpose is not None:
        return False
    row_count, column_count = dataset.data.shape
    return column_count > row_count


def label_rows_by_time(dataset: Dataset, rate: object, options: ReadOptions) -> Dataset:
    """Label the rows with their time in seconds, given `rate` rows per second before any was dropped."""
    rows_per_second = validate_real("rate (rows per second)", rate, np.finfo(float).tiny)
    if has_unexplained_wide_shape(dataset, options):
        raise ValueError(
            f"With rate=, the rows must be times, but {dataset.name} is {dataset.size}. Pass transpose=True "
            "if it is channels × time, or transpose=False if not."
        )

    def set_time_index(matrix: DataLike) -> pd.DataFrame:
        positions = find_retained_rows(len(matrix) + len(set(options.drop_rows)), options)
        return pd.DataFrame(matrix).set_axis(pd.Index(positions / rows_per_second, name="time"))

    covariates = dataset.covariates
    if not dataset.is_sliced:
        if covariates.index.name not in (None, "time", *covariates):
            # The previous row labels become a covariate.
            covariates = covariates.reset_index()
        covariates = set_time_index(covariates)
    return replace(
        dataset,
        data=_map_matrices(set_time_index, dataset.data),
        covariates=covariates,
        notes=(*dataset.notes, f"Labelled the rows by time in seconds, at {rows_per_second:g} a second."),
    )


def _is_valid_position(position: object, row_count: int) -> bool:
    is_boolean = isinstance(position, bool)
    return isinstance(position, int | np.integer) and not is_boolean and 0 <= int(position) < row_count


def find_retained_rows(row_count: int, options: ReadOptions) -> NDArray[np.intp]:
    """Return the positions other than `options.drop_rows`."""
    if not all(_is_valid_position(position, row_count) for position in options.drop_rows):
        raise ValueError(
            f"drop_rows must list positions of rows, counted from 0; got {format_labels(options.drop_rows)}."
        )
    if len(set(options.drop_rows)) == row_count:
        raise ValueError(f"drop_rows lists all {row_count} rows.")
    return np.delete(np.arange(row_count), list(options.drop_rows))


def drop_dataset_rows(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Remove `options.drop_rows` from the table, or from every slice."""
    if not options.drop_rows:
        return dataset

    def drop_rows(rows: DataLike) -> DataLike:
        return rows.take(find_retained_rows(len(rows), options), axis=0)

    data = _map_matrices(drop_rows, dataset.data)
    unlabeled_data = dataset.unlabeled_data
    if unlabeled_data is not None:
        unlabeled_data = _map_matrices(drop_rows, unlabeled_data)

    vectors = dataset.vectors
    row_count = len(dataset.matrices[0])
    # If there are as many slices as rows, a vector of that length is taken to label the slices.
    if not dataset.is_sliced or row_count != len(dataset.matrices):
        vectors = {
            name: drop_rows(vector) if len(vector) == row_count else vector
            for name, vector in vectors.items()
        }

    return replace(
        dataset,
        data=data,
        covariates=dataset.covariates if dataset.is_sliced else drop_rows(dataset.covariates),
        vectors=vectors,
        unlabeled_data=unlabeled_data,
    )


def drop_dataset_slices(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Remove the slices that `options.drop_slices` selects by name or, if they have none, by position."""
    if not dataset.is_sliced:
        raise ValueError(f"drop_slices= needs slices, but {dataset.name} is one table.")
    labels = list(dataset.data) if isinstance(dataset.data, dict) else list(range(len(dataset.data)))
    dropped = find_columns(options.drop_slices, labels, "drop_slices", noun="slice")
    retained = np.delete(np.arange(len(labels)), dropped).tolist()
    if not retained:
        raise ValueError(f"drop_slices= selects all {len(labels)} slices.")
    matrices = dataset.matrices
    unlabeled_data = dataset.unlabeled_data
    return replace(
        dataset,
        data={labels[index]: matrices[index] for index in retained},
        covariates=dataset.covariates.take(retained),
        notes=(*dataset.notes, f"Left out slice(s) {list_labels(labels[index] for index in dropped)}."),
        vectors={
            name: vector[retained] if name in dataset.covariates else vector
            for name, vector in dataset.vectors.items()
            if name != dataset.covariates.index.name
        },
        unlabeled_data=None if unlabeled_data is None else [unlabeled_data[index] for index in retained],
    )


def drop_empty_columns(dataset: Dataset) -> Dataset:
    """Remove a table's columns that have no values. Slices are unchanged: a column may be empty in some."""
    table = dataset.data
    if not isinstance(table, pd.DataFrame) or not table.iloc[0].hasnans:
        return dataset
    is_empty = table.isna().all()
    if is_empty.all() or not is_empty.any():
        return dataset
    note = f"Left out {list_labels(table.columns[is_empty])}: no values."
    return replace(dataset, data=table.loc[:, ~is_empty], notes=(*dataset.notes, note))
