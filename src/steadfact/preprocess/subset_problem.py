"""Problems whose subsets cannot share one copy of the data, because each is preprocessed or sliced."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass, field
from itertools import groupby
from typing import Protocol, Self, override, runtime_checkable

import numpy as np

from steadfact.numerics.chunking import iterate_chunks
from steadfact.numerics.threading import limit_blas_threads
from steadfact.preprocess.column_order import reject_column_selection
from steadfact.preprocess.pipeline import FittedPipeline, allow_any_rows
from steadfact.protocol import Criterion, Fit, Job, Problem, RankLimit, Run, UnitIndices


@runtime_checkable
class _PreprocessedProblem(Protocol):
    """A dataclass that holds the pipeline that produced its data."""

    @property
    def pipeline(self) -> FittedPipeline: ...

    def __replace__(self, /, **changes: object) -> Self: ...


def parse_axis(mode: object, *names_by_axis: tuple[str, ...]) -> int:
    """Return the axis that `mode=` selects, by its index or by one of its names."""
    is_scalar = np.isscalar(mode) or (isinstance(mode, np.ndarray) and mode.ndim == 0)
    if is_scalar and not isinstance(mode, bool):
        for axis, names in enumerate(names_by_axis):
            if mode in (*names, axis, str(axis)):
                return axis
    choices = "; ".join(" or ".join(map(repr, (*names, axis))) for axis, names in enumerate(names_by_axis))
    raise ValueError(f"mode must be one of: {choices}. Got {mode!r}.")


def make_padded_test_sets(
    train_indices: UnitIndices, test_indices: UnitIndices
) -> Iterator[tuple[UnitIndices, UnitIndices]]:
    """Yield chunks of the test units, each padded with training units to the size of the training set.

    A user's preprocessing function has no fitted parameters, so it scales test units like the training units
    only if it receives equally many. Each item holds the sorted padded indices and the chunk's test indices.
    """
    for chunk in iterate_chunks(len(test_indices), len(train_indices)):
        chunk_indices = test_indices[chunk]
        padding_indices = train_indices[len(chunk_indices) :]
        yield np.sort(np.concatenate([padding_indices, chunk_indices])), chunk_indices


@dataclass(frozen=True, eq=False)
class SubsetProblem[FitT: Fit, ProblemT: Problem](Problem[FitT]):
    """A problem that builds a separate subproblem for each subset.

    A subclass defines `n_units`, `splitting`, `_make_subproblem` and `cut_data`.
    """

    full_problem: ProblemT  # of the raw, unsplit data
    axis: int  # the axis that is split
    steps: tuple[object, ...]
    excluded_units: tuple[int, ...] = ()  # the indices that screening removed from the full data
    # Jobs arrive subset by subset, so this holds only the latest subproblem, by the bytes of its indices.
    _cache: dict[bytes, tuple[ProblemT, UnitIndices]] = field(default_factory=dict, init=False, repr=False)

    @abstractmethod
    def _make_subproblem(self, keep: UnitIndices, /) -> tuple[ProblemT, UnitIndices]:
        """Return the problem of the subset `keep`, and the indices of that problem's units to fit."""

    @abstractmethod
    @override
    def cut_data(self, job: Job) -> object: ...

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cache": {}}

    def _get_cached_subproblem(self, unit_indices: UnitIndices) -> tuple[ProblemT, UnitIndices]:
        key = unit_indices.tobytes()
        entry = self._cache.get(key)
        if entry is None:
            self._cache.clear()
            # Axis 0 never holds the columns, and its `splitting` is expensive.
            if self.axis > 0 and self.splitting.units == "columns":
                reject_column_selection(self.steps)
            # One thread gives the same rounding locally, on a worker and after a restart.
            with limit_blas_threads():
                entry = self._make_subproblem(unit_indices)
            self._cache[key] = entry
        return entry

    def get_subproblem(self, job: Job) -> tuple[ProblemT, Job]:
        """Return the problem of the job's subset, and the job with indices into that problem's units.

        Its pipeline accepts the sets of `make_padded_test_sets`, even if a step depends on the other rows.
        """
        subproblem, local_indices = self._get_cached_subproblem(job.keep)
        if isinstance(subproblem, _PreprocessedProblem):
            pipeline = allow_any_rows(subproblem.pipeline)
            if pipeline is not subproblem.pipeline:
                subproblem = replace(subproblem, pipeline=pipeline)
        return subproblem, job._replace(keep=local_indices)

    def get_full_subproblem(self) -> ProblemT:
        """Return the problem of the full data after preprocessing."""
        subproblem, _ = self._get_cached_subproblem(np.delete(np.arange(self.n_units), self.excluded_units))
        return subproblem

    @override
    def rank_limit(self, keep: UnitIndices) -> RankLimit:
        subproblem, local_indices = self._get_cached_subproblem(keep)
        return subproblem.rank_limit(local_indices)

    @override
    def solve(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Run]]:
        for _, group in groupby(range(len(jobs)), key=lambda job_index: jobs[job_index].keep.tobytes()):
            job_indices = list(group)
            subproblem, local_indices = self._get_cached_subproblem(jobs[job_indices[0]].keep)
            local_jobs = [jobs[job_index]._replace(keep=local_indices) for job_index in job_indices]
            for local_job_index, run in subproblem.solve(local_jobs):
                yield job_indices[local_job_index], run

    @override
    def result(self, job: Job, run: Run) -> FitT:
        subproblem, local_indices = self._get_cached_subproblem(job.keep)
        return subproblem.result(job._replace(keep=local_indices), run)

    @override
    def criteria(self, fits: dict[int, FitT]) -> dict[str, Criterion]:
        return self.get_full_subproblem().criteria(fits)

    @override
    def memory(self, job: Job) -> tuple[int, int]:
        job_bytes, _ = self.full_problem.memory(job)
        # Only one subset is in memory at a time.
        return job_bytes, 0
