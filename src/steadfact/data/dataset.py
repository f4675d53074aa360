"""The contents of a data file: the values to fit, their covariates, and notes on how they were read."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from textwrap import fill
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from steadfact.data.labels import escape_control_characters, join_labels, list_labels
from steadfact.data.typing import DataLike

_LINE_LENGTH = 110


def normalize_label(label: Hashable) -> Hashable:
    """Apply Unicode normalization to a text label and collapse its whitespace. Return others unchanged."""
    return " ".join(normalize("NFKC", label).split()) if isinstance(label, str) else label


def validate_group_labels(name: str, labels: pd.Series) -> NDArray:
    """Return the normalized labels of the column `name`.

    Labels that differ only in case or a final period are an error: a typing error would otherwise create a
    second group, which could be assigned to another fold.
    """
    normalized = labels.map(normalize_label)
    label_by_key: dict[str, Hashable] = {}
    for label in normalized.dropna().unique():
        first_label = label_by_key.setdefault(str(label).casefold().rstrip("."), label)
        if first_label != label:
            raise ValueError(
                f"Column {name!r} has both {first_label!r} and {label!r}. Use one spelling if they are one "
                "label. If they are two, they must differ in more than case or a final period."
            )
    return normalized.to_numpy()


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """The contents of a data file, as returned by `read`. Every function that takes data accepts it.

    Parameters
    ----------
    data : DataFrame, ndarray, list or dict
        The values to fit: a table of rows × variables, or slices as a 3-way array, a list or a dict.
    covariates : DataFrame
        The columns that are not fitted, with a row for each row of the table or for each slice.
    notes : tuple of str
        Sentences that state what the reader skipped, excluded or changed.
    name : str
        The name of the file or directory.
    vectors : mapping of str to ndarray
        All vectors of an array file. They can label a mode other than the first.
    unlabeled_data : DataFrame, ndarray or list, optional
        `data` without the row and slice labels taken from `vectors`. No fit depends on those labels, so a
        checkpoint identifies the data without them.
    """

    data: DataLike
    covariates: pd.DataFrame
    notes: tuple[str, ...] = ()
    name: str = "the data"
    vectors: Mapping[str, NDArray] = field(default_factory=dict)
    unlabeled_data: DataLike | None = None

    @property
    def is_sliced(self) -> bool:
        """Whether the data are slices, not one table."""
        return isinstance(self.data, list | dict) or self.data.ndim > 2

    @property
    def matrices(self) -> list[NDArray | pd.DataFrame]:
        """The slices, or a list that holds the one table."""
        if isinstance(self.data, dict):
            return list(self.data.values())
        return list(self.data) if self.is_sliced else [self.data]

    @property
    def is_covariance(self) -> bool:
        """Whether the rows and columns have the same text labels, as in a correlation table."""
        table = self.data
        is_square = isinstance(table, pd.DataFrame) and len(table) == table.shape[1] > 1
        return is_square and table.columns.dtype.kind not in "if" and set(table.index) == set(table.columns)

    @property
    def size(self) -> str:
        """The shape as text, such as "57 × (113 to 135) × 10"."""
        if not isinstance(self.data, list | dict):
            return " × ".join(map(str, self.data.shape))
        matrices = self.matrices
        min_length = min(map(len, matrices))
        max_length = max(map(len, matrices))
        lengths = min_length if min_length == max_length else f"({min_length} to {max_length})"
        return f"{len(matrices)} × {lengths} × {matrices[0].shape[1]}"

    def get_labels(self, name: str) -> NDArray:
        """Return the values of a covariate, validated for use as strata or groups.

        Parameters
        ----------
        name : str
            The name of a column of `covariates`, of its index, or of one of `vectors`.

        Returns
        -------
        ndarray
            The labels, with their whitespace and Unicode form normalized.
        """
        index = self.covariates.index
        columns = {**self.vectors, index.name: index, **dict(self.covariates)}
        if name not in columns:
            available_names = join_labels(filter(None, columns)) or "none"
            raise ValueError(
                f"No covariate is named {name!r}: {self.name} has {available_names}. "
                "A column of numbers must be listed in covariates=."
            )
        return validate_group_labels(name, pd.Series(columns[name]))

    def format_lines(self, *, abbreviate: bool = True) -> list[str]:
        """Describe what was read.

        Parameters
        ----------
        abbreviate : bool, default True
            Whether to list only the first and the last of many variables.

        Returns
        -------
        list of str
            Sentences on the shape, the variables and the covariates, followed by `notes`.
        """
        if self.is_covariance:
            layout = "a correlation or covariance table, to fit with its n"
        else:
            layout = "slices × rows × variables" if self.is_sliced else "rows × variables"
        lines = [f"Read {self.name}: {self.size} ({layout})."]
        first_matrix = self.matrices[0]
        if isinstance(first_matrix, pd.DataFrame) and not isinstance(first_matrix.columns, pd.RangeIndex):
            variables = first_matrix.columns
            names = join_labels(variables) if abbreviate else join_labels(variables, len(variables))
            lines.append(f"Variables: {names}.")
        if self.covariates.shape[1]:
            lines.append(f"Covariates, not fitted: {list_labels(self.covariates.columns)}.")
        return [*lines, *self.notes]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self.matrices if self.is_sliced else self.data, dtype, copy=copy)

    def __repr__(self) -> str:
        return wrap_lines(self.format_lines())


def wrap_lines(lines: list[str]) -> str:
    """Return sentences as text for a terminal."""
    escaped_lines = map(escape_control_characters, lines)
    return "\n".join(fill(line, _LINE_LENGTH, subsequent_indent="  ") for line in escaped_lines)


def unwrap_dataset(data: DataLike) -> DataLike:
    """Return the values of a `Dataset`, and other data unchanged."""
    return data.data if isinstance(data, Dataset) else data
