"""Steps that reorder the columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import savgol_filter
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

import steadfact as sf
from steadfact.preprocess.pipeline import FittedPipeline, parse_steps
from tests.oracles import mask_random_cells

SCALE_TWO_COLUMNS = make_column_transformer((StandardScaler(), [7, 4]), remainder="passthrough")


def transform_rows(step, rows, lengths=None):
    _, transformed = FittedPipeline.fit(parse_steps(step), rows, lengths)
    return transformed


def make_rows(column_count):
    return np.random.default_rng(1).uniform(1, 2, (40, column_count))


def center_logs(X):
    return np.log(X) - np.log(X).mean(-1, keepdims=True)


def reverse_columns(X):
    return X[..., ::-1]


@pytest.mark.parametrize("step", [SCALE_TWO_COLUMNS, make_pipeline(SCALE_TWO_COLUMNS, "passthrough")])
def test_column_transformer_keeps_labels_with_their_variables(table, step):
    Y = mask_random_cells(table, 0.05)
    scaled = Y.copy()
    scaled[["h", "e"]] = StandardScaler().fit_transform(Y[["h", "e"]])
    expected = sf.FactorAnalysis().fit(scaled, 3)

    fit = sf.FactorAnalysis().fit(Y, 3, preprocess=step)

    pd.testing.assert_frame_equal(fit.summary(), expected.summary(), atol=1e-6)
    pd.testing.assert_frame_equal(fit.impute(Y[:5]), expected.impute(scaled[:5]), atol=1e-5)


@pytest.mark.parametrize("column_count", [3, 16, 17, 125, 257, 3000])
@pytest.mark.parametrize("lengths", [None, [10] * 4])
@pytest.mark.parametrize("function", [np.sqrt, lambda X: X - X.mean(0), lambda X: X / np.linalg.norm(X)])
def test_permutation_in_function_is_reverted(column_count, lengths, function):
    rows = make_rows(column_count)
    rows[:, :2] = [3, 1]
    order = np.roll(np.random.default_rng(2).permutation(column_count), 1)

    actual = transform_rows(lambda X: function(X)[..., order], rows, lengths)

    shape = rows.shape if lengths is None else (4, 10, column_count)
    assert_allclose(actual, function(rows.reshape(shape)).reshape(rows.shape))


@pytest.mark.parametrize("column_count", [6, 300])
def test_permutation_after_row_statistic_is_reverted(column_count):
    rows = make_rows(column_count)

    assert_allclose(transform_rows(lambda X: center_logs(X)[:, ::-1], rows), center_logs(rows))


def test_blocks_that_mix_their_columns_are_restored():
    rows = make_rows(5) * [1, 100, 1, 1, 50]
    step = make_column_transformer((Normalizer(), [4, 2, 3]), (FunctionTransformer(center_logs), [0, 1]))

    expected = np.hstack([center_logs(rows[:, :2]), Normalizer().fit_transform(rows[:, 2:])])
    assert_allclose(transform_rows(step, rows), expected)


@pytest.mark.parametrize("column_count", [5, 9, 200])
@pytest.mark.parametrize(
    "function",
    [
        lambda X: np.gradient(X, axis=1),
        lambda X: np.diff(X, axis=1, prepend=0),
        lambda X: savgol_filter(X, 5, 2, deriv=1),
        lambda X: X / X.sum(1, keepdims=True),
        lambda X: X / X[:, 1:2],
        lambda X: np.hstack([X[:, 1:2], X[:, 1:]]),
        lambda X: X.cumsum(1),
    ],
)
def test_function_that_mixes_columns_in_position_is_unchanged(column_count, function):
    rows = make_rows(column_count) * np.random.default_rng(3).lognormal(0, 2, column_count)

    assert_allclose(transform_rows(function, rows), function(rows))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (make_column_transformer(("passthrough", [0, 0, *range(2, 9)])), "one to one"),
        (lambda X: X[:, [8, 8, 0, 1, 2, 3, 4, 5, 6]], "one to one"),
        (PCA(), "replaces the variables with .*pca0"),
    ],
)
def test_step_whose_columns_are_not_the_variables_raises(table, step, message):
    with pytest.raises(ValueError, match=message):
        sf.FactorAnalysis().fit(table, 1, preprocess=step)


def test_column_transformer_raises_if_columns_are_split(table):
    step = make_column_transformer((StandardScaler(), [0]), remainder="passthrough")

    with pytest.raises(ValueError, match="selects columns by index"):
        sf.select_rank(sf.FactorAnalysis(), table, [1], mode="columns", preprocess=step)


def test_column_order_is_saved(table, tmp_path):
    sf.save(sf.FactorAnalysis().fit(table, 3, preprocess=reverse_columns), tmp_path / "fit.nc")

    fit = sf.load(tmp_path / "fit.nc", functions=[reverse_columns])

    pd.testing.assert_frame_equal(fit.preprocess(table), table)
