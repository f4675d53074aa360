"""Bad input raises ValueError with a message that names the problem."""

import numpy as np
import pandas as pd
import pytest

import steadfact as sf

FA = sf.FactorAnalysis()
PARAFAC2 = sf.Parafac2(non_negative=True)
ROWS = np.random.default_rng(0).normal(size=(30, 6))
SLICES = np.random.default_rng(0).uniform(size=(4, 5, 6))
# No row has values in both the first three and the last three columns.
DISJOINT_ROWS = ROWS + np.kron([[0, np.nan], [np.nan, 0]], np.ones((15, 3)))
# No row has values in both the first and the last column.
ROWS_WITH_UNOBSERVED_PAIR = ROWS + np.kron([[0] * 5 + [np.nan], [np.nan] + [0] * 5], np.ones((15, 1)))


def replace_cell(array, value):
    """Return a copy with `value` in row 2, column 1 of the matrix or of every slice."""
    array = array.astype(object if isinstance(value, str) else float)
    array[..., 2, 1] = value
    return array


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (FA, [], "empty"),
        (FA, pd.DataFrame(columns=["a", "b"]), "empty"),
        (FA, ROWS[0], "Wrong shape"),
        (FA, SLICES, "Wrong shape"),
        (FA, [[1, 2], [3]], "Wrong shape"),
        (FA, "data.csv", "Wrong shape"),
        (
            FA,
            pd.DataFrame(replace_cell(ROWS, "n.d."), columns=list("uvwxyz")),
            "text.*'n.d.' at column 'v', row 2",
        ),
        (FA, replace_cell(ROWS, np.inf), "infinite.*column 1, row 2"),
        (FA, pd.DataFrame(ROWS).assign(comment=np.nan), r"Every value is missing.*\['comment'\]"),
        (FA, DISJOINT_ROWS, "no row links .column 3"),
        (FA, pd.DataFrame(ROWS).assign(rare=pd.Series([1, 2])), "'rare' has only 2 values"),
        (FA, ROWS * np.nan, "Every value is missing"),
        (FA, replace_cell(np.where(ROWS > 1, np.nan, ROWS), np.inf), "infinite.*column 1, row 2"),
        (FA, np.corrcoef(ROWS.T) + np.triu(np.full((6, 6), np.nan), 1), "fit_covariance"),
        (sf.FactorAnalysis(noise="isotropic"), ROWS * [1e8, 1, 1, 1, 1, 1], "comparable units"),
        (sf.FactorAnalysis(prior=sf.Prior(mean_scale=[1, 2])), ROWS, "2 entries for 6 variables"),
        (sf.FactorAnalysis(prior=sf.Prior(mean_scale={"age": 1})), ROWS, r"names \['age'\]"),
        (sf.FactorAnalysis(prior=sf.Prior(noise_scale=[1] * 6), noise="isotropic"), ROWS, "one σ"),
        (sf.FactorAnalysis(rotation=sf.Target(np.ones((6, 2)))), ROWS, "target has 2 factor"),
        (sf.FactorAnalysis(rotation=sf.Target(np.ones((5, 1)))), ROWS, "5 rows for 6 variables"),
        (FA, ROWS * 1j, "non-numeric"),
        (FA, ROWS * 1e200, "huge"),
        (FA, ROWS * 1e-200, "varies by less than"),
        (FA, ROWS * 0, "0 varying"),
        (FA, np.corrcoef(ROWS.T), "fit_covariance"),
        (PARAFAC2, [], "empty"),
        (PARAFAC2, [SLICES[0], np.empty((0, 6))], "slice 1.*empty"),
        (PARAFAC2, ROWS, "Wrong shape"),
        (PARAFAC2, [SLICES[0], SLICES[1].T], "slice 1 has 5 columns"),
        (PARAFAC2, replace_cell(SLICES, "x"), "text.*slice 0"),
        (PARAFAC2, replace_cell(SLICES, -np.inf), "infinite.*slice 0"),
        (PARAFAC2, [SLICES[0], SLICES[1] * np.nan], "slice 1 is missing"),
        (PARAFAC2, SLICES * [1, 1, np.nan, 1, 1, 1], "Column 2 is missing"),
        (PARAFAC2, SLICES * 0, "all zero"),
    ],
)
def test_invalid_data_raise_in_fit_and_study(model, data, message):
    with pytest.raises(ValueError, match=message):
        model.fit(data, rank=1)
    with pytest.raises(ValueError, match=message):
        sf.select_rank(model, data, [1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FA.fit(ROWS, rank=4), "at most 3.*negative degrees of freedom"),
        (lambda: FA.fit(ROWS_WITH_UNOBSERVED_PAIR, 3), "1 pair"),
        (lambda: FA.fit(ROWS[:3], rank=2), "3 row"),
        (lambda: FA.fit(ROWS, rank=0), "rank must be"),
        (lambda: FA.fit(ROWS, rank=1.5), "rank must be"),
        (lambda: PARAFAC2.fit(SLICES, rank=6), "5 row"),
        (lambda: PARAFAC2.fit(np.ones((2, 60, 60)), rank=51), "limit is 50"),
        (lambda: FA.fit_covariance([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], 50, 1), "semi-definite"),
        (lambda: FA.fit_covariance(np.tril(np.corrcoef(ROWS.T)), 50, 1), "not symmetric"),
        (lambda: FA.fit_covariance(ROWS, 50, 1), "square"),
        (lambda: sf.select_rank(FA, ROWS, folds=31), r"more folds \(31\) than rows \(30\)"),
        (lambda: sf.select_rank(PARAFAC2, SLICES, folds=5), "than slices"),
        (lambda: sf.select_rank(PARAFAC2, SLICES[:2]), "at least 3 slices"),
        (lambda: sf.select_rank(FA, ROWS, [4, 5]), "Rank 4 is too high"),
        (lambda: sf.select_rank(FA, ROWS, []), "empty"),
        (lambda: sf.select_rank(FA, ROWS, 3), "must list"),
        (lambda: sf.select_rank(FA, ROWS, range(1, 10**12)), "too long"),
        (lambda: sf.select_rank(FA, ROWS, repeats=10**9), "limit"),
        (lambda: sf.select_rank(sf.FactorAnalysis, ROWS), "must be a model"),
        (lambda: sf.FactorAnalysis(rotation="equamax"), "rotation"),
        (lambda: sf.FactorAnalysis(rotation=np.eye(3)), "Target"),
        (lambda: sf.FactorAnalysis(noise="full"), "noise"),
        (lambda: sf.FactorAnalysis(prior=sf.Prior), "prior must be"),
        (lambda: sf.Prior(loading_scale=0), "loading_scale.*above zero"),
        (lambda: sf.Prior(mean_location=[0, np.nan]), "mean_location.*finite"),
        (lambda: sf.Prior(noise_scale="1"), "noise_scale"),
        (lambda: sf.Target(np.full((6, 2), np.nan)), "leaves the rotation open"),
        (lambda: FA.fit_covariance(replace_cell(np.eye(4), np.nan), 50, 1), "missing.*column 1, row 2"),
        (lambda: FA.fit(ROWS, 1).transform(ROWS, "anderson"), "method"),
        (lambda: sf.FactorAnalysis(min_uniqueness=0), "min_uniqueness"),
        (lambda: sf.Parafac2(non_negative="D"), "non_negative"),
    ],
)
def test_invalid_argument_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_failure_of_every_fit_raises(tensor):
    with pytest.raises(ValueError, match=r"Every fit of the study failed.*negative under non_negative"):
        sf.select_rank(PARAFAC2, -abs(tensor), [1], repeats=1)
    with pytest.raises(ValueError, match="Every start failed"):
        PARAFAC2.fit(-abs(tensor), rank=1)
