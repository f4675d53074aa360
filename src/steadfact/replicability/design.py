"""The subsets of a study."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from steadfact.protocol import UnitIndices
from steadfact.results.state import State, register_saved_type


def _pack_index_arrays(index_arrays: tuple[UnitIndices, ...]) -> State:
    lengths = np.array([len(indices) for indices in index_arrays])
    return {"indices": np.concatenate(index_arrays), "lengths": lengths}


def _unpack_index_arrays(state: State) -> tuple[UnitIndices, ...]:
    indices = np.asarray(state["indices"], np.intp)
    return tuple(np.split(indices, np.cumsum(state["lengths"])[:-1]))


@register_saved_type("study_design")
@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """The subsets of a study. Subset `i` omits fold `i % folds` of repeat `i // folds`.

    Parameters
    ----------
    unit_count : int
        The length of the axis that is split.
    units : str
        What is split, as a plural noun.
    folds : int
        The number of subsets in each repeat. Subsets are compared only within a repeat.
    repeats : int
        The number of independent splits.
    subsets : tuple of ndarray
        The ascending indices of each subset's units.
    details : tuple of str
        Phrases on stratification, groups and blocks, for the printed description.
    redundancy : float
        The number of dependent neighbouring units that carry the information of one independent unit.
    test_sets : tuple of ndarray or None
        The test indices that a splitter gave. If None, each test set is the complement of its subset.
    excluded_units : tuple of int
        The indices of the outlying or duplicated units, which are in no subset and in no test set.
    rows_per_unit : float
        The mean number of rows in a unit.
    """

    unit_count: int
    units: str
    folds: int
    repeats: int
    subsets: tuple[UnitIndices, ...]
    details: tuple[str, ...] = ()
    redundancy: float = 1.0
    test_sets: tuple[UnitIndices, ...] | None = None
    excluded_units: tuple[int, ...] = ()
    rows_per_unit: float = 1.0

    def __post_init__(self) -> None:
        for indices in self.subsets + (self.test_sets or ()):
            indices.setflags(write=False)

    @cached_property
    def retained_units(self) -> UnitIndices:
        """The ascending indices of the units that are not excluded, which are called the full data."""
        indices = np.delete(np.arange(self.unit_count), self.excluded_units)
        indices.setflags(write=False)
        return indices

    @property
    def independent_row_count(self) -> float:
        """The number of independent rows that the full data are equivalent to."""
        return len(self.retained_units) * self.rows_per_unit / self.redundancy

    def get_test_indices(self, subset_index: int) -> UnitIndices:
        """Return the units on which a subset's fits are evaluated.

        Parameters
        ----------
        subset_index : int
            An index into `subsets`.

        Returns
        -------
        ndarray of int
            Ascending indices.
        """
        if self.test_sets is not None:
            return self.test_sets[subset_index]
        occurrence_counts = np.bincount(self.subsets[subset_index], minlength=self.unit_count)
        return self.retained_units[occurrence_counts[self.retained_units] == 0]

    @cached_property
    def contrast(self) -> float:
        """The variance of the difference of two subsets' means, over twice that of the full data's mean."""
        summed_weights = np.zeros(self.unit_count)
        summed_variances = 0.0
        for indices in self.subsets[: self.folds]:
            summed_weights[indices] += 1 / len(indices)
            summed_variances += 1 / len(indices)
        sum_of_squares = summed_variances - summed_weights @ summed_weights / self.folds
        return float(len(self.retained_units) * sum_of_squares / (self.folds - 1))

    @cached_property
    def is_split_half(self) -> bool:
        """Whether each repeat has two subsets with no unit in common."""
        return self.folds == 2 and not np.intersect1d(self.subsets[0], self.subsets[1]).size

    def __str__(self) -> str:
        size = f"{len(self.retained_units)} {self.units} in {self.folds} folds"
        return ", ".join([size, f"{self.repeats} repeat(s)", *self.details])

    def to_state(self) -> State:
        """Return the saved state.

        Returns
        -------
        dict
            The input of `from_state`.
        """
        return {
            "unit_count": int(self.unit_count),
            "unit_name": self.units,
            "fold_count": int(self.folds),
            "repeat_count": int(self.repeats),
            "subsets": _pack_index_arrays(self.subsets),
            "details": self.details,
            "redundancy": float(self.redundancy),
            "test_sets": None if self.test_sets is None else _pack_index_arrays(self.test_sets),
            "excluded_units": np.array(self.excluded_units, np.intp),
            "rows_per_unit": float(self.rows_per_unit),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore a saved design.

        Parameters
        ----------
        state : dict
            The output of `to_state`.

        Returns
        -------
        Design
            The design.
        """
        return cls(
            unit_count=state["unit_count"],
            units=state["unit_name"],
            folds=state["fold_count"],
            repeats=state["repeat_count"],
            subsets=_unpack_index_arrays(state["subsets"]),
            details=tuple(state["details"]),
            redundancy=state["redundancy"],
            test_sets=None if state["test_sets"] is None else _unpack_index_arrays(state["test_sets"]),
            excluded_units=tuple(map(int, state.get("excluded_units", ()))),
            rows_per_unit=state.get("rows_per_unit", 1.0),
        )
