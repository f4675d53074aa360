"""The function `read`, which selects the reader for a file or a directory."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from steadfact.columns.parsed_table import ParsedTable
from steadfact.columns.undeclared_codes import reject_undeclared_codes
from steadfact.data.dataset import Dataset
from steadfact.data.labels import join_labels, make_natural_sort_key
from steadfact.data.read_options import LAYOUT_OPTIONS, TEXT_OPTIONS, ReadOptions
from steadfact.io.readers import postprocess
from steadfact.io.readers.array_dataset import build_array_dataset
from steadfact.io.readers.array_formats import ARRAY_SUFFIXES, read_archive
from steadfact.io.readers.covariate_join import attach_covariates
from steadfact.io.readers.limits import BYTES_PER_VALUE, validate_size
from steadfact.io.readers.long_format import build_long_dataset
from steadfact.io.readers.suite2p import ISCELL_FILE_NAME
from steadfact.io.readers.table_dataset import build_table_dataset
from steadfact.io.readers.table_formats import (
    TABLE_SUFFIXES,
    is_table_file,
    parse_data_frame,
    parse_table_file,
    read_attached_table,
    split_suffix,
)

_SUFFIXES = (*TABLE_SUFFIXES, *ARRAY_SUFFIXES)
# The prefixes of hidden files, and of the lock files of office programs.
_IGNORED_PREFIXES = (".", "~")


def _convert_table(parsed: ParsedTable, source_name: str, options: ReadOptions) -> Dataset:
    columns = parsed.table.columns
    if columns.has_duplicates:
        raise ValueError(
            f"Column names repeat in {source_name}: {join_labels(columns[columns.duplicated()])}."
        )
    if parsed.table.empty:
        raise ValueError(f"{source_name} is empty: it has no rows of data.")
    is_long = options.slices is not None or (options.names is not None and not options.transpose)
    if is_long:
        return postprocess.drop_dataset_rows(build_long_dataset(parsed, source_name, options), options)
    return build_table_dataset(parsed, source_name, options)


def _count_values(dataset: Dataset) -> int:
    return sum(matrix.size for matrix in dataset.matrices)


def _read_file(path: Path, options: ReadOptions) -> tuple[Dataset, object]:
    """Return the dataset, and `options.rate` with the name of an array replaced by its value."""
    validate_size(path, path.stat().st_size)
    if is_table_file(path):
        datasets = {}
        value_count = 0
        for sheet, parsed in parse_table_file(path, options).items():
            # A pivoted sheet can be much larger than it is in the file.
            validate_size(path, BYTES_PER_VALUE * value_count)
            datasets[sheet] = _convert_table(parsed, path.name, options)
            value_count += _count_values(datasets[sheet])
        if options.sheet == "*":
            return postprocess.stack_datasets(datasets, path.name), options.rate
        (dataset,) = datasets.values()
        return dataset, options.rate

    if path.suffix.lower() not in ARRAY_SUFFIXES:
        raise ValueError(f"Cannot read {path.name}: the name must end in one of {', '.join(_SUFFIXES)}.")
    options.reject_if_set(path.name, "sheet", *LAYOUT_OPTIONS, *TEXT_OPTIONS)
    archive = read_archive(path, options.key)
    table = archive.to_table()
    if table is not None:
        if options.key is not None:
            raise ValueError(
                f"key= does not apply to {path.name}, whose arrays are the columns of one table. Select "
                "among them with columns=."
            )
        return _convert_table(ParsedTable(table=table, notes=archive.notes), path.name, options), options.rate
    options.reject_if_set(path.name, "levels")
    rate = options.rate
    if isinstance(rate, str) and np.size(archive.get_array(rate)) == 1:
        rate = np.asarray(archive.get_array(rate)).item()
    return postprocess.drop_dataset_rows(build_array_dataset(archive, path.name, options), options), rate


def _list_slice_files(directory: Path, options: ReadOptions) -> list[Path]:
    """Return the data files in natural order, without the file `options.attach`."""
    if (directory / ISCELL_FILE_NAME).exists():
        raise ValueError(
            f"The directory {directory} is Suite2p's output, whose files are not slices. Read its F.npy or "
            "spks.npy with transpose=True."
        )
    attached_path = None if options.attach is None else Path(options.attach).resolve()
    paths = [
        path
        for path in sorted(directory.iterdir(), key=lambda path: make_natural_sort_key(path.name))
        if split_suffix(path)[1] in _SUFFIXES
        and not path.name.startswith(_IGNORED_PREFIXES)
        and path.resolve() != attached_path
    ]
    if not paths:
        raise ValueError(f"The directory {directory} has no file that ends in one of {', '.join(_SUFFIXES)}.")
    suffixes = sorted({split_suffix(path)[1] for path in paths})
    if len(suffixes) > 1:
        raise ValueError(
            f"The directory {directory} mixes {join_labels(suffixes)} files. It must contain only the slices."
        )
    return paths


def _read_directory(directory: Path, options: ReadOptions) -> tuple[Dataset, object]:
    """Return a dataset with a slice for each file, and the files' common sampling rate."""
    options.reject_if_set(directory.name, "slices")
    paths = _list_slice_files(directory, options)
    validate_size(directory, sum(path.stat().st_size for path in paths))
    datasets = {}
    rates = set()
    value_count = 0
    for path in paths:
        try:
            dataset, rate = _read_file(path, options)
        except ValueError as error:
            raise ValueError(f"In {path.name}: {error}") from None
        label, _ = split_suffix(path)
        if label in datasets:
            raise ValueError(f"The directory {directory} has two files for the slice {label!r}.")
        datasets[label] = dataset
        rates.add(rate)
        value_count += _count_values(dataset)
        validate_size(directory, BYTES_PER_VALUE * value_count)
    if len(rates) > 1:
        raise ValueError(f"The files' sampling rates differ: {join_labels(rates)}.")
    return postprocess.stack_datasets(datasets, directory.resolve().name), rates.pop()


