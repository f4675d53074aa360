"""Factor analysis against the results of R's factanal, fad, GPArotation and psych."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfact as sf

R_MIN_UNIQUENESS = 0.005
REFERENCE_RANKS = {
    "bfi": [1, 5, 6],
    "harman23_cor": [2, 3],
    "harman74_cor": [4, 5, 6],
    "holzinger_swineford": [1, 2, 3, 4],
    "wine": [2, 3],
    "zebrafish_calcium": [2, 5],
}
PROBLEMS = [(dataset, rank) for dataset, ranks in REFERENCE_RANKS.items() for rank in ranks]
MULTI_FACTOR_PROBLEMS = [(dataset, rank) for dataset, rank in PROBLEMS if rank > 1]
# On one problem, psych stops at another optimum than factanal, so its indices describe another fit.
SAME_OPTIMUM_AS_PSYCH = [problem for problem in PROBLEMS if problem != ("holzinger_swineford", 4)]


class ReferenceComparison(NamedTuple):
    sample_correlation: np.ndarray
    fit: sf.FactorFit
    expected: dict  # R's results for this rank, and those that do not depend on the rank


def read_dataset(shared, dataset):
    if dataset == "zebrafish_calcium":
        return pd.DataFrame(np.load(shared / f"factor/{dataset}.npz")["X"]).drop(columns=[17, 34, 49])
    index_column = 0 if dataset.endswith("_cor") else None
    return pd.read_csv(shared / f"factor/{dataset}.csv", index_col=index_column).dropna()


def read_r_results(shared, dataset):
    return json.loads((shared / f"reference/{dataset}.json").read_text())


def fit_reference_problem(shared, dataset, rank, rotation="varimax"):
    r_results = read_r_results(shared, dataset)
    expected = r_results | r_results["fits"][str(rank)]
    data = read_dataset(shared, dataset)
    model = sf.FactorAnalysis(min_uniqueness=R_MIN_UNIQUENESS, rotation=rotation)
    if dataset.endswith("_cor"):
        fit = model.fit_covariance(data, r_results["n_obs"], rank)
        return ReferenceComparison(sample_correlation=data.to_numpy(), fit=fit, expected=expected)
    # R treats the rows of the zebrafish recording as independent too.
    fit = model.fit(data, rank, rows="independent" if dataset == "zebrafish_calcium" else "auto")
    return ReferenceComparison(sample_correlation=data.corr().to_numpy(), fit=fit, expected=expected)


@pytest.mark.parametrize("dataset", REFERENCE_RANKS)
def test_problem_list_covers_all_r_results(shared, dataset):
    assert sorted(map(int, read_r_results(shared, dataset)["fits"])) == REFERENCE_RANKS[dataset]


@pytest.mark.parametrize(("dataset", "rank"), PROBLEMS)
def test_optimum_matches_factanal(shared, dataset, rank):
    R, fit, expected = fit_reference_problem(shared, dataset, rank)

    W = fit.standardized_loadings
    implied_correlation = W @ W.T + np.diag(fit.uniquenesses)
    ratio = np.linalg.solve(implied_correlation, R)
    objective = np.trace(ratio) - np.linalg.slogdet(ratio).logabsdet - len(R)
    assert fit.converged
    assert objective <= expected["factanal"]["objective"] + 1e-6
    assert_allclose(fit.uniquenesses, expected["factanal"]["uniquenesses"], atol=1e-4, rtol=0)
    assert_allclose(fit.residual_correlations(), R - implied_correlation, atol=1e-10)


@pytest.mark.parametrize("rotation", ["varimax", "promax", "oblimin", "geomin"])
@pytest.mark.parametrize(("dataset", "rank"), MULTI_FACTOR_PROBLEMS)
def test_rotation_matches_r(shared, dataset, rank, rotation):
    comparison = fit_reference_problem(shared, dataset, rank, rotation)

    expected = comparison.expected[rotation]
    expected_correlation = np.eye(rank) if rotation == "varimax" else expected["phi"]
    assert_allclose(comparison.fit.standardized_loadings, expected["loadings"], atol=1e-4, rtol=0)
    assert_allclose(comparison.fit.factor_correlation, expected_correlation, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("dataset", "rank"), PROBLEMS)
def test_statistics_match_factanal_and_psych(shared, dataset, rank):
    _, fit, expected = fit_reference_problem(shared, dataset, rank)

    actual = fit.statistics
    factanal = expected["factanal"]
    assert actual.degrees_of_freedom == factanal["dof"]
    assert actual.chi_square == pytest.approx(factanal["statistic"], rel=1e-7)
    assert actual.p_value == pytest.approx(factanal["p_value"], rel=1e-5, abs=1e-300)
    assert actual.kmo == pytest.approx(expected["kmo"]["overall"])
    assert_allclose(actual.kmo_by_variable, expected["kmo"]["per_variable"])
    assert actual.bartlett_chi_square == pytest.approx(expected["bartlett"]["chisq"])
    assert actual.bartlett_p_value == pytest.approx(expected["bartlett"]["p_value"], rel=1e-6, abs=1e-300)


@pytest.mark.parametrize(("dataset", "rank"), SAME_OPTIMUM_AS_PSYCH)
def test_fit_indices_match_psych(shared, dataset, rank):
    comparison = fit_reference_problem(shared, dataset, rank)

    actual = comparison.fit.statistics
    psych = comparison.expected["psych_fa"]
    assert psych["same_optimum_as_factanal"]
    actual_indices = [actual.rmsea, *actual.rmsea_interval, actual.tli, actual.rms_residual]
    expected_indices = [psych[key] for key in ("rmsea", "rmsea_lower", "rmsea_upper", "tli", "rms")]
    assert_allclose(actual_indices, expected_indices, atol=1e-5)


def test_wide_data_optimum_matches_fad(shared):
    expected = read_r_results(shared, "golub")["fits"]["3"]["fad"]

    fit = sf.FactorAnalysis(min_uniqueness=R_MIN_UNIQUENESS).fit(read_dataset(shared, "golub"), rank=3)

    assert fit.log_likelihood == pytest.approx(expected["checked_loglik_raw_scale_with_2pi"], abs=1e-5)
    assert_allclose(fit.uniquenesses, expected["uniquenesses"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("min_uniqueness", [R_MIN_UNIQUENESS, 1e-6, 1e-8])
def test_heywood_case_converges_and_is_reported(holzinger, min_uniqueness):
    fit = sf.FactorAnalysis(min_uniqueness=min_uniqueness).fit(holzinger, rank=4)

    assert fit.converged
    assert fit.heywood == ["x7"]
    assert "x7" in fit.format_headline()[-1]


def test_overfactored_subsets_converge(holzinger):
    with pytest.warns(sf.FitWarning, match="stopped at rank 5"):
        study = sf.select_rank(sf.FactorAnalysis(), holzinger, range(1, 9))

    assert study.runs["iterations"].max() < 3000
