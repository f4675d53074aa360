"""Which ranks a study fits if `ranks` is left out, and whether the evidence points past the fitted ones."""

from collections.abc import Sequence

from steadfact.replicability.selection_rule import REFERENCE_ROW_COUNT, RankSelector

#: The highest rank that a search fits.
MAX_SEARCHED_RANK = 50
# The header of a search's checkpoint lists ranks 1 to 8, so `ranks=range(1, 9)` shares its fits.
_CHECKPOINT_RANK_COUNT = 8
# The search ends after this many consecutive ranks without evidence.
_CONFIRMING_RANK_COUNT = 2
# The first round fits ranks 1 to 3, and a later one adds at most this fraction of the fitted ranks, or two.
_FIRST_RANK_COUNT = 3
_GROWTH_FRACTION = 0.25
# A component that is tied with the next one does not replicate. It is evidence of a higher rank if it gains
# this many nats for each of up to `REFERENCE_ROW_COUNT` rows, about what a component needs to replicate,
_MIN_TIED_GAIN_PER_ROW = 0.05
# and at least this fraction of what the first such component gained. Heuristic: the gains of tied components
# are level, and those of a model's misfit taper off.
_MIN_TIED_GAIN_RATIO = 1 / 3
# The highest rank may be tied with the chosen one if it gains at least this fraction as much. Heuristic.
_MIN_LEVEL_GAIN_RATIO = 2 / 3


def find_last_supported_rank(selector: RankSelector, rule: str) -> int:
    """Return the highest rank that replicates, or that may be tied with a higher rank. 0 if there is none."""
    chosen_rank = selector.choose_rank(rule) or 0
    evidence = selector.evidence.loc[chosen_rank + 1 :]
    # In data with little noise, components that describe the misfit gain as much as tied ones.
    is_surplus = evidence.index.isin(selector.overfactored_ranks) & (evidence["agreement"] == 0)
    gains = evidence["gain"][~is_surplus].dropna()
    if gains.empty:
        return chosen_rank
    design = selector.design
    row_count = min(design.independent_row_count, REFERENCE_ROW_COUNT) * design.redundancy
    min_gain = max(
        selector.compute_min_gain(), _MIN_TIED_GAIN_PER_ROW * row_count, _MIN_TIED_GAIN_RATIO * gains.iloc[0]
    )
    return int(max(gains.index[gains > min_gain], default=chosen_rank))


def is_gain_tapering(selector: RankSelector, rule: str) -> bool:
    """Return whether a rank is chosen, and the highest rank gains clearly less, as is usual in real data."""
    chosen_rank = selector.choose_rank(rule)
    gains = selector.evidence["gain"]
    return chosen_rank is not None and bool(gains.iloc[-1] < _MIN_LEVEL_GAIN_RATIO * gains[chosen_rank])


def group_searched_ranks(candidate_ranks: Sequence[int]) -> list[Sequence[int]]:
    """Return the groups in which a search numbers its jobs, which is part of the checkpoint format."""
    return [candidate_ranks[:_CHECKPOINT_RANK_COUNT], candidate_ranks[_CHECKPOINT_RANK_COUNT:]]


def choose_first_ranks(candidate_ranks: Sequence[int]) -> list[int]:
    return list(candidate_ranks[:_FIRST_RANK_COUNT])


def choose_next_ranks(selector: RankSelector, rule: str, candidate_ranks: Sequence[int]) -> list[int]:
    """Return the candidates to fit next, or none if the evidence has stopped."""
    max_fitted_rank = int(selector.evidence.index[-1])
    supported_rank = find_last_supported_rank(selector, rule)
    next_max_rank = supported_rank + _CONFIRMING_RANK_COUNT
    if supported_rank == max_fitted_rank:
        next_max_rank = max(next_max_rank, int(max_fitted_rank * (1 + _GROWTH_FRACTION)))
    return [rank for rank in candidate_ranks if max_fitted_rank < rank <= next_max_rank]
