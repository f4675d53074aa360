"""Conversion of named arrays to a dataset. The vectors among them become labels and covariates."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.columns.missing_codes import mask_covariate_codes, mask_numeric_codes, validate_code_patterns
from steadfact.columns.selection import find_columns
from steadfact.data.dataset import Dataset
from steadfact.data.labels import join_labels
from steadfact.data.read_options import ReadOptions
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import NUMERIC_KINDS
from steadfact.io.readers.archive import Archive, ArrayOrSlices, get_shape
from steadfact.io.readers.array_vectors import AxisVectors, collect_vectors
from steadfact.io.readers.long_format import split_table_dataset
from steadfact.io.readers.suite2p import find_cell_mask, is_cell_mask_name


class _AxisLabels(NamedTuple):
    """The labels of each axis, or None. Each index has the name of its vector."""

    slices: pd.Index | None
    rows: pd.Index | None
    columns: pd.Index | None


class _Exclusion(NamedTuple):
    """The positions along one axis that the file's array or field `name` rejects."""

    name: str
    positions: NDArray


def _to_list(array: ArrayOrSlices) -> list[NDArray]:
    return array if isinstance(array, list) else [array]


def _is_numeric(array: ArrayOrSlices) -> bool:
    return all(part.dtype.kind in NUMERIC_KINDS for part in _to_list(array))


def _is_data_candidate(array: ArrayOrSlices) -> bool:
    """Return whether `array` is numeric and not empty, and has at least two axes longer than 1."""
    shape = get_shape(array)
    return _is_numeric(array) and sum(length != 1 for length in shape) > 1 and 0 not in shape


def _choose_key(archive: Archive, key: str | None) -> str:
    """Return the name of the array that `key` selects, or of the default array if `key` is None."""
    entry_names = {*archive.arrays, *archive.unreadable}
    if key is not None:
        # An HDF5 path may be absolute, and the name of a MATLAB object selects its data.
        return next((name for name in (key, key.lstrip("/"), f"{key}.data") if name in entry_names), key)
    array_names = [name for name in archive.arrays if not is_cell_mask_name(name)]
    candidates = [name for name in array_names if _is_data_candidate(archive.arrays[name])]
    if "X" in candidates or "X" in archive.unreadable:
        return "X"
    if "data" in archive.arrays and "lengths" in archive.arrays:
        return "data"
    # A file's only array is chosen even if it is unsuitable, so that the error describes it.
    names = candidates or array_names
    if len(names) == 1:
        return names[0]
    remedy = "Select one with key=" if candidates else "None is a matrix of numbers"
    raise ValueError(f"The file holds {archive.describe_contents()}. {remedy}.")


def _split_ragged_rows(rows: NDArray, lengths: NDArray) -> list[NDArray]:
    is_numeric_vector = lengths.ndim == 1 and lengths.size > 0 and lengths.dtype.kind in "iuf"
    are_row_counts = is_numeric_vector and (lengths % 1 == 0).all() and lengths.min() >= 1
    if rows.ndim != 2 or not are_row_counts or lengths.sum() != len(rows):
        raise ValueError(
            "Ragged data need a matrix 'data' of stacked rows, and 'lengths': each slice's number of rows, "
            f"adding up to all of them. Here 'data' has shape {rows.shape} and 'lengths' is "
            f"{np.array2string(lengths, threshold=10)}."
        )
    return np.split(rows, np.cumsum(lengths.astype(int))[:-1])


def _get_validated_data(archive: Archive, key: str) -> ArrayOrSlices:
    data = archive.get_array(key)
    if not _is_numeric(data):
        raise ValueError(f"The array {key!r} holds text, complex numbers or records, not real numbers.")
    shape = get_shape(data)
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(f"Wrong shape: {key!r} has shape {shape}; it must be a matrix or a 3-way array.")
    return data


