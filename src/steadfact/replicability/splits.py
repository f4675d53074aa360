"""Creating a study's design, from random folds or from a scikit-learn splitter."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from itertools import islice
from math import isqrt
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from steadfact.data.groups import format_groups
from steadfact.data.unit_labels import align_unit_labels
from steadfact.data.validation.scalars import validate_integer
from steadfact.protocol import Splitting, UnitIndices
from steadfact.replicability.design import Design

#: The limit on the pairs of subsets at each rank, which guards against a mistyped `folds` or `repeats`.
MAX_PAIRS = 100_000
# The default of `repeats` when the user sets `folds`. Heuristic.
_DEFAULT_REPEAT_COUNT = 5
# The number of independent units that one block of dependent neighbours is equivalent to. Heuristic.
_INDEPENDENT_UNITS_PER_BLOCK = 10
# A design whose contrast is below this has identical subsets, up to rounding.
_MIN_CONTRAST = 1e-9
# scikit-learn accepts seeds below this.
_SKLEARN_SEED_LIMIT = 2**32

#: An integer code for each unit.
type UnitCodes = NDArray[np.intp]


class Splitter(Protocol):
    """A scikit-learn cross-validation splitter."""

    def split(
        self, X: NDArray, y: NDArray | None, groups: NDArray | None, /
    ) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


def _validate_pair_count(fold_count: int, repeat_count: int) -> None:
    pair_count = repeat_count * fold_count * (fold_count - 1) // 2
    if pair_count > MAX_PAIRS:
        raise ValueError(
            f"folds={fold_count} and repeats={repeat_count} give {pair_count} pairs of subsets; the limit is "
            f"{MAX_PAIRS}. Use fewer folds or repeats."
        )


def _assign_blocks(unit_count: int, block_count: int, rng: np.random.Generator) -> UnitCodes:
    """Return each unit's block. The boundaries have a random offset, and wrap around at the ends."""
    shifted_indices = (np.arange(unit_count) + rng.integers(unit_count)) % unit_count
    return shifted_indices * block_count // unit_count


def _find_majority_strata(group_ids: UnitCodes, strata: UnitCodes) -> NDArray[np.intp]:
    """Return the most frequent stratum of each group."""
    (pair_groups, pair_strata), counts = np.unique(np.stack([group_ids, strata]), axis=1, return_counts=True)
    order = np.lexsort((counts, pair_groups))
    is_last_of_group = np.diff(pair_groups[order], append=-1) != 0
    return pair_strata[order][is_last_of_group]


def _assign_folds(
    group_ids: UnitCodes, strata: UnitCodes | None, fold_count: int, rng: np.random.Generator
) -> UnitCodes:
    """Return each unit's fold. Groups are shuffled, sorted by stratum, and then assigned round-robin."""
    group_order = rng.permutation(group_ids.max() + 1)
    if strata is not None:
        stratum_order = rng.permutation(strata.max() + 1)
        majority_strata = _find_majority_strata(group_ids, strata)
        group_order = np.lexsort((group_order, stratum_order[majority_strata])).argsort()
    return group_order[group_ids] % fold_count


def _choose_block_length(blocks: int | None, default_length: int, max_length: int, has_groups: bool) -> int:
    """Validate `blocks=`. If it is None, the default applies, limited to `max_length`."""
    if blocks is None:
        return 1 if has_groups else max(min(default_length, max_length), 1)
    block_length = validate_integer("blocks (their length; 1 for none)", blocks, 1)
    if block_length > 1 and has_groups:
        raise ValueError("Pass groups= or blocks=, not both: each defines which units stay in one fold.")
    return block_length


