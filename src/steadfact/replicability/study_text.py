"""Sentences about a study: its notes, and its part of the methods paragraph."""

import re
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from steadfact.metrics.matching import EQUAL_CONGRUENCE
from steadfact.protocol import RankLimit, Status
from steadfact.replicability.design import Design
from steadfact.replicability.rank_search import find_last_supported_rank
from steadfact.replicability.rank_selection import RankSelection, describe_evidence
from steadfact.replicability.selection_rule import RankSelector
from steadfact.results.formatting import format_count


def format_rank(rank: int | None) -> str:
    return "none" if rank is None else str(rank)


def format_limit_notes(
    requested_ranks: Sequence[int], candidate_ranks: Sequence[int], limit: RankLimit
) -> list[str]:
    """Return a note if requested ranks were above `limit`."""
    if len(candidate_ranks) == len(requested_ranks):
        return []
    return [
        f"The study stopped at rank {candidate_ranks[-1]}, as {requested_ranks[len(candidate_ranks)]} is too "
        f"high: in a subset, {limit.reason}."
    ]


def format_range_notes(selector: RankSelector, rule: str, limit: RankLimit, *, is_search: bool) -> list[str]:
    """Return a note if the evidence points past the fitted ranks."""
    max_rank = selector.evidence.index[-1]
    if find_last_supported_rank(selector, rule) < max_rank:
        return []
    if max_rank >= limit.rank:
        advice = "no higher rank can be fitted"
    elif is_search:
        advice = "try higher ranks with ranks="
    else:
        advice = "try higher ranks, or leave ranks= out"
    if selector.choose_rank(rule) == max_rank:
        evidence = "still replicates"
    else:
        evidence = f"still improves the prediction of left-out {selector.design.units}"
    return [f"The highest rank tried, {max_rank}, {evidence}, so the data may hold more; {advice}."]


def format_no_rank_notes(selector: RankSelector, rule: str) -> list[str]:
    """Return a note with the cause and the remedies if no rank replicates."""
    if selector.choose_rank(rule) is not None:
        return []
    units = selector.design.units
    evidence = selector.evidence
    disagreement_advice = (
        f"The components may be tied in strength with higher ones, differ between groups of {units}, or need "
        f"more {units}. Try higher ranks, more starts, constraints or a prior, or study each group alone."
    )
    if rule == "published":
        best_rank = evidence["published"].idxmax()
        return [
            f"No rank replicates: the subsets agree best at rank {best_rank}, with a 10th percentile of "
            f"{evidence['published'].max():.3f}. {disagreement_advice}"
        ]
    has_gain = selector.has_gain()
    if has_gain.any():
        closest_rank = evidence.index[int(evidence["agreement"].where(has_gain).argmax())]
        return [
            f"No rank replicates, as the subsets disagree. {describe_evidence(selector, closest_rank)} "
            f"{disagreement_advice}"
        ]
    return [
        f"No rank replicates, as none predicts left-out {units} better than independent columns do (the best "
        f"gain is {evidence['gain'].max():.1f}; {selector.compute_min_gain():.1f} is required). The data "
        f"look like noise. Check that the columns are the variables, and that skewed counts are transformed "
        f"with preprocess=; weak components need more {units}."
    ]


def format_status_notes(runs: pd.DataFrame) -> list[str]:
    """Return a note for each status in the run table other than "converged"."""
    notes = []
    for status in Status:
        count_by_rank = Counter(runs["rank"][runs["status"] == status.name.lower()])
        if count_by_rank and status != Status.CONVERGED:
            consequence = (
                "They are scored as they stand" if status.usable else "Their pairs count as not replicating"
            )
            notes.append(
                f"{count_by_rank.total()} of {len(runs)} fits, at rank {', '.join(map(str, count_by_rank))}, "
                f"{status.explanation}. {consequence}."
            )
    return notes


def format_decision(selection: RankSelection, chosen_rank: int | None) -> list[str]:
    """Return the lines that state the choice, the evidence for it, and the rule."""
    lines = ["No rank replicates." if chosen_rank is None else f"Chosen rank: {chosen_rank}"]
    lines += selection.evidence_lines
    if selection.alternative_ranks:
        alternatives = " or ".join(map(format_rank, selection.alternative_ranks))
        lines.append(f"The choice is close: a slightly different rule, or seed, could give {alternatives}.")
    return [*lines, selection.description]


def format_split_half_result(congruences: pd.Series) -> str:
    """Count the splits whose lowest congruence meets the fixed criterion."""
    return (
        f"Split halves: every component has a congruence of at least {EQUAL_CONGRUENCE} in every shared mode "
        f"in {(congruences >= EQUAL_CONGRUENCE).sum()} of {format_count(len(congruences), 'split')}."
    )


def describe_rank_selection(
    ranks: Sequence[int], design: Design, selection: RankSelection, chosen_rank: int | None
) -> str:
    """Describe the design, the rule and the outcome for the methods paragraph."""
    design_text = re.sub(r"\d+ repeat\(s\)", format_count(design.repeats, "repeat"), str(design))
    sentences = [
        "The rank was chosen by replicability.",
        f"Ranks {', '.join(map(str, ranks))} were fitted to {len(design.subsets)} subsets ({design_text}), "
        "and every two subsets of a repeat were compared by factor match score.",
        selection.description,
        "No rank replicated."
        if chosen_rank is None
        else f"The highest rank that replicated was {chosen_rank}.",
    ]
    if selection.alternative_ranks:
        sentences.append("The choice was close.")
    return " ".join(sentences)
