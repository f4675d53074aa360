"""Scores for every pair of subsets in a repeat."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from steadfact.metrics.matching import (
    compute_factor_cosines,
    compute_pairwise_scores,
    compute_span_score,
    solve_assignment,
)
from steadfact.protocol import Factor

#: The output of `Problem.components`: the factors of one fit, by score name.
type Components = Mapping[str, Sequence[Factor]]

# Prevents a division by zero when two components of a fit are identical.
_MIN_DISTINCTNESS_DENOMINATOR = 1e-9


class PairScores(NamedTuple):
    """The comparison of two subsets' fits at one rank."""

    subset_a: int
    subset_b: int
    scores: dict[str, float]  # by column of `Study.scores`; empty if either fit failed
    # In the component order of the full-data fit; None if that fit or either subset's fit failed.
    component_scores: Float[np.ndarray, " rank"] | None


class _FactorLists(NamedTuple):
    """Corresponding factors of two fits."""

    first: list[Factor]
    second: list[Factor]


def _compute_distinctness(matched_scores: Float[np.ndarray, "rank rank"]) -> float:
    """Return the minimum over components of (match - other) / (1 - other), clipped at 0.

    `match` is on the diagonal, and `other` is the best score with any component except the matched one.
    """
    match_scores = matched_scores.diagonal()
    off_diagonal = matched_scores - np.diag(match_scores)
    best_other_scores = np.maximum(off_diagonal.max(0), off_diagonal.max(1))
    denominators = np.maximum(1 - best_other_scores, _MIN_DISTINCTNESS_DENOMINATOR)
    return float(((match_scores - best_other_scores) / denominators).min().clip(0))


def _has_common_rows(a: Factor, b: Factor) -> bool:
    return a.row_ids is None or b.row_ids is None or bool(np.isin(a.row_ids, b.row_ids).any())


def _select_comparable_factors(
    first: Components, second: Components, is_split_half: bool
) -> dict[str, _FactorLists]:
    """Return the factors with common rows, by score name. Disjoint subsets have none on the split axis."""
    factors_by_score = {}
    for name in first:
        pairs = [
            (a, b)
            for a, b in zip(first[name], second[name], strict=True)
            if _has_common_rows(a, b) and (is_split_half or not a.is_substitute)
        ]
        if pairs:
            factors_by_score[name] = _FactorLists(first=[a for a, _ in pairs], second=[b for _, b in pairs])
    if "fms" not in factors_by_score:
        raise ValueError("Two subsets have nothing in common to compare. Use three folds or more.")
    return factors_by_score


def _score_pair(
    first: Components, second: Components, is_split_half: bool
) -> tuple[dict[str, float], Float[np.ndarray, " rank"]]:
    """Return the scores by name, and the matched score of each component of `first`."""
    factors_by_score = _select_comparable_factors(first, second, is_split_half)
    cosines_by_score = {name: compute_factor_cosines(*factors) for name, factors in factors_by_score.items()}
    all_cosines = np.concatenate(list(cosines_by_score.values()))
    fms_factors = factors_by_score["fms"]
    fms_scores = cosines_by_score.pop("fms").prod(0)
    assignment = solve_assignment(fms_scores)
    matched_scores = fms_scores[:, assignment]
    component_scores = matched_scores.diagonal()

    scores = {"fms": component_scores.mean(), "weakest": component_scores.min()}
    span_scores = [compute_span_score(a, b) for a, b in zip(*fms_factors, strict=True) if a.free_axes]
    if span_scores:
        scores["span"] = min(span_scores)
    for name, cosines in cosines_by_score.items():
        if name == "span_c":
            scores[name] = min(map(compute_span_score, *factors_by_score[name], strict=True))
        else:
            pairwise_scores = cosines.prod(0)
            scores[name] = pairwise_scores[:, solve_assignment(pairwise_scores)].diagonal().mean()
    if is_split_half:
        scores["congruence"] = all_cosines[:, np.arange(len(assignment)), assignment].min()
    scores["distinctness"] = _compute_distinctness(matched_scores)
    return scores, component_scores


def score_repeat(
    components_by_subset: Mapping[int, Components | None],
    full_data_components: Components | None,
    *,
    is_split_half: bool = False,
) -> Iterator[PairScores]:
    """Score every pair of subsets of one rank and repeat. None stands for a failed fit."""
    component_orders = {
        subset_index: solve_assignment(
            compute_pairwise_scores(full_data_components["fms"], components["fms"])
        )
        for subset_index, components in components_by_subset.items()
        if components and full_data_components
    }
    for subset_a, subset_b in combinations(sorted(components_by_subset), 2):
        first = components_by_subset[subset_a]
        second = components_by_subset[subset_b]
        scores: dict[str, float] = {}
        ordered_scores = None
        if first and second:
            scores, component_scores = _score_pair(first, second, is_split_half)
            if full_data_components:
                ordered_scores = component_scores[component_orders[subset_a]]
        yield PairScores(subset_a=subset_a, subset_b=subset_b, scores=scores, component_scores=ordered_scores)
