"""The outcome of the rules, and the sentences that state a rule and its evidence."""

from dataclasses import dataclass

import pandas as pd

from steadfact.replicability.selection_rule import (
    AGREEMENT_QUANTILE,
    MIN_LIKELIHOOD_RATIO,
    PUBLISHED_THRESHOLD,
    RULES,
    RankSelector,
)
from steadfact.results.state import register_saved_type

_SPAN_DEFINITION = "the cosine of the widest angle between their factor spaces"
_COMPONENT_DEFINITION = "the lowest factor match score of any component, or 0 if two are not distinct"
_EITHER_DEFINITION = (
    "the lowest factor match score of their distinct components or, if it is higher and the core consistency "
    "is not negative, the cosine of the widest angle between their spans of C"
)


@register_saved_type(
    "rank_selection",
    fields=("rank_by_rule", "alternative_ranks", "threshold", "description", "table", "evidence_lines"),
)
@dataclass(frozen=True, eq=False, kw_only=True)
class RankSelection:
    """The outcome of the rules. A study saves it, because a later release may change the default rule."""

    rank_by_rule: dict[str, int | None]
    alternative_ranks: tuple[int | None, ...]  # of a slightly stricter and a slightly more tolerant rule
    threshold: float  # the score at which a pair agrees
    description: str  # the study's rule, in sentences
    # By rank: "replicates", "pairs_agreeing" and "published", "gain" and "held_out" if they are defined, and
    # "agreement" from release 0.7.
    table: pd.DataFrame
    evidence_lines: tuple[str, ...] = ()  # why the chosen rank replicates, and why the next does not


def describe_rule(selector: RankSelector, rule: str) -> str:
    """State the rule in two sentences, which define the columns "gain" and "agreement"."""
    if rule == "published":
        return (
            f"A rank replicates when the 10th percentile of {selector.published_score} is at least "
            f"{PUBLISHED_THRESHOLD}."
        )
    if selector.agreement_score == "span":
        definition = _SPAN_DEFINITION
    else:
        definition = _EITHER_DEFINITION if "span_c" in selector.scores else _COMPONENT_DEFINITION
    conditions = [
        f"{1 - AGREEMENT_QUANTILE:.0%} of the pairs of subsets reach an agreement of "
        f"{selector.compute_threshold(rule):g}"
    ]
    if selector.has_held_out:
        allowance = " after allowing for their dependence" if selector.design.redundancy > 1 else ""
        gain_condition = (
            f"its gain in held-out log-likelihood over every lower rank exceeds "
            f"{selector.compute_min_gain():.1f} (the left-out {selector.design.units} become "
            f"{MIN_LIKELIHOOD_RATIO} times as likely{allowance})"
        )
        conditions.insert(0, gain_condition)
    return (
        f"A rank replicates when {', and '.join(conditions)}. The agreement of two subsets is {definition}."
    )


def describe_evidence(selector: RankSelector, rank: int) -> str:
    """Compare one rank's gain and agreement with what the default rule requires."""
    gain, agreement = selector.evidence[["gain", "agreement"]].to_numpy()[selector.evidence.index == rank][0]
    threshold = selector.compute_threshold("default")
    verb = "agree" if agreement >= threshold else "do not agree"
    agreement_clause = f"the subsets {verb} (agreement {agreement:.3f}; {threshold:g} is required)"
    if pd.isna(gain):
        return f"At rank {rank}, {agreement_clause}."
    min_gain = selector.compute_min_gain()
    comparison = "better" if gain > min_gain else "no better"
    conjunction = "and" if (gain > min_gain) == (agreement >= threshold) else "but"
    return (
        f"Rank {rank} predicts left-out {selector.design.units} {comparison} than the lower ranks "
        f"(gain {gain:.1f}; {min_gain:.1f} is required), {conjunction} {agreement_clause}."
    )


def summarize_selection(selector: RankSelector, rule: str) -> RankSelection:
    """Evaluate every rule, and describe `rule`."""
    table = selector.evidence.assign(
        replicates=selector.evaluate_rule(rule), pairs_agreeing=selector.compute_agreement_rates(rule)
    )
    chosen_rank = selector.choose_rank(rule)
    described_ranks = []
    if rule == "default" and chosen_rank is not None:
        described_ranks = table.index[table.index >= chosen_rank][:2].tolist()
    return RankSelection(
        rank_by_rule={name: selector.choose_rank(name) for name in RULES},
        alternative_ranks=selector.find_alternative_ranks(rule),
        threshold=selector.compute_threshold(rule),
        description=describe_rule(selector, rule),
        table=table if selector.has_held_out else table.drop(columns=["gain", "held_out"]),
        evidence_lines=tuple(describe_evidence(selector, rank) for rank in described_ranks),
    )
