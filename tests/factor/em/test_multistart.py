"""The adaptive multistart search finds the best of several optima, within its resource limits."""

import tracemalloc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import FactorAnalysis as SklearnFactorAnalysis
from threadpoolctl import threadpool_info, threadpool_limits

import steadfact as sf
from tests.oracles import mask_random_cells

MODEL = sf.FactorAnalysis()


@pytest.mark.parametrize("missing_fraction", [0, 0.02, 0.1])
def test_search_finds_factor_of_near_duplicate_columns(table, missing_fraction):
    """Their eigenvalue is the smallest of the three, and mean imputation lowers their correlation."""
    noise = np.random.default_rng(0).normal(size=(400, 2))
    Y = table.assign(g=table["a"] + 1.5 * noise[:, 0], h=noise[:, 1], i=noise[:, 1] + noise[::-1, 0] / 100)
    assert MODEL.fit(mask_random_cells(Y, missing_fraction), rank=1).uniquenesses[-2:].max() < 1e-3


def test_search_finds_factor_of_near_duplicate_columns_in_wide_data():
    rng = np.random.default_rng(0)
    Y = rng.normal(size=(30, 1)) + rng.normal(size=(30, 60))
    Y[:, :3] = Y[:, [3]] + rng.normal(size=(30, 3)) / 100
    assert MODEL.fit(Y, rank=2).uniquenesses[:4].max() < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_likelihood_with_equally_strong_factors_is_at_least_sklearn_likelihood(seed):
    rng = np.random.default_rng(seed)
    W = np.eye(8)[np.arange(40) % 8] * rng.uniform(0.5, 0.85, (40, 1))
    Y = rng.normal(size=(1000, 8)) @ W.T + rng.normal(size=(1000, 40)) * np.sqrt(1 - (W**2).sum(1))
    for rank in (2, 4):
        assert MODEL.fit(Y, rank).log_likelihood > SklearnFactorAnalysis(rank).fit(Y).loglike_[-1] - 1e-6


def test_large_signal_from_few_variables_does_not_stop_search():
    """A highly correlated cluster has a large signal, but another cluster can gain more likelihood."""
    rng = np.random.default_rng(0)
    clusters = np.repeat([0, 1, 2], [5, 4, 12])
    noise_std = np.array([0.1, 0.02, 0.6])[clusters]
    for excluded_cluster in (1, 2):
        all_columns = rng.normal(size=(500, 3))[:, clusters] + rng.normal(size=(500, 21)) * noise_std
        Y = all_columns[:, clusters != excluded_cluster]
        expected = sf.FactorAnalysis(starts=100).fit(Y, rank=1).log_likelihood
        assert MODEL.fit(Y, rank=1).log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize("missing_fraction", [0, pytest.param(0.15, marks=pytest.mark.slow)])
def test_gpu_batch_layout_gives_same_fit(table, missing_fraction, monkeypatch):
    Y = mask_random_cells(table, missing_fraction)
    expected = MODEL.fit(Y, rank=2)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_allclose(MODEL.fit(Y, rank=2).loadings, expected.loadings, atol=1e-6)


def test_wide_data_allocate_no_variables_by_variables_matrix():
    D = 6000
    rng = np.random.default_rng(0)
    Y = rng.normal(size=(20, 2)) @ rng.normal(size=(2, D)) + rng.normal(size=(20, D))

    tracemalloc.start()
    try:
        fit = MODEL.fit(Y, rank=2)
        fit.to_dict()
        fit.reconstruct(Y)
        fit.log_density(Y)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak_bytes < D**2


def test_blas_thread_count_is_restored_after_success_and_error(table):
    with threadpool_limits(2, "blas"):
        expected = threadpool_info()
        MODEL.fit(table, rank=3)
        with pytest.raises(ValueError, match="target"):
            sf.FactorAnalysis(rotation=sf.Target(np.eye(2))).fit(table, rank=2)
        assert threadpool_info() == expected
