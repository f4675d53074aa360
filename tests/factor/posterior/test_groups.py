"""Posteriors of grouped rows."""

import numpy as np
import pandas as pd
import pytest
from dependent_rows import RANK, Scenario, evaluate_posterior, simulate_rows
from scipy import stats

import steadfact as sf

SCENARIO = Scenario("grouped", 0.7, 0.7, (10,), 600)
OPTIONS = {"chains": 2, "draws": 200}

pytestmark = pytest.mark.filterwarnings("ignore::steadfact.FitWarning", "ignore:Estimated shape parameter")


@pytest.fixture(scope="module")
def subject_table():
    Y, groups = simulate_rows(np.random.default_rng(0), SCENARIO)
    return pd.DataFrame(Y, pd.Index(groups, name="subject"))


def test_intervals_cover_the_true_values():
    trials = [evaluate_posterior(np.random.default_rng(seed), SCENARIO) for seed in range(12)]

    assert pd.DataFrame(trials).mean().min() >= 0.85


def test_subject_identifier_tempers_the_likelihood_in_any_row_order(subject_table):
    model = sf.FactorAnalysis()

    posterior = sf.sample(model, subject_table, RANK, **OPTIONS)
    sorted_posterior = sf.sample(model, subject_table.sort_index(), RANK, **OPTIONS)
    explicit_posterior = sf.sample(
        model, subject_table.to_numpy(), RANK, groups=subject_table.index, **OPTIONS
    )
    independent_posterior = sf.sample(model, subject_table, RANK, rows="independent", **OPTIONS)

    assert posterior.effective_rows == pytest.approx(600 / (1 + 9 * 0.7**2), rel=0.2)
    assert "60 groups by 'subject'" in str(posterior)
    assert "60 groups by 'subject'" in posterior.describe_estimation()
    assert posterior.map.statistics.design_effect > 3
    for other in (sorted_posterior, explicit_posterior):
        np.testing.assert_allclose(other.summary(), posterior.summary(), atol=1e-4)
    assert independent_posterior.effective_rows == 600
    assert independent_posterior.map.statistics.design_effect == 1


def test_loo_leaves_out_whole_groups_also_after_loading(subject_table, tmp_path):
    table = subject_table.copy()
    table.iloc[5] = np.nan
    sf.save(sf.sample(sf.FactorAnalysis(), table, RANK, **OPTIONS), tmp_path / "posterior.nc")

    posterior = sf.load(tmp_path / "posterior.nc")
    tree = posterior.idata_with("log_likelihood")

    W, mu, sigma = (tree.posterior[name].to_numpy()[0, 0] for name in ("W", "mu", "sigma"))
    rows = table.dropna()
    densities = pd.Series(stats.multivariate_normal(mu, W @ W.T + np.diag(sigma**2)).logpdf(rows), rows.index)
    expected = densities.groupby("subject").sum() * posterior.effective_rows / len(rows)
    np.testing.assert_allclose(tree.log_likelihood["Y"].isel(chain=0, draw=0), expected)
    assert posterior.loo().elpd_i.shape == (60,)


def test_compare_loo_takes_a_column_of_groups(subject_table):
    table = subject_table.reset_index(names="ward")

    comparison = sf.compare_loo(sf.FactorAnalysis(), table, [RANK - 1, RANK], groups="ward", **OPTIONS)

    assert comparison["rank"][0] == RANK


def test_covariance_matrix_has_no_groups(subject_table):
    with pytest.raises(ValueError, match="groups= needs raw rows"):
        sf.sample(sf.FactorAnalysis(), subject_table.cov(), RANK, n=600, groups=np.arange(12))