def _read_source(
    source: str | os.PathLike[str] | pd.DataFrame, options: ReadOptions
) -> tuple[Dataset, object]:
    if isinstance(source, pd.DataFrame):
        options.reject_if_set("a DataFrame", "key", "sheet", *LAYOUT_OPTIONS, *TEXT_OPTIONS)
        dataset = _convert_table(parse_data_frame(source, first_row=0), "the DataFrame", options)
        rate: object = options.rate
    else:
        path = Path(source).expanduser()
        dataset, rate = _read_directory(path, options) if path.is_dir() else _read_file(path, options)
        if not is_table_file(path):
            return dataset, rate
    return dataset if options.columns else postprocess.drop_empty_columns(dataset), rate


def _validate_and_describe(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Search the values that will be fitted for undeclared codes, and add the final notes."""
    matrices = [np.asarray(matrix) for matrix in dataset.matrices]
    rows = matrices[0] if len(matrices) == 1 else np.concatenate(matrices)
    if not dataset.is_covariance:
        reject_undeclared_codes(rows, pd.DataFrame(dataset.matrices[0][:0]).columns.tolist(), options)

    notes = list(dataset.notes)
    if options.drop_rows:
        scope = " of each slice" if dataset.is_sliced else ""
        notes.append(f"Left out row(s) {join_labels(options.drop_rows)}{scope}.")
    missing_count = np.count_nonzero(np.isnan(rows))
    if missing_count:
        notes.append(f"{missing_count} cell(s) are missing.")
    if postprocess.has_unexplained_wide_shape(dataset, options):
        notes.append(
            "There are more variables than rows. If the rows are the variables, pass transpose=True."
        )
    return replace(dataset, notes=tuple(notes))


def read(
    path: str | os.PathLike[str] | pd.DataFrame,
    *,
    key: str | None = None,
    sheet: str | int | None = None,
    columns: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    drop_rows: Sequence[int] = (),
    drop_slices: str | int | Sequence[str | int] = (),
    covariates: str | Sequence[str] = (),
    attach: str | os.PathLike[str] | None = None,
    index: str | None = None,
    slices: str | int | None = None,
    names: str | None = None,
    missing: float | str | Iterable[float | str] | Mapping[str, object] | None = (),
    levels: str | Mapping[str, float] | Sequence[str | Sequence[str] | Mapping[str, float]] = (),
    transpose: bool | None = None,
    rate: float | str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    skip: int | None = None,
    skip_footer: int | None = None,
) -> Dataset:
    """Read a table, an array file or a directory of slices.

    Columns are selected by name, by a range "first:last", by a pattern "A*", or by several of these separated
    by commas. Unnamed columns are selected by their position from 0.

    Parameters
    ----------
    path : str, path-like or DataFrame
        A text, Excel, OpenDocument, Parquet, SPSS, Stata, MATLAB, NumPy, netCDF, HDF5 or AnnData file, a
        directory with one such file for each slice, or a table that is already loaded.
    key : str, optional
        The array to use, in a file with several. The default is "X", or else ragged slices ("data" with
        "lengths"), or else the only matrix.
    sheet : str or int, optional
        The sheet to use, by name or by position from 0. "*" makes each sheet a slice.
    columns : str or sequence of str, optional
        The columns to fit, even if they look like identifiers. A table's other columns become covariates.
    drop : str or sequence of str, optional
        The columns to discard.
    drop_rows : sequence of int, optional
        The positions, from 0, of rows to discard from the table or from every slice.
    drop_slices : str, int or sequence of them, optional
        The slices to discard, selected like columns.
    covariates : str or sequence of str, optional
        Columns to exclude from the fit. Text, dates, identifiers and, in a survey, the columns that are not
        on its rating scale are excluded automatically.
    attach : str or path-like, optional
        A second table, with covariates for each row or slice.
    index : str, optional
        The column or vector that labels the rows.
    slices : str or int, optional
        The column or vector that names the slices. For a 3-way array, also the position or the dimension name
        of the slice axis.
    names : str, optional
        The column or vector that names the variables.
    missing : float, str, iterable of them or mapping, optional
        Codes for a missing value, such as -99 or "n.d.". "q*=9" or {"q*": 9} declares a code for chosen
        columns. Columns whose only code is "NA" are not searched for undeclared codes.
    levels : str, sequence or mapping, optional
        Worded answers from lowest to highest, as a list or as "Never|Sometimes|Often", which are scored
        from 1; or their scores, as {"None": 0} or "None=0"; or a list of several such scales.
    transpose : bool, optional
        Whether the file has a row for each variable.
    rate : float or str, optional
        The number of rows per second, or the name of an array that holds it. The rows are then labeled by
        their time in seconds.
    header : bool, optional
        Whether a table's first row holds the column names. It is required if that row is ambiguous.
    decimal : {".", ","}, optional
        The decimal mark. It is required if every mark could separate thousands.
    encoding : str, optional
        The encoding of a text file, if it is not UTF-8, UTF-16 or cp1252.
    delimiter : str, optional
        The character between the cells of a text file. By default, it is detected.
    skip, skip_footer : int, optional
        The number of lines above and below a table. By default, they are detected.

    Returns
    -------
    Dataset
        The values, their covariates, and notes. Print it to see what was read.

    Raises
    ------
    ValueError
        If the file is damaged, too large or ambiguous, or if an argument does not apply to its format.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "scores.csv")
    ...     _ = path.write_text("ID;a;b;ward\\n1;0,5;3;A\\n2;1,5;-99;B\\n3;2,0;4;A\\n")
    ...     dataset = read(path, missing=-99)
    >>> dataset
    Read scores.csv: 3 × 2 (rows × variables).
    Variables: 'a', 'b'.
    Covariates, not fitted: 'ward'.
    Took 'ID' as row labels.
    1 cell(s) are missing.
    """
    options = ReadOptions.from_arguments(locals())
    if attach is not None:
        attached_table = read_attached_table(Path(attach).expanduser(), options)
        options = replace(options, attached_columns=tuple(attached_table.columns))

    dataset, resolved_rate = _read_source(path, options)
    if attach is not None:
        dataset = attach_covariates(dataset, attached_table, Path(attach).name, options)
    if options.drop_slices:
        dataset = postprocess.drop_dataset_slices(dataset, options)
    if resolved_rate is not None:
        dataset = postprocess.label_rows_by_time(dataset, resolved_rate, options)
    return _validate_and_describe(dataset, options)
