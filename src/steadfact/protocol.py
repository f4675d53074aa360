"""The interface between a model and a replicability study.

A model's `prepare` returns a `Problem`. A study creates a `Job` for each rank and subset, `Problem.solve`
yields a `Run` for each job, and `Problem.result` converts a run to a fit.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.typing import DataLike
from steadfact.data.validation.scalars import validate_integer

#: Ascending indices along the axis that is split. The entries of that axis are called units.
type UnitIndices = NDArray[np.intp]

#: The methods of `Problem` that have defaults.
OPTIONAL_METHODS = ("held_out", "criteria", "components", "cut_data", "memory")


class FitWarning(UserWarning):
    """A result was returned, with a reservation that the user should read."""


class Status(IntEnum):
    """How a run ended. Only a `usable` status gives factors."""

    # Checkpoints store these integers, and `select_best_run` prefers the lower ones.
    CONVERGED = 0
    OUT_OF_ITERATIONS = 1
    INFEASIBLE = 2
    ZERO = 3
    NON_FINITE = 4
    UNBOUNDED = 5
    DEGENERATE = 6
    IMPORTED = 7
    UNIDENTIFIED = 8

    @property
    def usable(self) -> bool:
        """Whether a run with this status has factors that can be scored."""
        return self in (Status.CONVERGED, Status.OUT_OF_ITERATIONS, Status.DEGENERATE, Status.IMPORTED)

    @property
    def explanation(self) -> str:
        """A clause that completes "The fit ...", with the remedy if there is one."""
        return _EXPLANATION_BY_STATUS[self]


_EXPLANATION_BY_STATUS = {
    Status.CONVERGED: "converged",
    Status.OUT_OF_ITERATIONS: "ran out of iterations (raise max_iter)",
    Status.INFEASIBLE: "could not meet the constraints (try a lower rank or more starts)",
    Status.ZERO: (
        "found only zero components (the data are zero, or negative under non_negative, "
        "or a penalty is too strong)"
    ),
    Status.NON_FINITE: "reached non-finite numbers (try a lower rank)",
    Status.UNBOUNDED: (
        "found no mode, as the density grows without end while a scale shrinks "
        "(integrate the scale out, or keep it from zero)"
    ),
    Status.DEGENERATE: (
        "ended degenerate, with two components that largely cancel (try a lower rank, or constraints)"
    ),
    Status.IMPORTED: "came from another library, so its convergence is unknown",
    Status.UNIDENTIFIED: (
        "had covariances that the missing cells leave unidentified (fit that rank alone to see the columns)"
    ),
}


class Job(NamedTuple):
    """One fit to compute.

    Parameters
    ----------
    rank : int
        The number of components.
    keep : ndarray of int
        The ascending indices of the units to fit.
    seed : int
        Determines the starts. Equal jobs must give equal runs.
    """

    rank: int
    keep: UnitIndices
    seed: int


class Run(NamedTuple):
    """The outcome of one start.

    Parameters
    ----------
    params : dict of str to ndarray
        The values from which `Problem.result` builds a fit. Checkpoints store them under these names.
    loss : float
        Lower is better, among runs of the same job.
    status : Status
        How the run ended.
    iterations : int
        The number of iterations.
    """

    params: dict[str, NDArray]
    loss: float
    status: Status
    iterations: int = 0


class Factor(NamedTuple):
    """A factor matrix. Two are compared row by row, unless both have `row_ids` or both have `labels`.

    Parameters
    ----------
    values : ndarray of shape (row_count, rank)
        A column for each component.
    row_ids : ndarray of int, optional
        For the axis that is split. Two factors are compared on the rows that both have.
    labels : Index, optional
        Row labels. Two factors must have the same labels, in any order.
    free_axes : bool
        Whether a rotation of the columns fits equally well, so that only their span must replicate.
    is_substitute : bool
        Whether it is compared only between disjoint halves, in place of a factor of the axis that is split.
    """

    values: NDArray
    row_ids: NDArray | None = None
    labels: pd.Index | None = None
    free_axes: bool = False
    is_substitute: bool = False


class RankLimit(NamedTuple):
    """The highest rank that can be fitted.

    Parameters
    ----------
    rank : int
        The limit.
    reason : str
        A clause that completes "Rank 5 is too high: ...".
    """

    rank: int
    reason: str


class Splitting(NamedTuple):
    """A problem's default study design.

    Parameters
    ----------
    units : str
        What is split, as a plural noun.
    folds, repeats : int
        The defaults of the arguments of `select_rank` with these names.
    min_folds : int
        The lowest valid number of folds.
    labels : Index, optional
        The labels of the units.
    block : int
        The number of neighbouring units that depend on each other, and so belong in one fold.
    """

    units: str
    folds: int
    repeats: int
    min_folds: int = 2
    labels: pd.Index | None = None
    block: int = 1


class Criterion(NamedTuple):
    """A rank-selection criterion that a study reports beside its own rule.

    Parameters
    ----------
    values : dict of int to float
        The value at each rank.
    choice : int or None
        The rank that the criterion selects.
    details : DataFrame, optional
        The numbers behind the values, such as the eigenvalues of parallel analysis.
    """

    values: dict[int, float]
    choice: int | None
    details: pd.DataFrame | None = None

    @classmethod
    def lowest(cls, values: dict[int, float], without_components: float) -> Criterion:
        """Create a criterion that selects the rank with the lowest value.

        Parameters
        ----------
        values : dict of int to float
            The value at each rank.
        without_components : float
            The value at rank 0.

        Returns
        -------
        Criterion
            Its choice is None unless a value is below `without_components`.
        """
        best_rank = min(values, key=values.__getitem__, default=None)
        improves_on_rank_zero = best_rank is not None and values[best_rank] < without_components
        return cls(values=values, choice=best_rank if improves_on_rank_zero else None)


@runtime_checkable
class Fit(Protocol):
    """What a study requires of a fit."""

    def components(self) -> dict[str, list[Factor]]:
        """Return the factors that each score compares.

        Returns
        -------
        dict of str to list of Factor
            By score name. The score "fms" is required, and decides the rank.
        """


class Problem[FitT: Fit](ABC):
    """Validated data and a model's settings. A problem must be picklable and hold no JAX arrays.

    A subclass defines `n_units`, `splitting`, `rank_limit`, `solve` and `result`; the other members have
    defaults. A study also accepts an object that has those five members and does not inherit from this class.

    Attributes
    ----------
    n_units : int
        The length of the axis that is split. It may be an attribute or a property.
    splitting : Splitting
        The default study design. It may be an attribute or a property.
    steps : tuple
        The preprocessing steps that are fitted to each subset, for the study's report. Empty by default.
    rows_per_unit : float
        The mean number of rows in a unit, such as a slice; 1 by default. Few rows need less agreement.
    """

    steps: tuple[object, ...] = ()

    @cached_property
    def rows_per_unit(self) -> float:
        """The mean number of rows in a unit."""
        return 1.0

    # Real properties would prevent a subclass from assigning these as instance attributes.
    if TYPE_CHECKING:

        @property
        def n_units(self) -> int: ...

        @property
        def splitting(self) -> Splitting: ...

    def __init_subclass__(cls) -> None:
        """Let a mixin's optional method replace the default even if the mixin follows `Problem`."""
        super().__init_subclass__()
        for name in OPTIONAL_METHODS:
            definitions = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
            if len(definitions) > 1 and definitions[0] is vars(Problem)[name]:
                setattr(cls, name, definitions[1])

    @abstractmethod
    def rank_limit(self, keep: UnitIndices) -> RankLimit:
        """Return the highest rank that can be fitted to a subset.

        Parameters
        ----------
        keep : ndarray of int
            The indices of the subset's units.

        Returns
        -------
        RankLimit
            The rank and the reason for it.
        """

    @abstractmethod
    def solve(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Run]]:
        """Fit the jobs, and yield each as it finishes, in any order.

        Parameters
        ----------
        jobs : sequence of Job
            Jobs on the same subset are adjacent.

        Yields
        ------
        job_index : int
            An index into `jobs`.
        run : Run
            That job's best run. It must not depend on the other jobs.
        """

    @abstractmethod
    def result(self, job: Job, run: Run) -> FitT:
        """Convert a usable run to a fit.

        Parameters
        ----------
        job : Job
            The job that was solved.
        run : Run
            Its best run, which must not be modified.

        Returns
        -------
        Fit
            The model's result.
        """

    def held_out(self, job: Job, run: Run, left_out: UnitIndices) -> float:
        """Compute the log-likelihood of the test units, minus that of a model with no components.

        Parameters
        ----------
        job : Job
            The job that was solved.
        run : Run
            Its best run.
        left_out : ndarray of int
            The indices of the test units.

        Returns
        -------
        float
            NaN if it is undefined, which is the default. Agreement alone then decides the rank.
        """
        return np.nan

    def criteria(self, fits: dict[int, FitT]) -> dict[str, Criterion]:
        """Compute other rank-selection criteria.

        Parameters
        ----------
        fits : dict of int to Fit
            The usable fits to the full data, by rank.

        Returns
        -------
        dict of str to Criterion
            By column name in `Study.summary`. Empty by default.
        """
        return {}

    def components(self, job: Job, fit: FitT) -> dict[str, list[Factor]]:
        """Return the factors that a study compares.

        Parameters
        ----------
        job : Job
            The job that was solved.
        fit : Fit
            Its result.

        Returns
        -------
        dict of str to list of Factor
            By default, `fit.components()`.
        """
        return fit.components()

    def cut_data(self, job: Job) -> object:
        """Return the preprocessed data of a job, whose digest identifies a checkpoint.

        Parameters
        ----------
        job : Job
            A job of the study.

        Returns
        -------
        object
            Arrays. Unless this is overridden, a checkpoint uses `mode=` and `preprocess=` themselves.
        """
        return None

    def memory(self, job: Job) -> tuple[int, int]:
        """Estimate the memory that `solve` needs, so that a study can limit the size of a batch.

        Parameters
        ----------
        job : Job
            A job of the study.

        Returns
        -------
        job_bytes : int
            For this job. The default is 0.
        subset_bytes : int
            For its subset, once for all the jobs on that subset. The default is 0.
        """
        return 0, 0


