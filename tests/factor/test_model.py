"""A factor analysis fit, compared with dense formulas and with the true parameters of simulated data."""

import dataclasses
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA

import steadfact as sf
from steadfact.factor import scheduling

MODEL = sf.FactorAnalysis()


@pytest.fixture(scope="module")
def fit(table):
    return MODEL.fit(table, rank=3)


def compute_dense_covariance(fit):
    return fit.loadings @ fit.loadings.T + np.diag(fit.noise_variance)


def compute_rounded_ones(table):
    """Return a column that equals 1 up to rounding error."""
    return table["a"] / table["b"] * table["b"] / table["a"]


def test_fit_recovers_true_loadings(fit, planted_loadings):
    assert sf.factor_match_score(fit, planted_loadings) > 0.99


def test_likelihood_and_scores_match_dense_formulas(fit, table):
    covariance = compute_dense_covariance(fit)
    log_likelihood = multivariate_normal(table.mean(), covariance).logpdf(table).sum()
    gain = np.linalg.solve(covariance, fit.loadings)
    scores = (table - table.mean()).to_numpy() @ gain

    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-7)
    assert_allclose(fit.transform(table), scores, atol=1e-10)
    assert_allclose(fit.reconstruct(table), scores @ fit.loadings.T + fit.mean, atol=1e-10)
    assert_allclose(fit.latent_covariance, np.eye(3) - fit.loadings.T @ gain, atol=1e-10)


def test_transform_matches_columns_by_label(fit, table):
    reordered = table.iloc[:, ::-1].assign(extra="text")
    assert_array_equal(fit.transform(reordered), fit.transform(table.to_numpy()))
    with pytest.raises(ValueError, match=r"lacks \['c'\]"):
        fit.transform(table.drop(columns="c"))


def test_fit_covariance_applies_no_bias_correction(fit, table):
    covariance_fit = MODEL.fit_covariance(table.cov(ddof=0), n=len(table), rank=3)
    assert covariance_fit.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-7)
    assert_allclose(covariance_fit.loadings, fit.loadings, atol=1e-6)


def test_rotation_preserves_covariance_and_unrotated_fit_is_canonical(fit, table):
    unrotated = sf.FactorAnalysis(rotation=None).fit(table, rank=3)
    assert_allclose(compute_dense_covariance(unrotated), compute_dense_covariance(fit), atol=1e-9)
    precision = unrotated.loadings.T @ (unrotated.loadings / unrotated.noise_variance[:, None])
    assert_allclose(precision, np.diag(np.diag(precision)), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_fit_is_invariant_to_scale_offset_and_permutation(fit, table, seed):
    rng = np.random.default_rng(seed)
    column_order = rng.permutation(9)
    scales = 10 ** rng.uniform(-9, 9, 9)
    transformed = ((table + 1e6) * scales).iloc[rng.permutation(len(table)), column_order]

    actual = MODEL.fit(transformed, rank=3, seed=seed)

    assert_allclose(actual.standardized_loadings, fit.standardized_loadings[column_order], atol=1e-6)
    assert actual.log_likelihood == pytest.approx(fit.log_likelihood - len(table) * np.log(scales).sum())


@pytest.mark.parametrize("constant_column", [0.1, compute_rounded_ones], ids=["exact", "rounded"])
def test_constant_column_is_reported_and_excluded(fit, table, constant_column):
    actual = MODEL.fit(table.assign(constant=constant_column), rank=3)
    assert actual.constant == ["constant"]
    assert not actual.loadings[-1].any()
    assert actual.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-6)


def test_duplicate_columns_are_heywood_cases(table):
    assert MODEL.fit(table.assign(duplicate=table["a"]), rank=3).heywood == ["a", "duplicate"]


@pytest.mark.parametrize("rank", [1, 4, 11])
def test_isotropic_noise_matches_pca(rank):
    Y = load_wine().data
    pca = PCA(rank, svd_solver="full").fit(Y)
    # scikit-learn divides by n − 1.
    correction = (len(Y) - 1) / len(Y)

    fit = sf.FactorAnalysis(noise="isotropic", rotation=None).fit(Y, rank)

    assert_allclose(abs(np.diag(pca.components_ @ fit.loadings)), np.linalg.norm(fit.loadings, axis=0))
    assert_allclose(fit.noise_variance, pca.noise_variance_ * correction, rtol=1e-6)
    assert_allclose(fit.covariance(), pca.get_covariance() * correction, rtol=1e-4, atol=1e-6)


def test_simulated_rows_have_fitted_moments(table):
    fit = sf.FactorAnalysis(rotation="promax").fit(table.assign(j=table["a"] + table["e"] ** 2 / 9), rank=3)
    rows = fit.simulate(200_000, seed=1)
    assert rows.equals(fit.simulate(200_000, seed=1))
    assert abs((rows.mean() - fit.mean) / fit.scale).max() < 0.01
    assert abs((rows.cov() - fit.covariance()) / np.outer(fit.scale, fit.scale)).max(axis=None) < 0.015


def test_loadings_table_groups_variables_by_factor(table):
    fit = MODEL.fit(table[list("adgbehcfi")], rank=3)
    grouped = fit.loadings_table(hide_below=0.3)
    groups = ["".join(sorted(grouped.index[start : start + 3])) for start in (0, 3, 6)]
    assert sorted(groups) == ["abc", "def", "ghi"]
    assert_array_equal(grouped[fit.factor_names].notna(), np.kron(np.eye(3), np.ones((3, 1))))
    assert_array_equal(fit.loadings_table("raw").loc[fit.variables, fit.factor_names], fit.loadings)


def test_collinear_columns_give_nan_chi_square_and_a_message(table):
    fit = MODEL.fit(table.assign(total=table.sum(axis=1)).round(5), rank=3)
    assert np.isnan(fit.statistics.chi_square)
    assert "collinear" in str(fit)
    assert json.loads(json.dumps(fit.to_dict(), allow_nan=False))["statistics"]["rmsea"] is None


def test_fit_is_picklable_and_independent_of_later_input_mutation(fit, table):
    Y = table.to_numpy(copy=True)
    array_fit = MODEL.fit(Y, rank=3)
    Y[:] = 0
    unpickled = pickle.loads(pickle.dumps(array_fit))
    assert unpickled.statistics.chi_square == pytest.approx(fit.statistics.chi_square)


def test_reaching_max_iter_warns(table):
    with pytest.warns(sf.FitWarning, match="max_iter"):
        assert not sf.FactorAnalysis(max_iter=8).fit(table, rank=3).converged


def test_fit_is_immutable(fit):
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.log_likelihood = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.uniquenesses[0] = 0


def test_study_scores_do_not_depend_on_group_size(table, table_study, monkeypatch):
    monkeypatch.setattr(scheduling, "_MAX_GROUP_BYTES", 0)
    assert sf.select_rank(MODEL, table, range(1, 5), folds=4, repeats=3).scores.equals(table_study.scores)


def test_starts_above_the_limit_are_rejected():
    with pytest.raises(ValueError, match="starts must be at most 10,000; got 1,000,000"):
        sf.FactorAnalysis(starts=10**6)
