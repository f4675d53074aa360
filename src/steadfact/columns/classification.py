"""The one step that divides a table's columns into variables and others, and accounts for each."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.columns import missing_codes, worded_answers
from steadfact.columns.correlations import find_related
from steadfact.columns.identifiers import find_slice_indices
from steadfact.columns.names import is_background_name
from steadfact.columns.parsed_table import ParsedTable
from steadfact.columns.rating_scale import MIN_BLOCK_SIZE
from steadfact.columns.roles import Roles, decide_roles
from steadfact.columns.selection import find_columns
from steadfact.columns.text_columns import ConvertedTable, convert_text_columns
from steadfact.columns.worded_answers import Scoring
from steadfact.data.labels import join_labels, list_labels
from steadfact.data.read_options import ReadOptions
from steadfact.data.validation.arrays import NUMERIC_KINDS


class ClassifiedColumns(NamedTuple):
    """A table's columns in two groups. Both have the table's index."""

    variables: pd.DataFrame
    # Labels, keys and covariates.
    other_columns: pd.DataFrame
    notes: tuple[str, ...]
    # The other columns that identify or count the rows. In a long table, one that does so within each slice.
    identifiers: list[str]
    slice_index: str | None


class _Decision(NamedTuple):
    roles: Roles
    # The scores of the worded answers that the roles assume.
    scorings: dict[str, Scoring]
    # The values of `roles.variables`.
    values: NDArray[np.float64]


def _select_names(table: pd.DataFrame, argument: str, patterns: Iterable[object]) -> list[str]:
    """Return the names of the columns that `patterns` select. A pattern that is None is ignored."""
    texts = [str(pattern) for pattern in patterns if pattern is not None]
    return table.columns[find_columns(texts, table.columns, argument)].tolist() if texts else []


def _extract_values(table: pd.DataFrame, names: list[str], scorings: Mapping[str, Scoring]) -> NDArray:
    """Return the columns `names` as floats, with worded answers scored. This can be a view of `table`."""
    is_scored = np.array([name in scorings for name in names], bool)
    numeric_names = [name for name in names if name not in scorings]
    columns = table if numeric_names == table.columns.tolist() else table[numeric_names]
    are_numpy_columns = all(isinstance(dtype, np.dtype) for dtype in set(columns.dtypes))
    numbers = columns.to_numpy(float) if are_numpy_columns else columns.to_numpy(float, na_value=np.nan)
    if not is_scored.any():
        return numbers
    values = np.empty((len(table), len(names)), order="F")
    values[:, ~is_scored] = numbers
    for index in np.flatnonzero(is_scored).tolist():
        answers = table[names[index]].astype(str).str.strip()
        values[:, index] = answers.map(scorings[names[index]].scores).to_numpy(float, na_value=np.nan)
    return values


def _find_nominal_names(level_sets: Mapping[str, Hashable], column_count: int) -> list[str]:
    """Return the columns whose levels hardly any other column has, unless that is true of most columns."""
    column_counts = Counter(level_sets.values())
    names = [name for name, levels in level_sets.items() if column_counts[levels] < MIN_BLOCK_SIZE]
    return names if len(names) <= column_count / 2 else []


def _decide_variables(
    converted: ConvertedTable, parsed: ParsedTable, excluded_names: set[str], options: ReadOptions
) -> _Decision:
    table = converted.table
    kinds = dict(zip(table.columns.tolist(), (dtype.kind for dtype in table.dtypes), strict=True))
    numeric_names = {name for name, kind in kinds.items() if kind in NUMERIC_KINDS} - excluded_names
    measurement_count = (
        sum(not is_background_name(name) for name in numeric_names) if converted.answers else 0
    )
    level_sets: dict[str, Hashable] = {
        name: frozenset(labels.values()) for name, labels in parsed.value_labels.items()
    }

    def decide(scorings: dict[str, Scoring]) -> _Decision:
        names = [name for name in kinds if name in numeric_names or name in scorings]
        values = _extract_values(table, names, scorings)
        declared_codes = [
            *options.missing,
            *(code for codes in options.column_missing.values() for code in codes),
        ]
        worded_levels = {name: scoring.scale for name, scoring in scorings.items() if scoring.scale}
        nominal_names = _find_nominal_names(level_sets | worded_levels, len(names))
        roles = decide_roles(values, names, table.columns[0], nominal_names, declared_codes)
        if roles.variables != names:
            values = values[:, pd.Index(names).get_indexer(pd.Index(roles.variables))]
        return _Decision(roles, scorings, values)

    # Worded answers are fitted only as items of a survey, and "Yes" and "No" only if it has no others.
    # With `names`, all items are in one column.
    min_block_size = MIN_BLOCK_SIZE if options.names is None or numeric_names else 1
    graded = worded_answers.score_graded_answers(table, converted.answers, min_block_size)
    binary = worded_answers.score_binary_answers(converted.answers, MIN_BLOCK_SIZE)
    for worded in (graded, graded | binary) if binary else (graded,):
        decision = decide(converted.declared | worded)
        is_last_attempt = len(worded) == len(graded | binary)
        # A table with too few rows to show a scale may still consist of worded answers.
        is_mostly_worded = len(graded) >= measurement_count or measurement_count < MIN_BLOCK_SIZE
        if decision.roles.scale is not None or (is_last_attempt and is_mostly_worded):
            return decision
    return decide(converted.declared) if graded or binary else decision


def _reject_unscored_answers(
    converted: ConvertedTable, variable_names: list[str], values: NDArray, scorings: Mapping[str, Scoring]
) -> None:
    """Raise ValueError if a variable has an answer without a score, or if most items could not be scored."""
    names = [name for name in variable_names if name in scorings and scorings[name].unscored]
    if names:
        raise worded_answers.create_levels_error({name: scorings[name] for name in names})
    remaining = {name: counts for name, counts in converted.answers.items() if name not in scorings}
    item_answers = {answer for name in variable_names if name in scorings for answer in scorings[name].scores}
    block = worded_answers.find_unscored_block(remaining, item_answers)
    if not block:
        return
    is_measurement = np.array([not is_background_name(name) for name in variable_names], bool)
    measurement_count = is_measurement.sum()
    # Columns that correlate are more likely the subject of the table than a survey's metadata.
    weight = 2 if find_related(values, is_measurement, is_measurement).any() else 1
    # Many columns with two answers are more often check boxes than items.
    graded_count = sum(len(remaining[name]) > 2 for name in block)
    # Beside worded items, the block is part of the same questionnaire.
    weight = 0 if item_answers else weight
    if graded_count > weight * measurement_count or measurement_count < 2:
        raise worded_answers.create_levels_error({name: Scoring({}, list(remaining[name])) for name in block})


def _score_requested_columns(converted: ConvertedTable, names: list[str]) -> dict[str, Scoring]:
    """Return the scorings of the columns `names`, each of which must hold numbers or worded answers."""
    scorings = converted.declared | worded_answers.score_binary_answers(converted.answers, 1)
    scorings |= worded_answers.score_graded_answers(converted.table, converted.answers, 1)
    for name, dtype in converted.table.dtypes[names].items():
        if name in converted.answers and name not in scorings:
            scorings[str(name)] = Scoring({}, list(converted.answers[str(name)]))
        elif name not in scorings and dtype.kind not in NUMERIC_KINDS:
            raise ValueError(f"Column {name!r} holds dates, times or no numbers. Remove it from columns=.")
    return scorings


def _drop_columns(parsed: ParsedTable, options: ReadOptions) -> ParsedTable:
    """Remove the columns `options.drop` and, unless `options.columns` is set, those that the file rejects."""
    reasons = {"as requested": _select_names(parsed.table, "drop", options.drop)}
    if not options.columns:
        reasons["which the file marks as rejected"] = list(parsed.rejected_names)
    notes = [f"Left out {list_labels(names)}, {reason}." for reason, names in reasons.items() if names]
    if not notes:
        return parsed
    table = parsed.table.drop(columns=[name for names in reasons.values() for name in names])
    return replace(parsed, table=table, notes=(*parsed.notes, *notes))


def classify_columns(parsed: ParsedTable, source_name: str, options: ReadOptions) -> ClassifiedColumns:
    """Separate the variables from the other columns, score worded answers, and mask the declared codes."""
    table = parsed.table
    missing_codes.validate_code_patterns(table.columns, options)
    slice_names = _select_names(table, "slices", [options.slices])
    excluded_names = {
        *slice_names,
        *_select_names(table, "covariates", options.get_file_covariates(table.columns)),
        *_select_names(table, "index", [options.index]),
        *_select_names(table, "names", [options.names]),
    }
    requested_names = _select_names(table, "columns", options.columns)
    if options.columns:
        excluded_names |= set(table.columns) - set(requested_names)
    parsed = _drop_columns(parsed, options)
    converted = convert_text_columns(parsed, options, excluded_names)
    table = converted.table
    if options.levels and not converted.declared:
        raise ValueError(f"No column of {source_name} has the answers that levels= lists.")

    notes = list(parsed.notes)
    identifiers = []
    slice_indices = []
    if options.columns or table.columns.empty:
        variable_names = [name for name in requested_names if name in table and name not in excluded_names]
        scorings = _score_requested_columns(converted, variable_names)
        values = _extract_values(table, variable_names, scorings)
    else:
        if slice_names and slice_names[0] in table and options.names is None:
            slice_indices = find_slice_indices(
                table.drop(columns=list(excluded_names & set(table))), table[slice_names[0]]
            )
        roles, scorings, values = _decide_variables(
            converted, parsed, excluded_names | set(slice_indices), options
        )
        roles.reject_ambiguous()
        variable_names = roles.variables
        identifiers = roles.identifiers
        notes += roles.describe_covariates()
    _reject_unscored_answers(converted, variable_names, values, scorings)
    if not variable_names:
        raise ValueError(
            f"{source_name} has no column of measurements; its columns are {join_labels(table.columns)}."
        )

    notes += worded_answers.describe_scorings(
        {name: scorings[name] for name in variable_names if name in scorings}
    )
    values, code_notes = missing_codes.mask_numeric_codes(values, variable_names, options)
    other_columns = table.drop(columns=variable_names)
    missing_codes.mask_covariate_codes(other_columns, table.columns[0], options)
    return ClassifiedColumns(
        variables=pd.DataFrame(values, index=table.index, columns=variable_names, copy=False),
        other_columns=parsed.apply_value_labels(other_columns),
        notes=(*notes, *code_notes),
        identifiers=identifiers,
        slice_index=next(iter(slice_indices), None),
    )
