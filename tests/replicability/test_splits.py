"""The subsets of a study: folds, strata, groups, blocks, splitters and axes."""

import numpy as np
import pandas as pd
import planted
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, RepeatedStratifiedKFold, TimeSeriesSplit

import steadfact as sf
from tests.replicability.helpers import ignore_highest_rank_warning
from tests.third_model import PCA

pytestmark = ignore_highest_rank_warning
ROWS = np.random.default_rng(0).normal(size=(120, 4)) * [5, 1, 1, 1]
STRATA = np.random.default_rng(1).permutation(np.repeat(["a", "b", "c"], [80, 28, 12]))
GROUPS = np.random.default_rng(2).integers(20, size=120)


def run_study(**design):
    return sf.select_rank(PCA(), ROWS, [1], **design)


def compute_folds(study):
    return [np.setdiff1d(np.arange(study.design.unit_count), subset) for subset in study.subsets]


def test_each_repeat_omits_every_row_once(table_study):
    folds = compute_folds(table_study)

    for repeat in range(3):
        assert_array_equal(np.sort(np.concatenate(folds[4 * repeat : 4 * repeat + 4])), np.arange(400))
    assert not np.array_equal(folds[0], folds[4])


def test_strata_are_distributed_evenly_over_folds():
    folds = compute_folds(run_study(stratify=STRATA))

    assert all(np.unique_counts(STRATA[fold]).counts.tolist() == [20, 7, 3] for fold in folds)
    assert len({tuple(fold) for fold in folds}) == 8


def test_groups_stay_in_one_fold_and_can_be_stratified():
    study = run_study(groups=GROUPS, stratify=GROUPS < 4)

    for subset, fold in zip(study.subsets, compute_folds(study), strict=True):
        assert not set(GROUPS[subset]) & set(GROUPS[fold])
        assert len({group for group in GROUPS[fold] if group < 4}) == 1


def test_default_fold_count_is_limited_to_group_count():
    assert run_study(groups=GROUPS % 3).design.folds == 3


def test_blocks_are_contiguous():
    for fold in compute_folds(run_study(blocks=10)):
        is_in_fold = np.isin(np.arange(120), fold)
        boundaries = np.flatnonzero(is_in_fold != np.roll(is_in_fold, 1))
        assert len(fold) == 30
        assert len(set(boundaries % 10)) == 1


def test_two_folds_are_disjoint_halves(tensor):
    study = sf.select_rank(sf.Parafac2(non_negative=True), tensor, range(1, 4), folds=2)

    assert_array_equal(np.sort(np.concatenate(study.subsets[:2])), np.arange(25))
    assert study.rank == 2
    assert_array_equal(study.scores["fms"], study.scores["fms_c"])


@pytest.mark.parametrize(
    ("splitter", "labels", "fold_count", "repeat_count"),
    [
        (RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0), {"stratify": STRATA}, 3, 2),
        (GroupKFold(4), {"groups": GROUPS}, 4, 1),
        (TimeSeriesSplit(3, gap=5), {}, 3, 1),
    ],
)
def test_subsets_are_training_sets_of_splitter(splitter, labels, fold_count, repeat_count):
    study = run_study(splitter=splitter, **labels)

    assert study.design.folds == fold_count
    assert study.design.repeats == repeat_count
    for subset_index, (train, test) in enumerate(splitter.split(ROWS, STRATA, labels.get("groups"))):
        assert_array_equal(study.subsets[subset_index], train)
        assert_array_equal(study.design.get_test_indices(subset_index), test)


def test_seed_determines_unseeded_splitter():
    first = run_study(splitter=KFold(4, shuffle=True))
    second = run_study(splitter=KFold(4, shuffle=True))

    assert_array_equal(first.subsets, second.subsets)


def test_groups_may_be_column_name_or_unordered_series(table):
    table = table.set_axis([f"row {i}" for i in range(400)])
    participants = pd.Series(np.arange(400) % 50, table.index)

    def compute_scores(data, groups):
        return sf.select_rank(sf.FactorAnalysis(), data, [3], groups=groups, repeats=1).scores

    expected = compute_scores(table, participants.to_numpy())
    pd.testing.assert_frame_equal(compute_scores(table.assign(person=participants), "person"), expected)
    pd.testing.assert_frame_equal(
        compute_scores(table, participants.sample(frac=1, random_state=0)), expected
    )
    with pytest.raises(ValueError, match="does not hold the labels"):
        compute_scores(table, participants.set_axis(range(1, 401)))