def _create_fold_design(
    unit_count: int,
    defaults: Splitting,
    *,
    folds: int | None,
    repeats: int | None,
    blocks: int | None,
    strata: UnitCodes | None,
    groups: UnitCodes | None,
    subject_name: str | None,
    seed: int,
) -> Design:
    if folds is not None:
        folds = validate_integer("folds", folds, defaults.min_folds)
    fold_size = unit_count // (folds or defaults.folds)
    block_length = _choose_block_length(blocks, defaults.block, fold_size, has_groups=groups is not None)

    # An item is what is assigned to a fold: a group, a block or a single unit.
    details = [] if strata is None else ["stratified"]
    if groups is not None:
        item_count = int(groups.max()) + 1
        item_name = "groups"
        details.append(f"{format_groups(item_count, subject_name)} kept whole")
    elif block_length > 1:
        item_count = unit_count // block_length
        item_name = "blocks"
        reason = " because neighbours depend on each other" if blocks is None else ""
        details.append(f"in blocks of about {block_length}{reason}")
    else:
        item_count = unit_count
        item_name = defaults.units
    if item_count < defaults.min_folds:
        raise ValueError(
            f"A study needs at least {defaults.min_folds} {item_name} to split; the data have {item_count}."
        )

    fold_count = folds or min(defaults.folds, item_count)
    if fold_count > item_count:
        advice = "" if subject_name is None else f", or blocks=1 to ignore {subject_name!r}"
        raise ValueError(
            f"There are more folds ({fold_count}) than {item_name} ({item_count}). "
            f"Use at most {item_count} folds{advice}."
        )
    if repeats is not None:
        repeat_count = validate_integer("repeats", repeats, 1)
    elif fold_count == item_count and block_length == 1:
        repeat_count = 1  # Every leave-one-out split is the same.
    else:
        repeat_count = validate_integer(
            "repeats", defaults.repeats if folds is None else _DEFAULT_REPEAT_COUNT, 1
        )
    _validate_pair_count(fold_count, repeat_count)

    subsets = []
    for repeat in range(repeat_count):
        rng = np.random.default_rng([seed, repeat])
        if groups is not None:
            item_ids = groups
        elif block_length > 1:
            item_ids = _assign_blocks(unit_count, item_count, rng)
        else:
            item_ids = np.arange(unit_count)
        fold_ids = _assign_folds(item_ids, strata, fold_count, rng)
        subsets += [np.flatnonzero(fold_ids != fold) for fold in range(fold_count)]
    return Design(
        unit_count=unit_count,
        units=defaults.units,
        folds=fold_count,
        repeats=repeat_count,
        subsets=tuple(subsets),
        details=tuple(details),
    )


def _validate_split_indices(
    indices: ArrayLike, unit_count: int, excluded_units: tuple[int, ...]
) -> UnitIndices:
    """Return the training or test indices of a splitter in ascending order, without `excluded_units`."""
    array = np.asarray(indices)
    if array.ndim == 1 and array.size and array.dtype.kind in "iu":
        array = np.sort(array)
        if array[0] >= 0 and array[-1] < unit_count and np.diff(array).all():
            retained = np.setdiff1d(array, excluded_units).astype(np.intp)
            if retained.size:
                return retained
            raise ValueError(
                "A training or test set of splitter= has only outlying or duplicated units. Remove them from "
                "the data, or pass screen=False to keep them."
            )
    raise ValueError(
        f"Each training and test set of splitter= must list distinct indices from 0 to {unit_count - 1}."
    )


def _prepare_splitter(splitter: Splitter, has_strata: bool, seed: int) -> Splitter:
    """Validate `splitter=`. If its `random_state` is None, return a copy that is seeded with `seed`."""
    if isinstance(splitter, type | str) or not hasattr(splitter, "split"):
        raise ValueError(
            f"splitter must be like scikit-learn's KFold(5), with a method split; got {splitter!r}."
        )
    class_name = type(splitter).__name__
    if type(splitter).__module__.startswith("sklearn") and ("Stratified" in class_name) != has_strata:
        raise ValueError(
            f"stratify= and a stratified splitter go together; got only one of them, with {class_name}."
        )
    if getattr(splitter, "random_state", seed) is not None:
        return splitter
    seeded_splitter = copy(splitter)
    seeded_splitter.random_state = seed % _SKLEARN_SEED_LIMIT  # type: ignore[attr-defined]
    return seeded_splitter


