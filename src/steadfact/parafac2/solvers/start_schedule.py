"""Which initialization and which warm-up phases each start gets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from steadfact.numerics.linalg import normalize_columns
from steadfact.parafac2.constraint_set import ConstraintSets, get_non_negative_modes, has_penalty
from steadfact.parafac2.run_record import StartResult
from steadfact.parafac2.solvers.initialization import (
    InitialFactors,
    draw_correlated_start,
    draw_row_start,
    draw_subspace_basis,
    draw_subspace_start,
    draw_uniform_start,
    enable_sign_search,
    rotate_random_pair,
)
from steadfact.parafac2.solvers.scaled_problem import ScaledProblem
from steadfact.parafac2.solvers.tiles import Tiles
from steadfact.protocol import Job

# ALS makes more progress per step than AO-ADMM, so its non-negative warm-up is shorter. Heuristic.
_ALS_NONNEGATIVE_STEPS = 2
# Penalties begin at this fraction, because at full strength they can permanently zero a component of a
# random start. Heuristic.
_INITIAL_PENALTY_SCALE = 1 / 32


class _StartStrategy(NamedTuple):
    """The options of one start. Each applies only where the constraints and the solver allow it."""

    use_data: bool = False  # initialize from the data's subspace or rows, which suits signed factors or data
    search_signs: bool = False  # let each slice choose the signs of its aᵢ
    randomize_signs: bool = False  # begin that search from random signs


# Starts cycle through these strategies, so the default of five starts uses each once. Heuristic.
_START_SCHEDULE = (
    _StartStrategy(),
    _StartStrategy(),
    _StartStrategy(use_data=True),
    _StartStrategy(use_data=True, search_signs=True),
    _StartStrategy(use_data=True, search_signs=True, randomize_signs=True),
)


def enable_continuation(
    start: InitialFactors, tiles: Tiles, constraint_sets: ConstraintSets
) -> InitialFactors:
    """Make the run begin on approximate data, if there are any, and with weakened penalties."""
    penalty_scale = _INITIAL_PENALTY_SCALE if has_penalty(constraint_sets) else 1.0
    return start._replace(use_approximation=tiles.has_approximation, penalty_scale=penalty_scale)


def _get_strategy(start_index: int) -> _StartStrategy:
    return _START_SCHEDULE[start_index % len(_START_SCHEDULE)]


def can_search_signs(problem: ScaledProblem) -> bool:
    """Return whether the solver can let each slice choose its signs, given that they are free."""
    return problem.uses_als and not problem.constraint_sets.A.has_slice_coupling


def is_searching_start(start_index: int) -> bool:
    """Return whether this start chooses its own signs where `can_search_signs`."""
    return _get_strategy(start_index).search_signs


def draw_start(
    problem: ScaledProblem, tiles: Tiles, job: Job, slice_mask: NDArray, start_index: int
) -> InitialFactors:
    """Draw one start of a job. `tiles` are the problem's, with the sketch for the job's rank."""
    strategy = _get_strategy(start_index)
    rng = np.random.default_rng([job.seed, start_index])
    non_negative_modes = get_non_negative_modes(problem.constraint_sets)
    has_signed_B_and_C = non_negative_modes in ("", "A")
    if has_signed_B_and_C and (strategy.use_data or problem.uses_als):
        start = draw_subspace_start(tiles, slice_mask, job.rank, rng)
    elif strategy.use_data and problem.is_largely_negative:
        start = draw_row_start(tiles, slice_mask, job.rank, rng, non_negative_modes)
    else:
        start = draw_uniform_start(tiles, job.rank, rng, use_cp=start_index == 0)
    start = enable_continuation(start, tiles, problem.constraint_sets)

    A_constraints = problem.constraint_sets.A
    if not A_constraints.is_sign_symmetric:
        return start._replace(nonnegative_steps=0)
    if not problem.uses_als:
        return start
    if strategy.search_signs and can_search_signs(problem):
        return enable_sign_search(start, tiles, rng, strategy.randomize_signs)
    return start._replace(nonnegative_steps=min(start.nonnegative_steps, _ALS_NONNEGATIVE_STEPS))


def draw_probe_start(
    problem: ScaledProblem,
    tiles: Tiles,
    slice_mask: NDArray,
    best_run: StartResult,
    probe_index: int,
    rng: np.random.Generator,
) -> InitialFactors:
    """Draw a probe of the sign search. `problem` has no constraints.

    The first probe has the axes of `best_run`. Then random axes alternate with those of `best_run` after a
    random rotation of one pair.
    """
    if probe_index % 2 or not best_run.status.usable:
        C = draw_subspace_basis(tiles, slice_mask, best_run.C.shape[1], rng)
    else:
        C, _ = normalize_columns(problem.to_solver_columns(best_run.C))
        if probe_index > 0:
            C = rotate_random_pair(C, rng)
    start = draw_correlated_start(tiles, slice_mask, C, rng)
    return enable_continuation(start, tiles, problem.constraint_sets)
