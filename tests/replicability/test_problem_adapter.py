"""Custom problems, with and without the base class `Problem`."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import steadfact as sf
from steadfact.protocol import Criterion, Factor, Problem, Splitting
from tests.replicability.helpers import RANK_TWO_ROWS, assert_studies_equal
from tests.third_model import PCA

RANKS = range(1, 5)
pytestmark = pytest.mark.filterwarnings("error:.*which a study does not call")


@dataclass(frozen=True)
class InheritingPCA(Problem):
    rows: np.ndarray | None = None

    splitting = Splitting("rows", folds=4, repeats=2)
    n_units = PCA.n_units
    rank_limit = PCA.rank_limit
    result = PCA.result

    def prepare(self, data):
        return replace(self, rows=data)

    def solve(self, jobs):
        return PCA(rows=self.rows).solve(jobs)


def test_duck_typed_problem_needs_only_required_members():
    study = sf.select_rank(PCA(), RANK_TWO_ROWS, RANKS)

    assert study.rank == 2
    assert sf.factor_match_score(study.fit, np.eye(30, 2)) > 0.98
    assert study.runs["held_out"].isna().all()
    assert list(study.choices) == ["default", "published"]


def test_frozen_subclass_of_problem_gives_same_study():
    expected = sf.select_rank(PCA(), RANK_TWO_ROWS, RANKS)

    assert_studies_equal(sf.select_rank(InheritingPCA(), RANK_TWO_ROWS, RANKS), expected)


@pytest.mark.parametrize("base_class", [PCA, InheritingPCA])
def test_optional_methods_are_called(base_class):
    class ExtendedPCA(base_class):
        def held_out(self, job, run, left_out):
            return 100.0 - job.rank

        def criteria(self, fits):
            return {"size": Criterion({rank: fit.axes.size for rank, fit in fits.items()}, choice=4)}

        def components(self, job, fit):
            return {"fms": [Factor(fit.axes)], "absolute": [Factor(abs(fit.axes))]}

    study = sf.select_rank(ExtendedPCA(), RANK_TWO_ROWS, RANKS)

    assert study.rank == study.choices["held_out"] == 1
    assert study.summary()["size"].tolist() == [30, 60, 90, 120]
    assert "absolute" in study.score_names


@pytest.mark.parametrize("base_class", [PCA, InheritingPCA])
@pytest.mark.parametrize(
    ("actual_name", "expected_name"),
    [
        ("heldout", "held_out"),
        ("hold_out", "held_out"),
        ("criterion", "criteria"),
        ("component", "components"),
        ("cutData", "cut_data"),
        ("memroy", "memory"),
    ],
)
def test_misspelled_optional_method_warns(base_class, actual_name, expected_name):
    model_class = type("Misspelled", (base_class,), {actual_name: lambda self, *arguments: 0.0})

    with pytest.warns(UserWarning, match=f"defines {actual_name},.*not define {expected_name},") as caught:
        sf.select_rank(model_class(), RANK_TWO_ROWS, RANKS)

    assert caught[0].filename == __file__


def test_attributes_and_helpers_with_similar_names_do_not_warn():
    class ConfiguredPCA(PCA):
        criterion = "squared error"
        steps = 100

        def _held_out(self):
            pass

        def fit_components(self):
            pass

        def estimate_memory(self):
            return 0

        def memory(self, job):
            return self.estimate_memory(), 0

    study = sf.select_rank(ConfiguredPCA(), RANK_TWO_ROWS, RANKS)

    assert study.describe_settings()["preprocess"] == "none"


def test_missing_required_members_are_named():
    class IncompleteModel:
        n_units = 10

        def prepare(self, data):
            return self

    with pytest.raises(ValueError, match="lacks splitting, rank_limit, solve, result"):
        sf.select_rank(IncompleteModel(), RANK_TWO_ROWS)


class DelegatingProblem(Problem):
    """A subclass that assigns `n_units` and `splitting` as instance attributes."""

    def __init__(self, rows=RANK_TWO_ROWS):
        self.inner = PCA().prepare(rows)
        self.n_units = len(rows)
        self.splitting = self.inner.splitting

    def prepare(self, data):
        return type(self)(data)

    def rank_limit(self, keep):
        return self.inner.rank_limit(keep)

    def solve(self, jobs):
        return self.inner.solve(jobs)

    def result(self, job, run):
        return self.inner.result(job, run)


def test_subclass_may_assign_required_members_as_attributes():
    assert sf.select_rank(DelegatingProblem(), RANK_TWO_ROWS, RANKS).rank == 2


def test_mixin_after_problem_provides_an_optional_method():
    class RankOneGain:
        def held_out(self, job, run, left_out):
            return 100.0 / job.rank

    class MixedProblem(DelegatingProblem, RankOneGain):
        pass

    study = sf.select_rank(MixedProblem(), RANK_TWO_ROWS, RANKS)

    assert study.rank == study.choices["held_out"] == 1
