"""Selection among the starts of one job."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steadfact.metrics.matching import compute_cosines
from steadfact.parafac2.diagnostics import DEGENERACY_THRESHOLD, compute_degeneracy
from steadfact.parafac2.run_record import StartResult, StartSummary
from steadfact.parafac2.sign_convention import compute_negative_fraction
from steadfact.protocol import Run, Status, select_best_run

# A converged start is preferred to a degenerate or unfinished one whose loss is lower by less than this
# fraction. Heuristic.
_CONVERGED_LOSS_MARGIN = 1e-3
# Two profiles with an absolute cosine below this are nearly orthogonal. Heuristic.
_MAX_ORTHOGONAL_COSINE = 0.25
# A start has fewer mixed signs than another if its negative fraction is this many times lower. Heuristic.
_NEGATIVE_FRACTION_RATIO = 2
# Starts whose losses differ by less than this fraction have reached the same optimum. Heuristic.
_SAME_OPTIMUM_TOLERANCE = 1e-4
# An allowance for rounding in the loss, which is 0 for an exact fit and 1 for the zero model.
_LOSS_ROUNDING = 1e-12


def classify_start(result: StartResult) -> StartResult:
    """Return the result with the status ZERO or DEGENERATE if its factors call for it."""
    if result.status == Status.NON_FINITE:
        return result
    rank = result.A.shape[1]
    if abs(result.loss - 1) <= _LOSS_ROUNDING or result.count_zero_components() == rank:
        return replace(result, status=Status.ZERO)
    is_converged = result.status == Status.CONVERGED
    if is_converged and compute_degeneracy(result.A, result.Delta, result.C) < DEGENERACY_THRESHOLD:
        return replace(result, status=Status.DEGENERATE)
    return result


def _select_lowest_loss(results: Sequence[StartResult]) -> StartResult:
    """Apply the protocol's selection rule, which uses only the loss and the status."""
    runs = [Run(params={}, loss=result.loss, status=result.status) for result in results]
    best_run = select_best_run(runs)
    return next(result for result, run in zip(results, runs, strict=True) if run is best_run)


def _prefer_consistent_signs(
    best: StartResult, results: Sequence[StartResult], cell_count: int
) -> StartResult:
    """Return a start with fewer mixed signs in A than `best`, if noise could explain its higher loss.

    A pair of nearly orthogonal profiles gains at most one degree of freedom in each slice from mixed signs.
    """
    is_orthogonal = abs(compute_cosines(best.Delta, best.Delta)) < _MAX_ORTHOGONAL_COSINE
    degrees_of_freedom = len(best.A) * np.triu(is_orthogonal, 1).sum()
    max_loss = best.loss * (1 + degrees_of_freedom / cell_count)
    candidates = [
        result
        for result in results
        if result.status in (Status.CONVERGED, best.status) and result.loss <= max_loss
    ]
    fractions = [compute_negative_fraction(candidate.A) for candidate in candidates]
    max_fraction = min(
        _NEGATIVE_FRACTION_RATIO * min(fractions, default=0),
        compute_negative_fraction(best.A) / _NEGATIVE_FRACTION_RATIO,
    )
    consistent = [
        item for item, fraction in zip(candidates, fractions, strict=True) if fraction <= max_fraction
    ]
    return _select_lowest_loss(consistent) if consistent else best


def select_start(results: Sequence[StartResult], cell_count: int, has_free_signs: bool) -> StartResult:
    """Select among classified starts. `has_free_signs` tells whether A and B may both change sign."""
    best = _select_lowest_loss(results)
    max_loss = best.loss * (1 + _CONVERGED_LOSS_MARGIN)
    converged = [
        result for result in results if result.status == Status.CONVERGED and result.loss <= max_loss
    ]
    if converged:
        best = _select_lowest_loss(converged)
    if has_free_signs and best.status.usable:
        return _prefer_consistent_signs(best, results, cell_count)
    return best


def compute_same_optimum_limit(loss: float, tolerance: float = _SAME_OPTIMUM_TOLERANCE) -> float:
    """Return the highest loss that counts as having reached the optimum at `loss`."""
    return loss * (1 + tolerance) + _LOSS_ROUNDING


def summarize_starts(results: Sequence[StartResult], selected: StartResult) -> tuple[StartSummary, ...]:
    """Summarize each start, and mark those that reached the loss of `selected`."""
    max_loss = compute_same_optimum_limit(selected.loss)
    return tuple(
        StartSummary(
            loss=result.loss,
            status=result.status,
            iterations=result.iterations,
            zero_component_count=result.count_zero_components(),
            is_at_best=result.status.usable and result.loss <= max_loss,
        )
        for result in results
    )
