"""The roles of the columns of a DataFrame that is passed to a model in place of a `Dataset`."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from steadfact.columns.classification import ClassifiedColumns, classify_columns
from steadfact.columns.correlation_table import find_correlation_table
from steadfact.columns.parsed_table import ParsedTable
from steadfact.columns.roles import decide_roles
from steadfact.columns.undeclared_codes import reject_undeclared_codes
from steadfact.columns.worded_answers import SCORING_NOTE_PREFIX
from steadfact.data.dataset import Dataset
from steadfact.data.labels import list_labels
from steadfact.data.read_options import ReadOptions
from steadfact.data.typing import DataLike
from steadfact.data.validation.arrays import NUMERIC_KINDS
from steadfact.protocol import FitWarning

_REMEDY = "These are arguments of sf.read(data, ...); use its result in place of the DataFrame."
_SLICE_COLUMN = "Unnamed: slice"


def _name_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with distinct text as its column names."""
    names = [str(name) for name in frame.columns.tolist()]
    if len(set(names)) < len(names):
        names = [f"{name} ({position})" for position, name in enumerate(names)]
    return frame if names == frame.columns.tolist() else frame.set_axis(names, axis=1)


def _stack_slices(data: DataLike) -> pd.DataFrame | None:
    """Return a list or mapping of DataFrames as one, indexed by (position, row). Otherwise return None."""
    if not isinstance(data, list | tuple | Mapping) or not data:
        return None
    frames = list(data.values() if isinstance(data, Mapping) else data)
    if not all(
        isinstance(frame, pd.DataFrame) and frame.columns.equals(frames[0].columns) for frame in frames
    ):
        return None
    return pd.concat([frame.reset_index(drop=True) for frame in frames], keys=range(len(frames)))


def _split_slices(variables: pd.DataFrame, data: DataLike) -> DataLike:
    """Invert `_stack_slices`, given the original `data`."""
    frames = list(data.values() if isinstance(data, Mapping) else data)
    ends = np.cumsum([len(frame) for frame in frames])
    slices = [
        variables.iloc[end - len(frame) : end].set_axis(frame.index)
        for frame, end in zip(frames, ends, strict=True)
    ]
    return dict(zip(data, slices, strict=True)) if isinstance(data, Mapping) else slices


def _find_other_columns(table: pd.DataFrame, named_columns: list[str]) -> ClassifiedColumns | None:
    """Classify the columns and validate the variables. Return None if all columns are plain variables."""
    options = ReadOptions(covariates=tuple(named_columns))
    names = table.columns.tolist()
    if table.index.nlevels == 2:
        table = table.assign(**{_SLICE_COLUMN: table.index.get_level_values(0)})
        options = replace(options, slices=_SLICE_COLUMN)
    elif all(isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS for dtype in set(table.dtypes)):
        # This shortcut for the common case avoids pandas, which would add a third to the time of a small fit.
        values = table.to_numpy(float)
        if not named_columns and decide_roles(values, names, names[0], (), ()).variables == names:
            reject_undeclared_codes(values, names, options)
            return None
    if not table.index.is_unique:
        # Cells are looked up by their row's label.
        table = table.reset_index(drop=True)
    classified = classify_columns(ParsedTable(table), "the DataFrame", options)
    variables = classified.variables
    reject_undeclared_codes(variables.to_numpy(), variables.columns.tolist(), options)
    other_columns = classified.other_columns.drop(columns=_SLICE_COLUMN, errors="ignore")
    return classified._replace(other_columns=other_columns)


def reject_data_frame_codes(frame: pd.DataFrame) -> None:
    """Raise ValueError if a numeric DataFrame, all of whose columns are used, seems to hold a code."""
    try:
        reject_undeclared_codes(frame.to_numpy(float, na_value=np.nan), frame.columns.tolist(), ReadOptions())
    except ValueError as error:
        raise ValueError(f"{error} {_REMEDY}") from None


def classify_data_frame(data: DataLike, arguments: Iterable[DataLike] = ()) -> DataLike:
    """Return only the variables of a DataFrame, or of slices that are DataFrames, and warn of the others.

    A table becomes a `Dataset`. Data that need no change are returned as they are. A column that one of
    `arguments`, such as `groups=`, names is a covariate.
    """
    frame = data if isinstance(data, pd.DataFrame) else _stack_slices(data)
    if frame is None or frame.empty:
        return data
    table = _name_columns(frame)
    if table.index.nlevels == 1 and table.index.dtype.kind == "O":
        labeled = ParsedTable(table.reset_index(names="Unnamed: index", allow_duplicates=True))
        if (correlations := find_correlation_table(labeled, "the data", ReadOptions())) is not None:
            return correlations
    named_columns = [name for name in arguments if isinstance(name, str) and name in table]
    try:
        classified = _find_other_columns(table, named_columns)
    except ValueError as error:
        raise ValueError(f"{error} {_REMEDY}") from None
    if classified is None:
        return data
    variables, covariates, notes, *_ = classified

    excluded_names = [name for name in covariates if name not in named_columns]
    changes = [f"Covariates, not fitted: {list_labels(excluded_names)}."] if excluded_names else []
    text_names = [name for name, dtype in table.dtypes.items() if dtype.kind == "O" and name in variables]
    if not changes and not text_names:
        return data
    changes += [note for note in notes if note.startswith(SCORING_NOTE_PREFIX)]
    if changes:
        advice = "To choose the columns, or to avoid this warning, fit the result of sf.read(data)."
        warnings.warn(" ".join([*changes, advice]), FitWarning, stacklevel=3)
    variables.columns = frame.columns[table.columns.get_indexer(variables.columns)]
    variables.index = covariates.index = frame.index
    if frame is not data:
        return _split_slices(variables, data)
    if frame.index.nlevels > 1:
        # It may hold slices, whose covariates would need a row for each slice.
        return pd.concat([variables, frame[named_columns]], axis=1)
    return Dataset(data=variables, covariates=covariates, notes=notes)
