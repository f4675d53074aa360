"""Rotation to a target."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import orthogonal_procrustes

import steadfact as sf


def test_complete_target_is_matched_by_label_and_gives_procrustes_solution(table, planted_loadings):
    target = planted_loadings * [1, -1, 1]
    reversed_target = pd.DataFrame(target, table.columns, list("xyz"))[::-1]
    W = sf.FactorAnalysis(rotation=None).fit(table, rank=3).standardized_loadings
    expected_rotation, _ = orthogonal_procrustes(W, target)

    fit = sf.FactorAnalysis(rotation=sf.Target(reversed_target)).fit(table, rank=3)

    assert fit.transform(table).columns.tolist() == list("xyz")
    assert_allclose(fit.standardized_loadings, W @ expected_rotation, atol=1e-8)


def test_labeled_target_with_unlabeled_data_raises(table, planted_loadings):
    model = sf.FactorAnalysis(rotation=sf.Target(pd.DataFrame(planted_loadings, table.columns)))

    with pytest.raises(ValueError, match="columns have none"):
        model.fit(table.to_numpy(), rank=3)


def test_oblique_target_of_zeros_recovers_correlated_factors(planted_loadings):
    Phi = np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]])
    R = planted_loadings @ Phi @ planted_loadings.T
    np.fill_diagonal(R, 1)
    target = sf.Target(np.where(planted_loadings, np.nan, 0), oblique=True)

    fit = sf.FactorAnalysis(rotation=target).fit_covariance(R, n=500, rank=3)

    assert_allclose(fit.standardized_loadings, planted_loadings, atol=1e-6)
    assert_allclose(fit.factor_correlation, Phi, atol=1e-6)
    assert_allclose(fit.structure, planted_loadings @ Phi, atol=1e-6)
