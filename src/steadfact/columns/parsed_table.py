"""The common output of the parsers of text, workbooks, Parquet, SPSS and Stata files."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True, eq=False)
class ParsedTable:
    """A table whose columns are named, but not yet classified as variables, labels or covariates."""

    # A column that is not entirely numeric holds text. The index holds the row numbers for messages.
    table: pd.DataFrame
    notes: tuple[str, ...] = ()
    decimal_mark: str = "."
    # The columns that a status row rejects.
    rejected_names: tuple[str, ...] = ()
    # The label of each value, for the columns of a statistics package whose values all have one.
    value_labels: Mapping[str, Mapping[float, str]] = field(default_factory=dict)

    def apply_value_labels(self, covariates: pd.DataFrame) -> pd.DataFrame:
        """Return some of the table's columns with their values replaced by their labels."""
        names = [name for name in self.value_labels if name in covariates]
        return covariates.assign(**{name: covariates[name].map(self.value_labels[name]) for name in names})