def _create_splitter_design(
    unit_count: int,
    units: str,
    splitter: Splitter,
    *,
    strata: NDArray | None,
    groups: NDArray | None,
    excluded_units: tuple[int, ...],
    seed: int,
) -> Design:
    splitter = _prepare_splitter(splitter, has_strata=strata is not None, seed=seed)
    class_name = type(splitter).__name__
    repeat_count = getattr(splitter, "n_repeats", 1)
    # This many folds already exceed MAX_PAIRS, so an endless splitter is rejected too.
    max_fold_count = isqrt(2 * MAX_PAIRS) + 2
    splits = list(
        islice(splitter.split(np.zeros((unit_count, 1)), strata, groups), repeat_count * max_fold_count)
    )
    if len(splits) < 2 * repeat_count or len(splits) % repeat_count:
        raise ValueError(f"A study needs two splits or more in each repeat; the splitter gave {len(splits)}.")
    fold_count = len(splits) // repeat_count
    _validate_pair_count(fold_count, repeat_count)

    subsets = tuple(_validate_split_indices(train, unit_count, excluded_units) for train, _ in splits)
    test_sets = tuple(_validate_split_indices(test, unit_count, excluded_units) for _, test in splits)
    for train, test in zip(subsets, test_sets, strict=True):
        if np.intersect1d(train, test, assume_unique=True).size:
            raise ValueError(f"The training and test sets of {class_name} must not overlap.")
        if groups is not None and set(groups[train]) & set(groups[test]):
            raise ValueError(
                f"{class_name} does not keep the groups whole. Use a splitter such as GroupKFold."
            )
    design = Design(
        unit_count=unit_count,
        units=units,
        folds=fold_count,
        repeats=repeat_count,
        subsets=subsets,
        details=(f"by {class_name}",),
        test_sets=test_sets,
        excluded_units=excluded_units,
    )
    if design.contrast < _MIN_CONTRAST:
        raise ValueError(f"All training sets of {class_name} are equal, so there is nothing to compare.")
    return design


def _encode_labels(labels: pd.Series | None, unit_indices: UnitIndices) -> UnitCodes | None:
    return None if labels is None else pd.factorize(labels.iloc[unit_indices])[0]


def create_design(
    unit_count: int,
    defaults: Splitting,
    *,
    folds: int | None = None,
    repeats: int | None = None,
    stratify: object = None,
    groups: object = None,
    subject_name: str | None = None,
    blocks: int | None = None,
    splitter: Splitter | None = None,
    excluded_units: tuple[int, ...] = (),
    rows_per_unit: float = 1.0,
    seed: int = 0,
) -> Design:
    """Split `unit_count` units, other than `excluded_units`, into subsets.

    `subject_name` is the identifier that gave `groups` by default. The other keyword arguments are those of
    `select_rank`.
    """
    stratum_labels = (
        None
        if stratify is None
        else align_unit_labels("stratify", stratify, unit_count, defaults.labels, defaults.units)
    )
    group_labels = (
        None
        if groups is None
        else align_unit_labels("groups", groups, unit_count, defaults.labels, defaults.units)
    )
    if splitter is not None:
        if (folds, repeats, blocks) != (None, None, None):
            raise ValueError("splitter= determines folds, repeats and blocks. Leave those arguments out.")
        design = _create_splitter_design(
            unit_count,
            defaults.units,
            splitter,
            strata=None if stratum_labels is None else stratum_labels.to_numpy(),
            groups=None if group_labels is None else group_labels.to_numpy(),
            excluded_units=excluded_units,
            seed=seed,
        )
    else:
        if stratum_labels is not None and stratum_labels.nunique() > unit_count / 2:
            raise ValueError(
                f"stratify has {stratum_labels.nunique()} different labels for {unit_count} "
                f"{defaults.units}, too many to balance. Bin a continuous variable into a few classes first."
            )
        retained_units = np.delete(np.arange(unit_count), excluded_units)
        design = _create_fold_design(
            len(retained_units),
            defaults,
            folds=folds,
            repeats=repeats,
            blocks=blocks,
            strata=_encode_labels(stratum_labels, retained_units),
            groups=_encode_labels(group_labels, retained_units),
            subject_name=subject_name,
            seed=seed,
        )
        subsets = tuple(retained_units[indices] for indices in design.subsets)
        design = replace(design, unit_count=unit_count, subsets=subsets, excluded_units=excluded_units)
    design = replace(design, rows_per_unit=rows_per_unit)
    if blocks == 1:  # The user declares the units independent.
        return design
    return replace(design, redundancy=max(defaults.block / _INDEPENDENT_UNITS_PER_BLOCK, 1.0))
