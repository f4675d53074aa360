"""Conversion of a long table to slices, or to one wide table."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from steadfact.columns.classification import classify_columns
from steadfact.columns.names import is_unnamed
from steadfact.columns.parsed_table import ParsedTable
from steadfact.columns.selection import find_column
from steadfact.columns.summary_rows import reject_summary_rows
from steadfact.data.dataset import Dataset, normalize_label, validate_group_labels
from steadfact.data.labels import join_labels, list_labels
from steadfact.data.read_options import ReadOptions
from steadfact.io.readers.limits import BYTES_PER_VALUE, validate_filled_fraction, validate_size

_ISO_DATE = r"\d{4}-\d\d-\d\d"
_UTC_OFFSET = r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d(?::?\d\d)?)$"
# Clocks are set back by an hour, at night on a Sunday in these months (April in the southern hemisphere).
_CLOCK_CHANGE = pd.Timedelta(hours=1)
_CLOCK_CHANGE_MONTHS = (4, 10, 11)
_CLOCK_CHANGE_HOURS = (1, 2, 3)
_SUNDAY = 6


def _get_key(columns: pd.DataFrame, pattern: str | int, argument: str) -> pd.Series:
    """Return the validated labels of the column that the option `argument` selects."""
    column = columns.iloc[:, find_column(str(pattern), columns.columns, argument)]
    if column.isna().any():
        first_row = column.index[column.isna()][0]
        raise ValueError(f"Column {column.name!r} is empty in row {first_row}. Fill it in.")
    return pd.Series(validate_group_labels(str(column.name), column), index=column.index, name=column.name)


def _get_keys(columns: pd.DataFrame, options: ReadOptions) -> dict[str, pd.Series]:
    """Return the key of each of the options `slices`, `index` and `names` that is set, in that order."""
    patterns = {"slices": options.slices, "index": options.index, "names": options.names}
    keys = {
        argument: _get_key(columns, pattern, argument)
        for argument, pattern in patterns.items()
        if pattern is not None
    }
    if "index" in keys:
        keys["index"] = _parse_times(keys["index"])
    return keys


def _parse_times(key: pd.Series) -> pd.Series:
    """Convert ISO 8601 text. Times whose offsets differ, as across a daylight-saving change, become UTC."""
    text = key.astype(str)
    if key.dtype.kind == "M" or not text.str.match(_ISO_DATE).all():
        return key
    offsets = text.str.extract(f"({_UTC_OFFSET})")[0].str.replace(r"^:[\d.]+", "", regex=True)
    if offsets.hasnans and offsets.notna().any():
        raise ValueError(f"Only some times in column {key.name!r} have a UTC offset. Give all one, or none.")
    times = pd.to_datetime(text, format="ISO8601", utc=offsets.nunique() > 1, errors="coerce")
    # A date of another calendar, such as 30 February, stays text.
    return key if times.hasnans else times


def _crosses_clock_change(times: pd.Index) -> bool:
    """Return whether local times rise, except where the clocks are set back."""
    if not isinstance(times, pd.DatetimeIndex) or times.tz is not None:
        return False
    steps = times[1:] - times[:-1]
    is_backward = steps <= pd.Timedelta(0)
    repeated = times[1:][is_backward]
    is_on_sunday_night = (repeated.day_of_week == _SUNDAY) & repeated.hour.isin(_CLOCK_CHANGE_HOURS)
    is_change = is_on_sunday_night & repeated.month.isin(_CLOCK_CHANGE_MONTHS)
    is_once_a_year = repeated.year.is_unique and (steps[is_backward] > -_CLOCK_CHANGE).all()
    return bool(len(repeated) and is_change.all() and is_once_a_year)


def _reject_duplicate_keys(keys: list[pd.Series], has_names_key: bool) -> None:
    table = pd.concat(keys, axis=1)
    duplicates = table[table.duplicated()]
    if len(duplicates):
        key_values = ", ".join(f"{name} {value}" for name, value in duplicates.iloc[0].items())
        alternative = "" if has_names_key else ", or pass the column of variable names as names="
        raise ValueError(
            f"There is more than one row for {key_values}. Average or delete the duplicates{alternative}."
        )


def _pivot_values(
    values: pd.DataFrame, row_keys: list[pd.Series], names: pd.Series, source_name: str
) -> pd.DataFrame:
    """Return a table with a row for each combination of `row_keys` and a column for each of `names`."""
    if values.shape[1] != 1:
        raise ValueError(
            f"With names=, one column must hold the values; got {join_labels(values.columns)}. "
            "Select it with columns=."
        )
    keys = [*row_keys, names]
    _reject_duplicate_keys(keys, has_names_key=True)
    # `unstack` sorts both axes. These restore the file's order, except for numeric names.
    row_order = pd.MultiIndex.from_arrays(row_keys).unique() if len(row_keys) > 1 else row_keys[0].unique()
    column_order = sorted(names.unique()) if names.dtype.kind in "iuf" else names.unique()
    validate_filled_fraction(
        f"Pivoted by index= and names=, {source_name}",
        len(row_order),
        len(column_order),
        len(values),
        "Check that both options name columns whose values repeat.",
    )
    validate_size(Path(source_name), BYTES_PER_VALUE * len(row_order) * len(column_order))
    wide = values.iloc[:, 0].set_axis(pd.MultiIndex.from_arrays(keys)).unstack()
    return wide.reindex(index=row_order, columns=column_order).rename_axis(columns=None)


def _aggregate_covariates(columns: pd.DataFrame, key: pd.Series) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return the columns that are constant for each value of `key`, and a note on the others."""
    columns = columns.loc[:, [not is_unnamed(name) for name in columns]].map(normalize_label)
    groups = columns.groupby(key, sort=False)
    is_constant = (groups.nunique() <= 1).all()
    covariates = groups.first().loc[:, is_constant]
    if is_constant.all():
        return covariates, ()
    varying_names = list_labels(columns.columns[~is_constant])
    return covariates, (f"Left out {varying_names}, which change within a {key.name}.",)


