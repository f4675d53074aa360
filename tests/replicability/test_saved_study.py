"""The saved state of a study."""

from dataclasses import dataclass

import h5py
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

import steadfact as sf
from steadfact.protocol import Criterion
from steadfact.replicability import selection_rule
from steadfact.results import register_saved_type
from tests.replicability.helpers import RANK_TWO_ROWS, SMALL_ROWS, ignore_highest_rank_warning
from tests.third_model import PCA, PCAFit

pytestmark = ignore_highest_rank_warning


@dataclass
class ParamsFit(PCAFit):
    params: dict


@register_saved_type("test_params_pca", fields=("rows",))
class ParamsPCA(PCA):
    """Its runs hold values of many types, and its fits expose them."""

    def solve(self, jobs):
        for job_index, run in super().solve(jobs):
            job = jobs[job_index]
            params = run.params | {
                "fortran": np.asfortranarray(np.arange(6.0).reshape(2, 3) + job.keep[0]),
                "varying_type": np.ones((job.rank,) * job.rank, np.float32 if job.keep[0] else np.int16),
                "empty": np.zeros((0, 3)),
                "zero_dimensional": np.array(job.rank > 1),
                "scalar": np.uint8(job.rank),
                "text": np.array(["a", "b" * job.rank]),
                "python": {"seed": job.seed, "names": ("a", None)},
                "jax": jnp.arange(job.rank),
            }
            yield job_index, run._replace(params=params)

    def result(self, job, run):
        return ParamsFit(run.params["axes"], run.params)


class CriteriaPCA(PCA):
    def criteria(self, fits):
        return {"size": Criterion({rank: np.float32(rank) for rank in fits}, choice=np.int64(3))}


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(study):
        sf.save(study, tmp_path / "study.nc")
        return sf.load(tmp_path / "study.nc")

    return save_and_load


def count_variables(path):
    names = []
    with h5py.File(path) as file:
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
    return len(names)


def test_params_retain_type_dtype_shape_and_memory_order(round_trip):
    study = sf.select_rank(ParamsPCA(), SMALL_ROWS, [1, 2])

    loaded = round_trip(study)

    for rank in study.ranks:
        for subset_index in range(len(study.subsets)):
            expected = study.subset_fit(rank, subset_index).params
            actual = loaded.subset_fit(rank, subset_index).params
            assert actual.keys() == expected.keys()
            assert actual.pop("python") == expected.pop("python")
            assert_array_equal(actual.pop("jax"), np.asarray(expected.pop("jax")), strict=True)
            for name, value in expected.items():
                assert type(actual[name]) is type(value)
                assert_array_equal(actual[name], value, strict=True)
                assert actual[name].flags.fnc == value.flags.fnc
    assert_array_equal(loaded.fit.axes, study.fit.axes)


def test_file_has_fewer_variables_than_fits(tmp_path):
    study = sf.select_rank(ParamsPCA(), SMALL_ROWS, [1, 2], repeats=40)

    sf.save(study, tmp_path / "study.nc")

    # The 322 fits have eight arrays each.
    assert count_variables(tmp_path / "study.nc") < 80


def test_splitter_design_and_large_seed_are_restored(round_trip):
    study = sf.select_rank(ParamsPCA(), SMALL_ROWS, [1], splitter=TimeSeriesSplit(3, gap=5), seed=2**70)

    loaded = round_trip(study)

    assert loaded.to_dict() == study.to_dict()
    for subset_index, subset in enumerate(study.subsets):
        assert_array_equal(loaded.subsets[subset_index], subset, strict=True)
        assert_array_equal(
            loaded.design.get_test_indices(subset_index), study.design.get_test_indices(subset_index)
        )


def test_study_with_placeholder_problem_prints_plots_and_reports(round_trip, tmp_path):
    study = sf.select_rank(CriteriaPCA(), RANK_TWO_ROWS, range(1, 5))

    loaded = round_trip(round_trip(study))

    assert repr(loaded) == repr(study)
    assert loaded.choices["size"] == 3
    sf.plots.replicability(loaded)
    sf.plots.components(loaded)
    sf.write_report(loaded, tmp_path / "report.html")
    with pytest.raises(ValueError, match="by name only"):
        loaded.subset_fit(1, 0)


def test_loaded_study_is_unaffected_by_change_of_rule(round_trip, monkeypatch):
    study = sf.select_rank(PCA(), RANK_TWO_ROWS, range(1, 5))
    expected = study.to_dict()

    monkeypatch.setattr(selection_rule, "EQUAL_CONGRUENCE", 0.1)
    monkeypatch.setattr(selection_rule, "_MIN_DISTINCTNESS", 0)

    assert sf.select_rank(PCA(), RANK_TWO_ROWS, range(1, 5)).rank != study.rank
    assert round_trip(study).to_dict() == expected
