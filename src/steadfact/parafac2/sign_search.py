"""The search for an optimum with mixed signs in A, which follows the default starts.

Where A and B may both change sign, each pattern of signs in A has its own local optimum, and most starts end
in one with consistent signs. Probes look for a better one: short runs of the unconstrained model that begin
with the slices' own signs and correlations, in random axes or near those of the best run so far. Rounds of
probes go on until they stop improving on it. The best probes then become further starts of the actual model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from steadfact.numerics.linalg import compute_column_signs
from steadfact.parafac2.constraint_set import ConstraintSet, ConstraintSets, match_fixed_components
from steadfact.parafac2.factors import StackedFactors, compute_sum_of_squares, solve_for_B
from steadfact.parafac2.modes import MODE_NAMES, ByMode
from steadfact.parafac2.run_record import StartResult
from steadfact.parafac2.run_selection import classify_start, compute_same_optimum_limit, select_start
from steadfact.parafac2.sign_convention import compute_negative_fraction
from steadfact.parafac2.solvers.initialization import InitialFactors
from steadfact.parafac2.solvers.scaled_problem import ScaledProblem
from steadfact.parafac2.solvers.solver_driver import JobResults, SolverDriver
from steadfact.parafac2.solvers.start_schedule import (
    can_search_signs,
    draw_probe_start,
    draw_start,
    is_searching_start,
)
from steadfact.parafac2.solvers.tiles import Tiles
from steadfact.protocol import Job

# The constants were tuned on seed 0 of benchmarks/mixed_signs.py, and on such data up to rank 8.
_PROBES_PER_ROUND = 8
_MAX_ROUND_COUNT = 30
_PROBE_ITERATIONS = 50
# Probes stop early, so a round counts as an improvement only if it lowers the loss by this fraction.
_MIN_IMPROVEMENT = 1e-3
# Up to this rank, one round without improvement ends the search. Each further component allows one more.
_SINGLE_ROUND_RANK = 4
# The probes that become starts. Two, so that `starts_at_best` can show agreement.
_PROMOTED_COUNT = 2
# A has mixed signs if negative entries hold more than this fraction of its sum of squares.
_MIN_NEGATIVE_FRACTION = 1e-3
# A loss below this is an exact fit, up to the solver's tolerance.
_EXACT_FIT_LOSS = 1e-10
#: The most results that the search holds for one job, beside those of the default starts.
MAX_HELD_RESULTS = _PROBES_PER_ROUND + _PROMOTED_COUNT

_UNCONSTRAINED: ConstraintSets = ByMode._make(ConstraintSet(mode=mode, constraints=()) for mode in MODE_NAMES)


def _is_near_lower_bound(slices: Sequence[NDArray], result: StartResult) -> bool:
    """Return whether noise explains how far the loss lies above that of the projection on the span of C.

    That projection is PARAFAC2 without equal BᵢᵀBᵢ, so no other signs can give a lower loss in this span.
    """
    if result.loss <= _EXACT_FIT_LOSS:
        return True
    column_count, rank = result.C.shape
    basis = np.linalg.qr(result.C).Q
    sum_of_squares = sum(map(compute_sum_of_squares, slices))
    # NaN if a cell is missing, which makes the result False.
    projection_loss = 1 - sum(np.linalg.norm(X @ basis) ** 2 for X in slices) / sum_of_squares
    residual_count = (sum(map(len, slices)) - rank) * (column_count - rank)
    noise_variance = projection_loss / max(residual_count, 1)
    # Equal BᵢᵀBᵢ cost each slice one degree of freedom for each pair of components.
    degrees_of_freedom = len(slices) * rank * (rank - 1) / 2
    expected_gap = degrees_of_freedom + np.sqrt(2 * degrees_of_freedom)
    return bool(result.loss - projection_loss <= expected_gap * noise_variance)


def _has_mixed_signs(result: StartResult) -> bool:
    return result.status.usable and compute_negative_fraction(result.A) > _MIN_NEGATIVE_FRACTION


@dataclass(kw_only=True)
class _JobSearch:
    """The state of the search for one job."""

    job: Job
    slices: list[NDArray]  # those of the job
    start_results: list[StartResult]
    searches_in_starts: bool  # whether some of the default starts choose their own signs
    best_probes: list[StartResult] = field(default_factory=list)
    rounds_without_improvement: int = 0

    def _select_run(self, results: Sequence[StartResult]) -> StartResult:
        return select_start(results, cell_count=sum(X.size for X in self.slices), has_free_signs=True)

    def needs_probes(self) -> bool:
        """Return whether other signs could improve on the default starts."""
        if self.job.rank == 1:
            return False
        best = self._select_run(self.start_results)
        if not best.status.usable:
            return True
        max_loss = compute_same_optimum_limit(best.loss)
        indices_at_best = [
            index for index, result in enumerate(self.start_results) if result.loss <= max_loss
        ]
        # Starts of one kind can agree on a wrong optimum, but starts of both kinds seldom do.
        is_confirmed = self.searches_in_starts and len(set(map(is_searching_start, indices_at_best))) == 2
        return not is_confirmed and not _is_near_lower_bound(self.slices, best)

    def select_best_run(self) -> StartResult:
        """Return the best of the default starts and the probes."""
        return self._select_run(self.start_results + self.best_probes)

    def add_round(self, results: Sequence[StartResult]) -> None:
        """Keep the best probes, and record whether the round improved on the best run."""
        previous_loss = self.select_best_run().loss
        probes = [probe for probe in map(classify_start, results) if probe.status.usable]
        self.best_probes = sorted(self.best_probes + probes, key=lambda probe: probe.loss)[:_PROMOTED_COUNT]
        is_improved = (
            compute_same_optimum_limit(self.select_best_run().loss, _MIN_IMPROVEMENT) < previous_loss
        )
        self.rounds_without_improvement = 0 if is_improved else self.rounds_without_improvement + 1

    def needs_another_round(self) -> bool:
        """Return whether the best run has mixed signs, and is not yet confirmed as the best optimum."""
        is_confirmed = self.rounds_without_improvement > max(self.job.rank - _SINGLE_ROUND_RANK, 0)
        return not is_confirmed and _has_mixed_signs(self.select_best_run())

    def select_promoted_probes(self) -> list[StartResult]:
        """Return the probes to continue: none, unless one with mixed signs leads all default starts."""
        best = self.select_best_run()
        is_improved = compute_same_optimum_limit(best.loss) < self._select_run(self.start_results).loss
        return self.best_probes if is_improved and _has_mixed_signs(best) else []


def _get_job_key(job: Job) -> tuple[int, int, bytes]:
    return job.rank, job.seed, job.keep.tobytes()


def _run_round(probe_driver: SolverDriver, searches: list[_JobSearch], round_index: int) -> None:
    best_runs = {_get_job_key(search.job): search.select_best_run() for search in searches}

    def draw(
        problem: ScaledProblem, tiles: Tiles, job: Job, slice_mask: NDArray, index: int
    ) -> InitialFactors:
        # Rounds count from 1, because a trailing 0 would give the random numbers of the default starts.
        rng = np.random.default_rng([job.seed, index, round_index + 1])
        return draw_probe_start(problem, tiles, slice_mask, best_runs[_get_job_key(job)], index, rng)

    jobs = [search.job for search in searches]
    for job_index, results in probe_driver.run_starts(jobs, _PROBES_PER_ROUND, draw):
        searches[job_index].add_round(results)


def _run_probes(driver: SolverDriver, searches: list[_JobSearch]) -> None:
    problem = driver.problem
    if any(constraint_set.active_constraints for constraint_set in problem.constraint_sets):
        problem = ScaledProblem(problem.slices, _UNCONSTRAINED)
    probe_driver = replace(driver, problem=problem, max_iter=min(driver.max_iter, _PROBE_ITERATIONS))
    for round_index in range(_MAX_ROUND_COUNT):
        _run_round(probe_driver, searches, round_index)
        searches = [search for search in searches if search.needs_another_round()]
        if not searches:
            return


def _convert_to_start(problem: ScaledProblem, job: Job, probe: StartResult) -> InitialFactors:
    """Convert a probe's factors to a start of `problem`, which has entries for the excluded slices too."""
    A = np.tile(abs(probe.A).mean(0), (len(problem.slices), 1))
    A[job.keep] = probe.A
    # The signs of C's columns are arbitrary, and positive ones suit a non-negative C.
    C = probe.C * compute_column_signs(probe.C)
    Delta = probe.Delta * compute_column_signs(probe.C)
    B = solve_for_B([np.nan_to_num(X) for X in problem.slices], A, Delta, C)
    factors = StackedFactors(A=A, B=B, C=C, row_counts=problem.row_counts)
    return problem.to_initial_factors(
        match_fixed_components(factors, problem.constraint_sets), normalize=True
    )