def _split_slices(values: pd.DataFrame, has_names_key: bool) -> dict[Hashable, pd.DataFrame]:
    """Split by the first index level. A second level labels the rows, and sorts them if it is ordinal."""
    slices: dict[Hashable, pd.DataFrame] = {}
    for label, group in values.groupby(level=0, sort=False):
        rows = group.droplevel(0) if values.index.nlevels > 1 else group.reset_index(drop=True)
        if _crosses_clock_change(rows.index):
            slices[label] = rows
            continue
        if rows.index.has_duplicates:
            keys = group.index.to_frame(index=False)
            _reject_duplicate_keys([keys.iloc[:, 0], keys.iloc[:, 1]], has_names_key)
        slices[label] = rows.sort_index() if rows.index.dtype.kind in "iufM" else rows
    return slices


def build_long_dataset(parsed: ParsedTable, source_name: str, options: ReadOptions) -> Dataset:
    """Return a slice for each value of the column `slices` or, with only `index` and `names`, one table."""
    if options.transpose:
        raise ValueError("A long table cannot be transposed. Swap index= and names= instead.")
    if options.names is not None and options.index is None:
        raise ValueError("names= requires index=, the column that states which row a value belongs to.")
    classified = classify_columns(parsed, source_name, options)
    reject_summary_rows(classified.variables.to_numpy(), classified.other_columns)
    notes = classified.notes
    if options.index is None and classified.slice_index is not None:
        options = replace(options, index=classified.slice_index)
        notes = (*notes, f"Took {options.index!r} as the row labels of each slice.")
    keys = _get_keys(classified.other_columns, options)
    other_columns = classified.other_columns.drop(columns=[key.name for key in keys.values()])
    names = keys.pop("names", None)
    row_keys = list(keys.values())
    covariates, covariate_notes = _aggregate_covariates(other_columns, row_keys[0])

    if names is not None:
        values = _pivot_values(classified.variables, row_keys, names, source_name)
    else:
        values = classified.variables.set_axis(pd.MultiIndex.from_arrays(row_keys))
    return Dataset(
        data=values.set_axis(covariates.index)
        if options.slices is None
        else _split_slices(values, names is not None),
        covariates=covariates,
        notes=(*notes, *covariate_notes),
        name=source_name,
    )


def split_table_dataset(dataset: Dataset, slices: str | int) -> Dataset:
    """Return the rows of a table as a slice for each value of its covariate `slices`."""
    values = pd.DataFrame(dataset.data)
    columns = dataset.covariates.reset_index(drop=True)
    key = _get_key(columns, slices, "slices")
    row_keys = [key]
    if values.index.name is not None:
        row_keys.append(pd.Series(values.index))
    covariates, notes = _aggregate_covariates(columns.drop(columns=key.name), key)
    data = _split_slices(values.set_axis(pd.MultiIndex.from_arrays(row_keys)), has_names_key=True)
    return Dataset(data=data, covariates=covariates, notes=(*dataset.notes, *notes), name=dataset.name)
