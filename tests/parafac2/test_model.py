"""PARAFAC2 fits against planted factors and real data."""

import tracemalloc

import numpy as np
import pytest
from matcouply.decomposition import parafac2_aoadmm
from numpy.testing import assert_allclose

import steadfact as sf
from steadfact.data.simulate import shifting_profiles
from tests.parafac2.support import (
    NON_NEGATIVE,
    UNCONSTRAINED,
    assert_feasible,
    compute_relative_error,
    fit_subset,
    for_both_solvers,
    simulate_ragged_signed_slices,
)


def test_recovers_planted_factors():
    X, true_factors = shifting_profiles(noise=0)
    fit = NON_NEGATIVE.fit(X, rank=2)
    assert fit.converged
    assert fit.relative_error < 1e-4
    assert (
        sf.factor_match_score([fit.A, np.vstack(fit.B), fit.C], list(map(np.vstack, true_factors))) > 0.9999
    )


def test_factors_are_normalized_and_reproduce_the_reported_error(rank_two_fit, tensor):
    fit = rank_two_fit
    expected = [B @ np.diag(fit.weights * a) @ fit.C.T for a, B in zip(fit.A, fit.B, strict=True)]
    assert_allclose(fit.reconstruct(), expected, atol=1e-12)
    assert fit.relative_error == pytest.approx(compute_relative_error(tensor, expected), rel=1e-12)
    assert_allclose([np.linalg.norm(matrix, axis=0) for matrix in (fit.A, *fit.B, fit.C)], 1)
    assert fit.weights[0] >= fit.weights[1]


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_every_subset_fit_of_a_study_is_feasible(tensor_study, rank):
    for subset_index in range(len(tensor_study.subsets)):
        assert_feasible(tensor_study.subset_fit(rank, subset_index))


def test_ragged_nylon_batches_converge_between_the_svd_bounds(shared):
    archive = np.load(shared / "parafac2/nylon_batches.npz")
    slices = np.split(archive["data"], np.cumsum(archive["lengths"])[:-1])
    fit = NON_NEGATIVE.fit(slices, rank=2)
    singular_values = np.linalg.svdvals(archive["data"])
    residual_norm = fit.relative_error * np.linalg.norm(singular_values)
    assert fit.converged
    assert np.linalg.norm(singular_values[2:]) < residual_norm < np.linalg.norm(singular_values[1:])
    assert_feasible(fit)


@pytest.mark.slow
def test_amino_acid_scores_correlate_with_concentrations(shared):
    archive = np.load(shared / "parafac2/amino_fluorescence.npz")
    fit = NON_NEGATIVE.fit(archive["X"], rank=3)
    correlations = np.corrcoef(fit.A.T, archive["concentration"].T)[:3, 3:]
    assert sorted(correlations.argmax(1)) == [0, 1, 2]
    assert correlations.max(1).min() > 0.99


def test_non_negative_applies_only_to_the_named_modes(tensor):
    signed = tensor * np.where(np.arange(35) % 2, -1, 1)
    fit = sf.Parafac2(non_negative="AB").fit(signed, rank=2)
    assert fit.C.min() < 0
    assert fit.relative_error < 0.28
    assert_feasible(fit)


@pytest.mark.parametrize("seed", range(3))
def test_non_negative_model_fits_the_positive_part_of_largely_negative_data(seed):
    X = shifting_profiles(noise=0)[0] * np.where(np.arange(35) < 25, -1, 1)
    assert_allclose(NON_NEGATIVE.fit(X, rank=2, seed=seed).reconstruct(), X.clip(0), atol=0.01)


@pytest.mark.parametrize("modes", ["AB", "AC", "BC"])
def test_unconstrained_mode_takes_the_sign_of_negative_data(modes):
    X, _ = shifting_profiles(noise=0)
    assert sf.Parafac2(non_negative=modes).fit(-X, rank=2).relative_error < 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_non_negative_A_on_signed_data_gives_no_zero_component(seed):
    slices, _ = simulate_ragged_signed_slices(seed)
    fit = sf.Parafac2(non_negative="A", starts=10).fit(slices, rank=3)
    assert not fit.diagnostics.starts["zero_components"].any()