def _find_slice_axis(dimensions: tuple[str, ...], options: ReadOptions) -> int | None:
    """Return the axis that `options.slices` selects by position, or by its dimension's path or name."""
    base_names = [dimension.rpartition("/")[-1] for dimension in dimensions]
    for names in (("0", "1", "2"), dimensions, base_names):
        if str(options.slices) in names:
            return names.index(str(options.slices))
    return None


def _order_axes(
    data: ArrayOrSlices, slice_axis: int | None, options: ReadOptions
) -> tuple[ArrayOrSlices, list[int]]:
    """Return the data in the order (slices, rows, variables), and the stored position of each axis."""
    order = list(range(len(get_shape(data))))
    if slice_axis and len(order) == 3:
        order.insert(0, order.pop(slice_axis))
    if options.transpose:
        order[-2:] = reversed(order[-2:])
    if not isinstance(data, list):
        return data.transpose(order), order

    if slice_axis:
        raise ValueError(
            f"slices={options.slices} selects an axis of a 3-way array, but the file stores each slice "
            "as a separate matrix. Omit slices=."
        )
    slices = [matrix.T for matrix in data] if options.transpose else data
    column_counts = {matrix.shape[1] for matrix in slices}
    if len(column_counts) > 1:
        raise ValueError(
            f"Slices must have the same columns, but the column counts are {join_labels(column_counts)}. "
            "Try transpose=True."
        )
    return slices, order


def _find_exclusions(
    archive: Archive, key: str, shape: tuple[int, ...], order: list[int], options: ReadOptions
) -> dict[int, _Exclusion]:
    """Return the entries that the file marks as excluded, by axis counted from the end."""
    masks = [("include", axis, mask) for axis, mask in enumerate(archive.include_masks.get(key, ()))]
    stored_shape = tuple(shape[order.index(axis)] for axis in range(len(shape)))
    if not masks and (cell_mask := find_cell_mask(archive, key, stored_shape)):
        masks.append(cell_mask)
    exclusions = {}
    for name, stored_axis, mask in masks:
        axis = order.index(stored_axis) - len(shape)
        if mask.all() or (axis == -1 and options.columns):
            continue
        if not mask.any():
            raise ValueError(f"{name!r} rejects all {len(mask)} {_AxisLabels._fields[axis]} of {key!r}.")
        if axis == -2 and options.rate is not None:
            raise ValueError(
                f"rate= needs consecutive rows, but {name!r} rejects some. Pass transpose=True if {key!r} is "
                "channels × time, or omit rate=."
            )
        exclusions[axis] = _Exclusion(name, np.flatnonzero(~mask))
    return exclusions


def _find_labels(vectors: AxisVectors, slice_axis: int | None, options: ReadOptions) -> _AxisLabels:
    """Find the labels. A numeric vector along the slices, or along a table's rows, stays a covariate."""
    is_sliced = len(vectors.data_shape) == 3
    slice_labels = None
    if is_sliced:
        vector_name = None if options.slices is None or slice_axis is not None else str(options.slices)
        slice_labels = vectors.get_labels(0, vector_name, allow_numbers=False)
    return _AxisLabels(
        slices=slice_labels,
        rows=vectors.get_labels(-2, options.index, allow_numbers=is_sliced),
        columns=vectors.get_labels(-1, options.names, allow_numbers=True),
    )


def _collect_covariates(
    vectors: AxisVectors, labels: _AxisLabels, options: ReadOptions
) -> tuple[pd.DataFrame, list[str]]:
    """Return the covariates of the first axis, and the names of the vectors that have no use."""
    unit_count = vectors.data_shape[0]
    unit_labels = labels.slices if len(vectors.data_shape) == 3 else labels.rows
    label_names = [index.name for index in labels if index is not None]
    first_axis_names = vectors.find_vectors(0)
    columns = {}
    unused_names = []
    for name, vector in vectors.vectors.items():
        is_requested = name in options.covariates
        if name in label_names and not is_requested:
            continue
        if name in first_axis_names or (is_requested and len(vector) == unit_count):
            columns[name] = vector
        elif not is_requested:
            unused_names.append(name)
    covariates = pd.DataFrame(columns, index=range(unit_count) if unit_labels is None else unit_labels)
    mask_covariate_codes(covariates, None, options)
    return covariates, unused_names


