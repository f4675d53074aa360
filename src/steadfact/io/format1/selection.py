"""The verdict of a format-1 study, which saved its scores and left the rest to the rule of release 0.5.0."""

from dataclasses import replace

import numpy as np
import pandas as pd

from steadfact.replicability.rank_selection import RankSelection, summarize_selection
from steadfact.replicability.selection_rule import RankSelector, rescale_congruence
from steadfact.results.state import State

# For each level: the score and the distinctness at which a pair agrees, and the fraction that must agree.
_DEFAULT_LEVEL = (0.9, 2 / 3, 0.9)
_RELAXED_LEVEL = (0.75, 1 / 2, 0.5)
_STRICT_LEVEL = (0.95, 2 / 3, 0.9)
_MIN_GAIN = 4.0
_SMALL_GAIN_PER_UNIT = 0.08
_MAX_LATER_GAIN_RATIO = 1 / 3
_FOUR_FOLD_CONTRAST = 4 / 9

type _Level = tuple[float, float, float]


def _compute_threshold(selector: RankSelector, level: _Level) -> float:
    contrast_ratio = selector.design.contrast / _FOUR_FOLD_CONTRAST
    return rescale_congruence(level[0], contrast_ratio if selector.has_held_out else min(contrast_ratio, 1))


def _compute_agreement_rates(selector: RankSelector, level: _Level) -> pd.Series:
    scores = selector.scores
    threshold = _compute_threshold(selector, level)
    if "span" in scores:
        agrees = scores["span"] >= threshold
    else:
        agrees = (scores["weakest"] >= threshold) & (scores["distinctness"] >= level[1])
    return agrees.groupby(scores["rank"]).mean()


def _evaluate_rule(selector: RankSelector) -> pd.Series:
    held_out = selector.held_out_scores
    gain = selector.evidence["gain"]
    later_gain = pd.Series(
        [held_out.sub(held_out[rank], axis=0).mean().loc[rank + 1 :].max() for rank in gain.index], gain.index
    )
    is_small = gain < _SMALL_GAIN_PER_UNIT * selector.design.unit_count
    has_previous_rank = np.diff(gain.index, prepend=0) == 1
    allows_relaxed = has_previous_rank & (later_gain < _MAX_LATER_GAIN_RATIO * gain) & ~is_small
    requires_strict = is_small & (later_gain.isna() | (later_gain > 0))
    meets_default, meets_relaxed, meets_strict = (
        _compute_agreement_rates(selector, level) >= level[2]
        for level in (_DEFAULT_LEVEL, _RELAXED_LEVEL, _STRICT_LEVEL)
    )
    subsets_agree = meets_strict.where(requires_strict, meets_default) | (allows_relaxed & meets_relaxed)
    filled_gain = gain.fillna(selector.evidence["held_out"].cummax().ffill()).fillna(np.inf)
    return subsets_agree & (filled_gain > _MIN_GAIN * selector.design.redundancy)


def _describe_rule(selector: RankSelector) -> str:
    condition = f"scores at least {_compute_threshold(selector, _DEFAULT_LEVEL):g} in 90% of pairs"
    if "span" in selector.scores:
        agreement = f"the span of its factors {condition}"
    else:
        agreement = f"its weakest component {condition} with the components distinct"
    if not selector.has_held_out:
        return f"A rank replicates when {agreement}."
    return (
        f"A rank replicates when it predicts left-out {selector.design.units} better than any lower rank, "
        f"and {agreement}. A large last gain lowers that to {_compute_threshold(selector, _RELAXED_LEVEL):g} "
        "in half of the pairs; a slight one that tapers off raises it to "
        f"{_compute_threshold(selector, _STRICT_LEVEL):g}."
    )


def restore_selection(state: State) -> RankSelection:
    """Return the selection that release 0.5.0 reported for a study's scores, runs, design and rule."""
    selector = RankSelector(state["scores"], state["runs"], state["design"])
    replicates = _evaluate_rule(selector)
    default_rank = int(replicates.index[replicates].max()) if replicates.any() else None
    published = summarize_selection(selector, "published")
    selection = replace(
        published,
        rank_by_rule=published.rank_by_rule | {"default": default_rank},
        alternative_ranks=tuple(state["alternative_ranks"]),
        table=published.table.drop(columns="agreement"),
    )
    if state["rule"] == "published":
        return selection
    return replace(
        selection,
        threshold=_compute_threshold(selector, _DEFAULT_LEVEL),
        description=_describe_rule(selector),
        table=selection.table.assign(
            replicates=replicates, pairs_agreeing=_compute_agreement_rates(selector, _DEFAULT_LEVEL)
        ),
    )
