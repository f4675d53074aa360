"""Running a study, and the fits, notes and criteria of its result."""

import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pytest

import steadfact as sf
from tests.replicability.helpers import RANK_TWO_ROWS, ignore_highest_rank_warning
from tests.third_model import PCA


def test_planted_ranks_are_chosen(table_study, tensor_study):
    assert table_study.rank == 3
    assert tensor_study.rank == 2
    assert table_study.fit.rank == 3
    assert table_study.fit.n == 400
    assert table_study.refit(1).rank == 1


def test_fit_equals_direct_fit(table, table_study, tensor, tensor_study):
    assert np.allclose(table_study.fit.loadings, sf.FactorAnalysis().fit(table, 3).loadings, atol=1e-9)
    assert np.allclose(tensor_study.fit.C, tensor_study.model.fit(tensor, 2).C, atol=1e-9)


def test_subset_fit_equals_direct_fit_of_subset(table, table_study):
    expected = sf.FactorAnalysis().fit(table.iloc[table_study.subsets[5]], rank=3)

    assert table_study.subset_fit(3, 5).log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)


def test_failed_fits_count_against_their_rank():
    with pytest.warns(sf.FitWarning, match="2 of 8 fits.*non-finite") as caught:
        study = sf.select_rank(PCA(required_row=0), RANK_TWO_ROWS, [1])

    assert len(caught) == 1
    assert study.rank is None
    assert study.fit is None
    assert study.summary().loc[1, "pairs_agreeing"] == 0.5
    assert None in [pair["fms"] for pair in study.to_dict()["scores"]]
    failed_index = next(index for index, subset in enumerate(study.subsets) if 0 not in subset)
    with pytest.raises(ValueError, match=f"failed on subset {failed_index} at rank 1.*non-finite"):
        study.subset_fit(1, failed_index)


def test_unconverged_fits_are_reported_and_scored(tensor):
    with pytest.warns(sf.FitWarning, match="ran out of iterations"):
        study = sf.select_rank(sf.Parafac2(non_negative=True, max_iter=10), tensor, [2, 3], repeats=1)

    assert set(study.runs["status"]) == {"out_of_iterations"}
    assert study.scores["fms"].notna().all()


def test_warns_if_highest_fitted_rank_replicates(table):
    with pytest.warns(sf.FitWarning, match="highest rank tried, 3, still replicates"):
        study = sf.select_rank(sf.FactorAnalysis(), table, [2, 3], repeats=1)

    assert "try higher ranks" in repr(study)


def test_ranks_above_limit_are_skipped(table):
    with pytest.warns(sf.FitWarning, match="stopped at rank 5.*degrees of freedom"):
        study = sf.select_rank(sf.FactorAnalysis(starts=2), table, range(4, 100), repeats=1)

    assert study.ranks == [4, 5]


def test_progress_is_written_to_stderr(capsys):
    sf.select_rank(PCA(), RANK_TWO_ROWS, range(1, 5), progress=True)

    captured = capsys.readouterr()
    assert "/36" in captured.err
    assert not captured.out


def test_summary_includes_other_criteria(table, table_study, tensor_study):
    rng = np.random.default_rng(1)
    noise_eigenvalues = [np.linalg.eigvalsh(np.corrcoef(rng.normal(size=(9, 400))))[::-1] for _ in range(500)]
    horn_ratios = np.linalg.eigvalsh(table.corr())[::-1] / np.quantile(noise_eigenvalues, 0.95, axis=0)
    core_consistency = tensor_study.refit(3).diagnostics.core_consistency

    summary = table_study.summary()

    assert summary.loc[2, "bic"] == pytest.approx(table_study.refit(2).statistics.bic)
    assert np.allclose(summary["parallel"], horn_ratios[:4], rtol=0.03)
    assert set(table_study.choices.values()) == {3}
    assert tensor_study.summary().loc[3, "core_consistency"] == core_consistency
    assert tensor_study.choices["held_out"] == tensor_study.choices["bic"] == 2


@ignore_highest_rank_warning
def test_published_rule_thresholds_tenth_percentile():
    study = sf.select_rank(PCA(), RANK_TWO_ROWS, range(1, 6), folds=20, repeats=1, rule="published")

    percentiles = study.scores.groupby("rank")["fms"].quantile(0.1)
    assert study.rank == percentiles.index[percentiles >= 0.9].max() > study.choices["default"]


def test_study_can_be_pickled(table_study):
    assert pickle.loads(pickle.dumps(table_study)).to_dict() == table_study.to_dict()


def test_modifying_returned_values_does_not_modify_study():
    expected = sf.select_rank(PCA(), RANK_TWO_ROWS, range(1, 5))
    study = sf.select_rank(PCA(), RANK_TWO_ROWS, range(1, 5))

    for table in study.scores, study.runs, study.component_scores(), study.components(), study.summary():
        table.loc[:, table.select_dtypes(float).columns] = 0.0
        table.index.name = "modified"
        del table[table.columns[0]]
    for container in study.ranks, study.subsets, study.score_names, study.choices, study.versions:
        container.clear()
    study.refit(2).axes[:] = 0
    study.subset_fit(2, 0).axes[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        study.subsets[0][0] = 1
    with pytest.raises(TypeError):
        study.design.subsets[0] = study.subsets[1]
    for name in "scores", "rank", "design", "fit":
        with pytest.raises(FrozenInstanceError):
            setattr(study, name, None)

    assert study.to_dict() == expected.to_dict()
    assert repr(study) == repr(expected)
    assert study.runs.equals(expected.runs)
    assert np.array_equal(study.fit.axes, expected.fit.axes)
    assert np.array_equal(study.subset_fit(2, 0).axes, expected.subset_fit(2, 0).axes)
