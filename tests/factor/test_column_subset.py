"""Settings for single variables, in a study that splits the columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steadfact as sf
from steadfact.protocol import Job

# The first column is left out, so every index in the subset differs from that in the data.
KEPT_COLUMNS = np.array([1, 2, 3, 5, 6, 7, 8])


def fit_subset(model, data, keep=KEPT_COLUMNS):
    problem = model.prepare(data, mode="columns")
    job = Job(rank=3, keep=keep, seed=0)
    ((_, run),) = problem.solve([job])
    return problem.result(job, run)


@pytest.fixture(params=["labels", "indices"])
def data_and_labels(request, table):
    if request.param == "labels":
        return table, list(table.columns)
    return table.to_numpy(), list(range(9))


@pytest.mark.filterwarnings("ignore:The highest rank tried")
def test_hyperparameters_follow_their_variables(data_and_labels):
    data, labels = data_and_labels
    prior = sf.Prior(loading_scale={labels[3]: 0.001}, mean_scale=np.arange(1, 10))

    study = sf.select_rank(sf.FactorAnalysis(prior=prior), data, [2], mode="columns", folds=3, repeats=1)

    for subset_index, keep in enumerate(study.subsets):
        fit = study.subset_fit(2, subset_index)
        assert_array_equal(fit.prior.mean_scale, keep + 1)
        assert_array_equal(fit.prior.loading_scale == 0.001, keep == 3)
        assert_array_equal(fit.communalities < 1e-6, keep == 3)


@pytest.mark.parametrize("is_mapping", [True, False])
def test_pattern_follows_its_variables(data_and_labels, planted_loadings, is_mapping):
    data, labels = data_and_labels
    is_free = planted_loadings > 0
    factors = {"x": labels[:3], "y": labels[3:6], "z": labels[6:]} if is_mapping else is_free

    fit = fit_subset(sf.FactorAnalysis(prior=sf.Pattern(factors), starts=1), data)

    assert_array_equal(fit.loadings != 0, is_free[KEPT_COLUMNS])


def test_anchors_follow_their_variables(data_and_labels):
    data, labels = data_and_labels
    prior = sf.Triangular(anchors=[labels[1], labels[3], labels[6]])

    fit = fit_subset(sf.FactorAnalysis(prior=prior, starts=1), data)

    assert np.argwhere(fit.loadings == 0).tolist() == [[0, 1], [0, 2], [2, 2]]


def test_subset_without_an_anchor_has_default_anchors(table):
    expected = sf.FactorAnalysis(prior=sf.Triangular(), starts=1).fit(table.iloc[:, KEPT_COLUMNS], 3)

    fit = fit_subset(sf.FactorAnalysis(prior=sf.Triangular(anchors=["a", "d", "g"]), starts=1), table)

    assert_allclose(fit.loadings, expected.loadings, atol=1e-6)


@pytest.mark.parametrize("is_table", [True, False])
def test_target_follows_its_variables(data_and_labels, planted_loadings, is_table):
    data, labels = data_and_labels
    loadings = planted_loadings[:, ::-1]
    target = pd.DataFrame(loadings, labels, ["x", "y", "z"]) if is_table else loadings
    model = sf.FactorAnalysis(prior=sf.Prior(), rotation=sf.Target(loadings[KEPT_COLUMNS]))
    expected = model.fit(np.asarray(data)[:, KEPT_COLUMNS], 3)

    fit = fit_subset(sf.FactorAnalysis(prior=sf.Prior(), rotation=sf.Target(target)), data)

    assert_allclose(fit.loadings, expected.loadings, atol=1e-6)
    assert fit.factor_names == (["x", "y", "z"] if is_table else ["F1", "F2", "F3"])


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (sf.Prior(loading_scale={"unknown": 1}), "names .*unknown.*which the data do not have"),
        (sf.Prior(loading_scale=np.ones(7)), "7 entries for 9 variables"),
        (sf.Pattern(np.eye(7, 3) + np.eye(7, 3, -3)), "7 rows for 9 variables"),
        (sf.Triangular(anchors=["a", "b", "unknown"]), "names .*unknown.*which the data do not have"),
        (sf.Pattern({"x": ["a", "b"], "y": list("def"), "z": list("ghi")}), "mode=.*needs two variables"),
    ],
)
def test_setting_that_does_not_fit_raises(table, prior, message):
    with pytest.raises(ValueError, match=message):
        fit_subset(sf.FactorAnalysis(prior=prior), table)


@pytest.mark.parametrize("site_name", ["W", "sigma"])
def test_distribution_with_parameters_for_each_variable_raises(table, site_name):
    from numpyro.distributions import HalfNormal

    scales = np.ones((7, 1) if site_name == "W" else 7)

    with pytest.raises(ValueError, match=rf"{site_name} has parameters for each variable.*\(data, rank\)"):
        fit_subset(sf.FactorAnalysis(prior=sf.Prior(**{site_name: HalfNormal(scales)})), table)
