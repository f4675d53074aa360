"""The dependence between units that a study's arguments declare, or that the data's labels show."""

from typing import NamedTuple, Protocol, Self, runtime_checkable

from steadfact.data.dataset import Dataset
from steadfact.data.groups import Groups, RowDependence, find_subject_groups
from steadfact.data.typing import DataLike
from steadfact.data.unit_labels import align_unit_labels
from steadfact.protocol import Problem


@runtime_checkable
class _DependenceAwareProblem(Protocol):
    def declare_dependence(self, dependence: RowDependence) -> Self:
        """Return the problem whose fits and criteria allow for this dependence along the first axis."""


class StudyDependence(NamedTuple):
    """A problem that knows how its rows depend on each other, and the design's default groups."""

    problem: Problem
    subject_groups: Groups | None


def _splits_first_axis(problem: Problem, data: DataLike, mode: str | int | None) -> bool:
    """Return whether the units are the rows of a table or the slices, which the covariates describe."""
    if mode is None:
        return True
    is_sliced = isinstance(data, Dataset) and data.is_sliced
    return problem.splitting.units == ("slices" if is_sliced else "rows")


def resolve_dependence(
    problem: Problem,
    data: DataLike,
    *,
    groups: DataLike,
    blocks: int | None,
    has_splitter: bool,
    mode: str | int | None,
) -> StudyDependence:
    """Interpret the arguments of `select_rank`, which override a subject identifier."""
    subject_groups = find_subject_groups(data)
    dependence: RowDependence = subject_groups or "auto"
    if subject_groups is None and groups is None and blocks is None:
        return StudyDependence(problem=problem, subject_groups=None)

    if not _splits_first_axis(problem, data, mode):
        subject_groups = None
    elif groups is not None:
        splitting = problem.splitting
        labels = align_unit_labels("groups", groups, problem.n_units, splitting.labels, splitting.units)
        dependence = Groups.from_labels(labels)
        subject_groups = None
    elif blocks is not None:
        dependence = "independent" if blocks == 1 else "auto"
        subject_groups = None
    elif has_splitter or (subject_groups is not None and len(subject_groups.codes) != problem.n_units):
        subject_groups = None
    if isinstance(problem, _DependenceAwareProblem):
        problem = problem.declare_dependence(dependence)
    return StudyDependence(problem=problem, subject_groups=subject_groups)
