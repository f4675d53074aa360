"""Steps whose output for one row or slice depends on the others."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata
from sklearn.preprocessing import FunctionTransformer

import steadfact as sf
from steadfact.preprocess.pipeline import FittedPipeline, parse_steps

pytestmark = pytest.mark.filterwarnings("ignore:The highest rank tried")

COUNTS = np.random.default_rng(4).poisson(1.5, (60, 5)).astype(float)


def center_columns(X):
    return X - X.mean(0)


@pytest.mark.parametrize(
    "step",
    [
        center_columns,
        FunctionTransformer(center_columns),
        lambda X: X / X.std(0),
        lambda X: X / np.linalg.norm(X),
        lambda X: X - X.min(0),
        lambda X: rankdata(X, axis=0),
        lambda X: X.cumsum(0),
        lambda X: X * np.arange(60)[:, None],
    ],
)
def test_row_dependent_step_transforms_only_the_training_data(step):
    pipeline, expected = FittedPipeline.fit(parse_steps(step), COUNTS)

    assert_allclose(pipeline(np.asfortranarray(COUNTS)), expected)
    for rows in COUNTS[:1], COUNTS[:30], COUNTS + 1:
        with pytest.raises(ValueError, match=r"depends on the other rows.*preprocess="):
            pipeline(rows)


@pytest.mark.parametrize(
    "function",
    [
        lambda X: X.clip(-3, 8),
        lambda X: X / np.linalg.norm(X, axis=1, keepdims=True),
        lambda X: X.astype("f4") @ (np.eye(9, dtype="f4") + np.float32(0.1)),
        lambda X: np.arcsinh(X).squeeze(),
    ],
)
def test_row_wise_function_scores_new_rows(table, function):
    rows = table.to_numpy()
    expected = sf.FactorAnalysis().fit(function(rows[:300]), 2).transform(function(rows[300:]))

    fit = sf.FactorAnalysis().fit(rows[:300], 2, preprocess=function)

    assert_allclose(fit.transform(rows[300:]), expected, atol=1e-5)


def test_saved_fit_scores_only_the_training_rows(table, tmp_path):
    expected = sf.FactorAnalysis().fit(table, 3).transform(table)
    sf.save(sf.FactorAnalysis().fit(table, 3, preprocess=center_columns), tmp_path / "fit.nc")

    fit = sf.load(tmp_path / "fit.nc", functions=[center_columns])

    pd.testing.assert_frame_equal(fit.transform(table.iloc[:, ::-1]), expected, atol=1e-6)
    with pytest.raises(ValueError, match="center_columns can transform only the fitted data"):
        fit.transform(table[:5])


def test_subset_fit_of_study_rejects_other_rows(table):
    study = sf.select_rank(sf.FactorAnalysis(), table, [1], repeats=1, preprocess=center_columns)

    with pytest.raises(ValueError, match="depends on the other rows"):
        study.subset_fit(1, 0).transform(table)


def test_function_may_depend_on_rows_of_one_slice_but_not_on_other_slices():
    slices = COUNTS.reshape(6, 10, 5)
    within_slices, _ = FittedPipeline.fit((lambda X: X - X.mean(1, keepdims=True),), COUNTS, [10] * 6)
    across_slices, _ = FittedPipeline.fit((center_columns,), COUNTS, [10] * 6)

    assert_allclose(within_slices(slices[:1])[0], center_columns(slices[0]))
    assert_allclose(across_slices(slices), center_columns(slices))
    with pytest.raises(ValueError, match="depends on the other slices"):
        across_slices(slices[:2])
