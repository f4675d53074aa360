"""Signs of components whose columns sum to zero."""

from itertools import permutations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import steadfact as sf
from steadfact.constraints import Unimodal
from steadfact.data.simulate import shifting_profiles
from tests.parafac2.support import UNCONSTRAINED

# Each column sums to zero, and its entry of the largest magnitude is positive.
CONTRASTS = np.array([[5, -1], [-2, -2], [-1, 6], [1, -3], [-2, 2], [-1, -2.0]])


def normalize(matrix):
    return matrix / np.linalg.norm(matrix, axis=0)


@pytest.mark.parametrize("seed", range(4))
def test_signs_after_a_centered_log_ratio_do_not_depend_on_the_seed(seed):
    _, (A, B, _) = shifting_profiles((12, 10, 6), seed=3)
    log_abundances = B * (A * [1, 0.3])[:, None] @ CONTRASTS.T
    log_abundances += 0.01 * np.random.default_rng(0).normal(size=log_abundances.shape)

    fit = UNCONSTRAINED.fit(np.exp(log_abundances), rank=2, seed=seed, preprocess=sf.preprocess.CLR())

    assert_allclose(fit.C, normalize(CONTRASTS), atol=0.05)


@pytest.mark.parametrize("cosine", [0, 0.5])
@pytest.mark.parametrize(
    "A",
    [
        CONTRASTS[:, ::-1],
        np.array([[2, 1], [2, -1], [1, 2], [1, -2.0]]),
        np.array([[1, -1], [2, -2], [3, -3.0]]),
    ],
    ids=["zero column sums", "orthogonal columns", "zero row sums"],
)
def test_equivalent_decompositions_get_the_same_signs(A, cosine):
    rng = np.random.default_rng(0)
    Delta = np.linalg.cholesky([[1, cosine], [cosine, 1]]).T
    B = np.linalg.qr(rng.normal(size=(len(A), 5, 2))).Q @ Delta
    # The weights differ enough to fix the order of the components.
    C = normalize(CONTRASTS) * [1.001, 1]
    X = B * A[:, None] @ C.T
    expected = sf.Parafac2Fit.from_matcouply((A, B, C), X)

    for order, A_signs, C_signs in product(permutations(range(2)), *[list(product([1, -1], repeat=2))] * 2):
        signs = rng.choice([-1, 1], (len(A), 1)) * A_signs
        factors = [A * signs, B * signs[:, None] * C_signs, C * C_signs]
        perturbed = [factor[..., order] + 1e-9 * rng.normal(size=factor.shape) for factor in factors]

        fit = sf.Parafac2Fit.from_matcouply(tuple(perturbed), X)

        assert_allclose(fit.A, expected.A, atol=1e-6)
        assert_allclose(fit.B, expected.B, atol=1e-6)
        assert_allclose(fit.C, normalize(CONTRASTS), atol=1e-6)


def test_transform_recovers_the_signs_of_A_when_profiles_sum_to_zero():
    rng = np.random.default_rng(0)
    peak = np.exp(-(np.linspace(-4, 4, 15) ** 2))
    B = np.tile((peak - peak.mean())[:, None], (8, 1, 1))
    A = rng.uniform(0.5, 1.5, (8, 1)) * np.resize([1, 1, -1], (8, 1))
    C = rng.uniform(size=(6, 1))
    X = B * A[:, None] @ C.T
    fit = sf.Parafac2(constraints={"B": Unimodal()}).fit(X, rank=1, init=(A, B, C))

    assert_allclose(fit.transform(X).A, normalize(A), atol=1e-3)