class Model[FitT: Fit](Protocol):
    """What a study requires of a model."""

    def prepare(self, data: DataLike) -> Problem[FitT]:
        """Validate the data. A study also passes `mode=` and `preprocess=` if the user sets them.

        Parameters
        ----------
        data : object
            The data that were passed to `select_rank`.

        Returns
        -------
        Problem
            The data with the model's settings.
        """


class _RunLike(Protocol):
    @property
    def loss(self) -> float: ...

    @property
    def status(self) -> Status: ...


def select_best_run[RunT: _RunLike](runs: Sequence[RunT], tie: float = 0.0) -> RunT:
    """Select the usable run with the lowest loss. An infeasible run can have a loss below the optimum.

    Parameters
    ----------
    runs : sequence of Run
        The runs of one job, or other objects with `loss` and `status`.
    tie : float
        Among losses within this tolerance of the lowest, the first converged run is selected, so that
        rounding does not decide.

    Returns
    -------
    Run
        The best run. If none is usable, the first with the lowest status.
    """
    usable_runs = [run for run in runs if run.status.usable]
    min_loss = min((run.loss for run in usable_runs), default=0.0)
    tied_runs = [run for run in usable_runs if run.loss <= min_loss + tie]
    return min(tied_runs or runs, key=lambda run: run.status)


