"""A study of data with outlying rows, duplicates or dependent columns equals that of the clean data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import steadfact as sf
from steadfact.parafac2.rank_criteria import compute_held_out_score
from tests.screening.test_detection import draw_rows

pytestmark = pytest.mark.filterwarnings("ignore::steadfact.FitWarning")

MODEL = sf.FactorAnalysis(starts=1)
DESIGN = {"ranks": range(1, 5), "repeats": 1}
CLEAN = pd.DataFrame(draw_rows(200, 9), [f"person{index}" for index in range(200)], list("abcdefghi"))


def make_messy_table():
    """Return `CLEAN` with an outlying first row, 20 copied rows and a total score."""
    outlier = pd.DataFrame(30 * draw_rows(1, 9, seed=1), ["outlier"], CLEAN.columns)
    table = pd.concat([outlier, CLEAN, CLEAN[:20].rename(index=str.upper)])
    return table.assign(total=table.sum(axis=1))


MESSY = make_messy_table()


@pytest.fixture(scope="module")
def study():
    with pytest.warns(sf.FitWarning, match=r"duplicated.*'PERSON0'.*outlying.*'outlier'.*dependent.*'total'"):
        return sf.select_rank(MODEL, MESSY, **DESIGN)


def test_study_equals_that_of_clean_data(study):
    expected = sf.select_rank(MODEL, CLEAN, **DESIGN)

    assert study.rank == 3
    pd.testing.assert_frame_equal(study.summary(), expected.summary(), atol=1e-6)
    pd.testing.assert_frame_equal(study.fit.transform(MESSY).loc[CLEAN.index], expected.fit.transform(CLEAN))
    assert_allclose(study.refit(5).log_likelihood, expected.refit(5).log_likelihood)
    assert MESSY.index[study.subsets[0]].equals(CLEAN.index[expected.subsets[0]])


def test_exclusions_are_listed(study):
    positions = study.excluded.groupby("reason")["position"].agg(list).to_dict()

    assert positions == {"duplicated": list(range(201, 221)), "outlying": [0], "dependent": [9]}
    assert "20 duplicated rows, 1 outlying row and 1 dependent column" in study.describe_methods()


@pytest.mark.parametrize(
    "make_options",
    [
        pytest.param(lambda table: {"preprocess": "standardize"}, id="preprocess"),
        pytest.param(lambda table: {"groups": table.index.str[-2:].str.lower()}, id="groups"),
        pytest.param(lambda table: {"stratify": table["a"] > 0}, id="stratify"),
        pytest.param(lambda table: {"mode": "columns", "folds": 3, "ranks": [1]}, id="columns"),
    ],
)
def test_options_apply_to_retained_data(make_options):
    actual = sf.select_rank(MODEL, MESSY, **DESIGN | make_options(MESSY))
    expected = sf.select_rank(MODEL, CLEAN, **DESIGN | make_options(CLEAN))

    pd.testing.assert_frame_equal(actual.summary(), expected.summary(), atol=1e-6)


def test_splitter_sets_omit_excluded_rows():
    study = sf.select_rank(MODEL, MESSY, [3], splitter=KFold(4, shuffle=True))

    assert sorted([*study.subsets[0], *study.design.get_test_indices(0)]) == list(range(1, 201))


def test_fit_of_array_accepts_all_columns():
    rows = MESSY.to_numpy()

    fit = sf.select_rank(MODEL, rows, **DESIGN).fit

    assert_allclose(fit.transform(rows), fit.transform(rows[:, :9]))


def test_screening_can_be_disabled():
    study = sf.select_rank(MODEL, MESSY, [1], repeats=1, screen=False)

    assert study.excluded.empty
    assert (study.refit(1).n, len(study.refit(1).mean)) == MESSY.shape


def test_saved_study_keeps_exclusions(study, tmp_path):
    sf.save(study, tmp_path / "study.nc")

    loaded = sf.load(tmp_path / "study.nc")

    assert loaded.to_dict() == study.to_dict()
    assert loaded.refit(5).n == 200
    assert_allclose(loaded.fit.transform(MESSY.to_numpy()), study.fit.transform(MESSY))
    pd.testing.assert_frame_equal(loaded.eigenvalues, study.eigenvalues)


def test_report_without_data_names_rows_by_position(study, tmp_path):
    sf.write_report(study, tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text()

    assert "outlying row(s) at the positions [0]" in page
    assert "PERSON" not in page


def test_dummy_codes_need_decision():
    dummies = pd.get_dummies(np.arange(200) % 3, prefix="site", dtype=float).set_axis(CLEAN.index)

    with pytest.raises(ValueError, match=r"\['site_0', 'site_1', 'site_2'\] are linearly dependent.*drop="):
        sf.select_rank(MODEL, CLEAN.join(dummies))


def test_user_code_and_dependent_column_need_decision():
    with pytest.raises(ValueError, match=r"\['total'\] are copies or combinations.*screen=False"):
        sf.select_rank(MODEL, MESSY, preprocess=lambda rows: rows * np.arange(1, 11))


def test_scaling_after_log_ratios_changes_no_gain():
    counts = np.exp(CLEAN * np.linspace(0.5, 2, 9))

    scaled = sf.select_rank(MODEL, counts, preprocess=["clr", "standardize"], **DESIGN)
    unscaled = sf.select_rank(MODEL, counts, preprocess="clr", **DESIGN)

    assert_allclose(scaled.summary()["gain"], unscaled.summary()["gain"], atol=0.01)


def test_total_score_does_not_make_binary_rows_duplicates():
    items = (draw_rows(500, 8) > 0.8).astype(float)

    screening = MODEL.prepare(np.column_stack([items.sum(1), items])).screen_data()

    assert [(item.axis, item.position) for item in screening.exclusions] == [("column", 0)]


@pytest.mark.parametrize("seed", range(3))
def test_narrow_peaks_of_counts_are_retained_and_predicted(seed):
    rng = np.random.default_rng(seed)
    C = rng.random((15, 2))
    peaks = np.exp(-((np.arange(60)[:, None] - [20, 35] - rng.normal(size=(10, 1, 1))) ** 2) / 2)
    X = rng.poisson(2000 * peaks * rng.lognormal(0, 0.5, (10, 1, 2)) @ C.T + 5).astype(float)

    train_rows, test_rows = np.vstack(X[:7]), np.vstack(X[7:])
    scores = [compute_held_out_score(train_rows, test_rows, basis) for basis in (C.sum(1, keepdims=True), C)]

    assert not sf.Parafac2().prepare(X).screen_data().exclusions
    assert scores[1] > scores[0] + 20


def test_total_column_of_tensor_needs_decision(tensor):
    with pytest.raises(ValueError, match=r"column\(s\) \[35\] are copies or totals"):
        sf.select_rank(sf.Parafac2(), np.dstack([tensor, tensor.sum(2)]))


@pytest.mark.parametrize("mode", ["A", "B"])
def test_tensor_excludes_outlying_rows_and_copied_slices(tensor, mode):
    X = np.concatenate([tensor, tensor[:2]])
    X[5, 7] *= 30
    X[9] *= 100
    masked = np.delete(tensor, 9, axis=0)
    masked[5, 7] = np.nan
    model = sf.Parafac2(non_negative=True)

    study = sf.select_rank(model, X, [2], repeats=1, folds=2, mode=mode)

    assert study.excluded["label"].tolist() == [25, 26, 9, "slice 5, row 7"]
    assert sf.factor_match_score(study.fit.C, model.fit(masked, 2).C) > 0.9999
