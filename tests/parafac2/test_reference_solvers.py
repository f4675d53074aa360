"""PARAFAC2's errors against those of MatCoupLy and TensorLy, with equally many starts on both sides."""

from dataclasses import replace

import numpy as np
import pytest
from matcouply.decomposition import parafac2_aoadmm
from numpy.testing import assert_allclose
from tensorly.decomposition import parafac2
from tensorly.parafac2_tensor import parafac2_to_slices

import steadfact as sf
from steadfact.data.simulate import shifting_peaks, shifting_profiles
from tests.parafac2.support import (
    NON_NEGATIVE,
    UNCONSTRAINED,
    assert_feasible,
    compute_relative_error,
    simulate_ragged_signed_slices,
)

DEFAULT_START_COUNT = 5
# The lowest relative error of three starts of TensorLy 0.10's masked `parafac2` on the sugar data at rank 4.
# `test_recorded_tensorly_error_is_reproducible` recomputes it.
TENSORLY_SUGAR_ERROR = 0.017762


def run_matcouply(slices, rank, seed, max_iter):
    """Return the relative error of one non-negative run, and whether it converged."""
    decomposition, diagnostics = parafac2_aoadmm(
        slices, rank, non_negative=True, n_iter_max=max_iter, tol=1e-6, random_state=seed, return_errors=True
    )
    return compute_relative_error(
        slices, decomposition.to_matrices()
    ), diagnostics.satisfied_stopping_condition


@pytest.mark.parametrize("rank", [1, 2])
def test_single_start_matches_a_converged_matcouply_start(tensor, tensor_study, rank):
    slices = list(tensor[tensor_study.subsets[0]])
    reference_error, has_converged = run_matcouply(slices, rank, seed=0, max_iter=NON_NEGATIVE.max_iter)
    assert has_converged
    for fit in (replace(NON_NEGATIVE, starts=1).fit(slices, rank), tensor_study.subset_fit(rank, 0)):
        assert compute_relative_error(slices, fit.reconstruct()) <= 1.001 * reference_error


@pytest.mark.parametrize(
    "max_iter", [pytest.param(200, marks=pytest.mark.slow), pytest.param(5000, marks=pytest.mark.exhaustive)]
)
def test_best_of_five_starts_matches_matcouply_above_the_true_rank(tensor, tensor_study, max_iter):
    # The extra component has many local optima, so single starts are not comparable.
    slices = list(tensor[tensor_study.subsets[0]])
    reference_error = min(run_matcouply(slices, 3, seed, max_iter)[0] for seed in range(DEFAULT_START_COUNT))
    fit = tensor_study.subset_fit(3, 0)
    assert compute_relative_error(slices, fit.reconstruct()) <= 1.001 * reference_error


@pytest.mark.slow
def test_matcouply_solver_gives_the_same_study():
    X, _ = shifting_peaks((6, 14, 8), rank=2)

    def run_study(solver):
        model = sf.Parafac2(non_negative=True, starts=1, solver=solver)
        with pytest.warns(sf.FitWarning, match="still replicates"):
            return sf.select_rank(model, X * 1e-6, [2], folds=3, repeats=1)

    actual = run_study("auto")
    expected = run_study("matcouply")
    assert_allclose(actual.scores["fms"], expected.scores["fms"], atol=2e-3)
    assert_allclose(actual.runs["loss"], expected.runs["loss"], rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_error_on_ragged_signed_slices_matches_tensorly(seed):
    slices, C = simulate_ragged_signed_slices(seed)
    reference = parafac2(slices, 3, init="svd", random_state=0, n_iter_max=300)
    reference_error = compute_relative_error(slices, parafac2_to_slices(reference))
    for start_count in (1, DEFAULT_START_COUNT):
        fit = replace(UNCONSTRAINED, starts=start_count).fit(slices, rank=3)
        assert [len(B) for B in fit.B] == [len(X) for X in slices]
        assert compute_relative_error(slices, fit.reconstruct()) <= 1.001 * reference_error
        assert sf.factor_match_score(fit.C, C) > 0.99
        assert_feasible(fit)


def test_sketched_and_compressed_fits_reach_the_optimum_of_the_full_data():
    X, _ = shifting_profiles((6, 60, 1500), noise=1)
    reference = parafac2(X, 2, nn_modes=[0, 2], random_state=0)
    fit = sf.Parafac2(non_negative="AC").fit(X, rank=2)
    assert fit.relative_error == pytest.approx(
        compute_relative_error(X, parafac2_to_slices(reference)), rel=1e-5
    )
    assert UNCONSTRAINED.fit(X, rank=2).relative_error < fit.relative_error


@pytest.mark.slow
def test_error_on_incomplete_sugar_data_is_below_tensorly(shared):
    X = np.load(shared / "parafac2/sugar_fluorescence.npz")["X"]
    with pytest.warns(sf.FitWarning, match="degenerate"):
        fit = UNCONSTRAINED.fit(X, rank=4)
    assert fit.converged
    assert fit.relative_error < TENSORLY_SUGAR_ERROR


@pytest.mark.slow
@pytest.mark.exhaustive
def test_recorded_tensorly_error_is_reproducible(shared):
    """Recompute `TENSORLY_SUGAR_ERROR`, which takes minutes. A failure shows the new value."""
    X = np.load(shared / "parafac2/sugar_fluorescence.npz")["X"].astype(float)
    errors = []
    for seed in range(3):
        reference = parafac2(np.nan_to_num(X), 4, mask=1.0 - np.isnan(X), tol=1e-7, random_state=seed)
        errors.append(compute_relative_error(X, parafac2_to_slices(reference)))
    assert min(errors) == pytest.approx(TENSORLY_SUGAR_ERROR, rel=1e-3)
