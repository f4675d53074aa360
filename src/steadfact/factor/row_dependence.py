"""How the rows of a table depend on each other: one decision for fits, studies and posteriors."""

import numpy as np
from jaxtyping import Float

from steadfact.data.groups import Groups, RowDependence, find_subject_groups
from steadfact.data.typing import DataLike
from steadfact.data.unit_labels import align_unit_labels, extract_covariates
from steadfact.data.validation.scalars import validate_choice
from steadfact.factor.sufficient_statistics import SufficientStatistics
from steadfact.factor.validation import get_row_labels
from steadfact.metrics.group_dependence import estimate_grouped_sample_size
from steadfact.metrics.serial_dependence import EffectiveSampleSize, estimate_effective_sample_size
from steadfact.protocol import UnitIndices
from steadfact.results.state import register_saved_type

register_saved_type("groups", fields=("codes", "subject_name"))(Groups)


def parse_row_dependence(data: DataLike, groups: DataLike, rows: str) -> tuple[DataLike, RowDependence]:
    """Interpret `groups=` and `rows=`. Return `data` without a column that `groups` names, and the result."""
    validate_choice("rows", rows, ("auto", "independent"))
    if rows == "independent":
        if groups is not None:
            raise ValueError(
                "Pass groups= or rows='independent', not both: the rows of a group are dependent."
            )
        return data, "independent"
    if groups is None:
        return data, find_subject_groups(data) or "auto"
    table, covariates = extract_covariates(data, {"groups": groups})
    if not hasattr(table, "__len__") or getattr(data, "is_sliced", False):
        return data, "auto"  # The validation of the data rejects them.
    labels = align_unit_labels("groups", covariates["groups"], len(table), get_row_labels(table), "rows")
    row_groups = Groups.from_labels(labels)
    if row_groups.group_count < 2:
        raise ValueError("groups= has the same label for every row. It needs at least two groups.")
    return table, row_groups


def select_dependence(dependence: RowDependence, row_indices: UnitIndices) -> RowDependence:
    """Return the dependence of some rows. Groups need at least two members, and another group."""
    if not isinstance(dependence, Groups):
        return dependence
    groups = dependence.select_units(row_indices)
    if groups.group_count == len(row_indices):
        return "independent"
    return groups if groups.group_count > 1 else "auto"


def drop_empty_rows(dependence: RowDependence, empty_rows: tuple[int, ...]) -> RowDependence:
    """Return the dependence of the rows other than those at the indices `empty_rows`."""
    if not isinstance(dependence, Groups):
        return dependence
    return select_dependence(dependence, np.delete(np.arange(len(dependence.codes)), list(empty_rows)))


def estimate_sample_size(
    Y: Float[np.ndarray, "N D"], statistics: SufficientStatistics, dependence: RowDependence
) -> EffectiveSampleSize:
    """Return the number of independent rows that all rows of `Y` are equivalent to."""
    dependence = drop_empty_rows(dependence, statistics.empty_rows)
    if isinstance(dependence, Groups):
        return estimate_grouped_sample_size(Y, statistics, dependence)
    if dependence == "auto":
        return estimate_effective_sample_size(Y, statistics)
    return EffectiveSampleSize(row_count=statistics.n, mean_row_count=statistics.n)
