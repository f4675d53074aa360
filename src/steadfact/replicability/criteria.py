"""The other criteria that a study computes from its own scores, and the saved state of any criterion."""

import pandas as pd

from steadfact.metrics.matching import EQUAL_CONGRUENCE
from steadfact.protocol import Criterion
from steadfact.results.state import State


def _to_values(series: pd.Series) -> dict[int, float]:
    return dict(zip(series.index.tolist(), series.tolist(), strict=True))


def compute_study_criteria(selection_table: pd.DataFrame, scores: pd.DataFrame) -> dict[str, Criterion]:
    """Return the held-out likelihood and the split-half criterion, where the study has their scores."""
    criteria = {}
    if "held_out" in selection_table:
        values = _to_values(selection_table["held_out"].dropna())
        positive_ranks = [rank for rank, value in values.items() if value > 0]
        best_rank = max(positive_ranks, key=values.__getitem__, default=None)
        criteria["held_out"] = Criterion(values=values, choice=best_rank)
    if "congruence" in scores:
        values = _to_values(scores["congruence"].fillna(0).groupby(scores["rank"]).median())
        passing_ranks = [rank for rank, value in values.items() if value >= EQUAL_CONGRUENCE]
        criteria["split_half"] = Criterion(values=values, choice=max(passing_ranks, default=None))
    return criteria


def to_criterion_state(criterion: Criterion) -> State:
    return {
        "values": pd.Series(criterion.values, dtype=float).to_dict(),
        "choice": None if criterion.choice is None else int(criterion.choice),
        "details": criterion.details,
    }


def from_criterion_state(state: State) -> Criterion:
    return Criterion(values=state["values"], choice=state["choice"], details=state.get("details"))
