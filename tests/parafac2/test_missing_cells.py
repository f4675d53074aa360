"""PARAFAC2 on data with missing cells."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import steadfact as sf
from steadfact.data.simulate import shifting_peaks, shifting_profiles
from tests.parafac2.support import assert_feasible, compute_relative_error, for_both_solvers


@for_both_solvers
def test_missing_cells_rows_and_blocks_are_imputed(model):
    X, (A, B, C) = shifting_profiles(noise=0.1)
    incomplete = np.where(np.random.default_rng(0).uniform(size=X.shape) < 0.3, np.nan, X)
    incomplete[:5, 3:9, :15] = np.nan
    incomplete[7, 4] = np.nan
    true_missing_values = np.where(np.isnan(incomplete), B * A[:, None] @ C.T, np.nan)

    fit = model.fit(incomplete, rank=2)

    assert sf.factor_match_score(fit.C, C) > 0.99
    assert fit.relative_error == pytest.approx(compute_relative_error(incomplete, fit.reconstruct()))
    assert fit.diagnostics.loss_history.iloc[-1] == pytest.approx(fit.objective, rel=1e-5)
    assert compute_relative_error(true_missing_values, fit.reconstruct()) < 0.1
    assert "1 row(s) were never observed" in repr(fit)
    assert len(fit.components()["fms"][1].values) == 25 * 20 - 1
    assert_feasible(fit)


@for_both_solvers
@pytest.mark.parametrize("seed", range(5))
def test_unobserved_baseline_rows_do_not_inflate_A(model, seed):
    X, _ = shifting_peaks((25, 20, 35), rank=2, noise=0.01)
    incomplete = X.copy()
    incomplete[0, [0, 1, -2, -1]] = np.nan
    incomplete[1, 0, :2] = np.nan
    expected = model.fit(X, rank=2, seed=seed).A
    assert_allclose(model.fit(incomplete, rank=2, seed=seed).A, expected, rtol=0.01, atol=1e-3)
