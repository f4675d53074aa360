"""Scoring of worded answers, such as "Agree" or "3 = Sometimes"."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfact.columns.answer_scales import ANSWER_SCALES, BINARY_SCORES, find_non_answers, is_answer
from steadfact.columns.number_parsing import is_number
from steadfact.columns.rating_scale import MIN_BLOCK_SIZE
from steadfact.data.dataset import normalize_label
from steadfact.data.labels import join_labels

#: The frequency of each answer in a column.
type AnswerCounts = Mapping[str, int]

SCORING_NOTE_PREFIX = "Scored"
# "3", "3 = Sometimes", "3. Sometimes", "(3) Sometimes", "3 (Sometimes)" or "Sometimes (3)".
_NUMBERED_ANSWER = re.compile(r"\(?(-?\d+)(?:\.0|\s*[-–=:.)(]\s*[^\W\d].*)?|\D+\((-?\d+)\)")
# Only a known answer may follow its number after a space, because "5 mg" is not a rating.
_SPACED_ANSWER = re.compile(r"(-?\d+) (.+)")


class Scoring(NamedTuple):
    """The number that each answer of one column stands for."""

    scores: dict[str, float]
    # The answers that have no certain score.
    unscored: list[str]
    # Identifies the wording of a scale that the column brings along, to compare it with other columns.
    scale: frozenset[str] = frozenset()


def _fold_answer(answer: str) -> str:
    return str(normalize_label(answer)).casefold().rstrip(".")


def _look_up_scores(counts: AnswerCounts, scores: Mapping[str, float]) -> Scoring:
    found = {answer: scores[key] for answer in counts if (key := _fold_answer(answer)) in scores}
    return Scoring(found, [answer for answer in counts if answer not in found])


def _count_columns_by_answer(counts_by_name: Mapping[str, AnswerCounts]) -> Counter[str]:
    return Counter(answer for counts in counts_by_name.values() for answer in counts)


def _is_mostly_scored(counts: AnswerCounts, scoring: Scoring) -> bool:
    return sum(counts[answer] for answer in scoring.scores) > sum(counts.values()) / 2


def score_declared_levels(
    counts: AnswerCounts, levels: Sequence[Mapping[str, float]], numerals: Mapping[str, float]
) -> Scoring | None:
    """Apply the scale among `levels` that covers the most answers, if it has at least half of the words."""
    folded_scales = [{_fold_answer(answer): score for answer, score in scale.items()} for scale in levels]
    scorings = [_look_up_scores(counts, scale) for scale in folded_scales]
    best = max(scorings, key=lambda scoring: len(scoring.scores), default=None)
    if best is None:
        return None
    unscored = [answer for answer in best.unscored if answer not in numerals]
    is_applicable = best.scores and len(best.scores) >= len(unscored)
    return Scoring({**numerals, **best.scores}, unscored) if is_applicable else None


def _parse_answer_number(answer: str) -> float | None:
    if match := _NUMBERED_ANSWER.fullmatch(answer):
        return float(match[1] or match[2])
    match = _SPACED_ANSWER.fullmatch(answer)
    return float(match[1]) if match and is_answer(match[2]) else None


def score_numbered_answers(counts: AnswerCounts) -> Scoring | None:
    """Read the number in each answer, if most have one. "9 = Refused" is missing."""
    numbers = {answer: number for answer in counts if (number := _parse_answer_number(answer)) is not None}
    non_answers = find_non_answers({number: answer for answer, number in numbers.items()})
    scores = {answer: np.nan if number in non_answers else number for answer, number in numbers.items()}
    scoring = Scoring(scores, [answer for answer in counts if answer not in scores])
    has_words = any(character.isalpha() for answer in scores for character in answer)
    return scoring if has_words and _is_mostly_scored(counts, scoring) else None


def score_binary_answers(
    counts_by_name: Mapping[str, AnswerCounts], min_block_size: int
) -> dict[str, Scoring]:
    """Score the columns that mostly hold "No" and "Yes", if there are at least `min_block_size`."""
    scorings = {name: _look_up_scores(counts, BINARY_SCORES) for name, counts in counts_by_name.items()}
    block = {
        name: scoring
        for name, scoring in scorings.items()
        if _is_mostly_scored(counts_by_name[name], scoring)
    }
    return block if len(block) >= min_block_size else {}


def _is_alphabetical_scale(answers: list[str]) -> bool:
    """Return whether known answers are in pandas' default order, which is not that of their scale."""
    return len(answers) > 2 and answers == sorted(answers) and all(map(is_answer, answers))


def _score_categoricals(table: pd.DataFrame, names: Iterable[str]) -> dict[str, Scoring]:
    """Score numeric categories as themselves, and number ordered ones from 1."""
    scorings = {}
    answers_by_name = {}
    for name in names:
        dtype = table[name].dtype
        if not isinstance(dtype, pd.CategoricalDtype):
            continue
        answers = [str(category).strip() for category in dtype.categories]
        if dtype.categories.dtype.kind in "iuf":
            scorings[name] = Scoring(dict(zip(answers, map(float, dtype.categories), strict=True)), [])
        elif dtype.ordered and not _is_alphabetical_scale(answers):
            answers_by_name[name] = answers

    # A column that lacks a level takes the scores of the columns that have it.
    scales = sorted(set(map(tuple, answers_by_name.values())), key=lambda scale: (-len(scale), scale))
    for name, answers in answers_by_name.items():
        scale = next(scale for scale in scales if [level for level in scale if level in answers] == answers)
        scorings[name] = Scoring(
            {answer: scale.index(answer) + 1.0 for answer in answers}, [], frozenset(scale)
        )
    return scorings


