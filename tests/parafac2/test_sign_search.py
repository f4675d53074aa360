"""Default fits find planted mixed signs in A. The slices come from benchmarks/mixed_signs.py."""

import numpy as np
import pytest
from mixed_signs import plant_slices
from numpy.testing import assert_array_equal

import steadfact as sf
from steadfact.constraints import Ridge

SHAPE = (25, 20, 15)
RANK = 3
# The search was tuned on seed 0.
SEED = 2


def plant_correlated_slices(set_index, signs=(-1, 1)):
    return plant_slices(np.random.default_rng([SEED, set_index]), SHAPE, RANK, 0.8, 0.05, signs)


def assert_recovers_truth(fit, truth):
    A, _, C = truth
    # The sign of a whole row of A is not identified.
    assert sf.factor_match_score([abs(fit.A), fit.C], [abs(A), C]) > 0.98


@pytest.mark.parametrize("set_index", range(6))
def test_fit_recovers_planted_factors(set_index):
    X, truth = plant_correlated_slices(set_index)
    assert_recovers_truth(sf.Parafac2().fit(X, RANK), truth)


def test_fit_recovers_planted_factors_with_missing_cells():
    X, truth = plant_correlated_slices(0)
    X[np.random.default_rng(SEED).random(SHAPE) < 0.1] = np.nan
    assert_recovers_truth(sf.Parafac2().fit(X, RANK), truth)


def test_penalized_fit_recovers_planted_factors():
    X, truth = plant_correlated_slices(0)
    assert_recovers_truth(sf.Parafac2(constraints={"ABC": Ridge(1e-3)}).fit(X, RANK), truth)


def test_every_subset_of_a_study_recovers_planted_factors():
    X, (A, B, C) = plant_correlated_slices(0)
    study = sf.select_rank(sf.Parafac2(), X, [RANK, RANK + 1], repeats=1)
    assert study.rank == RANK
    for subset_index, slice_indices in enumerate(study.subsets):
        assert_recovers_truth(study.subset_fit(RANK, subset_index), (A[slice_indices], B, C))


def test_positive_A_gives_the_fit_of_five_starts():
    X, _ = plant_correlated_slices(0, signs=(1,))
    fit = sf.Parafac2().fit(X, RANK)
    assert len(fit.diagnostics.starts) == 5
    assert_array_equal(fit.A, sf.Parafac2(starts=5).fit(X, RANK).A)


def test_only_the_default_adds_starts():
    X, _ = plant_correlated_slices(0)
    assert "the best of 7 starts" in sf.Parafac2().fit(X, RANK).describe_estimation()
    with pytest.warns(sf.FitWarning, match="degenerate"):
        fit = sf.Parafac2(starts=5).fit(X, RANK)
    assert "the best of 5 starts" in fit.describe_estimation()
