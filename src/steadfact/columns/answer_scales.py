"""The English answer scales whose order is certain, and the wordings that are no answer."""

import re
from collections.abc import Mapping

# Each scale lists its levels in ascending order. Wordings of one level are separated by "/". They are either
# synonyms or have no certain order, so a column that has two of them needs `levels=`.
_UNIPOLAR_SCALES = (
    "never < almost never/very rarely/hardly ever < rarely/seldom < occasionally/sometimes"
    " < about half the time < fairly often/often/frequently < very often/very frequently < almost always"
    " < always",
    "never < almost never < rarely/seldom < occasionally/sometimes < about half the time"
    " < often/usually/most of the time < almost always < always",
    "not at all/none < very little < a little/a little bit/slightly < somewhat/moderately/a moderate amount"
    " < quite a bit/quite a lot < very/very much/a lot < extremely/a great deal",
    "not at all < several days < more than half the days < nearly every day",
    "none of the time < a little of the time/rarely < some of the time < a good bit of the time/often"
    " < most of the time < all of the time",
    "very poor/terrible < poor < fair/average < good < very good < excellent",
    "none/absent < very mild < mild < moderate < severe < very severe/extreme",
    "not true < somewhat true/sometimes true < certainly true/very true/often true",
    "not at all important/not important < slightly important < somewhat important/moderately important"
    " < important < very important < extremely important",
)
# The negative and the positive pole of each bipolar scale.
_POLES = (
    ("disagree", "agree"),
    ("dissatisfied", "satisfied"),
    ("unlikely", "likely"),
    ("inaccurate", "accurate"),
    ("unimportant", "important"),
    ("untrue", "true"),
    ("uncharacteristic", "characteristic"),
)
_INTENSIFIERS = (
    "slightly/a little/mildly < somewhat/tend to < /moderately/mostly < strongly/very"
    " < very strongly/extremely/completely/totally/definitely"
)
_MIDPOINTS = ("neutral", "neither", "undecided", "neither {0} nor {1}", "neither {0} or {1}")
_NON_ANSWER = re.compile(
    r"(?i)[\W\d]*(missing( value| data)?|refus(ed|al)( to answer)?|declined? to answer|skipped|inapplicable"
    r"|no (answer|response)|not (applicable|answered|asked)|n/a|(i )?(don.?t|do not) know"
    r"|prefer not to (say|answer))[\W\d]*"
)


def _rank_wordings(scale: str) -> dict[str, int]:
    levels = scale.split(" < ")
    return {wording: rank for rank, level in enumerate(levels, 1) for wording in level.split("/")}


def _rank_bipolar_wordings(negative: str, positive: str) -> dict[str, int]:
    """Return ranks that are symmetric about the midpoint, 0."""
    orders = [(negative, positive), (positive, negative)]
    ranks = {midpoint.format(*order): 0 for midpoint in _MIDPOINTS for order in orders}
    for intensifier, rank in _rank_wordings(_INTENSIFIERS).items():
        for pole, sign in ((negative, -1), (positive, 1)):
            ranks[f"{intensifier} {pole}".strip()] = sign * rank
            ranks[f"{pole} {intensifier}".strip()] = sign * rank
    return ranks


#: For each scale, the rank of each lowercase wording. Only bipolar scales have negative ranks.
ANSWER_SCALES = (
    *(_rank_bipolar_wordings(*poles) for poles in _POLES),
    *map(_rank_wordings, _UNIPOLAR_SCALES),
)
BINARY_SCORES = {"no": 0.0, "yes": 1.0}


def is_answer(text: str) -> bool:
    """Return whether `text` is a known answer, or a known way of giving none."""
    wording = text.casefold()
    is_on_scale = wording in BINARY_SCORES or any(wording in scale for scale in ANSWER_SCALES)
    return is_on_scale or bool(_NON_ANSWER.fullmatch(text))


def find_non_answers(labels: Mapping[float, str]) -> dict[float, str]:
    """Return the codes that are labeled like "Refused", unless they lie between two answers."""
    answer_codes = [code for code, label in labels.items() if not _NON_ANSWER.fullmatch(label)]
    low, high = min(answer_codes, default=0), max(answer_codes, default=0)
    return {
        code: label for code, label in labels.items() if code not in answer_codes and not low < code < high
    }
