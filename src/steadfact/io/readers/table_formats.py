"""The sources that hold a table: delimited text, workbooks, Parquet, SPSS, Stata and DataFrames."""

from pathlib import Path

import pandas as pd

from steadfact.columns.missing_codes import mask_covariate_codes
from steadfact.columns.parsed_table import ParsedTable
from steadfact.data.labels import list_labels
from steadfact.data.read_options import LAYOUT_OPTIONS, TEXT_OPTIONS, ReadOptions
from steadfact.io.readers.delimited import parse_text
from steadfact.io.readers.limits import BYTES_PER_VALUE, create_damaged_file_error, validate_size
from steadfact.io.readers.statistics_formats import STATISTICS_SUFFIXES, parse_statistics_file
from steadfact.io.readers.text_file import COMPRESSION_SUFFIXES, TEXT_SUFFIXES, read_text

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET_SUFFIX = ".parquet"
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *_WORKBOOK_SUFFIXES, _PARQUET_SUFFIX, *STATISTICS_SUFFIXES)


def split_suffix(path: Path) -> tuple[str, str]:
    """Return the file's stem and its format's suffix, in lowercase: "a" and ".csv" for a.csv.gz."""
    inner_path = Path(path.stem)
    if path.suffix.lower() in COMPRESSION_SUFFIXES and inner_path.suffix.lower() in TEXT_SUFFIXES:
        path = inner_path
    return path.stem, path.suffix.lower()


def is_table_file(path: Path) -> bool:
    """Return whether the suffix is that of a table, or of a ZIP file, as survey platforms export them."""
    return split_suffix(path)[1] in (*TABLE_SUFFIXES, ".zip")


def parse_data_frame(table: pd.DataFrame, first_row: int, notes: tuple[str, ...] = ()) -> ParsedTable:
    """Return a DataFrame as a file would hold it, with any index of its own as the first columns.

    The rows are numbered from `first_row`.
    """
    if isinstance(table.columns, pd.MultiIndex):
        table = table.set_axis([": ".join(map(str, names)) for names in table.columns], axis=1)
    if not table.index.equals(pd.RangeIndex(len(table))) or table.index.name:
        level_names = [name or f"Unnamed: {level}" for level, name in enumerate(table.index.names)]
        table = table.reset_index(names=level_names, allow_duplicates=True)
    table = table.set_axis([str(name) for name in table.columns.tolist()], axis=1)
    return ParsedTable(table=table.set_axis(pd.RangeIndex(len(table)) + first_row), notes=notes)


def _parse_parquet(path: Path) -> ParsedTable:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, memory_map=True) as file:
            validate_size(path, BYTES_PER_VALUE * file.metadata.num_rows * file.metadata.num_columns)
            nested_names = [field.name for field in file.schema_arrow if pa.types.is_nested(field.type)]
            table = file.read().to_pandas()
            column_metadata = (file.schema_arrow.pandas_metadata or {}).get("columns", ())
    except (pa.ArrowException, OSError, KeyError, TypeError, AttributeError) as error:
        raise create_damaged_file_error(path, error) from None

    # Parquet preserves only categories of text. pandas' metadata also records numeric ones.
    for column in column_metadata:
        if column["pandas_type"] == "categorical" and column["name"] in table:
            is_ordered = bool(column["metadata"]["ordered"])
            table[column["name"]] = table[column["name"]].astype(pd.CategoricalDtype(ordered=is_ordered))
    if not nested_names:
        return parse_data_frame(table, first_row=1)
    note = f"Left out {list_labels(nested_names)}: lists or records."
    return parse_data_frame(table.drop(columns=nested_names), first_row=1, notes=(note,))


def parse_table_file(path: Path, options: ReadOptions) -> dict[str, ParsedTable]:
    """Return the file's tables by sheet name. A format without sheets has the one key ""."""
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        from steadfact.io.readers.spreadsheets import parse_workbook

        options.reject_if_set(path.name, "key", *TEXT_OPTIONS)
        return parse_workbook(path, options)
    options.reject_if_set(path.name, "key", "sheet")
    if suffix == _PARQUET_SUFFIX:
        options.reject_if_set(path.name, *LAYOUT_OPTIONS, *TEXT_OPTIONS)
        return {"": _parse_parquet(path)}
    if suffix in STATISTICS_SUFFIXES:
        options.reject_if_set(path.name, *LAYOUT_OPTIONS, "delimiter")
        return {"": parse_statistics_file(path, options.encoding)}
    return {"": parse_text(read_text(path, options.encoding), path.name, options)}


def read_attached_table(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read the table of covariates `attach=`. Only `decimal`, `encoding` and `missing` apply to it."""
    if not is_table_file(path):
        raise ValueError(f"attach= must be a table ({', '.join(TABLE_SUFFIXES)}); got {path.name}.")
    validate_size(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (_PARQUET_SUFFIX, *STATISTICS_SUFFIXES):
        file_options = ReadOptions()
    else:
        encoding = None if suffix in _WORKBOOK_SUFFIXES else options.encoding
        file_options = ReadOptions(header=True, decimal=options.decimal, encoding=encoding)
    (parsed,) = parse_table_file(path, file_options).values()
    mask_covariate_codes(parsed.table, parsed.table.columns[0], options)
    return parsed.apply_value_labels(parsed.table)