def _add_starts(driver: SolverDriver, search: _JobSearch, probes: list[StartResult]) -> list[StartResult]:
    """Return the results of the default starts, followed by those of a start from each probe."""
    # With missing cells, the runs of one call get the same imputation penalty. Only then are their losses
    # comparable, so the default starts are repeated.
    has_missing_cells = driver.problem.tiles.missing_patterns is not None
    repeated_count = len(search.start_results) if has_missing_cells else 0

    def draw(
        problem: ScaledProblem, tiles: Tiles, job: Job, slice_mask: NDArray, index: int
    ) -> InitialFactors:
        if index < repeated_count:
            return draw_start(problem, tiles, job, slice_mask, index)
        return _convert_to_start(problem, job, probes[index - repeated_count])

    ((_, results),) = driver.run_starts([search.job], repeated_count + len(probes), draw)
    return search.start_results[repeated_count:] + results


def search_signs(driver: SolverDriver, jobs: Sequence[Job], job_results: JobResults) -> JobResults:
    """Yield the results of each job's default starts, and of any that the search adds."""
    searches: dict[int, _JobSearch] = {}
    for job_index, results in job_results:
        job = jobs[job_index]
        slices = [driver.problem.slices[i] for i in job.keep]
        search = _JobSearch(
            job=job,
            slices=slices,
            start_results=list(map(classify_start, results)),
            searches_in_starts=can_search_signs(driver.problem),
        )
        if search.needs_probes():
            searches[job_index] = search
        else:
            yield job_index, results
    if searches:
        _run_probes(driver, list(searches.values()))
    for job_index, search in searches.items():
        probes = search.select_promoted_probes()
        yield job_index, _add_starts(driver, search, probes) if probes else search.start_results
