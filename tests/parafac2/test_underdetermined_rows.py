"""Rows whose observed cells do not determine their scores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from steadfact.data.simulate import shifting_peaks, shifting_profiles
from steadfact.metrics.matching import compute_cosines, solve_assignment
from tests.parafac2.support import assert_feasible, fit_subset, for_both_solvers


def simulate_triangular_mask(seed):
    """Return slices whose first rows have 1, 3, 5, ... observed cells, their noise-free values, and A."""
    X, (A, B, C) = shifting_peaks((10, 30, 16), rank=3, noise=0.05, seed=seed)
    is_missing = 2 * np.arange(30)[:, None] < np.arange(16)
    return np.where(is_missing, np.nan, X), B * A[:, None] @ C.T, A


def compute_max_error(A, true_A):
    """Return the largest error of the matched and rescaled columns, relative to the true column's maximum."""
    A = A[:, solve_assignment(abs(compute_cosines(true_A, A)))]
    scales = (A * true_A).sum(0) / (A**2).sum(0)
    return (abs(A * scales - true_A) / true_A.max(0)).max()


def load_amino_acids(shared):
    """Return the spectra, the mask of the cells near the scatter line or below it, and the concentrations."""
    archive = np.load(shared / "parafac2/amino_fluorescence.npz")
    is_scatter = archive["emission"][:, None] < archive["excitation"] + 10
    return archive["X"], is_scatter, archive["concentration"]


@for_both_solvers
@pytest.mark.parametrize("seed", [20, 21])
def test_triangular_mask_does_not_distort_A_or_inflate_imputed_values(model, seed):
    X, true_values, A = simulate_triangular_mask(seed)

    fit = model.fit(X, rank=3)

    assert fit.converged
    assert compute_max_error(fit.A, A) < 0.03
    assert_allclose(fit.reconstruct(), true_values, atol=0.1 * true_values.max())
    assert_feasible(fit)


@for_both_solvers
def test_objective_includes_the_ridge(model):
    X, _, _ = simulate_triangular_mask(20)
    X[0, 15] = np.nan

    fit = model.fit(X, rank=3)

    half_squared_error = np.nansum((X - fit.reconstruct()) ** 2) / 2
    assert half_squared_error * (1 + 1e-6) < fit.objective < 1.02 * half_squared_error
    assert fit.diagnostics.loss_history.iloc[-1] == pytest.approx(fit.objective, rel=1e-5)


@for_both_solvers
def test_subset_fit_recovers_its_rows_of_A(model):
    X, _, A = simulate_triangular_mask(21)
    slice_indices = np.array([0, 2, 3, 4, 6, 7, 8, 9])
    assert compute_max_error(fit_subset(model, X, 3, slice_indices).A, A[slice_indices]) < 0.03


@for_both_solvers
def test_transform_recovers_A(model):
    X, true_values, A = simulate_triangular_mask(21)
    fit = model.fit(true_values, rank=3)
    assert compute_max_error(fit.transform(X).A, A) < 0.03


@for_both_solvers
def test_plausible_imputed_values_get_no_ridge(model):
    X, _ = shifting_profiles((10, 20, 16), noise=0.03)
    X[[1, 4, 7], [3, 9, 12], 1:] = np.nan

    fit = model.fit(X, rank=2)

    assert fit.objective == pytest.approx(np.nansum((X - fit.reconstruct()) ** 2) / 2, rel=1e-10)


@pytest.mark.slow
@for_both_solvers
def test_amino_acid_concentrations_are_recovered_without_the_scatter_region(model, shared):
    X, is_scatter, concentrations = load_amino_acids(shared)

    fit = model.fit(np.where(is_scatter, np.nan, X), rank=3)

    assert compute_max_error(fit.A, concentrations) < 0.06
    assert abs(np.array(fit.reconstruct())[:, is_scatter]).max() < 0.5 * X.max()


@pytest.mark.slow
@for_both_solvers
def test_amino_acid_concentrations_are_recovered_with_empty_rows(model, shared):
    X, _, concentrations = load_amino_acids(shared)
    X[0, :5] = np.nan
    X[3, -5:] = np.nan
    assert compute_max_error(model.fit(X, rank=3).A, concentrations) < 0.04
