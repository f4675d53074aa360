"""The estimator against scikit-learn's conventions and scikit-learn's factor analysis."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import steadfact as sf
from steadfact.sklearn import FactorAnalysis
from tests.oracles import mask_random_cells


# Many checks fit two factors to fewer than five columns. Any other FitWarning is an error.
@pytest.mark.filterwarnings("ignore:n_components=2 is too high:steadfact.FitWarning")
@pytest.mark.slow
@parametrize_with_checks([FactorAnalysis()])
def test_estimator_check_passes(estimator, check):
    check(estimator)


def test_every_column_of_a_data_frame_is_a_feature(table):
    features = table.assign(id=range(400))

    estimator = FactorAnalysis(3).fit(features)

    assert_allclose(estimator.mean_, features.mean())
    assert estimator.components_.shape == (3, 10)


def test_fit_matches_converged_scikit_learn(table):
    expected = decomposition.FactorAnalysis(3, tol=1e-10, svd_method="lapack", max_iter=10_000).fit(table)

    actual = FactorAnalysis(3).fit(table)

    assert_allclose(actual.get_covariance(), expected.get_covariance(), atol=1e-3)
    assert_allclose(actual.get_precision(), expected.get_precision(), atol=1e-3)
    assert_allclose(actual.score_samples(table), expected.score_samples(table), atol=1e-3)
    assert_allclose(actual.inverse_transform(actual.transform(table)), actual.fit_.reconstruct(table))


def test_precision_is_zero_for_constant_column(table):
    expected = np.linalg.inv(FactorAnalysis(3).fit(table).get_covariance())

    precision = FactorAnalysis(3).fit(table.assign(constant=1.0)).get_precision()

    assert_allclose(precision, np.pad(expected, (0, 1)), atol=1e-6)


def test_grid_search_over_pipeline_selects_planted_rank(table):
    pipeline = make_pipeline(StandardScaler(), FactorAnalysis()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"factoranalysis__n_components": [1, 2, 3, 4]}, cv=2)

    scores = search.fit(mask_random_cells(table, 0.05)).transform(table)

    assert scores.columns.tolist() == ["factoranalysis0", "factoranalysis1", "factoranalysis2"]


def test_masked_cells_are_missing(table):
    incomplete = mask_random_cells(table, 0.15)
    masked = np.ma.masked_equal(incomplete.fillna(-99).to_numpy(), -99)
    expected = sf.FactorAnalysis().fit(incomplete, 3).transform(incomplete)

    assert_allclose(FactorAnalysis(3).fit_transform(masked), expected)


def test_prior_matches_integer_column_labels(table):
    estimator = FactorAnalysis(3, prior=sf.Prior(loading_scale={1: 0.01}))

    estimator.fit(table.set_axis(range(1, 10), axis=1))

    assert estimator.fit_.prior.loading_scale[0] == 0.01


def test_unidentified_rank_warns_and_pads_with_zero_factors(table):
    with pytest.warns(sf.FitWarning, match="negative degrees of freedom.*2 factor.* under a prior"):
        scores = FactorAnalysis(3).fit_transform(table[["a", "b", "c"]])

    assert scores[:, 0].any()
    assert not scores[:, 2].any()
