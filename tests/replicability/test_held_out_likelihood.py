"""The held-out log-likelihood that the default rule uses."""

import numpy as np
import pytest
from scipy.linalg import helmert
from scipy.stats import multivariate_normal

from steadfact.metrics.held_out_likelihood import compute_held_out_gain, has_constant_row_sum
from steadfact.parafac2.rank_criteria import compute_held_out_score
from tests.oracles import mask_random_cells


def integrate_log_density_along_ray(row, covariance):
    """Return the log density of the direction of a row's observed cells, up to a constant."""
    is_observed = ~np.isnan(row)
    radii = np.linspace(0, 40, 20001)[1:]
    normal = multivariate_normal(cov=covariance[np.ix_(is_observed, is_observed)])
    densities = normal.pdf(radii[:, None] * row[is_observed])
    return np.log(densities @ radii ** (is_observed.sum() - 1))


def test_rows_with_constant_sum_are_scored_on_their_contrasts():
    rng = np.random.default_rng(0)
    W = rng.normal(size=(5, 2))
    rows = rng.normal(size=(9, 5))
    rows -= rows.mean(1, keepdims=True)
    contrasts = helmert(5)

    expected = compute_held_out_gain(rows @ contrasts.T, contrasts @ W, np.full(4, 0.3))

    assert has_constant_row_sum(rows + 3)
    assert not has_constant_row_sum(rows[:, 1:] + 1e6)
    assert compute_held_out_gain(rows, W, np.full(5, 0.3), np.ones(5)) == pytest.approx(expected, abs=1e-5)


def test_gain_matches_numerical_integration_and_ignores_row_norms():
    rng = np.random.default_rng(0)
    W = rng.normal(size=(5, 2))
    sigma2 = rng.uniform(0.5, 2, 5)
    rows = mask_random_cells(rng.normal(size=(6, 5)), 0.2)
    rescaled_rows = rows * np.logspace(-5, 5, 6)[:, None]

    expected = sum(
        integrate_log_density_along_ray(row, W @ W.T + np.diag(sigma2))
        - integrate_log_density_along_ray(row, np.eye(5))
        for row in rows
    )

    assert compute_held_out_gain(rows, W, sigma2) == pytest.approx(expected, abs=1e-3)
    assert compute_held_out_gain(rescaled_rows, W, sigma2) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_parafac2_score_matches_gain_under_true_covariance(missing_fraction):
    rng = np.random.default_rng(0)
    C = rng.uniform(size=(12, 2))
    component_scales = [3, 1]
    complete_rows = rng.normal(size=(6000, 2)) * component_scales @ C.T + rng.normal(size=(6000, 12))
    test_rows, train_rows = np.split(mask_random_cells(complete_rows, missing_fraction), [2000])

    expected = compute_held_out_gain(test_rows, C * component_scales, np.ones(12))

    assert compute_held_out_score(train_rows, test_rows, C) == pytest.approx(expected, rel=0.005)
    assert np.isnan(compute_held_out_score(train_rows, test_rows, np.eye(12)))
