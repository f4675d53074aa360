"""Sufficient statistics and compressed rows, compared with NumPy's moments and a dense likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from steadfact.factor.missing_patterns import compress_rows
from steadfact.factor.sufficient_statistics import RowSubset, compute_statistics
from tests.oracles import compute_row_log_densities, mask_random_cells


@pytest.mark.parametrize("shape", [(60, 5), (12, 30)], ids=["tall", "wide"])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_subset_statistics_match_numpy(shape, missing_fraction):
    Y = mask_random_cells(np.random.default_rng(0).normal(1e3, 2, shape), missing_fraction)
    row_indices = np.arange(1, len(Y), 2)
    rows = Y[row_indices]
    imputed = np.where(np.isnan(rows), np.nanmean(rows, 0), rows)

    statistics = compute_statistics(RowSubset.from_matrix(Y)._replace(row_indices=row_indices))

    assert statistics.n == len(rows)
    assert_allclose(statistics.mean, np.nanmean(rows, 0))
    assert_allclose(statistics.scale, np.nanstd(rows, 0))
    assert_allclose(statistics.observed_fraction, np.isfinite(rows).mean(0))
    correlation = statistics.rows.T @ statistics.rows / len(statistics.rows)
    assert_allclose(correlation, np.corrcoef(imputed.T), atol=1e-10)


def test_compressed_rows_have_same_likelihood():
    rng = np.random.default_rng(0)
    Y = rng.normal(size=(100, 4))
    Y[:40, 0] = np.nan
    Y[40:43, 1] = np.nan
    mean = rng.normal(size=4)
    covariance = np.cov(rng.normal(size=(4, 20)))

    rows = compress_rows(Y.copy())

    # The two frequent patterns need D + 1 rows each, and the three other rows are unchanged.
    assert len(rows.values) == 2 * 5 + 3
    log_likelihood = 0
    for values, weight in zip(rows.values, rows.weights, strict=True):
        is_observed = ~np.isnan(values)
        deviation = (values - weight * mean)[is_observed]
        density = multivariate_normal(cov=covariance[np.ix_(is_observed, is_observed)])
        log_normalizer = density.logpdf(np.zeros_like(deviation))
        log_likelihood += density.logpdf(deviation) + (weight**2 - 1) * log_normalizer
    assert log_likelihood == pytest.approx(compute_row_log_densities(Y, mean, covariance).sum())