def test_column_of_long_table_labels_its_slices(tensor):
    slices = {f"s{i}": pd.DataFrame(X).assign(site=f"site {i % 5}") for i, X in enumerate(tensor)}

    study = sf.select_rank(sf.Parafac2(non_negative=True), pd.concat(slices), [1], groups="site", folds=5)

    assert {tuple(fold) for fold in compute_folds(study)} == {tuple(range(i, 25, 5)) for i in range(5)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stratify": STRATA[1:]}, "each of the 120 rows"),
        ({"stratify": ROWS[:, 0]}, "too many to balance"),
        ({"groups": [None, *GROUPS[1:]]}, "missing label"),
        ({"groups": "subject"}, "column of a DataFrame"),
        ({"groups": np.zeros(120)}, "at least 2 groups"),
        ({"groups": GROUPS, "folds": 21}, "than groups"),
        ({"groups": GROUPS, "blocks": 5}, "not both"),
        ({"blocks": True}, "whole number"),
        ({"blocks": 100}, "at least 2 blocks"),
        ({"folds": 120, "repeats": 15}, "the limit is 100000"),
        ({"splitter": GroupKFold}, "method split"),
        ({"splitter": TimeSeriesSplit(), "folds": 3}, "Leave those arguments out"),
        ({"splitter": KFold(), "stratify": STRATA}, "go together"),
        ({"splitter": RepeatedStratifiedKFold()}, "go together"),
        ({"splitter": KFold(), "groups": GROUPS}, "keep the groups whole"),
        ({"mode": 1}, "does not take mode"),
        ({"rule": "best"}, "'published'"),
        ({"memory": "lots"}, "2GB"),
        ({"memory": 4}, "at least 1 MB"),
        ({"executor": "not a client"}, "Dask client"),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        run_study(**arguments)


def test_serially_dependent_rows_get_blocks_and_correct_rank(planted_loadings, table_study):
    sources = planted.filter_autoregressive(np.random.default_rng(0).normal(size=(6000, 11)), 0.97)
    rows = sources[:, :2] @ planted_loadings[:, :2].T + 0.6 * sources[:, 2:]

    blocked_study = sf.select_rank(sf.FactorAnalysis(), rows, range(1, 5))
    shuffled_study = sf.select_rank(sf.FactorAnalysis(), rows, range(1, 5), blocks=1)

    assert blocked_study.rank == 2 < shuffled_study.rank
    assert "blocks" in str(blocked_study.design)
    assert "blocks" not in str(table_study.design)


def test_splitting_columns_compares_factor_scores():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100, 2)) @ rng.normal(size=(2, 12)) + 0.3 * rng.normal(size=(100, 12))

    study = sf.select_rank(sf.FactorAnalysis(), rows, range(1, 4), mode="columns", repeats=2)

    subtables = [rows[:, subset] for subset in study.subsets[:2]]
    factor_scores = [sf.FactorAnalysis().fit(subtable, 2).transform(subtable) for subtable in subtables]
    expected = sf.factor_match_score(*factor_scores)
    assert study.scores.query("rank == 2")["fms"].iloc[0] == pytest.approx(expected)
    assert study.rank == 2


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "axis"), [("B", 1), ("C", 2)])
def test_splitting_other_mode_compares_common_indices(tensor, mode, axis):
    study = sf.select_rank(sf.Parafac2(non_negative=True), tensor, [2], mode=mode, folds=5, repeats=1)

    common_indices = np.intersect1d(*study.subsets[:2])
    factors_by_subset = []
    for subset_index, subset in enumerate(study.subsets[:2]):
        fit = study.subset_fit(2, subset_index)
        data = tensor.take(subset, axis)
        assert np.linalg.norm(data - fit.reconstruct()) / np.linalg.norm(data) < 0.31
        local_indices = np.searchsorted(subset, common_indices)
        profiles = np.stack(fit.scaled_profiles())
        if mode == "B":
            factors_by_subset.append([fit.C, np.vstack(profiles[:, local_indices])])
        else:
            factors_by_subset.append([fit.C[local_indices], np.vstack(profiles)])
    assert study.scores["fms"][0] == pytest.approx(sf.factor_match_score(*factors_by_subset))
    assert study.rank == 2


def test_mode_that_cannot_be_split_is_rejected(tensor):
    fixed_model = sf.Parafac2(constraints={"C": sf.constraints.Fixed(np.ones(35))})
    for model, data, mode, message in (
        (sf.Parafac2(), [tensor[0], tensor[1][:9]], "B", "equal numbers of rows"),
        (fixed_model, tensor, "C", "cannot be split under its constraints"),
        (sf.FactorAnalysis(), ROWS, "C", "'rows' or 0; 'columns' or 1"),
    ):
        with pytest.raises(ValueError, match=message):
            sf.select_rank(model, data, [1], mode=mode)
