"""Removal of outlying rows, duplicated rows and dependent columns from a table before a study."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.labels import format_labels
from steadfact.factor.column_subset import select_model_columns
from steadfact.factor.priors.prior import Prior
from steadfact.factor.settings import FactorSettings
from steadfact.preprocess.pipeline import FittedPipeline, is_built_in_step
from steadfact.protocol import UnitIndices
from steadfact.screening.dependent_columns import find_dependent_columns
from steadfact.screening.duplicated_rows import find_duplicated_rows
from steadfact.screening.exclusions import Exclusion, list_exclusions
from steadfact.screening.outlying_rows import find_outlying_rows

_COLUMN_REMEDY = "for example with drop= when you read the data, or pass screen=False to keep them all"


class ScreenedTable(NamedTuple):
    """The ascending indices that a study retains, and the record of the others."""

    row_indices: UnitIndices
    column_indices: UnitIndices
    exclusions: list[Exclusion]


def _select_cells(Y: NDArray, row_indices: UnitIndices, column_indices: UnitIndices) -> NDArray:
    """Return the cells, without a copy if they are all of `Y`."""
    is_everything = (len(row_indices), len(column_indices)) == Y.shape
    return Y if is_everything else Y[np.ix_(row_indices, column_indices)]


def screen_table(
    Y: NDArray, steps: tuple[object, ...], row_labels: pd.Index | None, variables: pd.Index | None
) -> ScreenedTable:
    """Find what to exclude. Rows are outlying or not after the preprocessing `steps`, such as a logarithm."""
    all_columns = np.arange(Y.shape[1])
    _, processed = FittedPipeline.fit(steps, Y, variables=variables)
    outliers = find_outlying_rows(processed)
    row_indices = np.delete(np.arange(len(Y)), outliers)

    dependent = find_dependent_columns(_select_cells(Y, row_indices, all_columns))
    if dependent.ambiguous.size:
        names = dependent.ambiguous if variables is None else variables[dependent.ambiguous]
        raise ValueError(
            f"The columns {format_labels(names)} are linearly dependent, as dummy codes and shares are, "
            f"which would add a factor. Remove those that are not variables of interest, {_COLUMN_REMEDY}."
        )
    column_indices = np.delete(all_columns, dependent.computed)

    # A total score would hide that discrete rows are equal by chance.
    duplicates = row_indices[find_duplicated_rows(_select_cells(Y, row_indices, column_indices))]
    return ScreenedTable(
        row_indices=np.setdiff1d(row_indices, duplicates, assume_unique=True),
        column_indices=column_indices,
        exclusions=[
            *list_exclusions("row", duplicates, row_labels, "duplicated"),
            *list_exclusions("row", outliers, row_labels, "outlying"),
            *list_exclusions("column", dependent.computed, variables, "dependent"),
        ],
    )


def select_screened_settings(
    model: FactorSettings,
    steps: tuple[object, ...],
    columns: pd.Index,
    column_indices: UnitIndices,
    has_labels: bool,
) -> FactorSettings:
    """Return the model for `column_indices`. Raise ValueError if user code may refer to other columns."""
    has_user_code = not isinstance(model.prior, Prior | None) or not all(map(is_built_in_step, steps))
    if not has_user_code:
        with suppress(ValueError):
            return select_model_columns(model, column_indices, columns, has_labels)
    names = format_labels(columns.delete(column_indices))
    raise ValueError(
        f"The column(s) {names} are copies or combinations of other columns, which would add a factor, and "
        "the model's settings or preprocess= may refer to them. Remove them from the data and the settings, "
        f"{_COLUMN_REMEDY}."
    )
