"""The diagnostics of a fit against TLViz and dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tlviz import factor_tools, model_evaluation, outliers

import steadfact as sf
from tests.parafac2.support import UNCONSTRAINED


def test_diagnostics_equal_tlviz(rank_three_fit, tensor):
    fit = rank_three_fit
    diagnostics = fit.diagnostics
    expected_core_consistency = model_evaluation.core_consistency(*fit.projected(tensor))
    assert diagnostics.core_consistency == pytest.approx(expected_core_consistency, abs=0.01)
    assert diagnostics.degeneracy == pytest.approx(factor_tools.degeneracy_score(fit.to_tlviz()))
    assert_allclose(diagnostics.slices["leverage"], outliers.compute_leverage(fit.A))
    assert_allclose(diagnostics.variables["leverage"], outliers.compute_leverage(fit.C))


def test_diagnostics_equal_dense_formulas(rank_three_fit, tensor):
    fit = rank_three_fit
    diagnostics = fit.diagnostics
    residuals = tensor - fit.reconstruct()
    assert_allclose(fit.residuals(tensor), residuals)
    assert diagnostics.explained_variance == pytest.approx(1 - (residuals**2).sum() / (tensor**2).sum())
    assert_allclose(diagnostics.component_variance, fit.weights**2 / (tensor**2).sum())
    assert_allclose(diagnostics.variables["squared_error"], (residuals**2).sum((0, 1)))
    assert_allclose(
        diagnostics.slices["explained_variance"], 1 - (residuals**2).sum((1, 2)) / (tensor**2).sum((1, 2))
    )
    assert max(diagnostics.feasibility_gaps.values()) <= 1e-5


def test_starts_and_loss_history_agree_with_the_objective(rank_three_fit):
    fit = rank_three_fit
    history = fit.diagnostics.loss_history
    assert fit.diagnostics.starts["objective"].min() == pytest.approx(fit.objective)
    assert history.index[-1] == fit.iterations
    assert history.iloc[-1] == pytest.approx(fit.objective)


def test_all_starts_agree_only_at_the_true_rank(rank_two_fit, rank_three_fit):
    assert rank_two_fit.diagnostics.starts_at_best == 5
    assert rank_three_fit.diagnostics.starts_at_best < 5


def test_degenerate_fit_warns(tensor):
    # Two nearly equal components with opposite signs.
    rng = np.random.default_rng(0)
    slice_count, row_count, column_count = tensor.shape
    A = abs(rng.normal(size=(slice_count, 1)) * [1, 1]) + 1
    B = rng.normal(size=(row_count, 1)) * [1, 1]
    C = rng.normal(size=(column_count, 1)) * [1, -1]
    factors = [matrix + 0.1 * rng.normal(size=matrix.shape) for matrix in (A, B, C)]
    with pytest.warns(sf.FitWarning, match="degenerate"):
        fit = UNCONSTRAINED.fit(np.einsum("ir,jr,kr->ijk", *factors), rank=2)
    assert fit.degenerate
    assert "cancel" in repr(fit)