def _complete_extremes(ranks: set[float]) -> frozenset[float]:
    """Add the outermost ranks of a two-sided scale that only one side shows."""
    low, high = min(ranks), max(ranks)
    mirrored = {-rank for rank in ranks if not low <= -rank <= high}
    return frozenset(ranks | mirrored if low < 0 < high else ranks)


def _number_levels(ranked: dict[str, Scoring]) -> Iterator[tuple[str, Scoring]]:
    """Replace the ranks of a block with 1, 2, ..., so that an answer has the same score in every column."""
    rank_sets = {name: _complete_extremes(set(scoring.scores.values())) for name, scoring in ranked.items()}
    pooled_ranks = sorted(_complete_extremes({rank for ranks in rank_sets.values() for rank in ranks}))
    column_counts = Counter(rank_sets.values())

    for name, scoring in ranked.items():
        own_ranks = sorted(rank_sets[name])
        skips_levels = own_ranks != [rank for rank in pooled_ranks if own_ranks[0] <= rank <= own_ranks[-1]]
        # Five-point items can stand beside seven-point ones.
        has_own_scale = skips_levels and column_counts[rank_sets[name]] >= MIN_BLOCK_SIZE
        levels = own_ranks if has_own_scale else pooled_ranks
        wording_counts = Counter(
            {_fold_answer(answer): rank for answer, rank in scoring.scores.items()}.values()
        )
        tied = [answer for answer, rank in scoring.scores.items() if wording_counts[rank] > 1]
        scores = {answer: levels.index(rank) + 1.0 for answer, rank in scoring.scores.items()}
        yield name, Scoring(scores, [*scoring.unscored, *tied])


def _score_known_scales(
    counts_by_name: Mapping[str, AnswerCounts], min_block_size: int
) -> dict[str, Scoring]:
    """Score each block of at least `min_block_size` columns that use one of `ANSWER_SCALES`."""
    # The scales share wordings such as "Neutral", so each column goes to the one that covers most of it.
    all_answers = _count_columns_by_answer(counts_by_name)
    known_answers = [_look_up_scores(all_answers, scale).scores for scale in ANSWER_SCALES]
    blocks: dict[int, dict[str, Scoring]] = {}
    for name, counts in counts_by_name.items():
        coverage = [(len(counts.keys() & known.keys()), len(known)) for known in known_answers]
        scale_index = coverage.index(max(coverage))
        scoring = _look_up_scores(counts, ANSWER_SCALES[scale_index])
        if _is_mostly_scored(counts, scoring):
            blocks.setdefault(scale_index, {})[name] = scoring

    scorings: dict[str, Scoring] = {}
    for block in blocks.values():
        if len(block) >= min_block_size:
            scorings.update(_number_levels(block))
    return scorings


def score_graded_answers(
    table: pd.DataFrame, counts_by_name: Mapping[str, AnswerCounts], min_block_size: int
) -> dict[str, Scoring]:
    """Score the blocks of at least `min_block_size` columns whose answers have a certain order."""
    column_counts = _count_columns_by_answer(counts_by_name)
    self_ordered = _score_categoricals(table, counts_by_name)
    for name, counts in counts_by_name.items():
        if scoring := score_numbered_answers(counts):
            # An item may lack the rare levels, so only an item that shares no wording has its own scale.
            is_shared = any(column_counts[answer] >= MIN_BLOCK_SIZE for answer in scoring.scores)
            self_ordered[name] = scoring if is_shared else scoring._replace(scale=frozenset(counts))
    remaining = {name: counts for name, counts in counts_by_name.items() if name not in self_ordered}
    known = _score_known_scales(remaining, min_block_size)
    return self_ordered | known if len(self_ordered) >= min_block_size else known


def find_unscored_block(counts_by_name: Mapping[str, AnswerCounts], item_answers: set[str]) -> list[str]:
    """Return the columns that share most of their answers with a block of others, or with the items."""
    column_counts = _count_columns_by_answer(counts_by_name)
    shared = item_answers | {answer for answer, count in column_counts.items() if count >= MIN_BLOCK_SIZE}
    return [
        name
        for name, counts in counts_by_name.items()
        if len(counts.keys() & shared) > max(1, len(counts) / 2)
    ]


def _format_scores(scores: Mapping[str, float]) -> str:
    answers = pd.Series(scores, dtype=float).sort_values()
    return ", ".join(f"{answer!r} = {score:g}" for answer, score in answers.items()).replace(
        "= nan", "missing"
    )


def describe_scorings(scorings: Mapping[str, Scoring]) -> list[str]:
    """Return a note for each group of columns that score their common words alike."""
    groups: list[tuple[list[str], dict[str, float]]] = []
    for name, scoring in scorings.items():
        words = {answer: score for answer, score in scoring.scores.items() if not is_number(answer)}
        for names, scores in groups:
            common_words = words.keys() & scores.keys()
            if common_words and all(str(words[word]) == str(scores[word]) for word in common_words):
                names.append(name)
                scores.update(words)
                break
        else:
            groups.append(([name], words))
    return [
        f"{SCORING_NOTE_PREFIX} {join_labels(names)}: {_format_scores(scores)}."
        for names, scores in groups
        if scores
    ]


def create_levels_error(scorings: Mapping[str, Scoring]) -> ValueError:
    """Return the error for columns that have answers without a certain score."""
    unscored = dict.fromkeys(answer for scoring in scorings.values() for answer in scoring.unscored)
    return ValueError(
        f"Column(s) {join_labels(scorings)} hold worded answers, as on a rating scale, but the order of "
        f"{join_labels(unscored, 20)} is not certain. List all answers from lowest to highest, as in "
        "levels='Never|Sometimes|Often'; declare those that are no answer with missing=; or exclude the "
        "columns with covariates=."
    )