def make_full_data_job(
    problem: Problem, rank: int, seed: int, unit_indices: UnitIndices | None = None
) -> Job:
    """Create the job that fits every unit.

    Parameters
    ----------
    problem : Problem
        The data and the model's settings.
    rank : int
        The number of components, at most the problem's `rank_limit`.
    seed : int
        Determines the starts.
    unit_indices : ndarray of int, optional
        The indices of the units, if a study has excluded some.

    Returns
    -------
    Job
        The validated job.
    """
    job = Job(
        rank=validate_integer("rank", rank, 1),
        keep=np.arange(problem.n_units) if unit_indices is None else unit_indices,
        seed=validate_integer("seed", seed, 0),
    )
    limit = problem.rank_limit(job.keep)
    if job.rank > limit.rank:
        raise ValueError(f"Rank {job.rank} is too high: {limit.reason}.")
    return job


def validate_run(job: Job, run: Run) -> None:
    """Raise ValueError if a run is not usable, and warn if it did not converge.

    Parameters
    ----------
    job : Job
        The job that was solved.
    run : Run
        Its best run.
    """
    if not run.status.usable:
        raise ValueError(f"Every start failed at rank {job.rank}: the best {run.status.explanation}.")
    if run.status != Status.CONVERGED:
        warnings.warn(f"The fit at rank {job.rank} {run.status.explanation}.", FitWarning, stacklevel=4)


def fit_full_data[FitT: Fit](
    problem: Problem[FitT], rank: int, seed: int, unit_indices: UnitIndices | None = None
) -> FitT:
    """Fit every unit of a problem at one rank.

    Parameters
    ----------
    problem : Problem
        The data and the model's settings.
    rank : int
        The number of components.
    seed : int
        Determines the starts.
    unit_indices : ndarray of int, optional
        The indices of the units, if a study has excluded some.

    Returns
    -------
    Fit
        The result of the best start.
    """
    job = make_full_data_job(problem, rank, seed, unit_indices)
    ((_, run),) = problem.solve([job])
    validate_run(job, run)
    return problem.result(job, run)
