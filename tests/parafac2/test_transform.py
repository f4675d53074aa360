"""Fits of new slices under an existing fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import steadfact as sf
from steadfact import constraints as c
from steadfact.data.simulate import shifting_peaks
from tests.parafac2.support import for_both_solvers

PEAKS, TRUE_FACTORS = shifting_peaks((6, 14, 8), rank=2)


@for_both_solvers
def test_transform_recovers_training_and_new_slices(model, tensor):
    fit = model.fit(tensor, 2)
    assert_allclose(fit.transform(tensor).A, fit.A, atol=1e-3)
    assert not fit.transform(0 * tensor).A.any()

    expected_A = np.random.default_rng(0).uniform(0.01, 0.5, (25, 2))
    expected_A[0] = 0
    new_slices = np.array(fit.B)[::-1, ::-1] * (expected_A * fit.weights)[:, None] @ fit.C.T
    new_fit = fit.transform(new_slices)
    assert_allclose(new_fit.A, expected_A, atol=1e-4)
    assert_allclose(new_fit.C, fit.C)
    assert_allclose(new_fit.B[1].T @ new_fit.B[1], fit.B[0].T @ fit.B[0], atol=1e-4)


@for_both_solvers
def test_transform_rejects_wrong_shapes(model, tensor):
    fit = model.fit(tensor, 2)
    with pytest.raises(ValueError, match="34 columns"):
        fit.transform(tensor[:, :, 1:])
    with pytest.raises(ValueError, match="fewer than the rank"):
        fit.transform(tensor[0, :1])


@pytest.mark.slow
@pytest.mark.parametrize("A_constraint", [c.L2Ball(1), c.Simplex()], ids=repr)
def test_transform_reproduces_the_shrinkage_of_A(A_constraint):
    constraints = {"A": A_constraint, "B": c.Smoothness(0.02), "C": c.L2Ball(1)}
    fit = sf.Parafac2(non_negative=True, constraints=constraints).fit(PEAKS, 2)
    assert_allclose(fit.transform(PEAKS).A, fit.A, atol=1e-3)


@pytest.mark.slow
def test_transform_preserves_exemptions_and_zero_components():
    A, B, C = TRUE_FACTORS
    # The first column is signed, so it is exempt from non-negativity. The third component is zero.
    fixed_A = np.column_stack([A[:, 0] * [1, -1, 1, -1, 1, 1], np.full(6, np.nan), np.zeros(6)])
    data = B * np.column_stack([fixed_A[:, 0], A[:, 1]])[:, None] @ C.T
    model = sf.Parafac2(non_negative=True, constraints={"A": c.Fixed(fixed_A)}, tol=1e-4)
    fit = model.fit(data + PEAKS / 100, 3)
    assert_allclose(fit.transform(data).A, fit.A, atol=0.02)
    new_fit = fit.transform(data + 0.01)
    assert_allclose(new_fit.to_matcouply().to_matrices(), new_fit.reconstruct(), atol=1e-12)
