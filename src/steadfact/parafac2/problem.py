"""PARAFAC2 on validated data, with subsets of slices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, override

import numpy as np
from numpy.typing import NDArray

from steadfact.data.slices import SliceLabels
from steadfact.numerics.threading import limit_blas_threads
from steadfact.parafac2.assembly import assemble_fit
from steadfact.parafac2.constraint_set import ConstraintSets
from steadfact.parafac2.constraint_validation import validate_rank
from steadfact.parafac2.factors import StackedFactors, count_rows, split_rows
from steadfact.parafac2.label_state import decode_labels, encode_labels
from steadfact.parafac2.modes import ByMode
from steadfact.parafac2.rank_criteria import compute_held_out_score, compute_rank_criteria
from steadfact.parafac2.result import Parafac2Fit
from steadfact.parafac2.run_record import RunRecord, StartResult
from steadfact.parafac2.run_selection import classify_start, select_start, summarize_starts
from steadfact.parafac2.screening import screen_slices
from steadfact.parafac2.settings import Parafac2Settings
from steadfact.parafac2.sign_search import MAX_HELD_RESULTS, search_signs
from steadfact.parafac2.solvers.scaled_problem import ScaledProblem, recover_B
from steadfact.parafac2.solvers.solver_driver import JobResults, SolverDriver
from steadfact.preprocess.pipeline import FittedPipeline
from steadfact.protocol import Criterion, Factor, Job, Problem, RankLimit, Run, Splitting, UnitIndices
from steadfact.results.state import State, Variable, register_saved_type
from steadfact.screening.exclusions import Screening

# The kernels are unrolled over components, so compilation time grows with the rank.
MAX_RANK = 50
# The default study design, which the manual states.
DEFAULT_FOLDS = 4
DEFAULT_REPEATS = 5
# One start of each strategy.
_DEFAULT_START_COUNT = 5
# With fewer slices, a subset would have only one, which identifies a single component.
_MIN_STUDY_SLICES = 3
# An allowance for the loss history and the Python objects of one run. Heuristic.
_RUN_OVERHEAD_BYTES = 10_000
# Copies of the factors beside those of the starts: the selected run waits for the other subsets. Heuristic.
_EXTRA_RUN_COUNT = 2
_FLOAT_BYTES = 8


class WarmStart(NamedTuple):
    """The factors from `init=`."""

    factors: StackedFactors
    needs_normalization: bool  # False if the column norms already suit the constraints


@register_saved_type("parafac2_problem")
@dataclass(frozen=True, eq=False, kw_only=True)
class Parafac2Problem(Problem[Parafac2Fit]):
    """Slices and settings. All subsets share one copy of the data and one compilation for each rank."""

    model: Parafac2Settings
    slices: tuple[NDArray, ...]
    labels: SliceLabels
    constraint_sets: ConstraintSets  # the model's, aligned with `labels`
    pipeline: FittedPipeline = field(default_factory=FittedPipeline)  # already applied to `slices`
    warm_start: WarmStart | None = None  # only for a single fit, whose problem is never saved

    @property
    @override
    def n_units(self) -> int:
        return len(self.slices)

    @property
    @override
    def splitting(self) -> Splitting:
        if self.n_units < _MIN_STUDY_SLICES:
            raise ValueError(
                f"A study needs at least {_MIN_STUDY_SLICES} slices to split; the data have {self.n_units}."
            )
        # With five slices, one of four folds would exclude two of them.
        folds = self.n_units if self.n_units == DEFAULT_FOLDS + 1 else DEFAULT_FOLDS
        return Splitting(units="slices", folds=folds, repeats=DEFAULT_REPEATS, labels=self.labels.slices)

    @cached_property
    @override
    def rows_per_unit(self) -> float:
        return float(count_rows(self.slices).mean())

    @override
    def rank_limit(self, keep: UnitIndices) -> RankLimit:
        if len(keep) == 1:
            return RankLimit(rank=1, reason="one slice identifies only one component")
        shortest_index = min(keep.tolist(), key=lambda i: len(self.slices[i]))
        row_count, column_count = self.slices[shortest_index].shape
        if min(row_count, column_count) > MAX_RANK:
            return RankLimit(rank=MAX_RANK, reason=f"the solver's limit is {MAX_RANK} components")
        if row_count >= column_count:
            reason = f"the slices have {column_count} column(s), and the rank cannot exceed that"
            return RankLimit(rank=column_count, reason=reason)
        shortest_slice = self.labels.describe_slice(shortest_index)
        reason = f"{shortest_slice} has {row_count} row(s), and the rank cannot exceed that"
        if any(len(self.slices[index]) > row_count for index in keep.tolist()):
            reason += " (drop_slices= leaves a slice out when the data are read)"
        return RankLimit(rank=row_count, reason=reason)

    @override
    def solve(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Run]]:
        # Sums round differently on more threads, which can send a run to another optimum.
        with limit_blas_threads():
            for rank in {job.rank for job in jobs}:
                validate_rank(self.constraint_sets, rank)
            run_starts = self._run_matcouply if self.model.solver == "matcouply" else self._run_solver
            for job_index, results in run_starts(jobs):
                yield job_index, self._create_record(jobs[job_index], results).to_run()

    def select_slices(self, slice_indices: UnitIndices) -> list[NDArray]:
        """Return the slices at `slice_indices`."""
        return [self.slices[i] for i in slice_indices]

    @property
    def _start_count(self) -> int:
        return _DEFAULT_START_COUNT if self.model.starts is None else self.model.starts

    @property
    def _has_free_signs(self) -> bool:
        return self.constraint_sets.A.is_sign_symmetric and self.constraint_sets.B.is_sign_symmetric

    @property
    def _searches_signs(self) -> bool:
        return self.model.starts is None and self._has_free_signs

    def _run_solver(self, jobs: Sequence[Job]) -> JobResults:
        problem = ScaledProblem(self.slices, self.constraint_sets)
        driver = SolverDriver(problem=problem, tol=self.model.tol, max_iter=self.model.max_iter)
        if self.warm_start is not None:
            start = problem.to_initial_factors(self.warm_start.factors, self.warm_start.needs_normalization)
            return driver.run_single_start(jobs, start)
        job_results = driver.run_starts(jobs, self._start_count)
        return search_signs(driver, jobs, job_results) if self._searches_signs else job_results

    def _run_matcouply(self, jobs: Sequence[Job]) -> JobResults:
        from steadfact.parafac2.solvers.matcouply_solver import run_matcouply

        for job_index, job in enumerate(jobs):
            results = [
                run_matcouply(
                    self.select_slices(job.keep),
                    self.constraint_sets,
                    job.rank,
                    seed=[job.seed, start_index],
                    tol=float(self.model.tol),
                    max_iter=int(self.model.max_iter),
                )
                for start_index in range(self._start_count)
            ]
            yield job_index, results

    def _create_record(self, job: Job, results: Sequence[StartResult]) -> RunRecord:
        slices = self.select_slices(job.keep)
        results = [classify_start(result) for result in results]
        selected = select_start(
            results,
            cell_count=sum(X.size for X in slices),
            has_free_signs=self._has_free_signs,
        )
        return RunRecord(
            selected=selected, B=recover_B(selected, slices), starts=summarize_starts(results, selected)
        )

    @override
    def result(self, job: Job, run: Run) -> Parafac2Fit:
        return assemble_fit(
            Parafac2Fit,
            RunRecord.from_run(run),
            slices=self.slices,
            labels=self.labels,
            slice_indices=job.keep,
            constraint_sets=self.constraint_sets,
            pipeline=self.pipeline,
            model=self.model,
            seed=job.seed if self.warm_start is None else None,
        )

    @override
    def held_out(self, job: Job, run: Run, left_out: UnitIndices) -> float:
        train_rows = np.concatenate(self.select_slices(job.keep))
        test_rows = np.concatenate(self.select_slices(left_out))
        return compute_held_out_score(train_rows, test_rows, RunRecord.from_run(run).selected.C)

    @override
    def components(self, job: Job, fit: Parafac2Fit) -> dict[str, list[Factor]]:
        components = fit.components()
        components["span_c"] = components["fms_c"]
        if self.has_common_rows:
            # Halves have no slice in common, so their mean profiles are compared, as emission spectra are.
            mean_profiles = np.mean([B * a for B, a in zip(fit.B, fit.A, strict=True)], axis=0)
            components["fms_b"] = [Factor(values=mean_profiles, is_substitute=True)]
        return components

    @cached_property
    def has_common_rows(self) -> bool:
        """Whether all slices have the same number of rows."""
        return len({len(X) for X in self.slices}) == 1

    @override
    def criteria(self, fits: dict[int, Parafac2Fit]) -> dict[str, Criterion]:
        slices = self.select_slices(fits[min(fits)].slice_index) if fits else self.slices
        return compute_rank_criteria(slices, fits)

    def screen_data(self, steps: tuple[object, ...] = ()) -> Screening[Self]:
        """Exclude outlying rows, and outlying or duplicated slices, given the preprocessing `steps`."""
        screened = screen_slices(self.slices, steps, self.labels)
        return Screening(
            problem=replace(self, slices=screened.slices),
            excluded_units=screened.excluded_slices,
            exclusions=screened.exclusions,
        )

    @cached_property
    def _factor_row_count(self) -> int:
        """The number of rows of A, all the Bᵢ and C together."""
        return len(self.slices) + sum(map(len, self.slices)) + self.slices[0].shape[1]

    @override
    def memory(self, job: Job) -> tuple[int, int]:
        # Every start's factors are held until the job's last start ends.
        run_bytes = _FLOAT_BYTES * self._factor_row_count * job.rank + _RUN_OVERHEAD_BYTES
        probe_count = MAX_HELD_RESULTS if self._searches_signs else 0
        return (self._start_count + probe_count + _EXTRA_RUN_COUNT) * run_bytes, 0

    def to_state(self) -> State:
        """Return the state that `save` writes."""
        return {
            "model": self.model,
            "stacked_slices": Variable(("row", "feature"), np.concatenate(self.slices)),
            "row_counts": Variable(("slice",), count_rows(self.slices)),
            "labels": encode_labels(self.labels),
            "constraint_sets": self.constraint_sets._asdict(),
            "pipeline": self.pipeline,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore the problem from the result of `to_state`."""
        return cls(
            model=state["model"],
            slices=tuple(split_rows(state["stacked_slices"], state["row_counts"])),
            labels=decode_labels(state["labels"]),
            constraint_sets=ByMode(**state["constraint_sets"]),
            pipeline=state["pipeline"],
        )
