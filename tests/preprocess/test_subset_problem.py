"""Preprocessing in a study, where each subset has its own fitted pipeline."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfact as sf

pytestmark = pytest.mark.filterwarnings("ignore:The highest rank tried")


def test_log_ratios_of_noise_have_no_rank():
    positive_noise = np.exp(np.random.default_rng(0).normal(size=(200, 9)))

    study = sf.select_rank(sf.FactorAnalysis(), positive_noise, [1, 2], preprocess="clr")

    assert study.rank is None
    assert study.summary()["held_out"].max() < 4


def test_pipeline_is_fitted_to_each_subset_separately(table):
    study = sf.select_rank(sf.FactorAnalysis(), table, [3], repeats=1, preprocess="standardize")

    for subset_index, subset in enumerate(study.subsets):
        fit = study.subset_fit(3, subset_index)
        train_rows = table.iloc[subset]
        assert_allclose([fit.mean, fit.scale], [np.zeros(9), np.ones(9)], atol=1e-9)
        expected = (table - train_rows.mean()) / train_rows.std(ddof=0)
        pd.testing.assert_frame_equal(fit.preprocess(table), expected)


def test_function_that_depends_on_row_count_does_not_bias_held_out(table, table_study):
    expected = table_study.runs.query("rank == 3")["held_out"]

    study = sf.select_rank(
        sf.FactorAnalysis(), table, [3], folds=4, repeats=3, preprocess=lambda X: X / np.linalg.norm(X)
    )

    assert_allclose(study.runs["held_out"], expected, rtol=0.03)


def test_function_receives_each_subset_as_tensor(tensor, tensor_study):
    model = sf.Parafac2(non_negative=True)

    study = sf.select_rank(model, tensor, [2], folds=5, repeats=2, preprocess=lambda X: X / X[:, 0].size)

    # A subset has 20 slices of 35 columns.
    assert_allclose(
        study.subset_fit(2, 3).weights * 20 * 35, tensor_study.subset_fit(2, 3).weights, rtol=1e-3
    )
    expected_scores = tensor_study.scores.query("rank == 2")
    assert_allclose(study.scores["distinctness"], expected_scores["distinctness"], rtol=1e-3)
    assert_allclose(study.runs["held_out"], tensor_study.runs.query("rank == 2")["held_out"], rtol=1e-3)
