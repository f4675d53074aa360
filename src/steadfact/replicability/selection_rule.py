"""The rules that select a rank from the scores of pairs of subsets and the held-out log-likelihoods.

docs/rank.md states the rules. The default rule's constants were checked on the design half of
benchmarks/planted.py, and on the real data of docs/benchmarks.md.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np
import pandas as pd

from steadfact.metrics.matching import EQUAL_CONGRUENCE
from steadfact.replicability.design import Design

RULES = ("default", "published")

#: The rule of Erdős et al. (2025) requires this quantile of the scores to reach `PUBLISHED_THRESHOLD`.
_PUBLISHED_QUANTILE = 0.1
PUBLISHED_THRESHOLD = 0.9

#: A rank must make the held-out data this many times as likely as every lower rank does.
MIN_LIKELIHOOD_RATIO = 100
#: A rank's agreement is this quantile of its pairs' scores. One unit is in both subsets of half the pairs
#: of four folds, so it could determine the median.
AGREEMENT_QUANTILE = 0.25
#: `EQUAL_CONGRUENCE` is required of data with at least this many independent rows.
REFERENCE_ROW_COUNT = 1000
# For small samples the threshold falls no further than this, where two subsets share half their variance,
_MIN_THRESHOLD = 0.7
# or for disjoint halves this, the conventional limit of fair similarity. They may be different populations.
_MIN_SPLIT_HALF_THRESHOLD = 0.85
# A pair scores 0 unless each match is at least halfway from the best wrong match to 1. Surplus non-negative
# components are near copies of a true one, so they match well.
_MIN_DISTINCTNESS = 0.5

# `Design.contrast` for k equal folds is k / (k - 1)², and the threshold is stated for k = 4.
_FOUR_FOLD_CONTRAST = 4 / 9
# The upper limit on a threshold after it is rescaled for subsets that overlap more.
_MAX_THRESHOLD = 0.995
# Thresholds are rounded, so that the printed value is the one that is applied.
_THRESHOLD_DECIMALS = 3
# A choice is close if it changes when the tolerated disagreement is multiplied or divided by this factor,
_SENSITIVITY_TOLERANCE_SCALE = 1.4
# and the least gain is lowered or raised by this many nats.
_SENSITIVITY_GAIN_OFFSET = 4.0


def rescale_congruence(congruence: float, variance_ratio: float) -> float:
    """Return the congruence that is expected if the sampling variance is multiplied by `variance_ratio`.

    This is the Spearman–Brown formula, applied to the squared congruence.
    """
    squared_tangent = congruence**-2 - 1
    rescaled = (1 + squared_tangent * variance_ratio) ** -0.5
    return round(min(rescaled, _MAX_THRESHOLD), _THRESHOLD_DECIMALS)


@dataclass(frozen=True, eq=False)
class RankSelector:
    """Applies the rules. A `tolerance_scale` above 1 makes a rule more tolerant, and one below 1 stricter."""

    scores: pd.DataFrame  # as `Study.scores`
    runs: pd.DataFrame  # as `Study.runs`
    design: Design
    overfactored_ranks: frozenset[int] = frozenset()  # by the model's own diagnostics; no rule reads them

    @cached_property
    def has_held_out(self) -> bool:
        return bool(self.runs["held_out"].notna().any())

    @property
    def agreement_score(self) -> str:
        """The column of `scores` that the default rule reads."""
        return "span" if "span" in self.scores else "weakest"

    @property
    def published_score(self) -> str:
        """The column of `scores` that the published rule reads."""
        return "fms_c" if "fms_c" in self.scores else "fms"

    def _get_pair_scores(self, rule: str) -> pd.Series:
        """Return the score of each pair that `rule` reads, indexed by rank. A failed fit scores 0."""
        scores = self.scores.set_index("rank").fillna(0)
        if rule == "published":
            return scores[self.published_score]
        if self.agreement_score == "span":
            return scores["span"]
        component_scores = scores["weakest"].where(scores["distinctness"] >= _MIN_DISTINCTNESS, 0)
        if "span_c" not in scores:
            return component_scores
        # Nearly collinear components are unstable, though their span is not. A span of all the columns
        # agrees trivially, and has no held-out score.
        has_held_out = self.runs.groupby("rank")["held_out"].count() > 0
        return component_scores.clip(
            lower=scores["span_c"].to_numpy() * has_held_out[scores.index].to_numpy()
        )

    @cached_property
    def held_out_scores(self) -> pd.DataFrame:
        """The held-out log-likelihood over rank 0, scaled to all units, by subset and by rank from 0."""
        held_out = self.runs.pivot(index="subset", columns="rank", values="held_out")
        test_sizes = [len(self.design.get_test_indices(subset_index)) for subset_index in held_out.index]
        held_out = held_out * len(self.design.retained_units) / np.mean(test_sizes)
        return held_out.reindex(columns=[0, *held_out.columns], fill_value=0.0)

    @cached_property
    def evidence(self) -> pd.DataFrame:
        """By rank: "gain", "held_out", "agreement" and "published"."""
        held_out = self.held_out_scores
        ranks = pd.Index(held_out.columns[1:], name="rank")
        gains = [
            held_out.iloc[:, :lower_count].rsub(held_out[rank], axis=0).mean().min()
            for lower_count, rank in enumerate(ranks, start=1)
        ]
        return pd.DataFrame(
            {
                "gain": gains,
                "held_out": held_out.mean(),
                "agreement": self._get_pair_scores("default").groupby("rank").quantile(AGREEMENT_QUANTILE),
                "published": self._get_pair_scores("published").groupby("rank").quantile(_PUBLISHED_QUANTILE),
            },
            ranks,
        )

    def compute_min_gain(self, tolerance_scale: float = 1.0) -> float:
        """Return the gain that a rank must exceed, in nats. Dependent rows multiply it."""
        gain_offset = _SENSITIVITY_GAIN_OFFSET * np.sign(tolerance_scale - 1)
        return float(log(MIN_LIKELIHOOD_RATIO) - gain_offset) * self.design.redundancy

    def compute_threshold(self, rule: str, tolerance_scale: float = 1.0) -> float:
        """Return the score that a rank must reach.

        Subsets that overlap more must agree more, and those that overlap less get no allowance. Small samples
        get one only if a held-out score guards against agreement on noise.
        """
        if rule == "published":
            return rescale_congruence(PUBLISHED_THRESHOLD, tolerance_scale)
        threshold = EQUAL_CONGRUENCE
        if self.has_held_out:
            variance_ratio = max(REFERENCE_ROW_COUNT / self.design.independent_row_count, 1)
            min_threshold = _MIN_SPLIT_HALF_THRESHOLD if self.design.is_split_half else _MIN_THRESHOLD
            threshold = max(rescale_congruence(threshold, variance_ratio), min_threshold)
        contrast_ratio = min(self.design.contrast / _FOUR_FOLD_CONTRAST, 1)
        return rescale_congruence(threshold, contrast_ratio * tolerance_scale)

    def has_gain(self, tolerance_scale: float = 1.0) -> pd.Series:
        """Return whether each rank improves the prediction of test units.

        If a rank's gain is undefined, a lower rank must gain over rank 0. If all are undefined, it passes.
        """
        best_gain_so_far = self.evidence["held_out"].cummax().ffill()
        gains = self.evidence["gain"].fillna(best_gain_so_far).fillna(np.inf)
        return gains > self.compute_min_gain(tolerance_scale)

    def evaluate_rule(self, rule: str, tolerance_scale: float = 1.0) -> pd.Series:
        """Return whether each rank replicates."""
        threshold = self.compute_threshold(rule, tolerance_scale)
        if rule == "published":
            return self.evidence["published"] >= threshold
        return self.has_gain(tolerance_scale) & (self.evidence["agreement"] >= threshold)

    def compute_agreement_rates(self, rule: str) -> pd.Series:
        """Return the fraction of each rank's pairs that reach the rule's threshold."""
        return (self._get_pair_scores(rule) >= self.compute_threshold(rule)).groupby("rank").mean()

    def choose_rank(self, rule: str, tolerance_scale: float = 1.0) -> int | None:
        """Return the highest rank that replicates. A lower one can fail if components are equally strong."""
        replicates = self.evaluate_rule(rule, tolerance_scale)
        return int(replicates.index[replicates].max()) if replicates.any() else None

    def find_alternative_ranks(self, rule: str) -> tuple[int | None, ...]:
        """Return the choices of a slightly stricter and a slightly more tolerant rule, if they differ."""
        chosen_rank = self.choose_rank(rule)
        scales = (1 / _SENSITIVITY_TOLERANCE_SCALE, _SENSITIVITY_TOLERANCE_SCALE)
        ranks = [self.choose_rank(rule, tolerance_scale) for tolerance_scale in scales]
        return tuple(rank for rank in ranks if rank != chosen_rank)
