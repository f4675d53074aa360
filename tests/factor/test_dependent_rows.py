"""Fit statistics and studies of rows in time and in groups."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dependent_rows import RANK, Scenario, compute_population_rmsea, simulate_rows
from scipy import stats
from sklearn.model_selection import KFold

import steadfact as sf
from steadfact.data.simulate import shifting_profiles
from steadfact.factor.sufficient_statistics import SufficientStatistics

MODEL = sf.FactorAnalysis(rotation=None, starts=1)
TRIAL_COUNT = 20
GROUPED = Scenario("grouped", 0.7, 0.7, (10,), 600)
SERIAL = Scenario("serial", 0.9, 0.9)


def simulate_table(scenario, seed=0):
    return simulate_rows(np.random.default_rng(seed), scenario)


def make_subject_table():
    Y, groups = simulate_table(GROUPED)
    return pd.DataFrame(Y, pd.Index(groups, name="subject")).add_prefix("x"), groups


@pytest.mark.parametrize(
    "scenario",
    [
        SERIAL,
        Scenario("slow noise", 0, 0.9),
        Scenario("mixed noise", 0.9, (0, 0.9)),
        Scenario("missing cells", 0.9, 0.9, missing_fraction=0.1),
        GROUPED,
        Scenario("unequal groups", 0.6, 0.6, (1, 3, 6, 20), 600),
    ],
    ids=lambda scenario: scenario.name,
)
def test_chi_square_rejects_a_missing_factor_but_not_the_true_model(scenario):
    tables = [simulate_table(scenario, seed) for seed in range(TRIAL_COUNT)]

    statistics = [MODEL.fit(Y, RANK, groups=groups).statistics for Y, groups in tables]
    Y, groups = tables[0]

    assert sum(item.p_value < 0.05 for item in statistics) <= 3
    mean_ratio = np.mean([item.chi_square / item.degrees_of_freedom for item in statistics])
    assert mean_ratio == pytest.approx(1, abs=0.15)
    assert MODEL.fit(Y, RANK - 1, groups=groups).statistics.p_value < 0.01


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        (Scenario("", 0.8, 0.8, row_count=20_000), (1 + 0.8**2) / (1 - 0.8**2)),
        (Scenario("", 0.95, 0, row_count=20_000), 1),
        (Scenario("", 0.5, 0.5, (10,), 20_000), 1 + 9 * 0.5**2),
    ],
)
def test_design_effect_is_that_of_the_noise_products(scenario, expected):
    Y, groups = simulate_table(scenario)

    assert MODEL.fit(Y, RANK, groups=groups).statistics.design_effect == pytest.approx(expected, rel=0.05)


def test_constraint_on_slow_factors_has_their_design_effect():
    # Of 54 constraints, 3 fix the factor correlations, and the other 51 involve the white noise.
    Y, _ = simulate_table(Scenario("", 0.9, 0, row_count=20_000))
    factors = {f"f{index}": list(range(4 * index, 4 * index + 4)) for index in range(RANK)}
    model = sf.FactorAnalysis(prior=sf.Pattern(factors, correlated=False), starts=1)
    reliability = 0.83  # of the scores, whose autocorrelation at lag k is reliability × 0.9ᵏ
    factor_effect = 1 + 2 * reliability**2 * 0.9**2 / (1 - 0.9**2)

    statistics = model.fit(Y, RANK).statistics

    assert statistics.design_effect == pytest.approx((51 + 3 * factor_effect) / 54, abs=0.05)


def test_repeated_rows_add_no_evidence():
    Y, _ = simulate_table(Scenario("", 0, 0, row_count=400))
    expected = MODEL.fit(Y, RANK).statistics

    actual = MODEL.fit(np.tile(Y, (5, 1)), RANK, groups=np.tile(np.arange(400), 5)).statistics

    assert actual.chi_square == pytest.approx(expected.chi_square, rel=0.03)
    assert actual.bartlett_chi_square == pytest.approx(expected.bartlett_chi_square, rel=0.03)


def test_rmsea_interval_covers_the_population_value():
    expected = compute_population_rmsea(SERIAL.variable_count, 0.0)

    fits = [MODEL.fit(simulate_table(SERIAL, seed)[0], RANK - 1) for seed in range(TRIAL_COUNT)]
    lower, upper = np.transpose([fit.statistics.rmsea_interval for fit in fits])

    assert np.count_nonzero((lower <= expected) & (expected <= upper)) >= 15
    assert np.mean([fit.statistics.rmsea for fit in fits]) == pytest.approx(expected, rel=0.15)


def test_unrelated_series_pass_the_test_of_sphericity_and_have_no_factor():
    innovations = np.random.default_rng(0).normal(size=(1019, 10))
    smooth_columns = np.lib.stride_tricks.sliding_window_view(innovations, 20, axis=0).mean(-1)
    Y = np.hstack([smooth_columns, np.random.default_rng(1).normal(size=(1000, 20))])

    study = sf.select_rank(MODEL, Y, [1, 2], repeats=1)

    assert study.refit(1).statistics.bartlett_p_value > 0.05
    assert study.choices["bic"] is None
    assert study.choices["parallel"] is None


@pytest.mark.parametrize("scenario", [SERIAL, GROUPED], ids=lambda scenario: scenario.name)
def test_study_has_the_statistics_of_a_plain_fit_and_bic_chooses_the_true_rank(scenario):
    Y, groups = simulate_table(scenario)

    study = sf.select_rank(MODEL, Y, [2, 3, 4], groups=groups, repeats=1)
    expected = MODEL.fit(Y, RANK, groups=groups).statistics

    assert study.choices["bic"] == study.choices["parallel"] == RANK
    assert study.summary().loc[RANK, "bic"] == pytest.approx(expected.bic)
    assert study.refit(RANK).statistics.chi_square == pytest.approx(expected.chi_square, rel=1e-4)
    assert 1 < study.subset_fit(RANK, 0).statistics.design_effect < 2 * expected.design_effect


def test_independent_rows_have_the_uncorrected_statistics():
    Y, _ = simulate_table(SERIAL)
    n, D = Y.shape

    fits = [
        MODEL.fit(Y, RANK, rows="independent"),
        MODEL.fit(np.random.default_rng(0).permutation(Y), RANK),
        MODEL.fit(Y, RANK, groups=np.arange(n)),
    ]
    ratios = np.linalg.eigvals(np.linalg.solve(fits[0].covariance(), np.cov(Y.T, bias=True))).real
    expected = (n - 1 - (2 * D + 5) / 6 - 2 * RANK / 3) * (ratios - 1 - np.log(ratios)).sum()

    for fit in fits:
        assert fit.statistics.chi_square == pytest.approx(expected)
        assert fit.statistics.design_effect == 1
        assert "dependence" not in str(fit) + fit.describe_estimation()


def test_correction_ignores_later_edits_of_the_data_and_is_pickled_without_the_rows():
    Y, _ = simulate_table(SERIAL)
    expected = MODEL.fit(Y, RANK).statistics.chi_square

    fit = MODEL.fit(Y, RANK)
    Y[:] = np.random.default_rng(0).permutation(Y)
    pickled = pickle.dumps(fit)

    assert len(pickled) < Y.nbytes / 2
    assert pickle.loads(pickled).statistics.chi_square == fit.statistics.chi_square == expected


def test_correction_is_stated_and_saved_without_the_rows(tmp_path):
    table, _ = make_subject_table()
    fit = MODEL.fit(table, RANK)

    sf.save(fit, tmp_path / "fit.nc")
    loaded = sf.load(tmp_path / "fit.nc")

    assert "dependence within 60 groups by 'subject'" in str(loaded)
    assert "dependence within 60 groups by 'subject'" in loaded.describe_estimation()
    assert loaded.statistics.to_dict() == fit.statistics.to_dict()
    assert isinstance(loaded.training_data, SufficientStatistics)
    assert fit.statistics.p_value == pytest.approx(stats.chi2.sf(fit.statistics.chi_square, 33))


def test_every_form_of_groups_and_every_row_order_gives_the_same_statistics():
    table, groups = make_subject_table()
    table.iloc[7] = np.nan
    unlabeled = table.reset_index(drop=True)
    dataset = sf.Dataset(unlabeled, pd.DataFrame({"ward": groups}))
    expected = MODEL.fit(table.to_numpy(), RANK, groups=groups).statistics

    fits = [
        MODEL.fit(table, RANK),
        MODEL.fit(table.sort_index(), RANK),
        MODEL.fit(table, RANK, preprocess="standardize"),
        MODEL.fit(table.rename_axis("ward"), RANK, groups="ward"),
        MODEL.fit(unlabeled.assign(ward=groups), RANK, groups="ward"),
        MODEL.fit(unlabeled, RANK, groups=pd.Series(groups)[::-1]),
        MODEL.fit(dataset, RANK, groups="ward"),
        MODEL.fit(replace(dataset, covariates=pd.DataFrame({"patient_id": groups})), RANK),
    ]

    assert expected.design_effect > 3
    np.testing.assert_allclose([fit.statistics.chi_square for fit in fits], expected.chi_square, rtol=1e-4)


def test_wide_table_has_corrected_information_criteria():
    Y, groups = simulate_table(Scenario("", 0.9, 0.9, (5,), 100, 300))

    bics = [MODEL.fit(Y, rank, groups=groups).statistics.bic for rank in (RANK, RANK + 1)]

    assert bics[0] < bics[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": np.zeros(600)}, "at least two groups"),
        ({"groups": [1, 2]}, "each of the 600 rows"),
        ({"groups": "ward"}, "must name one column"),
        ({"groups": "subject", "rows": "independent"}, "not both"),
        ({"rows": "serial"}, "rows must be"),
    ],
)
def test_invalid_dependence_arguments_are_rejected(arguments, message):
    table, _ = make_subject_table()

    with pytest.raises(ValueError, match=message):
        MODEL.fit(table, RANK, **arguments)


def count_split_groups(study, groups):
    return sum(np.intersect1d(groups[subset], np.delete(groups, subset)).size for subset in study.subsets)


@pytest.mark.filterwarnings("ignore::steadfact.FitWarning")
def test_study_keeps_subjects_whole_unless_an_argument_overrides_them(tmp_path):
    table, groups = make_subject_table()

    study = sf.select_rank(MODEL, table, [RANK], repeats=1)
    sorted_study = sf.select_rank(MODEL, table.sort_index(), [RANK], repeats=1)
    independent_study = sf.select_rank(MODEL, table, [RANK], repeats=1, blocks=1)
    splitter_study = sf.select_rank(MODEL, table, [RANK], splitter=KFold(3))
    explicit_study = sf.select_rank(MODEL, table, [RANK], repeats=1, groups=groups % 7)
    column_study = sf.select_rank(MODEL, table, [1], repeats=1, mode="columns")
    sf.save(study, tmp_path / "study.nc")

    assert count_split_groups(study, groups) == 0
    assert "60 groups by 'subject' kept whole" in str(study)
    assert sorted_study.design.redundancy == study.design.redundancy > 1
    assert count_split_groups(independent_study, groups) > 0
    assert independent_study.refit(RANK).statistics.design_effect == 1
    assert count_split_groups(splitter_study, groups) > 0
    assert "7 groups kept whole" in str(explicit_study.design)
    assert "groups" not in str(column_study.design)
    assert sf.load(tmp_path / "study.nc").subset_fit(RANK, 0).dependence_correction.group_count == 45


@pytest.mark.filterwarnings("ignore::steadfact.FitWarning")
def test_parafac2_study_keeps_the_slices_of_a_subject_whole():
    X, _ = shifting_profiles()
    subjects = np.arange(len(X)) % 9
    dataset = sf.Dataset(X, pd.DataFrame({"subject": subjects}))

    study = sf.select_rank(sf.Parafac2(starts=1), dataset, [1], repeats=1)

    assert count_split_groups(study, subjects) == 0
