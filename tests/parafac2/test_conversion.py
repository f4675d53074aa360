"""Conversion from and to other libraries' decompositions, and the sign convention of imported factors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tensorly.decomposition import parafac2
from tensorly.parafac2_tensor import parafac2_to_slices

import steadfact as sf
from steadfact.data.simulate import shifting_profiles


def test_export_preserves_the_model(rank_three_fit, tensor):
    fit = rank_three_fit
    assert_allclose(parafac2_to_slices(fit.to_tensorly()), fit.reconstruct(), atol=1e-4)
    assert_allclose(fit.to_matcouply().to_matrices(), fit.reconstruct(), atol=1e-12)
    assert_allclose(sf.Parafac2Fit.from_matcouply(fit.to_matcouply(), tensor).weights, fit.weights)


def test_import_from_tensorly_preserves_the_error_and_checks_shapes(tensor):
    decomposition, errors = parafac2(tensor, 2, random_state=0, return_errors=True)
    fit = sf.Parafac2Fit.from_tensorly(decomposition, tensor)
    assert fit.relative_error == pytest.approx(errors[-1])
    assert "convergence is unknown" in repr(fit)
    with pytest.raises(ValueError, match="does not match the data"):
        sf.Parafac2Fit.from_tensorly(decomposition, tensor[1:])


def test_import_rejects_unequal_cross_products(rank_three_fit, tensor):
    with pytest.raises(ValueError, match="not PARAFAC2"):
        sf.Parafac2Fit.from_matcouply((rank_three_fit.A, tensor[:, :, :3], rank_three_fit.C), tensor)


def test_sign_convention_preserves_the_model(tensor):
    rng = np.random.default_rng(0)
    _, (A, _, C) = shifting_profiles()
    B = np.linalg.qr(rng.normal(size=(25, 20, 2))).Q
    signs = rng.choice([-1, 1], A.shape)

    orthogonal = sf.Parafac2Fit.from_matcouply((A * signs, B * signs[:, None], -C), tensor)
    assert min(orthogonal.A.min(), orthogonal.C.min()) > 0
    assert_allclose(orthogonal.reconstruct(), -(B * A[:, None]) @ C.T, atol=1e-12)

    # Correlated profiles can flip only together.
    correlated = sf.Parafac2Fit.from_matcouply((A * signs, B @ [[1, 0.5], [0, 1]], C), tensor)
    assert correlated.diagnostics.feasibility_gaps["parafac2"] < 1e-12
    assert (correlated.A @ correlated.weights).min() > 0 > correlated.A.min()