def _validate_requested_covariates(archive: Archive, vectors: AxisVectors, options: ReadOptions) -> None:
    """Raise ValueError unless each of `options.covariates` has an entry for every row, or every slice."""
    unit_count = vectors.data_shape[0]
    for name in options.get_file_covariates(archive.arrays):
        shape = get_shape(archive.get_array(name))
        is_usable = len(vectors.vectors.get(name, ())) == unit_count
        if not is_usable and name not in options.attached_columns:
            unit = "slice" if len(vectors.data_shape) == 3 else "row"
            raise ValueError(
                f"covariates= needs a vector of {unit_count} entries, one for each {unit}, but {name!r} has "
                f"shape {shape}."
            )


def _delete_entries(
    data: ArrayOrSlices, labels: _AxisLabels, axis: int, positions: NDArray
) -> tuple[ArrayOrSlices, _AxisLabels]:
    """Delete `positions` along `axis`. Entries without labels are labeled by their original positions."""
    index = labels[axis]
    if index is None:
        index = pd.RangeIndex(get_shape(data)[axis])
    labels = labels._replace(**{labels._fields[axis]: index.delete(positions)})
    if not isinstance(data, list):
        return np.delete(data, positions, axis), labels
    if axis == -3:
        return [data[position] for position in np.delete(np.arange(len(data)), positions)], labels
    return [np.delete(matrix, positions, axis) for matrix in data], labels


def _select_values(
    data: ArrayOrSlices, column_labels: pd.Index | None, excluded_positions: list[int], options: ReadOptions
) -> tuple[ArrayOrSlices, pd.Index | None]:
    """Apply `columns` and `drop`. Return the data and the labels of their columns."""
    arrays = _to_list(data)
    if options.columns or options.drop or excluded_positions:
        names = range(arrays[0].shape[-1]) if column_labels is None else column_labels
        dropped = {*find_columns(options.drop, names, "drop"), *excluded_positions}
        requested = find_columns(options.columns, names, "columns") or range(len(names))
        positions = [position for position in requested if position not in dropped]
        arrays = [array[..., positions] for array in arrays]
        column_labels = pd.Index(positions) if column_labels is None else column_labels[positions]
    data = arrays if isinstance(data, list) else arrays[0]
    return data, None if column_labels is None else column_labels.rename(None)


def _mask_codes(
    data: ArrayOrSlices, column_labels: pd.Index | None, options: ReadOptions
) -> tuple[ArrayOrSlices, list[str]]:
    """Apply `missing` to the rows of all slices together. Return the data and notes."""
    if not options.missing and not options.column_missing:
        return data, []
    rows = np.concatenate(data) if isinstance(data, list) else data.reshape(-1, data.shape[-1])
    names = range(rows.shape[1]) if column_labels is None else column_labels.tolist()
    rows, notes = mask_numeric_codes(rows, names, options)
    if isinstance(data, list):
        return np.split(rows, np.cumsum([len(matrix) for matrix in data])[:-1]), notes
    return rows.reshape(data.shape), notes


def _apply_labels(data: ArrayOrSlices, labels: _AxisLabels) -> DataLike:
    """Return DataFrames if the rows or columns have labels, in a dict if the slices have."""
    labeled: DataLike = data
    if labels.rows is not None or labels.columns is not None:
        if isinstance(data, list) or data.ndim == 3:
            labeled = [pd.DataFrame(matrix, index=labels.rows, columns=labels.columns) for matrix in data]
        else:
            labeled = pd.DataFrame(data, index=labels.rows, columns=labels.columns)
    if labels.slices is None:
        return labeled
    if labels.slices.has_duplicates:
        raise ValueError(
            f"The slices' names repeat in {labels.slices.name!r}. Use it as a covariate instead."
        )
    return dict(zip(labels.slices, labeled, strict=True))


