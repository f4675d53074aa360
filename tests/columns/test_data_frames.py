"""A DataFrame that is passed to a model gets the same column roles as a file."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steadfact as sf
from tests.surveys import AGREEMENT, convert_to_words, insert_codes, simulate_ratings

CALLS = {
    "fit": lambda data: sf.FactorAnalysis().fit(data, 3),
    "study": lambda data: sf.select_rank(sf.FactorAnalysis(), data, [3], folds=4, repeats=1).fit,
    "sample": lambda data: sf.sample(sf.FactorAnalysis(), data, 3),
}


@pytest.mark.parametrize("call", CALLS)
def test_undeclared_code_raises(table, call):
    coded, _ = insert_codes(table, [-99], fraction=0.01)

    with pytest.raises(ValueError, match=r"missing=-99.*sf\.read"):
        CALLS[call](coded.assign(id=range(400)))


@pytest.mark.parametrize("code", [-99, 9])
def test_rows_to_score_are_searched_for_codes(code):
    coded, expected = insert_codes(simulate_ratings(row_count=400), [code])
    fit = CALLS["fit"](sf.read(coded, missing=code))
    accepted = sf.read(coded, missing="NA")

    for method in (fit.transform, fit.log_density, fit.impute):
        with pytest.raises(ValueError, match=f"missing={code} "):
            method(coded)
    assert_allclose(fit.transform(sf.read(coded, missing=code)), fit.transform(expected))
    assert_allclose(fit.transform(fit.split_covariates(accepted)[0]), fit.transform(coded.to_numpy()))


def test_counter_and_text_are_not_fitted(table):
    survey = table.assign(id=range(400), ward="A").set_axis(table.index % 5)

    with pytest.warns(sf.FitWarning, match="not fitted: 'id', 'ward'"):
        fit = CALLS["fit"](survey)

    assert_allclose(fit.loadings, CALLS["fit"](table).loadings, atol=1e-8)
    assert fit.transform(survey).index.equals(survey.index)


def test_subject_column_groups_the_rows_of_a_study(table):
    with pytest.warns(sf.FitWarning, match="not fitted: 'subject'"):
        study = sf.select_rank(sf.FactorAnalysis(), table.assign(subject=table.index // 4), [3, 4], repeats=1)

    assert "100 groups by 'subject'" in str(study)


def test_worded_answers_are_scored():
    ratings = simulate_ratings(row_count=400)

    with pytest.warns(sf.FitWarning, match="'Agree' = 4"):
        fit = CALLS["fit"](convert_to_words(ratings, AGREEMENT))

    assert_allclose(fit.loadings, CALLS["fit"](ratings.to_numpy()).loadings, atol=1e-8)


def test_time_column_of_slices_is_not_fitted(tensor):
    slices = {index: pd.DataFrame(matrix).assign(day=np.arange(20)) for index, matrix in enumerate(tensor)}
    model = sf.Parafac2(non_negative=True)

    with pytest.warns(sf.FitWarning, match="not fitted: 'day'"):
        fit = model.fit(slices, 2)

    assert_allclose(fit.C, model.fit(tensor, 2).C, atol=1e-8)
