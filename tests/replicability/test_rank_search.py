"""Studies with `ranks` left out, and the notes on where the evidence ends."""

import numpy as np
import pytest

import steadfact as sf
from tests.replicability.helpers import assert_studies_equal
from tests.third_model import PCA

MODEL = sf.FactorAnalysis(starts=1, tol=1e-4)
# Each of the first ten principal components is well separated from the next.
RANK_TEN_ROWS = (
    np.random.default_rng(0).normal(size=(400, 60)) * np.r_[2.0 ** np.arange(11, 1, -1), np.ones(50)]
)


def draw_tied_factors(rank, row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    return np.tile(rng.normal(size=(row_count, rank)), 4) + rng.normal(size=(row_count, 4 * rank))


def test_search_passes_ranks_that_fail_because_of_ties():
    study = sf.select_rank(MODEL, draw_tied_factors(11), repeats=1)

    assert study.rank == 11
    assert study.ranks == list(range(1, 14))
    assert not study.summary()["replicates"].loc[2:10].any()


def test_given_ranks_report_that_evidence_points_past_them():
    with pytest.warns(sf.FitWarning, match="rank tried, 3, still improves the prediction.*leave ranks= out"):
        study = sf.select_rank(MODEL, draw_tied_factors(11), range(2, 4), repeats=1)

    assert study.rank is None
    assert "as the subsets disagree" in str(study)


def test_tied_factors_behind_general_factor_are_noted_without_warning():
    rows = draw_tied_factors(11) + 3 * np.random.default_rng(1).normal(size=(400, 1))

    study = sf.select_rank(MODEL, rows, range(1, 4), repeats=1)

    assert study.rank == 1
    assert "rank tried, 3, still improves the prediction" in study.notes[0]


def test_noise_is_explained_without_warning():
    study = sf.select_rank(MODEL, np.random.default_rng(0).normal(size=(200, 9)), repeats=1)

    assert study.rank is None
    assert study.ranks == [1, 2, 3]
    assert "look like noise" in study.notes[0]


def test_search_equals_study_of_same_ranks():
    study = sf.select_rank(PCA(), RANK_TEN_ROWS)

    assert study.rank == 10
    assert_studies_equal(study, sf.select_rank(PCA(), RANK_TEN_ROWS, study.ranks))


@pytest.mark.filterwarnings("ignore:The highest rank tried")
def test_search_shares_checkpoint_with_ranks_one_to_eight(checkpoint_path, solved_jobs):
    first = sf.select_rank(PCA(), RANK_TEN_ROWS, range(1, 9), checkpoint=checkpoint_path)
    solved_jobs.clear()

    search = sf.select_rank(PCA(), RANK_TEN_ROWS, checkpoint=checkpoint_path)

    assert min(job.rank for job in solved_jobs) == 9
    solved_jobs.clear()
    assert_studies_equal(sf.select_rank(PCA(), RANK_TEN_ROWS, checkpoint=checkpoint_path), search)
    assert_studies_equal(sf.select_rank(PCA(), RANK_TEN_ROWS, range(1, 9), checkpoint=checkpoint_path), first)
    assert not solved_jobs


def test_factor_that_differs_between_two_groups_does_not_replicate():
    rows = draw_tied_factors(3, row_count=600)
    groups = np.arange(600) % 2
    # In the second group, one of the third factor's four items is reversed.
    rows[groups == 1, 2] *= -1

    study = sf.select_rank(MODEL, rows, range(1, 5), groups=groups)

    assert study.threshold > 0.9
    assert study.rank != 3
    assert sorted(study.components(3)["replicates"]) == [False, True, True]
