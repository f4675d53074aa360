"""The full-information likelihood, compared with lavaan and with dense formulas."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steadfact as sf
from tests.oracles import compute_max_gradient, compute_row_log_densities, mask_random_cells

MODEL = sf.FactorAnalysis()
LAVAAN_NAMES = {
    "aic": "aic",
    "bic": "bic",
    "rmsea": "rmsea",
    "cfi": "cfi",
    "tli": "tli",
    "chi_square": "chisq",
    "degrees_of_freedom": "df",
    "n_parameters": "npar",
}


@pytest.fixture(scope="module")
def incomplete_table(table):
    return mask_random_cells(table, 0.15)


@pytest.fixture(scope="module")
def fit(incomplete_table):
    return MODEL.fit(incomplete_table, rank=3)


@pytest.mark.parametrize("rank", [1, 5, 6])
def test_bfi_fit_matches_lavaan(shared, rank):
    expected = json.loads((shared / "reference/bfi.json").read_text())["fiml"]["fits"][str(rank)]

    fit = MODEL.fit(pd.read_csv(shared / "factor/bfi.csv"), rank)

    assert (fit.n, fit.n_missing, fit.converged) == (2800, 508, True)
    assert fit.log_likelihood == pytest.approx(expected["logl"], abs=1e-5)
    assert_allclose(fit.mean, expected["mean"], atol=1e-4)
    assert_allclose(fit.covariance(), expected["implied_covariance"], atol=1e-4)
    for name, lavaan_name in LAVAAN_NAMES.items():
        assert getattr(fit.statistics, name) == pytest.approx(expected[lavaan_name], rel=1e-7)


def test_fit_is_stationary_and_likelihood_matches_dense_formula(fit, incomplete_table):
    expected = compute_row_log_densities(incomplete_table, fit.mean, fit.covariance()).sum()
    assert fit.log_likelihood == pytest.approx(expected)
    assert compute_max_gradient(incomplete_table, fit) < 1e-3
    assert_allclose(fit.communalities + fit.uniquenesses, 1)


@pytest.mark.parametrize("rotation", ["varimax", "promax"])
def test_scores_and_imputations_match_dense_formulas(incomplete_table, rotation):
    fit = sf.FactorAnalysis(rotation=rotation).fit(incomplete_table, rank=3)
    Y = incomplete_table.to_numpy()
    Phi = fit.factor_correlation
    Sigma = fit.covariance()

    scores = fit.transform(Y)
    bartlett_scores = fit.transform(Y, "bartlett")
    latent_covariances = fit.latent_covariances(Y)
    imputed = fit.impute(Y)

    for i, y in enumerate(Y):
        is_observed = ~np.isnan(y)
        W = fit.loadings[is_observed]
        deviation = (y - fit.mean)[is_observed]
        precision = np.linalg.inv(Sigma[np.ix_(is_observed, is_observed)])
        assert_allclose(scores[i], Phi @ W.T @ precision @ deviation, atol=1e-9)
        assert_allclose(latent_covariances[i], Phi - Phi @ W.T @ precision @ W @ Phi, atol=1e-9)
        assert_allclose(imputed[i], fit.mean + Sigma[:, is_observed] @ precision @ deviation, atol=1e-9)
        weighted = W.T / fit.noise_variance[is_observed]
        assert_allclose(bartlett_scores[i], np.linalg.solve(weighted @ W, weighted @ deviation), atol=1e-6)
    assert_allclose(fit.reconstruct(Y), scores @ fit.loadings.T + fit.mean)
    assert_allclose(fit.log_density(Y), compute_row_log_densities(Y, fit.mean, Sigma), atol=1e-9)
    assert_allclose(fit.latent_covariance, latent_covariances[np.isfinite(Y).all(1)][0])


def test_empty_rows_are_reported_and_ignored(fit, incomplete_table):
    data = incomplete_table.reindex([*incomplete_table.index, "no_values"])

    actual = MODEL.fit(data, rank=3)

    assert (actual.n, actual.empty_rows) == (fit.n, ("no_values",))
    assert "'no_values'" in str(actual)
    assert actual.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-8)
    assert_array_equal(actual.transform(data).loc["no_values"], 0)
    assert actual.transform(data, "bartlett").loc["no_values"].isna().all()
    assert_allclose(actual.latent_covariances(data)[-1], np.eye(3))


def test_row_that_observes_only_constant_columns_is_empty(table):
    data = table.reindex(range(500)).assign(wave=1).set_axis(pd.date_range("2020-01-01", periods=500))
    fit = MODEL.fit(data, rank=3)
    assert (fit.n, fit.mean[-1]) == (400, 1)
    assert fit.statistics.rmsea_interval == pytest.approx(MODEL.fit(table, rank=3).statistics.rmsea_interval)
    assert len(json.loads(json.dumps(fit.to_dict()))["empty_rows"]) == 100


def test_fit_is_invariant_to_scale_offset_permutation_and_constant_column(fit, incomplete_table):
    rng = np.random.default_rng(0)
    column_order = rng.permutation(9)
    scales = 10 ** rng.uniform(-9, 9, 9)
    row_order = rng.permutation(len(incomplete_table))
    transformed = ((incomplete_table + 1e9) * scales).iloc[row_order, column_order]
    constant_with_missing_cells = incomplete_table["a"] * 0 + 0.1

    actual = MODEL.fit(transformed.assign(constant=constant_with_missing_cells), rank=3)

    assert actual.constant == ["constant"]
    assert_allclose(actual.standardized_loadings[:-1], fit.standardized_loadings[column_order], atol=1e-6)
    assert actual.statistics.chi_square == pytest.approx(fit.statistics.chi_square, abs=1e-3)


def test_all_missing_value_representations_give_same_fit(incomplete_table):
    integers = (incomplete_table * 10).round()
    expected = MODEL.fit(integers, rank=3).log_likelihood
    representations = [
        integers.astype("Int64"),
        integers.astype("Float32"),
        np.ma.masked_invalid(integers.to_numpy(np.float32)),
        integers.astype(object).where(integers.notna(), None),
    ]
    for data in representations:
        assert MODEL.fit(data, rank=3).log_likelihood == pytest.approx(expected, abs=1e-8)


def test_cells_missing_at_random_do_not_bias_mean(table):
    censored = table.assign(b=table["b"].where(table["a"] < table["a"].median()))
    observed_mean_bias = abs(censored["b"].mean() - table["b"].mean())

    fit = MODEL.fit(censored, rank=3)

    assert abs(fit.mean[1] - table["b"].mean()) < 0.3 * observed_mean_bias
    assert compute_max_gradient(censored, fit) < 1e-3


def test_pair_never_observed_together_reduces_degrees_of_freedom(table):
    fit = MODEL.fit(table.assign(a=table["a"].iloc[:200], d=table["d"].iloc[200:]), rank=3)
    assert fit.statistics.degrees_of_freedom == 11
    assert 0.001 < fit.statistics.p_value < 1
    assert np.isnan(fit.residual_correlations().loc["a", "d"])


def test_heywood_case_converges(holzinger):
    fit = MODEL.fit(mask_random_cells(holzinger.assign(duplicate=holzinger["x1"]), 0.05), rank=3)
    assert fit.converged
    assert fit.heywood == ["x1", "duplicate"]


def test_wide_data_fit_is_stationary_and_has_no_chi_square(table):
    noise = np.random.default_rng(0).normal(size=(30, 60))
    Y = mask_random_cells(noise + np.tile(table.iloc[:30, :2], 30), 0.1)
    fit = MODEL.fit(Y, rank=2)
    assert compute_max_gradient(Y, fit) < 1e-3
    assert np.isnan(fit.statistics.chi_square)


def test_study_selects_true_rank(incomplete_table):
    study = sf.select_rank(MODEL, incomplete_table, range(2, 5), folds=4, repeats=2)
    assert study.rank == 3
    expected = MODEL.fit(incomplete_table.iloc[study.subsets[1]], 3)
    assert study.subset_fit(3, 1).log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
