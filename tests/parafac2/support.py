"""Models, data and independent checks that several PARAFAC2 test modules use."""

import numpy as np
import pytest

import steadfact as sf
from steadfact.protocol import Job

NON_NEGATIVE = sf.Parafac2(non_negative=True)
UNCONSTRAINED = sf.Parafac2()
# The non-negative model uses AO-ADMM, and the unconstrained model uses ALS.
for_both_solvers = pytest.mark.parametrize("model", [NON_NEGATIVE, UNCONSTRAINED], ids=["AO-ADMM", "ALS"])


def compute_relative_error(slices, reconstruction):
    X = np.vstack(slices)
    return np.sqrt(np.nansum((X - np.vstack(reconstruction)) ** 2) / np.nansum(X**2))


def assert_feasible(fit):
    cross_products = np.array([B.T @ B for B in fit.B])
    mean = cross_products.mean(0)
    assert np.linalg.norm(cross_products - mean, axis=(1, 2)).max() < 1e-3 * np.linalg.norm(mean)
    for mode in fit.non_negative:
        assert np.vstack(getattr(fit, mode)).min() >= 0


def simulate_ragged_signed_slices(seed):
    """Return slices and the true C. Correlated profiles make a wrong sign in A a common local optimum."""
    rng = np.random.default_rng(seed)
    Delta = np.linalg.cholesky(0.4 * np.eye(3) + 0.6).T
    C = rng.normal(size=(12, 3))
    slices = [
        np.linalg.qr(rng.normal(size=(row_count, 3))).Q @ Delta * rng.uniform(0.3, 1.5, 3) @ C.T
        for row_count in range(5, 65, 4)
    ]
    return [X + 0.05 * X.std() * rng.normal(size=X.shape) for X in slices], C


def fit_subset(model, data, rank, slice_indices):
    """Fit some of the slices through the protocol, as a study does."""
    problem = model.prepare(data)
    job = Job(rank=rank, keep=slice_indices, seed=0)
    ((_, run),) = problem.solve([job])
    return problem.result(job, run)
