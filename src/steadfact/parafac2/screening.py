"""Removal of outlying rows, and of outlying or duplicated slices, before a study."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.labels import format_labels
from steadfact.data.slices import SliceLabels
from steadfact.parafac2.factors import compute_row_offsets, count_rows, split_rows
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.preprocess.steps import Center
from steadfact.protocol import UnitIndices
from steadfact.screening.dependent_columns import find_dependent_columns
from steadfact.screening.duplicated_rows import hash_rows
from steadfact.screening.exclusions import Exclusion, list_exclusions
from steadfact.screening.outlying_rows import MIN_LENGTH_RATIO, find_outlying_rows

# With more computed columns than this fraction, the axis was interpolated, which is harmless. Heuristic.
_MAX_COMPUTED_FRACTION = 0.25
# Channels of one analyte are nearly proportional, so only relations that hold up to rounding errors count.
_MAX_ROUNDING_EIGENVALUE = 1e-12


class ScreenedSlices(NamedTuple):
    """The data that a study fits, and the record of what it excludes."""

    slices: tuple[NDArray, ...]  # all slices, with NaN in the outlying rows of those that are retained
    excluded_slices: UnitIndices
    exclusions: list[Exclusion]


def _find_duplicated_slices(slices: Sequence[NDArray]) -> UnitIndices:
    """Return the slices that repeat an earlier one. Blank slices, whose rows are all equal, are ignored."""
    row_hashes = [hash_rows(X) for X in slices]
    is_repeated = pd.Index([hashes.tobytes() for hashes in row_hashes]).duplicated()
    return np.flatnonzero(is_repeated & np.array([(hashes != hashes[0]).any() for hashes in row_hashes]))


def _describe_row(labels: SliceLabels, slice_index: int, row_index: int) -> str:
    row_labels = labels.rows[slice_index]
    row_label = row_index if row_labels is None else row_labels[row_index]
    return f"{labels.describe_slice(slice_index)}, row {row_label}"


def _is_spike(rows: NDArray, slice_ids: NDArray) -> NDArray:
    """Return whether each row is much longer than its neighbors in the slice. The rows of a peak are not."""
    deviations = np.nan_to_num(Center().fit(rows)(rows))
    lengths = np.linalg.norm(deviations, axis=1)
    is_same_slice = slice_ids[1:] == slice_ids[:-1]
    previous_lengths = np.append(0, lengths[:-1] * is_same_slice)
    next_lengths = np.append(lengths[1:] * is_same_slice, 0)
    return lengths > MIN_LENGTH_RATIO * np.maximum(previous_lengths, next_lengths)


def _reject_computed_columns(rows: NDArray, variables: pd.Index | None) -> None:
    computed = find_dependent_columns(rows, _MAX_ROUNDING_EIGENVALUE).computed
    if 0 < len(computed) <= _MAX_COMPUTED_FRACTION * rows.shape[1]:
        raise ValueError(
            f"The column(s) {format_labels(computed if variables is None else variables[computed])} are "
            "copies or totals of other columns, which would add a component. Remove them, for example with "
            "drop= when you read the data, or pass screen=False to keep them."
        )


def screen_slices(
    slices: tuple[NDArray, ...], steps: tuple[object, ...], labels: SliceLabels
) -> ScreenedSlices:
    """Find what to exclude. A slice is outlying if most of its rows are, after the preprocessing `steps`."""
    duplicates = _find_duplicated_slices(slices)
    row_counts = count_rows(slices)
    slice_ids = np.repeat(np.arange(len(slices)), row_counts)
    rows = np.concatenate(slices)
    _, processed = FittedPipeline.fit(steps, rows, row_counts.tolist(), labels.variables)
    outliers = find_outlying_rows(processed)
    outliers = outliers[~np.isin(slice_ids[outliers], duplicates)]
    _reject_computed_columns(rows, labels.variables)

    observed_counts = np.bincount(slice_ids, ~np.isnan(rows).all(1))
    is_outlying_slice = 2 * np.bincount(slice_ids[outliers], minlength=len(slices)) > observed_counts
    outliers = outliers[~is_outlying_slice[slice_ids[outliers]]]
    if outliers.size:
        outliers = outliers[_is_spike(processed, slice_ids)[outliers]]
    outlying_slices = np.flatnonzero(is_outlying_slice)
    excluded_slices = np.union1d(duplicates, outlying_slices)
    exclusions = list_exclusions("slice", duplicates, labels.slices, "duplicated")
    exclusions += list_exclusions("slice", outlying_slices, labels.slices, "outlying")

    row_offsets = compute_row_offsets(row_counts)
    for position, slice_index in zip(outliers.tolist(), slice_ids[outliers].tolist(), strict=True):
        label = _describe_row(labels, slice_index, int(position - row_offsets[slice_index]))
        exclusions.append(Exclusion(axis="row", position=position, label=label, reason="outlying"))
    if outliers.size:
        rows[outliers] = np.nan
        slices = tuple(split_rows(rows, row_counts))
    return ScreenedSlices(slices=slices, excluded_slices=excluded_slices, exclusions=exclusions)
