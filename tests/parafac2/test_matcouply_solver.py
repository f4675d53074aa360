"""MatCoupLy as the solver, and the conversions, where TensorLy's defaults do not hold."""

import os
import subprocess
import sys

import numpy as np
import pytest

import steadfact as sf
from steadfact.constraints import L1, L2Ball
from steadfact.data.simulate import shifting_profiles
from steadfact.protocol import Job, Status
from tests.parafac2.support import assert_feasible

# Loading TensorLy's JAX backend sets a global JAX option, so this needs its own process.
JAX_BACKEND_SCRIPT = """
import numpy as np
import tensorly as tl
from numpy.testing import assert_allclose
from tensorly.parafac2_tensor import parafac2_to_slices

import steadfact as sf
from steadfact.constraints import Unimodal
from steadfact.data.simulate import shifting_peaks

X, (_, _, C) = shifting_peaks((4, 12, 5), rank=1, noise=0)
model = sf.Parafac2(non_negative=True, constraints={"B": Unimodal()}, solver="matcouply", starts=1, tol=1e-3)
fit = model.fit(X, 1)
assert_allclose(fit.C, C / np.linalg.norm(C), atol=1e-4)
assert tl.get_backend() == "jax"

assert_allclose(parafac2_to_slices(fit.to_tensorly()), X, atol=1e-2)
assert_allclose(fit.to_matcouply().to_matrices(), X, atol=1e-2)
assert tl.is_tensor(fit.to_tlviz().weights)
cp_tensor, projected = fit.projected(X)
assert tl.is_tensor(projected)
assert_allclose(tl.cp_to_tensor(cp_tensor), projected, atol=1e-2)
assert_allclose(sf.Parafac2Fit.from_tensorly(fit.to_tensorly(), X).weights, fit.weights)
assert_allclose(sf.Parafac2Fit.from_matcouply(fit.to_matcouply(), tl.tensor(X)).weights, fit.weights)
"""


def create_sparse_model(strength, solver):
    constraints = {"B": L1(strength), "AC": L2Ball(1)}
    return sf.Parafac2(non_negative=True, constraints=constraints, solver=solver, starts=1)


def test_solver_and_conversions_work_under_the_jax_backend():
    process = subprocess.run(
        [sys.executable, "-c", JAX_BACKEND_SCRIPT],
        env=os.environ | {"TENSORLY_BACKEND": "jax"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr


def test_zero_row_of_A_does_not_end_the_run():
    X, _ = shifting_profiles((8, 10, 6), [1], seed=81)
    reference = create_sparse_model(0.06, "auto").fit(X, 1)

    fit = create_sparse_model(0.06, "matcouply").fit(X, 1)

    assert fit.converged
    assert_feasible(fit)
    A, B, C = fit.unnormalized
    assert max(np.linalg.norm(A), np.linalg.norm(C)) < 1 + 1e-6
    objective = ((X - np.array(B) * A[:, None] @ C.T) ** 2).sum() / 2 + 0.06 * np.sum(B)
    assert fit.objective == pytest.approx(objective)
    assert objective <= 1.001 * reference.objective


def test_subset_of_zero_slices_gives_a_zero_run():
    X, _ = shifting_profiles((4, 10, 6))
    X[:2] = 0
    problem = sf.Parafac2(solver="matcouply", starts=1, max_iter=50).prepare(X)

    ((_, run),) = problem.solve([Job(rank=1, keep=np.arange(2), seed=0)])

    assert run.status == Status.ZERO
