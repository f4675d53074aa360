"""Groups of dependent rows or slices, and the recognition of a subject identifier that defines them."""

import re
from collections.abc import Hashable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steadfact.data.dataset import Dataset, normalize_label, unwrap_dataset
from steadfact.data.typing import DataLike

# All thresholds in this module are heuristic.
# Fewer subjects cannot fill the default folds of a study and still be split in several ways.
_MIN_SUBJECT_COUNT = 5
# The number of levels of the longest common rating scale, 0 to 10.
_MAX_CATEGORY_COUNT = 11
# The mean size of a unit's group bounds the inflation of any variance. Below this it is negligible.
_MIN_MEAN_GROUP_SIZE = 1.05

_SUBJECT_NOUN = "subject|u?subj|participant|respondent|donor"
# Without a suffix, these can also name a rating ("patient"), a count ("household") or a class ("animal").
_AMBIGUOUS_NOUN = "patient|person|individual|user|student|pupil|child|animal|mouse|rat|household|family"
_SUFFIX = r"[ _.-]?(id|no\.?|nr\.?|num|number|code|name|#)"
_IDENTIFIER_NAME = re.compile(
    rf"(?i)({_SUBJECT_NOUN}|{_AMBIGUOUS_NOUN}|sub|pat){_SUFFIX}"
    rf"|(p|s|u|hh|resp|case|record|sample)?[ _.-]?id|id[ _.-]({_SUBJECT_NOUN}|{_AMBIGUOUS_NOUN})|seqn"
)
_SUBJECT_NAME = re.compile(rf"(?i){_SUBJECT_NOUN}")
_AMBIGUOUS_NAME = re.compile(rf"(?i){_AMBIGUOUS_NOUN}")


class Groups(NamedTuple):
    """A group for each unit. Units of different groups are independent."""

    codes: NDArray[np.intp]  # from 0, in the order of the sorted labels
    subject_name: str | None = None  # the recognized identifier, or None if the user passed `groups=`

    @classmethod
    def from_labels(cls, labels: pd.Series, subject_name: str | None = None) -> Groups:
        """Encode the labels. Each unit without a label is a separate group."""
        try:
            codes, distinct_labels = pd.factorize(labels, sort=True)
        except TypeError:  # The labels have no order.
            codes, distinct_labels = pd.factorize(labels)
        is_unlabeled = codes < 0
        codes[is_unlabeled] = len(distinct_labels) + np.arange(is_unlabeled.sum())
        return cls(codes=codes, subject_name=subject_name)

    @property
    def group_count(self) -> int:
        """The number of groups."""
        return int(np.count_nonzero(np.bincount(self.codes)))

    def select_units(self, unit_indices: NDArray[np.intp]) -> Groups:
        """Return the groups of some units, with consecutive codes."""
        _, codes = np.unique(self.codes[unit_indices], return_inverse=True)
        return self._replace(codes=codes)


#: How rows depend on each other. "auto" means in time if they pass the test for that, and else not at all.
type RowDependence = Groups | Literal["auto", "independent"]


def format_groups(group_count: int, subject_name: str | None) -> str:
    """Return a phrase such as "12 groups by 'subject'"."""
    return f"{group_count} groups" if subject_name is None else f"{group_count} groups by {subject_name!r}"


def _is_candidate_name(name: Hashable) -> bool:
    patterns = (_IDENTIFIER_NAME, _SUBJECT_NAME, _AMBIGUOUS_NAME)
    return isinstance(name, str) and any(pattern.fullmatch(name.strip()) for pattern in patterns)


def _iterate_candidates(data: DataLike) -> Iterator[tuple[str, pd.Series]]:
    """Yield the covariates and the index levels that are named like a subject."""
    table = data.covariates if isinstance(data, Dataset) else data
    if not isinstance(table, pd.DataFrame):
        return
    for level, name in enumerate(table.index.names):
        if _is_candidate_name(name):
            yield str(name), pd.Series(table.index.get_level_values(level))
    if table is not unwrap_dataset(data):
        yield from ((str(name), column) for name, column in table.items() if _is_candidate_name(name))


def _is_subject_identifier(name: str, distinct_labels: pd.Series) -> bool:
    """Return whether a column with a candidate name identifies subjects, and not a few classes."""
    if len(distinct_labels) < _MIN_SUBJECT_COUNT:
        return False
    if len(distinct_labels) > _MAX_CATEGORY_COUNT or _IDENTIFIER_NAME.fullmatch(name):
        return True
    # "P01" is an identifier and "history" is a class. A plain number is whichever the name suggests.
    if pd.to_numeric(distinct_labels, errors="coerce").notna().all():
        return bool(_SUBJECT_NAME.fullmatch(name))
    return bool(distinct_labels.astype(str).str.contains(r"\d").all())


def _fold_label(label: Hashable) -> Hashable:
    """Merge the spellings of an identifier. A blank one becomes None."""
    if not isinstance(label, str):
        return label
    return str(normalize_label(label)).casefold().rstrip(".") or None


def find_subject_groups(data: DataLike) -> Groups | None:
    """Return the groups of a repeating subject identifier among the covariates or in the index.

    Of several identifiers, such as a household's and a person's, the one with the fewest groups applies.
    """
    candidates = []
    for name, column in _iterate_candidates(data):
        if column.is_unique:
            continue
        labels = column.astype(object).map(_fold_label)
        if not _is_subject_identifier(name.strip(), labels.dropna().drop_duplicates()):
            continue
        groups = Groups.from_labels(labels, name)
        if np.bincount(groups.codes)[groups.codes].mean() >= _MIN_MEAN_GROUP_SIZE:
            candidates.append(groups)
    return min(candidates, key=lambda groups: groups.group_count, default=None)
