"""Invariants of all rotations, and the named rotations that R's results do not cover."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

import steadfact as sf
from steadfact.factor.rotation.rotate import ROTATIONS, rotate_loadings


def rotate_single_fit(W, uniquenesses, rotation):
    rotated, _ = rotate_loadings(W[None], uniquenesses[None], rotation)
    return rotated[0]


@pytest.mark.parametrize("rotation", ROTATIONS)
def test_rotation_preserves_implied_distribution(table, rotation):
    Y = table.assign(constant=1)
    unrotated = sf.FactorAnalysis(rotation=None).fit(Y, rank=3)

    fit = sf.FactorAnalysis(rotation=rotation).fit(Y, rank=3)

    assert_allclose(fit.covariance(), unrotated.covariance(), atol=1e-9)
    assert_allclose(fit.communalities, unrotated.communalities, atol=1e-9)
    assert_allclose(fit.reconstruct(Y), unrotated.reconstruct(Y), atol=1e-9)
    assert fit.variance_explained()["variance"].sum() == pytest.approx(unrotated.communalities.sum())
    assert_allclose(np.diag(fit.factor_correlation), 1)


@pytest.mark.parametrize("rotation", [name for name in ROTATIONS if name != "triangular"])
@pytest.mark.parametrize(("variable_count", "rank"), [(12, 4), (60, 5)])
def test_result_is_invariant_to_initial_rotation_and_variable_order(rotation, variable_count, rank):
    rng = np.random.default_rng(0)
    W = rng.normal(size=(variable_count, rank)) / 3
    uniquenesses = rng.uniform(0.2, 1, variable_count)
    order = rng.permutation(variable_count)
    transformed_W = W[order] @ ortho_group.rvs(rank, random_state=0)

    rotated = rotate_single_fit(W, uniquenesses, rotation)

    assert_allclose(
        rotate_single_fit(transformed_W, uniquenesses[order], rotation), rotated[order], atol=1e-6
    )
    assert (rotated.sum(0) > 0).all()
    assert (np.diff((rotated**2).sum(0)) < 0).all()


@pytest.mark.parametrize("variable_count", [8, 40])
def test_quartimax_criterion_exceeds_random_search(variable_count):
    W = np.random.default_rng(0).normal(size=(variable_count, 3))

    rotated = rotate_single_fit(W, np.ones(variable_count), "quartimax")

    normalized = rotated / np.linalg.norm(rotated, axis=1)[:, None]
    candidates = normalized @ ortho_group.rvs(3, 20_000, random_state=0)
    margin = (normalized**4).sum() - (candidates**4).sum((1, 2)).max()
    assert 0 < margin < 0.01 * variable_count


def test_triangular_rotation_matches_cholesky_factor(table):
    W = sf.FactorAnalysis(rotation="triangular").fit(table, rank=3).standardized_loadings

    assert_allclose(W[:3], np.linalg.cholesky(W[:3] @ W[:3].T), atol=1e-10)
    assert not np.triu(W, 1).any()


@pytest.mark.parametrize(
    "rotation", [*ROTATIONS, sf.Target(np.tril(np.ones((20, 4))), oblique=True)], ids=str
)
def test_batch_matches_single_fits(rotation):
    W = np.random.default_rng(0).normal(size=(5, 20, 4)) / 3
    uniquenesses = np.ones((5, 20))
    W[1, 2] = 0
    # An oblique target does not allow a zero factor.
    if isinstance(rotation, str):
        W[3, :, 1] = 0

    rotated, _ = rotate_loadings(W, uniquenesses, rotation)

    for index in range(len(W)):
        assert_allclose(rotated[index], rotate_single_fit(W[index], uniquenesses[index], rotation), atol=1e-7)


@pytest.mark.parametrize("rotation", ["varimax", "oblimin", None])
def test_signs_of_bipolar_factors_do_not_follow_rounding(rotation):
    # Each column sums to zero. The second has two entries of the largest magnitude.
    W = np.array([[0.9, 0], [-0.5, 0], [-0.4, 0], [0, 0.3], [0, 0.6], [0, -0.6], [0, -0.3]])
    rng = np.random.default_rng(0)

    for seed in range(8):
        perturbed_W = (W + 1e-7 * rng.normal(size=W.shape)) @ ortho_group.rvs(2, random_state=seed)
        assert_allclose(rotate_single_fit(perturbed_W, 1 - (W**2).sum(1), rotation), W, atol=1e-4)


@pytest.mark.parametrize("noise", ["diagonal", "isotropic"])
def test_signs_after_a_centered_log_ratio_do_not_depend_on_the_seed_or_row_order(noise):
    rng = np.random.default_rng(0)
    contrast = np.array([1, 2, 0.5, -0.5, -2, -1])
    log_abundances = rng.normal(size=(200, 1)) * contrast + 0.5 * rng.normal(size=(200, 6))
    # Mirrored columns get equal variances, so the standardized loadings sum to zero too.
    abundances = np.exp(np.vstack([log_abundances, log_abundances[:, ::-1]]))
    model = sf.FactorAnalysis(noise=noise)

    for seed in range(6):
        fit = model.fit(rng.permutation(abundances), rank=1, seed=seed, preprocess=sf.preprocess.CLR())
        assert_allclose(np.sign(fit.loadings).ravel(), np.sign(contrast))