def build_array_dataset(archive: Archive, source_name: str, options: ReadOptions) -> Dataset:
    """Return the dataset of the array `options.key`, or of the file's default array."""
    key = _choose_key(archive, options.key)
    data = _get_validated_data(archive, key)
    arrays = dict(archive.arrays)
    if key == "data" and "lengths" in arrays:
        data = _split_ragged_rows(np.asarray(data), np.asarray(arrays.pop("lengths")))
    dimensions = archive.dimensions.get(key, ())
    slice_axis = _find_slice_axis(dimensions, options)
    data, order = _order_axes(data, slice_axis, options)
    shape = get_shape(data)
    if len(shape) == 3 and options.index is not None and options.rate is not None:
        raise ValueError("index= and rate= both label the rows of each slice. Pass only one of them.")

    vectors = AxisVectors(
        vectors=collect_vectors(arrays),
        data_shape=shape,
        data_dimensions=tuple(dimensions[axis] for axis in order) if dimensions else (),
        dimensions_by_name=archive.dimensions,
    )
    splits_rows = options.slices is not None and len(shape) == 2
    if splits_rows and options.slices not in vectors.find_vectors(0):
        raise ValueError(
            f"slices= needs a 3-way array or a vector along the rows, but {key!r} has shape {shape}, and its "
            f"rows have {join_labels(vectors.find_vectors(0)) or 'no vector'}."
        )
    labels = _find_labels(vectors, slice_axis, options)
    _validate_requested_covariates(archive, vectors, options)
    covariates, unused_names = _collect_covariates(vectors, labels, options)

    exclusions = _find_exclusions(archive, key, shape, order, options)
    unused_names = [name for name in unused_names if not (exclusions and is_cell_mask_name(name))]

    notes = list(archive.notes)
    if len(arrays) > 1:
        notes.append(f"Used the array {key!r}.")
    if options.transpose:
        notes.append("Transposed.")
    for axis_name, index in labels._asdict().items():
        if index is not None:
            notes.append(f"Labelled the {axis_name} by {index.name!r}.")
    if unused_names:
        notes.append(f"Did not use {join_labels(unused_names)}.")

    kept_vectors = dict(vectors.vectors)
    excluded_columns = []
    for axis, (name, positions) in exclusions.items():
        notes.append(
            f"Left out {len(positions)} of {shape[axis]} {labels._fields[axis]}, rejected by {name!r}."
        )
        for vector_name in vectors.find_vectors(axis):
            kept_vectors[vector_name] = np.delete(vectors.vectors[vector_name], positions)
        if axis == -1:
            # These are removed with `options.drop`, which may name them too.
            excluded_columns = positions.tolist()
        else:
            data, labels = _delete_entries(data, labels, axis, positions)
        if axis == -len(shape):
            covariates = covariates.take(np.delete(np.arange(len(covariates)), positions))

    column_names = range(shape[-1]) if labels.columns is None else labels.columns
    validate_code_patterns([*column_names, *covariates], options)
    data, column_labels = _select_values(data, labels.columns, excluded_columns, options)
    data, code_notes = _mask_codes(data, column_labels, options)
    labels = labels._replace(columns=column_labels)
    unlabeled_data = None
    if labels.rows is not None or labels.slices is not None:
        unlabeled_data = _apply_labels(data, labels._replace(slices=None, rows=None))
    dataset = Dataset(
        data=_apply_labels(data, labels),
        covariates=covariates,
        notes=(*notes, *code_notes),
        name=source_name,
        vectors=kept_vectors,
        unlabeled_data=unlabeled_data,
    )
    return split_table_dataset(dataset, str(options.slices)) if splits_rows else dataset
