"""Subsets that each need their own data matrix: preprocessed rows, or a subset of the columns."""

from dataclasses import replace
from typing import Self, override

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.groups import RowDependence
from steadfact.factor.column_subset import select_model_columns
from steadfact.factor.estimate import FactorEstimate
from steadfact.factor.problem import DEFAULT_FOLD_COUNT, DEFAULT_REPEAT_COUNT, FactorProblem
from steadfact.factor.rank_criteria import compute_held_out_score
from steadfact.factor.result import FactorFit
from steadfact.factor.row_dependence import select_dependence
from steadfact.factor.screening import screen_table
from steadfact.factor.sufficient_statistics import RowSubset
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.preprocess.subset_problem import SubsetProblem, make_padded_test_sets
from steadfact.protocol import Factor, Job, Run, Splitting, UnitIndices
from steadfact.results.state import register_saved_type
from steadfact.screening.exclusions import Screening

ROW_AXIS = 0


@register_saved_type("factor_subset_problem", fields=("full_problem", "axis", "steps", "excluded_units"))
class FactorSubsetProblem(SubsetProblem[FactorFit, FactorProblem]):
    """A factor analysis that splits the rows (`axis=0`) or columns (`axis=1`), and then applies `steps`."""

    @property
    def _raw_data(self) -> NDArray:
        return self.full_problem.raw_rows.Y

    @property
    @override
    def n_units(self) -> int:
        return self._raw_data.shape[self.axis]

    @property
    @override
    def splitting(self) -> Splitting:
        if self.axis == ROW_AXIS:
            return self.full_problem.splitting
        labels = self.full_problem.variables
        return Splitting("columns", folds=DEFAULT_FOLD_COUNT, repeats=DEFAULT_REPEAT_COUNT, labels=labels)

    def _replace_problem(self, full_problem: FactorProblem, excluded_units: tuple[int, ...]) -> Self:
        return type(self)(full_problem, axis=self.axis, steps=self.steps, excluded_units=excluded_units)

    def declare_dependence(self, dependence: RowDependence) -> Self:
        """Return the problem whose subproblems allow for `dependence` between the rows."""
        return self._replace_problem(self.full_problem.declare_dependence(dependence), self.excluded_units)

    def screen_data(self) -> Screening[Self]:
        """Exclude outlying rows, duplicated rows and dependent columns."""
        if self.axis == ROW_AXIS:
            full_problem, excluded_units, exclusions = self.full_problem.screen_data(self.steps)
        else:
            problem = self.full_problem
            screened = screen_table(self._raw_data, self.steps, problem.row_labels, problem.variables)
            full_problem = replace(problem, data=problem.raw_rows._replace(row_indices=screened.row_indices))
            excluded_units = np.delete(np.arange(self.n_units), screened.column_indices)
            exclusions = screened.exclusions
        screened_problem = self._replace_problem(full_problem, tuple(excluded_units.tolist()))
        return Screening(problem=screened_problem, excluded_units=excluded_units, exclusions=exclusions)

    def _select_raw_cells(self, keep: UnitIndices) -> NDArray:
        if self.axis == ROW_AXIS:
            return self._raw_data[keep]
        return self.full_problem.raw_rows.select_cells().take(keep, self.axis)

    @override
    def _make_subproblem(self, keep: UnitIndices) -> tuple[FactorProblem, UnitIndices]:
        model = self.full_problem.model
        row_labels = self.full_problem.row_labels
        variables = self.full_problem.variables
        dependence = self.full_problem.row_dependence
        has_labels = variables is not None
        is_fitted_column = self.full_problem.is_fitted_column
        row_indices = keep if self.axis == ROW_AXIS else self.full_problem.raw_rows.row_indices
        if self.axis == ROW_AXIS or len(row_indices) < len(self._raw_data):
            row_labels = pd.Index(row_indices) if row_labels is None else row_labels[row_indices]
            dependence = select_dependence(dependence, row_indices)
        if self.axis != ROW_AXIS and len(keep) < self.n_units:
            # Unlabeled columns get their indices in the full data, to which the model's settings refer.
            columns = pd.RangeIndex(self.n_units) if variables is None else variables
            model = select_model_columns(model, keep, columns, has_labels)
            variables = columns[keep]
            is_fitted_column = np.isin(np.arange(self.n_units), keep)
        pipeline, Y = FittedPipeline.fit(
            self.steps, self._select_raw_cells(keep), variables=variables if has_labels else None
        )
        rows = RowSubset.from_matrix(Y)
        subproblem = replace(
            self.full_problem,
            model=model,
            data=rows,
            variables=variables,
            row_labels=row_labels,
            pipeline=pipeline,
            row_dependence=dependence,
            is_fitted_column=is_fitted_column,
        )
        return subproblem, rows.row_indices

    @override
    def cut_data(self, job: Job) -> NDArray:
        subproblem, _ = self.get_subproblem(job)
        return subproblem.raw_rows.Y

    @override
    def held_out(self, job: Job, run: Run, left_out: UnitIndices) -> float:
        if self.axis != ROW_AXIS:
            # A fit has no loadings for held-out columns.
            return np.nan
        subproblem, _ = self.get_subproblem(job)
        estimate = FactorEstimate.from_arrays(run.params)
        scores = []
        for padded_indices, test_indices in make_padded_test_sets(job.keep, left_out):
            padded_rows = subproblem.pipeline.transform_rows(self._raw_data[padded_indices])
            test_rows = padded_rows[np.isin(padded_indices, test_indices)]
            scores.append(compute_held_out_score(test_rows, estimate, subproblem.offset_direction))
        return sum(scores)

    @override
    def components(self, job: Job, fit: FactorFit) -> dict[str, list[Factor]]:
        if self.axis == ROW_AXIS:
            return fit.components()
        # Subsets of the columns have all rows in common, so they are compared by their factor scores.
        scores = np.asarray(fit.transform(self._select_raw_cells(job.keep)))
        return {"fms": [Factor(scores, free_axes=True)]}