@pytest.mark.parametrize(
    ("cosine", "possible_signs"),
    [(0.0, [1, 1]), (0.6, [-1, 1])],
    ids=["orthogonal, positive", "correlated, mixed"],
)
def test_signs_in_A_match_the_planted_signs_despite_noise(cosine, possible_signs):
    rng = np.random.default_rng(0)
    A = rng.uniform(0.3, 1.5, (25, 2)) * rng.choice(possible_signs, (25, 2))
    B = np.linalg.qr(rng.normal(size=(25, 20, 2))).Q @ np.linalg.cholesky([[1, cosine], [cosine, 1]]).T
    X = B * A[:, None] @ rng.normal(size=(2, 35))
    fit = UNCONSTRAINED.fit(X + 0.2 * X.std() * rng.normal(size=X.shape), rank=2)
    assert abs(np.sign(fit.A.prod(1)) @ np.sign(A.prod(1))) == 25


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_data_scale_changes_only_the_weights(rank_two_fit, tensor, scale):
    scaled_fit = NON_NEGATIVE.fit(tensor * scale, rank=2)
    assert_allclose(scaled_fit.weights / scale, rank_two_fit.weights, rtol=1e-6)
    assert_allclose(scaled_fit.C, rank_two_fit.C, atol=1e-6)


def test_excluded_slices_do_not_affect_a_subset_fit(tensor, tensor_study):
    train_indices = tensor_study.subsets[0]
    corrupted = tensor[:, :, ::-1] * 3
    corrupted[train_indices] = tensor[train_indices]
    fit = fit_subset(NON_NEGATIVE, corrupted, 2, train_indices)
    assert sf.factor_match_score(fit, tensor_study.subset_fit(2, 0)) > 0.9999


def test_run_that_reaches_max_iter_warns_and_is_feasible(tensor):
    with pytest.warns(sf.FitWarning, match="max_iter"):
        fit = sf.Parafac2(non_negative=True, max_iter=10).fit(tensor, rank=3)
    assert not fit.converged
    assert_feasible(fit)


@for_both_solvers
def test_all_zero_slice_gets_a_zero_row_of_A(model, tensor):
    X = np.array(tensor)
    X[3] = 0
    fit = model.fit(X, rank=2)
    assert fit.converged
    assert not fit.A[3].any()
    assert sf.factor_match_score(fit.C, model.fit(tensor, rank=2).C) > 0.999
    assert_feasible(fit)


def test_memory_is_below_that_of_padding_to_the_longest_slice():
    rng = np.random.default_rng(0)
    slices = [rng.uniform(size=(row_count, 1)) * np.arange(1, 9) for row_count in [2000] + [20] * 200]
    padded_bytes = 201 * 2000 * 8 * 8
    NON_NEGATIVE.fit(slices, rank=1)  # Compile before measuring.
    tracemalloc.start()
    fit = NON_NEGATIVE.fit(slices, rank=1)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert fit.relative_error < 1e-5
    assert peak_bytes < padded_bytes / 3


def test_warm_start_from_a_fit_needs_fewer_iterations(rank_three_fit, tensor):
    warm_fit = NON_NEGATIVE.fit(tensor, 3, init=rank_three_fit)
    assert warm_fit.iterations < rank_three_fit.iterations
    assert sf.factor_match_score(warm_fit, rank_three_fit) > 0.999


def test_warm_start_from_another_library_reaches_the_optimum(rank_two_fit, tensor):
    unconverged = parafac2_aoadmm(tensor, 2, non_negative=True, n_iter_max=5, random_state=0)
    for init in (unconverged, rank_two_fit.to_tensorly()):
        assert NON_NEGATIVE.fit(tensor, 2, init=init).objective == pytest.approx(
            rank_two_fit.objective, rel=1e-4
        )


def test_excessive_start_count_raises():
    with pytest.raises(ValueError, match="starts must be at most 10,000; got 1,000,000"):
        sf.Parafac2(starts=10**6)


def test_invalid_init_raises(rank_three_fit, tensor):
    with pytest.raises(ValueError, match="init has 3 components"):
        NON_NEGATIVE.fit(tensor, 2, init=rank_three_fit)
    with pytest.raises(ValueError, match="init must be"):
        NON_NEGATIVE.fit(tensor, 2, init="svd")
    with pytest.raises(ValueError, match='init= needs solver="auto"'):
        sf.Parafac2(solver="matcouply").fit(tensor, 3, init=rank_three_fit)
