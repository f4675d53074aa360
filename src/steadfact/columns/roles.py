"""The decision which numeric columns are variables, from their values first and their names second."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from steadfact.columns import identifiers
from steadfact.columns import names as column_names
from steadfact.columns.correlations import find_related
from steadfact.columns.missing_codes import find_codes
from steadfact.columns.rating_scale import (
    MAX_LEVEL_COUNT,
    MIN_BLOCK_SIZE,
    RatingScale,
    find_rating_scale,
    sample_rows,
)
from steadfact.columns.survey_roles import classify_survey_columns, find_other_measurements
from steadfact.data.labels import list_labels


class Roles(NamedTuple):
    """The names of the numeric columns in each role."""

    variables: list[str]
    # Identifiers, counters and times. The first one that never repeats labels the rows.
    identifiers: list[str]
    covariates: list[str]
    # The columns that could be either.
    ambiguous: list[str]
    scale: RatingScale | None

    def describe_covariates(self) -> tuple[str, ...]:
        """Return a note on why `covariates` are not fitted."""
        if not self.covariates:
            return ()
        reason = "they describe the rows"
        if self.scale is not None:
            reason = f"they are not items on the scale {self.scale.low} to {self.scale.high}"
        names = list_labels(self.covariates)
        return (f"Did not fit {names}: {reason}. To fit one, list it with the others in columns=.",)

    def reject_ambiguous(self) -> None:
        """Raise ValueError if the role of a column is ambiguous."""
        if self.ambiguous:
            argument = self.ambiguous[0] if len(self.ambiguous) == 1 else self.ambiguous
            raise ValueError(
                f"Column(s) {list_labels(self.ambiguous)} could be measurements, but "
                "do not clearly belong with the others, and could be like an identifier or a covariate. "
                f"Pass covariates={argument!r} or drop={argument!r} if they are not measurements, or list "
                "the columns to fit in columns=."
            )


class _Evidence(NamedTuple):
    """The signs that each column is not a variable."""

    is_identifier: NDArray[np.bool_]
    has_identifier_name: NDArray[np.bool_]
    is_nominal: NDArray[np.bool_]
    # Whether the column has another integer in every row, unlike the others.
    is_distinct: NDArray[np.bool_]


def _resembles_variables(column: NDArray, variables: NDArray) -> bool:
    """Return whether `column` has the range and the resolution of the other columns."""
    observed = column[np.isfinite(column)]
    if not variables.size:
        return False
    are_integers = identifiers.has_only_integers(variables).mean() > 0.5
    if not identifiers.has_only_integers(observed):
        return True
    return bool(are_integers and np.median(observed) <= np.fmax.reduce(variables, axis=None))


def _classify_measurements(
    values: NDArray, names: list[str], evidence: _Evidence
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which columns are variables, and which are certainly not, in a table without a rating scale."""
    is_identifier, has_identifier_name, is_nominal, is_distinct = evidence
    is_suspect = is_identifier | has_identifier_name | is_nominal
    is_covariate = is_nominal.copy()
    is_metadata = np.array([column_names.is_survey_metadata_name(name) for name in names], bool)
    # These names are evidence only together, in a survey platform's export.
    if (is_metadata & ~is_suspect).sum() >= MIN_BLOCK_SIZE:
        is_related = find_related(values, is_metadata, ~(is_suspect | is_metadata))
        is_covariate |= is_metadata & (is_related.sum() <= is_metadata.sum() / 2)
    is_variable = ~(is_suspect | is_distinct | is_covariate)
    is_measurement_like = is_distinct.copy()
    for index in np.flatnonzero(has_identifier_name & ~is_identifier & ~is_nominal).tolist():
        column = values[:, index]
        has_few_levels = len(np.unique(column[np.isfinite(column)])) <= MAX_LEVEL_COUNT
        if has_few_levels:
            # A name such as social_id can also be that of an item.
            is_covariate[index] = column_names.is_label_name(names[index])
        elif _resembles_variables(column, sample_rows(values)[:, is_variable]):
            is_measurement_like[index] = True
        else:
            is_covariate[index] = True
    is_variable |= find_related(values, is_measurement_like & ~is_covariate, is_variable)
    return is_variable, is_covariate


@np.errstate(invalid="ignore", over="ignore")
def decide_roles(
    values: NDArray, names: list[str], first_name: str, nominal_names: Container[str], codes: Sequence[object]
) -> Roles:
    """Classify the columns `names` of `values`.

    `first_name` is the name of the table's first column, which need not be numeric. `nominal_names` have
    value labels that no other column shares, as a coded sex has. `codes` stand for a missing value.
    """
    is_first = np.array([name == first_name for name in names], bool)
    has_identifier_name = np.array([column_names.is_identifier_name(name) for name in names], bool)
    has_background_name = np.array([column_names.is_background_name(name) for name in names], bool)
    is_nominal = np.array([name in nominal_names for name in names], bool)

    is_identifier = identifiers.find_times_and_counters(values, names)
    for index in np.flatnonzero(has_identifier_name).tolist():
        is_saved_index = is_first[index] and column_names.is_unnamed(names[index])
        is_identifier[index] |= is_saved_index or identifiers.has_label_pattern(values[:, index])
    if codes:
        values = np.where(find_codes(values, codes), np.nan, values)
    is_suspect = is_identifier | has_identifier_name | is_nominal
    is_distinct = identifiers.find_distinct_integers(values, ~is_suspect)
    has_identifier_digits = np.zeros_like(is_distinct)
    for index in np.flatnonzero(is_distinct).tolist():
        has_identifier_digits[index] = identifiers.has_identifier_digits(values[:, index])
    # Distinct measurements, such as incomes, are common, but not as a table's first column.
    is_distinct &= has_identifier_digits | is_first

    is_counted = ~(is_suspect | has_background_name)
    scale = find_rating_scale(values, is_counted)
    if scale is not None:
        is_other_measurement = find_other_measurements(values, scale, is_counted)
        if is_other_measurement.any() and scale.high - scale.low == 1:
            # The binary columns are indicators beside the measurements, not a test.
            scale = None
    if scale is not None:
        is_variable, is_covariate = classify_survey_columns(
            values, names, scale, is_suspect | has_background_name
        )
        is_variable &= ~is_identifier
        is_covariate = (is_covariate | is_nominal) & ~is_other_measurement
    else:
        evidence = _Evidence(is_identifier, has_identifier_name, is_nominal, is_distinct)
        is_variable, is_covariate = _classify_measurements(values, names, evidence)

    is_covariate &= ~is_variable
    is_identifier |= is_covariate & has_identifier_name
    if not is_identifier.any():
        is_identifier = is_first & is_distinct & (has_identifier_digits | is_covariate) & ~is_variable
    labels = np.array(names, object)
    return Roles(
        variables=labels[is_variable].tolist(),
        identifiers=labels[is_identifier].tolist(),
        covariates=labels[is_covariate & ~is_identifier].tolist(),
        ambiguous=labels[~(is_variable | is_identifier | is_covariate)].tolist(),
        scale=scale,
    )
