"""Preprocessing steps and fitted pipelines, alone and in single fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import gmean
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import steadfact as sf
from steadfact.preprocess.pipeline import FittedPipeline, parse_steps
from tests.oracles import mask_random_cells

COUNTS = mask_random_cells(np.random.default_rng(0).poisson(3, (40, 6)).astype(float), 0.1)
NON_NEGATIVE = sf.Parafac2(non_negative=True)


def fit_pipeline(steps, rows=COUNTS, lengths=None):
    pipeline, _ = FittedPipeline.fit(parse_steps(steps), rows, lengths)
    return pipeline


@pytest.mark.parametrize(
    ("name", "scaler"),
    [
        ("center", StandardScaler(with_std=False)),
        ("scale", StandardScaler(with_mean=False)),
        ("standardize", StandardScaler()),
    ],
)
def test_step_matches_scikit_learn_with_missing_cells_and_constant_column(name, scaler):
    rows = np.column_stack([COUNTS, np.full(40, 0.1)])
    new_rows = rows[:5] * 2

    assert_allclose(fit_pipeline(name, rows)(new_rows), scaler.fit(rows).transform(new_rows), atol=1e-12)


def test_log_ratio_and_unit_norm_match_scipy_with_missing_cells():
    shifted = COUNTS + 0.5
    log_ratios = np.log(shifted / gmean(shifted, axis=1, nan_policy="omit", keepdims=True))

    pipeline = fit_pipeline([sf.preprocess.CLR(0.5), "unit_norm"])

    assert_allclose(pipeline(COUNTS[:3]), log_ratios[:3] / np.sqrt(np.nansum(log_ratios**2)), atol=1e-12)


def test_fitting_modifies_neither_transformer_nor_data():
    scaler = MinMaxScaler()
    rows = COUNTS.copy()

    pipeline = fit_pipeline([lambda X: np.multiply(X, 2, out=X), scaler], rows)

    assert_allclose(rows, COUNTS)
    assert not hasattr(scaler, "scale_")
    assert_allclose(pipeline(COUNTS[:2]), MinMaxScaler().fit_transform(COUNTS)[:2])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("clr", "pseudocount"),
        (["center", "clr"], "first step"),
        ("whiten", "'unit_norm'"),
        (StandardScaler, "takes one of"),
        (lambda X: X[1:], "shape that it gets"),
        (lambda X: X - X.mean(0), "into NaN"),
        (lambda X: X + np.inf, "infinite"),
    ],
)
def test_invalid_step_is_rejected(steps, message):
    with pytest.raises(ValueError, match=message):
        sf.FactorAnalysis().fit(COUNTS, 1, preprocess=steps)


def test_factor_fit_applies_fitted_pipeline_to_new_rows(table):
    def preprocess_rows(rows):
        return (np.arcsinh(rows) - np.arcsinh(table).mean()) / np.arcsinh(table).std(ddof=0)

    reference_fit = sf.FactorAnalysis().fit(preprocess_rows(table), 3)
    new_rows = mask_random_cells(table[:7], 0.2)

    fit = sf.FactorAnalysis().fit(table, 3, preprocess=[np.arcsinh, "standardize"])

    assert_allclose(fit.loadings, reference_fit.loadings, atol=1e-6)
    for method_name in "transform", "reconstruct", "impute", "log_density":
        expected = getattr(reference_fit, method_name)(preprocess_rows(new_rows))
        assert_allclose(getattr(fit, method_name)(new_rows.iloc[:, ::-1]), expected, atol=1e-5)
    assert "arcsinh, then Center()" in repr(fit)


def test_parafac2_fit_applies_fitted_pipeline_to_new_slices(tensor):
    normalized = tensor / np.linalg.norm(tensor)
    reference_fit = NON_NEGATIVE.fit(normalized, 2)

    fit = NON_NEGATIVE.fit(tensor, 2, preprocess="unit_norm")

    assert_allclose(fit.weights, reference_fit.weights)
    assert_allclose(fit.residuals(tensor), reference_fit.residuals(normalized), atol=1e-9)
    assert_allclose(fit.transform(tensor[:3]).A, fit.A[:3], atol=2e-3)


def test_pipeline_aligns_columns_by_label(table):
    pipeline = sf.FactorAnalysis().fit(table, 1, preprocess="standardize").preprocess

    pd.testing.assert_frame_equal(pipeline(table.iloc[:, ::-1]), pipeline(table))


def test_ufunc_accepts_ragged_slices_and_other_function_gets_list():
    pipeline = fit_pipeline(np.sqrt, lengths=[30, 10])

    assert_allclose(pipeline({"a": COUNTS[:30], "b": COUNTS[30:]})[1], np.sqrt(COUNTS[30:]))
    with pytest.raises(ValueError, match="gets as a list"):
        fit_pipeline(lambda X: X / 2, lengths=[30, 10])
