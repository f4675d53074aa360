"""The selection rules, on scores and gains that the tests specify."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from steadfact.protocol import Splitting
from steadfact.replicability.rank_search import choose_next_ranks
from steadfact.replicability.selection_rule import RankSelector
from steadfact.replicability.splits import create_design

UNIT_COUNT = 1000
PAIR_COUNT = 9  # The lower quartile is then the third lowest score.

# Scores, relative to the threshold of 0.95 for 1000 rows.
PERFECT = 1.0
AT_THRESHOLD = 0.95
BELOW_THRESHOLD = 0.949
UNRELATED = 0.2
FAILED = np.nan

# Gains over the previous rank, relative to the minimum of log(100) = 4.6 nats.
DOMINANT_GAIN = 900
LARGE_GAIN = 200
SMALL_GAIN = 40
INSUFFICIENT_GAIN = 3
NEGATIVE_GAIN = -9
UNDEFINED_GAIN = np.nan


class RankData(NamedTuple):
    score: float | list[float]  # one for all the pairs, or one for each
    gain: float = UNDEFINED_GAIN
    distinctness: float = 1.0
    span_c: float | None = None


STRONG_RANK = RankData(score=PERFECT, gain=DOMINANT_GAIN)
SURPLUS_RANK = RankData(score=UNRELATED, gain=NEGATIVE_GAIN)


def make_design(fold_count, unit_count=UNIT_COUNT):
    return create_design(unit_count, Splitting("rows", folds=4, repeats=5), folds=fold_count)


def make_selector(*rank_data, fold_count=4, has_span=True, unit_count=UNIT_COUNT):
    """Return a selector for the ranks 1, 2, ..., with an item of `rank_data` for each."""
    score_rows = []
    run_rows = []
    total_gain = 0.0
    for rank, item in enumerate(rank_data, start=1):
        for score in np.broadcast_to(item.score, PAIR_COUNT):
            row = {"rank": rank, "fms": score, "weakest": score, "distinctness": item.distinctness}
            if item.span_c is not None:
                row["span_c"] = item.span_c
            score_rows.append(row | {"span": score} if has_span else row)
        total_gain += item.gain
        run_rows += [
            {"rank": rank, "subset": subset_index, "held_out": total_gain / fold_count}
            for subset_index in range(fold_count)
        ]
    design = make_design(fold_count, unit_count)
    return RankSelector(pd.DataFrame(score_rows), pd.DataFrame(run_rows), design)


def choose_rank(*rank_data, **options):
    return make_selector(*rank_data, **options).choose_rank("default")


def find_alternative_ranks(*rank_data):
    return make_selector(*rank_data).find_alternative_ranks("default")


def test_highest_rank_whose_lower_quartile_agrees_is_chosen():
    seven_agree = RankData(score=7 * [AT_THRESHOLD] + 2 * [0])
    six_agree = RankData(score=6 * [AT_THRESHOLD] + 3 * [BELOW_THRESHOLD])

    assert choose_rank(RankData(score=PERFECT), RankData(score=UNRELATED), seven_agree, six_agree) == 3


def test_failed_pairs_count_as_disagreeing():
    assert choose_rank(RankData(score=7 * [PERFECT] + 2 * [FAILED])) == 1
    assert choose_rank(RankData(score=6 * [PERFECT] + 3 * [FAILED])) is None


def test_agreement_on_noise_gives_no_rank():
    first = RankData(score=PERFECT, gain=INSUFFICIENT_GAIN)
    second = RankData(score=PERFECT, gain=NEGATIVE_GAIN)

    assert choose_rank(first, second) is None


@pytest.mark.parametrize(("gain", "expected"), [(np.log(99), 1), (np.log(101), 2)])
def test_agreeing_rank_must_make_test_units_100_times_as_likely(gain, expected):
    assert choose_rank(STRONG_RANK, RankData(score=PERFECT, gain=gain), SURPLUS_RANK) == expected


def test_gain_is_relative_to_best_lower_rank():
    second = RankData(score=PERFECT, gain=-SMALL_GAIN - 10)
    third = RankData(score=PERFECT, gain=SMALL_GAIN)

    assert choose_rank(STRONG_RANK, second, third) == 1


@pytest.mark.parametrize(("first_gain", "expected"), [(DOMINANT_GAIN, 2), (NEGATIVE_GAIN, None)])
def test_rank_with_undefined_gain_requires_gain_at_lower_rank(first_gain, expected):
    first = RankData(score=PERFECT, gain=first_gain)
    second = RankData(score=PERFECT, gain=UNDEFINED_GAIN)

    assert choose_rank(first, second) == expected


@pytest.mark.parametrize(
    ("has_span", "distinctness", "expected"), [(False, 0.5, 2), (False, 0.49, 1), (True, 0.0, 2)]
)
def test_components_must_be_distinct_unless_span_decides(has_span, distinctness, expected):
    second = RankData(score=PERFECT, distinctness=distinctness)

    assert choose_rank(RankData(score=PERFECT), second, has_span=has_span) == expected


@pytest.mark.parametrize(
    ("gain", "span_c", "expected"),
    [
        pytest.param(LARGE_GAIN, PERFECT, 2, id="stable span"),
        pytest.param(LARGE_GAIN, BELOW_THRESHOLD, 1, id="unstable span"),
        pytest.param(LARGE_GAIN, np.nan, 1, id="negative core consistency"),
        pytest.param(UNDEFINED_GAIN, PERFECT, 1, id="span of all columns"),
    ],
)
def test_span_of_c_can_replace_unstable_components(gain, span_c, expected):
    first = STRONG_RANK._replace(span_c=PERFECT)
    second = RankData(score=UNRELATED, gain=gain, span_c=span_c)

    assert choose_rank(first, second, has_span=False) == expected


def test_choice_near_threshold_has_alternatives():
    assert find_alternative_ranks(RankData(score=PERFECT), RankData(score=UNRELATED)) == ()
    assert find_alternative_ranks(RankData(score=PERFECT), RankData(score=AT_THRESHOLD + 0.005)) == (1,)
    assert find_alternative_ranks(RankData(score=AT_THRESHOLD - 0.005)) == (1,)
    assert find_alternative_ranks(STRONG_RANK, RankData(score=PERFECT, gain=1), SURPLUS_RANK) == (2,)


@pytest.mark.parametrize("fold_count", [2, 4, 10])
def test_contrast_matches_simulated_variance_of_mean_difference(fold_count):
    design = make_design(fold_count)
    draws = np.random.default_rng(0).normal(size=(UNIT_COUNT, 4000))

    difference = draws[design.subsets[0]].mean(0) - draws[design.subsets[1]].mean(0)

    assert design.contrast == pytest.approx(difference.var() * UNIT_COUNT / 2, rel=0.1)


def compute_threshold(rank_data=STRONG_RANK, **options):
    return make_selector(rank_data, **options).compute_threshold("default")


def test_threshold_increases_with_overlap_of_subsets_and_never_falls():
    assert compute_threshold(fold_count=2) == compute_threshold(fold_count=4) == 0.95
    assert compute_threshold(fold_count=10) > 0.98


@pytest.mark.parametrize("unit_count", [200, 500])
def test_small_sample_threshold_follows_spearman_brown(unit_count):
    length_ratio = unit_count / 1000
    reliability = 0.95**2
    expected_reliability = length_ratio * reliability / (1 + (length_ratio - 1) * reliability)

    assert compute_threshold(unit_count=unit_count) == pytest.approx(expected_reliability**0.5, abs=5e-4)


def test_threshold_limits():
    assert compute_threshold(unit_count=100_000) == 0.95
    assert compute_threshold(unit_count=40) == 0.7
    assert compute_threshold(unit_count=40, fold_count=2) == 0.85
    assert compute_threshold(RankData(score=PERFECT, gain=UNDEFINED_GAIN), unit_count=40) == 0.95


@pytest.mark.parametrize(
    ("later_gains", "overfactored_ranks", "expected"),
    [
        pytest.param([NEGATIVE_GAIN], [], [3], id="one rank without gain"),
        pytest.param([NEGATIVE_GAIN, NEGATIVE_GAIN], [], [], id="two ranks without gain"),
        pytest.param([LARGE_GAIN, LARGE_GAIN], [], [4, 5], id="tied components"),
        pytest.param([SMALL_GAIN, SMALL_GAIN], [], [], id="minor factors"),
        pytest.param([DOMINANT_GAIN, LARGE_GAIN, LARGE_GAIN], [], [], id="gains taper off"),
        pytest.param([LARGE_GAIN, LARGE_GAIN], [2, 3], [], id="negative core consistency"),
    ],
)
def test_search_continues_until_two_ranks_add_no_evidence(later_gains, overfactored_ranks, expected):
    selector = make_selector(STRONG_RANK, *(RankData(score=0, gain=gain) for gain in later_gains))
    selector = replace(selector, overfactored_ranks=frozenset(overfactored_ranks))

    assert choose_next_ranks(selector, "default", range(1, 51)) == expected
