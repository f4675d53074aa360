"""The function `sample`: seeds, units, alignment, dependent rows and invalid arguments."""

import numpy as np
import pytest
from scipy import signal

import steadfact as sf


def test_draws_are_labeled_and_aligned_with_the_map(model, posterior, table):
    W = posterior.idata.posterior["W"]

    assert W.sizes == {"chain": 4, "draw": 1000, "feature": 9, "factor": 3}
    assert list(W["feature"]) == list(table)
    assert np.allclose(posterior.map.loadings, model.fit(table, 3).loadings)
    assert (abs(W.mean(("chain", "draw")) - posterior.map.loadings) < 0.5 * W.std(("chain", "draw"))).all()


def test_seed_determines_the_draws(model, posterior, table):
    W = posterior.idata.posterior["W"]

    assert sf.sample(model, table, 3).idata.posterior["W"].equals(W)
    assert not sf.sample(model, table, 3, seed=1).idata.posterior["W"].equals(W)


def test_standardized_posterior_does_not_depend_on_column_scales(model, posterior, table):
    expected = posterior.summary(standardized=True)

    actual = sf.sample(model, table * 10.0 ** np.arange(-12, 13, 3), 3).summary(standardized=True)

    assert (abs(actual["mean"] - expected["mean"]) / expected["sd"]).filter(regex="^(W|sigma)").max() < 0.15


@pytest.mark.parametrize("rotation", ["varimax", "oblimin", "triangular", None])
def test_each_draw_is_rotated_by_the_criterion(table, rotation):
    model = sf.FactorAnalysis(prior=sf.Prior(), rotation=rotation)
    Y = table.iloc[:, [0, 3, 6, 1, 2, 4, 5, 7, 8]]

    draw = sf.sample(model, Y, 3).idata.posterior.isel(chain=1, draw=2)

    W = draw["W"].to_numpy()
    Phi = draw["Phi"].to_numpy() if "Phi" in draw else np.eye(3)
    covariance = W @ Phi @ W.T + np.diag(draw["sigma"] ** 2)
    expected = sf.FactorAnalysis(rotation=rotation).fit_covariance(covariance, 10**6, 3).loadings
    assert np.allclose(np.sort(abs(W)), np.sort(abs(expected)), atol=3e-3)


def test_covariance_matrix_gives_the_same_posterior_without_the_mean(model, posterior, table):
    expected = posterior.summary().filter(regex="^(W|sigma)", axis=0)

    actual = sf.sample(model, table.cov(ddof=0), 3, n=400).summary()

    assert list(actual.index) == list(expected.index)
    assert (abs(actual["mean"] - expected["mean"]) / expected["sd"]).max() < 0.15


def test_independent_rows_are_not_tempered(posterior):
    assert posterior.effective_rows == 400
    assert posterior.notes == []


def test_dependent_rows_are_tempered_unless_declared_independent(model, table):
    autocorrelated = signal.lfilter([1], [1, -0.8], table - table.mean(), 0)

    tempered = sf.sample(model, autocorrelated, 3)

    # Bartlett's formula for a covariance of AR(1) series.
    assert tempered.effective_rows == pytest.approx(400 * (1 - 0.64) / (1 + 0.64), rel=0.3)
    assert f"count as {tempered.effective_rows}" in str(tempered)
    assert tempered.loo().n_data_points == tempered.effective_rows
    assert sf.sample(model, autocorrelated, 3, rows="independent").effective_rows == 400


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 9}, "too high"),
        ({"chains": 0}, "chains"),
        ({"chains": 20000}, "chains must be at most 1,000"),
        ({"draws": 2.5}, "draws"),
        ({"draws": 10**9}, "limit is 2 GiB"),
        ({"sampler": "hmc"}, "sampler"),
        ({"rows": "time"}, "rows"),
        ({"model": sf.Parafac2()}, "FactorAnalysis"),
    ],
)
def test_invalid_argument_raises(model, table, options, message):
    with pytest.raises(ValueError, match=message):
        sf.sample(**{"model": model, "data": table, "rank": 3} | options)
