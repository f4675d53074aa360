"""The record of what a study excludes from its data, and the sentences that report it."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from steadfact.data.labels import format_labels
from steadfact.protocol import Problem, UnitIndices
from steadfact.results.formatting import format_count

type Axis = Literal["row", "slice", "column"]
type Reason = Literal["outlying", "duplicated", "dependent"]

_EXPLANATION_BY_REASON = {
    "outlying": "each is far from the others, and would add a component",
    "duplicated": "each is a copy of an earlier one, so its noise would replicate",
    "dependent": "each is a copy or a combination of other columns, and would add a factor",
}


class Exclusion(NamedTuple):
    """A row of `Study.excluded`."""

    axis: Axis
    position: int  # PARAFAC2's rows are counted through the stacked slices
    label: Hashable  # the position, if the data have no labels
    reason: Reason


class Screening[ProblemT: Problem](NamedTuple):
    """A problem that is ready for a study, and what was removed from it."""

    problem: ProblemT
    excluded_units: UnitIndices  # the design must omit these; the problem omits all other exclusions
    exclusions: Sequence[Exclusion]


@runtime_checkable
class _ScreenableProblem(Protocol):
    def screen_data(self) -> Screening:
        """Find the outlying rows, duplicated rows and dependent columns."""


def screen_problem(problem: Problem, *, is_enabled: bool) -> Screening:
    """Screen the problem's data, if its model can."""
    if is_enabled and isinstance(problem, _ScreenableProblem):
        return problem.screen_data()
    return Screening(problem=problem, excluded_units=np.zeros(0, np.intp), exclusions=())


def list_exclusions(
    axis: Axis, positions: UnitIndices, labels: pd.Index | None, reason: Reason
) -> list[Exclusion]:
    """Return an exclusion for each of `positions` along an axis with these `labels`."""
    selected_labels = positions.tolist() if labels is None else labels[positions].tolist()
    return [
        Exclusion(axis=axis, position=position, label=label, reason=reason)
        for position, label in zip(positions.tolist(), selected_labels, strict=True)
    ]


def build_exclusion_table(exclusions: Iterable[Exclusion]) -> pd.DataFrame:
    """Build `Study.excluded`. Labels are stored as text unless they are integers."""
    rows = [item._replace(label=_to_plain_label(item.label)) for item in exclusions]
    return pd.DataFrame(rows, columns=list(Exclusion._fields), dtype=object).astype({"position": int})


def _to_plain_label(label: Hashable) -> Hashable:
    return label if isinstance(label, int | str) else str(label)


def format_exclusion_notes(table: pd.DataFrame, *, has_row_labels: bool = True) -> list[str]:
    """Return a note for each axis and reason. Without `has_row_labels`, only columns are named by label."""
    notes = []
    for (axis, reason), group in table.groupby(["axis", "reason"], sort=False):
        if has_row_labels or axis == "column":
            names = format_labels(group["label"])
        else:
            names = f"at the positions {format_labels(group['position'])}"
        notes.append(
            f"The study and its fit exclude the {reason} {axis}(s) {names}: "
            f"{_EXPLANATION_BY_REASON[str(reason)]}. Pass screen=False to keep them."
        )
    return notes


def describe_exclusions(table: pd.DataFrame) -> list[str]:
    """Return a sentence for the methods paragraph, unless nothing was excluded."""
    groups = table.groupby(["axis", "reason"], sort=False)
    counts = [format_count(len(group), f"{reason} {axis}") for (axis, reason), group in groups]
    if not counts:
        return []
    parts = [", ".join(counts[:-1]), counts[-1]]
    return [f"Screening excluded {' and '.join(filter(None, parts))}."]
