"""PARAFAC2 on subsets that are preprocessed separately, or that split the rows or the columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np
from numpy.typing import NDArray

from steadfact.data.slices import SliceLabels
from steadfact.parafac2.constraint_validation import validate_row_counts
from steadfact.parafac2.factors import count_rows, split_rows
from steadfact.parafac2.problem import DEFAULT_FOLDS, DEFAULT_REPEATS, Parafac2Problem
from steadfact.parafac2.rank_criteria import compute_held_out_score
from steadfact.parafac2.result import Parafac2Fit
from steadfact.parafac2.run_record import RunRecord
from steadfact.parafac2.solution import ROW_INDEX_BITS
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.preprocess.subset_problem import SubsetProblem, make_padded_test_sets
from steadfact.protocol import Factor, Job, Run, Splitting, UnitIndices
from steadfact.results.state import register_saved_type
from steadfact.screening.exclusions import Screening

SLICE_AXIS = 0
ROW_AXIS = 1
COLUMN_AXIS = 2


@register_saved_type(
    "parafac2_subset_problem", fields=("full_problem", "axis", "steps", "excluded_units", "excluded_slices")
)
@dataclass(frozen=True, eq=False)
class Parafac2SubsetProblem(SubsetProblem[Parafac2Fit, Parafac2Problem]):
    """A PARAFAC2 problem in which each subset has a separate copy of its data."""

    excluded_slices: tuple[int, ...] = ()  # by screening, if another axis is split

    @property
    @override
    def n_units(self) -> int:
        slices = self.full_problem.slices
        if self.axis == ROW_AXIS and not self.full_problem.has_common_rows:
            raise ValueError(
                'Splitting mode B needs slices with equal numbers of rows. Use mode="A" or mode="C" instead.'
            )
        return (len(slices), *slices[0].shape)[self.axis]

    @property
    @override
    def splitting(self) -> Splitting:
        if self.axis == SLICE_AXIS:
            return self.full_problem.splitting
        labels = self.full_problem.labels
        if self.axis == ROW_AXIS:
            return Splitting(
                units="rows", folds=DEFAULT_FOLDS, repeats=DEFAULT_REPEATS, labels=labels.rows[0]
            )
        return Splitting(
            units="columns", folds=DEFAULT_FOLDS, repeats=DEFAULT_REPEATS, labels=labels.variables
        )

    @cached_property
    @override
    def rows_per_unit(self) -> float:
        return float(count_rows(self.full_problem.slices).sum() / self.n_units)

    def screen_data(self) -> Screening[Self]:
        """Exclude outlying rows, and outlying or duplicated slices."""
        full_problem, slice_indices, exclusions = self.full_problem.screen_data(self.steps)
        excluded_slices = tuple(slice_indices.tolist())
        if self.axis == SLICE_AXIS:
            problem = replace(self, full_problem=full_problem, excluded_units=excluded_slices)
        else:
            problem = replace(self, full_problem=full_problem, excluded_slices=excluded_slices)
        excluded_units = np.array(problem.excluded_units, np.intp)
        return Screening(problem=problem, excluded_units=excluded_units, exclusions=exclusions)

    def _select_units(self, slices: Sequence[NDArray], unit_indices: UnitIndices) -> list[NDArray]:
        if self.axis == SLICE_AXIS:
            return [slices[i] for i in unit_indices]
        return [X.take(unit_indices, axis=self.axis - 1) for X in slices]

    def _select_labels(self, unit_indices: UnitIndices) -> SliceLabels:
        """Return the subproblem's labels. It keeps all slices, so only rows or columns are selected."""
        labels = self.full_problem.labels
        if self.axis == ROW_AXIS:
            return labels._replace(
                rows=tuple(None if rows is None else rows[unit_indices] for rows in labels.rows)
            )
        if self.axis == COLUMN_AXIS and labels.variables is not None:
            return labels._replace(variables=labels.variables[unit_indices])
        return labels

    def _validate_subset(self, slices: Sequence[NDArray]) -> None:
        """Raise a ValueError if a subset of the rows or columns breaks a constraint or empties a slice."""
        constraint_set = self.full_problem.constraint_sets[self.axis]
        row_counts = count_rows(slices) if self.axis == ROW_AXIS else np.array([slices[0].shape[1]])
        try:
            validate_row_counts(constraint_set, row_counts)
        except ValueError as error:
            raise ValueError(
                f"Mode {constraint_set.mode} cannot be split under its constraints. {error}"
            ) from None
        for slice_index, X in enumerate(slices):
            if np.isnan(X).all():
                raise ValueError(
                    f"In a subset, every cell of {self.full_problem.labels.describe_slice(slice_index)} is "
                    "missing. Remove the slice from the data, or use more folds."
                )

    @override
    def _make_subproblem(self, unit_indices: UnitIndices, /) -> tuple[Parafac2Problem, UnitIndices]:
        raw_slices = self._select_units(self.full_problem.slices, unit_indices)
        row_counts = [len(X) for X in raw_slices]
        labels = self._select_labels(unit_indices)
        pipeline, rows = FittedPipeline.fit(
            self.steps, np.concatenate(raw_slices), row_counts, labels.variables
        )
        slices = split_rows(rows, row_counts)
        if self.axis != SLICE_AXIS:
            self._validate_subset(slices)
            subproblem = replace(self.full_problem, slices=tuple(slices), labels=labels, pipeline=pipeline)
            return subproblem, np.delete(np.arange(len(slices)), self.excluded_slices)
        # Excluded slices are zeroed, not removed, so that all subsets have one shape and one compilation.
        selected = dict(zip(unit_indices.tolist(), slices, strict=True))
        padded = tuple(
            selected[i] if i in selected else 0 * X for i, X in enumerate(self.full_problem.slices)
        )
        return replace(self.full_problem, slices=padded, pipeline=pipeline), unit_indices

    @override
    def cut_data(self, job: Job) -> Sequence[NDArray]:
        subproblem, _ = self.get_subproblem(job)
        return subproblem.slices

    @override
    def held_out(self, job: Job, run: Run, left_out: UnitIndices) -> float:
        if self.axis == COLUMN_AXIS:
            # The fit has no row of C for a test column.
            return np.nan
        subproblem, local_job = self.get_subproblem(job)
        test_slices = []
        for padded_indices, test_indices in make_padded_test_sets(job.keep, left_out):
            raw_slices = self._select_units(self.full_problem.slices, padded_indices)
            slices = subproblem.pipeline.transform_slices(raw_slices)
            test_slices += self._select_units(slices, np.flatnonzero(np.isin(padded_indices, test_indices)))
        train_rows = np.concatenate(subproblem.select_slices(local_job.keep))
        return compute_held_out_score(
            train_rows, np.concatenate(test_slices), RunRecord.from_run(run).selected.C
        )

    @override
    def components(self, job: Job, fit: Parafac2Fit) -> dict[str, list[Factor]]:
        components = self.full_problem.components(job, fit)
        if self.axis == SLICE_AXIS:
            return components
        # The rows of the split mode get their indices in the full data, so that two subsets can be matched.
        C, profiles = components["fms"]
        if self.axis == COLUMN_AXIS:
            C = Factor(values=C.values, row_ids=job.keep)
            return {"fms": [C, profiles], "fms_c": [C]}
        assert profiles.row_ids is not None
        local_rows = profiles.row_ids % 2**ROW_INDEX_BITS
        profiles = profiles._replace(row_ids=profiles.row_ids - local_rows + job.keep[local_rows])
        A = Factor(values=fit.A, is_substitute=True)
        return {"fms": [C, profiles, A], "fms_c": [C], "span_c": components["span_c"], "fms_a": [A]}
