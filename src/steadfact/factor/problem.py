"""The adapter between factor analysis and the `Problem` protocol."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, override

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import qr

from steadfact.data.groups import RowDependence
from steadfact.data.validation.arrays import freeze_array
from steadfact.factor.em.multistart import MultistartSearch
from steadfact.factor.em.problem import StandardizedProblem, standardize_prior, validate_isotropic_scales
from steadfact.factor.em.stopping import select_best_optimum, select_distinct_optima
from steadfact.factor.estimate import FactorEstimate, build_estimate, rotate_estimates
from steadfact.factor.fit_identification import UnidentifiedRankError
from steadfact.factor.identifiability import compute_coverage, compute_rank_limit
from steadfact.factor.parameters import Hyperparameters, Optimum
from steadfact.factor.priors.prior import Prior
from steadfact.factor.rank_criteria import compute_held_out_score, compute_rank_criteria
from steadfact.factor.result import FactorFit
from steadfact.factor.row_dependence import estimate_sample_size, select_dependence
from steadfact.factor.scheduling import JobGroup, estimate_memory, group_jobs, group_optima
from steadfact.factor.screening import screen_table, select_screened_settings
from steadfact.factor.settings import FactorSettings
from steadfact.factor.sufficient_statistics import RowSubset, SufficientStatistics, compute_statistics
from steadfact.metrics.held_out_likelihood import has_constant_row_sum
from steadfact.metrics.serial_dependence import choose_block_length
from steadfact.numerics.threading import limit_blas_threads
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.protocol import (
    Criterion,
    Job,
    Problem,
    RankLimit,
    Run,
    Splitting,
    Status,
    UnitIndices,
    fit_full_data,
)
from steadfact.results.state import register_saved_type
from steadfact.screening.dependent_columns import find_offset_direction
from steadfact.screening.exclusions import Screening

#: The default design of a study. The rank rule's accuracy was measured with these values.
DEFAULT_FOLD_COUNT = 4
DEFAULT_REPEAT_COUNT = 5
# Smaller tables are not tested for serial dependence: a design needs 12 blocks, of at least 2 rows each.
_MIN_ROWS_FOR_BLOCKS = 24


@register_saved_type(
    "factor_problem",
    fields=(
        "model",
        "data",
        "variables",
        "row_labels",
        "pipeline",
        "is_in_study",
        "row_dependence",
        "is_fitted_column",
    ),
)
@dataclass(frozen=True, eq=False)
class FactorProblem(Problem[FactorFit]):
    """A factor model with validated data. The units that a study splits are the rows."""

    model: FactorSettings
    data: RowSubset | SufficientStatistics  # statistics count as one unit, and cannot be split
    variables: pd.Index | None
    row_labels: pd.Index | None = None
    pipeline: FittedPipeline = field(default_factory=FittedPipeline)  # already applied to `data`
    is_in_study: bool = False  # whether other subsets of similar size will be fitted
    row_dependence: RowDependence = "independent"  # the default is that of older saved problems
    is_fitted_column: NDArray[np.bool_] | None = None  # over the user's columns, if `data` has only some

    @property
    def raw_rows(self) -> RowSubset:
        """The data, for operations that need raw rows. Every problem in a study has them."""
        assert isinstance(self.data, RowSubset)
        return self.data

    @cached_property
    def offset_direction(self) -> NDArray | None:
        """The direction in which the rows cannot vary because they share a total, as compositions do."""
        Y = self.raw_rows.select_cells()
        return np.ones(Y.shape[1]) if has_constant_row_sum(Y) else find_offset_direction(Y)

    @property
    @override
    def n_units(self) -> int:
        return 1 if isinstance(self.data, SufficientStatistics) else len(self.data.Y)

    @property
    @override
    def splitting(self) -> Splitting:
        return Splitting(
            "rows",
            folds=DEFAULT_FOLD_COUNT,
            repeats=DEFAULT_REPEAT_COUNT,
            labels=self.row_labels,
            block=self._choose_block_length(),
        )

    @override
    def rank_limit(self, keep: UnitIndices) -> RankLimit:
        return compute_rank_limit(
            compute_coverage(self._select_rows(keep)),
            self.variables,
            has_prior=self.model.prior is not None,
            isotropic=self.model.isotropic,
            needs_links=self.model.needs_links(is_in_study=self.is_in_study),
        )

    @override
    def solve(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Run]]:
        for job in jobs:
            self.model.validate_rank(job.rank)
        with limit_blas_threads():
            for group in group_jobs(self.data, jobs, round_sizes=self.is_in_study):
                yield from self._solve_group(jobs, group)

    @override
    def result(self, job: Job, run: Run) -> FactorFit:
        estimate = FactorEstimate.from_arrays(run.params)
        empty_rows = estimate.empty_rows if self.row_labels is None else self.row_labels[estimate.empty_rows]
        hyperparameters = self.resolve_prior(
            estimate.n, freeze_array(estimate.sample_mean), freeze_array(estimate.sample_scale)
        )
        return FactorFit(
            model=self.model,
            seed=job.seed,
            standardized_loadings=freeze_array(estimate.standardized_loadings),
            uniquenesses=freeze_array(estimate.uniquenesses),
            factor_correlation=freeze_array(estimate.factor_correlation),
            mean=freeze_array(estimate.mean),
            scale=freeze_array(estimate.scale),
            log_likelihood=estimate.log_likelihood,
            n=estimate.n,
            n_missing=estimate.n_missing,
            empty_rows=tuple(empty_rows.tolist()),
            variables=self.variables,
            preprocess=self.pipeline,
            prior=hyperparameters,
            symmetry=estimate.symmetry,
            status=run.status,
            iterations=run.iterations,
            has_custom_likelihood=estimate.has_custom_likelihood,
            is_at_floor=freeze_array(estimate.is_at_floor),
            training_data=self._select_rows(job.keep),
            row_dependence=self.row_dependence,
            is_fitted_column=self.is_fitted_column,
        )

    @override
    def held_out(self, job: Job, run: Run, left_out: UnitIndices) -> float:
        estimate = FactorEstimate.from_arrays(run.params)
        return compute_held_out_score(self.raw_rows.Y[left_out], estimate, self.offset_direction)

    @override
    def criteria(self, fits: dict[int, FactorFit]) -> dict[str, Criterion]:
        return compute_rank_criteria(*self._select_retained_rows(), fits)

    @override
    def memory(self, job: Job) -> tuple[int, int]:
        return estimate_memory(self.raw_rows, job, self.model.starts)

    def declare_dependence(self, dependence: RowDependence) -> Self:
        """Return the problem whose design, fit statistics and criteria allow for `dependence`."""
        return replace(self, row_dependence=dependence)

    def screen_data(self, steps: tuple[object, ...] = ()) -> Screening[Self]:
        """Exclude outlying rows, duplicated rows and dependent columns, given the preprocessing `steps`."""
        Y = self.raw_rows.Y
        screened = screen_table(Y, steps, self.row_labels, self.variables)
        problem = self
        if len(screened.column_indices) < Y.shape[1]:
            columns = pd.RangeIndex(Y.shape[1]) if self.variables is None else self.variables
            keep = screened.column_indices
            problem = replace(
                self,
                model=select_screened_settings(self.model, steps, columns, keep, self.variables is not None),
                data=RowSubset.from_matrix(Y[:, keep]),
                variables=columns[keep],
                is_fitted_column=np.isin(np.arange(Y.shape[1]), keep),
            )
        return Screening(
            problem=replace(problem, data=problem._select_rows(screened.row_indices)),
            excluded_units=np.delete(np.arange(len(Y)), screened.row_indices),
            exclusions=screened.exclusions,
        )

    def resolve_prior(self, n: int, mean: NDArray, scale: NDArray) -> Hyperparameters | None:
        """Return the prior's settings for these moments: the defaults for a NumPyro model, None for none."""
        if self.model.prior is None:
            return None
        prior = self.model.prior if isinstance(self.model.prior, Prior) else Prior()
        return prior.resolve_hyperparameters(n, mean, scale, self.variables, self.model.isotropic)

    def select_anchors(self, rank: int) -> NDArray[np.intp]:
        """Return the `rank` columns that best separate the factors, by pivoted QR of the loadings.

        The loadings come from all rows, so that every subset gets the same anchors.
        """
        default_model = replace(self.model, prior=Prior(), rotation=None, starts=None)
        # A NumPyro model calls this while JAX traces it.
        with jax.ensure_compile_time_eval():
            fit = fit_full_data(replace(self, model=default_model), rank, 0)
        _, pivots = qr(fit.standardized_loadings.T, mode="r", pivoting=True)
        return pivots[:rank]

    def standardize_jobs(
        self, jobs: Sequence[Job], job_indices: Sequence[int]
    ) -> dict[int, StandardizedProblem]:
        """Return the EM problem of each of `job_indices`, which must all be on the same subset."""
        model = self.model
        statistics = compute_statistics(self._select_rows(jobs[job_indices[0]].keep))
        if model.isotropic:
            validate_isotropic_scales(statistics)
        # Resolving validates the prior's settings, so it is done for every prior.
        hyperparameters = self.resolve_prior(statistics.n, statistics.mean, statistics.scale)
        if not model.conjugate:
            # EM only initializes L-BFGS here, and uses the default prior.
            hyperparameters = Prior().resolve_hyperparameters(
                statistics.n, statistics.mean, statistics.scale, self.variables, model.isotropic
            )
        prior_terms = standardize_prior(hyperparameters, statistics, model.isotropic)
        return {
            index: StandardizedProblem(
                moments=statistics,
                rank=jobs[index].rank,
                seed=jobs[index].seed,
                prior_terms=prior_terms,
                min_uniqueness=model.min_uniqueness,
                isotropic=model.isotropic,
            )
            for index in job_indices
        }

    @limit_blas_threads()
    def find_near_optima(
        self, job: Job, problem: StandardizedProblem, max_log_density_drop: float, max_count: int
    ) -> list[Run]:
        """Return the best run, then one for each other optimum within `max_log_density_drop` nats of it."""
        self.model.validate_rank(job.rank)
        ((_, optima),) = self._find_optima([job], {0: problem}, len(problem.moments.rows))
        best, *others = select_distinct_optima(optima, max_count)
        if not best.status.usable:
            return [_build_failed_run(best)]
        n = problem.moments.n
        near_optima = [other for other in others if (other.loss - best.loss) * n / 2 < max_log_density_drop]
        return [self._build_runs([problem], [optimum])[0] for optimum in (best, *near_optima)]

    def _select_rows(self, row_indices: UnitIndices) -> RowSubset | SufficientStatistics:
        if isinstance(self.data, SufficientStatistics):
            return self.data
        return self.data._replace(row_indices=row_indices)

    def _select_retained_rows(self) -> tuple[RowSubset, RowDependence]:
        """Return a matrix without the rows that screening excluded, and the dependence of its rows."""
        rows = self.raw_rows
        if len(rows.row_indices) == len(rows.Y):
            return rows, self.row_dependence
        dependence = select_dependence(self.row_dependence, rows.row_indices)
        return RowSubset.from_matrix(rows.select_cells()), dependence

    def _choose_block_length(self) -> int:
        """Return how many consecutive rows a study should assign to the same fold.

        With groups, the length only sets the design's redundancy.
        """
        rows, dependence = self._select_retained_rows()
        if len(rows.Y) < _MIN_ROWS_FOR_BLOCKS:
            return 1
        statistics = compute_statistics(rows)
        if not statistics.is_varying.any():
            return 1
        effective_size = estimate_sample_size(rows.Y, statistics, dependence)
        return choose_block_length(effective_size, statistics.n)

    def _find_optima(
        self, jobs: Sequence[Job], problems: dict[int, StandardizedProblem], padded_row_count: int
    ) -> Iterator[tuple[int, list[Optimum]]]:
        """Yield each job's index with the optima of all its starts, by EM or by L-BFGS."""
        search = MultistartSearch(
            starts=self.model.starts,
            tol=float(self.model.tol),
            max_iter=int(self.model.max_iter),
            padded_row_count=padded_row_count,
        )
        if self.model.conjugate:
            return search.find_optima(problems)
        # This imports NumPyro, which a conjugate fit does not need.
        from steadfact.factor.density.map_estimation import find_map_optima

        return find_map_optima(self, jobs, problems, search)

    def _solve_group(self, jobs: Sequence[Job], group: JobGroup) -> Iterator[tuple[int, Run]]:
        problems: dict[int, StandardizedProblem] = {}
        for job_indices in group.job_indices_by_subset:
            problems |= self.standardize_jobs(jobs, job_indices)
        best_optima = (
            (job_index, select_best_optimum(optima))
            for job_index, optima in self._find_optima(jobs, problems, group.padded_row_count)
        )
        for batch in group_optima(best_optima):
            runs = self._build_runs([problems[job_index] for job_index in batch], list(batch.values()))
            yield from zip(batch, runs, strict=True)

    def _build_runs(self, problems: Sequence[StandardizedProblem], optima: Sequence[Optimum]) -> list[Run]:
        """Convert optima of one rank, which are all usable or all unusable, to the protocol's runs."""
        if not optima[0].status.usable:
            return [_build_failed_run(optimum) for optimum in optima]
        estimates = list(map(build_estimate, problems, optima, strict=True))
        try:
            estimates = rotate_estimates(estimates, self.model, self.variables)
        except UnidentifiedRankError:
            # A study continues with its other fits.
            if not self.is_in_study:
                raise
            if len(optima) == 1:
                return [_build_failed_run(optima[0]._replace(status=Status.UNIDENTIFIED))]
            pairs = zip(problems, optima, strict=True)
            return [self._build_runs([problem], [optimum])[0] for problem, optimum in pairs]
        return [
            Run(estimate.to_arrays(), loss=optimum.loss, status=optimum.status, iterations=optimum.iterations)
            for estimate, optimum in zip(estimates, optima, strict=True)
        ]


def _build_failed_run(optimum: Optimum) -> Run:
    return Run({}, loss=optimum.loss, status=optimum.status, iterations=optimum.iterations)
